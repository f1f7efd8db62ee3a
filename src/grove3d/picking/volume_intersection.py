"""Volume query kernels: the primitives that intersect a sphere, cylinder, cone or convex polytope."""

from typing import Annotated

from grove3d.jit import Ptr, Record, f64, i32, i64, inline, kernel
from grove3d.jit.simd import maximum, minimum
from grove3d.picking.ray_intersection import ANY_HIT, HitRecord, intersect_triangle, record_hit
from grove3d.picking.top_level_bvh import PickScene, is_selected
from grove3d.spatial.bvh.traversal import (
    BvhTraversal,
    TriangleVertices,
    begin_traversal,
    find_next_in_planes,
    load_world_vertices,
)
from grove3d.spatial.vec3 import Vec3, add_vec3, cross, dot, length, load_vec3, scale_vec3, store_vec3, subtract_vec3


class PickVolume(Record):
    """A quadric clipped by `planes`: the offsets v from `origin` with `v.v - axial_weight (v.axis)^2 <= radius^2`.

    An `axial_weight` of 0 gives a sphere, 1 a cylinder, and more a cone. The planes must enclose the whole volume,
    since BVH traversal tests only them.
    """

    origin: Annotated[Ptr[f64], 3]
    axis: Annotated[Ptr[f64], 3]
    axial_weight: f64
    radius: f64
    planes: Ptr[f64]
    plane_count: i32


@inline
def _interpolate_position(vertices: TriangleVertices, barycentrics: Vec3) -> Vec3:
    return add_vec3(
        add_vec3(scale_vec3(vertices[0], barycentrics[0]), scale_vec3(vertices[1], barycentrics[1])),
        scale_vec3(vertices[2], barycentrics[2]),
    )


@inline
def _evaluate_bilinear_form(volume: PickVolume, a: Vec3, b: Vec3) -> float:
    """Return the quadric's symmetric bilinear form of `a` and `b`."""
    return dot(a, b) - volume.axial_weight * dot(a, load_vec3(volume.axis)) * dot(b, load_vec3(volume.axis))


@inline
def _compute_plane_distance(plane: Ptr[f64], point: Vec3) -> float:
    return dot(load_vec3(plane), point) + plane[3]


@inline
def _clip_primitive(volume: PickVolume, vertices: TriangleVertices, polygon: Ptr[f64], scratch: Ptr[f64]) -> int:
    """Clip a primitive to the planes (Sutherland-Hodgman). Write barycentrics to `polygon`; return the vertex count."""
    store_vec3(polygon, (1.0, 0.0, 0.0))
    store_vec3(polygon + 3, (0.0, 1.0, 0.0))
    store_vec3(polygon + 6, (0.0, 0.0, 1.0))
    vertex_count = 3
    for plane_index in range(volume.plane_count):
        plane, output_count = volume.planes + 4 * plane_index, 0
        distances = (
            _compute_plane_distance(plane, vertices[0]),
            _compute_plane_distance(plane, vertices[1]),
            _compute_plane_distance(plane, vertices[2]),
        )
        for index in range(vertex_count):
            start, end = load_vec3(polygon + 3 * index), load_vec3(polygon + 3 * ((index + 1) % vertex_count))
            start_distance, end_distance = dot(start, distances), dot(end, distances)
            if start_distance <= 0:
                store_vec3(scratch + 3 * output_count, start)
                output_count += 1
            if start_distance * end_distance < 0:
                store_vec3(
                    scratch + 3 * output_count,
                    add_vec3(
                        start, scale_vec3(subtract_vec3(end, start), start_distance / (start_distance - end_distance))
                    ),
                )
                output_count += 1
        # rounding can make a plane cross a sliver more than twice
        vertex_count = minimum(output_count, vertex_count + 1)
        for index in range(3 * vertex_count):
            polygon[index] = scratch[index]
    return vertex_count


