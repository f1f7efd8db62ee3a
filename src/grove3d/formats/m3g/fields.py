"""Descriptor-based field types for the declarative M3G schema. Each decodes, validates and encodes its values."""

import math
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Generic, Self, TypeVar, overload

import numpy as np

from grove3d.core.attribute_types import NDArray
from grove3d.core.errors import InvalidValueError

T = TypeVar("T")
INT_MAX = 2**31 - 1
FLOAT32_MIN_NORMAL, FLOAT32_MAX = float(np.finfo(np.float32).tiny), float(np.finfo(np.float32).max)
_COUNT = struct.Struct("<I")

RecordIndices = Mapping["M3GRecord", int]


class ObjectCursor:
    """The unread bytes of one object, and the previously decoded records by object index."""

    def __init__(self, data: memoryview, previous_records: "Sequence[M3GRecord | None]") -> None:
        self.remaining, self.previous_records = data, previous_records

    def read_bytes(self, size: int) -> memoryview:
        self.require_bytes(size)
        chunk, self.remaining = self.remaining[:size], self.remaining[size:]
        return chunk

    def require_bytes(self, size: int) -> None:
        if size > len(self.remaining):
            raise InvalidValueError(f"needs {size:,} bytes, but only {len(self.remaining):,} remain in the object")

    def read_uint32(self) -> int:
        return int.from_bytes(self.read_bytes(4), "little")


class SchemaField(Generic[T]):
    """One field of a record. If `when` is set, the field is in the file only where `when(record)` is true."""

    def __init__(self, default: Any = None, *, when: Callable[[Any], object] | None = None) -> None:
        self.default, self.when = default, when

    @overload
    def __get__(self, record: None, owner: type) -> Self: ...
    @overload
    def __get__(self, record: "M3GRecord", owner: type) -> T: ...
    def __get__(self, record: "M3GRecord | None", owner: type) -> Any:
        return self if record is None else self.default

    def read(self, cursor: ObjectCursor, record: Any) -> Any:
        raise NotImplementedError

    def write(self, value: Any, record: Any, record_indices: RecordIndices) -> bytes:
        raise NotImplementedError

    def iter_references(self, value: Any) -> "Iterator[M3GRecord]":
        return iter(())


class IntField(SchemaField[int]):
    """A little-endian integer with the `struct` format character `code`, in the range `low` to `high`."""

    def __init__(self, code: str, default: int = 0, low: float = -math.inf, high: float = math.inf, **options: Any):
        super().__init__(default, **options)
        self.packer, self.low, self.high = struct.Struct("<" + code), low, high

    def read(self, cursor: ObjectCursor, record: Any) -> Any:
        (value,) = self.packer.unpack(cursor.read_bytes(self.packer.size))
        if not self.low <= value <= self.high:
            raise InvalidValueError(f"is {value}, expected {self.low} to {self.high}")
        return value

    def write(self, value: Any, record: Any, record_indices: RecordIndices) -> bytes:
        return self.packer.pack(value)


class EnumField(SchemaField[T]):
    """An enumeration. `values` maps each stored integer to its decoded value."""

    def __init__(self, values: Mapping[int, T], default: T | None = None, code: str = "B", **options: Any) -> None:
        super().__init__(default, **options)
        self.values, self.int_field = values, IntField(code)
        self.encoded_values = {value: self.int_field.packer.pack(constant) for constant, value in values.items()}

    def read(self, cursor: ObjectCursor, record: Any) -> Any:
        if (constant := self.int_field.read(cursor, record)) not in self.values:
            raise InvalidValueError(f"is {constant}, expected one of {', '.join(map(str, self.values))}")
        return self.values[constant]

    def write(self, value: Any, record: Any, record_indices: RecordIndices) -> bytes:
        return self.encoded_values[value]


def make_enum_field(first_value: int, names: str, default: str | None = None, **options: Any) -> EnumField[str]:
    """Return an enumeration field whose space-separated `names` have consecutive values from `first_value`."""
    return EnumField(dict(enumerate(names.split(), first_value)), default, **options)


def make_bool_field(default: bool = False) -> EnumField[bool]:
    return EnumField({0: False, 1: True}, default)


def sanitize_floats(values: Any) -> NDArray:
    """Return `values` as float32 without negative zeros, denormals or infinities, which M3G loaders reject."""
    clamped = np.clip(values, -FLOAT32_MAX, FLOAT32_MAX)
    return np.where(abs(clamped) < FLOAT32_MIN_NORMAL, 0, clamped).astype("<f4")


