"""Records (C-layout structs) shared by the back ends' kernels and compiled shaders.

Screen positions are in pixels, right of and below the viewport's centre. Depth is reversed Z, so larger is nearer: 1 /
distance in perspective projection and -distance in parallel projection.
"""

from typing import Annotated

from grove3d.jit import Ptr, Record, f32, f64, i32, i64
from grove3d.jit.simd import LANES, Floats
from grove3d.rendering.lighting.records import LightRecord, LightSet
from grove3d.shading.shader_inputs import PASS_TEXTURE_PARAMETER_COUNT

MESHLET_BITS = 6
MESHLET_SIZE = 1 << MESHLET_BITS
"""Maximum vertex count, and primitive count, of a meshlet. AVX-512 looks up 64 values without a gather."""

BOX_FLOATS = 6
"""Floats in an axis-aligned bounding box: its centre (x, y, z), then its half extents."""

TILE_BITS = 6
TILE_SIZE = 1 << TILE_BITS

MSAA_SAMPLES = 4

GUARD_BAND = 12288.0
"""Distance in pixels from the viewport's centre at which triangles are clipped, so edge functions fit in 32 bits."""

EMPTY_DEPTH = float("-inf")
"""Reversed depth of a sample that no primitive covers."""

CHUNK_SIZE = 16 * LANES
"""Fragments that pass through one phase of a shader before the next phase starts (see `loop_fission`)."""
MAX_SPILL_SLOTS = 128
"""Maximum number of per-fragment values that a shader spills to memory between its phases."""


class Meshlet(Record):
    """Up to MESHLET_SIZE primitives that index up to MESHLET_SIZE vertices."""

    vertex_count: i32
    primitive_count: i32
    packed_indices: Annotated[Ptr[i32], MESHLET_SIZE]
    """Four meshlet-local vertex indices per primitive, one byte each: three vertices, then the provoking vertex."""
    source_primitives: Annotated[Ptr[i32], MESHLET_SIZE]
    """Index of each primitive in the source geometry."""
    source_vertices: Annotated[Ptr[i32], MESHLET_SIZE]
    """Index of each vertex in the source geometry."""


class MeshRecord(Record):
    """Geometry split into meshlets, with vertex attributes in structure-of-arrays layout."""

    meshlet_count: i32
    channel_count: i32
    meshlets: Ptr[Meshlet]
    channels: Ptr[f32]
    """Attribute components, as [meshlet][channel][MESHLET_SIZE vertices]. Channels 0 to 2 are the position."""
    boxes: Ptr[Floats]
    """Bounding boxes, as [group of 16 meshlets][BOX_FLOATS], with one meshlet per SIMD lane."""
    normal_boxes: Ptr[Floats]
    """Bounds of each meshlet's unit face normals, laid out like `boxes`. Null for small meshes."""
    origin: Annotated[Ptr[f64], 3]
    """Object-space point that the float32 positions are relative to."""
    box: Annotated[Ptr[f32], BOX_FLOATS]
    """Bounding box of a single-meshlet mesh, which has no `boxes`."""


class MipLayout(Record):
    """Memory layout of a mipmap chain. Each level has a one-texel gutter that holds the wrapped or border texels."""

    level_count: i32
    is_volume: i32
    """Whether the layers are slices of a 3D texture, which are filtered, downsampled and given a gutter too."""
    offset: Annotated[Ptr[i32], LANES]
    """Index of each level's first texel, gutter included."""
    row_stride: Annotated[Ptr[i32], LANES]
    layer_stride: Annotated[Ptr[i32], LANES]
    """Texels from one slice or cube face to the next, for each level."""
    size: Annotated[Ptr[f32], 3 * LANES]
    """Dimensions in texels, as [width, height, layer count][level]."""


class PackedTexture(Record):
    """A texture as 32-bit texels (see TexelEncoding), with t = 0 in the first row."""

    texels: Ptr[i32]
    levels: MipLayout
    anisotropy: f32


class TextureSlot(Record):
    texture: PackedTexture


class PassTextureRecord(Record):
    """One slot of a render pass's textures."""

    texture: PackedTexture
    is_bound: i32
    padding: i32
    """Makes the size a multiple of 16 bytes, which the GPU's uniform buffer reads fastest."""
    parameters: Annotated[Ptr[f32], PASS_TEXTURE_PARAMETER_COUNT]


class ShaderRecord(Record):
    """A compiled shader's entry point, and the uniforms and textures bound to it."""

    code_address: i64
    uniforms: Ptr[f32]
    textures: Ptr[TextureSlot]
    color_space: i32
    merger_state: i32
    """With `color_space`, how the shader's colours are written to float samples; see `pack_merger_state`."""


