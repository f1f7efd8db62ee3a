"""KHR_materials_diffuse_transmission: a Lambertian lobe on the far side of a thin surface (Burley 2015)."""

from typing import NamedTuple

from grove3d.shading.ir.vectors import Vec
from grove3d.shading.lobes.geometry import Incidence, IncidentLight, ShadingFrame


class DiffuseTransmissionLobe(NamedTuple):
    frame: ShadingFrame
    color: Vec

    def evaluate(self, back_incidence: Incidence) -> Vec:
        return self.color * back_incidence.n_dot_l

    def integrate(self, light: IncidentLight) -> Vec:
        return self.color * light.sample_diffuse_behind(self.frame.normal)
