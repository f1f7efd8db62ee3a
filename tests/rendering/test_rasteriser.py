"""Projection, coverage, depth and primitive rasterisation, checked against analytic results."""

import logging
import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.book_camera import BOOK_SIZE, BOOK_TABLE, BOOK_TABLE_VIEW, make_book_camera, project_with_book_formula
from support.images import (
    BLUE,
    GREEN,
    RED,
    assert_colors_close,
    compute_coverage,
    compute_mask_bounds,
    extract_rgb,
    make_noise,
    make_quad,
    make_rectangle,
    make_renderer,
    render_nodes,
)

import grove3d as g3

pytestmark = [pytest.mark.all_backends, pytest.mark.bounds_checked]

ADDITIVE = {"color": (0.2, 0.2, 0.2), "blend_factors": ("one", "one")}
"""Appearance attributes that add 51 each time a pixel is drawn, to count overdraw."""


def compute_pixel_rays(camera, size):
    """Return the world-space ray direction through each pixel centre, scaled to unit depth along the view axis."""
    x, y = np.meshgrid(np.arange(size[0]) + 0.5, np.arange(size[1]) + 0.5)
    pixel_size = 2 * math.tan(math.radians(camera.fovy) / 2) / size[1]
    view = np.dstack([(x - size[0] / 2) * pixel_size, (size[1] / 2 - y) * pixel_size, -np.ones_like(x)])
    return view @ camera.world_transform[:3, :3].T


def make_perturbed_sphere(rng, segments):
    """Return a closed, star-shaped mesh: every ray from the origin crosses it once."""
    sphere = g3.sphere(segments=segments)
    points, vertex_indices = np.unique(sphere.positions.round(5) + 0.0, axis=0, return_inverse=True)
    return g3.Geometry(points * rng.uniform(0.5, 1.5, (len(points), 1)), vertex_indices.ravel()[sphere.triangles])


def test_rendered_points_match_book_table():
    camera = make_book_camera(*BOOK_TABLE_VIEW)
    for point, (x, y) in BOOK_TABLE.items():
        dot = g3.Shape3D(g3.Geometry([point]), g3.Appearance(point_size=2))
        coverage = compute_coverage(render_nodes(dot, camera=camera, size=BOOK_SIZE))
        assert compute_mask_bounds(coverage) == (x - 1, y - 1, 2, 2)


@pytest.mark.parametrize("seed", range(5))
def test_rendered_points_match_book_formula_at_any_angle(seed):
    rng = np.random.default_rng(seed)
    view, points = (*rng.uniform(0, 360, 2), 180, (0.3, -0.2, 20), 5), rng.uniform(-1, 1, (3, 20)).T
    x, y, depth = project_with_book_formula(points, *view).T
    dots = g3.Shape3D(g3.Geometry(points), g3.Appearance(point_size=1.1))
    frame = render_nodes(dots, camera=make_book_camera(*view), size=BOOK_SIZE)
    np.testing.assert_allclose(frame.depth[y.astype(int), x.astype(int)], depth, rtol=1e-5)


def test_opencv_camera_projects_by_its_intrinsics_and_extrinsics():
    intrinsics, size = np.array([[90, 2, 30.5], [0, 80, 20], [0, 0, 1]]), (64, 48)
    rotation, shift = g3.Group().rotate(25, (1, 2, 3)).transform[:3, :3], np.array([0.1, 0.2, 5])
    point = rotation.T @ (np.linalg.solve(intrinsics, (41, 13, 1)) * 4 - shift)
    camera = g3.Camera.from_opencv(intrinsics, rotation, shift, size)
    frame = render_nodes(g3.Shape3D(g3.Geometry([point]), g3.Appearance()), camera=camera, size=size)
    assert compute_mask_bounds(compute_coverage(frame)) == (41, 13, 1, 1)
    assert frame.depth[13, 41] == pytest.approx(4)