class RasterStateRecord(Record):
    """Fixed-function raster and output-merger state of a batch. Enum values are stored as declaration indices."""

    vertices_per_primitive: i32
    is_outline: i32
    """Whether the points or lines come from triangles (polygon mode), and so are subject to face culling."""
    has_outline_bias: i32
    """Whether outlines get a depth bias that keeps them in front of their triangles."""
    run_kind: i32
    """OPAQUE, FORWARD or SORTED."""
    is_deferred: i32
    """Whether the batch is opaque and never discards, so it can be shaded from the visibility buffer."""
    can_discard: i32
    primitive_size: f32
    """Point size or line width in pixels."""
    cull_sign: f32
    """1 to cull back faces, -1 for front faces, 0 for neither."""
    winding: f32
    mirror_flips_faces: i32
    offset_factor: f32
    offset_units: f32
    blend: i32
    """NO_BLEND, or `source_factor | destination_factor << BLEND_FACTOR_BITS`."""
    depth_test: i32
    early_depth: i32
    """Whether early Z applies: a sample that fails the depth test can be rejected before shading."""
    can_occlusion_cull: i32
    """Whether Hi-Z may cull a meshlet whose bounding box is behind the depth buffer."""
    depth_write: i32
    writes_aov_depth: i32
    """Whether fragments appear in the depth and id outputs although they do not write the depth buffer."""
    color_mask: i32
    raster_op: i32
    uses_stencil: i32
    stencil_test: i32
    stencil_reference: i32
    stencil_read_mask: i32
    stencil_write_mask: i32
    stencil_ops: Annotated[Ptr[i32], 3]
    """Operations on stencil failure, on depth failure, and on passing both tests."""


NO_BLEND = -1
BLEND_FACTOR_BITS = 3


class SpriteRecord(Record):
    """Screen rectangle of a sprite's unit quad. `edges` are left, top, right and bottom, as fractions of `size`."""

    scaled: i32
    centered: i32
    clip_position: i32
    size: Annotated[Ptr[f64], 2]
    offset: Annotated[Ptr[f64], 2]
    edges: Annotated[Ptr[f64], 4]


class BatchRecord(Record):
    """A mesh with its raster state, shader and instance data."""

    mesh: MeshRecord
    state: RasterStateRecord
    program: ShaderRecord
    sprite: SpriteRecord
    instance_count: i32
    transform_size: i32
    """Values per instance in `transforms`: 16 for a matrix, 3 for a translation, or 0 without instancing."""
    transforms: Ptr[f64]
    color_size: i32
    colors: Ptr[f32]


class BatchSlot(Record):
    batch: BatchRecord


class ShadowRecord(Record):
    """One shadow map and its projection, as in ShadowMapParameters. Its size is a multiple of 16 bytes."""

    light_from_view: Annotated[Ptr[f32], 12]
    fade: Annotated[Ptr[f32], 4]
    scale: Annotated[Ptr[f32], 2]
    shift: Annotated[Ptr[f32], 2]
    size: Annotated[Ptr[f32], 2]
    distances: Ptr[i32]
    """The shadow map, in rows that are `stride` texels apart: float32 distances reinterpreted as int32."""
    stride: i32
    radius: f32
    is_cube_face: i32
    padding: i32


class ShadowRange(Record):
    """The consecutive ShadowRecords of one light."""

    first_map: i32
    map_count: i32


class IblRecord(Record):
    """Image-based lighting (IBL) of one light set. `prefiltered` applies if `has_map` is set."""

    light_from_view: Annotated[Ptr[f32], 9]
    color: Annotated[Ptr[f32], 3]
    is_built_in: i32
    has_map: i32
    prefiltered: PackedTexture


class PeelRecord(Record):
    """The fields of a DepthPeel."""

    distances: Ptr[f32]
    bias: f32


class ViewRecord(Record):
    """Camera matrices and lighting tables of one render pass. Lights and clip planes are in view space."""

    view_from_world: Annotated[Ptr[f64], 16]
    clip_from_view: Annotated[Ptr[f64], 16]
    world_from_view: Annotated[Ptr[f32], 16]
    perspective: f32
    scope: i32
    first_run: i32
    lights: Ptr[LightRecord]
    clip_planes: Ptr[f32]
    light_indices: Ptr[i32]
    light_sets: Ptr[LightSet]
    pass_textures: Ptr[PassTextureRecord]
    """One record per PassTextureSlot."""
    peel: PeelRecord
    """Null unless the pass uses depth peeling."""
    shadows: Ptr[ShadowRecord]
    shadow_ranges: Ptr[ShadowRange]
    """One record per light. Like `shadows`, it is set only if a light casts shadows."""
    ibl: Ptr[IblRecord]
    """One record per light set. Set only if the pass uses image-based lighting."""


