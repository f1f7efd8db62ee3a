"""Conversion to and from the trimesh library's objects. Only `to_trimesh` imports trimesh."""

from dataclasses import replace
from typing import Any

import numpy as np

from grove3d.appearance.appearance import Appearance
from grove3d.appearance.image import Image2D, convert_pillow_image
from grove3d.appearance.texture import Texture2D
from grove3d.core.attribute_types import NDArray
from grove3d.core.errors import InvalidValueError, MissingExtraError, translate_memory_errors
from grove3d.core.scene_lock import SCENE_LOCK
from grove3d.core.srgb import decode_srgb, encode_srgb
from grove3d.formats.common.export_warnings import ExportWarnings
from grove3d.formats.common.flat_appearance import FormatFeatures
from grove3d.formats.common.flat_mesh import FlatMesh, weld_vertices
from grove3d.formats.common.flattening import flatten_scene
from grove3d.formats.common.gltf_metadata import list_metadata_features
from grove3d.formats.common.mesh_builder import (
    WHITE,
    create_default_appearance,
    create_point_cloud_appearance,
    drop_unused_alpha,
    is_default_color,
)
from grove3d.formats.common.mesh_source import (
    MeshSource,
    NormalOrigin,
    VertexProvenance,
    report_source_data,
    set_provenance,
)
from grove3d.formats.common.precision import quantize_colors
from grove3d.formats.common.vertex_normals import needs_normals
from grove3d.geometry.geometry import Geometry
from grove3d.geometry.indices import line_strips
from grove3d.geometry.normals import with_normals
from grove3d.scene.node import Node
from grove3d.scene.shape import Shape3D
from grove3d.scene.world import World

_TEXTURE_NAMES = {
    "normal_map": "normalTexture",
    "emissive_map": "emissiveTexture",
    "occlusion_map": "occlusionTexture",
    "metallic_roughness_map": "metallicRoughnessTexture",
}
_TRIMESH_FEATURES = FormatFeatures(
    ("alpha_threshold",), ("metallic", "roughness", "emissive", *_TEXTURE_NAMES), names=("shape", "material")
)


def from_trimesh(source: Any) -> World:
    """Convert `source`, a trimesh Trimesh, PointCloud, Path or Scene, to a World.

    Instances in a Scene share their Geometry.
    """
    if hasattr(source, "graph") and hasattr(source, "geometry"):
        parts = {name: _import_geometry(geometry) for name, geometry in source.geometry.items()}
        instances = ((node, *source.graph[node]) for node in source.graph.nodes_geometry)
        return World(*(Shape3D(*parts[name], matrix=matrix, name=str(node)) for node, matrix, name in instances))
    return World(Shape3D(*_import_geometry(source)))


def _import_geometry(source: Any) -> tuple[Geometry, Appearance]:
    if hasattr(source, "faces"):
        return _import_mesh(source)
    if hasattr(source, "entities"):
        strips = [entity.discrete(source.vertices) for entity in source.entities]
        points = np.concatenate(strips) if strips else np.empty((0, 3))
        lines = line_strips(len(points), [len(strip) for strip in strips])
        return Geometry(np.pad(points, ((0, 0), (0, 3 - points.shape[1]))), lines=lines), create_default_appearance(2)
    if hasattr(source, "vertices") and hasattr(source, "colors"):
        colors = _import_colors(source.colors) if np.size(source.colors) else None
        return Geometry(source.vertices, colors=colors), create_point_cloud_appearance(colors is not None, False)
    raise InvalidValueError(f"source must be a trimesh Trimesh, PointCloud, Path or Scene, got {type(source).__name__}")


def _import_colors(colors: Any) -> NDArray:
    return drop_unused_alpha(np.asarray(colors, np.uint8))


