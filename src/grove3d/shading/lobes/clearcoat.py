"""KHR_materials_clearcoat: a thin GGX layer with its own normal, over all other lobes (Burley 2012)."""

from grove3d.shading.functions import mix
from grove3d.shading.ir.graph import Scalar
from grove3d.shading.ir.vectors import Vec
from grove3d.shading.lobes.albedo import compute_ggx_albedo
from grove3d.shading.lobes.geometry import Incidence, IncidentLight, ShadingFrame
from grove3d.shading.lobes.microfacet import compute_alpha, compute_dominant_direction, evaluate_ggx

_COAT_F0 = 0.04
"""The reflectance at normal incidence for an index of refraction of 1.5."""


class ClearcoatLobe:
    """`filtered_roughness` is `roughness` after specular antialiasing."""

    def __init__(self, frame: ShadingFrame, strength: Scalar, roughness: Scalar, filtered_roughness: Scalar) -> None:
        self.frame, self._roughness, self._filtered_roughness = frame, roughness, filtered_roughness
        self._weight: Scalar = strength * mix(_COAT_F0, 1, (1 - frame.n_dot_v) ** 5)
        # Light that a microfacet reflects into another mostly enters there, so it goes to the base.
        self._albedo: Scalar = self._weight * compute_ggx_albedo(frame.n_dot_v, roughness).total
        self.base_weight: Scalar = 1 - self._albedo
        """The fraction of light that is left for the layers below, and of their emission."""

    def evaluate(self, incidence: Incidence) -> Scalar:
        return evaluate_ggx(incidence, compute_alpha(self._filtered_roughness)) * self._weight

    def integrate(self, light: IncidentLight) -> Vec:
        direction = compute_dominant_direction(self.frame.normal, self.frame.reflection, self._roughness)
        return light.sample_specular(direction, self._filtered_roughness) * self._albedo
