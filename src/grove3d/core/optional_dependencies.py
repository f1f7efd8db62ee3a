"""Import errors for optional dependencies, which are installed through package extras."""

from collections.abc import Iterator
from contextlib import contextmanager

from grove3d.core.errors import MissingExtraError


@contextmanager
def require_extra(extra: str, purpose: str) -> Iterator[None]:
    """Re-raise a ModuleNotFoundError from the block as a MissingExtraError that names `purpose` and `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(f"{purpose} needs {error.name}: install the extra, grove3d[{extra}]") from None
