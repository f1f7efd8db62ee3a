"""Synthetic M3G files render as the specification's formulas predict, before and after a save and reload."""

import io
import warnings

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image
from support import m3g_rules
from support.gltf_files import save_to_bytes
from support.images import assert_colors_close, make_renderer
from support.m3g_files import (
    ALPHA,
    LUMINANCE,
    LUMINANCE_ALPHA,
    RGB,
    RGBA,
    SQUARE,
    M3GFileBuilder,
    build_all_types_file,
    pack,
    pack_counted,
    pack_node,
)

import grove3d as g3
from grove3d.cli import grove3d

pytestmark = pytest.mark.all_backends

RED, GREEN, BLUE, WHITE = (255, 0, 0, 255), (0, 255, 0, 255), (0, 0, 255, 255), (255,) * 4


def render_round_trip(builder, time=None):
    """Return the RGB render of `builder`'s file at `time`, and assert that it is the same after a save and reload."""
    world, file = g3.load(builder.to_bytes()), io.BytesIO()
    with warnings.catch_warnings(action="error"):
        g3.save(world, file, format="m3g")
    m3g_rules.validate_file(file.getvalue())
    frames = []
    for scene in (world, g3.load(file.getvalue())):
        scene = scene if time is None else scene.animate(time)
        frames.append(make_renderer().render(scene, scene.active_camera).color[..., :3])
    np.testing.assert_allclose(frames[1], frames[0], atol=1)
    return frames[0]


def assert_color(pixels, color):
    assert_colors_close(pixels, np.divide(color, 255)[..., :3], 1.5)


def test_every_object_type_round_trips():
    images = [render_round_trip(build_all_types_file(), time) for time in (0, 0.3, 0.8)]
    assert (images[0] != images[1]).mean() > 0.02 and (images[1] != images[2]).mean() > 0.02


@pytest.mark.parametrize("size", [1, 2])
@pytest.mark.parametrize("deltas", [False, True])
def test_vertex_encodings_wrap_on_overflow(size, deltas):
    limit, builder = 2 ** (8 * size - 1), M3GFileBuilder()
    rows = np.array([(-limit, limit - 1, 0), (limit - 1, -limit, 5), (-3, 7, limit - 1)])
    array = builder.add_vertex_array(rows, size, deltas)
    buffer = builder.add_vertex_buffer(array, (1, 2, 3), 0.5, array, texcoords=[(array, (4, 5, 6), 0.25)])
    builder.add_mesh(buffer, [(builder.add_strips(0, [3]), 0)])
    geometry = g3.load(builder.to_bytes(compress=deltas)).find(g3.Shape3D).geometry
    np.testing.assert_array_equal(geometry.positions, rows * 0.5 + (1, 2, 3))
    np.testing.assert_array_equal(geometry.texcoords, rows * 0.25 + (4, 5, 6))
    decoded_normals = 2 * rows + 1
    np.testing.assert_allclose(
        geometry.normals, decoded_normals / np.linalg.norm(decoded_normals, axis=1, keepdims=True), atol=1e-6
    )


@pytest.mark.parametrize("encoding", [0, 1, 2, 128, 129, 130])
def test_strip_encodings(encoding):
    builder = M3GFileBuilder()
    strips = builder.add_strips(range(1, 8) if encoding > 2 else 1, [4, 3], encoding)
    builder.add_mesh(builder.add_vertex_buffer(builder.add_vertex_array(np.arange(24).reshape(8, 3))), [(strips, 0)])
    assert g3.load(builder.to_bytes()).find(g3.Shape3D).geometry.triangles.tolist() == [[1, 2, 3], [3, 2, 4], [5, 6, 7]]


@pytest.mark.parametrize(("encoding", "error"), [(0, 1e-6), (1, 4 / 255), (2, 4 / 65535)])
def test_keyframe_encodings(encoding, error):
    builder, values = M3GFileBuilder(), np.array([(-3, 1, 2), (0.3, 1, 7), (5, 1, -1)])
    builder.add_group(tracks=[builder.add_track("TRANSLATION", [0, 1000, 3000], values, encoding=encoding)], user_id=1)
    world = g3.load(builder.to_bytes())
    np.testing.assert_allclose(world.animate(2).find(1).translation, values[1:].mean(axis=0), atol=error)
    assert g3.duration(world) == 3


