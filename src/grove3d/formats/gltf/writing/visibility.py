"""Exports the visibility of nodes, as KHR_node_visibility or as a scale of 0 that every program supports."""

from collections.abc import Callable, Sequence

from grove3d.animation.keyframes import Interpolation
from grove3d.core.objects import SceneObject
from grove3d.formats.baking.animation import BakeChannel
from grove3d.formats.gltf import schema
from grove3d.formats.gltf.writing.node_table import GltfNodeTable
from grove3d.scene.lights import Light
from grove3d.scene.node import Node
from grove3d.scene.switch import SelectorGroup


class NodeVisibility:
    """Whether `node`, which is child `child_index` of `parent`, is visible if its parent is."""

    def __init__(self, node_table: GltfNodeTable, node: Node, parent: Node | None, child_index: int) -> None:
        self.node_table, self.node, self.child_index = node_table, node, child_index
        self.switch = parent if isinstance(parent, SelectorGroup) else None
        self.dependencies: list[tuple[SceneObject, str]] = [(node, "visible")]
        if self.switch is not None:
            self.dependencies.append((self.switch, "which"))
        self.is_animated = node_table.is_animated(self.dependencies)

    def is_visible(self) -> bool:
        return self.node.visible and (self.switch is None or self.child_index in self.switch.get_selected_indices())

    def add_extension(self, node_index: int) -> None:
        """Add KHR_node_visibility to the glTF node `node_index`, unless it is always visible."""
        if self.is_visible() and not self.is_animated:
            return
        gltf_node = self.node_table.nodes[node_index]
        gltf_node.extensions = gltf_node.extensions or schema.NodeExtensions()
        gltf_node.extensions.visibility = schema.Visibility(self.is_visible())
        self.node_table.builder.declare_extension(schema.VISIBILITY)
        channel = self._build_channel(lambda: [float(self.is_visible())])
        self.node_table.add_pointer_channel(f"/nodes/{node_index}/{schema.VISIBLE_PATH}", channel)

    def add_scaling_node(self, parent_index: int | None) -> int:
        """Add a glTF node under `parent_index` whose scale steps between 0 and 1, and return its index."""
        channel = self._build_channel(lambda: [float(self.is_visible())] * 3)
        node_index = self.node_table.add_node(parent_index, scale=channel.read())
        self.node_table.visibility_indices.add(node_index)
        self.node_table.add_channel(node_index, "scale", channel)
        if self.node.find(Light) is not None:  # scale does not affect a light
            self.add_extension(node_index)
        return node_index

    def _build_channel(self, read: Callable[[], Sequence[float]]) -> BakeChannel:
        return BakeChannel(read, Interpolation.STEP, self.dependencies)
