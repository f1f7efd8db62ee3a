"""The vertex data that each submesh requires in M3G.

M3G has no tints, face colours or generated texture coordinates, so these are baked into vertex arrays.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from grove3d.appearance.appearance import Appearance, Winding
from grove3d.appearance.material import Material
from grove3d.appearance.physical import PhysicalMaterial
from grove3d.appearance.texture import Texture2D
from grove3d.appearance.texture_unit import TextureUnit
from grove3d.core.attribute_types import NDArray
from grove3d.formats.baking.textures import is_view_dependent, needs_normals
from grove3d.formats.m3g.writing import appearances
from grove3d.formats.m3g.writing.animation import is_animated, report_unsupported_tracks
from grove3d.formats.m3g.writing.appearances import WHITE, AppearanceUsage, Rgba
from grove3d.formats.m3g.writing.context import M3GExportContext
from grove3d.formats.m3g.writing.textures import TextureAdjustment
from grove3d.geometry.geometry import Geometry, Primitives
from grove3d.shading.modes import ColorTarget, ShadeModel

MAX_TEXTURE_UNITS = 2
"""The number of texture units in Nokia's implementation."""


class VertexColoring(NamedTuple):
    """The colour `tint`, times the vertex or face colours if `is_varying`. The tracks of `track_owner` animate it."""

    is_varying: bool
    tint: Rgba
    is_linear: bool = False
    track_owner: Appearance | PhysicalMaterial | None = None


class TexCoordMapping(NamedTuple):
    """A texture coordinate set index, or the unit that generates the coordinates, and the adjustment to apply."""

    source: int | TextureUnit
    adjustment: TextureAdjustment = TextureAdjustment()
    world_matrix_bytes: bytes = b""


class VertexRequirements(NamedTuple):
    primitives: Primitives
    usage: AppearanceUsage | None
    arrays: dict[str | int, Any]
    """A `VertexColoring` under "colors", a `TexCoordMapping` under each unit index, and under "faces" the primitives
    whose vertices are split per face, or None.

    Submeshes can share vertices if their common keys have equal values.
    """
    face_normal_sign: int = 0
    """0 if no face normals are needed, otherwise 1, or -1 for clockwise winding."""


def _get_texcoord_mapping(
    context: M3GExportContext, unit: TextureUnit, world_matrix_bytes: bytes
) -> TexCoordMapping | None:
    generation = unit.generation
    adjustment = TextureAdjustment.from_unit(unit) if unit.transform is None else TextureAdjustment()
    if not isinstance(unit.texture, Texture2D):
        context.report_unsupported(type(unit.texture).__name__)
        return None
    if generation is None or not generation.enabled:
        return TexCoordMapping(unit.texcoord_set, adjustment)
    report_unsupported_tracks(context, generation)
    if is_view_dependent(unit):
        context.report_unsupported("view-dependent texture coordinates")
    return TexCoordMapping(unit, adjustment, world_matrix_bytes)


def _has_color(colors: NDArray | None) -> bool:
    """Return whether `colors` has any value other than opaque white."""
    return colors is not None and bool(colors.min(initial=1) < 1)


def _uses_vertex_colors(context: M3GExportContext, classic_appearance: Appearance, colors: NDArray | None) -> bool:
    """Return whether the vertex or face `colors` replace the base colour."""
    target = (
        classic_appearance.material.color_target
        if isinstance(classic_appearance.material, Material)
        else ColorTarget.AMBIENT_AND_DIFFUSE
    )
    if colors is None or not classic_appearance.vertex_colors or target == ColorTarget.NONE:
        return False
    if target != ColorTarget.AMBIENT_AND_DIFFUSE and (
        target != ColorTarget.DIFFUSE or getattr(classic_appearance.material, "ambient", None)
    ):
        context.report_unsupported("Material.color_target")
    return "diffuse" in target


def _get_vertex_coloring(
    context: M3GExportContext, appearance: Appearance, colors: NDArray | None, tint: Rgba
) -> VertexColoring | None:
    """Return how the vertices are coloured, or None if the material alone determines the colour."""
    classic_appearance = context.build_cached(appearances.to_classic_appearance, appearance)
    material = appearance.material
    is_varying = _uses_vertex_colors(context, classic_appearance, colors)
    if classic_appearance.material is not None and not is_varying:
        report_unsupported_tracks(context, appearance)
        return None
    is_varying = is_varying and _has_color(colors)
    track_owner = material if isinstance(material, PhysicalMaterial) else appearance
    color = np.multiply(appearance.color, tint) * (
        track_owner.base_color if isinstance(track_owner, PhysicalMaterial) else 1
    )
    is_color_animated = not is_varying and is_animated(track_owner, "color", "base_color")
    for owner in {appearance, track_owner} if classic_appearance.material is None else {appearance}:
        report_unsupported_tracks(
            context, owner, *("color", "base_color") * (is_color_animated and owner is track_owner)
        )
    return VertexColoring(
        is_varying, tuple(color.tolist()), track_owner is not appearance, track_owner if is_color_animated else None
    )


