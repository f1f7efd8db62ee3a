"""Full-screen triangle passes: pipelines that run a fragment shader over a whole target or a rectangle of it."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from grove3d.rendering.backends.wgpu.device import get_device
from grove3d.rendering.backends.wgpu.pipelines import (
    ALL_CHANNELS,
    create_bind_group_layout,
    create_shader_module,
    describe_read_only_depth,
)
from grove3d.rendering.backends.wgpu.render_targets import TargetFormat
from grove3d.rendering.backends.wgpu.shader_compiler import read_wgsl_file


def specialize_for_samples(source: str, sample_count: int) -> str:
    """Substitute SAMPLE_COUNT and the types COLOR_TEXTURE, DEPTH_TEXTURE and STENCIL_TEXTURE in `source`."""
    texture_type = "texture_multisampled_2d" if sample_count > 1 else "texture_2d"
    for name, scalar_type in {"COLOR_TEXTURE": "f32", "DEPTH_TEXTURE": "f32", "STENCIL_TEXTURE": "u32"}.items():
        source = source.replace(name, f"{texture_type}<{scalar_type}>")
    return source.replace("SAMPLE_COUNT", str(sample_count))


@cache
def get_attachment_layout(
    sample_count: int, attachment_count: int, *buffer_types: str, has_stencil: bool = False
) -> Any:
    """Return a layout of `attachment_count` float textures, then `buffer_types`, then an optional stencil texture."""
    float_binding, uint_binding = (
        {"texture": {"sample_type": type_name, "multisampled": sample_count > 1}}
        for type_name in ("unfilterable-float", "uint")
    )
    buffer_bindings = ({"buffer": {"type": type_name}} for type_name in buffer_types)
    return create_bind_group_layout(
        "FRAGMENT|COMPUTE", *[float_binding] * attachment_count, *buffer_bindings, *[uint_binding] * has_stencil
    )


def create_fullscreen_pipeline(
    source: str,
    target_format: TargetFormat,
    layouts: list[Any],
    color_formats: Sequence[str] = (),
    write_mask: int = ALL_CHANNELS,
    **depth_stencil: Any,
) -> Any:
    """Return a pipeline for the WGSL function `fragment` in `source`. It has one output per `color_formats`."""
    handle = get_device().handle
    module = create_shader_module(
        read_wgsl_file("fullscreen_pass") + specialize_for_samples(source, target_format.sample_count)
    )
    targets = [{"format": format, "write_mask": write_mask} for format in color_formats]
    return handle.create_render_pipeline(
        layout=handle.create_pipeline_layout(bind_group_layouts=layouts),
        vertex={"module": module, "entry_point": "vertex"},
        depth_stencil=describe_read_only_depth(target_format, "always") | depth_stencil,
        multisample={"count": target_format.sample_count},
        fragment={"module": module, "entry_point": "fragment", "targets": targets},
    )
