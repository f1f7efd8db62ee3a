"""Shadow-map lookup: percentage-closer filtering (PCF) with normal-offset and receiver-plane depth bias."""

from itertools import pairwise
from typing import NamedTuple

from grove3d.shading.features import LightFeatures
from grove3d.shading.functions import clamp, floor, length, maximum, minimum, normalize, select, smoothstep
from grove3d.shading.ir import graph
from grove3d.shading.ir.graph import Scalar, make_constant
from grove3d.shading.ir.vectors import Vec, dot, vec
from grove3d.shading.shader_inputs import LightKind, LightParameters, ShaderInputs, ShadowMapParameters
from grove3d.shading.vertex import TransformedVertex

PCF_WIDTH = 4
"""The side of the square PCF kernel, in texels."""
SOFT_PCF_WIDTH = 16
"""Likewise, for a light with a `shadow_radius`."""
MAX_SOFT_RADIUS = (SOFT_PCF_WIDTH - 1) / 2
"""The largest radius, in texels, that fits in that kernel. A map's texels are enlarged to keep within it."""
CUBE_FACE_OVERLAP = 0.1
"""A cube face has weight 0 where the distance along its axis is this fraction below that along the major axis."""

_MIN_SOFT_RADIUS = 2
"""The radius, in texels, at which the soft kernel blurs as much as the default one."""
_NORMAL_OFFSET_TEXELS = 0.6
"""The offset of the tested point along the face normal, in shadow-map texels."""
_RELATIVE_DEPTH_ERROR = 2e-6
"""The bound on float32 rounding error, as a fraction of distance."""
_NEIGHBOR_SLOPE_BIAS = 1.0
"""The maximum slope at which an adjacent surface in the kernel, as in a concave corner, casts no shadow."""
_MIN_N_DOT_L = 0.02
"""The lower bound on n_dot_l in the receiver-plane slope."""


class ShadowReceiver(NamedTuple):
    """A shaded point and its face normal, in view space.

    `terminator_offset` is the height above the face of the smooth surface that the vertex normals imply.
    """

    position: Vec
    face_normal: Vec
    terminator_offset: Scalar

    @classmethod
    def from_vertex(
        cls, inputs: ShaderInputs, vertex: TransformedVertex, position: Vec, normal: Vec, vertices_per_primitive: int
    ) -> "ShadowReceiver":
        face_normal = inputs.compute_face_normal(vertex.view_position) if vertices_per_primitive == 3 else normal
        if vertices_per_primitive < 3 or not vertex.has_normal:
            return cls(position, face_normal, make_constant(0))
        # Shadow terminator fix: the mean distance up to the vertices' tangent planes (Hanika 2021).
        height = inputs.interpolate(dot(vertex.view_position, vertex.view_normal))
        height -= dot(position, inputs.interpolate(vertex.view_normal))
        return cls(position, face_normal, select(inputs.front_facing, maximum(height, 0), 0))

    def face_light(self, to_light: Vec) -> "ShadowReceiver":
        """Return the side that `to_light` points out of, so that a surface lit from behind does not shadow itself."""
        is_behind = dot(self.face_normal, to_light) < 0
        return ShadowReceiver(
            self.position, self.face_normal * select(is_behind, -1, 1), select(is_behind, 0, self.terminator_offset)
        )


def compute_shadow_visibility(
    inputs: ShaderInputs,
    features: LightFeatures,
    kind: LightKind,
    light: LightParameters,
    receiver: ShadowReceiver,
    is_lit: Scalar,
) -> Scalar:
    """Return the visibility of `light` at `receiver`, from 0 (shadowed) to 1. It is undefined unless `is_lit`.

    The occlusion is a weighted sum over the light's cascades or cube faces. A map that is absent has no occluders.
    """
    is_perspective = kind != LightKind.DIRECTIONAL
    camera_distance = length(inputs.world_from_view @ vec(receiver.position, 0))

    def subtract_occlusion(shadow: ShadowMapParameters, visibility: Scalar) -> Scalar:
        point = shadow.light_from_view @ vec(receiver.position, 1)
        if not is_perspective:
            fade = shadow.fade
            weight = clamp(camera_distance * fade[0] + fade[1]) - clamp(camera_distance * fade[2] + fade[3])
        elif features.has_cube_shadows:
            weight = select(shadow.is_cube_face, _compute_face_weight(point), 1)
        else:
            weight = make_constant(1)
        is_used = is_lit & (weight > 0)
        occlusion = _compute_occlusion(shadow, receiver, point, is_used, is_perspective, features.has_soft_shadows)
        (visibility,) = graph.build_branch(is_used, [visibility - weight * occlusion], [visibility])
        return visibility

    return maximum(inputs.reduce_shadow_maps(light, make_constant(1), subtract_occlusion), 0)


def _compute_face_weight(point: Vec) -> Scalar:
    """Return the weight of the cube face in whose space `point` is. The weights of all six faces sum to 1."""
    distances = abs(point)
    major_distance = maximum(maximum(distances.x, distances.y), maximum(distances.z, 1e-30))
    weights = maximum(distances - major_distance * (1 - CUBE_FACE_OVERLAP), 0)
    weight: Scalar = select(point.z < 0, weights.z / maximum(weights.x + weights.y + weights.z, 1e-30), 0)
    return weight


