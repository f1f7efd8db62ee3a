"""Every kernel compiles for the host CPU, including those that no other test calls."""

import re
from pathlib import Path

from support.cross_compile import iter_kernels

import grove3d as g3


def test_every_kernel_compiles():
    sources = [path.read_text("utf-8") for path in Path(g3.__file__).parent.rglob("*.py")]
    declared_names = [name for source in sources for name in re.findall(r"^@kernel\ndef (\w+)", source, re.MULTILINE)]
    compiled_names = [kernel.function.__name__ for kernel in dict.fromkeys(iter_kernels()) if kernel.address]
    assert declared_names
    assert sorted(compiled_names) == sorted(declared_names)
