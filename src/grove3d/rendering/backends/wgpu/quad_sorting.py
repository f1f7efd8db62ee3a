"""Newell's algorithm: sorts planar translucent objects (sprites, billboards, panes) back to front for every pixel.

Where such an order exists, hardware blending is enough. The tests are those of Newell, Newell and Sancha (1972). A run
with a non-planar object, an intersection or a cyclic overlap is unsortable, and goes through the A-buffer instead.
"""

from grove3d.jit import Ptr, f64, i64, inline, kernel
from grove3d.jit.simd import absolute, maximum, minimum
from grove3d.rendering.backends.common.clip_space import ClipPosition, compute_homogeneous_depth_plane
from grove3d.rendering.backends.common.records import NO_BLEND, CullingState, ObjectRecord
from grove3d.rendering.backends.wgpu.records import LIST_ALWAYS, LIST_IF_UNSORTABLE, BatchingBuffers, PlanarQuad
from grove3d.rendering.drawlist.records import DrawItem

_UNVISITED, _ON_STACK, _DONE = range(3)
_IN_FRONT, _BEHIND = 1, 2
_UNCONSTRAINED, _PRECEDES, _UNSORTABLE = range(3)
_RELATIVE_TOLERANCE = 1e-7
_INFINITE_DEPTH = 1e300
_MAX_TESTS_PER_OBJECT = 1024
"""Beyond this many pair tests for each object of a run, the A-buffer is cheaper."""


@inline
def _get_vertex(quad: PlanarQuad, vertex_index: int) -> ClipPosition:
    values = quad.vertices + 4 * vertex_index
    return ClipPosition(values[0], values[1], values[2], values[3])


@inline
def _fit_quad(quad: PlanarQuad, visible_object: ObjectRecord, flat_axis: int) -> None:
    box, axis_u, axis_v = visible_object.batch.mesh.box, (flat_axis + 1) % 3, (flat_axis + 2) % 3
    quad.min_depth, quad.max_depth = _INFINITE_DEPTH, -_INFINITE_DEPTH
    for vertex_index in range(4):
        for component in range(4):
            row = visible_object.clip_from_object_f64 + 4 * component
            center = row[0] * box[0] + row[1] * box[1] + row[2] * box[2] + row[3]
            offset_u = row[axis_u] * box[3 + axis_u] * (2 * (vertex_index & 1) - 1)
            quad.vertices[4 * vertex_index + component] = (
                center + offset_u + row[axis_v] * box[3 + axis_v] * ((vertex_index & 2) - 1)
            )
        vertex = _get_vertex(quad, vertex_index)
        margin = absolute(vertex.z) * _RELATIVE_TOLERANCE
        quad.min_depth = minimum(quad.min_depth, (vertex.z - margin) / vertex.w if vertex.w > 0 else -_INFINITE_DEPTH)
        quad.max_depth = maximum(quad.max_depth, (vertex.z + margin) / vertex.w if vertex.w > 0 else _INFINITE_DEPTH)
    _, quad.depth_plane[0], quad.depth_plane[1], quad.depth_plane[2] = compute_homogeneous_depth_plane(
        _get_vertex(quad, 0), _get_vertex(quad, 1), _get_vertex(quad, 2)
    )


@kernel
def prepare_quads(buffers: BatchingBuffers, items: Ptr[DrawItem], quads: Ptr[PlanarQuad], depths: Ptr[f64]) -> None:
    """Write each object's run to `list_ids`, its sort depth to `depths` if translucent, and its quad if planar."""
    culling, batches, runs, primitive_count = buffers.culling, buffers.batches, buffers.list_ids, 0
    for object_index in range(culling.object_count):
        visible_object, quad = culling.objects[object_index], quads[object_index]
        batch = batches[visible_object.batch_index]
        runs[object_index] = items[visible_object.item_index].run_index
        depths[object_index] = 0.0
        quad.visit_state = _UNVISITED
        visible_object.first_order, primitive_count = primitive_count, primitive_count + batch.vertex_count // 3
        if batch.list_mode == LIST_IF_UNSORTABLE and batch.flat_axis >= 0:
            _fit_quad(quad, visible_object, batch.flat_axis)
            depths[object_index] = quad.min_depth
        elif batch.list_mode == LIST_IF_UNSORTABLE:
            depths[object_index] = culling.draws[object_index].near_depth


