"""Animation tracks, controllers and clips: blending, rest poses and change tracking."""

import gc
import pickle
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose

import grove3d as g3
from grove3d.scene.table.scene_table import SceneTable

Z = (0, 0, 1)
PIXELS = np.zeros((8, 16, 4), np.uint8)


def make_ramp_track(attribute, first, last, *controller, interpolation="linear", **options):
    return g3.AnimationTrack(
        g3.KeyframeSequence([0, 1], [first, last], interpolation), attribute, *controller, **options
    )


def make_constant_track(attribute, value, *controller, **options):
    return make_ramp_track(attribute, value, value, *controller, **options)


def make_translation_track(*controller):
    return make_ramp_track("translation", (0, 0, 0), (8, 0, 0), *controller)


def make_morphing_mesh():
    return g3.MorphingMesh(g3.Geometry([(0, 0, 0)]), targets=[g3.MorphTarget([(1, 0, 0)])] * 3)


def make_sprite():
    return g3.Sprite3D(PIXELS)


def make_texture_unit():
    return g3.TextureUnit(PIXELS)


PROPERTIES = [
    ("ALPHA", g3.Group, 0.25, "alpha_factor", 0.25),
    ("ALPHA", g3.Material, 0.25, "diffuse", (0.8, 0.8, 0.8, 0.25)),
    ("ALPHA", g3.Background, -3, "color", (0, 0, 0, 0)),
    ("ALPHA", g3.Appearance, 0.5, "color", (1, 1, 1, 0.5)),
    ("AMBIENT_COLOR", g3.Material, (0.5, 2, -1), "ambient", (0.5, 1, 0, 1)),
    ("COLOR", g3.PointLight, (0, 0.5, 1), "color", (0, 0.5, 1, 1)),
    ("COLOR", g3.Fog, (0, 0.5, 1), "color", (0, 0.5, 1, 1)),
    ("COLOR", make_texture_unit, (0, 0.5, 1), "blend_color", (0, 0.5, 1, 0)),
    ("CROP", make_sprite, (1.4, 1.6), "crop", (1, 2, 16, 8)),
    ("CROP", make_sprite, (-1.6, 0, -4, 1e9), "crop", (-2, 0, -4, 16384)),
    ("CROP", g3.Background, (1, 2, -4, 3), "crop", (1, 2, 0, 3)),
    ("DENSITY", g3.Fog, -1, "density", 0),
    ("DIFFUSE_COLOR", g3.Material, (0, 0.5, 1), "diffuse", (0, 0.5, 1, 1)),
    ("EMISSIVE_COLOR", g3.Material, (0, 0.5, 1), "emissive", (0, 0.5, 1, 1)),
    ("FAR_DISTANCE", g3.Camera, 70, "far", 70),
    ("FAR_DISTANCE", g3.Fog, -70, "far", -70),
    ("FIELD_OF_VIEW", g3.Camera, 200, "fovy", 180 - 1e-6),
    ("FIELD_OF_VIEW", g3.Camera.orthographic, 200, "height", 200),
    ("FIELD_OF_VIEW", lambda: g3.Camera.generic(np.eye(4)), 20, "fovy", 50),
    ("INTENSITY", g3.AmbientLight, -2, "intensity", -2),
    ("MORPH_WEIGHTS", make_morphing_mesh, 2, "weights", (2, 0, 0)),
    ("MORPH_WEIGHTS", make_morphing_mesh, (1, 2, 3, 4), "weights", (1, 2, 3)),
    ("NEAR_DISTANCE", g3.Camera, -1, "near", 1e-6),
    ("NEAR_DISTANCE", g3.Camera.orthographic, -1, "near", -1),
    ("ORIENTATION", g3.Group, (0, 3, 0, 4), "orientation", (0, 0.6, 0, 0.8)),
    ("ORIENTATION", make_texture_unit, (0, 3, 0, 4), "orientation", (0, 0.6, 0, 0.8)),
    ("PICKABILITY", g3.Group, 0.2, "pickable", False),
    ("SCALE", g3.Group, 2, "scale", (2, 2, 2)),
    ("SCALE", make_texture_unit, (1, 2, 3), "scale", (1, 2, 3)),
    ("SHININESS", g3.Material, 500, "shininess", 128),
    ("SPECULAR_COLOR", g3.Material, (0, 0.5, 1), "specular", (0, 0.5, 1, 1)),
    ("SPOT_ANGLE", g3.SpotLight, 120, "angle", 90),
    ("SPOT_ANGLE", g3.PointLight, 120, "intensity", 1),
    ("SPOT_EXPONENT", g3.SpotLight, 500, "exponent", 128),
    ("TRANSLATION", g3.Camera, (1, 2, 3), "translation", (1, 2, 3)),
    ("VISIBILITY", g3.Group, 0.49, "visible", False),
    ("VISIBILITY", lambda: g3.Group(visible=False), 0.5, "visible", True),
]


