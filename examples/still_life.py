"""Glass, velvet and metal in HDR environments, all built from formulas. Writes still_life.png and sunset.png."""

from itertools import pairwise

import numpy as np

import grove3d as g3

SIZE = 960, 540
GLASS = {"base_color": (1, 1, 1), "roughness": 0.03, "transmission": 1}
GOLD = {"base_color": (1, 0.74, 0.32), "metallic": 1, "roughness": 0.25}


def build_surface(points):
    """Return a smooth mesh through `points`, a (rows, columns, 3) grid."""
    row_count, column_count = points.shape[:2]
    normals = np.cross(np.gradient(points, axis=1), np.gradient(points, axis=0))
    normals /= np.linalg.norm(normals, axis=2, keepdims=True) + 1e-30
    index = np.arange(row_count * column_count).reshape(row_count, column_count)
    corners = np.stack([index[:-1, :-1], index[:-1, 1:], index[1:, 1:], index[1:, :-1]], axis=2)
    return g3.Geometry(points.reshape(-1, 3), g3.quads(corners.ravel()), normals=normals.reshape(-1, 3))


def build_vase(radii, height, flute_depth=0.0, twist=0.0):
    """Return a surface of revolution whose profile is a Bezier curve with the control values `radii`."""
    y, angle = np.meshgrid(np.linspace(0, 1, 200), np.linspace(0, 2 * np.pi, 193), indexing="ij")
    while len(radii) > 1:
        radii = [lower * (1 - y) + upper * y for lower, upper in pairwise(radii)]
    radius = radii[0] * (1 + flute_depth * np.cos(12 * (angle + twist * y)))
    radius *= np.sqrt(1 - np.clip(25 * y - 24, 0, 1) ** 2)  # closes the top of the solid
    return build_surface(np.dstack([radius * np.sin(angle), height * y, radius * np.cos(angle)]))


def build_drape(radius):
    """Return a round cloth that lies over a ball of `radius`, and falls in pleats to the floor."""
    t, angle = np.meshgrid(np.linspace(1, 0.001, 160), np.linspace(0, 2 * np.pi, 481), indexing="ij")
    polar, fall = np.minimum(4 * t, 1.25), np.clip((4 * t - 1.25) / 2.75, 0, 1)
    phase = angle + 0.12 * np.sin(3 * angle + 2 * fall) + 0.05 * np.sin(7 * angle - 3 * fall)
    pleats = np.sin(13 * phase) + 0.35 * np.sin(22 * phase + 4 * fall)
    spread = np.sin(polar) + 0.42 * fall + 0.08 * fall**6 + 0.15 * pleats * np.sin(fall * np.pi / 2) ** 1.3
    height = (1 + np.cos(polar)) * (1 - np.sin(fall * np.pi / 2) ** 1.1 * 0.3 - 0.7 * fall) + 0.03 * fall * (
        pleats + 1.5
    )
    return build_surface(radius * np.dstack([spread * np.sin(angle), height, spread * np.cos(angle)]))


