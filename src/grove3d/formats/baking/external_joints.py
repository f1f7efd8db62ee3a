"""Makes a subtree self-contained for saving, by copying in the joints that lie outside it."""

from grove3d.core import object_graph
from grove3d.scene.deformable_mesh import SkinnedMesh
from grove3d.scene.node import Group, Node, compose_node_transforms
from grove3d.scene.shared_group import Link, SharedGroup
from grove3d.scene.world import World
from grove3d.spatial import transforms

_POSE_ATTRIBUTES = "translation", "orientation", "scale", "matrix"


def include_external_joints(root: Node) -> Node:
    """Return `root` if it contains all its joints, and otherwise a World with copies of `root` and of those joints.

    A joint is copied with its ancestors, as bare groups that keep their pose and animation relative to `root`.
    """
    nodes = dict.fromkeys(root.walk())
    meshes = [node for node in nodes if isinstance(node, SkinnedMesh)]
    external_joints = [joint for mesh in meshes for joint in mesh.joints if joint not in nodes]
    if not external_joints:
        return root
    skeleton, joint_copies = _copy_skeleton(root, external_joints)
    entries, originals = object_graph.flatten_graph(root, nodes)
    for entry, original in zip(entries, originals, strict=True):
        if isinstance(original, SkinnedMesh) and "joints" in entry.values:
            entry.values["joints"] = tuple([joint_copies.get(joint, joint) for joint in entry.values["joints"]])
    if not isinstance(root, World):
        root_copy = object_graph.rebuild_graph(entries)[0]
        return World(Link(root_copy) if isinstance(root, SharedGroup) else root_copy, skeleton)
    entries[0].values["children"] += (
        Group(skeleton, matrix=transforms.invert_matrix(root.transform, "the root's transform")),
    )
    world: World = object_graph.rebuild_graph(entries)[0]
    return world


def _copy_skeleton(root: Node, joints: list[Node]) -> tuple[Group, dict[Node, Group]]:
    """Return a group in the space of the parent of `root` with copies of `joints` below it, and the copy of each."""
    skeleton, copies = Group(name="external joints"), dict[Node | None, Group]()
    root_ancestors = [*root.ancestors(), None]  # None stands for world space, which is above every tree
    heights = {ancestor: height for height, ancestor in enumerate(root_ancestors)}
    for joint in joints:
        path: list[Node] = []
        node: Node | None = joint
        while node is not None and node not in copies and node not in heights:
            path.append(node)
            node = node.parent
        if node not in copies:  # a common ancestor: transforms above it cancel, so they cost no precision
            ancestor_from_parent = compose_node_transforms(filter(None, root_ancestors[: heights[node]]))
            matrix = transforms.invert_matrix(ancestor_from_parent, "the transform of the root's ancestors")
            copies[node] = Group(name=node.name if node else "", matrix=matrix)
            skeleton.add(copies[node])
        for child in reversed(path):
            copies[child] = _copy_pose(child)
            copies[child.parent].add(copies[child])
    return skeleton, {joint: copies[joint] for joint in joints}


def _copy_pose(node: Node) -> Group:
    """Return an empty group with the name, transform and transform animation of `node`."""
    copy = Group(name=node.name, **{name: getattr(node, name) for name in _POSE_ATTRIBUTES})
    bindings = ((track, track.resolve_binding(node)) for track in node.tracks)
    copy.tracks = [track for track, binding in bindings if binding and binding.layout.name in _POSE_ATTRIBUTES]
    copy.rest_pose = {name: value for name, value in node.rest_pose.items() if name in _POSE_ATTRIBUTES}
    return copy
