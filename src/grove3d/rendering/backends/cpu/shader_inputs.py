"""Shader inputs on the CPU: vertex fetch from meshlets, perspective-correct interpolation and derivatives."""

from grove3d.core import limits
from grove3d.jit.simd import LANES
from grove3d.rendering.backends.common import texture_sampling as software
from grove3d.rendering.backends.common.records import EMPTY_DEPTH, MESHLET_SIZE, TILE_BITS, TILE_SIZE
from grove3d.rendering.backends.common.shader_inputs import (
    ViewShaderInputs,
    compute_screen_direction,
    compute_visible_normal,
)
from grove3d.rendering.backends.cpu.tile_records import MAX_PRIMITIVE_VALUES
from grove3d.shading.features import SamplerState, ShaderFeatures
from grove3d.shading.functions import clamp, floor, select
from grove3d.shading.ir import graph
from grove3d.shading.ir.graph import Scalar, ValueKind, make_constant
from grove3d.shading.ir.memory_ops import SymbolicArray, SymbolicRecord, broadcast_first_lane, order_after
from grove3d.shading.ir.vectors import Mat, Vec, dot, map_components, vec
from grove3d.shading.shader_inputs import V, VertexInputs
from grove3d.shading.tone_mapping import TONE_CURVES, apply_display_transform

_PROVOKING_VERTEX = 3
"""Position of the provoking vertex, used for flat shading, in a primitive's packed indices."""
_FLOAT_ONE_BITS = 0x3F800000
"""Bit pattern of float32 1.0."""


class MeshletShaderInputs(VertexInputs):
    """Fetches vertex attributes from a meshlet's channels, and records the uniforms and textures in use."""

    def __init__(self, features: ShaderFeatures, channels: SymbolicArray, shader: SymbolicRecord) -> None:
        self.first_vertex = Scalar("placeholder", ValueKind.INT)
        self.uniforms: dict[str, tuple[int, int]] = {}
        """Offset and size of each uniform, in floats."""
        self.textures: list[str] = []
        self._shader, self._attributes = shader, {}
        for name, component_count in features.attributes:
            self._attributes[name] = Vec(
                (channels + component * MESHLET_SIZE).load_lanes(self.first_vertex)
                for component in range(component_count)
            )
            channels += component_count * MESHLET_SIZE

    def bind_vertices(self, first: Scalar, values: list[Scalar]) -> list[Scalar]:
        """Return the per-vertex `values` rewritten to read the vector of vertices that starts at `first`."""
        return graph.rewrite_graph(values, lambda node, _: first if node is self.first_vertex else None)

    def read_attribute(self, name: str) -> Vec:
        return self._attributes[name]

    def read_uniform(self, name: str, size: int) -> Vec:
        start, _ = self.uniforms.setdefault(
            name, (sum(uniform_size for _, uniform_size in self.uniforms.values()), size)
        )
        values: SymbolicArray = self._shader.uniforms + start
        return values.load_vector(size)

    def _bind_texture(self, name: str) -> SymbolicRecord:
        if name not in self.textures:
            self.textures.append(name)
        texture: SymbolicRecord = self._shader.textures[self.textures.index(name)].texture
        return texture

    def sample_texture(
        self, name: str, sampler_state: SamplerState, coordinates: Vec, ddx: Vec | None, ddy: Vec | None
    ) -> Vec:
        return software.sample_texture(self._bind_texture(name), sampler_state, coordinates, ddx, ddy)


