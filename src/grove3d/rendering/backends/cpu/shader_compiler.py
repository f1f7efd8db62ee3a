"""CPU shader compiler: traces the shading functions for one set of features, and compiles the graph with LLVM."""

from collections.abc import Callable
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from grove3d import shading
from grove3d.jit import Ptr, Record, codegen, f32, i32, kernel
from grove3d.jit.simd import LANES, call_indirect
from grove3d.rendering.backends.common import records
from grove3d.rendering.backends.common.float_samples import pack_rgba8
from grove3d.rendering.backends.common.loop_fission import build_phased_loops, build_strided_loop
from grove3d.rendering.backends.common.records import EMPTY_DEPTH, MESHLET_SIZE, MeshRecord
from grove3d.rendering.backends.cpu.shader_inputs import MeshletShaderInputs, TileShaderInputs
from grove3d.rendering.backends.cpu.tile_records import Tile
from grove3d.shading.color import ColorSpace
from grove3d.shading.features import ShaderFeatures
from grove3d.shading.fragment import ShadedColor, compute_aovs, trace_fragment
from grove3d.shading.functions import clamp, select
from grove3d.shading.ir import graph
from grove3d.shading.ir.graph import Scalar, ValueKind, make_constant
from grove3d.shading.ir.memory_ops import SymbolicRecord, order_after
from grove3d.shading.ir.vectors import vec
from grove3d.shading.vertex import ObjectSpaceVertex


class CpuShader(NamedTuple):
    """A compiled shader's address, and the names of the uniforms and textures that it reads, in binding order."""

    address: int
    uniforms: tuple[str, ...]
    textures: tuple[str, ...]
    can_discard: bool
    color_space: ColorSpace = ColorSpace.DISPLAY


@cache
def _read_emitter_source() -> str:
    """Return the source code of the LLVM emitter, which is part of the machine-code cache key."""
    return "".join(
        (Path(shading.__file__).parent / "codegen" / name).read_text("utf-8") for name in ("emitter.py", "llvm.py")
    )


def compile_program(roots: list[Scalar]) -> int:
    """Return the address of the machine code that evaluates `roots`."""

    def build() -> Any:
        from grove3d.shading.codegen import llvm

        return llvm.build_shader_module(roots)

    return codegen.load_function("shading", _read_emitter_source() + graph.serialize_graph(roots), build)


def _compile_graph(roots: list[Scalar], inputs: MeshletShaderInputs, can_discard: bool) -> CpuShader:
    return CpuShader(compile_program(roots), tuple(inputs.uniforms), tuple(inputs.textures), can_discard)


def _compile_tile_shader(
    features: ShaderFeatures, build_outputs: Callable[[TileShaderInputs, SymbolicRecord, Scalar], list[Scalar]]
) -> CpuShader:
    """Compile a shader that takes a Tile, shades the current meshlet's vertices and then the queued fragments.

    `build_outputs(inputs, tile, queue_index)` returns the writes for one vector of fragments.
    """
    tile, first = SymbolicRecord.from_argument(Tile), Scalar("placeholder", ValueKind.INT)
    inputs = TileShaderInputs(features, tile, tile.queue.fragments.load_lanes(tile.queue.start + first))
    varyings, writes = inputs.link(build_outputs(inputs, tile, tile.queue.start + first))

    def build_vertex_writes(first: Scalar) -> list[Scalar]:
        values = inputs.bind_vertices(first, varyings)
        return [(tile.shading.varyings + slot * MESHLET_SIZE).write(first, value) for slot, value in enumerate(values)]

    fragment_loops = build_phased_loops(tile.queue.end - tile.queue.start, first, writes, tile.shading.spill_buffer)
    steps = [
        tile.shading.cached_primitives.write(0, make_constant(-1, ValueKind.INT)),
        build_strided_loop(tile.current.vertex_count, codegen.get_shader_lane_count(), build_vertex_writes),
    ]
    return _compile_graph([*steps, fragment_loops], inputs, inputs.discard_mask is not None)


