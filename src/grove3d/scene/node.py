"""Node and Group: the scene graph hierarchy and its transforms."""

import weakref
from collections.abc import Iterable, Iterator
from math import hypot
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from grove3d.core.animatable import Animatable
from grove3d.core.arguments import check_flag, check_instance, check_integer
from grove3d.core.attribute_types import (
    MAX_MAGNITUDE,
    Bits32,
    Choice,
    Direction,
    FastVector3,
    Flag,
    Matrix,
    NDArray,
    Nullable,
    Number,
    Ref,
    convert_vector_argument,
    make_read_only,
)
from grove3d.core.attributes import Attribute
from grove3d.core.capabilities import require_capability, suspend_read_checks
from grove3d.core.change_tracking import INHERITED, ORIENTATION, SCALE, TRANSLATION
from grove3d.core.errors import SceneGraphError, check_type
from grove3d.core.object_graph import iter_reachable
from grove3d.core.objects import SceneObject
from grove3d.core.scene_lock import SCENE_LOCK, hold_scene_lock
from grove3d.scene.alignment import AlignTarget, compute_alignment
from grove3d.scene.table.translation_buffer import TRANSLATION_SLOT, TranslationBuffer
from grove3d.spatial import transforms
from grove3d.spatial.bounds import BoundingBox, BoundingSphere, Bounds
from grove3d.spatial.transforms import IDENTITY

if TYPE_CHECKING:
    from grove3d.scene.shared_group import SceneGraphPath

_pack_into, _SEQUENCE_TYPES = TRANSLATION_SLOT.pack_into, frozenset([list, tuple])


_IDENTITY_TRS = (0, 0, 0), (0, 0, 0, 1), (1, 1, 1)


class _NodeReference(Attribute["Node | None"]):
    """A non-owning reference to a node, or None. `references` and `find` do not follow it."""

    def convert(self, value: Any) -> Any:
        if value is not None and not isinstance(value, Node):
            raise TypeError(f"expected a Node, not {type(value).__name__}")
        return value


