"""SceneObject: construction, search, copying and compilation, all driven by a class's attribute descriptors."""

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from grove3d.core import object_graph
from grove3d.core.attributes import REQUIRED, Attribute, Bits32, Flag, MappingOf, Text
from grove3d.core.capabilities import is_read_capability, suspend_read_checks
from grove3d.core.change_tracking import Observable
from grove3d.core.errors import CapabilityError, InvalidValueError
from grove3d.core.scene_lock import hold_scene_lock


class _CapabilitySet(Attribute[tuple[str, ...]]):
    """A sorted tuple of capability names: only read capabilities if `for_reads`, otherwise only the others."""

    def __init__(self, *, for_reads: bool) -> None:
        self.for_reads = for_reads
        super().__init__((), capability=None)

    def convert(self, value: Any) -> tuple[str, ...]:
        return tuple(sorted({str(name).upper() for name in ([value] if isinstance(value, str) else value)}))

    def convert_checked(self, owner: "SceneObject", value: Any) -> Any:
        names = super().convert_checked(owner, value)
        valid_names = [name for name in owner.capability_names if is_read_capability(name) == self.for_reads]
        for name in names:
            if name not in valid_names:
                raise InvalidValueError(
                    f"{type(owner).__name__}.{self.name} takes {', '.join(valid_names)}; not {name}"
                )
        if self.for_reads:
            owner._enable_read_checks(names)
        return names

    def check_write(self, owner: "SceneObject") -> None:
        if owner.compiled:
            raise CapabilityError(f"the capabilities of a compiled {type(owner).__name__} cannot change")


