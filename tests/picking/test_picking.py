"""Picking and collision, checked against brute force, rendered pixels and analytic values."""

import itertools
import weakref

import numpy as np
import pytest

import grove3d as g3
from grove3d.picking import top_level_bvh
from grove3d.scene.table import subtree_query

SIZE = 48, 36
SQUARE = g3.Geometry(
    [(-1, -1, 0), (1, -1, 0), (1, 1, 0), (-1, 1, 0)], [0, 1, 2, 0, 2, 3], texcoords=[(0, 0), (1, 0), (1, 1), (0, 1)]
)
DOWNWARD_RAY = g3.PickRay((0.5, -0.25, 4), (0, 0, -2))


def make_triangle_soup(rng, count):
    return g3.Geometry(
        (rng.normal(size=(count, 1, 3)) + rng.normal(size=(count, 3, 3)) / 2).reshape(-1, 3), range(3 * count)
    )


def make_random_scene(rng, culls=("none", "back", "front")):
    def make_shape(**options):
        appearance = g3.Appearance(
            cull=rng.choice(culls), winding=rng.choice(["cw", "ccw"]), mirror_flips_faces=rng.random() < 0.5
        )
        scale = rng.uniform(0.5, 1.5, 3) * rng.choice([-1, 1], 3)
        transform = {"translation": rng.normal(size=3), "orientation": rng.normal(size=4), "scale": scale}
        return g3.Shape3D(make_triangle_soup(rng, rng.choice([1, 17, 40])), appearance, **transform, **options)

    shared = g3.SharedGroup(make_shape())
    links = g3.Link(shared), g3.Link(shared, translation=(2, 0, 0))
    return g3.World(make_shape(), make_shape(), make_shape(instances=rng.normal(size=(3, 3))), *links)


def iter_world_triangles(world):
    """Yield (path, instance index, world-space vertices, pickable winding) for every instance of every shape."""
    for shape in world.find_all(g3.Shape3D):
        appearance = shape.appearance
        for path in world.paths_to(shape):
            for instance, instance_matrix in enumerate(
                [np.eye(4)] if shape.instances is None else shape.instances.matrices()
            ):
                matrix = path.world_transform @ instance_matrix
                winding = {"none": 0, "back": 1, "front": -1}[appearance.cull] * (
                    1 if appearance.winding == "ccw" else -1
                )
                winding *= 1 if appearance.mirror_flips_faces else np.sign(np.linalg.det(matrix))
                vertices = (shape.geometry.positions @ matrix[:3, :3].T + matrix[:3, 3])[shape.geometry.triangles]
                yield path, instance, vertices, winding


def intersect_triangles(vertices, origin, direction, winding=0):
    """Return the ray parameter of the hit on each triangle, or infinity for a miss."""
    a, b, c = vertices.transpose(1, 0, 2)
    system = np.stack([b - a, c - a, np.broadcast_to(-direction, a.shape)], axis=-1)
    u, v, t = np.linalg.solve(system, (origin - a)[..., None])[..., 0].T
    return np.where((u >= 0) & (v >= 0) & (u + v <= 1) & (t >= 0) & (np.linalg.det(system) * winding >= 0), t, np.inf)


@pytest.mark.parametrize("seed", range(4))
def test_rays_agree_with_brute_force(seed):
    rng = np.random.default_rng(seed)
    world = make_random_scene(rng)
    origins = 3 * rng.normal(size=(40, 3))
    world_triangles = list(iter_world_triangles(world))
    directions = (
        rng.choice(np.concatenate([vertices for _, _, vertices, _ in world_triangles]), 40).mean(axis=1) - origins
    )
    batch = g3.cast_rays(world, origins, directions)
    assert batch.hit.sum() > 5
    for ray, (origin, direction) in enumerate(zip(origins, directions, strict=True)):
        intersections = [
            (intersect_triangles(vertices, origin, direction, winding), path, index)
            for path, index, vertices, winding in world_triangles
        ]
        expected = sorted(
            [(t.min(), t.argmin(), *rest) for t, *rest in intersections if t.min() < np.inf], key=lambda e: e[0]
        )
        probe = g3.PickRay(origin, direction)
        hits = g3.pick_all(world, probe)
        assert [(pytest.approx(hit.distance), hit.triangle_id, hit.path, hit.instance_id) for hit in hits] == expected
        assert bool(g3.pick_any(world, probe)) == batch.hit[ray] == bool(expected)
        if expected:
            assert g3.pick(world, probe).distance == batch.distance[ray] == batch[ray].distance == hits[0].distance
            assert (batch.node[ray], batch.instance_id[ray]) == (hits[0].node, hits[0].instance_id)
            np.testing.assert_allclose(batch.position[ray], hits[0].position, atol=1e-9)


