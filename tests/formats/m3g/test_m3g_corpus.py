"""M3G files from real exporters."""

import io
import json
import warnings
from collections import Counter

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image
from support import m3g_rules
from support.images import compare_images

import grove3d as g3
from grove3d.cli import grove3d
from grove3d.formats.common.input_file import InputFile
from grove3d.formats.m3g.reading.files import M3GFileSet

EXPORTERS = "blender", "hi", "hybrid", "lightwave", "m3gtoolkit", "maya", "milkshape", "moto", "swerve", "unnamed"
SIZE = 120, 90


@pytest.fixture(scope="module")
def corpus_index(corpus):
    return {
        directory / name: entry
        for directory in (corpus / "m3g", corpus / "extra" / "m3g")
        for name, entry in json.loads((directory / "census.json").read_text()).items()
    }


@pytest.fixture(params=EXPORTERS)
def files(request, corpus_index):
    entries = {
        path: entry for path, entry in corpus_index.items() if path.parent.name == request.param and entry["loadable"]
    }
    assert entries
    return entries


def choose_sample_times(world):
    return np.multiply(duration, (0, 0.37, 0.81)) if (duration := g3.duration(world)) else [0]


def test_object_counts_match_corpus_index(files):
    for path, entry in files.items():
        file_set, world = M3GFileSet(InputFile.from_file(path)), g3.load(path)
        type_counts = Counter(
            record.type_name.replace("LinkedImage", "ExternalReference") for record in file_set.files_by_record
        )
        assert type_counts == entry["objects"], path
        assert sorted(root.type_name for root in file_set.roots) == sorted(entry["roots"]), path
        assert (g3.census(world).shapes, g3.census(world).triangles) == (entry["meshes"], entry["triangles"]), path
        assert (g3.duration(world) > 0) == entry["animated"], path


def test_round_trip_renders_the_same(files):
    for path in files:
        with warnings.catch_warnings(action="error"):
            g3.save(world := g3.load(path), file := io.BytesIO(), format="m3g")
        m3g_rules.validate_file(file.getvalue())
        reloaded = g3.load(file.getvalue())
        for time in choose_sample_times(world):
            expected, actual = (g3.render(scene.animate(time), size=SIZE).color for scene in (world, reloaded))
            mean, outlier_fraction = compare_images(expected, actual, 16)
            assert mean < 0.2 and outlier_fraction < 0.003, (path, time, mean, outlier_fraction)


def test_cli_renders_every_file(files, tmp_path):
    for path in files:
        options = ["--size", "120x90", *["--time", "1"] * (path.name == "swerve.m3g")]  # it starts inside a white logo
        result = CliRunner().invoke(grove3d, ["render", str(path), "-o", str(tmp_path / "a.png"), *options])
        pixels = np.asarray(Image.open(tmp_path / "a.png").convert("RGBA"))
        assert result.exit_code == 0 and (pixels != pixels[0, 0]).any(axis=2).mean() > 0.004, path
        assert pixels[..., 3].min() == 255, path


def test_glb_conversion_preserves_depth_and_camera(files):
    for path in files:
        world = g3.load(path)
        for sprite in world.find_all(g3.Sprite3D):  # glTF has no sizes in pixels
            sprite.visible &= sprite.scaled
        with warnings.catch_warnings(action="ignore"):
            g3.save(world, file := io.BytesIO(), format="glb")
        lossless, baked = g3.load(file.getvalue()), g3.load(file.getvalue(), lossless=False)
        has_translucent_texture = any(texture.translucent for texture in world.find_all(g3.Texture))
        for time in choose_sample_times(world):
            camera = world.animate(time).active_camera or g3.framing_camera(world, SIZE)
            expected, *converted_depths = (
                g3.render(scene.animate(time), camera, size=SIZE).depth for scene in (world, lossless, baked)
            )
            for actual in converted_depths:
                # only M3G writes depth for transparent texels
                ignored = (expected > 0) & ((actual > expected) | (actual == 0)) & has_translucent_texture
                assert (~np.isclose(expected, actual, rtol=0.01) & ~ignored).sum() <= 0.01 * (expected > 0).sum(), (
                    path,
                    time,
                )
            if world.active_camera is not None:
                pose = camera.world_transform
                errors = [abs(scene.world_transform - pose).max() for scene in baked.find_all(g3.Camera)]
                assert min(errors) < 1e-3 * abs(pose).max(), (path, time)


def test_unsupported_files_raise_or_warn(corpus_index):
    for path in [path for path, entry in corpus_index.items() if not entry["loadable"]]:
        if path.parent.name == "version2":
            with pytest.raises(g3.FormatError, match=r"version 2\.0"):
                g3.load(path)
        else:
            with pytest.warns(g3.Grove3DWarning, match=corpus_index[path]["external_references"][0]):
                assert g3.census(g3.load(path)).triangles == corpus_index[path]["triangles"]
