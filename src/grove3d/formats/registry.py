"""The table of file formats, and format detection by extension or by signature (magic bytes)."""

import importlib
import inspect
import re
from collections.abc import Callable, Iterable
from pathlib import PurePath
from typing import Any, Literal, NamedTuple

from grove3d.core.arguments import check_instance
from grove3d.core.errors import FormatError, InvalidValueError


class FileFormat(NamedTuple):
    name: str
    """The format name, which is also the file extension."""
    module: str
    signature: bytes
    """A regular expression that matches the start of a file."""

    def list_options(self, operation: Literal["read", "write"]) -> list[str]:
        """Return the keyword-only parameter names of the format's `read` or `write` function."""
        parameters = inspect.signature(self.load_function(operation, ())).parameters
        return [key for key, parameter in parameters.items() if parameter.kind == parameter.KEYWORD_ONLY]

    def load_function(self, operation: Literal["read", "write"], options: Iterable[str]) -> Callable[..., Any]:
        """Import and return the format's `read` or `write` function, and check that it accepts `options`."""
        function: Callable[..., Any] = getattr(importlib.import_module(f"grove3d.formats.{self.module}"), operation)
        for option in options:
            if option not in (valid_options := self.list_options(operation)):
                raise InvalidValueError(
                    f"{self.name.upper()} has no option {option!r} for {operation}; "
                    f"valid options: {', '.join(valid_options) or 'none'}"
                )
        return function


FORMATS = {
    file_format.name: file_format
    for file_format in (
        FileFormat("glb", "gltf", rb"glTF"),
        FileFormat("m3g", "m3g", rb"\xab[ -~]{6}\xbb"),
        FileFormat("ply", "ply", rb"(?i)ply\s"),
        FileFormat("gltf", "gltf", rb"\s*\{"),
        FileFormat("stl", "stl", rb"(?i)\s*solid\b"),
        FileFormat("obj", "obj", rb"(?is)(?:.*[\r\n])?[ \t]*(?:v|mtllib)[ \t]"),
    )
}
_FORMAT_NAMES = ", ".join(sorted(FORMATS))
_SNIFF_BYTES = 1 << 16


def _get_format(name: str) -> FileFormat:
    if (file_format := FORMATS.get(name.lower().removeprefix("."))) is None:
        raise InvalidValueError(f"there is no format {name!r}; expected one of {_FORMAT_NAMES}")
    return file_format


def find_by_extension(file_name: str) -> FileFormat | None:
    return FORMATS.get(PurePath(file_name).suffix[1:].lower())


def is_binary_stl(data: bytes) -> bool:
    """Return whether the length of `data` matches its triangle count. Binary STL has no signature."""
    return len(data) == 84 + 50 * int.from_bytes(data[80:84], "little")


def select_input_format(file_name: str, data: bytes, format_name: str | None = None) -> FileFormat:
    """Return the format named by `format_name`, or else by the extension of `file_name`, or detected in `data`."""
    check_instance("format", format_name, str, optional=True)
    if file_format := _get_format(format_name) if format_name else find_by_extension(file_name):
        return file_format
    if is_binary_stl(data):
        return FORMATS["stl"]
    prefix = data[:_SNIFF_BYTES].removeprefix(b"\xef\xbb\xbf")
    for candidate in FORMATS.values():
        if re.match(candidate.signature, prefix):
            return candidate
    raise FormatError(f"{file_name}: not a model in a format that Grove3D reads ({_FORMAT_NAMES})")


def select_output_format(file_name: str, format_name: str | None = None) -> FileFormat:
    check_instance("format", format_name, str, optional=True)
    if file_format := _get_format(format_name) if format_name else find_by_extension(file_name):
        return file_format
    raise InvalidValueError(f"{file_name}: the extension names no format that Grove3D writes ({_FORMAT_NAMES})")
