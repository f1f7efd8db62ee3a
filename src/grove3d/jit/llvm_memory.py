"""Emits LLVM IR for memory accesses: loads, stores, gathers, table lookups, compress and expand.

`load` and `store` include the bounds check when it is enabled. `b` is always the `llvmlite.ir.IRBuilder`.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from llvmlite import ir

from grove3d.jit import bounds_checks
from grove3d.jit.codegen import has_feature
from grove3d.jit.llvm_simd import (
    BYTE,
    DOUBLE,
    FLOAT,
    HALF_INTS,
    HALF_LANES,
    INT,
    INTS,
    LONG,
    SHORT,
    Builder,
    Value,
    broadcast,
    call_intrinsic,
    call_overloaded_intrinsic,
    concatenate_halves,
    get_element_size,
    get_intrinsic_suffix,
    make_splat_constant,
    permute,
    shuffle,
    split_halves,
    to_bitmask,
)
from grove3d.jit.records import LANES


def add_byte_offset(b: Builder, address: Value, byte_count: Value | int) -> Value:
    """Emit `address + byte_count`."""
    return b.gep(address, [LONG(byte_count) if isinstance(byte_count, int) else byte_count], inbounds=True)


def emit_element_address(b: Builder, address: Value, index: Value, stride: int) -> Value:
    return add_byte_offset(b, address, b.mul(index, LONG(stride), flags=["nsw"]))


def emit_bounds_check(b: Builder, address: Value, size: Any) -> None:
    """Emit a check of `size` bytes at `address`, if bounds checks are enabled. `size` is a value or an LLVM type."""
    if not bounds_checks.ENABLED:
        return
    size = LONG(get_element_size(size) * getattr(size, "count", 1)) if isinstance(size, ir.Type) else size
    site = ir.GlobalVariable(b.module, ir.ArrayType(LONG, 3), b.module.get_unique_name("site"))
    site.initializer, site.linkage = ir.Constant(site.value_type, None), "internal"
    b.call(_get_bounds_check_function(b.module), [b.bitcast(site, LONG.as_pointer()), b.ptrtoint(address, LONG), size])


def _get_bounds_check_function(module: Any) -> Any:
    """Return the function of `module` that calls `bounds_checks` for an access outside its site's cached range."""
    if "check" not in module.globals:
        function = ir.Function(module, ir.FunctionType(ir.VoidType(), [LONG.as_pointer(), LONG, LONG]), "check")
        function.linkage = "linkonce_odr"
        function.attributes.add("noinline")
        b, (site, address, size) = ir.IRBuilder(function.append_basic_block()), function.args
        start, end, epoch = (b.load(b.gep(site, [LONG(field)])) for field in range(3))
        is_outside = b.or_(b.icmp_unsigned("<", address, start), b.icmp_unsigned(">", b.add(address, size), end))
        is_stale = b.icmp_unsigned("!=", epoch, b.load(ir.GlobalVariable(module, LONG, "grove3d_epoch")))
        with b.if_then(b.and_(b.or_(is_outside, is_stale), b.icmp_signed(">", size, LONG(0)))):
            call_intrinsic(b, "grove3d_validate_access", ir.VoidType(), site, address, size)
        b.ret_void()
    return module.globals["check"]


def load(b: Builder, address: Value, llvm_type: Any) -> Value:
    emit_bounds_check(b, address, llvm_type)
    return b.load(b.bitcast(address, llvm_type.as_pointer()), align=min(get_element_size(llvm_type), 4))


def store(b: Builder, address: Value, value: Value) -> None:
    emit_bounds_check(b, address, value.type)
    b.store(value, b.bitcast(address, value.type.as_pointer()), align=min(get_element_size(value.type), 4))


def gather(b: Builder, address: Value, index: Value, element_type: Any, stride: int) -> Value:
    """Load each lane from `address + index * stride` bytes.

    Scalar loads outperform current CPUs' gather instructions.
    """
    return gather_scalar_indices(b, address, extract_indices(b, index), element_type, stride)


def _load_elements(b: Builder, address: Value, indices: Iterable[Value], element_type: Any, stride: int) -> list[Value]:
    return [load(b, emit_element_address(b, address, index, stride), element_type) for index in indices]


def _build_vector(b: Builder, values: list[Value]) -> Value:
    result = ir.Constant(ir.VectorType(values[0].type, len(values)), ir.Undefined)
    for lane, value in enumerate(values):
        result = b.insert_element(result, value, INT(lane))
    return result


