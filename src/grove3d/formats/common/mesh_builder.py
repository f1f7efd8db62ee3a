"""Builds renderable indexed meshes for the OBJ, STL, PLY and trimesh importers.

Merges separately indexed attributes into one index buffer, generates missing normals, makes the winding agree with the
normals, and supplies default appearances.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from grove3d.appearance.appearance import Appearance
from grove3d.appearance.material import Material
from grove3d.core.attribute_types import MAX_MAGNITUDE, NDArray
from grove3d.core.derived_cache import CacheKey, get_or_build
from grove3d.core.errors import FormatError
from grove3d.formats.common.mesh_source import (
    FaceProvenance,
    MeshSource,
    NormalOrigin,
    VertexProvenance,
    set_face_provenance,
    set_provenance,
)
from grove3d.geometry.geometry import Geometry
from grove3d.geometry.normals import CREASE_ANGLE, compute_corner_cosines, compute_corner_normals
from grove3d.geometry.welding import find_unique_rows, split_vertices
from grove3d.scene.shape import Shape3D, Submesh
from grove3d.scene.world import World

PRIMITIVE_TYPES = {1: "points", 2: "lines", 3: "triangles"}
DEFAULT_POINT_SIZE = 2
WHITE = (1.0, 1.0, 1.0, 1.0)
DEFAULT_SURFACE_COLOR = Material.diffuse.default
DEFAULT_LINE_COLOR = (0.5, 0.5, 0.5, 1.0)
"""The colour of uncoloured lines and points, visible on both light and dark backgrounds."""

_IS_IMPLICIT = CacheKey[bool]()

_COPLANAR_TOLERANCE = 0.01
"""A vertex normal whose cosine with the face normal is below this is coplanar with the face, as on grass cards.

Rounding error must not decide the winding.
"""


class IndexedAttribute(NamedTuple):
    """Normals or texture coordinates, with an index into `values` per triangle corner, or -1 for none.

    If `indices` is None, `values` has one row per vertex.
    """

    values: NDArray
    indices: NDArray | None = None


class SmoothingOptions(NamedTuple):
    """Parameters of normal generation. With `weld`, vertices with equal positions are treated as one."""

    crease_angle: float
    groups: NDArray | None = None
    weld: bool = True


class IndexedMesh(NamedTuple):
    arrays: dict[str, NDArray]
    """Vertex arrays, keyed by Geometry attribute. The file's vertices keep their indices; duplicates follow."""
    triangles: NDArray
    source_indices: NDArray
    """Each vertex's index in the file."""
    normal_origin: NormalOrigin
    is_rewound: NDArray
    """A mask of the triangles whose vertex order is the reverse of the file's."""
    is_clockwise: bool = False
    """Whether the normals point to the side from which the triangles wind clockwise."""


class ShapePart(NamedTuple):
    primitives: dict[str, Any]
    """Attributes of Primitives."""
    appearance: Appearance
    provenance: FaceProvenance | None = None


def _normalize_normals(normals: NDArray) -> tuple[NDArray, NDArray]:
    """Return float32 unit normals and a validity mask. Files contain zeros and NaNs for degenerate faces."""
    with np.errstate(all="ignore"):
        normals = normals.astype(np.float32, order="C")
        lengths = np.sqrt(np.einsum("ij,ij->i", normals, normals))
        is_valid = (lengths > 0) & (lengths < np.inf)
        normals /= lengths[:, None]
    normals[~is_valid] = 0, 0, 1
    return normals, is_valid


def _compute_normals(positions: NDArray, triangles: NDArray, smoothing: SmoothingOptions) -> IndexedAttribute:
    if smoothing.weld and len((unique := find_unique_rows(positions)).first_indices) < len(positions):
        positions, welded_triangles = positions.take(unique.first_indices, axis=0), unique.inverse.take(triangles)
        values, indices = compute_corner_normals(positions, welded_triangles, smoothing.crease_angle, smoothing.groups)
        if len(values) == len(positions) and np.array_equal(indices, welded_triangles.ravel()):
            return IndexedAttribute(values.take(unique.inverse, axis=0))
        return IndexedAttribute(values, indices)
    return IndexedAttribute(*compute_corner_normals(positions, triangles, smoothing.crease_angle, smoothing.groups))


