"""Morph targets and linear blend skinning, checked against their formulas."""

import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

import grove3d as g3

Z_AXIS = (0, 0, 1)
TRIANGLE = [(0, 1, 2)]


def get_deformed_positions(mesh):
    return mesh.drawn_geometry().positions


def make_arm(**attributes):
    """Return a three-vertex skinned mesh and its elbow joint.

    Vertex 0 has no joint, vertex 1 has only the elbow, and vertex 2 has shoulder and elbow weights of 1:3.
    """
    elbow = g3.Group(translation=(1, 0, 0))
    shoulder = g3.Group(elbow)
    geometry = g3.Geometry([(0, 1, 0), (2, 0, 0), (3, 0, 0)], TRIANGLE, normals=[(0, 1, 0)] * 3)
    skin = g3.Skin.from_ranges(3, [(1, 1, 1, 2), (0, 1, 2, 1), (1, 2, 2, 1)])
    return g3.SkinnedMesh(geometry, skin=skin, joints=[shoulder, elbow], skeleton=shoulder, **attributes), elbow


@pytest.mark.parametrize("vertex_count", [3, 16, 45])
def test_morphing_is_the_base_plus_weighted_differences(vertex_count):
    rng = np.random.default_rng(vertex_count)
    component_counts = {"positions": 3, "normals": 3, "colors": 4, "texcoords": 2}
    base, *others = (
        g3.Geometry(
            triangles=TRIANGLE,
            extra_texcoords=[rng.random((vertex_count, 2))],
            **{name: rng.random((vertex_count, component_count)) for name, component_count in component_counts.items()},
        )
        for _ in range(4)
    )
    mesh = g3.MorphingMesh(base, targets=[g3.MorphTarget.between(base, other) for other in others], weights=(1.5, -0.7))
    for name, array in mesh.drawn_geometry().get_vertex_arrays().items():
        a, b, c = (geometry.get_vertex_arrays()[name] for geometry in (base, *others[:2]))
        expected = a + 1.5 * (b - a) - 0.7 * (c - a)
        assert_allclose(array, expected.clip(0, 1) if name == "color" else expected, atol=3e-7)
        assert array.dtype == a.dtype and not array.flags.writeable


def test_joint_rotation_deforms_positions_normals_and_bounds():
    mesh, elbow = make_arm(translation=(5, 5, 5))
    assert_allclose(get_deformed_positions(mesh), mesh.geometry.positions)
    elbow.rotate(90, Z_AXIS)
    assert_allclose(get_deformed_positions(mesh), [(0, 1, 0), (1, 1, 0), (1.5, 1.5, 0)], atol=1e-15)
    assert_allclose(mesh.drawn_geometry().normals, [(0, 1, 0), (-1, 0, 0), np.array([-3, 1, 0]) / 10**0.5], atol=1e-7)
    assert_allclose(g3.world_bounds(mesh).high, (6.5, 6.5, 5))
    assert mesh.geometry.positions[1].tolist() == [2, 0, 0]


def test_morphing_is_applied_before_skinning():
    mesh, elbow = make_arm(targets=[g3.MorphTarget([(0, 0, 0), (2, 0, 0), (0, 0, 0)])], weights=[0.5])
    elbow.rotate(90, Z_AXIS)
    assert_allclose(get_deformed_positions(mesh)[1], (1, 2, 0), atol=1e-15)


