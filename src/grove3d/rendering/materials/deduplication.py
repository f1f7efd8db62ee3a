"""Deduplication of equal appearances, such as shapes' default ones, so that they share a pipeline state."""

from collections.abc import Callable
from typing import Any

from grove3d.appearance.appearance import Appearance
from grove3d.appearance.material import Material
from grove3d.appearance.physical import PhysicalMaterial
from grove3d.core.animatable import Animatable
from grove3d.core.objects import SceneObject

_RENDERED_ATTRIBUTES: dict[type, set[str]] = {
    cls: cls._attributes.keys() - {*Animatable._attributes, "material"}
    for cls in (Appearance, Material, PhysicalMaterial)
}
"""The attributes that affect rendering, by exact class. A subclass may add more, so it is never deduplicated."""


def _get_rendered_values(source: SceneObject) -> tuple[tuple[str, Any], ...]:
    names = _RENDERED_ATTRIBUTES[type(source)]
    return tuple([pair for pair in source.__dict__.items() if pair[0] in names])


class AppearanceDeduplicator:
    """Valid for one draw list update. `add_dependency(source, row)` must mark `row` dirty when `source` changes.

    The first of several equal appearances is drawn as itself, and the others as one private copy. Each appearance is
    substituted in at most one row, so editing one that many shapes share stays cheap.
    """

    def __init__(self, add_dependency: Callable[[SceneObject, int], None]) -> None:
        self._add_dependency = add_dependency
        self._seen: set[Appearance] = set()
        self._copies: dict[tuple[Any, ...], Appearance | None] = {}

    def deduplicate(self, appearance: Appearance, row: int) -> Appearance:
        """Return the appearance to draw `row` with: `appearance` or an equal shared copy."""
        if appearance in self._seen:
            return appearance
        self._seen.add(appearance)
        material = appearance.material
        if type(appearance) is not Appearance or (material and type(material) not in _RENDERED_ATTRIBUTES):
            return appearance
        appearance_values = _get_rendered_values(appearance)
        material_values = _get_rendered_values(material) if material else ()
        if (key := (appearance_values, type(material), material_values)) not in self._copies:
            self._copies[key] = None
            return appearance
        if (copy := self._copies[key]) is None:
            copy = self._copies[key] = Appearance(
                material=material and type(material)(**dict(material_values)), **dict(appearance_values)
            )
        self._add_dependency(appearance, row)
        if material:
            self._add_dependency(material, row)
        return copy
