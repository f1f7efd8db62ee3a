"""Ray casting kernels: two-level BVH traversal with a watertight ray-triangle test."""

from typing import Annotated

from grove3d.jit import Ptr, Record, f64, i32, i64, inline, kernel
from grove3d.jit.simd import absolute, fetch_and_increment, maximum, minimum, prefetch
from grove3d.picking.top_level_bvh import PickScene, is_selected
from grove3d.spatial.bvh.traversal import (
    BvhTraversal,
    TriangleVertices,
    begin_ray_traversal,
    find_next_on_ray,
    load_world_vertices,
)
from grove3d.spatial.bvh.tree import Bvh
from grove3d.spatial.vec3 import (
    Vec3,
    add_vec3,
    cross,
    dot,
    length,
    load_column,
    load_vec3,
    scale_vec3,
    store_vec3,
    subtract_vec3,
    transform_vector_inverse,
)

CLOSEST_HIT, ANY_HIT, CLOSEST_PER_ITEM = range(3)
"""Query modes: the closest hit, the first one encountered, or the closest on each item."""

RAYS_PER_CHUNK = 512
"""The number of rays that a thread claims at a time."""


class HitRecord(Record):
    distance: f64
    barycentrics: Annotated[Ptr[f64], 3]
    item_index: i32
    """-1 for a miss."""
    primitive_index: i32


@inline
def intersect_triangle(origin: Vec3, direction: Vec3, vertices: TriangleVertices) -> tuple[int, float, Vec3]:
    """Intersect a line with a triangle. Return the winding (1 CCW, -1 CW, 0 a miss), distance and barycentrics.

    The vertices are first projected along `direction`. Adjacent triangles then compute exactly opposite edge functions
    for their shared edge, which makes the test watertight.
    """
    right = cross(direction, (1.0, 0.0, 0.0) if absolute(direction[0]) < absolute(direction[1]) else (0.0, 1.0, 0.0))
    up = cross(right, direction)
    a, b, c = subtract_vec3(vertices[0], origin), subtract_vec3(vertices[1], origin), subtract_vec3(vertices[2], origin)
    ax, ay, bx, by, cx, cy = dot(a, right), dot(a, up), dot(b, right), dot(b, up), dot(c, right), dot(c, up)
    u, v, w = bx * cy - by * cx, cx * ay - cy * ax, ax * by - ay * bx
    winding = int((u >= 0) & (v >= 0) & (w >= 0)) - int((u <= 0) & (v <= 0) & (w <= 0))
    inverse_area = 1 / (u + v + w)
    projected_distance = (u * dot(a, direction) + v * dot(b, direction) + w * dot(c, direction)) * inverse_area
    return (
        winding,
        projected_distance / dot(direction, direction),
        (u * inverse_area, v * inverse_area, w * inverse_area),
    )


@inline
def record_hit(hit: HitRecord, item_index: int, primitive_index: int, distance: float, barycentrics: Vec3) -> None:
    """Update `hit` if the new hit is closer. At equal distances the later primitive has priority, as in rendering."""
    is_later = (item_index << 32) + primitive_index > (hit.item_index << 32) + hit.primitive_index
    if hit.item_index < 0 or distance < hit.distance or (distance == hit.distance and is_later):
        hit.item_index, hit.primitive_index, hit.distance = item_index, primitive_index, distance
        store_vec3(hit.barycentrics, barycentrics)


@kernel
def compute_ray_sort_points(
    origins: Ptr[f64], directions: Ptr[f64], ray_count: int, bvh: Bvh, points: Ptr[f64]
) -> None:
    """Write a point on each ray to `points`, relative to the centre of `bvh`, for sorting the rays spatially.

    The point is as far from the ray's origin as that centre is, and at least a quarter of `bvh.size`.
    """
    center = add_vec3(load_vec3(bvh.origin), scale_vec3((0.5, 0.5, 0.5), bvh.size))
    for ray_index in range(ray_count):
        offset = subtract_vec3(load_vec3(origins + 3 * ray_index), center)
        direction = load_vec3(directions + 3 * ray_index)
        store_vec3(
            points + 3 * ray_index,
            add_vec3(offset, scale_vec3(direction, maximum(length(offset), bvh.size / 4) / length(direction))),
        )


@kernel
def trace_rays(
    scene: PickScene,
    origins: Ptr[f64],
    directions: Ptr[f64],
    order: Ptr[i64],
    ray_count: int,
    near: float,
    max_distance: float,
    flags: int,
    scope: int,
    mode: int,
    chunk_counter: Ptr[i64],
    traversals: Ptr[BvhTraversal],
    hits: Ptr[HitRecord],
) -> int:
    """Trace the rays in `order`, and write each result to `hits[ray_index]`. Threads share `chunk_counter`.

    In mode CLOSEST_PER_ITEM there must be one ray. `hits` then lists the items that it hits, and their count is
    returned.
    """
    top_level = traversals[0]
    bottom_level = traversals[1]
    chunk_start = RAYS_PER_CHUNK * fetch_and_increment(chunk_counter)
    hit_count = 0
    while chunk_start < ray_count:
        for index in range(chunk_start, minimum(chunk_start + RAYS_PER_CHUNK, ray_count)):
            ray_index, prefetch_index = order[index], order[minimum(index + 4, ray_count - 1)]
            prefetch(origins + 3 * prefetch_index)
            prefetch(directions + 3 * prefetch_index)
            prefetch(hits + prefetch_index)
            origin = load_vec3(origins + 3 * ray_index)
            direction = load_vec3(directions + 3 * ray_index)
            far = max_distance
            hits[ray_index].item_index = -1
            begin_ray_traversal(top_level, scene.bvh, origin, direction)
            item_index = find_next_on_ray(top_level, scene.bvh, near, far)
            while item_index >= 0:
                bvh, item_state = scene.items[item_index].bvh, scene.item_states[item_index]
                if bvh.vertices_per_primitive == 3 and is_selected(item_state, flags, scope):
                    world, closest_hit = item_state.world, hits[hit_count if mode == CLOSEST_PER_ITEM else ray_index]
                    if mode == CLOSEST_PER_ITEM:
                        closest_hit.item_index = -1
                    begin_ray_traversal(
                        bottom_level,
                        bvh,
                        transform_vector_inverse(world, subtract_vec3(origin, load_column(world, 3))),
                        transform_vector_inverse(world, direction),
                    )
                    triangle_index = find_next_on_ray(bottom_level, bvh, near, far)
                    while triangle_index >= 0:
                        winding, distance, barycentrics = intersect_triangle(
                            origin, direction, load_world_vertices(bvh, world, triangle_index)
                        )
                        if winding != 0 and winding != -item_state.pickable_winding and near <= distance <= far:
                            record_hit(closest_hit, item_index, triangle_index, distance, barycentrics)
                            far = distance
                            if mode == ANY_HIT:
                                top_level.stack_size = bottom_level.stack_size = 0
                        triangle_index = find_next_on_ray(bottom_level, bvh, near, far)
                    hit_count += mode == CLOSEST_PER_ITEM and closest_hit.item_index >= 0
                far = max_distance if mode == CLOSEST_PER_ITEM else far
                item_index = find_next_on_ray(top_level, scene.bvh, near, far)
        chunk_start = RAYS_PER_CHUNK * fetch_and_increment(chunk_counter)
    return hit_count
