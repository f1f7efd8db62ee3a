"""Conversion of MTL materials to appearances, with heuristics for the placeholder values that exporters write."""

import csv
import re
from dataclasses import replace
from functools import cache
from pathlib import Path

from grove3d.appearance.appearance import Appearance
from grove3d.appearance.material import Material
from grove3d.core.fork_safe_locks import cached_property
from grove3d.core.srgb import decode_srgb
from grove3d.formats.common.input_file import InputFile
from grove3d.formats.common.mesh_builder import (
    IndexedMesh,
    create_default_appearance,
    create_point_cloud_appearance,
    mark_implicit,
)
from grove3d.formats.common.path_resolver import UnresolvedReferenceError
from grove3d.formats.common.text_encoding import decode_file_name, decode_text, format_token
from grove3d.formats.obj.mtl import (
    CLASSIC_MAP_KEYWORDS,
    NORMAL_MAP_KEYWORDS,
    REFLECTANCE_MAP_KEYWORDS,
    UNSUPPORTED_SCALAR_KEYWORDS,
    MtlMaterial,
    read_library,
)
from grove3d.formats.obj.statements import ParsedObj
from grove3d.formats.obj.textures import MtlTextureCache, get_emissive_tint, load_pbr_images

_BLACK, _WHITE = (0.0, 0.0, 0.0), (1.0, 1.0, 1.0)
_PLACEHOLDER_AMBIENTS = (_BLACK, _WHITE, (0.2, 0.2, 0.2))
"""Ka values from programs that have no ambient colour. Used literally, they make unlit areas black or white."""

_PLACEHOLDER_GRAYS = (0, 0.4, 0.588, 0.6, 0.64, 0.753, 0.8)
"""The Kd that Maya, trimesh, 3ds Max, Assimp, old Blender, MeshLab and many others write beside a texture."""

_DEFAULT_DIFFUSE = Material.diffuse.default[:3]
_NO_MATERIAL_NAMES = (b"none", b"(null)", b"off")


@cache
def _load_java3d_table() -> dict[str, list[str]]:
    _, *rows = csv.reader(Path(__file__).with_name("java3d_materials.csv").read_text("ascii").splitlines())
    return {name: values for name, *values in rows}


def _get_java3d_material(name: str) -> MtlMaterial:
    """Return Java 3D's built-in material `name`, or its fallback material for an unknown name."""
    row = _load_java3d_table().get(name.lower() or "default", ["0.2 0.2 0.2", "1 1 1", "1 1 1", "64", "1", "2"])
    colors = {key: tuple(map(float, value.split())) for key, value in zip((b"ka", b"kd", b"ks"), row, strict=False)}
    scalars = {key: float(value) for key, value in zip((b"ns", b"d", b"illum"), row[3:], strict=True)}
    return MtlMaterial(name or "default", None, True, colors, scalars)


def _get_opacity(definition: MtlMaterial) -> float:
    """Return `d`, or else 1 - `Tr`, or else Maya's `Tf`. `Tr 1` counts as opaque, as MeshLab and others write it so."""
    scalars = definition.scalars
    if b"d" in scalars:  # beside map_d, Blender 2.7 writes `d 0`
        opacity = (
            1 if scalars[b"d"] == 0 and b"map_d" in definition.maps and not definition.is_literal else scalars[b"d"]
        )
    elif b"tr" in scalars:
        opacity = 1 - scalars[b"tr"] if scalars[b"tr"] < 1 else 1
    else:
        opacity = sum(definition.colors.get(b"tf", _WHITE)) / 3 or 1 if scalars.get(b"illum") == 4 else 1
    return min(max(opacity, 0), 1)


def _is_placeholder_tint(definition: MtlMaterial) -> bool:
    """Return whether `Kd` must not multiply the texture, because it is a default or its exporter ignores it."""
    if (diffuse := definition.colors.get(b"kd")) is None or definition.map_replaces_color:
        return True
    return len(set(diffuse)) == 1 and any(abs(diffuse[0] - gray) < 0.004 for gray in _PLACEHOLDER_GRAYS)


