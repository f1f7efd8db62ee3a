"""Fixed-function texture coordinates: generation (texgen), the texture transform and the projective division by Q."""

from grove3d.shading.features import TexGenFeatures, TextureUnitFeatures
from grove3d.shading.functions import length, maximum, normalize, reflect, select
from grove3d.shading.ir.graph import is_constant
from grove3d.shading.ir.vectors import Mat, Vec, vec
from grove3d.shading.modes import GenerationMode, PlaneSpace
from grove3d.shading.shader_inputs import ShaderInputs
from grove3d.shading.vertex import TransformedVertex

_NORMAL_MODES = GenerationMode.NORMAL_MAP, GenerationMode.REFLECTION_MAP, GenerationMode.SPHERE_MAP


def _generate_from_normal(mode: GenerationMode, view_position: Vec, view_normal: Vec) -> Vec:
    """Return the coordinates for a `mode` of _NORMAL_MODES."""
    if mode == GenerationMode.NORMAL_MAP:
        return view_normal
    reflection = reflect(normalize(view_position), view_normal)
    if mode == GenerationMode.REFLECTION_MAP:
        return reflection
    return reflection.xy * (0.5 / maximum(length(reflection + vec(0, 0, 1)), 1e-18)) + 0.5


def generate_texture_coordinates(
    inputs: ShaderInputs, name: str, texgen: TexGenFeatures, vertex: TransformedVertex
) -> Vec:
    """Return the 2 to 4 coordinates that `texgen.mode` defines at `vertex`."""
    if texgen.mode in _NORMAL_MODES:
        return _generate_from_normal(texgen.mode, vertex.view_position, vertex.view_normal)
    if texgen.mode == GenerationMode.OBJECT_LINEAR:
        point = vertex.position + vertex.origin
    else:
        point = vertex.world_position if texgen.plane_space == PlaneSpace.WORLD else vertex.view_position
    return Mat.from_row_major(inputs.read_uniform(f"{name} planes", 16), 4) @ vec(point, 1)


def compute_texture_coordinates(inputs: ShaderInputs, unit: TextureUnitFeatures, vertex: TransformedVertex) -> Vec:
    """Return the coordinates at which `unit` samples its texture for the fragment."""
    coordinates = vertex.get_texcoord(unit.texcoord_set)
    is_per_fragment = False
    if texgen := unit.texgen:
        is_per_fragment = texgen.mode in _NORMAL_MODES and vertex.is_triangle_vertex and not vertex.has_normal
        if is_per_fragment:  # the face normal is not available to the vertex stage
            normal = inputs.compute_face_normal(vertex.view_position) * select(inputs.front_facing, 1, -1)
            generated = _generate_from_normal(texgen.mode, inputs.interpolate(vertex.view_position), normal)
            coordinates = inputs.interpolate(coordinates)
        else:
            generated = generate_texture_coordinates(inputs, unit.name, texgen, vertex)
        generated = generated[: texgen.format]
        coordinates = vec(generated, coordinates[len(generated) :])
    is_projective = unit.is_projective or not is_constant(coordinates.w, 1)  # the mesh may supply Q
    if unit.has_transform:
        coordinates = Mat.from_row_major(inputs.read_uniform(f"{unit.name} transform", 16), 4) @ coordinates
    component_count = 3 if unit.sampler_state.is_cube_map else unit.sampler_state.dimension_count
    interpolated = coordinates[:component_count]
    if not is_per_fragment:
        interpolated = inputs.interpolate(interpolated)
    if not is_projective or unit.sampler_state.is_cube_map:
        return interpolated
    q = coordinates.w if is_per_fragment else inputs.interpolate(coordinates.w)
    return vec(interpolated * (1 / select(abs(q) > 0, q, 1)))  # the default Q plane gives 0, which is treated as 1
