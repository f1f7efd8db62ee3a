"""An incrementally updated SceneTable equals a rebuilt one, and both match a reference traversal."""

import contextlib
import gc
import random
import weakref

import numpy as np
import pytest

import grove3d as g3
from grove3d.scene.table import subtree_query
from grove3d.scene.table.scene_table import SceneTable

FIELDS = ["world", "visible", "pickable", "collidable", "active", "scope", "alpha", "decal_layer"]


def list_row_states(table, world_states):
    ranks, rows = table.get_ranks(), table.list_preorder_rows().tolist()
    assert rows == sorted(rows, key=table.find_row_path)
    rank_info = {row: (*ranks[row].item()[:2], ranks["rank"][world_states["ordered_row"][row]]) for row in rows}
    return [
        (table.build_path(row), *[world_states[field][row].tolist() for field in FIELDS], rank_info[row])
        for row in rows
    ]


def traverse_reference(root):
    """Yield (path, visible, pickable, alpha) for every path, computed without a scene table."""
    stack = [((root,), True, True, 1.0)]
    while stack:
        path, visible, pickable, alpha = stack.pop()
        node = path[-1]
        visible, pickable, alpha = visible and node.visible, pickable and node.pickable, alpha * node.alpha_factor
        yield path, visible, pickable, alpha
        for child_index, child in reversed(list(enumerate(node._get_child_nodes()))):
            selected = not isinstance(node, g3.Switch | g3.DistanceLOD) or child_index in node.get_selected_indices()
            stack.append(((*path, child), visible and selected, pickable and selected, alpha))


def apply_random_edit(rng, nodes, camera):
    node, other = rng.choice(nodes), rng.choice(nodes)
    vector = [rng.uniform(-2, 2) for _ in range(3)]
    match rng.randrange(10):
        case 0 | 1 | 2 if isinstance(node, g3.Group):
            rng.choice([node, nodes[0]]).insert(rng.randrange(4), other)
        case 3:
            node.detach()
        case 4:
            setattr(node, rng.choice(["translation", "scale"]), vector)
        case 5:
            node.rotate(rng.uniform(0, 360), vector)
        case 6:
            setattr(node, rng.choice(["visible", "pickable", "collidable"]), rng.random() < 0.8)
        case 7:
            node.update(alpha_factor=rng.random(), scope=rng.randrange(8), matrix=np.diag([*vector, 1]))
        case _ if isinstance(node, g3.Link):
            node.shared = rng.choice(
                [None, *[candidate for candidate in nodes if isinstance(candidate, g3.SharedGroup)]]
            )
        case _ if isinstance(node, g3.Switch):
            node.which = rng.choice([None, 0, 1, "all", (0, 2)])
        case _ if isinstance(node, g3.DistanceLOD):
            node.distances = sorted(rng.uniform(0, 9) for _ in range(rng.randrange(3)))
        case _ if isinstance(node, g3.Billboard):
            node.update(mode=rng.choice(["axis", "point"]), pivot=vector)
        case _ if isinstance(node, g3.ViewSpecificGroup):
            node.cameras = [camera] * rng.randrange(2)


@pytest.mark.parametrize("seed", range(12))
def test_incremental_table_equals_rebuilt_table(seed, monkeypatch):
    if seed % 2:  # force the incremental paths that large scenes use
        monkeypatch.setattr(subtree_query, "MIN_INCREMENTAL_ROWS", 0)
        monkeypatch.setattr(subtree_query, "_FULL_UPDATE_RATIO", 1)
        monkeypatch.setattr("grove3d.scene.table.scene_table._REBUILD_THRESHOLD", 20)
    rng, camera = random.Random(seed), g3.Camera(translation=(1, 2, 5))
    node_types = [g3.Group, g3.Switch, g3.DecalGroup, g3.OrderedGroup, g3.SharedGroup, g3.Link, g3.Link, g3.Node]
    node_types += [g3.DistanceLOD, g3.Billboard, g3.ViewSpecificGroup]
    nodes = [g3.Group(), *[node_type() for node_type in node_types * 2]]
    root = nodes[0]
    for _ in range(60):
        for _ in range(rng.randrange(1, 25)):
            try:
                apply_random_edit(rng, nodes, camera)
            except g3.SceneGraphError as error:
                assert "cycle" in str(error) or "SharedGroup" in str(error)
        table, fresh = SceneTable.get_synced(root), SceneTable()
        fresh._sync(root)
        actual = list_row_states(table, table.world_states)
        assert actual == list_row_states(fresh, fresh.world_states)
        views = [
            list_row_states(scene_table, scene_table.compute_view_states(camera, camera.transform))
            for scene_table in (table, fresh)
        ]
        assert views[0] == views[1]
    for (path, world, visible, pickable, *rest), expected in zip(actual, traverse_reference(root), strict=True):
        assert (path, visible, pickable, pytest.approx(rest[3], abs=1e-6)) == expected
        np.testing.assert_allclose(world, path.world_transform.ravel(), atol=1e-9)


