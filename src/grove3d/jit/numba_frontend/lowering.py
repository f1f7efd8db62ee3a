"""Numba typing rules and LLVM lowering for the operators and intrinsics that `jit/simd.py` declares."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from llvmlite import ir
from numba.core import types

from grove3d.jit import bounds_checks, llvm_memory, llvm_simd, simd
from grove3d.jit.llvm_simd import BIT, INT, LONG, SHORT, Value
from grove3d.jit.numba_frontend.types import (
    DOUBLES,
    FLOATS,
    INTS,
    MASK,
    SIMD_TYPES,
    SimdType,
    cast_value,
    emit_element_address,
    register_intrinsic,
)
from grove3d.jit.records import LANES


@dataclass
class CallSite:
    """One call being lowered: Numba's target context, the IR builder `b`, the signature and the LLVM arguments."""

    context: Any
    b: Any
    signature: Any
    arguments: list[Value]

    @property
    def result_type(self) -> Any:
        return self.signature.return_type

    @property
    def element_type(self) -> Any:
        """The LLVM type of the elements that the first argument points at."""
        return llvm_simd.ELEMENT_TYPES[self.signature.args[0].target.code]

    def cast_argument(self, index: int, numba_type: Any) -> Value:
        """Return argument `index` cast to `numba_type`, broadcast if that is a vector type."""
        return cast_value(self.context, self.b, self.arguments[index], self.signature.args[index], numba_type)

    def emit_element_address(self) -> Value:
        """Emit the address of `pointer[start]`, where these are the first two arguments."""
        return emit_element_address(self.context, self.b, self.signature, *self.arguments[:2])

    def cast_stored_value(self) -> Value:
        """Return the third argument, cast to a vector of the first argument's element type."""
        return self.cast_argument(2, _infer_pointee_type(*self.signature.args))


EmitFunction = Callable[..., Value]


def register_lowering(
    function: Any, result_type: Any, *patterns: tuple[Any, ...]
) -> Callable[[EmitFunction], EmitFunction]:
    """Return a decorator that registers an emitter for `function`. The emitter receives the CallSite and the arguments.

    `result_type` is a Numba type, or a typing rule as for `register_intrinsic`.
    """

    def register(emit: EmitFunction) -> EmitFunction:
        def lower(context: Any, b: Any, signature: Any, arguments: list[Value]) -> Value:
            value = emit(CallSite(context, b, signature, arguments), *arguments)
            return context.get_dummy_value() if signature.return_type == types.none else value

        typing_rule = (lambda *_: result_type) if isinstance(result_type, types.Type) else result_type
        register_intrinsic(function, typing_rule, lower, *patterns)
        return emit

    return register


def _infer_common_vector_type(*numba_types: Any) -> Any:
    """Return the only vector type in `numba_types`. Return None if there are several, or Ints and a float scalar."""
    vector_types = {numba_type for numba_type in numba_types if isinstance(numba_type, SimdType)}
    has_float_scalar = any(isinstance(numba_type, types.Float) for numba_type in numba_types)
    if len(vector_types) != 1 or (vector_types == {INTS} and has_float_scalar):
        return None
    return vector_types.pop()


def _infer_common_type(*numba_types: Any) -> Any:
    """Return the common vector type of `numba_types`, or for scalars the widest float type, or int64."""
    if any(isinstance(numba_type, SimdType) for numba_type in numba_types):
        return _infer_common_vector_type(*numba_types)
    return max((numba_type for numba_type in numba_types if isinstance(numba_type, types.Float)), default=types.int64)


def _infer_first_type(numba_type: Any, *_: Any) -> Any:
    return numba_type


def _infer_pointee_type(pointer: Any, *_: Any) -> Any:
    return SIMD_TYPES[pointer.target.code]


def _infer_element_type(numba_type: Any, *_: Any) -> Any:
    return types.int64 if numba_type == INTS else numba_type.scalar


def _infer_comparison_type(*numba_types: Any) -> Any:
    return _infer_common_vector_type(*numba_types) and MASK


def _register_binary_operation(function: Any, name: str, typing_rule: Callable[..., Any], *patterns: Any) -> None:
    @register_lowering(function, typing_rule, *patterns)
    def emit(site: CallSite, *_: Value) -> Value:
        numba_type = _infer_common_type(*site.signature.args)
        return llvm_simd.emit_binary(site.b, name, site.cast_argument(0, numba_type), site.cast_argument(1, numba_type))


_OPERAND_PATTERNS = (SimdType, SimdType), (SimdType, types.Number), (types.Number, SimdType)
for _name in llvm_simd.OPERATORS:
    if _name in llvm_simd.COMPARISONS:
        _register_binary_operation(getattr(operator, _name), _name, _infer_comparison_type, *_OPERAND_PATTERNS)
    else:
        for _operator in (getattr(operator, f"__{_name}__"), getattr(operator, f"__i{_name}__")):
            _register_binary_operation(_operator, _name, _infer_common_vector_type, *_OPERAND_PATTERNS)