@pytest.mark.parametrize("seed", range(6))
def test_clipping_is_watertight_inside_a_closed_box(seed, antialias):
    rng = np.random.default_rng(seed)
    enclosure = g3.Shape3D(g3.box((2, 3, 50)), g3.Appearance(cull="front"))
    camera = g3.Camera.perspective(
        rng.uniform(20, 170), translation=rng.uniform(-0.99, 0.99, 3), orientation=rng.normal(size=4)
    )
    camera.near = (None, 1e-4)[seed % 2]
    frame = render_nodes(enclosure, camera=camera, size=(150, 101), antialias=antialias)
    assert frame.color.min() == 255
    assert frame.depth.min() > 0


@pytest.mark.parametrize("seed", range(6))
def test_a_closed_mesh_covers_each_sample_once(seed, antialias):
    rng = np.random.default_rng(seed)
    sphere = g3.Shape3D(make_perturbed_sphere(rng, (8, 40, 200)[seed % 3]), g3.Appearance(cull="front", **ADDITIVE))
    camera = g3.Camera.perspective(rng.uniform(30, 150), orientation=rng.normal(size=4))
    assert np.unique(
        extract_rgb(render_nodes(sphere, camera=camera, size=(211, 130), antialias=antialias))
    ).tolist() == [51]


def test_edges_through_pixel_centres_are_drawn_once(antialias):
    grid = g3.Shape3D(g3.plane((40, 40), segments=20), g3.Appearance(**ADDITIVE), translation=(16.5, -16.5, -1))
    assert np.unique(extract_rgb(render_nodes(grid, antialias=antialias))).tolist() == [51]


def test_subpixel_triangles_cover_each_sample_once(antialias):
    orientation = g3.quaternion(17, (0, 0, 1))
    grid = g3.Shape3D(g3.plane((12, 12), segments=190), g3.Appearance(**ADDITIVE), translation=(4, -4, -1))
    frame = render_nodes(grid.update(orientation=orientation), size=(8, 8), antialias=antialias)
    assert np.unique(extract_rgb(frame)).tolist() == [51]
    np.testing.assert_allclose(frame.depth, 1, rtol=1e-5)


def test_coverage_matches_edge_functions():
    rng, size = np.random.default_rng(0), (140, 70)
    x, y = np.meshgrid(np.arange(size[0]) + 0.5, np.arange(size[1]) + 0.5)
    for extent in [3, 50, 500, 1e4, 1e7] * 4:
        vertices = rng.uniform(-extent, extent, (3, 2)) + np.array([70, 35])
        shape = g3.Shape3D(g3.Geometry([(a, -b, -1) for a, b in vertices], [0, 1, 2]), g3.Appearance(cull="none"))
        edge_distances = np.array(
            [
                ((q[0] - p[0]) * (y - p[1]) - (q[1] - p[1]) * (x - p[0])) / math.dist(p, q)
                for p, q in zip(vertices, np.roll(vertices, 1, axis=0), strict=True)
            ]
        )
        is_unambiguous = abs(edge_distances).min(axis=0) > 0.01 + extent * 2e-7
        expected = (edge_distances > 0).all(axis=0) | (edge_distances < 0).all(axis=0)
        np.testing.assert_array_equal(
            compute_coverage(render_nodes(shape, size=size))[is_unambiguous], expected[is_unambiguous]
        )


def test_antialiasing_gives_fractional_coverage():
    row = render_nodes(make_quad(box=(2.25, 0, 5.25, 32)), antialias=True).color[9, :9, 0]
    assert row.tolist() == [0, 0, 191, 255, 255, 255, 255, 128, 0]


