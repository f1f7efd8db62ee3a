"""Numba types for SIMD vectors, pointers and records, with the lowering of field access and indexing."""

import operator
from collections.abc import Callable
from functools import cache
from typing import Any

from llvmlite import ir
from numba.core import imputils, types
from numba.core.typing import templates
from numba.extending import models, register_model

from grove3d.jit import llvm_memory, llvm_simd
from grove3d.jit.records import LANES, MemoryLayout, PointerLayout, Record, ReferenceLayout, ScalarLayout, StructLayout

TYPING_RULES, LOWERINGS = templates.Registry(), imputils.Registry("grove3d")
"""Private registries, so that other users of Numba in the process are not affected."""

SCALAR_TYPES = {"u1": types.uint8, "u2": types.uint16, "i4": types.int32, "i8": types.int64}
SCALAR_TYPES |= {"f4": types.float32, "f8": types.float64}


class SimdType(types.Type):  # type: ignore[misc]
    def __init__(self, name: str, scalar: Any, element: Any) -> None:
        self.scalar, self.llvm = scalar, ir.VectorType(element, LANES)
        super().__init__(name)


class PointerType(types.Type):  # type: ignore[misc]
    llvm = llvm_simd.ADDRESS

    def __init__(self, target: MemoryLayout) -> None:
        self.target = target
        super().__init__(f"Ptr[{target}]")


class RecordType(types.Type):  # type: ignore[misc]
    llvm = llvm_simd.ADDRESS

    def __init__(self, record: type[Record]) -> None:
        self.record = record
        super().__init__(f"{record.__module__}.{record.__name__}")


class _DataModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, numba_type.llvm)


for _type_class in (SimdType, PointerType, RecordType):
    register_model(_type_class)(_DataModel)

MASK = SimdType("Mask", types.boolean, llvm_simd.BIT)
INTS = SimdType("Ints", types.int32, llvm_simd.INT)
FLOATS = SimdType("Floats", types.float32, llvm_simd.FLOAT)
DOUBLES = SimdType("Doubles", types.float64, llvm_simd.DOUBLE)
SIMD_TYPES = {"u1": INTS, "u2": INTS, "i4": INTS, "f4": FLOATS, "f8": DOUBLES}


@cache
def get_numba_type(layout: MemoryLayout) -> Any:
    """Return the Numba type of a value loaded from `layout`. Every scalar integer widens to int64."""
    if isinstance(layout, PointerLayout):
        return PointerType(layout.target)
    if isinstance(layout, StructLayout | ReferenceLayout):
        return RecordType(layout.record)
    if layout.lanes > 1:
        return SIMD_TYPES[layout.code]
    return SCALAR_TYPES[layout.code] if layout.code.startswith("f") else types.int64


