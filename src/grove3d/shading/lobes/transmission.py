"""KHR_materials_transmission, _volume and _dispersion: rough refraction (Walter et al. 2007) and Beer's law.

Punctual lights shine through the thin-walled lobe, which is the specular lobe mirrored in the surface.
"""

from typing import NamedTuple

from grove3d.shading.functions import clamp, exp2, maximum, select, sqrt
from grove3d.shading.ir.graph import Scalar
from grove3d.shading.ir.vectors import Vec, vec
from grove3d.shading.lobes.albedo import compute_ggx_albedo
from grove3d.shading.lobes.geometry import Incidence, IncidentLight, ShadingFrame
from grove3d.shading.lobes.microfacet import compute_alpha, evaluate_ggx

_MAX_OPTICAL_DEPTH = 40
"""Keeps a transmittance from becoming denormal."""
_HALF_SPREAD_PER_DISPERSION = 0.025
"""Dispersion is 20 / Abbe number, and red and blue each lie half of the spread from green."""


def compute_transmittance(attenuation: Vec, distance: Scalar) -> Vec:
    """Return the RGB fraction of light that crosses `distance`, where it halves `attenuation` times per unit."""
    return exp2(-clamp(attenuation * distance, 0, _MAX_OPTICAL_DEPTH))


class TransmissionLobe(NamedTuple):
    """`thickness` is the length of a ray inside the object, or 0 for a thin wall, which does not bend rays."""

    frame: ShadingFrame
    color: Vec
    roughness: Scalar
    filtered_roughness: Scalar
    ior: Scalar
    thickness: Scalar
    dispersion: Scalar | None

    def _scale_roughness(self, roughness: Scalar) -> Scalar:
        """Return the apparent roughness: microfacets do not deflect light at an index of refraction of 1."""
        return roughness * sqrt(clamp(2 * self.ior - 2))

    def evaluate(self, back_incidence: Incidence) -> Vec:
        """Dividing by the albedo restores the light that scatters more than once."""
        albedo = compute_ggx_albedo(self.frame.n_dot_v, self._scale_roughness(self.roughness)).total
        lobe = evaluate_ggx(back_incidence, compute_alpha(self._scale_roughness(self.filtered_roughness)))
        return self.color * (1 / albedo) * lobe

    def integrate(self, light: IncidentLight) -> Vec:
        ior = self.ior
        if self.dispersion is None:
            return self.color * self._sample_refraction(light, ior)
        half_spread = (ior - 1) * self.dispersion * _HALF_SPREAD_PER_DISPERSION
        iors = maximum(ior - half_spread, 1), ior, ior + half_spread
        return self.color * Vec(self._sample_refraction(light, iors[channel])[channel] for channel in range(3))

    def _sample_refraction(self, light: IncidentLight, ior: Scalar) -> Vec:
        frame, ratio = self.frame, select(self.thickness > 0, 1 / ior, 1)
        cosine = sqrt(maximum(1 - ratio * ratio * (1 - frame.n_dot_v**2), 0))
        normal_component = (ratio * frame.n_dot_v - cosine) * select(frame.signed_n_dot_v < 0, -1, 1)
        direction = vec(frame.normal * normal_component - frame.to_eye * ratio)
        return light.sample_transmitted(direction * self.thickness, direction, self._scale_roughness(self.roughness))
