"""Generates WGSL statements from a shader graph, for one vertex or fragment per invocation.

Addresses count 32-bit words, either of the function `memory` or of the faster uniform buffer `constants`.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from grove3d.shading.codegen.emitter import CodeEmitter
from grove3d.shading.ir.graph import Scalar, ValueKind, get_arguments, iter_postorder

WGSL_TYPES = {ValueKind.FLOAT: "f32", ValueKind.INT: "i32", ValueKind.BOOL: "bool"}

HELPER_FUNCTIONS = """
fn multiply_high_u16(a: i32, b: i32) -> i32 {
    let x = u32(a);
    let y = u32(b);
    return i32((((x & 0xFFFFu) * (y & 0xFFFFu)) >> 16u) | (((x >> 16u) * (y >> 16u)) & 0xFFFF0000u));
}
"""
"""WGSL functions that the generated statements may call."""

_OPERATOR_SYMBOLS = {"add": "+", "sub": "-", "mul": "*", "truediv": "/", "and": "&", "or": "|", "xor": "^"}
_OPERATOR_SYMBOLS |= {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
_TEMPLATES = {op: f"{{0}} {symbol} {{1}}" for op, symbol in _OPERATOR_SYMBOLS.items()} | {
    "lshift": "{0} << u32({1})",
    "rshift": "{0} >> u32({1})",
    "minimum": "select({1}, {0}, {0} < {1})",  # unlike min(), its result for NaN is defined
    "maximum": "select({1}, {0}, {0} > {1})",
    "select": "select({2}, {1}, {0})",
    "floor": "floor({0})",
    "nearest": "round({0})",
    "sqrt": "sqrt({0})",
    "abs": "abs({0})",
    "neg": "-{0}",
    "not": "!{0}",
    "convert": "{type}({0})",
    "bitcast": "bitcast<{type}>({0})",
    "multiply_high_u16": "multiply_high_u16({0}, {1})",
    "shift_left_8_u16": "({0} & 0x00FF00FF) << 8u",
}
_PASS_THROUGH_OPS = ("next_phase", "reduce_max")
"""Operations that have an effect only in SIMD code, and are the identity here."""


def build_wgsl_expression(template: str, kind: ValueKind, *args: Scalar, is_varying: bool = True) -> Scalar:
    """Return a node for the WGSL expression `template`, with {0}, {1} ... for `args`. A BUNDLE is a WGSL vector."""
    return Scalar("wgsl", kind, *args, data=template, is_varying=is_varying)


def build_derivative_expression(template: str, kind: ValueKind, *args: Scalar) -> Scalar:
    """Like `build_wgsl_expression`, for an expression that uses derivatives and so needs uniform control flow."""
    return Scalar("wgsl_derivative", kind, *args, data=template, is_varying=True)


_MEMORY, _CONSTANTS, _INSTANCE = "memory", "constants", "instance"


class _WordAddress(NamedTuple):
    """The address `base + word_offset` in `space`. `is_aligned` means that the expression `base` is a multiple of 4."""

    space: str
    base: str = "0"
    word_offset: int = 0
    is_aligned: bool = True


class WgslEmitter(CodeEmitter):
    """Appends WGSL statements to `lines`, with common subexpression elimination. `emit` returns its roots' names.

    A program has two record arguments. The one of type `uniform_record_name` is at the start of `constants`, which with
    `tables_in_uniform_buffer` also holds the tables that it points at. `format_instance_word(index)` returns a u32
    expression for a word of the other record.
    """

    def __init__(
        self, uniform_record_name: str, tables_in_uniform_buffer: bool, format_instance_word: Callable[[int], str]
    ) -> None:
        super().__init__()
        self.lines: list[str] = []
        self._uniform_record_name = uniform_record_name
        self._tables_in_uniform_buffer = tables_in_uniform_buffer
        self._format_instance_word = format_instance_word
        self._names_by_expression: dict[str, str] = {}

    def _emit_let(self, expression: str) -> str:
        if expression not in self._names_by_expression:
            self._names_by_expression[expression] = name = f"v{len(self.lines)}"
            self.lines.append(f"let {name} = {expression};")
        return self._names_by_expression[expression]

    def _emit_var(self, declaration: str) -> str:
        name = f"v{len(self.lines)}"
        self.lines.append(f"var {name}{declaration};")
        return name

    def _emit_block(self, header: str, variables: list[str], roots: Sequence[Scalar], token: object = None) -> None:
        """Emit a block that assigns `roots` to `variables`.

        A loop body reads their values from the start of the iteration.
        """
        outer_scope = dict(self._values), dict(self._names_by_expression)
        self.lines.append(header + " {")
        if token is not None:
            self._variables |= {
                (token, variable_index): self._emit_let(name) for variable_index, name in enumerate(variables)
            }
        results = self.emit(roots)
        self.lines += [*(f"{name} = {result};" for name, result in zip(variables, results, strict=True)), "}"]
        self._values, self._names_by_expression = outer_scope

    def _emit_loop(self, token: object, count: str, initial: list[str], body: Sequence[Scalar]) -> list[str]:
        carried = [self._emit_var(f" = {value}") for value in initial]
        index = self._variables[token, -1] = f"index{len(self.lines)}"
        self._emit_block(f"for (var {index} = 0; {index} < {count}; {index}++)", carried, body, token)
        return carried

    def _emit_branch(
        self, node: Scalar, condition: str, then: Sequence[Scalar], otherwise: Sequence[Scalar]
    ) -> list[str]:
        # Derivatives need uniform control flow, so they are emitted before the branch.
        derivatives = (child for child in iter_postorder(node.args, get_arguments) if child.op == "wgsl_derivative")
        self.emit(child for child in derivatives if child.loop_dependencies <= node.loop_dependencies)
        results = [self._emit_var(f": {WGSL_TYPES[value.kind]}") for value in then]
        self._emit_block(f"if {condition}", results, then)
        self._emit_block("else", results, otherwise)
        return results

    def _emit_operation(self, node: Scalar, *args: Any) -> Any:
        if node.op in _TEMPLATES:
            return self._emit_let(_TEMPLATES[node.op].format(*args, type=WGSL_TYPES[node.kind]))
        match node.op:
            case "constant":
                return self._emit_constant(node)
            case "extract":
                return f"{args[0]}[{node.data}]" if isinstance(args[0], str) else args[0][node.data]
            case "wgsl" | "wgsl_derivative":
                return self._emit_let(node.data.format(*args))
        return args[0] if node.op in _PASS_THROUGH_OPS else self._emit_memory_operation(node, *args)

    def _emit_constant(self, node: Scalar) -> str:
        """Emit `node` as a `let`, so that an overflow or a division by zero is not a constant-expression error."""
        if node.kind == ValueKind.BOOL:
            return "true" if node.data else "false"
        if node.kind == ValueKind.INT:
            return self._emit_let(f"i32({(node.data + 2**31) % 2**32 - 2**31})")
        with np.errstate(over="ignore"):
            value = np.float32(node.data)
        if np.isfinite(value):
            return self._emit_let(f"{value:.9e}f")
        return self._emit_let(f"bitcast<f32>({self._emit_let(f'{value.view(np.uint32)}u')})")

    def _emit_load(self, address: _WordAddress, kind: ValueKind, index: str = "0", extra_words: int = 0) -> str:
        word_offset = address.word_offset + extra_words
        word_index = f"({address.base} + {index} + {word_offset})"
        if address.space == _CONSTANTS and address.is_aligned and index == "0":
            word = f"constants[({address.base} >> 2u) + {word_offset // 4}][{word_offset % 4}]"
        elif address.space == _CONSTANTS:
            word = f"constants[{word_index} >> 2u][{word_index} & 3]"
        else:
            word = self._format_instance_word(word_offset) if address.space == _INSTANCE else f"memory{word_index}"
        return self._emit_let(f"bitcast<{WGSL_TYPES[kind]}>({word})")

    def _emit_memory_operation(self, node: Scalar, address: Any = None, operand: str = "") -> Any:
        match node.op:
            case "argument":
                return _WordAddress(_CONSTANTS if node.data == self._uniform_record_name else _INSTANCE)
            case "address":
                return _WordAddress(_MEMORY, address)
            case "offset":
                return address._replace(word_offset=address.word_offset + node.data // 4)
            case "index":
                assert address.space != _INSTANCE
                base = self._emit_let(f"{address.base} + {operand} * {node.data // 4}")
                return address._replace(base=base, is_aligned=address.is_aligned and node.data % 16 == 0)
            case "read" if node.kind == ValueKind.ADDRESS:
                is_uniform_field = address.space == _CONSTANTS and address.base == "0"
                space = _CONSTANTS if self._tables_in_uniform_buffer and is_uniform_field else _MEMORY
                return _WordAddress(space, self._emit_load(address, ValueKind.INT))
            case "read":
                return self._emit_load(address, node.kind)
            case "lookup":
                return self._emit_load(address, node.kind, f"({operand} & {node.data - 1})")
            case "gather":
                return self._emit_load(address, node.kind, operand)
            case "gather_pairs":
                return [self._emit_load(address, ValueKind.INT, operand, extra_words) for extra_words in (0, 1)]
        raise NotImplementedError(node.op)
