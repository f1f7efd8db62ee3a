"""glTF export: the baked version, which is what other programs read."""

import io
import math
import warnings

import numpy as np
import pytest
import trimesh
from support.gltf_files import load_baked, run_validator, save_to_bytes, unpack_glb
from support.gltf_scenes import (
    ROTATION_KEYS,
    SCENES,
    TRANSLATION_KEYS,
    build_lit_scene,
    make_cube,
    make_noise_texture,
    make_track,
)
from support.images import compare_images, make_noise, make_renderer

import grove3d as g3

pytestmark = pytest.mark.all_backends

SIZE = (96, 72)
COMPRESSION_OPTIONS = [{"quantize": True, "webp": True}, {"draco": True}]


def render_color(world, camera):
    return make_renderer(SIZE).render(world, camera, background=(0.1, 0.2, 0.3)).color


def use_classic_filtering_and_blending(world):
    """Make the textured and blended appearances of `world` classic, which filter and blend sRGB values directly."""
    for shape in world.find_all(g3.Shape3D):
        for owner in shape.submeshes or [shape]:
            if owner.appearance.material.base_color_map or owner.appearance.blend == "alpha":
                owner.appearance = owner.appearance.classic()
    return world


@pytest.mark.parametrize("name", SCENES)
def test_baked_version_renders_and_animates_like_original(name):
    world = SCENES[name]()
    copy = use_classic_filtering_and_blending(load_baked(world))
    for time in (0, 0.33, 0.77, 1.03, 1.61, 1.95) if g3.duration(world) else (0,):
        expected = render_color(world.animate(time), world.active_camera)
        actual = render_color(copy.animate(time), copy.find(g3.Camera))
        assert (expected != expected[0, 0]).any(axis=2).mean() > 0.005
        assert compare_images(expected, actual, 12)[1] < 0.002, time


def test_khronos_validator_finds_no_error(tmp_path):
    scenes = {name: build() for name, build in SCENES.items()} | {
        "lit": build_lit_scene(),
        "empty": g3.World(),
        "one": make_cube(),
    }
    with warnings.catch_warnings(action="ignore", category=g3.Grove3DWarning):
        for name, world in scenes.items():
            g3.save(world, tmp_path / f"{name}.glb")
        for name in ("lit", "deformed", "faces", "lines_and_points", "alpha"):
            for index, options in enumerate(COMPRESSION_OPTIONS):
                g3.save(scenes[name], tmp_path / f"{name} {index} é#%.gltf", **options)
    (tmp_path / "embedded.gltf").write_bytes(save_to_bytes(build_lit_scene(), "gltf"))
    assert run_validator(tmp_path.glob("*.gl*")) == {}


@pytest.mark.parametrize("name", ["transforms", "faces", "texture_coordinates", "far_from_the_origin"])
def test_trimesh_reads_same_triangle_count_and_bounds(name):
    world = SCENES[name]()
    mesh, bounds = trimesh.load(io.BytesIO(save_to_bytes(world)), "glb").to_mesh(), g3.world_bounds(world)
    assert len(mesh.faces) == g3.census(world).triangles
    np.testing.assert_allclose(mesh.bounds, [bounds.low, bounds.high], atol=1e-5)


def test_trimesh_samples_same_texels():
    pixels = np.array([[(255, 0, 0), (0, 255, 0)], [(0, 0, 255), (9, 9, 9)]], np.uint8)
    triangle = g3.Geometry(np.eye(3), [(0, 1, 2)], texcoords=[(0, 0), (0.9, 0), (0, 0.9)])
    (mesh,) = trimesh.load(
        io.BytesIO(save_to_bytes(g3.Shape3D(triangle, g3.Appearance(texture=pixels)))), "glb"
    ).geometry.values()
    assert mesh.visual.material.to_color(mesh.visual.uv)[:, :3].tolist() == [[0, 0, 255], [9, 9, 9], [255, 0, 0]]


@pytest.mark.parametrize("options", COMPRESSION_OPTIONS)
def test_compressed_files_are_smaller_and_render_similarly(options):
    material = g3.PhysicalMaterial(base_color_map=make_noise_texture())
    world = g3.World(g3.Shape3D(g3.torus(), g3.Appearance(material=material)))
    compressed, camera = save_to_bytes(world, **options), g3.framing_camera(world, SIZE)
    assert len(compressed) < 0.8 * len(save_to_bytes(world, lossless=False))
    assert compare_images(render_color(world, camera), render_color(g3.load(compressed), camera), 12)[1] < 0.002


