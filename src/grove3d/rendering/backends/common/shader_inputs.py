"""Shader inputs that are read from records: an object's transform, and its view's lights, shadows and clip planes."""

from collections.abc import Callable
from functools import partial

from grove3d.jit.simd import LANES
from grove3d.rendering.backends.common import texture_sampling as software
from grove3d.shading.features import SamplerState
from grove3d.shading.functions import cross, normalize, select
from grove3d.shading.ir import graph
from grove3d.shading.ir.graph import Scalar, ValueKind, make_constant
from grove3d.shading.ir.memory_ops import SymbolicRecord
from grove3d.shading.ir.vectors import Mat, Vec, dot, vec
from grove3d.shading.modes import Filter
from grove3d.shading.panorama import PANORAMA_SAMPLER_STATE
from grove3d.shading.shader_inputs import (
    PASS_TEXTURE_PARAMETER_COUNT,
    EnvironmentLightParameters,
    LightKind,
    LightParameters,
    PassTextureInputs,
    PassTextureSlot,
    ShaderInputs,
    ShadowMapParameters,
)


class ViewShaderInputs(ShaderInputs):
    """Shader inputs from any records that have the fields of ObjectRecord and ViewRecord, on either back end."""

    def __init__(self, obj: SymbolicRecord, view: SymbolicRecord, single_light_set: bool = False) -> None:
        self._view, self._light_set_index = view, 0 if single_light_set else obj.light_set
        self._light_set = view.light_sets[self._light_set_index]
        self.view_from_object = Mat.from_row_major(obj.view_from_object.load_vector(12), 4)
        self.world_from_view = Mat.from_row_major(view.world_from_view.load_vector(12), 4)
        self.perspective, self.tint = view.perspective, obj.tint.load_vector(4)
        self.ambient_light = self._light_set.ambient.load_vector(3)
        self.discard_mask: Scalar | None = None

    def reduce_lights(self, kind: LightKind, initial: Vec, body: Callable[[LightParameters, Vec], Vec]) -> Vec:
        def step(index: Scalar, total: list[Scalar]) -> tuple[Scalar, ...]:
            light_index = self._view.light_indices[self._light_set.first_light[int(kind)] + index]
            light = self._view.lights[light_index]
            vectors = (
                field.load_vector(3) for field in (light.position, light.direction, light.color, light.attenuation)
            )
            position, direction, color, attenuation = vectors
            scalars = light.cutoff, light.exponent, light.inverse_range, light.cone_slope, light_index
            return body(LightParameters(position, direction, color, attenuation, *scalars), Vec(total)).components

        return Vec(graph.build_loop(self._light_set.light_count[int(kind)], initial.components, step))

    def reduce_shadow_maps(
        self, light: LightParameters, initial: Scalar, body: Callable[[ShadowMapParameters, Scalar], Scalar]
    ) -> Scalar:
        map_range = self._view.shadow_ranges[light.light_index]

        def step(index: Scalar, values: list[Scalar]) -> list[Scalar]:
            return [body(_read_shadow_map(self._view.shadows[map_range.first_map + index]), values[0])]

        return graph.build_loop(map_range.map_count, [initial], step)[0]

    def get_environment_light(self) -> EnvironmentLightParameters:
        record = self._view.ibl[self._light_set_index]
        matrix = Mat.from_row_major(record.light_from_view.load_vector(9), 3)
        return EnvironmentLightParameters(
            matrix, record.color.load_vector(3), record.is_built_in != 0, record.has_map != 0
        )

    def sample_environment_map(self, coordinates: Vec, lod: Scalar | int) -> Vec:
        texture, sampler_state = self._view.ibl[self._light_set_index].prefiltered, PANORAMA_SAMPLER_STATE
        if isinstance(lod, int):
            sampler_state, lod = sampler_state._replace(mipmap_filter=Filter.NEAREST), make_constant(lod)
        return software.sample_texture_lod(texture, sampler_state, coordinates, lod).rgb

    def get_pass_texture(self, slot: PassTextureSlot) -> PassTextureInputs:
        record = self._view.pass_textures[int(slot)]
        sizes = record.texture.levels.size
        return PassTextureInputs(
            record.is_bound != 0,
            vec(sizes[0], sizes[LANES]),
            record.parameters.load_vector(PASS_TEXTURE_PARAMETER_COUNT),
            partial(software.sample_texture_lod, record.texture),
            partial(software.fetch_texel_pair, record.texture),
        )

    def reduce_clip_planes(self, initial: Vec, body: Callable[[Vec, Vec], Vec]) -> Vec:
        def step(index: Scalar, total: list[Scalar]) -> tuple[Scalar, ...]:
            plane = self._view.clip_planes + (self._light_set.first_plane + index) * 4
            return body(plane.load_vector(4), Vec(total)).components

        return Vec(graph.build_loop(self._light_set.plane_count, initial.components, step))

    def discard(self, condition: Scalar) -> None:
        self.discard_mask = condition if self.discard_mask is None else self.discard_mask | condition

    def sample_reversed_depth(
        self,
        viewport: SymbolicRecord,
        screen_position: Vec,
        texture: SymbolicRecord,
        sampler_state: SamplerState,
        coordinates: Vec,
    ) -> Scalar:
        """Return the reversed depth that depth image `texture` gives the pixel at `screen_position`.

        The pixel is discarded where the image's distance is 0.
        """
        distance = graph.bitcast(software.fetch_texel_bits(texture, sampler_state, coordinates), ValueKind.FLOAT)
        self.discard(distance <= 0)
        # View-space z is the ratio of rows 2 and 3 of `view_from_clip`. Solve z = -distance for the reversed depth.
        rows = Mat.from_row_major(viewport.view_from_clip.load_vector(16), 4)
        row = rows[2] + rows[3] * distance
        reversed_depth: Scalar = (
            -dot(row.xyw, vec(screen_position, 1)) / row.z * viewport.depth_scale + viewport.depth_bias
        )
        return reversed_depth


def _read_shadow_map(record: SymbolicRecord) -> ShadowMapParameters:
    def load_distances(column: Scalar, row: Scalar, count: int) -> Vec:
        first = graph.convert(row, ValueKind.INT) * record.stride + graph.convert(column, ValueKind.INT)
        pairs = ((record.distances + offset).gather_pairs(first) for offset in range(0, count, 2))
        return Vec(graph.bitcast(bits, ValueKind.FLOAT) for pair in pairs for bits in pair)

    return ShadowMapParameters(
        Mat.from_row_major(record.light_from_view.load_vector(12), 4),
        record.scale.load_vector(2),
        record.shift.load_vector(2),
        record.size.load_vector(2),
        record.fade.load_vector(4),
        record.radius,
        record.is_cube_face != 0,
        load_distances,
    )


def compute_visible_normal(a: Vec, b: Vec, c: Vec, area: Scalar) -> Vec:
    """Return the unit normal of triangle `a`, `b`, `c` on its visible side, given its signed screen-space `area`."""
    scale = 1 / sum(abs(b - a).components, make_constant(1e-30))  # keeps the squared length within float32 range
    return normalize(cross((b - a) * scale, (c - a) * scale) * select(area < 0, 1, -1))


def compute_screen_direction(tail: Vec, head: Vec) -> Vec:
    """Return the screen-space unit vector from `tail` to `head`, both given as (x * w, y * w, w)."""
    return normalize((head.xy * tail.z - tail.xy * head.z) * (1 / (head.z * head.z + tail.z * tail.z)))
