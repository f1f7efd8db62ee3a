"""The vertex stage: attribute fetch, the user's vertex shader, and the transform from object space to view space."""

from functools import reduce

from grove3d.core.fork_safe_locks import cached_property
from grove3d.shading.features import ShaderFeatures
from grove3d.shading.functions import cross, maximum, normalize, select
from grove3d.shading.ir.vectors import Mat, Vec, dot, vec
from grove3d.shading.shader_inputs import ShaderInputs, VertexInputs
from grove3d.shading.user_shaders import run_vertex_shader


def pad_to_vec4(value: Vec) -> Vec:
    """Extend `value` to four components with those of (0, 0, 0, 1)."""
    return vec(value, (0, 0, 0, 1)[len(value) :])


class ObjectSpaceVertex:
    """A vertex's attributes in object space, after any user vertex shader."""

    def __init__(self, inputs: VertexInputs, features: ShaderFeatures) -> None:
        self.values = {name: inputs.read_attribute(name) for name, _ in features.attributes}
        self.origin = inputs.read_uniform("origin", 3)
        if features.shaders and features.shaders.vertex:
            run_vertex_shader(inputs, features.shaders, self.values, self.origin)

    @property
    def position(self) -> Vec:
        """The object-space position, relative to `origin`."""
        return self.values["position"]

    @property
    def color(self) -> Vec | None:
        return pad_to_vec4(self.values["color"]) if "color" in self.values else None

    def get_texcoord(self, set_index: int) -> Vec:
        return pad_to_vec4(self.values.get(f"texcoord{set_index}", vec(0)))


class TransformedVertex(ObjectSpaceVertex):
    """A vertex with its view-space and world-space position, and its view-space normal."""

    def __init__(self, inputs: ShaderInputs, features: ShaderFeatures) -> None:
        super().__init__(inputs, features)
        self._inputs = inputs
        self.is_triangle_vertex = features.vertices_per_primitive == 3
        self.view_position = inputs.view_from_object @ vec(self.position, 1)

    @property
    def has_normal(self) -> bool:
        return "normal" in self.values

    @cached_property
    def view_normal(self) -> Vec:
        """The unit view-space normal. Without vertex normals it is the object's +Z axis."""
        return normalize(compute_normal_matrix(self._inputs.view_from_object) @ self.values.get("normal", vec(0, 0, 1)))

    @cached_property
    def world_position(self) -> Vec:
        return self._inputs.world_from_view @ vec(self.view_position, 1)


def compute_normal_matrix(matrix: Mat) -> Mat:
    """Return the inverse transpose of the linear part of `matrix`, up to a positive factor.

    It is computed from cofactors, so it also exists when one scale factor is zero.
    """
    max_magnitude = reduce(maximum, (abs(value) for row in matrix.rows for value in row.xyz))
    a, b, c = (row.xyz * (1 / max_magnitude) for row in matrix.rows)
    sign = select(dot(a, cross(b, c)) < 0, -1, 1)
    return Mat([cross(b, c) * sign, cross(c, a) * sign, cross(a, b) * sign])
