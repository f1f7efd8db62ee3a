"""Encoding of OBJ's `f`, `l` and `p` statements by a kernel, which is many times faster than string formatting."""

from collections.abc import Iterator, Mapping

import numpy as np

from grove3d.core.attribute_types import NDArray
from grove3d.jit import Ptr, i32, kernel, u8

_ELEMENTS_PER_CHUNK = 1 << 15
_MAX_FIELD_BYTES = 11
"""A separator and the digits of an int32."""
_SPACE, _SLASH, _NEWLINE, _ZERO = b" /\n0"


@kernel
def _encode_statements(
    keyword: int, vertex_counts: Ptr[i32], element_count: int, fields: Ptr[i32], field_count: int, text: Ptr[u8]
) -> int:
    """Write to `text` a line per element, with `field_count` of `fields` per vertex, and return the byte count.

    A field of 0 is left empty.
    """
    length = field_index = 0
    for element in range(element_count):
        text[length] = keyword
        length += 1
        for column in range(vertex_counts[element] * field_count):
            text[length] = _SLASH if column % field_count else _SPACE
            value = remainder = fields[field_index + column]
            while remainder > 0:
                length += 1
                remainder //= 10
            digit_offset = length
            while value > 0:
                text[digit_offset] = _ZERO + value % 10
                digit_offset -= 1
                value //= 10
            length += 1
        field_index += vertex_counts[element] * field_count
        text[length] = _NEWLINE
        length += 1
    return length


def encode_elements(keyword: str, vertex_counts: NDArray, indices: Mapping[str, NDArray]) -> Iterator[memoryview]:
    """Yield, in chunks, a statement with the one-letter `keyword` for each of `vertex_counts`.

    `indices` maps "v", and optionally "vt" and "vn", to the one-based indices of all elements' vertices.
    """
    field_count = 3 if "vn" in indices else len(indices)
    fields = np.zeros((len(indices["v"]), field_count), np.int32)
    for column, name in enumerate(("v", "vt", "vn")):
        if name in indices:
            fields[:, column] = indices[name]
    end = 0
    for chunk_start in range(0, len(vertex_counts), _ELEMENTS_PER_CHUNK):
        counts = vertex_counts[chunk_start : chunk_start + _ELEMENTS_PER_CHUNK].astype(np.int32)
        start, end = end, end + int(counts.sum())
        text = np.empty(2 * len(counts) + (end - start) * field_count * _MAX_FIELD_BYTES, np.uint8)
        length = _encode_statements(ord(keyword), counts, len(counts), fields[start:end], field_count, text)
        yield text[:length].data
