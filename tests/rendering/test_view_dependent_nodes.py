"""Rendering of billboards, LOD nodes, links and view-specific groups, and node alignment against M3G's formula."""

import numpy as np
import pytest
from support.images import (
    BLUE,
    GREEN,
    RED,
    assert_colors_close,
    compute_coverage,
    compute_mask_bounds,
    make_pixel_camera,
    make_quad,
    make_renderer,
    render_nodes,
)

import grove3d as g3

pytestmark = pytest.mark.all_backends

SQUARE = g3.Geometry([(-1, -1, 0), (1, -1, 0), (1, 1, 0), (-1, 1, 0)], [0, 1, 2, 0, 2, 3])


def make_square(color=RED, shape_class=g3.Shape3D, **attributes):
    return shape_class(SQUARE, g3.Appearance(color=color), **attributes)


def make_camera_at(camera_position):
    """Return a camera that looks at the origin. At distance 4, one world unit covers four pixels."""
    return g3.Camera.perspective(90, translation=camera_position).look_at((0, 0, 0))


@pytest.mark.parametrize("mode", ["axis", "point"])
@pytest.mark.parametrize("camera_position", [(0, 0, 4), (4, 0, 0), (0, 0, -4), (-2.4, 0, 3.2)])
def test_billboard_faces_the_camera_from_every_direction(mode, camera_position):
    for node in g3.Billboard(make_square(), mode=mode), make_square(shape_class=g3.OrientedShape3D, mode=mode):
        frame = render_nodes(g3.Group(node, scale=2).rotate(70, (0, 1, 0)), camera=make_camera_at(camera_position))
        assert compute_mask_bounds(compute_coverage(frame)) == (8, 8, 16, 16)
        np.testing.assert_allclose(frame.depth[8:24, 8:24], 4, rtol=1e-5)


def test_only_a_point_billboard_tilts_towards_the_camera():
    billboard, camera = g3.Billboard(make_square(scale=8)), g3.Camera.orthographic(32, translation=(0, 20 * 3**0.5, 20))
    assert compute_mask_bounds(compute_coverage(render_nodes(billboard, camera=camera.look_at((0, 0, 0))))) == (
        8,
        12,
        16,
        8,
    )
    billboard.mode = "point"
    assert compute_mask_bounds(compute_coverage(render_nodes(billboard, camera=camera))) == (8, 8, 16, 16)


def test_billboard_and_lod_are_evaluated_per_link():
    levels = [make_square(color, g3.OrientedShape3D, constant_scale=1 / 16) for color in (RED, GREEN, BLUE)]
    shared = g3.SharedGroup(lod := g3.DistanceLOD(*levels, distances=(10, 20)))
    world = g3.World(*[g3.Link(shared, translation=(0, y, -z)) for y, z in [(2, 4), (0, 15), (-15, 30)]])
    camera = g3.Camera.perspective(90)
    assert_colors_close(render_nodes(world, camera=camera).color[[8, 16, 24], 16], [RED, GREEN, BLUE])
    assert compute_mask_bounds(render_nodes(world, camera=camera).color[..., 1]) == (14, 14, 4, 4)
    assert [g3.pick(world, g3.PickPixel(camera, 16, y, (32, 32))).node for y in (8, 16, 24)] == levels
    lod.insert(0, levels[2])
    assert_colors_close(render_nodes(world, camera=camera).color[[8, 16, 24], 16], [BLUE, RED, GREEN])
    lod.distances = 1, 2, 3
    assert not compute_coverage(render_nodes(world, camera=camera)).any()


def test_edits_propagate_through_nested_links():
    inner = g3.SharedGroup(dot := make_quad(RED, (0, 0, 2, 2)))
    outer = g3.SharedGroup(g3.Link(inner), g3.Link(inner, translation=(4, 0, 0), alpha_factor=0.5))
    world = g3.World(g3.Link(outer), second := g3.Link(outer, translation=(0, -4, 0), alpha_factor=0.5))
    assert_colors_close(render_nodes(world).color[:5:4, :5:4, :1], [[[1], [0.5]], [[0.5], [0.25]]])
    dot.translate((1, -1, 0))
    assert compute_mask_bounds(compute_coverage(render_nodes(world))) == (1, 1, 6, 6)
    second.shared = inner
    assert compute_coverage(render_nodes(world)).sum() == 12
    second.visible = False
    inner.add(make_quad(RED, (10, 10, 1, 1)))
    assert compute_coverage(render_nodes(world)).sum() == 10


def test_view_specific_light_affects_only_its_cameras():
    first_camera, second_camera, renderer = make_pixel_camera(), make_pixel_camera(), make_renderer()
    group = g3.ViewSpecificGroup(g3.DirectionalLight(color=GREEN, direction=(0, 0, -1)), cameras=[first_camera])
    world = g3.World(make_quad(material=g3.Material(diffuse=(1, 1, 1), specular=(0, 0, 0))), group)
    for lit_camera in (first_camera, second_camera):
        group.cameras = [lit_camera]
        for camera in (first_camera, second_camera, first_camera):
            assert_colors_close(renderer.render(world, camera).color, (0, camera is lit_camera, 0))


def test_ordered_group_updates_its_order_when_children_change():
    red, green, blue = make_quad(RED), make_quad(GREEN), make_quad(BLUE)
    group = g3.OrderedGroup(red, green, order=(1, 0))
    assert_colors_close(render_nodes(group).color, RED)
    assert group.insert(0, blue).order == (2, 1, 0)
    assert_colors_close(render_nodes(group).color, BLUE)
    g3.Group(blue)
    assert group.order == (1, 0)
    assert_colors_close(render_nodes(group).color, RED)


def compute_shortest_rotation(start, end):
    """Return the 3x3 shortest rotation from unit vector `start` to `end`, by Rodrigues' formula."""
    skew = np.cross(np.eye(3), np.cross(start, end))
    return np.eye(3) + skew + skew @ skew / (1 + start @ end)


def normalize(vector):
    return vector / np.linalg.norm(vector)


@pytest.mark.parametrize("seed", range(25))
def test_alignment_matches_the_m3g_formula(seed):
    rng, targets = np.random.default_rng(seed), ["x_axis", "y_axis", "z_axis", "origin", "none"]
    node, parent, first, second = (
        g3.Group(translation=rng.normal(size=3), orientation=rng.normal(size=4), scale=rng.uniform(0.5, 2, 3))
        for _ in range(4)
    )
    z, y = divmod(seed, 5)
    node.update(z_target=targets[z], z_reference=first, y_target=targets[y])
    world, before = g3.World(parent.add(node), first, second), node.orientation
    local_from_world = np.linalg.inv(parent.transform @ g3.Node(translation=node.translation).transform)
    rotation = (
        np.eye(3)
        if z == 4
        else compute_shortest_rotation(np.eye(3)[2], normalize((local_from_world @ first.transform)[:3, z]))
    )
    if y != 4:
        target = rotation.T @ (local_from_world @ second.transform)[:3, y] * (1, 1, z == 4)
        rotation = rotation @ compute_shortest_rotation(np.eye(3)[1], normalize(target))
    world.align(second)
    expected = g3.Node(orientation=before).transform[:3, :3] if z == y == 4 else rotation
    np.testing.assert_allclose(g3.Node(orientation=node.orientation).transform[:3, :3], expected, atol=1e-9)
