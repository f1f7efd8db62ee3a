"""The lifetime rule of DerivedCache."""

import weakref

import numpy as np

from grove3d.core.derived_cache import CacheKey, DerivedCache, get_or_build
from grove3d.scene.node import Group

KEY, OTHER_KEY = CacheKey(), CacheKey()


def test_value_is_rebuilt_only_when_a_source_changes():
    cache, array = DerivedCache(), np.zeros(3)
    value = cache.get_or_build(KEY, object, (array, 1000))
    assert cache.get_or_build(KEY, object, (array, int("1000"))) is value
    assert cache.get_or_build(KEY, object, (array.copy(), 1000)) is not value


def test_keys_and_variants_have_separate_entries():
    cache = DerivedCache()
    cache.store(KEY, 1)
    cache.store(KEY, 2, variant="normal")
    cache.store(OTHER_KEY, 3)
    assert cache.list_variants(KEY) == [(None, 1), ("normal", 2)]
    assert (cache.pop(KEY), cache.get(KEY), cache.get(OTHER_KEY)) == (1, None, 3)


def test_concurrent_builds_share_the_first_stored_value():
    cache = DerivedCache()

    def build_slowly():
        cache.get_or_build(KEY, lambda: "first")
        return "second"

    assert cache.get_or_build(KEY, build_slowly) == "first"


def test_value_is_freed_with_its_owner():
    owner = Group()
    value_ref = weakref.ref(get_or_build(owner, KEY, (), lambda: np.zeros(3)))
    assert value_ref() is not None
    del owner
    assert value_ref() is None
