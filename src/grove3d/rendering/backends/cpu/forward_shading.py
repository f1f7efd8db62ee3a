"""Forward shading and the output merger: depth test, stencil test, blending and logic operations.

Used for draws that cannot be deferred, such as alpha-tested ones or those drawn in submission order.
"""

from grove3d.appearance.compositing import RasterOp, StencilOp
from grove3d.jit import inline, kernel
from grove3d.jit.simd import Floats, Ints, Mask, expand, floats, from_bitmask, ints, maximum, minimum, where
from grove3d.rendering.backends.common.blending import blend_pixels
from grove3d.rendering.backends.common.float_samples import NO_FRAGMENT
from grove3d.rendering.backends.common.pixels import ALPHA_MASK, count_color_planes
from grove3d.rendering.backends.common.records import EMPTY_DEPTH, MSAA_SAMPLES, NO_BLEND, RasterStateRecord
from grove3d.rendering.backends.cpu.deferred_shading import clear_fragment_queue, run_color_shader
from grove3d.rendering.backends.cpu.fine_raster import run_depth_test
from grove3d.rendering.backends.cpu.float_merger import decompress_block, load_fragments, merge_fragments
from grove3d.rendering.backends.cpu.hierarchical_z import update_hiz_block
from grove3d.rendering.backends.cpu.tile_records import FragmentSegment, Tile
from grove3d.rendering.drawlist.records import OPAQUE

_COPY = list(RasterOp).index(RasterOp.COPY)
_KEEP, _ZERO, _REPLACE, _INCREMENT, _DECREMENT, _INVERT = range(len(StencilOp))


@inline
def _compare(function: int, a: Floats, b: Floats) -> Mask:
    """Evaluate the comparison `function` on `a` and `b`. Its bits 0, 1 and 2 accept less, equal and greater."""
    less = from_bitmask(-(function & 1))
    equal = from_bitmask(-(function >> 1 & 1))
    greater = from_bitmask(-(function >> 2 & 1))
    return less & (a < b) | equal & (a == b) | greater & (a > b)


@inline
def _apply_stencil_op(state: RasterStateRecord, operation: int, values: Ints) -> Ints:
    if operation == _INCREMENT:
        return minimum(values + 1, 255)
    if operation == _DECREMENT:
        return maximum(values - 1, 0)
    if operation == _REPLACE:
        return ints(state.stencil_reference)
    if operation == _ZERO:
        return ints(0)
    return values ^ 255 if operation == _INVERT else values


@inline
def _run_stencil_test(tile: Tile, index: int, coverage: Mask, depth_passed: Mask) -> Mask:
    """Update the stencil buffer at `index` within `coverage`, and return the lanes that pass the stencil test."""
    state, stored = tile.current.state, tile.samples.stencil[index]
    mask = state.stencil_read_mask
    passed = _compare(state.stencil_test, floats(state.stencil_reference & mask), floats(stored & mask))
    outcome, updated = where(passed, where(depth_passed, 2, 1), 0), stored
    for case in range(3):
        updated = where(
            coverage & (outcome == case), _apply_stencil_op(state, state.stencil_ops[case], stored), updated
        )
    tile.samples.stencil[index] = stored ^ (stored ^ updated) & state.stencil_write_mask
    return passed


@inline
def _merge_colors(state: RasterStateRecord, destination: Ints, source: Ints, passed: Mask) -> Ints:
    """Return `destination` after the logic operation or blend with `source`, under `passed` and the write mask."""
    operation = state.raster_op
    if operation != _COPY:  # the operation's four bits are its truth table
        both, source_only = source & destination & -(operation & 1), source & ~destination & -(operation >> 1 & 1)
        destination_only = ~source & destination & -(operation >> 2 & 1)
        neither = ~source & ~destination & -(operation >> 3 & 1)
        result = both | source_only | destination_only | neither | ALPHA_MASK
    else:
        result = source if state.blend == NO_BLEND else blend_pixels(destination, source, passed, state.blend)
    return where(passed, destination ^ (destination ^ result) & state.color_mask, destination)


