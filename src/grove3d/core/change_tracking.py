"""Change tracking by the observer pattern: each assignment sets dirty flags in the subscribed change journals."""

import weakref
from types import SimpleNamespace
from typing import Any, Final

ObjectRef = weakref.ref[Any]
"""A weak reference, by which journals and tables identify an object without keeping it alive."""

# Change flags. They are plain ints, because enum flags would triple the cost of moving a node.
TRANSLATION: Final = 1
ORIENTATION: Final = 2
SCALE: Final = 4
TRS: Final = TRANSLATION | ORIENTATION | SCALE
INHERITED: Final = 8
"""Other node state that is propagated or stored in its scene row: matrix, flags, alpha factor and scope."""
STATE: Final = 16
"""Any other attribute."""
LINKS: Final = 32
"""A child was added or removed."""
ALL_CHANGES: Final = TRS | INHERITED | STATE | LINKS


class ChangeJournal:
    """Accumulates the changes that match `change_mask`, until its owner consumes them.

    The journal and the objects it observes reference each other only weakly.
    """

    def __init__(self, change_mask: int = ALL_CHANGES) -> None:
        self.changed: dict[ObjectRef, int] = {}
        self.link_changes: dict[tuple[ObjectRef, ObjectRef], bool] = {}
        """Maps (parent, child) pairs, in the order of their last change, to whether they are now linked."""
        self.change_mask = change_mask
        self._listener = change_mask, weakref.ref(self)
        hash(self._listener)  # cache the hash: a dead weak reference is hashable only if it was hashed while alive
        self._listeners_cache: dict[Listeners, Listeners] = {}

    def add_to_listeners(self, listeners: "Listeners") -> "Listeners":
        """Return `listeners` with this journal included. Results are cached, so that objects share one tuple."""
        if (extended := self._listeners_cache.get(listeners)) is None:
            if len(self._listeners_cache) > 64:  # short-lived journals would grow the cache without bound
                self._listeners_cache.clear()
            live_listeners = [listener for listener in listeners if listener[1]() is not None]
            extended = self._listeners_cache[listeners] = (
                listeners if self._listener in listeners else (*live_listeners, self._listener)
            )
        return extended


Listeners = tuple[tuple[int, weakref.ref[ChangeJournal]], ...]
"""A (change mask, weak reference) pair for each journal that observes an object."""


_subscriptions = SimpleNamespace(epoch=object())
"""`epoch` is replaced on every new subscription, which invalidates the caches of notification groups."""


class Observable:
    """An object that reports its changes to subscribed change journals."""

    _journals: Listeners = ()

    def _subscribe(self, journal: ChangeJournal) -> None:
        if journal.change_mask & TRANSLATION:
            self._disable_direct_writes()
        if (listeners := journal.add_to_listeners(self._journals)) != self._journals:
            self.__dict__["_journals"] = listeners
            _subscriptions.epoch = object()

    def _disable_direct_writes(self) -> None:
        """Turn off any fast path of a subclass that writes translations without journals or capability checks."""

    def _notify_change(self, change: int) -> None:
        """Set the flags `change` for this object in every journal whose mask includes one of them."""
        object_ref = weakref.ref(self)
        for change_mask, journal_ref in self._journals:
            if change_mask & change and (journal := journal_ref()) is not None:
                journal.changed[object_ref] = journal.changed.get(object_ref, 0) | change

    def _notify_link_change(self, child: "Observable", linked: bool) -> None:
        """Record in subscribed journals that `child` was added (`linked`) or removed."""
        for change_mask, journal_ref in self._journals:
            if change_mask & LINKS and (journal := journal_ref()) is not None:
                pair = weakref.ref(self), weakref.ref(child)
                journal.link_changes.pop(pair, None)
                journal.link_changes[pair] = linked


class NotificationGroup:
    """Objects that often change together. One batched notification is much cheaper than `_notify_change` on each."""

    def __init__(self, object_refs: list[ObjectRef], change: int) -> None:
        self.object_refs, self.change = object_refs, change
        self._changes_by_journal: dict[ObjectRef, dict[ObjectRef, int]] = {}
        self._epoch: object = None

    def notify_change(self, excluded_journal: ChangeJournal, subset: list[ObjectRef] | None = None) -> None:
        """Report the change for all objects, or only `subset`, to every journal except `excluded_journal`.

        The objects must be alive.
        """
        if self._epoch is not _subscriptions.epoch:
            self._epoch, self._changes_by_journal = _subscriptions.epoch, {}
            for object_ref in self.object_refs:
                for change_mask, journal_ref in object_ref()._journals:  # type: ignore[union-attr]
                    if change_mask & self.change and journal_ref() is not None:
                        self._changes_by_journal.setdefault(journal_ref, {})[object_ref] = self.change
        for journal_ref, changes in self._changes_by_journal.items():
            if (journal := journal_ref()) is None or journal is excluded_journal:
                continue
            changed = journal.changed
            if subset is None and not changed:
                changed.update(changes)
            else:
                for object_ref in changes if subset is None else filter(changes.__contains__, subset):
                    changed[object_ref] = changed.get(object_ref, 0) | self.change
