"""Comparison with reference images rendered by Java 3D."""

import json
import subprocess
import sys

import java3d_cases
import numpy as np
import pytest
from PIL import Image
from support.images import BACKEND, compare_images
from support.paths import DATA_DIRECTORY

pytestmark = pytest.mark.all_backends

CASES_DIRECTORY = DATA_DIRECTORY / "java3d"
CASES = [case for name in ("cases.json", "quirks.json") for case in java3d_cases.read_cases(CASES_DIRECTORY / name)]


def read_rgb(path):
    with Image.open(path) as image:
        return np.asarray(image.convert("RGB"))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_case_matches_the_java3d_reference_image(case):
    mean_error, outlier_fraction = compare_images(
        java3d_cases.render_case(case, CASES_DIRECTORY, BACKEND), read_rgb(CASES_DIRECTORY / case["image"]), 8
    )
    is_mipmapped = "MULTI_LEVEL" in json.dumps(case["shapes"])
    assert mean_error <= (2 if is_mipmapped else 0.5)
    assert outlier_fraction <= (0.04 if is_mipmapped else 0.005)


def test_script_writes_an_image_for_each_case(tmp_path):
    command = [sys.executable, java3d_cases.__file__, CASES_DIRECTORY / "cases.json", tmp_path, "--backend", BACKEND]
    subprocess.run(command, check=True)
    assert len(list(tmp_path.iterdir())) == 31
    np.testing.assert_array_equal(
        read_rgb(tmp_path / f"{CASES[0]['name']}.png"), java3d_cases.render_case(CASES[0], CASES_DIRECTORY, BACKEND)
    )
