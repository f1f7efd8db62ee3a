"""Labelled views of three shapes from random directions. Writes training_views.npz and training_views.png."""

import numpy as np
from PIL import Image

import grove3d as g3

rng, size = np.random.default_rng(0), (160, 160)
world = g3.World(background=g3.Background((0.1, 0.1, 0.12)))
for label, geometry in enumerate([g3.box(), g3.sphere(0.6), g3.torus(0.5, 0.2)], 1):
    appearance = g3.Appearance(material=g3.Material(diffuse=rng.uniform(0.3, 1, 3)))
    world.add(g3.Shape3D(geometry, appearance, translation=(1.3 * (label - 2), 0, 0), user_id=label))

cameras = [g3.framing_camera(world, size, direction) for direction in rng.normal(size=(6, 3))]
outputs = ("color", "depth", "normal", "user_id")
views = g3.Renderer(*size).render_views(world, cameras, outputs=outputs, lights=g3.studio_lights)
K, R, t = zip(*(camera.to_opencv(size) for camera in cameras), strict=True)
np.savez_compressed("training_views.npz", K=K, R=R, t=t, **views.arrays)

rows = views.color[..., :3], (views.normal + 1) * 127.5, np.eye(4, 3, -1)[views.user_id] * 255
Image.fromarray(np.vstack([np.hstack(row) for row in rows]).astype(np.uint8)).save("training_views.png")
