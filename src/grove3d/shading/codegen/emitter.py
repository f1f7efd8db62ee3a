"""The graph traversal that the code generators share: post-order emission with loop-invariant code motion."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

from grove3d.shading.ir.graph import Scalar, iter_postorder


class CodeEmitter(ABC):
    """Emits each node at its first use. Subclasses must drop the values emitted in a loop or branch when it ends."""

    def __init__(self) -> None:
        self._values: dict[int, Any] = {}
        self._variables: dict[tuple[object, int], Any] = {}
        """Loop variables, keyed by (loop token, variable index). Index -1 is the loop counter."""

    def emit(self, roots: Iterable[Scalar]) -> list[Any]:
        """Emit `roots` and their inputs, and return each root's value in the target language."""
        roots = list(roots)
        for node in iter_postorder(roots, self._get_pending_inputs):
            if id(node) not in self._values:
                self._values[id(node)] = self._emit_node(node)
        return [self._values[id(root)] for root in roots]

    def _get_pending_inputs(self, node: Scalar) -> Sequence[Scalar]:
        return () if id(node) in self._values or node.op in ("loop", "branch") else node.args

    def _emit_node(self, node: Scalar) -> Any:
        middle = 1 + len(node.args) // 2
        if node.op == "branch":
            (condition,) = self.emit(node.args[:1])
            return self._emit_branch(node, condition, node.args[1:middle], node.args[middle:])
        if node.op == "loop":
            count, *initial = self.emit(node.args[:middle])
            body = node.args[middle:]
            self._hoist_loop_invariants(node, body)
            return self._emit_loop(node.data, count, initial, body)
        if node.op == "variable":
            return self._variables[node.data]
        return self._emit_operation(node, *[self._values[id(arg)] for arg in node.args])

    def _hoist_loop_invariants(self, loop: Scalar, body: Sequence[Scalar]) -> None:
        """Emit the nodes of `body` that do not depend on the variables of `loop`."""

        def is_invariant(node: Scalar) -> bool:
            return node.loop_dependencies <= loop.loop_dependencies

        self.emit(filter(is_invariant, iter_postorder(body, lambda node: () if is_invariant(node) else node.args)))

    @abstractmethod
    def _emit_loop(self, token: object, count: Any, initial: list[Any], body: Sequence[Scalar]) -> list[Any]:
        """Emit a loop of `count` iterations, and return its variables' final values."""

    @abstractmethod
    def _emit_branch(
        self, node: Scalar, condition: Any, then: Sequence[Scalar], otherwise: Sequence[Scalar]
    ) -> list[Any]:
        """Emit a conditional, and return the values of the side that is taken."""

    @abstractmethod
    def _emit_operation(self, node: Scalar, *args: Any) -> Any:
        """Emit a `node` without control flow, given the emitted values `args` of its arguments."""
