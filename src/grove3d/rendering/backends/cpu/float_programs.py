"""Compiles the operations on float samples for the CPU. Each program takes a Tile, and works on `tile.merger`."""

from collections.abc import Callable
from functools import cache

from grove3d.jit import codegen
from grove3d.jit.simd import LANES
from grove3d.rendering.backends.common.float_samples import (
    SAMPLE_FLOATS,
    FloatSample,
    merge_fragment,
    pack_rgba8,
    resolve_display_color,
    resolve_linear_color,
)
from grove3d.rendering.backends.common.loop_fission import build_strided_loop
from grove3d.rendering.backends.cpu.shader_compiler import compile_program
from grove3d.rendering.backends.cpu.tile_records import Tile
from grove3d.shading.ir.graph import Scalar
from grove3d.shading.ir.memory_ops import SymbolicArray, SymbolicRecord, order_after
from grove3d.shading.ir.vectors import Vec, vec
from grove3d.shading.tone_mapping import ToneCurve


def _load_planes(array: SymbolicArray, first_lane: Scalar, count: int) -> Vec:
    return Vec((array + plane * LANES).load_lanes(first_lane) for plane in range(count))


def _load_sample(samples: SymbolicArray, first_lane: Scalar, sample_index: int = 0) -> FloatSample:
    start = samples + sample_index * SAMPLE_FLOATS * LANES
    return FloatSample.from_vector(_load_planes(start, first_lane, SAMPLE_FLOATS))


def _write_planes(array: SymbolicArray, first_lane: Scalar, values: Vec) -> list[Scalar]:
    return [(array + plane * LANES).write(first_lane, value) for plane, value in enumerate(values)]


def _compile_block_program(build_writes: Callable[[SymbolicRecord, Scalar], list[Scalar]]) -> int:
    """Return the address of a program that runs `build_writes(tile, first_lane)` over the 16 lanes of a block."""
    tile = SymbolicRecord.from_argument(Tile)
    loop = build_strided_loop(LANES, codegen.get_shader_lane_count(), lambda lane: build_writes(tile, lane))
    return compile_program([loop])


@cache
def compile_merge_program(curve: ToneCurve) -> int:
    """Compile the program that merges the fragments `color`, under the merger `states`, into `sample`."""

    def build_writes(tile: SymbolicRecord, first_lane: Scalar) -> list[Scalar]:
        merger = tile.merger
        sample, source = _load_sample(merger.sample, first_lane), _load_planes(merger.color, first_lane, 4)
        merged = merge_fragment(sample, source, merger.states.load_lanes(first_lane), curve)
        return [order_after(*vec(*sample), *source), *_write_planes(merger.sample, first_lane, vec(*merged))]

    return _compile_block_program(build_writes)


@cache
def compile_display_program(curve: ToneCurve) -> int:
    """Compile the program that writes the premultiplied RGBA8 colour of `sample` to `display_color`."""

    def build_writes(tile: SymbolicRecord, first_lane: Scalar) -> list[Scalar]:
        color = resolve_display_color(_load_sample(tile.merger.sample, first_lane), curve)
        return [tile.merger.display_color.write(first_lane, pack_rgba8(color))]

    return _compile_block_program(build_writes)


@cache
def compile_linear_program(sample_count: int, inverted_curve: ToneCurve) -> int:
    """Compile the program that resolves `sample_count` consecutive samples, from `sample` on, into `color`."""

    def build_writes(tile: SymbolicRecord, first_lane: Scalar) -> list[Scalar]:
        samples = [_load_sample(tile.merger.sample, first_lane, index) for index in range(sample_count)]
        return _write_planes(
            tile.merger.color, first_lane, resolve_linear_color(samples, tile.viewport.exposure, inverted_curve)
        )

    return _compile_block_program(build_writes)