@pytest.mark.parametrize("seed", range(4))
def test_pixel_picks_match_the_rendered_frame(seed):
    rng = np.random.default_rng(seed)
    world = make_random_scene(rng).add(g3.OrientedShape3D(SQUARE, mode="point", translation=(0, 2, 0)))
    world.add(g3.DistanceLOD(g3.Shape3D(SQUARE), g3.Shape3D(make_triangle_soup(rng, 9)), distances=[1]))
    pixels = np.dstack([np.full((4, 4, 3), 200), rng.choice([0, 255], (4, 4))]).astype(np.uint8)
    appearance = g3.Appearance(alpha_threshold=0.5)
    world.add(g3.Sprite3D(pixels, appearance, crop=(-1, 1, -5, 3), translation=(-1, -1, 2), scale=(3.1, 2.3, 1)))
    camera = g3.Camera.orthographic(7, near=5, far=9) if seed % 2 else g3.Camera(near=5, far=9)
    camera.translate((1.1, 2.2, 7)).look_at((0, 0, 0))
    outputs = "depth", "triangle_id", "instance_id"
    frame = g3.Renderer(*SIZE, antialias=False).render(world, camera, outputs=outputs)
    mismatch_count = 0
    for y, x in np.ndindex(frame.depth.shape):
        if (x + y) % 3 == 0:
            if (hit := g3.pick(world, g3.PickPixel(camera, x, y, SIZE))) is None:
                mismatch_count += frame.depth[y, x] != 0
            else:
                position_matches = np.allclose(camera.project(hit.position, SIZE), (x, y, frame.depth[y, x]), atol=1e-3)
                frame_ids = frame.triangle_id[y, x], frame.instance_id[y, x]
                mismatch_count += not (
                    position_matches
                    and (isinstance(hit.node, g3.Sprite3D) or frame_ids == (hit.triangle_id, hit.instance_id))
                )
    assert np.count_nonzero(frame.depth) > 300
    assert mismatch_count <= 2  # vertex snapping in the rasteriser can move an edge across a pixel centre


@pytest.mark.parametrize("seed", range(6))
def test_volumes_agree_with_dense_samples(seed):
    rng = np.random.default_rng(seed)
    vertices = make_triangle_soup(rng, 60).positions.reshape(-1, 3, 3)
    world = g3.World(
        *[g3.Shape3D(g3.Geometry(triangle, [0, 1, 2]), g3.Appearance(cull="none")) for triangle in vertices]
    )
    origin, axis = rng.normal(size=3) / 2, g3.quaternion(180, rng.normal(size=3))[:3]
    axial_distance = lambda p: (p - origin) @ axis  # noqa: E731
    radial_distance = lambda p: np.linalg.norm(np.cross(p - origin, axis), axis=-1)  # noqa: E731
    cap_distance = lambda p: abs(axial_distance(p) - 1) - 1  # noqa: E731
    box = g3.BoundingBox(origin - 0.6, origin + 0.6)
    grid = np.array([(i, j, 40 - i - j) for i in range(41) for j in range(41 - i)]) / 40
    for probe, signed_distance in [
        (g3.BoundingSphere(origin, 0.8), lambda p: np.linalg.norm(p - origin, axis=-1) - 0.8),
        (box, lambda p: abs(p - origin).max(axis=-1) - 0.6),
        (g3.BoundingPolytope([(*axis, -axis @ origin)]), axial_distance),
        (g3.PickCylinder(origin, axis, 0.5, 2), lambda p: np.maximum(radial_distance(p) - 0.5, cap_distance(p))),
        (
            g3.PickCone(origin, axis, 45, 2),
            lambda p: np.maximum(radial_distance(p) - axial_distance(p), cap_distance(p)),
        ),
    ]:
        hits = g3.pick_all(world, probe)
        assert all(signed_distance(hit.position) < 1e-9 for hit in hits)
        sampled = {world.children[index] for index in np.flatnonzero(signed_distance(grid @ vertices).min(axis=1) <= 0)}
        assert sampled <= {hit.node for hit in hits}
        assert [hit.distance for hit in hits] == sorted(hit.distance for hit in hits)


