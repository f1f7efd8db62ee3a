"""Collision kernels: a BVH broad phase, then separating axis tests (SAT) on oriented boxes and on triangles."""

from grove3d.jit import Ptr, f64, i64, inline, kernel, noinline, u8
from grove3d.jit.simd import absolute, maximum, minimum
from grove3d.picking.top_level_bvh import COLLIDABLE, PickScene
from grove3d.spatial.bvh.traversal import (
    BvhTraversal,
    TriangleVertices,
    begin_traversal,
    find_next_in_planes,
    load_world_vertices,
)
from grove3d.spatial.vec3 import Vec3, cross, dot, load_column, load_vec3, scale_vec3, subtract_vec3, transform_point


@inline
def _project_triangle(vertices: TriangleVertices, axis: Vec3) -> tuple[float, float]:
    """Return the interval that the triangle covers along `axis`."""
    a, b, c = dot(vertices[0], axis), dot(vertices[1], axis), dot(vertices[2], axis)
    return minimum(minimum(a, b), c), maximum(maximum(a, b), c)


@noinline
def _is_separating_axis(first: TriangleVertices, second: TriangleVertices, axis: Vec3) -> bool:
    first_interval, second_interval = _project_triangle(first, axis), _project_triangle(second, axis)
    return first_interval[1] < second_interval[0] or second_interval[1] < first_interval[0]


@inline
def _compute_edges(vertices: TriangleVertices) -> TriangleVertices:
    return (
        subtract_vec3(vertices[1], vertices[0]),
        subtract_vec3(vertices[2], vertices[1]),
        subtract_vec3(vertices[0], vertices[2]),
    )


@inline
def _are_triangles_disjoint(first: TriangleVertices, second: TriangleVertices) -> bool:
    """Return whether an axis separates two triangles, or either is degenerate.

    The axes are the two normals, the cross products of edge pairs, and the in-plane edge normals for coplanar
    triangles.
    """
    first_edges, second_edges = _compute_edges(first), _compute_edges(second)
    first_normal, second_normal = cross(first_edges[0], first_edges[1]), cross(second_edges[0], second_edges[1])
    is_separated = _is_separating_axis(first, second, first_normal) or _is_separating_axis(first, second, second_normal)
    for i in range(3):
        for j in range(3):
            is_separated = is_separated or _is_separating_axis(first, second, cross(first_edges[i], second_edges[j]))
        is_separated = is_separated or _is_separating_axis(first, second, cross(first_normal, first_edges[i]))
        is_separated = is_separated or _is_separating_axis(first, second, cross(second_normal, second_edges[i]))
    return is_separated or dot(first_normal, first_normal) * dot(second_normal, second_normal) == 0


@inline
def _fit_planes_to_box(planes: Ptr[f64], low: Vec3, high: Vec3) -> None:
    """Set the offsets of the six `planes` +X, +Y, +Z, -X, -Y, -Z to enclose the box from `low` to `high`."""
    for axis in range(3):
        planes[4 * axis + 3], planes[4 * axis + 15] = -high[axis], low[axis]


