"""STL reader and writer, binary and ASCII, with the VisCAM and Materialise Magics colour conventions."""

import re
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from grove3d.core import limits
from grove3d.core.attribute_types import NDArray
from grove3d.core.errors import FormatError
from grove3d.formats.common.coincident_faces import find_opposed_triangles
from grove3d.formats.common.flat_appearance import FormatFeatures
from grove3d.formats.common.flat_mesh import FlatMesh, check_unlit
from grove3d.formats.common.flattening import flatten_scene
from grove3d.formats.common.input_file import InputFile
from grove3d.formats.common.line_parser import ParsedLines
from grove3d.formats.common.mesh_builder import (
    DEFAULT_SURFACE_COLOR,
    ShapePart,
    SmoothingOptions,
    build_indexed_mesh,
    build_shape,
    create_default_appearance,
    find_finite_vertices,
    is_default_color,
    remove_lighting,
    split_by_culling,
)
from grove3d.formats.common.mesh_source import MeshSource, NormalOrigin
from grove3d.formats.common.output_file import OutputFile
from grove3d.formats.common.precision import can_use_float32
from grove3d.formats.common.text_encoding import (
    decode_text,
    format_rows,
    format_token,
    get_number_format,
    normalize_encoding,
    sanitize_name,
)
from grove3d.formats.registry import is_binary_stl
from grove3d.geometry.normals import compute_corner_cosines, compute_face_normals
from grove3d.geometry.welding import find_unique_rows
from grove3d.scene.node import Node
from grove3d.scene.shape import Shape3D
from grove3d.scene.world import World

_TITLE_BYTES, _HEADER_BYTES = 80, 84
_FACET_DTYPE = np.dtype([("normal", "<f4", 3), ("positions", "<f4", (3, 3)), ("color", "<u2")])
_TITLE, _UNLIT_TITLE = b"Binary STL from Grove3D", b"Binary STL from Grove3D, unlit"
_COLOR_FLAG = 0x8000
_MESHLAB_TITLE = b"COLOR=\x7f\x7f\x7f MATERIAL=\x7f\x7f\x7f "
_VISCAM_SHIFTS, _MAGICS_SHIFTS = np.array([10, 5, 0], np.uint16), np.array([0, 5, 10], np.uint16)
"""Bit offsets of the 5-bit red, green and blue fields."""


_MAX_BINARY_ERROR = 1e-4
"""The float32 rounding error, as a fraction of a mesh's extent, above which text is written by default."""
_SAMPLED_TRIANGLE_COUNT = 4096
"""This many triangles are tested for smooth normals first, which usually avoids testing the rest."""

_KEYWORDS = (b"solid", b"facet", b"outer", b"vertex", b"endloop", b"endfacet", b"endsolid", b"end", b"color")
_FACET_TEMPLATE = "facet normal %.7g %.7g %.7g\n  outer loop\n" + "    vertex%s\n" * 3 + "  endloop\nendfacet\n"


def read(input_file: InputFile, *, crease_angle: float | None = None) -> World:
    """Read an STL file. Faces are flat unless `crease_angle` is set. Stored normals, often wrong, are ignored."""
    smoothing = None if crease_angle is None else SmoothingOptions(crease_angle, weld=False)
    if not is_binary_stl(input_file.data):
        text = normalize_encoding(input_file.data)
        if b"\0" not in text[: 2 * _HEADER_BYTES].rstrip(b"\0") and re.match(rb"(?i)\s*(solid|facet|#)", text):
            return _read_text(input_file, text, smoothing)
    return _read_binary(input_file, smoothing)


