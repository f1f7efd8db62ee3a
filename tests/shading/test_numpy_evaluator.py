"""The NumPy evaluator of shader graphs, against NumPy's own functions."""

import numpy as np
import pytest

from grove3d.shading import functions as f
from grove3d.shading.codegen.numpy_evaluator import ArrayShaderInputs, evaluate, to_symbolic_vector

ROWS = np.random.default_rng(0).uniform(0.1, 3, (50, 2))


@pytest.mark.parametrize(
    ("formula", "reference"),
    [
        (f.power, np.power),
        (f.atan2, np.arctan2),
        (lambda x, y: f.sin(x) * f.exp(-y), lambda x, y: np.sin(x) * np.exp(-y)),
        (lambda x, y: f.log(x) % y, lambda x, y: np.log(x) % y),
        (lambda x, y: f.select((x < y) & ~(y > 2), x, 7), lambda x, y: np.where((x < y) & (y <= 2), x, 7)),
        (lambda x, y: f.repeat(4, x, lambda i, a: f.repeat(2, a, lambda _, b: b + i * y)), lambda x, y: x + 12 * y),
    ],
)
def test_evaluator_matches_numpy(formula, reference):
    np.testing.assert_allclose(evaluate([formula(*to_symbolic_vector(ROWS))], 50)[:, 0], reference(*ROWS.T), 1e-4, 1e-5)


def test_array_inputs_sample_and_discard_per_row():
    inputs = ArrayShaderInputs(
        {"uv": ROWS}, {"gain": [2]}, {"twice": lambda coordinates: np.hstack([coordinates, coordinates])}
    )
    coordinates = inputs.read_attribute("uv") * inputs.read_uniform("gain", 1).x
    inputs.discard(coordinates.x > 3)
    result = evaluate([*inputs.sample_texture("twice", None, coordinates, None, None), inputs.discarded], 50)
    np.testing.assert_allclose(result, np.column_stack([2 * ROWS, 2 * ROWS, ROWS[:, 0] > 1.5]))
