"""Parser for a PLY file's header: the encoding, and the properties of each element."""

import re
from typing import Any, NamedTuple

import numpy as np

from grove3d.core import limits
from grove3d.formats.common.input_file import InputFile
from grove3d.formats.common.text_encoding import decode_text, format_token
from grove3d.formats.ply.names import STANDARD_NAMES

TYPE_NAMES = {
    np.dtype(code): name
    for code, name in zip(
        "bBhHiIfd", ["char", "uchar", "short", "ushort", "int", "uint", "float", "double"], strict=True
    )
}
_DTYPES_BY_NAME = {name.encode(): dtype for dtype, classic in TYPE_NAMES.items() for name in (classic, dtype.name)}
# not standard, but in use
_DTYPES_BY_NAME |= {name.encode(): np.dtype(name) for name in ("int64", "uint64", "float16")}
_BYTE_ORDERS = {b"ascii": "", b"binary_little_endian": "<", b"binary_big_endian": ">"}
_END_HEADER_PATTERN = re.compile(rb"(?i)[\r\n][ \t]*end_header[ \t]*(?:\r\n|\n|\r|\Z)")
MAX_HEADER_LINES = 10_000
SIGNATURE = "comment Written by Grove3D"
UNLIT_COMMENT = b"comment Grove3D shading: unlit"


class PlyProperty(NamedTuple):
    name: str
    type: np.dtype[Any]
    count_type: np.dtype[Any] | None
    """The type of a list's length prefix, or None for a scalar."""


class PlyElement(NamedTuple):
    name: str
    count: int  # type: ignore[assignment]
    properties: list[PlyProperty]


class PlyHeader(NamedTuple):
    byte_order: str
    """"<" or ">", or empty for ASCII."""
    elements: list[PlyElement]
    textures: list[bytes]
    comments: list[bytes]
    """The other `comment` and `obj_info` lines."""
    size: int
    is_literal: bool
    """Whether to use the colours as written, without the heuristics for exporter defaults."""


def _normalize_name(line: bytes) -> str:
    """Return the name that ends the property declaration `line`, in lower case if it is a standard one."""
    name = decode_text(line.split()[-1])
    return name.lower() if name.lower() in STANDARD_NAMES else name


def read_header(input_file: InputFile, data: bytes) -> PlyHeader:
    if not re.match(rb"(?i)\s*ply\s", data):
        raise input_file.make_error("line 1", "expected 'ply' at the start of the file")
    if not (end := _END_HEADER_PATTERN.search(data)):
        raise input_file.make_error(f"byte {len(data)}", "the header has no end_header")
    lines = data[: end.start()].splitlines()
    limits.check("the number of lines in the header", len(lines), MAX_HEADER_LINES)
    byte_order, textures, comments = None, [], []
    elements: list[PlyElement] = []
    for line_number, line in enumerate(lines, 1):
        try:
            match line.lower().split():
                case [b"format", encoding, *_]:
                    byte_order = _BYTE_ORDERS[encoding]
                case [b"comment", b"texturefile", _, *_]:
                    textures.append(line.split(None, 2)[2].strip())
                case [b"comment" | b"obj_info", *_] if line != SIGNATURE.encode():
                    comments.append(line.strip())
                case [b"element", name, count] if count.isdigit():
                    elements.append(PlyElement(decode_text(name), int(count), []))
                case [b"property", b"list", count, type_name, _]:
                    elements[-1].properties.append(
                        PlyProperty(_normalize_name(line), _DTYPES_BY_NAME[type_name], _DTYPES_BY_NAME[count])
                    )
                    if _DTYPES_BY_NAME[count].kind == "f":
                        raise ValueError
                case [b"property", type_name, _]:
                    scalar_name = _normalize_name(line)
                    elements[-1].properties.append(PlyProperty(scalar_name, _DTYPES_BY_NAME[type_name], None))
                case [b"format" | b"element" | b"property", *_]:
                    raise ValueError
        except (KeyError, IndexError, ValueError):
            raise input_file.make_error(f"line {line_number}", f"cannot parse {format_token(line.strip())}") from None
    if byte_order is None:
        raise input_file.make_error("line 2", "the header has no format line")
    return PlyHeader(byte_order, elements, textures, comments, end.end(), SIGNATURE.encode() in lines)
