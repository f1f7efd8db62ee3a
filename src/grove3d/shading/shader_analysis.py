"""Static analysis of user shaders, by tracing them once with placeholder inputs."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from grove3d.shading.features import SamplerState, ShaderFeatures
from grove3d.shading.ir.graph import Scalar, ValueKind, is_constant, make_constant
from grove3d.shading.ir.vectors import Mat, Vec, vec
from grove3d.shading.shader_inputs import LightKind, LightParameters, ShaderInputs, V
from grove3d.shading.user_shaders import run_fragment_shader
from grove3d.shading.vertex import ObjectSpaceVertex


def _make_placeholder(size: int, is_varying: bool = True) -> Vec:
    return Vec(Scalar("placeholder", ValueKind.FLOAT, is_varying=is_varying) for _ in range(size))


class _PlaceholderInputs(ShaderInputs):
    def __init__(self, features: ShaderFeatures) -> None:
        self._attributes = {name: _make_placeholder(width) for name, width in features.attributes}
        self.world_from_view = Mat.from_row_major(_make_placeholder(12), 4)
        self.pixel = _make_placeholder(2)
        self.front_facing = _make_placeholder(1).x > 0

    def read_attribute(self, name: str) -> Vec:
        return self._attributes[name]

    def read_uniform(self, name: str, size: int) -> Vec:
        return _make_placeholder(size, is_varying=False)

    def sample_texture(
        self, name: str, sampler_state: SamplerState, coordinates: Vec, ddx: Vec | None, ddy: Vec | None
    ) -> Vec:
        return vec(_make_placeholder(3), _make_placeholder(1) if sampler_state.format.has_alpha else make_constant(1))

    def reduce_lights(self, kind: LightKind, initial: Vec, body: Callable[[LightParameters, Vec], Vec]) -> Vec:
        return _make_placeholder(len(initial))

    def reduce_clip_planes(self, initial: Vec, body: Callable[[Vec, Vec], Vec]) -> Vec:
        return _make_placeholder(len(initial))

    def interpolate(self, value: V, flat: bool = False) -> V:
        return value

    def compute_derivatives(self, value: Vec) -> tuple[Vec, Vec]:
        return _make_placeholder(len(value)), _make_placeholder(len(value))

    def compute_face_normal(self, position: Vec) -> Vec:
        return _make_placeholder(3)

    def get_point_offset(self) -> Vec:
        return _make_placeholder(2)

    get_line_direction = get_point_offset

    def discard(self, condition: Scalar) -> None:
        pass

    def write_depth_from_image(self, name: str, coordinates: Vec) -> None:
        pass


class ShaderEffects(NamedTuple):
    moves_vertices: bool
    sets_alpha: bool


@lru_cache(maxsize=4096)
def analyze_user_shaders(features: ShaderFeatures) -> ShaderEffects:
    """Return whether the shaders of `features` move vertices or set alpha. Raise ShaderError if tracing fails."""
    shaders = features.shaders
    assert shaders
    inputs = _PlaceholderInputs(features)
    vertex = ObjectSpaceVertex(inputs, features)
    color = vertex.values.get("color")
    replaces_rgba = color is not None and color is not inputs._attributes.get("color") and len(color) == 4
    sets_alpha = replaces_rgba and color is not None and not is_constant(color.a, 1)
    if shaders.fragment:
        position, normal, input_color = _make_placeholder(3), _make_placeholder(3), _make_placeholder(4)
        alpha = run_fragment_shader(inputs, shaders, vertex.values, vertex.origin, position, normal, input_color).a
        sets_alpha = sets_alpha if alpha is input_color.a else not is_constant(alpha, 1)
    return ShaderEffects(vertex.position is not inputs.read_attribute("position"), sets_alpha)
