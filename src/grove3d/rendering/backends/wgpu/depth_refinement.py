"""Depth refinement: recomputes the depth of large triangles from their plane equations.

The device interpolates depth between vertices that it has clipped and snapped to its subpixel grid. The error is a
fraction of a pixel, which matters where the depth slope is steep, as on a ground plane near the horizon. So a
low-polygon mesh with a wide depth range is drawn again with an equal depth test, and its visible pixels get the depth
of the triangle's plane.
"""

import numpy as np

from grove3d.core.attribute_types import NDArray
from grove3d.rendering.backends.wgpu.records import BatchingBuffers
from grove3d.rendering.backends.wgpu.shader_key import MaterialLayout, ShaderKey, ShaderMode
from grove3d.rendering.drawlist.batch import DrawBatch
from grove3d.shading.features import ShaderFeatures

_MAX_TRIANGLES = 4096
REFINEMENT_SHADER_KEY = ShaderKey(
    ShaderFeatures((("position", 3),)), MaterialLayout((), (), (("origin", 3),)), mode=ShaderMode.REFINE_DEPTH
)


def can_refine_depth(batch: DrawBatch) -> bool:
    """Return whether `batch` is a low-polygon triangle mesh with no displacement or polygon offset."""
    state = batch.pipeline_state.raster_state
    is_undisplaced = not (batch.pipeline_state.features.displaced or any(state.polygon_offset) or batch.key.sprite_quad)
    return is_undisplaced and state.vertices_per_primitive == 3 and len(batch.vertices.indices) <= _MAX_TRIANGLES


def build_refinement_commands(buffers: BatchingBuffers, object_count: int) -> NDArray:
    """Return a non-indexed indirect draw command for each visible object that needs depth refinement."""
    order, culling = buffers.get_pointee("order")[:object_count], buffers.get_pointee("culling")
    instance_indices = np.flatnonzero(culling.get_pointee("draws")["needs_clipping"][order])
    batches = buffers.get_pointee("batches")[culling.get_pointee("objects")["batch_index"][order[instance_indices]]]
    commands = np.column_stack(
        [batches["vertex_count"], np.ones_like(instance_indices), np.zeros_like(instance_indices), instance_indices]
    )
    return commands.compress(batches["can_refine_depth"], axis=0).astype(np.int32)
