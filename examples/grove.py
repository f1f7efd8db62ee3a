"""Builds the sample model from primitives, and saves it as grove.obj with grove.mtl."""

import numpy as np

import grove3d as g3

rng = np.random.default_rng(4)
world = g3.World()


def make_appearance(name, color):
    return g3.Appearance(name=name, material=g3.Material(diffuse=color))


def add_shape(geometry, appearance, position, scale=1.0, jitter=0.0):
    """Add a faceted copy of `geometry`, with `jitter` as position noise. Vertices are welded, so it stays closed."""
    positions, vertex_indices = np.unique(geometry.positions.round(5), axis=0, return_inverse=True)
    mesh = g3.Geometry(positions + rng.normal(size=positions.shape) * jitter, vertex_indices[geometry.triangles])
    world.add(
        g3.Shape3D(mesh, appearance, name=appearance.name, translation=position, scale=scale).rotate(
            rng.uniform(0, 360), (0, 1, 0)
        )
    )


bark, stone = make_appearance("bark", (0.45, 0.3, 0.19)), make_appearance("stone", (0.6, 0.61, 0.63))
needles = [make_appearance("spruce", (0.13, 0.43, 0.29)), make_appearance("pine", (0.22, 0.53, 0.3))]
leaves = [make_appearance("maple", (0.9, 0.42, 0.13)), make_appearance("birch", (0.92, 0.72, 0.18))]
add_shape(g3.cylinder(4.6, 0.25, segments=16), make_appearance("grass", (0.42, 0.6, 0.27)), (0, -0.125, 0))
add_shape(g3.cylinder(4.4, 0.5, segments=16), make_appearance("soil", (0.42, 0.3, 0.22)), (0, -0.5, 0), jitter=0.04)

for index in range(1, 19):  # a golden-angle (Vogel) spiral spaces the trees evenly
    angle, radius = index * 2.39996, 0.9 * np.sqrt(index)
    x, z = radius * np.cos(angle), radius * np.sin(angle)
    size = rng.uniform(0.85, 1.1) * (1 - 0.075 * (z + 0.5 * x))
    if index % 5 == 2:
        add_shape(g3.sphere(0.3, segments=6, rings=4), stone, (x, 0.08, z), (1.2, 0.8, 1), 0.04)
        continue
    add_shape(g3.cylinder(0.11, 1, segments=6), bark, (x, size / 2, z), size)
    if index % 3 == 1:
        add_shape(g3.sphere(0.68, segments=8, rings=5), leaves[index % 2], (x, 1.45 * size, z), size, 0.05)
        continue
    for tier in range(3):
        crown = g3.cone(0.72 - 0.17 * tier, 1.1, segments=8)
        add_shape(crown, needles[index % 2], (x, (1.05 + 0.55 * tier) * size, z), size, 0.02)

g3.save(world, "grove.obj")
