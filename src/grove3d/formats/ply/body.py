"""Decoding of a PLY file's elements to arrays. ASCII is first scanned to float64 values, then decoded like binary."""

from typing import Any

import numpy as np

from grove3d.core import limits
from grove3d.core.attribute_types import NDArray
from grove3d.core.errors import FormatError
from grove3d.formats.common.input_file import InputFile
from grove3d.formats.common.line_parser import ParsedLines
from grove3d.formats.common.mesh_source import PlyColumn
from grove3d.formats.ply.header import PlyElement, PlyHeader
from grove3d.jit import Ptr, Record, f64, i64, kernel, u8
from grove3d.jit.simd import is_not_null


class _PropertyField(Record):
    count_size: i64
    """The size in bytes of a list's length prefix, or 0 for a scalar."""
    item_size: i64


class _ScanBuffer(Record):
    data: Ptr[u8]
    ascii_values: Ptr[f64]
    """The same memory as `data` for an ASCII file, otherwise null."""
    big_endian: i64
    offset: i64
    end: i64


@kernel
def _locate_properties(
    buffer: _ScanBuffer,
    layouts: Ptr[_PropertyField],
    property_count: int,
    row_count: int,
    starts: Ptr[i64],
    sizes: Ptr[i64],
) -> int:
    """Store each property's byte offset in `starts` and item count in `sizes`. Return the number of complete rows."""
    offset = buffer.offset
    for row in range(row_count):
        for column in range(property_count):
            layout, size = layouts[column], 1
            if offset + layout.count_size > buffer.end:
                return row
            if layout.count_size and is_not_null(buffer.ascii_values):
                stored_count = buffer.ascii_values[offset >> 3]
                size = int(stored_count) if 0 <= stored_count <= buffer.end else -1
            elif layout.count_size:
                size = 0
                for byte in range(layout.count_size):
                    size = (
                        size << 8 | buffer.data[offset + (byte if buffer.big_endian else layout.count_size - 1 - byte)]
                    )
            offset += layout.count_size
            if size < 0 or size > buffer.end or offset + size * layout.item_size > buffer.end:
                return row
            starts[column * row_count + row], sizes[column * row_count + row] = offset, size
            offset += size * layout.item_size
    return row_count