class Node(Animatable):
    """Base class of scene graph nodes. The local transform is `T R S M`, so `matrix` is applied first.

    - `translation`: (3,), in the parent's space.
    - `orientation`: a quaternion (x, y, z, w), normalised on assignment.
    - `scale`: (3,), or one uniform factor.
    - `matrix`: (4, 4), affine, for column vectors.
    - `visible`, `pickable`, `collidable`, `alpha_factor` (0 to 1): also apply to all descendants.
    - `scope`: a 32-bit mask that is not inherited. A camera draws a shape, and a light affects it, only if their masks
      share a bit.
    - `z_target`, `z_reference`, `y_target`, `y_reference`: the constraints that `align` applies.

    A parent references its children strongly; a child references its parent weakly.
    """

    translation = FastVector3((0, 0, 0), change=TRANSLATION, capability="TRANSFORM")
    orientation = Direction(4, (0, 0, 0, 1), unit=True, change=ORIENTATION, capability="TRANSFORM")
    scale = FastVector3((1, 1, 1), broadcast=True, change=SCALE, capability="TRANSFORM")
    matrix = Matrix(IDENTITY, affine=True, change=INHERITED, capability="TRANSFORM")
    visible = Flag(True, change=INHERITED)
    alpha_factor = Number(1, 0, 1, change=INHERITED)
    scope = Bits32(-1, change=INHERITED)
    pickable = Flag(True, change=INHERITED)
    collidable = Flag(True, change=INHERITED)
    collision_bounds = Nullable(Ref(Bounds))  # type: ignore[type-abstract]
    z_target = Choice(AlignTarget, AlignTarget.NONE, capability="ALIGNMENT")
    z_reference = _NodeReference(None, capability="ALIGNMENT")
    y_target = Choice(AlignTarget, AlignTarget.NONE, capability="ALIGNMENT")
    y_reference = _NodeReference(None, capability="ALIGNMENT")

    _parent: "weakref.ref[Node] | None" = None

    if not TYPE_CHECKING:

        def __setattr__(self, name, value):
            instance_dict = self.__dict__
            # Fast path: write straight to the scene table's translation buffer, bypassing change journals.
            if name == "translation" and "_translation_buffer" in instance_dict:
                components = value.tolist() if type(value) is np.ndarray else value
                try:
                    x, y, z = components if type(components) in _SEQUENCE_TYPES else ()
                    if hypot(x, y, z) < MAX_MAGNITUDE:
                        instance_dict[name] = float(x), float(y), float(z)
                        translation_buffer = instance_dict["_translation_buffer"]
                        _pack_into(translation_buffer, instance_dict["_translation_offset"], x, y, z, 1)
                        translation_buffer[0] = 1
                        return None
                except (TypeError, ValueError, OverflowError):
                    pass  # the general path raises the descriptive error
            return super().__setattr__(name, value)

    def _attach_translation_buffer(self, translation_buffer: TranslationBuffer, row: int) -> None:
        """Write future translations to `translation_buffer`, whose table has `row` as this node's only row.

        This does nothing if another journal observes translations, or if the node is animated or not writable. It ends
        when the node is compiled, or when any journal of translations subscribes, even the same one again.
        """
        instance_dict = self.__dict__
        listeners = [
            journal_ref
            for change_mask, journal_ref in self._journals
            if change_mask & TRANSLATION and journal_ref() is not None
        ]
        is_writable = "compiled" not in instance_dict or "ALLOW_TRANSFORM_WRITE" in self.capabilities
        if len(listeners) == 1 and is_writable and "rest_pose" not in instance_dict:
            instance_dict["_translation_offset"] = translation_buffer.reserve_slot(row)
            instance_dict["_translation_buffer"] = translation_buffer.data

    def _disable_direct_writes(self) -> None:
        self.__dict__.pop("_translation_buffer", None)

    @property
    def parent(self) -> "Node | None":
        return None if self._parent is None else self._parent()

    def ancestors(self) -> "Iterator[Node]":
        """Yield the ancestors, from the parent up to the root."""
        node = self.parent
        while node is not None:
            yield node
            node = node.parent

    def _get_child_nodes(self) -> "Iterable[Node]":
        """Return the nodes directly below this one, in draw order."""
        return ()

    def _get_parent_nodes(self) -> "Iterable[Node]":
        """Return the nodes directly above this one: its parent, or the links to a shared group."""
        return () if (parent := self.parent) is None else (parent,)

    def _get_owned_objects(self) -> Iterable[SceneObject]:
        return [
            *[reference for reference in self.references() if not isinstance(reference, Node)],
            *self._get_child_nodes(),
        ]

    def _get_duplicated_objects(self) -> "Iterable[Node]":
        return self._get_child_nodes()

    def _finish_restore(self) -> None:
        for child in self._get_duplicated_objects():
            child._parent = weakref.ref(self)

    def walk(self) -> "Iterator[Node]":
        """Iterate over this node and its descendants in depth-first pre-order. Shared nodes are yielded once."""
        return iter_reachable(self, lambda node: node._get_child_nodes())

    @hold_scene_lock
    def paths_to(self, node: "Node") -> "list[SceneGraphPath]":
        """Return every path from this node down to `node`, in draw order. A shared node has one per chain of links."""
        from grove3d.scene.table.scene_table import SceneTable

        check_type(node, Node, "a node")
        table = SceneTable.get_synced(self)
        return [table.build_path(row) for row in sorted(table.get_node_rows(node), key=table.find_row_path)]

    def pick(self, probe: Any, *, scope: int = -1, visible_only: bool = False) -> Any:
        """Run `g3.pick` on this subtree, and return the closest Hit or None."""
        from grove3d.picking.queries import pick

        return pick(self, probe, scope=scope, visible_only=visible_only)

    @hold_scene_lock
    def tree(self) -> str:
        """Return this subtree as text, with one line per node that shows its explicitly set attributes."""
        from grove3d.scene.tree_format import format_tree

        return format_tree(self)

    @hold_scene_lock
    def bounding_box(self) -> BoundingBox | None:
        """Return the axis-aligned box, in local space, of all that this subtree draws, or None if it draws nothing."""
        from grove3d.scene.bounding_volumes import compute_bounding_box, iter_local_points

        return compute_bounding_box(iter_local_points(self))

    @hold_scene_lock
    def bounding_sphere(self) -> BoundingSphere | None:
        """Return the smallest enclosing sphere that is centred on `bounding_box()`, in local space, or None."""
        from grove3d.scene.bounding_volumes import compute_bounding_sphere, iter_local_points

        return compute_bounding_sphere(list(iter_local_points(self)))

    @property
    def transform(self) -> NDArray:
        """The (4, 4) matrix `T R S M`, from local space to the parent's space."""
        trs = Node.translation.get_stored(self), Node.orientation.get_stored(self), Node.scale.get_stored(self)
        matrix = self.matrix
        if trs == _IDENTITY_TRS:
            return matrix
        trs_matrix = transforms.compose_trs(*trs)
        return make_read_only(trs_matrix if matrix is Node.matrix.default else trs_matrix @ matrix)

    @property
    def world_transform(self) -> NDArray:
        """The (4, 4) matrix from local space to world space."""
        node_chain = [self, *self.ancestors()]
        if node_chain[-1]._get_parent_nodes():
            raise SceneGraphError(f"{self!r} is shared, so it has one world transform per path: use `paths_to`")
        return compose_node_transforms(node_chain)

    def transform_to(self, other: "Node") -> NDArray:
        """Return the (4, 4) matrix from this node's local space to that of `other`, which must be in the same tree."""
        check_type(other, Node, "a node")
        source_chain, target_chain = [self, *self.ancestors()], [other, *other.ancestors()]
        if source_chain[-1] is not target_chain[-1]:
            raise SceneGraphError(f"{self!r} and {other!r} are not in the same tree")
        # Common ancestors cancel, even if their transforms are singular.
        while source_chain and target_chain and source_chain[-1] is target_chain[-1]:
            del source_chain[-1], target_chain[-1]
        return make_read_only(
            transforms.invert_matrix(compose_node_transforms(target_chain), "the other node's transform")
            @ compose_node_transforms(source_chain)
        )

    def align(self, reference: "Node | None" = None) -> Self:
        """Apply M3G alignment: orient each node in this subtree that has a `z_target` or `y_target`, parents first.

        A node without its own reference node uses `reference`, or this node if that is None.
        """
        check_instance("reference", reference, Node, optional=True)
        for node in self.walk():
            with suspend_read_checks():
                constraints = (node.z_target, node.z_reference), (node.y_target, node.y_reference)
                z, y = [
                    node._compute_alignment_direction(target, node_reference or reference or self)
                    for target, node_reference in constraints
                ]
            if z is not None or y is not None:
                node.orientation = compute_alignment(z, y)
        return self

    def _compute_alignment_direction(self, target: AlignTarget, reference: "Node") -> NDArray | None:
        """Return the direction from this node to the `target` of `reference`, in the parent's space, or None."""
        if target == AlignTarget.NONE:
            return None
        if self.parent is None or reference is self or self in reference.ancestors():
            raise SceneGraphError(f"{self!r} cannot be aligned to itself, to a descendant or to a node in another tree")
        column = reference.transform_to(self.parent)[:3, target.column]
        return column - self.translation if target == AlignTarget.ORIGIN else column

    def translate(self, offset: ArrayLike) -> Self:
        """Add `offset`, a (3,) vector in the parent's space, to `translation`."""
        self.translation = self.translation + convert_vector_argument("offset", offset)
        return self

    def rotate(self, angle: float, axis: ArrayLike, *, local: bool = False) -> Self:
        """Rotate by `angle` degrees about the (3,) `axis`, which is in the parent's space, or in local space if
        `local`.
        """
        check_flag("local", local)
        rotation = transforms.quaternion(angle, axis)
        self.orientation = transforms.multiply_quaternions(
            *((self.orientation, rotation) if local else (rotation, self.orientation))
        )
        return self

    def look_at(self, target: ArrayLike, up: ArrayLike = (0, 1, 0)) -> Self:
        """Rotate in place so that local -Z points at `target`. `target` and `up` are (3,), in world space."""
        target_point = np.array(convert_vector_argument("look_at", target))
        up_vector = np.array(convert_vector_argument("up", up))
        if self.parent is not None:
            parent_from_world = transforms.invert_matrix(
                compose_node_transforms(self.ancestors()), "the parent's transform"
            )
            target_point = transforms.transform_points(parent_from_world, target_point)
            up_vector = parent_from_world[:3, :3] @ up_vector
        if self.matrix is Node.matrix.default and min(self.scale) >= 0:
            self.orientation = transforms.compute_look_rotation(target_point - self.translation, up_vector)
            return self
        # Scale and matrix are applied first: cancel their rotation, and compensate for the rotation of their offset.
        _, local_up, local_back, offset = (np.reshape(self.scale, (3, 1)) * self.matrix[:3]).T
        inverse_rotation = transforms.compute_look_rotation(
            -local_back if local_back.any() else (0, 0, -1), local_up
        ) * (-1, -1, -1, 1)
        position = self.transform[:3, 3]
        orientation = transforms.multiply_quaternions(
            transforms.compute_look_rotation(target_point - position, up_vector), inverse_rotation
        )
        offset = transforms.compose_trs((0, 0, 0), orientation, 1)[:3, :3] @ offset
        return self.update(orientation=orientation, translation=position - offset)

    def _attach_child(self, child: "Node") -> None:
        """Become the parent of `child`, which must have no parent."""
        child.__dict__["_parent"] = weakref.ref(self)
        self._notify_link_change(child, True)

    def _check_child(self, child: "Node") -> None:
        if not isinstance(child, Node):
            raise SceneGraphError(f"expected a Node as a child, not {type(child).__name__}")
        self._check_cycle(child)
        child._check_reparenting()

    def _check_cycle(self, child: "Node") -> None:
        if child is not self and not (child._get_child_nodes() and self._get_parent_nodes()):
            return
        # Either search alone is sufficient. Run in lockstep, they cost only as much as the shorter one.
        for ancestor, descendant in zip(
            iter_reachable(self, lambda node: node._get_parent_nodes()), child.walk(), strict=False
        ):
            if ancestor is child or descendant is self:
                raise SceneGraphError(f"{child!r} cannot be added below itself: that would make a cycle")

    def _check_reparenting(self) -> None:
        """Raise unless this node may be attached to a new parent."""
        if (parent := self.parent) is not None:
            if not isinstance(parent, Group):
                raise SceneGraphError(f"{self!r} is a fixed part of {parent!r}")
            require_capability(parent, "ALLOW_CHILDREN_WRITE", "remove a child")

    @hold_scene_lock
    def detach(self) -> Self:
        """Remove this node from its parent, if it has one."""
        if isinstance(parent := self.parent, Group):
            parent.remove(self)
        elif parent is not None:
            self._check_reparenting()
        return self


