"""The directions at a surface point that all lobes share, and the interface to the light that arrives from them."""

from typing import NamedTuple, Protocol

from grove3d.shading.functions import clamp, maximum, minimum, reflect, sqrt
from grove3d.shading.ir.graph import Scalar
from grove3d.shading.ir.vectors import Vec, dot

_MIN_N_DOT_V = 1e-4
"""Keeps the visibility terms finite on a silhouette."""


class ShadingFrame:
    """A shading `normal` and the direction `to_eye`. `n_dot_v` is positive even if the normal faces away."""

    def __init__(self, normal: Vec, to_eye: Vec) -> None:
        self.normal, self.to_eye = normal, to_eye
        self.signed_n_dot_v = dot(normal, to_eye)
        self.n_dot_v = clamp(abs(self.signed_n_dot_v), _MIN_N_DOT_V, 1)
        self.reflection = normal * (2 * self.signed_n_dot_v) - to_eye

    def compute_incidence(self, to_light: Vec) -> "Incidence":
        # The half vector is never formed: both of its cosines follow from those of the light and view vectors.
        n_dot_l = dot(self.normal, to_light)
        v_dot_h_squared = maximum(dot(self.to_eye, to_light) * 0.5 + 0.5, 1e-8)
        n_dot_h_squared = minimum((n_dot_l + self.signed_n_dot_v) ** 2 * 0.25 / v_dot_h_squared, 1)
        return Incidence(self, to_light, maximum(n_dot_l, 0), n_dot_h_squared, (1 - sqrt(v_dot_h_squared)) ** 5)

    def compute_back_incidence(self, to_light: Vec) -> "Incidence":
        """Return the incidence of a light behind the surface: that of its mirror image in the tangent plane."""
        return self.compute_incidence(reflect(to_light, self.normal))


class Incidence(NamedTuple):
    """The angles of one light direction in `frame`. `n_dot_l` is 0 for a light behind the surface."""

    frame: ShadingFrame
    to_light: Vec
    n_dot_l: Scalar
    n_dot_h_squared: Scalar
    schlick_weight: Scalar
    """(1 - v_dot_h) ** 5"""


class IncidentLight(Protocol):
    """The prefiltered light around a surface point. Each method returns a mean linear RGB radiance."""

    def sample_specular(self, direction: Vec, roughness: Scalar) -> Vec:
        """Return the mean over a GGX lobe of `roughness` about `direction`."""

    def sample_diffuse(self, normal: Vec) -> Vec:
        """Return the cosine-weighted mean over the hemisphere about `normal`."""

    def sample_diffuse_behind(self, normal: Vec) -> Vec:
        """Like `sample_diffuse`, for the hemisphere about `-normal`, behind the surface."""

    def sample_transmitted(self, exit_offset: Vec, direction: Vec, roughness: Scalar) -> Vec:
        """Like `sample_specular`, for a ray that leaves the object at the surface point plus `exit_offset`."""