class SceneObject(Observable, object_graph.Serializable):
    """Base class of nodes and of their shareable components. Every attribute is a constructor keyword.

    `merged_ids` holds the user ids of M3G objects that were merged into this one, such as an Appearance's PolygonMode.
    `gltf_metadata` holds JSON text by glTF object type: the `extras`, XMP packets and names that saving writes back.
    """

    _attributes: ClassVar[dict[str, Attribute[Any]]] = {}
    _required_names: ClassVar[tuple[str, ...]] = ()

    _setters: ClassVar[dict[str, Callable[[Any, Any], None]]] = {}
    _extra_capabilities: ClassVar[tuple[str, ...]] = ()
    capability_names: ClassVar[tuple[str, ...]] = ()
    """Every capability of the class. Each is also a class constant, such as `Node.ALLOW_TRANSFORM_WRITE`."""

    name = Text("", capability=None)
    user_id = Bits32(0, capability=None)
    merged_ids = MappingOf(Bits32(), capability=None)
    user_object: Attribute[Any] = Attribute(None, capability=None)
    gltf_metadata = MappingOf(Text(), capability=None)
    capabilities = _CapabilitySet(for_reads=False)
    cleared_capabilities = _CapabilitySet(for_reads=True)
    compiled = Flag(False, fixed=True, capability=None)

    def __init_subclass__(cls) -> None:
        members = {name: member for base in reversed(cls.__mro__) for name, member in vars(base).items()}
        cls._attributes = {name: member for name, member in members.items() if isinstance(member, Attribute)}
        cls._required_names = tuple(
            name for name, attribute in cls._attributes.items() if attribute.default is REQUIRED
        )
        cls._setters = {name: attribute.__set__ for name, attribute in cls._attributes.items()}
        declared = [name for attribute in cls._attributes.values() for name in attribute.list_capabilities()]
        cls.capability_names = tuple(sorted({*declared, *cls._extra_capabilities}))
        for name in cls.capability_names:
            setattr(cls, name, name)

    if not TYPE_CHECKING:  # __setattr__ would make a type checker accept any attribute name

        def __setattr__(self, name, value):
            if setter := self._setters.get(name):
                return setter(self, value)
            object_type = type(self)
            if not hasattr(object_type, name):
                if not object_type.__module__.startswith("grove3d."):  # user subclasses may add any attribute
                    self.__dict__.setdefault("_extras", {})[name] = None
                elif not name.startswith("_"):
                    raise AttributeError(self._describe_unknown_attribute(name))
            return object.__setattr__(self, name, value)

    def _describe_unknown_attribute(self, name: str) -> str:
        return f"{type(self).__name__} has no attribute {name!r}; it has {', '.join(self._attributes)}"

    def __init__(self, **attributes: Any) -> None:
        instance_dict, declared = self.__dict__, self._attributes
        for name, value in attributes.items():
            if name not in declared:
                raise TypeError(self._describe_unknown_attribute(name))
            instance_dict[name] = declared[name].convert_checked(self, value)
        for name in self._required_names:
            if name not in attributes:
                raise TypeError(f"{type(self).__name__} requires the argument {name}")
        self.validate()

    def validate(self) -> None:
        """Raise InvalidValueError if the attributes are inconsistent with each other.

        This runs on construction, in `update` and before rendering. A single assignment does not run it, so that
        related attributes can be set in sequence.
        """

    @hold_scene_lock
    def update(self, **attributes: Any) -> Self:
        """Set several `attributes` atomically: after an error, none is changed."""
        for name in attributes.keys() - self._attributes.keys():
            raise TypeError(self._describe_unknown_attribute(name))
        previous_state = dict(self.__dict__)
        try:
            for name in sorted(attributes, key=lambda name: not self._attributes[name].resets):
                self._setters[name](self, attributes[name])
            self._on_update(attributes)
            with suspend_read_checks():
                self.validate()
        except BaseException:
            self.__dict__ = previous_state
            raise
        return self

    def _on_update(self, names: Iterable[str]) -> None:
        """Rebuild state that is derived from the attributes `names`, which `update` has just set."""

    def _discard_rest_values(self, *names: str) -> None:
        """Remove `names` from `rest_pose`, because they no longer hold animated values. See Animatable."""
        if remaining := {
            name: rest_value for name, rest_value in self.__dict__.pop("rest_pose").items() if name not in names
        }:
            self.__dict__["rest_pose"] = remaining

    def references(self) -> "list[SceneObject]":
        """Return the scene objects that this object references directly."""
        declared = self._attributes
        return [
            reference
            for name, value in self.__dict__.items()
            if name in declared and value is not None
            for reference in declared[name].list_references(value)
        ]

    def find_all(self, key: "int | str | type") -> "Iterator[Any]":
        """Iterate over the objects that match `key`, among this one and all reachable through `references`.

        `key` is a user id (int), a name (str) or a class.
        """
        if isinstance(key, type):
            return (instance for instance in self._iter_reachable() if isinstance(instance, key))
        if isinstance(key, str):
            return (instance for instance in self._iter_reachable() if instance.name == key)
        user_id = SceneObject.user_id.convert_checked(self, key)
        return (
            instance
            for instance in self._iter_reachable()
            if user_id in (instance.user_id, *instance.merged_ids.values())
        )

    def find(self, key: "int | str | type") -> Any:
        """Return the first result of `find_all(key)`, or None."""
        return next(self.find_all(key), None)

    def _iter_reachable(self) -> "Iterator[SceneObject]":
        return object_graph.iter_reachable(self, lambda instance: instance.references())

    def _get_owned_objects(self) -> "Iterable[SceneObject]":
        """Return the objects that `compile` compiles together with this one."""
        return self.references()

    def _get_duplicated_objects(self) -> "Iterable[SceneObject]":
        """Return the objects that `duplicate` copies together with this one."""
        return ()

    def duplicate(self) -> Self:
        """Return an uncompiled copy. Descendant nodes and texture units are copied; all other objects are shared.

        References between copied nodes, such as alignment targets, joints and the active camera, are remapped to the
        copies.
        """
        return self._copy_uncompiled(
            set(object_graph.iter_reachable(self, lambda instance: instance._get_duplicated_objects()))
        )

    def _copy_uncompiled(self, included: "set[Self] | None" = None) -> Self:
        """Return an uncompiled deep copy. If `included` is not None, objects outside it are shared."""
        entries, _ = object_graph.flatten_graph(self, included)
        for entry in entries:
            entry.values.pop("compiled", None)
        copy: Self = object_graph.rebuild_graph(entries)[0]
        return copy

    __copy__ = duplicate

    def _get_state(self) -> dict[str, Any]:
        declared, extras = self._attributes, self.__dict__.get("_extras", ())
        return {name: value for name, value in self.__dict__.items() if name in declared or name in extras}

    def _is_opaque(self, name: str) -> bool:
        return name == "user_object" or not hasattr(type(self), name)

    def _restore_state(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if extras := state.keys() - self._attributes.keys():
            self.__dict__["_extras"] = dict.fromkeys(extras)
        self._enable_read_checks(state.get("cleared_capabilities", ()))

    def _enable_read_checks(self, cleared_capabilities: Iterable[str]) -> None:
        for name in cleared_capabilities:
            for attribute in self._attributes.values():
                attribute.checks_reads |= name in attribute.list_capabilities()

    def has_capability(self, name: str) -> bool:
        """Return whether the capability `name` is set. Read capabilities are set by default; the others are not."""
        (name,) = self._normalize_capabilities([name])
        return name not in self.cleared_capabilities if is_read_capability(name) else name in self.capabilities

    def set_capability(self, *names: str) -> Self:
        """Set the capabilities `names`, allowing those reads or writes after `compile()`."""
        requested = self._normalize_capabilities(names)
        return self.update(
            capabilities={*self.capabilities, *[name for name in requested if not is_read_capability(name)]},
            cleared_capabilities=set(self.cleared_capabilities) - requested,
        )

    def clear_capability(self, *names: str) -> Self:
        """Clear the capabilities `names`, forbidding those reads or writes after `compile()`."""
        requested = self._normalize_capabilities(names)
        return self.update(
            capabilities=set(self.capabilities) - requested,
            cleared_capabilities={*self.cleared_capabilities, *filter(is_read_capability, requested)},
        )

    def _normalize_capabilities(self, names: Iterable[str]) -> set[str]:
        """Return `names` in upper case. Raise InvalidValueError for one that the class does not have."""
        requested = {str(name).upper() for name in names}
        for name in requested.difference(self.capability_names):
            valid_names = ", ".join(self.capability_names)
            raise InvalidValueError(f"{type(self).__name__} has no capability {name}; it has {valid_names}")
        return requested

    def compile(self) -> Self:
        """Permanently enforce capabilities on this object and all that it owns. This has no effect on speed."""
        for instance in list(object_graph.iter_reachable(self, lambda instance: instance._get_owned_objects())):
            instance.__dict__["compiled"] = True
            instance._disable_direct_writes()
        return self

    def __repr__(self) -> str:
        assigned = {name: self.__dict__[name] for name in self._attributes if name in self.__dict__}
        assigned.pop("gltf_metadata", None)  # it can be long, and does not affect the scene
        fields = (f"{name}={_abbreviate_repr(value)}" for name, value in assigned.items() if value is not None)
        return f"{type(self).__name__}({', '.join(fields)})"


SceneObject.__init_subclass__()


def _abbreviate_repr(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"<{'x'.join(map(str, value.shape))} {value.dtype}>"
    if isinstance(value, SceneObject):
        return f"<{type(value).__name__}>"
    if isinstance(value, tuple) and not hasattr(value, "_fields"):
        return f"({', '.join(map(_abbreviate_repr, value))}{',' * (len(value) == 1)})"
    return repr(str(value) if isinstance(value, str) else value)
