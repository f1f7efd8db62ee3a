"""KHR_materials_variants, `list_variants` and `select_variant`."""

import io
import warnings

import numpy as np
import pytest
from support.gltf_files import SQUARE, GltfBuilder, load_baked, run_validator, save_to_bytes, unpack_glb
from support.images import make_noise, make_renderer

import grove3d as g3
from grove3d.scene.variants import use_variant

VARIANTS = "KHR_materials_variants"
NAMES = ("day", "night", "day 2", "variant 3")
EXPECTED_MATERIALS = {
    None: ["grey", "grey", "grey"],
    "day": ["red", "grey", "grey"],
    "night": ["blue", "blue", "grey"],
    "day 2": ["red", "grey", "red"],
    "variant 3": ["grey", "grey", "grey"],
}


def build_variant_file():
    """Return a file with two primitives that share vertices in one mesh, and a third in another mesh."""
    builder = GltfBuilder()
    for name in ("grey", "red", "blue"):
        builder.add("materials", name=name)
    positions = builder.add_accessor(SQUARE)

    def make_primitive(variants_by_material):
        mappings = [{"material": material, "variants": indices} for material, indices in variants_by_material.items()]
        extensions = {VARIANTS: {"mappings": mappings}}
        return {"attributes": {"POSITION": positions}, "mode": 5, "material": 0, "extensions": extensions}

    for primitives in ([make_primitive({1: [0, 2], 2: [1]}), make_primitive({2: [1]})], [make_primitive({1: [2]})]):
        builder.add("nodes", mesh=builder.add("meshes", primitives=primitives))
    builder.json["extensions"] = {VARIANTS: {"variants": [{"name": name} for name in ("day", "night", "day", "")]}}
    builder.json["extensionsUsed"] = builder.json["extensionsRequired"] = [VARIANTS]
    return builder


def list_material_names(world):
    return [owner.appearance.name for shape in world.find_all(g3.Shape3D) for owner in shape.submeshes or [shape]]


@pytest.mark.parametrize("initial", [None, "night"])
@pytest.mark.parametrize("layer", ["source", "lossless", "baked"])
def test_variants_are_listed_selected_and_saved(layer, initial):
    world = build_variant_file().load()
    g3.select_variant(world, initial)
    if layer != "source":
        world = g3.load(save_to_bytes(world), lossless=layer == "lossless")
    assert g3.list_variants(world) == NAMES
    assert list_material_names(world) == EXPECTED_MATERIALS[initial]
    for name in (*NAMES, "night", None):
        g3.select_variant(world, name)
        baked_default = initial if layer == "baked" else None
        assert list_material_names(world) == EXPECTED_MATERIALS[name or baked_default]


def test_use_variant_restores_previous_selection():
    world = build_variant_file().load()
    g3.select_variant(world, "day")
    with use_variant(world, "night"):
        assert list_material_names(world) == EXPECTED_MATERIALS["night"]
    assert list_material_names(world) == EXPECTED_MATERIALS["day"]
    g3.select_variant(world, None)
    assert list_material_names(world) == EXPECTED_MATERIALS[None]


def test_selecting_on_a_duplicate_leaves_original_unchanged():
    world = build_variant_file().load()
    g3.select_variant(duplicate := world.duplicate(), "night")
    assert list_material_names(duplicate) == EXPECTED_MATERIALS["night"]
    assert list_material_names(world) == EXPECTED_MATERIALS[None]


@pytest.mark.parametrize("name", ["dusk", "", 0])
def test_unknown_variant_is_rejected_with_valid_names(name):
    with pytest.raises(g3.InvalidValueError, match=r"there is no variant .*\['day', 'night'"):
        g3.select_variant(build_variant_file().load(), name)


def test_out_of_range_variant_index_is_a_format_error():
    builder = build_variant_file()
    del builder.json["extensions"][VARIANTS]["variants"][2:]
    with pytest.raises(g3.FormatError, match="there is no variant 2"):
        builder.load()


def test_variants_with_conflicting_texture_coordinates_render_like_original(tmp_path):
    pixels = make_noise(4, 4, 3)
    appearances = {
        origin: g3.Appearance(material=g3.PhysicalMaterial(base_color_map=g3.Texture2D(pixels, origin=origin)))
        for origin in ("top_left", "bottom_left")
    }
    world = g3.World(g3.Shape3D(g3.box(), appearances["top_left"], variants=appearances))
    g3.save(world, tmp_path / "box.glb")
    baked, camera = load_baked(world), g3.framing_camera(world, (48, 48))
    assert len(unpack_glb(save_to_bytes(world))[0]["meshes"]) == 1
    for name in appearances:
        images = []
        for scene in (world, baked):
            g3.select_variant(scene, name)
            images.append(make_renderer((48, 48)).render(scene, camera, outputs="color").color.astype(int))
        assert np.abs(images[0] - images[1]).max() <= 2
    assert run_validator([tmp_path / "box.glb"]) == {}


@pytest.mark.parametrize("format", ["obj", "ply", "stl", "m3g", "glb"])
def test_other_formats_name_variants_in_warning(format):
    with warnings.catch_warnings(record=True, action="always") as caught:
        g3.save(build_variant_file().load(), io.BytesIO(), format=format)
    assert "".join(str(warning.message) for warning in caught).count("variant") == (format != "glb")
