"""The M3G container: the file identifier, zlib sections with Adler-32 checksums, and the chunks that hold records."""

import struct
import zlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

from grove3d.core import limits
from grove3d.formats.common.input_file import InputFile
from grove3d.formats.m3g import schema
from grove3d.formats.m3g.fields import M3GRecord, ObjectCursor, RecordIndices

IDENTIFIER = b"\xabJSR184\xbb\r\n\x1a\n"
_SECTION_HEADER = struct.Struct("<BII")
"""Compression scheme, total length and uncompressed length. The objects and a checksum follow."""
_CHECKSUM = struct.Struct("<I")
_CHUNK_HEADER = struct.Struct("<BI")
_SECTION_OVERHEAD = _SECTION_HEADER.size + _CHECKSUM.size
_VENDOR_IDENTIFIERS = (b"IM-M3G", b"IM2M3G", b"IM3M3G", b"IM4M3G")


class DecodedM3GFile(NamedTuple):
    header: schema.Header
    objects: list[M3GRecord]
    """All records except the header, in file order, with external references resolved."""


def _check_identifier(input_file: InputFile) -> None:
    data = input_file.data
    if data.startswith(IDENTIFIER):
        return
    cause = "it does not start with M3G's identifier"
    if data.startswith(b"\x1f\x8b"):
        cause = "it is wrapped in gzip, as Electronic Arts' private variants of M3G are"
    elif data[1:7] in _VENDOR_IDENTIFIERS:
        cause = f"it is Electronic Arts' private variant {data[1:7].decode()}, which Grove3D does not read"
    elif data.endswith(IDENTIFIER[::-1]):
        cause = "it is Fishlabs' scrambled variant of M3G, which Grove3D does not read"
    elif IDENTIFIER.startswith(data):
        cause = "the file ends within the identifier"
    elif data.startswith(IDENTIFIER[:8]):
        cause = "the identifier's line endings were converted, as by a transfer in text mode"
    raise input_file.make_error("byte 0", cause)


class _Section(NamedTuple):
    location: str
    payload: memoryview
    is_compressed: bool
    uncompressed_size: int

    def decompress(self, input_file: InputFile) -> memoryview:
        if not (self.is_compressed and self.uncompressed_size):
            return self.payload[: self.uncompressed_size]
        inflater = zlib.decompressobj()
        try:
            data = inflater.decompress(self.payload, self.uncompressed_size + 1)
        except zlib.error as error:
            raise input_file.make_error(self.location, f"the compressed data is corrupt: {error}") from None
        if len(data) != self.uncompressed_size or not inflater.eof:
            raise input_file.make_error(
                self.location, f"the section does not inflate to the {self.uncompressed_size:,} bytes that it declares"
            )
        return memoryview(data)


def _read_section(input_file: InputFile, start: int) -> tuple[_Section, int]:
    """Validate the section at byte `start`, and return it with its end offset."""
    data, location = memoryview(input_file.data)[start:], f"the section at byte {start}"
    if len(data) < _SECTION_OVERHEAD:
        raise input_file.make_error(
            location, f"the file is truncated: {len(data)} bytes remain, expected at least {_SECTION_OVERHEAD}"
        )
    scheme, length, size = _SECTION_HEADER.unpack_from(data)
    if not _SECTION_OVERHEAD <= length <= len(data):
        raise input_file.make_error(
            location, f"its length is {length:,} bytes, expected {_SECTION_OVERHEAD} to {len(data):,} (end of file)"
        )
    checksummed_bytes = data[: length - _CHECKSUM.size]
    if zlib.adler32(checksummed_bytes) != _CHECKSUM.unpack_from(data, len(checksummed_bytes))[0]:
        raise input_file.make_error(location, "the checksum does not match the data")
    if scheme > 1:
        raise input_file.make_error(location, f"the compression scheme is {scheme}, expected 0 or 1")
    with input_file.locate_errors(location):
        input_file.add_usage("inflated bytes", size, limits.FILE_BYTES)
        input_file.add_usage("sections", 1, limits.FILE_NODES)
    payload = checksummed_bytes[_SECTION_HEADER.size :]
    if not scheme and size != len(payload):
        raise input_file.make_error(location, f"it declares {size:,} bytes of objects, but has {len(payload):,}")
    return _Section(location, payload, bool(scheme), size), start + length


def _count_chunks(objects: memoryview) -> int:
    """Return the chunk count, stopping at `limits.FILE_NODES` + 1.

    Skipping chunks is much faster than decoding them.
    """
    count = offset = 0
    while offset + _CHUNK_HEADER.size <= len(objects) and count <= limits.FILE_NODES:
        count, offset = count + 1, offset + _CHUNK_HEADER.size + _CHUNK_HEADER.unpack_from(objects, offset)[1]
    return count


