"""DerivedCache: typed storage for values that other modules compute from an object.

The lifetime rule: an entry lives as long as the owner of its cache, and is rebuilt when one of its `sources` changes.
Choose the owner whose lifetime fits the value. A value must not reference its owner, or only the cyclic garbage
collector can free them.
"""

from collections.abc import Callable, Hashable
from operator import is_
from typing import Generic, TypeVar, cast

T = TypeVar("T")
Sources = tuple[object, ...]
"""The inputs of a cached value. They are compared by identity, except integers, which are compared by value."""


class CacheKey(Generic[T]):
    """Identifies one kind of cached value, of type T. Keys are module constants and compare by identity."""


class DerivedCache:
    """Maps a CacheKey and an optional `variant`, such as an attribute name, to a value of the key's type."""

    __slots__ = ("_entries",)

    def __init__(self) -> None:
        self._entries: dict[tuple[object, Hashable], tuple[Sources, object]] = {}

    def get_or_build(
        self, key: CacheKey[T], build: Callable[[], T], sources: Sources = (), variant: Hashable = None
    ) -> T:
        """Return the cached value, calling `build()` if it is missing or `sources` changed.

        Threads that build a missing value concurrently all get the one that is stored first.
        """
        if (entry := self._entries.get((key, variant))) is None:
            entry = self._entries.setdefault((key, variant), (sources, build()))
        if entry[0] is not sources and not _are_same_sources(entry[0], sources):
            entry = self._entries[key, variant] = sources, build()
        return cast(T, entry[1])

    def get(self, key: CacheKey[T], variant: Hashable = None) -> T | None:
        entry = self._entries.get((key, variant))
        return None if entry is None else cast(T, entry[1])

    def store(self, key: CacheKey[T], value: T, variant: Hashable = None) -> None:
        self._entries[key, variant] = (), value

    def pop(self, key: CacheKey[T], variant: Hashable = None) -> T | None:
        """Remove and return a value. Pop a value to update it and `store` it afterwards, so an error discards it."""
        entry = self._entries.pop((key, variant), None)
        return None if entry is None else cast(T, entry[1])

    def list_variants(self, key: CacheKey[T]) -> list[tuple[Hashable, T]]:
        """Return (variant, value) for each entry of `key`."""
        return [(slot[1], cast(T, entry[1])) for slot, entry in self._entries.items() if slot[0] is key]


def get_or_build(
    owner: object, key: CacheKey[T], sources: Sources, build: Callable[[], T], variant: Hashable = None
) -> T:
    """Call `get_or_build` on the DerivedCache of the scene object `owner`, which is created on first use."""
    attributes = owner.__dict__
    cache: DerivedCache = attributes.get("_derived_cache") or attributes.setdefault("_derived_cache", DerivedCache())
    return cache.get_or_build(key, build, sources, variant)


def _are_same_sources(old: Sources, new: Sources) -> bool:
    return len(old) == len(new) and (all(map(is_, old, new)) or all(map(_is_same_source, old, new)))


def _is_same_source(old: object, new: object) -> bool:
    return old is new or (type(old) is int and type(new) is int and old == new)