def _fill_missing_normals(
    normals: IndexedAttribute, positions: NDArray, triangles: NDArray, smoothing: SmoothingOptions
) -> IndexedAttribute:
    """Return the file's `normals`, with missing or invalid ones replaced by computed normals."""
    values, is_valid = _normalize_normals(normals.values)
    indices = triangles.ravel() if normals.indices is None else normals.indices
    if (is_valid.all() and indices.min(initial=0) >= 0) or (
        is_usable := np.append(is_valid, False).take(indices)
    ).all():
        return IndexedAttribute(values, normals.indices)
    computed = _compute_normals(positions, triangles, smoothing)
    computed_indices = triangles.ravel() if computed.indices is None else computed.indices
    return IndexedAttribute(
        np.concatenate([values, computed.values]), np.where(is_usable, indices, len(values) + computed_indices)
    )


def _reverse_winding(indices: NDArray, selection: Any = slice(None)) -> NDArray:
    """Return a copy of the per-corner `indices` with the winding of the triangles in `selection` reversed."""
    rewound = indices.reshape(-1, 3).copy()
    rewound[selection] = rewound[selection, ::-1]
    return rewound.reshape(indices.shape)


def build_indexed_mesh(
    positions: NDArray,
    triangles: NDArray,
    smoothing: SmoothingOptions | None,
    *,
    normals: IndexedAttribute | None = None,
    texcoords: IndexedAttribute | None = None,
    reverse: bool = False,
    is_one_sided: NDArray | None = None,
    per_vertex: Mapping[str, NDArray | None],
) -> IndexedMesh:
    """Build a single-index mesh from `positions` and validated int32 `triangles`.

    Missing normals are generated according to `smoothing`, or omitted if it is None. `per_vertex` holds further arrays
    with one row per position. `reverse` reverses the winding. Back faces are lit with the negated normal, so a triangle
    whose supplied normals all point backwards is rewound or, if it is in the mask `is_one_sided`, has them negated.
    """
    if not len(triangles):
        normals, texcoords = (
            attribute if attribute and attribute.indices is None else None for attribute in (normals, texcoords)
        )
    attributes = {"normals": normals, "texcoords": texcoords}
    if texcoords is not None:
        values = np.where(abs(texcoords.values) < MAX_MAGNITUDE, texcoords.values, 0).astype(np.float32)
        attributes["texcoords"] = texcoords._replace(values=values)
    if reverse:
        triangles = _reverse_winding(triangles)
        for name, attribute in attributes.items():
            if attribute is not None and attribute.indices is not None:
                attributes[name] = attribute._replace(indices=_reverse_winding(attribute.indices))
    normal_origin = NormalOrigin.EXPLICIT
    if (file_normals := attributes["normals"]) is not None:
        attributes["normals"] = _fill_missing_normals(
            file_normals, positions, triangles, smoothing or SmoothingOptions(0)
        )
    elif smoothing is not None and len(triangles):
        attributes["normals"] = _compute_normals(positions, triangles, smoothing)
        is_default = smoothing.crease_angle == CREASE_ANGLE
        normal_origin = NormalOrigin.DEFAULT if is_default else NormalOrigin.SMOOTHING

    attributes["positions"] = IndexedAttribute(positions)
    attributes |= {name: IndexedAttribute(array) for name, array in per_vertex.items() if array is not None}
    attributes["source_indices"] = IndexedAttribute(np.arange(len(positions), dtype=np.int32))
    arrays, triangles = _merge_index_buffers(
        {name: attribute for name, attribute in attributes.items() if attribute is not None}, triangles
    )
    is_clockwise, is_rewound = False, np.full(len(triangles), reverse)
    if normals is not None and len(triangles):
        is_backward, is_clockwise = _find_backward_triangles(arrays, triangles, reverse)
        if is_one_sided is not None:
            arrays, triangles = _negate_normals(arrays, triangles, is_backward & is_one_sided)
            is_backward &= ~is_one_sided
        if is_backward.any():
            triangles = _reverse_winding(triangles, is_backward)
            is_rewound ^= is_backward
    return IndexedMesh(arrays, triangles, arrays.pop("source_indices"), normal_origin, is_rewound, is_clockwise)


