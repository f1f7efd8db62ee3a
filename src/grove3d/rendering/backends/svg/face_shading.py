"""Flat shading: one colour for each primitive, from the per-pixel shader graph evaluated with NumPy."""

from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from grove3d.appearance.texture import Texture
from grove3d.core.attribute_types import NDArray
from grove3d.rendering.backends.svg.texture_sampling import read_base_level, sample_nearest
from grove3d.rendering.drawlist.batch import DrawBatch
from grove3d.rendering.materials.pipeline_state import PipelineState
from grove3d.rendering.render_passes import RenderPass
from grove3d.shading.codegen.numpy_evaluator import ArrayShaderInputs, evaluate, to_symbolic_vector
from grove3d.shading.features import ShaderFeatures, TexelEncoding
from grove3d.shading.fragment import shade_fragment
from grove3d.shading.ir.graph import ValueKind, make_constant
from grove3d.shading.ir.vectors import Mat, Vec, vec
from grove3d.shading.modes import ShadeModel
from grove3d.shading.shader_inputs import EnvironmentLightParameters, LightKind, LightParameters
from grove3d.shading.vertex import ObjectSpaceVertex

_CHUNK_SIZE = 1 << 13
"""The number of samples shaded at once. Every intermediate value of the shader is an array of this length."""
_MAX_SAMPLES_PER_FACE, _SAMPLE_BUDGET = 256, 1 << 19
"""A textured face gets one sample for each pixel, up to these limits for one face and (roughly) for all."""
_R2_POINTS = ((4 / 9, 1 / 2) + np.arange(_MAX_SAMPLES_PER_FACE)[:, None] * (0.7548776662, 0.5698402910)) % 1
_SQRT_U, _V = np.sqrt(_R2_POINTS[:, 0]), _R2_POINTS[:, 1]
_SAMPLE_BARYCENTRICS = np.column_stack([1 - _SQRT_U, _SQRT_U * (1 - _V), _SQRT_U * _V])
"""Low-discrepancy barycentrics (Roberts' R2 sequence, from the centroid): any prefix covers a triangle evenly."""


class FaceSamples(NamedTuple):
    """Shading inputs of N primitives with equal shader features. `attributes` are (N, vertices, components)."""

    pipeline_states: list[PipelineState]
    state_indices: NDArray
    """Each primitive's index into `pipeline_states`, in ascending order."""
    attributes: dict[str, NDArray]
    centroids: NDArray
    """The barycentrics of the centroid of the part inside the frustum."""
    view_from_object: NDArray
    tints: NDArray
    normals: NDArray
    """Unit face normals in view space, facing the camera."""
    front_facing: NDArray
    areas: NDArray
    """Approximate screen areas in pixels."""


class _FaceShaderInputs(ArrayShaderInputs):
    """Shader inputs whose rows may have different pipeline states, so that equal features are traced only once."""

    def __init__(
        self,
        attributes: Mapping[str, NDArray],
        pipeline_states: list[PipelineState],
        state_indices: NDArray,
        read_pixels: Callable[[Texture, TexelEncoding], NDArray],
    ) -> None:
        super().__init__(
            attributes, {}, {name: partial(self._sample_nearest, name) for name in pipeline_states[0].textures}
        )
        used_indices, self._row_counts = np.unique(state_indices, return_counts=True)
        self._pipeline_states, self._read_pixels = [pipeline_states[index] for index in used_indices], read_pixels

    def read_uniform(self, name: str, size: int) -> Vec:
        if name in ("normal_scale", "clearcoat_normal_scale"):  # a face has one normal: disable normal mapping
            return vec(0)
        values = np.array([pipeline_state.uniforms[name][:size] for pipeline_state in self._pipeline_states])
        return to_symbolic_vector(values[0] if len(values) == 1 else values.repeat(self._row_counts, axis=0))

    def _sample_nearest(self, name: str, texcoords: NDArray) -> NDArray:
        texcoords_by_state = np.split(
            np.broadcast_to(texcoords, (self._row_counts.sum(), texcoords.shape[1])), self._row_counts.cumsum()[:-1]
        )
        colors = []
        for pipeline_state, state_texcoords in zip(self._pipeline_states, texcoords_by_state, strict=True):
            texture, sampler_state, _ = pipeline_state.textures[name]
            assert isinstance(texture, Texture)
            colors.append(
                sample_nearest(
                    texture, sampler_state, self._read_pixels(texture, sampler_state.encoding), state_texcoords
                )
            )
        return np.concatenate(colors)