def _import_mesh(mesh: Any) -> tuple[Geometry, Appearance]:
    visual, arrays, appearance = mesh.visual, {}, create_default_appearance(3)
    if visual.kind == "vertex":
        arrays["colors"] = _import_colors(visual.vertex_colors)
    elif visual.kind == "face":
        arrays["face_colors"] = _import_colors(visual.face_colors)
    elif visual.kind == "texture":
        arrays["texcoords"], appearance = visual.uv, _import_material(visual.material, visual.uv is not None)
    positions = np.reshape(mesh.vertices, (-1, 3))
    geometry = Geometry(positions, np.reshape(mesh.faces, (-1, 3)), **arrays)
    if "vertex_normals" in mesh._cache:  # only if cached: computing them would smooth every edge
        geometry.normals = mesh.vertex_normals
    elif len(mesh.faces):
        geometry = with_normals(geometry)
        source_indices = np.arange(len(geometry.positions), dtype=np.int32)
        source_indices[geometry.triangles] = mesh.faces
        set_provenance(geometry, VertexProvenance(MeshSource(len(positions)), source_indices), NormalOrigin.DEFAULT)
    return geometry, appearance


def _import_material(material: Any, has_texcoords: bool) -> Appearance:
    """Convert a SimpleMaterial, whose colours are sRGB, or a PBRMaterial, which follows glTF."""
    is_pbr = hasattr(material, "baseColorTexture")
    image = material.baseColorTexture if is_pbr else getattr(material, "image", None)
    # Texture coordinates refer to the stored rows, whatever the EXIF orientation.
    pixels = convert_pillow_image(image) if image is not None and has_texcoords else None
    if not is_pbr:  # trimesh gives textured materials a dark default colour, which its viewer ignores
        return create_default_appearance(3, WHITE if image else tuple(material.main_color / 255), texture=pixels)
    factor = np.ones(4) if material.baseColorFactor is None else material.baseColorFactor / 255
    options: dict[str, Any] = {"blend": "auto" if material.alphaMode == "BLEND" else "replace"}
    if material.alphaMode == "MASK":
        options["alpha_threshold"] = np.clip(0.5 if material.alphaCutoff is None else material.alphaCutoff, 0, 1)
    color = *np.where(factor < 1, encode_srgb(factor), 1)[:3], factor[3]
    appearance = create_default_appearance(3, color, texture=pixels, **options)
    if material.emissiveFactor is not None and material.emissiveTexture is None and appearance.material is not None:
        appearance.material.emissive = tuple(encode_srgb(material.emissiveFactor))
    return appearance


@translate_memory_errors("convert the scene")
def to_trimesh(scene: Node) -> Any:
    """Return a trimesh Scene of the visible shapes in `scene`, in world space.

    Its `.to_mesh()` merges them into one Trimesh. One Grove3DWarning lists the features that trimesh cannot represent.
    """
    try:
        import trimesh
    except ImportError:
        raise MissingExtraError("to_trimesh needs the trimesh package: pip install trimesh") from None
    trimesh_scene, export_warnings = trimesh.Scene(), ExportWarnings()
    images: dict[Image2D, Any] = {}
    with SCENE_LOCK:
        for mesh in flatten_scene(scene, export_warnings, _TRIMESH_FEATURES):
            trimesh_scene.add_geometry(
                _export_mesh(trimesh, mesh, images, export_warnings), geom_name=mesh.shape.name or "shape"
            )
        report_source_data(scene, export_warnings)
        export_warnings.add_if(dict.fromkeys(list_metadata_features(scene), True))
    export_warnings.report("trimesh")
    return trimesh_scene


def _weld_mesh(mesh: FlatMesh, export_warnings: ExportWarnings) -> FlatMesh:
    """Merge the vertices that a reader duplicated, so that a closed mesh is watertight."""
    mesh = mesh if needs_normals([mesh], export_warnings) else replace(mesh, normals=None)
    arrays = [mesh.normals, mesh.texcoords, mesh.colors, *mesh.attributes.values()]
    welded = weld_vertices([mesh], *({mesh: array}.__getitem__ for array in arrays if array is not None))
    return mesh.gather_vertices(welded.first_indices, welded.indices[0])


