"""The kernel compiler: Python functions over records, pointers and 16-lane SIMD values, compiled with Numba and LLVM.

Importing a kernel does not load the compiler. Its machine code is built on the first call and cached on disk, so later
processes do not import Numba at all. docs/kernels.md describes the language.
"""

from grove3d.jit.kernels import Kernel, inline, kernel, noinline
from grove3d.jit.records import Embedded, Ptr, Record, allocate_aligned, f32, f64, get_address, i32, i64, u8, u16

__all__ = [
    "Embedded",
    "Kernel",
    "Ptr",
    "Record",
    "allocate_aligned",
    "f32",
    "f64",
    "get_address",
    "i32",
    "i64",
    "inline",
    "kernel",
    "noinline",
    "u8",
    "u16",
]
