"""Cached render pipelines and bind group layouts: a compiled shader plus blend, depth, stencil and cull state."""

from functools import cache, lru_cache
from typing import Any, NamedTuple

from grove3d.appearance.compositing import BlendFactor, StencilOp
from grove3d.rendering.backends.wgpu.device import get_device
from grove3d.rendering.backends.wgpu.records import GpuInstance
from grove3d.rendering.backends.wgpu.render_targets import (
    AOV_ATTACHMENT_COUNT,
    AOV_FORMAT,
    REFINED_DEPTH_FORMAT,
    TargetFormat,
)
from grove3d.rendering.backends.wgpu.shader_compiler import compile_shader
from grove3d.rendering.backends.wgpu.shader_key import ShaderKey, ShaderMode
from grove3d.rendering.materials.pipeline_state import RasterState, StencilState
from grove3d.shading.modes import Compare

_COMPARISONS = "never", "less", "equal", "less-equal", "greater", "not-equal", "greater-equal", "always"
_LESS, _EQUAL, _GREATER = 1, 2, 4
_STENCIL_OPERATIONS = dict(
    zip(StencilOp, ("keep", "zero", "replace", "increment-clamp", "decrement-clamp", "invert"), strict=True)
)
_RGB, _ALPHA, ALL_CHANNELS = 7, 8, 15


class RenderPipeline(NamedTuple):
    handle: Any
    is_indexed: bool


def create_bind_group_layout(visibility: str, *bindings: Any) -> Any:
    entries = [{"binding": index, "visibility": visibility, **binding} for index, binding in enumerate(bindings)]
    return get_device().handle.create_bind_group_layout(entries=entries)


@cache
def get_scene_layout(page_count: int) -> Any:
    """Return the layout of bind group 0: the pass uniforms, the instance buffer and the allocator's pages."""
    binding_types = "uniform", *["read-only-storage"] * (1 + page_count)
    return create_bind_group_layout(
        "VERTEX|FRAGMENT", *({"buffer": {"type": binding_type}} for binding_type in binding_types)
    )


@cache
def get_texture_array_layout(array_count: int) -> Any:
    return create_bind_group_layout(
        "VERTEX|FRAGMENT", *[{"texture": {"view_dimension": "2d-array"}}, {"sampler": {}}] * array_count
    )


@cache
def get_fragment_list_layout() -> Any:
    return create_bind_group_layout(
        "FRAGMENT|COMPUTE", *({"buffer": {"type": binding_type}} for binding_type in ("uniform", "storage", "storage"))
    )


@lru_cache(maxsize=1024)
def create_shader_module(source: str) -> Any:
    return get_device().handle.create_shader_module(code=source)


def _describe_blend(source: BlendFactor, destination: BlendFactor) -> dict[str, Any]:
    """Return the blend state.

    Destination alpha is coverage: modes that add light accumulate it, multiplicative ones keep it.
    """
    color = [factor.removesuffix("_color").replace("_", "-") for factor in (source, destination)]
    alpha = ("zero", "one") if source in (BlendFactor.ZERO, BlendFactor.DST_COLOR) else ("one", "one-minus-src-alpha")
    return {
        name: {"src_factor": source_factor, "dst_factor": destination_factor, "operation": "add"}
        for name, (source_factor, destination_factor) in (("color", color), ("alpha", alpha))
    }


def _describe_color_targets(
    mode: ShaderMode, state: RasterState, target_format: TargetFormat, writes_depth: bool
) -> list[dict[str, Any]]:
    if mode == ShaderMode.COLOR:
        mask = _RGB * state.write_mask[0] | _ALPHA * state.write_mask[1]
        *radiance_formats, color_format = target_format.color_formats
        return [
            *({"format": format, "write_mask": ALL_CHANNELS * state.write_mask[0]} for format in radiance_formats),
            {"format": color_format, "write_mask": mask, "blend": state.blend and _describe_blend(*state.blend)},
        ]
    aov_target = {"format": AOV_FORMAT, "write_mask": ALL_CHANNELS * writes_depth}
    return [aov_target] * AOV_ATTACHMENT_COUNT * (mode == ShaderMode.AOV)


