"""The M3G writer's entry point: an iterative depth-first traversal from the scene graph to one World record."""

from typing import NamedTuple

from grove3d.appearance.appearance import Appearance
from grove3d.appearance.physical import PhysicalMaterial
from grove3d.core import limits
from grove3d.core.attribute_types import NDArray
from grove3d.formats.common.gltf_metadata import collect_copyright
from grove3d.formats.common.output_file import OutputFile
from grove3d.formats.m3g import schema, sections, user_parameters
from grove3d.formats.m3g.writing import appearances, leaf_nodes, shapes, textures
from grove3d.formats.m3g.writing.alignment import link_alignments
from grove3d.formats.m3g.writing.animation import (
    add_tracks,
    get_default_mappings,
    is_animated,
    report_unsupported_tracks,
    select_active_clips,
)
from grove3d.formats.m3g.writing.buffers import MeshPartition
from grove3d.formats.m3g.writing.context import M3GExportContext, get_attribute_values
from grove3d.formats.m3g.writing.interpolators import bake_interpolators
from grove3d.formats.m3g.writing.load_limits import check_load_limits
from grove3d.formats.m3g.writing.precision import compensate_rounding
from grove3d.formats.m3g.writing.transforms import TRS_ATTRIBUTES, copy_transform, drop_identity
from grove3d.scene.billboard import Facing
from grove3d.scene.camera import Camera
from grove3d.scene.deformable_mesh import SkinnedMesh
from grove3d.scene.influences import Fog
from grove3d.scene.lights import AmbientLight, DirectionalLight, Light, PointLight
from grove3d.scene.node import Group, Node, compose_node_transforms
from grove3d.scene.ordered_group import OrderedGroup
from grove3d.scene.shape import Shape3D
from grove3d.scene.shared_group import Link, count_paths
from grove3d.scene.sprite import Sprite3D
from grove3d.scene.switch import SelectorGroup, ViewSpecificGroup
from grove3d.scene.world import World
from grove3d.spatial.transforms import IDENTITY

_NODE_ATTRIBUTES = "visible pickable alpha_factor scope"
_SUPPORTED_ATTRIBUTES = f"""{_NODE_ATTRIBUTES} translation orientation scale matrix z_target y_target z_reference
    y_reference shared background active_camera active_clip auto_align which order
    {leaf_nodes.SUPPORTED_ATTRIBUTES} {shapes.SUPPORTED_ATTRIBUTES}"""
_FOG_ATTRIBUTES = "mode density"


class TraversalEntry(NamedTuple):
    """A node on one path from the root, with its inherited state."""

    node: Node
    parent: schema.Group | schema.SkinnedMesh | None
    world_from_parent: NDArray = IDENTITY
    is_faded: bool = False
    """Whether an ancestor's `alpha_factor` is below 1 or animated."""
    is_selected: bool = True
    """False for a child that its switch or level-of-detail parent does not select."""


class PendingSkin(NamedTuple):
    """A skinned mesh whose bones are attached after its skeleton has been converted."""

    shape: SkinnedMesh
    mesh: schema.SkinnedMesh
    partition: MeshPartition