_register_binary_operation(simd.minimum, "minimum", _infer_common_type)
_register_binary_operation(simd.maximum, "maximum", _infer_common_type)

register_lowering(operator.invert, _infer_common_vector_type, (SimdType,))(lambda site, x: site.b.not_(x))
register_lowering(simd.absolute, _infer_first_type)(lambda site, x: llvm_simd.emit_absolute(site.b, x))
register_lowering(simd.round_to_ints, INTS)(lambda site, x: llvm_simd.round_to_ints(site.b, x))
register_lowering(simd.mix_bytes, INTS)(lambda site, *pixels: llvm_simd.mix_bytes(site.b, *pixels))
register_lowering(simd.lane_index, INTS)(lambda site: ir.Constant(llvm_simd.INTS, list(range(LANES))))
register_lowering(simd.permute, _infer_first_type)(lambda site, values, index: llvm_simd.permute(site.b, values, index))
register_lowering(simd.to_bitmask, types.int64)(lambda site, mask: llvm_simd.to_bitmask(site.b, mask))
register_lowering(simd.from_bitmask, MASK)(lambda site, x: site.b.bitcast(site.b.trunc(x, SHORT), llvm_simd.MASKS))
register_lowering(simd.count_trailing_zeros, types.int64)(lambda site, x: site.b.cttz(x, BIT(1)))
register_lowering(simd.clear_lowest_bit, types.int64)(lambda site, x: site.b.and_(x, site.b.sub(x, LONG(1))))
register_lowering(simd.count_bits, types.int64)(lambda site, x: site.b.ctpop(x))
register_lowering(simd.is_not_null, types.boolean)(lambda site, x: site.b.icmp_unsigned("!=", x, x.type(None)))


def _register_unary_intrinsic(function: Any, name: str) -> None:
    register_lowering(function, _infer_first_type)(lambda site, x: llvm_simd.call_overloaded_intrinsic(site.b, name, x))


_register_unary_intrinsic(simd.floor, "floor")
_register_unary_intrinsic(simd.rint, "rint")
_register_unary_intrinsic(simd.sqrt, "sqrt")


@register_lowering(operator.neg, _infer_common_vector_type, (SimdType,))
def _lower_negation(site: CallSite, value: Value) -> Value:
    return site.b.fneg(value) if llvm_simd.is_float(value) else site.b.neg(value)


@register_lowering(simd.multiply_add, FLOATS)
def _lower_multiply_add(site: CallSite, *_: Value) -> Value:
    operands = [site.cast_argument(index, FLOATS) for index in range(3)]
    return llvm_simd.call_overloaded_intrinsic(site.b, "fmuladd", *operands)


@register_lowering(int, types.int64)
@register_lowering(float, types.float64, (types.Number,), (types.Boolean,))
@register_lowering(simd.floats, FLOATS)
@register_lowering(simd.doubles, DOUBLES)
@register_lowering(simd.ints, INTS)
def _lower_conversion(site: CallSite, value: Value) -> Value:
    source, target = site.signature.args[0], site.result_type
    if not isinstance(source, SimdType) or source == target:
        return site.cast_argument(0, target)
    if INTS in (source, target):
        return (site.b.sitofp if source == INTS else site.b.fptosi)(value, target.llvm)
    return (site.b.fpext if target == DOUBLES else site.b.fptrunc)(value, target.llvm)


@register_lowering(simd.float_bits_to_int, lambda numba_type: INTS if numba_type == FLOATS else types.int64)
def _lower_float_bits_to_int(site: CallSite, value: Value) -> Value:
    if site.result_type == INTS:
        return site.b.bitcast(value, llvm_simd.INTS)
    return site.b.sext(site.b.bitcast(site.cast_argument(0, types.float32), INT), LONG)


def _infer_where_type(mask: Any, *numba_types: Any) -> Any:
    """Return the result type of `where`. Two scalar operands are broadcast to Ints or Floats."""
    numba_type = _infer_common_type(*numba_types)
    if numba_type is None or isinstance(numba_type, SimdType):
        return numba_type
    return INTS if numba_type == types.int64 else FLOATS


@register_lowering(simd.where, _infer_where_type)
def _lower_where(site: CallSite, mask: Value, *_: Value) -> Value:
    return site.b.select(mask, site.cast_argument(1, site.result_type), site.cast_argument(2, site.result_type))


def _extend_scalar(site: CallSite, scalar: Value) -> Value:
    """Sign-extend an integer `scalar` to int64. Floats are returned unchanged."""
    return scalar if llvm_simd.is_float(scalar) else site.b.sext(scalar, LONG)


@register_lowering(simd.extract_lane, _infer_element_type)
def _lower_extract_lane(site: CallSite, values: Value, index: Value) -> Value:
    return _extend_scalar(site, site.b.extract_element(values, index))


@register_lowering(simd.reduce_min, _infer_element_type)
def _lower_reduce_min(site: CallSite, values: Value) -> Value:
    return _extend_scalar(site, llvm_simd.reduce_lanes(site.b, values, "minimum"))