def test_controllers_and_valid_ranges_are_in_milliseconds():
    builder = M3GFileBuilder()
    controller = builder.add_controller(speed=2, weight=0.5, interval=(1000, 4000), position=500, world_time=1000)
    keys = [(8, 0, 0), (99, 0, 0), (0, 0, 0)]
    builder.add_group(
        tracks=[builder.add_track("TRANSLATION", [4000, 9, 0], keys, controller, valid=(2, 0))],
        translation=(7, 0, 0),
        user_id=1,
    )
    world = g3.load(builder.to_bytes())
    assert [world.animate(time).find(1).translation[0] for time in (0.5, 1, 2)] == [7, 0.5, 2.5]


def test_slerp_does_not_force_the_shortest_arc():
    builder = M3GFileBuilder()
    builder.add_group(
        tracks=[
            builder.add_track(
                "ORIENTATION", [0, 1000], [(0, 0, 0, 1), g3.quaternion(300, (0, 0, 1))], interpolation=177
            )
        ]
    )
    orientation = g3.load(builder.to_bytes()).animate(0.5).children[0].orientation
    np.testing.assert_allclose(orientation, g3.quaternion(150, (0, 0, 1)), atol=1e-6)


def test_trs_premultiplies_matrix_and_world_node_transform_is_ignored():
    builder, shift = M3GFileBuilder(), [[1, 0, 0, 1], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]
    builder.add_world(
        builder.add_group(translation=(0, 0, 5), scale=(3, 1, 1), rotation=(90, 0, 0, 2), matrix=shift, user_id=1),
        translation=(9, 9, 9),
    )
    np.testing.assert_allclose(g3.load(builder.to_bytes()).find(1).world_transform[:3, 3], (0, 3, 5), atol=1e-12)


@pytest.mark.parametrize(("parameters", "fog_factor"), [((1, 11), 0.6), ((0.2,), np.exp(-1))])
def test_fog(parameters, fog_factor):
    builder = M3GFileBuilder()
    builder.add_world(builder.add_square(RED, appearance={"fog": builder.add_fog((0, 0, 255), *parameters)}))
    assert_colors_close(render_round_trip(builder), (fog_factor, 0, 1 - fog_factor))


def test_generic_camera():
    builder = M3GFileBuilder()
    builder.add_world(
        builder.add_square(RED),
        camera=builder.add_camera(48, [[0.5, 0, 0, 0.5], [0, 1, 0, 0], [0, 0, -0.1, 0], [0, 0, 0, 1]]),
    )
    assert_color((image := render_round_trip(builder))[:, 16:], RED)
    assert_color(image[:, :16], (0, 0, 0))


@pytest.mark.parametrize("projection", [49, 50])
def test_near_beyond_far_reverses_the_depth_order(projection):
    builder = M3GFileBuilder()
    builder.add_world(
        builder.add_square(GREEN, translation=(0, 0, -1)),
        builder.add_square(RED),
        camera=builder.add_camera(projection, (2, 1, 10, 1)),
    )
    assert_color(render_round_trip(builder), GREEN)


def test_layers_order_equal_depths():
    builder = M3GFileBuilder()
    builder.add_world(
        builder.add_square(GREEN, appearance={"layer": 5}),
        builder.add_square(RED, appearance={"layer": -63}),
        builder.add_square(BLUE),
    )
    assert_color(render_round_trip(builder), GREEN)


def test_scope_masks_select_cameras_and_lights():
    builder = M3GFileBuilder()
    lit = builder.add_square(appearance={"material": builder.add_material(WHITE)}, scope=3)
    lights = builder.add_light(color=RED[:3], scope=4), builder.add_light(color=GREEN[:3], scope=2)
    builder.add_world(
        lit, builder.add_square(BLUE, translation=(0, 0, 1), scope=2), *lights, camera=builder.add_camera(scope=1)
    )
    assert_color(render_round_trip(builder), GREEN)


