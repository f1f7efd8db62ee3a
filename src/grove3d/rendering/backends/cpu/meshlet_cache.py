"""Cache of geometry packed as meshlets. Vertex edits reuse the partition until its bounding boxes grow too large."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from grove3d.core import thread_pool
from grove3d.core.attribute_types import NDArray
from grove3d.core.derived_cache import CacheKey, get_or_build
from grove3d.jit import allocate_aligned
from grove3d.jit.simd import LANES
from grove3d.rendering.backends.common.backface_culling import fit_normal_boxes
from grove3d.rendering.backends.common.records import BOX_FLOATS, MESHLET_SIZE, Meshlet, MeshRecord
from grove3d.rendering.backends.cpu import meshlet_builder
from grove3d.rendering.drawlist.vertex_data import VertexData
from grove3d.spatial.hilbert import HilbertKeys, sort_hilbert_keys

_PARTITION = CacheKey[list["_MeshletPartition"]]()
_PACKED_MESH = CacheKey["PackedMesh"]()
_MAX_BOUNDS_GROWTH = 4.0
"""A mesh is partitioned again when edits have grown the area of its meshlets' boxes by this factor."""
_MIN_MESHLETS_FOR_NORMAL_BOXES = 64
"""Smaller meshes skip meshlet back-face culling: their meshlets curve too much for it to be effective."""
_MESHLETS_PER_TASK = 32 * LANES
"""Meshlets that one task packs and then bounds, while they are in the CPU cache."""


class _MeshletPartition:
    """The assignment of a mesh's primitives and vertices to meshlets."""

    __slots__ = ("has_normal_boxes", "initial_bounds_ratio", "meshlet_count", "meshlets")

    def __init__(self, indices: NDArray, positions: NDArray, preserve_order: bool) -> None:
        primitive_count, index_stride = indices.shape
        keys = (
            HilbertKeys(np.arange(primitive_count), 32)
            if preserve_order or primitive_count <= MESHLET_SIZE
            else sort_hilbert_keys(positions, indices)
        )
        scratch = allocate_aligned(primitive_count // meshlet_builder.MIN_PRIMITIVES + 1, Meshlet.dtype)
        vertex_slots = np.zeros(len(positions), np.int32)
        self.meshlet_count: int = meshlet_builder.build_meshlets(
            indices, primitive_count, index_stride, *keys, vertex_slots, scratch
        )
        self.meshlets = allocate_aligned(self.meshlet_count, Meshlet.dtype)
        self.meshlets.view(np.uint8)[:] = scratch[: self.meshlet_count].view(np.uint8)
        self.has_normal_boxes = index_stride >= 3 and self.meshlet_count >= _MIN_MESHLETS_FOR_NORMAL_BOXES
        self.initial_bounds_ratio: float | None = None


class PackedMesh(NamedTuple):
    record: MeshRecord
    channels: NDArray
    partition: _MeshletPartition


def pack_mesh(vertices: VertexData, preserve_order: bool, worker_count: int) -> PackedMesh:
    """Return `vertices` as meshlets, cached. With `preserve_order`, primitives are not sorted spatially."""
    indices, arrays = vertices.indices, vertices.arrays
    positions = arrays["position"]
    key = preserve_order, indices.shape[1]

    def pack() -> PackedMesh:
        if len(indices) <= MESHLET_SIZE:  # partitioning is too cheap to be worth caching
            return _pack_vertices(_MeshletPartition(indices, positions, preserve_order), vertices, worker_count)[0]
        cached = get_or_build(
            vertices.owner, _PARTITION, (indices, len(positions)), list[_MeshletPartition], variant=key
        )
        partition = cached[0] if cached else _MeshletPartition(indices, positions, preserve_order)
        mesh, bounds_area = _pack_vertices(partition, vertices, worker_count)
        if partition.meshlet_count > 1 and not preserve_order:
            bounds_ratio = bounds_area / vertices.extent**2
            if (
                partition.initial_bounds_ratio is not None
                and bounds_ratio > _MAX_BOUNDS_GROWTH * partition.initial_bounds_ratio
            ):
                partition = _MeshletPartition(indices, positions, preserve_order)
                mesh, bounds_area = _pack_vertices(partition, vertices, worker_count)
            partition.initial_bounds_ratio = partition.initial_bounds_ratio or bounds_area / vertices.extent**2
        cached[:] = [partition]
        return mesh

    return get_or_build(vertices.owner, _PACKED_MESH, (indices, *arrays.values()), pack, variant=(key, tuple(arrays)))


def pack_with_same_meshlets(vertices: VertexData, reference: PackedMesh, worker_count: int) -> PackedMesh:
    """Pack `vertices`, which are other attributes of the same mesh, with the partition of `reference`."""
    return _pack_vertices(reference.partition, vertices, worker_count)[0]


def _pack_vertices(partition: _MeshletPartition, vertices: VertexData, worker_count: int) -> tuple[PackedMesh, float]:
    mesh = allocate_mesh(partition, sum(array.shape[1] for array in vertices.arrays.values()), vertices.origin)
    return mesh, fill_mesh(mesh, vertices.arrays.values(), worker_count)


def allocate_mesh(partition: _MeshletPartition, channel_count: int, origin: tuple[float, ...]) -> PackedMesh:
    channels = allocate_aligned(partition.meshlet_count * channel_count * MESHLET_SIZE, np.float32).reshape(
        partition.meshlet_count, channel_count, MESHLET_SIZE
    )
    record = MeshRecord(
        meshlet_count=partition.meshlet_count,
        channel_count=channel_count,
        channels=channels,
        meshlets=partition.meshlets,
        origin=origin,
    )
    return PackedMesh(record, channels, partition)


def fill_mesh(mesh: PackedMesh, arrays: Collection[NDArray], worker_count: int) -> float:
    """Copy the vertex `arrays` into the channels and fit all boxes. Return the sum of their squared half diagonals."""
    record, meshlet_count = mesh.record, mesh.partition.meshlet_count
    boxes = np.zeros(-(-meshlet_count // LANES) * BOX_FLOATS * LANES, np.float32)
    normal_boxes = np.zeros_like(boxes) if mesh.partition.has_normal_boxes else None

    def fill_range(first: int) -> float:
        end, channel = min(first + _MESHLETS_PER_TASK, meshlet_count), 0
        for array in arrays:
            meshlet_builder.pack_channels(record, first, end, array, array.shape[1], channel)
            channel += array.shape[1]
        bounds_area: float = meshlet_builder.fit_bounding_boxes(record, first, end, boxes)
        if normal_boxes is not None:
            fit_normal_boxes(record, first, end, boxes, normal_boxes, np.zeros(BOX_FLOATS * LANES, np.float32))
        return bounds_area

    bounds_area = sum(thread_pool.map_parallel(fill_range, range(0, meshlet_count, _MESHLETS_PER_TASK), worker_count))
    record.set(
        **{"box": boxes[::LANES].tolist()} if meshlet_count == 1 else {"boxes": boxes, "normal_boxes": normal_boxes}
    )
    return bounds_area
