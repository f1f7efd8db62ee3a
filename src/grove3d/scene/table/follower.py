"""TableFollower: the change detection shared by structures that are derived incrementally from a scene table."""

import weakref
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from grove3d.core.change_tracking import ChangeJournal, ObjectRef
from grove3d.core.objects import SceneObject
from grove3d.core.table_rows import iter_row_chunks
from grove3d.scene.node import Node
from grove3d.scene.shape import Shape3D
from grove3d.scene.table.scene_table import ROOT_ROW, SceneTable


class RowDependencies:
    """Maps scene objects, which it references weakly, to the rows whose derived data was read from them."""

    def __init__(self) -> None:
        self._rows_by_source: weakref.WeakKeyDictionary[SceneObject, set[int]] = weakref.WeakKeyDictionary()

    def add(self, source: SceneObject, rows: Iterable[int]) -> None:
        self._rows_by_source.setdefault(source, set()).update(rows)

    def pop_rows(self, sources: Iterable[SceneObject]) -> list[int]:
        """Return the rows that depend on `sources`, and remove those dependencies. Reading a row adds them again."""
        return [row for source in sources for row in self._rows_by_source.pop(source, ())]


class SceneEdits(NamedTuple):
    """The contents of a change journal, resolved to rows."""

    object_refs: list[ObjectRef]
    objects: list[SceneObject]
    """The edited objects that are still alive."""
    node_rows: set[int]
    """The live rows of the edited nodes."""
    dependent_rows: list[int]
    """The rows passed to `add_dependency` with an edited object. They may have been removed since."""


class TableFollower:
    """Reports what changed in one `generation` of a scene table since the last `mark_synced`.

    In each update, call `find_removed_rows` and `iter_added_nodes` if `has_structure_changed`, then
    `update_deformations`, `pop_edits` and `mark_synced`. `journal` records edits of the objects subscribed to it.
    """

    def __init__(self, table: SceneTable, journal: ChangeJournal) -> None:
        self.journal, self.generation = journal, table.generation
        self.version = self._structure_version = -1
        self._scanned_row_count = ROOT_ROW
        self._deforming_shapes: list[tuple[int, weakref.ref[Shape3D]]] = []
        self._dependencies = RowDependencies()

    def has_structure_changed(self, table: SceneTable) -> bool:
        return table.structure_version != self._structure_version

    def find_removed_rows(self, table: SceneTable) -> list[int]:
        """Return the rows removed since `mark_synced`. The result may include rows that the caller does not track."""
        alive, removed_rows = table.world_states["alive"], list[int]()
        for rows in iter_row_chunks(table.find_changed_rows(self.version), self._scanned_row_count):
            removed_rows += rows[alive[rows] == 0].tolist()
        self._deforming_shapes = [entry for entry in self._deforming_shapes if alive.item(entry[0])]
        return removed_rows

    def iter_added_nodes(self, table: SceneTable) -> Iterator[tuple[int, Node]]:
        """Yield (row, node) for the live rows that no earlier call has yielded."""
        for row, node in table.iter_nodes(self._scanned_row_count):
            if isinstance(node, Shape3D) and node.deforms:
                self._deforming_shapes.append((row, weakref.ref(node)))
            yield row, node
        self._scanned_row_count = len(table.node_refs)

    def update_deformations(self) -> None:
        """Evaluate skinned and morphing shapes. A new pose is reported as an edit of the deformed geometry."""
        for _, shape_ref in self._deforming_shapes:
            if (shape := shape_ref()) is not None:
                shape.drawn_geometry()

    def add_dependency(self, source: SceneObject, rows: Iterable[int]) -> None:
        """Report `rows` in `SceneEdits.dependent_rows` at the next edit of `source`."""
        source._subscribe(self.journal)
        self._dependencies.add(source, rows)

    def pop_edits(self, table: SceneTable) -> SceneEdits:
        """Return the edits in the journal, and clear it."""
        changed, self.journal.changed = self.journal.changed, {}
        object_refs = list(changed)
        objects = [source for object_ref in object_refs if (source := object_ref()) is not None]
        node_rows = {row for object_ref in object_refs for row in table.rows_by_node.get(object_ref, ())}
        return SceneEdits(object_refs, objects, node_rows, self._dependencies.pop_rows(objects))

    def mark_synced(self, table: SceneTable) -> None:
        self.version, self._structure_version = table.version, table.structure_version
