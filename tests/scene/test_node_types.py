"""Links, billboards, levels of detail, alignment, copying and capabilities, against precomputed values."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import grove3d as g3
from grove3d.scene.table.scene_table import SceneTable

TRIANGLE = g3.Geometry([(-1, -1, 0), (1, -1, 0), (0, 1, 0)], [0, 1, 2])
COPIERS = [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))]


def get_view_state(root, node, camera):
    table = SceneTable.get_synced(root)
    return table.compute_view_states(camera, camera.world_transform)[table.get_node_rows(node)[0]]


def get_world_axes(root, node, camera):
    return get_view_state(root, node, camera)["world"].reshape(4, 4)[:3].T


def test_billboard_faces_camera_without_changing_its_transform():
    billboard, camera = g3.Billboard(child := g3.Node(translation=(1, 0, 0))), g3.Camera(translation=(3, 12, 4))
    assert_allclose(
        get_world_axes(billboard, child, camera), [(0.8, 0, -0.6), (0, 1, 0), (0.6, 0, 0.8), (0.8, 0, -0.6)], atol=1e-12
    )
    billboard.mode = "point"
    camera.look_at((0, 0, 0)).rotate(30, (0, 0, 1), local=True)
    assert_allclose(get_world_axes(billboard, child, camera)[:3], camera.transform[:3, :3].T, atol=1e-12)
    billboard.pivot = 1, 0, 0
    assert_allclose(get_world_axes(billboard, child, camera)[3], (1, 0, 0), atol=1e-12)
    assert_allclose(billboard.transform, np.eye(4))


@pytest.mark.parametrize("distance", [3, 300])
def test_constant_scale_is_fraction_of_viewport_height(distance):
    shape, camera = g3.OrientedShape3D(TRIANGLE, constant_scale=0.25, scale=7), g3.Camera(translation=(0, 0, distance))
    assert camera.project(get_world_axes(shape, shape, camera)[1], (200, 100), corner_origin=True)[1] == pytest.approx(
        25
    )


@pytest.mark.parametrize(("distance", "level"), [(1, 0), (4, 0), (4.1, 1), (10.1, 2)])
def test_lod_uses_local_space_distance(distance, level):
    lod = g3.DistanceLOD(g3.Node(), g3.Node(), distances=(2, 5), scale=2)
    camera = g3.Camera(translation=(0, distance, 0))
    assert [get_view_state(lod, child, camera)["visible"] for child in lod.children] == [level == 0, level == 1]


def test_switches_and_view_specific_groups_are_drawn():
    included_camera, excluded_camera = g3.Camera(translation=(0, 0, 5)), g3.Camera(translation=(0, 0, 5))
    switch = g3.Switch(g3.Node(), g3.Shape3D(TRIANGLE))
    world = g3.World(g3.ViewSpecificGroup(switch, cameras=[included_camera]))
    renderer = g3.Renderer(8, 8, antialias=False)
    for which, expected_visible in [
        (None, False),
        (1, True),
        (0, False),
        ("all", True),
        ([False, True], True),
        ((0, 5), False),
    ]:
        switch.which = which
        assert [renderer.render(world, camera).depth.any() for camera in (included_camera, excluded_camera)] == [
            expected_visible,
            False,
        ]


def test_shared_nodes_have_a_transform_for_each_path():
    group = g3.SharedGroup(shape := g3.Shape3D(TRIANGLE, translation=(0, 1, 0)))
    world = g3.World(g3.Link(group, scale=2), g3.Link(group, translation=(5, 0, 0)))
    assert_allclose([path.world_transform[:3, 3] for path in world.paths_to(shape)], [(0, 2, 0), (5, 1, 0)])
    assert g3.census(world).triangles == 2
    assert world.tree().count("Shape3D") == 1
    for invalid_operation in (
        lambda: shape.world_transform,
        lambda: world.add(group),
        lambda: group.add(g3.Link(group)),
    ):
        with pytest.raises(g3.SceneGraphError):
            invalid_operation()


def test_alignment_swings_z_and_then_twists_y():
    node, target = g3.Node(translation=(1, 0, 0), scale=(2, 3, 4), z_target="origin"), g3.Node(translation=(4, 0, 4))
    world = g3.World(node, target.rotate(90, (0, 0, 1)))
    world.align(target)
    assert_allclose(node.transform[:3, :3].T, [(1.6, 0, -1.2), (0, 3, 0), (2.4, 0, 3.2)], atol=1e-12)
    node.update(y_target="y_axis", y_reference=target)  # which points along -X
    world.align(target)
    assert_allclose(node.transform[:3, 1:3].T, [(-2.4, 0, 1.8), (2.4, 0, 3.2)], atol=1e-12)
    node.z_target = "none"
    assert_allclose(node.align().orientation, g3.quaternion(90, (0, 0, 1)), atol=1e-12)
    node.y_reference = node
    with pytest.raises(g3.SceneGraphError, match="aligned to itself"):
        world.align()


def test_relative_transforms_and_bounds_ignore_common_ancestors():
    first, second = g3.Shape3D(TRIANGLE, translation=(3, 0, 0)), g3.Node(translation=(1, 0, 0), scale=2)
    group = g3.Group(first, second, scale=0)
    assert_allclose(first.transform_to(second) @ (2, 0, 0, 1), (2, 0, 0, 1))
    assert group.bounding_box() == g3.BoundingBox((2, -1, 0), (4, 1, 0))
    assert group.bounding_sphere() == g3.BoundingSphere((3, 0, 0), 2**0.5)
    assert second.bounding_box() is None


@pytest.mark.parametrize(
    ("bounds", "expected"),
    [
        (g3.BoundingSphere(radius=1), [True, False, False]),
        (g3.BoundingBox(), [True, True, False]),
        (g3.BoundingPolytope([(-1, 0, 0, 0.75)]), [False, True, True]),
    ],
)
def test_bounds_intersect_boxes(bounds, expected):
    lows = np.array([(0, 0, 0), (1.8, 1.8, 0), (2.1, 0, 0)])
    assert bounds.intersect_boxes(np.diag([2.0, 2, 2, 1]), lows, lows + 1).tolist() == expected


def test_find_and_duplicate_follow_m3g():
    outside, camera, user_data = g3.Node(user_id=9), g3.Camera(), {}
    shape = g3.Shape3D(TRIANGLE, g3.Appearance(user_id=7), name="a", z_reference=camera, y_reference=outside)
    world = g3.World(shape, camera, g3.Link(g3.SharedGroup()), active_camera=camera, user_object=user_data).compile()
    assert (world.find(7), world.find("a"), world.find(9)) == (shape.appearance, shape, None)
    assert world.references().count(camera) == 2
    duplicate = world.duplicate()
    new_shape, new_camera, link = duplicate.children
    assert duplicate.active_camera is new_shape.z_reference is new_camera is not camera
    assert (new_shape.y_reference, new_shape.appearance, new_shape.parent) == (outside, shape.appearance, duplicate)
    assert duplicate.user_object is user_data and not duplicate.compiled and len(link.shared.links) == 2


@pytest.mark.parametrize("copier", COPIERS)
def test_rendered_scene_can_be_deep_copied(copier):
    shape, camera = g3.Shape3D(TRIANGLE, g3.Appearance(color=(1, 0, 0))), g3.Camera(translation=(0, 0, 5))
    world, renderer = g3.World(g3.Link(g3.SharedGroup(shape)), camera), g3.Renderer(8, 8, antialias=False)
    shape.user_object = {"home": world}
    expected_image = renderer.render(world, camera).color
    assert g3.pick(world, g3.PickPixel(camera, 4, 4, (8, 8)))
    new_camera, new_world = copier((camera, world))
    new_shape = new_world.find(g3.Shape3D)
    assert new_camera.parent is new_shape.user_object["home"] is new_world
    assert new_shape.geometry is not TRIANGLE and not new_shape.geometry.positions.flags.writeable
    np.testing.assert_array_equal(renderer.render(new_world, new_camera).color, expected_image)


def test_ten_thousand_nested_groups():
    root = leaf = g3.Group()
    for _ in range(10_000):
        (leaf,) = leaf.add(g3.Group(translation=(1, 0, 0))).children
    leaf.name = "leaf"
    for copier in (*COPIERS, g3.Group.duplicate):
        duplicate = copier(root)
        assert duplicate.find("leaf").world_transform[0, 3] == 10_000
    assert root.compile().tree().count("\n") == 10_000


def test_invalid_assignments_raise():
    node = g3.Node()
    with pytest.raises(AttributeError, match="translation"):
        node.translaton = 1, 2, 3
    for name, value in [
        ("name", 3),
        ("translation", (0.0, np.nan, 0.0)),
        ("translation", "123"),
        ("scale", (1.0, 2.0)),
    ]:
        with pytest.raises(g3.InvalidValueError, match=name):
            setattr(node, name, value)


def test_texture_coordinate_generation_has_six_capabilities():
    generation_type = g3.TexCoordGeneration
    names = "ENABLE_READ", "ENABLE_WRITE", "FORMAT_READ", "MODE_READ", "PLANE_READ", "PLANE_WRITE"
    assert set(generation_type.capability_names) == {f"ALLOW_{name}" for name in names}
    generation = (
        generation_type()
        .set_capability(generation_type.ALLOW_PLANE_WRITE)
        .clear_capability(generation_type.ALLOW_MODE_READ)
    )
    appearance = g3.Appearance(texture=g3.TextureUnit(np.zeros((1, 1), np.uint8), generation=generation))
    world = g3.World(g3.Shape3D(TRIANGLE, appearance)).compile()
    generation.plane_t = 0, 0, 1, 0
    for invalid_operation, message in [
        (lambda: generation.update(enabled=False), "ALLOW_ENABLE_WRITE"),
        (lambda: generation.mode, "ALLOW_MODE_READ"),
        (lambda: generation.update(format=3), "no capability"),
        (lambda: generation.set_capability(generation_type.ALLOW_ENABLE_WRITE), "cannot change"),
        (lambda: world.update(translation=(1.0, 2.0, 3.0)), "ALLOW_TRANSFORM_WRITE"),
        (lambda: world.add(g3.Node()), "ALLOW_CHILDREN_EXTEND"),
        (lambda: g3.Group(*world.children), "ALLOW_CHILDREN_WRITE"),
    ]:
        with pytest.raises(g3.CapabilityError, match=message):
            invalid_operation()


def test_engine_ignores_cleared_read_capabilities():
    camera = g3.Camera(translation=(0, 0, 5))
    world = g3.World(g3.Switch(g3.OrientedShape3D(TRIANGLE.duplicate()), which=0), g3.AmbientLight(), camera)
    probe = g3.PickRay((0, 0, 5), (0, 0, -1))
    for scene_object in list(world.find_all(g3.SceneObject)):
        scene_object.clear_capability(*scene_object.capability_names)
    world.compile()
    assert g3.Renderer(8, 8, antialias=False).render(world, camera).depth.max() == 5
    assert g3.pick(world, probe).normal.tolist() == [0, 0, 1]
    assert g3.pick(world, g3.PickPixel(camera, 3.5, 3.5, (8, 8))).distance == pytest.approx(5)
    assert g3.world_bounds(world).high == (1, 1, 0)


@pytest.mark.parametrize("seed", range(6))
def test_look_at_preserves_position_for_any_matrix_and_scale(seed):
    rng = np.random.default_rng(seed)
    pose = g3.Group(translation=rng.normal(size=3), orientation=rng.normal(size=4)).transform
    node = g3.Group(translation=rng.normal(size=3), orientation=rng.normal(size=4), scale=rng.normal(size=3))
    parent = g3.Group(node.update(matrix=pose) if seed % 3 else node, matrix=pose @ pose)
    position, target = node.world_transform[:3, 3], rng.normal(size=3)
    _, up, back, new_position = node.look_at(target).world_transform[:3].T
    np.testing.assert_allclose(new_position, position, atol=1e-12)
    np.testing.assert_allclose(-back / np.linalg.norm(back), (target - position) / np.linalg.norm(target - position))
    assert node.parent is parent and np.cross(back, up)[1] == pytest.approx(0, abs=1e-12)
