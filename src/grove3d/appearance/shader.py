"""ShaderAppearance: user-defined vertex and fragment shaders, written in Python."""

from collections.abc import Callable
from typing import Any

import numpy as np

from grove3d.appearance.appearance import Appearance
from grove3d.appearance.image import Image2D
from grove3d.appearance.texture import Texture, Texture2D
from grove3d.core.attribute_types import MappingOf, Nullable, make_read_only, to_float_array
from grove3d.core.attributes import Attribute
from grove3d.core.objects import SceneObject


class _FunctionAttribute(Attribute[Callable[..., Any]]):
    def convert(self, value: Any) -> Any:
        if not callable(value):
            raise TypeError(f"expected a function, got {type(value).__name__}")
        return value


class _UniformAttribute(Attribute[Any]):
    def convert(self, value: Any) -> Any:
        if isinstance(value, Texture | Image2D):
            return value if isinstance(value, Texture) else Texture2D(value)
        array = to_float_array(value).astype(np.float64)
        if array.ndim > 2 or not array.size:
            raise ValueError(f"expected a number, vector, matrix, Image2D or Texture, got shape {array.shape}")
        return make_read_only(array)

    def list_references(self, value: Any) -> tuple[SceneObject, ...]:
        return (value,) if isinstance(value, Texture) else ()


class ShaderAppearance(Appearance):
    """An appearance with Python functions as shaders: `vertex(vertex, uniforms)` and `fragment(fragment, uniforms)`.

    Each function is traced once with symbolic values, and the trace is compiled. Values that change belong in
    `uniforms`, which maps names to numbers, vectors, matrices, images or textures and needs no recompilation.
    docs/shaders.md lists the functions' inputs and the operations that they may use.
    """

    vertex = Nullable(_FunctionAttribute())
    fragment = Nullable(_FunctionAttribute())
    uniforms = MappingOf(_UniformAttribute())

    def set_uniforms(self, **values: Any) -> None:
        """Set the uniforms named in `values`, and keep the others."""
        self.uniforms = {**self.uniforms, **values}
