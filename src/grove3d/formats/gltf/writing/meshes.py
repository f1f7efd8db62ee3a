"""Exports shapes as glTF meshes, baking winding, flat shading, face colours and polygon mode into the vertex data."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
import numpy as np

from grove3d.appearance.appearance import Appearance, Cull, PolygonMode, Winding
from grove3d.appearance.texture_unit import TextureUnit
from grove3d.core.attribute_types import NDArray
from grove3d.core.derived_cache import CacheKey, get_or_build
from grove3d.formats.baking import textures
from grove3d.formats.common.precision import can_use_float32
from grove3d.formats.gltf import schema
from grove3d.formats.gltf.writing import vertices
from grove3d.formats.gltf.writing.document_builder import DocumentBuilder, encode_json
from grove3d.formats.gltf.writing.export_warnings import GltfExportWarnings
from grove3d.formats.gltf.writing.materials import GltfMaterialKey, GltfMaterialWriter
from grove3d.formats.gltf.writing.primitive_encoder import GltfPrimitiveEncoder
from grove3d.formats.gltf.writing.variants import GltfVariantWriter, VariantItems
from grove3d.formats.gltf.writing.vertices import GltfVertexFormat, NamedArrays
from grove3d.geometry.deformation import MorphTarget, Skin
from grove3d.geometry.geometry import Geometry, Primitives
from grove3d.geometry.welding import find_unique_rows
from grove3d.scene.shape import Shape3D
from grove3d.shading.modes import ShadeModel

_FITS_FLOAT32 = CacheKey[bool]()
_MODE_BY_VERTEX_COUNT = {1: schema.POINTS, 2: schema.LINES, 3: schema.TRIANGLES}


class GltfMeshKey(NamedTuple):
    """The cache key of a glTF mesh: shapes with equal keys share one.

    `joint_count` is also the index of the extra joint that unweighted vertices are bound to.
    """

    geometry: Geometry
    parts: tuple[tuple[Primitives, Appearance], ...]
    variants: tuple[VariantItems, ...]
    """The variants of each part."""
    targets: tuple[MorphTarget, ...] = ()
    skin: Skin | None = None
    joint_count: int = 0
    tint: tuple[float, ...] = (1, 1, 1, 1)
    metadata: str | None = None
    """The shape's `gltf_metadata["mesh"]`."""
    is_skeleton_mirrored: bool | None = None
    """For a skinned mesh, whether the skeleton root has a negative determinant, which flips glTF's winding order."""


def compute_local_origin(geometry: Geometry) -> NDArray:
    """Return the offset to subtract from the positions so that float32 represents them precisely."""
    positions = geometry.positions
    is_near_origin = get_or_build(geometry, _FITS_FLOAT32, (positions,), lambda: can_use_float32(positions))
    return np.zeros(3) if is_near_origin else np.asarray(np.mean(geometry.get_aabb(), axis=0))


