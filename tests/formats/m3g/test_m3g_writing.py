"""Export of scenes to M3G: the file passes the independent validator, and preserves rendering and animation."""

import io

import numpy as np
import pytest
from support import m3g_rules
from support.images import compare_images, make_noise, make_renderer
from support.m3g_export import make_track, save_and_reload
from support.scene_description import collect_primitives

import grove3d as g3

pytestmark = pytest.mark.all_backends

CAMERA = g3.Camera.perspective(40, translation=(0.5, 1, 6)).look_at((0, 0, 0))


def assert_round_trip_renders_same(*nodes, times=(None,), expected_warning=""):
    world = g3.World(*nodes, g3.DirectionalLight(direction=(-1, -2, -3)), g3.AmbientLight(intensity=0.3))
    reloaded, message, _ = save_and_reload(world)
    assert expected_warning in message and bool(expected_warning) == bool(message), message
    for time in times:
        posed = (scene if time is None else scene.animate(time) for scene in (world, reloaded))
        expected, actual = (
            make_renderer((96, 96)).render(scene, CAMERA, background=(0, 0, 0.2)).color for scene in posed
        )
        assert (expected != expected[0, 0]).any(axis=2).mean() > 0.01
        mean, outlier_fraction = compare_images(expected, actual, 24)
        assert mean < 0.6 and outlier_fraction < 0.004, (time, mean, outlier_fraction)


def make_lit_appearance(**material):
    return g3.Appearance(material=g3.Material(**material))


def test_facets_face_colours_tints_and_mirrors():
    sphere = g3.sphere(0.8)
    faceted = g3.Geometry(sphere.positions, sphere.triangles)
    face_colored = g3.Geometry(sphere.positions, sphere.triangles, face_colors=make_noise(len(sphere.triangles), 3))
    assert_round_trip_renders_same(
        g3.Shape3D(faceted, translation=(-1, 1, 0), scale=(-1, 1, 1)),
        g3.Shape3D(face_colored, g3.Appearance(color=(1, 0.5, 1)), translation=(1, 1, 0)),
        g3.Shape3D(face_colored, translation=(1, -1, 0)),
        g3.Shape3D(sphere, make_lit_appearance(diffuse=(1, 1, 0)).update(color=(0.5, 1, 1)), translation=(-1, -1, 0)),
    )


def test_submeshes_that_need_different_vertices():
    box = g3.box()
    appearances = [g3.Appearance(color=(1, 0, 0)), g3.Appearance(color=(0, 1, 0)), make_lit_appearance(), None]
    assert_round_trip_renders_same(
        g3.Shape3D(
            box, submeshes=[g3.Submesh(box.triangles[n::4], appearance) for n, appearance in enumerate(appearances)]
        )
    )


def test_links_switches_instances_and_fog():
    shared = g3.SharedGroup(g3.Shape3D(g3.sphere(0.4)))
    matrices = np.tile(np.diag([-1.0, 1, 1, 1]), (3, 1, 1))
    matrices[:, 0, 3] = -1, 0, 1
    assert_round_trip_renders_same(
        g3.Switch(*(g3.Link(shared, translation=(x, 1, 0)) for x in (-1, 0, 1)), which=[0, 2]),
        g3.Shape3D(g3.sphere(0.4), instances=g3.Instances(matrices, np.eye(3))),
        g3.Fog(near=3, far=12, color=(1, 1, 1)),
    )


@pytest.mark.parametrize("wrap", ["repeat", "mirror", "clamp"])
@pytest.mark.parametrize("origin", ["top_left", "bottom_left"])
@pytest.mark.parametrize("scale", [None, (2, 3, 1)])
def test_texture_origins_wraps_and_transforms(wrap, origin, scale):
    square = g3.Geometry([(-2, -2, 0), (2, -2, 0), (0, 2, 0)], [(0, 1, 2)], texcoords=[(-1, -1), (2, -1), (0.5, 2)])
    texture = g3.Texture2D(make_noise(4, 2, 3), wrap=wrap, origin=origin, mipmap_filter=None)
    assert_round_trip_renders_same(
        g3.Shape3D(square, g3.Appearance(texture=g3.TextureUnit(texture, **{"scale": scale} if scale else {})))
    )


