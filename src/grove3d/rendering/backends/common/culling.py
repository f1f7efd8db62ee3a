"""The first pass of a frame: transform every object, then frustum-cull and back-face-cull its meshlets.

Bounding boxes are tested 16 at a time: 16 meshlets of one mesh, or 16 single-meshlet objects. Each visible meshlet gets
a MeshletDraw, a sort key and its tile bounds.
"""

from grove3d.core.limits import DRAWN_CLUSTERS
from grove3d.jit import Ptr, inline, kernel, noinline
from grove3d.jit.simd import (
    LANES,
    Floats,
    Ints,
    call_indirect,
    clear_lowest_bit,
    copy_record,
    count_trailing_zeros,
    extract_lane,
    float_bits_to_int,
    floats,
    ints,
    is_not_null,
    lane_index,
    load,
    maximum,
    minimum,
    prefetch,
    set_lane,
    store,
    to_bitmask,
    where,
)
from grove3d.rendering.backends.common.object_transforms import compute_object_matrices, fill_object_inputs, is_mirrored
from grove3d.rendering.backends.common.records import (
    BOX_FLOATS,
    MESHLET_SIZE,
    TILE_BITS,
    BatchSlot,
    CullingState,
    ObjectRecord,
    RasterStateRecord,
    ViewRecord,
)
from grove3d.rendering.backends.common.screen_bounds import LARGE_FLOAT, compute_screen_bounds
from grove3d.rendering.drawlist.records import FORWARD, SORTED, DrawItem
from grove3d.scene.table.records import WorldState, multiply_matrices

DRAW_INDEX_BITS = 24
"""Low bits of a sort key that hold the draw index. The run is in the top bits, and quantised depth in between."""


@inline
def _clamp_index(culling: CullingState, index: int) -> int:
    """Clamp `index` to the capacity. Overflowing objects and draws overwrite the last slot and are only counted."""
    return minimum(index, culling.capacity - 1)


@inline
def _append_object(culling: CullingState, obj: ObjectRecord) -> None:
    """Append `obj` to the visible objects, and reserve submission order values for its primitives."""
    obj.first_order = culling.next_order
    culling.next_order += obj.batch.mesh.meshlet_count * MESHLET_SIZE
    copy_record(culling.objects[_clamp_index(culling, culling.object_count)], obj)
    culling.object_count += 1


@inline
def _to_sortable_bits(depth: Floats, bit_count: int) -> Ints:
    """Return the top `bit_count` bits of each `depth`, as non-negative integers that sort like the floats."""
    pattern = float_bits_to_int(depth)
    return ((pattern ^ (pattern >> 31 & 0x7FFFFFFF)) >> 32 - bit_count) + (1 << bit_count - 1)


@noinline
def _append_visible_draws(
    culling: CullingState, boxes: Ptr[Floats], candidate_bits: int, first_meshlet: int, lanes_are_objects: int
) -> None:
    """Append a draw for each of `boxes` that is in `candidate_bits` and intersects the view frustum.

    Lanes are separate objects if `lanes_are_objects`, otherwise one object's meshlets from `first_meshlet` on.
    """
    viewport = culling.viewport
    packet = culling.packet[0]
    objects = culling.objects + _clamp_index(culling, culling.object_count)
    scissor, bounds = viewport.scissor, compute_screen_bounds(viewport, packet.matrices, boxes, load(packet.margins, 0))
    left = ints(minimum(maximum(bounds.left + viewport.center_x, scissor[0]), scissor[2]))
    right = ints(minimum(maximum(bounds.right + viewport.center_x, scissor[0]), scissor[2]))
    top = ints(minimum(maximum(bounds.top + viewport.center_y, scissor[1]), scissor[3]))
    bottom = ints(minimum(maximum(bounds.bottom + viewport.center_y, scissor[1]), scissor[3]))
    tile_span = left >> TILE_BITS | top >> TILE_BITS << 8 | right >> TILE_BITS << 16 | bottom >> TILE_BITS << 24

    # Opaque meshlets sort front to back, for occlusion culling; translucent ones back to front, for blending.
    depth_bits, run_kinds = minimum(63 - DRAW_INDEX_BITS - culling.run_bits, 31), load(packet.run_kinds, 0)
    depth = _to_sortable_bits(
        where(run_kinds == SORTED, bounds.near_depth + bounds.far_depth, -bounds.near_depth), depth_bits
    )
    depth = where(run_kinds == FORWARD, 0, depth)

    visible_bits, clipping_bits = to_bitmask(bounds.is_visible) & candidate_bits, to_bitmask(bounds.needs_clipping)
    culling.needs_clipping |= visible_bits & clipping_bits
    while visible_bits:
        lane_id = count_trailing_zeros(visible_bits)
        draw_index = _clamp_index(culling, culling.draw_count)
        visible_bits = clear_lowest_bit(visible_bits)
        obj, meshlet_index = (objects[lane_id], 0) if lanes_are_objects else (objects[0], first_meshlet + lane_id)
        draw, mesh = culling.draws[draw_index], obj.batch.mesh
        draw.object_index, draw.meshlet_index, draw.run = culling.object_count, meshlet_index, packet.runs[lane_id]
        draw.meshlet = mesh.meshlets[meshlet_index]
        draw.channels = mesh.channels + meshlet_index * mesh.channel_count * MESHLET_SIZE
        draw.left, draw.right = extract_lane(left, lane_id), extract_lane(right, lane_id)
        draw.top, draw.bottom = extract_lane(top, lane_id), extract_lane(bottom, lane_id)
        draw.near_depth = (
            extract_lane(bounds.near_depth, lane_id) if obj.batch.state.can_occlusion_cull else LARGE_FLOAT
        )
        draw.needs_clipping = clipping_bits >> lane_id & 1
        run_and_depth = draw.run << depth_bits | extract_lane(depth, lane_id)
        culling.sort_keys[draw_index] = run_and_depth << DRAW_INDEX_BITS | draw_index
        culling.tile_spans[draw_index], culling.draw_count = extract_lane(tile_span, lane_id), culling.draw_count + 1
        if lanes_are_objects:
            _append_object(culling, obj)