@pytest.mark.parametrize(("name", "factory", "value", "attribute", "expected"), PROPERTIES)
def test_m3g_properties(name, factory, value, attribute, expected):
    owner = factory()
    descriptor = type(owner)._attributes[attribute]
    before = descriptor.get_stored(owner)
    owner.add_track(make_constant_track(g3.AnimationProperty(name), value)).animate(0.5)
    assert descriptor.get_stored(owner) == pytest.approx(expected, abs=1e-15)
    assert repr(descriptor.convert(descriptor.get_stored(owner))) == repr(descriptor.get_stored(owner))
    g3.reset_pose(owner)
    assert descriptor.get_stored(owner) == ((0, 0, 0) if before == () else before)


def test_track_animates_texture_transform():
    texture_unit = g3.TextureUnit(PIXELS, matrix=np.diag([2, 2, 1, 1]), tracks=[make_translation_track()])
    g3.Shape3D(appearance=g3.Appearance(textures=[texture_unit])).animate(0.5)
    assert_allclose(texture_unit.transform @ (1, 1, 0, 1), (6, 2, 0, 1))


def test_tracks_drive_components_of_one_attribute():
    material = g3.Material(
        tracks=[make_constant_track("DIFFUSE_COLOR", (1, 0, 0)), make_ramp_track("ALPHA", 0, 1)]
    ).animate(0.25)
    assert material.diffuse == (1, 0, 0, 0.25)
    node = g3.Group(translation=(1, 2, 3), tracks=[make_ramp_track("translation", 0, 10, component=1)]).animate(0.5)
    assert node.translation.tolist() == [1, 5, 3]


def test_controller_time():
    controller = g3.AnimationController(speed=0.5).set_position(0.25, 10)
    node = g3.Group(tracks=[make_translation_track(controller)])
    assert node.animate(11).translation[0] == 6
    controller.set_speed(-0.25, 11)
    assert [node.animate(t).translation[0] for t in (11, 13)] == [6, 2]
    assert g3.duration(node) == 14


def test_controller_weights_are_summed_without_normalisation():
    half, double = g3.AnimationController(weight=0.5), g3.AnimationController(weight=2)
    node = g3.Group(translation=(9, 9, 9), tracks=[make_translation_track(half)])
    assert node.animate(1).translation.tolist() == [4, 0, 0]
    node.add_track(
        make_translation_track(double),
        make_constant_track("orientation", (0, 0, 1, 0), half),
        make_constant_track("orientation", (0, 0, 0, 1), double),
    )
    assert node.animate(1).translation.tolist() == [20, 0, 0]
    assert_allclose(node.orientation, np.array([0, 0, 1, 4]) / 17**0.5)


def test_track_holds_end_value_after_active_interval():
    steps = g3.KeyframeSequence([0, 1], [(1, 0, 0), (2, 0, 0)], "step", loop=True, duration=2)
    first = g3.AnimationTrack(steps, "translation", g3.AnimationController(active_interval=(1, 4)))
    second = make_translation_track(g3.AnimationController(active_interval=(6, 6.5), world_time=6))
    node = g3.Group(translation=(-1, 0, 0), tracks=[first, second])
    expected = {0: -1, 1: 2, 2: 1, 4: 2, 5: 2, 6.25: 2, 6: 0, 9: 4}
    for t in np.random.default_rng(1).choice(list(expected), 50):
        assert node.animate(t).translation[0] == expected[t]
    assert g3.duration(node) == 6.5


@pytest.mark.parametrize("attribute", ["weight", "controller", "tracks"])
def test_undriven_attribute_keeps_assigned_value(attribute):
    track = make_translation_track()
    node = g3.Group(translation=(1, 1, 1), tracks=[track]).animate(1)
    owner, value = {"weight": (track.controller, 0), "controller": (track, None), "tracks": (node, ())}[attribute]
    setattr(owner, attribute, value)
    assert node.animate(1).translation.tolist() == [1, 1, 1]
    node.translation = (2, 2, 2)
    assert node.animate(0).translation.tolist() == [2, 2, 2]
    assert not node.rest_pose


