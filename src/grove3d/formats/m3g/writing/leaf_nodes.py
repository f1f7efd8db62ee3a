"""Conversion of cameras, lights and sprites to M3G records."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from grove3d.appearance.image import Image2D
from grove3d.core.attribute_types import MAX_MAGNITUDE, NDArray
from grove3d.core.srgb import encode_srgb
from grove3d.formats.m3g import schema, user_parameters
from grove3d.formats.m3g.fields import FLOAT32_MIN_NORMAL
from grove3d.formats.m3g.writing import appearances, textures
from grove3d.formats.m3g.writing.animation import PropertyMapping, is_animated, report_unsupported_tracks
from grove3d.formats.m3g.writing.appearances import WHITE, AppearanceUsage, Rgba
from grove3d.formats.m3g.writing.context import M3GExportContext, get_attribute_values
from grove3d.scene.bounding_volumes import world_bounds
from grove3d.scene.camera import Camera, Projection
from grove3d.scene.lights import DirectionalLight, Light, PointLight, SpotLight
from grove3d.scene.node import Node
from grove3d.scene.sprite import Sprite3D
from grove3d.spatial import transforms
from grove3d.spatial.trs import remove_scale

_DEFAULT_ASPECT = 4 / 3
_FAR_NEAR_RATIO = 2000
"""far / near for a camera that does not set near. Phones have 16-bit depth buffers."""

SUPPORTED_ATTRIBUTES = """projection fovy height aspect near far projection_matrix ignore_scale color intensity
    exposure direction position attenuation angle exponent image crop appearance scaled"""


def _compute_bounds_corners(_: M3GExportContext, root: Node) -> NDArray:
    bounds = world_bounds(root)
    return np.ones((1, 3)) if bounds is None else bounds.corners


def _compute_near_far(
    context: M3GExportContext, camera: Camera, root: Node, world_from_camera: NDArray
) -> tuple[float, float]:
    """Return the camera's near and far distances. Unset ones are derived from the scene bounds, with a margin."""
    near, far = camera.near, camera.far
    if far is None:
        corners = transforms.transform_points(
            np.linalg.pinv(world_from_camera), context.build_cached(_compute_bounds_corners, root)
        )
        far = max(4 * float(np.linalg.norm(corners, axis=1).max()), 4 * abs(near or 0), 1e-6)
        far = min(far, MAX_MAGNITUDE / 2)
    if near is None:
        near = far / _FAR_NEAR_RATIO if camera.projection != Projection.ORTHOGRAPHIC else 0
    return (
        (near, far)
        if camera.projection == Projection.ORTHOGRAPHIC
        else (max(near, FLOAT32_MIN_NORMAL), max(far, FLOAT32_MIN_NORMAL))
    )


def compute_scale_correction(context: M3GExportContext, camera: Camera, world_matrix: NDArray) -> NDArray:
    """Return the matrix that removes the scale from `world_matrix` if `camera` ignores it, which M3G does not."""
    if not camera.ignore_scale:
        return transforms.IDENTITY
    if any(is_animated(node, "scale") for node in (camera, *camera.ancestors())):
        context.report_unsupported("Camera.ignore_scale under an animated scale")
    correction = np.eye(4)
    correction[:3, :3] = np.linalg.pinv(world_matrix[:3, :3]) @ remove_scale(world_matrix)[:3, :3]
    return transforms.IDENTITY if np.allclose(correction, transforms.IDENTITY, rtol=0, atol=1e-6) else correction


def convert_camera(context: M3GExportContext, camera: Camera, root: Node, world_from_camera: NDArray) -> schema.Camera:
    camera.validate()
    record = schema.Camera(projection=camera.projection)
    if camera.projection != Projection.GENERIC:
        fovy_or_height = min(camera.fovy, 179.999) if camera.projection == Projection.PERSPECTIVE else camera.height
        record.lens = (
            fovy_or_height,
            camera.aspect or _DEFAULT_ASPECT,
            *_compute_near_far(context, camera, root, world_from_camera),
        )
        if unset_names := [
            name for name, value in get_attribute_values(camera, "aspect near far").items() if value is None
        ]:
            user_parameters.add_parameter(record, user_parameters.UNSET_ATTRIBUTES, " ".join(unset_names))
        return record
    record.projection_matrix = matrix = camera.projection_matrix.copy()
    if matrix[3, 2] < 0 and not matrix[3, [0, 1, 3]].any():
        if camera.near or camera.far or not matrix[2, 3]:
            near, far = _compute_near_far(context, camera, root, world_from_camera)
            matrix[2] = np.array([0, 0, far + near, 2 * far * near]) * matrix[3, 2] / ((far - near) or 1)
    elif camera.near is not None or camera.far is not None:
        context.report_unsupported("near and far together with a projection matrix")
    return record


