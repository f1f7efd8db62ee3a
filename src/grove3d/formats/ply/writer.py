"""Writer for Stanford PLY. It flattens the scene into one mesh, and restores what a loaded PLY file held besides."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from grove3d.appearance.image import Image2D
from grove3d.core import limits
from grove3d.core.attribute_types import NDArray
from grove3d.formats.common.flat_mesh import (
    FlatMesh,
    Polygons,
    check_unlit,
    concatenate_rows,
    group_by_pool,
    weld_vertices,
)
from grove3d.formats.common.flattening import flatten_scene
from grove3d.formats.common.gltf_metadata import collect_copyright
from grove3d.formats.common.mesh_builder import is_default_color
from grove3d.formats.common.mesh_source import MeshSource, PlyColumn, PlyTable
from grove3d.formats.common.output_file import OutputFile
from grove3d.formats.common.precision import can_use_float32, cast_if_exact, quantize_colors
from grove3d.formats.common.text_encoding import format_copyright
from grove3d.formats.common.vertex_normals import needs_normals
from grove3d.formats.ply.encoding import count_rows, encode_rows, format_declaration
from grove3d.formats.ply.header import MAX_HEADER_LINES, SIGNATURE, UNLIT_COMMENT
from grove3d.formats.ply.names import STANDARD_PROPERTY_SETS
from grove3d.formats.ply.reader import convert_to_attribute
from grove3d.scene.node import Node

_RESERVED_NAMES = {"x", "y", "z", "nx", "ny", "nz", "s", "t", "red", "green", "blue", "alpha"}
"""Names that custom attributes cannot have. They also cannot form one of `STANDARD_PROPERTY_SETS` together."""

_VERTEX_COUNTS = {"face": 3, "edge": 2}


def write(root: Node, output_file: OutputFile, *, text: bool = False) -> None:
    meshes = flatten_scene(root, output_file)
    images = list(dict.fromkeys(mesh.texture.image for mesh in meshes if mesh.texture))
    output_file.add_if(
        {
            "textures in a file object": images and output_file.path is None,
            "points together with faces or lines": len({mesh.vertices_per_primitive == 1 for mesh in meshes}) > 1,
            "Texture2D.wrap": any(mesh.texture and set(mesh.texture.wrap) != {"repeat"} for mesh in meshes),
            "a texture's tint": any(mesh.texture and min(mesh.color) < 1 for mesh in meshes),
        }
    )
    images = images if output_file.path else []
    elements = {"vertex": _split_columns("x y z", np.empty((0, 3), np.float32))}
    if meshes:
        elements = _ElementBuilder(meshes, images, text, output_file).build_elements()

    comments = [comment for source in _list_sources(meshes) for comment in source.comments]
    comments += [UNLIT_COMMENT] * check_unlit(meshes, True, output_file)
    header = ["ply", f"format {'ascii' if text else 'binary_little_endian'} 1.0", SIGNATURE]
    header += format_copyright("comment", collect_copyright(root))
    header += [comment.decode(errors="surrogateescape") for comment in comments]
    header += [f"comment TextureFile {output_file.write_image(image)}" for image in images]
    for name, table in elements.items():
        limits.check(f"the number of {name} rows", count_rows(table), limits.FILE_ELEMENTS)
        header += format_declaration(name, table)
    limits.check("the number of lines in the header", len(header), MAX_HEADER_LINES)
    output_file.stream.write("\n".join([*header, "end_header", ""]).encode(errors="surrogateescape"))
    for table in elements.values():
        output_file.stream.writelines(encode_rows(table, text))


def _list_sources(meshes: list[FlatMesh]) -> list[MeshSource]:
    return list(dict.fromkeys(mesh.source for mesh in meshes if mesh.source))


def _split_columns(names: str, array: NDArray) -> PlyTable:
    """Return the columns of `array` as scalar properties with the space-separated `names`."""
    return {name: PlyColumn(values, array.dtype) for name, values in zip(names.split(), array.T, strict=True)}


def _fill_if_missing(array: NDArray | None, row_count: int, default: Sequence[float]) -> NDArray:
    return np.broadcast_to(np.array(default, np.float32), (row_count, len(default))) if array is None else array


def _get_normals(mesh: FlatMesh) -> NDArray:
    return _fill_if_missing(mesh.normals, len(mesh.positions), (0, 0, 0)).astype(np.float32)


def _get_texcoords(mesh: FlatMesh) -> NDArray:
    return _fill_if_missing(mesh.texcoords, len(mesh.positions), (0, 0))


def _get_colors(mesh: FlatMesh) -> NDArray:
    return _fill_if_missing(mesh.colors, len(mesh.positions), mesh.color)


def _get_attribute(name: str, mesh: FlatMesh) -> NDArray:
    return mesh.attributes[name]


def _has_default_color(mesh: FlatMesh) -> bool:
    is_uniform = mesh.colors is None and mesh.face_colors is None
    return is_uniform and (mesh.texture is not None or is_default_color(mesh.color, mesh.vertices_per_primitive))


def _should_use_face_colors(meshes: list[FlatMesh]) -> bool:
    """Return whether face colours can hold all colours of `meshes`, and vertex colours would split vertices."""
    if any(mesh.colors is not None or mesh.vertices_per_primitive == 1 for mesh in meshes):
        return False
    return any(mesh.face_colors is not None for mesh in meshes) or any(
        len({mesh.color for mesh in pool}) > 1 for pool in group_by_pool(meshes)
    )


def _restore_polygons(meshes: list[FlatMesh], text: bool, output_file: OutputFile) -> dict[FlatMesh, Polygons]:
    """Return the original polygons if `text` is true, or they are of one size or from a PLY file; else triangles.

    Some readers, such as trimesh's, reject a binary file whose faces vary in size.
    """
    polygons = {mesh: mesh.restore_polygons() for mesh in meshes}
    vertex_counts = [polygons[mesh].vertex_counts for mesh in meshes if mesh.vertices_per_primitive == 3]
    is_from_ply = all(mesh.source and mesh.source.dtypes for mesh in meshes)
    if text or is_from_ply or not vertex_counts or not np.ptp(np.concatenate(vertex_counts)):
        return polygons
    output_file.add("polygons of mixed sizes in binary (they are triangulated; text keeps them)")
    return {mesh: mesh.list_primitives() for mesh in meshes}


def _list_writable_attributes(meshes: list[FlatMesh], output_file: OutputFile) -> list[str]:
    """Return the names of the scalar attributes that all `meshes` have, and report the others to `output_file`."""
    names = dict.fromkeys(name for mesh in meshes for name in mesh.attributes)
    lowercase_names = {name.lower() for name in names}
    reserved = _RESERVED_NAMES.union(
        *(name_set for name_set in STANDARD_PROPERTY_SETS if len(name_set) > 1 and lowercase_names.issuperset(name_set))
    )
    writable_names = [
        name
        for name in names
        if re.fullmatch(r"\S+", name)
        and name.isprintable()
        and name.lower() not in reserved
        and all(name in mesh.attributes and mesh.attributes[name].shape[1] == 1 for mesh in meshes)
    ]
    output_file.add_if({"Geometry.attributes": len(writable_names) < len(names)})
    return writable_names


class _ElementBuilder:
    """Welds the vertices of `meshes`, and builds the PLY elements."""

    def __init__(self, meshes: list[FlatMesh], images: list[Image2D], text: bool, output_file: OutputFile) -> None:
        self._images, self._output_file = images, output_file
        self._source = meshes[0].source if all(mesh.source is meshes[0].source for mesh in meshes) else None
        """The source of all meshes, or None if they have none or several."""
        self._dtypes = self._source.dtypes if self._source else {}
        self._uses_face_colors = _should_use_face_colors(meshes)
        meshes = [mesh if self._uses_face_colors else mesh.convert_face_colors() for mesh in meshes]
        meshes = [mesh.compact() if mesh.vertices_per_primitive == 1 else mesh for mesh in meshes]
        self._has_normals = any(needs_normals(pool, output_file) for pool in group_by_pool(meshes))
        self._meshes = [mesh.ensure_normals() if self._has_normals else replace(mesh, normals=None) for mesh in meshes]
        self._pools, self._polygons = group_by_pool(self._meshes), _restore_polygons(self._meshes, text, output_file)

        has_texcoords = any(mesh.texcoords is not None for mesh in meshes)
        self._has_texture_seams = has_texcoords and any(
            pool[0].source and weld_vertices(pool, _get_texcoords).is_split for pool in self._pools
        )
        self._has_vertex_texcoords = has_texcoords and not self._has_texture_seams
        self._has_vertex_colors = not self._uses_face_colors and not all(map(_has_default_color, meshes))
        self._attribute_names = _list_writable_attributes(meshes, output_file)
        self._weld_pools()

    def _weld_pools(self) -> None:
        get_columns: list[Callable[[FlatMesh], NDArray]] = [
            *[_get_normals] * self._has_normals,
            *[_get_texcoords] * self._has_vertex_texcoords,
            *[_get_colors] * self._has_vertex_colors,
            *(partial(_get_attribute, name) for name in self._attribute_names),
        ]
        self._welded = [weld_vertices(pool, *get_columns) for pool in self._pools]
        self._indices: dict[FlatMesh, NDArray] = {}
        vertex_count = 0
        for pool, welded in zip(self._pools, self._welded, strict=True):
            is_opened = pool[0].source and welded.is_split
            self._output_file.add_if({"shared vertices where normals or colours differ": is_opened})
            for mesh, indices in zip(pool, welded.indices, strict=True):
                self._indices[mesh] = indices + vertex_count if vertex_count else indices
            vertex_count += len(welded.first_indices)
        self._vertex_ids = self._gather_vertices(lambda mesh: mesh.vertex_ids)

    def _gather_vertices(self, get_column: Callable[[FlatMesh], NDArray]) -> NDArray:
        pairs = zip(self._pools, self._welded, strict=True)
        return concatenate_rows([welded.gather(list(map(get_column, pool))) for pool, welded in pairs])

    def build_elements(self) -> dict[str, PlyTable]:
        elements = {"vertex": self._build_vertex_table()}
        for element, vertex_count in _VERTEX_COUNTS.items():
            if meshes := [mesh for mesh in self._meshes if mesh.vertices_per_primitive == vertex_count]:
                elements[element] = self._build_primitive_table(element, meshes)
        for source in _list_sources(self._meshes):
            for element, table in source.extra_tables.items():
                extra_table = self._select_extra_rows(element, table, element in elements) if self._source else None
                if extra_table is None or extra_table.keys() & elements.get(element, {}).keys():
                    self._output_file.add(source.describe_extra_table(element))
                else:
                    elements.setdefault(element, {}).update(extra_table)
        return elements

    def _select_extra_rows(self, element: str, table: PlyTable, is_in_scene: bool) -> PlyTable | None:
        """Return the rows of the source's `table` to write, or None if edits have invalidated them."""
        assert self._source is not None
        if element == "vertex":
            row_indices = self._vertex_ids % self._source.vertex_count
        elif is_in_scene:
            meshes = [mesh for mesh in self._meshes if mesh.vertices_per_primitive == _VERTEX_COUNTS[element]]
            row_arrays = [
                mesh.face_provenance.rows[self._polygons[mesh].first_primitives]
                for mesh in meshes
                if mesh.face_provenance
            ]
            if len(row_arrays) < len(meshes):
                return None
            row_indices = np.concatenate(row_arrays)
        else:  # an unrecognised element may hold vertex indices
            is_renumbered = not np.array_equal(self._vertex_ids, np.arange(self._source.vertex_count))
            return None if is_renumbered or self._source.has_removed_vertices or element == "face" else table
        return {name: column.take_rows(row_indices) for name, column in table.items()}

    def _build_vertex_table(self) -> PlyTable:
        positions = self._gather_vertices(lambda mesh: mesh.positions)
        declared_dtype = self._dtypes.get("positions", np.dtype(np.float32))
        if declared_dtype.kind != "f" or declared_dtype == np.float64:
            positions = cast_if_exact(positions, declared_dtype)
        elif all(can_use_float32(mesh.positions) for mesh in self._meshes):
            positions = positions.astype(np.float32)
        table = _split_columns("x y z", positions)
        if self._has_normals:
            table |= _split_columns("nx ny nz", self._gather_vertices(_get_normals))
        if self._has_vertex_texcoords:
            table |= _split_columns("s t", self._gather_vertices(_get_texcoords))
        if self._has_vertex_colors:
            table |= self._encode_colors("vertex", self._gather_vertices(_get_colors))
        for name in self._attribute_names:
            values = self._gather_vertices(partial(_get_attribute, name))
            if self._source is not None and name in self._source.attributes:
                original = self._source.attributes[name].take_rows(self._vertex_ids % self._source.vertex_count)
                is_unchanged = np.array_equal(convert_to_attribute(original), values)
                values = original.values[:, None] if is_unchanged else cast_if_exact(values, original.declared_dtype)
            table |= _split_columns(name, values)
        return table

    def _encode_colors(self, element: str, colors: NDArray) -> PlyTable:
        """Return the RGBA `colors` in the source's type, by default uchar. Alpha is omitted if the source had none."""
        dtype = self._dtypes.get(f"{element} rgb", np.dtype(np.uint8))
        if dtype.kind == "f":
            encoded = colors.astype(dtype)
        elif dtype == np.uint16 and colors[:, :3].max() > 1 / 255:  # a reader takes lower values for 8-bit ones
            encoded = np.rint(colors * 65535).astype(np.uint16)
        else:
            encoded = quantize_colors(colors)
        table = _split_columns("red green blue alpha", encoded)
        if f"{element} rgb" in self._dtypes and f"{element} alpha" not in self._dtypes and colors[:, 3].min() == 1:
            del table["alpha"]
        return table

    def _build_primitive_table(self, element: str, meshes: list[FlatMesh]) -> PlyTable:
        indices = concatenate_rows([self._indices[mesh].ravel()[self._polygons[mesh].corners] for mesh in meshes])
        if element == "edge":
            table = _split_columns("vertex1 vertex2", indices.reshape(-1, 2))
        else:
            vertex_counts = np.concatenate([self._polygons[mesh].vertex_counts for mesh in meshes])
            table = {"vertex_indices": PlyColumn(indices, indices.dtype, vertex_counts)}
            table |= self._build_texture_columns(meshes, vertex_counts)
        if self._uses_face_colors and not all(map(_has_default_color, meshes)):
            colors = [
                _fill_if_missing(mesh.face_colors, len(mesh.indices), mesh.color)[self._polygons[mesh].first_primitives]
                for mesh in meshes
            ]
            table |= self._encode_colors(element, np.concatenate(colors))
        return table

    def _build_texture_columns(self, meshes: list[FlatMesh], vertex_counts: NDArray) -> PlyTable:
        """Return per-face texture coordinates, which split no vertices and are the only ones that MeshLab reads."""
        images, table = self._images, {}
        if images or self._has_texture_seams:
            texcoords = [_get_texcoords(mesh)[mesh.indices.ravel()[self._polygons[mesh].corners]] for mesh in meshes]
            table["texcoord"] = PlyColumn(np.concatenate(texcoords).ravel(), np.dtype(np.float32), 2 * vertex_counts)
        texture_indices = [images.index(mesh.texture.image) if mesh.texture else -1 for mesh in meshes if images]
        if any(texture_indices):
            face_counts = [len(self._polygons[mesh].vertex_counts) for mesh in meshes]
            table |= _split_columns("texnumber", np.array(texture_indices, np.int32).repeat(face_counts)[:, None])
        return table
