"""Java 3D capabilities: the reads and writes that remain allowed after an object is compiled.

A capability is a name such as "ALLOW_TRANSFORM_WRITE". A class has a read and a write capability for each attribute or
group of related attributes.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from grove3d.core.errors import CapabilityError

_read_checks_enabled = ContextVar("checking_reads", default=True)


@contextmanager
def suspend_read_checks() -> Iterator[None]:
    """Context manager and decorator that lets engine code ignore cleared read capabilities.

    Writes are still checked.
    """
    token = _read_checks_enabled.set(False)
    try:
        yield
    finally:
        _read_checks_enabled.reset(token)


def is_read_capability(capability: str) -> bool:
    return capability.endswith("_READ")


def require_capability(owner: Any, capability: str, action: str) -> None:
    """Raise CapabilityError if `owner` is compiled without `capability`.

    `action` describes the access in the message.
    """
    if not owner.__dict__.get("compiled") or (is_read_capability(capability) and not _read_checks_enabled.get()):
        return
    class_name = type(owner).__name__
    if capability not in owner.capability_names:
        raise CapabilityError(f"cannot {action} of a compiled {class_name}, and no capability allows it")
    if not owner.has_capability(capability):
        raise CapabilityError(
            f"cannot {action} of a compiled {class_name}: "
            f"call set_capability({class_name}.{capability}) on it before compile()"
        )
