"""Output buffers of the culling pass. They grow on demand and are reused across frames."""

import numpy as np

from grove3d.core import limits
from grove3d.core.attribute_types import NDArray
from grove3d.jit import allocate_aligned
from grove3d.jit.simd import LANES
from grove3d.rendering.backends.common.backface_culling import find_backfacing_meshlets
from grove3d.rendering.backends.common.batch_records import USES_NORMAL_BOXES, USES_SPRITES
from grove3d.rendering.backends.common.display_settings import fill_display_settings
from grove3d.rendering.backends.common.records import (
    CullingState,
    CullPacket,
    MeshletDraw,
    ObjectRecord,
    Viewport,
    ViewRecord,
)
from grove3d.rendering.backends.common.sprites import transform_sprite
from grove3d.rendering.backends.common.view_records import fill_viewport
from grove3d.rendering.render_job import RenderJob


class CullingBuffers:
    def __init__(self) -> None:
        self.viewport = Viewport()
        self.culling = CullingState(viewport=self.viewport, packet=allocate_aligned(1, CullPacket.dtype))
        self.sort_keys: NDArray = np.zeros(0, np.int64)
        self._views: list[ViewRecord] = []
        self.reserve_draws(256)

    def configure(self, job: RenderJob, flags: int) -> None:
        """Set the viewport and optional kernels for `job`. Valid for all jobs with an equal `build_settings_key`."""
        fill_viewport(self.viewport, job, flags)
        fill_display_settings(self.viewport, job)
        self.culling.set(
            sprite_kernel=transform_sprite.address if flags & USES_SPRITES else 0,
            backface_kernel=find_backfacing_meshlets.address if flags & USES_NORMAL_BOXES else 0,
        )

    def reserve_draws(self, draw_count: int) -> None:
        """Reallocate the buffers for more than `draw_count` draws, discarding their contents."""
        limits.check("the number of meshlets in view", draw_count, limits.DRAWN_CLUSTERS)
        draw_count = min(draw_count * 3 // 2, limits.DRAWN_CLUSTERS) + 1  # untouched pages use no physical memory
        self.sort_keys = np.zeros(draw_count, np.int64)
        self.culling.set(
            capacity=draw_count,
            sort_keys=self.sort_keys,
            tile_spans=np.zeros(draw_count, np.int32),
            objects=allocate_aligned(draw_count + LANES, ObjectRecord.dtype),
            draws=allocate_aligned(draw_count, MeshletDraw.dtype),
        )

    def get_view(self, pass_index: int) -> ViewRecord:
        """Return the reusable view record of render pass `pass_index`."""
        self._views += [ViewRecord() for _ in range(len(self._views), pass_index + 1)]
        return self._views[pass_index]
