"""Memory layouts that Python and kernels share: scalars, pointers and records (C structs).

A record is declared once, as an annotated class. A kernel reads and writes its fields through a reference;
Python fills one record with keyword arguments, or a NumPy structured array of them through `dtype`.

    class Mesh(Record):
        count: i32
        positions: Ptr[f32]             # points at an array
        origin: Annotated[Ptr[f64], 3]  # an inline array of three values
        next: Other                     # points at another record
        bounds: Embedded[Box]           # another record, stored in place
"""

import ctypes
import inspect
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Generic, TypeVar, get_args, get_origin

import numpy as np
import numpy.typing as npt

from grove3d.jit import bounds_checks

u8 = Annotated[int, "u1"]
u16 = Annotated[int, "u2"]
i32 = Annotated[int, "i4"]
i64 = Annotated[int, "i8"]
f32 = Annotated[float, "f4"]
f64 = Annotated[float, "f8"]

LANES = 16
CACHE_LINE_BYTES = 64
T = TypeVar("T")
Embedded = Annotated[T, "embedded"]
"""A record field stored by value. Its fields are at constant offsets from the parent, so access loads no pointer."""


class Ptr(Generic[T]):
    """A pointer to `T` in a kernel. Indexing does not check bounds, and addition counts elements, as in C."""

    if TYPE_CHECKING:

        def __getitem__(self, index: int) -> T: ...
        def __setitem__(self, index: int, value: T) -> None: ...
        def __add__(self, count: int) -> "Ptr[T]": ...


@dataclass(frozen=True)
class ScalarLayout:
    """The layout of a number, or of a 16-lane vector. `code` is a NumPy type code such as "f4"."""

    code: str
    lanes: int = 1

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.code if self.lanes == 1 else (self.code, self.lanes))


@dataclass(frozen=True)
class PointerLayout:
    """The layout of a pointer to `target`, or, if `length` is not 0, of an inline array."""

    target: "MemoryLayout"
    length: int = 0

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype((self.target.dtype, (self.length,))) if self.length else np.dtype(np.uintp)


@dataclass(frozen=True)
class StructLayout:
    """The layout of a record stored by value."""

    record: "type[Record]"

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.record.dtype


@dataclass(frozen=True)
class ReferenceLayout:
    """The layout of a field or argument that points at one record."""

    record: "type[Record]"
    dtype: ClassVar[np.dtype[Any]] = np.dtype(np.uintp)


MemoryLayout = ScalarLayout | PointerLayout | StructLayout | ReferenceLayout


def parse_layout(annotation: Any) -> MemoryLayout:
    """Return the memory layout that a field's or parameter's `annotation` declares."""
    if get_origin(annotation) is Annotated:
        base, metadata = get_args(annotation)
        if metadata == "embedded":
            return StructLayout(base)
        if isinstance(metadata, str):
            return ScalarLayout(metadata)
        return PointerLayout(_parse_element_layout(base), metadata)
    if get_origin(annotation) is Ptr:
        return PointerLayout(_parse_element_layout(annotation))
    if issubclass(annotation, Record):
        return ReferenceLayout(annotation)
    if annotation in (int, bool, float):
        return ScalarLayout("f8" if annotation is float else "i8")
    return ScalarLayout(annotation.code, LANES)


def _parse_element_layout(pointer: Any) -> MemoryLayout:
    element = parse_layout(get_args(pointer)[0])
    return StructLayout(element.record) if isinstance(element, ReferenceLayout) else element


