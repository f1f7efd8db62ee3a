"""Shader IR nodes for loads, stores and cross-lane operations, over the record layouts of `jit/records.py`."""

from typing import Any

from grove3d.jit.records import MemoryLayout, PointerLayout, ReferenceLayout, ScalarLayout, StructLayout, parse_layout
from grove3d.shading.ir import graph
from grove3d.shading.ir.graph import Scalar, ValueKind
from grove3d.shading.ir.vectors import Vec


def _offset_address(address: Scalar, index: Scalar | int, stride: int) -> Scalar:
    if isinstance(index, Scalar):
        return Scalar("index", ValueKind.ADDRESS, address, index, data=stride)
    return Scalar("offset", ValueKind.ADDRESS, address, data=index * stride) if index else address


def _get_value_kind(layout: MemoryLayout) -> ValueKind:
    assert isinstance(layout, ScalarLayout) and layout.code in ("f4", "i4")
    return ValueKind.FLOAT if layout.code == "f4" else ValueKind.INT


def _load_value(address: Scalar, layout: MemoryLayout) -> Any:
    if isinstance(layout, ScalarLayout):
        return Scalar("read", _get_value_kind(layout), address)
    if isinstance(layout, ReferenceLayout) or (isinstance(layout, PointerLayout) and not layout.length):
        address = Scalar("read", ValueKind.ADDRESS, address)
    if isinstance(layout, PointerLayout):
        return SymbolicArray(address, layout.target)
    return SymbolicRecord(address, StructLayout(layout.record))


class SymbolicRecord:
    """A record in the graph. Numeric fields read as Scalar, pointers as SymbolicArray and records as SymbolicRecord."""

    def __init__(self, address: Scalar, layout: StructLayout) -> None:
        self._address, self._record = address, layout.record

    @classmethod
    def from_argument(cls, record: Any) -> "SymbolicRecord":
        """Return the program's argument, of type `record`."""
        return cls(Scalar("argument", ValueKind.ADDRESS, data=record.__name__), StructLayout(record))

    @classmethod
    def from_address(cls, word_address: Scalar, record: Any) -> "SymbolicRecord":
        """Return the `record` at `word_address` in GPU memory, counted in 32-bit words."""
        return cls(Scalar("address", ValueKind.ADDRESS, word_address), StructLayout(record))

    def __getattr__(self, name: str) -> Any:
        return _load_value(_offset_address(self._address, self._record.offsets[name], 1), self._record.fields[name])


class SymbolicArray:
    """An array in the graph. A subscript, and every `start` argument, must be the same in all lanes."""

    def __init__(self, address: Scalar, element: MemoryLayout) -> None:
        self._address, self._element = address, element

    @classmethod
    def from_address(cls, word_address: Scalar, element: Any) -> "SymbolicArray":
        """Return the array of `element` at `word_address` in GPU memory, counted in 32-bit words."""
        return cls(Scalar("address", ValueKind.ADDRESS, word_address), parse_layout(element))

    def __add__(self, count: Scalar | int) -> "SymbolicArray":
        return SymbolicArray(_offset_address(self._address, count, self._element.dtype.itemsize), self._element)

    def __getitem__(self, index: Scalar | int) -> Any:
        return _load_value((self + index)._address, self._element)

    def load_vector(self, size: int) -> Vec:
        return Vec(self[index] for index in range(size))

    def load_lanes(self, start: Scalar | int) -> Scalar:
        """Load consecutive values from index `start`, one into each lane."""
        return Scalar("read_lanes", _get_value_kind(self._element), (self + start)._address, is_varying=True)

    def write(self, start: Scalar | int, value: Scalar) -> Scalar:
        """Return a node that stores the lanes of `value` from index `start`. It runs when a loop body returns it."""
        converted = graph.convert(value, _get_value_kind(self._element))
        return Scalar("write", ValueKind.INT, (self + start)._address, converted)

    def lookup(self, index: Scalar, entry_count: int) -> Scalar:
        """Return entry `index % entry_count` of a table of 16 or 64 entries."""
        return Scalar("lookup", _get_value_kind(self._element), self._address, index, data=entry_count)

    def gather(self, index: Scalar) -> Scalar:
        return Scalar("gather", _get_value_kind(self._element), self._address, index)

    def gather_pairs(self, index: Scalar) -> list[Scalar]:
        """Return the integers at `index` and `index + 1`, at the cost of one gather."""
        return graph.unpack_bundle(Scalar("gather_pairs", ValueKind.BUNDLE, self._address, index), [ValueKind.INT] * 2)


def order_after(*dependencies: Scalar) -> Scalar:
    """Return a zero that depends on `dependencies`. A load that adds it to its index is ordered after their stores."""
    return Scalar("after", ValueKind.INT, *dependencies)


def broadcast_first_lane(value: Scalar) -> Scalar:
    """Broadcast lane 0 of `value` to every lane."""
    return Scalar("first_lane", value.kind, value)


def reduce_max(value: Scalar) -> Scalar:
    """Broadcast the maximum lane of `value` to every lane."""
    return Scalar("reduce_max", value.kind, value)


def multiply_high_u16(a: Scalar, b: Scalar) -> Scalar:
    """Multiply `a` and `b` as pairs of unsigned 16-bit values, and return the high 16 bits of each product."""
    return Scalar("multiply_high_u16", ValueKind.INT, a, b)


def shift_left_8_u16(value: Scalar) -> Scalar:
    """Shift each 16-bit half of `value` left by 8 bits, independently."""
    return Scalar("shift_left_8_u16", ValueKind.INT, value)
