"""Non-recursive serialisation of object graphs to flat entry lists, for pickling, deep copies and `duplicate`."""

import weakref
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np

from grove3d.core.frozen_arrays import NDArray, freeze_array, is_frozen
from grove3d.core.scene_lock import hold_scene_lock

T = TypeVar("T")


def iter_reachable(start: T, get_successors: Callable[[Any], Iterable[T]]) -> Iterator[T]:
    """Yield `start` and every object reachable through `get_successors`, once each, in depth-first pre-order."""
    visited, stack = set(), [start]
    while stack:
        if (current := stack.pop()) not in visited:
            visited.add(current)
            yield current
            stack += reversed(list(get_successors(current)))


class Serializable:
    """An object whose complete state is a dictionary of named values."""

    def _get_state(self) -> dict[str, Any]:
        """Return the explicitly set values, excluding caches."""
        raise NotImplementedError

    def _is_opaque(self, name: str) -> bool:
        """Return whether the value `name` is user data, which is neither traversed nor made read-only."""
        raise NotImplementedError

    def _restore_state(self, state: dict[str, Any]) -> None:
        """Initialise from a `_get_state` result, in place of `__init__`. Referenced objects may be uninitialised."""
        raise NotImplementedError

    def _finish_restore(self) -> None:
        """Rebuild derived state. Called after `_restore_state` has run on every object of the graph."""

    def __reduce__(self) -> tuple[Any, ...]:
        entries, objects = flatten_graph(self)
        return (
            _return_argument,
            (_InstancePlaceholder.get_or_create(self),),
            (entries, [_InstancePlaceholder.get_or_create(instance) for instance in objects]),
        )

    def __setstate__(self, graph: "tuple[list[ObjectEntry], list[Serializable]]") -> None:
        rebuild_graph(*graph)


@dataclass(frozen=True, slots=True)
class EntryReference:
    """A reference to the object whose entry is at `index`."""

    index: int


class ObjectEntry(NamedTuple):
    """One object's class and state. Other objects appear as EntryReferences, including inside tuples and dicts."""

    object_type: type[Serializable]
    values: dict[str, Any]


def _map_leaves(value: Any, function: Callable[[Any], Any]) -> Any:
    """Return `value` with `function` applied to the leaves of its nested tuples and dicts."""
    if isinstance(value, tuple):
        elements = [element if type(element) is float else _map_leaves(element, function) for element in value]
        return value._make(elements) if hasattr(value, "_make") else tuple(elements)
    if type(value) is dict:
        return {name: _map_leaves(element, function) for name, element in value.items()}
    return function(value)


@hold_scene_lock
def flatten_graph(
    root: Serializable, included: Container[Any] | None = None
) -> tuple[list[ObjectEntry], list[Serializable]]:
    """Return the entries of `root` and of every object it references, and those objects in the same order.

    If `included` is not None, objects outside it are left in the values as direct references.
    """
    objects, indices = [root], {root: 0}

    def to_reference(value: Any) -> Any:
        if not isinstance(value, Serializable) or (included is not None and value not in included):
            return value
        if value not in indices:
            indices[value] = len(objects)
            objects.append(value)
        return EntryReference(indices[value])

    entries = []
    for instance in objects:
        state = instance._get_state().items()
        values = {
            name: to_reference(value) if instance._is_opaque(name) else _map_leaves(value, to_reference)
            for name, value in state
        }
        entries.append(ObjectEntry(type(instance), values))
    return entries, objects


def rebuild_graph(
    entries: Sequence[ObjectEntry],
    uninitialized_objects: Sequence[Any] | None = None,
    validate_state: Callable[[Any, dict[str, Any]], dict[str, Any]] | None = None,
) -> list[Any]:
    """Return new objects built from `entries`.

    Entries read from a file require `validate_state(instance, state)`, which returns the converted state.
    """
    objects = list(uninitialized_objects or [object.__new__(entry.object_type) for entry in entries])

    def resolve_reference(value: Any) -> Any:
        return objects[value.index] if type(value) is EntryReference else value

    frozen_copies: dict[int, NDArray] = {}

    def freeze_and_resolve(value: Any) -> Any:
        if not isinstance(value, np.ndarray) or validate_state or is_frozen(value):
            return resolve_reference(value)
        if id(value) not in frozen_copies:  # the caller may hold an unpickled array too, or its out-of-band buffer
            frozen_copies[id(value)] = freeze_array(np.array(value, order="C"))
        return frozen_copies[id(value)]

    for instance, entry in zip(objects, entries, strict=True):
        values = entry.values.items()
        state = {
            name: resolve_reference(value) if instance._is_opaque(name) else _map_leaves(value, freeze_and_resolve)
            for name, value in values
        }
        instance._restore_state(validate_state(instance, state) if validate_state else state)
    for instance in objects:
        instance._finish_restore()
    return objects


class _InstancePlaceholder:
    """Pickles as an uninitialised instance of the class of `original`.

    Each original has one placeholder for as long as a pickler's memo holds it. An object that is reached twice, like
    the camera in `(world, camera)`, is therefore unpickled as one object.
    """

    _instances: ClassVar["weakref.WeakValueDictionary[int, Self]"] = weakref.WeakValueDictionary()

    def __init__(self, original: Serializable) -> None:
        self.original = original

    @classmethod
    def get_or_create(cls, original: Serializable) -> Self:
        return cls._instances.setdefault(id(original), cls(original))

    def __reduce__(self) -> tuple[Any, ...]:
        return _create_uninitialized, (type(self.original),)


def _create_uninitialized(object_type: type[T]) -> T:
    return object.__new__(object_type)


def _return_argument(value: T) -> T:
    return value