def compose_node_transforms(node_chain: Iterable[Node]) -> NDArray:
    """Return the product of the transforms of `node_chain`, which is ordered from descendant to ancestor."""
    matrix = IDENTITY
    with suspend_read_checks():
        for node in node_chain:
            matrix = node.transform if matrix is IDENTITY else node.transform @ matrix
    return make_read_only(matrix)


class Group(Node):
    """A node with children. A node has at most one parent, so adding it removes it from its previous parent."""

    _extra_capabilities = ("ALLOW_CHILDREN_READ", "ALLOW_CHILDREN_WRITE", "ALLOW_CHILDREN_EXTEND")
    _children: dict[Node, None]

    def __init__(self, *children: Node, **attributes: Any) -> None:
        self.__dict__["_children"] = {}
        super().__init__(**attributes)
        if children:
            self.add(*children)

    @property
    def children(self) -> tuple[Node, ...]:
        require_capability(self, "ALLOW_CHILDREN_READ", "read the children")
        return tuple(self._children)

    def _get_child_nodes(self) -> Iterable[Node]:
        return self._children

    def add(self, *nodes: Node) -> Self:
        """Append `nodes` as children, atomically: after an error, none is added."""
        with SCENE_LOCK:
            for node in nodes:
                require_capability(self, "ALLOW_CHILDREN_EXTEND", "add to the children")
                self._check_child(node)
            for node in nodes:
                if isinstance(parent := node.parent, Group):
                    parent.remove(node)
                self._children[node] = None
                self._attach_child(node)
        return self

    @hold_scene_lock
    def insert(self, index: int, node: Node) -> Self:
        """Insert `node` as the child at `index`."""
        check_integer("index", index)
        return self.add(node, *[child for child in self._children if child is not node][index:])

    @hold_scene_lock
    def remove(self, *nodes: Node) -> Self:
        """Remove the children `nodes`, atomically: after an error, none is removed."""
        for node in nodes:
            require_capability(self, "ALLOW_CHILDREN_WRITE", "remove a child")
            if not isinstance(node, Node) or node not in self._children:
                raise SceneGraphError(f"{node!r} is not a child of this group")
        for node in dict.fromkeys(nodes):
            del self._children[node]
            node._parent = None
            self._notify_link_change(node, False)
        return self

    def references(self) -> list[SceneObject]:
        return [*super().references(), *self._children]

    def _get_duplicated_objects(self) -> Iterable[Node]:
        return self._children

    def _get_state(self) -> dict[str, Any]:
        return super()._get_state() | {"children": tuple(self._children)}

    def _restore_state(self, state: dict[str, Any]) -> None:
        self.__dict__["_children"] = dict.fromkeys(state.pop("children", ()))
        super()._restore_state(state)
