"""GGX reflection of metals and dielectrics, with KHR_materials_ior and KHR_materials_specular.

Light that bounces between microfacets is restored by scaling the single-scattering lobe (Fdez-Aguera 2019, Turquin
2019). Image-based light uses the split-sum approximation (Karis 2013).
"""

from typing import NamedTuple, Protocol

from grove3d.shading.functions import minimum, mix
from grove3d.shading.ir.graph import Scalar
from grove3d.shading.ir.vectors import Vec, vec
from grove3d.shading.lobes.albedo import GgxAlbedo, compute_ggx_albedo
from grove3d.shading.lobes.geometry import Incidence, IncidentLight, ShadingFrame
from grove3d.shading.lobes.microfacet import (
    Fresnel,
    compute_alpha,
    compute_dominant_direction,
    compute_f0,
    evaluate_ggx,
    get_max_channel,
)

_MEAN_SCHLICK_WEIGHT = 1 / 21
"""The cosine-weighted mean of (1 - cosine) ** 5."""


class Microfacets(Protocol):
    """A distribution of microfacets with a Fresnel term of 1, which scatter once."""

    def compute_albedo(self, frame: ShadingFrame) -> GgxAlbedo: ...

    def evaluate(self, incidence: Incidence) -> Scalar: ...

    def sample_radiance(self, frame: ShadingFrame, light: IncidentLight) -> Vec:
        """Return the mean radiance over the lobe."""


class IsotropicMicrofacets(NamedTuple):
    roughness: Scalar
    filtered_roughness: Scalar
    """`roughness` after specular antialiasing, which spreads the lobe but does not change its albedo."""

    def compute_albedo(self, frame: ShadingFrame) -> GgxAlbedo:
        return compute_ggx_albedo(frame.n_dot_v, self.roughness)

    def evaluate(self, incidence: Incidence) -> Scalar:
        return evaluate_ggx(incidence, compute_alpha(self.filtered_roughness))

    def sample_radiance(self, frame: ShadingFrame, light: IncidentLight) -> Vec:
        direction = compute_dominant_direction(frame.normal, frame.reflection, self.roughness)
        return light.sample_specular(direction, self.filtered_roughness)


def build_dielectric_fresnel(ior: Scalar, specular: Scalar, specular_color: Vec) -> Fresnel:
    return Fresnel(minimum(specular_color * compute_f0(ior), 1) * specular, vec([specular] * 3))


def build_metal_fresnel(base_color: Vec) -> Fresnel:
    return Fresnel(base_color, vec(1, 1, 1))


class SpecularLobe:
    """The reflection of a blend of a dielectric and a metal, and the fraction of light that it lets into the base."""

    def __init__(
        self, frame: ShadingFrame, microfacets: Microfacets, dielectric: Fresnel, metal: Fresnel, metallic: Scalar
    ) -> None:
        self._microfacets = microfacets
        total, grazing = microfacets.compute_albedo(frame)
        # The base is weighted by the largest channel, so that it does not take on the complementary colour.
        f0, f90 = map(get_max_channel, dielectric)
        # Each further bounce returns the mean reflectance times the lost fraction: a geometric series.
        dielectric_gain = 1 / (1 - (1 - total) * mix(f0, f90, _MEAN_SCHLICK_WEIGHT))
        metal_gain = metallic / (1 - (1 - total) * metal.evaluate(_MEAN_SCHLICK_WEIGHT))
        dielectric_weight = dielectric_gain * (1 - metallic)
        self._fresnel = Fresnel(
            *(a * dielectric_weight + b * metal_gain for a, b in zip(dielectric, metal, strict=True))
        )
        self._albedo = self._fresnel.f0 * (total - grazing) + self._fresnel.f90 * grazing
        self._transmittance_range = (1 - f0) * (1 - metallic), (1 - f90) * (1 - metallic)
        self.mean_transmittance: Scalar = (1 - metallic) - (f0 * (total - grazing) + f90 * grazing) * dielectric_weight
        """The fraction of uniform light that enters the base."""

    def compute_transmittance(self, incidence: Incidence) -> Scalar:
        """Return the fraction of a punctual light that enters the base."""
        transmittance: Scalar = mix(*self._transmittance_range, incidence.schlick_weight)
        return transmittance

    def evaluate(self, incidence: Incidence) -> Vec:
        return self._fresnel.evaluate(incidence.schlick_weight) * self._microfacets.evaluate(incidence)

    def integrate(self, frame: ShadingFrame, light: IncidentLight) -> Vec:
        return self._albedo * self._microfacets.sample_radiance(frame, light)
