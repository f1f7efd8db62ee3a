"""File utilities: atomic writes by rename, file name normalisation and modification detection."""

import errno
import io
import os
import re
import shutil
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from grove3d.core.errors import InvalidValueError

WritableFile = str | os.PathLike[str] | BinaryIO
TEMPORARY_FILE_PATTERN = re.compile(r"\.grove3d-[0-9a-f]{16}\.part")


def to_path(value: object, argument_name: str) -> Path:
    """Return `value` as a Path, or raise an InvalidValueError that names `argument_name`."""
    if not isinstance(value, str | os.PathLike):
        raise InvalidValueError(f"{argument_name}: expected a path, got {type(value).__name__}")
    if "\0" in (text := os.fsdecode(value)):
        raise InvalidValueError(f"{argument_name}: a path cannot contain a null character, got {text!r}")
    return Path(text)


def get_output_name(file: WritableFile) -> str:
    """Return the path of `file`, or the name of a file object. Raise InvalidValueError if it is neither."""
    if isinstance(file, str | os.PathLike):
        to_path(file, "path")
        return os.fsdecode(file)
    if not hasattr(file, "write") or isinstance(file, io.TextIOBase):
        raise InvalidValueError(f"path: expected a path or a file in binary mode, got {type(file).__name__}")
    return name if isinstance(name := getattr(file, "name", None), str) else "<file>"


def select_suffix(name: str, format_name: str | None) -> str:
    """Return the lower-case extension, with its dot, that `format_name` or else the file `name` specifies."""
    if format_name is None:
        return Path(name).suffix.lower()
    if not (isinstance(format_name, str) and format_name.removeprefix(".").isalnum()):
        raise InvalidValueError(f"format must be a file extension such as png, got {format_name!r}")
    return "." + format_name.lower().removeprefix(".")


def make_temporary_name() -> str:
    """Return a random, hidden file name that matches `TEMPORARY_FILE_PATTERN`."""
    return f".grove3d-{os.urandom(8).hex()}.part"


@contextmanager
def open_output(file: WritableFile) -> Iterator[BinaryIO]:
    """Yield `open_atomic(file)` for a path, or else the file object itself, which stays open."""
    if isinstance(file, str | os.PathLike):
        with open_atomic(file) as stream:
            yield stream
    else:
        yield file


@contextmanager
def open_atomic(path: str | os.PathLike[str], *, follow_symlinks: bool = True) -> Iterator[BinaryIO]:
    """Open a temporary file that atomically replaces `path` on success. A pipe or device is opened directly.

    Without `follow_symlinks`, a symbolic link at `path` is itself replaced. Use that for names the user did not choose.
    """
    if os.pardir in Path(path).parts and not Path(path).parent.is_dir():  # realpath would collapse "missing/.."
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), os.fspath(path))
    replaces_link = not follow_symlinks and os.path.islink(path)
    target_path = Path(path if replaces_link else os.path.realpath(path))
    if not replaces_link and (os.path.exists(path) or os.path.islink(target_path)):
        with open(path, "ab") as file:  # raises for a directory, a symlink loop or a read-only file
            if not os.path.isfile(path):
                yield file
                return
    temporary_path = target_path.with_name(make_temporary_name())
    try:
        with temporary_path.open("xb") as file:
            yield file
        if not replaces_link and target_path.exists():
            shutil.copymode(target_path, temporary_path)
        temporary_path.replace(target_path)
    except OSError as error:
        if error.errno and error.filename in (str(temporary_path), None):  # ENOSPC has no filename
            error.filename = os.fspath(path)
            del error.filename2  # even None would be printed
        raise
    finally:
        with suppress(OSError):
            temporary_path.unlink()


def normalize_file_name(name: str) -> str:
    """Return a key that is equal for names that a case- or Unicode-normalising file system treats as the same."""
    return unicodedata.normalize("NFKC", name).casefold()


def get_file_version(path: Path) -> str:
    """Return a string that changes when the file at `path` does.

    It includes the status change time, because `cp -p`, rsync and archives preserve size and modification time.
    """
    try:
        status = path.stat()
    except OSError:
        return "missing"
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