def test_animated_and_generated_texture_coordinates():
    animated = g3.TextureUnit(make_noise(4, 4, 3), tracks=[make_track("translation", [(0, 0, 0), (0.3, 0.7, 0)])])
    generated = g3.TextureUnit(make_noise(4, 4, 3, seed=1), generation=g3.TexCoordGeneration(plane_t=(0, 0.5, 0.5, 0)))
    assert_round_trip_renders_same(
        g3.Shape3D(g3.sphere(1.5), g3.Appearance(textures=[animated, generated])), times=(0, 0.6)
    )


def test_textures_are_resized():
    shape = g3.Shape3D(g3.box(), g3.Appearance(texture=make_noise(5, 300, 3)))
    reloaded, warning_text, _ = save_and_reload(shape)
    assert reloaded.find(g3.Image2D).pixels.shape == (8, 512, 3) and not warning_text
    reloaded, warning_text, _ = save_and_reload(g3.Group(shape, g3.Sprite3D(make_noise(10, 200, 4))), texture_size=64)
    assert [image.pixels.shape for image in reloaded.find_all(g3.Image2D)] == [(8, 64, 3), (3, 64, 4)]
    assert "over 64 pixels" in warning_text


def test_large_meshes_are_split_without_cracks():
    side = 300
    x, y = np.mgrid[:side, :side].reshape(2, -1)
    quad_origins = np.flatnonzero((x < side - 1) & (y < side - 1))[:, None]
    triangles = (quad_origins + np.array([0, side, 1, 1, side, side + 1])).reshape(-1, 3)
    positions = np.column_stack([x, y, np.sin(x * y)])
    reloaded, _, counts = save_and_reload(
        g3.Shape3D(g3.Geometry(positions, triangles), g3.Appearance()), compress=False
    )
    partitions = [shape.geometry for shape in reloaded.find_all(g3.Shape3D)]
    assert counts[m3g_rules.MESH] == 2
    np.testing.assert_allclose(
        np.vstack([geometry.positions[geometry.triangles] for geometry in partitions]),
        positions[triangles],
        atol=side / 130_000,
    )
    assert len(np.unique(np.vstack([geometry.positions for geometry in partitions]), axis=0)) == side * side


def test_strips_keep_every_triangle_and_its_order():
    rng = np.random.default_rng(0)
    strips = g3.triangle_strips(rng.integers(0, 4, 600), [3, 4, 5, 288, 300])
    triangles = np.vstack([strips, rng.integers(0, 3, (600, 3))])
    reloaded, _, _ = save_and_reload(g3.Shape3D(g3.Geometry(rng.random((4, 3)), triangles), g3.Appearance()))
    np.testing.assert_array_equal(reloaded.find(g3.Geometry).triangles, triangles)


def test_denormal_and_out_of_range_values_are_sanitized():
    degenerate_shape = g3.Shape3D(
        g3.Geometry(np.full((3, 3), -0.0), [(0, 1, 2)]),
        make_lit_appearance(shininess=900),
        translation=(-0.0, 1e-42, 0),
    )
    degenerate_shape.add_track(g3.AnimationTrack(g3.KeyframeSequence([0], [(-0.0, 1e-40, 0)]), "translation"))
    reloaded, _, _ = save_and_reload(
        g3.Group(degenerate_shape, g3.SpotLight(angle=170, exponent=500), g3.Camera(fovy=179.999999))
    )
    assert not reloaded.animate(1).find(g3.Shape3D).translation.any() and reloaded.find(g3.SpotLight).angle == 90


def test_lights_keep_position_and_direction():
    spot = g3.SpotLight(position=(1, 2, 3), direction=(-1, -2, -3), exponent=9, color=(1, 0, 0), scale=0.9)
    point = g3.PointLight(position=(-2, 0, 2), attenuation=(0, 1, 0), intensity=8, exposure=0.1)
    assert_round_trip_renders_same(
        g3.Shape3D(g3.sphere(1.5), make_lit_appearance(specular=(1, 1, 1)).update(shading="gouraud")), spot, point
    )


def test_cameras_keep_their_view():
    K = [[90, 0, 40], [0, 80, 50], [0, 0, 1]]
    for camera in (
        CAMERA,
        g3.Camera.orthographic(3, translation=(0, 0, 4)),
        g3.Camera.from_opencv(K, np.eye(3), (0, 0, 5), (96, 96)),
    ):
        world = g3.World(g3.Shape3D(g3.box(), g3.Appearance()), active_camera=camera, translation=(0.3, 0, 0))
        expected, actual = (g3.render(scene, size=(60, 90)).color for scene in (world, save_and_reload(world)[0]))
        assert expected.std() > 3 and compare_images(expected, actual, 8)[1] < 0.002


