"""InputFile: the file being loaded, with error reporting, resource limits and access to referenced files."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import BinaryIO

from grove3d.appearance.image import Image2D
from grove3d.core import limits
from grove3d.core.errors import FormatError, InvalidValueError, LimitError, MissingExtraError
from grove3d.core.files import to_path
from grove3d.formats.common.input_tracking import add_input_path, get_tracked_paths
from grove3d.formats.common.path_resolver import PathResolver, UnresolvedReferenceError

ReadableFile = str | os.PathLike[str] | bytes | bytearray | memoryview | BinaryIO
_READ_BLOCK_BYTES = 1 << 26


def _check_size(name: str, size: int) -> None:
    limits.check(f"{name}: the file's size in bytes", size, limits.FILE_BYTES)


def _get_remaining_bytes(file: BinaryIO) -> int:
    """Return the number of unread bytes in `file`, or 0 if unknown, as for a pipe.

    This uses fstat, because seeking to the end of a compressed stream would decompress all of it.
    """
    try:
        return os.fstat(file.fileno()).st_size - file.tell()
    except (AttributeError, OSError, ValueError):
        return 0


def _read_stream(name: str, file: BinaryIO) -> bytes:
    _check_size(name, _get_remaining_bytes(file))
    blocks, size = [], 0
    while block := file.read(_READ_BLOCK_BYTES):
        if isinstance(block, str):
            raise InvalidValueError(f"{name}: open the file in binary mode")
        blocks.append(block)
        size += len(block)
        _check_size(name, size)
    return b"".join(blocks)


def _read_path(name: str, path: Path) -> bytes:
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        _check_size(name, size)
        return file.read() if size else _read_stream(name, file)  # a pipe has no size


@dataclass(frozen=True, eq=False)
class InputFile:
    """A file's bytes, and a reader's only access to other files."""

    name: str
    """The file name used in messages."""
    data: bytes = field(repr=False)
    directory: Path | None = None
    """The base directory of relative references."""
    resolver: PathResolver | None = None
    reference_chain: tuple[Path, ...] = ()
    """The files whose references led to this one, followed by this one. Used to detect cycles."""
    warnings: dict[str, None] = field(default_factory=dict)
    """Shared by all the files of one load, as are `_usage` and the `_files` and `_images` caches."""
    _usage: Counter[str] = field(default_factory=Counter, repr=False)
    _files: dict[Path, bytes] = field(default_factory=dict, repr=False)
    _images: dict[Path, Image2D] = field(default_factory=dict, repr=False)

    @classmethod
    def from_file(cls, file: ReadableFile, root: str | os.PathLike[str] | None = None) -> "InputFile":
        """Read `file`: a path, bytes or a binary file object. References are confined to the directory `root`."""
        root = None if root is None else to_path(root, "root")
        path = None
        if isinstance(file, str | os.PathLike):
            name, path = os.fspath(file), Path(file)
            data = _read_path(name, path)
        elif isinstance(file, bytes | bytearray | memoryview):
            name, data = "<bytes>", bytes(file)
            _check_size(name, len(data))
        elif hasattr(file, "read"):
            name_attribute = getattr(file, "name", None)
            name = name_attribute if isinstance(name_attribute, str) else "<file>"
            data = _read_stream(name, file)
            path = Path(name) if _is_same_file(file, name) else None
        else:
            raise InvalidValueError(f"file: expected a path, bytes or a binary file, got {type(file).__name__}")
        if path:
            add_input_path(path.absolute())
        base_directory = path.parent if path else root
        if base_directory is None:
            return cls(name, data)
        directory = Path(os.path.realpath(base_directory))
        resolver = PathResolver(directory if root is None else Path(root))
        if not directory.is_relative_to(resolver.root):
            raise InvalidValueError(f"{name}: root {resolver.root} must contain the model's directory {directory}")
        return cls(name, data, directory, resolver, (Path(os.path.realpath(path)),) if path else ())

    def make_error(self, location: str | None, cause: str) -> FormatError:
        """Return a FormatError for this file. `location` is, for example, "line 3", "byte 84" or "accessor 2"."""
        return FormatError(f"{self.name}, {location}: {cause}" if location else f"{self.name}: {cause}")

    def warn(self, message: str) -> None:
        """Record a warning. If the load succeeds, `load` issues each distinct warning once."""
        self.warnings[f"{self.name}: {message}"] = None

    def warn_skipped(self, subject: str, error: Exception) -> None:
        """Like `warn`, for an `error` that names its own file. `subject` is, for example, "the texture is"."""
        self.warnings[f"{error}; {subject} left out"] = None

    def add_usage(self, resource: str, amount: int, limit: int) -> None:
        """Add `amount` to this load's total for `resource`, and raise LimitError if it exceeds `limit`.

        The total spans all files, because a small file can declare large data or reference it many times.
        """
        self._usage[resource] += amount
        limits.check(f"the number of {resource}", self._usage[resource], limit)

    @contextmanager
    def locate_errors(self, location: str | None = None) -> Iterator[None]:
        """Prefix errors in this context with the file name and `location`. InvalidValueError becomes FormatError."""
        try:
            yield
        except LimitError as error:
            if str(error).startswith(self.name):
                raise
            raise LimitError(str(self.make_error(location, str(error)))) from None
        except InvalidValueError as error:
            raise self.make_error(location, str(error)) from None

    def _resolve(self, reference: str, allow_substitute: bool) -> Path:
        try:
            if self.directory is None or self.resolver is None:
                raise UnresolvedReferenceError("the model has no directory; pass one as root")
            path, is_substitute = self.resolver.resolve(self.directory, reference)
        except UnresolvedReferenceError as error:
            raise self._make_unresolved_error(reference, str(error)) from None
        if is_substitute:
            cause, substitute = f"there is no such file in {self.resolver.root}", os.path.relpath(path, self.directory)
            if not allow_substitute:
                raise self._make_unresolved_error(reference, f"{cause}, and {substitute!r} may be a different one")
            self.warn(f"cannot read {reference[:200]!r}: {cause}; {substitute!r} is used instead")
        return path

    def _make_unresolved_error(self, reference: str, cause: str | None) -> UnresolvedReferenceError:
        return UnresolvedReferenceError(f"{self.name}: cannot read {reference[:200]!r}: {cause}")

    def declare_reference(self, reference: str) -> None:
        """Add the file at `reference` to an active `track_input_paths`, even if it is never read."""
        if get_tracked_paths() is not None and self.directory is not None and self.resolver is not None:
            with suppress(UnresolvedReferenceError):
                self.resolver.search(self.directory, reference)

    def open_reference(self, reference: str, *, allow_substitute: bool = False) -> "InputFile":
        """Open the file at `reference`, a path without URI escapes, or raise UnresolvedReferenceError.

        With `allow_substitute`, a file that may not be the one referenced (see ResolvedPath) is opened with a warning.
        """
        path = self._resolve(reference, allow_substitute)
        if path in self.reference_chain:
            raise self._make_unresolved_error(reference, "the files refer to each other in a cycle")
        limits.check(f"{self.name}: the depth of references", len(self.reference_chain), limits.FILE_DEPTH)
        name = os.path.normpath(os.path.join(os.path.dirname(self.name), os.path.relpath(path, self.directory)))
        try:
            data = self._files[path] = self._files.get(path) or _read_path(name, path)
        except OSError as error:
            raise self._make_unresolved_error(reference, error.strerror) from None
        return replace(self, name=name, data=data, directory=path.parent, reference_chain=(*self.reference_chain, path))

    def load_image(self, reference: str) -> Image2D | None:
        """Decode and cache the image at `reference`. If it is missing or unreadable, warn and return None."""
        from grove3d.formats.common.images import load_image, read_pixel_count

        try:
            path = self._resolve(reference, allow_substitute=True)
            if path not in self._images:
                image_file = self.open_reference(reference, allow_substitute=True)
                with image_file.locate_errors():
                    self.add_usage("pixels in all images", read_pixel_count(image_file.data), limits.FILE_PIXELS)
                name = path.stem.encode(errors="replace").decode()  # a file name may not be valid Unicode
                self._images[path] = load_image(image_file.data, image_file.name).update(name=name)
            return self._images[path]
        except (FormatError, LimitError, MissingExtraError) as error:
            self.warn_skipped("the texture is", error)
            return None


def _is_same_file(file: BinaryIO, name: str) -> bool:
    """Return whether the path `name` refers to `file`. An upload or archive member can have any `name`."""
    try:
        return os.path.samestat(os.fstat(file.fileno()), os.stat(name))
    except (AttributeError, OSError, ValueError):
        return False
