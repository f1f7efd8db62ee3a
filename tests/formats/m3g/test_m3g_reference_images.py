"""Rendering of M3G files, compared with the images that Nokia's M3G engine drew on Mesa."""

import json

import numpy as np
import pytest
from PIL import Image
from support.images import compare_images

import grove3d as g3

MAX_MEAN_ERROR = 1.0
OUTLIER_THRESHOLD = 16
MAX_OUTLIER_FRACTION = 0.002


@pytest.mark.filterwarnings("ignore::grove3d.Grove3DWarning")
@pytest.mark.parametrize("group", ["corpus", "extra", "model", "sprite", "synthetic"])
def test_images_match_nokia_engine(corpus, group):
    """A case with a `known_difference` shows a fault of that engine or of Mesa, or unspecified behaviour."""
    directory = corpus / "m3g_reference"
    cases = [case for case in json.loads((directory / "cases.json").read_text()) if case["group"] == group]
    cases = [case for case in cases if "known_difference" not in case]
    assert len(cases) >= 10
    errors = {}
    for case in cases:
        world = g3.load(directory / case["file"]).animate(case["time"])
        background = (0, 0, 0) if world.background is None else None
        renderer = g3.Renderer(*case["size"], antialias=False)
        actual = renderer.render(world, world.active_camera, outputs="color", background=background).color[..., :3]
        expected = np.asarray(Image.open(directory / case["image"]).convert("RGB"))
        mean_error, outlier_fraction = compare_images(expected, actual, OUTLIER_THRESHOLD)
        if mean_error > MAX_MEAN_ERROR or outlier_fraction > MAX_OUTLIER_FRACTION:
            errors[case["name"]] = mean_error, outlier_fraction
    assert errors == {}
