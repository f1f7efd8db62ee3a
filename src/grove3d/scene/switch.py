"""Switch, DistanceLOD and ViewSpecificGroup: groups that select children by index, distance or camera."""

import itertools
import operator
from collections.abc import Container
from typing import Any

import numpy as np

from grove3d.core.attribute_types import NonOwning, Number, Ref, TupleOf, Vector
from grove3d.core.attributes import Attribute
from grove3d.core.change_tracking import STATE, Observable
from grove3d.scene.camera import Camera
from grove3d.scene.node import Group


class SelectorGroup(Group):
    """Base class of groups that select children.

    The others are not drawn, picked or collided, and their lights are off.
    """

    def get_selected_indices(self) -> Container[int]:
        """Internal. Return the indices of the selected children."""
        raise NotImplementedError

    def _notify_link_change(self, child: Observable, linked: bool) -> None:
        super()._notify_link_change(child, linked)
        self._notify_change(STATE)  # the indices of later children have changed


class _ChildSelection(Attribute[int | str | tuple[int, ...] | None]):
    def convert(self, value: Any) -> Any:
        if isinstance(value, str):
            if value.lower() != "all":
                raise ValueError(f'expected None, a child index, "all", child indices or a mask, not {value!r}')
            return "all"
        if value is None:
            return None
        if not np.iterable(value):
            return self._convert_index(value)
        elements = list(value)
        if elements and all(isinstance(element, bool | np.bool_) for element in elements):
            return tuple(np.flatnonzero(elements).tolist())
        return tuple(sorted(set(map(self._convert_index, elements))))

    def _convert_index(self, value: Any) -> int:
        if isinstance(value, bool) or operator.index(value) < 0:
            raise ValueError(f"expected a child index >= 0, or None to select no child, not {value!r}")
        return operator.index(value)


class Switch(SelectorGroup):
    """Selects the children in `which`: None, a child index, "all", several indices or a boolean mask.

    An index with no child selects nothing.
    """

    which = _ChildSelection(None, capability="SWITCH")

    def get_selected_indices(self) -> Container[int]:
        which = self.which
        if isinstance(which, str):
            return range(len(self._children))
        return {which} if isinstance(which, int) else set(which or ())


class _AscendingDistances(TupleOf[float]):
    def convert(self, value: Any) -> tuple[Any, ...]:
        distances = super().convert(value)
        if any(near > far for near, far in itertools.pairwise(distances)):
            raise ValueError(f"expected distances that do not decrease, not {distances}")
        return distances


class DistanceLOD(SelectorGroup):
    """Level of detail: selects child i for the first `distances[i]` that the camera is within, measured from `center`.

    Beyond the last distance it selects the next child. `distances` and `center` (3,) are in local space. A level with
    no child draws nothing. Queries without a camera, such as bounds, rays and collisions, use the first child.
    """

    distances = _AscendingDistances(Number(low=0))
    center = Vector(3, (0, 0, 0))

    def get_selected_indices(self) -> Container[int]:
        return (0,)


class ViewSpecificGroup(Group):
    """A group whose children, including lights and fog, apply only to views through one of `cameras`."""

    cameras = NonOwning(TupleOf(Ref(Camera)), ())
