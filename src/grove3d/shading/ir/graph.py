"""The shader IR: an expression graph (DAG) built by tracing, with constant folding.

Arithmetic on a Scalar records a node instead of computing a number.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import StrEnum, auto
from typing import Any, TypeAlias

import numpy as np


class ValueKind(StrEnum):
    """The type of a node's value."""

    FLOAT = auto()
    INT = auto()
    BOOL = auto()
    ADDRESS = auto()
    BUNDLE = auto()
    """A tuple of values, which "extract" nodes unpack."""


_COMPARISONS = {"lt", "le", "gt", "ge", "eq", "ne"}
_IDENTITY_ELEMENTS = {"add": 0, "sub": 0, "mul": 1, "truediv": 1, "rshift": 0, "lshift": 0}
_FOLDABLE_OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "add": float.__add__,
    "sub": float.__sub__,
    "mul": float.__mul__,
}


def _make_operator(op: str, reflected: bool = False) -> "Callable[[Scalar, Operand], Scalar]":
    def apply(self: "Scalar", other: "Operand") -> "Scalar":
        if not isinstance(other, Scalar | int | float | np.number):
            return NotImplemented
        return build_binary(op, other, self) if reflected else build_binary(op, self, other)

    return apply


class Scalar:
    """A graph node: the symbolic number or boolean that results from the operation `op` on `args`.

    `is_varying` is true if it can differ between the vertices or pixels of one draw; otherwise it is uniform.
    `loop_dependencies` holds the tokens of the enclosing loops whose variables it uses.
    """

    __slots__ = ("args", "data", "is_varying", "kind", "loop_dependencies", "op")
    __array_ufunc__ = None

    def __init__(self, op: str, kind: ValueKind, *args: "Scalar", data: Any = None, is_varying: bool = False) -> None:
        self.op, self.kind, self.args, self.data = op, kind, args, data
        self.loop_dependencies: frozenset[object] = frozenset()
        for arg in args:
            is_varying = is_varying or arg.is_varying
            if arg.loop_dependencies:
                self.loop_dependencies |= arg.loop_dependencies
        self.is_varying: bool = is_varying
        if op == "variable":
            self.loop_dependencies = frozenset(data[:1])
        elif op == "loop":
            self.loop_dependencies -= {data}

    __add__, __radd__ = _make_operator("add"), _make_operator("add", True)
    __sub__, __rsub__ = _make_operator("sub"), _make_operator("sub", True)
    __mul__, __rmul__ = _make_operator("mul"), _make_operator("mul", True)
    __truediv__, __rtruediv__ = _make_operator("truediv"), _make_operator("truediv", True)
    __and__, __rand__ = _make_operator("and"), _make_operator("and", True)
    __or__, __ror__ = _make_operator("or"), _make_operator("or", True)
    __xor__, __lshift__, __rshift__ = _make_operator("xor"), _make_operator("lshift"), _make_operator("rshift")
    __lt__, __le__ = _make_operator("lt"), _make_operator("le")
    __gt__, __ge__ = _make_operator("gt"), _make_operator("ge")
    __eq__, __ne__ = _make_operator("eq"), _make_operator("ne")  # type: ignore[assignment]

    def __neg__(self) -> "Scalar":
        return build_unary("neg", self)

    def __abs__(self) -> "Scalar":
        return build_unary("abs", self)

    def __invert__(self) -> "Scalar":
        return build_unary("not", self)

    def __mod__(self, other: "Operand") -> "Scalar":
        return self - build_unary("floor", self / other) * other

    def __rmod__(self, other: float) -> "Scalar":
        return make_constant(other) % self

    def __pow__(self, exponent: int) -> "Scalar":
        if not isinstance(exponent, int) or not 0 < exponent <= 64:
            raise TypeError(f"** needs an integer exponent from 1 to 64, got {exponent!r}; use power() for others")
        if exponent == 1:
            return self
        half = self ** (exponent // 2)
        return half * half * (self if exponent % 2 else 1)

    def __bool__(self) -> bool:
        raise TypeError("a traced shader value has no truth value; use select(), minimum(), & and | instead")

    def __float__(self) -> float:
        raise TypeError("a shader value is not a Python number; use the functions of grove3d.shading")


Operand: TypeAlias = Scalar | float


def make_constant(value: Operand, kind: ValueKind = ValueKind.FLOAT) -> Scalar:
    """Return the number `value` as a constant node of `kind`. A node is returned unchanged."""
    if isinstance(value, Scalar):
        return value
    return Scalar("constant", kind, data=float(value) if kind == ValueKind.FLOAT else int(value))


def convert(value: Operand, kind: ValueKind) -> Scalar:
    """Convert `value` to `kind`. Floats are truncated towards zero, and booleans become 0 or 1."""
    node = make_constant(value, kind)
    if node.kind == kind:
        return node
    if node.kind == ValueKind.BOOL:
        return Scalar("select", kind, node, make_constant(1, kind), make_constant(0, kind))
    if kind == ValueKind.BOOL:
        raise TypeError("expected a boolean such as a comparison, got a number")
    return Scalar("convert", kind, node)


def _infer_common_kind(*values: Operand) -> ValueKind:
    kinds = {value.kind if isinstance(value, Scalar) else type(value) for value in values}
    if kinds <= {ValueKind.BOOL, bool}:
        return ValueKind.BOOL
    return ValueKind.INT if ValueKind.INT in kinds and kinds <= {ValueKind.INT, int} else ValueKind.FLOAT


def is_constant(node: Scalar, value: float) -> bool:
    return node.op == "constant" and node.data == value


def build_binary(op: str, a: Operand, b: Operand) -> Scalar:
    """Return a node for `a op b`. Constant folding and algebraic simplification remove unused terms."""
    kind = _infer_common_kind(a, b)
    if op in ("and", "or", "xor", "lshift", "rshift"):
        if kind == ValueKind.FLOAT:
            raise TypeError("& and | need boolean operands, got a float; put each comparison in parentheses")
    elif op == "truediv" or kind == ValueKind.BOOL:
        kind = ValueKind.FLOAT
    x, y = convert(a, kind), convert(b, kind)
    if x.op == y.op == "constant" and op in _FOLDABLE_OPERATIONS and kind == ValueKind.FLOAT:
        return make_constant(_FOLDABLE_OPERATIONS[op](x.data, y.data))
    if op in ("add", "mul") and x.op == "constant":
        x, y = y, x
    if op in _IDENTITY_ELEMENTS and is_constant(y, _IDENTITY_ELEMENTS[op]):
        return x
    if op == "mul" and is_constant(y, 0):
        return y
    return Scalar(op, ValueKind.BOOL if op in _COMPARISONS else kind, x, y)


def build_unary(op: str, value: Operand) -> Scalar:
    node = make_constant(value)
    if op == "not":
        node = convert(node, ValueKind.BOOL)
    elif op not in ("neg", "abs") or node.kind != ValueKind.INT:
        node = convert(node, ValueKind.FLOAT)
    return Scalar(op, node.kind, node)


def build_select(condition: Scalar | bool, a: Operand, b: Operand) -> Scalar:
    kind = _infer_common_kind(a, b)
    if not isinstance(condition, Scalar) or a is b:
        return convert(a if a is b or condition else b, kind)
    return Scalar("select", kind, convert(condition, ValueKind.BOOL), convert(a, kind), convert(b, kind))


def bitcast(value: Scalar, kind: ValueKind) -> Scalar:
    """Reinterpret the 32 bits of `value` as `kind`."""
    return value if value.kind == kind else Scalar("bitcast", kind, value)


def unpack_bundle(bundle: Scalar, kinds: Iterable[ValueKind]) -> list[Scalar]:
    return [Scalar("extract", kind, bundle, data=index) for index, kind in enumerate(kinds)]


def build_loop(
    count: Operand, initial: Sequence[Scalar], body: Callable[[Scalar, list[Scalar]], Sequence[Scalar]]
) -> list[Scalar]:
    """Build a loop that runs `values = body(index, values)` `count` times. `count` must be uniform.

    The loop node's arguments are `count`, the `initial` values and the results of `body`.
    """
    token = object()
    index = Scalar("variable", ValueKind.INT, data=(token, -1))
    carried = [
        Scalar("variable", value.kind, data=(token, variable_index), is_varying=True)
        for variable_index, value in enumerate(initial)
    ]
    results = [convert(result, value.kind) for result, value in zip(body(index, carried), initial, strict=True)]
    bundle = Scalar("loop", ValueKind.BUNDLE, convert(count, ValueKind.INT), *initial, *results, data=token)
    return unpack_bundle(bundle, [value.kind for value in initial])


def build_branch(condition: Scalar, then: Sequence[Scalar], otherwise: Sequence[Scalar]) -> list[Scalar]:
    """Return `then` if `condition` is true in any SIMD lane, else `otherwise`. Only the taken side is evaluated."""
    bundle = Scalar("branch", ValueKind.BUNDLE, condition, *then, *otherwise)
    return unpack_bundle(bundle, [value.kind for value in then])


def iter_postorder(roots: Iterable[Scalar], get_inputs: Callable[[Scalar], Iterable[Scalar]]) -> Iterator[Scalar]:
    """Yield each node reachable from `roots` once, after the nodes that `get_inputs` returns for it."""
    visited_ids: set[int] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, inputs_visited = stack.pop()
        if inputs_visited:
            yield node
        elif id(node) not in visited_ids:
            visited_ids.add(id(node))
            stack.append((node, True))
            stack += [(arg, False) for arg in reversed(list(get_inputs(node)))]


def get_arguments(node: Scalar) -> Sequence[Scalar]:
    return node.args


def rewrite_graph(roots: Sequence[Scalar], rewrite: Callable[[Scalar, list[Scalar]], Scalar | None]) -> list[Scalar]:
    """Return `roots` with nodes replaced, bottom up.

    `rewrite(node, new_args)` returns a replacement, or None for no change.
    """
    replacements: dict[int, Scalar] = {}
    for node in iter_postorder(roots, get_arguments):
        args = [replacements[id(arg)] for arg in node.args]
        result = rewrite(node, args)
        if result is None and any(arg is not old_arg for arg, old_arg in zip(args, node.args, strict=True)):
            result = Scalar(node.op, node.kind, *args, data=node.data, is_varying=node.is_varying)
        replacements[id(node)] = node if result is None else result
    return [replacements[id(root)] for root in roots]


def serialize_graph(roots: Sequence[Scalar]) -> str:
    """Return the graph of `roots` as text that is identical in every process, for use as a cache key."""
    indices_by_id: dict[int, int] = {}
    lines = []
    for node in iter_postorder(roots, get_arguments):
        indices_by_id[id(node)] = len(indices_by_id)
        data = node.data
        if node.op in ("loop", "variable"):
            token, variable_index = data if node.op == "variable" else (data, None)
            data = indices_by_id.setdefault(id(token), len(indices_by_id)), variable_index
        lines.append(f"{node.op} {node.kind} {data} {[indices_by_id[id(arg)] for arg in node.args]}")
    return "\n".join([*lines, str([indices_by_id[id(root)] for root in roots])])
