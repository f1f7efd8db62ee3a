"""The 16-lane SIMD types and the intrinsics of the kernel language.

These are declarations only: `numba_frontend/lowering.py` emits the code of each, and none can be called from plain
Python. A scalar operand is broadcast to all lanes. Vectors of different element types need an explicit conversion.
"""

from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar, overload

from grove3d.jit.records import LANES, Ptr, Record

__all__ = ["LANES"]


class Mask:
    """Sixteen booleans, one for each lane."""

    if TYPE_CHECKING:

        def __and__(self, other: "Mask") -> "Mask": ...
        def __or__(self, other: "Mask") -> "Mask": ...
        def __invert__(self) -> "Mask": ...


class _NumericVector:
    code: ClassVar[str]

    if TYPE_CHECKING:

        def __add__(self, other: Self | float) -> Self: ...
        def __radd__(self, other: float) -> Self: ...
        def __sub__(self, other: Self | float) -> Self: ...
        def __rsub__(self, other: float) -> Self: ...
        def __mul__(self, other: Self | float) -> Self: ...
        def __rmul__(self, other: float) -> Self: ...
        def __truediv__(self, other: Self | float) -> Self: ...
        def __rtruediv__(self, other: float) -> Self: ...
        def __neg__(self) -> Self: ...
        def __lt__(self, other: Self | float) -> Mask: ...
        def __le__(self, other: Self | float) -> Mask: ...
        def __gt__(self, other: Self | float) -> Mask: ...
        def __ge__(self, other: Self | float) -> Mask: ...
        def __eq__(self, other: Self | float) -> Mask: ...  # type: ignore[override]
        def __ne__(self, other: Self | float) -> Mask: ...  # type: ignore[override]


class Floats(_NumericVector):
    """Sixteen float32 values."""

    code = "f4"


class Doubles(_NumericVector):
    """Sixteen float64 values."""

    code = "f8"


class Ints(_NumericVector):
    """Sixteen int32 values. `>>` is an arithmetic shift."""

    code = "i4"

    if TYPE_CHECKING:

        def __and__(self, other: "Ints | int") -> "Ints": ...
        def __or__(self, other: "Ints | int") -> "Ints": ...
        def __xor__(self, other: "Ints | int") -> "Ints": ...
        def __lshift__(self, other: "Ints | int") -> "Ints": ...
        def __rshift__(self, other: "Ints | int") -> "Ints": ...
        def __invert__(self) -> "Ints": ...


V = TypeVar("V", Floats, Doubles, Ints)
N = TypeVar("N", Floats, Doubles, Ints, int, float)


def _make_kernel_only_error() -> TypeError:
    return TypeError("SIMD intrinsics can be called only from kernels, not from plain Python")


# Construction and conversion


def floats(value: float | Ints | Doubles) -> Floats:
    """Broadcast a scalar `value`, or convert a vector, to float32 lanes."""
    raise _make_kernel_only_error()


def doubles(value: float | Ints | Floats) -> Doubles:
    """Broadcast a scalar `value`, or convert a vector, to float64 lanes."""
    raise _make_kernel_only_error()


def ints(value: int | Floats | Doubles) -> Ints:
    """Broadcast a scalar `value`, or truncate a vector towards zero. `value` must fit in int32."""
    raise _make_kernel_only_error()


def round_to_ints(value: Floats) -> Ints:
    """Return `ints(rint(value))`, except that NaN and values outside int32 give a magnitude of at least 2**30."""
    raise _make_kernel_only_error()


def lane_index() -> Ints:
    """Return the vector (0, 1, ..., 15)."""
    raise _make_kernel_only_error()


@overload
def float_bits_to_int(value: Floats) -> Ints: ...
@overload
def float_bits_to_int(value: float) -> int: ...
def float_bits_to_int(value: Floats | float) -> Ints | int:
    """Reinterpret the bits of the float32 `value` as int32, like GLSL's `floatBitsToInt`."""
    raise _make_kernel_only_error()


# Arithmetic on vectors or scalars


def minimum(a: N, b: N | float) -> N:
    """Return the smaller of `a` and `b`, or `b` if either is NaN."""
    raise _make_kernel_only_error()


def maximum(a: N, b: N | float) -> N:
    """Return the larger of `a` and `b`, or `b` if either is NaN."""
    raise _make_kernel_only_error()


def absolute(value: N) -> N:
    raise _make_kernel_only_error()


def floor(value: N) -> N:
    raise _make_kernel_only_error()


def rint(value: N) -> N:
    """Round `value` to the nearest integer, ties to even."""
    raise _make_kernel_only_error()


def sqrt(value: N) -> N:
    raise _make_kernel_only_error()


