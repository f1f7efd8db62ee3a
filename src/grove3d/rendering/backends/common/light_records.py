"""Conversion of a render pass's shadow maps and image-based lighting (IBL) to records that shaders read."""

from itertools import accumulate

import numpy as np

from grove3d.core.attribute_types import NDArray
from grove3d.rendering.backends.common.ibl_records import build_ibl_records
from grove3d.rendering.backends.common.records import PackedTexture, ShadowRange, ShadowRecord, ViewRecord
from grove3d.rendering.render_passes import RenderPass


def fill_view_lighting(view: ViewRecord, render_pass: RenderPass) -> None:
    features, retained_textures = render_pass.snapshot.lighting.flags, list[PackedTexture]()
    if features.has_shadows:
        view.set(**build_shadow_tables(render_pass))
    if features.has_environment_light:
        view.set(ibl=build_ibl_records(render_pass, retained_textures))
        # Keep the textures alive, because another thread may replace the environment map during this frame.
        view.__dict__["retained_textures"] = retained_textures


def build_shadow_tables(render_pass: RenderPass) -> dict[str, NDArray]:
    """Return the `shadows` and `shadow_ranges` of a ViewRecord. They point into the shadow maps of `render_pass`."""
    rows, map_counts = [], [0] * len(render_pass.lights)
    for shadow_map in render_pass.shadow_maps:
        assert shadow_map.texels
        matrix, size = shadow_map.job.projection.clip_from_view, shadow_map.job.size
        projection = matrix.diagonal()[:2], np.divide(size, 2) - matrix[:2, 2], size
        rows.append(
            (
                shadow_map.light_from_view[:3].ravel(),
                shadow_map.fade,
                *projection,
                shadow_map.texels.address,
                shadow_map.texels.stride,
                shadow_map.radius,
                shadow_map.is_cube_face,
                0,
            )
        )
        map_counts[shadow_map.light_index] += 1
    ranges = list(zip(accumulate(map_counts, initial=0), map_counts, strict=False))
    return {"shadows": np.array(rows, ShadowRecord.dtype), "shadow_ranges": np.array(ranges, ShadowRange.dtype)}