class PlyBody:
    """The decoded columns, as `tables[element][property]`. `make_error` reports a row by its location in the file."""

    def __init__(self, input_file: InputFile, data: bytes, header: PlyHeader) -> None:
        self._input_file, self._byte_order = input_file, header.byte_order
        self._lines = None if header.byte_order else ParsedLines(input_file, data, header.size, has_keywords=False)
        self._data = np.frombuffer(data, np.uint8) if self._lines is None else self._lines.values.view(np.uint8)
        self._offset = header.size if self._lines is None else 0
        self._first_lines: dict[str, int] = {}
        self._line_index = 0
        if self._lines is not None:
            nan_indices = np.flatnonzero(np.isnan(self._lines.values))
            self._lines.check_tokens(
                np.union1d(
                    self._lines.value_ends.searchsorted(nan_indices, "right"), self._lines.slash_token_counts.nonzero()
                )
            )
        self.tables: dict[str, dict[str, PlyColumn]] = {}
        for element in header.elements:
            if element.count and element.properties:
                self._first_lines[element.name] = self._line_index
                self.tables[element.name] = self._read_element(element)
                self._line_index += element.count
        is_padding = self._lines is None and not data[self._offset :].strip(b"\0\x1a \r\n")
        if self._offset < len(self._data) and not is_padding:
            input_file.warn("it has more data than its header declares, and the excess is ignored")

    def make_error(self, element: str, row: int, cause: str) -> FormatError:
        if self._lines is None:
            return self._input_file.make_error(f"{element} {row}", cause)
        line = self._first_lines[element] + row
        return (
            self._lines.make_error(line, cause)
            if line < len(self._lines.keywords)
            else self._input_file.make_error("at its end", cause)
        )

    def _get_storage_dtype(self, declared_dtype: np.dtype[Any]) -> np.dtype[Any]:
        return declared_dtype.newbyteorder(self._byte_order) if self._byte_order else np.dtype(np.float64)  # type: ignore[arg-type]

    def _make_strided_view(
        self, declared_dtype: np.dtype[Any], start: int, shape: tuple[int, ...], strides: tuple[int, ...]
    ) -> NDArray:
        return np.ndarray(shape, self._get_storage_dtype(declared_dtype), self._data, start, strides)

    def _locate_rows(self, element: PlyElement, layouts: NDArray, row_count: int) -> tuple[NDArray, NDArray]:
        starts, sizes = np.empty((2, len(layouts), row_count), np.int64)
        ascii_values = None if self._lines is None else self._lines.values
        buffer = _ScanBuffer(
            data=self._data,
            ascii_values=ascii_values,
            big_endian=self._byte_order == ">",
            offset=self._offset,
            end=len(self._data),
        )
        complete_row_count = _locate_properties(buffer, layouts, len(layouts), row_count, starts, sizes)
        if complete_row_count < row_count:
            self._check_lines(element, (starts[-1] + sizes[-1] * layouts["item_size"][-1])[:complete_row_count])
            raise self._make_truncation_error(element, complete_row_count)
        return starts, sizes

    def _make_truncation_error(self, element: PlyElement, row: int) -> FormatError:
        return self.make_error(element.name, row, f"the data runs out before all {element.count:,} {element.name} rows")

    def _check_lines(self, element: PlyElement, row_ends: NDArray) -> None:
        """Check that each ASCII row ends at a line end, so that a missing value cannot shift the following rows."""
        if self._lines is not None:
            line_ends = self._lines.value_ends[self._line_index :][: len(row_ends)] * self._lines.values.itemsize
            if (differs := line_ends != row_ends[: len(line_ends)]).any():
                row = int(differs.argmax())
                actual = self._lines.value_counts[self._line_index + row]
                expected = actual + (row_ends[row] - line_ends[row]) // self._lines.values.itemsize
                raise self.make_error(element.name, row, f"this {element.name} needs {expected} numbers, not {actual}")

    def _read_element(self, element: PlyElement) -> dict[str, PlyColumn]:
        limits.check(f"the number of {element.name} rows", element.count, limits.FILE_ELEMENTS)
        if self._lines is not None and element.properties[-1].count_type is not None and len(element.properties) > 1:
            counts = self._lines.value_counts[self._line_index :][: element.count]
            if (counts == len(element.properties) - 1).all():  # faces deleted, list still declared
                element = element._replace(properties=element.properties[:-1])
        layouts = np.array(
            [
                (
                    0 if ply_property.count_type is None else self._get_storage_dtype(ply_property.count_type).itemsize,
                    self._get_storage_dtype(ply_property.type).itemsize,
                )
                for ply_property in element.properties
            ],
            _PropertyField.dtype,
        )
        min_row_size = int(np.where(layouts["count_size"], layouts["count_size"], layouts["item_size"]).sum())
        if element.count > (max_row_count := (len(self._data) - self._offset) // min_row_size):
            if not layouts["count_size"].any():
                self._check_lines(element, self._offset + min_row_size * np.arange(1, max_row_count + 2))
                raise self._make_truncation_error(element, max_row_count)
            self._locate_rows(element, layouts, max_row_count + 1)
        return self._read_fixed_stride(element, layouts) or self._read_variable_stride(element, layouts)

    def _read_fixed_stride(self, element: PlyElement, layouts: NDArray) -> dict[str, PlyColumn] | None:
        """Return strided views of the data, or None unless every row has the list lengths of the first."""
        starts, sizes = (first_row.ravel().tolist() for first_row in self._locate_rows(element, layouts, 1))
        row_count, stride = element.count, starts[-1] + sizes[-1] * int(layouts["item_size"][-1]) - self._offset
        if self._offset + row_count * stride > len(self._data):
            return None
        columns = {}
        for ply_property, (count_size, item_size), start, size in zip(
            element.properties, layouts.tolist(), starts, sizes, strict=True
        ):
            if ply_property.count_type is None:
                columns[ply_property.name] = PlyColumn(
                    self._make_strided_view(ply_property.type, start, (row_count,), (stride,)), ply_property.type
                )
            elif (
                self._make_strided_view(ply_property.count_type, start - count_size, (row_count,), (stride,)) != size
            ).any():
                return None
            else:
                items = self._make_strided_view(ply_property.type, start, (row_count, size), (stride, item_size))
                columns[ply_property.name] = PlyColumn(
                    items.ravel(), ply_property.type, np.full(row_count, size, np.int32)
                )
        if self._lines is not None:
            self._check_lines(element, self._offset + stride * np.arange(1, row_count + 1))
        self._offset += row_count * stride
        return columns

    def _read_variable_stride(self, element: PlyElement, layouts: NDArray) -> dict[str, PlyColumn]:
        """Gather the columns of an element whose list lengths vary by row."""
        columns = {}
        property_ranges = zip(
            element.properties, layouts["item_size"], *self._locate_rows(element, layouts, element.count), strict=True
        )
        for ply_property, item_size, starts, sizes in property_ranges:
            byte_offsets = (starts - (sizes.cumsum() - sizes) * item_size).repeat(sizes) + np.arange(
                sizes.sum()
            ) * item_size
            unaligned_view = self._make_strided_view(
                ply_property.type, 0, (max(len(self._data) - item_size + 1, 0),), (1,)
            )
            list_lengths = None if ply_property.count_type is None else sizes.astype(np.int32)
            columns[ply_property.name] = PlyColumn(unaligned_view[byte_offsets], ply_property.type, list_lengths)
        self._check_lines(element, starts + sizes * item_size)
        self._offset = int(starts[-1] + sizes[-1] * item_size)
        return columns
