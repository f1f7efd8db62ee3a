"""Per-thread records for rendering one 64x64 tile: visibility buffer, Hi-Z, fragment queue and OIT lists."""

from typing import Annotated

from grove3d.core import limits
from grove3d.jit import Embedded, Ptr, Record, f32, f64, i32, i64
from grove3d.jit.simd import LANES, Floats, Ints
from grove3d.rendering.backends.common.records import (
    CHUNK_SIZE,
    MAX_SPILL_SLOTS,
    MESHLET_SIZE,
    MSAA_SAMPLES,
    TILE_BITS,
    MeshletDraw,
    ObjectRecord,
    RasterStateRecord,
    ShaderRecord,
    Viewport,
)
from grove3d.rendering.backends.cpu.frame_records import TiledFrame

BLOCK_BITS = 2 * (TILE_BITS - 2)
BLOCKS_PER_TILE = 1 << BLOCK_BITS
"""A tile is 16x16 blocks in row-major order. A block is 4x4 pixels, one per SIMD lane."""

MAX_PLANES = MSAA_SAMPLES + 1
"""A sample plane holds one sample of every pixel. With MSAA, an extra plane at the pixel centre serves the AOVs."""

NO_ID = -1
"""Primitive id of an empty sample. Other ids are `draw_index << MESHLET_BITS | index_in_meshlet`."""

MAX_PENDING_DRAWS = 512

WORD_SHIFT = 6
WORD_SIZE = 1 << WORD_SHIFT
"""Bits per word in a bit set of blocks."""

MAX_VISIBLE_BLOCKS = 16 * BLOCKS_PER_TILE
SETUP_SIZE = WORD_SIZE
"""Triangles per TriangleSetup: one for each bit of `active_bits`."""
MAX_PRIMITIVE_VALUES = 8 * limits.VARYINGS


class FragmentSegment(Record):
    """Consecutive entries of the fragment queue that belong to one block."""

    block: i32
    pixel_bits: i32
    """One bit for each pixel of the block that has a fragment."""
    start: i32
    """Index of its first fragment in the queue."""
    primitive_id: i32
    """In deferred shading, this is instead the index of the sample plane that holds the fragments' ids."""
    order: i32
    """Submission order of the primitive, which breaks depth ties."""
    blend_code: i32
    previous: i32
    """Index of the previous segment in the block's OIT linked list, or -1."""


class TriangleSetup(Record):
    """Edge functions and depth planes of up to SETUP_SIZE triangles in the current tile. Arrays are [...][triangle].

    A sample of tile pixel (x, y) is covered if `step_x * x + step_y * y + edge_start >= 0` for all three edges.
    """

    count: i64
    """Slots in use, a multiple of 16."""
    active_bits: i64
    """One bit for each slot whose triangle is to be rasterised."""
    step_x: Annotated[Ptr[i32], 3 * SETUP_SIZE]
    step_y: Annotated[Ptr[i32], 3 * SETUP_SIZE]
    edge_start: Annotated[Ptr[i32], MAX_PLANES * 3 * SETUP_SIZE]
    depth_start: Annotated[Ptr[f32], MAX_PLANES * SETUP_SIZE]
    depth_ddx: Annotated[Ptr[f32], SETUP_SIZE]
    depth_ddy: Annotated[Ptr[f32], SETUP_SIZE]
    far_depth: Annotated[Ptr[f32], SETUP_SIZE]
    near_depth: Annotated[Ptr[f32], SETUP_SIZE]
    left: Annotated[Ptr[i32], SETUP_SIZE]
    top: Annotated[Ptr[i32], SETUP_SIZE]
    right: Annotated[Ptr[i32], SETUP_SIZE]
    bottom: Annotated[Ptr[i32], SETUP_SIZE]
    """`left`, `top`, `right` and `bottom` are the triangle's inclusive bounding box, in blocks."""
    primitive_id: Annotated[Ptr[i32], SETUP_SIZE]


