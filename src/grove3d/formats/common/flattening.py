"""Scene flattening for formats without a hierarchy: bakes transforms, instances and colours into world-space meshes."""

import re
from collections.abc import Iterable
from dataclasses import replace
from functools import cache

import numpy as np

from grove3d.appearance.appearance import Appearance, Winding
from grove3d.appearance.physical import PhysicalMaterial
from grove3d.core import limits
from grove3d.core.attribute_types import MAX_MAGNITUDE, NDArray
from grove3d.core.errors import LimitError
from grove3d.core.objects import SceneObject
from grove3d.core.srgb import encode_srgb
from grove3d.formats.common.export_warnings import ExportWarnings
from grove3d.formats.common.flat_appearance import (
    BakedTextures,
    FormatFeatures,
    bake_colors,
    bake_textures,
    report_appearance,
    to_rgba,
)
from grove3d.formats.common.flat_mesh import FlatMesh
from grove3d.formats.common.mesh_builder import WHITE
from grove3d.formats.common.mesh_source import FaceProvenance, get_face_provenance, get_normal_origin, get_provenance
from grove3d.formats.common.precision import narrow_positions
from grove3d.geometry.geometry import Geometry
from grove3d.scene.billboard import Facing
from grove3d.scene.node import Group, Node
from grove3d.scene.ordered_group import OrderedGroup
from grove3d.scene.shape import Drawable, Shape3D
from grove3d.scene.shared_group import Link
from grove3d.scene.switch import ViewSpecificGroup
from grove3d.scene.table.scene_table import SceneTable
from grove3d.scene.world import World
from grove3d.shading.modes import ImageFormat, ShadeModel, TextureMode
from grove3d.spatial.transforms import to_homogeneous

_VIEW_DEPENDENT = Facing | OrderedGroup | ViewSpecificGroup
_GENERATED_NAME = re.compile(r"(?:default|shape|material)(?:_\d+)?")
"""The names that the OBJ reader and writer give to unnamed objects."""

_BASE_FEATURES = FormatFeatures()
_MAX_VERTEX_COUNT = 2**31 - 1
_IDENTITY_3X3, _CYCLIC_AXES = np.eye(3), np.array([1, 2, 0, 1])


def flatten_scene(
    root: Node, export_warnings: ExportWarnings, features: FormatFeatures = _BASE_FEATURES
) -> list[FlatMesh]:
    """Return the visible drawables below `root` in their current pose, in world space.

    What neither a FlatMesh nor the format's `features` represent is added to `export_warnings`.
    """
    table = SceneTable.get_synced(root)
    drawables = _list_visible_drawables(table, export_warnings)
    if isinstance(root, World) and root.background is not None:
        export_warnings.add("Background")
    primitive_count = sum(
        len(drawable.primitives.get_indices(drawable.geometry))
        * (1 if shape.instances is None else len(shape.instances))
        for shape, _, drawable in drawables
    )
    limits.check("the number of primitives over all instances", primitive_count, limits.FILE_ELEMENTS)

    meshes, to_classic = [], cache(Appearance.classic)
    appearances: dict[tuple[Appearance, bool], None] = {}
    carrier_rows: set[int] = set()
    for shape, row, drawable in drawables:
        appearance, alpha = drawable.appearance, float(table.world_states["alpha"][row])
        assert appearance is not None
        mesh = _build_local_mesh(shape, row, drawable, to_classic(appearance), alpha, features, export_warnings)
        if mesh is not None:
            if len(shape.submeshes) > 1:  # the first faces or lines of a shape carry its unused vertices
                is_carrier = mesh.vertices_per_primitive > 1 and row not in carrier_rows
                mesh = mesh.compact(*[_find_unused_vertices(shape, drawable.geometry)] if is_carrier else [])
                carrier_rows.update([row] * is_carrier)
            mesh = _transform_to_world(mesh, table.get_world_matrix(row))
            meshes.append(_encode_colors(mesh) if isinstance(appearance.material, PhysicalMaterial) else mesh)
            appearances[appearance, mesh.physical_material is not None] = None
    for appearance, keeps_physical in appearances:
        report_appearance(appearance, keeps_physical, features, export_warnings)
    _report_names(root, meshes, features, export_warnings)
    return meshes


def _find_unused_vertices(shape: Shape3D, geometry: Geometry) -> NDArray:
    """Return the indices of the vertices of `geometry` that no submesh of `shape` references."""
    is_unused = np.ones(len(geometry.positions), bool)
    for submesh in shape.submeshes:
        is_unused[submesh.get_indices(geometry)] = False
    return np.flatnonzero(is_unused)


