"""JIT kernel that tokenises lines of text and parses decimal numbers, shared by OBJ, STL and PLY."""

from typing import NamedTuple

import numpy as np

from grove3d.core.attribute_types import NDArray
from grove3d.jit import Ptr, Record, f64, i32, i64, inline, kernel, u8
from grove3d.jit.simd import minimum

_LF, _CR, _SPACE, _HASH, _PLUS, _COMMA, _MINUS, _POINT, _SLASH, _ZERO, _NINE, _E = b"\n\r #+,-./09e"
_LOWER_CASE_BIT = 0x20
_NAN = float("nan")
_MAX_EXPONENT = 309  # 1e309 overflows to infinity
_POWERS_OF_TEN = np.array([float(f"1e{power}") for power in range(_MAX_EXPONENT + 1)])


class _ScanBuffers(Record):
    """Output pointers for the fields of ScanResult, which must have the same names."""

    byte_offsets: Ptr[i64]
    keywords: Ptr[i64]
    value_counts: Ptr[i32]
    slash_token_counts: Ptr[i32]
    values: Ptr[f64]


def pack_keyword(keyword: bytes) -> int:
    """Pack the last 8 bytes of `keyword`, lower-cased, into an int64."""
    return int.from_bytes(bytes(byte | _LOWER_CASE_BIT for byte in keyword[-8:]), signed=True)


@inline
def _parse_digits(text: Ptr[u8], offset: int, value: float) -> tuple[int, float]:
    while (text[offset] >= _ZERO) & (text[offset] <= _NINE):
        value = value * 10 + (text[offset] - _ZERO)
        offset += 1
    return offset, value


@inline
def _parse_number(text: Ptr[u8], start: int, powers_of_ten: Ptr[f64]) -> tuple[int, float]:
    """Return the end offset and value of the number at `start`: exact up to 15 digits, NaN if it has none."""
    digits_start = start + ((text[start] == _MINUS) | (text[start] == _PLUS))
    offset, value = _parse_digits(text, digits_start, 0.0)
    digit_count, power = offset - digits_start, 0
    if (text[offset] == _POINT) | (text[offset] == _COMMA):
        digits_start = offset + 1
        offset, value = _parse_digits(text, digits_start, value)
        power = digits_start - offset
        digit_count -= power
    if text[offset] | _LOWER_CASE_BIT == _E:
        sign = text[offset + 1]
        digits_start = offset + 1 + ((sign == _MINUS) | (sign == _PLUS))
        offset, exponent = _parse_digits(text, digits_start, 0.0)
        power += int(minimum(exponent, 1e9)) * (1 - 2 * (sign == _MINUS))
        digit_count *= offset > digits_start
    if power < 0:
        value /= powers_of_ten[minimum(-power, _MAX_EXPONENT)]
    else:
        value *= powers_of_ten[minimum(power, _MAX_EXPONENT)]
    return offset, value * (1 - 2 * (text[start] == _MINUS)) if digit_count else _NAN


@inline
def _parse_token(text: Ptr[u8], offset: int, powers_of_ten: Ptr[f64], values: Ptr[f64]) -> tuple[int, int]:
    """Parse `1.5` or `1/2/3` into `values`, or else NaN. Return the end offset and the number of values."""
    values[1] = values[2] = 0.0
    field_index = 0
    while True:
        end, value = _parse_number(text, offset, powers_of_ten)
        values[field_index] = value if end > offset else 0.0
        offset = end + 1
        if (text[end] != _SLASH) | (field_index == 2):
            break
        field_index += 1
    # A comment may follow without a space, but some C libraries print NaN as 1.#IND.
    if text[end] > _SPACE and (text[end] != _HASH or text[end - 1] == _POINT):
        values[0] = _NAN
        while text[end] > _SPACE:
            end += 1
    return end, 3 if field_index else 1


@kernel
def _scan_lines(
    text: Ptr[u8], offset: int, end: int, has_keywords: int, powers_of_ten: Ptr[f64], buffers: _ScanBuffers
) -> int:
    """Parse `text[offset:end]` into `buffers`, and return the number of non-empty lines."""
    line_count, values = 0, buffers.values
    while offset < end:
        token_count = value_count = slash_token_count = keyword = 0
        while (text[offset] != _LF) & (text[offset] != _CR) & (text[offset] != _HASH):
            if text[offset] <= _SPACE:
                offset += 1
                continue
            if not token_count:
                buffers.byte_offsets[line_count] = offset
            token_count += 1
            if token_count > has_keywords:
                offset, parsed_count = _parse_token(text, offset, powers_of_ten, values + value_count)
                value_count += parsed_count
                slash_token_count += parsed_count >> 1
            else:
                while text[offset] > _SPACE:
                    keyword = keyword << 8 | text[offset] | _LOWER_CASE_BIT
                    offset += 1
        while (text[offset] != _LF) & (text[offset] != _CR):
            offset += 1
        buffers.keywords[line_count], buffers.value_counts[line_count], buffers.slash_token_counts[line_count] = (
            keyword,
            value_count,
            slash_token_count,
        )
        values = values + value_count
        line_count += token_count > 0
        offset += 1
    return line_count


class ScanResult(NamedTuple):
    """One entry per line that is not blank or a comment, and the concatenated `values` of all those lines."""

    byte_offsets: NDArray
    keywords: NDArray
    """The first token, packed by `pack_keyword`."""
    value_counts: NDArray
    """The number of values parsed from the remaining tokens."""
    slash_token_counts: NDArray
    """The number of tokens that contain slashes. Each yields three values, with 0 for an omitted one."""
    values: NDArray


class NumberScanner:
    """A single-threaded scanner that reuses its buffers, so that they stay in cache."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes, max_tokens = max_bytes, max_bytes // 2 + 2
        columns = (np.empty(max_tokens, dtype) for dtype in (np.int64, np.int64, np.int32, np.int32))
        self._arrays = ScanResult._make([*columns, np.empty(3 * max_tokens)])
        self._buffers = _ScanBuffers(**self._arrays._asdict())

    def scan(self, text: bytes, start: int, end: int, has_keywords: bool) -> ScanResult:
        """Parse `text[start:end]`, which ends with a line terminator. With `has_keywords`, lines start with one."""
        assert 0 <= start < end <= min(len(text), start + self._max_bytes) and text[end - 1] in b"\r\n"
        line_count = _scan_lines(np.frombuffer(text, np.uint8), start, end, has_keywords, _POWERS_OF_TEN, self._buffers)
        *columns, values = self._arrays
        value_counts = self._arrays.value_counts[:line_count]
        return ScanResult._make(
            [*(column[:line_count].copy() for column in columns), values[: value_counts.sum()].copy()]
        )
