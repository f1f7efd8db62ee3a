"""M3G features that the glTF writer must bake or approximate."""

import io
import warnings

import numpy as np
import pytest
from support.gltf_files import run_validator
from support.m3g_files import LUMINANCE, RGB, RGBA, M3GFileBuilder, build_all_types_file

import grove3d as g3


def convert_to_gltf(builder):
    """Return the M3G scene, and the standard glTF content of its GLB export."""
    with warnings.catch_warnings(action="ignore"):
        g3.save(world := g3.load(builder.to_bytes()), file := io.BytesIO(), format="glb")
    return world, g3.load(file.getvalue(), lossless=False)


def test_every_mesh_type_keeps_its_animated_silhouette():
    world, baked = convert_to_gltf(build_all_types_file())
    for time in (0, 0.3, 0.8):
        expected, actual = (
            g3.render(scene.animate(time), world.active_camera, size=(64, 64)).depth > 0 for scene in (world, baked)
        )
        assert expected.sum() > 400 and (expected ^ actual).sum() < 5


def test_alignment_is_baked_to_keyframes():
    builder = M3GFileBuilder()
    target = builder.add_square(tracks=[builder.add_track("TRANSLATION", [0, 1000], [(-5, 0, 0), (5, 2, 0)])])
    builder.add_world(target, builder.add_light(translation=(0, 0, 3), align=(145, 144, target, 0)))
    scenes = convert_to_gltf(builder)
    for time in (0, 0.4, 1):
        np.testing.assert_allclose(*(scene.animate(time).find(g3.Light).world_transform for scene in scenes), atol=2e-3)


@pytest.mark.parametrize(("alpha", "threshold", "blend"), [(255, 0, "replace"), (99, 255, "replace"), (99, 0, "alpha")])
def test_opaque_and_alpha_tested_textures_do_not_blend(alpha, threshold, blend):
    builder = M3GFileBuilder()
    texture = builder.add_texture(builder.add_image(RGBA, 1, 1, [9, 9, 9, alpha]))
    builder.add_square(
        appearance={"compositing": builder.add_compositing_mode(64, threshold=threshold), "textures": [texture]}
    )
    assert convert_to_gltf(builder)[1].find(g3.Appearance).blend == blend


def test_a_light_map_becomes_occlusion():
    builder = M3GFileBuilder()
    textures = [
        builder.add_texture(builder.add_image(RGB, 1, 1, [200, 0, 0])),
        builder.add_texture(builder.add_image(LUMINANCE, 1, 1, [188])),
    ]
    builder.add_square(appearance={"material": builder.add_material(), "textures": textures})
    occlusion = convert_to_gltf(builder)[1].find(g3.PhysicalMaterial).occlusion_map
    assert occlusion.texcoord_set == 1 and occlusion.texture.image.rgba()[0, 0, 0] == 128


@pytest.mark.filterwarnings("ignore::grove3d.Grove3DWarning")
def test_output_passes_khronos_validator(tmp_path):
    g3.save(g3.load(build_all_types_file().to_bytes()), tmp_path / "a.glb")
    assert run_validator([tmp_path / "a.glb"]) == {}