@pytest.mark.parametrize("seed", range(5))
def test_skinning_matches_the_formula_under_random_hierarchy_edits(seed):
    rng = np.random.default_rng(seed)

    def set_random_transform(node):
        node.update(translation=rng.normal(size=3), orientation=rng.normal(size=4))
        node.scale = rng.uniform(0.7, 1.4, 3) * rng.choice([1, -1])

    groups = [g3.World()]
    for _ in range(15):
        groups[rng.integers(len(groups))].add(group := g3.Group())
        groups.append(group)
    joints = [groups[index] for index in rng.permutation(16)[:9]]
    joint_indices, weights = rng.integers(0, 9, (50, 7)), rng.random((50, 7)) * (rng.random((50, 7)) < 0.8)
    geometry = g3.Geometry(rng.normal(size=(50, 3)), TRIANGLE, normals=rng.normal(size=(50, 3)))
    inverse_bind_matrices = np.array([g3.Node(translation=rng.normal(size=3)).transform for _ in joints])
    mesh = g3.SkinnedMesh(
        geometry, skin=g3.Skin(joint_indices, weights), joints=joints, inverse_bind_matrices=inverse_bind_matrices
    )
    for step in range(20):
        if step % 4 == 1:
            groups[rng.integers(16)].add(mesh)
        elif step % 4 == 2:
            index = rng.integers(1, 16)
            groups[rng.integers(index)].add(groups[index])
        elif step % 4 == 3:
            groups[rng.integers(16)].matrix = np.diag([1, 1.2, 1, 1])
        if step % 3:
            set_random_transform([mesh, *groups][rng.integers(17)])
        matrices = (
            np.linalg.inv(mesh.world_transform)
            @ np.array([joint.world_transform for joint in joints])
            @ inverse_bind_matrices
        )
        normalized_weights = weights / weights.sum(axis=1, keepdims=True)
        positions = np.einsum(
            "vk,vkij,vj->vi", normalized_weights, matrices[joint_indices], np.c_[geometry.positions, np.ones(50)]
        )
        normals = np.einsum(
            "vk,vkji,vj->vi", normalized_weights, np.linalg.inv(matrices[joint_indices, :3, :3]), geometry.normals
        )
        assert_allclose(get_deformed_positions(mesh), positions[:, :3], atol=1e-11)
        assert_allclose(mesh.drawn_geometry().normals, normals / np.linalg.norm(normals, axis=1)[:, None], atol=1e-5)


def test_arrays_are_replaced_only_when_the_pose_changes():
    mesh, elbow = make_arm()
    world = g3.World(mesh)
    geometry, positions = mesh.drawn_geometry(), get_deformed_positions(mesh)
    mesh.translation = world.translation = (1, 2, 3)
    elbow.name = "elbow"
    elbow.add(g3.Group())
    assert get_deformed_positions(mesh) is positions
    elbow.rotate(10, Z_AXIS)
    assert mesh.drawn_geometry() is geometry and geometry.positions is not positions
    assert geometry.triangles is mesh.geometry.triangles
    mesh.geometry.update(normals=None, triangles=[(2, 1, 0)])
    assert mesh.drawn_geometry().normals is None and geometry.triangles is mesh.geometry.triangles


def test_the_skeleton_is_a_fixed_child():
    mesh, elbow = make_arm()
    assert list(mesh.walk()) == [mesh, mesh.skeleton, elbow] and mesh.skeleton.parent is mesh
    with pytest.raises(g3.SceneGraphError):
        g3.Group(mesh.skeleton)
    with pytest.raises(g3.SceneGraphError):
        elbow.add(mesh)
    with pytest.raises(g3.SceneGraphError):
        g3.SkinnedMesh(skeleton=elbow)


def test_bind_makes_the_current_pose_the_rest_pose():
    mesh, elbow = make_arm()
    elbow.rotate(90, Z_AXIS)
    assert_allclose(get_deformed_positions(mesh.bind()), mesh.geometry.positions, atol=1e-15)


def test_a_scale_of_zero_gives_finite_vertices():
    mesh, elbow = make_arm()
    elbow.scale = 0
    assert get_deformed_positions(mesh)[1].tolist() == [1, 0, 0] and np.isfinite(mesh.drawn_geometry().normals).all()
    collapsed = g3.SkinnedMesh(mesh.geometry, skin=mesh.skin, joints=[mesh, mesh.skeleton])
    collapsed.scale = 0
    assert np.isfinite(get_deformed_positions(collapsed)).all()


