"""Names for a model's sidecar files (MTL libraries, textures and buffers) that replace no other model's data.

An existing file is *owned* by the model that is being replaced if Grove3D wrote that model, the model references the
file under a generated name, and no other model in the directory references it. Only owned files are replaced or
removed.
"""

import mmap
import os
import re
from contextlib import suppress
from functools import lru_cache
from itertools import count
from pathlib import Path
from typing import BinaryIO, NamedTuple
from urllib.parse import unquote

from grove3d.core.files import normalize_file_name
from grove3d.formats.common.input_tracking import get_tracked_paths
from grove3d.formats.common.text_encoding import decode_file_name, normalize_encoding

_RESERVED_CHARACTERS = re.compile(r'^[- ]|(?<=\.mtl) |["#\\\x00-\x1f]', re.IGNORECASE)
"""Characters that OBJ, MTL or PLY readers parse as an option, separator, quote, comment, directory or newline."""

_GENERATED_SUFFIX = r"(?:(?:-\d+)?\.mtl|_(?:obj|ply|gltf)(?:_\d+)?(?:-\d+)?\.\w+)"
_SIGNATURE = re.compile(rb'Written by Grove3D|"generator": ?"Grove3D')
_REFERENCE_STATEMENT = re.compile(
    rb"\n[ \t]*(?i:mtllib|comment[ \t]+texturefile|map_\w+|bump|norm|disp|decal|refl)[ \t]+([^\n]{1,4096})"
)
"""The literal prefix lets the search skip from line to line."""
_LIBRARY_STATEMENT = re.compile(rb"mtllib[ \t][^\r\n]{1,4096}")
_URI_MEMBER = re.compile(rb'"uri"\s*:\s*"(?!data:)([^"]{1,4096})"')
_MAX_SCANNED_BYTES = {".obj": 1 << 20, ".ply": 1 << 20, ".glb": 1 << 24, ".mtl": -1, ".gltf": -1}
"""By extension, how much of a file is searched for references, which precede its bulk data. -1 means all."""
_HEADER_BYTES = 1 << 16


class _References(NamedTuple):
    is_written_by_grove3d: bool
    text: str
    """One line per URI, or per statement that names a file, without its keyword."""


@lru_cache(maxsize=1 << 16)
def _scan_references(path: str, _version: tuple[int, ...]) -> _References:
    """Extract the references of the file at `path`. The cache keeps repeated saves in a large directory fast."""
    with open(path, "rb") as file:
        header, extension = file.read(_HEADER_BYTES), os.path.splitext(path)[1].lower()
        is_signed = bool(_SIGNATURE.search(normalize_encoding(header)))
        if not is_signed and extension not in _MAX_SCANNED_BYTES:
            return _References(False, "")
        file.seek(0)
        data = normalize_encoding(file.read(_count_scanned_bytes(header, extension)))
        if extension == ".obj" and not is_signed and not _LIBRARY_STATEMENT.search(data):
            data += b"\n" + _find_late_library_statements(file)
    if data.startswith(b"glTF") or re.match(rb"\s*\{", data):
        uris = [decode_file_name(uri) for uri in _URI_MEMBER.findall(data)]
        lines = [unquote(uri, errors="surrogateescape") for uri in uris]
    else:
        statements = _REFERENCE_STATEMENT.findall(b"\n" + data.replace(b"\r", b"\n"))
        lines = [decode_file_name(arguments) for arguments in statements]
    return _References(is_signed, "\n".join(lines))


def _find_late_library_statements(file: BinaryIO) -> bytes:
    """Return the `mtllib` lines of the whole OBJ `file`, for exporters that write them after the vertices."""
    if file.tell() < _MAX_SCANNED_BYTES[".obj"]:
        return b""
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return b"\n".join(_LIBRARY_STATEMENT.findall(content))