def _build_shape(
    name: str,
    positions: NDArray,
    smoothing: SmoothingOptions | None,
    color: tuple[float, ...] | None = None,
    face_colors: NDArray | None = None,
) -> Shape3D:
    """Weld the (3 * triangle count, 3) `positions` into an indexed Shape3D."""
    unique = find_unique_rows(positions)
    positions, triangles = positions.take(unique.first_indices, axis=0), unique.inverse.reshape(-1, 3)
    mesh = build_indexed_mesh(positions, triangles, smoothing, per_vertex={})
    is_one_sided = (
        None
        if face_colors is None
        else find_opposed_triangles(positions, unique.inverse, np.full(len(triangles), 3), triangles)
    )
    parts = [
        ShapePart(
            {
                "triangles": mesh.triangles[selection],
                "face_colors": None if face_colors is None else face_colors[selection],
            },
            create_default_appearance(3, color, cull=cull),
        )
        for selection, cull in split_by_culling(slice(None), is_one_sided)
    ]
    return build_shape(name, mesh, MeshSource(len(positions)), parts)


def _find_finite_facets(
    input_file: InputFile, positions: NDArray, make_error: Callable[[int, str], FormatError]
) -> NDArray | None:
    """Return a mask of the facets with finite (3 * facet count, 3) `positions`, or None if that is all of them."""
    if (is_finite := find_finite_vertices(positions, make_error, input_file.warn)) is None:
        return None
    is_facet_finite: NDArray = np.asarray(is_finite.reshape(-1, 3).all(axis=1))
    if not is_facet_finite.any():
        raise make_error(int(is_finite.argmin()), "no triangle is finite")
    return is_facet_finite


def _read_binary(input_file: InputFile, smoothing: SmoothingOptions | None) -> World:
    data = input_file.data
    if len(data) < _HEADER_BYTES:
        raise input_file.make_error(f"byte {len(data)}", "the file ends inside the header")
    triangle_count = int.from_bytes(data[_TITLE_BYTES:_HEADER_BYTES], "little")
    capacity, trailing_bytes = divmod(len(data) - _HEADER_BYTES, _FACET_DTYPE.itemsize)
    if triangle_count > capacity:
        raise input_file.make_error(
            f"byte {len(data)}", f"the file ends after {capacity:,} of {triangle_count:,} triangles"
        )
    if not triangle_count and not trailing_bytes:  # a streaming exporter may leave the count at 0
        triangle_count = capacity
    if triangle_count < capacity:
        trailing_bytes = len(data) - _HEADER_BYTES - triangle_count * _FACET_DTYPE.itemsize
        input_file.warn(f"{trailing_bytes:,} bytes after the last triangle are left out")
    if not triangle_count:
        return World()
    facets = np.frombuffer(data, _FACET_DTYPE, triangle_count, _HEADER_BYTES)
    positions, attribute_words = facets["positions"].reshape(-1, 3), facets["color"].copy()

    def make_error(vertex_index: int, cause: str) -> FormatError:
        return input_file.make_error(f"byte {_HEADER_BYTES + vertex_index // 3 * _FACET_DTYPE.itemsize}", cause)

    if (is_finite := _find_finite_facets(input_file, positions, make_error)) is not None:
        positions, attribute_words = positions[is_finite.repeat(3)], attribute_words[is_finite]
    color, face_colors = _decode_colors(data[:_TITLE_BYTES], attribute_words)
    world = World(_build_shape("", positions, smoothing, color, face_colors))
    return remove_lighting(world, face_colors is not None) if data.startswith(_UNLIT_TITLE) else world


def _decode_colors(title: bytes, attribute_words: NDArray) -> tuple[tuple[float, ...] | None, NDArray | None]:
    """Return the solid's colour and the per-face colours. Either may be None.

    VisCAM sets bit 15 of a face's attribute word if the face has a colour. Magics stores the solid's colour in `title`,
    and clears the bit for such a face. MeshLab writes the title and channel order of Magics, but sets the bit.
    """
    color, shifts, has_color = None, _VISCAM_SHIFTS, attribute_words >= _COLOR_FLAG
    if color_match := re.search(rb"(?s)COLOR=(...).", title):
        color, shifts = tuple(channel / 255 for channel in color_match[1]), _MAGICS_SHIFTS
        if not (title.startswith(_MESHLAB_TITLE) or (has_color.all() and np.ptp(attribute_words))):
            has_color = ~has_color & attribute_words.any()
    if not has_color.any():
        return color, None
    if has_color.all() and attribute_words.min() == attribute_words.max():
        return tuple(((attribute_words[0] >> shifts & 31) / 31).tolist()), None
    return color, np.where(
        has_color[:, None], (attribute_words[:, None] >> shifts & 31) / 31, color or DEFAULT_SURFACE_COLOR[:3]
    )