@inline
def record_aov_fragments(tile: Tile, segment: FragmentSegment, passed: Mask, depth: Floats, colors: Ints) -> None:
    """Record the nearest `passed` fragments above the alpha threshold in the AOV buffers of `tile.samples`."""
    block = segment.block
    is_above_threshold = colors >> 24 & 255 > tile.viewport.aov_alpha_threshold
    is_nearest = passed & is_above_threshold & (depth >= tile.samples.aov_depth[block])
    tile.samples.aov_depth[block] = where(is_nearest, depth, tile.samples.aov_depth[block])
    tile.samples.aov_ids[block] = where(is_nearest, segment.primitive_id, tile.samples.aov_ids[block])


@inline
def _write_samples(
    tile: Tile, segment: FragmentSegment, depths: Floats, colors: Ints, plane: int, plane_count: int, is_float: int
) -> Mask:
    """Test and write one sample `plane` of `segment`. Return the samples that passed."""
    state, index, coverage = tile.current.state, segment.block * plane_count + plane, depths > EMPTY_DEPTH
    if state.run_kind == OPAQUE:
        passed = run_depth_test(tile, index, coverage, depths, segment.primitive_id)
    else:
        # The operands are swapped for reversed Z.
        passed = coverage & _compare(state.depth_test, tile.samples.depth[index], depths)
    if state.uses_stencil:
        passed &= _run_stencil_test(tile, index, coverage, passed)
    if state.depth_write:
        tile.samples.depth[index] = where(passed, depths, tile.samples.depth[index])
        tile.samples.primitive_ids[index] = where(passed, segment.primitive_id, tile.samples.primitive_ids[index])
    if plane < MSAA_SAMPLES:
        sample = segment.block * count_color_planes(plane_count) + plane
        if is_float:
            merge_fragments(tile, sample, where(passed, tile.current.shader.merger_state, NO_FRAGMENT))
        else:
            tile.samples.color[sample] = _merge_colors(state, tile.samples.color[sample], colors, passed)
    return passed


@inline
def load_shaded_colors(tile: Tile, segment: FragmentSegment) -> Ints:
    colors: Ints = expand(tile.queue.shaded_colors, segment.start, from_bitmask(segment.pixel_bits))
    return colors


@inline
def shade_queued_fragments(tile: Tile, plane_count: int) -> None:
    """Shade the current draw's queued fragments, then apply the shader's discards and depth writes."""
    run_color_shader(tile)
    for segment_index in range(tile.queue.first_segment, tile.queue.segment_count * tile.current.state.can_discard):
        segment, depths = tile.queue.segments[segment_index], tile.queue.segment_depths + segment_index * plane_count
        shader_depths = expand(tile.queue.shader_outputs, segment.start, from_bitmask(segment.pixel_bits))
        for plane in range(plane_count):
            depths[plane] = where(
                (depths[plane] > EMPTY_DEPTH) & (shader_depths < -EMPTY_DEPTH), shader_depths, depths[plane]
            )


@kernel
def shade_forward(tile: Tile, plane_count: int, is_float: int) -> None:
    """Shade the queued fragments, test and write their samples, and clear the queue."""
    shade_queued_fragments(tile, plane_count)
    needs_aov_depth = tile.frame.needs_aov_depth and tile.current.state.writes_aov_depth
    for segment_index in range(tile.queue.segment_count):
        segment, depths = tile.queue.segments[segment_index], tile.queue.segment_depths + segment_index * plane_count
        colors, passed = load_shaded_colors(tile, segment), from_bitmask(0)
        if is_float:
            load_fragments(tile, segment)
            decompress_block(tile, segment.block, plane_count)
        for plane in range(plane_count):
            passed = _write_samples(tile, segment, depths[plane], colors, plane, plane_count, is_float)
        if tile.current.state.depth_write:
            update_hiz_block(tile, segment.block, plane_count)
        if needs_aov_depth:
            record_aov_fragments(tile, segment, passed, depths[plane_count - 1], colors)
    clear_fragment_queue(tile)
