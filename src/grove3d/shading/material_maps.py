"""The parameters of a physical material at a fragment: its uniforms times its maps, and its tangent frames."""

from typing import NamedTuple

from grove3d.shading.features import ShaderFeatures, TextureUnitFeatures
from grove3d.shading.functions import cross, normalize, select
from grove3d.shading.ir.graph import Scalar, make_constant
from grove3d.shading.ir.vectors import Mat, Vec, dot, vec
from grove3d.shading.shader_inputs import ShaderInputs
from grove3d.shading.texcoords import compute_texture_coordinates
from grove3d.shading.vertex import TransformedVertex


class TextureCoordinates(NamedTuple):
    """Texture coordinates and their screen-space derivatives."""

    value: Vec
    ddx: Vec
    ddy: Vec


class MaterialMaps:
    """Samples a material's maps, each at most once. Parameters and maps have the names of the material's attributes."""

    def __init__(self, inputs: ShaderInputs, features: ShaderFeatures, vertex: TransformedVertex) -> None:
        assert features.physical
        self._inputs, self._vertex, self._two_sided = inputs, vertex, features.two_sided
        self._units = {unit.name: unit for unit in features.physical.maps}
        self._channels = {binding.parameter: binding for binding in features.physical.channels}
        self._texels: dict[str, Vec] = {}
        self._coordinates: dict[str | int, TextureCoordinates] = {}

    def __contains__(self, map_name: str) -> bool:
        return map_name in self._units

    def read_scalar(self, parameter: str) -> Scalar:
        """Return the factor `parameter` times its channel of a map."""
        return self._inputs.read_uniform(parameter, 1).x * self.sample_channel(parameter)

    def read_color(self, parameter: str) -> Vec:
        """Return the linear RGB factor `parameter` times its map."""
        return self._inputs.read_uniform(parameter, 3) * self.sample_color(f"{parameter}_map").rgb

    def sample_channel(self, parameter: str) -> Scalar:
        """Return the channel of a map that holds `parameter`, or 1 if there is none."""
        binding = self._channels.get(parameter)
        return make_constant(1) if binding is None else self.sample_texel(binding.map_name)[binding.component]

    def sample_color(self, map_name: str) -> Vec:
        """Return the linear RGBA of a colour map, or white if the material has no such map."""
        if map_name not in self:
            return vec(1, 1, 1, 1)
        texel = self.sample_texel(map_name)
        has_packed_alpha = any(binding.map_name == map_name for binding in self._channels.values())
        return vec(texel.rgb, 1 if has_packed_alpha else texel.a)

    def sample_texel(self, map_name: str) -> Vec:
        if map_name not in self._texels:
            unit = self._units[map_name]
            coordinates = self._compute_coordinates(unit)
            self._texels[map_name] = self._inputs.sample_texture(map_name, unit.sampler_state, *coordinates)
        return self._texels[map_name]

    def _compute_coordinates(self, unit: TextureUnitFeatures) -> TextureCoordinates:
        """Maps share the varyings of a plain set of (u, v): a GPU has too few for one pair per map."""
        is_2d = unit.sampler_state.dimension_count == 2 and not unit.sampler_state.is_cube_map
        has_plain_uv = len(self._vertex.values.get(f"texcoord{unit.texcoord_set}", ())) <= 2
        if not is_2d or unit.texgen or unit.is_projective or (unit.has_transform and not has_plain_uv):
            if unit.name not in self._coordinates:
                value = compute_texture_coordinates(self._inputs, unit, self._vertex)
                self._coordinates[unit.name] = TextureCoordinates(value, *self._inputs.compute_derivatives(value))
            return self._coordinates[unit.name]
        if unit.texcoord_set not in self._coordinates:
            value = compute_texture_coordinates(self._inputs, unit._replace(has_transform=False), self._vertex)
            self._coordinates[unit.texcoord_set] = TextureCoordinates(value, *self._inputs.compute_derivatives(value))
        shared = self._coordinates[unit.texcoord_set]
        if not unit.has_transform:
            return shared
        transform = Mat.from_row_major(self._inputs.read_uniform(f"{unit.name} transform", 16)[:8], 4)
        return TextureCoordinates(*(transform @ vec(uv, 0, w) for uv, w in zip(shared, (1, 0, 0), strict=True)))

    def apply_normal_map(self, map_name: str, scale_name: str, position: Vec, normal: Vec) -> Vec:
        """Return `normal` perturbed by the tangent-space normal map `map_name`, if the material has it."""
        if map_name not in self:
            return normal
        tangent, bitangent = self.compute_tangents(map_name, position, normal)
        x, y, z = self.sample_texel(map_name).rgb * 2 - 1
        return normalize((tangent * x + bitangent * y) * self._inputs.read_uniform(scale_name, 1).x + normal * z)

    def compute_tangents(self, map_name: str | None, position: Vec, normal: Vec) -> tuple[Vec, Vec]:
        """Return the unit vectors towards the right and the top of map `map_name`. Both are negated on back faces.

        Without vertex tangents, they come from screen-space derivatives; of texture coordinate set 0 if `map_name` is
        None.
        """
        inputs = self._inputs
        side_sign = select(inputs.front_facing, 1, -1) if self._two_sided else make_constant(1)
        if "tangent" in self._vertex.values:
            vertex_tangent, (a, b, c) = self._vertex.values["tangent"], (r.xyz for r in inputs.view_from_object.rows)
            tangent = inputs.interpolate(normalize(inputs.view_from_object @ vec(vertex_tangent.xyz, 0)))
            handedness = _compute_sign(inputs.interpolate(vertex_tangent.w) * dot(a, cross(b, c))) * side_sign
        else:
            position_ddx, position_ddy = inputs.compute_derivatives(position)
            if map_name is None:
                uv_ddx, uv_ddy = inputs.compute_derivatives(inputs.interpolate(self._vertex.get_texcoord(0).xy))
            else:
                _, uv_ddx, uv_ddy = self._compute_coordinates(self._units[map_name])
            # keeps the squares within float32's range at any scale
            inverse_magnitude = 1 / dot(abs(vec(position_ddx, position_ddy, 1e-30)), [1] * 7)
            uv_orientation = _compute_sign(uv_ddx.x * uv_ddy.y - uv_ddy.x * uv_ddx.y)
            tangent = (position_ddx * uv_ddy.y - position_ddy * uv_ddx.y) * (inverse_magnitude * uv_orientation)
            v_sign = inputs.read_uniform(f"{map_name} v_sign", 1).x if map_name else 1
            # The rotation from ddy to ddx is anticlockwise on the visible side.
            handedness = -uv_orientation * v_sign * select(inputs.front_facing, 1, -side_sign)
        tangent = normalize(tangent - normal * dot(normal, tangent)) * side_sign
        return tangent, cross(normal, tangent) * handedness


def _compute_sign(value: Scalar) -> Scalar:
    sign: Scalar = select(value < 0, -1, 1)
    return sign