class PendingDraw(Record):
    """A draw that is in the visibility buffer but not yet shaded."""

    draw_index: i32
    block_end: i32
    """End of its range in `DeferredDraws.visible_blocks`. The range starts at the previous draw's `block_end`."""


class ClipVertex(Record):
    """A vertex during polygon clipping: float64 clip-space position, and screen position."""

    clip: Annotated[Ptr[f64], 4]
    x: f32
    y: f32


class OitLayer(Record):
    """One translucent fragment for each pixel of a block.

    In a tile with float samples, `color` is the fragment's index in the queue, and `blend_code` its merger state.
    """

    depth: Floats
    order: Ints
    color: Ints
    blend_code: Ints


class CurrentDraw(Record):
    """The meshlet that is being rasterised or shaded. `select_draw` sets it."""

    draw_index: i32
    object: ObjectRecord
    shader: ShaderRecord
    state: RasterStateRecord
    channels: Ptr[f32]
    packed_indices: Ptr[i32]
    vertex_count: i32
    primitive_count: i32


class AssemblyBuffers(Record):
    """The current meshlet's transformed vertices, for primitive assembly and clipping."""

    screen_positions: Annotated[Ptr[f32], 3 * MESHLET_SIZE]
    clip_positions: Annotated[Ptr[f32], 4 * MESHLET_SIZE]
    outcodes: Annotated[Ptr[i32], MESHLET_SIZE]
    clip_polygons: Annotated[Ptr[ClipVertex], 2 * LANES]


class HizBuffer(Record):
    """Hierarchical Z, with one value per block."""

    updated_count: i32
    """Number of `DeferredDraws.visible_blocks` entries that `depth` already reflects."""
    depth: Annotated[Ptr[f32], BLOCKS_PER_TILE]
    """[column][row]: a lower bound on the reversed depth of each block's samples."""
    row_masks: Annotated[Ptr[i32], LANES]
    """For each row of blocks, one bit per block in which the current draw passed the Hi-Z test."""


class DeferredDraws(Record):
    """The draws that are in the visibility buffer but not yet shaded, and the blocks that they wrote."""

    pending_count: i32
    visible_block_count: i32
    pending_draws: Annotated[Ptr[PendingDraw], MAX_PENDING_DRAWS]
    visible_blocks: Annotated[Ptr[i32], MAX_VISIBLE_BLOCKS + 1]
    """Blocks in which a pending draw passed the depth test, listed once per draw."""
    last_visible_draw: Annotated[Ptr[i32], BLOCKS_PER_TILE]
    """For each block, the last draw that added it to `visible_blocks`."""


class FragmentQueue(Record):
    """The fragments to shade, grouped into segments, and the shader's results. `grow_fragment_queue` allocates it."""

    segment_capacity: i32
    overflowed: i32
    segments: Ptr[FragmentSegment]
    segment_count: i32
    first_segment: i32
    segment_depths: Ptr[Floats]
    """[segment][plane]: reversed depth of the covered samples, and EMPTY_DEPTH elsewhere."""
    fragments: Ptr[i32]
    """Each is `x | y << TILE_BITS | index_in_meshlet << 2 * TILE_BITS`."""
    start: i32
    end: i32
    """`start` and `end` delimit the `fragments` that are not yet shaded."""
    shaded_colors: Ptr[i32]
    fragment_capacity: i32
    float_colors: Ptr[f32]
    """[channel][fragment_capacity]: RGBA in the shader's colour space, in a tile with float samples."""
    shader_outputs: Ptr[f32]
    """Per fragment, from a shader that can discard: EMPTY_DEPTH to discard, a depth, or +inf to leave it as is.

    AOV shaders write their results here too.
    """


class ShaderScratch(Record):
    """Working memory of the compiled shaders."""

    spill_buffer: Annotated[Ptr[i32], MAX_SPILL_SLOTS * CHUNK_SIZE]
    varyings: Annotated[Ptr[f32], limits.VARYINGS * MESHLET_SIZE]
    cached_primitives: Annotated[Ptr[i32], LANES]
    primitive_cache: Annotated[Ptr[f32], MAX_PRIMITIVE_VALUES * LANES]
    """Per-primitive shader values, cached for the primitives of the previous fragment vector."""


