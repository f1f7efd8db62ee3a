"""Conversion of a render pass's textures to the table of records that shaders read."""

from collections.abc import Callable
from functools import cache

import numpy as np

from grove3d.core.attribute_types import NDArray
from grove3d.rendering.backends.common.records import PackedTexture, PassTextureRecord
from grove3d.rendering.backends.common.texture_packing import allocate_texture
from grove3d.rendering.render_passes import RenderPass
from grove3d.shading.shader_inputs import PassTextureSlot


@cache
def _get_placeholder() -> PackedTexture:
    """Return the texture of empty slots, valid for any sampler: a shader's early phases sample before it branches."""
    return allocate_texture(1, 1, 6)


@cache
def _get_empty_records(placeholder_address: int) -> NDArray:
    records = np.zeros(len(PassTextureSlot), PassTextureRecord.dtype)
    records["texture"] = placeholder_address
    return records


def build_host_records(render_pass: RenderPass) -> NDArray:
    """Return the table for shaders on the CPU. It is valid while `render_pass` is alive."""
    return build_pass_texture_records(render_pass, lambda _, texels: texels.address, _get_placeholder().address)


def build_pass_texture_records(
    render_pass: RenderPass, get_address: Callable[[PassTextureSlot, PackedTexture], int], placeholder_address: int
) -> NDArray:
    """Return one PassTextureRecord for each PassTextureSlot, pointing at `get_address(slot, texture)`."""
    records = _get_empty_records(placeholder_address)
    if render_pass.textures:
        records = records.copy()
        for slot, (texture, parameters) in render_pass.textures.items():
            record = records[slot]
            record["texture"], record["is_bound"] = get_address(slot, texture), 1
            record["parameters"][: len(parameters)] = parameters
    return records