class ObjectRecord(Record):
    """Per-frame transforms and shader inputs of one instance of one draw item."""

    view_from_object: Annotated[Ptr[f32], 16]
    clip_from_object: Annotated[Ptr[f32], 16]
    clip_from_object_f64: Annotated[Ptr[f64], 16]
    """`clip_from_object` before rounding to float32."""
    tint: Annotated[Ptr[f32], 4]
    batch: BatchRecord
    view: ViewRecord
    light_set: i32
    item_index: i32
    batch_index: i32
    first_order: i32
    """Submission order of primitive 0. Adding a primitive's source index gives its own submission order."""
    instance_index: i32
    winding: f32
    """1 if front faces are counter-clockwise on screen, otherwise -1."""


class MeshletDraw(Record):
    """One meshlet of one object that passed frustum and back-face culling."""

    meshlet: Meshlet
    channels: Ptr[f32]
    meshlet_index: i32
    run: i32
    object_index: i32
    left: i32
    top: i32
    right: i32
    bottom: i32
    """`left`, `top`, `right` and `bottom` are its inclusive screen bounds, in frame pixels."""
    near_depth: f32
    """Reversed depth of the nearest point of its bounding box, for the Hi-Z test."""
    needs_clipping: i32
    """Whether it crosses a clip plane or spans too wide a depth range for float32 triangle setup."""
    padding: Annotated[Ptr[i32], 3]
    """Pads the record to one cache line."""


class CullPacket(Record):
    """Inputs of one SIMD frustum test: a matrix, bounding box and pixel margin per lane."""

    count: i64
    matrices: Annotated[Ptr[Floats], 16]
    boxes: Annotated[Ptr[Floats], BOX_FLOATS]
    margins: Annotated[Ptr[f32], LANES]
    run_kinds: Annotated[Ptr[i32], LANES]
    runs: Annotated[Ptr[i32], LANES]


class Viewport(Record):
    """Frame size, viewport transform, clip planes and clear colour of a render job."""

    width: i32
    height: i32
    scissor: Annotated[Ptr[i32], 4]
    """Inclusive pixel bounds of the viewport, clamped to the frame: left, top, right, bottom."""
    center_x: f32
    center_y: f32
    half_width: f32
    half_height: f32
    near_depth: f32
    far_depth: f32
    """`near_depth` and `far_depth` are the reversed depths of the near and far planes."""
    clip_planes: Annotated[Ptr[f64], 6 * 4]
    """Clip-space planes, non-negative on the inside: four for the guard band, then near and far."""
    depth_scale: f32
    depth_bias: f32
    """The depth range, applied as `depth * depth_scale + depth_bias`."""
    view_from_clip: Annotated[Ptr[f32], 16]
    background: i32
    """Clear colour as premultiplied RGBA8. `straight_background` is the same colour with straight alpha."""
    straight_background: i32
    aov_alpha_threshold: i32
    """Alpha (0 to 255) above which a fragment that writes no depth appears in the depth output."""
    exposure: f32
    tone_curve: i32
    """An index into TONE_CURVES."""
    max_display_value: f32


class CullingState(Record):
    """State and output of the culling pass: the visible objects and their meshlet draws."""

    viewport: Viewport
    objects: Ptr[ObjectRecord]
    object_count: i32
    packet: Ptr[CullPacket]
    """Single-meshlet objects that await the frustum test. Their records follow the visible ones in `objects`."""
    next_order: i32
    draws: Ptr[MeshletDraw]
    sort_keys: Ptr[i64]
    """Sort key of each draw: run, depth and draw index, from the most significant bits down."""
    run_bits: i32
    tile_spans: Ptr[i32]
    """Inclusive tile bounds of each draw, one byte each: left, top, right, bottom."""
    draw_count: i32
    capacity: i32
    """Length of `objects`, `draws`, `sort_keys` and `tile_spans`."""
    needs_clipping: i32
    """Non-zero if any draw needs clipping."""

    sprite_kernel: i64
    backface_kernel: i64
    """Addresses of `transform_sprite` and `find_backfacing_meshlets`; each is 0 if no batch needs it."""
    backface_bits: i64
    """Latest result of `backface_kernel`: one bit for each of 16 meshlets."""
