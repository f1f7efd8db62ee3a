"""Pausing Python's cyclic garbage collector during bulk allocation of long-lived objects."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_COLLECTION_THRESHOLD = 10_000


@contextmanager
def pause_gc() -> Iterator[None]:
    """Disable the cyclic garbage collector inside the block.

    It would traverse the whole heap after each 25% of growth, which is a third of the time for a large scene.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            if gc.get_count()[0] > _COLLECTION_THRESHOLD:  # collect now, so that later frames do not stall
                gc.collect(2 if gc.get_count()[2] >= gc.get_threshold()[2] else 1)
            gc.enable()
