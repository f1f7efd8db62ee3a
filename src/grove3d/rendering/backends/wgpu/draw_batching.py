"""Draw batching: sorts the visible objects by draw state, and merges them into a few indirect draws.

An object moves ahead of another only if their screen bounds are disjoint. Every pixel therefore receives its fragments
in submission order, and depth ties resolve as in the CPU back end.
"""

from grove3d.jit import Ptr, inline, kernel
from grove3d.jit.simd import load, maximum, minimum, store
from grove3d.rendering.backends.common.records import MeshletDraw, ObjectRecord
from grove3d.rendering.backends.wgpu.records import (
    INDEXED_COMMAND_WORDS,
    INLINE_ARRAY_COUNT,
    NON_INDEXED_COMMAND_WORDS,
    BatchingBuffers,
    DrawGroupRecord,
    GpuBatch,
    GpuInstance,
)

GRID_SIZE = 32
"""Overlap is tested conservatively, on a grid with this many cells along each side of the frame."""
_STATE_KEY_BITS = 31


@inline
def _get_state_key(visible_object: ObjectRecord, batches: Ptr[GpuBatch]) -> int:
    """Return a key that combines the object's draw state index and winding."""
    return 2 * batches[visible_object.batch_index].draw_state_index + (1 if visible_object.winding < 0 else 0)


@inline
def _is_sorted_by_state(buffers: BatchingBuffers) -> bool:
    """Return whether the objects are already sorted by state key, as they are when there is only one."""
    previous_key = 0
    for draw_index in range(buffers.culling.object_count):
        state_key = _get_state_key(buffers.culling.objects[buffers.order[draw_index]], buffers.batches)
        if state_key < previous_key:
            return False
        previous_key = state_key
    return True


@kernel
def assign_sort_keys(buffers: BatchingBuffers, is_presorted: int) -> bool:
    """Give each object the smallest (layer, state key) sort key that is >= those of the earlier objects it overlaps.

    Objects are taken in submission order, or from `buffers.order` if `is_presorted`. Return whether the keys need
    sorting.
    """
    culling, batches, viewport = buffers.culling, buffers.batches, buffers.culling.viewport
    order, list_ids, grid, sort_keys = buffers.order, buffers.list_ids, buffers.overlap_grid, buffers.sort_keys
    for object_index in range(0 if is_presorted else culling.object_count):
        order[object_index], list_ids[object_index] = object_index, 0
    if _is_sorted_by_state(buffers):
        return False
    for cell in range(GRID_SIZE * GRID_SIZE):
        grid[cell] = 0
    min_key, max_key, list_id, needs_sort = 0, 0, 0, False
    for draw_index in range(culling.object_count):
        object_index = order[draw_index]
        draw, state_key = culling.draws[object_index], _get_state_key(culling.objects[object_index], batches)
        if list_ids[object_index] != list_id:  # an A-buffer pass is a reordering barrier
            list_id, min_key = list_ids[object_index], (max_key >> _STATE_KEY_BITS) + 1 << _STATE_KEY_BITS
        left, right = draw.left * GRID_SIZE // viewport.width, draw.right * GRID_SIZE // viewport.width
        top, bottom = draw.top * GRID_SIZE // viewport.height, draw.bottom * GRID_SIZE // viewport.height
        overlapped_key = min_key
        for y in range(top, bottom + 1):
            for x in range(left, right + 1):
                overlapped_key = maximum(overlapped_key, grid[y * GRID_SIZE + x])
        sort_key = overlapped_key >> _STATE_KEY_BITS << _STATE_KEY_BITS | state_key
        sort_key += 1 << _STATE_KEY_BITS if sort_key < overlapped_key else 0
        for y in range(top, bottom + 1):
            for x in range(left, right + 1):
                grid[y * GRID_SIZE + x] = sort_key
        sort_keys[draw_index] = sort_key
        needs_sort = needs_sort or sort_key < max_key
        max_key = maximum(max_key, sort_key)
    return needs_sort


