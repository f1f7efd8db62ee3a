"""FlatMesh, a world-space mesh for formats without a hierarchy, and the welding of duplicated vertices for saving."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from grove3d.appearance.appearance import Appearance
from grove3d.appearance.physical import PhysicalMaterial
from grove3d.appearance.texture import Texture2D
from grove3d.core.attribute_types import NDArray
from grove3d.formats.common.export_warnings import ExportWarnings
from grove3d.formats.common.mesh_source import FaceProvenance, MeshSource, NormalOrigin
from grove3d.geometry.normals import compute_face_normals
from grove3d.geometry.welding import find_unique_rows, find_used_vertices, split_vertices
from grove3d.scene.shape import Shape3D

_VERTEX_ARRAY_NAMES = ("positions", "normals", "texcoords", "colors", "vertex_ids")


class Polygons(NamedTuple):
    """The faces, lines or points of a FlatMesh as a file lists them."""

    vertex_counts: NDArray
    corners: NDArray | slice
    """Selects the vertices of all polygons, in order, from `FlatMesh.indices.ravel()`."""
    first_primitives: NDArray | slice
    """Selects one row of `FlatMesh.indices` for each polygon."""


@dataclass(frozen=True, eq=False, kw_only=True)
class FlatMesh:
    """One drawable of one shape, with all its instances. Triangles wind counter-clockwise, and colours are sRGB RGBA.

    `color` is the base colour if both `colors` and `face_colors` are None, and white otherwise. The origin of
    `texcoords` is the bottom left of `texture` and of `maps`.
    """

    shape: Shape3D
    row: int
    """The scene-table row, which identifies the path from the root to `shape`."""
    appearance: Appearance
    """The appearance, with any PhysicalMaterial replaced by a Material."""
    physical_material: PhysicalMaterial | None
    """The replaced material, if the format represents it."""
    indices: NDArray
    color: tuple[float, ...]
    positions: NDArray
    normals: NDArray | None
    texcoords: NDArray | None
    colors: NDArray | None
    face_colors: NDArray | None
    texture: Texture2D | None
    maps: dict[str, Texture2D]
    """The other textures that the format represents, by "opacity_map" or the name of a PhysicalMaterial attribute."""
    attributes: dict[str, NDArray]

    pool_key: Hashable
    """Equal for meshes that index the same vertex list under the same transform."""
    vertex_ids: NDArray
    """Each vertex's int64 index in that list. Copies of a vertex have equal ids."""
    source: MeshSource | None
    face_provenance: FaceProvenance | None
    normal_origin: NormalOrigin

    @property
    def vertices_per_primitive(self) -> int:
        return int(self.indices.shape[1])

    def list_primitives(self) -> Polygons:
        """Return each primitive as one polygon."""
        return Polygons(np.full(len(self.indices), self.vertices_per_primitive, np.int32), slice(None), slice(None))

    def restore_polygons(self) -> Polygons:
        """Return the polygons that a reader triangulated, or `list_primitives()` if there is no record of any."""
        if self.face_provenance is None or (file_corners := self.face_provenance.corners) is None:
            return self.list_primitives()
        first_triangles = np.flatnonzero(np.diff(self.face_provenance.rows, prepend=-1))
        vertex_counts = np.diff(first_triangles, append=len(self.indices)) + 2
        corners = np.unique(file_corners, return_index=True)[1]
        if len(corners) != vertex_counts.sum():  # triangulating a degenerate polygon may skip a vertex
            return self.list_primitives()
        a, b, c = file_corners.take(first_triangles, axis=0).T
        is_reversed = ((a > b) ^ (b > c) ^ (a > c)).repeat(vertex_counts)
        order = np.arange(len(corners))
        reversed_order = (2 * vertex_counts.cumsum() - vertex_counts - 1).repeat(vertex_counts) - order
        return Polygons(vertex_counts, corners.take(np.where(is_reversed, reversed_order, order)), first_triangles)

    def gather_vertices(self, vertex_indices: NDArray, indices: NDArray) -> "FlatMesh":
        """Return a copy with the vertices `vertex_indices`, and the primitives `indices` into those."""
        arrays = {
            name: array.take(vertex_indices, axis=0)
            for name in _VERTEX_ARRAY_NAMES
            if (array := getattr(self, name)) is not None
        }
        attributes = {name: array[vertex_indices] for name, array in self.attributes.items()}
        return replace(self, indices=indices, attributes=attributes, **arrays)

    def compact(self, *kept_indices: NDArray) -> "FlatMesh":
        """Return a copy without unreferenced vertices, except those in `kept_indices`."""
        used_indices, index_remap = find_used_vertices(len(self.positions), [self.indices, *kept_indices])
        return self.gather_vertices(used_indices, index_remap.take(self.indices))

    def _split_by_face_values(self, face_values: NDArray) -> tuple["FlatMesh", NDArray]:
        """Split vertices shared by primitives whose `face_values` differ. Return the mesh and per-vertex values."""
        vertex_count, flat_indices = len(self.positions), self.indices.ravel()
        corner_values = find_unique_rows(face_values).inverse.repeat(self.vertices_per_primitive)
        split = split_vertices(vertex_count, flat_indices, corner_values)
        copied_indices = flat_indices.take(split.first_indices[vertex_count:])
        mesh = self.gather_vertices(
            np.concatenate([np.arange(vertex_count), copied_indices]), split.inverse.reshape(self.indices.shape)
        )
        return mesh, face_values[split.first_indices // self.vertices_per_primitive]

    def convert_face_colors(self) -> "FlatMesh":
        """Return the mesh with `face_colors` converted to vertex colours."""
        if self.face_colors is None:
            return self
        mesh, colors = self._split_by_face_values(self.face_colors)
        return replace(mesh, colors=colors, face_colors=None)

    def ensure_normals(self) -> "FlatMesh":
        """Return the mesh with face normals added if `normals` is None. Points and lines get zero normals."""
        if self.normals is not None:
            return self
        if self.vertices_per_primitive < 3:
            return replace(self, normals=np.zeros(self.positions.shape, np.float32))
        mesh, normals = self._split_by_face_values(compute_face_normals(self.positions, self.indices))
        return replace(mesh, normals=normals.astype(np.float32))


def group_by_pool(meshes: Sequence[FlatMesh]) -> list[list[FlatMesh]]:
    """Partition `meshes` by `pool_key`, in order of first appearance."""
    pools: dict[Hashable, list[FlatMesh]] = {}
    for mesh in meshes:
        pools.setdefault(mesh.pool_key, []).append(mesh)
    return list(pools.values())


def check_unlit(meshes: Sequence[FlatMesh], can_flag_file: bool, export_warnings: ExportWarnings) -> bool:
    """Return whether to flag a file as unlit: if `can_flag_file` and all triangles are. Report any other unlit ones."""
    unlit_flags = {mesh.appearance.material is None for mesh in meshes if mesh.vertices_per_primitive == 3}
    is_flagged = can_flag_file and unlit_flags == {True}
    export_warnings.add_if({"unlit shading": True in unlit_flags and not is_flagged})
    return is_flagged


def concatenate_rows(arrays: Sequence[NDArray]) -> NDArray:
    """Return the concatenation of `arrays`, or the only one without a copy."""
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


class WeldedVertices(NamedTuple):
    """The result of `weld_vertices`."""

    first_indices: NDArray
    """For each welded vertex, in order of id, its index among the concatenated vertices of the meshes."""
    indices: list[NDArray]
    """Each mesh's primitives, as indices of welded vertices."""
    is_split: bool
    """Whether any vertex still has several copies at one position."""

    def gather(self, arrays: Sequence[NDArray]) -> NDArray:
        """Return a row per welded vertex, from one of `arrays` per mesh."""
        return concatenate_rows(arrays).take(self.first_indices, axis=0)


def weld_vertices(pool: Sequence[FlatMesh], *get_columns: Callable[[FlatMesh], NDArray]) -> WeldedVertices:
    """Merge the vertices of the meshes in `pool` that have equal ids, positions and rows in each of `get_columns`."""
    ids = concatenate_rows([mesh.vertex_ids for mesh in pool])
    if len(pool) == 1 and (ids[1:] > ids[:-1]).all():
        return WeldedVertices(np.arange(len(ids)), [pool[0].indices], False)
    positions = concatenate_rows([mesh.positions for mesh in pool])
    unique = find_unique_rows(ids, positions, *(concatenate_rows(list(map(get, pool))) for get in get_columns))
    order = ids.take(unique.first_indices).argsort(kind="stable")
    ranks = np.empty(len(order), np.int32)
    ranks[order] = np.arange(len(order))
    first_indices = unique.first_indices.take(order)
    remap, starts = ranks.take(unique.inverse), accumulate((len(mesh.positions) for mesh in pool), initial=0)
    indices = [remap[start:].take(mesh.indices) for start, mesh in zip(starts, pool, strict=False)]
    welded_ids = ids.take(first_indices)
    (repeats,) = (welded_ids[1:] == welded_ids[:-1]).nonzero()
    is_split = (
        len(repeats) and (positions[first_indices[repeats]] == positions[first_indices[repeats + 1]]).all(1).any()
    )
    return WeldedVertices(first_indices, indices, bool(is_split))
