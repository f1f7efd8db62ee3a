"""Edge-triggered wake-ups on overlap: their base class, and those for the viewer entering or leaving a region."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

from grove3d.behavior.wakeups import ArmedWakeup, FiredCriteria, Wakeup, WakeupContext
from grove3d.core.errors import check_type
from grove3d.spatial.bounds import Bounds

Contacts = dict[Any, Any]
"""The overlapped objects, each mapped to the world transforms involved, or to None if those are irrelevant."""


class ContactWakeup(Wakeup):
    """Compares each step's contacts with the previous step's.

    A behaviour that waits again immediately misses no change.
    """

    is_entry: ClassVar[bool] = False
    """Whether this fires on entry, in which case a contact that exists when it is armed counts as new."""

    @abstractmethod
    def _get_cache_key(self) -> Any:
        """Return a key that is equal for wake-ups that query the same contacts."""

    @abstractmethod
    def _find_contacts(self, context: WakeupContext) -> Contacts: ...

    def _find_changes(self, previous: Contacts, current: Contacts) -> list[Any]:
        first, second = (current, previous) if self.is_entry else (previous, current)
        return [contact for contact in first if contact not in second]

    def _get_contacts(self, context: WakeupContext) -> Contacts:
        if (cache_key := self._get_cache_key()) not in context.contact_cache:
            context.contact_cache[cache_key] = self._find_contacts(context)
        return context.contact_cache[cache_key]

    def arm(self, context: WakeupContext) -> ArmedWakeup:
        current = context.contact_cache.get(self._get_cache_key(), {}) if self.is_entry else self._get_contacts(context)

        def poll() -> FiredCriteria:
            nonlocal current
            if not context.is_active:
                return []
            previous, current = current, self._get_contacts(context)
            return self._report_fired(self._find_changes(previous, current))

        return ArmedWakeup(poll)


@dataclass(frozen=True)
class _RegionWakeup(ContactWakeup):
    bounds: Bounds

    def __post_init__(self) -> None:
        check_type(self.bounds, Bounds, "Bounds")

    def _get_cache_key(self) -> Any:
        return self.bounds

    def _find_contacts(self, context: WakeupContext) -> Contacts:
        return {self.bounds: None} if context.is_viewer_within(self.bounds) else {}


class WakeupOnViewPlatformEntry(_RegionWakeup):
    """Fires when the viewer enters `bounds`, in the behaviour's local space, or is already inside at first."""

    is_entry = True


class WakeupOnViewPlatformExit(_RegionWakeup):
    """Fires when the viewer leaves `bounds`, in the behaviour's local space."""
