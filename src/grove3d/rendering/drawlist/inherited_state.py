"""Incremental tracking of the state that each drawable row inherits: fog, clipping, fading, decals and lights."""

from functools import cache, partial

import numpy as np

from grove3d.core.attribute_types import NDArray
from grove3d.core.copy_on_write import ensure_capacity
from grove3d.core.table_rows import iter_row_chunks
from grove3d.rendering.drawlist.row_bounds import RowBounds
from grove3d.rendering.lighting.light_assignment import InfluenceQuery
from grove3d.rendering.lighting.light_sets import ActiveInfluences
from grove3d.scene.table.scene_table import SceneTable
from grove3d.shading.features import LightFeatures

_STATE_DTYPE = np.dtype([("alternate", "i4"), ("fog", "i4"), ("clipped", "i4"), ("faded", "i4"), ("decal", "i4")])


class InheritedStateTable:
    """Inherited state by scene table row. The draw list maintains the `drawable` mask and `influence_rows`."""

    def __init__(self, extra_light_flags: LightFeatures) -> None:
        self.influences, self.bounds = ActiveInfluences(extra_light_flags), RowBounds()
        self.influence_rows: list[int] = []
        self.drawable: NDArray = np.zeros(0, bool)
        self.row_states: NDArray = np.zeros(0, _STATE_DTYPE)
        """Per row: indices into `influences.alternates` and `influences.fogs`, then three InheritedState fields."""
        self.light_set_indices: NDArray = np.zeros(0, np.int32)
        self._influence_signature: bytes | None = None
        self._version = -1

    def reserve(self, row_count: int) -> None:
        self.drawable = ensure_capacity(self.drawable, row_count)
        self.row_states = ensure_capacity(self.row_states, row_count)
        self.light_set_indices = ensure_capacity(self.light_set_indices, row_count)

    def update(
        self, table: SceneTable, world_states: NDArray, edited_rows: set[int], resized_rows: set[int]
    ) -> tuple[set[int], list[int]]:
        """Reassign influences. `edited_rows` have changed nodes, and `resized_rows` may have changed bounds.

        Return the rows whose inherited state changed (an index, or the object that it refers to), and the rows whose
        light set changed.
        """
        influences, dirty_rows, relit_rows = self.influences, set[int](), list[int]()
        was_reloaded = self._read_influences(
            table, world_states, not edited_rows.isdisjoint(self.influence_rows), dirty_rows
        )
        previous_version, self._version = self._version, table.version
        if (was_reloaded or not influences.is_uniform) and influences.refresh_signature(table, world_states):
            rows = None
        elif influences.is_uniform:
            has_state_changed = table.state_version > previous_version
            rows = table.find_changed_rows(previous_version) if has_state_changed else np.zeros(0, np.intp)
        else:
            rows = table.find_changed_rows(previous_version, include_view_dependent=True)
            if rows is not None and resized_rows:
                rows = np.union1d(rows, list(resized_rows))
        for chunk in iter_row_chunks(rows, len(world_states)):
            if len(drawable_rows := chunk[self.drawable[chunk]]):
                self._assign_influences(table, world_states, drawable_rows, dirty_rows, relit_rows)
        return dirty_rows, relit_rows

    def _read_influences(
        self, table: SceneTable, world_states: NDArray, was_edited: bool, dirty_rows: set[int]
    ) -> bool:
        """Reload the influence nodes if any changed, adding affected rows to `dirty_rows`. Return whether any did."""
        influences, rows = self.influences, np.array(self.influence_rows, np.intp)
        signature = rows.tobytes() + world_states["visible"][rows].tobytes() + world_states["scope"][rows].tobytes()
        if not was_edited and signature == self._influence_signature and not influences.has_stale_flags():
            return False
        light_flags = influences.light_flags
        indexed_tables = influences.fogs, influences.alternates
        self._influence_signature = signature
        influences.load(table, world_states, self.influence_rows)
        if light_flags != influences.light_flags:
            dirty_rows.update(np.flatnonzero(self.drawable).tolist())
        elif indexed_tables != (influences.fogs, influences.alternates):
            has_index = (self.row_states["fog"] | self.row_states["alternate"]) != 0
            dirty_rows.update(np.flatnonzero(self.drawable & has_index).tolist())
        return True

    def _assign_influences(
        self, table: SceneTable, world_states: NDArray, rows: NDArray, dirty_rows: set[int], relit_rows: list[int]
    ) -> None:
        """Recompute the state and light set of `rows`, and record changes in `dirty_rows` and `relit_rows`."""
        get_bounds = cache(partial(self.bounds.compute_world_bounds, table, self.drawable, world_states, rows))
        fog, alternate, clip, light_set_index = self.influences.assign(
            InfluenceQuery(table, world_states, rows, get_bounds)
        )
        fields = alternate, fog, clip > 0, world_states["alpha"][rows] < 1, world_states["decal_layer"][rows]
        row_states = np.empty(len(rows), _STATE_DTYPE)
        for name, values in zip(_STATE_DTYPE.names or (), fields, strict=True):
            row_states[name] = values
        if row_states.tobytes() != (previous_states := self.row_states.take(rows)).tobytes():
            dirty_rows.update(rows[row_states != previous_states].tolist())
            self.row_states[rows] = row_states
        relit_rows += rows[self.light_set_indices[rows] != light_set_index].tolist()
        self.light_set_indices[rows] = light_set_index
