"""The `user_id` and `node_id` outputs under groups and Links, and the agreement of picking with them."""

import numpy as np
import pytest
from support.images import SIZE, make_pixel_camera, make_quad, make_renderer, render_nodes

import grove3d as g3

pytestmark = pytest.mark.all_backends

COLUMNS = [2, 10, 18, 26]


def make_linked_world():
    """Return a world with one quad at each of COLUMNS. The first three are instances of one shared quad."""
    shared = g3.SharedGroup(g3.Group(make_quad(box=(0, 0, 8, 32))))
    links = [g3.Link(shared, translation=(8 * index, 0, 0)) for index in range(3)]
    return g3.World(g3.Group(*links[:2]), links[2], make_quad(box=(24, 0, 8, 32))), links


def render_user_ids(root):
    return render_nodes(root, outputs=("user_id",)).user_id[16, COLUMNS].tolist()


def test_user_id_is_inherited_from_the_nearest_labelled_ancestor():
    world, links = make_linked_world()
    assert render_user_ids(world) == [0, 0, 0, 0]
    world.user_id = 1
    assert render_user_ids(world) == [1, 1, 1, 1]
    links[0].parent.user_id, links[1].user_id = 2, -3
    assert render_user_ids(world) == [2, -3, 1, 1]

    probes = [g3.PickPixel(make_pixel_camera(), column, 10, SIZE) for column in COLUMNS]
    assert [g3.pick(world, probe).user_id for probe in probes] == [2, -3, 1, 1]
    hits = g3.cast_rays(world, [(column, -10, 0) for column in [*COLUMNS, 99]], (0, 0, -1))
    assert hits.user_id.tolist() == [2, -3, 1, 1, 0]

    links[0].shared.user_id = 4
    assert render_user_ids(world) == [4, 4, 4, 1]


def test_rendered_subtree_inherits_user_id_from_above_its_root():
    world, links = make_linked_world()
    for world.user_id in (5, 6):
        assert render_user_ids(links[0].parent) == [world.user_id, world.user_id, 0, 0]
        assert g3.pick(links[0].parent, g3.PickRay((2, -10, 0), (0, 0, -1))).user_id == world.user_id


def test_node_id_is_the_index_in_walk_under_links():
    world, links = make_linked_world()
    for _ in range(2):
        frame, nodes = render_nodes(world, outputs=("node_id",)), list(world.walk())
        shared_quad, own_quad = links[0].shared.find(g3.Shape3D), frame.nodes[frame.node_id[16, 26]]
        assert [nodes[index] for index in frame.node_id[16, COLUMNS]] == [shared_quad] * 3 + [own_quad]
        assert own_quad.parent is world
        assert dict(frame.nodes) == {index: nodes[index] for index in np.unique(frame.node_id).tolist()}
        world.insert(0, own_quad)


def test_each_view_gets_the_ids_of_the_scene_that_it_draws():
    world = g3.World()

    def add_quad(camera):
        world.add(make_quad(distance=9 - len(world.children)).update(user_id=len(world.children) + 1))
        return []

    cameras = [make_pixel_camera()] * 3
    views = make_renderer(threads=1).render_views(world, cameras, outputs=("user_id",), lights=add_quad)
    assert views.user_id[:, 16, 16].tolist() == [1, 2, 3]
