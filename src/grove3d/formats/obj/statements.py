"""Vectorised parser for Wavefront OBJ: converts the statements to validated NumPy arrays."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from grove3d.core import limits
from grove3d.core.attribute_types import NDArray
from grove3d.formats.common.input_file import InputFile
from grove3d.formats.common.line_parser import ParsedLines
from grove3d.formats.common.mesh_builder import (
    drop_unused_alpha,
    find_complete_elements,
    find_finite_vertices,
    normalize_colors,
)
from grove3d.formats.common.text_encoding import decode_text, format_token, normalize_encoding

_VERTEX_KEYWORDS = {b"v": "vertex", b"vt": "texture vertex", b"vn": "normal"}
_ELEMENT_KEYWORDS = {b"f": ("a face", 3), b"l": ("a line", 2), b"p": ("a point statement", 1)}
_FREE_FORM_KEYWORDS = {b"curv", b"curv2", b"surf"}
_IGNORED_KEYWORDS = {
    *b"vp cstype deg bmat step parm trim hole scrv sp end con mg bevel c_interp d_interp lod".split(),
    *b"maplib usemap shadow_obj trace_obj ctech stech".split(),
}

SMOOTHING_OFF, SMOOTHING_UNSET = -1, 0
"""Special smoothing groups. Those that a file names have indices from 1."""


class ObjElements(NamedTuple):
    """Faces, lines or points. The index arrays concatenate all elements, as zero-based int32; -1 means absent."""

    vertex_counts: NDArray
    state_indices: NDArray
    """Each element's row in `ParsedObj.states`."""
    vertices: NDArray
    texcoords: NDArray | None
    normals: NDArray | None

    def remove_vertices(self, is_retained: NDArray) -> "ObjElements":
        """Return the elements that use only vertices in the mask `is_retained`, with those vertices renumbered."""
        is_complete = find_complete_elements(is_retained, self.vertices, self.vertex_counts)
        corner_mask = is_complete.repeat(self.vertex_counts)
        return ObjElements(
            self.vertex_counts[is_complete],
            self.state_indices[is_complete],
            (is_retained.cumsum(dtype=np.int32) - 1).take(self.vertices[corner_mask]),
            None if self.texcoords is None else self.texcoords[corner_mask],
            None if self.normals is None else self.normals[corner_mask],
        )


class _ShapeTable:
    """Numbers the shapes: one per object and set of group names, since Maya lists all of a mesh's ancestors."""

    def __init__(self) -> None:
        self._indices: dict[tuple[bytes, frozenset[bytes]], int] = {}
        self._names: list[tuple[bytes, list[bytes]]] = []
        self.add(b"", b"")

    def __len__(self) -> int:
        return len(self._names)

    def add(self, object_name: bytes, group_arguments: bytes) -> int:
        """Return the index of the shape for `object_name` and the arguments of a `g` statement."""
        group_names = [name for name in group_arguments.partition(b" # ")[0].split() if name != b"default"]
        index = self._indices.setdefault((object_name, frozenset(group_names)), len(self._names))
        if index == len(self._names):
            self._names.append((object_name, group_names))
        return index

    def list_names(self) -> list[str]:
        """Name each shape by its first group name if that identifies it, else by all of them, else by its object."""
        use_counts = Counter((object_name, *group_names[:1]) for object_name, group_names in self._names)
        names = (
            b" ".join(group_names if use_counts[object_name, *group_names[:1]] > 1 else group_names[:1]) or object_name
            for object_name, group_names in self._names
        )
        return [decode_text(name) or "default" for name in names]