class TileShaderInputs(MeshletShaderInputs, ViewShaderInputs):
    """Shader inputs for the queued `fragments` of a tile's current draw.

    Barycentrics are computed from the triangle's unsnapped homogeneous vertices. One SIMD vector can therefore mix
    fragments of different triangles, and derivatives need no helper pixels.
    """

    def __init__(self, features: ShaderFeatures, tile: SymbolicRecord, fragments: Scalar) -> None:
        self._features, self._tile, obj = features, tile, tile.current.object
        channels = tile.current.channels + (3 * MESHLET_SIZE if features.displaced else 0)
        super().__init__(features, channels, tile.current.shader)
        ViewShaderInputs.__init__(self, obj, obj.view)
        self.exposure, self.max_display_value = tile.viewport.exposure, tile.viewport.max_display_value
        self._fragments, self._primitives = fragments, fragments >> 2 * TILE_BITS
        self._varyings: dict[int, Scalar] = {}
        self._vertex_placeholders: dict[tuple[int, int], Scalar] = {}
        self.reversed_depth = make_constant(-EMPTY_DEPTH)

        self._screen_position = vec(
            (fragments & TILE_SIZE - 1) + tile.x, (fragments >> TILE_BITS & TILE_SIZE - 1) + tile.y
        )
        center = vec(tile.viewport.half_width, tile.viewport.half_height)
        self.pixel, self._tile_origin = self._screen_position + center, vec(tile.x, tile.y) + center

        position = Vec((tile.current.channels + axis * MESHLET_SIZE).load_lanes(self.first_vertex) for axis in range(3))
        clip = Mat.from_row_major(obj.clip_from_object.load_vector(16), 4) @ vec(position, 1)
        self._clip = [self._load_at_vertex(clip.xyw, corner) for corner in range(3)]
        self._base_vertex, *edges = map(
            _mark_per_primitive, (self._clip[0], *(other_vertex - self._clip[0] for other_vertex in self._clip[1:]))
        )
        self._base_vertex, *self._edges = (
            vec(vertex.xy - self._screen_position * vertex.z, vertex.z) for vertex in (self._base_vertex, *edges)
        )
        """The first vertex and the edges from it, as (x w, y w, w) with the pixel at the origin."""
        self._area = _cross(*self._edges)
        is_triangle = features.vertices_per_primitive == 3 or features.is_wireframe
        self.front_facing = self._area * obj.winding < 0 if is_triangle else make_constant(True, ValueKind.BOOL)
        unclamped_weights = self._compute_barycentrics()
        # a pixel centre can be far outside a sliver that covers a sample
        self._weights = clamp(unclamped_weights, -0.5, 1.5)
        self._weight_gradients = [self._compute_weight_gradient(unclamped_weights, axis) for axis in range(2)]
        self._gradients_by_node: dict[int, tuple[Scalar, list[Scalar]]] = {}
        """Each interpolated value and its ddx and ddy, keyed by node id."""

    def apply_display_transform(self, radiance: Vec) -> Vec:
        """Branch on the frame's tone curve, so that one compiled shader serves all of them."""
        curve_index = self._tile.viewport.tone_curve + order_after(*radiance)  # emits `radiance` before the branches
        *curves, last_curve = TONE_CURVES
        color = [*apply_display_transform(last_curve, radiance)]
        for index, curve in reversed([*enumerate(curves)]):
            color = graph.build_branch(curve_index == index, [*apply_display_transform(curve, radiance)], color)
        return Vec(color)

    def get_barycentrics(self) -> Vec:
        weights = vec(self._weights, 0, 0)[:2]
        return vec(1 - weights.x - weights.y, weights)

    def _compute_barycentrics(self) -> Vec:
        """Return the unclamped barycentric weights of the vertices after the first."""
        if self._features.vertices_per_primitive == 3:
            first, (second, third) = self._base_vertex, self._edges
            return vec(_cross(third, first), _cross(first, second)) * (1 / self._area)
        if self._features.vertices_per_primitive == 1:
            return vec()
        direction = self.get_line_direction()
        return vec(-dot(self._base_vertex.xy, direction) / dot(self._edges[0].xy, direction))

    def _compute_quad_step(self, axis: int) -> Scalar:
        """Return 1 or -1: the direction to the other pixel of the 2x2 quad along `axis`.

        As on a GPU, both pixels get the same derivative and so the same mip level.
        """
        origin_step_bits = graph.convert(floor(self._tile_origin[axis]), ValueKind.INT) << 31 | _FLOAT_ONE_BITS
        return graph.bitcast(self._fragments >> axis * TILE_BITS << 31 ^ origin_step_bits, ValueKind.FLOAT)

    def _compute_weight_gradient(self, weights: Vec, axis: int) -> Vec:
        """Return the difference of the barycentric `weights` across the 2x2 quad along `axis`."""
        if self._features.vertices_per_primitive < 3:
            return self._compute_finite_difference(weights, axis, {})
        # At the pixel, the weighted vertices sum to (0, 0, w). Solve the same equation for the neighbouring pixel.
        (second, third), other_axis = self._edges, 1 - axis
        w = self._base_vertex.z + weights.x * second.z + weights.y * third.z
        edge_1, edge_2 = (other_vertex - self._clip[0] for other_vertex in self._clip[1:])
        area_gradient = _mark_per_primitive(edge_1.z * edge_2[other_axis] - edge_2.z * edge_1[other_axis])
        area = -self._area if axis else self._area
        return (
            vec(third[other_axis], -second[other_axis])
            * (1 / (area - self._compute_quad_step(axis) * area_gradient))
            * w
        )

    def _compute_finite_difference(self, value: Vec, axis: int, known_gradients: dict[int, Scalar]) -> Vec:
        """Return the finite difference of `value` along `axis`, given `known_gradients` of its inputs by node id."""
        step = self._compute_quad_step(axis)
        known_gradients = known_gradients | {id(self._screen_position[axis]): make_constant(1)}
        shifted = graph.rewrite_graph(
            value.components,
            lambda node, _: node + known_gradients[id(node)] * step if id(node) in known_gradients else None,
        )
        return Vec(
            known_gradients.get(id(current), (neighbor - current) * step)
            for current, neighbor in zip(value, shifted, strict=True)
        )

    def _load_at_vertex(self, values: Vec, corner: int) -> Vec:
        """Return placeholders for `values` at vertex `corner`. `link` turns those that are used into lookups."""
        for value in values:
            self._varyings[id(value)] = value
            self._vertex_placeholders.setdefault(
                (id(value), corner), Scalar("corner", ValueKind.FLOAT, data=(id(value), corner), is_varying=True)
            )
        return Vec(self._vertex_placeholders[id(value), corner] for value in values)

    def link(self, outputs: list[Scalar]) -> tuple[list[Scalar], list[Scalar]]:
        """Return the varyings that `outputs` depend on, and `outputs` rewritten to read them from the tile."""
        placeholders = [node for node in graph.iter_postorder(outputs, graph.get_arguments) if node.op == "corner"]
        slots = {key: slot for slot, key in enumerate(dict.fromkeys(node.data[0] for node in placeholders))}
        limits.check("the number of varyings", len(slots), limits.VARYINGS)
        locations = {
            id(node): (self._tile.shading.varyings + slots[node.data[0]] * MESHLET_SIZE, 8 * node.data[1])
            for node in placeholders
        }
        first = broadcast_first_lane(self._primitives)
        lane_indices = self._tile.current.packed_indices.lookup(self._primitives, MESHLET_SIZE)
        first_indices = self._tile.current.packed_indices[first & MESHLET_SIZE - 1]
        per_lane_values = {
            key: table.lookup(lane_indices >> shift, MESHLET_SIZE) for key, (table, shift) in locations.items()
        }
        uniform_values = {key: table[first_indices >> shift & 255] for key, (table, shift) in locations.items()}

        def substitute(values: list[Scalar], replacements: dict[int, Scalar]) -> list[Scalar]:
            return graph.rewrite_graph(values, lambda node, _: replacements.get(id(node)))

        # Consecutive vectors often have the same primitives, so per-primitive values are cached in the tile. A vector
        # with a single primitive fills the cache with scalar loads instead of per-lane lookups.
        per_primitive_nodes = [
            node for node in graph.iter_postorder(outputs, graph.get_arguments) if node.op == "of_primitive"
        ]
        limits.check("the number of per-primitive shader values", len(per_primitive_nodes), MAX_PRIMITIVE_VALUES)
        table, cached_primitives = self._tile.shading.primitive_cache, self._tile.shading.cached_primitives

        def build_cache_writes(replacements: dict[int, Scalar]) -> list[Scalar]:
            writes = [
                table.write(slot * LANES, value)
                for slot, value in enumerate(substitute(per_primitive_nodes, replacements))
            ]
            return [order_after(*writes, cached_primitives.write(0, self._primitives))]

        fill = graph.build_branch(
            self._primitives != first, build_cache_writes(per_lane_values), build_cache_writes(uniform_values)
        )
        (ready,) = graph.build_branch(
            self._primitives != cached_primitives.load_lanes(order_after(self._primitives)),
            fill,
            [make_constant(0, ValueKind.INT)],
        )
        replacements = {
            id(node): (table + ready).load_lanes(slot * LANES) for slot, node in enumerate(per_primitive_nodes)
        }
        return [self._varyings[key] for key in slots], substitute(outputs, replacements)

    def interpolate(self, value: V, flat: bool = False) -> V:
        def interpolate_scalar(component: Scalar) -> Scalar:
            if not component.is_varying:
                return component
            first = self._load_at_vertex(vec(component), _PROVOKING_VERTEX if flat else 0).x
            if flat or not len(self._weights):
                return _mark_per_primitive(first)
            corners = range(1, self._features.vertices_per_primitive)
            other_values = vec([self._load_at_vertex(vec(component), corner).x for corner in corners])
            deltas = _mark_per_primitive(other_values - first)
            result = sum((deltas * self._weights).components, _mark_per_primitive(first))
            self._gradients_by_node[id(result)] = (
                result,
                [dot(deltas, gradients) for gradients in self._weight_gradients],
            )
            return result

        interpolated: V = map_components(interpolate_scalar, value)
        return interpolated

    def compute_derivatives(self, value: Vec) -> tuple[Vec, Vec]:
        ddx, ddy = (
            self._compute_finite_difference(
                value, axis, {key: gradients[axis] for key, (_, gradients) in self._gradients_by_node.items()}
            )
            for axis in range(2)
        )
        return ddx, ddy

    def compute_face_normal(self, position: Vec) -> Vec:
        a, b, c = (self._load_at_vertex(position, corner) for corner in range(3))
        facing_sign: Scalar = select(self._area < 0, 1, -1)
        return _mark_per_primitive(compute_visible_normal(a, b, c, make_constant(-1))) * facing_sign

    def get_point_offset(self) -> Vec:
        return self._base_vertex.xy * (-1 / self._base_vertex.z)

    def get_line_direction(self) -> Vec:
        return _mark_per_primitive(compute_screen_direction(*self._clip[:2]))

    def write_depth_from_image(self, name: str, coordinates: Vec) -> None:
        assert self._features.depth_image
        viewport, texture = self._tile.viewport, self._bind_texture(name)
        self.reversed_depth = self.sample_reversed_depth(
            viewport, self._screen_position, texture, self._features.depth_image, coordinates
        )


def _cross(a: Vec, b: Vec) -> Scalar:
    return a.x * b.y - a.y * b.x


def _mark_per_primitive(value: V) -> V:
    """Mark `value` as dependent only on the primitive's vertices, so that `link` caches it."""
    marked: V = map_components(lambda component: Scalar("of_primitive", ValueKind.FLOAT, component), value)
    return marked
