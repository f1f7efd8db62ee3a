"""Resumable stack-based BVH16 traversal, by a ray (slab test, front to back) or by a convex set of planes.

Each `find_next_` call returns one candidate primitive, so callers can nest traversals without callbacks.
"""

from typing import Annotated

from grove3d.jit import Ptr, Record, f64, i32, inline
from grove3d.jit.simd import (
    LANES,
    Doubles,
    absolute,
    count_trailing_zeros,
    doubles,
    load,
    maximum,
    minimum,
    prefetch,
    store,
    to_bitmask,
)
from grove3d.spatial.bvh.tree import NO_CHILD, Bvh, BvhNode
from grove3d.spatial.vec3 import Vec3, dot, load_column, load_vec3, store_vec3, subtract_vec3, transform_point

TriangleVertices = tuple[Vec3, Vec3, Vec3]

_MIN_DIRECTION = 1e-200


class BvhTraversal(Record):
    """The state of one traversal. The stack holds at most 15 pending siblings for each of 8 levels."""

    stack: Annotated[Ptr[i32], 128]
    entry_distances: Annotated[Ptr[f64], 128]
    """The ray parameter at which the ray enters each box on the stack."""
    child_distances: Annotated[Ptr[f64], 16]
    """Scratch: the entry distances of the current node's children."""
    ray_origin: Annotated[Ptr[f64], 3]
    """Relative to `Bvh.origin`."""
    inverse_direction: Annotated[Ptr[f64], 3]
    """The reciprocal of each component of the ray's direction."""
    stack_size: i32
    is_ray_degenerate: i32
    """Whether the ray is not finite in the BVH's space, as after a singular transform. Every box then counts as hit."""


@inline
def begin_traversal(traversal: BvhTraversal, bvh: Bvh) -> None:
    traversal.stack[0], traversal.entry_distances[0], traversal.stack_size = bvh.root, -1e300, 1


@inline
def _compute_safe_reciprocal(value: float) -> float:
    return 1 / (value if absolute(value) > _MIN_DIRECTION else _MIN_DIRECTION)


@inline
def begin_ray_traversal(traversal: BvhTraversal, bvh: Bvh, origin: Vec3, direction: Vec3) -> None:
    begin_traversal(traversal, bvh)
    store_vec3(traversal.ray_origin, subtract_vec3(origin, load_vec3(bvh.origin)))
    store_vec3(
        traversal.inverse_direction,
        (
            _compute_safe_reciprocal(direction[0]),
            _compute_safe_reciprocal(direction[1]),
            _compute_safe_reciprocal(direction[2]),
        ),
    )
    traversal.is_ray_degenerate = not dot(origin, origin) + dot(direction, direction) < 1e300


@inline
def _intersect_slabs(
    traversal: BvhTraversal, node: BvhNode, axis: int, t_enter: Doubles, t_exit: Doubles
) -> tuple[Doubles, Doubles]:
    """Narrow the ray interval [`t_enter`, `t_exit`] of all 16 children to their slabs on `axis`."""
    t_low = (doubles(load(node.lows, LANES * axis)) - traversal.ray_origin[axis]) * traversal.inverse_direction[axis]
    t_high = (doubles(load(node.highs, LANES * axis)) - traversal.ray_origin[axis]) * traversal.inverse_direction[axis]
    return maximum(minimum(t_low, t_high), t_enter), minimum(maximum(t_low, t_high), t_exit)


@inline
def _prefetch_child(bvh: Bvh, child: int) -> None:
    """Prefetch the node or the vertex indices of `child`. Traversal of a large BVH is bound by memory latency."""
    if child < 0:
        prefetch(bvh.indices + ~child * bvh.vertices_per_primitive)
    else:
        node = bvh.nodes[child]
        for axis in range(3):
            prefetch(node.lows + LANES * axis)
            prefetch(node.highs + LANES * axis)
        prefetch(node.children)


@inline
def find_next_on_ray(traversal: BvhTraversal, bvh: Bvh, near: float, far: float) -> int:
    """Return the next primitive whose box the ray hits in [`near`, `far`], nearer boxes first, or NO_CHILD."""
    stack_size = traversal.stack_size
    while stack_size:
        stack_size -= 1
        child = traversal.stack[stack_size]
        if traversal.entry_distances[stack_size] > far:
            continue
        if child < 0:
            traversal.stack_size = stack_size
            return ~child
        node, t_enter, t_exit = bvh.nodes[child], doubles(near), doubles(far)
        if not traversal.is_ray_degenerate:
            for axis in range(3):
                t_enter, t_exit = _intersect_slabs(traversal, node, axis, t_enter, t_exit)
        hit_bits, first_pushed = to_bitmask((t_enter <= t_exit) & (load(node.children, 0) != NO_CHILD)), stack_size
        store(traversal.child_distances, 0, t_enter)
        while hit_bits:
            slot, index = count_trailing_zeros(hit_bits), stack_size
            while index > first_pushed and traversal.entry_distances[index - 1] < traversal.child_distances[slot]:
                traversal.stack[index] = traversal.stack[index - 1]
                traversal.entry_distances[index] = traversal.entry_distances[index - 1]
                index -= 1
            traversal.stack[index] = node.children[slot]
            traversal.entry_distances[index] = traversal.child_distances[slot]
            hit_bits, stack_size = hit_bits & (hit_bits - 1), stack_size + 1
            _prefetch_child(bvh, node.children[slot])
    traversal.stack_size = 0
    return NO_CHILD


@inline
def _compute_min_projection(node: BvhNode, axis: int, coefficient: float) -> Doubles:
    """Return the minimum of `coefficient` times the coordinate on `axis` over each child's box."""
    return doubles(load(node.lows if coefficient > 0 else node.highs, LANES * axis)) * coefficient


@inline
def find_next_in_planes(traversal: BvhTraversal, bvh: Bvh, world: Ptr[f64], planes: Ptr[f64], plane_count: int) -> int:
    """Return the next primitive whose box, transformed by `world`, is not entirely outside a plane, or NO_CHILD."""
    while traversal.stack_size:
        traversal.stack_size -= 1
        child = traversal.stack[traversal.stack_size]
        if child < 0:
            return ~child
        node = bvh.nodes[child]
        hit_bits = to_bitmask(load(node.children, 0) != NO_CHILD)
        for plane_index in range(plane_count):
            normal = load_vec3(planes + 4 * plane_index)
            min_distance = doubles(
                dot(normal, transform_point(world, load_vec3(bvh.origin))) + planes[4 * plane_index + 3]
            )
            for axis in range(3):
                min_distance = min_distance + _compute_min_projection(node, axis, dot(normal, load_column(world, axis)))
            hit_bits &= to_bitmask(min_distance <= 0.0)
        while hit_bits:
            traversal.stack[traversal.stack_size] = node.children[count_trailing_zeros(hit_bits)]
            hit_bits, traversal.stack_size = hit_bits & (hit_bits - 1), traversal.stack_size + 1
    return NO_CHILD


@inline
def load_world_vertices(bvh: Bvh, world: Ptr[f64], primitive: int) -> TriangleVertices:
    """Return the world-space vertices of `primitive`. A line or a point repeats its last vertex."""
    vertex_indices, last = bvh.indices + primitive * bvh.vertices_per_primitive, bvh.vertices_per_primitive - 1
    return (
        transform_point(world, load_vec3(bvh.positions + 3 * vertex_indices[0])),
        transform_point(world, load_vec3(bvh.positions + 3 * vertex_indices[minimum(1, last)])),
        transform_point(world, load_vec3(bvh.positions + 3 * vertex_indices[last])),
    )