@pytest.mark.parametrize("source", ["appearance", "vertices", "instances", "texture", "background"])
def test_unlit_colors_are_byte_exact(source, antialias):
    colors = np.column_stack([np.arange(256), np.arange(256)[::-1], np.arange(256) * 7 % 256]).astype(np.uint8)
    size, translations = (256, 1), [(x, 0, 0) for x in range(256)]
    if source == "background":
        frames = [render_nodes(size=(1, 1), background=color, antialias=antialias).color[0, 0] for color in colors]
        return np.testing.assert_array_equal(np.array(frames)[:, :3], colors)
    shapes = {
        "appearance": lambda: [make_quad(color, (x, 0, 1, 1)) for x, color in enumerate(colors)],
        "vertices": lambda: [
            g3.Shape3D(make_rectangle(x, 0, 1, 1, colors=np.tile(color, (4, 1))), g3.Appearance())
            for x, color in enumerate(colors)
        ],
        "instances": lambda: [make_quad(box=(0, 0, 1, 1)).update(instances=g3.Instances(translations, colors))],
        "texture": lambda: [make_quad(box=(0, 0, *size), texture=colors[None])],
    }[source]()
    return np.testing.assert_array_equal(extract_rgb(render_nodes(*shapes, size=size, antialias=antialias))[0], colors)


@pytest.mark.parametrize("distance", [2e-4, 1e-2, 1, 100, 3e3])
@pytest.mark.parametrize("segments", [1, 60])
def test_depth_matches_ray_plane_intersection(distance, segments, antialias):
    camera, size = g3.Camera.perspective(60, near=1e-4, far=1e4).rotate(20, (1, 1, 0)), (120, 90)
    floor = g3.Shape3D(g3.plane(distance * 40, segments=segments), g3.Appearance(), translation=(0, 0, -distance))
    normal = floor.rotate(-15, (1, 0.3, 0)).transform[:3, 2]
    expected = normal @ floor.translation / (compute_pixel_rays(camera, size) @ normal)
    depth = render_nodes(floor, camera=camera, size=size, antialias=antialias).depth
    in_range = (expected > 1.001e-4) & (expected < 0.999e4)
    np.testing.assert_allclose(depth[in_range], expected[in_range], rtol=1e-5)
    assert in_range.mean() > 0.9
    assert not depth[expected > 1.001e4].any()


def test_ground_plane_depth_is_precise_to_the_horizon():
    camera, size = g3.Camera.perspective(60, near=1e-4, far=1e4, translation=(0, 1, 0)), (64, 300)
    floor = g3.Shape3D(g3.plane(1e5), g3.Appearance()).rotate(-90, (1, 0, 0))
    expected = np.maximum(-1 / compute_pixel_rays(camera, size)[..., 1], 0)
    np.testing.assert_allclose(render_nodes(floor, camera=camera, size=size).depth, expected, rtol=1e-5)


def test_reversed_z_separates_close_surfaces_near_the_far_plane():
    planes = [
        g3.Shape3D(g3.plane(1e5), g3.Appearance(color=color), translation=(0, 0, -distance))
        for color, distance in ((GREEN, 40_000), (RED, 40_000.1))
    ]
    assert_colors_close(render_nodes(*planes, camera=g3.Camera.perspective(near=2, far=50_000)).color, GREEN, 0)


@pytest.mark.parametrize("camera", [g3.Camera.perspective, g3.Camera.orthographic])
def test_near_and_far_clip(camera, antialias):
    slope = g3.Shape3D(g3.plane(100), g3.Appearance(), translation=(0, 0, -3)).rotate(60, (0, 1, 0))
    unclipped = render_nodes(slope, camera=camera(), antialias=antialias).depth
    clipped = render_nodes(slope, camera=camera(near=2.5, far=3.5), antialias=antialias).depth
    np.testing.assert_allclose(clipped, np.where((unclipped > 2.5) & (unclipped < 3.5), unclipped, 0), rtol=1e-5)
    assert clipped.any()
    assert not render_nodes(slope, camera=camera(near=3, far=3)).depth.any()


