"""The PLY reader's entry point: builds one shape from the vertex, face, tristrips and edge elements."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from grove3d.appearance.image import Image2D
from grove3d.core.attribute_types import MAX_MAGNITUDE, NDArray
from grove3d.formats.common.coincident_faces import find_opposed_triangles
from grove3d.formats.common.input_file import InputFile
from grove3d.formats.common.mesh_builder import (
    WHITE,
    IndexedAttribute,
    ShapePart,
    SmoothingOptions,
    build_indexed_mesh,
    build_shape,
    create_default_appearance,
    create_point_cloud_appearance,
    drop_unused_alpha,
    find_complete_elements,
    find_finite_vertices,
    normalize_colors,
    remove_lighting,
    split_by_culling,
)
from grove3d.formats.common.mesh_source import FaceProvenance, MeshSource, PlyColumn, PlyTable, build_face_provenance
from grove3d.formats.common.precision import cast_if_exact
from grove3d.formats.common.text_encoding import decode_file_name, normalize_encoding, parse_copyright
from grove3d.formats.ply.body import PlyBody
from grove3d.formats.ply.header import UNLIT_COMMENT, PlyHeader, read_header
from grove3d.formats.ply.names import ALPHAS, COLORS, NORMALS, POSITIONS, SPLAT_COLORS, TEXCOORDS, VERTEX_INDICES
from grove3d.geometry.indices import triangle_strips
from grove3d.geometry.normals import CREASE_ANGLE
from grove3d.geometry.polygons import triangulate_polygons
from grove3d.geometry.welding import find_unique_rows
from grove3d.scene.world import World

_CUSTOM_PREFIX = "extra "
_SPHERICAL_HARMONIC_0 = 0.28209479177387814


class _PlyFaces(NamedTuple):
    triangles: NDArray
    texcoords: IndexedAttribute | None = None
    colors: NDArray | None = None
    texture_indices: NDArray | None = None
    """Each triangle's index into the header's texture files."""
    provenance: FaceProvenance | None = None
    """None if all faces are triangles without unrecognised properties."""
    is_one_sided: NDArray | None = None


def _pop_list(table: PlyTable, *names: str) -> tuple[NDArray, NDArray] | None:
    for name in names:
        if name in table and (list_lengths := table[name].list_lengths) is not None:
            return table.pop(name).values, list_lengths
    return None


def _take_rows(table: PlyTable, mask: NDArray) -> PlyTable:
    row_indices = np.flatnonzero(mask)
    return {name: column.take_rows(row_indices) for name, column in table.items()}


def _copy_in_declared_type(column: PlyColumn) -> PlyColumn:
    """Return a copy that does not reference the file's bytes. ASCII values that exceed their type stay float64."""
    values = cast_if_exact(column.values, column.declared_dtype)
    if values is column.values and column.declared_dtype.kind == "f":
        values = values.astype(column.declared_dtype)
    return column._replace(values=values.copy() if values is column.values else values)


def convert_to_attribute(column: PlyColumn) -> NDArray:
    """Return the scalar `column` as a finite (N, 1) float array for `Geometry.attributes`, with 0 for NaN."""
    values = column.values.astype(np.result_type(column.values.dtype, np.float32))[:, None]
    values[~(abs(values) < MAX_MAGNITUDE)] = 0
    return values


