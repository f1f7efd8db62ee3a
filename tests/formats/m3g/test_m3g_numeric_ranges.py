"""Export to M3G's number formats: 16-bit morphing, 7-bit skin weights, float32 transforms and the reader's limits."""

import io

import numpy as np
import pytest
from support.m3g_export import make_track, save_and_reload
from support.scene_description import collect_primitives

import grove3d as g3
from grove3d.core import limits
from grove3d.formats.common.input_file import InputFile
from grove3d.formats.m3g import schema
from grove3d.formats.m3g.reading.files import M3GFileSet

FAR_POSITION = np.array([6378137.123, -1234567.891, 987654321.987])


def read_records(scene, record_class):
    g3.save(scene, file := io.BytesIO(), format="m3g")
    records = M3GFileSet(InputFile.from_file(file.getvalue())).files_by_record
    return [record for record in records if isinstance(record, record_class)]


def morph_in_fixed_point(arrays, weights):
    """Blend the VertexArray records of a base and its targets with 8 fractional bits of weight, without wrapping."""
    integers = np.array([array.components.cumsum(axis=0, dtype=np.int16) for array in arrays], np.int64)
    fixed_weights = np.rint(np.multiply(weights, 256)).astype(np.int64)
    return np.tensordot([256 - fixed_weights.sum(), *fixed_weights], integers, 1) >> 8


def make_morphing_sphere(**attributes):
    sphere = g3.sphere()
    targets = [
        g3.MorphTarget(sphere.positions * axes, normals=sphere.normals * axes, texcoords=sphere.texcoords * 0.9)
        for axes in ((1, 0.5, 0), (1, 0, -0.5))
    ]
    return g3.MorphingMesh(sphere, targets=targets, **attributes)


WEIGHT_ATTRIBUTES = {
    "rest": lambda: {"weights": [1, 2.5]},
    "sum": lambda: {"tracks": [make_track("weights", [(0, 0), (1, 1)])]},
    "negative": lambda: {"tracks": [make_track("weights", [(-4, -3), (0, 0)], "step")]},
    "rounded": lambda: {"tracks": [make_track("weights", [(0.502, 0.498), (0.998, 0.002)])]},
    "spline": lambda: {"tracks": [make_track("weights", [(0, 0), (1, 0), (1, 0), (0, 0)], "spline")]},
    "cubic": lambda: {
        "tracks": [make_track("weights", [(0, 0)] * 2, "cubic", in_tangents=[(-9, -9)] * 2, out_tangents=[(9, 9)] * 2)]
    },
    "controller": lambda: {"tracks": [make_track("weights", [(1, 0)], controller=g3.AnimationController(weight=3))]},
    "concurrent": lambda: {"tracks": [make_track("weights", [0, 2], component=index) for index in (0, 1, 1)]},
    "clips": lambda: {
        "tracks": [
            make_track("weights", [(0, 0), (weight, weight)], controller=g3.AnimationClip(name, order=weight))
            for name, weight in (("Idle", 0), ("Jump", 3))
        ]
    },
}


@pytest.mark.parametrize("case", WEIGHT_ATTRIBUTES)
def test_morphed_values_fit_16_bits(case):
    mesh = make_morphing_sphere(**WEIGHT_ATTRIBUTES[case]())
    world = g3.World(g3.MorphingMesh(mesh.geometry, targets=mesh.targets), mesh)
    still_record, record = read_records(world, schema.MorphingMesh)
    assert still_record.vertices is record.vertices
    buffers = [record.vertices, *[buffer for buffer, _ in record.targets]]
    max_position = 0
    for time in np.linspace(0, 1, 21):
        world.animate(time, "Jump" if case == "clips" else None)
        weights = (*mesh.weights, 0, 0)[:2]
        positions = morph_in_fixed_point([buffer.positions[0] for buffer in buffers], weights)
        normals = morph_in_fixed_point([buffer.normals for buffer in buffers], weights)
        texcoords = morph_in_fixed_point([buffer.texcoords[0][0] for buffer in buffers], weights)
        assert all(np.array_equal(array, array.astype(np.int16)) for array in (positions, normals, texcoords)), time
        _, bias, scale = record.vertices.positions
        np.testing.assert_allclose(positions * scale + bias, mesh.drawn_geometry().positions, atol=0.005)
        max_position = max(max_position, abs(positions).max())
    assert max_position > 2**14, "a bit of precision is wasted"


