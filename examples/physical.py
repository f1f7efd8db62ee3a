"""Plastic and gold at five roughnesses, casting shadows on a floor. Writes physical.png."""

import grove3d as g3

world = g3.World(background=g3.Background(color=(0.1, 0.11, 0.13)))
floor = g3.Appearance(material=g3.PhysicalMaterial(base_color=(0.3, 0.3, 0.32), roughness=0.9))
world.add(g3.Shape3D(g3.plane((200, 200)), floor, orientation=g3.quaternion(-90, (1, 0, 0))))

sphere = g3.sphere(0.5, segments=64)
for z, color, metallic in ((-0.8, (0.7, 0.03, 0.02), 0), (0.8, (1, 0.77, 0.34), 1)):
    for column in range(5):
        material = g3.PhysicalMaterial(base_color=color, metallic=metallic, roughness=column / 5)
        world.add(g3.Shape3D(sphere, g3.Appearance(material=material), translation=(1.3 * (column - 2), 0.5, z)))

world.add(g3.DirectionalLight(direction=(-2, -3, -1), shadows=True))
camera = g3.Camera.perspective(fovy=30, translation=(0, 4.5, 7.5))
camera.look_at((0, 0.3, 0))
g3.Renderer(960, 540).render(world, camera).save("physical.png")
