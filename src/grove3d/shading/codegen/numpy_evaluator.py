"""A NumPy interpreter for shader graphs, used by baking and by back ends that do not rasterise."""

import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from grove3d.shading.features import SamplerState
from grove3d.shading.ir.graph import Scalar, ValueKind, iter_postorder, make_constant, unpack_bundle
from grove3d.shading.ir.vectors import Mat, Vec, vec
from grove3d.shading.shader_inputs import EnvironmentLightParameters, LightKind, LightParameters, ShaderInputs, V

NDArray = npt.NDArray[Any]
SampleFunction = Callable[[NDArray], NDArray]
"""Maps (N, dimension_count) texture coordinates to (N, 4) RGBA."""

_DTYPES = {ValueKind.FLOAT: np.float64, ValueKind.INT: np.int32, ValueKind.BOOL: np.bool_}
_OPERATORS = ("add", "sub", "mul", "truediv", "and", "or", "xor", "lshift", "rshift", "neg", "abs")
_OPERATIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, f"__{name}__") for name in (*_OPERATORS, "lt", "le", "gt", "ge", "eq", "ne")},
    "not": np.logical_not,
    "minimum": lambda a, b: np.where(a < b, a, b),
    "maximum": lambda a, b: np.where(a > b, a, b),
    "floor": np.floor,
    "nearest": np.rint,
    "sqrt": np.sqrt,
    "select": np.where,
}


def to_symbolic_vector(array: npt.ArrayLike) -> Vec:
    """Return a Vec whose components are the slices of `array` along its last axis."""
    components = np.moveaxis(np.asarray(array, np.float64), -1, 0)
    return Vec(
        Scalar("array", ValueKind.FLOAT, data=component, is_varying=bool(component.ndim)) for component in components
    )


def evaluate(values: Iterable[Scalar], row_count: int) -> NDArray:
    """Evaluate `values` and return a (row_count, len(values)) float64 array."""
    with np.errstate(all="ignore"):  # both sides of a select are computed
        return _stack_columns(_evaluate_nodes(list(values), {}), row_count)


def _stack_columns(values: Sequence[Any], row_count: int) -> NDArray:
    return np.stack([np.broadcast_to(value, row_count) for value in values], axis=-1, dtype=np.float64)


def _evaluate_nodes(roots: Sequence[Scalar], variables: dict[Any, Any]) -> list[Any]:
    values_by_id: dict[int, Any] = {}
    for node in iter_postorder(roots, lambda node: () if node.op == "loop" else node.args):
        args = () if node.op == "loop" else [values_by_id[id(arg)] for arg in node.args]
        if node.op in _OPERATIONS:
            values_by_id[id(node)] = _OPERATIONS[node.op](*args)
        else:
            values_by_id[id(node)] = _evaluate_special_node(node, args, variables)
    return [values_by_id[id(root)] for root in roots]


def _evaluate_special_node(node: Scalar, args: Sequence[Any], variables: dict[Any, Any]) -> Any:
    match node.op:
        case "constant" | "array":
            return np.asarray(node.data, _DTYPES[node.kind])
        case "convert":
            return np.asarray(args[0]).astype(_DTYPES[node.kind])
        case "bitcast" if node.kind == ValueKind.INT:
            return np.asarray(args[0], np.float32).view(np.int32)
        case "bitcast":
            return np.asarray(args[0], np.int32).view(np.float32).astype(np.float64)
        case "variable":
            return variables[node.data]
        case "extract":
            return args[0][node.data]
        case "sample":
            return node.data(_stack_columns(args, np.broadcast(*args).size)).T
        case "branch":
            half = len(args) // 2
            return args[1 : 1 + half] if np.any(args[0]) else args[1 + half :]
        case "loop":
            half = len(node.args) // 2
            count, *values = _evaluate_nodes(node.args[: 1 + half], variables)
            for index in range(int(count)):
                carried = {
                    (node.data, variable_index): value
                    for variable_index, value in enumerate([np.int32(index), *values], -1)
                }
                values = _evaluate_nodes(node.args[1 + half :], variables | carried)
            return values
    raise NotImplementedError(f"the NumPy evaluator does not support the operation {node.op!r}")


