"""A flight over a city the size of Java 3D's Fly-Through: 4,115 shapes and 197,000 triangles.

Writes fly_through.png or, with --show, opens a window, where w, a, s and d move the camera and r resets it.
"""

import sys

import numpy as np

import grove3d as g3

rng = np.random.default_rng(0)
SKY_COLOR = (0.62, 0.74, 0.88)


def make_facade():
    """Return an appearance whose texture has eight floors of windows, some of them lit."""
    texels = np.tile(rng.uniform(0.55, 0.95) * rng.uniform(0.85, 1, 3), (8, 8, 4, 8, 1))
    texels[:, 2:6, :, 2:6] = np.where(rng.random((8, 1, 4, 1, 1)) < 0.15, (1, 0.9, 0.55), (0.15, 0.22, 0.3))
    texture = g3.Texture2D(np.uint8(texels.reshape(64, 32, 3) * 255))
    return g3.Appearance(material=g3.Material(diffuse=(1, 1, 1)), texture=texture, shading="gouraud")


# A tower is four boxes, each narrower than the one below. Roofs sample a texel that has no window.
box, tiers = g3.box(), np.array([(1, 0.45, 0.225), (0.85, 0.3, 0.6), (0.65, 0.2, 0.85), (0.2, 0.05, 0.975)])
tower = g3.Geometry(
    np.vstack([box.positions * (width, height, width) + (0, center_y, 0) for width, height, center_y in tiers]),
    np.vstack([box.triangles + tier * len(box.positions) for tier in range(4)]),
    normals=np.tile(box.normals, (4, 1)),
    texcoords=np.vstack(
        [box.texcoords * (1, 2 * height) * (box.normals[:, 1:2] == 0) + 0.01 for _, height, _ in tiers]
    ),
)
facades = [make_facade() for _ in range(64)]
world = g3.World(
    g3.Shape3D(
        g3.box((4000, 1, 4000)), g3.Appearance(color=(0.3, 0.31, 0.33)), translation=(0, -0.5, 0), name="ground"
    ),
    g3.DirectionalLight(direction=(-0.4, -0.8, -0.45), intensity=0.7),
    g3.AmbientLight(intensity=0.4),
    g3.Fog(color=SKY_COLOR, near=150, far=900),
    background=SKY_COLOR,
)
for lot_index in range(4114):
    position, size = (20 * (lot_index % 65 - 32), 0, 20 * (lot_index // 65 - 32)), rng.uniform((9, 12, 9), (14, 55, 14))
    world.add(g3.Shape3D(tower, facades[lot_index % 64], translation=position, scale=size, name=f"lot {lot_index}"))

# The camera follows a closed spline: along an avenue, above the roofs, and back to the start.
waypoints = np.array(
    [(10, 8, 400), (10, 6, 200), (10, 20, 0), (10, 80, -200), (250, 130, -100), (250, 130, 500), (10, 75, 620)]
)
targets = np.roll(waypoints, -1, axis=0) * (1, 0.5, 1)
orientations = [
    g3.Camera(translation=waypoint).look_at(target).orientation
    for waypoint, target in zip(waypoints, targets, strict=True)
]
world.active_camera = camera = g3.Camera.perspective(60)
world.add(camera, g3.SplinePathInterpolator(50, camera, positions=waypoints, orientations=orientations, closed=True))

if "--show" in sys.argv:
    g3.show(world, size=(1280, 720), title="Fly-Through")
else:
    g3.Scheduler(world).step(0).step(20)
    g3.render(world, size=(1280, 720)).save("fly_through.png")
