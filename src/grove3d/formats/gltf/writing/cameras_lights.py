"""Exports cameras as glTF cameras, and lights as KHR_lights_punctual lights."""

import math

import numpy as np

from grove3d.core.attribute_types import NDArray
from grove3d.formats.baking.sprites import REFERENCE_FRAME_SIZE
from grove3d.formats.common.export_warnings import ExportWarnings
from grove3d.formats.gltf import schema
from grove3d.scene.camera import Camera, Projection
from grove3d.scene.lights import DirectionalLight, PointLight, SpotLight

EXPORTED_ATTRIBUTES = (
    *("projection", "fovy", "height", "aspect", "near", "far", "projection_matrix"),
    *("color", "intensity", "exposure", "direction", "position", "range", "angle", "inner_angle", "exponent"),
    *("attenuation", "ignore_scale"),
)
_MAX_SPOT_ANGLE = 90.00001
"""In degrees, with a margin for pi / 2 rounded to float32."""
_SPOT_CUTOFF = 0.02
"""The fraction of a spot light's peak intensity that defines its outer cone angle."""


def convert_camera(
    camera: Camera, scales: NDArray, file_aspect: float | None, scene_distance: float, export_warnings: ExportWarnings
) -> schema.Camera:
    """Convert `camera`, whose view axes have the world-space lengths `scales`.

    `file_aspect` is the aspect ratio that it was loaded with, if any. `scene_distance`, to the scene's far side, sets
    the clip planes that glTF requires.
    """
    projection, is_generic = camera.compute_projection(REFERENCE_FRAME_SIZE), camera.projection == Projection.GENERIC
    rows = projection.clip_from_view[:2] / np.divide(REFERENCE_FRAME_SIZE, (2, -2))[:, None]
    scale_x, scale_y = (float(abs(value)) or 1.0 for value in rows.diagonal())
    export_warnings.add_if(
        {"off-centre projections": not np.allclose(rows, np.diag([scale_x, scale_y, 0, 0])[:2], atol=1e-6)}
    )
    unit_x, unit_y, unit_z = scales.tolist()
    half_width, half_height = unit_x / scale_x, unit_y / scale_y
    is_stretched = not math.isclose(unit_x, unit_y, rel_tol=1e-6)
    aspect = half_width / half_height if is_generic or is_stretched else camera.aspect or file_aspect
    if projection.is_perspective:
        near = unit_z / projection.near_depth or scene_distance * 1e-4
        far = max(unit_z / projection.far_depth, near * 1.001) if projection.far_depth > 0 else None
        fovy = 2 * math.atan(half_height / unit_z)
        return schema.Camera("perspective", schema.Perspective(fovy, near, far, aspect), name=camera.name)
    near = max(-projection.near_depth * unit_z, 0)
    export_warnings.add_if({"near planes behind the camera": projection.near_depth > 0})
    far = -projection.far_depth * unit_z if projection.far_depth > -math.inf else 10 * scene_distance
    half_width = half_height * aspect if aspect else half_width
    orthographic = schema.Orthographic(half_width, half_height, near, max(far, near * 1.001, 1e-6))
    return schema.Camera("orthographic", orthographic=orthographic, name=camera.name)


def convert_light(
    light: DirectionalLight | PointLight, distance: float, export_warnings: ExportWarnings
) -> schema.Light:
    """Convert `light`. glTF has only inverse-square falloff, so other attenuation is matched at `distance`."""
    export_warnings.add_if({"negative lights": light.intensity < 0})
    intensity = max(light.intensity, 0) * (math.pi if light.exposure is None else 1)
    gltf_light = schema.Light("directional", light.color[:3], intensity, name=light.name)
    if isinstance(light, PointLight):
        gltf_light.type, gltf_light.range = "point", light.range
        gltf_light.intensity *= distance**2 / float(np.polyval(light.attenuation[::-1], distance))
        export_warnings.add_if({"attenuation other than inverse-square": light.attenuation[:2].any()})
    if isinstance(light, SpotLight) and light.angle < 180:
        outer = min(
            math.radians(light.angle), math.acos(_SPOT_CUTOFF ** (1 / light.exponent)) if light.exponent else math.pi
        )
        outer = min(max(outer, 1e-4), math.pi / 2)
        inner = math.radians(light.angle if light.inner_angle is None else light.inner_angle) * (not light.exponent)
        gltf_light.type, gltf_light.spot = "spot", schema.Spot(min(inner, 0.999 * outer), outer)
        export_warnings.add_if({"spot lights wider than 90 degrees": light.angle > _MAX_SPOT_ANGLE})
    return gltf_light


def compute_box_distances(corners: NDArray, point: NDArray) -> tuple[float, float]:
    """Return a typical and the maximum distance from `point` to the box with `corners`. Both are positive."""
    center_distance, max_distance = (
        np.linalg.norm(corners.mean(axis=0) - point),
        np.linalg.norm(corners - point, axis=1).max(),
    )
    return float(max(center_distance, max_distance / 4)) or 1.0, float(max_distance) or 1.0