def build_tiles(tile_count, dark_color, light_color):
    """Return a chequerboard texture with `tile_count` tiles per side."""
    parity = (np.indices((tile_count * 32,) * 2) // 32).sum(axis=0) % 2
    return g3.Texture2D(np.array([dark_color, light_color], np.uint8)[parity], anisotropy=8)


def compute_directions(height):
    """Return the unit direction of each texel of an equirectangular panorama."""
    polar, azimuth = np.mgrid[0.5:height, 0.5 - height : height] * np.pi / height
    return np.dstack([np.sin(polar) * np.cos(azimuth), np.cos(polar), np.sin(polar) * np.sin(azimuth)])


def build_window_panorama():
    """Return a dim room with a warm window of six panes on the left, and a cool one on the right."""
    x, y, z = compute_directions(256).transpose(2, 0, 1)
    azimuth = np.degrees(np.arctan2(x, z))
    radiance = (0.17 + 0.08 * y)[..., None] * (1, 0.92, 0.85)
    panes = (abs(abs(azimuth + 55) - 10) < 9) & (abs(y - 0.45) < 0.33) & ((y - 0.11) % 0.22 > 0.02)
    radiance[panes] = 13, 11.5, 9.5
    radiance[(abs(azimuth - 100) < 9) & (abs(y - 0.35) < 0.35)] = 4, 5, 7
    return radiance


def build_sunset_panorama():
    """Return a sky with clouds and a low sun, over a calm sea."""
    directions, random = compute_directions(768), np.random.default_rng(4)
    x, y, z = directions.transpose(2, 0, 1)
    elevation = abs(y)  # the sea mirrors the sky
    sun_distance = np.sqrt((x - 0.39) ** 2 + (elevation - 0.11) ** 2 + (z + 0.914) ** 2)[..., None]
    stops = [(1.0, 0.42, 0.16), (0.65, 0.33, 0.27), (0.16, 0.22, 0.42), (0.08, 0.17, 0.42), (0.1, 0.2, 0.45)]
    sky = np.dstack([np.interp(elevation, (0, 0.06, 0.18, 0.5, 1), channel) for channel in np.transpose(stops)])

    clouds = 0
    for frequency in np.geomspace(0.8, 12, 20):
        angle, phase = random.uniform(0, 2 * np.pi, 2)
        wave = frequency * (x * np.cos(angle) + z * np.sin(angle)) / (elevation + 0.08)
        clouds = clouds + np.sin(wave + phase + clouds) / (2 * frequency**0.6)
    cover = (np.clip(clouds, 0, 1) * np.clip(12 * elevation - 0.5, 0, 0.85))[..., None]
    sky += cover * ((1.05, 0.52, 0.36) - sky) + np.exp(-5 * sun_distance) * (1, 0.45, 0.1)
    sky += np.exp(-30 * sun_distance) * (6, 3.5, 1.2) * (y > 0)[..., None]
    sun = np.exp(-((sun_distance / 0.007) ** 2)) * (60000, 33000, 14000) * (y > 0)[..., None]
    reflectance = (0.5 * np.exp(-4 * elevation) + 0.25)[..., None] * (0.6, 0.75, 1.2)
    return (sky + sun) * np.where(y[..., None] > 0, 1, reflectance)


def create_shape(geometry, translation, **material):
    return g3.Shape3D(geometry, g3.Appearance(material=g3.PhysicalMaterial(**material)), translation=translation)


def build_still_life():
    amber = GLASS | {"thickness": 0.45, "attenuation_color": (1, 0.5, 0.07), "attenuation_distance": 0.5}
    frosted = GLASS | {"roughness": 0.3, "thickness": 0.4, "attenuation_color": (0.1, 0.7, 0.8)}
    velvet = {"base_color": (0.06, 0.001, 0.008), "roughness": 0.9, "specular": 0.05}
    tiles = build_tiles(64, (150, 138, 130), (245, 240, 230))
    floor = create_shape(g3.plane((32, 32)), (0, 0, -6), base_color_map=tiles, roughness=0.6)
    stand = g3.torus(0.3, 0.06, segments=64)
    stand_positions = (0.35, 0.06, -0.3), (-0.5, 0.06, 1), (1.75, 0.06, 0.5)
    return g3.World(
        floor.rotate(-90, (1, 0, 0)).rotate(35, (0, 1, 0)),
        create_shape(build_drape(0.72), (-1.6, 0, -0.5), sheen_color=(1, 0.22, 0.3), sheen_roughness=0.35, **velvet),
        create_shape(build_vase((0.27, 1.3, 0.5, -0.2, 0.36), 1.9, 0.03, 0.9), (0.35, 0.05, -0.3), **amber),
        create_shape(g3.sphere(0.5, segments=96), (-0.5, 0.53, 1), thickness=0.3, dispersion=0.4, **GLASS),
        create_shape(build_vase((0.27, 0.9, 0.5, 0.1, 0.2), 1.1), (1.75, 0.05, 0.5), attenuation_distance=1, **frosted),
        *(create_shape(stand, position, **GOLD) for position in stand_positions),
        g3.DirectionalLight(direction=(3, -3, 0.6), intensity=0.7, shadows=True, shadow_radius=0.08),
    )


def build_sunset_scene():
    sphere = g3.sphere(0.5, segments=96)
    materials = [
        {"base_color": (0.7, 0.02, 0.02), "roughness": 0.4, "clearcoat": 1},
        {"base_color": (0.95, 0.95, 0.95), "metallic": 1, "roughness": 0},
        {"base_color": (0.9, 0.9, 0.9), "roughness": 0.1},
        GOLD,
    ]
    terrace = create_shape(
        g3.cylinder(3, 0.4, segments=192), (0, -0.2, 0.6), base_color=(0.4, 0.38, 0.36), roughness=0.8
    )
    balls = [create_shape(sphere, (1.2 * index - 1.8, 0.5, 0), **material) for index, material in enumerate(materials)]
    return g3.World(terrace, *balls, g3.EnvironmentLight(panorama=build_sunset_panorama(), shadow_radius=0.03))


camera = g3.Camera.perspective(fovy=24, translation=(0, 3.5, 7)).look_at((-0.15, 0.72, 0.15))
g3.render(build_still_life(), camera, size=SIZE, environment=build_window_panorama()).save("still_life.png")

camera = g3.Camera.perspective(fovy=38, translation=(0, 1.25, 4.6)).look_at((0, 0.95, 0))
g3.render(build_sunset_scene(), camera, size=SIZE, background="environment").save("sunset.png")