def _find_backward_triangles(arrays: dict[str, NDArray], triangles: NDArray, reverse: bool) -> tuple[NDArray, bool]:
    """Return a mask of the triangles whose normals all point to their back, and whether front faces wind clockwise."""
    cosines = compute_corner_cosines(arrays["positions"], triangles, arrays["normals"], triangles)
    a, b, c = (cosines < -_COPLANAR_TOLERANCE).T
    is_backward = a & b & c
    if reverse and is_backward.mean() > 0.5:  # keep the winding that the caller requested
        return ~(a | b | c), True
    return is_backward, False


def _negate_normals(
    arrays: dict[str, NDArray], triangles: NDArray, mask: NDArray
) -> tuple[dict[str, NDArray], NDArray]:
    """Give the triangles in `mask` copies of their vertices with negated normals."""
    copied_indices, inverse = np.unique(triangles[mask], return_inverse=True)
    vertex_count, triangles = len(arrays["positions"]), triangles.copy()
    triangles[mask] = vertex_count + inverse.reshape(-1, 3)
    arrays = {name: np.concatenate([array, array[copied_indices]]) for name, array in arrays.items()}
    arrays["normals"][vertex_count:] *= -1
    return arrays, triangles


def _merge_index_buffers(
    attributes: dict[str, IndexedAttribute], triangles: NDArray
) -> tuple[dict[str, NDArray], NDArray]:
    """Convert `attributes` to per-vertex arrays, splitting vertices whose corners have different indices."""
    vertex_count, position_indices = len(attributes["positions"].values), triangles.ravel()
    separate_indices = {
        name: indices
        for name, (values, indices) in attributes.items()
        if indices is not None and not (len(values) == vertex_count and np.array_equal(indices, position_indices))
    }
    if not separate_indices:
        return {name: attribute.values for name, attribute in attributes.items()}, triangles
    split = split_vertices(vertex_count, position_indices, *separate_indices.values())
    duplicated_indices = position_indices.take(split.first_indices[vertex_count:])
    arrays = {}
    for name, (values, _) in attributes.items():
        if name in separate_indices:
            with_default = np.concatenate([values, np.zeros((1, values.shape[1]), values.dtype)])
            arrays[name] = with_default.take(separate_indices[name].take(split.first_indices), axis=0)
        else:
            arrays[name] = np.concatenate([values, values.take(duplicated_indices, axis=0)])
    return arrays, split.inverse.reshape(-1, 3)


def normalize_colors(colors: NDArray, warn: Callable[[str], None]) -> NDArray:
    """Return the floating-point `colors` as float32 in [0, 1], and `warn` if any is clamped.

    Files do not state their range. RGB or alpha ranges to 255 if most non-zero values exceed 1, or if all are integers
    and some are large. A few overexposed values therefore do not darken the rest.
    """
    colors = np.nan_to_num(colors.astype(np.float64))
    for channels in (colors[:, :3], colors[:, 3:]):
        if (max_value := channels.max(initial=0)) > 2 and (
            2 * np.count_nonzero(channels > 1) > np.count_nonzero(channels)
            or (max_value >= 16 and (channels == channels.round()).all())
        ):
            channels /= 255
    if colors.max(initial=0) > 1.01:
        warn("colour components above the maximum are clamped")
    return colors.clip(0, 1).astype(np.float32)


def find_finite_vertices(
    positions: NDArray, make_error: Callable[[int, str], FormatError], warn: Callable[[str], None]
) -> NDArray | None:
    """Return a mask of the `positions` without NaN or infinity and `warn` of the others, or None if all are finite.

    A finite number out of range, or the lack of any finite position, indicates a corrupt file. Those raise
    `make_error(vertex_index, cause)`.
    """
    with np.errstate(invalid="ignore"):
        if positions.min(initial=0) > -MAX_MAGNITUDE and positions.max(initial=0) < MAX_MAGNITUDE:
            return None
        is_finite: NDArray = np.asarray(np.isfinite(positions).all(axis=1))
        is_invalid = is_finite & (abs(positions) >= MAX_MAGNITUDE).any(axis=1)
    if is_invalid.any() or not is_finite.any():
        raise make_error(int(is_invalid.argmax()), f"expected finite numbers below {MAX_MAGNITUDE:g}")
    warn(f"{np.count_nonzero(~is_finite):,} points without a finite position are skipped, with any faces that use them")
    return is_finite