@inline
def _write_instance(instance: GpuInstance, visible_object: ObjectRecord, batch: GpuBatch) -> None:
    for word in range(12):
        instance.view_from_object[word] = visible_object.view_from_object[word]
    store(instance.clip_from_object, 0, load(visible_object.clip_from_object, 0))
    store(instance.uniforms, 0, load(batch.uniforms, 0))
    for word in range(4):
        instance.tint[word] = visible_object.tint[word]
    for word in range(INLINE_ARRAY_COUNT):
        instance.array_addresses[word] = batch.array_addresses[word]
    instance.material_address = batch.material_address
    instance.index_address = batch.index_address
    instance.array_table_address = batch.array_table_address
    instance.light_set, instance.winding = visible_object.light_set, visible_object.winding
    instance.item_index = visible_object.item_index
    instance.instance_index = visible_object.instance_index
    instance.first_order = visible_object.first_order


@inline
def _expand_bounds(group: DrawGroupRecord, draw: MeshletDraw) -> None:
    group.left, group.top = minimum(group.left, draw.left), minimum(group.top, draw.top)
    group.right, group.bottom = maximum(group.right, draw.right), maximum(group.bottom, draw.bottom)


@inline
def _write_command(buffers: BatchingBuffers, group: DrawGroupRecord) -> None:
    """Write the last command of `group`, both indexed and non-indexed: the shader determines which is used."""
    command_index = group.first_command + group.command_count - 1
    vertex_count = group.vertex_count
    instance_count = group.instance_count
    first_instance = group.first_instance
    words = buffers.commands + command_index * INDEXED_COMMAND_WORDS
    words[0] = vertex_count
    words[1] = instance_count
    words[2] = group.first_index
    words[3] = 0
    words[4] = first_instance
    words = buffers.commands + (
        buffers.culling.object_count * INDEXED_COMMAND_WORDS + command_index * NON_INDEXED_COMMAND_WORDS
    )
    words[0], words[1], words[2], words[3] = vertex_count, instance_count, 0, first_instance


@kernel
def write_draw_commands(buffers: BatchingBuffers) -> int:
    """Write the instances, commands and groups, and return the group count.

    Consecutive objects with the same index buffer share one instanced command.
    """
    culling = buffers.culling
    batches = buffers.batches
    order = buffers.order
    list_ids = buffers.list_ids
    groups = buffers.groups
    group_count, command_count, state_key, list_id, subpass = 0, 0, -1, 0, 0
    for draw_index in range(culling.object_count):
        object_index = order[draw_index]
        visible_object = culling.objects[object_index]
        draw = culling.draws[object_index]
        instance = buffers.instances[draw_index]
        batch = batches[visible_object.batch_index]
        _write_instance(instance, visible_object, batch)
        instance.buffer_index = draw_index
        if _get_state_key(visible_object, batches) != state_key or list_ids[object_index] != list_id:
            state_key = _get_state_key(visible_object, batches)
            list_id = list_ids[object_index]
            group_count += 1
            new_group = groups[group_count - 1]
            new_group.draw_state_index = batch.draw_state_index
            new_group.is_clockwise = state_key & 1
            new_group.list_id = list_id
            new_group.subpass = subpass
            new_group.first_command, new_group.command_count, new_group.first_index = command_count, 0, -1
            new_group.left = draw.left
            new_group.top = draw.top
            new_group.right = draw.right
            new_group.bottom = draw.bottom
        group = groups[group_count - 1]
        _expand_bounds(group, draw)
        if batch.index_address != group.first_index:
            group.vertex_count, group.instance_count, group.first_index = batch.vertex_count, 0, batch.index_address
            group.first_instance = draw_index
            group.command_count += 1
            command_count += 1
        group.instance_count += 1
        _write_command(buffers, group)
        if (
            group.instance_count > 1
            and group.instance_count * group.vertex_count >= buffers.max_subpass_vertices
            and not list_id
        ):
            subpass, state_key = subpass + 1, -1
    return group_count
