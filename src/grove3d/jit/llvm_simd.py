"""Emits LLVM IR for SIMD arithmetic and cross-lane operations, shared by kernels and shading programs.

Every operation has a portable form. AVX-512 or AVX2 intrinsics replace it where they are shorter, mainly for cross-lane
moves. `b` is always the `llvmlite.ir.IRBuilder`.
"""

from typing import Any, TypeAlias

from llvmlite import ir

from grove3d.jit.codegen import has_feature
from grove3d.jit.records import LANES

BIT, BYTE, SHORT, INT, LONG = (ir.IntType(width) for width in (1, 8, 16, 32, 64))
FLOAT, DOUBLE = ir.FloatType(), ir.DoubleType()
ELEMENT_TYPES = {"u1": BYTE, "u2": SHORT, "i4": INT, "i8": LONG, "f4": FLOAT, "f8": DOUBLE}
ADDRESS = BYTE.as_pointer()
MASKS, INTS, FLOATS = (ir.VectorType(element_type, LANES) for element_type in (BIT, INT, FLOAT))
SHORTS = ir.VectorType(SHORT, 2 * LANES)
HALF_LANES = LANES // 2
HALF_INTS = ir.VectorType(INT, HALF_LANES)
Value: TypeAlias = Any
Builder: TypeAlias = Any


def get_element_type(llvm_type: Any) -> Any:
    return llvm_type.element if isinstance(llvm_type, ir.VectorType) else llvm_type


def is_float(value: Value) -> bool:
    return get_element_type(value.type) in (FLOAT, DOUBLE)


def get_intrinsic_suffix(llvm_type: Any) -> str:
    """Return the mangled name of `llvm_type` in an overloaded intrinsic, such as "v16f32"."""
    count = f"v{llvm_type.count}" if isinstance(llvm_type, ir.VectorType) else ""
    return f"{count}{get_element_type(llvm_type).intrinsic_name}"


def call_intrinsic(b: Builder, name: str, result_type: Any, *arguments: Value) -> Value:
    signature = ir.FunctionType(result_type, [argument.type for argument in arguments])
    return b.call(b.module.globals.get(name) or ir.Function(b.module, signature, name), arguments)


def call_overloaded_intrinsic(b: Builder, name: str, *arguments: Value) -> Value:
    """Call the intrinsic `llvm.<name>`, whose result has the type of its first argument."""
    return call_intrinsic(b, f"llvm.{name}.{get_intrinsic_suffix(arguments[0].type)}", arguments[0].type, *arguments)


def make_splat_constant(llvm_type: Any, value: float) -> Value:
    return ir.Constant(llvm_type, [value] * llvm_type.count)


def shuffle(b: Builder, first: Value, second: Value, order: Any) -> Value:
    order = list(order)
    return b.shuffle_vector(first, second, ir.Constant(ir.VectorType(INT, len(order)), order))


def broadcast(b: Builder, scalar: Value, count: int = LANES) -> Value:
    single = b.insert_element(ir.Constant(ir.VectorType(scalar.type, count), ir.Undefined), scalar, INT(0))
    return b.shuffle_vector(single, single, ir.Constant(ir.VectorType(INT, count), None))


_ARITHMETIC = {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}
_BITWISE = {"and": "and_", "or": "or_", "xor": "xor", "lshift": "shl", "rshift": "ashr"}
COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
OPERATORS = [*_ARITHMETIC, *_BITWISE, *COMPARISONS]


def emit_binary(b: Builder, operation: str, x: Value, y: Value) -> Value:
    """Emit `operation` on `x` and `y`. It is one of OPERATORS, "minimum" or "maximum"."""
    if operation in ("minimum", "maximum"):
        return b.select(emit_binary(b, "lt" if operation == "minimum" else "gt", x, y), x, y)
    if operation in COMPARISONS:
        return (b.fcmp_ordered if is_float(x) else b.icmp_signed)(COMPARISONS[operation], x, y)
    if is_float(x):
        return getattr(b, _ARITHMETIC[operation])(x, y, flags=["contract"])
    return getattr(b, _BITWISE.get(operation, operation))(x, y)


def emit_absolute(b: Builder, x: Value) -> Value:
    return call_overloaded_intrinsic(b, "fabs", x) if is_float(x) else call_overloaded_intrinsic(b, "abs", x, BIT(0))