def _translate_blender_scalars(definition: MtlMaterial) -> MtlMaterial:
    """Recover `Pm` from `Ka`, where Blender stores it for a metal (`illum` 3 or 6)."""
    scalars, metallic = definition.scalars, definition.colors.get(b"ka", _BLACK)[0]
    if not (definition.is_from_blender and scalars.get(b"illum") in (3, 6) and metallic):
        return definition
    return replace(definition, scalars={b"pm": metallic} | scalars)


class ObjAppearanceCache:
    """The appearances of one OBJ file, each built on first use."""

    def __init__(self, input_file: InputFile, parsed_obj: ParsedObj, mesh: IndexedMesh) -> None:
        self._input_file = input_file
        self._material_names, self._has_colors = parsed_obj.material_names, parsed_obj.colors is not None
        self._winding = "cw" if mesh.is_clockwise else "ccw"
        self._is_point_cloud_with_normals = "normals" in mesh.arrays and not len(mesh.triangles)
        self._appearances: dict[tuple[int, int, bool, bool, str], Appearance] = {}
        self._textures = MtlTextureCache()
        self._definitions: dict[bytes, MtlMaterial] = {}
        self._has_all_libraries = bool(parsed_obj.libraries)
        for names in parsed_obj.libraries:
            for name in _split_library_names(decode_file_name(names)):
                try:
                    self._definitions |= read_library(input_file.open_reference(name, allow_substitute=True))
                except UnresolvedReferenceError as error:
                    input_file.warn_skipped("its materials are", error)
                    self._has_all_libraries = False
        # if so, treat `d 0` as opaque
        self._is_all_transparent = not any(map(_get_opacity, self._definitions.values()))

    @cached_property
    def _definitions_by_normalized_name(self) -> dict[bytes, MtlMaterial]:
        return {_normalize_name(name): definition for name, definition in self._definitions.items()}

    def _find_definition(self, name: bytes) -> MtlMaterial:
        """Return the material for the argument `name` of `usemtl`, which is empty before the first such statement."""
        normalized_name = _normalize_name(name or b"default")
        if definition := self._definitions.get(name) or self._definitions_by_normalized_name.get(normalized_name):
            return _translate_blender_scalars(definition)
        if len(self._material_names) == len(self._definitions) == 1:  # no usemtl at all, as in the YCB scans
            return _translate_blender_scalars(*self._definitions.values())
        is_known = decode_text(normalized_name) in _load_java3d_table() or normalized_name in _NO_MATERIAL_NAMES
        if self._has_all_libraries and not is_known:
            self._input_file.warn(f"no library defines the material {format_token(name)}, so its faces are white")
        return _get_java3d_material(decode_text(name))

    def get_appearance(
        self, material_index: int, vertices_per_primitive: int, has_texcoords: bool, has_vertex_colors: bool, cull: str
    ) -> Appearance:
        """Return the appearance of material `material_index` for primitives with the given vertex data."""
        key = material_index, vertices_per_primitive, has_texcoords, has_vertex_colors, cull
        if key not in self._appearances:
            definition = self._find_definition(self._material_names[material_index])
            if vertices_per_primitive == 3:
                appearance = self._build_surface_appearance(definition, has_texcoords, has_vertex_colors)
                appearance.update(name=definition.name, cull=cull, winding=self._winding)
            elif definition.name == "default" and definition.library is None:
                appearance = create_point_cloud_appearance(has_vertex_colors, self._is_point_cloud_with_normals)
            else:
                color = _WHITE if has_vertex_colors else definition.colors.get(b"kd", _DEFAULT_DIFFUSE)
                rgba = *color, self._get_alpha(definition)
                appearance = create_default_appearance(vertices_per_primitive, rgba, name=definition.name)
            if self._has_colors and not has_vertex_colors:  # its shape may also have coloured primitives
                appearance.vertex_colors = False
            self._appearances[key] = appearance
        return self._appearances[key]

    def _get_alpha(self, definition: MtlMaterial) -> float:
        return 1 if self._is_all_transparent and not definition.is_literal else _get_opacity(definition)

    def _build_surface_appearance(
        self, definition: MtlMaterial, has_texcoords: bool, has_vertex_colors: bool
    ) -> Appearance:
        colors, scalars, alpha = definition.colors, definition.scalars, self._get_alpha(definition)
        diffuse, ambient = colors.get(b"kd", _DEFAULT_DIFFUSE), colors.get(b"ka")
        is_unlit = scalars.get(b"illum") == 0
        # A PhysicalMaterial would treat vertex colours as linear.
        can_be_physical = not (has_vertex_colors or is_unlit)
        images = load_pbr_images(definition) if has_texcoords and can_be_physical else {}
        is_physical = can_be_physical and bool(images or scalars.get(b"pm") or b"pr" in scalars)
        units = self._textures.build_units(definition, is_physical) if has_texcoords else {}
        _warn_of_ignored_statements(definition, has_texcoords, can_be_physical)
        if not definition.is_literal:
            is_textured = b"map_kd" in units or (b"map_kd" in definition.maps and diffuse == _BLACK)
            if is_textured and _is_placeholder_tint(definition):
                diffuse, ambient = _WHITE, None
            ambient = None if ambient in _PLACEHOLDER_AMBIENTS or definition.is_from_blender else ambient
        if is_unlit:
            return Appearance(color=(*(_WHITE if has_vertex_colors else diffuse), alpha), textures=units.values())

        shininess = max(scalars.get(b"ns", Material.shininess.default), 0)
        # Ns < 1 washes out the surface
        has_specular = scalars.get(b"illum") != 1 and (shininess >= 1 or definition.is_literal)
        material = Material(
            diffuse=(*diffuse, 1 if has_vertex_colors else alpha),
            ambient=None if ambient == diffuse else ambient,
            emissive=_BLACK if b"map_ke" in definition.maps else colors.get(b"ke", _BLACK),
            specular=colors.get(b"ks", _BLACK) if has_specular else _BLACK,
            shininess=shininess,
        )
        if definition.library is None and definition.name.lower() not in _load_java3d_table().keys() - {"default"}:
            mark_implicit(material)
        if not is_physical:
            tint = *_WHITE, alpha if has_vertex_colors else 1
            return Appearance(material=material, color=tint, textures=units.values())
        from grove3d.formats.obj.physical import build_physical_material  # lazy: imports Pillow

        pbr_material = build_physical_material(material, definition, images)
        pbr_material.base_color_map = units.pop(b"map_kd", None)
        if emissive_unit := units.pop(b"map_ke", None):
            pbr_material.update(emissive=decode_srgb(get_emissive_tint(definition)), emissive_map=emissive_unit)
        return Appearance(material=pbr_material, textures=units.values())