@inline
def _flush_packet(culling: CullingState) -> None:
    packet = culling.packet[0]
    if packet.count:
        _append_visible_draws(culling, packet.boxes, (1 << packet.count) - 1, 0, 1)
        packet.count = 0


@inline
def _add_to_packet(culling: CullingState, obj: ObjectRecord, run: int) -> None:
    """Put the single-meshlet `obj` in the packet's next lane, to be tested together with the following objects."""
    packet, state = culling.packet[0], obj.batch.state
    lane_id = packet.count
    for entry in range(16):
        set_lane(packet.matrices + entry, lane_id, obj.clip_from_object[entry])
    for entry in range(BOX_FLOATS):
        set_lane(packet.boxes + entry, lane_id, obj.batch.mesh.box[entry])
    packet.margins[lane_id] = _compute_pixel_margin(state)
    packet.run_kinds[lane_id] = state.run_kind
    packet.runs[lane_id] = run
    packet.count += 1


@inline
def _cull_meshlets(culling: CullingState, obj: ObjectRecord, run: int) -> None:
    """Cull the meshlets of `obj`, 16 at a time, with its matrix broadcast to all lanes."""
    packet, mesh, state, initial_draw_count = culling.packet[0], obj.batch.mesh, obj.batch.state, culling.draw_count
    for entry in range(16):
        packet.matrices[entry] = floats(obj.clip_from_object[entry])
    store(packet.margins, 0, floats(_compute_pixel_margin(state)))
    store(packet.run_kinds, 0, ints(state.run_kind))
    store(packet.runs, 0, ints(run))
    for first_meshlet in range(0, mesh.meshlet_count, LANES):
        candidate_bits = to_bitmask(lane_index() < mesh.meshlet_count - first_meshlet)
        if is_not_null(mesh.normal_boxes) and state.cull_sign:
            call_indirect(culling.backface_kernel, culling, obj, first_meshlet)
            candidate_bits &= ~culling.backface_bits
        _append_visible_draws(
            culling, mesh.boxes + first_meshlet // LANES * BOX_FLOATS, candidate_bits, first_meshlet, 0
        )
    if culling.draw_count > initial_draw_count:
        _append_object(culling, obj)


@inline
def _compute_pixel_margin(state: RasterStateRecord) -> float:
    """Return how many pixels a primitive can extend beyond its vertices."""
    return state.primitive_size * 0.5 + 0.5


@inline
def _prefetch_items(
    items: Ptr[DrawItem], remaining_count: int, world_states: Ptr[WorldState], batches: Ptr[BatchSlot]
) -> None:
    """Prefetch the batches, transforms and meshes of upcoming `items`, which are scattered in memory."""
    prefetch(batches[items[minimum(12, remaining_count)].batch_index].batch)
    prefetch(world_states[items[minimum(8, remaining_count)].row].world)
    prefetch(world_states[items[minimum(8, remaining_count)].row].world + 8)
    mesh = batches[items[minimum(6, remaining_count)].batch_index].batch.mesh
    prefetch(mesh)
    prefetch(mesh.box + (BOX_FLOATS - 1))


@kernel
def cull_items(
    culling: CullingState,
    view: ViewRecord,
    items: Ptr[DrawItem],
    item_count: int,
    world_states: Ptr[WorldState],
    batches: Ptr[BatchSlot],
) -> None:
    """Append the visible objects and draws of `items`. The result is valid only if `draw_count` < `capacity` after."""
    for item_index in range(item_count):
        item = items[item_index]
        _prefetch_items(items + item_index, item_count - 1 - item_index, world_states, batches)
        world_state, batch = world_states[item.row], batches[item.batch_index].batch
        if not world_state.visible or not world_state.scope & view.scope:
            continue
        view_from_node = multiply_matrices(load(view.view_from_world, 0), load(world_state.world, 0))
        flip_winding = False
        for instance_index in range(batch.instance_count):
            if culling.draw_count > DRAWN_CLUSTERS:
                break
            is_single_meshlet = batch.mesh.meshlet_count == 1
            if not is_single_meshlet or culling.packet[0].count == LANES:
                _flush_packet(culling)
            obj = culling.objects[_clamp_index(culling, culling.object_count) + culling.packet[0].count]
            obj.batch, obj.view, obj.item_index = batch, view, item_index
            compute_object_matrices(obj, view, view_from_node, batch, instance_index)
            if is_not_null(batch.sprite):
                call_indirect(culling.sprite_kernel, culling, obj)
            if not instance_index or batch.transform_size == 16:
                flip_winding = not batch.state.mirror_flips_faces and is_mirrored(obj.view_from_object)
            obj.winding = -batch.state.winding if flip_winding else batch.state.winding
            fill_object_inputs(obj, item, world_state, instance_index)
            if is_single_meshlet:
                _add_to_packet(culling, obj, view.first_run + item.run_index)
            else:
                _cull_meshlets(culling, obj, view.first_run + item.run_index)
    _flush_packet(culling)
