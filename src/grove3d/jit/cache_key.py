"""The machine-code cache key of a kernel: a description of everything that Numba compiles into it.

Numba treats globals as compile-time constants, so the key includes their values. `codegen.py` adds the toolchain.
"""

import dis
import enum
from collections.abc import Callable, Iterator
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

import numpy as np

from grove3d.jit.kernels import HELPERS, Kernel
from grove3d.jit.records import MemoryLayout, PointerLayout, ScalarLayout, StructLayout


def compute_cache_key(kernel: Kernel) -> str:
    """Return the cache key of `kernel`. Raise TypeError if it reads a global that the key cannot describe."""
    seen: dict[object, int] = {}
    lines = [repr(kernel.constants), repr(kernel.result_layout), *_describe_function(kernel.function, seen)]
    for name, layout in kernel.parameter_layouts.items():
        lines += [name, *_describe_layout(layout, seen)]
    return "\n".join(lines)


def find_dependencies(function: Callable[..., Any]) -> dict[str, Any]:
    """Return the globals, module attributes and closure variables that `function` reads, by name."""
    code, namespace = function.__code__, function.__globals__
    # `co_names` also lists attribute names, so it gives a superset. Disassembly is exact, but would slow a warm start.
    dependencies = {name: namespace[name] for name in code.co_names if name in namespace}
    if not all(isinstance(value, FunctionType) or _describe_constant(value) for value in dependencies.values()):
        dependencies = dict(_iter_loaded_globals(function))
    cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
    return dependencies | {name: cell.cell_contents for name, cell in cells}


def _iter_loaded_globals(function: Callable[..., Any]) -> Iterator[tuple[str, Any]]:
    """Yield (dotted name, value) for each global that `function` loads, following attribute accesses on modules."""
    name, value = "", None
    for instruction in dis.get_instructions(function):
        if instruction.opname == "EXTENDED_ARG":
            continue
        if isinstance(value, ModuleType) and instruction.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            name, value = f"{name}.{instruction.argval}", getattr(value, instruction.argval)
            continue
        if name:
            yield name, value
        name, value = "", None
        if instruction.opname == "LOAD_GLOBAL" and instruction.argval in function.__globals__:
            name, value = instruction.argval, function.__globals__[instruction.argval]


def _describe_constant(value: Any) -> str | None:
    """Return a string that identifies `value` in every process, or None if its type is not supported."""
    if value is None or isinstance(value, int | float | np.number):
        return repr(value)
    if isinstance(value, tuple):
        return repr(value) if all(isinstance(item, int | float | np.number) for item in value) else None
    if isinstance(value, enum.EnumType):
        return repr(value.__members__)
    if isinstance(value, type) and issubclass(value, tuple):
        return repr(getattr(value, "_fields", ()))
    if isinstance(value, BuiltinFunctionType) or (
        isinstance(value, type) and issubclass(value, int | float | np.number)
    ):
        return f"{value.__module__}.{value.__name__}"
    return None


def _describe_function(function: Callable[..., Any], seen: dict[object, int]) -> Iterator[str]:
    """Yield cache-key lines for the bytecode of `function` and for its dependencies, transitively."""
    if function in seen:
        yield f"function {seen[function]}"
        return
    seen[function] = len(seen)
    code = function.__code__
    yield f"{function.__name__} {HELPERS.get(function)} {code.co_code.hex()} {code.co_consts} {code.co_names}"
    for name, value in find_dependencies(function).items():
        yield name
        if isinstance(value, FunctionType) and value in HELPERS:
            yield from _describe_function(value, seen)
        elif isinstance(value, FunctionType):  # an intrinsic, whose lowering is part of the toolchain digest
            yield f"{value.__module__}.{value.__name__}"
        elif description := _describe_constant(value):
            yield description
        else:
            raise TypeError(
                f"{function.__name__} reads the global {name} of type {type(value).__name__}, which the kernel cache "
                "key cannot describe; use a number or a tuple of numbers, or pass it as an argument"
            )


def _describe_layout(layout: MemoryLayout, seen: dict[object, int]) -> Iterator[str]:
    """Yield cache-key lines for `layout` and for the records that it references."""
    if isinstance(layout, ScalarLayout):
        yield repr(layout)
    elif isinstance(layout, PointerLayout):
        yield f"pointer {layout.length}"
        yield from _describe_layout(layout.target, seen)
    else:
        is_new = layout.record not in seen
        yield f"record {seen.setdefault(layout.record, len(seen))} {isinstance(layout, StructLayout)}"
        if is_new:
            for name, field in layout.record.fields.items():
                yield name
                yield from _describe_layout(field, seen)
            yield "end"
