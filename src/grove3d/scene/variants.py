"""Material variants: named sets of alternative appearances for the shapes of a scene."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from grove3d.core.capabilities import suspend_read_checks
from grove3d.core.errors import InvalidValueError, check_type
from grove3d.core.scene_lock import hold_scene_lock
from grove3d.scene.node import Node
from grove3d.scene.shape import Shape3D, Submesh
from grove3d.scene.world import World

DEFAULT_VARIANT = ""
"""The key of `variants` that holds the default appearance while another variant is selected."""


@suspend_read_checks()
@hold_scene_lock
def list_variants(scene: Node) -> tuple[str, ...]:
    """Return the names of the material variants in `scene`, in the order of their file."""
    check_type(scene, Node, "a scene")
    names = [name for world in scene.find_all(World) for name in world.variant_names]
    names += [name for shape in scene.find_all(Shape3D) for name in _list_shape_variants(shape)]
    return tuple([name for name in dict.fromkeys(names) if name != DEFAULT_VARIANT])


@suspend_read_checks()
@hold_scene_lock
def select_variant(scene: Node, name: str | None) -> None:
    """Give each shape and submesh in `scene` its appearance for the variant `name`, or else its default appearance.

    None restores all default appearances.
    """
    names = list_variants(scene)
    if name is not None and (not isinstance(name, str) or name not in names):
        raise InvalidValueError(f"there is no variant {name!r}; the scene has {list(names) or 'none'}")
    for shape in _find_shapes_with_variants(scene):
        # Submeshes are replaced, not modified, because shapes outside `scene` may share them.
        submeshes = [
            submesh.duplicate().update(**changes) if (changes := _compute_changes(submesh, name)) else submesh
            for submesh in shape.submeshes
        ]
        shape.update(submeshes=submeshes, **_compute_changes(shape, name))


@contextmanager
def use_variant(scene: Node, name: str | None) -> Iterator[None]:
    """Select the variant `name` for the duration of a `with` block. None leaves `scene` unchanged."""
    if name is None:
        yield
        return
    with suspend_read_checks():
        states = [
            (shape, shape.appearance, shape.variants, shape.submeshes) for shape in _find_shapes_with_variants(scene)
        ]
    select_variant(scene, name)
    try:
        yield
    finally:
        for shape, appearance, variants, submeshes in states:
            shape.update(appearance=appearance, variants=variants, submeshes=submeshes)


def _compute_changes(owner: Shape3D | Submesh, name: str | None) -> dict[str, Any]:
    """Return the attributes of `owner` to assign in order to select the variant `name`."""
    variants = dict(owner.variants)
    default = variants.pop(DEFAULT_VARIANT, owner.appearance)
    if name is not None and name in variants:
        return {"appearance": variants[name], "variants": variants | {DEFAULT_VARIANT: default}}
    return {"appearance": default, "variants": variants} if DEFAULT_VARIANT in owner.variants else {}


def _find_shapes_with_variants(scene: Node) -> list[Shape3D]:
    return [shape for shape in scene.find_all(Shape3D) if _list_shape_variants(shape)]


def _list_shape_variants(shape: Shape3D) -> list[str]:
    return [*shape.variants, *(name for submesh in shape.submeshes for name in submesh.variants)]
