"""Shader inputs for the wgpu back end: vertex pulling, uniforms, texture sampling, varyings and derivatives."""

from collections.abc import Callable

from grove3d.appearance.appearance import MAX_POINT_LINE_SIZE
from grove3d.jit import f32, i32
from grove3d.rendering.backends.common import texture_sampling as software
from grove3d.rendering.backends.common.records import PackedTexture
from grove3d.rendering.backends.common.shader_inputs import (
    ViewShaderInputs,
    compute_screen_direction,
    compute_visible_normal,
)
from grove3d.rendering.backends.wgpu.records import (
    INLINE_ARRAY_COUNT,
    INLINE_UNIFORM_COUNT,
    GpuInstance,
    MaterialHeader,
    PassUniforms,
)
from grove3d.rendering.backends.wgpu.shader_key import ShaderKey
from grove3d.shading.codegen.wgsl import build_derivative_expression, build_wgsl_expression
from grove3d.shading.features import SamplerState
from grove3d.shading.functions import clamp, cross, floor, maximum, minimum, select
from grove3d.shading.ir import graph
from grove3d.shading.ir.graph import Scalar, ValueKind, make_constant
from grove3d.shading.ir.memory_ops import SymbolicArray, SymbolicRecord
from grove3d.shading.ir.vectors import Mat, Vec, dot, map_components, vec
from grove3d.shading.shader_inputs import LightKind, LightParameters, V
from grove3d.shading.tone_mapping import apply_display_transform
from grove3d.shading.vertex import ObjectSpaceVertex

HEADER_WORDS = MaterialHeader.dtype.itemsize // 4
VERTEX_INDEX = build_wgsl_expression("i32(vertex_index)", ValueKind.INT)
"""WGSL's `vertex_index`: the mesh's vertex index in an indexed draw, otherwise a running count."""
_FRAG_COORD = Vec(build_wgsl_expression(f"varyings.position.{axis}", ValueKind.FLOAT) for axis in "xyzw")
DEVICE_DEPTH = _FRAG_COORD.z