@pytest.mark.parametrize(("x_sign", "y_sign"), [(1, 1), (-1, 1), (1, -1), (-1, -1)])
def test_flipped_sprites(x_sign, y_sign):
    builder, pixels = M3GFileBuilder(), np.array([[RED, GREEN], [BLUE, WHITE]])
    crop = (0, 0, 2 * x_sign, 2 * y_sign)
    builder.add_world(
        builder.add_sprite(
            builder.add_image(RGBA, 2, 2, pixels),
            builder.add_appearance(),
            crop,
            translation=(0, 0, 0),
            scale=(2, 2, 1),
        )
    )
    assert_color(render_round_trip(builder)[8::16, 8::16], pixels[::y_sign, ::x_sign])


@pytest.mark.parametrize(
    ("pixel_format", "texel", "function", "expected"),
    [
        (RGB, None, 228, (255, 255, 255)),  # a mutable image is white
        (ALPHA, [51], 227, (20, 40, 10)),
        (LUMINANCE, [51], 228, (51, 51, 51)),
        (LUMINANCE_ALPHA, [255, 51], 227, (20, 40, 10)),
        (RGB, [10, 100, 0], 224, (110, 255, 50)),
        (RGB, [255, 0, 51], 225, (0, 200, 91)),
        (RGBA, [0, 0, 250, 51], 226, (80, 160, 90)),
    ],
)
def test_image_formats_and_texture_functions(pixel_format, texel, function, expected):
    builder = M3GFileBuilder()
    texture = builder.add_texture(builder.add_image(pixel_format, 1, 1, texel), function, (0, 0, 255))
    builder.add_world(
        builder.add_square(
            (100, 200, 50, 255), appearance={"textures": [texture], "compositing": builder.add_compositing_mode(64)}
        )
    )
    assert_color(render_round_trip(builder), expected)


def test_textures_have_top_left_origin_and_animate_on_any_unit():
    builder, pixels = M3GFileBuilder(), np.array([[RED, GREEN], [BLUE, WHITE]])
    translation_track = builder.add_track("TRANSLATION", [0, 1000], [(0, 0, 0), (1, 0, 0)])
    builder.add_world(
        builder.add_square(
            appearance={
                "textures": [0, builder.add_texture(builder.add_image(RGBA, 2, 2, pixels), tracks=[translation_track])]
            }
        )
    )
    assert_color(render_round_trip(builder)[8::16, 8::16], pixels)
    assert_color(render_round_trip(builder, 0.5)[8::16, 8::16], pixels[:, ::-1])


def test_flat_shading_uses_the_last_vertex():
    builder = M3GFileBuilder()
    builder.add_world(
        builder.add_square(
            colors=[WHITE, WHITE, RED, BLUE], appearance={"polygons": builder.add_polygon_mode(shading=164)}
        )
    )
    assert_color(render_round_trip(builder)[[28, 3], [3, 28]], [RED, BLUE])


def test_depth_offset_and_depth_written_without_a_test():
    builder = M3GFileBuilder()
    builder.add_world(
        builder.add_square(GREEN, appearance={"compositing": builder.add_compositing_mode(offset=(0, -4))}),
        builder.add_square(RED, appearance={"layer": 1}),
    )
    assert_color(render_round_trip(builder), GREEN)
    builder = M3GFileBuilder()
    untested = builder.add_square(
        RED,
        translation=(0, 0, -2),
        appearance={"layer": 1, "compositing": builder.add_compositing_mode(flags=(0, 1, 1, 1))},
    )
    builder.add_world(
        builder.add_square(BLUE), untested, builder.add_square(GREEN, translation=(0, 0, -1), appearance={"layer": 2})
    )
    assert_color(render_round_trip(builder), GREEN)