class ArrayShaderInputs(ShaderInputs):
    """ShaderInputs whose fragments are the rows of `arrays`: vertices, or points that the caller has interpolated.

    Matrices are 4x4. For other inputs, set the attributes of ShaderInputs, `lights`, `clip_planes` and `normal` with
    `to_symbolic_vector`. `discarded` is true for the discarded rows.
    """

    def __init__(
        self,
        arrays: Mapping[str, NDArray],
        uniforms: Mapping[str, npt.ArrayLike],
        samplers: Mapping[str, SampleFunction] | None = None,
        view_from_object: NDArray | None = None,
        world_from_view: NDArray | None = None,
    ) -> None:
        self.arrays, self.uniforms, self.samplers = arrays, {"origin": (0, 0, 0), **uniforms}, samplers or {}
        self.view_from_object, self.world_from_view = (
            Mat(map(Vec, (np.eye(4) if matrix is None else matrix)[:3].tolist()))
            for matrix in (view_from_object, world_from_view)
        )
        self.perspective = make_constant(1)
        self.tint, self.ambient_light, self.pixel = vec(1, 1, 1, 1), vec(0, 0, 0), vec(0.5, 0.5)
        self.front_facing, self.discarded = make_constant(True, ValueKind.BOOL), make_constant(False, ValueKind.BOOL)
        self.lights: dict[LightKind, Sequence[LightParameters]] = {}
        self.environment_light: EnvironmentLightParameters | None = None
        self.environment_sampler: SampleFunction = np.zeros_like
        """Maps rows of (u, v, LOD) to RGB."""
        self.clip_planes: Sequence[Vec] = ()
        self.normal = vec(0, 0, 1)
        """The value that `compute_face_normal` returns."""

    def read_attribute(self, name: str) -> Vec:
        return to_symbolic_vector(self.arrays[name])

    def read_uniform(self, name: str, size: int) -> Vec:
        return Vec(np.ravel(self.uniforms[name])[:size].tolist())

    def sample_texture(
        self, name: str, sampler_state: SamplerState, coordinates: Vec, ddx: Vec | None, ddy: Vec | None
    ) -> Vec:
        texel = Scalar("sample", ValueKind.BUNDLE, *coordinates, data=self.samplers[name])
        return Vec(unpack_bundle(texel, [ValueKind.FLOAT] * 4))

    def get_environment_light(self) -> EnvironmentLightParameters:
        assert self.environment_light
        return self.environment_light

    def sample_environment_map(self, coordinates: Vec, lod: Scalar | int) -> Vec:
        texel = Scalar("sample", ValueKind.BUNDLE, *coordinates, make_constant(lod), data=self.environment_sampler)
        return Vec(unpack_bundle(texel, [ValueKind.FLOAT] * 3))

    def reduce_lights(self, kind: LightKind, initial: Vec, body: Callable[[LightParameters, Vec], Vec]) -> Vec:
        for light in self.lights.get(kind, ()):
            initial = body(light, initial)
        return initial

    def reduce_clip_planes(self, initial: Vec, body: Callable[[Vec, Vec], Vec]) -> Vec:
        for plane in self.clip_planes:
            initial = body(plane, initial)
        return initial

    def interpolate(self, value: V, flat: bool = False) -> V:
        return value

    def compute_derivatives(self, value: Vec) -> tuple[Vec, Vec]:
        return value * 0, value * 0

    def compute_face_normal(self, position: Vec) -> Vec:
        return self.normal

    def get_point_offset(self) -> Vec:
        return vec(0, 0)

    def get_line_direction(self) -> Vec:
        return vec(1, 0)

    def discard(self, condition: Scalar) -> None:
        self.discarded = self.discarded | condition

    def write_depth_from_image(self, name: str, coordinates: Vec) -> None:
        """Do nothing: there is no depth buffer."""
