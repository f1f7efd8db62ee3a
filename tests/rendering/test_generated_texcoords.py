"""Texture coordinate generation on triangles without normals."""

import numpy as np
import pytest
from support.images import render_nodes

import grove3d as g3

pytestmark = pytest.mark.all_backends


@pytest.mark.parametrize("cull", ["back", "front"])
@pytest.mark.parametrize("mode", ["sphere_map", "normal_map", "reflection_map"])
def test_generation_without_normals_uses_face_normals(mode, cull):
    sphere = g3.sphere(segments=24)
    corners = sphere.positions[sphere.triangles]
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    positions, triangles = corners.reshape(-1, 3), np.arange(3 * len(corners))
    transform = np.diag([0.4, 0.4, 1, 1])
    transform[:2, 3] = 0.5
    gradient = np.dstack([*np.mgrid[0:1:32j, 0:1:32j], np.zeros((32, 32))])
    unit = g3.TextureUnit(gradient, generation=g3.TexCoordGeneration(mode), matrix=transform)
    appearance, camera = g3.Appearance(textures=[unit], cull=cull), g3.Camera(translation=(0, 0, 3))
    actual, expected = (
        render_nodes(g3.Shape3D(geometry, appearance), camera=camera, size=(64, 64)).color.astype(int)
        for geometry in (
            g3.Geometry(positions, triangles),
            g3.Geometry(positions, triangles, normals=normals.repeat(3, 0)),
        )
    )
    assert np.ptp(expected[32, 12:52, 1]) > 20
    assert np.percentile(abs(actual - expected), 99) <= 2