class ParsedObj:
    """A parsed OBJ file. Each row of `states` is (shape index, material index, smoothing group)."""

    def __init__(self, input_file: InputFile) -> None:
        self._parsed_lines = lines = ParsedLines(
            input_file, normalize_encoding(input_file.data), allow_continuation=True
        )
        self._lines_by_keyword = lines_by_keyword = {
            keyword: lines.find_keyword(keyword) for keyword in (*_VERTEX_KEYWORDS, *_ELEMENT_KEYWORDS)
        }
        self._state_change_lines = lines.find_remaining(lines_by_keyword.values())
        self.libraries: dict[bytes, None] = {}
        self._parse_state_changes()

        vertices = lines.build_table(lines_by_keyword[b"v"], 3, 7, fill=1)
        self.positions = np.ascontiguousarray(vertices[:, :3])
        self.color_mask = lines.value_counts.take(lines_by_keyword[b"v"]) >= 6
        """Which vertices have a colour. The others are white in `colors`."""
        self.colors = self._parse_colors(vertices) if self.color_mask.any() else None
        texcoords = lines.build_table(lines_by_keyword[b"vt"], 1, 2)
        self.texcoords = texcoords if texcoords.shape[1] == 2 else np.pad(texcoords, ((0, 0), (0, 1)))
        self.normals = lines.build_table(lines_by_keyword[b"vn"], 3, 3)
        self.faces, self.lines, self.points = map(self._parse_elements, _ELEMENT_KEYWORDS)
        self._remove_non_finite_vertices()

    def _remove_non_finite_vertices(self) -> None:
        lines, vertex_lines = self._parsed_lines, self._lines_by_keyword[b"v"]
        is_finite = find_finite_vertices(
            self.positions, lambda index, cause: lines.make_error(vertex_lines[index], cause), lines.input_file.warn
        )
        if is_finite is None:
            return
        if len(self.normals) == len(is_finite) and not len(self.faces.vertices):  # a point cloud's normals
            self.normals = self.normals[is_finite]
        self.positions, self.color_mask = self.positions[is_finite], self.color_mask[is_finite]
        self.colors = None if self.colors is None else self.colors[is_finite]
        self.faces, self.lines, self.points = (
            elements.remove_vertices(is_finite) for elements in (self.faces, self.lines, self.points)
        )

    def _parse_colors(self, vertices: NDArray) -> NDArray:
        counts = self._parsed_lines.value_counts.take(self._lines_by_keyword[b"v"])
        colors = np.ones((len(vertices), vertices.shape[1] - 3), np.float32)
        colors[self.color_mask] = normalize_colors(vertices[self.color_mask, 3:], self._parsed_lines.input_file.warn)
        colors[counts < 7, 3:] = 1
        return drop_unused_alpha(colors)

    def _parse_state_changes(self) -> None:
        """Build `states`, with a row for the initial state and one after each statement that is not geometry."""
        lines = self._parsed_lines
        shapes = _ShapeTable()
        materials: dict[bytes, int] = {b"": 0}
        smoothing_groups = {b"off": SMOOTHING_OFF, b"0": SMOOTHING_OFF, b"": SMOOTHING_OFF}
        unknown: dict[bytes, int] = {}
        object_name, shape_index, material_index, smoothing = b"", 0, 0, SMOOTHING_UNSET
        states = [(shape_index, material_index, smoothing)]
        for line in self._state_change_lines.tolist():
            keyword, arguments = lines.split_statement(line)
            first_token = b"".join(arguments.split(None, 1)[:1])
            if keyword == b"s":
                smoothing = smoothing_groups.setdefault(first_token.lower(), len(smoothing_groups))
            elif keyword == b"g":
                shape_index = shapes.add(object_name, arguments)
            elif keyword == b"o":
                object_name = arguments
                shape_index = shapes.add(object_name, b"")
            elif keyword == b"usemtl":
                material_index = materials.setdefault(arguments, len(materials))
            elif keyword == b"mtllib":
                self.libraries[arguments] = None
            elif keyword in _FREE_FORM_KEYWORDS:
                lines.input_file.warn("free-form curves and surfaces are ignored")
            elif keyword not in _IGNORED_KEYWORDS:
                if not (keyword.replace(b"_", b"").isalpha() and len(self._lines_by_keyword[b"v"])):
                    raise lines.make_error(line, f"{format_token(keyword)} is not an OBJ statement")
                unknown.setdefault(keyword, line)
            states.append((shape_index, material_index, smoothing))
            if max(len(shapes), len(materials)) > limits.FILE_NODES:
                break
        if unknown:
            names = ", ".join(map(format_token, list(unknown)[:5]))
            lines.input_file.warn(
                f"unknown statements are ignored, starting at {lines.format_location(min(unknown.values()))}: {names}"
            )
        limits.check("the number of groups or materials", max(len(shapes), len(materials)), limits.FILE_NODES)
        self.states = np.array(states, np.int32)
        self.shape_names = shapes.list_names()
        self.material_names = list(materials)

    def _parse_elements(self, keyword: bytes) -> ObjElements:
        lines, line_indices = self._parsed_lines, self._lines_by_keyword[keyword]
        if not len(line_indices):
            empty = np.empty(0, np.int32)
            return ObjElements(empty, empty, empty, None, None)
        counts, slashed_counts = lines.value_counts.take(line_indices), lines.slash_token_counts.take(line_indices)
        vertex_counts, values = counts - 2 * slashed_counts, lines.gather_values(line_indices)
        element_name, min_vertex_count = _ELEMENT_KEYWORDS[keyword]
        if vertex_counts.min() < min_vertex_count:
            raise lines.make_error(
                line_indices[vertex_counts.argmin()],
                f"{element_name} needs {min_vertex_count} or more vertices, got {vertex_counts.min()}",
            )
        if not slashed_counts.any():
            index_tuples = values[:, None]
        elif (slashed_counts == vertex_counts).all():
            index_tuples = values.reshape(-1, 3)
        elif (mixed := (slashed_counts > 0) & (slashed_counts < vertex_counts)).any():
            raise lines.make_error(line_indices[mixed.argmax()], "some vertices have slashes and others have none")
        else:
            index_tuples, is_slashed = np.zeros((vertex_counts.sum(), 3)), (slashed_counts > 0).repeat(counts)
            index_tuples[(slashed_counts > 0).repeat(vertex_counts)] = values[is_slashed].reshape(-1, 3)
            index_tuples[(slashed_counts == 0).repeat(vertex_counts), 0] = values[~is_slashed]
        vertices, texcoords, normals = (
            self._resolve_indices(index_tuples[:, column], table_keyword, line_indices, vertex_counts)
            if column < index_tuples.shape[1]
            else None
            for column, table_keyword in enumerate(_VERTEX_KEYWORDS)
        )
        assert vertices is not None
        run_lengths = np.diff(line_indices.searchsorted(self._state_change_lines), prepend=0, append=len(line_indices))
        return ObjElements(
            vertex_counts, np.arange(len(run_lengths), dtype=np.int32).repeat(run_lengths), vertices, texcoords, normals
        )

    def _resolve_indices(
        self, raw_indices: NDArray, table_keyword: bytes, line_indices: NDArray, vertex_counts: NDArray
    ) -> NDArray | None:
        """Convert one-based `raw_indices` to zero-based rows of `table_keyword`.

        A negative index is relative to its line.
        """
        row_count, is_optional = len(self._lines_by_keyword[table_keyword]), table_keyword != b"v"
        if is_optional and not row_count:  # exporters write 1/1/1 even without vt or vn statements
            return None
        with np.errstate(invalid="ignore"):
            indices = raw_indices.astype(np.int32)
        is_invalid = indices != raw_indices
        min_index, max_index = indices.min(), indices.max()
        if is_optional and min_index == max_index == 0 and not is_invalid.any():
            return None
        if min_index < 0:
            is_relative = indices < 0
            indices[is_relative] += (
                self._lines_by_keyword[table_keyword].searchsorted(line_indices).repeat(vertex_counts)[is_relative] + 1
            )
            is_invalid |= is_relative & (indices < 1)
        if min_index < 1 or max_index > row_count:
            is_invalid |= (indices > row_count) | (indices < (0 if is_optional else 1))
        if is_invalid.any():
            line, value = (
                line_indices[vertex_counts.cumsum().searchsorted(is_invalid.argmax(), "right")],
                raw_indices[is_invalid.argmax()],
            )
            if np.isnan(value):
                raise self._parsed_lines.make_error(
                    line, f"expected vertex numbers, not {format_token(self._parsed_lines.split_statement(line)[1])}"
                )
            raise self._parsed_lines.make_error(
                line, f"there is no {_VERTEX_KEYWORDS[table_keyword]} {value:.15g}; the file has {row_count}"
            )
        indices -= 1
        return indices
