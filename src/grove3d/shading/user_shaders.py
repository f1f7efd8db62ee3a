"""Traces user vertex and fragment shaders: builds their arguments, and reports their exceptions as ShaderError."""

import math
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from grove3d.core.errors import ShaderError
from grove3d.shading.features import SamplerState, UserShaders
from grove3d.shading.ir.graph import ValueKind, convert
from grove3d.shading.ir.vectors import Mat, Vec, VecLike, vec
from grove3d.shading.shader_inputs import ShaderInputs, VertexInputs

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_COMPONENT_COUNTS = {"position": (3,), "normal": (3,), "color": (3, 4)}
"""The valid component counts of built-in vertex values. Other values may have 1 to 4 components."""


class ShaderNamespace:
    """The attribute namespace that a shader receives. A vertex shader may also assign to it."""

    def __init__(self, values: dict[str, Any]) -> None:
        self.__dict__.update(values)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"unknown name {name!r}; available names: {', '.join(self.__dict__) or 'none'}")


class UniformSampler:
    """A texture uniform. `fragment_inputs` supplies derivatives, and is None in a vertex shader."""

    def __init__(
        self, inputs: VertexInputs, name: str, sampler_state: SamplerState, fragment_inputs: ShaderInputs | None
    ) -> None:
        self._inputs, self._fragment_inputs = inputs, fragment_inputs
        self._name, self._sampler_state = name, sampler_state

    def sample(self, coordinates: VecLike) -> Vec:
        """Return the texture's RGBA at `coordinates`. A vertex shader samples mipmap level 0."""
        vector = vec(coordinates)
        dimension_count = 3 if self._sampler_state.is_cube_map else self._sampler_state.dimension_count
        if len(vector) != dimension_count:
            raise TypeError(f"coordinates must have {dimension_count} components for this texture, got {len(vector)}")
        ddx, ddy = self._fragment_inputs.compute_derivatives(vector) if self._fragment_inputs else (None, None)
        return self._inputs.sample_texture(self._name, self._sampler_state, vector, ddx, ddy)


def _build_uniform_namespace(
    inputs: VertexInputs, shaders: UserShaders, fragment_inputs: ShaderInputs | None
) -> ShaderNamespace:
    values: dict[str, Any] = {}
    for name, declaration in shaders.uniforms:
        if isinstance(declaration, SamplerState):
            values[name] = UniformSampler(inputs, f"user {name}", declaration, fragment_inputs)
        else:
            components = inputs.read_uniform(f"user {name}", math.prod(declaration))
            if len(declaration) == 2:
                values[name] = Mat.from_row_major(components, declaration[1])
            else:
                values[name] = components if declaration else components.x
    return ShaderNamespace(values)


def _to_public_name(name: str) -> str:
    return "texcoord" if name == "texcoord0" else name.removeprefix("user ")


def _unwrap_scalar(value: Vec) -> Any:
    return value.x if len(value) == 1 else value


@contextmanager
def _translate_shader_errors(function: Callable[..., Any]) -> Iterator[None]:
    """Re-raise any exception as a ShaderError with the file and line of the user's code in `function`."""
    try:
        yield
    except Exception as error:
        frames = list(traceback.extract_tb(error.__traceback__))
        frames = [frame for frame in frames if _PACKAGE_DIRECTORY not in Path(frame.filename).parents]
        frames = [frame for frame in frames if Path(frame.filename).name != "contextlib.py"]
        if frames:
            location = f"{frames[-1].filename}, line {frames[-1].lineno}, in {frames[-1].name}"
        elif code := getattr(function, "__code__", None):
            location = f"{code.co_filename}, line {code.co_firstlineno}, in {code.co_name}"
        else:
            location = repr(function)
        raise ShaderError(f"{location}: {error}") from error


def _validate_vector(value: Any, name: str, component_counts: tuple[int, ...]) -> Vec:
    result = vec(() if value is None else value)
    if len(result) not in component_counts:
        raise TypeError(f"{name} must have {' or '.join(map(str, component_counts))} components, got {len(result)}")
    return Vec(convert(component, ValueKind.FLOAT) for component in result)


def run_vertex_shader(inputs: VertexInputs, shaders: UserShaders, values: dict[str, Vec], origin: Vec) -> None:
    """Trace `shaders.vertex`, and store the attributes that it assigns in `values`."""
    assert shaders.vertex
    internal_names = {"normal": "normal", "color": "color", "texcoord": "texcoord0"}
    internal_names |= {_to_public_name(name): name for name in values}
    initial_values = {_to_public_name(name): _unwrap_scalar(value) for name, value in values.items()}
    initial_values["position"] = values["position"] + origin
    vertex = ShaderNamespace(initial_values)
    with _translate_shader_errors(shaders.vertex):
        if shaders.vertex(vertex, _build_uniform_namespace(inputs, shaders, None)) is not None:
            raise TypeError("a vertex shader must return None; assign vertex.position and other values instead")
        for name, value in vars(vertex).items():
            if value is not initial_values.get(name):
                result = _validate_vector(value, f"vertex.{name}", _COMPONENT_COUNTS.get(name, (1, 2, 3, 4)))
                values[internal_names.get(name, f"user {name}")] = result - origin if name == "position" else result


def run_fragment_shader(
    inputs: ShaderInputs,
    shaders: UserShaders,
    values: dict[str, Vec],
    origin: Vec,
    position: Vec,
    normal: Vec,
    color: Vec,
) -> Vec:
    """Trace `shaders.fragment` and return its RGBA. `color` is the result of the built-in shading."""
    assert shaders.fragment

    def make_derivative_function(axis: int) -> Callable[[VecLike], Any]:
        return lambda value: _unwrap_scalar(inputs.compute_derivatives(vec(value))[axis])

    fragment = {_to_public_name(name): _unwrap_scalar(inputs.interpolate(value)) for name, value in values.items()}
    fragment |= {
        "position": fragment["position"] + origin,
        "view_position": position,
        "world_position": inputs.world_from_view @ vec(position, 1),
        "normal": normal,
        "world_normal": inputs.world_from_view @ vec(normal, 0),
        "color": color,
        "pixel": inputs.pixel,
        "front_facing": inputs.front_facing,
        "discard": lambda condition: inputs.discard(convert(condition, ValueKind.BOOL)),
        "ddx": make_derivative_function(0),
        "ddy": make_derivative_function(1),
    }
    with _translate_shader_errors(shaders.fragment):
        returned = shaders.fragment(ShaderNamespace(fragment), _build_uniform_namespace(inputs, shaders, inputs))
        result = _validate_vector(returned, "the result", (3, 4))
    return result if len(result) == 4 else vec(result, color.a)