@pytest.mark.parametrize(
    ("tracking", "colors", "expected"),
    [(0, [GREEN] * 4, (120, 0, 0)), (1, [GREEN] * 4, (0, 191, 0)), (1, None, (0, 0, 191))],
)
def test_colour_tracking(tracking, colors, expected):
    builder = M3GFileBuilder()
    square = builder.add_square(
        BLUE, colors, {"material": builder.add_material((200, 0, 0, 255), (80, 0, 0), tracking=tracking)}
    )
    builder.add_world(square, builder.add_light(intensity=0.5), builder.add_light(128, intensity=0.25))
    assert_color(render_round_trip(builder), expected)


@pytest.mark.parametrize("tracking", [False, True])
def test_the_default_colour_can_be_animated(tracking):
    builder = M3GFileBuilder()
    fade = builder.add_track("COLOR", [0, 1000], [(1, 0, 0), (0, 0, 1)])
    builder.add_world(
        builder.add_square(
            appearance={"material": tracking and builder.add_material(tracking=1)}, buffer={"tracks": [fade]}
        ),
        builder.add_light(),
    )
    assert_color(render_round_trip(builder, 0.2), (204, 0, 51))


@pytest.mark.parametrize(
    ("blend", "expected"),
    [(64, (120, 60, 160)), (65, (140, 70, 200)), (66, (78, 20, 0)), (67, (157, 39, 0)), (68, (200, 100, 0))],
)
def test_frame_blending(blend, expected):
    builder = M3GFileBuilder()
    square = builder.add_square((200, 100, 0, 51), appearance={"compositing": builder.add_compositing_mode(blend)})
    builder.add_world(square, background=builder.add_background((100, 50, 200, 0)))
    assert_color(render_round_trip(builder), expected)


def test_negative_scale_flips_winding():
    builder = M3GFileBuilder()
    builder.add_world(builder.add_square(RED, translation=(0, 0, 0), scale=(-1, 1, 1)))
    assert_color(render_round_trip(builder), (0, 0, 0))


def test_morphing_uses_the_bases_scale_and_blends_the_default_colour():
    builder = M3GFileBuilder()
    target = builder.add_vertex_buffer(builder.add_vertex_array(np.multiply(SQUARE, 3)), (9, 9, 9), 100, color=BLUE)
    builder.add_world(
        builder.add_mesh(
            builder.add_vertex_buffer(builder.add_vertex_array(SQUARE), scale=0.25, color=RED),
            [(builder.add_strips(), builder.add_appearance())],
            [(target, 0.5)],
        )
    )
    assert_color((image := render_round_trip(builder))[8:24, 8:24], (128, 0, 128))
    assert image.any(axis=2).sum() == 256


def test_the_stored_pose_is_the_rest_pose():
    builder = M3GFileBuilder()
    animated_bone, static_bone = (
        builder.add_group(translation=(5, 0, 0), tracks=[builder.add_track("TRANSLATION", [1], [(5, 4, 0)])]),
        builder.add_group(),
    )
    bones = [(animated_bone, 1, 2, 1), (static_bone, 2, 9, 3)]
    builder.add_mesh(
        builder.add_vertex_buffer(builder.add_vertex_array(SQUARE)),
        [(builder.add_strips(), 0)],
        skeleton=builder.add_group(animated_bone, static_bone),
        bones=bones,
    )
    world = g3.load(builder.to_bytes())
    np.testing.assert_array_equal(world.find(g3.SkinnedMesh).drawn_geometry().positions, SQUARE)
    displacements = world.animate(0).find(g3.SkinnedMesh).drawn_geometry().positions - SQUARE
    np.testing.assert_allclose(displacements[:, 1], [0, 4, 1, 0], atol=1e-6)