class FloatField(SchemaField[float]):
    """A float32 in the range `low` to `high`. Writing clamps to that range and flushes denormals to zero."""

    def __init__(
        self, default: float = 0.0, low: float = -FLOAT32_MAX, high: float = FLOAT32_MAX, **options: Any
    ) -> None:
        super().__init__(default, **options)
        self.low, self.high = low, high

    def read(self, cursor: ObjectCursor, record: Any) -> Any:
        (value,) = struct.unpack("<f", cursor.read_bytes(4))
        if not self.low <= value <= self.high:
            raise InvalidValueError(f"is {value:g}, expected {self.low:g} to {self.high:g}")
        return value

    def write(self, value: Any, record: Any, record_indices: RecordIndices) -> bytes:
        clamped = min(max(value, self.low), self.high)
        return struct.pack("<f", clamped if abs(clamped) >= FLOAT32_MIN_NORMAL else 0.0)


class Unorm8Field(SchemaField[float]):
    """A value from 0 to 1, stored as one unsigned normalised byte."""

    def read(self, cursor: ObjectCursor, record: Any) -> Any:
        return cursor.read_bytes(1)[0] / 255

    def write(self, value: Any, record: Any, record_indices: RecordIndices) -> bytes:
        return bytes([round(min(max(value, 0), 1) * 255)])


class StringField(SchemaField[str]):
    """A null-terminated UTF-8 string."""

    def read(self, cursor: ObjectCursor, record: Any) -> Any:
        text, terminator, _ = bytes(cursor.remaining).partition(b"\0")
        if not terminator:
            raise InvalidValueError("has no null terminator")
        cursor.read_bytes(len(text) + 1)
        return text.decode(errors="replace")

    def write(self, value: Any, record: Any, record_indices: RecordIndices) -> bytes:
        return bytes(value.encode(errors="replace") + b"\0")


