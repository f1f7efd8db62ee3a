"""Shared steps of the M3G export tests."""

import io
import warnings

import numpy as np

import grove3d as g3
from support import m3g_rules


def save_and_reload(scene, **options):
    """Return the reloaded scene, the export warning's text, and the file's object counts by type id."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        g3.save(scene, file := io.BytesIO(), format="m3g", **options)
    assert len(caught) <= 1, [str(warning.message) for warning in caught]
    counts = m3g_rules.validate_file(file.getvalue(), options.get("texture_size", 1024))
    return g3.load(file.getvalue()), "".join(str(warning.message) for warning in caught), counts


def make_track(attribute, values, interpolation="linear", controller=None, component=None, **sequence_options):
    sequence = g3.KeyframeSequence(np.linspace(0, 1, len(values)), values, interpolation, **sequence_options)
    return g3.AnimationTrack(sequence, attribute, controller or g3.AnimationController(), component=component)