def test_morph_targets_that_play_in_turn_keep_their_precision():
    box = g3.box()
    targets = [g3.MorphTarget(box.positions * 0.5) for _ in range(50)]
    mesh = g3.MorphingMesh(box, targets=targets, tracks=[make_track("weights", np.eye(50))])
    (record,) = read_records(mesh, schema.MorphingMesh)
    assert record.vertices.positions[2] * 2**15 < 1.6 * box.positions.max()


@pytest.mark.parametrize("weights", [(1, 1, 1), (100, 300, 1000), (0.2, 0.7, 0.1), (1e-3,) * 6, (1, 1e-9)])
def test_skin_weights_sum_to_128(weights):
    joints, box = [g3.Group() for _ in weights], g3.box()
    weight_rows = np.tile(weights, (24, 1)) * (np.arange(24) > 0)[:, None]
    skin = g3.Skin(np.tile(np.arange(len(weights)), (24, 1)), weight_rows)
    mesh = g3.SkinnedMesh(box, skeleton=g3.Group(*joints), joints=joints, skin=skin)
    actual = save_and_reload(mesh)[0].find(g3.Skin).weights
    assert actual.sum(axis=1).tolist() == [0] + [128] * 23
    assert abs(actual[1] - np.multiply(weights, 128 / sum(weights))[: actual.shape[1]]).max() < 1


def test_large_unscaled_sprite_keeps_its_size():
    sprite = g3.Sprite3D(np.full((6, 1100, 3), 255, np.uint8), scaled=False, translation=(0, 0, -2))
    reloaded, warning_text, _ = save_and_reload(sprite)
    rows, columns = np.nonzero(g3.render(reloaded, g3.Camera(), size=(1200, 16)).depth)
    assert (np.ptp(columns) + 1, np.ptp(rows) + 1, warning_text) == (1100, 6, "")


def test_crop_tracks_follow_a_downscaled_sprite():
    tracks = [make_track("crop", [(0, 0, 128, 8), (128, 8, 64, 4)])]
    sprite = g3.Sprite3D(np.zeros((16, 256, 3)), crop=(0, 0, 128, 8), tracks=tracks)
    reloaded = save_and_reload(sprite, texture_size=64)[0].animate(1).find(g3.Sprite3D)
    assert (reloaded.image.size, reloaded.crop) == ((128, 8), (64, 4, 32, 2))


def make_far_box(position=FAR_POSITION):
    return g3.Geometry(g3.box().positions.astype(float) + position, g3.box().triangles)


def make_skinned_box(geometry, joint_position, is_posed):
    elbow = g3.Group(translation=(0, 0.3, 0), tracks=[make_track("scale", [1, 2])])
    shoulder = g3.Group(elbow, translation=joint_position)
    mesh = g3.SkinnedMesh(geometry)
    figure = g3.Group(shoulder, mesh)
    mesh.bind([shoulder, elbow]).update(skin=g3.Skin(np.arange(24) % 2, np.ones(24)))
    elbow.rotate(70 * is_posed, (1, 0, 1))
    return figure


def move_joints_far(figure):
    figure.children[0].update(translation=FAR_POSITION).rotate(25, (1, 2, 3))
    return figure


FAR_SCENES = {
    "vertices": lambda: g3.Shape3D(make_far_box()),
    "translation": lambda: g3.Shape3D(g3.box(), translation=FAR_POSITION),
    "rotated": lambda: g3.Group(g3.Shape3D(make_far_box()), scale=0.7).rotate(33, (1, 2, 3)),
    "recentred": lambda: g3.Group(g3.Shape3D(make_far_box()), translation=-FAR_POSITION),
    "matrix": lambda: g3.Shape3D(
        g3.box(), matrix=np.vstack([np.column_stack([np.eye(3), FAR_POSITION]), np.eye(4)[3]])
    ),
    "track": lambda: g3.Shape3D(g3.box(), tracks=[make_track("translation", [FAR_POSITION, FAR_POSITION + 0.7])]),
    "morph": lambda: g3.MorphingMesh(
        make_far_box(), targets=[g3.MorphTarget(g3.box().positions)], tracks=[make_track("weights", [0, 1])]
    ),
    "skin": lambda: make_skinned_box(make_far_box(), FAR_POSITION, is_posed=False),
    "posed_skin": lambda: make_skinned_box(make_far_box(), FAR_POSITION, is_posed=True),
    "joints": lambda: move_joints_far(make_skinned_box(g3.box(), (0, 0, 0), is_posed=True)),
}