def _warn_of_ignored_statements(definition: MtlMaterial, has_texcoords: bool, can_be_physical: bool) -> None:
    if (library := definition.library) is None:
        return
    used_keywords = CLASSIC_MAP_KEYWORDS + (NORMAL_MAP_KEYWORDS + REFLECTANCE_MAP_KEYWORDS) * can_be_physical
    if has_texcoords and (keywords := [keyword for keyword in definition.maps if keyword not in used_keywords]):
        library.warn(f"these maps are left out: {', '.join(map(decode_text, keywords))}")
    if keywords := [keyword for keyword in UNSUPPORTED_SCALAR_KEYWORDS if definition.scalars.get(keyword)]:
        library.warn(f"these statements are ignored: {', '.join(map(decode_text, keywords))}")
    if definition.scalars.get(b"illum") in (6, 7) and _get_opacity(definition) == 1 and b"map_d" not in definition.maps:
        library.warn("refraction (illum 6 and 7, Tf and Ni) is ignored, so such materials are opaque")


def _normalize_name(name: bytes) -> bytes:
    """Normalise case, whitespace, quotes and comments.

    `#25` in `Material #25` is part of the name; `# red` is a comment.
    """
    return b" ".join(name.lower().split()).partition(b" # ")[0].strip(b'"')


def _split_library_names(arguments: str) -> list[str]:
    """Return the file names of an `mtllib` statement. `arguments` is one name, which may contain spaces, or several."""
    arguments = arguments.partition(" # ")[0].strip()
    names = arguments.split() if re.search(r"(?i)\.mtl\s", arguments) else [arguments] * bool(arguments)
    return [name.strip('"') for name in names]