class _ElementReader:
    """Removes the standard properties from `body.tables` as it decodes them, and records their types in `source`."""

    def __init__(self, input_file: InputFile, body: PlyBody) -> None:
        self._input_file, self._body = input_file, body
        self.source = MeshSource(0)
        self._is_finite: NDArray | None = None
        """A mask of the file's vertices that are retained, or None for all."""
        self.positions = self._read_positions()
        self.source.vertex_count, self.source.has_removed_vertices = len(self.positions), self._is_finite is not None

    def pop_scalars(self, element: str, name_sets: Sequence[str], dtype_key: str = "") -> PlyColumn | None:
        """Remove the first of `name_sets` whose scalars `element` all has, and return them as one (N, K) column."""
        table = self._body.tables.get(element, {})
        for names in map(str.split, name_sets):
            if all(name in table and table[name].list_lengths is None for name in names):
                columns = [table.pop(name) for name in names]
                if dtype_key:
                    self.source.dtypes[dtype_key] = columns[0].declared_dtype
                return PlyColumn(np.column_stack([column.values for column in columns]), columns[0].declared_dtype)
        return None

    def pop_colors(self, element: str) -> NDArray | None:
        if (rgb := self.pop_scalars(element, COLORS, f"{element} rgb")) is None:
            return None
        channels = []
        for values, declared_dtype, _ in filter(None, (rgb, self.pop_scalars(element, ALPHAS, f"{element} alpha"))):
            if declared_dtype.kind == "f":
                channels.append(normalize_colors(values, self._input_file.warn))
            else:
                max_value = 65535 if declared_dtype.itemsize == 2 and values.max(initial=0) > 255 else 255
                channels.append(values.astype(np.float32) / max_value)
        return drop_unused_alpha(np.nan_to_num(np.hstack(channels)).clip(0, 1))

    def _read_positions(self) -> NDArray:
        body = self._body
        if (column := self.pop_scalars("vertex", POSITIONS, "positions")) is None:
            raise body.make_error("vertex", 0, "vertices need the properties x, y and z")
        positions = column.values if column.values.shape[1] == 3 else np.pad(column.values, ((0, 0), (0, 1)))
        if not body.tables.keys() & {"face", "tristrips", "edge"} and not abs(positions).max() < MAX_MAGNITUDE:
            positions = np.where(abs(positions) < MAX_MAGNITUDE, positions, np.nan)  # a depth camera's FLT_MAX
        self._is_finite = find_finite_vertices(
            positions, lambda row, cause: body.make_error("vertex", row, cause), self._input_file.warn
        )
        if self._is_finite is None:
            return positions
        body.tables["vertex"] = _take_rows(body.tables["vertex"], self._is_finite)
        return positions.compress(self._is_finite, axis=0)

    def _resolve_indices(self, element: str, values: NDArray, list_lengths: NDArray, min_index: int = 0) -> NDArray:
        """Validate the vertex indices `values`, and return them as int32 rows of the file's vertex element."""
        vertex_count = len(self.positions if self._is_finite is None else self._is_finite)
        indices = values.astype(np.int32, copy=False)
        is_inexact = indices is not values and (indices != values).any()
        if is_inexact or indices.min(initial=0) < min_index or indices.max(initial=-1) >= vertex_count:
            invalid_index = ((indices != values) | (indices < min_index) | (indices >= vertex_count)).argmax()
            row = int(list_lengths.cumsum().searchsorted(invalid_index, "right"))
            raise self._body.make_error(
                element, row, f"there is no vertex {values[invalid_index]:.15g}; the file has {vertex_count}"
            )
        return indices

    def _select_rows(
        self, element: str, indices: NDArray, list_lengths: NDArray, min_length: int
    ) -> tuple[NDArray, NDArray]:
        """Remove the rows of `element` with a non-finite vertex or fewer than `min_length` vertices.

        Return the remaining `indices`, renumbered to rows of `positions`, and their `list_lengths`.
        """
        is_retained = list_lengths >= min_length
        if self._is_finite is not None:
            is_retained &= find_complete_elements(self._is_finite, indices, list_lengths)
            indices = (self._is_finite.cumsum(dtype=np.int32) - 1).take(indices)
        if is_retained.all():
            return indices, list_lengths
        if element in self._body.tables:
            self._body.tables[element] = _take_rows(self._body.tables[element], is_retained)
        return indices[is_retained.repeat(list_lengths)], list_lengths[is_retained]

    def read_polygons(self) -> _PlyFaces | None:
        body = self._body
        if "face" not in body.tables:
            return None
        if (index_lists := _pop_list(body.tables["face"], *VERTEX_INDICES)) is None:
            raise body.make_error("face", 0, "faces need the list vertex_indices")
        if index_lists[1].min() < 3:
            self._input_file.warn("faces of fewer than 3 vertices are skipped")
        vertices, list_lengths = self._select_rows(
            "face", self._resolve_indices("face", *index_lists), index_lists[1], 3
        )
        corners: NDArray | slice = slice(None)
        if has_polygons := list_lengths.max(initial=0) > 3:
            corners = triangulate_polygons(self.positions, vertices, list_lengths).ravel()
        texcoords, colors = self._pop_face_texcoords(list_lengths), self.pop_colors("face")
        texture_indices, triangle_counts = self.pop_scalars("face", ["texnumber"]), list_lengths - 2
        can_sides_differ = texcoords is not None or _has_varying_colors(colors)
        triangles = vertices[corners].reshape(-1, 3)
        return _PlyFaces(
            triangles,
            None if texcoords is None else IndexedAttribute(texcoords[0], texcoords[1][corners]),
            None if colors is None else colors.repeat(triangle_counts, axis=0),
            None if texture_indices is None else texture_indices.values[:, 0].astype(np.int64).repeat(triangle_counts),
            build_face_provenance(list_lengths, corners) if body.tables["face"] or has_polygons else None,
            find_opposed_triangles(self.positions, vertices, list_lengths, triangles) if can_sides_differ else None,
        )

    def _pop_face_texcoords(self, list_lengths: NDArray) -> tuple[NDArray, NDArray] | None:
        """Return the distinct texture coordinates, and an index into them or -1 for each vertex of each face."""
        if (texcoord_lists := _pop_list(self._body.tables["face"], "texcoord")) is None:
            return None
        has_texcoords = texcoord_lists[1] == 2 * list_lengths
        if (is_invalid := ~has_texcoords & (texcoord_lists[1] > 0)).any():
            raise self._body.make_error("face", int(is_invalid.argmax()), "texcoord needs two numbers for each vertex")
        rows = texcoord_lists[0].astype(np.float32).reshape(-1, 2)
        unique = find_unique_rows(rows)
        indices = np.full(list_lengths.sum(), -1, np.int32)
        indices[has_texcoords.repeat(list_lengths)] = unique.inverse
        return rows.take(unique.first_indices, axis=0), indices

    def read_strips(self) -> _PlyFaces:
        """Read Cyberware's `tristrips` element, in which -1 is the primitive restart index."""
        if (index_lists := _pop_list(self._body.tables.get("tristrips", {}), *VERTEX_INDICES)) is None:
            return _PlyFaces(np.empty((0, 3), np.int32))
        vertices = np.insert(self._resolve_indices("tristrips", *index_lists, -1), index_lists[1].cumsum(), -1)
        lengths = np.diff(np.flatnonzero(vertices < 0), prepend=-1) - 1
        triangles = triangle_strips(vertices[vertices >= 0], lengths.tolist())
        a, b, c = triangles.T
        triangles = triangles[(a != b) & (b != c) & (a != c)]
        return _PlyFaces(self._select_rows("", triangles.ravel(), np.full(len(triangles), 3), 3)[0].reshape(-1, 3))

    def read_edges(self, has_vertex_colors: bool) -> ShapePart | None:
        if (endpoints := self.pop_scalars("edge", ["vertex1 vertex2"])) is None:
            return None
        list_lengths = np.full(len(endpoints.values), 2)
        indices = self._resolve_indices("edge", endpoints.values.ravel(), list_lengths)
        lines, colors = self._select_rows("edge", indices, list_lengths, 2)[0], self.pop_colors("edge")
        appearance = create_default_appearance(2, WHITE if has_vertex_colors or colors is not None else None)
        return ShapePart(
            {"lines": lines, "face_colors": colors}, appearance, FaceProvenance(np.arange(len(lines) // 2))
        )

    def pop_attributes(self) -> dict[str, NDArray]:
        """Return the remaining scalar vertex properties as (N, 1) arrays, and move all remaining data to `source`."""
        tables = {
            element: {name: _copy_in_declared_type(column) for name, column in table.items()}
            for element, table in self._body.tables.items()
        }
        scalar_names = [name for name, column in tables["vertex"].items() if column.list_lengths is None]
        self.source.attributes = scalars = {name: tables["vertex"].pop(name) for name in scalar_names}
        self.source.extra_tables = {element: table for element, table in tables.items() if table}
        attributes = {name: convert_to_attribute(column) for name, column in scalars.items()}
        if names := [name for name, column in scalars.items() if not abs(column.values).max() < MAX_MAGNITUDE]:
            self._input_file.warn(f"values that are not finite become 0, except when saved as PLY: {', '.join(names)}")
        return attributes


def _has_varying_colors(colors: NDArray | None) -> bool:
    return colors is not None and bool((colors != colors[:1]).any())


def _compute_splat_colors(attributes: dict[str, NDArray]) -> NDArray | None:
    """Return the view-independent colours of Gaussian splats (Kerbl et al. 2023), or None for other `attributes`."""
    if not attributes.keys() >= set(SPLAT_COLORS):
        return None
    colors: NDArray = 0.5 + _SPHERICAL_HARMONIC_0 * np.hstack([attributes[name] for name in SPLAT_COLORS])
    return colors.clip(0, 1)


def _build_face_parts(faces: _PlyFaces, images: list[Image2D | None]) -> list[ShapePart]:
    """Group the triangles of `faces` by texture and cull mode."""
    if not len(faces.triangles):
        return []
    selections: dict[int, NDArray | slice] = {0: slice(None)}
    if faces.texture_indices is not None:
        texture_indices = faces.texture_indices.clip(-1, len(images))
        selections = {index: np.flatnonzero(texture_indices == index) for index in np.unique(texture_indices).tolist()}
    parts = []
    for texture_index, texture_selection in selections.items():
        image = images[texture_index] if 0 <= texture_index < len(images) else None
        for selection, cull in split_by_culling(texture_selection, faces.is_one_sided):
            colors = None if faces.colors is None else faces.colors[selection]
            primitives = {"triangles": faces.triangles[selection], "face_colors": colors}
            appearance = create_default_appearance(3, WHITE if image else None, texture=image, cull=cull)
            parts.append(ShapePart(primitives, appearance, faces.provenance and faces.provenance.select(selection)))
    return parts


@np.errstate(invalid="ignore", over="ignore")  # arbitrary bytes are read as floats, and validated afterwards
def read(input_file: InputFile, *, crease_angle: float | None = None) -> World:
    data = normalize_encoding(input_file.data)
    header = read_header(input_file, data)
    texture_names = list(map(decode_file_name, header.textures))
    for name in texture_names:
        input_file.declare_reference(name)
    body = PlyBody(input_file, data, header)
    if "vertex" not in body.tables:
        if "face" in body.tables:
            raise body.make_error("face", 0, "the file has faces but no vertices")
        return _create_world(header)
    reader = _ElementReader(input_file, body)
    reader.source.comments = [
        line for line in header.comments if line != UNLIT_COMMENT and not parse_copyright("comment", [line])
    ]
    faces = reader.read_polygons() or reader.read_strips()
    normals, texcoords = reader.pop_scalars("vertex", NORMALS), reader.pop_scalars("vertex", TEXCOORDS)
    colors = reader.pop_colors("vertex")
    edges = reader.read_edges(colors is not None)
    attributes = reader.pop_attributes()
    colors = _compute_splat_colors(attributes) if colors is None else colors
    mesh_texcoords = faces.texcoords or (None if texcoords is None else IndexedAttribute(texcoords.values))
    images = list(map(input_file.load_image, texture_names)) if mesh_texcoords else []

    if not header.is_literal:  # MeshLab adds a uniform colour to vertices or faces that are coloured otherwise
        if not _has_varying_colors(faces.colors) and (any(images) or _has_varying_colors(colors)):
            faces = faces._replace(colors=None)
        if (any(images) or _has_varying_colors(faces.colors)) and not _has_varying_colors(colors):
            colors = None
    mesh = build_indexed_mesh(
        reader.positions,
        faces.triangles,
        SmoothingOptions(CREASE_ANGLE if crease_angle is None else crease_angle),
        normals=IndexedAttribute(normals.values) if normals is not None and normals.values.any() else None,
        texcoords=mesh_texcoords,
        is_one_sided=faces.is_one_sided,
        per_vertex={"colors": colors, **{_CUSTOM_PREFIX + name: values for name, values in attributes.items()}},
    )
    attributes = {name: mesh.arrays.pop(_CUSTOM_PREFIX + name) for name in attributes}
    faces = faces._replace(
        triangles=mesh.triangles, provenance=faces.provenance and faces.provenance.rewind(mesh.is_rewound)
    )
    parts = _build_face_parts(faces, images) + ([edges] if edges else [])
    parts = parts or [ShapePart({}, create_point_cloud_appearance(colors is not None, "normals" in mesh.arrays))]
    world = _create_world(header).add(build_shape("", mesh, reader.source, parts, attributes=attributes))
    has_color_arrays = colors is not None or faces.colors is not None
    return remove_lighting(world, has_color_arrays) if UNLIT_COMMENT in header.comments else world


def _create_world(header: PlyHeader) -> World:
    notice = parse_copyright("comment", header.comments)
    return World(copyright=notice) if notice else World()
