"""KeyframeSequence against scalar reference implementations of the M3G and glTF interpolation formulas."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import grove3d as g3
from grove3d.spatial.transforms import multiply_quaternions

Keys = g3.KeyframeSequence
Z = (0, 0, 1)


def sample_scalars(sequence, *times):
    return sequence.sample(times)[:, 0].tolist()


def compute_slerp(s, a, b):
    angle = math.acos(np.clip(a @ b, -1, 1))
    return a if angle < 1e-7 else (math.sin((1 - s) * angle) * a + math.sin(s * angle) * b) / math.sin(angle)


def compute_relative_log(a, b):
    rotation = multiply_quaternions(a * (-1, -1, -1, 1), b)
    return rotation[:3] / np.linalg.norm(rotation[:3]) * math.acos(rotation[3])


def multiply_by_exp(q, vector):
    return multiply_quaternions(q, g3.quaternion(2 * math.degrees(np.linalg.norm(vector)), vector))


def evaluate_m3g_reference(times, values, interpolation, duration, t):
    """Return the value at `t` by the M3G specification's formulas. A non-zero `duration` makes the sequence loop."""
    key_count = len(times)

    def get_key_time(i):
        return times[i % key_count] + i // key_count * (duration or 0)

    def get_key_value(i):
        return values[i % key_count]

    def compute_tangents(i, difference):
        if not duration and i in (0, key_count - 1):
            return np.zeros((2, 3 if interpolation == "squad" else values.shape[1]))
        slope = difference(i - 1) + difference(i)
        return np.outer([get_key_time(i + 1) - get_key_time(i), get_key_time(i) - get_key_time(i - 1)], slope) / (
            get_key_time(i + 1) - get_key_time(i - 1)
        )

    if duration:
        t %= duration
    elif not times[0] <= t < times[-1]:
        return values[0 if t < times[0] else -1]
    i = max(i for i in range(-1, key_count) if get_key_time(i) <= t and (duration or i >= 0))
    s, a, b = (t - get_key_time(i)) / (get_key_time(i + 1) - get_key_time(i)), get_key_value(i), get_key_value(i + 1)
    if interpolation == "spline":
        (outgoing, _), (_, incoming) = (
            compute_tangents(k, lambda j: get_key_value(j + 1) - get_key_value(j)) for k in (i, i + 1)
        )
        hermite = np.array([[2, -2, 1, 1], [-3, 3, -2, -1], [0, 0, 1, 0], [1, 0, 0, 0]])
        return np.array([s**3, s**2, s, 1]) @ hermite @ np.array([a, b, outgoing, incoming])
    if interpolation == "squad":
        (outgoing, _), (_, incoming) = (
            compute_tangents(k, lambda j: compute_relative_log(get_key_value(j), get_key_value(j + 1)))
            for k in (i, i + 1)
        )
        step = compute_relative_log(a, b)
        inner = compute_slerp(s, multiply_by_exp(a, (outgoing - step) / 2), multiply_by_exp(b, (step - incoming) / 2))
        return compute_slerp(2 * s * (1 - s), compute_slerp(s, a, b), inner)
    return compute_slerp(s, a, b) if interpolation == "slerp" else a + (b - a) * s * (interpolation == "linear")


@pytest.mark.parametrize("loop", [False, True])
@pytest.mark.parametrize("interpolation", ["step", "linear", "spline", "slerp", "squad"])
def test_random_keys_follow_the_m3g_formulas(interpolation, loop):
    rng = np.random.default_rng(7)
    for key_count in (2, 3, 7):
        times, values = np.sort(rng.uniform(0, 5, key_count)), rng.normal(size=(key_count, 4))
        values /= np.linalg.norm(values, axis=1, keepdims=True)
        sequence = Keys(times, values, interpolation, loop=loop, duration=6, shortest_way=False)
        sample_times = [*rng.uniform(-8, 14, 40), *rng.uniform(0, 5, 20)]
        expected = [evaluate_m3g_reference(times, values, interpolation, 6 * loop, t) for t in sample_times]
        assert_allclose(sequence.sample(sample_times), expected, atol=1e-11)


def test_samples_match_precomputed_values():
    assert sample_scalars(Keys([1, 3], [10, 20], "step"), 0, 1, 2.999, 3, 9) == [10, 10, 10, 20, 20]
    assert sample_scalars(Keys([1, 3], [10, 20]), 0, 1.5, 9) == [10, 12.5, 20]
    # Key 1 has the slope (0 - 0) / 3, so both segments ease: 3 s^2 - 2 s^3.
    assert_allclose(sample_scalars(Keys([0, 1, 3], [0, 8, 0], "spline"), 0.25, 2), [1.25, 4])
    # Key 1 has the slope 9 / 3: its incoming tangent is 3 and its outgoing tangent is 6.
    assert_allclose(sample_scalars(Keys([0, 1, 3], [0, 1, 9], "spline"), 0.5, 2), [0.5 - 3 / 8, 5 + 6 / 8])


