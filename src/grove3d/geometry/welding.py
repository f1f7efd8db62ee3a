"""Vertex welding and splitting, by deduplicating array rows in an open-addressing hash table."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from grove3d.core.attribute_types import NDArray
from grove3d.jit import Ptr, i32, kernel

_HASH_MULTIPLIER = 0x2545F4914F6CDD1D


class UniqueRows(NamedTuple):
    """`rows[first_indices]` are the unique rows in order of appearance, and `rows[first_indices][inverse]`
    is `rows`.
    """

    first_indices: NDArray
    inverse: NDArray


@kernel
def _deduplicate_rows(
    words: Ptr[i32],
    row_count: int,
    words_per_row: int,
    table: Ptr[i32],
    mask: int,
    first_indices: Ptr[i32],
    inverse: Ptr[i32],
) -> int:
    """Fill `first_indices` and `inverse` by double hashing, and return the number of unique rows.

    The first probe uses only the first word, which gives cache locality when that word is a vertex index.
    """
    unique_count = 0
    for index in range(row_count):
        row = words + index * words_per_row
        row_hash = word_index = 0
        while word_index < words_per_row:
            row_hash = (row_hash + row[word_index]) * _HASH_MULTIPLIER
            word_index += 1
        slot = row[0] & mask
        while table[slot]:
            other_row = words + first_indices[table[slot] - 1] * words_per_row
            word_index = 0
            while word_index < words_per_row and row[word_index] == other_row[word_index]:
                word_index += 1
            if word_index == words_per_row:
                break
            slot = (slot + (row_hash >> 32 | 1)) & mask
        if not table[slot]:
            first_indices[unique_count] = index
            unique_count += 1
            table[slot] = unique_count
        inverse[index] = table[slot] - 1
    return unique_count


def find_unique_rows(*columns: NDArray) -> UniqueRows:
    """Find the unique rows of the int32, float32 or float64 arrays `columns`, concatenated horizontally."""
    row_count = len(columns[0])
    first_indices, inverse = np.empty((2, row_count), np.int32)
    if not row_count:
        return UniqueRows(first_indices, inverse)
    parts = [column + 0 if column.dtype.kind == "f" else column for column in columns]  # -0.0 equals 0.0
    parts = [np.ascontiguousarray(part).reshape(row_count, -1).view(np.int32) for part in parts]
    words = parts[0] if len(parts) == 1 else np.hstack(parts)
    table = np.zeros(1 << (row_count + row_count // 4).bit_length(), np.int32)
    unique_count = _deduplicate_rows(words, row_count, words.shape[1], table, len(table) - 1, first_indices, inverse)
    return UniqueRows(first_indices[:unique_count], inverse)


def split_vertices(vertex_count: int, vertices: NDArray, *columns: NDArray) -> UniqueRows:
    """Duplicate the vertices whose corners differ in any of `columns`. All arrays are int32, with one entry per corner.

    Existing vertices keep their indices, and duplicates are appended. `first_indices` holds one corner of each vertex,
    or -1 if it is unused, and `inverse` the new vertex index of each corner.
    """
    owner_corners = np.full(vertex_count, -1, np.int32)
    owner_corners[vertices] = np.arange(len(vertices), dtype=np.int32)
    differs = np.zeros(len(vertices), bool)
    for column in columns if len(vertices) else ():
        differs |= column != column.take(owner_corners).take(vertices)
    split_corners = np.flatnonzero(differs)
    copies = find_unique_rows(vertices.take(split_corners), *(column.take(split_corners) for column in columns))
    inverse = vertices.copy()
    inverse[split_corners] = vertex_count + copies.inverse
    return UniqueRows(
        np.concatenate([owner_corners, split_corners.take(copies.first_indices)], dtype=np.int32), inverse
    )


def find_used_vertices(vertex_count: int, indices: Sequence[NDArray]) -> UniqueRows:
    """Return the sorted vertices that the arrays in `indices` reference, and the compacted index of each of them."""
    used = np.sort(np.concatenate([array.ravel() for array in indices]))
    used = used[np.append(True, used[1:] != used[:-1])]
    inverse = np.empty(vertex_count, np.int32)
    inverse[used] = np.arange(len(used))
    return UniqueRows(used, inverse)
