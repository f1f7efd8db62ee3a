"""Baking of texture coordinates and texture functions, by evaluating the renderer's shading graph with NumPy."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from grove3d.appearance.image import Image2D
from grove3d.appearance.texture import Origin, Texture, Texture2D
from grove3d.appearance.texture_features import build_sampler_state, build_unit_features
from grove3d.appearance.texture_unit import TextureUnit
from grove3d.core.attribute_types import NDArray
from grove3d.core.objects import SceneObject
from grove3d.formats.common.images import compute_common_size, resize_pixels
from grove3d.formats.common.precision import quantize_colors
from grove3d.shading.codegen.numpy_evaluator import ArrayShaderInputs, evaluate, to_symbolic_vector
from grove3d.shading.features import ShaderFeatures
from grove3d.shading.ir.vectors import vec
from grove3d.shading.modes import GenerationMode, PlaneSpace
from grove3d.shading.texcoords import compute_texture_coordinates
from grove3d.shading.texturing import apply_texture_function
from grove3d.shading.vertex import TransformedVertex

_TEXELS_PER_CHUNK = 1 << 14
"""Each graph operation allocates an array; at this length they stay in the CPU cache."""


class TexGenTransforms(NamedTuple):
    """The object and camera transforms for texture coordinate generation."""

    world_from_object: NDArray
    world_from_view: NDArray


def has_generated_texcoords(unit: TextureUnit) -> bool:
    return unit.generation is not None and unit.generation.enabled


def needs_transforms(unit: TextureUnit) -> bool:
    return (
        unit.generation is not None
        and has_generated_texcoords(unit)
        and unit.generation.mode != GenerationMode.OBJECT_LINEAR
    )


def is_view_dependent(unit: TextureUnit) -> bool:
    if unit.generation is None or not needs_transforms(unit):
        return False
    return (unit.generation.mode, unit.generation.plane_space) != (GenerationMode.EYE_LINEAR, PlaneSpace.WORLD)


def needs_normals(unit: TextureUnit) -> bool:
    """Return whether `unit` generates its coordinates from normals, which are face normals if a mesh has none."""
    generation = unit.generation
    return generation is not None and needs_transforms(unit) and generation.mode != GenerationMode.EYE_LINEAR


def bake_texcoords(
    unit: TextureUnit, arrays: Mapping[str, NDArray], origin: Origin, transforms: TexGenTransforms | None = None
) -> NDArray:
    """Return the (N, 2) coordinates at which `unit` samples its 2D texture at each vertex, relative to `origin`.

    `arrays` are a geometry's vertex arrays by shader attribute name.
    """
    uniforms: dict[str, Sequence[float]] = {}
    unit_features = build_unit_features("unit", unit, build_sampler_state(unit.texture), uniforms)
    matrices: tuple[NDArray, ...] = ()
    if transforms is not None:
        matrices = np.linalg.pinv(transforms.world_from_view) @ transforms.world_from_object, transforms.world_from_view
    shader_inputs = ArrayShaderInputs(arrays, uniforms, None, *matrices)
    attribute_names = "position", "normal", f"texcoord{unit.texcoord_set}"
    vertex = TransformedVertex(
        shader_inputs,
        ShaderFeatures(tuple((name, arrays[name].shape[1]) for name in attribute_names if name in arrays)),
    )
    s, t = compute_texture_coordinates(shader_inputs, unit_features, vertex)[:2]
    return evaluate((s, t if unit.texture.origin == origin else 1 - t), len(arrays["position"]))


def bake_texture_units(units: Sequence[TextureUnit], primary_color: Sequence[float]) -> NDArray:
    """Apply 2D `units` that share coordinates to `primary_color`.

    Return uint8 RGBA pixels, with the first unit's origin.
    """
    images = [unit.texture.first_image for unit in units]
    size = compute_common_size(images)
    uniforms: dict[str, Sequence[float]] = {}
    layers = []
    for unit_index, (unit, image) in enumerate(zip(units, images, strict=True)):
        rows = resize_pixels(image.rgba(), size)[:: 1 if unit.texture.origin == units[0].texture.origin else -1]
        unit_features = build_unit_features(f"unit{unit_index}", unit, build_sampler_state(unit.texture), uniforms)
        layers.append((unit_features, rows.reshape(-1, 4)))
    shader_inputs, result = ArrayShaderInputs({}, uniforms), np.empty((size[0] * size[1], 4), np.uint8)
    for start in range(0, len(result), _TEXELS_PER_CHUNK):
        chunk, color = slice(start, start + _TEXELS_PER_CHUNK), vec(primary_color)
        for unit_features, texels in layers:
            color = apply_texture_function(
                shader_inputs, unit_features, to_symbolic_vector(texels[chunk] / 255), color, vec(primary_color)
            )
        result[chunk] = quantize_colors(evaluate(color, len(result[chunk])))
    return result.reshape(size[1], size[0], 4)


def copy_texture_with_image(texture: Texture, pixels: NDArray | Image2D) -> Texture2D:
    """Return a texture of `pixels` with the name and sampler state of `texture`."""
    copied_attributes = "name", "gltf_metadata", *Texture._attributes.keys() - SceneObject._attributes.keys()
    return Texture2D(pixels, **{name: getattr(texture, name) for name in copied_attributes})
