"""The GLB binary container: a 12-byte header, a JSON chunk and an optional binary chunk."""

import struct
from collections.abc import Iterator, Sequence

from grove3d.core import limits
from grove3d.formats.common.input_file import InputFile

MAGIC = b"glTF"
_HEADER = struct.Struct("<4sII")
_CHUNK_HEADER = struct.Struct("<I4s")
_JSON_CHUNK_TYPE, _BINARY_CHUNK_TYPE = b"JSON", b"BIN\0"


def unpack_glb(input_file: InputFile) -> tuple[bytes, memoryview | None]:
    """Return the JSON chunk of a GLB file, and its binary chunk or None."""
    data = memoryview(input_file.data)
    if len(data) < _HEADER.size + _CHUNK_HEADER.size:
        raise input_file.make_error(f"byte {len(data)}", "the file ends within its header")
    _, version, length = _HEADER.unpack_from(data)
    if version != 2:
        raise input_file.make_error("byte 4", f"GLB version {version} is unsupported; expected version 2")
    if length > len(data):
        raise input_file.make_error(f"byte {len(data)}", f"the file is truncated: its header declares {length:,} bytes")
    chunks: list[tuple[bytes, memoryview]] = []
    offset = _HEADER.size
    while offset + _CHUNK_HEADER.size <= length and len(chunks) < 2:  # later chunks belong to extensions
        chunk_length, chunk_type = _CHUNK_HEADER.unpack_from(data, offset)
        start = offset + _CHUNK_HEADER.size
        if start + chunk_length > len(data):
            raise input_file.make_error(
                f"byte {offset}", f"a chunk of {chunk_length:,} bytes runs past the end of the file"
            )
        chunks.append((chunk_type, data[start : start + chunk_length]))
        offset = start + chunk_length
    if not chunks or chunks[0][0] != _JSON_CHUNK_TYPE:
        raise input_file.make_error(f"byte {_HEADER.size}", "the first chunk is not JSON")
    return bytes(chunks[0][1]).rstrip(b"\0"), dict(chunks).get(_BINARY_CHUNK_TYPE)


def pack_glb(json: bytes, blocks: Sequence[bytes | memoryview]) -> Iterator[bytes | memoryview]:
    """Yield the byte blocks of a GLB file. The total length of the binary `blocks` must be a multiple of 4."""
    json += b" " * (-len(json) % 4)
    binary_length = sum(map(len, blocks))
    length = _HEADER.size + _CHUNK_HEADER.size + len(json) + (binary_length and _CHUNK_HEADER.size + binary_length)
    limits.check("the file's size in bytes", length, limits.FILE_BYTES)
    yield _HEADER.pack(MAGIC, 2, length) + _CHUNK_HEADER.pack(len(json), _JSON_CHUNK_TYPE) + json
    if binary_length:
        yield _CHUNK_HEADER.pack(binary_length, _BINARY_CHUNK_TYPE)
        yield from blocks
