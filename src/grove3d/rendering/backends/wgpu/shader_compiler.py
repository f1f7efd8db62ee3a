"""The WGSL shader compiler: traces the shader graph for a ShaderKey, and splits it into vertex and fragment stages."""

from collections.abc import Sequence
from functools import cache, lru_cache
from importlib.resources import files
from typing import NamedTuple

from grove3d.rendering.backends.common.float_samples import (
    ENCODED_WEIGHT,
    FloatSample,
    pack_color_space,
    quantize_display_color,
)
from grove3d.rendering.backends.wgpu.depth_peeling import discard_peeled_fragments
from grove3d.rendering.backends.wgpu.device import get_device
from grove3d.rendering.backends.wgpu.records import UNIFORM_BUFFER_BYTES, GpuInstance, PassUniforms
from grove3d.rendering.backends.wgpu.render_targets import MAX_HALF_FLOAT
from grove3d.rendering.backends.wgpu.shader_inputs import DEVICE_DEPTH, VERTEX_INDEX, GpuShaderInputs
from grove3d.rendering.backends.wgpu.shader_key import ShaderKey, ShaderMode
from grove3d.rendering.backends.wgpu.vertex_expansion import compute_device_position, compute_refined_depth
from grove3d.shading.codegen import wgsl
from grove3d.shading.color import ColorSpace
from grove3d.shading.fragment import ShadedColor, compute_aovs, trace_fragment
from grove3d.shading.functions import clamp, floor, minimum
from grove3d.shading.ir import graph
from grove3d.shading.ir.graph import Scalar, ValueKind, bitcast, make_constant
from grove3d.shading.ir.vectors import Vec, vec

INSTANCE_VECTOR_COUNT = GpuInstance.dtype.itemsize // 16
_MAX_VARYING_VECTORS = 14
"""Per-object values are hoisted to the vertex shader as long as all varyings fit in this many vec4s."""


class WgslShader(NamedTuple):
    source: str
    is_indexed: bool
    instance_locations: tuple[int, ...]
    """The vertex attribute locations that it reads, each one vec4 of a GpuInstance."""


@cache
def read_wgsl_file(name: str) -> str:
    return files(__package__).joinpath(f"{name}.wgsl").read_text("utf-8")


def read_sample_format_source(has_float_samples: bool) -> str:
    """Return the WGSL declarations of the float or the RGBA8 sample format."""
    source = read_wgsl_file("float_format" if has_float_samples else "rgba8_format")
    return source.replace("MAX_HALF_FLOAT", str(MAX_HALF_FLOAT)).replace("ENCODED_WEIGHT", str(ENCODED_WEIGHT))


def read_fragment_list_source(has_float_samples: bool, bind_group: int) -> str:
    """Return the WGSL declarations of the sample format and of the A-buffer, which is bound to `bind_group`."""
    lists = read_wgsl_file("fragment_lists").replace("LIST_BIND_GROUP", str(bind_group))
    return read_sample_format_source(has_float_samples) + lists


def _convert_to_half_range(color: ShadedColor) -> Vec:
    """Return the RGBA to store for `color` in half floats, which are too coarse to be rounded to bytes afterwards."""
    if color.space == ColorSpace.DISPLAY:
        return quantize_display_color(color.value)
    return minimum(color.value, MAX_HALF_FLOAT)


def _trace_outputs(shader_inputs: GpuShaderInputs, key: ShaderKey) -> list[Scalar]:
    """Return the graph nodes of the fragment outputs for `key.mode`."""
    if key.mode == ShaderMode.REFINE_DEPTH:
        return [compute_refined_depth(shader_inputs)] * 4
    shaded, is_float = trace_fragment(shader_inputs, key.features), key.pass_features.has_float_samples
    color = _convert_to_half_range(shaded) if is_float else clamp(shaded.display)
    if key.pass_features.is_peeled:
        discard_peeled_fragments(shader_inputs)
    if key.is_aov_only:
        shader_inputs.discard(floor(color.a * 255 + 0.5) <= shader_inputs.viewport.aov_alpha_threshold)
    if key.mode == ShaderMode.DEPTH:
        return []
    if key.mode == ShaderMode.AOV:
        assert key.aov_features
        ids = (
            shader_inputs.instance.item_index + 1,
            shader_inputs.instance.instance_index,
            shader_inputs.interpolate_flat(shader_inputs.primitive),
            int(key.features.is_wireframe),
        )
        aov_values = compute_aovs(shader_inputs, key.aov_features)
        words = *ids, *aov_values, *[0] * (-len(aov_values) % 4)  # padded to whole attachments
        return [bitcast(make_constant(value, ValueKind.INT), ValueKind.INT) for value in words]
    if key.mode == ShaderMode.COLLECT_FRAGMENTS:
        return [
            *color,
            shader_inputs.interpolate_flat(shader_inputs.instance.first_order + shader_inputs.primitive),
            shader_inputs.material.raster_bits | pack_color_space(shaded.space),
            shader_inputs.material.stencil_bits,
        ]
    return [*vec(*FloatSample.from_color(color, shaded.space))] if is_float else [*color]