def test_interpolation_is_perspective_correct(antialias):
    vertices = np.array([(-9, -1, -1), (9, -1, -1), (9, -1, -9), (-9, -1, -9)])
    floor = g3.Geometry(vertices, g3.quads(4), colors=(vertices * (1, 0, -1) + (9, 0, 0)) / (18, 1, 9))
    camera, size = g3.Camera.perspective(70), (64, 64)
    frame = render_nodes(g3.Shape3D(floor, g3.Appearance()), camera=camera, size=size, antialias=antialias)
    directions = compute_pixel_rays(camera, size)[40:]
    assert_colors_close(frame.color[40:], (-directions / directions[..., 1:2] * (1, 0, -1) + (9, 0, 0)) / (18, 1, 9))


def make_sphere_scene(seed=0):
    rng, sphere = np.random.default_rng(seed), g3.sphere(segments=12)
    world = g3.World(g3.DirectionalLight(), active_camera=g3.Camera(translation=(0, 0, 9)))
    texture = g3.Texture2D(make_noise(16, 16, 3))
    for index in range(60):
        material = g3.Material(diffuse=(*rng.random(3), (1, 0.5)[index % 2]))
        appearance = g3.Appearance(material=material, texture=texture)
        world.add(g3.Shape3D(sphere, appearance, translation=rng.uniform(-4, 4, 3)))
    return world


def test_mesh_packing_is_independent_of_thread_count():
    def render_arrays(threads):
        ring = g3.Shape3D(g3.torus(segments=400, rings=200), g3.Appearance(material=g3.Material()))
        return g3.render(ring, size=(96, 64), threads=threads).arrays

    np.testing.assert_equal(render_arrays(4), render_arrays(1))


def test_output_is_independent_of_thread_count(antialias):
    world = make_sphere_scene()
    first, *others = (
        make_renderer((300, 200), threads=count, antialias=antialias).render(world) for count in (1, 2, 7)
    )
    for other in others:
        np.testing.assert_array_equal(other.color, first.color)
        np.testing.assert_array_equal(other.depth, first.depth)


def test_outputs_do_not_depend_on_each_other(antialias):
    world, shared_renderer = make_sphere_scene(), make_renderer((100, 70), antialias=antialias)
    both = shared_renderer.render(world)
    np.testing.assert_array_equal(shared_renderer.render(world, outputs="color").color, both.color)
    np.testing.assert_array_equal(shared_renderer.render(world, outputs="depth").depth, both.depth)


def test_several_threads_may_share_a_renderer_and_a_scene():
    world, shared_renderer = make_sphere_scene(), make_renderer((130, 70))
    cameras = [g3.Camera(translation=(x, 0, 9)) for x in range(8)]
    with ThreadPoolExecutor(4) as pool:
        frames = list(pool.map(lambda camera: shared_renderer.render(world, camera), cameras * 3))
    for frame, camera in zip(frames, cameras * 3, strict=True):
        np.testing.assert_array_equal(frame.color, shared_renderer.render(world, camera).color)


def test_adding_lights_does_not_recompile_shaders(caplog, monkeypatch):
    from grove3d.jit import codegen

    world = make_sphere_scene().add(g3.AmbientLight(intensity=0.1))
    before = make_renderer().render(world)
    world.add(*(light_class(intensity=0.01) for light_class in [g3.PointLight, g3.SpotLight, g3.DirectionalLight] * 66))
    monkeypatch.setattr(
        codegen, "load_function", lambda name, *_: pytest.fail(f"{name} was compiled or read from the cache")
    )
    with caplog.at_level(logging.INFO, "grove3d.compile"):
        assert extract_rgb(make_renderer().render(world)).sum() > extract_rgb(before).sum()
    assert not caplog.records


@pytest.mark.parametrize("size", [(1, 1), (3, 5), (63, 65), (129, 2), (16384, 1), (1, 16384)])
def test_any_frame_size(size, antialias):
    frame = render_nodes(make_quad(BLUE, (0, 0, *size), 2), size=size, antialias=antialias)
    assert frame.color.shape == (size[1], size[0], 4)
    assert_colors_close(frame.color, (*BLUE, 1), 0)
    np.testing.assert_allclose(frame.depth, 2, rtol=1e-6)


