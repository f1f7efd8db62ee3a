"""Per-frame records that all threads share while they render tiles."""

from typing import Annotated

from grove3d.core import limits
from grove3d.jit import Ptr, Record, f32, f64, i32, i64
from grove3d.jit.simd import Floats, Ints
from grove3d.rendering.backends.common.records import TILE_SIZE, BatchSlot


class KernelTable(Record):
    """Addresses of the kernels that a frame needs. The rest are 0 and have not been compiled."""

    assemble: Annotated[Ptr[i64], 4]
    """Primitive assembly, indexed by vertices per primitive. Index 0 is for triangles that need clipping."""
    rasterise: Annotated[Ptr[i64], 2]
    """Index 0 writes to the fragment queue, and index 1 to the visibility buffer."""
    shade_forward: i64
    collect_oit: i64
    resolve_oit: i64
    transfer_samples: i64
    write_aovs: i64


class FloatKernelTable(Record):
    """Addresses of the kernels and programs for tiles with float samples."""

    begin_tile: i64
    finish_tile: i64
    write_background: i64
    unpack_colors: i64
    store_deferred: i64
    shade_forward: i64
    collect_oit: i64
    resolve_oit: i64
    merge_program: i64
    display_program: i64
    linear_programs: Annotated[Ptr[i64], 2]
    """Index 1 is for a compressed block."""


class TileRowBins(Record):
    """Indices and tile bounds of the draws that overlap each row of tiles, concatenated row by row."""

    capacity: i64
    draw_indices: Ptr[i32]
    tile_spans: Ptr[i32]
    row_starts: Annotated[Ptr[i64], limits.FRAME_SIDE // TILE_SIZE + 1]


class PersistentSampleRecord(Record):
    """Sample buffers of all tiles, which persist between render calls."""

    depth: Ptr[Floats]
    aov_depth: Ptr[Floats]
    color: Ptr[Ints]
    stencil: Ptr[Ints]
    float_color: Ptr[f32]
    float_tiles: Ptr[i32]
    """For each tile, whether its colours are in `float_color` instead of `color`."""


class IdOutputRecord(Record):
    """An id output image, and the id to write for each draw item."""

    image: Ptr[i32]
    id_by_item: Ptr[i32]


class AovRecord(Record):
    """AOV (arbitrary output variable) images other than colour and depth. Those not requested are null."""

    id_output_count: i32
    id_outputs: Ptr[IdOutputRecord]
    instance_id: Ptr[i32]
    triangle_id: Ptr[i32]
    barycentrics: Ptr[f32]
    normal: Ptr[f32]
    texcoords: Ptr[f32]
    position: Ptr[f64]
    world_from_view: Annotated[Ptr[f64], 16]
    aov_batches: Ptr[BatchSlot]
    """For each batch, one with the same meshlets whose shader computes barycentrics, normals and UVs."""


class TiledFrame(Record):
    """Tile grid, kernels and output images of one render job."""

    tile_column_count: i32
    tile_count: i32
    next_tile: Annotated[Ptr[i64], 1]
    """Atomic counter from which threads take tile indices."""
    row_bins: TileRowBins
    kernels: KernelTable
    float_kernels: FloatKernelTable
    """Null if no tile has float samples."""
    draws_float_colors: i32

    needs_shading: i32
    uses_stencil: i32
    needs_aov_depth: i32
    """Whether fragments that do not write depth must be recorded for the depth and id outputs."""
    color: Ptr[i32]
    linear_color: Ptr[f32]
    depth: Ptr[f32]
    aovs: AovRecord

    persistent_samples: PersistentSampleRecord
    clear_color: i32
    clear_depth: i32
    process_empty_tiles: i32
    """Whether tiles without draws must still be processed, to clear or output persistent samples."""