def _count_scanned_bytes(header: bytes, extension: str) -> int:
    """Return the length of the prefix that holds the references of a file that starts with `header`."""
    if header.startswith(b"ply") and (end := header.find(b"\nend_header")) >= 0:
        return end
    max_byte_count = _MAX_SCANNED_BYTES.get(extension, 1 << 24)
    if header.startswith(b"glTF") and max_byte_count > 0:  # the JSON chunk's length, then its type and content
        return min(20 + int.from_bytes(header[12:16], "little"), max_byte_count)
    return max_byte_count


def _read_references(path: str | Path) -> _References:
    """Return the references of `path`, which are empty unless it is a readable regular file."""
    with suppress(OSError):
        if os.path.isfile(path):
            status = os.stat(path)
            return _scan_references(os.fspath(path), (status.st_ino, status.st_size, status.st_ctime_ns))
    return _References(False, "")


def _compile_name_pattern(name_pattern: str) -> re.Pattern[str]:
    """Return a regular expression for a complete file name that matches `name_pattern`."""
    return re.compile(rf'(?<![^\s/\\"]){name_pattern}(?![^\s"])')


class SidecarAllocator:
    """Allocates the sidecar paths for one save to `model_path`. Create it before that file is replaced."""

    def __init__(self, model_path: Path) -> None:
        self._model_path, self._directory = model_path, model_path.absolute().parent
        self._stem = _RESERVED_CHARACTERS.sub(lambda match: f"%{ord(match[0]):02X}", model_path.stem)
        self._allocated_names: set[str] = set()
        self._owned_names = self._find_owned_names()

    def allocate(self, suffix: str) -> Path:
        """Return the model's stem plus `suffix`, with -2, -3 ... before the extension if that name is in use."""
        infix, _, extension = suffix.rpartition(".")
        names = (f"{self._stem}{infix}{f'-{index}' * (index > 1)}.{extension}" for index in count(1))
        self._allocated_names.add(name := next(filter(self._is_available, names)))
        return self._model_path.with_name(name)

    def remove_stale_files(self) -> None:
        """Remove the owned files that were not allocated again. Call this after the model is replaced."""
        for name in self._owned_names - self._allocated_names:
            with suppress(OSError):
                (self._directory / name).unlink()

    def _is_available(self, name: str) -> bool:
        is_in_use = name in self._allocated_names or name == self._model_path.name
        return not is_in_use and (name in self._owned_names or not os.path.lexists(self._directory / name))

    def _list_generated_names(self, path: Path) -> set[str]:
        """Return the generated names that the file at `path` references, if Grove3D wrote it. Links are excluded."""
        references, input_paths = _read_references(path), get_tracked_paths() or ()
        if not references.is_written_by_grove3d:
            return set()
        return {
            name
            for name in _compile_name_pattern(re.escape(self._stem) + _GENERATED_SUFFIX).findall(references.text)
            if os.path.isfile(sidecar_path := self._directory / name)
            and not sidecar_path.is_symlink()
            and sidecar_path not in input_paths
            and (not name.endswith(".mtl") or _read_references(sidecar_path).is_written_by_grove3d)
        }

    def _find_owned_names(self) -> set[str]:
        if self._model_path.is_symlink() or not (names := self._list_generated_names(self._model_path.absolute())):
            return set()
        libraries = {name for name in names if name.endswith(".mtl")}
        try:
            other_references = normalize_file_name(self._read_other_references(libraries))
        except OSError:  # without a directory listing, nothing is provably owned
            return set()

        def is_shared(name: str) -> bool:
            return bool(_compile_name_pattern(re.escape(normalize_file_name(name))).search(other_references))

        for library in libraries:
            if not is_shared(library):
                names |= self._list_generated_names(self._directory / library)
        return {name for name in names if not is_shared(name)}

    def _read_other_references(self, excluded_names: set[str]) -> str:
        """Return the references of the directory's models and libraries, except this model and `excluded_names`."""
        real_path = Path(os.path.realpath(self._model_path))
        return "\n".join(
            _read_references(path).text
            for name in set(os.listdir(self._directory)) - excluded_names - {self._model_path.name}
            if (path := self._directory / name).suffix.lower() in _MAX_SCANNED_BYTES
            and not (os.path.islink(path) and Path(os.path.realpath(path)) == real_path)
        )