class OitBuffers(Record):
    """Per-block linked lists of the current OIT run's segments, and the scratch arrays that sort them."""

    segment_order: Ptr[i64]
    """One block's segment indices, in approximate depth order."""
    layers: Ptr[OitLayer]
    """One block's fragments at one sample position, in exact depth order."""
    unsorted_block_bits: Annotated[Ptr[i64], BLOCKS_PER_TILE // WORD_SIZE]
    """One bit for each block whose translucent fragments did not arrive back to front."""
    list_heads: Annotated[Ptr[i32], BLOCKS_PER_TILE]
    """Index of each block's most recent translucent segment, or -1."""
    base_color: Annotated[Ptr[Ints], MSAA_SAMPLES * BLOCKS_PER_TILE]
    """The colour buffer as it was before the run."""
    near_depth: Annotated[Ptr[Floats], MSAA_SAMPLES * BLOCKS_PER_TILE]
    """Reversed depth of the nearest fragment so far in the run."""


class SampleBuffers(Record):
    """The tile's framebuffer. Depth, id and stencil buffers are [block][plane]; colour is [block][sample]."""

    depth: Annotated[Ptr[Floats], MAX_PLANES * BLOCKS_PER_TILE]
    primitive_ids: Annotated[Ptr[Ints], MAX_PLANES * BLOCKS_PER_TILE]
    """With `depth`, the visibility buffer."""
    color: Annotated[Ptr[Ints], MSAA_SAMPLES * BLOCKS_PER_TILE]
    stencil: Annotated[Ptr[Ints], MAX_PLANES * BLOCKS_PER_TILE]
    aov_depth: Annotated[Ptr[Floats], BLOCKS_PER_TILE]
    aov_ids: Annotated[Ptr[Ints], BLOCKS_PER_TILE]
    """`aov_depth` and `aov_ids` record the nearest fragments that did not write depth, for the AOVs."""


class FloatMerger(Record):
    """The tile's float colour samples, and the arguments and results of the programs in `float_programs`."""

    is_active: i32
    """Whether the tile's colours are in `samples`. They reach `SampleBuffers.color` when the tile is finished."""
    samples: Ptr[f32]
    """[block][sample][FloatSample component][lane]. Null until a frame needs them."""
    is_compressed: Annotated[Ptr[i32], BLOCKS_PER_TILE]
    """Whether all samples of each block equal its first one. If so, only that one is valid."""
    sample: Ptr[f32]
    color: Annotated[Ptr[f32], 4 * LANES]
    states: Annotated[Ptr[i32], LANES]
    display_color: Annotated[Ptr[i32], LANES]


class Tile(Record):
    """One thread's working memory: the tile's position and draws, and an embedded record for each stage."""

    viewport: Viewport
    frame: TiledFrame
    objects: Ptr[ObjectRecord]
    draws: Ptr[MeshletDraw]
    draw_bin: Ptr[i32]
    """Indices of the `draws` whose bounds overlap the tile, in sort order."""

    tile_index: i64
    left: i32
    top: i32
    x: f32
    y: f32
    """`x` and `y` are the screen position of the centre of the tile's first pixel."""
    last_x: i32
    last_y: i32
    """`last_x` and `last_y` are the tile-relative coordinates of its last pixel inside the viewport."""

    current: Embedded[CurrentDraw]
    queue: Embedded[FragmentQueue]
    deferred: Embedded[DeferredDraws]
    hiz: Embedded[HizBuffer]
    raster_list: Annotated[Ptr[i32], BLOCKS_PER_TILE * SETUP_SIZE + LANES]
    """Output of coarse rasterisation: `triangle << BLOCK_BITS | block` entries."""
    setup: Embedded[TriangleSetup]
    assembly: Embedded[AssemblyBuffers]
    shading: Embedded[ShaderScratch]
    samples: Embedded[SampleBuffers]
    oit: Embedded[OitBuffers]
    merger: Embedded[FloatMerger]
