"""Resolves a model's external file references, confined to a root directory to prevent path traversal."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import NamedTuple

from grove3d.core.errors import FormatError
from grove3d.core.files import get_file_version, normalize_file_name
from grove3d.formats.common.input_tracking import add_input_path

_LOCAL_PREFIX = re.compile(r"^(?:file:/*)?(?:[a-z]:)?", re.IGNORECASE)
_URL = re.compile(r"[a-z][a-z0-9+.-]+://", re.IGNORECASE)
_MAX_PATH_LENGTH = 4096


class UnresolvedReferenceError(FormatError):
    """A referenced file is missing, unreadable or outside the root directory."""


class _OutsideRootError(UnresolvedReferenceError):
    pass


class ResolvedPath(NamedTuple):
    path: Path
    is_substitute: bool = False
    """Whether `path` matches only a suffix of the reference and may be a different file, which needs a warning."""


class PathLookup(NamedTuple):
    """A `reference` requested by a model in `directory`, confined to `root`."""

    root: str
    directory: str
    reference: str

    def get_version(self) -> str:
        """Return a token that changes when the referenced file is modified, created or removed."""
        try:
            return get_file_version(PathResolver(Path(self.root)).search(Path(self.directory), self.reference).path)
        except UnresolvedReferenceError:
            return "missing"

    def rebase(self, map_path: Callable[[str], str]) -> "PathLookup":
        """Return a copy with `map_path` applied to `root` and `directory`."""
        return PathLookup(map_path(self.root), map_path(self.directory), self.reference)


_recorded_lookups: ContextVar[dict[PathLookup, str] | None] = ContextVar("recorded_lookups", default=None)


@contextmanager
def record_lookups() -> Iterator[dict[PathLookup, str]]:
    """Yield a dict that collects each lookup in this context, with its version from before the file is read."""
    recorded: dict[PathLookup, str] = {}
    token = _recorded_lookups.set(recorded)
    try:
        yield recorded
    finally:
        _recorded_lookups.reset(token)


class PathResolver:
    """Resolves references to files below `root` only."""

    def __init__(self, root: Path) -> None:
        self.root = Path(os.path.realpath(root))
        self._listings: dict[Path, dict[str, list[str]]] = {}
        self._first_references: dict[Path, str] = {}
        """For each file that matched a suffix, the first normalised reference that led to it."""

    def resolve(self, directory: Path, reference: str) -> ResolvedPath:
        """Return `search(directory, reference)`, and add the lookup to an active `record_lookups`."""
        lookup = PathLookup(str(self.root), str(directory), reference)
        if (recorded := _recorded_lookups.get()) is not None and lookup not in recorded:
            recorded[lookup] = lookup.get_version()
        return self.search(directory, reference)

    def search(self, directory: Path, reference: str) -> ResolvedPath:
        """Return the regular file for `reference`, relative to `directory`.

        Case, Unicode normalisation form and path separator are ignored. Models often contain paths from the author's
        machine, so successively shorter suffixes of the path are tried too, unless it is a relative path to an existing
        file outside `root`. The message of an UnresolvedReferenceError holds only the cause.
        """
        reference = reference.replace("\\", "/")
        path = _LOCAL_PREFIX.sub("", reference)
        if _URL.match(path):
            raise UnresolvedReferenceError("it is a URL, and Grove3D does not use the network")
        if "\0" in path or len(path) > _MAX_PATH_LENGTH:
            raise UnresolvedReferenceError("it is not a file name")
        is_absolute = path != reference or path.startswith("/")
        error, exists_outside_root = UnresolvedReferenceError("there is no such file"), False
        try:
            if exact_path := self._find_file(directory, reference):
                return ResolvedPath(exact_path)
        except _OutsideRootError as outside_error:
            error = outside_error
            # On Windows, probing a UNC path would use the network.
            exists_outside_root = not reference.startswith("//") and os.path.isfile(directory / reference)
        if exists_outside_root:
            add_input_path(directory / reference)
            if not is_absolute:
                raise error
        parts = [part for part in path.split("/") if part not in ("", ".")]
        for start in range(len(parts)):
            try:
                if ".." not in parts[start:] and (match := self._find_file(directory, "/".join(parts[start:]))):
                    key = normalize_file_name("/".join(parts))
                    is_ambiguous = self._first_references.setdefault(match, key) != key
                    return ResolvedPath(match, not is_absolute or exists_outside_root or is_ambiguous)
            except _OutsideRootError as outside_error:
                error = outside_error
        raise error

    def _find_file(self, directory: Path, relative_path: str) -> Path | None:
        try:
            path = self._walk(Path(os.path.normpath(directory / relative_path)))
        except (OSError, UnicodeError):
            return None
        if path is not None:
            add_input_path(path)
        return path

    def _walk(self, path: Path) -> Path | None:
        """Descend from `root` to `path` one component at a time, so that no symbolic link escapes `root`."""
        current = self.root
        for part in self._check_inside_root(path).relative_to(self.root).parts:
            names = [part] if os.path.lexists(current / part) else self._find_names(current, part)
            if not names:
                return None
            if len(names) > 1:
                raise UnresolvedReferenceError(f"it is ambiguous between {' and '.join(map(repr, names))}")
            current = self._check_inside_root(Path(os.path.realpath(current / names[0])))
        return current if current.is_file() else None

    def _check_inside_root(self, path: Path) -> Path:
        if not path.is_relative_to(self.root):
            raise _OutsideRootError(f"it lies outside {self.root}; pass an ancestor directory as root")
        return path

    def _find_names(self, directory: Path, name: str) -> list[str]:
        """Return the entries of `directory` that equal `name` after case folding and Unicode normalisation."""
        if directory not in self._listings:
            listing: dict[str, list[str]] = {}
            for entry in sorted(os.listdir(directory)):
                listing.setdefault(normalize_file_name(entry), []).append(entry)
            self._listings[directory] = listing
        return self._listings[directory].get(normalize_file_name(name), [])