def test_ids_parameters_and_swerve_names():
    builder = M3GFileBuilder()
    builder.add_world(
        builder.add_group(user_id=4_000_000_000, parameters=[(1, b"one"), (2**32 - 1, b"")]),
        builder.add_group(user_id=8),
    )
    table = "Swerve\n<SwerveAuthor2NameTable>\n4000000000 Left arm\r\n8 Tête\n</SwerveAuthor2NameTable>"
    world, file = g3.load(builder.to_bytes(authoring=table, version=(1, 1), overstate=3)), io.BytesIO()
    g3.save(world, file, format="m3g")
    for scene in (world, g3.load(file.getvalue())):
        arm, head, _ = scene.children
        assert (arm.name, arm.user_id, arm.user_object) == ("Left arm", 4_000_000_000 - 2**32, {1: b"one", -1: b""})
        assert (head.name, head.user_id, head.user_object) == ("Tête", 8, None)


def test_external_references_to_files_and_images(tmp_path):
    (tmp_path / "parts").mkdir()
    Image.new("L", (2, 2), 51).save(tmp_path / "parts" / "grey tile.png")
    part, main = M3GFileBuilder(), M3GFileBuilder()
    part.add_square(
        RED, appearance={"textures": [part.add_texture(part.add_external_reference("grey%20tile.png"))]}, user_id=1
    )
    part.add_group(user_id=2)
    (tmp_path / "parts" / "part.m3g").write_bytes(part.to_bytes())
    main.add_world(main.add_external_reference("parts/part.m3g"), main.add_external_reference("parts/part.m3g"))
    (tmp_path / "main.m3g").write_bytes(main.to_bytes())
    world = g3.load(tmp_path / "main.m3g")
    assert len(list(world.find_all(1))) == 2 and world.find(2) is None
    assert_color(make_renderer().render(world, world.active_camera).color, (51, 0, 0))


def test_missing_image_warns(tmp_path):
    builder = M3GFileBuilder()
    builder.add_world(
        builder.add_square(
            RED, appearance={"textures": [builder.add_texture(builder.add_external_reference("gone.png"))]}
        )
    )
    (tmp_path / "a.m3g").write_bytes(builder.to_bytes())
    with pytest.warns(g3.Grove3DWarning, match="gone.png"):
        assert_color(g3.render(g3.load(tmp_path / "a.m3g"), size=(8, 8)).color, RED)


def test_root_textures_load_as_sprites():
    builder = M3GFileBuilder()
    builder.add_texture(builder.add_image(RGBA, 2, 1, [RED, RED]), user_id=5), builder.add_image(RGBA, 1, 1, [BLUE])
    world = g3.load(builder.to_bytes())
    image = g3.render(world, size=(64, 32)).color
    assert_color(image[16, [16, 48]], [RED, BLUE])
    assert world.find(5).image.width == 2 and g3.census(world).triangles == 0


def test_roots_outside_the_world_load_invisible():
    builder = M3GFileBuilder()
    builder.add_square(BLUE, translation=(0, 0, 1), user_id=4), builder.add_world(builder.add_square(RED))
    assert_color(render_round_trip(builder), RED)
    assert isinstance(g3.load(builder.to_bytes()).find(4), g3.Shape3D)


@pytest.mark.parametrize("size", [(64, 32), (32, 64)])
def test_the_files_camera_is_not_stretched_by_render(size):
    builder = M3GFileBuilder()
    builder.add_world(builder.add_square(RED))
    covered = g3.render(g3.load(builder.to_bytes()), size=size).color[..., 0] > 127
    assert covered.any(axis=0).sum() == covered.any(axis=1).sum() == 32


def test_alignment_follows_the_animation():
    builder = M3GFileBuilder()
    ball = builder.add_square(RED, tracks=[builder.add_track("TRANSLATION", [0, 1000], [(0, 0, 0), (5, 0, 0)])])
    camera = builder.add_camera(50, (10, 1, 1, 20), translation=(0, 0, 0), scale=(-1, 1, -1))
    rig = builder.add_group(camera, translation=(0, 0, 5), align=(145, 147, ball, ball))
    builder.add_object(22, pack_node() + pack_counted("I", [ball, rig]) + pack("II", camera, 0))
    assert_color(render_round_trip(builder)[16, 16], RED)
    assert_color(render_round_trip(builder, 1)[16, 16], RED)


