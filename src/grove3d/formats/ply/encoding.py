"""Encoding of PLY elements: their header lines, and their rows in ASCII or little-endian binary."""

from collections.abc import Iterator

import numpy as np

from grove3d.core.attribute_types import NDArray
from grove3d.formats.common.mesh_source import PlyColumn, PlyTable
from grove3d.formats.common.text_encoding import format_rows, get_number_format
from grove3d.formats.ply.header import TYPE_NAMES

_ROWS_PER_CHUNK = 1 << 16


def count_rows(table: PlyTable) -> int:
    column = next(iter(table.values()))
    return len(column.values if column.list_lengths is None else column.list_lengths)


def _narrow_lengths(list_lengths: NDArray) -> NDArray:
    return list_lengths.astype(np.uint8 if list_lengths.max(initial=0) < 256 else np.int32)


def format_declaration(element: str, table: PlyTable) -> list[str]:
    """Return the header lines of `element`, with the types of the arrays in `table`."""
    lines = [f"element {element} {count_rows(table)}"]
    for name, (values, _, list_lengths) in table.items():
        prefix = "" if list_lengths is None else f"list {TYPE_NAMES[_narrow_lengths(list_lengths).dtype]} "
        lines.append(f"property {prefix}{TYPE_NAMES.get(values.dtype, values.dtype.name)} {name}")
    return lines


def encode_rows(table: PlyTable, text: bool) -> Iterator[bytes | memoryview]:
    """Yield the rows of `table` in blocks."""
    if not (row_count := count_rows(table)):
        return
    fields = []  # a list property is two fields: its lengths, then its values
    for column in table.values():
        if column.list_lengths is not None:
            fields.append(PlyColumn(_narrow_lengths(column.list_lengths), column.declared_dtype))
        fields.append(column)
    if all(field.list_lengths is None or not np.ptp(field.list_lengths) for field in fields):
        arrays = [field.values.reshape(row_count, -1) for field in fields if len(field.values)]
        yield from _encode_fixed_stride(arrays, text)
    else:
        yield _encode_variable_stride(fields, row_count, text)


def _view_bytes(array: NDArray) -> NDArray:
    return np.ascontiguousarray(array, array.dtype.newbyteorder("<")).view(np.uint8)


def _encode_fixed_stride(arrays: list[NDArray], text: bool) -> Iterator[bytes | memoryview]:
    if text:
        row_format = "".join(get_number_format(array) * array.shape[1] for array in arrays)
        # Stacking 64-bit integers with floats would round them.
        arrays = [array.astype(object) if array.dtype in (np.int64, np.uint64) else array for array in arrays]
        yield from format_rows(row_format[1:] + "\n", *arrays)
        return
    # Each list is copied as one opaque item, because NumPy is slow with a short inner loop.
    columns = [array if array.shape[1] == 1 else _view_bytes(array).view(f"V{array[0].nbytes}") for array in arrays]
    row_dtype = np.dtype([("", column.dtype.newbyteorder("<")) for column in columns])
    for start in range(0, len(columns[0]), _ROWS_PER_CHUNK):
        rows = np.empty(min(_ROWS_PER_CHUNK, len(columns[0]) - start), row_dtype)
        for name, column in zip(row_dtype.names or (), columns, strict=True):
            rows[name] = column[start : start + _ROWS_PER_CHUNK, 0]
        yield rows.view(np.uint8).data


def _encode_variable_stride(fields: list[PlyColumn], row_count: int, text: bool) -> bytes:
    """Interleave the tokens or bytes of `fields`, by a stable sort on their row indices."""
    items, item_rows = [], []
    for values, _, list_lengths in fields:
        value_rows = np.arange(row_count).repeat(1 if list_lengths is None else list_lengths)
        if text:
            number_format = get_number_format(values)
            items.append(np.array([number_format % value for value in values.tolist()], object))
        else:
            items.append(_view_bytes(values))
        item_rows.append(value_rows.repeat(1 if text else values.itemsize))
    if text:
        items.append(np.full(row_count, "\n", object))
        item_rows.append(np.arange(row_count))
    interleaved = np.concatenate(items).take(np.concatenate(item_rows).argsort(kind="stable"))
    return "".join(interleaved).replace("\n ", "\n").lstrip().encode() if text else interleaved.tobytes()