def test_ray_intersection_is_watertight():
    mesh = g3.Geometry([*np.eye(3), *-np.eye(3)], [(x, y, z) for x in (0, 3) for y in (1, 4) for z in (2, 5)])
    shape = g3.Shape3D(mesh, g3.Appearance(cull="none"), orientation=(1, 2, 3, 4))
    fractions = np.linspace(0, 1, 1999)[:, None]
    on_edges = np.concatenate([fractions * np.eye(3)[k] + (1 - fractions) * np.eye(3)[k - 1] for k in range(3)])
    hits = g3.cast_rays(shape, (0, 0, 0), on_edges @ shape.transform[:3, :3].T)
    np.testing.assert_allclose(hits.distance, 1)


def test_hit_reports_ids_barycentrics_and_texcoords():
    unit = g3.TextureUnit(np.zeros((2, 2), np.uint8), matrix=np.diag([2, 1, 1, 1]), scale=(1, 4, 1))
    parts = g3.Submesh([0, 1, 2], None), g3.Submesh([0, 2, 3, 0, 1, 2], g3.Appearance(texture=unit))
    hit = g3.pick(g3.Shape3D(SQUARE, submeshes=parts, scale=(1, 1, 0)), DOWNWARD_RAY)
    assert (hit.submesh_id, hit.triangle_id, hit.distance) == (1, 1, 2)
    np.testing.assert_allclose(hit.barycentrics, (0.25, 0.375, 0.375))
    np.testing.assert_allclose([hit.position, hit.normal], [(0.5, -0.25, 0), (0, 0, 1)])
    np.testing.assert_allclose([hit.texcoords, hit.texcoords_of(0)], [(0.75, 0.375), (1.5, 1.5)])


def test_picks_reflect_attribute_changes():
    shape = g3.Shape3D(SQUARE.duplicate())
    world = g3.World(switch := g3.Switch(shape, which=0))
    for owner, name, value in [
        (switch, "which", None),
        (switch, "pickable", False),
        (shape, "scope", 0),
        (shape, "translation", (9, 0, 0)),
        (shape, "appearance", None),
        (shape, "instances", [(9, 0, 0)]),
        (shape.appearance, "cull", "front"),
        (shape.geometry, "positions", SQUARE.positions + 9),
    ]:
        assert world.pick(DOWNWARD_RAY).node is shape
        before = getattr(owner, name)
        setattr(owner, name, value)
        assert g3.pick(world, DOWNWARD_RAY) is None
        setattr(owner, name, before)
    shape.visible = False
    assert g3.pick(world, DOWNWARD_RAY) and not g3.pick(world, DOWNWARD_RAY, visible_only=True)
    assert g3.pick(world, g3.PickSegment((0, 0, 4), (0, 0, -4))).distance == 4
    assert g3.pick(world, g3.PickSegment((0, 0, 4), (0, 0, 1))) is None


def test_lines_and_points_are_picked_with_a_tolerance():
    line = g3.Shape3D(g3.Geometry([(-1, 0, 0), (3, 0, 0)], lines=[0, 1]))
    world, camera = g3.World(line, g3.Shape3D(g3.Geometry([(0, 0.5, 1)]))), g3.Camera.orthographic(3.6)
    camera.translation = 0, 0, 5
    hits = [
        g3.pick_all(world, g3.PickPixel(camera, 23.5, 15.5, SIZE, tolerance=tolerance))
        for tolerance in (0, 1.9, 2.1, 3.1)
    ]
    assert [[hit.distance for hit in hit_list] for hit_list in hits] == [[], [], [5], [4, 5]]
    np.testing.assert_allclose(hits[2][0].barycentrics, (0.75, 0.25))


def test_point_picks_the_oriented_box_that_contains_it():
    shape = g3.Shape3D(g3.Geometry([(-1, -1, -1), (1, 1, 1)])).rotate(45, (0, 0, 1))
    assert g3.pick(shape, g3.PickPoint((1.4, 0, 0))).node is shape
    assert g3.pick(shape, g3.PickPoint((0.9, 0.9, 0))) is None


@pytest.mark.parametrize("seed", range(6))
def test_collisions_agree_with_edges_that_cross_triangles(seed):
    rng = np.random.default_rng(seed)
    world = g3.World(
        *[g3.Shape3D(make_triangle_soup(rng, 6), orientation=rng.normal(size=4), scale=(1, -1, 1)) for _ in range(12)]
    )
    (query_path, _, query_triangles, _), *others = iter_world_triangles(world)

    def has_crossing_edge(first, second):
        edges = [(triangle[k], triangle[k - 1] - triangle[k]) for triangle in first for k in range(3)]
        return any(intersect_triangles(second, *edge).min() <= 1 for edge in edges)

    expected = [
        path
        for path, _, other_triangles, _ in others
        if has_crossing_edge(query_triangles, other_triangles) or has_crossing_edge(other_triangles, query_triangles)
    ]
    assert g3.collisions(world, query_path.node, "triangles") == expected
    assert set(expected) <= set(g3.collisions(world, query_path.node))