class GpuShaderInputs(ViewShaderInputs):
    """Per-vertex values are traced for a placeholder index, `vertex`, which is later replaced by the actual index.

    A shader that needs no per-primitive data uses indexed draws, which share vertices between triangles. Any other is
    non-indexed: it runs once for each vertex of each primitive, and reads the index buffer itself. A partial viewport
    is one that does not cover the whole frame.
    """

    def __init__(self, key: ShaderKey) -> None:
        self.features = features = key.aov_features or key.features
        self._layout, self._light_kinds = key.layout, key.pass_features.light_kinds
        self._has_partial_viewport = key.pass_features.has_partial_viewport
        self.instance = SymbolicRecord.from_argument(GpuInstance)
        self.pass_uniforms = SymbolicRecord.from_argument(PassUniforms)
        self.viewport = viewport = self.pass_uniforms.viewport[0]
        super().__init__(self.instance, self.pass_uniforms.view[0], key.pass_features.has_single_light_set)
        self._tone_curve = key.pass_features.tone_curve
        self.exposure, self.max_display_value = viewport.exposure, viewport.max_display_value
        self.material = SymbolicRecord.from_address(self.instance.material_address, MaterialHeader)
        self.vertex = Scalar("placeholder", ValueKind.INT, is_varying=True)
        self.stored_depth: Scalar | None = None

        # A point or a line is expanded to a quad of two triangles, which has six vertices.
        expanded_vertex_count = 3 if features.vertices_per_primitive == 3 else 6
        self.primitive = build_wgsl_expression(f"{{0}} / {expanded_vertex_count}", ValueKind.INT, VERTEX_INDEX)
        self.expanded_vertex = VERTEX_INDEX - self.primitive * expanded_vertex_count
        self._index_stride = 4 if features.is_wireframe else features.vertices_per_primitive
        self._attributes = {
            name: self._fetch_attribute(n, width) for n, (name, width) in enumerate(features.attributes)
        }

        position = ObjectSpaceVertex(self, features).position
        position = clamp(position, -1e30, 1e30) if features.displaced else position
        self.position = position
        self.clip_from_object = Mat.from_row_major(self.instance.clip_from_object.load_vector(16), 4)
        self.clip = self.clip_from_object @ vec(position, 1)
        x, y = _FRAG_COORD.xy
        self._half_size = vec(viewport.half_width, viewport.half_height)
        # rendering is flipped vertically
        self.centered_pixel = vec(x - viewport.center_x, viewport.height - viewport.center_y - y)
        self.pixel = self.centered_pixel + self._half_size
        if self._has_partial_viewport:  # with MSAA, lavapipe's scissor leaks samples of the adjacent pixel
            outside = abs(self.centered_pixel) > self._half_size
            self.discard(outside.x | outside.y)
        self.front_facing = (
            build_wgsl_expression("front_facing", ValueKind.BOOL)
            if features.vertices_per_primitive == 3
            else make_constant(True, ValueKind.BOOL)
        )
        if features.is_wireframe:
            self.front_facing = self.interpolate_flat(self.compute_signed_area() * self.instance.winding) < 0

    def apply_display_transform(self, radiance: Vec) -> Vec:
        return apply_display_transform(self._tone_curve, radiance)

    def _fetch_attribute(self, attribute_index: int, component_count: int) -> Vec:
        address = (
            self.instance.array_addresses[attribute_index]
            if attribute_index < INLINE_ARRAY_COUNT
            else SymbolicArray.from_address(self.instance.array_table_address, i32)[attribute_index]
        )
        return (SymbolicArray.from_address(address, f32) + self.vertex * component_count).load_vector(component_count)

    def fetch_index(self, local_vertex: Scalar | int) -> Scalar:
        """Return the mesh vertex index of the primitive's vertex `local_vertex`."""
        return SymbolicArray.from_address(self.instance.index_address, i32).gather(
            self.primitive * self._index_stride + local_vertex
        )

    def evaluate_at_vertex(self, values: Vec, local_vertex: Scalar | int) -> Vec:
        """Return the per-vertex `values` at the primitive's vertex `local_vertex`."""
        index = self.fetch_index(local_vertex)
        return Vec(graph.rewrite_graph(values.components, lambda node, _: index if node is self.vertex else None))

    def compute_signed_area(self) -> Scalar:
        """Return a value that is negative if the triangle is counter-clockwise on screen."""
        a, b, c = (self.evaluate_at_vertex(self.clip.xyw, local_vertex) for local_vertex in range(3))
        return dot(a, cross(b - a, c - a))

    def interpolate_flat(self, value: V) -> V:
        """Pass `value`, which is equal at all vertices of the primitive, to the fragment shader as a flat varying."""
        result: V = map_components(lambda part: Scalar("flat", part.kind, part, is_varying=True), value)
        return result

    def read_attribute(self, name: str) -> Vec:
        return self._attributes[name]

    def read_uniform(self, name: str, size: int) -> Vec:
        offset = 0
        words = SymbolicArray.from_address(self.instance.material_address, f32) + (
            HEADER_WORDS + len(self._layout.textures)
        )
        for uniform_name, length in self._layout.uniforms:
            if uniform_name == name:
                return Vec(
                    (self.instance.uniforms if n < INLINE_UNIFORM_COUNT else words)[n]
                    for n in range(offset, offset + size)
                )
            offset += length
        raise KeyError(name)

    def _read_texture_handle(self, name: str) -> Scalar:
        """Return the texture's array layer, or its address if it is sampled in software."""
        material_words = SymbolicArray.from_address(self.instance.material_address, i32)
        word: Scalar = material_words[HEADER_WORDS + self._layout.textures.index(name)]
        return word

    def sample_texture(
        self, name: str, sampler_state: SamplerState, texcoords: Vec, ddx: Vec | None, ddy: Vec | None
    ) -> Vec:
        if name not in self._layout.array_textures:
            return software.sample_texture(
                SymbolicRecord.from_address(self._read_texture_handle(name), PackedTexture),
                sampler_state,
                texcoords,
                ddx,
                ddy,
            )
        array_index = self._layout.array_textures.index(name)
        arguments = f"texture_array{array_index}, sampler{array_index}, vec2(f32({{0}}), f32({{1}})), {{2}}"
        if ddx is None:
            texel = build_wgsl_expression(
                f"textureSampleLevel({arguments}, 0.0)", ValueKind.BUNDLE, *texcoords, self._read_texture_handle(name)
            )
        elif self._has_partial_viewport:  # use gradients of 2x2 quads aligned to the viewport, not the frame
            quad_origin = -self._compute_quad_position()
            start, right, up = (_extrapolate(texcoords, quad_origin + step) for step in ((0, 0), (1, 0), (0, 1)))
            template = f"textureSampleGrad({arguments}, vec2({{3}}, {{4}}), vec2({{5}}, {{6}}))"
            texel = build_wgsl_expression(
                template, ValueKind.BUNDLE, *texcoords, self._read_texture_handle(name), *(right - start), *(up - start)
            )
        else:
            texel = build_derivative_expression(
                f"textureSample({arguments})", ValueKind.BUNDLE, *texcoords, self._read_texture_handle(name)
            )
        return software.to_straight_alpha(sampler_state, Vec(graph.unpack_bundle(texel, [ValueKind.FLOAT] * 4)))

    def reduce_lights(self, kind: LightKind, initial: Vec, body: Callable[[LightParameters, Vec], Vec]) -> Vec:
        return super().reduce_lights(kind, initial, body) if self._light_kinds[kind] else initial

    def interpolate(self, value: V, flat: bool = False) -> V:
        def interpolate_scalar(part: Scalar) -> Scalar:
            return Scalar("smooth", ValueKind.FLOAT, part) if part.is_varying else part

        if flat and any(part.is_varying for part in vec(value)):
            last = self.interpolate_flat(self.evaluate_at_vertex(vec(value), self._index_stride - 1))
            return last if isinstance(value, Vec) else last.x
        interpolated: V = map_components(interpolate_scalar, value)
        return interpolated

    def evaluate_non_indexed(self, values: Vec) -> Vec:
        """Return the per-vertex `values` at the current vertex of a non-indexed draw."""
        if self.features.vertices_per_primitive != 2:
            return self.evaluate_at_vertex(
                values, self.expanded_vertex if self.features.vertices_per_primitive == 3 else 0
            )
        t = self._compute_line_parameter()
        return vec(self.evaluate_at_vertex(values, 0) * (1 - t) + self.evaluate_at_vertex(values, 1) * t)

    def _compute_line_parameter(self) -> Scalar:
        """Return the current vertex's parameter along its line, after Liang-Barsky clipping to a guard band.

        The device cannot do this clipping, because the expanded quad would twist where it passes behind the camera.
        """
        guard_band, t_min, t_max = self._half_size + MAX_POINT_LINE_SIZE, make_constant(0), make_constant(1)
        start_distances, end_distances = (
            self.evaluate_at_vertex(vec(self.clip.xy, -self.clip.xy) + vec(guard_band, guard_band) * self.clip.w, n)
            for n in (0, 1)
        )
        for a, b in zip(start_distances, end_distances, strict=True):
            t_min = select(a < 0, select(b < 0, 2, maximum(a / (a - b), t_min)), t_min)
            t_max = select(b < 0, minimum(a / (a - b), t_max), t_max)
        return graph.build_select(t_min <= t_max, select(self.is_at_end(), t_max, t_min), 0)

    def is_at_end(self) -> Scalar:
        """Return whether the current vertex of a line's or point's quad is at its second endpoint."""
        return make_constant(0b110100, ValueKind.INT) >> self.expanded_vertex & 1 == 1

    def get_barycentrics(self) -> Vec:
        if self.features.vertices_per_primitive == 3:
            weights = self.interpolate(vec(select(self.expanded_vertex == vec(1, 2), 1.0, 0.0)))
        else:
            weights = self.interpolate(
                vec(self._compute_line_parameter() if self.features.vertices_per_primitive == 2 else 0, 0)
            )
        return vec(1 - weights.x - weights.y, weights)

    def compute_derivatives(self, value: Vec) -> tuple[Vec, Vec]:
        if self._has_partial_viewport:
            x, y = 1 - 2 * self._compute_quad_position()
            return (_extrapolate(value, vec(x, 0)) - value) * x, (_extrapolate(value, vec(0, y)) - value) * -y
        gradients = [_compute_gradient(part) for part in value]
        return Vec(gradient.x for gradient in gradients), Vec(-gradient.y for gradient in gradients)

    def _compute_quad_position(self) -> Vec:
        """Return the pixel's position, 0 or 1 on each device axis, in a 2x2 quad aligned to the viewport."""
        return vec(floor(vec(self.pixel.x, 2 * self._half_size.y - self.pixel.y)) % 2)

    def compute_face_normal(self, position: Vec) -> Vec:
        a, b, c = (self.evaluate_at_vertex(position, local_vertex) for local_vertex in range(3))
        return self.interpolate_flat(compute_visible_normal(a, b, c, self.compute_signed_area()))

    def get_point_offset(self) -> Vec:
        center = self.evaluate_at_vertex(self.clip, 0)
        return vec(self.centered_pixel - self.interpolate_flat(center.xy / center.w))

    def compute_screen_direction(self) -> Vec:
        return compute_screen_direction(
            self.evaluate_at_vertex(self.clip.xyw, 0), self.evaluate_at_vertex(self.clip.xyw, 1)
        )

    def get_line_direction(self) -> Vec:
        return self.interpolate_flat(self.compute_screen_direction())

    def write_depth_from_image(self, name: str, texcoords: Vec) -> None:
        assert self.features.depth_image
        texture = SymbolicRecord.from_address(self._read_texture_handle(name), PackedTexture)
        depth = self.sample_reversed_depth(
            self.viewport, self.centered_pixel, texture, self.features.depth_image, texcoords
        )
        self.stored_depth = self.encode_depth(depth)

    def encode_depth(self, depth: Scalar) -> Scalar:
        """Return the depth buffer value for a reversed `depth` that is already mapped to the job's depth range."""
        result: Scalar = (depth - self.pass_uniforms.depth_origin) * self.pass_uniforms.depth_scale
        return result


def _compute_gradient(value: Scalar) -> Vec:
    """Return (ddx, ddy) of `value` along the device's axes."""
    return Vec(
        build_derivative_expression(f"dpd{axis}Fine(f32({{0}}))", ValueKind.FLOAT, value) if value.is_varying else 0
        for axis in "xy"
    )


def _extrapolate(value: Vec, offset: Vec) -> Vec:
    """Return `value` at a pixel `offset` away. Varyings divided by w are linear in screen space."""

    def extrapolate_linearly(part: Scalar) -> Scalar:
        return part + dot(_compute_gradient(part), offset)

    def rewrite_node(node: Scalar, _: list[Scalar]) -> Scalar | None:
        if node.op == "smooth":
            return extrapolate_linearly(node * _FRAG_COORD.w) / extrapolate_linearly(_FRAG_COORD.w)
        return extrapolate_linearly(node) if node is _FRAG_COORD.x or node is _FRAG_COORD.y else None

    return Vec(graph.rewrite_graph(value.components, rewrite_node))