def _build_color_writes(color: ShadedColor, keeps_alpha: bool, tile: SymbolicRecord, index: Scalar) -> list[Scalar]:
    """Return the writes of `color` to the queue: as RGBA8, and in a tile with float samples, what RGBA8 would lose."""
    queue, is_float, zero = tile.queue, tile.merger.is_active != 0, make_constant(0, ValueKind.INT)

    def write_channel(channel_index: int, queue_index: Scalar) -> Scalar:
        channel = queue.float_colors + queue.fragment_capacity * channel_index
        write: Scalar = channel.write(queue_index, color.value[channel_index])
        return write

    if color.space == ColorSpace.DISPLAY:
        alpha_writes = graph.build_branch(is_float, [write_channel(3, index)], [zero]) if keeps_alpha else []
        return [queue.shaded_colors.write(index, pack_rgba8(color.display)), *alpha_writes]
    # This dependency emits the shading once, before the branch, and keeps all the writes in the branch's phase.
    after_shading = order_after(*color.value, color.display.a)
    float_writes = order_after(*(write_channel(channel_index, index + after_shading) for channel_index in range(4)))
    packed_alpha = pack_rgba8(vec(0, 0, 0, color.value.a)) + float_writes
    (packed,) = graph.build_branch(tile.merger.is_active != after_shading, [packed_alpha], [pack_rgba8(color.display)])
    return [queue.shaded_colors.write(index, packed)]


@lru_cache(maxsize=4096)
def compile_color_shader(features: ShaderFeatures) -> CpuShader:
    """Compile the shader that writes colours to `tile.queue`, and `tile.queue.shader_outputs` if it can discard."""
    color_space = ColorSpace.DISPLAY

    def build_outputs(inputs: TileShaderInputs, tile: SymbolicRecord, queue_index: Scalar) -> list[Scalar]:
        nonlocal color_space
        color = trace_fragment(inputs, features)
        color_space, writes = color.space, _build_color_writes(color, features.keeps_alpha, tile, queue_index)
        if inputs.discard_mask is not None:
            depth = select(inputs.discard_mask, EMPTY_DEPTH, inputs.reversed_depth)
            writes.append(tile.queue.shader_outputs.write(queue_index, depth))
        return writes

    shader = _compile_tile_shader(features, build_outputs)
    return shader._replace(color_space=color_space)


@lru_cache(maxsize=4096)
def compile_aov_shader(features: ShaderFeatures) -> CpuShader:
    """Compile the shader that writes the AOVs of 16 fragments to `tile.queue.shader_outputs`, as [component][lane]."""

    def build_outputs(inputs: TileShaderInputs, tile: SymbolicRecord, queue_index: Scalar) -> list[Scalar]:
        values = compute_aovs(inputs, features)
        return [
            tile.queue.shader_outputs.write(queue_index + output_index * LANES, value)
            for output_index, value in enumerate(values)
        ]

    return _compile_tile_shader(features, build_outputs)


class DisplacementArguments(Record):
    """One meshlet to displace. Channels 3 to 5 hold the input positions, and 0 to 2 receive the result."""

    shader: records.ShaderRecord
    channels: Ptr[f32]
    vertex_count: i32


@lru_cache(maxsize=4096)
def compile_displacement_shader(features: ShaderFeatures) -> CpuShader:
    """Compile the position part of the vertex shader, which takes DisplacementArguments.

    It runs ahead of the frame, because meshlets are culled by the bounds of the displaced positions.
    """
    arguments = SymbolicRecord.from_argument(DisplacementArguments)
    inputs = MeshletShaderInputs(features, arguments.channels + 3 * MESHLET_SIZE, arguments.shader)
    position = list(clamp(ObjectSpaceVertex(inputs, features).position, -1e30, 1e30))

    def build_vertex_writes(first: Scalar) -> list[Scalar]:
        values = inputs.bind_vertices(first, position)
        return [(arguments.channels + axis * MESHLET_SIZE).write(first, value) for axis, value in enumerate(values)]

    return _compile_graph(
        [build_strided_loop(arguments.vertex_count, codegen.get_shader_lane_count(), build_vertex_writes)],
        inputs,
        False,
    )


@kernel
def displace_vertices(arguments: DisplacementArguments, mesh: MeshRecord) -> None:
    for meshlet_index in range(mesh.meshlet_count):
        arguments.channels = mesh.channels + meshlet_index * mesh.channel_count * MESHLET_SIZE
        arguments.vertex_count = mesh.meshlets[meshlet_index].vertex_count
        call_indirect(arguments.shader.code_address, arguments)