@inline
def _test_mesh_overlap(
    scene: PickScene, first: int, second: int, traversals: Ptr[BvhTraversal], planes: Ptr[f64]
) -> bool:
    """Return whether a triangle of item `first` intersects one of item `second`."""
    first_bvh, second_bvh = scene.items[first].bvh, scene.items[second].bvh
    first_world, second_world = scene.item_states[first].world, scene.item_states[second].world
    box, triangle_planes = scene.bvh.positions + 6 * second, planes + 24
    _fit_planes_to_box(planes, load_vec3(box), load_vec3(box + 3))
    begin_traversal(traversals[0], first_bvh)
    first_triangle = (
        find_next_in_planes(traversals[0], first_bvh, first_world, planes, 6)
        if first_bvh.vertices_per_primitive == second_bvh.vertices_per_primitive == 3
        else -1
    )
    while first_triangle >= 0:
        vertices = load_world_vertices(first_bvh, first_world, first_triangle)
        x = _project_triangle(vertices, (1.0, 0.0, 0.0))
        y = _project_triangle(vertices, (0.0, 1.0, 0.0))
        z = _project_triangle(vertices, (0.0, 0.0, 1.0))
        _fit_planes_to_box(triangle_planes, (x[0], y[0], z[0]), (x[1], y[1], z[1]))
        begin_traversal(traversals[1], second_bvh)
        second_triangle = find_next_in_planes(traversals[1], second_bvh, second_world, triangle_planes, 6)
        while second_triangle >= 0:
            if not _are_triangles_disjoint(vertices, load_world_vertices(second_bvh, second_world, second_triangle)):
                return True
            second_triangle = find_next_in_planes(traversals[1], second_bvh, second_world, triangle_planes, 6)
        first_triangle = find_next_in_planes(traversals[0], first_bvh, first_world, planes, 6)
    return False


@inline
def _compute_half_axes(scene: PickScene, item_index: int) -> TriangleVertices:
    world, half_extent = scene.item_states[item_index].world, scene.items[item_index].half_extent
    return (
        scale_vec3(load_column(world, 0), half_extent[0]),
        scale_vec3(load_column(world, 1), half_extent[1]),
        scale_vec3(load_column(world, 2), half_extent[2]),
    )


@inline
def _test_box_overlap(scene: PickScene, first: int, second: int) -> bool:
    """Return whether two items' oriented boxes overlap.

    The 15 axes are the cross products of their 6 edge directions.
    """
    first_world, second_world = scene.item_states[first].world, scene.item_states[second].world
    center_offset = subtract_vec3(
        transform_point(first_world, load_vec3(scene.items[first].center)),
        transform_point(second_world, load_vec3(scene.items[second].center)),
    )
    half_axes = _compute_half_axes(scene, first) + _compute_half_axes(scene, second)
    for i in range(6):
        for j in range(i):
            edge_i = load_column(first_world if i < 3 else second_world, i % 3)
            edge_j = load_column(first_world if j < 3 else second_world, j % 3)
            axis, radius_sum = cross(edge_i, edge_j), 0.0
            for k in range(6):
                radius_sum += absolute(dot(half_axes[k], axis))
            if absolute(dot(center_offset, axis)) > radius_sum:
                return False
    return True


@kernel
def find_colliding_items(
    scene: PickScene,
    item_indices: Ptr[i64],
    query_count: int,
    is_listed: Ptr[u8],
    by_triangles: int,
    traversals: Ptr[BvhTraversal],
    planes: Ptr[f64],
) -> int:
    """Append the items that collide with the first `query_count` of `item_indices`, and return the total count.

    `is_listed` must hold a zero for each item. `planes` is scratch: three copies of the six planes of a box.
    """
    total_count = query_count
    for index in range(query_count):
        is_listed[item_indices[index]] = 1
    for index in range(query_count):
        query_item = item_indices[index]
        if scene.item_states[query_item].flags & COLLIDABLE:
            _fit_planes_to_box(
                planes,
                load_vec3(scene.bvh.positions + 6 * query_item),
                load_vec3(scene.bvh.positions + 6 * query_item + 3),
            )
            begin_traversal(traversals[0], scene.bvh)
            other_item = find_next_in_planes(traversals[0], scene.bvh, scene.identity, planes, 6)
            while other_item >= 0:
                is_candidate = not is_listed[other_item] and scene.item_states[other_item].flags & COLLIDABLE != 0
                boxes_overlap = is_candidate and _test_box_overlap(scene, query_item, other_item)
                if boxes_overlap and (
                    not by_triangles or _test_mesh_overlap(scene, query_item, other_item, traversals + 1, planes + 24)
                ):
                    is_listed[other_item], item_indices[total_count] = 1, other_item
                    total_count += 1
                other_item = find_next_in_planes(traversals[0], scene.bvh, scene.identity, planes, 6)
    return total_count
