"""A reference-counted cache of draw batches, with dependency tracking to rebuild those whose sources change."""

import weakref
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import TypeVar

import numpy as np

from grove3d.appearance.appearance import Appearance
from grove3d.core.attribute_types import NDArray
from grove3d.core.change_tracking import ChangeJournal, ObjectRef
from grove3d.core.copy_on_write import ensure_capacity
from grove3d.core.objects import SceneObject
from grove3d.geometry.instances import Instances
from grove3d.rendering.drawlist.batch import BatchKey, DrawBatch
from grove3d.rendering.drawlist.batch_table import BatchTable
from grove3d.rendering.drawlist.sorted_items import SORT_KEY_DTYPE, SortKey
from grove3d.rendering.drawlist.sprite_quads import SpriteQuad
from grove3d.rendering.drawlist.vertex_data import build_vertex_data
from grove3d.rendering.materials.material_parameters import InheritedState, MaterialParameters

_MaterialKey = tuple[Appearance, SpriteQuad | None, InheritedState]
K = TypeVar("K")
U = TypeVar("U")


def _get_material_key(key: BatchKey) -> _MaterialKey:
    return key.appearance, key.sprite_quad, key.inherited_state


def _get_mesh_sources(key: BatchKey) -> list[SceneObject]:
    return [source for source in (key.geometry, key.primitives, key.instances) if source is not None]


class _DependencyIndex(dict[K, U | set[U]]):
    """A multimap from a key to its dependents. Empty keys are absent, and a sole dependent is stored without a set."""

    def add(self, keys: Iterable[K], dependent: U) -> None:
        for key in keys:
            if isinstance(dependents := self.setdefault(key, dependent), set):
                dependents.add(dependent)
            elif dependents != dependent:
                self[key] = {dependents, dependent}

    def remove(self, keys: Iterable[K], dependent: U) -> None:
        for key in set(keys):
            if isinstance(dependents := self[key], set) and len(dependents) > 1:
                dependents.remove(dependent)
            else:
                del self[key]

    def find_dependents(self, keys: Iterable[K]) -> set[U]:
        entries = [self[key] for key in keys if key in self]
        return {
            dependent
            for dependents in entries
            for dependent in (dependents if isinstance(dependents, set) else (dependents,))
        }


class BatchCache:
    """Maps each BatchKey to a batch index, which is stable while any draw item references it."""

    def __init__(self, journal: ChangeJournal) -> None:
        self.batches = BatchTable()
        self.sort_keys: NDArray = np.zeros(0, SORT_KEY_DTYPE)
        """The sort key of each batch. Only this class writes it."""
        self._reference_counts = Counter[int]()
        self._journal = journal
        self._indices_by_key: dict[BatchKey, int] = {}
        self._free_indices: list[int] = []
        self._materials: dict[_MaterialKey, MaterialParameters] = {}
        self._batches_by_material = _DependencyIndex[_MaterialKey, int]()
        self._materials_by_source = _DependencyIndex[ObjectRef, _MaterialKey]()
        self._batches_by_source = _DependencyIndex[ObjectRef, int]()
        self._get_vertex_data = lru_cache(256)(build_vertex_data)

    def get_batch_index(self, key: BatchKey) -> int:
        """Return the index of the batch for `key`, building the batch if it is not cached."""
        if (batch_index := self._indices_by_key.get(key)) is None:
            batch_index = self._free_indices.pop() if self._free_indices else len(self.batches)
            self._indices_by_key[key] = batch_index
            self.sort_keys = ensure_capacity(self.sort_keys, batch_index + 1)
            self._batches_by_material.add([_get_material_key(key)], batch_index)
            self._batches_by_source.add(self._watch_sources(_get_mesh_sources(key)), batch_index)
            self._build_batch(batch_index, key)
        return batch_index

    def invalidate(self, changed: Sequence[ObjectRef]) -> tuple[set[int], set[int]]:
        """Evict the materials that depend on `changed`, and return the two arguments of `rebuild`.

        They are the batches that need a full rebuild, and those of which only the instances changed.
        """
        material_keys = self._materials_by_source.find_dependents(changed)
        for material_key in material_keys:
            self._evict_material(material_key)
        instance_refs = {object_ref for object_ref in changed if isinstance(object_ref(), Instances)}
        dirty_indices = self._batches_by_source.find_dependents(set(changed) - instance_refs)
        dirty_indices |= self._batches_by_material.find_dependents(material_keys)
        return dirty_indices, self._batches_by_source.find_dependents(instance_refs) - dirty_indices

    def rebuild(self, dirty_indices: set[int], instance_dirty_indices: set[int]) -> dict[int, SortKey]:
        """Rebuild the batches that are still in use. Return the previous sort key of each whose key changed."""
        for batch_index in instance_dirty_indices:
            if (batch := self.batches[batch_index]) and (updated_batch := batch.with_current_transforms()):
                self.batches[batch_index] = updated_batch
            else:
                dirty_indices.add(batch_index)
        previous_sort_keys = {}
        for batch_index in dirty_indices:
            if batch := self.batches[batch_index]:
                previous_sort_key = self.sort_keys.item(batch_index)
                if self._build_batch(batch_index, batch.key) != previous_sort_key:
                    previous_sort_keys[batch_index] = previous_sort_key
        return previous_sort_keys

    def update_reference_counts(self, acquired: list[int], released: list[int]) -> None:
        """Add a reference per index in `acquired`, drop one per index in `released`, and evict unreferenced batches."""
        self._reference_counts.update(acquired)
        self._reference_counts.subtract(released)
        for batch_index in [batch_index for batch_index in set(released) if not self._reference_counts[batch_index]]:
            key = self._get_key(batch_index)
            del self._indices_by_key[key]
            self._batches_by_source.remove(map(weakref.ref, _get_mesh_sources(key)), batch_index)
            self._batches_by_material.remove([material_key := _get_material_key(key)], batch_index)
            if material_key not in self._batches_by_material:
                self._evict_material(material_key)
            self.batches[batch_index] = None
            self._free_indices.append(batch_index)

    def finish_update(self) -> None:
        """Clear the memoised vertex data. Call this before the scene can change again."""
        self._get_vertex_data.cache_clear()

    def _get_key(self, batch_index: int) -> BatchKey:
        batch = self.batches[batch_index]
        assert batch is not None
        return batch.key

    def _watch_sources(self, sources: Iterable[SceneObject]) -> Iterator[ObjectRef]:
        """Subscribe the change journal to each of `sources`, and yield a weak reference to it."""
        for source in sources:
            source._subscribe(self._journal)
            yield weakref.ref(source)

    def _build_batch(self, batch_index: int, key: BatchKey) -> SortKey:
        """Store the batch for `key` and its sort key at `batch_index`, and return the sort key."""
        if (material := self._materials.get(material_key := _get_material_key(key))) is None:
            material = self._materials[material_key] = MaterialParameters(*material_key)
            self._materials_by_source.add(self._watch_sources(material.sources), material_key)
        self.batches[batch_index] = batch = DrawBatch(key, material, self._get_vertex_data)
        raster_state = batch.pipeline_state.raster_state
        sort_key = batch.pipeline_state.layer, raster_state.run_kind, raster_state.blend is not None
        self.sort_keys[batch_index] = sort_key
        return sort_key

    def _evict_material(self, material_key: _MaterialKey) -> None:
        if material := self._materials.pop(material_key, None):
            self._materials_by_source.remove(map(weakref.ref, material.sources), material_key)
