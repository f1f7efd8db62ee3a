"""Attribute descriptors: one declaration gives a property validation, change tracking and capability checks."""

import copy
import operator
from collections.abc import Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar, overload

import numpy as np

from grove3d.core.capabilities import require_capability
from grove3d.core.change_tracking import STATE, TRS
from grove3d.core.errors import InvalidValueError, LimitError, build_memory_error
from grove3d.core.frozen_arrays import freeze_array, freeze_if_array
from grove3d.core.scene_lock import SCENE_LOCK, edit_counter

if TYPE_CHECKING:
    from grove3d.core.objects import SceneObject

T = TypeVar("T")

REQUIRED: Any = object()
"""Sentinel default of an attribute that must be passed to the constructor."""


class Attribute(Generic[T]):
    """Descriptor of a validated, tracked property.

    Stored values are immutable, so they are shared and compared by identity.

    This base class accepts any value; `attribute_types.py` has the validating subclasses.

    - `change`: the change flag that an assignment reports to change journals.
    - `fixed`: the attribute can be set only in the constructor.
    - `resets`: the name of another attribute that an assignment resets to its default.
    - `capability`: the X of ALLOW_X_READ and ALLOW_X_WRITE. It defaults to the attribute's name; None leaves the
      attribute unrestricted after `compile()`.
    - `live`: if False, there is no write capability.
    """

    freezes_arrays = False
    """True in every subclass. This base class stores the caller's own object, which stays as it is."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.freezes_arrays = True

    def __init__(
        self,
        default: Any = REQUIRED,
        *,
        change: int = STATE,
        fixed: bool = False,
        resets: str = "",
        capability: str | None = "",
        live: bool = True,
    ) -> None:
        self.default = default if default is REQUIRED else self.convert(default)
        self.change = change
        self.fixed = fixed
        self.resets = resets
        self.capability = capability
        self.live = live and not fixed
        self.name = ""
        self.checks_reads = False  # set once any object clears this attribute's read capability

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name
        if self.capability == "":
            self.capability = name.upper()
        self._write_capability = f"ALLOW_{self.capability}_WRITE"

    def with_capability(self, capability: str) -> Self:
        """Return a copy of this descriptor, for a subclass, that is controlled by `capability`."""
        attribute = copy.copy(self)
        attribute.capability = capability
        return attribute

    def list_capabilities(self) -> tuple[str, ...]:
        """Return the read capability and then the write capability, omitting any that does not exist."""
        if self.capability is None:
            return ()
        read_capability = f"ALLOW_{self.capability}_READ"
        return (read_capability, self._write_capability) if self.live else (read_capability,)

    def check_write(self, owner: "SceneObject") -> None:
        """Raise if the attribute is fixed, or if `owner` is compiled without the write capability."""
        if self.fixed:
            raise AttributeError(f"{type(owner).__name__}.{self.name} is fixed at construction")
        if self._write_capability not in owner.__dict__.get("capabilities", ()) and self.capability is not None:
            require_capability(owner, self._write_capability, f"write {self.name}")

    def convert(self, value: Any) -> Any:
        """Return `value` in stored form. Raise TypeError or ValueError; the caller prefixes the attribute's name."""
        return value

    def convert_checked(self, owner: "SceneObject", value: Any) -> Any:
        """Return `convert(value)`, re-raising failures as Grove3D errors that name the class and attribute.

        An array is frozen, so `convert` must return a copy of the caller's.
        """
        try:
            stored = self.convert(value)
        except LimitError:
            raise
        except MemoryError as error:
            raise build_memory_error(error, f"hold {type(owner).__name__}.{self.name}") from error
        except (TypeError, ValueError, OverflowError) as error:
            raise InvalidValueError(f"{type(owner).__name__}.{self.name}: {error}") from None
        return freeze_array(stored) if type(stored) is np.ndarray and self.freezes_arrays else stored

    def get_stored(self, owner: "SceneObject") -> Any:
        """Return the stored form of the value on `owner`, without a capability check."""
        return owner.__dict__.get(self.name, self.default)

    def list_references(self, value: Any) -> "tuple[SceneObject, ...]":
        """Return the scene objects that the stored `value` references."""
        return ()

    @overload
    def __get__(self, owner: None, owner_type: type) -> Self: ...
    @overload
    def __get__(self, owner: "SceneObject", owner_type: type) -> T: ...
    def __get__(self, owner: "SceneObject | None", owner_type: type) -> Any:
        if owner is None:
            return self
        if self.checks_reads:
            require_capability(owner, f"ALLOW_{self.capability}_READ", f"read {self.name}")
        return owner.__dict__.get(self.name, self.default)

    def __set__(self, owner: "SceneObject", value: Any) -> None:
        if self.fixed or "compiled" in owner.__dict__:
            self.check_write(owner)
        stored = self.convert_checked(owner, value)
        if self.change & TRS:
            return self._store(owner, stored)
        with SCENE_LOCK:
            if owner._journals:
                edit_counter.value += 1
            return self._store(owner, stored)

    def _store(self, owner: "SceneObject", stored: Any) -> None:
        instance_dict = owner.__dict__
        instance_dict[self.name] = stored
        if "rest_pose" in instance_dict:
            owner._discard_rest_values(self.name, self.resets)
        if self.resets:
            instance_dict.pop(self.resets, None)
        if owner._journals:
            owner._notify_change(self.change)


class Text(Attribute[str]):
    def convert(self, value: Any) -> str:
        if not isinstance(value, str):
            raise TypeError(f"expected a string, not {type(value).__name__}")
        return str(value)


class Flag(Attribute[bool]):
    def convert(self, value: Any) -> bool:
        if value not in (True, False):
            raise TypeError(f"expected True or False, not {value!r}")
        return bool(value)


def to_int32(bits: int) -> int:
    """Return the low 32 bits of `bits` as a signed integer."""
    return (bits + 2**31) % 2**32 - 2**31


class Bits32(Attribute[int]):
    """A 32-bit value, accepted signed or unsigned and stored signed."""

    def convert(self, value: Any) -> int:
        if not -(2**31) <= operator.index(value) < 2**32:
            raise ValueError(f"expected a 32-bit integer, not {value!r}")
        return to_int32(operator.index(value))


class MappingOf(Attribute[Mapping[str, T]]):
    """A mapping from strings to values of the attribute type `inner`, returned as a read-only view."""

    def __init__(self, inner: Attribute[T], **options: Any) -> None:
        self.inner = inner
        super().__init__({}, **options)

    def convert(self, value: Any) -> dict[str, Any]:
        return {str(name): freeze_if_array(self.inner.convert(element)) for name, element in dict(value).items()}

    def list_references(self, value: Any) -> "tuple[SceneObject, ...]":
        return tuple([reference for element in value.values() for reference in self.inner.list_references(element)])

    @overload
    def __get__(self, owner: None, owner_type: type) -> Self: ...
    @overload
    def __get__(self, owner: "SceneObject", owner_type: type) -> Mapping[str, T]: ...
    def __get__(self, owner: "SceneObject | None", owner_type: type) -> Any:
        return self if owner is None else MappingProxyType(super().__get__(owner, owner_type))