def test_threads_share_one_result_and_the_mesh_has_no_reference_cycle():
    mesh, elbow = make_arm()
    with ThreadPoolExecutor(4) as pool:
        for _ in range(20):
            elbow.rotate(7, Z_AXIS)
            assert len({id(positions) for positions in pool.map(get_deformed_positions, [mesh] * 8)}) == 1
    gc.disable()
    try:
        mesh_ref = weakref.ref(mesh)
        del mesh
        assert mesh_ref() is None
    finally:
        gc.enable()


def test_inconsistent_inputs_are_rejected_before_any_kernel_runs():
    def assert_rejected(message, change):
        mesh, _ = make_arm(targets=[g3.MorphTarget(np.ones((3, 3)))], weights=[1])
        get_deformed_positions(mesh)
        change(mesh)
        with pytest.raises(g3.InvalidValueError, match=message):
            get_deformed_positions(mesh)

    assert_rejected("uses joint 7", lambda mesh: setattr(mesh.skin, "joints", np.full((3, 2), 7)))
    assert_rejected("shape", lambda mesh: setattr(mesh.skin, "weights", [1, 1, 1]))
    assert_rejected("2 vertices", lambda mesh: setattr(mesh, "skin", g3.Skin([0, 0], [1, 1])))
    assert_rejected("inverse bind", lambda mesh: setattr(mesh, "joints", mesh.joints[:1]))
    assert_rejected("rows of normal", lambda mesh: setattr(mesh.geometry, "normals", [(0, 0, 1)]))
    assert_rejected("morph target has colors", lambda mesh: setattr(mesh.targets[0], "colors", np.ones((3, 3))))
    assert_rejected("deformed past", lambda mesh: mesh.update(weights=[1e29]).skeleton.update(scale=1e29))
    with pytest.raises(g3.InvalidValueError, match="vertex_count=3, got weight 1 on 2 vertices from 2"):
        g3.Skin.from_ranges(3, [(0, 1, 2, 2)])


def test_frustum_culling_uses_the_deformed_bounds():
    joint = g3.Group()
    plane = g3.plane(segments=12)
    skin = g3.Skin(np.zeros(len(plane.positions), int), np.ones(len(plane.positions)))
    widening = g3.MorphTarget(plane.positions * (1, 0, 0))
    mesh = g3.SkinnedMesh(plane, g3.Appearance(), skin=skin, joints=[joint], targets=[widening])
    world, camera = g3.World(mesh, joint), g3.Camera.orthographic(4, translation=(100, 0, 5))
    renderer = g3.Renderer(32, 32, antialias=False)
    covered_pixel_counts = []
    for x, weight in [(0, 0), (100, 0), (100, 1), (102, 1), (0, 1)]:
        joint.translation, mesh.weights = (x, 0, 0), [weight]
        covered_pixel_counts.append(np.count_nonzero(renderer.render(world, camera).depth))
    assert covered_pixel_counts == [0, 64, 128, 64, 0]


def test_copy_has_independent_joints():
    mesh, _ = make_arm()
    for copy in (mesh.duplicate(), pickle.loads(pickle.dumps(mesh))):
        assert copy.skeleton.parent is copy
        copy.joints[1].rotate(90, Z_AXIS)
        assert_allclose(
            [get_deformed_positions(copy)[1], get_deformed_positions(mesh)[1]], [(1, 1, 0), (2, 0, 0)], atol=1e-15
        )


def test_picking_follows_joints_and_weights():
    joint, plane = g3.Group(), g3.plane()
    raised = g3.MorphTarget(np.tile((0, 0, 1), (4, 1)))
    mesh = g3.SkinnedMesh(plane, skin=g3.Skin([0] * 4, [1] * 4), joints=[joint], targets=[raised])
    world, ray = g3.World(mesh, joint), g3.PickRay((7.1, 0.2, 5), (0, 0, -1))
    assert g3.pick(world, ray) is None
    joint.translation = (7, 0, 1)
    assert g3.pick(world, ray).distance == pytest.approx(4)
    mesh.weights = [2]
    assert g3.pick(world, ray).distance == pytest.approx(2)
