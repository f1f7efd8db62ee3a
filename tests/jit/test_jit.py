"""The SIMD intrinsics against NumPy, on the host CPU and on lower x86-64 levels, and the machine-code cache."""

import os
import platform
import subprocess
import sys
from typing import Annotated

import numpy as np
import pytest
from support.paths import TESTS_DIRECTORY

from grove3d.core import thread_pool
from grove3d.jit import Embedded, Ptr, Record, f32, f64, i32, i64, kernel, u8
from grove3d.jit.simd import (
    LANES,
    Floats,
    absolute,
    clear_lowest_bit,
    compress,
    copy_record,
    count_bits,
    count_trailing_zeros,
    doubles,
    expand,
    extract_lane,
    fetch_and_increment,
    float_bits_to_int,
    floats,
    floor,
    from_bitmask,
    gather,
    ints,
    is_not_null,
    lane_index,
    load,
    lookup,
    maximum,
    minimum,
    mix_bytes,
    multiply_add,
    permute,
    reduce_max,
    reduce_min,
    rint,
    round_to_ints,
    set_lane,
    sqrt,
    store,
    store_block_row,
    store_masked,
    to_bitmask,
    where,
)


@kernel
def _run_float_operations(source: Ptr[f32], out: Ptr[f32]) -> None:
    a, b = load(source, 0), load(source, LANES)
    store(out, 0, (a + b) * (2 - a) / b)
    store(out, LANES, minimum(a, b) + maximum(a, 0.5) - absolute(-b))
    store(out, 2 * LANES, floor(a) + 100 * rint(b))
    store(out, 3 * LANES, multiply_add(sqrt(absolute(a)), b, 3.0))
    store(out, 4 * LANES, where((a < b) & ~(a >= 2.0) | (b == 2.5), a, -1.0))
    store(out, 5 * LANES, floats(doubles(a) + 1e9 - 1e9) + floats(ints(b)))
    store(out, 6 * LANES, floats(reduce_min(a) + 2 * reduce_max(b) + 4 * extract_lane(a, 5)))
    nan = (a - a) / (b - b)
    store(out, 7 * LANES, minimum(nan, a) + maximum(nan, b))


@pytest.mark.parametrize("seed", range(3))
def test_float_lanes_match_numpy(seed):
    a, b = source = (np.random.default_rng(seed).integers(-20, 20, (2, LANES)) / 4 + [[0], [0.25]]).astype(np.float32)
    b[b == 0] = 2.5
    _run_float_operations(source, out := np.zeros((8, LANES), np.float32))
    expected = [
        (a + b) * (2 - a) / b,
        np.minimum(a, b) + np.maximum(a, 0.5) - abs(b),
        np.floor(a) + 100 * np.rint(b),
        np.sqrt(abs(a)) * b + 3,
        np.where((a < b) & (a < 2) | (b == 2.5), a, -1),
        a + np.trunc(b),
        np.full(LANES, a.min() + 2 * b.max() + 4 * a[5]),
        a + b,
    ]
    np.testing.assert_allclose(out, expected, rtol=1e-6, atol=1e-6)


class _VectorRecord(Record):
    values: Annotated[Ptr[Floats], 1]
    bitmask: i64


@kernel
def _copy_and_modify_record(source: _VectorRecord, target: _VectorRecord, out: Ptr[i32]) -> None:
    copy_record(target, source)
    set_lane(target.values, 3, -6.5)
    target.bitmask = clear_lowest_bit(target.bitmask)
    store(out, 0, round_to_ints(target.values[0]))


def test_record_copy_is_independent_and_out_of_range_rounding_gives_large_values():
    source, target = _VectorRecord(bitmask=0b101100), _VectorRecord()
    source.array("values")[0, :8] = 0.5, 1.5, -2.6, 9, np.nan, np.inf, 3e9, -3e9
    _copy_and_modify_record(source, target, out := np.zeros(LANES, np.int32))
    assert out[:4].tolist() == [0, 2, -3, -6] and (abs(out[4:8].astype(int)) >= 2**30).all()
    assert (source.bitmask, source.array("values")[0, 3], target.bitmask) == (0b101100, 9, 0b101000)


