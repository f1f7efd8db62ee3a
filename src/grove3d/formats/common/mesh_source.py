"""Provenance of loaded meshes: what a file held that a Geometry cannot, so that saving can restore it.

Readers duplicate vertices at hard edges and texture seams, triangulate polygons, and convert properties to floats.
These records are cached on the loaded objects, and expire when an edit invalidates them.
"""

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np

from grove3d.core.attribute_types import NDArray
from grove3d.core.derived_cache import CacheKey, get_or_build
from grove3d.formats.common.export_warnings import ExportWarnings
from grove3d.geometry.geometry import Geometry, Primitives
from grove3d.scene.node import Node
from grove3d.scene.shape import Shape3D


class PlyColumn(NamedTuple):
    """One PLY property of all rows.

    For a list property, `values` concatenates the lists and `list_lengths` has their lengths.
    """

    values: NDArray
    declared_dtype: np.dtype[Any]
    """The type in the header. `values` is float64 for an ASCII file."""
    list_lengths: NDArray | None = None

    def take_rows(self, row_indices: NDArray) -> "PlyColumn":
        if self.list_lengths is None:
            return self._replace(values=self.values.take(row_indices, axis=0))
        lengths = self.list_lengths.take(row_indices)
        shifts = self.list_lengths.cumsum().take(row_indices) - lengths.cumsum()
        values = self.values.take(shifts.repeat(lengths) + np.arange(lengths.sum()))
        return self._replace(values=values, list_lengths=lengths)


PlyTable = dict[str, PlyColumn]
"""The properties of one PLY element, by name."""


@dataclass(eq=False)
class MeshSource:
    """One vertex list of a file. The shapes that index it share this object. Fields from `dtypes` on are PLY's."""

    vertex_count: int
    has_dropped_vertices: bool = False
    """Whether the file has unused vertices that are in none of its shapes."""
    dtypes: dict[str, np.dtype[Any]] = field(default_factory=dict)
    """The declared types of "positions", and of each element's colours, such as "vertex rgb" and "face alpha"."""
    attributes: PlyTable = field(default_factory=dict)
    """The original values of `Geometry.attributes`."""
    extra_tables: dict[str, PlyTable] = field(default_factory=dict)
    """By element, the properties that the scene does not represent."""
    comments: list[bytes] = field(default_factory=list)
    has_removed_vertices: bool = False
    """Whether non-finite vertices were removed, which renumbers the others."""

    def describe_extra_table(self, element: str) -> str:
        """Return the name in export warnings of `extra_tables[element]`."""
        return f"PLY {element} properties ({', '.join(self.extra_tables[element])})"


class NormalOrigin(Enum):
    EXPLICIT = auto()
    """Read from the file, or assigned later."""
    DEFAULT = auto()
    """Computed with the default crease angle, so that the next reader can compute them again."""
    SMOOTHING = auto()
    """Computed from smoothing groups or a custom crease angle."""


class VertexProvenance(NamedTuple):
    source: MeshSource
    source_indices: NDArray
    """Each vertex's index in `source`."""


class FaceProvenance(NamedTuple):
    """The polygons or PLY edges from which triangles or lines were made."""

    rows: NDArray
    """Each primitive's index among the file's faces or edges, in ascending order."""
    corners: NDArray | None = None
    """(M, 3) indices into the file's concatenated face vertex lists, or None if all faces are triangles."""

    def select(self, selection: NDArray | slice) -> "FaceProvenance":
        return FaceProvenance(self.rows[selection], None if self.corners is None else self.corners[selection])

    def rewind(self, mask: NDArray) -> "FaceProvenance":
        """Return the provenance after the vertex order of the triangles in `mask` is reversed."""
        if self.corners is None or not mask.any():
            return self
        return self._replace(corners=np.where(mask[:, None], self.corners[:, ::-1], self.corners))


def build_face_provenance(vertex_counts: NDArray, corners: NDArray | slice) -> FaceProvenance:
    """Return the provenance of faces with `vertex_counts`, triangulated to `corners`, a slice if none was split."""
    rows = np.arange(len(vertex_counts), dtype=np.int32).repeat(vertex_counts - 2)
    return FaceProvenance(rows, None if isinstance(corners, slice) else corners.reshape(-1, 3))


_VERTEX_PROVENANCE = CacheKey[VertexProvenance | None]()
_NORMAL_ORIGIN = CacheKey[NormalOrigin]()
_FACE_PROVENANCE = CacheKey[FaceProvenance | None]()


def set_provenance(geometry: Geometry, provenance: VertexProvenance, normal_origin: NormalOrigin) -> None:
    """Record the `provenance` and `normal_origin` of the newly created `geometry`."""
    get_or_build(geometry, _VERTEX_PROVENANCE, (len(geometry.positions), geometry.triangles), lambda: provenance)
    get_or_build(geometry, _NORMAL_ORIGIN, (geometry.positions, geometry.normals), lambda: normal_origin)


def get_provenance(geometry: Geometry) -> VertexProvenance | None:
    """Return the recorded provenance of `geometry`, or None if it has none or its topology has changed."""
    return get_or_build(geometry, _VERTEX_PROVENANCE, (len(geometry.positions), geometry.triangles), lambda: None)


def get_normal_origin(geometry: Geometry) -> NormalOrigin:
    return get_or_build(geometry, _NORMAL_ORIGIN, (geometry.positions, geometry.normals), lambda: NormalOrigin.EXPLICIT)


def set_face_provenance(primitives: Primitives, provenance: FaceProvenance) -> None:
    """Record the `provenance` of the newly created `primitives`."""
    get_or_build(primitives, _FACE_PROVENANCE, (primitives.triangles, primitives.lines), lambda: provenance)


def get_face_provenance(primitives: Primitives) -> FaceProvenance | None:
    return get_or_build(primitives, _FACE_PROVENANCE, (primitives.triangles, primitives.lines), lambda: None)


def report_source_data(root: Node, export_warnings: ExportWarnings, keeps_ply_properties: bool = False) -> None:
    """Add to `export_warnings` the data that the files of the shapes below `root` hold, and the scene does not."""
    for node in root.walk():
        if isinstance(node, Shape3D) and node.geometry is not None and (provenance := get_provenance(node.geometry)):
            if provenance.source.has_dropped_vertices:
                export_warnings.add("the unused vertices of an OBJ file with several objects")
            for element in () if keeps_ply_properties else provenance.source.extra_tables:
                export_warnings.add(provenance.source.describe_extra_table(element))
