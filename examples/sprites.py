"""Scaled and unscaled sprites in fog, all cropped from one sprite sheet. Writes sprites.png."""

import numpy as np
from PIL import Image, ImageDraw

import grove3d as g3

# The sprite sheet: a tree on the left, and a flag on the right.
sheet = Image.new("RGBA", (160, 128))
draw = ImageDraw.Draw(sheet)
draw.rectangle((58, 96, 70, 127), "#6b4423")
for top, half_width, green in ((44, 54, "#1f6b38"), (20, 42, "#2a8544"), (0, 28, "#38a052")):
    draw.polygon([(64, top), (64 + half_width, top + half_width + 6), (64 - half_width, top + half_width + 6)], green)
draw.line((144, 0, 144, 35), "#222222", 2)
draw.polygon([(146, 0), (159, 7), (146, 14)], "#e8402a")
image = g3.Image2D(sheet)

sky_color = (0.78, 0.86, 0.95)
ground = g3.Shape3D(g3.plane(400), g3.Appearance(color=(0.55, 0.72, 0.4))).rotate(-90, (1, 0, 0))
world = g3.World(ground, g3.Fog(color=sky_color, near=8, far=48), background=sky_color)

# A scaled sprite is a unit square in the scene, so trees shrink with distance.
rng = np.random.default_rng(3)
for x, z, size in rng.uniform((2.5, -40, 2), (22, 2, 3.6), (160, 3)):
    position = (x * rng.choice([-1, 1]), size / 2, z)
    world.add(g3.Sprite3D(image, crop=(0, 0, 128, 128), smooth=True, translation=position, scale=size))

# An unscaled sprite keeps its size in pixels. A negative crop width mirrors it.
for index, z in enumerate((2, -1, -6, -16)):
    sign = (-1) ** index
    world.add(g3.Sprite3D(image, scaled=False, crop=(130, 0, 30 * sign, 36), translation=(1.2 * sign, 0.6, z)))

camera = g3.Camera.perspective(40, translation=(0, 3, 10)).look_at((0, 1, -3))
g3.Renderer(640, 320).render(world, camera).save("sprites.png")
