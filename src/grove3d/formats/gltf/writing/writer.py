"""Entry point of glTF export: bakes each scene's nodes and animations, adds GROVE3D_scene, and writes glTF or GLB."""

from grove3d.formats.baking.animation import AnimationBaker
from grove3d.formats.baking.external_joints import include_external_joints
from grove3d.formats.common import gltf_metadata
from grove3d.formats.common.output_file import OutputFile
from grove3d.formats.gltf import schema
from grove3d.formats.gltf.lossless.saving import add_lossless_extension
from grove3d.formats.gltf.writing.document_builder import DocumentBuilder
from grove3d.formats.gltf.writing.export_warnings import GltfExportWarnings
from grove3d.formats.gltf.writing.meshes import GltfMeshWriter
from grove3d.formats.gltf.writing.metadata import decode_metadata, encode_user_object
from grove3d.formats.gltf.writing.node_table import GltfNodeTable
from grove3d.formats.gltf.writing.nodes import GltfNodeWriter
from grove3d.formats.gltf.writing.pointers import add_material_channels
from grove3d.formats.gltf.writing.primitive_encoder import GltfPrimitiveEncoder
from grove3d.scene.node import Node
from grove3d.scene.world import World


def write_file(
    root: Node,
    output_file: OutputFile,
    lossless: bool,
    quantize: bool,
    draco: bool,
    webp: bool,
    node_visibility: bool | None,
) -> None:
    builder = DocumentBuilder(output_file, webp)
    export_warnings = GltfExportWarnings(lossless)
    mesh_writer = GltfMeshWriter(builder, export_warnings, GltfPrimitiveEncoder(builder, quantize, draco))
    root, document = include_external_joints(root), builder.document
    other_worlds = root.other_scenes if isinstance(root, World) else ()
    mesh_writer.variant_writer.declare_variants([root, *other_worlds])
    visibility_flags = {decode_metadata(world, schema.VISIBILITY).required for world in gltf_metadata.list_worlds(root)}
    if node_visibility is None:
        node_visibility = bool(visibility_flags - {None})
    default_scene, *document.scenes = [
        _add_scene(scene_root, mesh_writer, node_visibility) for scene_root in (root, *other_worlds)
    ]
    if node_visibility and True in visibility_flags and schema.VISIBILITY in document.extensions_used:
        builder.declare_extension(schema.VISIBILITY, required=True)
    document.scene = min(decode_metadata(root, "scene").index or 0, len(other_worlds))
    document.scenes.insert(document.scene, default_scene)
    _add_asset_metadata(root, builder, export_warnings)
    (output_file.extension_only if lossless else output_file.unsupported).update(export_warnings.unsupported)
    if lossless:
        add_lossless_extension(root, builder)
    builder.write()


def _add_scene(root: Node, mesh_writer: GltfMeshWriter, node_visibility: bool) -> schema.Scene:
    """Bake the nodes and animations of `root`, and return its glTF scene."""
    animation_baker = AnimationBaker(root)
    node_table = GltfNodeTable(mesh_writer.builder, animation_baker)
    GltfNodeWriter(node_table, mesh_writer, node_visibility).write()
    add_material_channels(node_table, mesh_writer.material_writer)
    node_table.add_animations()
    for owner, name in animation_baker.tracks_by_attribute:
        if (owner, name) not in node_table.exported_attributes:
            mesh_writer.export_warnings.add(f"the animation of {type(owner).__name__}.{name}")
    scene = schema.Scene(node_table.roots, root.name)
    if isinstance(root, World):
        mesh_writer.builder.metadata.apply(scene, root, "scene")
        scene.extras = encode_user_object(root, "scene")
    return scene


def _add_asset_metadata(root: Node, builder: DocumentBuilder, export_warnings: GltfExportWarnings) -> None:
    """Write the file-level metadata. If `root` holds several loaded models, their copyright notices are joined."""
    document, worlds = builder.document, gltf_metadata.list_worlds(root)
    document.asset.copyright = gltf_metadata.collect_copyright(root) or None
    for role, target in (("asset", document.asset), ("document", document)):
        if owners := [world for world in worlds if role in world.gltf_metadata]:
            builder.metadata.apply(target, owners[0], role)
        has_conflict = len({world.gltf_metadata[role] for world in owners}) > 1
        export_warnings.add_if({"the file-level metadata of all but the first model": has_conflict})
    for world in worlds:
        export_warnings.add_if({"other scenes of nested worlds": world is not root and world.other_scenes})
        for feature in gltf_metadata.list_dropped_features(world):
            builder.output_file.add(feature)
    if builder.metadata.packet_indices:
        builder.get_document_extensions().xmp = builder.metadata.encode_packets()
        builder.declare_extension(schema.XMP)