def compute_vertex_requirements(
    context: M3GExportContext, geometry: Geometry, primitives: Primitives, usage: AppearanceUsage | None
) -> VertexRequirements | None:
    """Return the requirements of `primitives`, or None if they have no triangles.

    `usage` is the appearance and inherited state.
    """
    triangles = primitives.get_indices(geometry)
    if triangles.shape[1] < 3 and len(triangles):
        context.report_unsupported("lines and points")
    if triangles.shape[1] < 3 or not len(triangles):
        return None
    if usage is None:
        return VertexRequirements(primitives, None, {"faces": None})
    classic_appearance = context.build_cached(appearances.to_classic_appearance, usage.appearance)
    unit_mappings = [
        (unit, mapping)
        for unit in classic_appearance.textures
        if (mapping := _get_texcoord_mapping(context, unit, usage.world_matrix_bytes)) is not None
    ]
    context.export_warnings.add_if({f"textures after the first {MAX_TEXTURE_UNITS}": unit_mappings[MAX_TEXTURE_UNITS:]})
    del unit_mappings[MAX_TEXTURE_UNITS:]

    colors = geometry.colors if primitives.face_colors is None else primitives.face_colors
    coloring = _get_vertex_coloring(context, usage.appearance, colors, usage.tint)
    is_lit = classic_appearance.material is not None
    is_varying = coloring is not None and coloring.is_varying
    context.export_warnings.add_if({"unused face colours": not is_varying and _has_color(primitives.face_colors)})
    uses_normals = is_lit or (geometry.normals is None and any(needs_normals(unit) for unit, _ in unit_mappings))
    is_faceted = uses_normals and (geometry.normals is None or classic_appearance.shading == ShadeModel.FACETED)
    arrays: dict[str | int, Any] = {unit_index: mapping for unit_index, (_, mapping) in enumerate(unit_mappings)}
    arrays["faces"] = primitives if is_faceted or (is_varying and primitives.face_colors is not None) else None
    if coloring is not None:
        arrays["colors"] = coloring
    usage = usage._replace(
        units=tuple([unit for unit, _ in unit_mappings]),
        tint=tuple(np.multiply(classic_appearance.color, usage.tint).tolist()) if coloring is None else WHITE,
        is_lit=is_lit,
        world_matrix_bytes=b"",
        tracks_vertex_colors=is_lit and coloring is not None,
        is_translucent=usage.is_translucent
        or usage.tint[3] < 1
        or bool(is_varying and colors is not None and (colors[:, 3:] < 1).any()),
    )
    return VertexRequirements(
        primitives, usage, arrays, is_faceted * (1 if classic_appearance.winding == Winding.CCW else -1)
    )


def group_by_vertex_buffer(
    submesh_requirements: list[VertexRequirements],
) -> list[tuple[dict[str | int, Any], list[VertexRequirements]]]:
    """Group submeshes that can share a vertex buffer. Return (merged array requirements, members) for each group."""
    groups: list[tuple[dict[str | int, Any], list[VertexRequirements]]] = []
    for requirements in submesh_requirements:
        for arrays, members in groups[-8:]:  # a bounded search avoids quadratic time with thousands of submeshes
            if all(arrays.get(key, required) == required for key, required in requirements.arrays.items()):
                arrays.update(requirements.arrays)
                members.append(requirements)
                break
        else:
            groups.append((dict(requirements.arrays), [requirements]))
    return groups


def _list_unmapped_texcoord_sets(geometry: Geometry, array_requirements: Iterable[dict[str | int, Any]]) -> list[int]:
    """Return the indices of the texture coordinate sets of `geometry` that none of `array_requirements` stores."""
    sources = {arrays[key].source for arrays in array_requirements for key in arrays if isinstance(key, int)}
    texcoord_sets = enumerate((geometry.texcoords, *geometry.extra_texcoords))
    return [set_index for set_index, texcoords in texcoord_sets if texcoords is not None and set_index not in sources]


def add_unused_arrays(arrays: dict[str | int, Any], geometry: Geometry) -> None:
    """Add to the requirements `arrays` the data of `geometry` that no appearance uses, where the buffer has room.

    An application may assign its own appearances.
    """
    if "colors" not in arrays and arrays["faces"] is None and _has_color(geometry.colors):
        arrays["colors"] = VertexColoring(True, WHITE)
    unmapped_sets = _list_unmapped_texcoord_sets(geometry, [arrays])
    if 0 not in arrays and unmapped_sets[:1] == [1]:  # set 1 keeps its index
        unmapped_sets.insert(0, 0)
    free_units = [unit_index for unit_index in range(MAX_TEXTURE_UNITS) if unit_index not in arrays]
    arrays.update(zip(free_units, map(TexCoordMapping, unmapped_sets), strict=False))


def report_dropped_arrays(
    context: M3GExportContext, geometry: Geometry, array_requirements: list[dict[str | int, Any]]
) -> None:
    """Warn about the vertex arrays of `geometry` that none of `array_requirements` stores."""
    has_color_array = any("colors" in arrays and arrays["colors"].is_varying for arrays in array_requirements)
    context.export_warnings.add_if(
        {
            "Geometry.attributes": geometry.attributes,
            "tangents": geometry.tangents is not None,
            "unused vertex colours": not has_color_array and _has_color(geometry.colors),
            "unused texture coordinate sets": _list_unmapped_texcoord_sets(geometry, array_requirements),
        }
    )
