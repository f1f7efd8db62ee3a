"""GLSL-style vectors and matrices of symbolic scalars, for the shader IR."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias, overload

from grove3d.shading.ir.graph import Operand, Scalar, build_binary, make_constant

VecLike: TypeAlias = "Vec | Operand | Iterable[Operand]"

_SWIZZLE_INDICES = {letter: index for letters in ("xyzw", "rgba", "stpq") for index, letter in enumerate(letters)}


def _make_operator(op: str, reflected: bool = False) -> "Callable[[Vec, VecLike], Vec]":
    def apply(self: "Vec", other: VecLike) -> "Vec":
        left, right = (other, self) if reflected else (self, other)
        result: Vec = map_components(lambda a, b: build_binary(op, a, b), left, right)
        return result

    return apply


def _make_component_property(index: int) -> Any:
    return property(lambda self: self[index])


class Vec:
    """A vector of symbolic scalars, with componentwise operators and swizzles such as `.xy` and `.rgb`."""

    __slots__ = ("components",)
    __array_ufunc__ = None

    def __init__(self, components: Iterable[Operand]) -> None:
        self.components = tuple([make_constant(component) for component in components])

    x: Scalar = _make_component_property(0)
    y: Scalar = _make_component_property(1)
    z: Scalar = _make_component_property(2)
    w: Scalar = _make_component_property(3)
    r, g, b, a = x, y, z, w

    def __getattr__(self, name: str) -> "Vec":
        if len(name) < 2 or any(_SWIZZLE_INDICES.get(letter, 4) >= len(self) for letter in name):
            raise AttributeError(f"a vector of {len(self)} components has no .{name}")
        return Vec(self.components[_SWIZZLE_INDICES[letter]] for letter in name)

    def __len__(self) -> int:
        return len(self.components)

    def __iter__(self) -> Iterator[Scalar]:
        return iter(self.components)

    @overload
    def __getitem__(self, index: int) -> Scalar: ...
    @overload
    def __getitem__(self, index: slice) -> "Vec": ...
    def __getitem__(self, index: int | slice) -> "Scalar | Vec":
        if isinstance(index, slice):
            return Vec(self.components[index])
        if not -len(self) <= index < len(self):
            raise IndexError(f"a vector of {len(self)} components has no index {index}")
        return self.components[index]

    __add__, __radd__ = _make_operator("add"), _make_operator("add", True)
    __sub__, __rsub__ = _make_operator("sub"), _make_operator("sub", True)
    __mul__, __rmul__ = _make_operator("mul"), _make_operator("mul", True)
    __truediv__, __rtruediv__ = _make_operator("truediv"), _make_operator("truediv", True)
    __lt__, __le__ = _make_operator("lt"), _make_operator("le")
    __gt__, __ge__ = _make_operator("gt"), _make_operator("ge")
    __eq__, __ne__ = _make_operator("eq"), _make_operator("ne")  # type: ignore[assignment]
    __and__, __or__ = _make_operator("and"), _make_operator("or")

    def __invert__(self) -> "Vec":
        return Vec(~component for component in self)

    def __neg__(self) -> "Vec":
        return Vec(-component for component in self)

    def __abs__(self) -> "Vec":
        return Vec(abs(component) for component in self)

    def __mod__(self, other: VecLike) -> Any:
        return map_components(lambda a, b: make_constant(a) % b, self, other)

    def __pow__(self, exponent: int) -> "Vec":
        return Vec(component**exponent for component in self)

    def __bool__(self) -> bool:
        return bool(self.components[0])


class Mat:
    """A matrix of symbolic scalars. `matrix @ vector` multiplies, and indexing returns a row."""

    def __init__(self, rows: Iterable[Vec]) -> None:
        self.rows = tuple(rows)

    @classmethod
    def from_row_major(cls, values: Vec, column_count: int) -> "Mat":
        return cls(values[start : start + column_count] for start in range(0, len(values), column_count))

    def __getitem__(self, index: int) -> Vec:
        return self.rows[index]

    def __matmul__(self, vector: VecLike) -> Vec:
        return Vec(dot(row, vector) for row in self.rows)


def vec(*values: VecLike) -> Vec:
    """Concatenate the scalars and vectors `values` into one vector, as in `vec(color.rgb, 1)`."""
    return Vec(component for value in values for component in (value if isinstance(value, Iterable) else (value,)))


def map_components(function: Callable[..., Scalar], *values: Any) -> Any:
    """Apply the scalar `function` componentwise to `values`, broadcasting scalars. With no vector, return a scalar."""
    sizes = {len(value) for value in values if hasattr(value, "__len__")}
    if len(sizes) > 1:
        raise TypeError(f"cannot combine vectors of {' and '.join(map(str, sorted(sizes)))} components")
    if not sizes:
        return function(*values)
    return Vec(function(*[v[i] if hasattr(v, "__len__") else v for v in values]) for i in range(sizes.pop()))


def dot(a: VecLike, b: VecLike) -> Scalar:
    # Sum in reverse, so that a translation or other constant term starts the chain of multiply-adds.
    return sum(reversed((vec(a) * b).components), make_constant(0))