def find_complete_elements(is_finite: NDArray, vertex_indices: NDArray, vertex_counts: NDArray) -> NDArray:
    """Return a mask of the faces or lines, of `vertex_counts` `vertex_indices` each, that use only finite vertices."""
    is_complete = np.ones(len(vertex_counts), bool)
    is_complete[vertex_counts.cumsum().searchsorted(np.flatnonzero(~is_finite.take(vertex_indices)), "right")] = False
    return is_complete


def drop_unused_alpha(colors: NDArray) -> NDArray:
    """Drop the alpha channel if it is all opaque, or all 0 because the exporter left it unset."""
    alpha = colors[:, 3:]
    opaque = 255 if colors.dtype == np.uint8 else 1
    return colors[:, :3] if not alpha.any() or alpha.min() == opaque else colors


def is_default_color(color: tuple[float, ...], vertices_per_primitive: int = 3) -> bool:
    """Return whether `color` is the one that `create_default_appearance` uses, so that a file can omit it."""
    return color == (DEFAULT_SURFACE_COLOR if vertices_per_primitive == 3 else DEFAULT_LINE_COLOR)


def mark_implicit(material: Material) -> None:
    """Record that the newly created `material` stands in for a file's lack of one."""
    get_or_build(material, _IS_IMPLICIT, _list_values(material), lambda: True)


def is_implicit(material: Material) -> bool:
    """Return whether `material` is unchanged since `mark_implicit`, so that a file can omit it."""
    return get_or_build(material, _IS_IMPLICIT, _list_values(material), bool)


def _list_values(material: Material) -> tuple[object, ...]:
    return material.diffuse, material.ambient, material.emissive, material.specular, material.shininess


def create_default_appearance(
    vertices_per_primitive: int, color: Sequence[float] | None = None, **attributes: Any
) -> Appearance:
    """Return the appearance for a file without materials: lit and two-sided for triangles, else unlit."""
    if vertices_per_primitive == 3:
        material = Material() if color is None else Material(diffuse=color)
        return Appearance(material=material, **{"cull": "none"} | attributes)
    return Appearance(color=DEFAULT_LINE_COLOR if color is None else color, point_size=DEFAULT_POINT_SIZE, **attributes)


def remove_lighting(world: World, has_color_arrays: bool) -> World:
    """Replace the material of each appearance in `world` by its diffuse colour, which colour arrays override."""
    for appearance in list(world.find_all(Appearance)):
        if isinstance(appearance.material, Material):
            appearance.update(color=WHITE if has_color_arrays else appearance.material.diffuse, material=None)
    return world


def create_point_cloud_appearance(has_colors: bool, has_normals: bool) -> Appearance:
    """Return an appearance that is lit only if the points have normals and no colours.

    The colours of a scan already include its lighting.
    """
    if has_normals and not has_colors:
        return create_default_appearance(3, point_size=DEFAULT_POINT_SIZE)
    return create_default_appearance(1, WHITE if has_colors else None)


def split_by_culling(selection: NDArray | slice, is_one_sided: NDArray | None) -> list[tuple[NDArray | slice, str]]:
    """Split the triangles in `selection` by the mask `is_one_sided`. Return (selection, `Appearance.cull`) pairs."""
    if is_one_sided is None:
        return [(selection, "none")]
    indices = np.arange(len(is_one_sided))[selection] if isinstance(selection, slice) else selection
    mask = is_one_sided.take(indices)
    return [(subset, cull) for subset, cull in ((indices[~mask], "none"), (indices[mask], "back")) if len(subset)]


def build_shape(
    name: str, mesh: IndexedMesh, source: MeshSource, parts: Sequence[ShapePart], **geometry_attributes: Any
) -> Shape3D:
    """Build a Shape3D from the vertices of `mesh` and the `parts` that index them, and record their provenance."""
    geometry = Geometry(**mesh.arrays | geometry_attributes | (parts[0].primitives if len(parts) == 1 else {}))
    set_provenance(geometry, VertexProvenance(source, mesh.source_indices), mesh.normal_origin)
    submeshes = [Submesh(appearance=part.appearance, **part.primitives) for part in parts if len(parts) > 1]
    for part_index, part in enumerate(parts):
        if part.provenance is not None:
            set_face_provenance(submeshes[part_index] if submeshes else geometry, part.provenance)
    shape = Shape3D(geometry, parts[0].appearance, name=name)
    return shape.update(submeshes=submeshes) if submeshes else shape
