"""A solar system run by behaviours. Writes solar_system.gif.

Interpolators rotate the planets. One generator detects eclipses of the Earth's moon, and another launches a comet
when a key is pressed. The script drives the clock and supplies the key, so the output is deterministic.
"""

import numpy as np
from PIL import Image

import grove3d as g3

sphere = g3.sphere(1, segments=32)
world = g3.World(background=g3.Background(color=(0.01, 0.01, 0.04)))
world.add(g3.Shape3D(sphere, g3.Appearance(color=(1, 0.85, 0.3))), g3.PointLight(), g3.AmbientLight(intensity=0.25))


def add_orbiting_body(parent, color, radius, distance, period):
    """Add a body that orbits `parent` at `distance`, once in `period` seconds. Return its group and its shape."""
    body = g3.Shape3D(sphere, g3.Appearance(material=g3.Material(diffuse=color)), scale=radius)
    body_group = g3.Group(body, translation=(distance, 0, 0))
    pivot = g3.Group(body_group)
    angles = np.linspace(0, 2 * np.pi, 97)
    circle = distance * np.column_stack([np.cos(angles), 0 * angles, np.sin(angles)])
    orbit_line = g3.Geometry(circle, lines=[(index, index + 1) for index in range(96)])
    parent.add(
        pivot, g3.RotationInterpolator(period, pivot), g3.Shape3D(orbit_line, g3.Appearance(color=(0.2, 0.2, 0.3)))
    )
    return body_group, body


add_orbiting_body(world, (0.9, 0.7, 0.4), 0.3, 2, period=3)
add_orbiting_body(world, (0.9, 0.35, 0.2), 0.35, 6, period=12)
earth, _ = add_orbiting_body(world, (0.25, 0.5, 1), 0.45, 4, period=6)
_, moon = add_orbiting_body(earth, (0.9, 0.9, 0.9), 0.15, 0.9, period=1.5)

comet = g3.Shape3D(sphere, g3.Appearance(color=(0.6, 1, 1)), scale=0.12, visible=False)
world.add(comet)


def tint_eclipsed_moon(scheduler):
    while True:
        x, _, z = (np.linalg.inv(earth.world_transform) @ moon.world_transform)[:3, 3]
        moon.appearance.color = (0.8, 0.2, 0.1) if x > 0 and abs(z) < 0.45 else (1, 1, 1)
        yield  # until the next step


def launch_comets(scheduler):
    while True:
        yield g3.WakeupOnInput("key_down", "c")
        alpha = g3.Alpha(3, loop_count=1, start_time=scheduler.time)
        interpolator = g3.SplinePathInterpolator(
            alpha, comet, positions=[(-9, 3, -4), (0, 1, 2), (2, 1.5, -1), (-5, 3, -9)]
        )
        world.add(interpolator)
        yield
        comet.visible = True
        yield 3.0
        comet.visible = False
        world.remove(interpolator)


world.add(g3.Behavior(tint_eclipsed_moon), g3.Behavior(launch_comets))
camera = g3.Camera.perspective(fovy=36, translation=(0, 7, 12)).look_at((0, -0.7, 0))
scheduler, renderer = g3.Scheduler(world, camera), g3.Renderer(480, 270)

images = []
for frame in range(60):
    scheduler.step(frame / 10, [g3.InputEvent("key_down", "c")] if frame == 10 else [])
    images.append(Image.fromarray(renderer.render(world, camera).color[..., :3]))
images[0].save("solar_system.gif", save_all=True, append_images=images[1:], duration=100, loop=0)
