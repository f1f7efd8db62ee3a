"""Grove3D's exception and warning classes, and helpers that translate built-in exceptions into them."""

import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager


class Grove3DError(Exception):
    """Base class of all errors that report an invalid scene, file or request."""


class InvalidValueError(Grove3DError, ValueError):
    """A value has the wrong type, shape or range, or is inconsistent with its object's other attributes."""


class SceneGraphError(InvalidValueError):
    """An operation would make the scene graph invalid, for example by creating a cycle."""


class LimitError(InvalidValueError):
    """A request exceeds one of the limits in `grove3d.core.limits`."""


class OutOfMemoryError(Grove3DError, MemoryError):
    """A request is within the limits, but the process cannot allocate enough memory for it."""


class CapabilityError(Grove3DError):
    """A compiled object lacks the capability for a read or a write. The message names the one to set."""


class ShaderError(Grove3DError):
    """A user's shader function cannot be traced. The message names its file and line."""


class FormatError(Grove3DError, ValueError):
    """A file is malformed or unsupported. The message gives the file, the location in it and the cause."""


class MissingExtraError(Grove3DError, ImportError):
    """An optional dependency is not installed. The message names the package extra that provides it."""


class DeviceError(Grove3DError):
    """There is no graphics adapter, or it lacks a feature or limit that the frame requires. The message names it."""


class DisplayError(Grove3DError):
    """No window can be opened."""


class WorkerDiedError(Grove3DError):
    """A worker process exited before returning a result. `render_batch` reports it in the model's Outcome."""


class Grove3DWarning(UserWarning):
    """Some data was skipped, such as a texture whose file is missing."""


USER_ERRORS = (Grove3DError, OSError, MemoryError)
"""Failures that the user can correct. They are reported without a traceback."""


def issue_warning(message: str) -> None:
    """Issue a Grove3DWarning that is attributed to the caller's line: the innermost frame outside the package.

    The frames of `contextlib` are skipped too, because its decorators wrap public functions.
    """
    frame, stack_level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in ("grove3d", "contextlib"):
        frame, stack_level = frame.f_back, stack_level + 1
    warnings.warn(message, Grove3DWarning, stacklevel=stack_level)


def describe_error(error: BaseException) -> str:
    """Return the user-facing message for `error`."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, MemoryError) and not isinstance(error, OutOfMemoryError):
        return "there is not enough memory"
    return str(error) if isinstance(error, USER_ERRORS) else f"{type(error).__name__}: {error}"


def check_type(value: object, expected_type: type, description: str) -> None:
    """Raise InvalidValueError unless `value` is an `expected_type`. `description` names the type, as in "a node"."""
    if not isinstance(value, expected_type):
        raise InvalidValueError(f"expected {description}, not {type(value).__name__}")


@contextmanager
def label_argument_errors(argument_name: str) -> Iterator[None]:
    """Re-raise a TypeError or ValueError from the block as an InvalidValueError that names `argument_name`."""
    try:
        yield
    except LimitError:
        raise
    except (TypeError, ValueError) as error:
        raise InvalidValueError(f"{argument_name}: {error}") from None


@contextmanager
def translate_memory_errors(purpose: str) -> Iterator[None]:
    """Re-raise a MemoryError from the block as OutOfMemoryError. `purpose` is a verb phrase: "draw the frame".

    Use it around allocations whose size is set by the caller or by a file.
    """
    try:
        yield
    except MemoryError as error:
        raise build_memory_error(error, purpose) from error


def build_memory_error(error: MemoryError, purpose: str) -> OutOfMemoryError:
    """Return the OutOfMemoryError for `purpose`, and clear the frames of `error` to free memory for the handler."""
    traceback.clear_frames(error.__traceback__)
    return OutOfMemoryError(f"there is not enough memory to {purpose}")