def test_supported_keyframes_are_copied_and_others_are_resampled():
    shape = make_cube(
        tracks=[
            make_track("translation", TRANSLATION_KEYS, times=[0, 0.5, 1, 2]),
            make_track("orientation", ROTATION_KEYS, "squad"),
        ]
    )
    copy = load_baked(shape).find(g3.Shape3D)
    linear, resampled = (each.sequence for each in copy.tracks)
    assert (linear.times.tolist(), linear.values.tolist()) == ([0, 0.5, 1, 2], np.array(TRANSLATION_KEYS).tolist())
    times = np.linspace(0, 2, 999)
    cosines = abs((resampled.sample(times) * shape.tracks[1].sequence.sample(times)).sum(axis=1))
    assert np.degrees(2 * np.arccos(cosines.clip(0, 1))).max() < 0.15
    looped = make_cube(tracks=[make_track("translation", TRANSLATION_KEYS, loop=True, duration=3)])
    assert len(load_baked(looped).find(g3.KeyframeSequence).times) == 5


def test_rotation_faster_than_sample_rate_is_preserved():
    shape = make_cube(tracks=[make_track("orientation", ROTATION_KEYS, "squad", times=[0, 0.02, 0.04, 0.06])])
    copy = load_baked(shape)
    for time in np.linspace(0, 0.06, 20):
        assert abs(copy.animate(time).find(g3.Shape3D).orientation @ shape.animate(time).orientation) > 0.9999


def test_loops_are_baked_to_common_period():
    tracks = [
        make_track(name, TRANSLATION_KEYS, times=[0, 0.1, 0.2, 0.3], loop=True, duration=n)
        for name, n in (("translation", 2), ("scale", 3))
    ]
    assert g3.duration(load_baked(make_cube(tracks=tracks))) == 6


def test_each_clip_is_an_animation_and_the_default_comes_first():
    world = SCENES["clips"]().update(active_clip="Spin")
    copy = load_baked(world)
    assert g3.clips(copy) == ("Spin", "Walk")
    for clip in g3.clips(copy):
        expected, actual = (each.animate(1.3, clip).find(g3.Shape3D).world_transform for each in (world, copy))
        np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_interpolators_are_baked_without_modifying_scene():
    shape, switch = make_cube(), g3.Switch(make_cube(name="a"), make_cube(name="b"), which=0)
    alpha = g3.Alpha(2, increasing_ramp=0.5)
    world = g3.World(
        shape, switch, g3.RotationInterpolator(alpha, shape), g3.SwitchValueInterpolator(2, switch)
    ).compile()
    copy = load_baked(world)
    assert shape.orientation.tolist() == [0, 0, 0, 1] and switch.which == 0
    for time, visible_name in (0.3, "a"), (1.7, "b"):
        rotated = g3.Node(orientation=g3.quaternion(360 * alpha.value(time), (0, 1, 0)))
        np.testing.assert_allclose(copy.animate(time).find(g3.Shape3D).world_transform, rotated.transform, atol=2e-3)
        assert [name for name in "ab" if copy.find(name).world_transform[0, 0]] == [visible_name]


def test_posed_scene_is_baked_in_rest_pose():
    shape = make_cube(translation=(7, 0, 0), tracks=[make_track("translation", TRANSLATION_KEYS)]).animate(1)
    assert load_baked(shape).find(g3.Shape3D).translation.tolist() == [7, 0, 0]


def test_physical_materials_lights_and_cameras_keep_their_values():
    values = {"base_color": (0.1, 0.2, 0.3, 0.4), "metallic": 0.5, "roughness": 0.25, "emissive": (1, 0.5, 0, 1)}
    values |= {"emissive_strength": 4, "normal_scale": 2, "occlusion_strength": 0.5}
    material = g3.PhysicalMaterial(normal_map=make_noise_texture(), occlusion_map=make_noise_texture(), **values)
    spot = g3.SpotLight(angle=30, inner_angle=10, range=8, attenuation=(0, 0, 1), direction=(1, 0, 0), intensity=2)
    camera = g3.Camera.orthographic(3, near=1, far=9)
    copy = load_baked(g3.World(g3.Shape3D(g3.box(), g3.Appearance(material=material)), spot, camera))
    assert {name: getattr(copy.find(g3.PhysicalMaterial), name) for name in values} == values
    light, loaded_camera = copy.find(g3.SpotLight), copy.find(g3.Camera)
    assert (light.angle, light.inner_angle, light.range, light.intensity) == pytest.approx((30, 10, 8, 2 * math.pi))
    np.testing.assert_allclose(light.world_transform[:3, :3] @ light.direction, (1, 0, 0), atol=1e-9)
    assert (loaded_camera.height, loaded_camera.near, loaded_camera.far) == pytest.approx((3, 1, 9))


