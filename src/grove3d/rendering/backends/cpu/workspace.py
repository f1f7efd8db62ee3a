"""Working memory of a CPU frame. It grows on demand and is reused, so a frame allocates only its outputs."""

import numpy as np

from grove3d.core import limits
from grove3d.jit import allocate_aligned
from grove3d.jit.simd import LANES
from grove3d.rendering.backends.common.batch_records import USES_AOV_DEPTH, USES_STENCIL
from grove3d.rendering.backends.common.culling_buffers import CullingBuffers
from grove3d.rendering.backends.common.float_samples import SAMPLE_FLOATS
from grove3d.rendering.backends.common.records import MSAA_SAMPLES, TILE_SIZE
from grove3d.rendering.backends.common.view_records import build_settings_key
from grove3d.rendering.backends.cpu.binning import fill_row_bins
from grove3d.rendering.backends.cpu.frame_records import TiledFrame, TileRowBins
from grove3d.rendering.backends.cpu.tile_records import BLOCKS_PER_TILE, MAX_PLANES, FragmentSegment, OitLayer, Tile
from grove3d.rendering.outputs import has_non_color_outputs
from grove3d.rendering.render_job import RenderJob


class CpuWorkspace(CullingBuffers):
    def __init__(self) -> None:
        super().__init__()
        self._row_bins, self._tiles = TileRowBins(), list[Tile]()
        self.frame = TiledFrame(row_bins=self._row_bins)
        self._settings_key: tuple[object, ...] = ()

    def configure(self, job: RenderJob, flags: int) -> None:
        if (settings_key := build_settings_key(job, flags)) == self._settings_key:
            return
        super().configure(job, flags)
        (column_count, row_count), framebuffer = (-(-side // TILE_SIZE) for side in job.size), job.framebuffer
        self.frame.set(
            tile_column_count=column_count,
            tile_count=column_count * row_count,
            needs_shading=job.needs_shading,
            uses_stencil=bool(framebuffer or flags & USES_STENCIL),
            needs_aov_depth=bool(framebuffer or (flags & USES_AOV_DEPTH and has_non_color_outputs(job.outputs))),
            clear_color=job.clear_color,
            clear_depth=job.clear_depth,
            process_empty_tiles=bool(framebuffer and (job.outputs or job.clear_color or job.clear_depth)),
        )
        self._settings_key = settings_key

    def bin_draws(self) -> None:
        """Sort the draws by key, and bin them by row of tiles."""
        self.sort_keys[: self.culling.draw_count].sort()
        while (required_capacity := fill_row_bins(self.culling, self.frame)) > self._row_bins.capacity:
            self._row_bins.set(
                capacity=2 * required_capacity,
                draw_indices=np.zeros(2 * required_capacity, np.int32),
                tile_spans=np.zeros(2 * required_capacity, np.int32),
            )

    def prepare_tiles(self, worker_count: int) -> list[Tile]:
        """Return the per-thread Tile records, with the first `worker_count` bound to the current draws."""
        while len(self._tiles) < worker_count:
            self._tiles.append(Tile(viewport=self.viewport, frame=self.frame, draw_bin=np.zeros(0, np.int32)))
            grow_fragment_queue(self._tiles[-1])
        for tile in self._tiles[:worker_count]:
            tile.set(objects=self.culling.get_pointee("objects"), draws=self.culling.get_pointee("draws"))
            if len(tile.get_pointee("draw_bin")) < len(self.sort_keys) + LANES:
                tile.set(draw_bin=np.zeros(len(self.sort_keys) + LANES, np.int32))
        return self._tiles


def grow_fragment_queue(tile: Tile) -> None:
    """Allocate the fragment queue of `tile` and its parallel arrays, or double them. The contents are discarded."""
    segment_capacity = 2 * (tile.queue.segment_capacity or BLOCKS_PER_TILE * MSAA_SAMPLES)
    limits.check("the number of translucent layers over a tile", segment_capacity // BLOCKS_PER_TILE, limits.LAYERS)
    fragment_capacity = (segment_capacity + 1) * LANES
    tile.queue.set(
        segment_capacity=segment_capacity,
        fragment_capacity=fragment_capacity,
        segments=allocate_aligned(segment_capacity, FragmentSegment.dtype),
        segment_depths=allocate_aligned(fragment_capacity * MAX_PLANES, np.float32),
        fragments=allocate_aligned(fragment_capacity, np.int32),
        shaded_colors=allocate_aligned(fragment_capacity, np.int32),
        shader_outputs=allocate_aligned(fragment_capacity, np.float32),
    )
    tile.oit.set(
        segment_order=np.zeros(segment_capacity, np.int64),
        layers=allocate_aligned(segment_capacity + 1, OitLayer.dtype),
    )
    if tile.merger.samples:
        tile.queue.set(float_colors=allocate_aligned(4 * fragment_capacity, np.float32))


def allocate_float_samples(tile: Tile) -> None:
    """Allocate the float samples and fragment colours of `tile`, unless it has them."""
    if not tile.merger.samples:
        tile.merger.set(samples=allocate_aligned(TILE_SIZE * TILE_SIZE * MSAA_SAMPLES * SAMPLE_FLOATS, np.float32))
        tile.queue.set(float_colors=allocate_aligned(4 * tile.queue.fragment_capacity, np.float32))