def test_a_loop_adds_a_segment_that_covers_the_time_before_the_first_key():
    assert sample_scalars(Keys([1, 3], [10, 20], loop=True, duration=6), 4, 6, 0, 7, -4) == [17.5, 12.5, 12.5, 10, 15]
    assert sample_scalars(Keys([0, 2], [0, 8], loop=True), 1, 2, 3.5) == [4, 0, 6]


@pytest.mark.parametrize("interpolation", ["step", "linear", "spline", "slerp", "squad"])
@pytest.mark.parametrize("duration", [None, 3])
def test_one_key_is_constant(interpolation, duration):
    sequence = Keys([0], [(0, 0.6, 0, 0.8)], interpolation, loop=True, duration=duration)
    assert_allclose(sequence.sample([-1, 0, 1.3]), [(0, 0.6, 0, 0.8)] * 3, atol=1e-15)


def test_coincident_keys_form_a_discontinuity():
    assert sample_scalars(Keys([0, 1, 1, 1, 2], [0, 2, 99, 10, 20]), 0.5, 1, 1.5) == [1, 10, 15]
    assert np.isfinite(sample_scalars(Keys([0, 1, 1, 1, 2], [0, 2, 99, 10, 20], "spline"), 0.5, 1, 1.5)).all()


def test_a_looping_step_changes_exactly_at_its_keys():
    times = np.arange(1, 100) / 10 + 1 / 3
    assert sample_scalars(Keys(times, times, "step", loop=True, duration=11), *times) == times.tolist()


def test_the_valid_range_may_wrap():
    sequence = Keys([2, 3, 0, 0, 1], [20, 30, 99, 0, 10], valid_range=(3, 1))
    assert sample_scalars(sequence, 0.5, 1.5, 2.5, 9) == [5, 15, 25, 30]
    sequence.valid_range = (0, 1)
    assert sample_scalars(sequence, 0, 2.5) == [20, 25]


def test_cubic_keys_with_exact_derivatives_reproduce_a_cubic():
    times, sample_times = np.array([0, 0.5, 3]), np.linspace(0, 3, 13)
    sequence = Keys(times, times**3, "cubic", in_tangents=3 * times**2, out_tangents=3 * times**2)
    assert_allclose(sample_scalars(sequence, *sample_times), sample_times**3, atol=1e-13)
    assert sample_scalars(Keys([0, 2], [0, 0], "cubic", in_tangents=[99, 0], out_tangents=[4, 99]), 1) == [1]


def test_slerp_takes_shorter_arc_by_default():
    keys = [g3.quaternion(0, Z), 3 * g3.quaternion(270, Z)]
    assert_allclose(Keys([0, 1], keys, "slerp").sample(1 / 3), g3.quaternion(-30, Z), atol=1e-15)
    assert_allclose(Keys([0, 1], keys, "slerp", shortest_way=False).sample(1 / 3), g3.quaternion(90, Z), atol=1e-15)


@pytest.mark.parametrize("angle", [0, 1e-7, 1, 179, 181, 359.9])
def test_slerp_is_exact_at_every_angle(angle):
    sequence = Keys([0, 1], [g3.quaternion(0, Z), g3.quaternion(angle, Z)], "slerp", shortest_way=False)
    assert_allclose(sequence.sample(0.3), g3.quaternion(0.3 * angle, Z), atol=1e-12)


@pytest.mark.parametrize("interpolation", ["slerp", "squad"])
def test_antipodal_keys_give_unit_quaternions(interpolation):
    sequence = Keys([0, 1], [(0, 0, 0, 1), (0, 0, 0, -1)], interpolation, shortest_way=False)
    assert_allclose(np.linalg.norm(sequence.sample([0.2, 0.5]), axis=1), 1)


def test_tension_continuity_and_bias():
    def sample_midpoints(*tcb):
        return sample_scalars(Keys([0, 1, 2], [0, 2, 10], "spline", tcb=[tcb] * 3), 0.5, 1.5)

    # At s = 1/2 each tangent has the weight 1/8. The value deltas are 2 and 8.
    assert_allclose(sample_midpoints(1, 0, 0), [1, 6])
    assert_allclose(sample_midpoints(0, -1, 0), [1 - 2 / 8, 6 + 8 / 8])
    assert_allclose(sample_midpoints(0, 0, 1), [1 - 2 / 8, 6 + 2 / 8])


@pytest.mark.parametrize(
    ("arguments", "options", "pattern"),
    [
        (([], []), {}, "at least one"),
        (([0, 1], [1]), {}, "as many values"),
        (([1, 0], [1, 2]), {}, "decrease"),
        (([0, math.nan], [1, 2]), {}, "finite"),
        (([0, 2], [1, 2]), {"duration": 1}, "duration must be >= the last key"),
        (([0, 2], [1, 2]), {"valid_range": (0, 2)}, "valid_range must"),
        (([0, 2], [1, 2], "cubic"), {}, "tangents"),
        (([0, 2], [1, 2], "slerp"), {}, "quaternions"),
        (([0], [(0, 0, 0, 0)], "squad"), {}, "non-zero"),
    ],
)
def test_invalid_sequences_are_rejected(arguments, options, pattern):
    with pytest.raises(g3.InvalidValueError, match=pattern):
        Keys(*arguments, **options)
