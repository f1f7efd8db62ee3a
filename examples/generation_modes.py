"""The five modes of TexCoordGeneration, on a ring before and after it spins. Writes generation_modes.png."""

import numpy as np
from PIL import Image, ImageDraw

import grove3d as g3

rows, columns = np.indices((64, 64))
checkerboard = np.where((rows // 32 + columns // 32)[..., None] % 2, (0.95, 0.9, 0.8), (0.85, 0.3, 0.15))
horizon = np.where(rows[..., None] < 32, (0.3, 0.55, 0.95), (0.25, 0.18, 0.1)) + (rows[..., None] % 32) / 56
colors = (0.9, 0.3, 0.2), (0.2, 0.7, 0.7), (0.4, 0.8, 0.3), (0.7, 0.3, 0.8), (0.25, 0.4, 0.9), (0.95, 0.8, 0.2)
cube_map = g3.TextureCubeMap([(checkerboard[..., 1:2] * 0.3 + 0.73) * color for color in colors])
textures = {
    "object_linear": checkerboard,  # fixed in object space
    "eye_linear": checkerboard,  # fixed in world space: the shape moves through the pattern
    "sphere_map": horizon.clip(0, 1),
    "normal_map": cube_map,
    "reflection_map": cube_map,
}

cell_size = 140
canvas = g3.Canvas(cell_size * len(textures), 2 * cell_size + 20)
canvas.clear((1, 1, 1))
camera = g3.Camera.perspective(30, translation=(0, 0, 6))
labels = Image.new("RGBA", canvas.size)
for column, (mode, texture) in enumerate(textures.items()):
    generation = g3.TexCoordGeneration(mode, format=3 if texture is cube_map else 2)
    appearance = g3.Appearance(
        material=g3.Material(diffuse=(1, 1, 1)), texture=g3.TextureUnit(texture, generation=generation)
    )
    ring = g3.Shape3D(g3.torus(segments=96, rings=48), appearance).rotate(60, (1, 0, 0))
    for row in range(2):
        canvas.draw(
            ring,
            camera,
            viewport=(column * cell_size, row * cell_size, cell_size, cell_size),
            lights=g3.studio_lights(camera),
        )
        ring.rotate(50, (0, 1, 0), local=True)
    ImageDraw.Draw(labels).text(
        ((column + 0.5) * cell_size, 2 * cell_size + 8), mode.upper(), "black", anchor="mm", font_size=13
    )
canvas.overlay(labels)
canvas.frame().save("generation_modes.png")