def _compute_occlusion(
    shadow: ShadowMapParameters,
    receiver: ShadowReceiver,
    point: Vec,
    is_used: Scalar,
    is_perspective: bool,
    may_be_soft: bool,
) -> Scalar:
    """Return the filtered occlusion of `receiver`, which is at `point` in light space, or 0 unless `is_used`."""
    face_normal = normalize(shadow.light_from_view @ vec(receiver.face_normal, 0))

    def compute_clip_w(point: Vec) -> Scalar:
        return maximum(-point.z, 1e-30) if is_perspective else make_constant(1)

    ray = vec(point.xy / compute_clip_w(point), -1) if is_perspective else vec(0, 0, -1)
    n_dot_l, texel_size = -dot(face_normal, ray), compute_clip_w(point) / shadow.scale
    # Faces that are edge-on to the light would give a jagged terminator, so offset them to the smooth surface.
    terminator_offset = receiver.terminator_offset * clamp(2 - 6 * n_dot_l)
    normal_offset = maximum(abs(texel_size.x), abs(texel_size.y)) * _NORMAL_OFFSET_TEXELS + terminator_offset
    point += face_normal * (normal_offset + (abs(point.z) + length(receiver.position)) * _RELATIVE_DEPTH_ERROR)

    lookup = _Lookup(
        shadow,
        point.xy / compute_clip_w(point) * shadow.scale + shadow.offset,
        -point.z,
        face_normal.xy * texel_size / maximum(n_dot_l, _MIN_N_DOT_L),
        texel_size,
        is_used,
    )
    if not may_be_soft:
        return lookup.filter_box()
    (occlusion,) = graph.build_branch(shadow.radius > 0, [lookup.filter_smooth()], [lookup.filter_box()])
    return occlusion


class _Lookup(NamedTuple):
    """A receiver at `distance` from the light and at `position` in texels. `slopes` are its plane's, per texel."""

    shadow: ShadowMapParameters
    position: Vec
    distance: Scalar
    slopes: Vec
    texel_size: Vec
    is_used: Scalar

    def filter_box(self) -> Scalar:
        """Return the occluded fraction of a square of PCF_WIDTH - 1 texels a side."""
        first_texel, fraction = self._locate_kernel(PCF_WIDTH)
        biases = [self._compute_bias(tap - (PCF_WIDTH - 2) / 2 - fraction) for tap in range(PCF_WIDTH)]
        weights = [1 - fraction, *[vec(1, 1)] * (PCF_WIDTH - 2), fraction]
        occlusion = make_constant(0)
        for row in range(PCF_WIDTH):
            occlusion += self._filter_row(first_texel + vec(0, row), biases[row].y, biases, weights) * weights[row].y
        return self._skip_outside_map(fraction, occlusion * (1 / (PCF_WIDTH - 1) ** 2))

    def filter_smooth(self) -> Scalar:
        """Return the occlusion under a separable parabolic kernel, which turns a straight edge into a smoothstep.

        Every texel is weighted by the kernel's integral over it, so there is neither banding nor noise.
        """
        first_texel, fraction = self._locate_kernel(SOFT_PCF_WIDTH)
        radius = clamp(abs(self.shadow.scale) * self.shadow.radius, _MIN_SOFT_RADIUS, MAX_SOFT_RADIUS)
        first_offset = -(SOFT_PCF_WIDTH - 2) / 2 - fraction

        def integrate_kernel(offset: Vec) -> Vec:
            return smoothstep(-1, 1, offset * (1 / radius))

        integrals = [integrate_kernel(first_offset + (tap - 0.5)) for tap in range(SOFT_PCF_WIDTH + 1)]
        weights = [high - low for low, high in pairwise(integrals)]
        biases = [self._compute_bias(first_offset + tap) for tap in range(SOFT_PCF_WIDTH)]

        def add_row(row: Scalar, sums: list[Scalar]) -> list[Scalar]:
            offset = first_offset + row
            weight = (integrate_kernel(offset + 0.5) - integrate_kernel(offset - 0.5)).y
            row_bias = self._compute_bias(offset).y
            return [sums[0] + self._filter_row(first_texel + vec(0, row), row_bias, biases, weights) * weight]

        (occlusion,) = graph.build_loop(SOFT_PCF_WIDTH, [make_constant(0)], add_row)
        return self._skip_outside_map(fraction, occlusion)

    def _locate_kernel(self, width: int) -> tuple[Vec, Vec]:
        """Return the first texel of a kernel of `width`, clamped to the map, and the kernel's offset from it."""
        corner = self.position - (width - 1) / 2
        first_texel = clamp(floor(corner), 0, self.shadow.size - width)
        return first_texel, corner - first_texel

    def _compute_bias(self, offset: Vec) -> Vec:
        """Return the depth bias per axis, `offset` texels away. Where the receiver is nearer, its plane is tested."""
        bias: Vec = minimum(offset * self.slopes, 0) - abs(offset * self.texel_size) * _NEIGHBOR_SLOPE_BIAS
        return bias

    def _filter_row(self, first_texel: Vec, row_bias: Scalar, biases: list[Vec], weights: list[Vec]) -> Scalar:
        """Return the sum of the x `weights` of the texels from `first_texel` on that occlude the receiver."""
        distances = self.shadow.read_distances(first_texel.x, first_texel.y, len(weights))
        receiver_distance = self.distance + row_bias
        occluded_weights = (
            select((occluder_distance > 0) & (occluder_distance < receiver_distance + bias.x), weight.x, 0)
            for occluder_distance, bias, weight in zip(distances, biases, weights, strict=True)
        )
        return sum(occluded_weights, make_constant(0))

    def _skip_outside_map(self, fraction: Vec, occlusion: Scalar) -> Scalar:
        is_inside = self.is_used & (minimum(fraction.x, fraction.y) >= 0) & (maximum(fraction.x, fraction.y) <= 1)
        (occlusion,) = graph.build_branch(is_inside, [select(is_inside, occlusion, 0)], [make_constant(0)])
        return occlusion
