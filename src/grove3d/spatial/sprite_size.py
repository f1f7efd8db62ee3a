"""The projected size of a scaled sprite, by M3G's Sprite3D formula. Shared by rendering and picking."""

from typing import Any

import numpy as np

from grove3d.core.attribute_types import NDArray
from grove3d.jit import Ptr, f64, inline, kernel
from grove3d.jit.simd import sqrt
from grove3d.spatial.projection import CameraProjection


@inline
def compute_sprite_side(
    view_from_node: Ptr[Any],
    clip_from_view: Ptr[f64],
    clip_origin: Ptr[f64],
    half_width: float,
    half_height: float,
    axis: int,
) -> float:
    """Return a sprite's width (`axis` 0) or height (1) in pixels.

    The view-space length of the node's axis is measured from the node's origin along the same axis of the camera, and
    projected. `clip_origin` points at the last column of the row-major product `clip_from_view @ view_from_node`.
    """
    x, y, z = view_from_node[axis] + 0.0, view_from_node[4 + axis] + 0.0, view_from_node[8 + axis] + 0.0
    length = sqrt(x * x + y * y + z * z)
    w = clip_origin[12] + length * clip_from_view[12 + axis]
    ndc_dx = ((clip_origin[0] + length * clip_from_view[axis]) / w - clip_origin[0] / clip_origin[12]) / half_width
    ndc_dy = ((clip_origin[4] + length * clip_from_view[4 + axis]) / w - clip_origin[4] / clip_origin[12]) / half_height
    side: float = sqrt(ndc_dx * ndc_dx + ndc_dy * ndc_dy) * (half_height if axis else half_width)
    return side


@kernel
def _compute_sizes(
    view_from_nodes: Ptr[f64],
    clip_from_nodes: Ptr[f64],
    clip_from_view: Ptr[f64],
    width: float,
    height: float,
    sprite_count: int,
    sizes: Ptr[f64],
) -> None:
    for index in range(2 * sprite_count):
        matrix_offset = index // 2 * 16
        sizes[index] = compute_sprite_side(
            view_from_nodes + matrix_offset,
            clip_from_view,
            clip_from_nodes + (matrix_offset + 3),
            width / 2,
            height / 2,
            index % 2,
        )


def compute_sprite_sizes(view_from_nodes: NDArray, projection: CameraProjection) -> NDArray:
    """Return the (N, 2) widths and heights in pixels of sprites with the (N, 4, 4) matrices `view_from_nodes`."""
    matrices, sizes = np.ascontiguousarray(view_from_nodes), np.empty((len(view_from_nodes), 2))
    _compute_sizes(
        matrices,
        projection.clip_from_view @ matrices,
        np.ascontiguousarray(projection.clip_from_view),
        *projection.size,
        len(matrices),
        sizes,
    )
    return sizes
