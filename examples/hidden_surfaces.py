"""Three hidden-surface algorithms, side by side in hidden_surfaces.svg, on a scene where the painter's algorithm fails.

Three blades overlap cyclically and a fourth triangle intersects them, so no order of unsplit triangles is correct.
"""

import base64
from pathlib import Path

import grove3d as g3

PANEL_SIZE = 320


def make_triangle(positions, color, name):
    return g3.Shape3D(g3.Geometry(positions, [(0, 1, 2)]), g3.Appearance(color=color, cull="none"), name=name)


world = g3.World(make_triangle([(-0.9, 0.9, -1), (0, -1.4, 1), (0.9, 0.9, -1)], (0.95, 0.75, 0.2), "spike"))
for angle, color in ((0, (0.85, 0.25, 0.2)), (120, (0.2, 0.6, 0.35)), (240, (0.2, 0.4, 0.8))):
    blade = [(-1.3, -1, -0.4), (1.6, -0.55, 0.4), (-1.3, -0.2, -0.4)]
    world.add(make_triangle(blade, color, f"blade {angle}").rotate(angle, (0, 0, 1)))

camera = g3.Camera(translation=(0, 0.35, 4.6), near=2, far=50_000)
render_options = {"camera": camera, "size": (PANEL_SIZE, PANEL_SIZE), "background": (1, 1, 1)}
g3.render(world, **render_options).save("z_buffer.png")
png_base64 = base64.b64encode(Path("z_buffer.png").read_bytes()).decode()
panels = {
    "Painter's algorithm": g3.render_svg(world, sorting="depth", **render_options).svg,
    "BSP tree": g3.render_svg(world, sorting="bsp", **render_options).svg,
    "Z-buffer": f'<image width="{PANEL_SIZE}" height="{PANEL_SIZE}" href="data:image/png;base64,{png_base64}"/>',
}
groups = "".join(
    f'<g transform="translate({index * PANEL_SIZE})">{panel}<text x="{PANEL_SIZE / 2}" y="20">{title}</text></g>'
    for index, (title, panel) in enumerate(panels.items())
)
style = 'font-family="sans-serif" font-size="16" text-anchor="middle"'
Path("hidden_surfaces.svg").write_text(
    f'<svg xmlns="http://www.w3.org/2000/svg" width="{3 * PANEL_SIZE}" height="{PANEL_SIZE}" {style}>{groups}</svg>',
    "utf-8",
)