def round_to_ints(b: Builder, x: Value) -> Value:
    if has_feature("avx512f"):
        name, passthrough = "llvm.x86.avx512.mask.cvtps2dq.512", make_splat_constant(INTS, 0)
        all_lanes, current_rounding_mode = SHORT(-1), INT(4)
        return call_intrinsic(b, name, INTS, x, passthrough, all_lanes, current_rounding_mode)
    if has_feature("avx2"):
        halves = [call_intrinsic(b, "llvm.x86.avx.cvt.ps2dq.256", HALF_INTS, half) for half in split_halves(b, x)]
        return concatenate_halves(b, halves)
    clamped = emit_binary(b, "maximum", x, make_splat_constant(FLOATS, -(2.0**30)))
    clamped = emit_binary(b, "minimum", clamped, make_splat_constant(FLOATS, 2.0**30))
    return b.fptosi(call_overloaded_intrinsic(b, "rint", clamped), INTS)


def get_element_size(llvm_type: Any) -> int:
    """Return the size in bytes of the scalar `llvm_type`, or of one element if it is a vector type."""
    element_type = get_element_type(llvm_type)
    return {FLOAT: 4, DOUBLE: 8, ADDRESS: 8}.get(element_type) or element_type.width // 8


def permute(b: Builder, values: Value, index: Value) -> Value:
    element_type = values.type.element
    if get_element_size(element_type) == 4 and has_feature("avx512f"):
        permuted = call_intrinsic(b, "llvm.x86.avx512.permvar.si.512", INTS, b.bitcast(values, INTS), index)
        return b.bitcast(permuted, values.type)
    result = ir.Constant(values.type, ir.Undefined)
    for lane in range(LANES):
        result = b.insert_element(result, b.extract_element(values, b.extract_element(index, INT(lane))), INT(lane))
    return result


def split_halves(b: Builder, values: Value) -> list[Value]:
    """Split the 256-bit or 512-bit vector `values` into 256-bit vectors."""
    size = 32 // get_element_size(values.type)
    return [shuffle(b, values, values, range(start, start + size)) for start in range(0, values.type.count, size)]


def concatenate_halves(b: Builder, halves: list[Value]) -> Value:
    return shuffle(b, halves[0], halves[1], range(2 * halves[0].type.count)) if halves[1:] else halves[0]


def to_bitmask(b: Builder, mask: Value) -> Value:
    return b.zext(b.bitcast(mask, ir.IntType(mask.type.count)), LONG)


def split_bytes(b: Builder, pixels: Value) -> tuple[Value, Value]:
    """Return the even and the odd bytes of the packed `pixels`, each zero-extended to 16 bits."""
    shorts = b.bitcast(pixels, SHORTS)
    return b.and_(shorts, make_splat_constant(SHORTS, 255)), b.lshr(shorts, make_splat_constant(SHORTS, 8))


def duplicate_u16(b: Builder, weight: Value) -> Value:
    """Copy the low 16 bits of each lane of `weight` into the lane's high 16 bits, which must be zero."""
    return b.bitcast(b.or_(weight, b.shl(weight, make_splat_constant(INTS, 16))), SHORTS)


def multiply_high_u16(b: Builder, x: Value, y: Value) -> Value:
    """Return the high 16 bits of the products of the unsigned 16-bit lanes of `x` and `y` (x86's pmulhuw)."""
    if has_feature("avx512bw"):
        return call_intrinsic(b, "llvm.x86.avx512.pmulhu.w.512", SHORTS, x, y)
    if has_feature("avx2"):
        pairs = zip(split_halves(b, x), split_halves(b, y), strict=True)
        halves = [call_intrinsic(b, "llvm.x86.avx2.pmulhu.w", first.type, first, second) for first, second in pairs]
        return concatenate_halves(b, halves)
    wide_type = ir.VectorType(INT, x.type.count)
    products = b.mul(b.zext(x, wide_type), b.zext(y, wide_type))
    return b.trunc(b.lshr(products, make_splat_constant(wide_type, 16)), x.type)


def mix_bytes(b: Builder, x: Value, y: Value, weight: Value) -> Value:
    y_weight = duplicate_u16(b, weight)
    x_weight = b.xor(y_weight, make_splat_constant(SHORTS, 255))
    halves = []
    for x_bytes, y_bytes in zip(split_bytes(b, x), split_bytes(b, y), strict=True):
        total = b.add(b.add(b.mul(x_bytes, x_weight), b.mul(y_bytes, y_weight)), make_splat_constant(SHORTS, 128))
        halves.append(multiply_high_u16(b, total, make_splat_constant(SHORTS, 257)))  # exact rounded division by 255
    return b.bitcast(b.or_(halves[0], b.shl(halves[1], make_splat_constant(SHORTS, 8))), INTS)


def reduce_lanes(b: Builder, values: Value, operation: str) -> Value:
    """Reduce `values` to a scalar with a butterfly of shuffles. `operation` is "minimum" or "maximum"."""
    for step in (8, 4, 2, 1)[values.type.count < LANES :]:
        swapped = shuffle(b, values, values, [lane ^ step for lane in range(values.type.count)])
        values = emit_binary(b, operation, values, swapped)
    return b.extract_element(values, INT(0))
