"""Alpha's phases and ramps."""

import numpy as np
import pytest

import grove3d as g3


def sample_values(alpha, *times):
    return pytest.approx([alpha.value(time) for time in times], abs=1e-12)


def test_values_match_java_3d():
    alpha = g3.Alpha(1, trigger_time=0.1, phase_delay=0.05, increasing_ramp=0.25)
    assert sample_values(alpha, 0.1, 0.275, 0.4, 0.65, 1.025) == [0, 1 / 24, 1 / 6, 1 / 2, 23 / 24]


def test_default_alpha_loops_with_a_period_of_one_second():
    assert sample_values(g3.Alpha(), -1, 0, 0.25, 1, 1000.75) == [0, 0, 0.25, 0, 0.75]
    assert not g3.Alpha().finished(1e9)


@pytest.mark.parametrize(
    ("mode", "expected", "end"),
    [
        ("increasing", [0, 0.5, 1, 0.5, 1, 1, 1, 1], 7),
        ("decreasing", [1, 0.75, 0.375, 0, 0, 0.75, 0, 0], 13),
        ("both", [0, 0.5, 1, 0.75, 0.5, 0, 0.5, 0], 19),
    ],
)
def test_mode_selects_phases(mode, expected, end):
    alpha = g3.Alpha(2, at_one=1, decreasing=4, at_zero=2, mode=mode, loop_count=2, start_time=1)
    assert sample_values(alpha, 0, 2, 3.5, 5, 6, 8, 11, 99) == expected
    assert (alpha.finished(end - 0.01), alpha.finished(end)) == (False, True)


def test_mode_is_inferred_from_durations():
    assert sample_values(g3.Alpha(1, decreasing=1), 0.25, 1.25) == [0.25, 0.75]
    assert sample_values(g3.Alpha(0, decreasing=1), -1, 0.25) == [1, 0.75]
    assert sample_values(g3.Alpha(0), -1, 1) == [0, 1]


@pytest.mark.parametrize("ramp", [0.2, 1, 5])
def test_ramp_accelerates_uniformly_up_to_half_the_duration(ramp):
    times = np.linspace(0, 2, 201)
    speed = np.minimum(np.minimum(times, 2 - times), min(ramp, 1))
    distance = np.append(0, np.cumsum(speed[1:] + speed[:-1]))
    alpha = g3.Alpha(2, increasing_ramp=ramp, decreasing=2, decreasing_ramp=ramp)
    assert sample_values(alpha, *times) == list(distance / distance[-1])
    assert sample_values(alpha, *times + 2) == list(1 - distance / distance[-1])


def test_pause_and_resume():
    alpha = g3.Alpha(4, loop_count=1).pause(1).pause(2)
    assert sample_values(alpha, 1, 50) == [0.25, 0.25] and not alpha.finished(50)
    assert sample_values(alpha.resume(10).resume(11), 10, 12) == [0.25, 0.75]