ORIENTATIONS = [g3.quaternion(angle, (0, 1, 1)) * sign for angle, sign in [(0, 1), (100, -1), (200, 1), (290, 1)]]
TANGENTS = {"in_tangents": [(3, 0, 0)] * 3, "out_tangents": [(0, 3, 0)] * 3}
PATH = [(0, 0, 0), (1, 1, 0), (-1, 0, 1)]


@pytest.mark.parametrize(
    ("attribute", "values", "interpolation", "options"),
    [
        ("translation", PATH, "cubic", TANGENTS),
        ("translation", PATH, "spline", {"tcb": [(0.5, 0.2, 0)] * 3, "loop": True, "duration": 1.5}),
        ("translation", PATH, "spline", {"controller": g3.AnimationClip("Run", loop=True)}),
        ("translation", PATH, "step", {"controller": g3.AnimationClip("Run", loop=True)}),
        ("translation", [0, 2], "linear", {"component": 1}),
        ("scale", [1, 2], "linear", {}),
        ("orientation", ORIENTATIONS, "slerp", {"loop": True, "duration": 1.5}),
        ("orientation", ORIENTATIONS, "squad", {}),
        ("orientation", ORIENTATIONS, "linear", {}),
    ],
)
def test_transform_tracks_round_trip(attribute, values, interpolation, options):
    node = g3.Group(
        name="moving", translation=(4, 5, 6), tracks=[make_track(attribute, values, interpolation, **options)]
    )
    reloaded, warning_text, _ = save_and_reload(world := g3.World(node).animate(0.3))
    assert not warning_text and reloaded.find("moving").translation.tolist() == [4, 5, 6]
    for time in np.linspace(0.01, 3.2, 23):
        np.testing.assert_allclose(
            *(scene.animate(time).find("moving").transform for scene in (reloaded, world)), atol=0.03
        )


def test_animated_colours_and_alpha():
    fading = make_lit_appearance(diffuse=(1, 0, 0), tracks=[make_track("diffuse", [(1, 0, 0, 1), (0, 1, 0, 0.3)])])
    unlit = g3.Appearance(tracks=[make_track("color", [(1, 1, 0), (0, 1, 1)])])
    shapes = (
        g3.Shape3D(g3.box(), fading, translation=(-1.2, 0, 0)),
        g3.Shape3D(g3.box(), unlit, translation=(1.2, 0, 0)),
    )
    assert_round_trip_renders_same(*shapes, times=(0.2, 0.9), expected_warning="sorting of translucent")


def test_clips_round_trip_and_one_is_active():
    walk, run = g3.AnimationClip("Walk"), g3.AnimationClip("Run", order=1)
    node = g3.Group(
        name="n", tracks=[make_track("scale", [2], controller=walk), make_track("scale", [3], controller=run)]
    )
    for clip, size in ((None, 2), ("Run", 3)):
        reloaded, _, _ = save_and_reload(g3.World(node), clip=clip)
        assert g3.clips(reloaded) == ("Walk", "Run") and reloaded.animate(0).find("n").scale[0] == size
    with pytest.raises(g3.InvalidValueError, match="no clip 'Fly'"):
        save_and_reload(node, clip="Fly")


@pytest.mark.parametrize("smooth", [False, True])
def test_morphing(smooth):
    sphere = g3.sphere()
    sphere.update(normals=sphere.normals if smooth else None, colors=np.full((len(sphere.positions), 3), 0.5))
    targets = [g3.MorphTarget(sphere.positions * (1, 0, 0)), g3.MorphTarget(colors=sphere.positions * 0.4)]
    mesh = g3.MorphingMesh(sphere, targets=targets, weights=[0, 1], tracks=[make_track("weights", [(0, 0), (1, 1)])])
    assert_round_trip_renders_same(mesh, times=(None, 0, 1))


