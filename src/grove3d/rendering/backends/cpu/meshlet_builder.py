"""Meshlet building: kernels that greedily group primitives in Hilbert-curve order, pack vertices and fit bounds."""

from grove3d.jit import Ptr, f32, i32, i64, inline, kernel
from grove3d.jit.simd import LANES, floats, lane_index, load, maximum, minimum, prefetch, reduce_max, reduce_min, where
from grove3d.rendering.backends.common.records import BOX_FLOATS, MESHLET_BITS, MESHLET_SIZE, Meshlet, MeshRecord

MIN_PRIMITIVES = MESHLET_SIZE // 4
"""Minimum primitive count of every meshlet but the last."""


@inline
def _prefetch_primitives(
    indices: Ptr[i32], index_stride: int, keys: Ptr[i64], remaining_count: int, index_mask: int, vertex_slots: Ptr[i32]
) -> None:
    """Prefetch upcoming primitives and their vertex slots. Hilbert order accesses the source arrays randomly."""
    prefetch(indices + (keys[minimum(24, remaining_count)] & index_mask) * index_stride)
    prefetch(vertex_slots + indices[(keys[minimum(12, remaining_count)] & index_mask) * index_stride])


@kernel
def build_meshlets(
    indices: Ptr[i32],
    primitive_count: int,
    index_stride: int,
    keys: Ptr[i64],
    index_bits: int,
    vertex_slots: Ptr[i32],
    meshlets: Ptr[Meshlet],
) -> int:
    """Fill the zeroed `meshlets` with primitives in the order of `keys`, and return the meshlet count.

    A key is `hilbert_code << index_bits | primitive`. `vertex_slots` must be zero for each vertex, and receives its
    latest location as `(meshlet_index + 1) * MESHLET_SIZE + slot`.
    """
    meshlet_count, first_code, index_mask = 1, 0, (1 << index_bits) - 1
    for rank in range(primitive_count):
        _prefetch_primitives(indices, index_stride, keys + rank, primitive_count - 1 - rank, index_mask, vertex_slots)
        primitive, hilbert_code = keys[rank] & index_mask, keys[rank] >> index_bits
        vertex_indices, meshlet = indices + primitive * index_stride, meshlets[meshlet_count - 1]
        new_vertex_count = 0
        for corner in range(minimum(index_stride, 3)):
            new_vertex_count += vertex_slots[vertex_indices[corner]] >> MESHLET_BITS != meshlet_count
        # Start a new meshlet at a large jump in the Hilbert code. Otherwise its bounding box would span the gap.
        is_discontinuous = (
            meshlet.primitive_count >= MIN_PRIMITIVES
            and (hilbert_code ^ first_code) >> 9 > (keys[rank - 1] >> index_bits ^ first_code) + 1
        )
        if (
            meshlet.vertex_count + new_vertex_count > MESHLET_SIZE
            or meshlet.primitive_count == MESHLET_SIZE
            or is_discontinuous
        ):
            meshlet, meshlet_count, first_code = meshlets[meshlet_count], meshlet_count + 1, hilbert_code
        packed_indices = 0
        for corner in range(4):
            vertex = vertex_indices[minimum(corner, index_stride - 1)]
            if vertex_slots[vertex] >> MESHLET_BITS != meshlet_count:
                vertex_slots[vertex] = meshlet_count * MESHLET_SIZE + meshlet.vertex_count
                meshlet.source_vertices[meshlet.vertex_count] = vertex
                meshlet.vertex_count += 1
            packed_indices |= (vertex_slots[vertex] & (MESHLET_SIZE - 1)) << 8 * corner
        meshlet.packed_indices[meshlet.primitive_count] = packed_indices
        meshlet.source_primitives[meshlet.primitive_count] = primitive
        meshlet.primitive_count += 1
    return meshlet_count if primitive_count else 0


@kernel
def pack_channels(
    mesh: MeshRecord, first: int, end: int, source: Ptr[f32], component_count: int, first_channel: int
) -> None:
    """Gather the vertex attribute `source` into the channels from `first_channel`, for meshlets [`first`, `end`)."""
    for meshlet_index in range(first, end):
        meshlet = mesh.meshlets[meshlet_index]
        target = mesh.channels + (meshlet_index * mesh.channel_count + first_channel) * MESHLET_SIZE
        next_meshlet = mesh.meshlets[minimum(meshlet_index + 1, end - 1)]
        prefetched_meshlet = mesh.meshlets[minimum(meshlet_index + 3, end - 1)]
        prefetch(prefetched_meshlet)
        for start in range(0, MESHLET_SIZE, LANES):
            prefetch(prefetched_meshlet.source_vertices + start)
        for slot in range(meshlet.vertex_count):
            values = source + meshlet.source_vertices[slot] * component_count
            prefetch(source + next_meshlet.source_vertices[slot] * component_count)
            for channel in range(component_count):
                target[channel * MESHLET_SIZE + slot] = values[channel]


@kernel
def fit_bounding_boxes(mesh: MeshRecord, first: int, end: int, boxes: Ptr[f32]) -> float:
    """Fill `boxes` for meshlets [`first`, `end`), and return the sum of their squared half diagonals."""
    total = 0.0
    for meshlet_index in range(first, end):
        vertex_count = mesh.meshlets[meshlet_index].vertex_count
        box = boxes + (meshlet_index // LANES * BOX_FLOATS * LANES + meshlet_index % LANES)
        for axis in range(3):
            values = mesh.channels + (meshlet_index * mesh.channel_count + axis) * MESHLET_SIZE
            lows = highs = floats(values[0])
            for start in range(0, vertex_count, LANES):
                coordinates = where(lane_index() < vertex_count - start, load(values, start), values[0])
                lows, highs = minimum(coordinates, lows), maximum(coordinates, highs)
            low, high = reduce_min(lows), reduce_max(highs)
            box[axis * LANES], box[(3 + axis) * LANES] = (low + high) * 0.5, (high - low) * 0.5
            total += (high - low) * 0.25 * (high - low)
    return total