@pytest.mark.parametrize("winding", ["ccw", "cw"])
def test_sphere_map_without_normals_is_baked_from_face_normals(winding):
    ramp = g3.Texture2D(np.linspace(0, 255, 64).astype(np.uint8)[None].repeat(2, axis=0), wrap="clamp")
    appearance = g3.Appearance(textures=[g3.TextureUnit(ramp, generation=g3.TexCoordGeneration("sphere_map"))])
    sphere, camera = g3.sphere(), g3.Camera(translation=(0, 0, 4))
    geometry = g3.Geometry(sphere.positions, sphere.triangles if winding == "ccw" else sphere.triangles[:, ::-1])
    world = g3.World(g3.Shape3D(geometry, appearance.update(winding=winding)), active_camera=camera)
    expected, actual = (render_color(scene, camera)[35, 38:58] for scene in (world, load_baked(world)))
    np.testing.assert_allclose(actual, expected, atol=4)
    assert np.ptp(actual[:, 0]) > 20


def test_additive_blend_over_black_is_preserved_as_alpha_blend():
    shape = make_cube((1, 0.5, 1), {"texture": make_noise_texture(mag_filter="nearest"), "blend": "alpha_add"})
    camera = g3.framing_camera(shape, SIZE)
    expected, actual = (
        make_renderer(SIZE).render(each, camera, background=(0, 0, 0)).color for each in (shape, load_baked(shape))
    )
    assert compare_images(expected, actual, 3)[1] == 0


def test_one_warning_lists_unsupported_and_extension_only_features():
    fading = g3.Shape3D(g3.box(), g3.Appearance(point_size=4), tracks=[make_track("ALPHA", [0, 1])])
    world = g3.World(g3.Fog(), fading, g3.Behavior(lambda scheduler: iter(())))
    with pytest.warns(g3.Grove3DWarning) as caught:
        g3.save(world, io.BytesIO(), format="glb")
    (message,) = [str(each.message) for each in caught]
    unsupported, extension_only = message.split("; it keeps for Grove3D")
    assert unsupported.endswith("cannot carry Behavior.script")
    assert all(
        feature in extension_only
        for feature in ("Fog", "Appearance.point_size", "the animation of Shape3D.alpha_factor")
    )
    with pytest.warns(g3.Grove3DWarning, match="GLB cannot carry Fog"):
        g3.save(world, io.BytesIO(), format="glb", lossless=False)
    g3.save(g3.World(g3.Shape3D(g3.box(), user_id=3), g3.DirectionalLight()), io.BytesIO(), format="glb")  # no warning


def test_shapes_share_meshes_and_loaded_image_is_not_recompressed():
    geometry, appearance = g3.box(), g3.Appearance(texture=make_noise(8, 8, 3))
    first = save_to_bytes(g3.World(*[g3.Shape3D(geometry, appearance) for _ in range(5)]), webp=True)
    assert len(unpack_glb(first)[0]["meshes"]) == 1
    world = g3.load(first, lossless=False)
    document, binary = unpack_glb(save_to_bytes(world, webp=True))
    view = document["bufferViews"][document["images"][0]["bufferView"]]
    assert binary[view.get("byteOffset", 0) :][: view["byteLength"]] in first
    world.find(g3.Image2D).pixels = make_noise(2, 2, 3)
    assert load_baked(world).find(g3.Image2D).pixels.tolist() == make_noise(2, 2, 3).tolist()


def test_failed_save_preserves_existing_files(tmp_path):
    world = g3.World(make_cube(appearance_options={"texture": make_noise_texture()}))
    g3.save(world, tmp_path / "model.gltf")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    world.find(g3.Image2D).pixels = make_noise(2, 2, 3)
    world.add(broken := make_cube())
    broken.geometry.triangles = [(0, 1, 99)]
    with pytest.raises(g3.InvalidValueError, match="vertex 99"):
        g3.save(world, tmp_path / "model.gltf")
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_ten_thousand_nested_groups():
    node = make_cube()
    for _ in range(10_000):
        node = g3.Group(node, translation=(0.5, 0, 0))
    data = save_to_bytes(node)
    for lossless in (True, False):
        assert g3.world_bounds(g3.load(data, lossless=lossless)).center[0] == 5000


def test_exponential_link_expansion_is_rejected():
    shared = g3.SharedGroup(make_cube())
    for _ in range(40):
        shared = g3.SharedGroup(g3.Link(shared), g3.Link(shared))
    with pytest.raises(g3.LimitError, match="number of nodes"):
        save_to_bytes(g3.Link(shared))