@overload
def where(mask: Mask, a: int, b: int) -> Ints: ...
@overload
def where(mask: Mask, a: float, b: float) -> Floats: ...  # type: ignore[overload-overlap]
@overload
def where(mask: Mask, a: V | float, b: V | float) -> V: ...
def where(mask: Mask, a: Any, b: Any) -> Any:
    raise _make_kernel_only_error()


def multiply_add(a: Floats, b: Floats | float, c: Floats | float) -> Floats:
    """Return `a * b + c` (`llvm.fmuladd`), with the same rounding in every kernel."""
    raise _make_kernel_only_error()


def mix_bytes(a: Ints, b: Ints, weight: Ints) -> Ints:
    """Interpolate each byte from `a` at a lane's `weight` of 0 to `b` at 255, rounding to nearest."""
    raise _make_kernel_only_error()


# Cross-lane operations and bitmasks


def extract_lane(values: V, index: int) -> Any:
    raise _make_kernel_only_error()


def permute(values: V, index: Ints) -> V:
    """Return the vector whose lane i is lane `index[i]` (0..15) of `values`."""
    raise _make_kernel_only_error()


def reduce_min(values: V) -> Any:
    raise _make_kernel_only_error()


def reduce_max(values: V) -> Any:
    raise _make_kernel_only_error()


def to_bitmask(mask: Mask) -> int:
    """Return an integer whose bit i is set where lane i of `mask` is true (x86's movemask)."""
    raise _make_kernel_only_error()


def from_bitmask(bitmask: int) -> Mask:
    """Return the mask whose lane i is true where bit i of `bitmask` is set."""
    raise _make_kernel_only_error()


def count_trailing_zeros(bitmask: int) -> int:
    """Return the index of the lowest set bit of `bitmask`, which must not be zero."""
    raise _make_kernel_only_error()


def clear_lowest_bit(bitmask: int) -> int:
    raise _make_kernel_only_error()


def count_bits(bitmask: int) -> int:
    raise _make_kernel_only_error()


# Memory


def load(pointer: Ptr[Any], start: int) -> Any:
    """Load `pointer[start : start + 16]`. 8-bit and 16-bit elements are zero-extended to Ints."""
    raise _make_kernel_only_error()


def store(pointer: Ptr[Any], start: int, values: V) -> None:
    raise _make_kernel_only_error()


def store_masked(pointer: Ptr[Any], start: int, values: V, mask: Mask) -> None:
    """Like `store`, but do not access memory for lanes where `mask` is false."""
    raise _make_kernel_only_error()


def store_block_row(pointer: Ptr[Any], start: int, values: V, row: int) -> None:
    """Store lanes `4 * row` to `4 * row + 3` of `values`, one row of a 4x4 block, at `pointer[start]`."""
    raise _make_kernel_only_error()


def gather(pointer: Ptr[Any], index: Ints) -> Any:
    raise _make_kernel_only_error()


def lookup(table: Ptr[Any], index: Ints) -> Any:
    """Gather `table[index & 63]` from exactly 64 entries of 32 bits. AVX-512 does this with register permutes."""
    raise _make_kernel_only_error()


def compress(pointer: Ptr[Any], start: int, values: V, mask: Mask) -> None:
    """Store the `mask` lanes of `values` contiguously at `pointer[start]`. May overwrite all 16 elements."""
    raise _make_kernel_only_error()


def expand(pointer: Ptr[Any], start: int, mask: Mask) -> Any:
    """Load contiguous elements into the `mask` lanes; the inverse of `compress`.

    It reads all 16 elements from `pointer[start]`. The other lanes are undefined.
    """
    raise _make_kernel_only_error()


def set_lane(pointer: Ptr[Floats], index: int, value: float) -> None:
    """Write `value` to lane `index` of `pointer[0]`."""
    raise _make_kernel_only_error()


def copy_record(target: Record, source: Record) -> None:
    """Copy all fields of `source` to `target`. They have the same type and may be the same record."""
    raise _make_kernel_only_error()


def prefetch(pointer: Ptr[Any] | Record) -> None:
    """Prefetch the cache line at `pointer`, which need not be valid."""
    raise _make_kernel_only_error()


def is_not_null(pointer: Ptr[Any] | Record) -> bool:
    """Return whether `pointer`, a pointer or record reference, is not null."""
    raise _make_kernel_only_error()


def fetch_and_increment(counter: Ptr[Any]) -> int:
    """Atomically increment `counter[0]` and return its previous value."""
    raise _make_kernel_only_error()


def call_indirect(address: int, *arguments: Ptr[Any] | Record | int) -> None:
    """Call the separately compiled kernel or shading program at `address` with `arguments`."""
    raise _make_kernel_only_error()