class FaceShader:
    """Shades the primitives of one render pass.

    With `averaged_normals`, a face is lit with the mean of its vertex normals, not its geometric normal. Without
    `needs_colors`, shading only determines which faces are discarded.
    """

    def __init__(self, render_pass: RenderPass, averaged_normals: bool, needs_colors: bool) -> None:
        self._render_pass, self._averages_normals, self._needs_colors = render_pass, averaged_normals, needs_colors
        self._read_pixels: Callable[[Texture, TexelEncoding], NDArray] = cache(read_base_level)

    def compute_positions(self, batch: DrawBatch) -> NDArray:
        """Return the object-space positions of `batch`, after any vertex shader."""
        pipeline_state, attributes = batch.pipeline_state, batch.vertices.arrays
        if not (pipeline_state.features.displaced and len(attributes["position"])):
            return attributes["position"].astype(float)
        inputs = _FaceShaderInputs(
            attributes, [pipeline_state], np.zeros(len(attributes["position"]), int), self._read_pixels
        )
        return evaluate(ObjectSpaceVertex(inputs, pipeline_state.features).position, len(attributes["position"]))

    def compute_colors(self, light_set_index: int, samples: FaceSamples) -> NDArray:
        """Return (N, 4) RGBA, with textures averaged over each face. A mostly discarded face gets alpha 0."""
        (primitive_count, vertices_per_primitive), pipeline_state = samples.centroids.shape, samples.pipeline_states[0]
        features = self._reduce_features(pipeline_state.features)
        if not (self._needs_colors or features.keeps_alpha or features.alpha_test or features.shaders):
            return np.ones((primitive_count, 4))
        sample_counts = np.ones(primitive_count, int)
        if pipeline_state.textures and vertices_per_primitive == 3:
            ideal_counts = samples.areas.clip(1, _MAX_SAMPLES_PER_FACE)
            sample_counts = np.ceil(ideal_counts * min(_SAMPLE_BUDGET / ideal_counts.sum(), 1)).astype(int)
        starts, rows = sample_counts.cumsum() - sample_counts, np.repeat(np.arange(primitive_count), sample_counts)
        sample_indices = np.arange(len(rows)) - starts[rows]
        chunks = [slice(first, first + _CHUNK_SIZE) for first in range(0, len(rows), _CHUNK_SIZE)]
        shaded = np.vstack(
            [self._shade_samples(light_set_index, samples, rows[chunk], sample_indices[chunk]) for chunk in chunks]
        )

        shaded = np.nan_to_num(shaded).clip(0, 1)
        coverage = 1 - shaded[:, 4:]
        alpha = shaded[:, 3:4] * coverage
        sums = np.add.reduceat(np.hstack([shaded[:, :3] * alpha, alpha, coverage]), starts)
        is_visible = 2 * sums[:, 4] >= sample_counts
        opacity = sums[:, 3] / sample_counts if features.keeps_alpha else 1
        if "blended_opacity" in pipeline_state.uniforms:  # polygons cannot refract, so glass is blended
            factors = np.array([state.uniforms["blended_opacity"][0] for state in samples.pipeline_states])
            opacity = opacity * factors[samples.state_indices]
        return np.column_stack([sums[:, :3] / sums[:, 3:4].clip(1e-30), opacity * is_visible])

    def _shade_samples(
        self, light_set_index: int, samples: FaceSamples, rows: NDArray, sample_indices: NDArray
    ) -> NDArray:
        """Return (N, 5) values: RGBA, and 1 where the sample is discarded."""
        render_pass, centroids = self._render_pass, samples.centroids[rows]
        barycentrics = _SAMPLE_BARYCENTRICS[sample_indices] if centroids.shape[1] == 3 else centroids
        attributes = {
            name: np.einsum("nc,ncw->nw", centroids if name in ("position", "normal") else barycentrics, array[rows])
            for name, array in samples.attributes.items()
        }
        inputs = _FaceShaderInputs(attributes, samples.pipeline_states, samples.state_indices[rows], self._read_pixels)
        inputs.world_from_view = Mat.from_row_major(to_symbolic_vector(render_pass.view.world_from_view[:3].ravel()), 4)
        inputs.view_from_object = Mat.from_row_major(
            to_symbolic_vector(samples.view_from_object[rows, :3].reshape(-1, 12)), 4
        )
        inputs.perspective = make_constant(render_pass.view.projection.is_perspective)
        inputs.tint = to_symbolic_vector(samples.tints[rows])
        inputs.normal = to_symbolic_vector(samples.normals[rows])
        inputs.front_facing = to_symbolic_vector(samples.front_facing[rows, None]).x > 0
        light_set = render_pass.snapshot.lighting.light_sets[light_set_index]
        light_indices = render_pass.snapshot.lighting.light_indices
        inputs.ambient_light = to_symbolic_vector(light_set["ambient"])
        if render_pass.snapshot.lighting.flags.has_environment_light:
            self._bind_environment(inputs, light_set_index)
        for light_kind, first, count in zip(LightKind, light_set["first_light"], light_set["light_count"], strict=True):
            inputs.lights[light_kind] = [
                _build_light_values(render_pass.lights, light_index)
                for light_index in light_indices[first : first + count]
            ]
        color = shade_fragment(inputs, self._reduce_features(samples.pipeline_states[0].features))
        return evaluate([*color, inputs.discarded], len(rows))

    def _bind_environment(self, inputs: ArrayShaderInputs, light_set_index: int) -> None:
        from grove3d.rendering.backends.common.ibl_records import describe_environments

        records, maps = describe_environments(self._render_pass)
        record = records[light_set_index]
        inputs.environment_light = EnvironmentLightParameters(
            Mat.from_row_major(to_symbolic_vector(record["light_from_view"]), 3),
            to_symbolic_vector(record["color"]),
            *(make_constant(bool(record[name]), ValueKind.BOOL) for name in ("is_built_in", "has_map")),
        )
        for environment_map, mask in maps:
            if mask[light_set_index]:
                inputs.environment_sampler = environment_map.sample_nearest

    def shade_sprite(
        self, pipeline_state: PipelineState, position: NDArray, alpha: float, size: tuple[int, int]
    ) -> NDArray:
        """Return a sprite's (height, width, 4) RGBA8 texels, shaded at the view-space `position`."""
        width, height = size
        texcoords = (np.mgrid[:height, :width][::-1].reshape(2, -1).T + 0.5) / size
        features, shaded_chunks = self._reduce_features(pipeline_state.features), []
        for chunk in np.array_split(texcoords, len(texcoords) // _CHUNK_SIZE + 1):
            inputs = _FaceShaderInputs(
                {"position": position, "texcoord0": chunk},
                [pipeline_state],
                np.zeros(len(chunk), int),
                self._read_pixels,
            )
            inputs.tint = to_symbolic_vector([1, 1, 1, alpha])
            color = shade_fragment(inputs, features)
            shaded_chunks.append(evaluate([*color.rgb, color.a * ~inputs.discarded], len(chunk)))
        pixels: NDArray = np.rint(np.vstack(shaded_chunks).clip(0, 1) * 255).astype(np.uint8)
        return pixels.reshape(height, width, 4)

    def _reduce_features(self, features: ShaderFeatures) -> ShaderFeatures:
        """Disable the per-pixel features, and the clip planes, which are applied to the polygons instead."""
        averages_normals = self._averages_normals and features.shading != ShadeModel.FACETED
        return features._replace(
            vertices_per_primitive=3 if features.is_wireframe else features.vertices_per_primitive,
            shading=ShadeModel.PER_PIXEL if averages_normals else ShadeModel.FACETED,
            lights=features.lights._replace(has_shadows=False),
            keeps_alpha=features.keeps_alpha or features.screen_door,
            clipped=False,
            screen_door=False,
            dashed=False,
            round_points=False,
        )


def _build_light_values(rows: NDArray, light_index: int) -> LightParameters:
    fields = {name: rows[name][light_index] for name in rows.dtype.names or ()}
    values = {name: to_symbolic_vector(value) if value.ndim else make_constant(value) for name, value in fields.items()}
    return LightParameters(**values, light_index=make_constant(light_index))  # type: ignore[arg-type]
