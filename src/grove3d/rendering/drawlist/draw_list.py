"""The retained draw list: sorted draw items and their batches, synchronised incrementally with the scene table.

A change journal and dirty sets make the cost of an update proportional to what changed.
"""

from collections.abc import Hashable, Iterable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from grove3d.appearance.appearance import Appearance, PolygonMode
from grove3d.core.attribute_types import NDArray
from grove3d.core.change_tracking import STATE, ChangeJournal
from grove3d.core.derived_cache import CacheKey, DerivedCache
from grove3d.core.gc_control import pause_gc
from grove3d.core.objects import SceneObject
from grove3d.rendering.drawlist.batch import BatchKey
from grove3d.rendering.drawlist.batch_cache import BatchCache
from grove3d.rendering.drawlist.batch_table import BatchSnapshot
from grove3d.rendering.drawlist.inherited_state import InheritedStateTable
from grove3d.rendering.drawlist.records import ItemKey
from grove3d.rendering.drawlist.sorted_items import SortedItems
from grove3d.rendering.drawlist.sprite_quads import build_sprite_quad, get_unit_quad
from grove3d.rendering.lighting.light_sets import SceneLighting
from grove3d.rendering.materials.deduplication import AppearanceDeduplicator
from grove3d.rendering.materials.material_parameters import InheritedState
from grove3d.scene.camera import Camera
from grove3d.scene.influences import Influence
from grove3d.scene.node import Node
from grove3d.scene.shape import Shape3D
from grove3d.scene.sprite import ScreenImage
from grove3d.scene.table.follower import TableFollower
from grove3d.scene.table.scene_table import SceneTable
from grove3d.shading.features import NO_LIGHT_FEATURES, LightFeatures

_SHAPE_KEY_ATTRIBUTES = "geometry", "instances", "allow_alternate"
"""The attributes, besides the appearance, that `_iter_batch_keys` reads from a Shape3D without submeshes."""


class DrawListSnapshot(NamedTuple):
    """A copy-on-write snapshot of a draw list. Later scene edits do not affect its `items` and `batches`."""

    items: NDArray
    batches: BatchSnapshot
    world_states: NDArray
    lighting: SceneLighting
    light_transforms: NDArray
    """(N, 4, 4) world matrix of each light."""
    cache: DerivedCache
    """The draw list's cache, which survives scene edits."""
    item_cache: DerivedCache
    """The cache of the items and their nodes. Any edit other than of a transform replaces it."""
    local_boxes: NDArray | None = None
    """One RowBox per row if any light casts shadows, otherwise None."""


class DrawListOptions(NamedTuple):
    """Options that apply to a whole scene graph. They become the last fields of InheritedState."""

    is_background: bool = False
    polygon_mode: PolygonMode | None = None
    light_flags: LightFeatures = NO_LIGHT_FEATURES
    """The flags of the frame's extra lights, which are combined with those of the scene's lights."""


DEFAULT_OPTIONS, BACKGROUND_OPTIONS = DrawListOptions(), DrawListOptions(is_background=True)
_DRAW_LIST = CacheKey["DrawList"]()
_DRAWABLE_TYPES = Shape3D, ScreenImage


