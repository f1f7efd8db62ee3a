"""Meshlet back-face culling. Like normal-cone culling, but the unit face normals are bounded by a box."""

from typing import Any, NamedTuple

from grove3d.jit import Ptr, f32, f64, inline, kernel
from grove3d.jit.simd import (
    LANES,
    Floats,
    Ints,
    Mask,
    absolute,
    doubles,
    floats,
    lane_index,
    load,
    lookup,
    maximum,
    minimum,
    reduce_max,
    reduce_min,
    sqrt,
    to_bitmask,
    where,
)
from grove3d.rendering.backends.common.records import BOX_FLOATS, MESHLET_SIZE, CullingState, MeshRecord, ObjectRecord

_NORMAL_MARGIN = 1e-3
"""Added to the half extents of a normal box to cover rounding errors."""


class _Vector3(NamedTuple):
    x: Any
    y: Any
    z: Any


@inline
def _cross(a: _Vector3, b: _Vector3) -> _Vector3:
    return _Vector3(a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x)


@inline
def _load_edge(positions: Ptr[f32], tail: Ints, head: Ints, scale: float) -> _Vector3:
    x, y, z = positions, positions + MESHLET_SIZE, positions + 2 * MESHLET_SIZE
    dx, dy = lookup(x, head) - lookup(x, tail), lookup(y, head) - lookup(y, tail)
    return _Vector3(dx * scale, dy * scale, (lookup(z, head) - lookup(z, tail)) * scale)


@inline
def _expand_box(box: Ptr[Floats], axis: int, mask: Mask, values: Floats) -> None:
    box[axis] = minimum(where(mask, values, 1.0), box[axis])
    box[3 + axis] = maximum(where(mask, values, -1.0), box[3 + axis])


@kernel
def fit_normal_boxes(
    mesh: MeshRecord, first: int, end: int, boxes: Ptr[f32], normal_boxes: Ptr[f32], scratch: Ptr[Floats]
) -> None:
    """Fill `normal_boxes` for meshlets [`first`, `end`), given their position `boxes`. `scratch` holds one box."""
    for meshlet_index in range(first, end):
        meshlet = mesh.meshlets[meshlet_index]
        box_offset = meshlet_index // LANES * BOX_FLOATS * LANES + meshlet_index % LANES
        positions, size = mesh.channels + meshlet_index * mesh.channel_count * MESHLET_SIZE, 1e-30
        for axis in range(3):
            scratch[axis], scratch[3 + axis] = floats(1.0), floats(-1.0)
            size += boxes[box_offset + (3 + axis) * LANES]
        for start in range(0, meshlet.primitive_count, LANES):
            packed_indices = load(meshlet.packed_indices, start)
            normal = _cross(
                _load_edge(positions, packed_indices, packed_indices >> 8, 1 / size),
                _load_edge(positions, packed_indices, packed_indices >> 16, 1 / size),
            )
            length = sqrt(normal.x * normal.x + normal.y * normal.y + normal.z * normal.z)
            for axis in range(3):
                _expand_box(
                    scratch,
                    axis,
                    (length > 0.0) & (lane_index() < meshlet.primitive_count - start),
                    normal[axis] / length,
                )
        for axis in range(3):
            low, high = reduce_min(scratch[axis]), reduce_max(scratch[3 + axis])
            normal_boxes[box_offset + axis * LANES] = (low + high) * 0.5
            normal_boxes[box_offset + (3 + axis) * LANES] = absolute(high - low) * 0.5 + _NORMAL_MARGIN


@inline
def _load_row(matrix: Ptr[f64], row_index: int) -> _Vector3:
    return _Vector3(matrix[4 * row_index], matrix[4 * row_index + 1], matrix[4 * row_index + 2])


@kernel
def find_backfacing_meshlets(culling: CullingState, obj: ObjectRecord, first_meshlet: int) -> None:
    """Set `culling.backface_bits` for those of 16 meshlets from `first_meshlet` whose triangles are all culled."""
    # The screen-space area of a triangle with normal n through point p has the sign of n . (determinant * p + t), where
    # t comes from the matrix's translation. Interval arithmetic bounds that over both boxes.
    matrix, mesh = obj.clip_from_object_f64, obj.batch.mesh
    x, y, w = _load_row(matrix, 0), _load_row(matrix, 1), _load_row(matrix, 3)
    yw, wx, xy = _cross(y, w), _cross(w, x), _cross(x, y)
    determinant = x.x * yw.x + x.y * yw.y + x.z * yw.z
    box = mesh.boxes + first_meshlet // LANES * BOX_FLOATS
    normal_boxes = mesh.normal_boxes + first_meshlet // LANES * BOX_FLOATS
    lower_bound = doubles(0.0)
    for axis in range(3):
        view_direction = doubles(box[axis]) * determinant + (
            matrix[3] * yw[axis] + matrix[7] * wx[axis] + matrix[15] * xy[axis]
        )
        normal_center, normal_extent = doubles(normal_boxes[axis]), doubles(normal_boxes[3 + axis])
        cull_sign = obj.batch.state.cull_sign * obj.winding
        lower_bound += normal_center * view_direction * cull_sign - normal_extent * absolute(view_direction)
        lower_bound -= (absolute(normal_center) + normal_extent) * doubles(box[3 + axis]) * absolute(determinant)
    culling.backface_bits = to_bitmask(lower_bound > 0.0)