def to_ctype(layout: MemoryLayout) -> Any:
    if get_pointee_dtype(layout) is not None:
        return ctypes.c_void_p
    dtype = layout.dtype
    if dtype.base.names:
        return ctypes.c_byte * dtype.itemsize
    element = np.ctypeslib.as_ctypes_type(dtype.base)
    return element * (dtype.itemsize // dtype.base.itemsize) if dtype.shape else element


_DATA_POINTER_OFFSET = object.__basicsize__
"""Offset of the data pointer in an ndarray object: the first field in every NumPy version.

Reading it directly is five times as fast as `array.ctypes.data`.
"""


def get_address(value: "npt.NDArray[Any] | Record | int | None", expected_dtype: np.dtype[Any] | None = None) -> int:
    """Return the address of `value`, which the caller keeps alive. None gives 0.

    An array must be C-contiguous and, unless `expected_dtype` is None, of that dtype.
    """
    if not isinstance(value, np.ndarray):
        return value.address if isinstance(value, Record) else value or 0
    if expected_dtype is not None and value.dtype is not expected_dtype and value.dtype != expected_dtype:
        raise TypeError(f"expected an array of dtype {expected_dtype} for the kernel, got {value.dtype}")
    if not value.flags.c_contiguous:
        raise TypeError(f"expected a C-contiguous array for the kernel, got strides {value.strides}")
    address = _read_data_pointer(value)
    if bounds_checks.ENABLED:
        owner = value
        while isinstance(owner.base, np.ndarray):
            owner = owner.base
        bounds_checks.register_range(owner, address, value.nbytes)
    return address


def _read_data_pointer(array: npt.NDArray[Any]) -> int:
    return ctypes.c_size_t.from_address(id(array) + _DATA_POINTER_OFFSET).value


def get_pointee_dtype(layout: MemoryLayout) -> np.dtype[Any] | None:
    """Return the dtype of the arrays that a pointer or reference `layout` accepts, or None for other layouts."""
    if isinstance(layout, PointerLayout) and not layout.length:
        return layout.target.dtype.base
    return layout.record.dtype if isinstance(layout, ReferenceLayout) else None


def allocate_aligned(count: int, dtype: npt.DTypeLike) -> npt.NDArray[Any]:
    """Return `count` zeros of `dtype`, aligned to a cache line so that no 16-lane load spans two lines."""
    buffer = np.zeros(count * np.dtype(dtype).itemsize + CACHE_LINE_BYTES, np.uint8)
    return np.ndarray(count, dtype, buffer, -_read_data_pointer(buffer) % CACHE_LINE_BYTES)


class Record:
    """A struct with named fields in C layout. An instance is zero-initialised and keeps its pointees alive."""

    fields: ClassVar[dict[str, MemoryLayout]]
    offsets: ClassVar[dict[str, int]]
    dtype: ClassVar[np.dtype[Any]]
    _ctype: ClassVar[Any]
    _pointee_dtypes: ClassVar[dict[str, np.dtype[Any]]]
    _inline_arrays: ClassVar[frozenset[str]]
    _embedded_records: ClassVar[dict[str, "type[Record]"]]
    _red_zone_fields: ClassVar[frozenset[str]]

    def __init_subclass__(cls) -> None:
        cls.fields = {name: parse_layout(annotation) for name, annotation in inspect.get_annotations(cls).items()}
        cls._pointee_dtypes = {
            name: dtype for name, layout in cls.fields.items() if (dtype := get_pointee_dtype(layout)) is not None
        }
        cls._embedded_records = {
            name: layout.record for name, layout in cls.fields.items() if isinstance(layout, StructLayout)
        }
        cls._inline_arrays = frozenset(name for name, layout in cls.fields.items() if layout.dtype.shape)
        is_large = sum(layout.dtype.itemsize for layout in cls.fields.values()) > bounds_checks.LARGE_RECORD_BYTES
        cls._red_zone_fields = cls._inline_arrays if bounds_checks.ENABLED and is_large else frozenset()
        cls.offsets = {}
        members: list[tuple[str, Any]] = []
        end, max_alignment = 0, 8
        for name, layout in cls.fields.items():
            alignment = _compute_alignment(layout.dtype)
            max_alignment = max(max_alignment, alignment)
            padding = -end % alignment + bounds_checks.RED_ZONE_BYTES * (name in cls._red_zone_fields)
            members += [(f"padding_before_{name}", ctypes.c_byte * padding), (name, to_ctype(layout))]
            cls.offsets[name] = end + padding
            end += padding + layout.dtype.itemsize
        members.append(("tail_padding", ctypes.c_byte * (-end % max_alignment)))
        cls._ctype = type(cls.__name__, (ctypes.Structure,), {"_fields_": members, "__slots__": ()})
        formats = [layout.dtype for layout in cls.fields.values()]
        offsets, itemsize = list(cls.offsets.values()), end + -end % max_alignment
        cls.dtype = np.dtype({"names": list(cls.fields), "formats": formats, "offsets": offsets, "itemsize": itemsize})

    def __init__(self, **values: Any) -> None:
        size = self.dtype.itemsize
        self._bind(self._ctype.from_buffer(allocate_aligned(size, np.uint8)) if size > 1024 else self._ctype())
        self.set(**values)

    def _bind(self, memory: Any) -> None:
        """Use the ctypes structure `memory` as storage, and expose each embedded record as a view of it."""
        self._memory = memory
        self._pointees: dict[str, Any] = {}
        self.address: int = ctypes.addressof(memory)
        for name, record in self._embedded_records.items():
            self.__dict__[name] = embedded = object.__new__(record)
            embedded._bind(record._ctype.from_buffer(memory, self.offsets[name]))
        if bounds_checks.ENABLED:
            field_ranges = [
                (self.offsets[name], layout.dtype.itemsize)
                for name, layout in self.fields.items()
                if name not in self._embedded_records
            ]
            is_split = self._red_zone_fields or self._embedded_records
            for start, length in field_ranges if is_split else [(0, self.dtype.itemsize)]:
                bounds_checks.register_range(self, self.address + start, length)

    def set(self, **values: Any) -> None:
        """Set fields from `values`: numbers, sequences for inline arrays, and arrays or records for pointers."""
        memory, pointee_dtypes, pointees = self._memory, self._pointee_dtypes, self._pointees
        for name, value in values.items():
            if name in pointee_dtypes:
                if pointees.get(name) is not value:
                    setattr(memory, name, get_address(value, pointee_dtypes[name]))
                    pointees[name] = value
            elif name in self._inline_arrays:
                getattr(memory, name)[: len(value)] = value
            elif name in self.fields:
                setattr(memory, name, value)
            else:
                raise TypeError(f"{type(self).__name__} has no field {name}")

    def get_pointee(self, name: str) -> Any:
        """Return the array or record that the pointer field `name` was set to."""
        return self._pointees[name]

    def __bytes__(self) -> bytes:
        return bytes(self._memory)

    def array(self, name: str) -> npt.NDArray[Any]:
        """Return a NumPy view of the inline array field `name`."""
        values: npt.NDArray[Any] = np.frombuffer(self._memory, self.dtype)[name][0]
        return values

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            return getattr(self.__dict__["_memory"], name)


def _compute_alignment(dtype: np.dtype[Any]) -> int:
    if dtype.itemsize % CACHE_LINE_BYTES == 0:
        return CACHE_LINE_BYTES
    return 8 if dtype.base.names else dtype.base.itemsize
