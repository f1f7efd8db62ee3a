"""Loop fission for shaders: splits one long loop over fragments into several short loops, called phases.

A textured pixel is a dependency chain of about 300 cycles, longer than a CPU's out-of-order window, so a single loop
finishes each SIMD vector before starting the next. Iterations of short loops overlap. Values that cross a phase
boundary are spilled to memory, for CHUNK_SIZE fragments at a time.
"""

from collections.abc import Callable, Iterable
from functools import partial

from grove3d.jit.codegen import get_shader_lane_count
from grove3d.rendering.backends.common.records import CHUNK_SIZE, MAX_SPILL_SLOTS
from grove3d.shading.ir import graph
from grove3d.shading.ir.graph import Scalar, ValueKind, bitcast, convert, make_constant
from grove3d.shading.ir.memory_ops import SymbolicArray, order_after


def mark_phase_boundary(values: Iterable[Scalar]) -> list[Scalar]:
    """Return `values`, marked so that whatever is computed from them goes in a later phase."""
    return [Scalar("next_phase", value.kind, value) if _can_spill(value) else value for value in values]


def _can_spill(node: Scalar) -> bool:
    return (
        node.is_varying and not node.loop_dependencies and node.kind in (ValueKind.FLOAT, ValueKind.INT, ValueKind.BOOL)
    )


def build_strided_loop(count: Scalar | int, step: int, body: Callable[[Scalar], list[Scalar]]) -> Scalar:
    """Build a loop that runs the writes `body(first)` for `first` in range(0, `count`, `step`), a power of two."""
    iteration_count = make_constant(count, ValueKind.INT) + (step - 1) >> step.bit_length() - 1
    (completion,) = graph.build_loop(
        iteration_count, [make_constant(0, ValueKind.INT)], lambda index, _: [order_after(*body(index * step))]
    )
    return completion


def build_phased_loops(count: Scalar, first: Scalar, writes: list[Scalar], spill_buffer: SymbolicArray) -> Scalar:
    """Build loops that run `writes` for `count` fragments, passing values between phases in `spill_buffer`.

    `writes` are expressed in terms of the placeholder `first`, the index of a vector's first fragment.
    """
    phase_by_node: dict[int, int] = {}
    for node in graph.iter_postorder(writes, graph.get_arguments):
        starts_phase = node.op == "next_phase" and _can_spill(node)
        phase_by_node[id(node)] = max((phase_by_node[id(arg)] for arg in node.args), default=0) + starts_phase
    last_phase = max(phase_by_node[id(write)] for write in writes)

    # Backward liveness pass: a value that a phase reads from an earlier phase must be spilled by that phase.
    spill_slots: dict[int, int] = {}
    spills: list[list[Scalar]] = [[] for _ in range(last_phase + 1)]
    phase_writes = [[write for write in writes if phase_by_node[id(write)] == phase] for phase in range(last_phase + 1)]
    for phase in range(last_phase, 0, -1):

        def is_earlier(node: Scalar, phase: int = phase) -> bool:
            return phase_by_node[id(node)] < phase and _can_spill(node)

        for node in graph.iter_postorder(
            spills[phase] + phase_writes[phase], lambda node: () if is_earlier(node) else node.args
        ):
            if is_earlier(node) and id(node) not in spill_slots:
                spill_slots[id(node)] = len(spill_slots)
                spills[phase_by_node[id(node)]].append(node)
    if not last_phase or len(spill_slots) > MAX_SPILL_SLOTS:
        return build_strided_loop(
            count,
            get_shader_lane_count(),
            lambda index: graph.rewrite_graph(writes, lambda node, _: index if node is first else None),
        )

    def build_phase_body(phase: int, start: Scalar, offset: Scalar) -> list[Scalar]:
        def rewrite(node: Scalar, _: list[Scalar]) -> Scalar | None:
            if id(node) in spill_slots and phase_by_node[id(node)] < phase:
                value = (spill_buffer + spill_slots[id(node)] * CHUNK_SIZE).load_lanes(offset)
                return value != 0 if node.kind == ValueKind.BOOL else bitcast(value, node.kind)
            return start + offset if node is first else None

        values = graph.rewrite_graph(spills[phase] + phase_writes[phase], rewrite)
        for index, spill in enumerate(spills[phase]):
            bits = (
                convert(values[index], ValueKind.INT)
                if spill.kind == ValueKind.BOOL
                else bitcast(values[index], ValueKind.INT)
            )
            values[index] = (spill_buffer + spill_slots[id(spill)] * CHUNK_SIZE).write(offset, bits)
        return values

    def build_chunk_body(start: Scalar) -> list[Scalar]:
        size = graph.build_binary("minimum", count - start, CHUNK_SIZE)
        return [
            build_strided_loop(size, get_shader_lane_count(), partial(build_phase_body, phase, start))
            for phase in range(last_phase + 1)
        ]

    return build_strided_loop(count, CHUNK_SIZE, build_chunk_body)