@pytest.mark.parametrize("seed", range(2))
def test_large_table_updates_only_dirty_subtrees(seed):
    rng, camera = random.Random(seed), g3.Camera()
    nodes = [g3.Group()]
    for node_type in (g3.Group, g3.Group, g3.Group, g3.Switch) * 5:
        rng.choice(nodes).add(node := node_type())
        nodes.append(node)
    shared = g3.SharedGroup(g3.Group(g3.Node()))
    nodes[1].add(g3.Link(shared), g3.Link(shared))
    nodes += shared.children
    root = g3.Group(nodes[0], *[g3.Node() for _ in range(subtree_query.MIN_INCREMENTAL_ROWS)])
    incremental_update_count = 0
    for _ in range(100):
        table = SceneTable.get_synced(root)
        before, version = table.world_states.copy(), table.version
        with contextlib.suppress(g3.SceneGraphError):
            apply_random_edit(rng, nodes, camera)
        actual = SceneTable.get_synced(root).world_states
        assert (actual == table.compute_root_relative_states())[actual["alive"] != 0].all()
        if (rows := table.find_changed_rows(version)) is not None:
            differing_rows = np.flatnonzero(actual[FIELDS][: len(before)] != before[FIELDS])
            assert {*differing_rows, *range(len(before), len(actual))} <= set(rows)
            incremental_update_count += len(rows) > 1
    assert incremental_update_count > 5


def test_table_references_nodes_weakly_and_compacts_removed_rows():
    root = g3.Group()
    for _ in range(150):
        branch = g3.Group(*[g3.Node() for _ in range(20)])
        SceneTable.get_synced(root.add(branch))
        root.remove(branch)
    branch_ref = weakref.ref(branch)
    del branch
    gc.collect()
    assert branch_ref() is None
    assert len(SceneTable.get_synced(root).rows) < 1100


def test_moving_and_switching_preserve_structure_version():
    switch = g3.Switch(g3.Node(), g3.Node())
    link = g3.Link(g3.SharedGroup(switch))
    table = SceneTable.get_synced(link)
    structure, version = table.structure_version, table.version
    switch.update(which=1, translation=(1, 2, 3))
    link.name = "renamed"
    assert SceneTable.get_synced(link).structure_version == structure
    assert table.version > version
    assert table.world_states["visible"].tolist() == [1, 1, 1, 1, 0, 1]
    assert np.shares_memory(table.compute_view_states(g3.Camera(), np.eye(4)), table.world_states)


def test_exponential_link_paths_raise_limit_error():
    group = g3.SharedGroup()
    for _ in range(60):
        group = g3.SharedGroup(g3.Link(group), g3.Link(group))
    assert len(list(group.walk())) == 181
    with pytest.raises(g3.LimitError, match="paths"):
        SceneTable.get_synced(group)


@pytest.mark.parametrize("seed", range(4))
def test_translation_buffer_stays_correct_across_scene_edits(seed):
    rng = np.random.default_rng(seed)
    nodes = [g3.Node(capabilities="ALLOW_TRANSFORM_WRITE") for _ in range(200)]
    left, shared = g3.Group(*nodes[:150], scale=2), g3.SharedGroup(*nodes[150:])
    world = g3.World(left, g3.Link(shared))
    roots = [world]
    mutations = [
        lambda node: world.add(node),
        lambda node: shared.add(node),
        lambda node: node.compile(),
        lambda node: node.update(translation=rng.normal(size=3)),
        lambda node: world.add(g3.Link(shared, scale=3)),
        lambda node: roots.append(left),
        lambda node: world.animate(0),
    ]
    for mutation in [mutations[mutation_index] for mutation_index in (*rng.integers(4, size=8), 4, 5 + seed % 2, 0)]:
        for index in rng.permutation(200)[:150]:
            nodes[index].translation = [np.array, tuple, list][index % 3](rng.normal(size=3))
        for node in rng.choice(nodes, 9):
            mutation(node)
            node.translate((1, 0, 0))
        with pytest.raises(g3.InvalidValueError):
            nodes[0].translation = 0, np.nan, 0
        for root in dict.fromkeys(roots):
            table = SceneTable.get_synced(root)
            rows = np.flatnonzero(table.world_states["alive"])[1:]
            expected = [table.build_path(row).world_transform for row in rows]
            np.testing.assert_allclose(table.world_states["world"][rows].reshape(-1, 4, 4), expected, atol=1e-12)


def test_compile_disables_translation_buffer():
    world = g3.World(*[g3.Node() for _ in range(100)])
    for step in range(3):
        for node in world.children:
            node.translation = step, 0, 0
        SceneTable.get_synced(world)
    with pytest.raises(g3.CapabilityError):
        world.compile().children[0].translation = 1, 2, 3
