"""TranslationBuffer: a staging buffer with dirty flags, into which nodes write translations for one scene table.

When thousands of nodes move, this avoids a journal entry per node and a second visit to each during table
synchronisation.
"""

import struct

import numpy as np

from grove3d.core.attribute_types import NDArray

TRANSLATION_SLOT = struct.Struct("3dq")
"""A float64 translation and an int64 dirty flag."""


class TranslationBuffer:
    """`data` has one slot per table row. Row 0 has no node, so the first byte is the dirty flag of the whole buffer."""

    def __init__(self) -> None:
        self.data = bytearray(TRANSLATION_SLOT.size)

    def reserve_slot(self, row: int) -> int:
        """Grow `data` to include the slot of `row`, and return that slot's byte offset."""
        self.data += bytes(max((row + 1) * TRANSLATION_SLOT.size - len(self.data), 0))
        return row * TRANSLATION_SLOT.size

    @property
    def is_dirty(self) -> bool:
        return bool(self.data[0])

    def pop_dirty_rows(self) -> tuple[NDArray, NDArray]:
        """Return the dirty row indices and their (N, 3) translations, and clear the dirty flags."""
        self.data[0] = 0
        slots = np.frombuffer(self.data).reshape(-1, 4)
        dirty_flags = slots.view(np.int64)[:, 3]
        (rows,) = dirty_flags.nonzero()
        # Clear before reading, so that a write from another thread is seen now or in the next call.
        dirty_flags[rows] = 0
        return rows, slots.take(rows, axis=0)[:, :3]