@pytest.mark.parametrize("is_posed", [False, True])
@pytest.mark.parametrize("is_mesh_animated", [False, True])
def test_skins_with_joints_outside_the_mesh_subtree(is_posed, is_mesh_animated):
    sphere, orientation_track = g3.sphere(), make_track("orientation", ORIENTATIONS[:2], "slerp")
    elbow = g3.Group(
        g3.Shape3D(g3.sphere(0.2), translation=(1.2, 0, 0)), translation=(0, 0.3, 0), tracks=[orientation_track]
    )
    shoulder = g3.Group(elbow, scale=(1, 1.2, 0.8))
    elbow_weights = (sphere.positions[:, 1] + 1) / 2
    skin = g3.Skin([(0, 1)] * len(elbow_weights), np.column_stack([1 - elbow_weights, elbow_weights]).clip(0))
    mesh = g3.SkinnedMesh(sphere, g3.Appearance(texture=make_noise(4, 4, 3)), translation=(0.5, 0, 0))
    figure = g3.Group(shoulder, mesh)
    mesh.bind([shoulder, elbow]).update(skin=skin)
    if is_posed:
        elbow.rotate(70, (1, 0, 1))
    if is_mesh_animated:
        mesh.add_track(make_track("translation", PATH))
    assert_round_trip_renders_same(figure, times=(None, 0, 0.5, 1))


def test_alignment_cycles_use_proxy_nodes():
    camera, shape = g3.Camera(name="one", translation=(1, 2, 3)), g3.Shape3D(g3.box(), name="other")
    world = g3.World(parent := g3.Group(camera, shape, translation=(0, 1, 0)).rotate(30, (1, 0, 0)))
    camera.update(z_target="origin", z_reference=shape, y_target="y_axis", y_reference=world)
    shape.update(z_target="origin", z_reference=camera, y_target="x_axis", y_reference=parent)
    reloaded = save_and_reload(world)[0].align()
    for name in ("one", "other"):
        np.testing.assert_allclose(reloaded.find(name).orientation, world.align().find(name).orientation, atol=1e-6)


def test_one_warning_lists_unsupported_features():
    line_shape = g3.Shape3D(g3.Geometry(np.eye(3), lines=[(0, 1)]), user_object="text")
    unsupported_appearance = g3.Appearance(textures=[make_noise(2, 2, 3)] * 3, stencil=g3.Stencil(), layer=99)
    warning_text = save_and_reload(
        g3.Group(line_shape, g3.Shape3D(g3.box(), unsupported_appearance), g3.ModelClip(), g3.Billboard())
    )[1]
    for feature in (
        "lines",
        "user objects",
        "after the first 2",
        "stencil",
        "layers beyond 63",
        "ModelClip",
        "billboards",
    ):
        assert feature in warning_text


def test_deep_trees():
    node = g3.Shape3D(g3.box(), name="leaf")
    for _ in range(3000):
        node = g3.Group(node, translation=(1, 0, 0))
    reloaded = save_and_reload(node)[0]
    assert reloaded.find("leaf").world_transform[0, 3] == 3000


def test_pbr_colors_are_srgb_encoded_and_emissive_maps_are_added():
    colored = g3.box().update(colors=np.full((24, 3), 0.5))
    unlit = g3.Appearance(material=g3.PhysicalMaterial(base_color=(0.2, 0.5, 1), unlit=True))
    emissive_material = g3.PhysicalMaterial(base_color=(0, 0, 0), metallic=1, roughness=1, emissive=(1, 0.2, 0))
    emissive_material.emissive_map = np.full((2, 2, 3), 128, np.uint8)
    assert_round_trip_renders_same(
        g3.Shape3D(colored, unlit, translation=(-1, 0, 0)), g3.Shape3D(g3.sphere(), unlit, translation=(1, 0, 0))
    )
    reloaded, warning_text, _ = save_and_reload(g3.Shape3D(g3.box(), g3.Appearance(material=emissive_material)))
    np.testing.assert_allclose(make_renderer().render(reloaded, CAMERA).color[16, 16], (128, 62, 0, 255), atol=1)
    assert "physically based" in warning_text and "emissive" not in warning_text


@pytest.mark.parametrize("mode", ["eye_linear", "sphere_map"])
def test_view_dependent_texcoords_are_baked_for_the_camera(mode):
    appearance = g3.Appearance(texture=g3.TextureUnit(make_noise(4, 4, 3), generation=g3.TexCoordGeneration(mode)))
    sphere = g3.sphere()
    world = g3.World(
        *(g3.Shape3D(sphere, appearance, translation=(x, 0, 0)) for x in (-1.1, 1.2)), active_camera=CAMERA
    )
    reloaded, warning_text, _ = save_and_reload(world)
    assert ("view-dependent" in warning_text) == (mode == "sphere_map")
    assert compare_images(*(g3.render(scene, size=(64, 64)).color for scene in (world, reloaded)), 8)[1] < 0.002