def _export_material(trimesh: Any, mesh: FlatMesh, images: dict[Image2D, Any]) -> Any:
    """Return a PBRMaterial, whose colour factors are linear. `images` caches the Pillow images."""
    from PIL import Image

    def export_texture(texture: Texture2D | None) -> Any:
        if texture is not None and (image := texture.image) not in images:
            images[image] = Image.fromarray(image.rgba()[..., : 3 + image.translucent])
        return None if texture is None else images[texture.image]

    appearance, physical = mesh.appearance, mesh.physical_material
    options: dict[str, Any] = {"metallicFactor": 0.0}
    if physical is not None:
        options = {_TEXTURE_NAMES[name]: export_texture(texture) for name, texture in mesh.maps.items()}
        options |= {"metallicFactor": physical.metallic, "roughnessFactor": physical.roughness}
        options["emissiveFactor"] = physical.emissive[:3]
    if appearance.alpha_threshold and appearance.blend == "replace":
        options |= {"alphaMode": "MASK", "alphaCutoff": appearance.alpha_threshold}
    elif mesh.color[3] < 1 or (mesh.texture is not None and mesh.texture.image.translucent):
        options["alphaMode"] = "BLEND"
    return trimesh.visual.material.PBRMaterial(
        name=appearance.name or None,
        baseColorFactor=quantize_colors(np.append(decode_srgb(mesh.color[:3]), mesh.color[3])),
        baseColorTexture=export_texture(mesh.texture),
        doubleSided=appearance.cull == "none",
        **options,
    )


def _export_mesh(trimesh: Any, mesh: FlatMesh, images: dict[Image2D, Any], export_warnings: ExportWarnings) -> Any:
    mesh = (
        _weld_mesh(mesh, export_warnings) if mesh.vertices_per_primitive == 3 else mesh.convert_face_colors().compact()
    )
    positions, color = np.array(mesh.positions, np.float64), quantize_colors(np.array(mesh.color))
    colors, face_colors = (
        None if array is None else quantize_colors(array) for array in (mesh.colors, mesh.face_colors)
    )
    export_warnings.add_if({"Geometry.attributes": mesh.attributes and mesh.vertices_per_primitive < 3})
    if mesh.vertices_per_primitive == 1:
        return trimesh.PointCloud(positions, np.tile(color, (len(positions), 1)) if colors is None else colors)
    if mesh.vertices_per_primitive == 2:
        export_warnings.add_if({"colours along lines": colors is not None})
        entities = [trimesh.path.entities.Line(endpoints, color=color) for endpoints in mesh.indices]
        return trimesh.path.Path3D(entities, positions, process=False)

    has_colors = colors is not None or face_colors is not None
    has_material = bool(mesh.texture or mesh.physical_material) or (mesh.texcoords is not None and not has_colors)
    is_masked = has_material and mesh.appearance.blend == "replace"
    export_warnings.add_if({"Appearance.alpha_threshold": mesh.appearance.alpha_threshold and not is_masked})
    if has_material:
        export_warnings.add_if({"vertex colours combined with a texture": has_colors})
        visual = trimesh.visual.TextureVisuals(mesh.texcoords, _export_material(trimesh, mesh, images))
    else:
        export_warnings.add_if({"texture coordinates combined with vertex colours": mesh.texcoords is not None})
        if not has_colors and not is_default_color(mesh.color):
            face_colors = np.tile(color, (len(mesh.indices), 1))
        visual = trimesh.visual.ColorVisuals(vertex_colors=colors, face_colors=face_colors)
    return trimesh.Trimesh(
        positions,
        mesh.indices,
        vertex_normals=mesh.normals,
        visual=visual,
        vertex_attributes={name: np.array(array) for name, array in mesh.attributes.items()},
        process=False,
    )
