"""Imports glTF meshes as Geometry, Submeshes, MorphTargets and Skins."""

import itertools
import re
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
import numpy as np

from grove3d.core import limits
from grove3d.core.attribute_types import MAX_MAGNITUDE, NDArray
from grove3d.core.errors import InvalidValueError
from grove3d.formats.common.gltf_metadata import MESH_PART_ROLE
from grove3d.formats.gltf import draco, schema
from grove3d.formats.gltf.reading import accessors
from grove3d.formats.gltf.reading.file import GltfFile, cache_by_index
from grove3d.formats.gltf.reading.materials import GltfMaterialReader
from grove3d.formats.gltf.reading.metadata import has_extras, to_attributes
from grove3d.formats.gltf.schema import get_item
from grove3d.geometry.deformation import MorphTarget, Skin
from grove3d.geometry.geometry import Geometry
from grove3d.geometry.indices import line_strips, triangle_fans, triangle_strips
from grove3d.scene.shape import Submesh

_GEOMETRY_ATTRIBUTES = {"POSITION": "positions", "NORMAL": "normals", "TANGENT": "tangents", "COLOR_0": "colors"}
_WIDTHS_BY_SEMANTIC = {
    "POSITION": (3,),
    "NORMAL": (3,),
    "TANGENT": (4,),
    "COLOR": (3, 4),
    "TEXCOORD": (2,),
    "JOINTS": (4,),
    "WEIGHTS": (4,),
    "": (1, 2, 3, 4),  # application-specific attributes, whose names start with an underscore
}


_MORPH_SEMANTICS = re.compile(r"POSITION|NORMAL|TANGENT|COLOR_0|TEXCOORD_\d+")


class ShapeTemplate(NamedTuple):
    """The primitives of a mesh that share vertex data. Each node that uses the mesh creates one shape from it."""

    shape_attributes: dict[str, Any]
    """Keyword arguments for Shape3D."""
    targets: list[MorphTarget]
    skin: Skin | None