@pytest.mark.parametrize("cull", ["none", "back", "front"])
@pytest.mark.parametrize("winding", ["ccw", "cw"])
@pytest.mark.parametrize("mode", ["fill", "line", "point"])
def test_culling_and_winding(cull, winding, mode):
    for is_rotated, is_mirrored, mirror_flips_faces in np.ndindex(2, 2, 2):
        appearance = g3.Appearance(cull=cull, winding=winding, polygon_mode=mode, mirror_flips_faces=mirror_flips_faces)
        shape = g3.Shape3D(g3.plane(), appearance, translation=(0, 0, -3), scale=(1 - 2 * is_mirrored, 1, 1))
        is_front_facing = (is_rotated + (winding == "cw") + (is_mirrored and mirror_flips_faces)) % 2 == 0
        is_visible = compute_coverage(render_nodes(shape.rotate(180 * is_rotated, (0, 1, 0)), camera=g3.Camera())).any()
        assert is_visible == (cull == "none" or is_front_facing == (cull == "back"))


def test_depth_ties_resolve_to_last_submitted_primitive(antialias):
    assert_colors_close(render_nodes(make_quad(RED), make_quad(GREEN), antialias=antialias).color, GREEN, 0)
    square = make_rectangle()
    stack = g3.Geometry(square.positions, np.tile(square.triangles, (200, 1)), face_colors=[RED] * 398 + [BLUE] * 2)
    assert_colors_close(render_nodes(g3.Shape3D(stack, g3.Appearance()), antialias=antialias).color, BLUE, 0)