@inline
def _classify_against_plane(quad: PlanarQuad, other: PlanarQuad) -> int:
    """Return the bits _IN_FRONT and _BEHIND for the sides of `other`'s plane on which `quad` has vertices."""
    sides = 0
    for vertex_index in range(4):
        vertex = _get_vertex(quad, vertex_index)
        x, y, w = other.depth_plane[0] * vertex.x, other.depth_plane[1] * vertex.y, other.depth_plane[2] * vertex.w
        distance, margin = vertex.z - x - y - w, (absolute(x) + absolute(y) + absolute(w)) * _RELATIVE_TOLERANCE
        sides |= (0 if distance <= margin else _IN_FRONT) | (0 if distance >= -margin else _BEHIND)
    return sides


@inline
def _compare_quads(culling: CullingState, quads: Ptr[PlanarQuad], candidate: int, current: int) -> int:
    """Return _PRECEDES if `candidate` must be drawn before `current`, _UNCONSTRAINED if not, or _UNSORTABLE."""
    a, b = culling.draws[candidate], culling.draws[current]
    if a.right < b.left or b.right < a.left or a.bottom < b.top or b.bottom < a.top:
        return _UNCONSTRAINED
    sides = _classify_against_plane(quads[candidate], quads[current])
    if sides != _IN_FRONT | _BEHIND:
        return _PRECEDES if sides == _BEHIND or (sides == 0 and candidate < current) else _UNCONSTRAINED
    sides = _classify_against_plane(quads[current], quads[candidate])
    if sides == _BEHIND:
        return _UNCONSTRAINED
    return _PRECEDES if sides == _IN_FRONT or quads[candidate].max_depth < quads[current].min_depth else _UNSORTABLE


@inline
def _sort_topologically(
    culling: CullingState, quads: Ptr[PlanarQuad], by_depth: Ptr[i64], count: int, stack: Ptr[i64], order: Ptr[i64]
) -> bool:
    """Order each quad after all that it occludes, by depth-first search. Return False if the run is unsortable."""
    sorted_count, remaining_tests = 0, _MAX_TESTS_PER_OBJECT * count
    for first in range(count):
        stack[0], stack_size = by_depth[first], 1 if quads[by_depth[first]].visit_state == _UNVISITED else 0
        while stack_size:
            current = stack[stack_size - 1]
            quad = quads[current]
            if quad.visit_state == _UNVISITED:
                quad.visit_state, quad.next_candidate = _ON_STACK, first
            if quad.next_candidate == count or quads[by_depth[quad.next_candidate]].min_depth > quad.max_depth:
                quad.visit_state = _DONE
                order[sorted_count] = current
                sorted_count += 1
                stack_size -= 1
                continue
            candidate = by_depth[quad.next_candidate]
            quad.next_candidate += 1
            remaining_tests -= 1
            relation = (
                _UNCONSTRAINED
                if candidate == current or quads[candidate].visit_state == _DONE
                else _compare_quads(culling, quads, candidate, current)
            )
            if (
                relation == _UNSORTABLE
                or remaining_tests < 0
                or (relation == _PRECEDES and quads[candidate].visit_state == _ON_STACK)
            ):
                return False
            if relation == _PRECEDES:
                stack[stack_size], stack_size = candidate, stack_size + 1
    return True


@kernel
def sort_quads(buffers: BatchingBuffers, quads: Ptr[PlanarQuad], by_depth: Ptr[i64]) -> None:
    """Fill `buffers.order` with the draw order, and replace each run in `list_ids` with the draw group's `list_id`."""
    culling = buffers.culling
    batches = buffers.batches
    runs = buffers.list_ids
    stack = buffers.sort_keys
    order = buffers.order
    start = 0
    while start < culling.object_count:
        end, is_planar, run = start, True, runs[start]
        while end < culling.object_count and runs[end] == run:
            is_planar, end = is_planar and batches[culling.objects[end].batch_index].flat_axis >= 0, end + 1
        is_depth_sorted = batches[culling.objects[start].batch_index].list_mode == LIST_IF_UNSORTABLE
        is_sorted = (
            is_depth_sorted
            and is_planar
            and not buffers.has_float_samples
            and _sort_topologically(culling, quads, by_depth + start, end - start, stack, order + start)
        )
        for object_index in range(start, end):
            list_mode = batches[culling.objects[object_index].batch_index].list_mode
            is_listed = list_mode == LIST_ALWAYS or (is_depth_sorted and not is_sorted)
            is_blended = culling.objects[object_index].batch.state.blend != NO_BLEND
            runs[object_index] = run + 1 if is_listed or (is_blended and buffers.has_float_samples != 0) else 0
            if not is_sorted:  # the A-buffer sorts fastest when filled back to front
                order[object_index] = by_depth[object_index]
        start = end