class ArrayField(SchemaField[NDArray]):
    """A NumPy array.

    `get_dtype_and_shape(record)` derives both from the preceding fields. A shape of None means that a uint32 length
    precedes the data.
    """

    def __init__(
        self,
        get_dtype_and_shape: Callable[[Any], tuple[Any, tuple[int, ...] | None]],
        default: Any = None,
        **options: Any,
    ):
        super().__init__(default, **options)
        self.get_dtype_and_shape = get_dtype_and_shape

    def read(self, cursor: ObjectCursor, record: Any) -> Any:
        dtype, shape = self.get_dtype_and_shape(record)
        shape = (cursor.read_uint32(),) if shape is None else shape
        array = np.frombuffer(cursor.read_bytes(math.prod(shape) * np.dtype(dtype).itemsize), dtype).reshape(shape)
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            raise InvalidValueError("contains a NaN or an infinity, expected finite values")
        return array

    def write(self, value: Any, record: Any, record_indices: RecordIndices) -> bytes:
        dtype, shape = self.get_dtype_and_shape(record)
        data = (sanitize_floats(value) if dtype == "<f4" else np.asarray(value, dtype)).tobytes()
        return data if shape is not None else _COUNT.pack(len(data) // np.dtype(dtype).itemsize) + data


class TupleField(SchemaField[tuple[Any, ...]]):
    """Consecutive fields that decode to one tuple."""

    def __init__(self, *fields: SchemaField[Any], default: Any = None, **options: Any) -> None:
        super().__init__(default, **options)
        self.fields = fields

    def read(self, cursor: ObjectCursor, record: Any) -> Any:
        return tuple([field.read(cursor, record) for field in self.fields])

    def write(self, value: Any, record: Any, record_indices: RecordIndices) -> bytes:
        return b"".join(
            [field.write(item, record, record_indices) for field, item in zip(self.fields, value, strict=True)]
        )

    def iter_references(self, value: Any) -> "Iterator[M3GRecord]":
        for field, item in zip(self.fields, value, strict=True):
            yield from field.iter_references(item)


class OptionalField(SchemaField[T | None]):
    """A presence flag, followed by the field `inner` if the flag is set."""

    def __init__(self, inner: SchemaField[T]) -> None:
        super().__init__()
        self.inner, self._presence_flag = inner, make_bool_field()

    def read(self, cursor: ObjectCursor, record: Any) -> Any:
        return self.inner.read(cursor, record) if self._presence_flag.read(cursor, record) else None

    def write(self, value: Any, record: Any, record_indices: RecordIndices) -> bytes:
        return b"\0" if value is None else b"\1" + self.inner.write(value, record, record_indices)

    def iter_references(self, value: Any) -> "Iterator[M3GRecord]":
        return iter(()) if value is None else self.inner.iter_references(value)


class ListField(SchemaField[Sequence[T]]):
    """A uint32 count, followed by that many values of the field `inner`."""

    def __init__(self, inner: SchemaField[T], min_count: int = 0) -> None:
        super().__init__(())
        self.inner, self.min_count = inner, min_count

    def read(self, cursor: ObjectCursor, record: Any) -> Any:
        if (count := cursor.read_uint32()) < self.min_count:
            raise InvalidValueError(f"has {count} items, expected at least {self.min_count}")
        cursor.require_bytes(count)
        return [self.inner.read(cursor, record) for _ in range(count)]

    def write(self, value: Any, record: Any, record_indices: RecordIndices) -> bytes:
        return _COUNT.pack(len(value)) + b"".join([self.inner.write(item, record, record_indices) for item in value])

    def iter_references(self, value: Any) -> "Iterator[M3GRecord]":
        for item in value:
            yield from self.inner.iter_references(item)


class ReferenceField(SchemaField[Any]):
    """The index of a previous object of the class `class_name`.

    Index 0 decodes to None, which is an error if `required`.
    """

    def __init__(self, class_name: str, required: bool = False) -> None:
        super().__init__()
        self.class_name, self.required = class_name, required

    def read(self, cursor: ObjectCursor, record: Any) -> Any:
        if (index := cursor.read_uint32()) >= len(cursor.previous_records):
            raise InvalidValueError(f"refers to object {index}, expected an index below {len(cursor.previous_records)}")
        target = cursor.previous_records[index]
        if not (
            isinstance(target, M3GRecord.classes_by_name[self.class_name]) or (target is None and not self.required)
        ):
            raise InvalidValueError(
                f"must be of the class {self.class_name}, not {target.type_name if target else 'null'}"
            )
        return target

    def write(self, value: Any, record: Any, record_indices: RecordIndices) -> bytes:
        return _COUNT.pack(0 if value is None else record_indices[value])

    def iter_references(self, value: Any) -> "Iterator[M3GRecord]":
        return iter(() if value is None else (value,))


class M3GRecord:
    """One object of an M3G file. Fields are stored in declaration order, those of base classes first."""

    classes_by_name: ClassVar[dict[str, type["M3GRecord"]]] = {}
    classes_by_type_id: ClassVar[dict[int, type["M3GRecord"]]] = {}
    fields: ClassVar[dict[str, SchemaField[Any]]] = {}
    type_id: ClassVar[int]

    location = ""
    """The object index and type in the input file, for error messages."""

    def __init_subclass__(cls, type_id: int | None = None) -> None:
        cls.fields = cls.fields | {name: field for name, field in vars(cls).items() if isinstance(field, SchemaField)}
        cls.classes_by_name[cls.__name__] = cls
        if type_id is not None:
            cls.type_id, cls.classes_by_type_id[type_id] = type_id, cls

    def __init__(self, **values: Any) -> None:
        assert values.keys() <= self.fields.keys(), values.keys()
        self.__dict__.update(values)

    @property
    def type_name(self) -> str:
        return type(self).__name__

    def _iter_present_fields(self) -> Iterator[tuple[str, SchemaField[Any]]]:
        return ((name, field) for name, field in self.fields.items() if field.when is None or field.when(self))

    def decode(self, cursor: ObjectCursor) -> None:
        for name, field in self._iter_present_fields():
            try:
                self.__dict__[name] = field.read(cursor, self)
            except InvalidValueError as error:
                raise InvalidValueError(f"{name} {error}") from None
        if cursor.remaining:
            raise InvalidValueError(f"{len(cursor.remaining):,} trailing bytes after the last field, expected 0")

    def encode(self, record_indices: RecordIndices) -> bytes:
        return b"".join(
            [field.write(getattr(self, name), self, record_indices) for name, field in self._iter_present_fields()]
        )

    def list_references(self) -> "list[M3GRecord]":
        """Return the records that this record refers to directly."""
        values = self.__dict__
        return [
            target
            for name, field in self.fields.items()
            if name in values
            for target in field.iter_references(values[name])
        ]

    def get_values(self, names: str) -> dict[str, Any]:
        """Return the fields with the space-separated `names`, as keyword arguments for a scene object."""
        return {name: getattr(self, name) for name in names.split()}
