"""Two-level binning of the sorted draws: first by row of tiles, then by tile on the thread that renders it."""

from grove3d.jit import inline, kernel
from grove3d.jit.simd import LANES, Ints, Mask, compress, count_bits, lane_index, load, to_bitmask
from grove3d.rendering.backends.common.culling import DRAW_INDEX_BITS
from grove3d.rendering.backends.common.records import TILE_BITS, CullingState
from grove3d.rendering.backends.cpu.frame_records import TiledFrame
from grove3d.rendering.backends.cpu.tile_records import Tile

# Bit offsets of the first tile column and row in a packed span. The last column and row are 16 bits higher.
_COLUMN_SHIFT, _ROW_SHIFT = 0, 8


@inline
def _test_span_overlap(spans: Ints, axis_shift: int, tile_coordinate: int, count: int) -> Mask:
    """Return which of the first `count` `spans` include `tile_coordinate` on the axis that `axis_shift` selects."""
    return (
        (spans >> axis_shift & 255 <= tile_coordinate)
        & (spans >> axis_shift + 16 & 255 >= tile_coordinate)
        & (lane_index() < count)
    )


@kernel
def fill_row_bins(culling: CullingState, frame: TiledFrame) -> int:
    """Return the capacity that the row bins need, and fill them if they have it.

    The bins' arrays start with the sorted list of all draws, from which each row is filtered.
    """
    row_bins, count = frame.row_bins, culling.draw_count
    required_capacity = count + LANES
    for draw_index in range(count):
        span = culling.tile_spans[draw_index]
        required_capacity += (span >> _ROW_SHIFT + 16 & 255) - (span >> _ROW_SHIFT & 255) + 1
    if required_capacity > row_bins.capacity:
        return required_capacity
    for rank in range(count):
        draw_index = culling.sort_keys[rank] & (1 << DRAW_INDEX_BITS) - 1
        row_bins.draw_indices[rank], row_bins.tile_spans[rank] = draw_index, culling.tile_spans[draw_index]
    end = count
    for tile_row in range(frame.tile_count // frame.tile_column_count):
        row_bins.row_starts[tile_row] = end
        for start in range(0, count, LANES):
            spans = load(row_bins.tile_spans, start)
            overlaps = _test_span_overlap(spans, _ROW_SHIFT, tile_row, count - start)
            compress(row_bins.draw_indices, end, load(row_bins.draw_indices, start), overlaps)
            compress(row_bins.tile_spans, end, spans, overlaps)
            end += count_bits(to_bitmask(overlaps))
        row_bins.row_starts[tile_row + 1] = end
    return required_capacity


@inline
def fill_tile_bin(tile: Tile) -> int:
    """Fill `tile.draw_bin` from the bin of its row, and return the number of draws."""
    row_bins, tile_row, count = tile.frame.row_bins, tile.top >> TILE_BITS, 0
    end = row_bins.row_starts[tile_row + 1]
    for start in range(row_bins.row_starts[tile_row], end, LANES):
        spans = load(row_bins.tile_spans, start)
        overlaps = _test_span_overlap(spans, _COLUMN_SHIFT, tile.left >> TILE_BITS, end - start)
        compress(tile.draw_bin, count, load(row_bins.draw_indices, start), overlaps)
        count += count_bits(to_bitmask(overlaps))
    return count