@register_lowering(simd.reduce_max, _infer_element_type)
def _lower_reduce_max(site: CallSite, values: Value) -> Value:
    return _extend_scalar(site, llvm_simd.reduce_lanes(site.b, values, "maximum"))


def _zero_extend_lanes(site: CallSite, values: Value) -> Value:
    """Zero-extend the 8-bit or 16-bit lanes of `values` to the result type. Wider lanes are returned unchanged."""
    return values if values.type == site.result_type.llvm else site.b.zext(values, site.result_type.llvm)


@register_lowering(simd.load, _infer_pointee_type)
def _lower_load(site: CallSite, *_: Value) -> Value:
    vector_type = ir.VectorType(site.element_type, LANES)
    return _zero_extend_lanes(site, llvm_memory.load(site.b, site.emit_element_address(), vector_type))


@register_lowering(simd.gather, _infer_pointee_type)
def _lower_gather(site: CallSite, pointer: Value, index: Value) -> Value:
    stride = llvm_simd.get_element_size(site.element_type)
    return _zero_extend_lanes(site, llvm_memory.gather(site.b, pointer, index, site.element_type, stride))


@register_lowering(simd.lookup, _infer_pointee_type)
def _lower_lookup(site: CallSite, table: Value, index: Value) -> Value:
    return llvm_memory.lookup(site.b, table, index, site.result_type.llvm.element, 64)


@register_lowering(simd.store, types.none)
def _lower_store(site: CallSite, *_: Value) -> None:
    llvm_memory.store(site.b, site.emit_element_address(), site.cast_stored_value())


@register_lowering(simd.store_masked, types.none)
def _lower_store_masked(site: CallSite, *arguments: Value) -> None:
    b, values = site.b, site.cast_stored_value()
    if bounds_checks.ENABLED:  # check the range from the first active lane to the last
        bitmask, size = llvm_simd.to_bitmask(b, arguments[3]), llvm_simd.get_element_size(values.type)
        first, end = b.cttz(bitmask, BIT(0)), b.sub(LONG(64), b.ctlz(bitmask, BIT(0)))
        first_address = llvm_memory.emit_element_address(b, site.emit_element_address(), first, size)
        llvm_memory.emit_bounds_check(b, first_address, b.mul(b.sub(end, first), LONG(size)))
    name = f"llvm.masked.store.{llvm_simd.get_intrinsic_suffix(values.type)}.p0"
    llvm_simd.call_intrinsic(site.b, name, ir.VoidType(), values, site.emit_element_address(), INT(4), arguments[3])


@register_lowering(simd.store_block_row, types.none)
def _lower_store_block_row(site: CallSite, *arguments: Value) -> None:
    b, values = site.b, site.cast_stored_value()
    row_values = ir.Constant(ir.VectorType(values.type.element, 4), ir.Undefined)
    for lane in range(4):
        value = b.extract_element(values, b.add(b.mul(arguments[3], LONG(4)), LONG(lane)))
        row_values = b.insert_element(row_values, value, INT(lane))
    llvm_memory.store(b, site.emit_element_address(), row_values)


@register_lowering(simd.compress, types.none)
def _lower_compress(site: CallSite, *arguments: Value) -> None:
    llvm_memory.compress(site.b, site.emit_element_address(), site.cast_stored_value(), arguments[3])


@register_lowering(simd.expand, _infer_pointee_type)
def _lower_expand(site: CallSite, *arguments: Value) -> Value:
    return llvm_memory.expand(site.b, site.emit_element_address(), site.result_type.llvm, arguments[2])


@register_lowering(simd.set_lane, types.none)
def _lower_set_lane(site: CallSite, address: Value, index: Value, _: Value) -> None:
    lane_address = llvm_memory.emit_element_address(site.b, address, index, 4)
    llvm_memory.store(site.b, lane_address, site.cast_argument(2, types.float32))


@register_lowering(simd.copy_record, types.none)
def _lower_copy_record(site: CallSite, target: Value, source: Value) -> None:
    word_vector_type = ir.VectorType(INT, site.signature.args[0].record.dtype.itemsize // 4)
    llvm_memory.store(site.b, target, llvm_memory.load(site.b, source, word_vector_type))


@register_lowering(simd.prefetch, types.none)
def _lower_prefetch(site: CallSite, address: Value) -> None:
    read_access, max_locality, data_cache = INT(0), INT(3), INT(1)
    llvm_simd.call_intrinsic(site.b, "llvm.prefetch.p0", ir.VoidType(), address, read_access, max_locality, data_cache)


@register_lowering(simd.fetch_and_increment, types.int64)
def _lower_fetch_and_increment(site: CallSite, counter: Value) -> Value:
    llvm_memory.emit_bounds_check(site.b, counter, LONG)
    return site.b.atomic_rmw("add", site.b.bitcast(counter, LONG.as_pointer()), LONG(1), "monotonic")


@register_lowering(simd.call_indirect, types.none)
def _lower_call_indirect(site: CallSite, address: Value, *arguments: Value) -> None:
    signature = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
    site.b.call(site.b.inttoptr(address, signature.as_pointer()), arguments)