class M3GTreeBuilder:
    """Converts nodes to records in pre-order. A shared subtree is written once for each link to it."""

    def __init__(self, context: M3GExportContext, root: Node) -> None:
        self.context, self.root = context, root
        self.records: dict[Node, schema.Node] = {}
        self.parents: dict[schema.Node, schema.Group] = {}
        self.aligned_nodes: list[tuple[Node, schema.Node]] = []
        self._node_count = 0

    def add_subtree(self, start: TraversalEntry) -> None:
        stack: list[TraversalEntry | PendingSkin] = [start]
        while stack:
            if isinstance(entry := stack.pop(), PendingSkin):
                shapes.attach_bones(self.context, *entry, self.records)
                continue
            node = entry.node
            world_matrix = entry.world_from_parent @ node.transform
            is_faded = entry.is_faded or node.alpha_factor < 1 or is_animated(node, "alpha_factor")
            record, pending_skin = self._convert_node(entry, world_matrix, is_faded)
            self._add_child(entry.parent, record)
            if pending_skin is not None:
                stack.append(pending_skin)
            hidden_children = set()
            if isinstance(node, SelectorGroup):
                selected_indices = node.get_selected_indices()
                hidden_children = {
                    child for child_index, child in enumerate(node.children) if child_index not in selected_indices
                }
            assert isinstance(record, schema.Group | schema.SkinnedMesh) or not node._get_child_nodes()
            child_entries = [
                TraversalEntry(child, record, world_matrix, is_faded, child not in hidden_children)  # type: ignore[arg-type]
                for child in node._get_child_nodes()
            ]
            stack += reversed(child_entries)

    def _add_child(self, parent: schema.Group | schema.SkinnedMesh | None, record: schema.Node) -> None:
        self._node_count += 1
        limits.check("the number of nodes over all links and instances", self._node_count, limits.FILE_NODES)
        if isinstance(parent, schema.SkinnedMesh):
            parent.skeleton = record
        elif parent is not None:
            parent.__dict__.setdefault("children", []).append(record)
            self.parents[record] = parent

    def _convert_node(
        self, entry: TraversalEntry, world_matrix: NDArray, is_faded: bool
    ) -> tuple[schema.Node, PendingSkin | None]:
        """Return the node's record, and its skin if the bones must wait for the skeleton."""
        context, node, matrix, pending_skin = self.context, entry.node, entry.node.matrix, None
        record: schema.Node = schema.Group() if entry.parent is not None else schema.World()
        if isinstance(node, Shape3D):
            record, pending_skin = self._convert_shape(node, world_matrix, is_faded)
        elif isinstance(node, Camera):
            correction = leaf_nodes.compute_scale_correction(context, node, world_matrix)
            record = leaf_nodes.convert_camera(context, node, self.root, world_matrix @ correction)
            matrix = matrix @ correction
        elif isinstance(node, AmbientLight | DirectionalLight | PointLight):
            record, light_matrix = leaf_nodes.convert_light(context, node)
            matrix = matrix @ light_matrix
        elif isinstance(node, Sprite3D):
            record = leaf_nodes.convert_sprite(context, node, is_faded)
        elif not isinstance(node, Group | Link) and node is not context.fog and node not in context.baker.interpolators:
            context.report_unsupported(type(node).__name__)
        if isinstance(node, Facing | OrderedGroup):
            context.report_unsupported(
                "the rotation of billboards" if isinstance(node, Facing) else "the order of ordered groups"
            )
        if isinstance(node, ViewSpecificGroup):  # even if `cameras` is empty, which hides its children
            context.report_unsupported("ViewSpecificGroup.cameras")
        if isinstance(node, World) and node is not self.root and node.background is not None:
            context.report_unsupported("the backgrounds of nested worlds")

        copy_transform(record, node, matrix)
        record.__dict__.update(get_attribute_values(node, _NODE_ATTRIBUTES), visible=node.visible and entry.is_selected)
        mappings = {
            name: mapping for name, mapping in get_default_mappings(record, node).items() if name != "MORPH_WEIGHTS"
        }
        leaf_nodes.adjust_mappings(context, node, mappings)
        add_tracks(context, record, node, mappings)
        if node is not context.fog:
            report_unsupported_tracks(context, node, "weights", *[mapping.attribute for mapping in mappings.values()])
        if isinstance(node, Group | Link | Shape3D | Sprite3D | Camera | Light) or node is context.fog:
            context.report_unsupported_attributes(
                node, f"{_SUPPORTED_ATTRIBUTES} {_FOG_ATTRIBUTES * (node is context.fog)}"
            )
        if (node.z_target, node.y_target) != ("none", "none"):
            self.aligned_nodes.append((node, record))
        self.records[node] = context.assign_identity(record, node)
        return record, pending_skin

    def _convert_shape(
        self, shape: Shape3D, world_matrix: NDArray, is_faded: bool
    ) -> tuple[schema.Node, PendingSkin | None]:
        """Like `_convert_node`. The record is one mesh, or a group of meshes."""
        context = self.context
        limits.check("the number of instances", len(shape.instances or ()), limits.FILE_NODES)
        meshes = shapes.convert_shape(context, shape, is_faded, world_matrix)
        skin_binding = shapes.get_skin_binding(context, shape)
        group = mesh_parent = schema.Group()
        if skin_binding is not None and skin_binding.ancestor_from_mesh is None:
            ancestor_record = self.records.get(skin_binding.common_ancestor or self.root)
            mesh_parent = ancestor_record if isinstance(ancestor_record, schema.Group) else group
        for mesh, partition in meshes:
            is_single_mesh = len(meshes) == 1 and shape.instances is None and mesh_parent is group
            if isinstance(shape, SkinnedMesh) and isinstance(mesh, schema.SkinnedMesh) and skin_binding is not None:
                if is_single_mesh and shapes.can_reuse_skeleton(shape, skin_binding):
                    return mesh, PendingSkin(shape, mesh, partition)
                shapes.attach_bones(context, shape, mesh, partition, None)
            if is_single_mesh and not shape._get_child_nodes():
                return mesh, None
            if mesh_parent is not group:
                mesh.__dict__.update(get_attribute_values(shape, _NODE_ATTRIBUTES))
            self._add_child(mesh_parent, mesh)
        return group, None


