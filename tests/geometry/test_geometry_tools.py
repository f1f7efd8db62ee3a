"""Procedural primitives, vertex welding, normal generation and polygon triangulation."""

from collections import Counter

import numpy as np
import pytest

import grove3d as g3
from grove3d.geometry.welding import find_unique_rows

CLOSED_PRIMITIVES = {
    "box": (lambda: g3.box((1, 2, 3)), 6),
    "sphere": (lambda: g3.sphere(2, segments=200), 4 / 3 * np.pi * 8),
    "cylinder": (lambda: g3.cylinder(0.3, 1.7, segments=201), np.pi * 0.09 * 1.7),
    "cone": (lambda: g3.cone(0.3, 1.7, segments=200), np.pi * 0.09 * 1.7 / 3),
    "torus": (lambda: g3.torus(2, 0.5, segments=150, rings=151), 2 * np.pi**2 * 2 * 0.25),
}


def compute_area_vectors(positions, triangles):
    a, b, c = np.asarray(positions, float)[triangles].transpose(1, 0, 2)
    return np.cross(b - a, c - a) / 2


def normalize(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


@pytest.mark.parametrize("name", CLOSED_PRIMITIVES)
def test_primitives_are_watertight_with_analytic_volume(name):
    make, volume = CLOSED_PRIMITIVES[name]
    mesh = make()
    _, welded_indices = np.unique(mesh.positions.view(np.int32), axis=0, return_inverse=True)
    corners = welded_indices[mesh.triangles]
    edges = Counter(zip(corners.ravel().tolist(), np.roll(corners, -1, axis=1).ravel().tolist(), strict=True))
    assert all(count == 1 and edges[b, a] == 1 for (a, b), count in edges.items())
    areas = compute_area_vectors(mesh.positions, mesh.triangles)
    assert (areas * mesh.positions[mesh.triangles[:, 0]]).sum() / 3 == pytest.approx(volume, rel=1e-3)
    assert (normalize(areas)[:, None] * mesh.normals[mesh.triangles]).sum(axis=2).min() > 0.998
    planar_points = np.pad(mesh.texcoords, ((0, 0), (0, 1)))
    assert compute_area_vectors(planar_points, mesh.triangles)[:, 2].min() > 0, "a texture would be mirrored"
    assert mesh.texcoords.min() >= 0 and mesh.texcoords.max() <= 1


def test_plane_faces_z():
    mesh = g3.plane((4, 2), segments=(3, 2))
    assert len(mesh.triangles) == 12
    np.testing.assert_allclose(compute_area_vectors(mesh.positions, mesh.triangles).sum(axis=0), (0, 0, 8))
    np.testing.assert_allclose(mesh.texcoords, mesh.positions[:, :2] / (4, 2) + 0.5, atol=1e-7)


@pytest.mark.parametrize(
    "make",
    [
        lambda: g3.box((1, 2)),
        lambda: g3.sphere(-1),
        lambda: g3.sphere(segments=2.5),
        lambda: g3.cone(np.nan),
        lambda: g3.with_normals(g3.box(), 200),
        lambda: g3.with_normals(g3.Geometry(np.eye(3))),
        lambda: g3.NormalGenerator(g3.box())(np.eye(3)),
        lambda: g3.polygons(np.eye(3), [[0, 1, 2, 3]]),
        lambda: g3.polygons(np.eye(3), [[0, 1]]),
        lambda: g3.triangulate([(0, 0), (1, 1)]),
    ],
)
def test_invalid_arguments_raise(make):
    with pytest.raises(g3.InvalidValueError):
        make()


def test_unique_rows_match_numpy():
    rows = np.random.default_rng(0).integers(-3, 4, (5000, 3)) * np.where(np.arange(5000) % 2, -1.0, 1.0)[:, None]
    first_indices, inverse = find_unique_rows(rows)
    np.testing.assert_array_equal(first_indices, np.sort(np.unique(rows + 0, axis=0, return_index=True)[1]))
    np.testing.assert_array_equal(rows[first_indices][inverse], rows)


def test_crease_angle_selects_hard_or_smooth_edges():
    hard, smooth = g3.with_normals(g3.box(), 89), g3.with_normals(g3.box(), 90)
    np.testing.assert_allclose(hard.normals[hard.triangles], g3.box().normals[g3.box().triangles], atol=1e-6)
    np.testing.assert_allclose(smooth.normals, normalize(smooth.positions), atol=1e-4)
    assert len(hard.positions) == len(smooth.positions) == 24


def test_cylinder_is_smooth_across_its_seam_and_hard_at_its_rims():
    mesh = g3.cylinder()
    result = g3.with_normals(mesh)
    np.testing.assert_allclose(result.normals[result.triangles], mesh.normals[mesh.triangles], atol=1e-4)
    np.testing.assert_array_equal(result.texcoords[result.triangles], mesh.texcoords[mesh.triangles])


def test_normals_follow_the_winding_but_stay_smooth_where_it_is_inconsistent():
    mesh = g3.sphere()
    flip = np.random.default_rng(1).random(len(mesh.triangles)) < 0.5
    result = g3.with_normals(
        g3.Geometry(mesh.positions, np.where(flip[:, None], mesh.triangles[:, ::-1], mesh.triangles))
    )
    expected = result.positions[result.triangles] * np.where(flip, -1, 1)[:, None, None]
    np.testing.assert_allclose(result.normals[result.triangles], expected, atol=3e-3)


def test_back_to_back_and_degenerate_faces_get_unit_normals():
    result = g3.with_normals(g3.Geometry(np.eye(3), [(0, 1, 2), (2, 1, 0), (0, 0, 1)]), 180)
    np.testing.assert_allclose(result.normals[result.triangles[:2]].sum(axis=2), [[3**0.5] * 3, [-(3**0.5)] * 3], 1e-6)
    np.testing.assert_allclose(np.linalg.norm(result.normals, axis=1), 1, 1e-6)


def test_generator_matches_the_angle_weighted_formula():
    mesh = g3.plane(segments=6)
    displaced = mesh.positions + np.random.default_rng(2).normal(0, 0.04, mesh.positions.shape)
    corners, expected = displaced[mesh.triangles], np.zeros_like(displaced)
    cosines = (normalize(np.roll(corners, 1, axis=1) - corners) * normalize(np.roll(corners, 2, axis=1) - corners)).sum(
        axis=2
    )
    faces = normalize(compute_area_vectors(displaced, mesh.triangles))
    np.add.at(expected, mesh.triangles, np.arccos(cosines)[..., None] * faces[:, None])
    np.testing.assert_allclose(g3.NormalGenerator(mesh)(displaced), normalize(expected), atol=2e-4)


def test_generator_keeps_seams_and_hard_edges():
    mesh = g3.cylinder()
    np.testing.assert_allclose(
        g3.NormalGenerator(mesh)(mesh.positions[:, [1, 2, 0]]), mesh.normals[:, [1, 2, 0]], atol=1e-4
    )


@pytest.mark.parametrize("seed", range(5))
def test_star_polygons_are_covered_exactly_once(seed):
    rng = np.random.default_rng(seed)
    for size in range(3, 30):
        angles = (np.arange(size) + rng.uniform(0, 0.4, size)) * 2 * np.pi / size
        planar_points = np.column_stack([np.cos(angles), np.sin(angles), 0 * angles]) * rng.uniform(0.05, 1, (size, 1))
        points = planar_points @ np.linalg.qr(rng.normal(size=(3, 3)))[0]
        polygon_area_vector = np.cross(points, np.roll(points, -1, axis=0)).sum(axis=0) / 2
        triangles = g3.polygons(points + 5, [[0, 1, 2], range(size)])[1:]
        areas = compute_area_vectors(points, triangles) @ normalize(polygon_area_vector)
        assert len(areas) == size - 2 and areas.min() > -1e-12
        assert areas.sum() == pytest.approx(np.linalg.norm(polygon_area_vector))


@pytest.mark.parametrize("winding", [1, -1])
def test_triangulation_excludes_holes(winding):
    square = np.array([(0, 0), (1, 0), (1, 1), (0, 1)])
    rings = [square[::winding] * 5, square + 1, square[::-1] + 3]
    areas = (
        compute_area_vectors(np.pad(np.vstack(rings), ((0, 0), (0, 1))), g3.triangulate(rings[0], rings[1:]))[:, 2]
        * winding
    )
    assert areas.min() > 0 and areas.sum() == 23


def test_with_normals_preserves_other_attributes():
    tangents = np.tile((1.0, 0, 0, -1), (len(g3.box().positions), 1))
    result = g3.with_normals(g3.box().update(tangents=tangents, user_id=7))
    assert result.user_id == 7 and np.array_equal(result.tangents, tangents)