def make_character():
    walk, wave = g3.AnimationClip("Walk"), g3.AnimationClip("Wave", order=1, speed=0.5)
    arm = g3.Group(name="arm", tracks=[make_constant_track("orientation", -g3.quaternion(90, Z), wave)])
    body = g3.Group(translation=(0, 4, 0), tracks=[make_translation_track(walk)])
    return g3.World(arm, body), arm, body


def test_pose_is_independent_of_earlier_calls():
    rng = np.random.default_rng(3)
    choices = [None, "Walk", "Wave", (), ["Walk", "Wave"], {"Walk": 0.3, "Wave": 0.6}]
    world, *nodes = make_character()
    for _ in range(60):
        if rng.random() < 0.3:
            nodes[rng.integers(2)].animate(rng.random())
        time, clip = rng.choice([0.25, 0.5]), choices[rng.integers(len(choices))]
        fresh, *expected = make_character()
        world.animate(time, clip)
        fresh.animate(time, clip)
        assert all((a.transform == b.transform).all() for a, b in zip(nodes, expected, strict=True))


def test_clips_blend_with_rest_pose():
    world, arm, body = make_character()
    assert (g3.clips(world), g3.duration(world), g3.duration(world, "Wave")) == (("Walk", "Wave"), 1, 2)
    world.animate(1, {"Walk": 0.25, "Wave": 0.5})
    assert body.translation.tolist() == [2, 3, 0]
    assert_allclose(abs(arm.orientation), g3.quaternion(45, Z))
    assert world.animate(1, {"Walk": 3}) and body.translation.tolist() == [8, 0, 0]
    with pytest.raises(g3.InvalidValueError, match=r"no clip 'Run'.*Walk.*Wave"):
        world.animate(0, "Run")


def test_each_world_plays_its_active_clip():
    (one, arm, body), (other, other_arm, other_body) = make_character(), make_character()
    root = g3.World(g3.PointLight(scopes=[other_body]), one, other).animate(1)
    other.active_clip = "Wave"
    root.animate(1)
    assert (body.translation[0], other_body.translation[0]) == (8, 0)
    assert (arm.orientation[2], abs(other_arm.orientation[2])) == pytest.approx((0, 0.5**0.5))
    root.active_clip, other.active_clip = "Wave", "Walk"
    assert root.animate(1) and (body.translation[0], other_body.translation[0]) == (0, 8)
    root.active_clip = "Run"
    with pytest.raises(g3.InvalidValueError, match="no clip 'Run'"):
        root.animate(1)


def test_looping_clip_restarts_after_longest_sequence():
    clip = g3.AnimationClip("Idle", loop=True)
    longer = g3.AnimationTrack(g3.KeyframeSequence([0, 2], [1, 3]), "scale", clip)
    node = g3.Group(tracks=[make_translation_track(clip), longer])
    assert [node.animate(t).translation[0] for t in (1.5, 2.5)] == [8, 4]


def test_an_assigned_value_is_overridden_and_becomes_the_rest_value():
    world, _, body = make_character()
    world.animate(1)
    body.translation = (7, 7, 7)
    assert world.animate(1) and body.translation.tolist() == [8, 0, 0]
    assert world.animate(1, "Wave") and body.translation.tolist() == [7, 7, 7]


def test_animate_detects_scene_edits():
    shape, group, track = g3.Shape3D(), g3.Group(), make_translation_track()
    world = g3.World(group).animate(0)
    group.add(g3.Group(shape))
    world.animate(0)
    shape.appearance.material = material = g3.Material(tracks=[make_ramp_track("shininess", 0, 100)])
    assert world.animate(0.5) and material.shininess == 50
    shape.add_track(track)
    assert world.animate(0.5) and shape.translation[0] == 4
    track.sequence.times = [0, 2]
    assert world.animate(0.5) and shape.translation[0] == 2
    shape.appearance.material = None
    assert world.animate(1) and material.shininess == 50
    world.remove(group)
    assert world.animate(2) and shape.translation[0] == 4


def test_animated_weights_match_morph_target_count():
    mesh = make_morphing_mesh().add_track(make_constant_track("weights", (1, 2, 3)))
    for count in (3, 1, 0, 2):
        mesh.targets = make_morphing_mesh().targets[:count]
        assert mesh.animate(0).weights == (1, 2, 3)[:count]