def _read_text(input_file: InputFile, text: bytes, smoothing: SmoothingOptions | None) -> World:
    lines = ParsedLines(input_file, text)
    lines_by_keyword = {keyword: lines.find_keyword(keyword) for keyword in _KEYWORDS}
    solid_lines, facet_lines, vertex_lines = (
        lines_by_keyword[b"solid"],
        lines_by_keyword[b"facet"],
        lines_by_keyword[b"vertex"],
    )
    limits.check("the number of solids", len(solid_lines), limits.FILE_NODES)
    for line_index in lines.find_remaining(lines_by_keyword.values()).tolist():
        if not (keyword := lines.split_statement(line_index)[0]).startswith((b"solid", b"endsolid")):
            raise lines.make_error(line_index, f"{format_token(keyword)} is not an STL keyword")
    positions = lines.build_table(vertex_lines, 3, 3)
    first_vertices = vertex_lines.searchsorted(facet_lines)
    if len(vertex_lines) and (not len(facet_lines) or first_vertices[0]):
        raise lines.make_error(vertex_lines[0], "a vertex statement is outside any facet")
    if (is_invalid := (vertex_counts := np.diff(first_vertices, append=len(vertex_lines))) != 3).any():
        raise lines.make_error(
            facet_lines[is_invalid.argmax()], f"a facet needs 3 vertices, not {vertex_counts[is_invalid.argmax()]}"
        )
    if len(lines_by_keyword[b"endfacet"]) + len(lines_by_keyword[b"end"]) < len(facet_lines):
        raise lines.make_error(facet_lines[-1], "the file ends inside a facet, or an endfacet is missing")
    if not len(facet_lines) and re.search(rb"(?i)\svertex\s", text):
        raise input_file.make_error("line 1", "each STL statement must be on a separate line")
    if not re.search(rb"(?i)end ?solid", text[max(len(text) - 4096, 0) :]):
        input_file.warn("endsolid is missing, so the file may be truncated")
    names = ["", *(decode_text(lines.split_statement(line_index)[1]) for line_index in solid_lines.tolist())]
    is_finite = _find_finite_facets(
        input_file, positions, lambda vertex_index, cause: lines.make_error(vertex_lines[vertex_index], cause)
    )
    if is_finite is not None:
        positions, vertex_lines = positions[is_finite.repeat(3)], vertex_lines[is_finite.repeat(3)]
    solids = np.split(positions, vertex_lines.searchsorted(solid_lines) // 3 * 3)
    return World(
        *(_build_shape(name, solid, smoothing) for name, solid in zip(names, solids, strict=True) if len(solid))
    )


def write(root: Node, output_file: OutputFile, *, text: bool | None = None) -> None:
    """Write binary STL unless `text` is true, or is None and float32 would visibly deform a mesh."""
    meshes = flatten_scene(root, output_file, FormatFeatures(names=["shape"] if text else []))
    output_file.add_if({"lines and points": any(mesh.vertices_per_primitive < 3 for mesh in meshes)})
    meshes = [mesh for mesh in meshes if mesh.vertices_per_primitive == 3]
    if text is None:
        text = not all(can_use_float32(mesh.positions, _MAX_BINARY_ERROR) for mesh in meshes)
    for mesh in meshes:
        alphas = [mesh.color[3], *(array[:, 3].min() for array in (mesh.colors, mesh.face_colors) if array is not None)]
        unsupported = {
            "textures": mesh.texture is not None,
            "texture coordinates": mesh.source and mesh.texture is None and mesh.texcoords is not None,
            "vertex normals": _has_explicit_smooth_normals(mesh),
            "vertex colours": mesh.colors is not None,
            "Geometry.attributes": bool(mesh.attributes),
            "colours in text": text and (mesh.face_colors is not None or not _has_default_color(mesh)),
            "translucency": min(alphas) < 1,
            "positions that need float64 precision in binary": not text and not can_use_float32(mesh.positions),
        }
        output_file.add_if(unsupported)
    is_unlit = check_unlit(meshes, not text, output_file)
    if text:
        _write_text(meshes, output_file)
    else:
        _write_binary(meshes, _UNLIT_TITLE if is_unlit else _TITLE, output_file)


def _has_default_color(mesh: FlatMesh) -> bool:
    """Return whether `mesh.color` is the default, or only the white that textures and colour arrays multiply."""
    is_multiplied = mesh.texture is not None or mesh.colors is not None or mesh.face_colors is not None
    return is_multiplied or is_default_color(mesh.color)


def _has_explicit_smooth_normals(mesh: FlatMesh) -> bool:
    if mesh.normals is None or mesh.normal_origin != NormalOrigin.EXPLICIT:
        return False
    is_large = len(mesh.indices) > _SAMPLED_TRIANGLE_COUNT
    if is_large and _has_explicit_smooth_normals(
        replace(mesh, indices=mesh.indices[:_SAMPLED_TRIANGLE_COUNT]).compact()
    ):
        return True
    normals = np.asarray(mesh.normals / np.linalg.norm(mesh.normals, axis=1, keepdims=True).clip(1e-30), np.float32)
    return bool((compute_corner_cosines(mesh.positions, mesh.indices, normals, mesh.indices) < 0.999).any())


def _write_text(meshes: list[FlatMesh], output_file: OutputFile) -> None:
    limits.check("the number of solids", len(meshes), limits.FILE_NODES)
    for mesh in meshes:
        name = sanitize_name(mesh.shape.name)
        vertex_strings = (
            b"".join(format_rows(get_number_format(mesh.positions) * 3 + "\n", mesh.positions)).decode().splitlines()
        )
        facet_strings = np.array(vertex_strings, object)[mesh.indices]  # format each vertex once, not once per facet
        output_file.stream.write(f"solid {name}\n".encode())
        output_file.stream.writelines(
            format_rows(_FACET_TEMPLATE, compute_face_normals(mesh.positions, mesh.indices), facet_strings)
        )
        output_file.stream.write(f"endsolid {name}\n".encode())
    if not meshes:
        output_file.stream.write(b"solid\nendsolid\n")


def _write_binary(meshes: list[FlatMesh], title: bytes, output_file: OutputFile) -> None:
    triangle_count = sum(len(mesh.indices) for mesh in meshes)
    output_file.stream.write(title.ljust(_TITLE_BYTES) + triangle_count.to_bytes(4, "little"))
    for mesh in meshes:
        facets = np.zeros(len(mesh.indices), _FACET_DTYPE)
        facets["normal"] = compute_face_normals(mesh.positions, mesh.indices)
        facets["positions"] = mesh.positions.take(mesh.indices, axis=0)
        colors = mesh.face_colors if mesh.colors is None else mesh.colors.take(mesh.indices, axis=0).mean(axis=1)
        if colors is None and not _has_default_color(mesh):
            colors = np.array([mesh.color])
        if colors is not None:
            facets["color"] = _COLOR_FLAG | (np.rint(colors[:, :3] * 31).astype(np.uint16) << _VISCAM_SHIFTS).sum(
                axis=1
            )
        output_file.stream.write(facets.view(np.uint8).data)
