"""Uploads a render pass's uniforms: viewport, camera, lights, clip planes, shadow maps and environment maps."""

import numpy as np

from grove3d.core.attribute_types import NDArray
from grove3d.core.derived_cache import CacheKey
from grove3d.rendering.backends.common.pass_textures import build_pass_texture_records
from grove3d.rendering.backends.common.records import PackedTexture, PeelRecord, Viewport, ViewRecord
from grove3d.rendering.backends.wgpu.buffer_allocator import BufferAllocation
from grove3d.rendering.backends.wgpu.native_encoder import write_buffer
from grove3d.rendering.backends.wgpu.records import UNIFORM_BUFFER_BYTES, PassUniforms
from grove3d.rendering.backends.wgpu.render_targets import DepthEncoding
from grove3d.rendering.backends.wgpu.scene_resources import SceneResources
from grove3d.rendering.backends.wgpu.textures import upload_to_buffer
from grove3d.rendering.render_job import RenderJob
from grove3d.rendering.render_passes import RenderPass
from grove3d.shading.shader_inputs import PassTextureSlot

_TABLES_OFFSET = PassUniforms.dtype.itemsize + -PassUniforms.dtype.itemsize % 16
_RESIDENT_ENVIRONMENT_MAPS = CacheKey[list[BufferAllocation]]()
"""The last frame's environment maps, referenced so that the next frame does not upload them again."""
_RESIDENT_PASS_TEXTURE = CacheKey[BufferAllocation]()
"""Likewise, the last texture in each PassTextureSlot."""


def is_background_pass(job: RenderJob, render_pass: RenderPass) -> bool:
    """Return whether `render_pass` draws the background: it has its own projection and no depth test or write."""
    return render_pass.view.projection is not job.projection


def pack_uniform_header(
    job: RenderJob, viewport: Viewport, depth_encoding: DepthEncoding, is_background: bool
) -> bytes:
    """Return the bytes of PassUniforms that precede its view record."""
    (width, height), (x, y, viewport_width, viewport_height) = job.size, job.viewport
    (start, _), (end, _) = depth_encoding.compute_range(job)
    z_scale, z_shift = (0, 0.5) if is_background or start == end else (1 / (end - start), start / (start - end))
    uniforms = PassUniforms(
        scale=(2 / width, 2 / height, z_scale),
        shift=((2 * x + viewport_width) / width - 1, (2 * y + viewport_height) / height - 1, z_shift),
        depth_scale=depth_encoding.scale,
        depth_origin=depth_encoding.origin,
    )
    return (bytes(uniforms)[: PassUniforms.offsets["viewport"]] + bytes(viewport)).ljust(PassUniforms.offsets["view"])


def upload_pass_uniforms(
    resources: SceneResources, header: bytes, view: ViewRecord, render_pass: RenderPass
) -> tuple[list[BufferAllocation], bool]:
    """Upload the PassUniforms and the lighting tables that they point to.

    Return the allocations that must stay alive until the pass is submitted, and whether the tables fit in the uniform
    buffer.
    """
    lighting = render_pass.snapshot.lighting
    allocations: list[BufferAllocation] = []
    tables = {
        "lights": render_pass.lights,
        "clip_planes": render_pass.clip_planes,
        "light_indices": lighting.light_indices,
        "light_sets": lighting.light_sets,
        "pass_textures": _upload_pass_textures(resources, render_pass, allocations),
    }
    if lighting.flags.has_shadows:
        from grove3d.rendering.backends.common.light_records import build_shadow_tables

        tables |= build_shadow_tables(render_pass)
    if lighting.flags.has_environment_light:
        tables["ibl"] = _upload_environment_maps(resources, render_pass, allocations)
    if peel := render_pass.peel:
        allocations.append(resources.allocator.upload(peel.distances))
        tables["peel"] = np.array([(allocations[-1].address, peel.bias)], PeelRecord.dtype)
    table_bytes, addresses = b"", {}
    for name, table in tables.items():
        addresses[name] = (_TABLES_OFFSET + len(table_bytes)) // 4
        table_bytes += table.tobytes() + bytes(-table.nbytes % 16)
    if not (has_inline_tables := _TABLES_OFFSET + len(table_bytes) <= UNIFORM_BUFFER_BYTES):
        allocations.append(resources.allocator.upload(np.frombuffer(table_bytes, np.uint32)))
        address_shift = allocations[-1].address - _TABLES_OFFSET // 4
        table_bytes, addresses = b"", {name: address + address_shift for name, address in addresses.items()}
    view.set(**addresses)
    data = (header + bytes(view)).ljust(_TABLES_OFFSET) + table_bytes
    write_buffer(resources.uniform_buffer, data, len(data))
    return allocations, has_inline_tables


def _upload_pass_textures(
    resources: SceneResources, render_pass: RenderPass, allocations: list[BufferAllocation]
) -> NDArray:
    def upload_texture(slot: PassTextureSlot, texels: PackedTexture) -> int:
        allocations.append(upload_to_buffer(resources.allocator, texels))
        render_pass.snapshot.cache.store(_RESIDENT_PASS_TEXTURE, allocations[-1], variant=slot)
        return allocations[-1].address

    return build_pass_texture_records(render_pass, upload_texture, 0)  # the device may safely read any address


def _upload_environment_maps(
    resources: SceneResources, render_pass: RenderPass, allocations: list[BufferAllocation]
) -> NDArray:
    from grove3d.rendering.backends.common.ibl_records import build_ibl_records

    rows = build_ibl_records(render_pass, textures := list[PackedTexture]())
    allocations_by_address = {texels.address: upload_to_buffer(resources.allocator, texels) for texels in textures}
    allocations += allocations_by_address.values()
    render_pass.snapshot.cache.store(_RESIDENT_ENVIRONMENT_MAPS, list(allocations_by_address.values()))
    rows["prefiltered"] = [allocations_by_address[address].address for address in rows["prefiltered"].tolist()]
    return rows
