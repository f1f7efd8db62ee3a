"""Lambertian reflection, as in appendix B of the glTF 2.0 specification."""

from typing import NamedTuple

from grove3d.shading.ir.vectors import Vec
from grove3d.shading.lobes.geometry import Incidence, IncidentLight, ShadingFrame


class DiffuseLobe(NamedTuple):
    frame: ShadingFrame
    color: Vec

    def evaluate(self, incidence: Incidence) -> Vec:
        return self.color * incidence.n_dot_l

    def integrate(self, light: IncidentLight) -> Vec:
        return self.color * light.sample_diffuse(self.frame.normal)
