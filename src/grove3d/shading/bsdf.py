"""The BSDF of the physical material: its lobes, layered as the glTF material extensions specify.

From the top, the layers are clearcoat, sheen, the specular lobe and the base. Light that enters the base is reflected
diffusely, transmitted diffusely or refracted. An absent lobe is None, and generates no code.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from grove3d.shading.functions import mix
from grove3d.shading.ir.graph import Scalar
from grove3d.shading.ir.vectors import Vec, vec
from grove3d.shading.lobes.clearcoat import ClearcoatLobe
from grove3d.shading.lobes.diffuse import DiffuseLobe
from grove3d.shading.lobes.diffuse_transmission import DiffuseTransmissionLobe
from grove3d.shading.lobes.geometry import Incidence, IncidentLight, ShadingFrame
from grove3d.shading.lobes.sheen import SheenLobe
from grove3d.shading.lobes.specular import SpecularLobe
from grove3d.shading.lobes.transmission import TransmissionLobe


@dataclass
class Bsdf:
    """The lobes at one surface point. The colours of the base's lobes include their weights, which sum to 1."""

    frame: ShadingFrame
    specular: SpecularLobe
    diffuse: DiffuseLobe
    transmissive_lobes: list[DiffuseTransmissionLobe | TransmissionLobe]
    retroreflection: Scalar | None = None
    sheen: SheenLobe | None = None
    clearcoat: ClearcoatLobe | None = None

    def evaluate(self, to_light: Vec) -> Vec:
        """Return pi * BSDF * |n_dot_l| for the unit vector `to_light`."""
        incidence = self.frame.compute_incidence(to_light)
        total = self._blend_retroreflection(lambda frame: self._evaluate_reflection(frame.compute_incidence(to_light)))
        if self.transmissive_lobes:
            back_incidence = self.frame.compute_back_incidence(to_light)
            transmitted = sum((lobe.evaluate(back_incidence) for lobe in self.transmissive_lobes), vec(0, 0, 0))
            total += transmitted * self.specular.compute_transmittance(back_incidence)
        if self.sheen:
            total = total * self.sheen.base_weight + self.sheen.evaluate(incidence)
        if self.clearcoat:
            coat_incidence = self.clearcoat.frame.compute_incidence(to_light)
            total = total * self.clearcoat.base_weight + self.clearcoat.evaluate(coat_incidence)
        return total

    def integrate(self, light: IncidentLight, emission: Vec) -> Vec:
        """Return the radiance that leaves towards the eye under `light`, with `emission` from below the clearcoat."""
        base: Vec = sum((lobe.integrate(light) for lobe in self.transmissive_lobes), self.diffuse.integrate(light))
        total: Vec = self._blend_retroreflection(partial(self.specular.integrate, light=light))
        total += base * self.specular.mean_transmittance
        if self.sheen:
            total = total * self.sheen.base_weight + self.sheen.integrate(light)
        total += emission
        if self.clearcoat:
            total = total * self.clearcoat.base_weight + self.clearcoat.integrate(light)
        return total

    def _evaluate_reflection(self, incidence: Incidence) -> Vec:
        diffuse = self.diffuse.evaluate(incidence) * self.specular.compute_transmittance(incidence)
        return self.specular.evaluate(incidence) + diffuse

    def _blend_retroreflection(self, compute_reflection: Callable[[ShadingFrame], Vec]) -> Vec:
        """KHR_materials_retroreflection: blend in the view from the mirror direction (Portsmouth et al. 2026)."""
        forward = compute_reflection(self.frame)
        if self.retroreflection is None:
            return forward
        backward = compute_reflection(ShadingFrame(self.frame.normal, self.frame.reflection))
        return vec(mix(forward, backward, self.retroreflection))