def test_interpolators_become_tracks():
    mover, switch = g3.Group(name="mover"), g3.Switch(g3.Group(name="a"), g3.Group(name="b"), which=0)
    world = g3.World(
        mover, switch, g3.PositionInterpolator(2, mover, end=(4, 0, 0)), g3.SwitchValueInterpolator(2, switch)
    )
    reloaded, warning_text, _ = save_and_reload(world)
    assert not warning_text and not mover.tracks and not reloaded.find("b").visible
    for time, x, second in ((0.25, 0.5, False), (1.75, 3.5, True), (4.5, 1, False)):
        assert reloaded.animate(time).find("mover").translation[0] == pytest.approx(x, abs=0.01)
        assert (reloaded.find("a").visible, reloaded.find("b").visible) == (not second, second)


def test_a_second_set_of_texture_coordinates_without_a_first():
    second = [(0, 0), (1, 0), (0, 0.5)]
    mesh = g3.Geometry([(0, 0, 0), (1, 0, 0), (0, 1, 0)], [(0, 1, 2)], extra_texcoords=[second])
    g3.save(g3.Shape3D(mesh, g3.Appearance()), file := io.BytesIO(), format="m3g")
    np.testing.assert_allclose(g3.load(file.getvalue()).find(g3.Geometry).extra_texcoords[0], second, atol=1e-4)


def test_shapes_with_one_mesh_and_many_materials_still_share_the_mesh(tmp_path):
    cube, colors = g3.box(), [(1, 0, 0), (0, 1, 0), (0, 0, 1)]
    shapes = [g3.Shape3D(cube, g3.Appearance(material=g3.Material(diffuse=color))) for color in colors]
    g3.save(g3.Group(*shapes), tmp_path / "cubes.m3g")
    loaded = list(g3.load(tmp_path / "cubes.m3g").find_all(g3.Shape3D))
    assert len({shape.geometry for shape in loaded}) == 1
    assert sorted(shape.appearance.material.diffuse[:3] for shape in loaded) == sorted(colors)


@pytest.mark.parametrize("is_mesh_animated", [False, True])
def test_skin_saved_without_its_joints(is_mesh_animated):
    elbow = g3.Group(translation=(0, 0.3, 0), tracks=[make_track("orientation", ORIENTATIONS[:2], "slerp")])
    shoulder, mesh = g3.Group(elbow, scale=(1, 1.2, 0.8)), g3.SkinnedMesh(g3.box(), translation=(0.5, 0, 0))
    world = g3.World(g3.Group(shoulder, g3.Group(mesh, scale=2), translation=(1, 2, 3)).rotate(30, (0, 0, 1)))
    mesh.bind([shoulder, elbow]).update(skin=g3.Skin(np.arange(24) % 2, np.ones(24)))
    shoulder.rotate(40, (1, 0, 0))
    if is_mesh_animated:
        mesh.add_track(make_track("translation", PATH))
    reloaded, warning_text, _ = save_and_reload(mesh)
    assert not warning_text
    for time in (0, 0.6):
        actual, expected = (collect_primitives(scene.animate(time), 3)["positions"] for scene in (reloaded, world))
        np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_camera_that_ignores_scale_keeps_its_rigid_pose():
    camera = g3.Camera(ignore_scale=True, translation=(1, 2, 3)).rotate(30, (1, 1, 0))
    reloaded, warning_text, _ = save_and_reload(world := g3.World(g3.Group(camera, scale=(100, 50, 20))))
    assert not warning_text
    np.testing.assert_allclose(*(scene.find(g3.Camera).world_transform for scene in (reloaded, world)), atol=1e-5)


def test_light_colors_of_physical_scenes_are_srgb_encoded():
    light = g3.DirectionalLight(color=(0.2, 0, 1), tracks=[make_track("color", [(0.5, 0, 1)])])
    shape = g3.Shape3D(g3.box(), g3.Appearance(material=g3.PhysicalMaterial()))
    reloaded = save_and_reload(g3.World(light, shape))[0]
    assert reloaded.find(g3.Light).color[0] == pytest.approx(0.485, abs=0.003)
    assert reloaded.animate(0).find(g3.Light).color[0] == pytest.approx(0.735, abs=0.003)