def _report_names(
    root: Node, meshes: list[FlatMesh], features: FormatFeatures, export_warnings: ExportWarnings
) -> None:
    def has_names(owners: Iterable[SceneObject]) -> bool:
        return any(owner.name and not _GENERATED_NAME.fullmatch(owner.name) for owner in owners)

    groups = (node for node in root.walk() if node is not root and isinstance(node, Group))
    export_warnings.add_if(
        {
            "the hierarchy of named groups": has_names(groups),
            "shape names": "shape" not in features.names and has_names(mesh.shape for mesh in meshes),
            "material names": "material" not in features.names and has_names(mesh.appearance for mesh in meshes),
        }
    )


def _list_visible_drawables(table: SceneTable, export_warnings: ExportWarnings) -> list[tuple[Shape3D, int, Drawable]]:
    """Return (shape, row in `table`, drawable) tuples, and add all other content to `export_warnings`."""
    drawables = []
    for row in table.list_preorder_rows().tolist():
        node = table.get_node(row)
        if getattr(node, "tracks", None):
            export_warnings.add("animation")
        has_extras = isinstance(node.user_object, dict) and all(isinstance(key, str) for key in node.user_object)
        export_warnings.add_if({"user ids": node.user_id, "user objects": not (node.user_object is None or has_extras)})
        if isinstance(node, Shape3D):
            if node.deforms:
                export_warnings.add("skins and morph targets")
            for drawable in node.list_drawables():
                if drawable.appearance is None or not table.world_states["visible"][row]:
                    export_warnings.add("hidden shapes")
                else:
                    drawables.append((node, row, drawable))
        if isinstance(node, _VIEW_DEPENDENT) or not isinstance(node, Shape3D | Group | Link):
            export_warnings.add(type(node).__name__)
    return drawables


def _build_local_mesh(
    shape: Shape3D,
    row: int,
    drawable: Drawable,
    classic_appearance: Appearance,
    alpha: float,
    features: FormatFeatures,
    export_warnings: ExportWarnings,
) -> FlatMesh | None:
    """Return `drawable` as a FlatMesh in its shape's local space, or None if it has no primitives or instances."""
    geometry, primitives, appearance = drawable
    assert appearance is not None
    geometry.validate()
    if shape.instances is not None:
        shape.instances.validate()
    indices = primitives.get_indices(geometry)
    if not len(indices) or (shape.instances is not None and not len(shape.instances)):
        return None
    color, colors, face_colors = bake_colors(drawable, alpha, features, export_warnings)
    if colors is not None and appearance.shading == ShadeModel.FLAT and indices.shape[1] > 1:
        face_colors, colors = colors.take(indices[:, -1], axis=0), None
    has_instance_colors = shape.instances is not None and shape.instances.colors is not None

    physical_material, baked = None, BakedTextures(None, None, {}, geometry.texcoords)
    if indices.shape[1] == 3:
        material, is_uniform = appearance.material, colors is None and face_colors is None and not has_instance_colors
        if (
            isinstance(material, PhysicalMaterial)
            and not material.unlit
            and features.physical_attributes
            and is_uniform
        ):
            physical_material = material
        baked = bake_textures(geometry, classic_appearance, physical_material, features, export_warnings)
    elif classic_appearance.textures:
        export_warnings.add("textures on lines and points")
    if (unit := baked.base_unit) is not None and unit.mode != TextureMode.MODULATE:
        if unit.mode == TextureMode.REPLACE and unit.texture.format != ImageFormat.ALPHA and not has_instance_colors:
            color, colors, face_colors = (1, 1, 1, 1 if unit.texture.format.has_alpha else color[3]), None, None
        else:
            export_warnings.add("TextureUnit.mode")
    export_warnings.add_if({"Geometry.extra_texcoords": geometry.extra_texcoords})
    export_warnings.add_if({"Geometry.tangents": geometry.tangents is not None})

    provenance = get_provenance(geometry)
    return FlatMesh(
        shape=shape,
        row=row,
        appearance=classic_appearance,
        physical_material=physical_material,
        indices=indices,
        color=color,
        positions=geometry.positions,
        normals=None if appearance.shading == ShadeModel.FACETED else geometry.normals,
        texcoords=None if baked.texcoords is None else _convert_to_uv(baked.texcoords),
        colors=colors,
        face_colors=face_colors,
        texture=baked.texture,
        maps=baked.maps,
        attributes=dict(geometry.attributes),
        pool_key=row if provenance is None or shape.instances is not None else provenance.source,
        vertex_ids=np.array(provenance.source_indices if provenance else np.arange(len(geometry.positions)), np.int64),
        source=provenance.source if provenance else None,
        face_provenance=get_face_provenance(primitives) if provenance else None,
        normal_origin=get_normal_origin(geometry),
    )


def _convert_to_uv(texcoords: NDArray) -> NDArray:
    return np.asarray(texcoords if texcoords.shape[1] == 2 else to_homogeneous(texcoords)[:, :2], np.float32)


