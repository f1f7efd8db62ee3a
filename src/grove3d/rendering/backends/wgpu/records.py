"""Record layouts for the wgpu back end: those that shaders read, and those of the draw batching kernels.

In the records that shaders read, pointers and addresses are word offsets into the scene's BufferAllocator.
"""

from typing import Annotated

from grove3d.jit import Ptr, Record, f32, f64, i32, i64
from grove3d.rendering.backends.common.records import CullingState, Viewport, ViewRecord

INLINE_ARRAY_COUNT = 4
INLINE_UNIFORM_COUNT = 16
"""The number of vertex array addresses and uniform values inlined in each GpuInstance, to save buffer reads."""
UNIFORM_BUFFER_BYTES = 1 << 14
"""The size of the uniform buffer: the PassUniforms, followed by the tables that they point to if those fit."""


class PassUniforms(Record):
    """The uniforms of one render pass. Only the pointers to the view's tables are valid on the device."""

    scale: Annotated[Ptr[f32], 3]
    depth_scale: f32
    shift: Annotated[Ptr[f32], 3]
    """The device's clip-space x, y and z are `scale * clip + shift * w`."""
    depth_origin: f32
    """With `depth_scale`, the parameters of the target's DepthEncoding."""
    viewport: Annotated[Ptr[Viewport], 1]
    view: Annotated[Ptr[ViewRecord], 1]


class GpuInstance(Record):
    """Per-instance data of one visible object. It fits the 16 vertex attributes that every device supports.

    `view_from_object`, `tint` and `light_set` are read by name in common/shader_inputs.py, so they must keep the names
    that the CPU back end's object record uses.
    """

    clip_from_object: Annotated[Ptr[f32], 16]
    uniforms: Annotated[Ptr[f32], INLINE_UNIFORM_COUNT]
    view_from_object: Annotated[Ptr[f32], 12]
    tint: Annotated[Ptr[f32], 4]
    array_addresses: Annotated[Ptr[i32], INLINE_ARRAY_COUNT]
    material_address: i32
    light_set: i32
    buffer_index: i32
    """This record's index in the instance buffer."""
    winding: f32
    index_address: i32
    array_table_address: i32
    """The address of a table of all vertex array addresses, if there are too many for `array_addresses`."""
    first_order: i32
    """A primitive's submission order is this plus its index. Only the A-buffer uses it."""
    item_index: i32
    instance_index: i32


class MaterialHeader(Record):
    """The start of a material's data. A layer index or an address for each texture follows, then the uniforms."""

    size: f32
    offset_factor: f32
    offset_units: f32
    raster_bits: i32
    stencil_bits: i32
    """With `raster_bits`, the output merger state for the A-buffer resolve; see fragment_lists.wgsl."""


LIST_NEVER, LIST_IF_UNSORTABLE, LIST_ALWAYS = range(3)
"""When a batch's fragments go through the A-buffer."""


class GpuBatch(Record):
    """The data that draw batching needs for one batch."""

    draw_state_index: i32
    """Identifies its DrawState. Batches with the same one can share a draw call."""
    list_mode: i32
    flat_axis: i32
    """The axis along which its triangles have no extent, or -1."""
    can_refine_depth: i32
    """Whether it is a low-polygon mesh without displacement; see depth_refinement.py."""
    vertex_count: i32
    material_address: i32
    index_address: i32
    array_table_address: i32
    array_addresses: Annotated[Ptr[i32], INLINE_ARRAY_COUNT]
    uniforms: Annotated[Ptr[f32], INLINE_UNIFORM_COUNT]


class PlanarQuad(Record):
    """The bounding rectangle of a planar translucent object."""

    vertices: Annotated[Ptr[f64], 16]
    """Four clip-space positions."""
    depth_plane: Annotated[Ptr[f64], 3]
    """Reversed depth as (ddx, ddy, value at the screen centre)."""
    min_depth: f64
    max_depth: f64
    visit_state: i32
    next_candidate: i32


INDEXED_COMMAND_WORDS, NON_INDEXED_COMMAND_WORDS = 5, 4
"""The sizes of the device's indirect draw commands, in 32-bit words."""


class DrawGroupRecord(Record):
    """Consecutive indirect commands with the same draw state and winding, issued in one call."""

    draw_state_index: i32
    is_clockwise: i32
    list_id: i32
    """0 for direct drawing. Groups with the same non-zero id are collected into the A-buffer together."""
    subpass: i32
    """Each sub-pass of direct draws is recorded as a separate render pass."""
    first_command: i32
    command_count: i32
    vertex_count: i32
    instance_count: i32
    first_index: i32
    first_instance: i32
    """This field and the previous three describe the group's last command."""
    left: i32
    top: i32
    right: i32
    bottom: i32


class BatchingBuffers(Record):
    """The inputs and outputs of the draw batching kernels. Each array has capacity for all visible objects."""

    culling: CullingState
    batches: Ptr[GpuBatch]
    order: Ptr[i64]
    """Object indices in draw order."""
    list_ids: Ptr[i64]
    """The `list_id` of each object's draw group, by object index."""
    sort_keys: Ptr[i64]
    overlap_grid: Ptr[i64]
    instances: Ptr[GpuInstance]
    commands: Ptr[i32]
    """Capacity for one indexed command for each object, followed by one non-indexed command for each."""
    groups: Ptr[DrawGroupRecord]
    has_float_samples: i32
    """If set, all blending goes through the A-buffer: fixed-function blending cannot merge float samples."""
    max_subpass_vertices: i64
    """A sub-pass ends once the instances of one command total this many vertices."""