def test_collision_boxes_rotate_with_their_shapes():
    first, second = g3.Shape3D(SQUARE), g3.Shape3D(SQUARE).rotate(45, (0, 0, 1))
    world = g3.World(first, second)
    for offset, touching in ((1.70, True), (1.72, False)):  # they separate at 1 + sqrt(1/2)
        second.translation = offset, offset, 0
        for by in ("bounds", "triangles"):
            assert g3.collisions(world, first, by) == [(world, second)] * touching
    first.collision_bounds = g3.BoundingSphere(radius=3)
    assert g3.collisions(world, first) == [(world, second)]
    second.collidable = False
    assert g3.collisions(world, first) == []


def test_empty_scene_misses_and_invalid_queries_raise():
    world = g3.World()
    assert g3.pick(world, DOWNWARD_RAY) is None and g3.pick_all(world, g3.BoundingBox()) == []
    assert g3.cast_rays(world, np.zeros((2, 3)), (0, 0, 1)).node.tolist() == [None, None]
    for request in (
        lambda: g3.PickRay((0, 0, np.nan), (0, 0, 1)),
        lambda: g3.PickSegment((1, 1, 1), (1, 1, 1)),
        lambda: g3.PickCone((0, 0, 0), (0, 0, 1), 90),
        lambda: g3.pick(world, (0, 0)),
        lambda: g3.cast_rays(world, np.ones((2, 3)), np.ones((3, 3))),
        lambda: g3.cast_rays(world, (0, 0, 0), (0, 0, 0)),
        lambda: g3.collisions(world, world, "spheres"),
        lambda: g3.collisions(world, g3.Node()),
    ):
        with pytest.raises(g3.InvalidValueError):
            request()