class GltfMeshWriter:
    def __init__(
        self, builder: DocumentBuilder, export_warnings: GltfExportWarnings, encoder: GltfPrimitiveEncoder
    ) -> None:
        self.builder, self.export_warnings, self.encoder = builder, export_warnings, encoder
        self.material_writer = GltfMaterialWriter(builder, export_warnings)
        self.variant_writer = GltfVariantWriter(self.material_writer)
        self._meshes: dict[Any, schema.Mesh] = {}
        self._mesh_indices: dict[tuple[int, ...], int] = {}
        self._vertex_cache: dict[Any, tuple[NamedArrays, list[NamedArrays]]] = {}

    def add_mesh(self, meshes: list[schema.Mesh]) -> int:
        """Return the index of the glTF mesh that joins `meshes`, results of `build_mesh`, adding it on first use."""
        if (key := tuple(map(id, meshes))) not in self._mesh_indices:
            primitives = [primitive for mesh in meshes for primitive in mesh.primitives]
            joined_mesh = msgspec.structs.replace(meshes[0], primitives=primitives)
            self._mesh_indices[key] = schema.append_item(self.builder.document.meshes, joined_mesh)
        return self._mesh_indices[key]

    def build_mesh(
        self, shape: Shape3D, mesh_key: GltfMeshKey, world_from_local: NDArray, get_camera_pose: Callable[[], NDArray]
    ) -> schema.Mesh:
        """Return the cached glTF mesh for `mesh_key`, which describes `shape`."""
        appearances = [appearance for _, appearance in mesh_key.parts]
        appearances += [appearance for items in mesh_key.variants for _, appearance in items if appearance]
        mesh_key = mesh_key._replace(metadata=shape.gltf_metadata.get("mesh"))
        needs_determinant = mesh_key.skin is not None or any(
            appearance.mirror_flips_faces for appearance in appearances
        )
        is_mirrored = needs_determinant and bool(np.linalg.det(world_from_local) < 0)
        is_view_dependent = any(
            textures.needs_transforms(unit) for appearance in appearances for unit in list_texture_units(appearance)
        )
        key = mesh_key, is_mirrored, is_view_dependent and world_from_local.tobytes()
        if key not in self._meshes:
            view = textures.TexGenTransforms(world_from_local, get_camera_pose()) if is_view_dependent else None
            primitives = [
                self._build_primitive(mesh_key, part_index, view, is_mirrored, key[2])
                for part_index in range(len(mesh_key.parts))
            ]
            mesh = schema.Mesh(primitives, name=mesh_key.geometry.name)
            self.builder.metadata.apply(mesh, shape, "mesh")
            _set_target_names(mesh, [target.name for target in mesh_key.targets])
            self._meshes[key] = mesh
        return self._meshes[key]

    def _build_primitive(
        self,
        mesh_key: GltfMeshKey,
        part_index: int,
        view: textures.TexGenTransforms | None,
        is_mirrored: bool,
        transform_key: Any,
    ) -> schema.Primitive:
        primitives, appearance = mesh_key.parts[part_index]
        geometry, face_colors = mesh_key.geometry, primitives.face_colors
        indices, arrays = primitives.get_indices(geometry), geometry.get_vertex_arrays()
        colors = geometry.colors if face_colors is None else face_colors
        has_vertex_alpha = colors is not None and colors.shape[1] == 4 and bool(colors[:, 3].min() < 1)
        is_faceted = indices.shape[1] == 3 and appearance.shading == ShadeModel.FACETED
        has_tangents = "tangent" in arrays and "normal" in arrays and not is_faceted
        material_key = GltfMaterialKey(appearance, mesh_key.tint, colors is not None, has_vertex_alpha, has_tangents)
        material, mappings = self.variant_writer.add_materials(material_key, mesh_key.variants[part_index])
        culls_front = indices.shape[1] == 3 and appearance.cull == Cull.FRONT
        vertex_format = GltfVertexFormat.from_material(
            material, arrays, 0 if is_faceted else -1 if culls_front and appearance.two_sided_lighting else 1
        )

        key = geometry, mesh_key.targets, mesh_key.skin, mesh_key.joint_count, vertex_format, transform_key
        if key not in self._vertex_cache:
            self._vertex_cache[key] = self._build_vertex_attributes(mesh_key, arrays, vertex_format, view)
        base, targets = self._vertex_cache[key]
        is_flat = appearance.shading == ShadeModel.FLAT and indices.shape[1] > 1
        is_clockwise = appearance.winding == Winding.CW
        corner_texcoords = vertices.build_face_normal_texcoords(arrays, indices, is_clockwise, vertex_format, view)
        if is_flat or corner_texcoords or (face_colors is not None and material.uses_vertex_colors):
            base, *targets = (_expand_to_corners(attributes, indices, is_flat) for attributes in (base, *targets))
            base |= corner_texcoords
            if face_colors is not None and material.uses_vertex_colors:
                face_attributes = vertices.build_attributes(
                    {"position": face_colors, "color": face_colors}, vertex_format._replace(texcoord_sources=()), view
                )
                base["COLOR_0"] = face_attributes["COLOR_0"].repeat(indices.shape[1], axis=0)
                targets = [
                    {name: array for name, array in attributes.items() if name != "COLOR_0"} for attributes in targets
                ]
            indices = np.arange(indices.size).reshape(indices.shape)
        if indices.shape[1] == 3:
            # Rewind unless the scene and glTF agree on whether a mirror transform reverses the winding order.
            is_reversed_in_scene = is_mirrored and not appearance.mirror_flips_faces
            is_reversed_in_file = (
                is_mirrored if mesh_key.is_skeleton_mirrored is None else mesh_key.is_skeleton_mirrored
            )
            needs_rewinding = is_clockwise ^ culls_front ^ is_reversed_in_scene ^ is_reversed_in_file
            indices = _apply_polygon_mode(indices[:, ::-1] if needs_rewinding else indices, appearance.polygon_mode)
        primitive = self.encoder.encode_primitive(base, targets, indices)
        primitive.material, primitive.mode = material.material_index, _MODE_BY_VERTEX_COUNT[indices.shape[1]]
        if mappings:
            primitive.extensions = primitive.extensions or schema.PrimitiveExtensions()
            primitive.extensions.variants = schema.VariantMappings(mappings)
        self.builder.metadata.apply(primitive, primitives, "primitive")
        return primitive

    def _build_vertex_attributes(
        self,
        mesh_key: GltfMeshKey,
        arrays: NamedArrays,
        vertex_format: GltfVertexFormat,
        view: textures.TexGenTransforms | None,
    ) -> tuple[NamedArrays, list[NamedArrays]]:
        """Return the base attributes and the offsets of each morph target."""
        base = vertices.build_attributes(arrays, vertex_format, view)
        base |= vertices.build_custom_attributes(mesh_key.geometry, base, self.export_warnings)
        if (origin := compute_local_origin(mesh_key.geometry)).any():
            base["POSITION"] = base["POSITION"] - origin
        if mesh_key.skin is not None:
            base |= vertices.build_skin_attributes(mesh_key.skin, mesh_key.joint_count)
        texcoord_sets = [array for name, array in arrays.items() if name.startswith("texcoord")]
        self.export_warnings.add_if(
            {
                "tangents without normals": "tangent" in arrays and "TANGENT" not in base,
                "vertex colours that the appearance ignores": "color" in arrays and "COLOR_0" not in base,
                "the third and fourth texture coordinates": any(array[:, 2:].any() for array in texcoord_sets),
            }
        )
        return base, [vertices.build_morph_offsets(arrays, target, vertex_format, view) for target in mesh_key.targets]


