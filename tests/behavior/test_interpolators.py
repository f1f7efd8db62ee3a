"""Interpolators, checked against analytic values."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import grove3d as g3

Y, Z = (0, 1, 0), (0, 0, 1)


def run_interpolator(time, interpolator_type, target, **attributes):
    g3.Scheduler(g3.Group(interpolator_type(g3.Alpha(loop_count=1), target, **attributes))).step(time)
    return target


def test_position_rotation_and_scale_share_a_node():
    node = g3.Group()
    run_interpolator(0.25, g3.PositionInterpolator, node, start=(1, 0, 0), end=(5, 8, 0))
    run_interpolator(0.25, g3.RotationInterpolator, node)
    run_interpolator(0.5, g3.ScaleInterpolator, node, start=1, end=(3, 5, 7))
    assert_allclose(node.transform @ (1, 1, 0, 1), (2, 5, -2, 1), atol=1e-14)


@pytest.mark.parametrize(("start", "end"), [(0, 360), (30, -2000), (10, 10)])
def test_rotation_interpolates_the_angle_linearly(start, end):
    for fraction in np.linspace(0, 1, 23):
        node = run_interpolator(fraction, g3.RotationInterpolator, g3.Group(), start=start, end=end, axis=(1, 2, 3))
        assert_allclose(node.orientation, g3.quaternion(start + fraction * (end - start), (1, 2, 3)), atol=1e-13)


def test_color_follows_color_target_and_preserves_alpha():
    material = run_interpolator(0.25, g3.ColorInterpolator, g3.Material(diffuse=(1, 1, 1, 0.5)), end=(1, 0, 0))
    assert (material.diffuse, material.ambient) == ((0.25, 0, 0, 0.5), (0.25, 0, 0, 1))
    material = run_interpolator(0.5, g3.ColorInterpolator, g3.Material(color_target="emissive"))
    assert (material.emissive, material.diffuse) == ((0.5, 0.5, 0.5, 1), (0.8, 0.8, 0.8, 1))
    assert run_interpolator(1, g3.ColorInterpolator, g3.Material(), attribute="specular").specular == (1, 1, 1, 1)
    assert run_interpolator(0.5, g3.ColorInterpolator, g3.PointLight()).color == (0.5, 0.5, 0.5, 1)
    assert run_interpolator(0.25, g3.ColorInterpolator, g3.PhysicalMaterial()).base_color == (0.25, 0.25, 0.25, 1)


def test_transparency():
    assert run_interpolator(0.25, g3.TransparencyInterpolator, g3.PhysicalMaterial()).base_color == (
        0.6,
        0.6,
        0.6,
        0.75,
    )
    assert run_interpolator(0.25, g3.TransparencyInterpolator, g3.Appearance(color=(1, 0, 0))).color == (1, 0, 0, 0.75)
    assert run_interpolator(0.5, g3.TransparencyInterpolator, g3.Group(), start=0.5).alpha_factor == 0.25


def test_paths():
    orientations = [g3.quaternion(angle, Z) for angle in (0, 40, 120)]
    path = {"positions": [(0, 0, 0), (4, 0, 0), (4, 8, 0)], "orientations": orientations, "scales": [1, 2, 6]}
    node = run_interpolator(0.4, g3.PathInterpolator, g3.Group(), knots=[0, 0.2, 1], **path)
    assert_allclose([*node.translation, *node.scale, *node.orientation], [4, 2, 0, 3, 3, 3, *g3.quaternion(60, Z)])
    assert_allclose(run_interpolator(0.25, g3.PathInterpolator, node, **path).translation, (2, 0, 0))
    assert_allclose(run_interpolator(5 / 6, g3.PathInterpolator, node, closed=True, **path).translation, (2, 4, 0))


@pytest.mark.parametrize("seed", range(4))
def test_spline_paths_follow_kochanek_and_bartels(seed):
    random = np.random.default_rng(seed)
    p, (t, c, b) = random.normal(size=(4, 3)), random.uniform(-1, 1, (3, 4))
    knots, s = np.array([0, 0.1, 0.7, 1]), random.random()
    n = np.diff(knots)
    outgoing_tangent = (1 + c[1]) * (1 + b[1]) * (p[1] - p[0]) + (1 - c[1]) * (1 - b[1]) * (p[2] - p[1])
    outgoing_tangent *= (1 - t[1]) / 2 * 2 * n[1] / (n[0] + n[1])
    incoming_tangent = (1 - c[2]) * (1 + b[2]) * (p[2] - p[1]) + (1 + c[2]) * (1 - b[2]) * (p[3] - p[2])
    incoming_tangent *= (1 - t[2]) / 2 * 2 * n[1] / (n[1] + n[2])
    basis = [2 * s**3 - 3 * s**2 + 1, 3 * s**2 - 2 * s**3, s**3 - 2 * s**2 + s, s**3 - s**2]
    path = {"positions": p, "knots": knots, "tension": t, "continuity": c, "bias": b}
    node = run_interpolator(0.1 + 0.6 * s, g3.SplinePathInterpolator, g3.Group(), **path)
    assert_allclose(node.translation, basis @ np.array([p[1], p[2], outgoing_tangent, incoming_tangent]))


def test_closed_spline_rotates_at_constant_speed():
    orientations = [g3.quaternion(angle, Y) for angle in (0, 120, 240)]
    for time in (0.1, 0.5, 0.9):
        node = run_interpolator(time, g3.SplinePathInterpolator, g3.Group(), orientations=orientations, closed=True)
        assert_allclose(node.orientation, g3.quaternion(360 * time, Y), atol=1e-14)


def test_finished_interpolator_is_idle_until_modified():
    node = g3.Group()
    interpolator = g3.PositionInterpolator(g3.Alpha(loop_count=1), node)
    scheduler = g3.Scheduler(g3.Group(interpolator))
    assert scheduler.step(0.5).next_due == 0.5
    assert scheduler.step(2).next_due == float("inf") and node.translation[0] == 1
    node.translation = (9, 9, 9)
    assert scheduler.step(3) and node.translation[0] == 9
    interpolator.end, interpolator.alpha.start_time = (4, 0, 0), 3.5
    assert scheduler.next_due == 3
    assert scheduler.step(4) and node.translation[0] == 2


@pytest.mark.parametrize(
    ("interpolator_type", "target", "attributes"),
    [
        (g3.PositionInterpolator, g3.Material(), {}),
        (g3.ColorInterpolator, g3.Group(), {}),
        (g3.PathInterpolator, g3.Group(), {}),
        (g3.PathInterpolator, g3.Group(), {"scales": [1, 2], "knots": [0, 0.5, 1]}),
        (g3.PathInterpolator, g3.Group(), {"scales": [1, 2], "knots": [0, 2]}),
        (g3.SplinePathInterpolator, g3.Group(), {"scales": [1, 2, 3], "bias": [0, 1]}),
    ],
)
def test_constructor_rejects_invalid_target_or_path(interpolator_type, target, attributes):
    with pytest.raises(g3.InvalidValueError):
        interpolator_type(1, target, **attributes)


def test_switch_value():
    switch = g3.Switch(*[g3.Group() for _ in range(5)])
    assert [run_interpolator(t, g3.SwitchValueInterpolator, switch).which for t in (0, 0.125, 0.13, 0.5, 1)] == [
        0,
        0,
        1,
        2,
        4,
    ]
    assert run_interpolator(0.9, g3.SwitchValueInterpolator, switch, start=3, end=1).which == 1


def test_copies_animate_their_copied_targets():
    spinner = g3.Group()
    spinner.add(g3.PositionInterpolator(2, spinner))
    g3.Scheduler(spinner).step(0.5)
    for copy in (spinner.duplicate(), pickle.loads(pickle.dumps(spinner))):
        g3.Scheduler(copy).step(1)
        assert (copy.translation[0], spinner.translation[0]) == (0.5, 0.25)


def test_a_compiled_target_needs_the_capability():
    node = g3.Group()
    with pytest.raises(g3.CapabilityError, match="ALLOW_TRANSFORM_WRITE"):
        g3.Scheduler(g3.Group(node, g3.RotationInterpolator(1, node)).compile()).step(0)
