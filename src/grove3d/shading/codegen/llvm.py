"""Generates vectorised LLVM IR from a shader graph, with one vertex or pixel in each SIMD lane (SPMD on SIMD)."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from llvmlite import binding, ir

from grove3d.jit import llvm_memory, llvm_simd
from grove3d.jit.codegen import ENTRY_SYMBOL, get_shader_lane_count
from grove3d.jit.llvm_simd import INT, LONG, Value
from grove3d.shading.codegen.emitter import CodeEmitter
from grove3d.shading.ir.graph import Scalar, ValueKind

LANES = get_shader_lane_count()
INTS, SHORTS = ir.VectorType(INT, LANES), ir.VectorType(llvm_simd.SHORT, 2 * LANES)
_LLVM_TYPES = {
    ValueKind.FLOAT: ir.VectorType(llvm_simd.FLOAT, LANES),
    ValueKind.BOOL: ir.VectorType(llvm_simd.BIT, LANES),
    ValueKind.INT: INTS,
    ValueKind.ADDRESS: llvm_simd.ADDRESS,
}
_UNARY_INTRINSICS = {"floor": "floor", "nearest": "rint", "sqrt": "sqrt"}


def build_shader_module(roots: Sequence[Scalar]) -> Any:
    """Return an LLVM module whose entry point takes a record pointer and evaluates `roots` in order."""
    module = ir.Module()
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [llvm_simd.ADDRESS]), ENTRY_SYMBOL)
    emitter = _LlvmEmitter(ir.IRBuilder(function.append_basic_block()))
    emitter.emit(roots)
    emitter.b.ret_void()
    return binding.parse_assembly(str(module))


class _LlvmEmitter(CodeEmitter):
    def __init__(self, b: Any) -> None:
        super().__init__()
        self.b = b

    def _emit_scoped(self, roots: Iterable[Scalar]) -> list[Value]:
        outer_values = dict(self._values)
        results = self.emit(roots)
        self._values = outer_values
        return results

    def _emit_loop(self, token: object, count: Value, initial: list[Value], body: Sequence[Scalar]) -> list[Value]:
        b = self.b
        preheader, count = b.block, b.extract_element(count, INT(0))
        header, body_block, exit_block = (b.append_basic_block() for _ in range(3))
        b.branch(header)
        b.position_at_end(header)
        index, carried = b.phi(INT), [b.phi(value.type) for value in initial]
        b.cbranch(b.icmp_signed("<", index, count), body_block, exit_block)
        b.position_at_end(body_block)
        self._variables |= {
            (token, variable_index): value
            for variable_index, value in enumerate([llvm_simd.broadcast(b, index, LANES), *carried], -1)
        }
        results = [*self._emit_scoped(body), b.add(index, INT(1), flags=["nsw"])]
        for phi, initial_value, next_value in zip([*carried, index], [*initial, INT(0)], results, strict=True):
            phi.add_incoming(initial_value, preheader)
            phi.add_incoming(next_value, b.block)
        b.branch(header)
        b.position_at_end(exit_block)
        return carried

    def _emit_branch(
        self, node: Scalar, condition: Value, then: Sequence[Scalar], otherwise: Sequence[Scalar]
    ) -> list[Value]:
        b, branches = self.b, []
        with b.if_else(b.icmp_unsigned("!=", llvm_simd.to_bitmask(b, condition), LONG(0))) as blocks:
            for block, roots in zip(blocks, (then, otherwise), strict=True):
                with block:
                    branches.append((self._emit_scoped(roots), b.block))
        phis = [b.phi(value.type) for value in branches[0][0]]
        for values, block in branches:
            for phi, value in zip(phis, values, strict=True):
                phi.add_incoming(value, block)
        return phis

    def _emit_operation(self, node: Scalar, *args: Value) -> Value:
        b, op, llvm_type = self.b, node.op, _LLVM_TYPES.get(node.kind)
        if op in llvm_simd.OPERATORS or op in ("minimum", "maximum"):
            return llvm_simd.emit_binary(b, op, *args)
        if op in _UNARY_INTRINSICS:
            return llvm_simd.call_overloaded_intrinsic(b, _UNARY_INTRINSICS[op], *args)
        match op:
            case "constant":
                value = float(np.float32(node.data)) if node.kind == ValueKind.FLOAT else node.data
                return llvm_simd.make_splat_constant(llvm_type, value)
            case "extract":
                return args[0][node.data]
            case "of_primitive" | "next_phase":
                return args[0]
            case "after":
                return llvm_simd.make_splat_constant(llvm_type, 0)
            case "select":
                return b.select(*args)
            case "neg":
                return (b.fneg if node.kind == ValueKind.FLOAT else b.neg)(*args)
            case "not":
                return b.not_(*args)
            case "abs":
                return llvm_simd.emit_absolute(b, *args)
            case "convert":
                return (b.sitofp if node.kind == ValueKind.FLOAT else b.fptosi)(*args, llvm_type)
            case "bitcast":
                return b.bitcast(*args, llvm_type)
            case "first_lane":
                return llvm_simd.broadcast(b, b.extract_element(*args, INT(0)), LANES)
            case "reduce_max":
                return llvm_simd.broadcast(b, llvm_simd.reduce_lanes(b, args[0], "maximum"), LANES)
            case "multiply_high_u16":
                return b.bitcast(llvm_simd.multiply_high_u16(b, *(b.bitcast(arg, SHORTS) for arg in args)), llvm_type)
            case "shift_left_8_u16":
                return b.bitcast(b.shl(b.bitcast(*args, SHORTS), llvm_simd.make_splat_constant(SHORTS, 8)), llvm_type)
        return self._emit_memory_operation(node, *args)

    def _emit_scalar_indices(self, index: Scalar) -> Iterator[Value]:
        """Return the lanes of `index` as scalars, loaded directly from memory if `index` is itself a load."""
        while index.op == "next_phase":
            (index,) = index.args
        if index.op == "read_lanes":
            return llvm_memory.load_indices(self.b, self._values[id(index.args[0])], LANES)
        return llvm_memory.extract_indices(self.b, self._values[id(index)])

    def _emit_memory_operation(self, node: Scalar, address: Value = None, operand: Value = None) -> Value:
        b, llvm_type = self.b, _LLVM_TYPES.get(node.kind, INTS)
        match node.op:
            case "argument":
                return b.function.args[0]
            case "offset":
                return llvm_memory.add_byte_offset(b, address, node.data)
            case "index":
                index = b.sext(b.extract_element(operand, INT(0)), LONG)
                return llvm_memory.emit_element_address(b, address, index, node.data)
            case "read":
                value = llvm_memory.load(b, address, llvm_simd.get_element_type(llvm_type))
                return value if node.kind == ValueKind.ADDRESS else llvm_simd.broadcast(b, value, LANES)
            case "read_lanes":
                return llvm_memory.load(b, address, llvm_type)
            case "write":
                llvm_memory.store(b, address, operand)
                return llvm_simd.make_splat_constant(llvm_type, 0)
            case "lookup":
                return llvm_memory.lookup(b, address, operand, llvm_type.element, node.data)
            case "gather":
                indices = self._emit_scalar_indices(node.args[1])
                return llvm_memory.gather_scalar_indices(b, address, indices, llvm_type.element, 4)
            case "gather_pairs":
                return llvm_memory.gather_pairs(b, address, self._emit_scalar_indices(node.args[1]))
        raise NotImplementedError(node.op)
