"""Automatic exposure: meters photometric lights (lux, candela) at scene points and scales them to display range."""

import math

import numpy as np

from grove3d.core.capabilities import suspend_read_checks
from grove3d.scene.bounding_volumes import iter_world_points
from grove3d.scene.lights import DirectionalLight, PointLight, SpotLight
from grove3d.scene.node import Node
from grove3d.scene.table.scene_table import SceneTable

_SAMPLES_PER_SHAPE = 256
"""The maximum number of vertices per shape at which illuminance is metered."""
_PERCENTILE = 75
_MAX_EXPOSED_ILLUMINANCE = 1.5
"""The maximum metered illuminance after exposure, where 1 renders a white surface as white."""


@suspend_read_checks()
def expose(scene: Node) -> float:
    """Treat directional, point and spot intensities in `scene` as lux and candela: set a common `exposure`, and return
    it.

    The exposure is 1 / pi, at which pi lux render a white surface as white. It is lower if the 75th percentile of
    illuminance over the lit points of the scene would exceed 1.5 after exposure.
    """
    table, light_types = SceneTable.get_synced(scene), (DirectionalLight, PointLight)
    lights = [(node, table.get_world_matrix(row)) for row, node in table.iter_nodes() if isinstance(node, light_types)]
    shape_samples = (
        [points[:, :: -(-points.shape[1] // _SAMPLES_PER_SHAPE)] for points in iter_world_points(scene)]
        if lights
        else []
    )
    # Midpoints between each sample and its shape's centroid cover the interior of large faces, such as a floor.
    points = np.hstack(
        [
            *shape_samples,
            *((samples + samples.mean(axis=1, keepdims=True)) / 2 for samples in shape_samples),
            np.zeros((3, 0)),
        ]
    ).T
    lux = np.zeros(len(points))
    for light, matrix in lights:
        illuminance = light.intensity * max(light.color[:3])
        if isinstance(light, PointLight):
            rays = points - (matrix[:3, :3] @ light.position + matrix[:3, 3])
            distance = np.linalg.norm(rays, axis=1).clip(1e-12)
            illuminance = (
                (distance < (light.range or math.inf)) * illuminance / np.polyval(light.attenuation[::-1], distance)
            )
            if isinstance(light, SpotLight):
                axis = matrix[:3, :3] @ light.direction
                illuminance *= rays @ axis >= math.cos(math.radians(light.angle)) * distance * np.linalg.norm(axis)
        lux += illuminance
    metered = float(np.percentile(lux[lux > 0], _PERCENTILE)) if (lux > 0).any() else 0.0
    exposure = 1 / max(math.pi, metered / _MAX_EXPOSED_ILLUMINANCE)
    for light, _ in lights:
        light.exposure = exposure
    return exposure