@kernel
def _run_integer_operations(table: Ptr[i32], weights: Ptr[u8], bitmask: int, out: Ptr[i32]) -> int:
    a, b, mask = load(table, 0), load(table, LANES), from_bitmask(bitmask)
    store(out, 0, (a >> 3 ^ b << 2 | 5) & ~a)
    store(out, LANES, lookup(table, a))
    store(out, 2 * LANES, gather(table, b & 63))
    store(out, 3 * LANES, permute(a, b & 15))
    store(out, 4 * LANES, where(mask, expand(table, 3, mask), lane_index()))
    store_masked(out, 5 * LANES, a, mask)
    store_block_row(out, 6 * LANES, a, 2)
    store(out, 7 * LANES, mix_bytes(a, b, load(weights, 0)))
    store(out, 8 * LANES, float_bits_to_int(floats(a >> 8)))
    compress(out, 9 * LANES, b, mask)
    return to_bitmask(a > b) << 16 | count_bits(bitmask) << 8 | count_trailing_zeros(bitmask | 1 << LANES)


@pytest.mark.parametrize("bitmask", [0, 1, 0x8000, 0xFFFF, 0x00FF, 0xA5C2, 0x7E01])
def test_integer_lanes_match_numpy(bitmask):
    rng = np.random.default_rng(bitmask)
    table, weights = rng.integers(-(2**31), 2**31, 64, np.int32), rng.integers(0, 256, LANES, np.uint8)
    weights[:2] = 0, 255
    result = _run_integer_operations(table, weights, bitmask, out := np.zeros((10, LANES), np.int32))
    a, b, mask = table[:LANES], table[LANES : 2 * LANES], bitmask >> np.arange(LANES) & 1 == 1
    a_bytes, b_bytes = (values.view(np.uint8).reshape(LANES, 4).astype(float) for values in (a, b))
    expected = [
        (a >> 3 ^ b << 2 | 5) & ~a,
        table[a & 63],
        table[b & 63],
        a[b & 15],
        np.where(mask, table[2 + mask.cumsum()], np.arange(LANES)),
        a * mask,
        np.pad(a[8:12], (0, 12)),
        np.rint(a_bytes + (b_bytes - a_bytes) * weights[:, None] / 255).astype(np.uint8).view(np.int32).ravel(),
        (a >> 8).astype(np.float32).view(np.int32),
    ]
    np.testing.assert_array_equal(out[:9], expected)
    np.testing.assert_array_equal(out[9, : mask.sum()], b[mask])
    assert result == (a > b) @ 2 ** np.arange(16, 32) + (mask.sum() << 8) + np.argmax([*mask, True])


class NestedRecord(Record):
    small: u8
    values: Annotated[Ptr[f64], 3]


class TaskQueue(Record):
    task_count: i32
    inner: NestedRecord
    null_reference: NestedRecord
    next_task: Annotated[Ptr[i64], 1]
    claim_counts: Ptr[i32]


@kernel
def _claim_all_tasks(job: TaskQueue, worker: int) -> float:
    task = fetch_and_increment(job.next_task)
    while task < job.task_count:
        job.claim_counts[task] += worker + 1
        task = fetch_and_increment(job.next_task)
    return -1.0 if is_not_null(job.null_reference) else job.inner.small + job.inner.values[2]


def test_records_are_shared_with_kernels_and_each_task_is_claimed_once():
    claim_counts = np.zeros(200_000, np.int32)
    inner = NestedRecord(small=200, values=(1, 2, 0.5))
    job = TaskQueue(task_count=len(claim_counts), inner=inner, claim_counts=claim_counts)
    results = []
    thread_pool.run_parallel(lambda _: results.append(_claim_all_tasks(job, 0)), 4)
    assert (claim_counts == 1).all()
    assert set(results) == {200.5}
    job.set(next_task=[0])
    _claim_all_tasks.specialize(worker=4)(job)
    assert (claim_counts == 6).all()


