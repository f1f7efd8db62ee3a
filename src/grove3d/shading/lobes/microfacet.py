"""Terms of the microfacet model in appendix B of the glTF 2.0 specification."""

from typing import NamedTuple

from grove3d.shading.functions import maximum, minimum, mix, normalize, sqrt
from grove3d.shading.ir.graph import Operand, Scalar
from grove3d.shading.ir.vectors import Vec, dot
from grove3d.shading.lobes.geometry import Incidence

_MIN_ALPHA = 0.045**2
"""Below this the GGX lobe is too narrow for float32, and a mirror's highlight would vanish."""
_PIXEL_FILTER_VARIANCE = 0.15
"""In pixels squared."""
_MAX_NORMAL_VARIANCE = 0.18
"""Limits the blur where derivatives are unreliable, as on a silhouette."""


class Fresnel(NamedTuple):
    """Schlick's (1994) Fresnel term, as the RGB reflectances at normal and at grazing incidence."""

    f0: Vec
    f90: Vec

    def evaluate(self, schlick_weight: Operand) -> Vec:
        reflectance: Vec = mix(self.f0, self.f90, schlick_weight)
        return reflectance

    def mix_with(self, other: "Fresnel", weight: Scalar) -> "Fresnel":
        return Fresnel(mix(self.f0, other.f0, weight), mix(self.f90, other.f90, weight))


def get_max_channel(color: Vec) -> Scalar:
    return maximum(maximum(color.r, color.g), color.b)


def compute_f0(ior: Scalar, outside_ior: Operand = 1) -> Scalar:
    """Return the reflectance of a dielectric interface at normal incidence."""
    return ((ior - outside_ior) / (ior + outside_ior)) ** 2


def compute_alpha(roughness: Scalar) -> Scalar:
    """Return the width of the GGX distribution that punctual lights see."""
    return maximum(roughness * roughness, _MIN_ALPHA)


def evaluate_ggx(incidence: Incidence, alpha: Scalar) -> Scalar:
    """Return pi * D * V * n_dot_l: the GGX distribution (Walter et al. 2007), and height-correlated Smith visibility
    (Heitz 2014).
    """
    alpha_squared, n_dot_l, n_dot_v = alpha * alpha, incidence.n_dot_l, incidence.frame.n_dot_v
    denominator = (1 - incidence.n_dot_h_squared) + incidence.n_dot_h_squared * alpha_squared
    view_length, light_length = (sqrt(alpha_squared + (1 - alpha_squared) * (x * x)) for x in (n_dot_v, n_dot_l))
    return alpha_squared * 0.5 * n_dot_l / (denominator**2 * (n_dot_l * view_length + n_dot_v * light_length))


def compute_dominant_direction(normal: Vec, reflection: Vec, roughness: Scalar) -> Vec:
    """Return the axis of a GGX lobe, which leans from `reflection` to `normal` (Lagarde and de Rousiers 2014)."""
    alpha = roughness * roughness
    return normalize(mix(normal, reflection, (1 - alpha) * (sqrt(1 - alpha) + alpha)))


def compute_normal_variance(normal_ddx: Vec, normal_ddy: Vec) -> Scalar:
    """Return what the spread of the normal over a pixel adds to alpha squared (Tokuyoshi and Kaplanyan 2019)."""
    gradient_squared = dot(normal_ddx, normal_ddx) + dot(normal_ddy, normal_ddy)
    return minimum(gradient_squared * (2 * _PIXEL_FILTER_VARIANCE), _MAX_NORMAL_VARIANCE)


def filter_roughness(roughness: Scalar, normal_variance: Scalar | None) -> Scalar:
    """Return `roughness` widened by `normal_variance`, so that no highlight falls between two pixels."""
    return roughness if normal_variance is None else sqrt(sqrt(minimum(roughness**4 + normal_variance, 1)))