def _describe_stencil(stencil: StencilState, writes_stencil: bool) -> dict[str, Any]:
    operations = (_STENCIL_OPERATIONS[operation] for operation in stencil.operations)
    face = dict(zip(("fail_op", "depth_fail_op", "pass_op"), operations, strict=True))
    face["compare"] = _COMPARISONS[list(Compare).index(stencil.function)]
    masks = {"stencil_read_mask": stencil.read_mask, "stencil_write_mask": stencil.write_mask * writes_stencil}
    return {"stencil_front": face, "stencil_back": face, **masks}


def describe_read_only_depth(target_format: TargetFormat, comparison: str) -> dict[str, Any]:
    return {"format": target_format.depth_format, "depth_write_enabled": False, "depth_compare": comparison}


def _describe_depth_stencil(
    key: ShaderKey, state: RasterState, target_format: TargetFormat, depth_sign: int
) -> dict[str, Any]:
    if key.mode == ShaderMode.COLLECT_FRAGMENTS:  # the A-buffer resolve does the depth and stencil tests
        return describe_read_only_depth(target_format, "always")
    compare_bits, writes_depth = list(Compare).index(state.depth_test), state.depth_write
    if key.is_aov_only:
        compare_bits, writes_depth = compare_bits & ~_GREATER, True
    if depth_sign > 0:  # reversed Z: swap less and greater
        compare_bits = (
            compare_bits & _EQUAL | _GREATER * bool(compare_bits & _LESS) | _LESS * bool(compare_bits & _GREATER)
        )
    settings = {
        "format": target_format.depth_format,
        "depth_write_enabled": writes_depth,
        "depth_compare": _COMPARISONS[compare_bits],
    }
    return settings | (_describe_stencil(state.stencil, not key.is_aov_only) if state.stencil else {})


def _create_pipeline(
    key: ShaderKey,
    target_format: TargetFormat,
    layouts: list[Any],
    primitive: Any,
    depth_stencil: Any,
    targets: list[Any],
) -> RenderPipeline:
    handle, shader = get_device().handle, compile_shader(key)
    module = create_shader_module(shader.source)
    scene_group_layout = get_scene_layout(1 + len(key.pass_features.page_offsets))
    attributes = [{"format": "uint32x4", "offset": 16 * n, "shader_location": n} for n in shader.instance_locations]
    instance_buffer_layout = {
        "array_stride": GpuInstance.dtype.itemsize,
        "step_mode": "instance",
        "attributes": attributes,
    }
    pipeline = handle.create_render_pipeline(
        layout=handle.create_pipeline_layout(bind_group_layouts=[scene_group_layout, *layouts]),
        vertex={"module": module, "entry_point": "vertex", "buffers": [instance_buffer_layout]},
        primitive=primitive,
        depth_stencil=depth_stencil,
        multisample={"count": target_format.sample_count},
        fragment={"module": module, "entry_point": "fragment", "targets": targets},
    )
    return RenderPipeline(pipeline, shader.is_indexed)


@lru_cache(maxsize=4096)
def create_draw_pipeline(
    key: ShaderKey, state: RasterState, is_clockwise: bool, target_format: TargetFormat, depth_sign: int
) -> RenderPipeline:
    """Return the cached pipeline for `key` and `state`.

    `is_clockwise` is the screen-space winding of front faces, and `depth_sign` is the sign of the target's
    DepthEncoding.
    """
    layouts = [
        get_texture_array_layout(len(key.layout.array_textures)),
        *[get_fragment_list_layout()] * (key.mode == ShaderMode.COLLECT_FRAGMENTS),
    ]
    front_face = "ccw" if is_clockwise else "cw"  # rendering is flipped vertically
    primitive = {"front_face": front_face, "cull_mode": state.cull if state.vertices_per_primitive == 3 else "none"}
    depth_stencil = _describe_depth_stencil(key, state, target_format, depth_sign)
    targets = _describe_color_targets(key.mode, state, target_format, depth_stencil["depth_write_enabled"])
    return _create_pipeline(key, target_format, layouts, primitive, depth_stencil, targets)


@cache
def create_refinement_pipeline(key: ShaderKey, target_format: TargetFormat) -> RenderPipeline:
    """Return the depth refinement pipeline, whose equal depth test passes only the visible triangle."""
    return _create_pipeline(
        key, target_format, [], {}, describe_read_only_depth(target_format, "equal"), [{"format": REFINED_DEPTH_FORMAT}]
    )
