"""Rules of the glTF specification that differ from the scene graph's defaults: cameras, winding and light colours."""

import numpy as np
import pytest
from support.gltf_files import SQUARE, GltfBuilder, load_baked, save_to_bytes, unpack_glb
from support.images import make_renderer

import grove3d as g3

LENSES = {
    "perspective": {"yfov": 0.8, "znear": 0.1, "zfar": 100},
    "orthographic": {"xmag": 2, "ymag": 2, "znear": 0.1, "zfar": 100},
}


@pytest.fixture
def builder():
    return GltfBuilder()


def render_depth(world, camera):
    return make_renderer((16, 16)).render(world, camera).depth


def count_front_pixels(world):
    return (render_depth(world, g3.Camera.orthographic(2, translation=(0, 0, 5))) > 0).sum()


@pytest.mark.parametrize("projection", LENSES)
@pytest.mark.parametrize("scale", [(0.01,) * 3, (100,) * 3, (1, 2, 4)])
def test_camera_ignores_scale(builder, projection, scale):
    builder.add("nodes", mesh=builder.add_mesh())
    builder.add("cameras", type=projection, **{projection: LENSES[projection]})
    builder.add("nodes", scale=scale, children=[builder.add("nodes", camera=0, translation=[0, 0, 5 / scale[2]])])
    for world in (builder.load(), load_baked(builder.load()), g3.load(save_to_bytes(builder.load()))):
        camera = g3.find_camera(world, 0)
        np.testing.assert_allclose(camera.world_transform, g3.Node(translation=(0, 0, 5)).transform, atol=1e-12)
        depth = render_depth(world, camera)
        assert depth[depth > 0] == pytest.approx([5] * 16)


@pytest.mark.parametrize("projection", LENSES)
def test_inherited_camera_scale_is_baked_into_the_projection(projection):
    camera = g3.Camera(projection=projection, near=1, far=4, scale=(2, 3, 4), translation=(0, 0, 10))
    copy, point = load_baked(g3.World(camera)).find(g3.Camera), (0.5, 1, 0)
    assert camera.project(point, (8, 6))[2] == pytest.approx(2.5)
    assert (copy.near, copy.far, copy.project(point, (8, 6))[1]) == pytest.approx(
        (4, 16, camera.project(point, (8, 6))[1])
    )


def test_find_camera_selects_by_file_index_and_by_name(builder):
    for name in ("first", "second", ""):
        builder.add("cameras", name=name, type="perspective", perspective=LENSES["perspective"])
    builder.add("nodes", name="rig", children=[builder.add("nodes", camera=2, translation=[2, 0, 0])])
    builder.add("nodes", name="top", camera=1, translation=[1, 0, 0])
    builder.add("nodes", camera=0)
    for world in (builder.load(), load_baked(builder.load())):
        keys = 0, "first", 1, "1", "top", "second", 2, "rig"
        assert [g3.find_camera(world, key).translation[0] for key in keys] == [0, 0, 1, 1, 1, 1, 2, 2]
        with pytest.raises(g3.InvalidValueError, match="no camera 3; the scene has 0 'first', 1 'top', 2 'rig'"):
            g3.find_camera(world, 3)


def add_skinned_square(builder, joints, skeleton=None, **node):
    attributes = {
        "JOINTS_0": builder.add_accessor([(0,) * 4] * 4, "uint8"),
        "WEIGHTS_0": builder.add_accessor([(1, 0, 0, 0)] * 4),
    }
    skin = builder.add("skins", joints=joints, **({} if skeleton is None else {"skeleton": skeleton}))
    return builder.add("nodes", mesh=builder.add_mesh(attributes), skin=skin, **node)


@pytest.mark.parametrize("mesh_scale", [(1, 1, 1), (-1, 1, 1), (0, 0, 0)])
@pytest.mark.parametrize("joint_scale", [(1, 1, 1), (-1, 1, 1)])
def test_skin_winding_follows_the_skeleton_root(builder, mesh_scale, joint_scale):
    add_skinned_square(builder, [builder.add("nodes", scale=joint_scale)], scale=mesh_scale)
    assert count_front_pixels(builder.load()) == count_front_pixels(load_baked(builder.load())) == 64


def test_skeleton_property_overrides_the_common_ancestor(builder):
    joint = builder.add("nodes", scale=[-1, 1, 1])
    add_skinned_square(builder, [joint], skeleton=builder.add("nodes", children=[joint]))
    assert count_front_pixels(builder.load()) == count_front_pixels(load_baked(builder.load())) == 0


def test_animated_scale_of_a_skinned_node_is_ignored(builder):
    node = add_skinned_square(builder, [builder.add("nodes")])
    sampler = {"input": builder.add_accessor([0, 1]), "output": builder.add_accessor([(1, 1, 1), (-1, 1, 1)])}
    builder.add("animations", samplers=[sampler], channels=[{"sampler": 0, "target": {"node": node, "path": "scale"}}])
    assert [count_front_pixels(builder.load().animate(time)) for time in (0, 0.5, 1)] == [64] * 3


@pytest.mark.parametrize("mesh_x", [1, -1])
@pytest.mark.parametrize("joint_x", [1, -1])
def test_exported_skin_shows_the_same_faces(mesh_x, joint_x):
    joint, skin = g3.Group(scale=(joint_x, 1, 1)), g3.Skin([0] * 4, [1] * 4)
    square = g3.Geometry(SQUARE, [(0, 1, 2), (2, 1, 3)])
    mesh = g3.SkinnedMesh(
        square, g3.Appearance(cull="back"), skin=skin, joints=[joint], inverse_bind_matrices=[np.eye(4)]
    )
    world = g3.World(joint, mesh.update(scale=(mesh_x, 1, 1)))
    assert count_front_pixels(load_baked(world)) == count_front_pixels(world) == 64 * (mesh_x == joint_x)


def test_tangents_without_normals_are_ignored(builder):
    builder.add("nodes", mesh=builder.add_mesh({"TANGENT": builder.add_accessor([(-1, 0, 0, 1)] * 4)}))
    assert builder.load().find(g3.Geometry).tangents is None


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_triangles_with_a_non_finite_vertex_are_left_out(builder, value):
    builder.add(
        "nodes", mesh=builder.add_mesh({"POSITION": builder.add_accessor(np.add([(value, 0, 0), *SQUARE[1:]], 5))})
    )
    with pytest.warns(g3.Grove3DWarning, match="POSITION contains NaN or infinity"):
        world = builder.load()
    assert world.find(g3.Geometry).triangles.tolist() == [[2, 1, 3]]
    assert g3.world_bounds(world).low == pytest.approx((5, 5, 5))


@pytest.mark.parametrize(
    ("material", "exposure", "expected"),
    [(g3.Material(), None, 0.21404), (g3.Material(), 1, 0.5), (g3.PhysicalMaterial(), None, 0.5)],
)
def test_light_colour_is_exported_as_linear(material, exposure, expected):
    """A classic material multiplies the colour in sRGB, and a physical one in linear light."""
    light = g3.DirectionalLight(color=(1, 0.5, 0), exposure=exposure)
    document, _ = unpack_glb(save_to_bytes(g3.World(g3.Shape3D(g3.box(), g3.Appearance(material=material)), light)))
    assert document["extensions"]["KHR_lights_punctual"]["lights"][0]["color"] == pytest.approx(
        (1, expected, 0), abs=1e-5
    )
