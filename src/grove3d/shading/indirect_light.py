"""The indirect light at a fragment of a physical material: the environment, its occlusion, and light from behind."""

from grove3d.shading.features import ShaderFeatures
from grove3d.shading.functions import minimum
from grove3d.shading.ibl import EnvironmentSampler
from grove3d.shading.ir.graph import Scalar
from grove3d.shading.ir.vectors import Vec
from grove3d.shading.occlusion import add_interreflection, sample_ambient_occlusion
from grove3d.shading.shader_inputs import ShaderInputs
from grove3d.shading.transmission import sample_transmitted_radiance


class IndirectLight:
    """The IncidentLight of the rasterisers, at the view-space `position`.

    `smooth_normal` is the normal before normal mapping. `baked_visibility` is the value of the occlusion map.
    `albedo` stands for that of the occluders, which reflect some of the light that they block.
    """

    def __init__(
        self,
        inputs: ShaderInputs,
        features: ShaderFeatures,
        position: Vec,
        smooth_normal: Vec,
        to_eye: Vec,
        baked_visibility: Scalar,
        albedo: Vec,
    ) -> None:
        self._inputs, self._position, self._baked_visibility = inputs, position, baked_visibility
        self._environment = EnvironmentSampler(inputs, features.lights)
        self._albedo, self._occlusion = albedo, None
        if features.lights.has_ambient_occlusion and not features.is_transmissive:
            self._occlusion = sample_ambient_occlusion(inputs, position, smooth_normal, to_eye)

    def _combine_visibility(self, visibility: Scalar, occluded_fraction: Scalar) -> Vec:
        """Take the minimum, because the occlusion map may describe the same occluders."""
        return minimum(add_interreflection(visibility, occluded_fraction, self._albedo), self._baked_visibility)

    def sample_specular(self, direction: Vec, roughness: Scalar) -> Vec:
        radiance = self._environment.sample_specular(direction, roughness)
        if self._occlusion is None:
            return radiance * self._baked_visibility
        visibility = self._occlusion.compute_specular_visibility(direction, roughness)
        return radiance * self._combine_visibility(visibility, self._occlusion.fraction)

    def sample_diffuse(self, normal: Vec) -> Vec:
        if self._occlusion is None:
            return self._environment.sample_diffuse(normal) * self._baked_visibility
        radiance = self._environment.sample_diffuse(self._occlusion.bend_normal(normal))
        return radiance * self._combine_visibility(1 - self._occlusion.fraction, self._occlusion.fraction)

    def sample_diffuse_behind(self, normal: Vec) -> Vec:
        return self._environment.sample_diffuse(-normal) * self._baked_visibility

    def sample_transmitted(self, exit_offset: Vec, direction: Vec, roughness: Scalar) -> Vec:
        environment_radiance = self._environment.sample_specular(direction, roughness)
        return sample_transmitted_radiance(self._inputs, self._position + exit_offset, roughness, environment_radiance)