def _encode_colors(mesh: FlatMesh) -> FlatMesh:
    """Convert the colours of `mesh` from linear to sRGB."""

    def encode(rgba: NDArray) -> NDArray:
        return np.where([True, True, True, False] & (rgba < 1), encode_srgb(rgba), rgba)

    colors, face_colors = (None if array is None else encode(array) for array in (mesh.colors, mesh.face_colors))
    return replace(mesh, color=tuple(encode(np.array(mesh.color)).tolist()), colors=colors, face_colors=face_colors)


def _store_positions(positions: NDArray, mesh: FlatMesh) -> NDArray:
    """Validate the float64 world `positions` of `mesh`, and return them in its dtype if that is precise enough."""
    if not (max_coordinate := abs(positions).max()) < MAX_MAGNITUDE:
        raise LimitError(f"a world coordinate is {max_coordinate:g}, past the limit of {MAX_MAGNITUDE:g}")
    return narrow_positions(positions) if mesh.positions.dtype == np.float32 else positions


def _transform_to_world(mesh: FlatMesh, world_from_local: NDArray) -> FlatMesh:
    """Expand the instances of `mesh` and transform them by the 4x4 `world_from_local`."""
    instances, appearance = mesh.shape.instances, mesh.appearance
    if instances is None and appearance.winding == Winding.CCW and (world_from_local[:3, :3] == _IDENTITY_3X3).all():
        if not (translation := world_from_local[:3, 3]).any():
            return mesh
        positions = _store_positions(mesh.positions + translation, mesh)
        return replace(mesh, pool_key=(mesh.pool_key, world_from_local.tobytes()), positions=positions)
    matrices = world_from_local[None] if instances is None else world_from_local @ instances.matrices()
    linear, instance_count, vertex_count = matrices[:, :3, :3], len(matrices), len(mesh.positions)
    limits.check("the number of vertices over all instances", instance_count * vertex_count, limits.FILE_ELEMENTS)
    mirrored = np.linalg.det(linear) < 0
    indices = mesh.indices + vertex_count * np.arange(instance_count, dtype=np.int32)[:, None, None]
    if mesh.vertices_per_primitive == 3:
        needs_rewinding = (mirrored & (not appearance.mirror_flips_faces)) ^ (appearance.winding == Winding.CW)
        indices[needs_rewinding] = indices[needs_rewinding, :, ::-1]
        if mesh.face_provenance is not None:
            mesh = replace(mesh, face_provenance=mesh.face_provenance.rewind(needs_rewinding[:1]))
    if mesh.face_provenance is not None and instance_count > 1:
        mesh = replace(mesh, face_provenance=FaceProvenance(np.tile(mesh.face_provenance.rows, instance_count)))
    indices = indices.reshape(-1, mesh.vertices_per_primitive)
    if instances is None and np.array_equal(world_from_local, np.eye(4)):
        return replace(mesh, indices=indices)

    positions = _store_positions((mesh.positions @ linear.mT + matrices[:, None, :3, 3]).reshape(-1, 3), mesh)
    normals = mesh.normals
    if normals is not None:
        cyclic = linear.take(_CYCLIC_AXES, axis=1).take(_CYCLIC_AXES, axis=2)  # np.cross is slow for one matrix
        cofactors = cyclic[:, :3, :3] * cyclic[:, 1:, 1:] - cyclic[:, :3, 1:] * cyclic[:, 1:, :3]
        cofactors[mirrored] *= -1
        normals = (normals @ cofactors.mT).reshape(-1, 3)
        normals = (normals / np.linalg.norm(normals, axis=1, keepdims=True).clip(1e-300)).astype(np.float32)
    colors, face_colors, color = mesh.colors, mesh.face_colors, mesh.color
    if instances is not None and instances.colors is not None and colors is None and face_colors is None:
        colors, color = np.tile(np.array(color, np.float32), (vertex_count, 1)), WHITE
    tints = (
        np.ones((instance_count, 4), np.float32) if instances is None or instances.colors is None else instances.colors
    )
    colors, face_colors = (
        None if array is None else (array * to_rgba(tints)[:, None]).reshape(-1, 4) for array in (colors, face_colors)
    )
    id_stride = mesh.source.vertex_count if mesh.source else _MAX_VERTEX_COUNT
    return replace(
        mesh,
        pool_key=(mesh.pool_key, world_from_local.tobytes()),
        vertex_ids=(mesh.vertex_ids + id_stride * np.arange(instance_count)[:, None]).ravel(),
        indices=indices,
        color=color,
        positions=positions,
        normals=normals,
        texcoords=None if mesh.texcoords is None else np.tile(mesh.texcoords, (instance_count, 1)),
        colors=colors,
        face_colors=face_colors,
        attributes={name: np.tile(array, (instance_count, 1)) for name, array in mesh.attributes.items()},
    )
