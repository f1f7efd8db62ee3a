"""Conversion of a draw batch's raster state, textures and instance data to kernel records."""

from functools import lru_cache

from grove3d.appearance.appearance import Cull, Winding
from grove3d.appearance.compositing import RasterOp, StencilOp
from grove3d.rendering.backends.common import records
from grove3d.rendering.backends.common.blending import encode_blend_factors
from grove3d.rendering.backends.common.pixels import pack_color
from grove3d.rendering.backends.common.texture_packing import pack_depth_image, pack_texture
from grove3d.rendering.drawlist.batch import DrawBatch
from grove3d.rendering.drawlist.records import OPAQUE, SORTED
from grove3d.rendering.drawlist.sprite_quads import DepthImage
from grove3d.rendering.materials.material_parameters import TextureBinding
from grove3d.rendering.materials.pipeline_state import RasterState
from grove3d.shading.modes import Compare

# Feature flags of a batch. Their union over a frame selects the kernels and buffers that the frame needs.
USES_POINTS, USES_LINES, USES_TRIANGLES, USES_DEFERRED, USES_FORWARD, USES_OIT = (1 << bit for bit in range(6))
USES_SPRITES, USES_NORMAL_BOXES, USES_STENCIL, USES_AOV_DEPTH = (1 << bit for bit in range(6, 10))


@lru_cache(maxsize=4096)
def build_state_record(state: RasterState, can_discard: bool) -> tuple[records.RasterStateRecord, int]:
    """Return the record for `state` and its `USES_*` flags. `can_discard` is true if the shader may discard."""
    is_deferred = state.run_kind == OPAQUE and not can_discard
    early_depth = (
        state.depth_test in (Compare.LESS, Compare.LESS_OR_EQUAL)
        and state.stencil is None
        and not state.has_shader_depth
    )
    record = records.RasterStateRecord(
        vertices_per_primitive=state.vertices_per_primitive,
        is_outline=state.outline,
        has_outline_bias=state.lift_outline,
        run_kind=state.run_kind,
        is_deferred=is_deferred,
        can_discard=can_discard,
        primitive_size=state.primitive_size,
        cull_sign={Cull.NONE: 0, Cull.BACK: 1, Cull.FRONT: -1}[state.cull],
        winding=1 if state.winding == Winding.CCW else -1,
        mirror_flips_faces=state.mirror_flips_faces,
        offset_factor=state.polygon_offset[0],
        offset_units=state.polygon_offset[1],
        blend=records.NO_BLEND if state.blend is None else encode_blend_factors(*state.blend),
        depth_test=list(Compare).index(state.depth_test),
        early_depth=early_depth,
        can_occlusion_cull=early_depth and min(state.polygon_offset) >= 0 and not state.lift_outline,
        depth_write=state.depth_write,
        writes_aov_depth=state.in_depth_output,
        color_mask=pack_color(state.write_mask[:1] * 3 + state.write_mask[1:]),
        raster_op=list(RasterOp).index(state.raster_op),
    )
    if stencil := state.stencil:
        record.set(
            uses_stencil=1, stencil_test=list(Compare).index(stencil.function), stencil_reference=stencil.reference
        )
        record.set(stencil_read_mask=stencil.read_mask, stencil_write_mask=stencil.write_mask)
        record.set(stencil_ops=[list(StencilOp).index(operation) for operation in stencil.operations])
    flags = USES_POINTS << state.vertices_per_primitive - 1 | (
        USES_DEFERRED if is_deferred else USES_OIT if state.run_kind == SORTED else USES_FORWARD
    )
    return record, flags | USES_STENCIL * (stencil is not None) | USES_AOV_DEPTH * state.in_depth_output


def pack_bound_texture(binding: TextureBinding) -> records.PackedTexture:
    texture, sampler_state, alpha_usage = binding
    if isinstance(texture, DepthImage):
        return pack_depth_image(texture.distances)
    return pack_texture(texture, sampler_state, alpha_usage)


def fill_instance_fields(record: records.BatchRecord, batch: DrawBatch) -> None:
    """Set the instance transforms, instance colours and sprite quad of `record` from `batch`."""
    record.set(instance_count=1)
    if (transforms := batch.instance_transforms) is not None:
        transform_size = 3 if transforms.ndim == 2 else 16
        record.set(instance_count=len(transforms), transforms=transforms, transform_size=transform_size)
    if (colors := batch.instance_colors) is not None:
        record.set(colors=colors, color_size=colors.shape[1])
    if quad := batch.key.sprite_quad:
        sprite = records.SpriteRecord(scaled=quad.scaled, centered=quad.centered, clip_position=quad.clip_position)
        sprite.set(size=quad.size, offset=quad.offset, edges=quad.window.edges)
        record.set(sprite=sprite)
