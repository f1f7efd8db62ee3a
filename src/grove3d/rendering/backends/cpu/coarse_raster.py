"""Coarse rasterisation: lists the (triangle, 4x4 block) pairs that pass conservative edge tests and Hi-Z.

Loops over each triangle's rows and columns would be too short and irregular for branch prediction. The flat list is
built with few branches, and fine rasterisation then runs through it in a single loop.
"""

from typing import NamedTuple

from grove3d.jit import inline
from grove3d.jit.simd import (
    LANES,
    Ints,
    Mask,
    clear_lowest_bit,
    compress,
    count_bits,
    count_trailing_zeros,
    from_bitmask,
    ints,
    lane_index,
    load,
    maximum,
    permute,
    to_bitmask,
    where,
)
from grove3d.rendering.backends.cpu.tile_records import BLOCK_BITS, SETUP_SIZE, Tile, TriangleSetup
from grove3d.rendering.drawlist.records import FORWARD

_MAX_SMALL_BLOCKS = 16
"""Triangles whose bounding boxes have at most this many blocks are traversed 16 at a time."""


class _BlockEdge(NamedTuple):
    """An edge function's upper bound over the tile's first block, and its increments per block."""

    max_value: Ints
    column_step: Ints
    row_step: Ints


@inline
def _build_block_edge(start: Ints, step_x: Ints, step_y: Ints) -> _BlockEdge:
    return _BlockEdge(start + maximum(4 * step_x, -step_x) + maximum(4 * step_y, -step_y) + 1, 4 * step_x, 4 * step_y)


@inline
def _load_edges(setup: TriangleSetup, first: int) -> _BlockEdge:
    return _build_block_edge(load(setup.edge_start, first), load(setup.step_x, first), load(setup.step_y, first))


@inline
def _load_broadcast_edge(setup: TriangleSetup, index: int) -> _BlockEdge:
    return _build_block_edge(ints(setup.edge_start[index]), ints(setup.step_x[index]), ints(setup.step_y[index]))


@inline
def _evaluate_edge(edge: _BlockEdge, row: Ints, column: Ints) -> Ints:
    return edge.max_value + column * edge.column_step + row * edge.row_step


@inline
def _append_blocks(tile: Tile, entry_count: int, mask: Mask, triangle: Ints, row: Ints, column: Ints) -> int:
    compress(tile.raster_list, entry_count, triangle << BLOCK_BITS | row * LANES | column, mask)
    return entry_count + count_bits(to_bitmask(mask))


@inline
def _list_small_triangles(tile: Tile, setup: TriangleSetup, first: int, active: Mask, entry_count: int) -> int:
    """Traverse the boxes of 16 triangles from `first`, one per lane. Return the new `entry_count`."""
    left, right, bottom = load(setup.left, first), load(setup.right, first), load(setup.bottom, first)
    row, column = load(setup.top, first), left
    a = _load_edges(setup, first)
    b = _load_edges(setup, first + SETUP_SIZE)
    c = _load_edges(setup, first + 2 * SETUP_SIZE)
    hiz_row_masks = load(tile.hiz.row_masks, 0)
    while to_bitmask(active):
        sign_bits = _evaluate_edge(a, row, column) | _evaluate_edge(b, row, column) | _evaluate_edge(c, row, column)
        passes_hiz = permute(hiz_row_masks, row & LANES - 1) >> (column & LANES - 1) & 1 != 0
        entry_count = _append_blocks(
            tile, entry_count, active & passes_hiz & (sign_bits >= 0), lane_index() + first, row, column
        )
        row, column = where(column == right, row + 1, row), where(column == right, left, column + 1)
        active &= row <= bottom
    return entry_count


@inline
def _list_large_triangle(tile: Tile, setup: TriangleSetup, triangle: int, entry_count: int) -> int:
    """Traverse the box of `triangle` row by row, one block column per lane. Return the new `entry_count`."""
    column = lane_index()
    in_box = (column >= setup.left[triangle]) & (column <= setup.right[triangle])
    a = _load_broadcast_edge(setup, triangle)
    b = _load_broadcast_edge(setup, triangle + SETUP_SIZE)
    c = _load_broadcast_edge(setup, triangle + 2 * SETUP_SIZE)
    for row in range(setup.top[triangle], setup.bottom[triangle] + 1):
        sign_bits = (
            _evaluate_edge(a, ints(row), column)
            | _evaluate_edge(b, ints(row), column)
            | _evaluate_edge(c, ints(row), column)
        )
        entry_count = _append_blocks(
            tile,
            entry_count,
            in_box & from_bitmask(tile.hiz.row_masks[row]) & (sign_bits >= 0),
            ints(triangle),
            ints(row),
            column,
        )
    return entry_count


@inline
def build_raster_list(tile: Tile) -> int:
    """Fill `tile.raster_list` from `tile.setup` and return its length. Only FORWARD runs preserve triangle order."""
    setup, entry_count = tile.setup, 0
    remaining_bits, max_small_blocks = setup.active_bits, _MAX_SMALL_BLOCKS * (tile.current.state.run_kind != FORWARD)
    for first in range(0, setup.count, LANES):
        column_span = load(setup.right, first) - load(setup.left, first)
        row_span = load(setup.bottom, first) - load(setup.top, first)
        is_small = from_bitmask(remaining_bits >> first) & ((column_span + 1) * (row_span + 1) <= max_small_blocks)
        entry_count = _list_small_triangles(tile, setup, first, is_small, entry_count)
        remaining_bits = remaining_bits ^ to_bitmask(is_small) << first
    while remaining_bits:
        entry_count = _list_large_triangle(tile, setup, count_trailing_zeros(remaining_bits), entry_count)
        remaining_bits = clear_lowest_bit(remaining_bits)
    return entry_count