class ParentRecord(Record):
    before: u8
    child: Embedded[NestedRecord]
    after: i32


@kernel
def _update_embedded_record(parent: ParentRecord) -> None:
    parent.child.values[2] = parent.before + parent.child.small + parent.after


def test_embedded_record_is_stored_in_its_parent():
    parent = ParentRecord(before=1, after=300)
    parent.child.set(small=20)
    _update_embedded_record(parent)
    assert parent.child.array("values").tolist() == [0, 0, 321]
    assert parent.child.address == parent.address + 8
    assert (parent.before, parent.after, ParentRecord.dtype.itemsize) == (1, 300, 48)


@pytest.mark.parametrize("array", [np.zeros(32), np.zeros(64, np.float32)[::2]])
def test_kernel_rejects_wrong_dtype_and_strided_array(array):
    with pytest.raises(TypeError):
        _run_float_operations(array, np.zeros(8 * LANES, np.float32))


def run_python(*arguments, **environment):
    command = [sys.executable, *map(str, arguments)]
    result = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.split()


@pytest.mark.skipif(platform.machine().lower() not in ("x86_64", "amd64"), reason="requires an x86-64 host")
@pytest.mark.parametrize("cpu", ["x86-64-v3", "x86-64"])
def test_lower_x86_level_gives_same_results(cpu):
    from grove3d.jit import codegen

    if cpu == "x86-64-v3" and not codegen.has_feature("avx2"):
        pytest.skip("this CPU lacks AVX2")
    tests = __file__, TESTS_DIRECTORY / "rendering" / "test_java3d.py"
    keyword_expression = "lanes_match_numpy or texture_mipmaps"
    command = "-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", keyword_expression, *tests
    assert "passed," in run_python(*command, GROVE3D_CPU=cpu, PYTEST_ADDOPTS="")


def test_cache_skips_numba_invalidates_on_edit_and_recovers_from_corruption(tmp_path):
    script, cache = tmp_path / "script.py", tmp_path / "cache"

    def run_script(step, cache_directory=cache):
        (tmp_path / "helper.py").write_text(
            f"from grove3d.jit import inline\nSTEP = {step}\n@inline\ndef add_step(x):\n    return x + STEP\n"
        )
        return run_python("-B", script, GROVE3D_CACHE=str(cache_directory))

    script.write_text(
        "import sys\nfrom grove3d.jit import kernel\nfrom helper import add_step\n"
        "@kernel\ndef compute(x: int) -> int:\n    return add_step(x)\n"
        "print(compute(40), 'numba' in sys.modules)\n"
    )
    assert run_script(2) == ["42", "True"]
    assert run_script(2) == ["42", "False"]
    (entry,) = cache.iterdir()
    entry.write_bytes(entry.read_bytes()[:-9])
    assert run_script(2) == ["42", "True"]
    assert run_script(3) == ["43", "True"]
    assert run_script(3, script / "not a directory") == ["43", "True"]


def test_importing_compiles_nothing(tmp_path):
    code = "import sys, grove3d as g3; g3.Renderer(); print('numba' in sys.modules)"
    assert run_python("-c", code, GROVE3D_CACHE=str(tmp_path)) == ["False"]
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(not hasattr(os, "fork"), reason="requires os.fork")
def test_forked_child_renders_with_new_thread_pool():
    code = """if True:
        import os, grove3d as g3
        draw = lambda: g3.render(g3.box(), threads=3).color
        before = draw()
        if not (child := os.fork()):
            os._exit(int((draw() != before).any()))
        print(os.waitpid(child, 0)[1])
    """
    assert run_python("-c", code) == ["0"]