def gather_scalar_indices(
    b: Builder, address: Value, indices: Iterable[Value], element_type: Any, stride: int
) -> Value:
    return _build_vector(b, _load_elements(b, address, indices, element_type, stride))


def gather_pairs(b: Builder, address: Value, indices: Iterable[Value]) -> list[Value]:
    """Gather two vectors of int32: the elements at `indices` and at `indices + 1`.

    Each pair is one 64-bit load, arranged so that no shuffle crosses a 128-bit boundary.
    """
    pairs = _load_elements(b, address, indices, DOUBLE, 4)
    count = len(pairs)
    halves = ([pairs[lane] for lane in range(count) if lane & 2 == half] for half in (0, 2))
    low, high = (b.bitcast(_build_vector(b, half), ir.VectorType(FLOAT, count)) for half in halves)
    first_order = [(lane & ~3) + (lane & 1) * 2 + (lane >> 1 & 1) * count for lane in range(count)]
    second_order = [position + 1 for position in first_order]
    return [b.bitcast(shuffle(b, low, high, order), ir.VectorType(INT, count)) for order in (first_order, second_order)]


class _VolatileLoad(ir.Instruction):  # type: ignore[misc]
    """A volatile int32 load, which LLVM cannot eliminate. llvmlite's builder has no such instruction."""

    def __init__(self, b: Builder, address: Value) -> None:
        super().__init__(b.block, INT, "load", [address])
        b._insert(self)

    def descr(self, text: list[str]) -> None:
        (address,) = self.operands
        text.append(f"load volatile i32, {address.type} {address.get_reference()}, align 4\n")


def extract_indices(b: Builder, index: Value) -> Iterator[Value]:
    """Return the lanes of `index` as int64 scalars, through a stack slot: loads are cheaper than `extractelement`."""
    slot = _allocate_stack_slot(b, index.type)
    b.store(index, slot)
    return load_indices(b, slot, index.type.count)


def load_indices(b: Builder, address: Value, count: int) -> Iterator[Value]:
    """Lazily load `count` int32 values at `address` as int64.

    Emitting each load at its use limits register pressure.
    """
    pointer = b.bitcast(address, INT.as_pointer())
    return (b.sext(_VolatileLoad(b, b.gep(pointer, [INT(lane)])), LONG) for lane in range(count))


def _allocate_stack_slot(b: Builder, llvm_type: Any) -> Value:
    block = b.block
    b.position_at_start(b.function.entry_basic_block)
    slot = b.alloca(llvm_type)
    b.position_at_end(block)
    return slot


def _permute_half(b: Builder, values: Value, index: Value) -> Value:
    return call_intrinsic(b, "llvm.x86.avx2.permd", HALF_INTS, b.bitcast(values, HALF_INTS), index)


def _select_by_index_bits(b: Builder, candidates: list[Value], index: Value, bit: int) -> Value:
    """Select in each lane the element `index >> bit` of `candidates`, with a binary tree of selects."""
    while len(candidates) > 1:
        sign_bits = b.shl(index, make_splat_constant(index.type, 31 - bit))
        is_set = b.icmp_signed("<", sign_bits, make_splat_constant(index.type, 0))
        candidates = [b.select(is_set, high, low) for low, high in zip(candidates[::2], candidates[1::2], strict=True)]
        bit += 1
    return candidates[0]


def lookup(b: Builder, table: Value, index: Value, element_type: Any, entry_count: int) -> Value:
    """Emit `table[index % entry_count]` for a table of 16 or 64 values of 32 bits."""
    if has_feature("avx512f"):
        rows = [load(b, add_byte_offset(b, table, 4 * start), INTS) for start in range(0, entry_count, LANES)]
        name, pairs = "llvm.x86.avx512.vpermi2var.d.512", zip(rows[::2], rows[1::2], strict=False)
        candidates = [call_intrinsic(b, name, INTS, low, index, high) for low, high in pairs]
        result = _select_by_index_bits(b, candidates, index, 5) if candidates else permute(b, rows[0], index)
    elif has_feature("avx2"):
        starts = range(0, entry_count, HALF_LANES)
        rows = [load(b, add_byte_offset(b, table, 4 * start), HALF_INTS) for start in starts]
        candidates = [
            _select_by_index_bits(b, [_permute_half(b, row, half) for row in rows], half, 3)
            for half in split_halves(b, index)
        ]
        result = concatenate_halves(b, candidates)
    else:
        return gather(b, table, b.and_(index, make_splat_constant(index.type, entry_count - 1)), element_type, 4)
    return b.bitcast(result, ir.VectorType(element_type, index.type.count))


