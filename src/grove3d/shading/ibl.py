"""Image-based lighting (IBL), from a prefiltered panorama or the built-in studio. Directions are in view space."""

from grove3d.shading.features import LightFeatures
from grove3d.shading.functions import length, maximum, minimum, power, reflect, select, sqrt
from grove3d.shading.ir import graph
from grove3d.shading.ir.graph import Scalar, make_constant
from grove3d.shading.ir.vectors import Mat, Vec, dot, vec
from grove3d.shading.panorama import ROUGHNESS_BY_LEVEL, compute_panorama_coordinates, compute_roughness_lod
from grove3d.shading.shader_inputs import ShaderInputs
from grove3d.shading.studio import DEFAULT_STUDIO_RADIANCE, evaluate_studio


class EnvironmentSampler:
    """The environment and ambient light of a shape, as the mean linear RGB radiance over a lobe.

    Without `includes_ambient`, it gives only that of an EnvironmentLight.
    """

    def __init__(self, inputs: ShaderInputs, light_features: LightFeatures, includes_ambient: bool = True) -> None:
        self._inputs, self._has_map = inputs, None
        ambient = inputs.ambient_light if includes_ambient else vec(0, 0, 0)
        default_radiance = DEFAULT_STUDIO_RADIANCE if includes_ambient else 0
        self._intensity: Vec = select(dot(abs(ambient), (1, 1, 1)) > 0, ambient, default_radiance)
        self._uniform_radiance = vec(0, 0, 0)
        if light_features.has_environment_light:
            light = inputs.get_environment_light()
            self._environment_from_view = light.environment_from_view
            self._intensity = select(light.is_built_in, self._intensity, light.color)
            self._uniform_radiance = select(light.is_built_in, 0, ambient)
            self._has_map = light.has_environment_map if light_features.has_environment_map else None
        else:
            inverse_scale = 1 / length(inputs.world_from_view[0].xyz)
            self._environment_from_view = Mat(row.xyz * inverse_scale for row in inputs.world_from_view.rows)

    def sample_specular(self, direction: Vec, roughness: Scalar) -> Vec:
        """Return the mean over a GGX lobe about the unit `direction`."""
        return self._sample(direction, roughness, compute_roughness_lod(roughness))

    def sample_diffuse(self, normal: Vec) -> Vec:
        """Return the cosine-weighted mean over the hemisphere about the unit `normal`."""
        return self._sample(normal, make_constant(1), len(ROUGHNESS_BY_LEVEL) - 1)

    def _sample(self, direction: Vec, roughness: Scalar, lod: Scalar | int) -> Vec:
        radiance = vec([evaluate_studio(self._environment_from_view, direction, roughness)] * 3)
        if self._has_map is not None:
            coordinates = compute_panorama_coordinates(self._environment_from_view @ direction)
            sampled = self._inputs.sample_environment_map(coordinates, lod)
            radiance = Vec(graph.build_branch(self._has_map, sampled.components, radiance.components))
        return radiance * self._intensity + self._uniform_radiance


def compute_blinn_phong_environment(
    inputs: ShaderInputs, light_features: LightFeatures, normal: Vec, to_eye: Vec, shininess: Scalar | None
) -> Vec:
    """Return the diffuse RGB of the EnvironmentLight, followed by its specular RGB unless `shininess` is None.

    They are display values, so that a matte classic material is as bright as a physical one of the same colour.
    """
    sampler = EnvironmentSampler(inputs, light_features, includes_ambient=False)
    diffuse = _encode_display(sampler.sample_diffuse(normal))
    if shininess is None:
        return diffuse
    # The Blinn-Phong lobe is as wide as GGX at this alpha squared (Walter et al. 2007). It is not normalised: its
    # integral is 4 * pi * alpha_squared * n_dot_v, so a narrow one reflects little light, as under any other light.
    alpha_squared = 2 / (shininess + 2)
    radiance = sampler.sample_specular(reflect(-to_eye, normal), sqrt(sqrt(alpha_squared)))
    return vec(diffuse, _encode_display(radiance) * minimum(alpha_squared * 4 * maximum(dot(normal, to_eye), 0), 1))


def _encode_display(radiance: Vec) -> Vec:
    """Apply the sRGB transfer function, without limiting `radiance` to 1."""
    return vec(select(radiance > 0.0031308, power(radiance, 1 / 2.4) * 1.055 - 0.055, radiance * 12.92))
