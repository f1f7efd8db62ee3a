"""Further glTF files from real exporters: each loads whole, and keeps its geometry and animation in GLB and M3G."""

import json
import warnings

import numpy as np
import pytest
from support import m3g_rules
from support.gltf_files import run_validator, save_to_bytes
from support.scene_description import collect_primitives

import grove3d as g3

pytestmark = pytest.mark.filterwarnings("ignore::grove3d.Grove3DWarning")


@pytest.fixture(scope="module")
def triangle_counts(corpus):
    directory = corpus / "extra" / "gltf"
    entries = json.loads((directory / "census.json").read_text())
    entries["PrimitiveMode/Mesh_PrimitiveMode_12.gltf"]["triangles"] = 2  # a fan of 4 indices
    counts = {directory / name: entry["triangles"] for name, entry in entries.items() if ".gl" in name}
    assert len(counts) > 20
    return counts


def test_files_load_whole_and_warn_only_of_their_extensions(triangle_counts):
    for path, triangle_count in triangle_counts.items():
        with warnings.catch_warnings(record=True, action="always") as caught:
            world = g3.load(path)
        assert g3.census(world).triangles == triangle_count and g3.census(world).shapes, path
        assert all("KHR_" in str(warning.message) for warning in caught), path


def compute_moments(world):
    """Return the mean and covariance of the triangle corners, which do not depend on their order."""
    corners = collect_primitives(world, 3)["positions"].reshape(-1, 3)
    return corners.mean(axis=0), np.cov(corners.T)


@pytest.mark.parametrize(("file_format", "tolerance"), [("glb", 1e-4), ("m3g", 1e-3)])
def test_conversion_keeps_animated_geometry(triangle_counts, file_format, tolerance):
    for path in [path for path, triangle_count in triangle_counts.items() if triangle_count]:
        world = g3.load(path)
        data = save_to_bytes(world, file_format, **{"lossless": False} if file_format == "glb" else {})
        if file_format == "m3g":
            m3g_rules.validate_file(data)
        converted, time = g3.load(data), 0.4 * g3.duration(world)
        assert g3.census(converted).triangles == triangle_counts[path], path
        (mean, covariance), (actual_mean, actual_covariance) = (
            compute_moments(scene.animate(time)) for scene in (world, converted)
        )
        assert abs(actual_mean - mean).max() < tolerance * covariance.trace() ** 0.5, path
        assert abs(actual_covariance - covariance).max() < tolerance * covariance.trace(), path


def test_written_files_pass_the_khronos_validator(triangle_counts, tmp_path):
    for path in triangle_counts:
        g3.save(g3.load(path), tmp_path / f"{path.stem}.glb")
    assert run_validator(tmp_path.iterdir()) == {}
