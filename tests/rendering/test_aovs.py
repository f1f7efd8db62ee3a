"""Depth, id and surface AOVs, checked against ray casting in NumPy."""

import numpy as np
import pytest
from support.images import (
    BLACK,
    SIZE,
    make_noise,
    make_pixel_camera,
    make_quad,
    make_rectangle,
    make_renderer,
    render_nodes,
)

import grove3d as g3

pytestmark = pytest.mark.all_backends

FRAME_SIZE = (83, 70)
ALL_OUTPUTS = g3.Renderer().properties()["outputs"]


def make_camera(*position):
    return g3.Camera.perspective(40, translation=position).look_at((0, 0, 0))


def normalize(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def make_triangle_soup(seed, count=150):
    """Return intersecting triangles in random order, enough for several meshlets."""
    rng = np.random.default_rng(seed)
    positions = (rng.uniform(-1, 1, (count, 1, 3)) + rng.normal(0, 0.3, (count, 3, 3))).reshape(-1, 3)
    triangles = rng.permuted(rng.permutation(np.arange(3 * count).reshape(-1, 3)), axis=1)
    normals = np.repeat(rng.normal(size=(count, 3)), 3, axis=0) + rng.normal(0, 0.1, positions.shape)
    return g3.Geometry(positions, triangles, normals=normalize(normals), texcoords=rng.random((3 * count, 2)))


def cast_reference_rays(triangle_vertices, camera, size):
    """Return, per pixel centre, the index of the nearest of the (N, 3, 3) triangles or -1, its depth and
    barycentrics.
    """
    x, y = np.meshgrid(np.arange(size[0]), np.arange(size[1]))
    rays = camera.unproject(np.dstack([x, y, np.ones_like(x)]), size) - camera.translation
    weights = np.einsum(
        "tij,yxj->yxti", np.linalg.inv((triangle_vertices - camera.translation).transpose(0, 2, 1)), rays
    )
    depths = np.where((weights >= 0).all(axis=3), 1 / weights.sum(axis=3), np.inf)
    nearest, hit = depths.argmin(axis=2), np.isfinite(depths).any(axis=2)
    depth = np.where(hit, depths.min(axis=2), 0)
    return np.where(hit, nearest, -1), depth, weights[y, x, nearest] * depth[..., None]


@pytest.mark.parametrize("seed", range(2))
def test_every_output_matches_ray_casting(seed, antialias):
    mesh, camera = make_triangle_soup(seed), make_camera(1, 2, 4)
    shape = g3.Shape3D(mesh, g3.Appearance(cull="none"), scale=(1.3, 0.7, 1), user_id=77).rotate(40, (1, 1, 0))
    frame = render_nodes(shape, camera=camera, size=FRAME_SIZE, outputs=ALL_OUTPUTS, antialias=antialias)
    linear = shape.transform[:3, :3]
    triangle_vertices = (mesh.positions @ linear.T)[mesh.triangles]
    face, depth, weights = cast_reference_rays(triangle_vertices, camera, FRAME_SIZE)
    ids_match = frame.triangle_id == face
    assert ids_match.mean() > 0.995  # snapped vertices move edges by a fraction of a pixel
    hit = ids_match & (face >= 0)

    def interpolate(values):
        return np.einsum("pc,pcx->px", weights[hit], values[face[hit]])

    normals = normalize(interpolate(normalize(mesh.normals[mesh.triangles] @ np.linalg.inv(linear))))
    # back faces have flipped normals
    normals *= -np.sign(np.linalg.det(triangle_vertices - camera.translation))[face[hit], None]
    np.testing.assert_allclose(frame.depth[hit], depth[hit], rtol=1e-4)
    np.testing.assert_allclose(frame.barycentrics[hit], weights[hit], atol=1e-3)
    np.testing.assert_allclose(frame.position[hit], interpolate(triangle_vertices), atol=5e-4)
    np.testing.assert_allclose(frame.texcoords[hit], interpolate(mesh.texcoords[mesh.triangles]), atol=1e-3)
    np.testing.assert_allclose(frame.normal[hit], normals, atol=1e-3)
    assert set(frame.user_id[hit]) == {77} and set(frame.node_id[hit]) == set(frame.instance_id[hit]) == {0}
    for name in set(ALL_OUTPUTS) - {"color", "linear_color"}:
        clear_value = -1 if name.endswith("_id") and name != "user_id" else 0
        assert (frame.arrays[name][frame.depth == 0] == clear_value).all(), name


def test_orthographic_depth_at_unit_distance_is_exactly_one(antialias):
    quad = g3.Shape3D(g3.plane(), translation=(0, 0, -1))
    assert set(render_nodes(quad, camera=g3.Camera.orthographic(), antialias=antialias).depth.ravel()) == {0, 1}


def test_ids_are_not_blended_by_antialiasing():
    first, second = (g3.Shape3D(g3.box((2, 0.6, 0.6)), user_id=user_id) for user_id in (10, 200))
    world = g3.World(first, g3.Group(), g3.Group(second.rotate(70, (0, 1, 1))))
    frame = render_nodes(
        world, camera=make_camera(1, 2, 4), size=FRAME_SIZE, outputs=("color", "node_id", "user_id"), antialias=True
    )
    assert set(frame.node_id.ravel()) == {-1, 1, 4} and set(frame.user_id.ravel()) == {0, 10, 200}
    assert frame.nodes == {1: first, 4: second}


def test_an_output_depends_on_neither_the_others_nor_antialiasing():
    shape, camera = g3.Shape3D(make_triangle_soup(3)), make_camera(0, 1, 4)
    combined = render_nodes(shape, camera=camera, size=FRAME_SIZE, outputs=ALL_OUTPUTS, antialias=True)
    for name in ALL_OUTPUTS:
        single = render_nodes(shape, camera=camera, size=FRAME_SIZE, outputs=(name,), antialias=name == "color")
        assert list(single.arrays) == [name]
        np.testing.assert_array_equal(single.arrays[name], combined.arrays[name], name)


def test_instance_and_submesh_ids():
    instanced = g3.Shape3D(make_rectangle(0, 0, 4, 8), instances=g3.Instances([(8 * n, 0, 0) for n in (2, 0, 3, 1)]))
    submeshes = [g3.Submesh(triangles=[indices], appearance=g3.Appearance()) for indices in ((0, 1, 2), (0, 2, 3))]
    split = g3.Shape3D(make_rectangle(0, 16, 16, 16), submeshes=submeshes)
    frame = render_nodes(instanced, split, outputs=("instance_id", "submesh_id", "triangle_id"))
    assert frame.instance_id[2, 1::4].tolist() == [1, -1, 3, -1, 0, -1, 2, -1]
    assert (frame.submesh_id[30, 14], frame.submesh_id[17, 1], frame.triangle_id[17, 1]) == (0, 1, 0)


@pytest.mark.parametrize(("threshold", "depth"), [(0, 1), (0.5, 2)])
def test_ids_and_depth_ignore_fragments_below_alpha_threshold(threshold, depth, antialias):
    nodes = make_quad((1, 0, 0, 0.3)), make_quad(distance=2)
    frame = render_nodes(*nodes, outputs=("color", "depth", "node_id"), alpha_threshold=threshold, antialias=antialias)
    assert (frame.depth == depth).all() and (frame.node_id == depth).all()


def test_normal_output_falls_back_to_face_normal():
    frame = render_nodes(g3.Shape3D(make_rectangle()).rotate(20, (0, 1, 0)), outputs=("normal",))
    np.testing.assert_allclose(frame.normal[16, 16], (np.sin(np.pi / 9), 0, np.cos(np.pi / 9)), atol=1e-5)


def test_position_output_is_precise_at_large_coordinates():
    origin = np.array([4e6, 6e6, 100])
    frame = render_nodes(
        g3.Shape3D(g3.plane((9, 9)), translation=origin),
        camera=g3.Camera.orthographic(2, translation=np.add(origin, (0, 0, 1))),
        outputs=("position",),
    )
    np.testing.assert_allclose(frame.position[0, 0] - origin, (-31 / 32, 31 / 32, 0), atol=1e-6)


def test_a_later_frame_never_overwrites_an_array():
    shared_renderer, shape = make_renderer(), g3.Shape3D(make_triangle_soup(0))
    first = shared_renderer.render(shape, make_camera(0, 0, 4), outputs=ALL_OUTPUTS).arrays
    copies = {name: array.copy() for name, array in first.items()}
    for _ in range(3):
        shared_renderer.render(shape, make_camera(4, 0, 0), outputs=ALL_OUTPUTS)
    for name, array in first.items():
        np.testing.assert_array_equal(array, copies[name])


@pytest.mark.parametrize(("threads", "count"), [(1, 3), (4, 9), (8, 2)])
def test_render_views_matches_individual_renders(threads, count, antialias):
    world = g3.World(
        g3.Shape3D(make_triangle_soup(1)), g3.Shape3D(g3.sphere(0.7), g3.Appearance(material=g3.Material()))
    )
    cameras = [make_camera(4 * np.sin(n), 1, 4 * np.cos(n)) for n in range(count)]
    shared_renderer = make_renderer(FRAME_SIZE, threads=threads, antialias=antialias)
    background_image = make_noise(*FRAME_SIZE[::-1], 3)
    views = shared_renderer.render_views(
        world, cameras, outputs=ALL_OUTPUTS, background=background_image, lights=g3.studio_lights
    )
    assert views.color.shape == (count, 70, 83, 4) and set(views.nodes) == {1, 2}
    for view, camera in zip(views, cameras, strict=True):
        single = shared_renderer.render(
            world, camera, outputs=ALL_OUTPUTS, background=background_image, lights=g3.studio_lights(camera)
        )
        for name, array in single.arrays.items():
            np.testing.assert_array_equal(view.arrays[name], array, name)


def test_render_views_with_no_cameras_or_a_singular_camera():
    assert make_renderer().render_views(make_quad(), []).depth.shape == (0, *SIZE)
    with pytest.raises(g3.InvalidValueError, match="cannot be inverted"):
        make_renderer(threads=3).render_views(
            make_quad(), [make_pixel_camera()] * 9 + [make_pixel_camera(scale=0)], background=BLACK
        )


def test_npz_holds_every_output(tmp_path):
    frame = render_nodes(g3.Shape3D(make_triangle_soup(0)), camera=make_camera(0, 0, 4), outputs=ALL_OUTPUTS)
    frame.save(tmp_path / "truth.NPZ")
    with np.load(tmp_path / "truth.NPZ") as stored:
        assert list(stored) == list(ALL_OUTPUTS)
        for name in ALL_OUTPUTS:
            np.testing.assert_array_equal(stored[name], frame.arrays[name], strict=True)