class _Varyings(NamedTuple):
    """The nodes of the fragment graph that the vertex shader computes, by interpolation mode."""

    smooth: list[Scalar]
    flat: list[Scalar]

    @classmethod
    def select_for(cls, results: Sequence[Scalar], instance_index: Scalar) -> "_Varyings":
        """Choose the varyings for `results`.

        The fragment shader recomputes the per-object values that do not fit, from the record at `instance_index`.
        """
        per_object: set[int] = set()
        for node in graph.iter_postorder(results, graph.get_arguments):
            is_instance_argument = node.op == "argument" and node.data == GpuInstance.__name__
            if is_instance_argument or any(id(arg) in per_object for arg in node.args):
                per_object.add(id(node))

        def is_constant(node: Scalar) -> bool:
            return (
                id(node) in per_object
                and not (node.is_varying or node.loop_dependencies)
                and node.kind in (ValueKind.FLOAT, ValueKind.INT)
            )

        nodes = list(
            graph.iter_postorder(results, lambda n: () if n.op in ("smooth", "flat") or is_constant(n) else n.args)
        )
        smooth, per_primitive = ([node for node in nodes if node.op == op] for op in ("smooth", "flat"))
        free_count = 4 * (_MAX_VARYING_VECTORS - -(-len(smooth) // 4)) - len(per_primitive) - 1
        return cls(
            smooth,
            [instance_index, *per_primitive, *[node for node in nodes if is_constant(node)][: max(free_count, 0)]],
        )


def _emit_varying_stores(prefix: str, scalar_type: str, names: Sequence[str]) -> list[str]:
    padded = [*names, *[f"{scalar_type}()"] * (-len(names) % 4)]
    return [f"out.{prefix}{n // 4} = vec4({', '.join(padded[n : n + 4])});" for n in range(0, len(padded), 4)]


def _emit_vertex_shader(
    shader_inputs: GpuShaderInputs, key: ShaderKey, position: list[Scalar], varyings: _Varyings
) -> tuple[str, bool, tuple[int, ...]]:
    """Return the vertex shader's source, whether it uses indexed draws, and the attribute locations that it reads."""
    flat = [bitcast(node.args[0] if node.op == "flat" else node, ValueKind.INT) for node in varyings.flat]
    roots = [*position, *(node.args[0] for node in varyings.smooth), *flat]
    smooth_end, used_locations = 4 + len(varyings.smooth), set[int]()
    is_indexed = shader_inputs.features.vertices_per_primitive == 3 and not any(
        n is VERTEX_INDEX for n in graph.iter_postorder(roots, graph.get_arguments)
    )
    if is_indexed:
        roots = graph.rewrite_graph(roots, lambda node, _: VERTEX_INDEX if node is shader_inputs.vertex else None)
    else:
        roots[:smooth_end] = shader_inputs.evaluate_non_indexed(Vec(roots[:smooth_end]))

    def emit_instance_word(word: int) -> str:
        used_locations.add(word // 4)
        return f"instance{word // 4}[{word % 4}]"

    emitter = wgsl.WgslEmitter(PassUniforms.__name__, key.pass_features.has_inline_tables, emit_instance_word)
    names = emitter.emit(roots)
    parameters = "".join(f", @location({index}) instance{index}: vec4<u32>" for index in sorted(used_locations))
    lines = [
        f"@vertex fn vertex(@builtin(vertex_index) vertex_index: u32{parameters}) -> Varyings {{",
        *emitter.lines,
        "var out: Varyings;",
        f"out.position = vec4({', '.join(names[:4])});",
        *_emit_varying_stores("smooth", "f32", names[4:smooth_end]),
        *_emit_varying_stores("flat", "i32", names[smooth_end:]),
        "return out;\n}",
    ]
    return "\n".join(lines), is_indexed, tuple(sorted(used_locations))


def _emit_fragment_shader(
    shader_inputs: GpuShaderInputs, key: ShaderKey, results: list[Scalar], varyings: _Varyings
) -> str:
    """Return the fragment shader's source. `results` are the discard condition, the depth, then the mode's outputs."""
    replacements, mode = {}, key.mode
    for component, node in enumerate(varyings.smooth):
        replacements[id(node)] = wgsl.build_wgsl_expression(
            f"varyings.smooth{component // 4}[{component % 4}]", ValueKind.FLOAT
        )
    for component, node in enumerate(varyings.flat):
        replacements[id(node)] = bitcast(
            wgsl.build_wgsl_expression(f"varyings.flat{component // 4}[{component % 4}]", ValueKind.INT), node.kind
        )

    def emit_instance_word(word: int) -> str:
        return f"instances[varyings.flat0.x * {4 * INSTANCE_VECTOR_COUNT} + {word}]"

    emitter = wgsl.WgslEmitter(PassUniforms.__name__, key.pass_features.has_inline_tables, emit_instance_word)
    discarded, depth, *values = emitter.emit(graph.rewrite_graph(results, lambda node, _: replacements.get(id(node))))
    lines, outputs, parameters = emitter.lines, [], "varyings: Varyings, @builtin(front_facing) front_facing: bool"
    if mode == ShaderMode.COLLECT_FRAGMENTS:
        parameters += ", @builtin(sample_mask) coverage: u32"
        lines.append(f"let plane = vec3({depth}, dpdxFine({depth}), dpdyFine({depth}));")
    if shader_inputs.discard_mask is not None:
        lines.append(f"if {discarded} {{ discard; }}")
    if mode == ShaderMode.COLLECT_FRAGMENTS:
        color, words = ", ".join(values[:4]), ", ".join(values[4:])
        lines.append(f"append_fragment(varyings.position.xy, plane, vec4({color}), {words}, coverage);")
    else:
        output_type = "vec4<i32>" if mode == ShaderMode.AOV else "vec4<f32>"
        for index in range(len(values) // 4):
            outputs.append(
                (f"@location({index}) out{index}: {output_type}", f"vec4({', '.join(values[4 * index :][:4])})")
            )
        if shader_inputs.stored_depth is not None:
            outputs.append(("@builtin(frag_depth) depth: f32", depth))
    if not outputs:
        return "\n".join([f"@fragment fn fragment({parameters}) {{", *lines, "}"])
    fields, expressions = (", ".join(column) for column in zip(*outputs, strict=True))
    signature = f"struct Result {{ {fields} }}\n@fragment fn fragment({parameters}) -> Result {{"
    return "\n".join([signature, *lines, f"return Result({expressions});", "}"])


def _emit_memory_accessor(page_offsets: Sequence[int]) -> list[str]:
    starts = list(enumerate((0, *page_offsets)))
    return [
        *(f"@group(0) @binding({2 + page}) var<storage, read> page{page}: array<u32>;" for page, _ in starts),
        "fn memory(address: i32) -> u32 {",
        *(f"if address >= {start} {{ return page{page}[address - {start}]; }}" for page, start in starts[:0:-1]),
        "return page0[address];\n}",
    ]


def _emit_declarations(key: ShaderKey, varyings: _Varyings) -> str:
    fields = [f"smooth{index}: vec4<f32>" for index in range(-(-len(varyings.smooth) // 4))]
    fields += [f"@interpolate(flat) flat{index}: vec4<i32>" for index in range(-(-len(varyings.flat) // 4))]
    description = "the count of vec4 varyings between the vertex and fragment shaders"
    get_device().check_limit(description, len(fields) + 1, "max-inter-stage-shader-variables")
    lines = [
        f"@group(0) @binding(0) var<uniform> constants: array<vec4<u32>, {UNIFORM_BUFFER_BYTES // 16}>;",
        "@group(0) @binding(1) var<storage, read> instances: array<u32>;",
        *_emit_memory_accessor(key.pass_features.page_offsets),
        "struct Varyings {\n@builtin(position) @invariant position: vec4<f32>,",
        *(f"@location({index}) {field}," for index, field in enumerate(fields)),
        "}",
        wgsl.HELPER_FUNCTIONS,
    ]
    for index in range(len(key.layout.array_textures)):
        lines.append(f"@group(1) @binding({2 * index}) var texture_array{index}: texture_2d_array<f32>;")
        lines.append(f"@group(1) @binding({2 * index + 1}) var sampler{index}: sampler;")
    if key.mode == ShaderMode.COLLECT_FRAGMENTS:
        lines.append(read_fragment_list_source(key.pass_features.has_float_samples, 2) + read_wgsl_file("oit_collect"))
    return "\n".join(lines)


@lru_cache(maxsize=4096)
def compile_shader(key: ShaderKey) -> WgslShader:
    shader_inputs = GpuShaderInputs(key)
    values = _trace_outputs(shader_inputs, key)
    discarded = (
        make_constant(False, ValueKind.BOOL) if shader_inputs.discard_mask is None else shader_inputs.discard_mask
    )
    depth = DEVICE_DEPTH if shader_inputs.stored_depth is None else shader_inputs.stored_depth
    results = [discarded, depth, *values]
    varyings = _Varyings.select_for(results, shader_inputs.instance.buffer_index)
    position = compute_device_position(shader_inputs, key)
    vertex, is_indexed, instance_locations = _emit_vertex_shader(shader_inputs, key, [*position], varyings)
    fragment = _emit_fragment_shader(shader_inputs, key, results, varyings)
    return WgslShader("\n".join([_emit_declarations(key, varyings), vertex, fragment]), is_indexed, instance_locations)
