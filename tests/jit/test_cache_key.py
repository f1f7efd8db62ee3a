"""Everything that changes a kernel's machine code also changes its cache key."""

import sys
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest

from grove3d.jit import codegen, inline, kernel
from grove3d.jit.cache_key import compute_cache_key


def make_module(**attributes):
    module = ModuleType("settings")
    vars(module).update(attributes)
    return module


def make_kernel(expression, result_type="int", **namespace):
    """Return a kernel of the integer `x` that returns `expression`, with `namespace` as its globals."""
    exec(f"def compute(x: int) -> {result_type}:\n    return {expression}", namespace)
    return kernel(namespace["compute"])


@inline
def double(x):
    return 2 * x


@inline
def negate(x):
    return -x


def test_key_depends_on_module_attribute():
    assert [make_kernel("x + settings.STEP", settings=make_module(STEP=step))(40) for step in (2, 3)] == [42, 43]


def test_key_depends_on_helper_in_nested_module():
    packages = [make_module(helpers=make_module(apply=helper)) for helper in (double, negate)]
    assert [make_kernel("package.helpers.apply(x)", package=package)(7) for package in packages] == [14, -7]


def test_key_ignores_unused_module_attribute():
    kernels = [make_kernel("x + settings.STEP", settings=make_module(STEP=1, x=value)) for value in (2, [])]
    assert compute_cache_key(kernels[0]) == compute_cache_key(kernels[1])


def test_key_depends_on_closure_variable():
    def make_adder(step):
        @kernel
        def add_step(x: int) -> int:
            return x + step

        return add_step

    assert [make_adder(step)(40) for step in (2, 3)] == [42, 43]


def test_key_depends_on_result_type():
    assert [repr(make_kernel("x", result_type)(7)) for result_type in ("int", "float")] == ["7", "7.0"]


def test_key_identifies_helper_that_is_referenced_twice():
    kernels = [make_kernel("f(x) + g(x) + h(x)", f=double, g=negate, h=helper) for helper in (double, negate)]
    assert [compute(7) for compute in kernels] == [21, 0]


@pytest.mark.parametrize("value", [np.arange(3), [1], {0: 1}, (np.arange(3),), SimpleNamespace(), object, sys])
@pytest.mark.parametrize("name", ["TABLE", "settings.TABLE"])
def test_unsupported_global_raises_type_error(name, value):
    compute = make_kernel(f"{name}[x]", TABLE=value, settings=make_module(TABLE=value))
    with pytest.raises(TypeError, match=f"compute reads the global {name} of type {type(value).__name__}"):
        compute(0)


def test_attribute_with_the_name_of_an_unsupported_global_is_accepted():
    assert make_kernel("x.real", real=[])(7) == 7


def test_toolchain_digest_depends_on_numba_version(tmp_path, monkeypatch):
    (package := tmp_path / "numba").mkdir()
    (package / "__init__.py").write_text("raise AssertionError('Numba was imported')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "numba", raising=False)
    digests = []
    for version in ("0.68.0", "0.68.1", "0.68.0"):
        (package / "_version.py").write_text(f"version = {version!r}")
        digests.append(codegen._compute_toolchain_digest.__wrapped__())
    assert digests[0] == digests[2] != digests[1]
