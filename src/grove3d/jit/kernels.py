"""The decorators that mark Python functions for JIT compilation."""

import ctypes
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from grove3d.core.fork_safe_locks import cached_property
from grove3d.jit.records import MemoryLayout, get_address, get_pointee_dtype, parse_layout, to_ctype

F = TypeVar("F", bound=Callable[..., Any])

HELPERS: dict[Callable[..., Any], bool] = {}
"""Maps each function that kernels may call to whether it is inlined."""


def inline(function: F) -> F:
    """Make `function` callable from kernels. It is inlined into each caller and specialised for its argument types."""
    HELPERS[function] = True
    return function


def noinline(function: F) -> F:
    """Like `inline`, but callers share one copy of `function`. Use it for large or rarely executed code."""
    HELPERS[function] = False
    return function


class Kernel:
    """A function that is compiled on first use and runs without the GIL.

    Parameters are annotated as `int`, `float`, `Ptr[...]` (pass a contiguous array of that dtype) or a Record. Kernels
    do not allocate, raise or check bounds: the caller validates the arguments first.
    """

    def __init__(self, function: Callable[..., Any], constants: dict[str, int]) -> None:
        self.function = function
        self.constants = constants
        self.__doc__ = function.__doc__
        self._variants: dict[tuple[tuple[str, int], ...], Kernel] = {}

    def specialize(self, **constants: int) -> "Kernel":
        """Return a variant with the integer parameters in `constants` fixed at compile time, for constant folding."""
        key = tuple(constants.items())
        return self._variants.get(key) or self._variants.setdefault(key, Kernel(self.function, constants))

    @cached_property
    def parameter_layouts(self) -> dict[str, MemoryLayout]:
        annotations = inspect.get_annotations(self.function, eval_str=True)
        return {name: parse_layout(annotation) for name, annotation in annotations.items() if name != "return"}

    @cached_property
    def result_layout(self) -> MemoryLayout | None:
        annotation = inspect.get_annotations(self.function, eval_str=True)["return"]
        return None if annotation is None else parse_layout(annotation)

    @cached_property
    def address(self) -> int:
        """The address of the machine code, for `simd.call_indirect`. The first access compiles or loads it."""
        from grove3d.jit import cache_key, codegen

        def build_module() -> Any:
            from grove3d.jit.numba_frontend import compiler

            return compiler.build_kernel_module(self)

        return codegen.load_function(self.function.__name__, cache_key.compute_cache_key(self), build_module)

    @cached_property
    def _entry_point(self) -> tuple[Callable[..., Any], list[Any]]:
        """The ctypes function, and for each argument its pointee dtype, or None if it is not a pointer."""
        layouts = [layout for name, layout in self.parameter_layouts.items() if name not in self.constants]
        prototype = ctypes.CFUNCTYPE(
            to_ctype(self.result_layout) if self.result_layout else None, *map(to_ctype, layouts)
        )
        return prototype(self.address), [get_pointee_dtype(layout) for layout in layouts]

    def __call__(self, *arguments: Any) -> Any:
        c_function, dtypes = self._entry_point
        pairs = zip(arguments, dtypes, strict=True)
        return c_function(*[value if dtype is None else get_address(value, dtype) for value, dtype in pairs])


def kernel(function: Callable[..., Any]) -> Kernel:
    """Decorate `function` as a `Kernel`."""
    return Kernel(function, {})
