"""Bounding spheres, boxes and polytopes, checked against analytic values and against each other."""

import math

import numpy as np
import pytest

import grove3d as g3

OCTANT = g3.BoundingPolytope([(2, 0, 0, 0), (0, 1, 0, 0), (0, 0, 1, 0)])


def test_distances():
    assert g3.BoundingSphere((1, 0, 0), 2).distance((4, 4, 0)) == 3
    assert g3.BoundingBox().distance((4, 5, 0)) == 5
    assert [OCTANT.distance(point) for point in [(3, -4, 0), (3, 4, -1), (3, 4, 12)]] == pytest.approx([3, 5, 13])
    assert OCTANT.contains((0, -1, -1)) and not OCTANT.contains((1e-6, -1, -1))
    assert g3.BoundingPolytope([]).contains((1, 2, 3))
    assert g3.BoundingPolytope([(1, 0, 0, 1), (-1, 0, 0, 1)]).distance((0, 0, 0)) == math.inf


@pytest.mark.parametrize("seed", range(30))
def test_rotated_box_polytopes_match_boxes(seed):
    rng = np.random.default_rng(seed)
    first, second = (g3.BoundingBox(*np.sort(rng.uniform(-3, 3, (2, 3)), axis=0)) for _ in range(2))
    matrix = g3.Node(orientation=rng.normal(size=4), translation=rng.normal(size=3) * 100).transform
    first_polytope, second_polytope = (g3.BoundingPolytope(box.planes).transformed(matrix) for box in (first, second))
    for point in rng.uniform(-4, 4, (5, 3)):
        assert first_polytope.distance((matrix @ (*point, 1))[:3]) == pytest.approx(first.distance(point), abs=1e-9)
    overlap = (np.maximum(first.low, second.low) <= np.minimum(first.high, second.high)).all()
    assert first_polytope.intersects(second_polytope) == first.intersects(second) == overlap


def test_sphere_near_a_corner_intersects_only_within_its_radius():
    for radius, expected in (4.9, False), (5.1, True):
        sphere = g3.BoundingSphere((3, 4, 0), radius)
        assert sphere.intersects(OCTANT) == OCTANT.intersects(sphere) == expected
        assert OCTANT.is_within_distance(np.eye(4), np.array([3, 4, 0]), radius) == expected
        assert sphere.intersects(g3.BoundingSphere(radius=0)) == expected


def test_transforming_and_combining():
    matrix = g3.Node(translation=(1, 0, 0), scale=(2, 3, 1)).rotate(90, (0, 0, 1)).transform
    sphere, box = g3.BoundingSphere((1, 0, 0)).transformed(matrix), g3.BoundingBox().transformed(matrix)
    assert (*sphere.center, sphere.radius) == pytest.approx((1, 2, 0, 3))
    assert (*box.low, *box.high) == pytest.approx((-2, -2, -1, 4, 2, 1))
    unit = g3.BoundingSphere()
    assert unit.combined(g3.BoundingSphere((5, 0, 0), 2)) == g3.BoundingSphere((3, 0, 0), 4)
    assert g3.BoundingSphere((0.5, 0, 0), 0.1).combined(unit) == unit
    assert g3.BoundingBox().combined(g3.BoundingBox((0, 0, 0), (2, 0, 0))) == g3.BoundingBox((-1, -1, -1), (2, 1, 1))


@pytest.mark.parametrize(
    "invalid_call",
    [
        lambda: g3.BoundingSphere((0, 0)),
        lambda: g3.BoundingSphere(radius="1"),
        lambda: g3.BoundingSphere(radius=math.nan),
        lambda: g3.BoundingBox((2, 0, 0)),
        lambda: g3.BoundingBox(None),
        lambda: g3.BoundingPolytope([(0, 0, 0, 1)]),
        lambda: g3.BoundingPolytope(3),
        lambda: OCTANT.intersects((0, 0, 0)),
        lambda: OCTANT.transformed(np.diag([0, 1, 1, 1])),
    ],
)
def test_invalid_arguments_raise(invalid_call):
    with pytest.raises(g3.InvalidValueError):
        invalid_call()
