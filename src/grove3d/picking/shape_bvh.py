"""The bottom level of the picking BVH: a cached BVH for each submesh, and an item for each instance of it."""

from typing import Annotated, NamedTuple

import numpy as np

from grove3d.appearance.appearance import Appearance, Cull, Winding
from grove3d.core.attribute_types import NDArray
from grove3d.core.derived_cache import CacheKey, get_or_build
from grove3d.core.snapshots import take_snapshot
from grove3d.core.table_rows import make_row
from grove3d.geometry.geometry import Geometry, Primitives
from grove3d.jit import Ptr, Record, f64, i32
from grove3d.scene.shape import Shape3D
from grove3d.spatial.bvh import tree
from grove3d.spatial.bvh.tree import Bvh
from grove3d.spatial.transforms import IDENTITY

_BVH_AND_BOX = CacheKey[tuple[Bvh, list[float], list[float]]]()


class PickItem(Record):
    """A leaf of the top-level BVH: one submesh of one instance of the shape at scene-table `row`."""

    bvh: Bvh
    row: i32
    mesh_index: i32
    """The index in `ShapePickData.meshes`."""
    submesh: i32
    instance: i32
    pickable_winding: i32
    """1 if only counter-clockwise triangles can be hit, -1 if only clockwise ones, and 0 if both."""
    mirror_flips_faces: i32
    center: Annotated[Ptr[f64], 3]
    half_extent: Annotated[Ptr[f64], 3]
    """Half the size of the local-space bounding box."""


def _get_pickable_winding(appearance: Appearance) -> int:
    winding = {Cull.NONE: 0, Cull.BACK: 1, Cull.FRONT: -1}[appearance.cull]
    return winding if appearance.winding == Winding.CCW else -winding


def _get_mesh_bvh(geometry: Geometry, primitives: Primitives) -> tuple[Bvh, list[float], list[float]] | None:
    """Return the cached BVH of two snapshots with its bounding box's centre and half extent, or None if it is empty."""
    indices = primitives.get_indices(geometry)

    def build() -> tuple[Bvh, list[float], list[float]]:
        low, high = geometry.get_aabb()
        return tree.build_bvh(geometry.positions, indices, low, high), list((low + high) / 2), list((high - low) / 2)

    return get_or_build(primitives, _BVH_AND_BOX, (geometry.positions, indices), build) if len(indices) else None


class PickMesh(NamedTuple):
    """A snapshot of one submesh. It keeps `bvh` alive, since items hold only its address."""

    bvh: Bvh
    vertex_arrays: dict[str, NDArray]
    indices: NDArray
    appearance: Appearance


class ShapePickData(NamedTuple):
    """A snapshot of one Shape3D for picking. It is independent of the shape's row and transform."""

    meshes: list[PickMesh]
    items: NDArray
    """PickItem records as bytes, with `row` unset."""
    instance_matrices: NDArray
    """The (4, 4) instance matrix of each item."""


def build_shape_data(node: Shape3D) -> ShapePickData:
    instance_matrices = IDENTITY[None] if node.instances is None else take_snapshot(node.instances).matrices()
    meshes: list[PickMesh] = []
    records = []
    geometry = None
    for submesh, (source_geometry, source_primitives, appearance) in enumerate(node.list_drawables()):
        if geometry is None:
            geometry = take_snapshot(source_geometry)
            geometry.validate()
        primitives = geometry if source_primitives is source_geometry else take_snapshot(source_primitives)
        if appearance is not None and (bvh_and_box := _get_mesh_bvh(geometry, primitives)):
            bvh, center, half_extent = bvh_and_box
            record = make_row(
                PickItem.dtype,
                bvh=bvh.address,
                row=0,
                mesh_index=len(meshes),
                submesh=submesh,
                instance=0,
                pickable_winding=_get_pickable_winding(appearance),
                mirror_flips_faces=appearance.mirror_flips_faces,
                center=center,
                half_extent=half_extent,
            )
            records.append(record)
            meshes.append(PickMesh(bvh, geometry.get_vertex_arrays(), bvh.get_pointee("indices"), appearance))
    items = np.array(records, PickItem.dtype)
    if len(instance_matrices) != 1:
        items = items.repeat(len(instance_matrices))
        items["instance"] = np.tile(np.arange(len(instance_matrices)), len(meshes))
    return ShapePickData(
        meshes,
        items.view(np.uint8),
        instance_matrices if len(meshes) == 1 else np.tile(instance_matrices, (len(meshes), 1, 1)),
    )