def test_write_masks_assume_a_framebuffer_without_alpha():
    builder = M3GFileBuilder()
    builder.add_world(
        builder.add_square(RED, appearance={"compositing": builder.add_compositing_mode(flags=(1, 1, 1, 0))}),
        background=0,
    )
    assert (g3.render(g3.load(builder.to_bytes()), size=(8, 8), background=(0, 0, 0, 0)).color == RED).all()
    builder = M3GFileBuilder()
    builder.add_world(
        builder.add_square(RED, appearance={"compositing": builder.add_compositing_mode(flags=(1, 1, 0, 0))})
    )
    assert_color(render_round_trip(builder), (0, 0, 0))
    builder = M3GFileBuilder()  # an asset library for a game that sets the masks itself
    builder.add_square(RED, appearance={"compositing": builder.add_compositing_mode(flags=(1, 1, 0, 0))})
    assert_color(g3.render(g3.load(builder.to_bytes()), size=(8, 8)).color[4, 4], RED)


@pytest.mark.parametrize(
    ("camera", "light", "expected_message"),
    [
        ({"lens": (2, 1, 0, 1)}, 1, "near and far"),
        ({"translation": (0, 0, -5)}, 1, "framed"),
        ({}, 0, "lights"),
        ({}, 1, ""),
    ],
)
def test_cli_applies_camera_and_light_fallbacks(tmp_path, camera, light, expected_message):
    builder = M3GFileBuilder()
    builder.add_world(
        builder.add_square(appearance={"material": builder.add_material(RED)}),
        builder.add_light(intensity=light),
        camera=builder.add_camera(**camera),
    )
    (tmp_path / "a.m3g").write_bytes(builder.to_bytes())
    result = CliRunner().invoke(
        grove3d, ["render", str(tmp_path / "a.m3g"), "-o", str(tmp_path / "a.png"), "--size", "20x16"]
    )
    assert expected_message in result.output and bool(expected_message) == bool(result.output)
    assert Image.open(tmp_path / "a.png").getpixel((8, 8))[0] > 128


def test_cli_renders_back_facing_meshes_with_placeholder_textures(tmp_path):
    builder = M3GFileBuilder()
    placeholder_appearance = {"textures": [builder.add_texture(builder.add_image(RGB, 2, 2, [0] * 12), 228)]}
    builder.add_square(RED, appearance=placeholder_appearance, translation=(0, 0, 0), rotation=(180, 0, 1, 0))
    (tmp_path / "a.m3g").write_bytes(builder.to_bytes())
    result = CliRunner().invoke(
        grove3d, ["render", str(tmp_path / "a.m3g"), "-o", str(tmp_path / "a.png"), "--size", "16"]
    )
    assert "placeholders" in result.output and "from behind" in result.output
    assert Image.open(tmp_path / "a.png").getpixel((8, 8))[:3] == RED[:3]


@pytest.mark.parametrize("round_trip_format", [None, "m3g", "glb"])
def test_find_resolves_merged_ids_of_modes_and_arrays(round_trip_format):
    builder = M3GFileBuilder()
    uv = (builder.add_vertex_array([(0, 1), (1, 1), (0, 0), (1, 0)], user_id=6), (0, 0, 0), 1)
    appearance = builder.add_appearance(
        compositing=builder.add_compositing_mode(user_id=2), polygons=builder.add_polygon_mode(user_id=3), user_id=1
    )
    vertices = builder.add_vertex_buffer(builder.add_vertex_array(SQUARE, user_id=5), texcoords=[uv], user_id=4)
    builder.add_world(builder.add_mesh(vertices, [(builder.add_strips(), appearance)]))
    world = g3.load(builder.to_bytes())
    if round_trip_format:
        world = g3.load(save_to_bytes(world, round_trip_format))
    shape = world.find(g3.Shape3D)
    assert [world.find(user_id) for user_id in range(1, 8)] == [*[shape.appearance] * 3, *[shape.geometry] * 3, None]
    assert shape.appearance.merged_ids == {"CompositingMode": 2, "PolygonMode": 3}
    assert shape.geometry.merged_ids == {"positions": 5, "texcoords0": 6}