class DrawList:
    """The draw list of one root node and DrawListOptions value, shared by all renderers."""

    def __init__(self, table: SceneTable, options: DrawListOptions) -> None:
        self._options = options
        self._journal = ChangeJournal(STATE)
        self._batch_cache = BatchCache(self._journal)
        self._cache = DerivedCache()
        self._reset_rows(table)

    def _reset_rows(self, table: SceneTable) -> None:
        """Reset all state that is indexed by scene table row."""
        self._items, self._inherited_states = SortedItems(), InheritedStateTable(self._options.light_flags)
        self._follower = TableFollower(table, self._journal)
        self._items_by_row: list[Sequence[tuple[int, int]]] = [()]
        """Per row, the submesh index and batch index of each draw item."""
        self._item_cache = DerivedCache()
        self._light_transforms: NDArray = np.zeros((0, 4, 4))

    @staticmethod
    def take_snapshot(
        root: Node, camera: Camera, world_from_camera: NDArray, options: DrawListOptions = DEFAULT_OPTIONS
    ) -> DrawListSnapshot:
        """Synchronise the draw list of `root` for `camera`, and return a snapshot of it."""

        def sync_draw_list(table: SceneTable) -> DrawListSnapshot:
            draw_list = table.cache.pop(_DRAW_LIST, options) or DrawList(table, options)
            snapshot = draw_list._sync(table, table.compute_view_states(camera, world_from_camera))
            table.cache.store(_DRAW_LIST, draw_list, options)
            return snapshot

        return SceneTable.read_synced(root, sync_draw_list)

    def _sync(self, table: SceneTable, world_states: NDArray) -> DrawListSnapshot:
        previous_batch_indices: list[int] = []
        if table.generation != self._follower.generation:  # rows were renumbered, but most batches will be reused
            previous_batch_indices = self._items.get_snapshot()["batch_index"].tolist()
            self._reset_rows(table)
        follower, inherited_states = self._follower, self._inherited_states
        influences = inherited_states.influences
        dirty_rows = self._sync_structure(table) if follower.has_structure_changed(table) else set()
        follower.update_deformations()
        has_changed = self._journal.changed or table.version != follower.version
        if has_changed or table.depends_on_view or influences.has_bounds_nodes or influences.has_stale_flags():
            self._update(table, world_states, dirty_rows, previous_batch_indices)
            self._light_transforms = world_states["world"][influences.lighting.light_rows].reshape(-1, 4, 4)
            follower.mark_synced(table)
        local_boxes = None
        if influences.light_flags.has_shadows:
            local_boxes = inherited_states.bounds.get_local_boxes(table, inherited_states.drawable)
        return DrawListSnapshot(
            self._items.get_snapshot(),
            self._batch_cache.batches.get_snapshot(),
            world_states,
            influences.lighting,
            self._light_transforms,
            self._cache,
            self._item_cache,
            local_boxes,
        )

    def _update(
        self, table: SceneTable, world_states: NDArray, dirty_rows: set[int], previous_batch_indices: list[int]
    ) -> None:
        """Apply the change journal, rebuild the items of `dirty_rows`, then release `previous_batch_indices`."""
        inherited_states, batch_cache = self._inherited_states, self._batch_cache
        edits = self._follower.pop_edits(table)
        dirty_rows.update(filter(inherited_states.drawable.item, (*edits.node_rows, *edits.dependent_rows)))
        dirty_batches, instance_dirty_batches = batch_cache.invalidate(edits.object_refs)
        resized_rows = inherited_states.bounds.invalidate(dirty_rows, edits.objects)
        state_dirty_rows, relit_rows = inherited_states.update(table, world_states, edits.node_rows, resized_rows)
        if any(map(self._items_by_row.__getitem__, relit_rows)):
            self._items.update_light_sets(inherited_states.light_set_indices)
        if dirty_rows or state_dirty_rows:
            self._replace_items(table, sorted(dirty_rows | state_dirty_rows))
        if previous_batch_indices:
            batch_cache.update_reference_counts([], previous_batch_indices)
        if previous_sort_keys := batch_cache.rebuild(dirty_batches, instance_dirty_batches):
            self._items.reorder(previous_sort_keys, table, batch_cache.sort_keys, inherited_states.light_set_indices)
        if dirty_rows or state_dirty_rows or previous_sort_keys or table.state_version > self._follower.version:
            self._item_cache = DerivedCache()
        batch_cache.finish_update()

    def _sync_structure(self, table: SceneTable) -> set[int]:
        """Register added and removed rows, and return the drawable ones among them."""
        inherited_states, row_count, alive = self._inherited_states, len(table.node_refs), table.world_states["alive"]
        inherited_states.reserve(row_count)
        self._items_by_row += [()] * (row_count - len(self._items_by_row))
        removed_rows = list(filter(inherited_states.drawable.item, self._follower.find_removed_rows(table)))
        added_rows = []
        for row, node in self._follower.iter_added_nodes(table):
            if isinstance(node, _DRAWABLE_TYPES):
                added_rows.append(row)
            elif isinstance(node, Influence):
                inherited_states.influence_rows.append(row)
            else:
                continue
            node._subscribe(self._journal)
        inherited_states.drawable[added_rows] = True
        inherited_states.drawable[removed_rows] = False
        inherited_states.influence_rows = list(filter(alive.item, inherited_states.influence_rows))
        return {*added_rows, *removed_rows}

    def _add_dependency(self, source: SceneObject, row: int) -> None:
        """Mark `row` dirty when `source` changes, such as a sprite's image or a submesh's appearance."""
        self._follower.add_dependency(source, (row,))

    def _build_inherited_state(self, fog_index: int, clipped: int, faded: int, decal_layer: int) -> InheritedState:
        influences, options = self._inherited_states.influences, self._options
        return InheritedState(
            influences.fogs[fog_index],
            bool(clipped),
            bool(faded),
            decal_layer,
            options.is_background,
            options.polygon_mode,
            influences.light_flags,
        )

    def _iter_batch_keys(
        self,
        node: Node,
        row: int,
        inherited_state: InheritedState,
        alternate_index: int,
        deduplicated: Appearance | None,
    ) -> Iterable[tuple[int, BatchKey]]:
        """Yield the submesh index and batch key of each draw item of `node`."""
        if isinstance(node, ScreenImage):
            self._add_dependency(node.image, row)
            if node.appearance is not None and (sprite_quad := build_sprite_quad(node)):
                yield 0, BatchKey(get_unit_quad(), get_unit_quad(), node.appearance, None, sprite_quad, inherited_state)
        elif isinstance(node, Shape3D):
            override = self._inherited_states.influences.alternates[alternate_index] if node.allow_alternate else None
            for submesh_index, (geometry, primitives, appearance) in enumerate(node.list_drawables()):
                if primitives is not geometry:
                    self._add_dependency(primitives, row)
                if appearance is not None:
                    drawn_appearance = override or deduplicated or appearance
                    key = BatchKey(geometry, primitives, drawn_appearance, node.instances, None, inherited_state)
                    yield submesh_index, key

    @pause_gc()
    def _replace_items(self, table: SceneTable, rows: list[int]) -> None:
        old_items = [
            (row, submesh_index, batch_index) for row in rows for submesh_index, batch_index in self._items_by_row[row]
        ]
        for row in rows:
            self._items_by_row[row] = ()
        new_items = self._build_item_keys(table, list(filter(self._inherited_states.drawable.item, rows)))
        if new_items != old_items:
            self._items.replace(
                old_items, new_items, table, self._batch_cache.sort_keys, self._inherited_states.light_set_indices
            )
            self._batch_cache.update_reference_counts(
                [batch_index for _, _, batch_index in new_items], [batch_index for _, _, batch_index in old_items]
            )

    def _build_item_keys(self, table: SceneTable, rows: list[int]) -> list[ItemKey]:
        """Return the item keys of `rows`, memoising simple shapes that differ only in their transform."""
        item_keys: list[ItemKey] = []
        items_by_shape_key: dict[Hashable, tuple[tuple[int, int], ...]] = {}
        deduplicator = AppearanceDeduplicator(self._add_dependency)
        get_inherited_state, get_batch_index = cache(self._build_inherited_state), self._batch_cache.get_batch_index
        for row, row_state in zip(rows, self._inherited_states.row_states[rows].tolist(), strict=True):
            get_stored = (node := table.get_node(row)).__dict__.get
            is_simple = type(node) is Shape3D and not get_stored("submeshes")
            appearance = get_stored("appearance") if is_simple else None
            drawn_appearance = deduplicator.deduplicate(appearance, row) if appearance else None
            shape_key = (row_state, drawn_appearance, *map(get_stored, _SHAPE_KEY_ATTRIBUTES)) if is_simple else None
            if shape_key is None or (row_items := items_by_shape_key.get(shape_key)) is None:
                alternate_index, inherited_state = row_state[0], get_inherited_state(*row_state[1:])
                batch_keys = self._iter_batch_keys(node, row, inherited_state, alternate_index, drawn_appearance)
                row_items = tuple([(submesh_index, get_batch_index(key)) for submesh_index, key in batch_keys])
                items_by_shape_key[shape_key] = row_items
            self._items_by_row[row] = row_items
            for submesh_index, batch_index in row_items:
                item_keys.append((row, submesh_index, batch_index))
        return item_keys
