"""The OBJ reader's entry point: triangulates the parsed faces, applies smoothing groups, and builds one shape per
group.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from grove3d.core.attribute_types import NDArray
from grove3d.formats.common.coincident_faces import find_opposed_triangles
from grove3d.formats.common.input_file import InputFile
from grove3d.formats.common.mesh_builder import (
    PRIMITIVE_TYPES,
    IndexedAttribute,
    IndexedMesh,
    ShapePart,
    SmoothingOptions,
    build_indexed_mesh,
    build_shape,
    split_by_culling,
)
from grove3d.formats.common.mesh_source import FaceProvenance, MeshSource, build_face_provenance
from grove3d.formats.common.text_encoding import parse_copyright
from grove3d.formats.obj.materials import ObjAppearanceCache
from grove3d.formats.obj.statements import SMOOTHING_OFF, SMOOTHING_UNSET, ObjElements, ParsedObj
from grove3d.geometry.indices import line_strips
from grove3d.geometry.normals import CREASE_ANGLE
from grove3d.geometry.polygons import triangulate_polygons
from grove3d.geometry.welding import find_used_vertices
from grove3d.scene.shape import Shape3D
from grove3d.scene.world import World

_MAX_HEADER_BYTES = 1 << 14


class _PrimitiveGroup(NamedTuple):
    """The primitives of one type that share a shape and a material."""

    material_index: int
    indices: NDArray
    has_texcoords: bool
    """Whether any of them has texture coordinates."""
    has_vertex_colors: bool
    """Whether any of their vertices has a colour."""
    cull: str = "none"
    provenance: FaceProvenance | None = None


def read(
    input_file: InputFile, *, resize: bool = False, reverse: bool = False, crease_angle: float | None = None
) -> World:
    parsed_obj = ParsedObj(input_file)
    faces = parsed_obj.faces
    positions = _normalize_positions(parsed_obj.positions) if resize else parsed_obj.positions
    triangle_vertices = (
        triangulate_polygons(positions, faces.vertices, faces.vertex_counts).ravel()
        if (faces.vertex_counts > 3).any()
        else slice(None)
    )
    triangles = faces.vertices[triangle_vertices].reshape(-1, 3)
    texcoords = (
        None if faces.texcoords is None else IndexedAttribute(parsed_obj.texcoords, faces.texcoords[triangle_vertices])
    )
    normals = None if faces.normals is None else IndexedAttribute(parsed_obj.normals, faces.normals[triangle_vertices])
    is_point_cloud = not (len(faces.vertex_counts) or len(parsed_obj.lines.vertex_counts))
    if is_point_cloud and len(parsed_obj.normals) == len(positions) > 0:
        normals = IndexedAttribute(parsed_obj.normals)
    can_sides_differ = parsed_obj.libraries or len(parsed_obj.material_names) > 1 or parsed_obj.colors is not None
    is_one_sided = (
        find_opposed_triangles(positions, faces.vertices, faces.vertex_counts, triangles) if can_sides_differ else None
    )
    mesh = build_indexed_mesh(
        positions,
        triangles,
        _compute_smoothing_groups(parsed_obj, crease_angle),
        normals=normals,
        texcoords=texcoords,
        per_vertex={
            "colors": parsed_obj.colors,
            "colored": None if parsed_obj.colors is None else parsed_obj.color_mask,
        },
        reverse=reverse,
        is_one_sided=is_one_sided,
    )
    color_mask = mesh.arrays.pop("colored", None)
    texcoord_mask = None if texcoords is None or texcoords.indices is None else texcoords.indices[::3] >= 0
    provenance = None
    if not isinstance(triangle_vertices, slice):
        provenance = build_face_provenance(faces.vertex_counts, triangle_vertices).rewind(mesh.is_rewound)
    primitive_groups = _group_primitives(
        parsed_obj, mesh.triangles, provenance, texcoord_mask, color_mask, is_one_sided
    )
    if is_point_cloud and len(positions) and not primitive_groups:
        shape_index, material_index, _ = parsed_obj.states[-1]
        primitive_groups[shape_index].append(
            _PrimitiveGroup(material_index, np.arange(len(positions))[:, None], False, color_mask is not None)
        )
    materials, source = ObjAppearanceCache(input_file, parsed_obj, mesh), MeshSource(len(positions))
    if len(primitive_groups) > 1:
        is_used = np.zeros(len(positions), bool)
        for elements in (faces, parsed_obj.lines, parsed_obj.points):
            is_used[elements.vertices] = True
        source.has_dropped_vertices = not is_used.all()
    world = World(
        *(
            _build_shape(parsed_obj.shape_names[index], mesh, source, groups, materials, len(primitive_groups) == 1)
            for index, groups in sorted(primitive_groups.items())
        )
    )
    notice = parse_copyright("#", input_file.data[:_MAX_HEADER_BYTES].splitlines())
    return world.update(copyright=notice) if notice else world


def _group_primitives(
    parsed_obj: ParsedObj,
    triangles: NDArray,
    provenance: FaceProvenance | None,
    texcoord_mask: NDArray | None,
    color_mask: NDArray | None,
    is_one_sided: NDArray | None,
) -> dict[int, list[_PrimitiveGroup]]:
    """Return the primitive groups by shape index. `color_mask` has a row per vertex, the other masks per triangle."""
    primitive_groups: dict[int, list[_PrimitiveGroup]] = defaultdict(list)
    segments = line_strips(parsed_obj.lines.vertices, parsed_obj.lines.vertex_counts.tolist())
    for elements, indices in (
        (parsed_obj.faces, triangles),
        (parsed_obj.lines, segments),
        (parsed_obj.points, parsed_obj.points.vertices[:, None]),
    ):
        is_face = elements is parsed_obj.faces
        for shape_index, material_index, rows in _group_by_shape_and_material(parsed_obj, elements, indices.shape[1]):
            for selection, cull in split_by_culling(rows, is_one_sided if is_face else None):
                selected_indices = indices[selection]
                has_texcoords = is_face and texcoord_mask is not None and bool(texcoord_mask[selection].any())
                has_colors = color_mask is not None and bool(color_mask.take(selected_indices).any())
                faces = provenance.select(selection) if is_face and provenance else None
                primitive_groups[shape_index].append(
                    _PrimitiveGroup(material_index, selected_indices, has_texcoords, has_colors, cull, faces)
                )
    return primitive_groups


def _normalize_positions(positions: NDArray) -> NDArray:
    """Return `positions` centred on the origin and scaled so that the longest axis spans -1 to 1."""
    if not len(positions):
        return positions
    low, high = positions.min(axis=0), positions.max(axis=0)
    normalized: NDArray = (positions - (low + high) / 2) / ((high - low).max() / 2 or 1)
    return normalized


def _compute_smoothing_groups(parsed_obj: ParsedObj, crease_angle: float | None) -> SmoothingOptions:
    """Apply Java 3D's rules: smooth each shape separately, by the file's smoothing groups or else by `crease_angle`."""
    faces = parsed_obj.faces
    is_state_used = np.zeros(len(parsed_obj.states), bool)
    is_state_used[faces.state_indices] = True
    shape_indices, _, smoothing_groups = parsed_obj.states.T.astype(np.int64)
    has_smoothing_groups = bool((smoothing_groups[is_state_used] != SMOOTHING_UNSET).any())
    angle = crease_angle if crease_angle is not None else 180 if has_smoothing_groups else CREASE_ANGLE
    group_ids = np.unique(shape_indices << 32 | smoothing_groups & 0xFFFFFFFF, return_inverse=True)[1].astype(np.int32)
    is_faceted = is_state_used & (
        (smoothing_groups == SMOOTHING_OFF) | ((smoothing_groups == SMOOTHING_UNSET) & has_smoothing_groups)
    )
    if not is_faceted.any() and len(set(group_ids[is_state_used].tolist())) < 2:
        return SmoothingOptions(angle, None, weld=not has_smoothing_groups)
    unique_ids = -1 - np.arange(len(faces.state_indices), dtype=np.int32)  # one group for each faceted polygon
    groups = np.where(is_faceted.take(faces.state_indices), unique_ids, group_ids.take(faces.state_indices))
    return SmoothingOptions(angle, groups.repeat(faces.vertex_counts - 2), weld=not has_smoothing_groups)


def _group_by_shape_and_material(
    parsed_obj: ParsedObj, elements: ObjElements, vertices_per_primitive: int
) -> Iterator[tuple[int, int, NDArray | slice]]:
    """Yield (shape index, material index, primitive selection) for each combination in `elements`."""
    if not len(elements.vertex_counts):
        return
    material_count = len(parsed_obj.material_names)
    keys = (parsed_obj.states[:, 0].astype(np.int64) * material_count + parsed_obj.states[:, 1]).take(
        elements.state_indices
    )
    if keys.min() == keys.max():
        yield *divmod(int(keys[0]), material_count), slice(None)
        return
    keys = keys.repeat(elements.vertex_counts - (vertices_per_primitive - 1))
    order = keys.argsort(kind="stable")
    keys = keys.take(order)
    for start, end in pairwise([*np.flatnonzero(np.diff(keys, prepend=-1)).tolist(), len(keys)]):
        yield *divmod(int(keys[start]), material_count), order[start:end]


def _build_shape(
    name: str,
    mesh: IndexedMesh,
    source: MeshSource,
    primitive_groups: list[_PrimitiveGroup],
    materials: ObjAppearanceCache,
    is_only_shape: bool,
) -> Shape3D:
    """Build one shape. It keeps all vertices in file order if `is_only_shape`, and otherwise only those
    that it uses.
    """
    arrays = dict(mesh.arrays)
    if not any(group.has_texcoords for group in primitive_groups):
        arrays.pop("texcoords", None)
    if not any(group.has_vertex_colors for group in primitive_groups):
        arrays.pop("colors", None)
    if not is_only_shape:
        used_indices, index_remap = find_used_vertices(
            len(arrays["positions"]), [group.indices for group in primitive_groups]
        )
        arrays = {array_name: array.take(used_indices, axis=0) for array_name, array in arrays.items()}
        mesh = mesh._replace(source_indices=mesh.source_indices.take(used_indices))
        primitive_groups = [group._replace(indices=index_remap.take(group.indices)) for group in primitive_groups]
    submeshes = [
        ShapePart(
            {PRIMITIVE_TYPES[group.indices.shape[1]]: group.indices},
            materials.get_appearance(
                group.material_index, group.indices.shape[1], group.has_texcoords, group.has_vertex_colors, group.cull
            ),
            group.provenance,
        )
        for group in primitive_groups
    ]
    return build_shape(name, mesh._replace(arrays=arrays), source, submeshes)