def _build_world(context: M3GExportContext, original_root: Node, clip: str | None) -> schema.World:
    limits.check("the number of nodes over all links", count_paths(original_root, {}), limits.FILE_NODES)
    bake_interpolators(context.baker)
    root = context.baker.root
    nodes = list(root.walk())
    context.fog = next((node for node in nodes if isinstance(node, Fog) and node.visible), None)
    context.has_point_lights = any(isinstance(node, PointLight) for node in nodes)
    materials = [appearance.material for appearance in root.find_all(Appearance)]
    lit_materials = [material for material in materials if material and not getattr(material, "unlit", False)]
    context.has_linear_lighting = {isinstance(material, PhysicalMaterial) for material in lit_materials} == {True}
    textures.report_clamped_radiance(context, root)
    select_active_clips(context, root, clip)

    # M3G ignores a World's own transform, so a root that has one becomes a child.
    tree_builder = M3GTreeBuilder(context, root)
    parent_matrix = compose_node_transforms(original_root.ancestors())
    world = schema.World()
    has_transform = drop_identity(parent_matrix @ root.transform) is not None or is_animated(root, *TRS_ATTRIBUTES)
    if isinstance(root, World) and not has_transform:
        tree_builder.add_subtree(TraversalEntry(root, None))
        world = tree_builder.records[root]  # type: ignore[assignment]
    else:
        _add_to_world(tree_builder, world, root, parent_matrix)
    if isinstance(root, World) and isinstance(original_root, World):
        if root.background is not None:
            world.background = appearances.convert_background(context, root.background)
        if (camera := root.active_camera) is not None and original_root.active_camera is not None:
            if camera not in tree_builder.records:
                _add_to_world(
                    tree_builder, world, camera, compose_node_transforms(original_root.active_camera.ancestors())
                )
            world.active_camera = tree_builder.records[camera]
    if tree_builder.aligned_nodes and not (isinstance(root, World) and root.auto_align):
        user_parameters.add_parameter(world, user_parameters.LITERAL)
    link_alignments(context, tree_builder.aligned_nodes, tree_builder.records, tree_builder.parents)
    return world


def _add_to_world(tree_builder: M3GTreeBuilder, world: schema.World, node: Node, parent_matrix: NDArray) -> None:
    parent: schema.Group = world
    if drop_identity(parent_matrix) is not None:
        parent = schema.Group(matrix=parent_matrix)
        world.children = [*world.children, parent]
    tree_builder.add_subtree(TraversalEntry(node, parent, parent_matrix))


def write_file(root: Node, output_file: OutputFile, compress: bool, texture_size: int, clip: str | None) -> None:
    world = _build_world(M3GExportContext(root, output_file, texture_size), root, clip)
    compensate_rounding(world, output_file)
    record_indices = sections.assign_record_indices(world)
    check_load_limits(record_indices)
    authoring = user_parameters.format_authoring(collect_copyright(root))
    output_file.stream.write(sections.encode_file(record_indices, authoring, compress))