def test_picks_track_moved_shapes_through_bvh_refits():
    cube, rng = g3.box(), np.random.default_rng(0)
    shapes = [g3.Shape3D(cube, translation=(2 * (index % 50), 2 * (index // 50), 0)) for index in range(2500)]
    world = g3.World(*shapes)

    def pick_node(position):
        hit = g3.pick(world, g3.PickRay((*position[:2], 9), (0, 0, -1)))
        return hit and hit.node

    for step, index in enumerate(rng.permutation(2500)[:100]):  # enough moves to trigger a BVH rebuild
        shape, old_position = shapes[index], shapes[index].translation
        assert pick_node(old_position) is shape
        shape.translation = new_position = -5 - 2 * step, 10.0 ** (step % 5), 0
        assert (pick_node(old_position), pick_node(new_position)) == (None, shape)
        shape.pickable = False
        assert pick_node(new_position) is None


@pytest.mark.parametrize("seed", range(3))
def test_picks_in_an_edited_scene_equal_those_in_a_fresh_one(seed, monkeypatch):
    monkeypatch.setattr(subtree_query, "MIN_INCREMENTAL_ROWS", 0)
    monkeypatch.setattr(top_level_bvh, "ITEMS_PER_DIRTY_LEAF", 3)
    rng, user_ids, meshes = np.random.default_rng(seed), itertools.count(), [g3.box(), g3.sphere(segments=6)]
    camera, removed = g3.Camera(translation=(0, 0, 12)), []

    def make_shape():
        return g3.Shape3D(rng.choice(meshes), translation=rng.uniform(-3, 3, 3), user_id=next(user_ids))

    def collect_hits(root):
        pixel = g3.PickPixel(camera, 24, 18, SIZE)
        hits = [*g3.pick_all(root, pixel), *g3.pick_all(root, g3.BoundingSphere(radius=2))]
        return sorted((hit.node.user_id, hit.instance_id, hit.distance) for hit in hits)

    def describe_hits(hits):
        return [
            hit and (hit.node.user_id, hit.instance_id, *hit.position)
            for hit in map(hits.__getitem__, range(len(hits)))
        ]

    world = g3.World(
        g3.Billboard(make_shape(), make_shape(), translation=(1, 0, 0)), *[make_shape() for _ in range(100)]
    )
    edits = [
        lambda node: world.add(make_shape(), make_shape()),
        lambda node: removed.append(node.detach()),
        lambda node: world.children[0].add(node),
        lambda node: node.translate(rng.normal(size=3) * rng.choice([1, 1e4])),
        lambda node: node.update(geometry=rng.choice(meshes), pickable=rng.random() < 0.7),
        lambda node: node.update(instances=rng.normal(size=(rng.integers(3), 3))),
        lambda node: meshes[0].update(positions=meshes[0].positions * 1.01),
    ]
    for _ in range(60):
        directions = rng.normal((0, 0, -1), 0.1, (rng.choice([5, 50]), 3))
        retained_hits = g3.cast_rays(world, camera.translation, directions)
        before = describe_hits(retained_hits)
        rng.choice(edits, p=[0.2, 0.2, 0.1, 0.2, 0.2, 0.05, 0.05])(rng.choice(list(world.find_all(g3.Shape3D))))
        clone = world.duplicate()
        assert collect_hits(world) == collect_hits(clone) != []
        assert describe_hits(retained_hits) == before
        assert describe_hits(g3.cast_rays(world, (0, 0, 9), directions)) == describe_hits(
            g3.cast_rays(clone, (0, 0, 9), directions)
        )


def test_ray_hits_keep_removed_nodes_alive():
    world = g3.World(g3.Group(g3.Shape3D(SQUARE, name="hit"), name="above"), g3.Shape3D(SQUARE, translation=(9, 0, 0)))
    hits, missed = g3.cast_rays(world, (0, 0, 4), [(0, 0, -1), (0, 0, 1)]), weakref.ref(world.children[1])
    world.remove(*world.children)
    del world
    assert [node and node.name for node in hits.node] == ["hit", None]
    assert [node.name for node in hits[0].path] == ["", "above", "hit"]
    assert missed() is None


def test_pick_rejects_mismatched_vertex_arrays():
    shape = g3.Shape3D(SQUARE.duplicate())
    shape.geometry.normals = [(0, 0, 1)]
    with pytest.raises(g3.InvalidValueError, match="4 positions but 1 rows of normal"):
        g3.pick(shape, DOWNWARD_RAY)


@pytest.mark.parametrize("seed", range(3))
def test_collisions_and_point_picks_of_an_edited_scene_agree_with_the_boxes(seed, monkeypatch):
    monkeypatch.setattr(top_level_bvh, "ITEMS_PER_DIRTY_LEAF", 3)
    rng, cube = np.random.default_rng(seed), g3.box()

    def make_shape():
        return g3.Shape3D(cube, instances=rng.uniform(-3, 3, (rng.integers(3), 3)))

    def get_centers(shapes):
        return np.concatenate([np.zeros((0, 3)), *[node.instances.transforms for node in shapes]])

    def find_shapes_near(max_distance, points, shapes):
        return [
            node for node in shapes if (abs(get_centers([node])[:, None] - points).max(axis=2) <= max_distance).any()
        ]

    inner = g3.Group(make_shape(), make_shape())
    world = g3.World(*[make_shape() for _ in range(40)], query_group := g3.Group(make_shape(), inner))
    collision_count = 0
    for _ in range(40):
        rng.choice([world, world, query_group, inner]).add(make_shape())
        rng.choice(list(world.find_all(g3.Shape3D))).detach()
        shapes = list(world.find_all(g3.Shape3D))
        query_shapes = list(query_group.find_all(g3.Shape3D))
        point = rng.uniform(-3, 3, 3)
        expected = find_shapes_near(1, get_centers(query_shapes), [node for node in shapes if node not in query_shapes])
        assert [path.node for path in g3.collisions(world, query_group)] == expected
        assert {hit.node for hit in g3.pick_all(world, g3.PickPoint(point))} == set(
            find_shapes_near(0.5, point, shapes)
        )
        collision_count += len(expected)
    assert collision_count > 40


@pytest.mark.parametrize("probe", [DOWNWARD_RAY, g3.PickCylinder((0, 0, 4), (0, 0, -1), 0.1), g3.BoundingSphere()])
def test_equidistant_hits_list_the_later_shape_first(probe):
    world = g3.World(*[g3.Shape3D(SQUARE) for _ in range(40)])
    assert tuple(hit.node for hit in g3.pick_all(world, probe)) == world.children[::-1]
    assert g3.pick(world, probe).node is world.children[-1]


def test_cast_rays_errors_name_the_length_or_the_zero_direction():
    with pytest.raises(g3.InvalidValueError, match="length must be >= 0, got -1"):
        g3.cast_rays(g3.World(), (0, 0, 0), (0, 0, 1), length=-1)
    with pytest.raises(g3.InvalidValueError, match=r"directions\[1\] is a zero vector"):
        g3.cast_rays(g3.World(), (0, 0, 0), [(0, 0, 1), (0, 0, 0), (0, 0, 0)])