def list_texture_units(appearance: Appearance) -> Sequence[TextureUnit]:
    return [*appearance.textures, *getattr(appearance.material, "get_assigned_maps", dict)().values()]


def _set_target_names(mesh: schema.Mesh, names: list[str]) -> None:
    """Store the morph targets' `names` in `extras.targetNames`, by convention, keeping the other extras."""
    if any(names):
        with suppress(msgspec.ValidationError):  # the extras are not an object
            members = msgspec.json.decode(bytes(mesh.extras) or b"{}", type=dict[str, msgspec.Raw])
            mesh.extras = msgspec.Raw(encode_json(members | {"targetNames": names}))


def _expand_to_corners(arrays: NamedArrays, indices: NDArray, is_flat: bool) -> NamedArrays:
    """De-index `arrays`. With `is_flat`, colours and normals come from the provoking (last) vertex."""
    provoking_indices = indices[:, -1].repeat(indices.shape[1])
    return {
        name: array[provoking_indices if is_flat and name in ("COLOR_0", "NORMAL") else indices.ravel()]
        for name, array in arrays.items()
    }


def _apply_polygon_mode(triangles: NDArray, mode: PolygonMode) -> NDArray:
    """Return the indices of `triangles`, or of their unique edges or vertices, according to `mode`."""
    if mode == PolygonMode.FILL:
        return triangles
    if mode == PolygonMode.POINT:
        return np.asarray(np.unique(triangles)[:, None])
    edges = np.sort(triangles[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2), axis=1)
    return np.asarray(edges[find_unique_rows(edges).first_indices])