def register_intrinsic(
    function: Any, typing_rule: Callable[..., Any], emit: Callable[..., Any], *patterns: tuple[Any, ...]
) -> None:
    """Register `function` with a typing rule and a direct lowering, which compiles much faster than a Numba overload.

    `typing_rule` maps argument types to the result type, or to None if `function` does not accept them.
    """

    def generic(self: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        argument_types = [types.unliteral(argument) for argument in arguments]
        result_type = None if keywords else typing_rule(*argument_types)
        return result_type and templates.signature(result_type, *argument_types)

    template = type("Rule", (templates.AbstractTemplate,), {"key": staticmethod(function), "generic": generic})
    TYPING_RULES.register_global(function, types.Function(template))
    for pattern in patterns or [(types.VarArg(types.Any),)]:
        LOWERINGS.lower(function, *pattern)(emit)


def cast_value(context: Any, b: Any, value: Any, source_type: Any, target_type: Any) -> Any:
    """Cast `value` from `source_type` to `target_type`, broadcasting a scalar if `target_type` is a SimdType."""
    if isinstance(target_type, SimdType) and source_type != target_type:
        return llvm_simd.broadcast(b, context.cast(b, value, source_type, target_type.scalar))
    return context.cast(b, value, source_type, target_type)


def _emit_load(context: Any, b: Any, address: Any, layout: MemoryLayout) -> Any:
    """Load the value of `layout` at `address`. Inline records and arrays evaluate to their address."""
    if isinstance(layout, StructLayout) or (isinstance(layout, PointerLayout) and layout.length):
        return address
    if isinstance(layout, ScalarLayout) and layout.lanes == 1:
        value = llvm_memory.load(b, address, llvm_simd.ELEMENT_TYPES[layout.code])
        return context.cast(b, value, SCALAR_TYPES[layout.code], get_numba_type(layout))
    return llvm_memory.load(b, address, get_numba_type(layout).llvm)


def _emit_store(context: Any, b: Any, address: Any, layout: MemoryLayout, value: Any, source_type: Any) -> Any:
    if isinstance(layout, ScalarLayout) and layout.lanes == 1:
        storage_type = SCALAR_TYPES[layout.code]
    else:
        storage_type = get_numba_type(layout)
    llvm_memory.store(b, address, cast_value(context, b, value, source_type, storage_type))
    return context.get_dummy_value()


def emit_element_address(context: Any, b: Any, signature: Any, pointer: Any, index: Any) -> Any:
    """Emit the address of `pointer[index]`, where these are the first two arguments of `signature`."""
    index = context.cast(b, index, signature.args[1], types.int64)
    return llvm_memory.emit_element_address(b, pointer, index, signature.args[0].target.dtype.itemsize)


class _RecordFieldTemplate(templates.AttributeTemplate):  # type: ignore[misc]
    key = RecordType

    def generic_resolve(self, numba_type: RecordType, name: str) -> Any:
        return get_numba_type(numba_type.record.fields[name]) if name in numba_type.record.fields else None


def _lower_getattr(context: Any, b: Any, numba_type: RecordType, address: Any, name: str) -> Any:
    address = llvm_memory.add_byte_offset(b, address, numba_type.record.offsets[name])
    return _emit_load(context, b, address, numba_type.record.fields[name])


def _lower_setattr(context: Any, b: Any, signature: Any, arguments: Any, name: str) -> Any:
    record = signature.args[0].record
    address = llvm_memory.add_byte_offset(b, arguments[0], record.offsets[name])
    return _emit_store(context, b, address, record.fields[name], arguments[1], signature.args[1])


def _lower_getitem(context: Any, b: Any, signature: Any, arguments: Any) -> Any:
    return _emit_load(context, b, emit_element_address(context, b, signature, *arguments), signature.args[0].target)


def _lower_setitem(context: Any, b: Any, signature: Any, arguments: Any) -> Any:
    address = emit_element_address(context, b, signature, *arguments[:2])
    return _emit_store(context, b, address, signature.args[0].target, arguments[2], signature.args[2])


def _make_pointer_typing_rule(get_result_type: Callable[[PointerType], Any]) -> Callable[..., Any]:
    """Return a typing rule that accepts (pointer, integer, ...) and gives `get_result_type(pointer)`."""

    def infer_type(pointer: Any, index: Any = None, *_: Any) -> Any:
        is_accepted = isinstance(pointer, PointerType) and isinstance(index, types.Integer)
        return get_result_type(pointer) if is_accepted else None

    return infer_type


TYPING_RULES.register_attr(_RecordFieldTemplate)
LOWERINGS.lower_getattr_generic(RecordType)(_lower_getattr)
LOWERINGS.lower_setattr_generic(RecordType)(_lower_setattr)
register_intrinsic(
    operator.getitem,
    _make_pointer_typing_rule(lambda pointer: get_numba_type(pointer.target)),
    _lower_getitem,
    (PointerType, types.Integer),
)
register_intrinsic(
    operator.setitem,
    _make_pointer_typing_rule(lambda _: types.none),
    _lower_setitem,
    (PointerType, types.Integer, types.Any),
)
register_intrinsic(
    operator.add,
    _make_pointer_typing_rule(lambda pointer: pointer),
    lambda context, b, signature, arguments: emit_element_address(context, b, signature, *arguments),
    (PointerType, types.Integer),
)
