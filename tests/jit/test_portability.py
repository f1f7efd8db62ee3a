"""All kernels cross-compile for other CPUs and operating systems, and reference only symbols that exist there."""

import os
import platform
import shutil
import subprocess
import sys

import pytest
from support import cross_compile

LIBC_SYMBOLS = {"memset", "memcpy", "memmove", "floor", "floorf", "rint", "rintf"}
"""LLVM's engine resolves symbols in all libraries of the process, and every Python links the C library."""
SYSTEM_SYMBOLS = {"linux": set(), "windows": {"__chkstk"}, "apple": {"bzero", "__bzero"}}
"""Additional symbols that ntdll and libSystem export."""


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("llvm-nm"), reason="llvm-nm is needed to list an object's symbols")
@pytest.mark.skipif(
    platform.machine().lower() not in ("x86_64", "amd64"), reason="tracing the shaders runs x86-64 code"
)
@pytest.mark.parametrize("cpu", ["x86-64", "x86-64-v3"])
def test_all_kernels_cross_compile(tmp_path, cpu):
    subprocess.run(
        [sys.executable, cross_compile.__file__, tmp_path], env=os.environ | {"GROVE3D_CPU": cpu}, check=True
    )
    for triple in [*cross_compile.X86_TRIPLES, *(cross_compile.ARM_CPUS_BY_TRIPLE if cpu == "x86-64" else ())]:
        files = list(tmp_path.glob(f"{triple}.*.o"))
        assert {"shading", "draw_tiles", "cull_items", "_locate_properties"} <= {
            file.name.split(".")[1] for file in files
        }
        nm_output = subprocess.run(["llvm-nm", "-u", "-j", *files], capture_output=True, text=True, check=True).stdout
        prefix = "_" * ("apple" in triple)
        undefined_symbols = {
            line.removeprefix(prefix) for line in nm_output.splitlines() if line and not line.endswith(":")
        }
        (system,) = (name for name in SYSTEM_SYMBOLS if name in triple)
        assert undefined_symbols <= LIBC_SYMBOLS | SYSTEM_SYMBOLS[system], triple