@pytest.mark.parametrize("size", [1, 2, 5, 20])
def test_points_are_squares_of_their_size(size, antialias):
    center = 16 + size % 2 / 2
    point = g3.Shape3D(g3.Geometry([(center, -center, -3)]), g3.Appearance(point_size=size))
    frame = render_nodes(point, antialias=antialias)
    assert compute_mask_bounds(compute_coverage(frame)) == (16 - size // 2, 16 - size // 2, size, size)
    assert extract_rgb(frame).sum() == size * size * 3 * 255
    np.testing.assert_allclose(frame.depth[compute_coverage(frame)], 3)


def test_round_points_are_discs(antialias):
    point = g3.Shape3D(g3.Geometry([(16, -16, -3)]), g3.Appearance(point_size=24, round_points=True))
    assert extract_rgb(render_nodes(point, antialias=antialias))[..., 0].sum() / 255 == pytest.approx(
        math.pi * 144, rel=0.02
    )


def test_point_is_visible_with_its_center_outside_the_frame():
    point = g3.Shape3D(g3.Geometry([(-2, -16, -3)]), g3.Appearance(point_size=10))
    assert compute_mask_bounds(compute_coverage(render_nodes(point))) == (0, 11, 3, 10)


def make_line_strip(*points, **appearance):
    geometry = g3.Geometry([(x, -y, -1) for x, y in points], lines=g3.line_strips(len(points)))
    return g3.Shape3D(geometry, g3.Appearance(**appearance))


@pytest.mark.parametrize("width", [1, 2, 5])
def test_lines_have_their_width_in_pixels(width):
    assert (
        compute_coverage(render_nodes(make_line_strip((-9, 8.2), (50, 25), line_width=width))).sum(axis=0) == width
    ).all()
    assert (
        compute_coverage(render_nodes(make_line_strip((8.2, -9), (25, 50), line_width=width))).sum(axis=1) == width
    ).all()
    smooth = render_nodes(make_line_strip((4, 4), (28, 22), line_width=width), antialias=True)
    assert extract_rgb(smooth)[..., 0].sum() / 255 == pytest.approx(30 * width, rel=0.05)


@pytest.mark.parametrize("scale", [1, 2])
def test_dashes_follow_their_pattern(scale, antialias):
    dashed = make_line_strip((0, 3.5), (9, 3.5), (32, 3.5), line_pattern=0x0F33, line_pattern_scale=scale)
    assert compute_coverage(render_nodes(dashed, antialias=antialias))[3].tolist() == [
        0x0F33 >> x // scale % 16 & 1 for x in range(32)
    ]


def test_a_line_from_behind_the_camera_is_clipped_and_keeps_its_depth():
    long_line = g3.Shape3D(g3.Geometry([(0, -1, 5), (0, -1, -500)], lines=[0, 1]), g3.Appearance())
    camera, size = g3.Camera.perspective(90), (33, 32)
    frame = render_nodes(long_line, camera=camera, size=size)
    assert compute_mask_bounds(compute_coverage(frame)) == (16, 16, 1, 16)
    np.testing.assert_allclose(frame.depth[16:, 16], -1 / compute_pixel_rays(camera, size)[16:, 16, 1], rtol=1e-4)


def test_flat_shading_uses_last_vertex_as_provoking_vertex():
    square = make_rectangle(colors=[(1, 1, 1), RED, GREEN, BLUE])
    for triangles, expected in (
        (g3.triangle_fans([0, 1, 2, 3]), (GREEN, BLUE)),
        (g3.triangle_strips([1, 2, 0, 3]), ((1, 1, 1), BLUE)),
        (g3.quads(4), (BLUE, BLUE)),
    ):
        frame = render_nodes(g3.Shape3D(square.update(triangles=triangles), g3.Appearance(shading="flat")))
        assert_colors_close([frame.color[28, 30], frame.color[1, 3]], expected, 0)


def test_submeshes_share_vertices_and_keep_their_appearances(antialias):
    parts = [
        g3.Submesh([0, 1, 2], g3.Appearance(color=RED)),
        g3.Submesh([0, 2, 3], None),
        g3.Submesh(points=[3], appearance=g3.Appearance(color=BLUE, point_size=4)),
    ]
    frame = render_nodes(g3.Shape3D(make_rectangle(), submeshes=parts), antialias=antialias)
    assert_colors_close([frame.color[30, 30], frame.color[8, 8], frame.color[0, 0]], [RED, (0, 0, 0), BLUE], 0)


@pytest.mark.parametrize("width", [1, 3])
def test_wireframe_does_not_z_fight_with_its_surface(width, antialias):
    rng = np.random.default_rng(0)
    for _ in range(8):
        plane = g3.plane(2, segments=5)
        wires = g3.Shape3D(plane, g3.Appearance(color=GREEN, polygon_mode="line", line_width=width, cull="none"))
        both = g3.Group(wires, g3.Shape3D(plane, g3.Appearance(color=RED, cull="none")))
        both.update(translation=(0, 0, -rng.uniform(0.5, 4)), orientation=rng.normal(size=4))
        combined, wireframe_only = (
            render_nodes(n, camera=g3.Camera(), size=(90, 90), antialias=antialias) for n in (both, wires)
        )
        np.testing.assert_array_equal(combined.color[..., 1], wireframe_only.color[..., 1])


def test_instances_match_separate_shapes(antialias):
    rng, cube, lights = np.random.default_rng(0), g3.box(), [g3.DirectionalLight()]
    groups = [
        g3.Group(translation=rng.uniform(-2, 2, 3), orientation=rng.normal(size=4), scale=rng.uniform(-1, 1, 3))
        for _ in range(30)
    ]
    matrices, colors = [group.transform for group in groups], rng.random((30, 4))
    separate = g3.Group()
    for matrix, color in zip(matrices, colors, strict=True):
        separate.add(g3.Shape3D(cube, g3.Appearance(color=color, material=g3.Material()), matrix=matrix))
    expected, actual = (
        make_renderer((80, 80), antialias=antialias).render(scene, g3.Camera(translation=(0, 0, 6)), lights=lights)
        for scene in (separate, g3.Shape3D(cube, instances=g3.Instances(matrices, colors)))
    )
    np.testing.assert_array_equal(expected.color, actual.color)
