"""The bounds checks that CI compiles into every kernel for one run of the property tests."""

import os
import subprocess
import sys

import pytest

PROGRAM = """
import sys
import numpy as np
from grove3d.jit import Ptr, f32, kernel
from grove3d.jit.simd import floats, gather, lane_index, load, reduce_max, store_masked

@kernel
def access_memory(values: Ptr[f32], access_kind: int, last_index: int) -> float:
    if access_kind == 0:
        return reduce_max(load(values, last_index - 15))
    if access_kind == 1:
        return reduce_max(gather(values, lane_index() * last_index >> 4 | last_index & 1))
    store_masked(values, last_index - 2, floats(1.0), lane_index() < 3)
    return values[0]

values = np.zeros(64, np.float32)[:20]
print(access_memory(values, int(sys.argv[1]), 19), flush=True)
access_memory(values, int(sys.argv[1]), 20 if sys.argv[1] != "1" else 22)
"""


@pytest.mark.parametrize("access_kind", range(3), ids=["load", "gather", "masked store"])
def test_bounds_check_allows_last_element_and_aborts_past_end(access_kind):
    environment = os.environ | {"GROVE3D_CHECK_BOUNDS": "1"}
    result = subprocess.run(
        [sys.executable, "-c", PROGRAM, str(access_kind)], env=environment, capture_output=True, text=True
    )
    assert result.stdout == "0.0\n"
    assert result.returncode != 0
    assert "out of bounds" in result.stderr