def convert_light(context: M3GExportContext, light: Light) -> tuple[schema.Light, NDArray]:
    """Return the record, and the matrix that moves M3G's light (at the origin, along -Z) to the pose of `light`."""
    light.validate()
    exposure = 1 if light.exposure is None else light.exposure
    color = tuple(encode_srgb(light.color[:3])) if context.has_linear_lighting else light.color[:3]
    record = schema.Light(mode="ambient", color=color, intensity=light.intensity * exposure)
    position, orientation = np.zeros(3), np.array([0.0, 0, 0, 1])
    if isinstance(light, DirectionalLight | SpotLight):
        record.mode, orientation = "directional", transforms.compute_look_rotation(light.direction, (0, 1, 0))
    if isinstance(light, PointLight):
        record.mode, position = "omni", light.position
        # a denormal coefficient would be flushed, and loaders refuse three zeros
        record.attenuation = tuple([value and max(value, FLOAT32_MIN_NORMAL) for value in light.attenuation])
    if isinstance(light, SpotLight):
        record.mode, record.angle, record.exponent = "spot", light.angle, light.exponent
        if light.inner_angle is not None and light.inner_angle < light.angle:  # half intensity at mid-penumbra
            cos_mid_angle = math.cos(math.radians(min(light.inner_angle + light.angle, 179) / 2))
            record.exponent += math.log(0.5) / math.log(min(cos_mid_angle, 1 - 1e-9))
        context.export_warnings.add_if(
            {"spot lights wider than 90 degrees": light.angle > 90, "spot exponents over 128": light.exponent > 128}
        )
    return record, transforms.compose_trs(position, orientation, 1)


def _convert_sprite_image(
    context: M3GExportContext, image: Image2D, color: Rgba, size: tuple[int, int]
) -> schema.Image2D:
    if size != image.size:
        textures.report_downscaling(context)
    if color != WHITE:
        image = textures.copy_with_pixels(image, np.rint(image.rgba() * color).astype(np.uint8), keep_format=False)
    return context.build_cached(textures.convert_image, textures.resize_image(image, size))


def _compute_sprite_image_scale(context: M3GExportContext, sprite: Sprite3D) -> float:
    """Return the factor that fits the crop of `sprite` within `texture_size`.

    It is 1 for an unscaled sprite, whose size on the screen is that of its crop.
    """
    return min(context.texture_size / max(*map(abs, sprite.actual_crop[2:]), 1), 1.0) if sprite.scaled else 1.0


def convert_sprite(context: M3GExportContext, sprite: Sprite3D, is_faded: bool) -> schema.Sprite3D:
    image, appearance, crop = sprite.image, sprite.appearance, sprite.actual_crop
    scale = _compute_sprite_image_scale(context, sprite)
    size = max(round(image.width * scale), 1), max(round(image.height * scale), 1)
    record = schema.Sprite3D(
        image=context.build_cached(
            _convert_sprite_image, image, WHITE if appearance is None else appearance.color, size
        ),
        scaled=sprite.scaled,
        crop=[round(value * scale) for value in crop],
    )
    if appearance is not None:
        report_unsupported_tracks(context, appearance)
        record.appearance = context.build_cached(
            appearances.convert_appearance, AppearanceUsage(appearance, is_translucent=is_faded or image.translucent)
        )
    return record


def adjust_mappings(context: M3GExportContext, node: Node, mappings: dict[str, PropertyMapping]) -> None:
    """Make the animated values in `mappings` undergo the same conversions as the static values of `node`."""
    conversions: dict[str, Callable[[NDArray], NDArray]] = {}
    if isinstance(node, Light):
        if node.exposure is not None:
            conversions["INTENSITY"] = partial(np.multiply, node.exposure)
        if context.has_linear_lighting:
            conversions["COLOR"] = encode_srgb
    elif isinstance(node, Sprite3D):
        conversions["CROP"] = partial(np.multiply, _compute_sprite_image_scale(context, node))
    for name in conversions.keys() & mappings.keys():
        mappings[name] = mappings[name]._replace(convert=conversions[name])