def _compute_prefix_counts(b: Builder, mask: Value) -> Value:
    """Return the exclusive prefix sum of `mask`: each lane's count of preceding true lanes."""
    lower_lane_bits = ir.Constant(INTS, [(1 << lane) - 1 for lane in range(LANES)])
    bitmasks = broadcast(b, b.trunc(to_bitmask(b, mask), INT))
    return call_overloaded_intrinsic(b, "ctpop", b.and_(bitmasks, lower_lane_bits))


def _branch_if_partial_mask(b: Builder, mask: Value) -> Any:
    return b.if_then(b.icmp_unsigned("!=", b.bitcast(mask, SHORT), SHORT(0xFFFF)))


def _lookup_half_permutations(b: Builder, address: Value, mask: Value, table_name: str) -> list[tuple[Value, Value]]:
    """Return (address of the packed values, permutation) for each half of `mask`, from a lookup table.

    `table_name` is "sources" for `compress` (each packed value's lane) or "ranks" for `expand` (each lane's packed
    index).
    """
    if table_name not in b.module.globals:
        table = bytearray()
        for bitmask in range(1 << HALF_LANES):
            sources = [lane for lane in range(HALF_LANES) if bitmask >> lane & 1]
            ranks = [(bitmask & (1 << lane) - 1).bit_count() for lane in range(HALF_LANES)]
            table += bytes(ranks if table_name == "ranks" else sources).ljust(HALF_LANES, b"\0")
        variable = ir.GlobalVariable(b.module, ir.ArrayType(BYTE, len(table)), table_name)
        variable.initializer, variable.global_constant = ir.Constant(variable.value_type, table), True
        variable.linkage, variable.unnamed_addr = "linkonce_odr", True
    low, high = b.and_(to_bitmask(b, mask), LONG(255)), b.lshr(to_bitmask(b, mask), LONG(HALF_LANES))
    rows = b.bitcast(b.module.globals[table_name], ir.VectorType(BYTE, HALF_LANES).as_pointer())
    permutations = (b.load(b.gep(rows, [half]), align=1) for half in (low, high))
    addresses = address, emit_element_address(b, address, b.ctpop(low), 4)
    return [
        (half_address, b.zext(permutation, HALF_INTS))
        for half_address, permutation in zip(addresses, permutations, strict=True)
    ]


def compress(b: Builder, address: Value, values: Value, mask: Value) -> None:
    llvm_type = values.type
    if has_feature("avx512f"):
        name = f"llvm.x86.avx512.mask.compress.{get_intrinsic_suffix(llvm_type)}"
        store(b, address, call_intrinsic(b, name, llvm_type, values, ir.Constant(llvm_type, None), mask))
        return
    if has_feature("avx2") and get_element_size(llvm_type) == 4:
        permutations = _lookup_half_permutations(b, address, mask, "sources")
        for half, (half_address, permutation) in zip(split_halves(b, values), permutations, strict=True):
            store(b, half_address, _permute_half(b, half, permutation))
        return
    store(b, address, values)
    with _branch_if_partial_mask(b, mask):
        for lane, rank in enumerate(extract_indices(b, _compute_prefix_counts(b, mask))):
            element_address = emit_element_address(b, address, rank, get_element_size(llvm_type))
            store(b, element_address, b.extract_element(values, INT(lane)))


def expand(b: Builder, address: Value, llvm_type: Any, mask: Value) -> Value:
    packed = load(b, address, llvm_type)
    if has_feature("avx512f"):
        name = f"llvm.x86.avx512.mask.expand.{get_intrinsic_suffix(llvm_type)}"
        return call_intrinsic(b, name, llvm_type, packed, ir.Constant(llvm_type, None), mask)
    if has_feature("avx2") and get_element_size(llvm_type) == 4:
        permutations = _lookup_half_permutations(b, address, mask, "ranks")
        low, high = (
            _permute_half(b, load(b, half_address, HALF_INTS), permutation)
            for half_address, permutation in permutations
        )
        return b.bitcast(shuffle(b, low, high, range(LANES)), llvm_type)
    result = _allocate_stack_slot(b, llvm_type)
    b.store(packed, result)
    with _branch_if_partial_mask(b, mask):
        ranks = _compute_prefix_counts(b, mask)
        b.store(gather(b, address, ranks, llvm_type.element, get_element_size(llvm_type)), result)
    return b.load(result)
