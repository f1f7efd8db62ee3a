"""Picks a shape at a pixel, draws the hit's normal and a label, and writes picking.png."""

import grove3d as g3

size = 640, 360
world = g3.World(g3.DirectionalLight(direction=(-1, -2, -3)), g3.AmbientLight(intensity=0.3))
world.background = g3.Background(color=(0.12, 0.13, 0.17))
for index, (name, geometry) in enumerate({"box": g3.box(), "sphere": g3.sphere(), "cone": g3.cone()}.items()):
    world.add(g3.Shape3D(geometry, name=name, translation=(2.5 * index - 2.5, 0, 0)))
camera = g3.Camera.perspective(fovy=35, translation=(0, 2, 8)).look_at((0, 0, 0))

hit = g3.pick(world, g3.PickPixel(camera, 335, 165, size))
print(f"{hit.node.name}: triangle {hit.triangle_id} at {hit.position.round(3)}, {hit.distance:.3f} away")
hit.node.appearance.material.diffuse = 1, 0.55, 0.1

normal_end = hit.position + hit.normal
world.add(g3.Shape3D(g3.Geometry([hit.position, normal_end], lines=[0, 1]), g3.Appearance(line_width=3)))
world.add(
    g3.Text2D(f"{hit.node.name}, triangle {hit.triangle_id}", pixels=20, translation=normal_end).translate((0, 0.5, 0))
)
g3.Renderer(*size).render(world, camera).save("picking.png")
