"""Persistent framebuffer: colour, depth and stencil samples that outlive a render call, for immediate-mode drawing."""

import numpy as np

from grove3d.jit import allocate_aligned, inline, kernel
from grove3d.jit.simd import Mask, from_bitmask, where
from grove3d.rendering.backends.common.float_samples import SAMPLE_FLOATS
from grove3d.rendering.backends.common.pixels import compute_block_coordinates, count_color_planes
from grove3d.rendering.backends.common.records import EMPTY_DEPTH, MSAA_SAMPLES, TILE_SIZE
from grove3d.rendering.backends.cpu.frame_records import PersistentSampleRecord
from grove3d.rendering.backends.cpu.hierarchical_z import update_hiz_block
from grove3d.rendering.backends.cpu.tile_records import BLOCKS_PER_TILE, MAX_PLANES, Tile
from grove3d.rendering.render_job import RenderJob


class CpuFramebuffer:
    """The sample buffers of every tile of a frame, each laid out as in SampleBuffers."""

    def __init__(self, size: tuple[int, int], antialias: bool) -> None:
        pixel_count = -(-size[0] // TILE_SIZE) * -(-size[1] // TILE_SIZE) * TILE_SIZE * TILE_SIZE
        depth = np.full(pixel_count * (MAX_PLANES if antialias else 1), EMPTY_DEPTH, np.float32)
        aov_depth = np.full(pixel_count, EMPTY_DEPTH, np.float32)
        self._depth_buffers = depth, aov_depth
        color = np.zeros(pixel_count * (MSAA_SAMPLES if antialias else 1), np.int32)
        stencil = np.zeros(len(depth), np.int32)
        self.record = PersistentSampleRecord(depth=depth, aov_depth=aov_depth, color=color, stencil=stencil)
        self._sample_count, self._float_tiles = len(color), np.zeros(pixel_count // TILE_SIZE**2, np.int32)
        self.record.set(float_tiles=self._float_tiles)

    def prepare_float_samples(self, job: RenderJob, draws_float_colors: bool) -> bool:
        """Return whether any tile has float samples during `job`, and allocate them if so."""
        if job.clear_color and job.viewport == (0, 0, *job.size):
            self._float_tiles[:] = 0
        if draws_float_colors and not self.record.float_color:
            self.record.set(float_color=allocate_aligned(self._sample_count * SAMPLE_FLOATS, np.float32))
        return draws_float_colors or bool(self._float_tiles.any())

    def convert_depth_projection(self) -> None:
        """Convert the stored reversed depths between perspective (1 / distance) and parallel (-distance)."""
        for depth_buffer in self._depth_buffers:
            with np.errstate(divide="ignore"):
                np.divide(-1, depth_buffer, out=depth_buffer, where=depth_buffer > EMPTY_DEPTH)


@inline
def compute_scissor_mask(tile: Tile, block: int) -> Mask:
    (x, y), scissor = compute_block_coordinates(block), tile.viewport.scissor
    return (
        (x >= scissor[0] - tile.left)
        & (y >= scissor[1] - tile.top)
        & (x <= scissor[2] - tile.left)
        & (y <= scissor[3] - tile.top)
    )


@kernel
def transfer_samples(tile: Tile, plane_count: int, is_store: int) -> None:
    """Load the persistent samples into a cleared `tile`, or with `is_store`, store the tile's samples back.

    Within the viewport, a load skips the buffers that the job clears. A store changes nothing outside the viewport.
    """
    persistent, color_plane_count = tile.frame.persistent_samples, count_color_planes(plane_count)
    samples = tile.samples
    for block in range(BLOCKS_PER_TILE):
        inside, frame_block = compute_scissor_mask(tile, block), tile.tile_index * BLOCKS_PER_TILE + block
        use_tile_color = inside & from_bitmask(-(is_store | tile.frame.clear_color))
        use_tile_depth = inside & from_bitmask(-(is_store | tile.frame.clear_depth))
        for sample in range(color_plane_count):
            index, frame_index = block * color_plane_count + sample, frame_block * color_plane_count + sample
            samples.color[index] = where(use_tile_color, samples.color[index], persistent.color[frame_index])
            if is_store:
                persistent.color[frame_index] = samples.color[index]
        for plane in range(plane_count):
            index, frame_index = block * plane_count + plane, frame_block * plane_count + plane
            samples.depth[index] = where(use_tile_depth, samples.depth[index], persistent.depth[frame_index])
            samples.stencil[index] = where(use_tile_depth, samples.stencil[index], persistent.stencil[frame_index])
            if is_store:
                persistent.depth[frame_index] = samples.depth[index]
                persistent.stencil[frame_index] = samples.stencil[index]
        samples.aov_depth[block] = where(use_tile_depth, samples.aov_depth[block], persistent.aov_depth[frame_block])
        if is_store:
            persistent.aov_depth[frame_block] = samples.aov_depth[block]
        else:
            update_hiz_block(tile, block, plane_count)