@pytest.mark.parametrize("case", FAR_SCENES)
def test_positions_far_from_the_origin_keep_their_precision(case):
    world = g3.World(FAR_SCENES[case](), g3.Camera(translation=FAR_POSITION + 3), g3.PointLight(position=FAR_POSITION))
    world.find(g3.Shape3D).appearance = g3.Appearance()
    reloaded, warning_text, _ = save_and_reload(world)
    assert not warning_text
    for time in (0, 0.6):
        actual, expected = (collect_primitives(scene.animate(time), 3)["positions"] for scene in (reloaded, world))
        np.testing.assert_allclose(actual, expected, rtol=0, atol=5e-4)
    np.testing.assert_allclose(reloaded.find(g3.Camera).world_transform[:3, 3], FAR_POSITION + 3, rtol=0, atol=5e-4)
    np.testing.assert_allclose(reloaded.find(g3.Light).world_transform[:3, 3], FAR_POSITION, rtol=0, atol=5e-4)


def test_blended_translation_tracks_far_from_the_origin_are_reported():
    tracks = [make_track("translation", [FAR_POSITION], controller=g3.AnimationController(weight=0.5)) for _ in "ab"]
    assert "precision of blended translation" in save_and_reload(g3.Shape3D(g3.box(), tracks=tracks))[1]


def test_scene_near_the_origin_gets_no_extra_groups():
    shape = g3.Shape3D(g3.box(), translation=(100.1, 0.3, 0)).rotate(33, (1, 2, 3))
    assert len(list(save_and_reload(g3.World(shape, g3.Camera(translation=(0.1, 0, 99.9))))[0].walk())) == 3


@pytest.mark.parametrize(("limit_name", "value"), [("FILE_NODES", 40), ("FILE_ELEMENTS", 100)])
def test_save_refuses_what_load_would(monkeypatch, tmp_path, limit_name, value):
    box = g3.box()
    world = g3.World(*[g3.Shape3D(box, g3.Appearance(material=g3.Material())) for _ in range(15)])
    g3.save(world, file := io.BytesIO(), format="m3g")
    monkeypatch.setattr(limits, limit_name, value)
    with pytest.raises(g3.LimitError):
        g3.load(file.getvalue())
    with pytest.raises(g3.LimitError):
        g3.save(world, tmp_path / "a.m3g")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("value", [1e-200, 1e-42, 1e-20, 1e20, 5e29])
def test_extreme_values_give_a_loadable_file(value):
    figure = make_skinned_box(g3.box(), (0, 0, 0), is_posed=True)
    figure.children[0].scale = joint_scale = min(value, 1e9)  # skinning itself overflows at larger scales
    joint = g3.Group()
    mesh = g3.SkinnedMesh(g3.box(), skeleton=g3.Group(joint), joints=[joint], skin=g3.Skin([0] * 24, [1] * 24))
    joint.scale = joint_scale
    for node in (
        figure,
        mesh,
        g3.PointLight(attenuation=(0, value, 0)),
        g3.Shape3D(g3.Geometry(np.eye(3) * value, [(0, 1, 2)]), scale=value, translation=(value, 0, 0)),
        g3.Group(g3.Shape3D(g3.box(), scale=value), g3.Camera(), g3.Camera(near=value), scale=min(value, 1)),
        make_morphing_sphere(weights=[value, -value]),
    ):
        assert save_and_reload(node)[0].find(type(node)) is not None


def test_transform_that_load_would_refuse_raises_limit_error():
    shape = g3.Shape3D(g3.box())
    root = g3.Group(g3.Group(shape, scale=1e20), scale=1e20)
    with pytest.raises(g3.LimitError, match=r"magnitude 1e\+40"):
        save_and_reload(root.find(g3.Shape3D))
