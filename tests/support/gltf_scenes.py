"""Test scenes with features that glTF export must bake. All are near the origin; unlit ones render the same baked."""

import numpy as np

import grove3d as g3
from support.images import make_noise

SCENES = {}


def register_scene(build):
    """Add `build` to SCENES under its name without "build_", wrapped to return a World with a camera."""

    def build_world():
        world = build()
        world = world if isinstance(world, g3.World) else g3.World(*world)
        world.active_camera = world.active_camera or g3.Camera.perspective(translation=(1, 2, 6)).look_at((0, 0, 0))
        return world

    SCENES[build.__name__.removeprefix("build_")] = build_world
    return build_world


def make_noise_texture(channels=3, seed=0, **settings):
    return g3.Texture2D(make_noise(4, 4, channels, seed=seed), **settings)


def make_cube(color=(1, 0.5, 0.2), appearance_options=None, **attributes):
    return g3.Shape3D(g3.box(), g3.Appearance(color=color, **(appearance_options or {})), **attributes)


def make_shape_grid(*appearances, geometry=None):
    """Return one shape per appearance, in a grid of four columns."""
    translations = [(1.2 * (index % 4) - 1.8, 1.2 - 1.2 * (index // 4), 0) for index in range(len(appearances))]
    return [
        g3.Shape3D(geometry or g3.box(), appearance, translation=translation, scale=0.9 / np.ptp(g3.box().positions))
        for appearance, translation in zip(appearances, translations, strict=True)
    ]


def make_track(attribute, values, interpolation="linear", controller=None, times=None, **options):
    keys = g3.KeyframeSequence(times or np.linspace(0, 2, len(values)), values, interpolation, **options)
    return g3.AnimationTrack(keys, attribute, controller or g3.AnimationController())


ROTATION_KEYS = [
    g3.quaternion(angle, axis) for angle, axis in ((0, (0, 1, 0)), (100, (1, 1, 0)), (200, (0, 1, 1)), (50, (1, 0, 0)))
]
TRANSLATION_KEYS = [(-2, 0, 0), (0, 1.5, 0), (2, 0, 1), (0, -1, 0)]
SHEAR = np.array([[1, 0.7, 0, 0.2], [0, 1, 0.3, 0], [0, 0, -1, 0], [0, 0, 0, 1]])


@register_scene
def build_transforms():
    singular_matrix = np.diag([1, 1, 0, 1]) @ SHEAR
    moving = make_cube(matrix=SHEAR, scale=(0.3, 0.6, 0.4), tracks=[make_track("orientation", ROTATION_KEYS, "slerp")])
    return [
        make_cube(matrix=SHEAR, translation=(-2, 0, 0), scale=0.5),
        make_cube(matrix=singular_matrix, translation=(2, 0, 0), scale=0.5, appearance_options={"cull": "none"}),
        moving,
    ]


@register_scene
def build_far_from_the_origin():
    far, box = np.array([4e8, -3e7, 5e8]), g3.box()
    return [g3.Shape3D(g3.Geometry(box.positions * 1.1 + far, box.triangles), g3.Appearance(), translation=-far)]


@register_scene
def build_faces():
    colored = g3.box().update(colors=make_noise(len(g3.box().positions), 3).clip(120, 140))
    face_colored = g3.Geometry(colored.positions, colored.triangles, face_colors=make_noise(12, 3))
    option_sets = [{"cull": "front"}, {"winding": "cw"}, {"cull": "none"}, {"mirror_flips_faces": True}, {}]
    shapes = make_shape_grid(*[g3.Appearance(**options) for options in option_sets], geometry=face_colored)
    for shape in shapes[3:]:
        shape.scale = shape.scale * (1, 1, -1)
    flat = g3.Shape3D(
        g3.box().update(colors=make_noise(24, 3)), g3.Appearance(shading="flat"), translation=(0, -1, 0), scale=0.4
    )
    return [*shapes, flat, g3.Shape3D(colored, g3.Appearance(), translation=(1.5, -1, 0), scale=0.4)]


@register_scene
def build_lines_and_points():
    box, red = g3.box(), g3.Appearance(color=(1, 0, 0))
    parts = [g3.Submesh(box.triangles[:4], g3.Appearance()), g3.Submesh(lines=[(0, 9), (3, 17)], appearance=red)]
    parts += [g3.Submesh(points=[20, 21], appearance=red), g3.Submesh(box.triangles[4:], None), g3.Submesh([])]
    return [g3.Shape3D(g3.Geometry(box.positions), submeshes=parts), g3.Shape3D(), g3.Shape3D(g3.Geometry([]))]


@register_scene
def build_texture_coordinates():
    generation = g3.TexCoordGeneration(plane_s=(0.4, 0.2, 0.3, 0), plane_t=(0, 0.5, -0.3, 0.2))
    units = [
        g3.TextureUnit(make_noise_texture()),
        g3.TextureUnit(
            make_noise_texture(origin="top_left", wrap="mirror"), scale=(2, -1.5, 1), translation=(0.2, 0.1, 0)
        ),
        g3.TextureUnit(make_noise_texture(wrap="clamp"), orientation=g3.quaternion(30, (0, 0, 1)), scale=(1, 2, 1)),
        g3.TextureUnit(make_noise_texture(mag_filter="nearest"), matrix=SHEAR),
        g3.TextureUnit(make_noise_texture(), generation=generation),
        g3.TextureUnit(
            make_noise_texture(origin="top_left"), generation=generation.duplicate().update(mode="eye_linear")
        ),
        g3.TextureUnit(make_noise_texture(), generation=g3.TexCoordGeneration("sphere_map")),
        g3.TextureUnit(make_noise_texture(), texcoord_set=3),
    ]
    return make_shape_grid(*[g3.Appearance(textures=[unit]) for unit in units])


@register_scene
def build_texture_functions():
    # filtering follows baking
    nearest_filters = {"mag_filter": "nearest", "min_filter": "nearest", "mipmap_filter": None}

    def make_unit(channels, mode, seed=0, **options):
        return g3.TextureUnit(make_noise_texture(channels, seed, **nearest_filters), mode=mode, **options)

    alpha_texture = g3.Texture2D(g3.Image2D(make_noise(4, 4), format="alpha"), **nearest_filters)
    indexed = g3.Texture2D(g3.Image2D(make_noise(4, 4) % 3, palette=make_noise(3, 3)), **nearest_filters)
    layers = [
        [make_unit(3, "replace")],
        [make_unit(4, "decal")],
        [make_unit(1, "add")],
        [make_unit(3, "blend", blend_color=(0, 0, 1))],
        [make_unit(3, "modulate"), make_unit(2, "decal", 1)],
        [make_unit(3, "combine", combine_rgb=g3.Combiner("subtract"))],
        [g3.TextureUnit(alpha_texture, mode="replace")],
        [g3.TextureUnit(indexed, mode="decal")],
    ]
    return make_shape_grid(*[g3.Appearance(color=(0.7, 0.4, 0.2), textures=units) for units in layers])


@register_scene
def build_alpha():
    option_sets = [{"blend": "replace"}, {}, {"alpha_threshold": 0.5, "blend": "replace"}, {"alpha_test": "never"}]
    shapes = make_shape_grid(*[g3.Appearance(texture=make_noise_texture(4), **options) for options in option_sets])
    return [*shapes, g3.Group(make_cube(translation=(0, -1, 0), scale=0.5), alpha_factor=0.5)]


@register_scene
def build_instances():
    few = np.tile(SHEAR * (0.2, 0.2, 0.2, 1), (3, 1, 1))
    few[:, 0, 3] = -1, 0, 1
    rng = np.random.default_rng(0)
    many = np.array(
        [
            g3.Node(
                translation=rng.normal(size=3), orientation=rng.normal(size=4), scale=rng.uniform(0.02, 0.1, 3)
            ).transform
            for _ in range(1100)
        ]
    )
    return [
        make_cube((1, 1, 1), instances=g3.Instances(rows, make_noise(len(rows), 3)), translation=(0, y, 0))
        for rows, y in ((few, 2), (many, -1))
    ]


@register_scene
def build_links_and_switches():
    shared = g3.SharedGroup(make_cube(scale=0.3, tracks=[make_track("orientation", ROTATION_KEYS, "squad")]))
    switch = g3.Switch(make_cube(), make_cube((0, 1, 0)), which=1, scale=0.3, translation=(0, -1.5, 0))
    blinking = make_cube(scale=0.3, translation=(0, 1.5, 0), tracks=[make_track("VISIBILITY", [0, 1, 0, 1])])
    return [
        g3.Link(shared, translation=(-1, 0, 0)),
        g3.Link(shared, translation=(1, 0, 0)),
        switch,
        blinking,
        make_cube(visible=False),
    ]


@register_scene
def build_sprites():
    spinning = g3.Group(
        g3.Sprite3D(make_noise(4, 6, 3), translation=(1.5, 0, 0)),
        tracks=[make_track("orientation", ROTATION_KEYS, "slerp")],
    )
    cropped = g3.Sprite3D(make_noise(6, 6, 4), crop=(-1, 2, -5, 3), scale=(2, 1, 1), translation=(-1, 1, 0))
    return [spinning, g3.Group(cropped, orientation=ROTATION_KEYS[1])]


@register_scene
def build_curves():
    controller = g3.AnimationController(speed=-1.5, sequence_time=2, active_interval=(0.3, 1.7))
    half_weight_tracks = [
        make_track("translation", TRANSLATION_KEYS[::step], controller=g3.AnimationController(weight=0.5))
        for step in (1, -1)
    ]
    tangents = {"in_tangents": np.ones((4, 3)), "out_tangents": -np.ones((4, 3))}
    tracks = [
        [make_track("translation", TRANSLATION_KEYS, "spline"), make_track("ORIENTATION", ROTATION_KEYS, "squad")],
        [make_track("translation", TRANSLATION_KEYS, "step", times=[0, 0.1, 0.3, 0.6], loop=True, duration=0.7)],
        [make_track("translation", TRANSLATION_KEYS, controller=controller), make_track("SCALE", [0.1, 0.4])],
        [
            make_track("translation", TRANSLATION_KEYS, "cubic", g3.AnimationController(speed=2), **tangents),
            make_track("orientation", ROTATION_KEYS),
        ],
        [
            make_track("translation", TRANSLATION_KEYS, times=[0, 1, 1, 2]),
            make_track("orientation", ROTATION_KEYS, "slerp", shortest_way=False),
        ],
        half_weight_tracks,
    ]
    return [
        make_cube(make_noise(3, seed=index), scale=0.3, tracks=node_tracks) for index, node_tracks in enumerate(tracks)
    ]


@register_scene
def build_clips():
    walk, spin = g3.AnimationClip("Walk", loop=True), g3.AnimationClip("Spin", order=1)
    tracks = [
        make_track("translation", TRANSLATION_KEYS, controller=walk, times=[0, 0.2, 0.5, 0.8]),
        make_track("orientation", ROTATION_KEYS, "slerp", spin),
    ]
    return g3.World(make_cube(tracks=[*tracks, make_track("scale", [0.6, 1.2])]), active_clip="Walk")


@register_scene
def build_aligned():
    target = make_cube(scale=0.2, tracks=[make_track("translation", TRANSLATION_KEYS)])
    return g3.World(target, make_cube(scale=(0.2, 0.2, 0.9), z_target="origin", z_reference=target), auto_align=True)


@register_scene
def build_deformed():
    sphere, rng = g3.sphere(), np.random.default_rng(0)
    count, bones = len(sphere.positions), [g3.Group(translation=(0, y, 0)) for y in (-1, 0, 1)]
    skin = g3.Skin(rng.integers(0, 4, (count, 6)), rng.random((count, 6)) * (sphere.positions[:, :1] > -0.3))
    generation = g3.TexCoordGeneration(plane_s=(0.3, 0, 0, 0), plane_t=(0, 0.3, 0, 0))
    appearance = g3.Appearance(textures=[g3.TextureUnit(make_noise_texture(), generation=generation)])
    targets = [
        g3.MorphTarget(sphere.positions * (0.5, 0, 0), name="wide"),
        g3.MorphTarget(normals=sphere.normals * 0.1),
    ]
    morphing = g3.MorphingMesh(
        sphere, appearance, targets=targets, translation=(-2, 0, 0), tracks=[make_track("weights", [1, -1])]
    )
    mesh = g3.SkinnedMesh(
        sphere,
        g3.Appearance(texture=make_noise_texture()),
        skin=skin,
        joints=[*bones, bones[0]],
        skeleton=g3.Group(*bones),
        targets=targets,
    )
    bones[0].matrix = SHEAR @ SHEAR
    bones[2].add_track(make_track("translation", TRANSLATION_KEYS, "spline"))
    return [morphing, mesh.update(translation=(0.5, 0, 0)).add_track(make_track("weights", [0, 1, 0.3]))]


def build_lit_scene():
    """Return a lit scene. Its baked version renders differently, because glTF uses another lighting model."""
    sphere = g3.sphere()
    sphere.update(
        normals=sphere.normals * make_noise(len(sphere.normals), 1), tangents=make_noise(len(sphere.normals), 4) - 100.0
    )
    sphere.attributes = {"heat": sphere.positions[:, :1]}
    maps = dict.fromkeys(["base_color_map", "normal_map", "occlusion_map", "emissive_map"], make_noise_texture())
    shiny = g3.Material(specular=(1, 1, 1), emissive=(0.2, 0, 0), ambient=(0, 1, 0))
    appearances = [
        g3.Appearance(material=g3.PhysicalMaterial(emissive=(1, 0, 0), emissive_strength=3, **maps)),
        g3.Appearance(
            material=shiny,
            textures=[make_noise_texture(), g3.TextureUnit(make_noise_texture(), scale=2)],
            blend="alpha_add",
        ),
        g3.Appearance(material=shiny, polygon_mode="line", blend="modulate"),
        g3.Appearance(texture=g3.TextureCubeMap([make_noise(2, 2, 3)] * 6), polygon_mode="point", shading="faceted"),
    ]
    lights = [
        g3.DirectionalLight(direction=(0, -1, 0)),
        g3.PointLight(position=(0, 3, 0), intensity=-1),
        g3.AmbientLight(),
    ]
    lights += [
        g3.SpotLight(angle=angle, exponent=exponent, range=9) for angle, exponent in ((0, 0), (120, 5), (180, 0))
    ]
    opencv = g3.Camera.from_opencv([[500, 0, 300], [0, 500, 200], [0, 0, 1]], np.eye(3), (0, 0, 5), (640, 480))
    cameras = [g3.Camera.orthographic(near=-1), g3.Camera.perspective(near=1, far=1), opencv]
    others = [
        g3.Fog(),
        g3.Raster(make_noise(3, 3, 3)),
        g3.Billboard(make_cube()),
        g3.DistanceLOD(make_cube(), make_cube(), distances=[3]),
    ]
    return g3.World(*make_shape_grid(*appearances, geometry=sphere), *lights, *cameras, *others, background=(0, 0, 1))