@inline
def _find_closest_point(
    volume: PickVolume, vertices: TriangleVertices, polygon: Ptr[f64], scratch: Ptr[f64]
) -> tuple[bool, Vec3]:
    """Return whether a primitive intersects `volume`, and the barycentrics of its point nearest the axis or centre."""
    origin = load_vec3(volume.origin)
    normal = cross(subtract_vec3(vertices[1], vertices[0]), subtract_vec3(vertices[2], vertices[0]))
    winding, _, barycentrics = intersect_triangle(
        origin, load_vec3(volume.axis) if volume.axial_weight else normal, vertices
    )
    for plane_index in range(volume.plane_count):
        position = _interpolate_position(vertices, barycentrics)
        if not _compute_plane_distance(volume.planes + 4 * plane_index, position) <= 0:
            winding = 0
    offset = subtract_vec3(_interpolate_position(vertices, barycentrics), origin)
    if winding and dot(normal, normal) > 0:
        return volume.axial_weight > 0 or length(offset) <= volume.radius, barycentrics
    vertex_count, min_value = _clip_primitive(volume, vertices, polygon, scratch), 1e300
    for index in range(vertex_count):
        start, end = load_vec3(polygon + 3 * index), load_vec3(polygon + 3 * ((index + 1) % vertex_count))
        offset = subtract_vec3(_interpolate_position(vertices, start), origin)
        edge = subtract_vec3(_interpolate_position(vertices, end), _interpolate_position(vertices, start))
        edge_value = _evaluate_bilinear_form(volume, edge, edge)
        t = (
            minimum(maximum(-_evaluate_bilinear_form(volume, offset, edge) / edge_value, 0.0), 1.0)
            if edge_value > 0
            else 0.0
        )
        offset = add_vec3(offset, scale_vec3(edge, t))
        if _evaluate_bilinear_form(volume, offset, offset) < min_value:
            min_value = _evaluate_bilinear_form(volume, offset, offset)
            barycentrics = add_vec3(start, scale_vec3(subtract_vec3(end, start), t))
    return vertex_count > 0 and min_value <= volume.radius * volume.radius, barycentrics


@kernel
def intersect_volume(
    scene: PickScene,
    volume: PickVolume,
    flags: int,
    scope: int,
    mode: int,
    traversals: Ptr[BvhTraversal],
    scratch: Ptr[f64],
    hits: Ptr[HitRecord],
) -> int:
    """Write a record to `hits` for each item that intersects `volume`, and return their count.

    `scratch` must hold `9 * (volume.plane_count + 3)` values.
    """
    top_level = traversals[0]
    bottom_level = traversals[1]
    planes = volume.planes
    plane_count = volume.plane_count
    hit_count = 0
    begin_traversal(top_level, scene.bvh)
    item_index = find_next_in_planes(top_level, scene.bvh, scene.identity, planes, plane_count)
    while item_index >= 0:
        bvh, item_state = scene.items[item_index].bvh, scene.item_states[item_index]
        hits[hit_count].item_index = -1
        begin_traversal(bottom_level, bvh)
        primitive_index = (
            find_next_in_planes(bottom_level, bvh, item_state.world, planes, plane_count)
            if is_selected(item_state, flags, scope)
            else -1
        )
        while primitive_index >= 0:
            vertices = load_world_vertices(bvh, item_state.world, primitive_index)
            intersects, barycentrics = _find_closest_point(volume, vertices, scratch, scratch + 3 * (plane_count + 3))
            offset = subtract_vec3(_interpolate_position(vertices, barycentrics), load_vec3(volume.origin))
            view_direction = offset if volume.axial_weight > 1 else load_vec3(volume.axis)
            n_dot_view = dot(
                cross(subtract_vec3(vertices[1], vertices[0]), subtract_vec3(vertices[2], vertices[0])), view_direction
            )
            if intersects and n_dot_view * item_state.pickable_winding <= 0:
                distance = dot(offset, load_vec3(volume.axis)) if volume.axial_weight else length(offset)
                record_hit(hits[hit_count], item_index, primitive_index, distance, barycentrics)
                if mode == ANY_HIT:
                    return 1
            primitive_index = find_next_in_planes(bottom_level, bvh, item_state.world, planes, plane_count)
        hit_count += hits[hit_count].item_index >= 0
        item_index = find_next_in_planes(top_level, scene.bvh, scene.identity, planes, plane_count)
    return hit_count


@kernel
def find_items_in_planes(
    scene: PickScene, planes: Ptr[f64], plane_count: int, traversals: Ptr[BvhTraversal], item_indices: Ptr[i64]
) -> int:
    """Write the items whose world-space box is not outside one of `planes` to `item_indices`; return their count."""
    begin_traversal(traversals[0], scene.bvh)
    item_count, item_index = 0, find_next_in_planes(traversals[0], scene.bvh, scene.identity, planes, plane_count)
    while item_index >= 0:
        item_indices[item_count] = item_index
        item_count = item_count + 1
        item_index = find_next_in_planes(traversals[0], scene.bvh, scene.identity, planes, plane_count)
    return item_count