def test_scene_table_created_later_receives_animation_changes():
    world, _, body = make_character()
    for time, roots in [(0.25, [world]), (0.5, [world, body]), (1, [world, body])]:
        world.animate(time, ["Walk", "Wave"])
        for table in map(SceneTable.get_synced, roots):
            assert table.get_world_matrix(table.get_node_rows(body)[0])[0, 3] == 8 * time


def test_shared_object_is_animated_while_reachable():
    material = g3.Material(tracks=[make_ramp_track("shininess", 0, 100)])
    first, second = g3.Shape3D(appearance=g3.Appearance(material=material)), g3.Shape3D()
    world = g3.World(first, second).animate(0)
    second.appearance = first.appearance
    world.animate(0).remove(first)
    assert world.animate(0.5) and material.shininess == 50
    world.remove(second)
    assert world.animate(1) and material.shininess == 50


def test_scene_table_version_changes_only_with_animated_values():
    world, _, body = make_character()
    for time in (0.5, 1):
        table = SceneTable.get_synced(world.animate(time))
        assert table.get_world_matrix(table.get_node_rows(body)[0])[0, 3] == 8 * time
    version = table.version
    assert SceneTable.get_synced(world.animate(5)).version == version


def test_animate_keeps_nothing_alive_and_does_not_recurse():
    gc.disable()
    try:
        world, arm, body = make_character()
        refs = [weakref.ref(node) for node in (world.animate(1), arm, body)]
        del world, arm, body
        assert [ref() for ref in refs] == [None] * 3
    finally:
        gc.enable()
    node = leaf = g3.Group(tracks=[make_translation_track()])
    for _ in range(10_000):
        node = g3.Group(node)
    assert node.animate(1) and leaf.translation[0] == 8


@pytest.mark.parametrize(
    ("track", "pattern"),
    [
        (make_constant_track("colour", 1), "no attribute 'colour'"),
        (make_constant_track("SHININESS", 1), "no attribute 'shininess'"),
        (make_constant_track("matrix", 1), "not a number"),
        (make_constant_track("translation", (1, 2)), "width 2"),
        (make_constant_track("translation", 1, component=3), "component 3"),
    ],
)
def test_incompatible_tracks_are_rejected(track, pattern):
    node = g3.Group()
    with pytest.raises(g3.InvalidValueError, match=pattern):
        node.add_track(make_translation_track(), track)
    assert node.tracks == ()
    with pytest.raises(g3.InvalidValueError, match=pattern):
        g3.Group(tracks=[track]).animate(0)


def test_invalid_times_and_weights_are_rejected():
    world, *_ = make_character()
    for arguments in [(float("nan"),), (float("inf"),), (0, {"Walk": -1}), (0, 3)]:
        with pytest.raises(g3.InvalidValueError):
            world.animate(*arguments)


def test_frame_reflects_node_appearance_and_texture_tracks():
    stripes = g3.Texture2D(np.array([[(255, 255, 255), (255, 0, 0)]], np.uint8), mag_filter="nearest")
    texture_unit = g3.TextureUnit(stripes, tracks=[make_ramp_track("translation", 0, 0.5, component=0)])
    appearance = g3.Appearance(textures=[texture_unit], tracks=[make_ramp_track("color", (0, 1, 1), (1, 1, 1))])
    world = g3.World(
        g3.Shape3D(g3.plane((2, 2)), appearance, tracks=[make_ramp_track("translation", 0, -1, component=2)])
    )
    renderer, camera = g3.Renderer(8, 8), g3.Camera.orthographic(2, translation=(0, 0, 5))
    for time, color, depth in [(0, (0, 255, 255), 5), (1, (255, 0, 0), 6), (0, (0, 255, 255), 5)]:
        frame = renderer.render(world.animate(time), camera)
        assert (*frame.color[4, 1, :3], frame.depth[4, 1]) == pytest.approx((*color, depth))


def test_copy_during_playback_preserves_rest_pose():
    world, _, body = make_character()
    world.animate(1)
    for copy in (world.duplicate(), pickle.loads(pickle.dumps(world))):
        assert copy.animate(1, "Wave").children[1].translation.tolist() == [0, 4, 0]
        assert copy.animate(0.5).children[1].translation.tolist() == [4, 0, 0]
    assert body.translation.tolist() == [8, 0, 0]


def test_tracks_play_in_a_compiled_scene():
    world, _, body = make_character()
    assert world.compile().animate(1) and body.translation[0] == 8