def test_diffuse_alpha_that_vertex_colors_replace_does_not_blend():
    shape = g3.Shape3D(g3.box().update(colors=make_noise(24, 3)), make_lit_appearance(diffuse=(1, 1, 1, 0.5)))
    assert_round_trip_renders_same(shape)


def test_header_stores_the_copyright():
    reloaded, warning_text, _ = save_and_reload(g3.World(g3.Shape3D(g3.box()), copyright="© 2026 A\nCC BY 4.0"))
    assert (reloaded.copyright, warning_text) == ("© 2026 A\nCC BY 4.0", "")


def test_unused_vertex_arrays_are_written_or_reported():
    colors, texcoords = make_noise(24, 3), np.linspace(0, 1, 48).reshape(24, 2)
    box = g3.box().update(colors=colors, extra_texcoords=[texcoords])
    appearance = make_lit_appearance(color_target="none").update(texture=make_noise(2, 2, 3))
    reloaded, warning_text, _ = save_and_reload(g3.Shape3D(box, appearance))
    assert not warning_text
    np.testing.assert_allclose(reloaded.find(g3.Geometry).colors[:, :3], box.colors[:, :3], atol=0.003)
    np.testing.assert_allclose(reloaded.find(g3.Geometry).extra_texcoords[0], texcoords, atol=1e-4)
    box.update(extra_texcoords=[texcoords] * 2, tangents=np.ones((24, 4)))
    warning_text = save_and_reload(g3.Shape3D(box, g3.Appearance(vertex_colors=False)))[1]
    assert warning_text.endswith("carry tangents, unused vertex colours, unused texture coordinate sets")


def test_downscaled_mirrored_texture_is_reported_as_such():
    shape = g3.Shape3D(g3.box(), g3.Appearance(texture=g3.Texture2D(make_noise(8, 8, 3), wrap="mirror")))
    assert save_and_reload(shape, texture_size=8)[1].endswith(
        "carry the full resolution of mirrored textures over 4 pixels"
    )


def test_default_material_of_a_mesh_file_is_not_reported():
    triangle = g3.load(b"v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3\n", format="obj")
    assert not save_and_reload(triangle)[1]


def test_hdr_image_is_written_as_display_values():
    image = g3.HdrImage(np.full((2, 2, 3), (0.2, 1, 5), np.float32))
    reloaded, warning_text, _ = save_and_reload(g3.Shape3D(g3.box(), g3.Appearance(texture=image)))
    assert reloaded.find(g3.Image2D).pixels[0, 0].tolist() == [124, 255, 255] and "radiance over 1" in warning_text


def test_sphere_map_without_normals_is_baked_from_face_normals(tmp_path):
    ramp = np.linspace(0, 255, 64).astype(np.uint8)[None].repeat(2, axis=0)
    unit = g3.TextureUnit(g3.Texture2D(ramp, wrap="clamp"), generation=g3.TexCoordGeneration(mode="sphere_map"))
    ball = g3.sphere()
    camera = g3.Camera(translation=(0, 0, 4))
    world = g3.World(g3.Shape3D(g3.Geometry(ball.positions, ball.triangles), g3.Appearance(textures=[unit])), camera)
    world.active_camera = camera
    with pytest.warns(g3.Grove3DWarning, match="view-dependent"):
        g3.save(world, tmp_path / "a.m3g")
    expected, actual = (g3.render(scene, size=(24, 24)).color for scene in (world, g3.load(tmp_path / "a.m3g")))
    np.testing.assert_allclose(actual[12, 10:14], expected[12, 10:14], atol=4)
    assert np.ptp(actual[12, 10:14, 0]) > 20


def test_warning_names_lost_material_extensions(tmp_path):
    shape = g3.Shape3D(g3.box(), g3.Appearance(material=g3.PhysicalMaterial(transmission=1, roughness=0.2)))
    with pytest.warns(g3.Grove3DWarning, match=r"physically based shading, PhysicalMaterial\.transmission") as caught:
        g3.save(shape, tmp_path / "a.m3g")
    assert "roughness" not in str(caught[0].message)
