"""Record layouts of the draw list's tables, which every back end reads."""

from grove3d.jit import Record, i32

OPAQUE, FORWARD, SORTED = range(3)
"""Run kinds: order-independent (depth ties use submission order), submission order, or per-pixel depth order."""


class DrawItem(Record):
    """One draw: a submesh of the shape, or the sprite, at scene table row `row`."""

    row: i32
    submesh_index: i32
    """Index among the shape's submeshes."""
    batch_index: i32
    run_index: i32
    """Consecutive items of the same run kind share a run. Runs are drawn in index order."""
    light_set_index: i32


ItemKey = tuple[int, int, int]
"""The values of the ITEM_KEY_FIELDS of a DrawItem, which identify it. Its other fields are computed from them."""
ITEM_KEY_FIELDS = ["row", "submesh_index", "batch_index"]