class GltfMeshReader:
    def __init__(self, file: GltfFile) -> None:
        self.file, self.input_file, self.material_reader = file, file.input_file, GltfMaterialReader(file)
        self._templates: dict[bytes, ShapeTemplate] = {}

    @cache_by_index("mesh")
    def read_templates(self, index: int) -> list[ShapeTemplate]:
        mesh = get_item(self.file.document.meshes, index, "mesh")
        groups: dict[str, list[schema.Primitive]] = {}
        for primitive in mesh.primitives:
            if "POSITION" in primitive.attributes:  # the specification says to skip the others
                key = repr((sorted(primitive.attributes.items()), primitive.targets, _get_draco_extension(primitive)))
                groups.setdefault(key, []).append(primitive)
        templates = [self._get_shared_template(mesh, primitives) for primitives in groups.values()]
        # A shared Geometry has the name of the first mesh that uses it.
        is_renamed = any(template.shape_attributes["geometry"].name != mesh.name for template in templates)
        roles = self.file.metadata.read("mesh", mesh, name=mesh.name if is_renamed else None)
        if len(templates) > 1:
            roles |= self.file.metadata.read(MESH_PART_ROLE, schema.Property(), index=index)
        metadata = to_attributes(roles)
        return [template._replace(shape_attributes=template.shape_attributes | metadata) for template in templates]

    def _get_shared_template(self, mesh: schema.Mesh, primitives: list[schema.Primitive]) -> ShapeTemplate:
        """Return a cached template, so that meshes that differ only in material share their Geometry."""
        if len(primitives) > 1:
            return self._build_template(mesh, primitives)
        without_materials = msgspec.structs.replace(primitives[0], material=None, extensions=None)
        key = msgspec.json.encode([without_materials, _get_draco_extension(primitives[0]), _read_target_names(mesh)])
        self.file.metadata.read("primitive", primitives[0])  # marks it as read, even if the template is cached
        if key not in self._templates:
            self._templates[key] = self._build_template(mesh, primitives)
        template = self._templates[key]
        appearance_attributes = self.material_reader.read_appearance_attributes(primitives[0])
        return template._replace(shape_attributes=template.shape_attributes | appearance_attributes)

    def _build_template(self, mesh: schema.Mesh, primitives: list[schema.Primitive]) -> ShapeTemplate:
        decoded, draco_indices = self._decompress(primitives[0])
        arrays = self._read_arrays(primitives[0].attributes, decoded)
        vertex_count = len(arrays["POSITION"])
        limits.check("its number of vertices", vertex_count, limits.FILE_ELEMENTS)
        index_sets: list[dict[str, Any]] = [
            self._read_indices(primitive, vertex_count, draco_indices) for primitive in primitives
        ]
        self._remove_invalid_vertices(arrays, index_sets)
        vertex_attributes, metadata = self._convert_vertex_arrays(arrays)
        primitive_metadata = [self.file.metadata.read("primitive", primitive) for primitive in primitives]
        if len(primitives) == 1:
            vertex_attributes |= index_sets[0] | to_attributes(metadata | primitive_metadata[0])
            geometry = Geometry(**vertex_attributes, name=mesh.name)
            attributes: dict[str, Any] = {"geometry": geometry}
        else:
            geometry = Geometry(**vertex_attributes, **to_attributes(metadata), name=mesh.name)
            read_appearance = self.material_reader.read_appearance_attributes
            submeshes = [
                Submesh(**(read_appearance(primitive) | index_arrays | to_attributes(submesh_metadata)))
                for index_arrays, primitive, submesh_metadata in zip(
                    index_sets, primitives, primitive_metadata, strict=True
                )
            ]
            for submesh in submeshes:
                submesh.get_indices(geometry)
            attributes = {"geometry": geometry, "submeshes": submeshes}
        targets = [self._read_morph_target(target, geometry) for target in primitives[0].targets]
        for target, name in zip(targets, _read_target_names(mesh), strict=False):
            target.name = name
        return ShapeTemplate(attributes, targets, _read_skin(arrays))

    def _remove_invalid_vertices(self, arrays: dict[str, NDArray], index_sets: list[dict[str, NDArray]]) -> None:
        """Remove the primitives that use a NaN or infinite position, in place, with a warning.

        Such a vertex is moved onto a valid one, so that the other arrays stay aligned and the bounds are unaffected.
        """
        positions = arrays["POSITION"]
        if not positions.size or (positions.min() > -MAX_MAGNITUDE and positions.max() < MAX_MAGNITUDE):
            return
        is_valid = abs(positions).max(axis=1) < MAX_MAGNITUDE
        if not is_valid.any():
            raise InvalidValueError("every POSITION is NaN or infinite")
        self.input_file.warn("POSITION contains NaN or infinity; the primitives that use those vertices are left out")
        arrays["POSITION"] = np.where(is_valid[:, None], positions, positions[is_valid.argmax()])
        for index_arrays in index_sets:
            for name, indices in index_arrays.items():
                rows = Submesh._attributes[name].convert_checked(Submesh(), indices)
                is_out_of_range = rows >= len(positions)  # kept, so that validation reports it
                index_arrays[name] = rows[(is_valid.take(rows, mode="clip") | is_out_of_range).all(axis=1)]

    def _decompress(self, primitive: schema.Primitive) -> tuple[dict[str, NDArray], NDArray | None]:
        """Return the Draco-decoded attributes and indices of `primitive`, or ({}, None) if not compressed."""
        extension = _get_draco_extension(primitive)
        if not extension:
            return {}, None
        position_accessor = get_item(self.file.document.accessors, primitive.attributes["POSITION"], "accessor")
        if position_accessor.buffer_view is not None and not draco.is_available():  # use the uncompressed fallback
            return {}, None
        data = self.file.get_buffer_view(extension.buffer_view)
        vertex_count, triangle_count = draco.read_declared_counts(data)
        index_accessor = (
            position_accessor
            if primitive.indices is None
            else get_item(self.file.document.accessors, primitive.indices, "accessor")
        )
        # The margins allow for exporters' counts, which are often inexact.
        if vertex_count > 2 * position_accessor.count or triangle_count > index_accessor.count:
            raise InvalidValueError(
                f"its Draco data declares {vertex_count:,} vertices and {triangle_count:,} triangles, "
                f"but its accessors declare {position_accessor.count:,} vertices and {index_accessor.count:,} indices"
            )
        self.file.add_implied_bytes(12 * (vertex_count + triangle_count))
        return draco.decode_mesh(data, extension.attributes)

    def _read_arrays(
        self, attributes: dict[str, int], decoded: dict[str, NDArray], *, is_morph_target: bool = False
    ) -> dict[str, NDArray]:
        """Return the arrays of `attributes`, keyed by glTF semantic, and record the unsupported ones as dropped.

        Non-finite values become 0, except in the base POSITION: exporters write NaN normals for degenerate faces.
        """
        arrays = {}
        for name, accessor_index in attributes.items():
            widths = (3,) if is_morph_target and name == "TANGENT" else _WIDTHS_BY_SEMANTIC.get(name.partition("_")[0])
            is_matrix = name.startswith("_") and self._get_accessor_type(accessor_index).startswith("MAT")
            is_bad_tangent = is_morph_target and name == "TANGENT" and self._get_accessor_type(accessor_index) != "VEC3"
            if not widths or is_matrix or is_bad_tangent or (is_morph_target and not _MORPH_SEMANTICS.fullmatch(name)):
                feature = f"the {'morph target' if is_morph_target else 'vertex'} attribute {name[:80]}"
                self.file.metadata.dropped_features[feature] = None
                continue
            array = accessors.read_accessor(self.file, accessor_index, *widths, decoded=decoded.get(name))
            if (is_morph_target or name != "POSITION") and array.dtype.kind == "f" and not np.isfinite(array).all():
                self.input_file.warn(f"{name} contains NaN or infinity, which is read as 0")
                array = np.nan_to_num(array, posinf=0, neginf=0)
            arrays[name] = array
        return arrays

    def _get_accessor_type(self, accessor_index: int) -> str:
        return get_item(self.file.document.accessors, accessor_index, "accessor").type

    def _convert_vertex_arrays(self, arrays: dict[str, NDArray]) -> tuple[dict[str, Any], dict[str, str]]:
        """Convert `arrays`, keyed by glTF semantic, to keyword arguments for Geometry and its `gltf_metadata`."""
        attributes: dict[str, Any] = {
            attribute: arrays[name] for name, attribute in _GEOMETRY_ATTRIBUTES.items() if name in arrays
        }
        if "colors" in attributes and attributes["colors"].dtype != np.uint8:
            attributes["colors"] = attributes["colors"].clip(0, 1)
        if "normals" in attributes and not attributes["normals"][:1].any() and not attributes["normals"].any():
            del attributes["normals"]
        if "normals" not in attributes:  # the specification says to ignore tangents without normals
            attributes.pop("tangents", None)
        if texcoord_sets := _collect_sets(arrays, "TEXCOORD"):
            attributes.update(texcoords=texcoord_sets[0], extra_texcoords=texcoord_sets[1:])
        standard_names = {*_GEOMETRY_ATTRIBUTES, *(f"TEXCOORD_{index}" for index in range(len(texcoord_sets)))}
        metadata: dict[str, str] = {}
        for semantic, array in arrays.items():
            if semantic in standard_names or semantic.startswith(("JOINTS_", "WEIGHTS_")):
                continue
            if not semantic.startswith("_") and len(array) != len(arrays["POSITION"]):
                self.file.metadata.dropped_features[f"the vertex attribute {semantic[:80]}"] = None
                continue
            name = semantic[1:] if semantic.startswith("_") and semantic[1:] not in arrays else semantic
            attributes.setdefault("attributes", {})[name] = array
            metadata |= self.file.metadata.read(
                f"attribute {name}",
                schema.Property(),
                semantic=semantic if name == semantic else None,
                component_type=schema.COMPONENT_TYPES.get(array.dtype) if array.dtype.kind in "iu" else None,
            )
        return attributes, metadata

    def _read_indices(
        self, primitive: schema.Primitive, vertex_count: int, draco_indices: NDArray | None
    ) -> dict[str, NDArray]:
        mode = primitive.mode
        if draco_indices is not None:
            return {"triangles": draco_indices}
        if primitive.indices is None:
            self.file.add_implied_bytes(4 * vertex_count)
            indices = np.arange(vertex_count, dtype=np.int32)
        else:
            indices = accessors.read_accessor(self.file, primitive.indices, 1)[:, 0]
        match mode:
            case schema.POINTS:
                return {"points": indices}
            case schema.LINES:
                return {"lines": indices[: len(indices) // 2 * 2]}
            case schema.LINE_LOOP | schema.LINE_STRIP:
                return {"lines": line_strips(np.append(indices, indices[: mode == schema.LINE_LOOP]))}
            case schema.TRIANGLES:
                return {"triangles": indices[: len(indices) // 3 * 3]}
        return {"triangles": (triangle_strips if mode == schema.TRIANGLE_STRIP else triangle_fans)(indices)}

    def _read_morph_target(self, attributes: dict[str, int], base: Geometry) -> MorphTarget:
        arrays = self._read_arrays(attributes, {}, is_morph_target=True)
        if "TANGENT" in arrays:  # the handedness does not morph
            arrays["TANGENT"] = np.pad(arrays["TANGENT"], ((0, 0), (0, 1)))
        offsets: dict[str, Any] = {
            attribute: arrays[key] for key, attribute in _GEOMETRY_ATTRIBUTES.items() if key in arrays
        }
        offsets["texcoords"] = arrays.get("TEXCOORD_0")
        offsets = {attribute: array for attribute, array in offsets.items() if getattr(base, attribute) is not None}
        if "colors" in offsets and base.colors is not None:
            offsets["colors"] = np.pad(offsets["colors"], ((0, 0), (0, 1)))[:, : base.colors.shape[1]]
        extra_texcoords = [arrays.get(f"TEXCOORD_{index + 1}") for index in range(len(base.extra_texcoords))]
        return MorphTarget(**offsets, extra_texcoords=extra_texcoords)


def _get_draco_extension(primitive: schema.Primitive) -> schema.Draco | None:
    return primitive.extensions.draco if primitive.extensions else None


def _read_target_names(mesh: schema.Mesh) -> list[str]:
    """Return the names of the morph targets, which by convention are in `extras.targetNames`."""
    if has_extras(mesh):
        with suppress(msgspec.DecodeError, RecursionError):
            members = msgspec.json.decode(mesh.extras, type=dict[str, msgspec.Raw])
            return [str(name) for name in msgspec.json.decode(members.get("targetNames", b"[]"), type=list)]
    return []


def _collect_sets(arrays: dict[str, NDArray], prefix: str) -> list[NDArray]:
    """Return the arrays named `prefix`_0, `prefix`_1 and so on, up to the first missing one."""
    names = itertools.takewhile(arrays.__contains__, (f"{prefix}_{set_index}" for set_index in itertools.count()))
    return [arrays[name] for name in names]


def _read_skin(arrays: dict[str, NDArray]) -> Skin | None:
    pairs = list(zip(_collect_sets(arrays, "JOINTS"), _collect_sets(arrays, "WEIGHTS"), strict=False))
    if not pairs:
        return None
    if any(len(array) != len(arrays["POSITION"]) for pair in pairs for array in pair):
        raise InvalidValueError(f"JOINTS_n and WEIGHTS_n must have {len(arrays['POSITION'])} elements, like POSITION")
    joints, weights = (np.hstack(sets) for sets in zip(*pairs, strict=True))
    return Skin(np.where(weights > 0, joints, 0), weights.clip(0))