def _decode_chunks(
    input_file: InputFile, objects: memoryview, previous_records: list[M3GRecord | None]
) -> Iterator[M3GRecord]:
    """Yield each record of a section. The caller must append to `previous_records` before it requests the next."""
    while objects:
        location = f"object {len(previous_records)}"
        if len(objects) < _CHUNK_HEADER.size:
            raise input_file.make_error(location, "the section ends inside the chunk header")
        type_id, length = _CHUNK_HEADER.unpack_from(objects)
        if type_id not in M3GRecord.classes_by_type_id:
            raise input_file.make_error(location, f"unknown object type {type_id}")
        record = M3GRecord.classes_by_type_id[type_id]()
        body = objects[_CHUNK_HEADER.size : _CHUNK_HEADER.size + length]
        record.location = location = f"{location} ({record.type_name})"
        if len(body) < length:
            raise input_file.make_error(
                location, f"it declares {length:,} bytes, but only {len(body):,} remain in its section"
            )
        if isinstance(record, schema.Header) != (len(previous_records) == 1):
            raise input_file.make_error(location, "expected exactly one header, as the first object")
        if isinstance(record, schema.Header) and length > 1 and bytes(body[:2]) not in (b"\1\0", b"\1\1"):
            version_suffix = " (JSR 297)" * (body[0] == 2)
            raise input_file.make_error(
                location, f"this is M3G version {body[0]}.{body[1]}{version_suffix}; Grove3D reads 1.0 and 1.1"
            )
        with input_file.locate_errors(location):
            record.decode(ObjectCursor(body, previous_records))
        yield record
        objects = objects[_CHUNK_HEADER.size + length :]


def _is_end_of_file(offset: int, declared_size: int, actual_size: int) -> bool:
    """Return whether no section follows `offset`.

    `declared_size` locates trailing padding and detects truncation between two sections. Some exporters overstate it by
    a few bytes, too few to hold a section.
    """
    return offset == declared_size or (offset == actual_size and declared_size - actual_size < _SECTION_OVERHEAD)


def decode_file(input_file: InputFile, resolve: Callable[[schema.ExternalReference], M3GRecord]) -> DecodedM3GFile:
    """Decode all records of `input_file`. `resolve` returns the record that replaces an external reference."""
    _check_identifier(input_file)
    previous_records: list[M3GRecord | None] = [None]

    def decode_section(section: _Section) -> None:
        objects = section.decompress(input_file)
        input_file.add_usage("objects", _count_chunks(objects), limits.FILE_NODES)
        for record in _decode_chunks(input_file, objects, previous_records):
            previous_records.append(resolve(record) if isinstance(record, schema.ExternalReference) else record)

    start, body_sections = len(IDENTIFIER), []
    while not isinstance(header := previous_records[1] if previous_records[1:] else None, schema.Header):
        section, start = _read_section(input_file, start)
        decode_section(section)
    while not _is_end_of_file(start, header.file_size, len(input_file.data)):  # check all sizes before decompressing
        section, start = _read_section(input_file, start)
        body_sections.append(section)
    for section in body_sections:
        decode_section(section)
    return DecodedM3GFile(header, [record for record in previous_records[2:] if record is not None])


def assign_record_indices(root: M3GRecord) -> dict[M3GRecord, int]:
    """Return the object index of each record reachable from `root`. The reference graph must be acyclic.

    The order is depth-first post-order, so that all references point backwards.
    """
    record_indices: dict[M3GRecord, int] = {}
    stack = [(root, iter(root.list_references()))]
    while stack:
        record, references = stack[-1]
        if (unvisited := next((target for target in references if target not in record_indices), None)) is not None:
            stack.append((unvisited, iter(unvisited.list_references())))
        else:
            record_indices[record] = len(record_indices) + 2
            stack.pop()
    return record_indices


def _encode_chunk(record: M3GRecord, record_indices: RecordIndices) -> bytes:
    body = record.encode(record_indices)
    return _CHUNK_HEADER.pack(record.type_id, len(body)) + body


def _encode_section(objects: bytes, compress: bool) -> bytes:
    limits.check("the size of an M3G file in bytes", len(objects), limits.FILE_BYTES - 1024)
    payload = zlib.compress(objects) if compress else objects
    checksummed_bytes = _SECTION_HEADER.pack(compress, len(payload) + _SECTION_OVERHEAD, len(objects)) + payload
    return checksummed_bytes + _CHECKSUM.pack(zlib.adler32(checksummed_bytes))


def encode_file(record_indices: RecordIndices, authoring: str, compress: bool) -> bytes:
    """Return the file bytes for the records of `record_indices`, which comes from `assign_record_indices`."""
    body = _encode_section(b"".join([_encode_chunk(record, record_indices) for record in record_indices]), compress)
    header = schema.Header(authoring=authoring)
    header.file_size = header.content_size = (
        len(IDENTIFIER) + _SECTION_OVERHEAD + len(_encode_chunk(header, {})) + len(body)
    )
    return IDENTIFIER + _encode_section(_encode_chunk(header, {}), False) + body
