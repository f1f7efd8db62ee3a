"""MSAA resolve and depth linearisation: writes a finished tile to the frame's colour and depth arrays."""

from typing import Any

from grove3d.jit import Ptr, inline
from grove3d.jit.simd import (
    LANES,
    Floats,
    Ints,
    floats,
    ints,
    is_not_null,
    lane_index,
    maximum,
    minimum,
    prefetch,
    store_block_row,
    store_masked,
    where,
)
from grove3d.rendering.backends.common.clip_space import evaluate_matrix_row
from grove3d.rendering.backends.common.pixels import compute_block_coordinates, count_color_planes, unpremultiply
from grove3d.rendering.backends.common.records import EMPTY_DEPTH, MSAA_SAMPLES, TILE_SIZE
from grove3d.rendering.backends.cpu.tile_records import Tile
from grove3d.rendering.outputs import DEPTH_CLEAR_VALUE

_EVEN_BYTES = 0x00FF00FF


@inline
def store_block(tile: Tile, image: Ptr[Any], block: int, values: Any) -> None:
    """Write the 4x4 `values` of `block` to the frame-sized `image`, clipped to its edges."""
    width, left, top = tile.viewport.width, tile.left + (block & 15) * 4, tile.top + (block >> 4) * 4
    column_count, row_count = width - left, tile.viewport.height - top
    first = image + (top * width + left)
    if column_count >= 4 and row_count >= 4:
        for row in range(4):
            store_block_row(first, row * width, values, row)
    else:
        for row in range(minimum(row_count, 4)):
            store_masked(
                first, row * (width - 4), values, (lane_index() >> 2 == row) & (lane_index() & 3 < column_count)
            )


@inline
def _average_samples(samples: Ptr[Ints]) -> Ints:
    """Return the rounded mean of the RGBA8 `samples`, summing two channels at a time in each lane."""
    even = odd = ints(MSAA_SAMPLES // 2 * 0x00010001)
    for sample in range(MSAA_SAMPLES):
        even, odd = even + (samples[sample] & _EVEN_BYTES), odd + (samples[sample] >> 8 & _EVEN_BYTES)
    return even >> 2 & _EVEN_BYTES | odd << 6 & ~_EVEN_BYTES


@inline
def unproject_block(tile: Tile, block: int, depth: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the view-space x, y and z of the pixel centres of `block` at reversed `depth`."""
    column, row = compute_block_coordinates(block)
    x, y, matrix = floats(column) + tile.x, floats(row) + tile.y, tile.viewport.view_from_clip
    w = evaluate_matrix_row(matrix + 12, x, y, depth)
    return (
        evaluate_matrix_row(matrix, x, y, depth) / w,
        evaluate_matrix_row(matrix + 4, x, y, depth) / w,
        evaluate_matrix_row(matrix + 8, x, y, depth) / w,
    )


@inline
def _compute_linear_depth(tile: Tile, block: int, plane_count: int) -> Floats:
    """Return the distance along the view axis at each pixel centre of `block`, or 0 where nothing is drawn."""
    depth = tile.samples.depth[block * plane_count + plane_count - 1]
    if tile.frame.needs_aov_depth:
        depth = maximum(depth, tile.samples.aov_depth[block])
    distance: Floats = -unproject_block(tile, block, depth)[2]
    is_covered = (depth > EMPTY_DEPTH) & (distance > EMPTY_DEPTH)  # the second comparison rejects NaN
    return where(is_covered, distance, DEPTH_CLEAR_VALUE)


@inline
def _prefetch_rows(tile: Tile, image: Ptr[Any]) -> None:
    for row in range(tile.top, tile.top + TILE_SIZE * is_not_null(image)):
        for start in range(0, TILE_SIZE + 1, LANES):
            prefetch(image + (row * tile.viewport.width + tile.left + start))


@inline
def prefetch_output(tile: Tile) -> None:
    """Prefetch the rows of the output arrays that `tile` will be written to."""
    _prefetch_rows(tile, tile.frame.color)
    _prefetch_rows(tile, tile.frame.depth)


@inline
def resolve_tile(tile: Tile, plane_count: int, is_empty: bool) -> None:
    """Write `tile` to the outputs. If `is_empty`, write the background: its buffers were never cleared."""
    row_count = minimum(tile.viewport.height - tile.top, TILE_SIZE)
    column_count = minimum(tile.viewport.width - tile.left, TILE_SIZE)
    for row in range(row_count + 3 >> 2):
        for block in range(row * 16, row * 16 + (column_count + 3 >> 2)):
            if is_not_null(tile.frame.color):
                colors = ints(tile.viewport.straight_background)
                samples = tile.samples.color + block * count_color_planes(plane_count)
                if not is_empty:
                    colors = unpremultiply(tile.viewport, samples[0] if plane_count == 1 else _average_samples(samples))
                store_block(tile, tile.frame.color, block, colors)
            if is_not_null(tile.frame.depth):
                distances = floats(DEPTH_CLEAR_VALUE) if is_empty else _compute_linear_depth(tile, block, plane_count)
                store_block(tile, tile.frame.depth, block, distances)
