"""Records the files that a model consists of, so that a command can refuse to overwrite them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from grove3d.core.errors import InvalidValueError


class InputPaths:
    """The `paths` of loaded models and of the files that they reference, including unused textures."""

    def __init__(self) -> None:
        self.paths: set[Path] = set()

    def __contains__(self, path: str | os.PathLike[str]) -> bool:
        """Return whether `path` is an existing regular file among `paths`, under any spelling or link."""
        path = os.path.realpath(path)  # "new/../a.png" names a.png as soon as the directory "new" is created
        if os.path.isfile(path):
            for input_path in self.paths:
                with suppress(OSError, ValueError):
                    if os.path.samefile(path, input_path):
                        return True
        return False

    def check_output(self, path: str | os.PathLike[str]) -> None:
        """Raise InvalidValueError if writing `path` would replace one of `paths`."""
        if path in self:
            raise InvalidValueError(
                f"{os.fspath(path)}: the output is the input model or a file that it references; choose another name"
            )


_active_input_paths: ContextVar[InputPaths | None] = ContextVar("active_input_paths", default=None)


@contextmanager
def track_input_paths() -> Iterator[InputPaths]:
    """Yield the InputPaths of each `load` in this context. A `save` in it replaces none of them with a sidecar file."""
    input_paths = InputPaths()
    token = _active_input_paths.set(input_paths)
    try:
        yield input_paths
    finally:
        _active_input_paths.reset(token)


def get_tracked_paths() -> InputPaths | None:
    """Return the InputPaths of the innermost `track_input_paths` context, or None outside any."""
    return _active_input_paths.get()


def add_input_path(path: Path) -> None:
    if (input_paths := get_tracked_paths()) is not None:
        input_paths.paths.add(path)
