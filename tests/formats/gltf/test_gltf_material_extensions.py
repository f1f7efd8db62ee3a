"""The Khronos material extensions: reading, writing, and the warnings of formats that cannot hold them."""

import io
import math
import warnings

import numpy as np
import pytest
from support.gltf_files import SQUARE, GltfBuilder, load_baked, run_validator, save_to_bytes, unpack_glb

import grove3d as g3
from grove3d.formats.gltf.material_extensions import FACTOR_PATHS, MAP_PATHS

FACTORS = {
    "ior": {"ior": ("ior", 1.75)},
    "specular": {"specularFactor": ("specular", 0.5), "specularColorFactor": ("specular_color", (2, 0.5, 0.25))},
    "transmission": {"transmissionFactor": ("transmission", 0.75)},
    "diffuse_transmission": {
        "diffuseTransmissionFactor": ("diffuse_transmission", 0.25),
        "diffuseTransmissionColorFactor": ("diffuse_transmission_color", (0.5, 1, 0.25)),
    },
    "volume": {
        "thicknessFactor": ("thickness", 3),
        "attenuationDistance": ("attenuation_distance", 7),
        "attenuationColor": ("attenuation_color", (1, 0.5, 0)),
    },
    "dispersion": {"dispersion": ("dispersion", 1.5)},
    "sheen": {"sheenColorFactor": ("sheen_color", (0, 0.5, 1)), "sheenRoughnessFactor": ("sheen_roughness", 0.125)},
    "clearcoat": {"clearcoatFactor": ("clearcoat", 0.625), "clearcoatRoughnessFactor": ("clearcoat_roughness", 0.375)},
    "iridescence": {
        "iridescenceFactor": ("iridescence", 0.875),
        "iridescenceIor": ("iridescence_ior", 2.25),
        "iridescenceThicknessMinimum": ("iridescence_thickness_minimum", 50),
        "iridescenceThicknessMaximum": ("iridescence_thickness_maximum", 900),
    },
    "anisotropy": {"anisotropyStrength": ("anisotropy_strength", 0.0625)},
    "retroreflection": {"retroreflectionFactor": ("retroreflection", 0.1875)},
}
MAPS = {
    "specular": {"specularTexture": "specular_map", "specularColorTexture": "specular_color_map"},
    "transmission": {"transmissionTexture": "transmission_map"},
    "diffuse_transmission": {
        "diffuseTransmissionTexture": "diffuse_transmission_map",
        "diffuseTransmissionColorTexture": "diffuse_transmission_color_map",
    },
    "volume": {"thicknessTexture": "thickness_map"},
    "sheen": {"sheenColorTexture": "sheen_color_map", "sheenRoughnessTexture": "sheen_roughness_map"},
    "clearcoat": {
        "clearcoatTexture": "clearcoat_map",
        "clearcoatRoughnessTexture": "clearcoat_roughness_map",
        "clearcoatNormalTexture": "clearcoat_normal_map",
    },
    "iridescence": {
        "iridescenceTexture": "iridescence_map",
        "iridescenceThicknessTexture": "iridescence_thickness_map",
    },
    "anisotropy": {"anisotropyTexture": "anisotropy_map"},
    "retroreflection": {"retroreflectionTexture": "retroreflection_map"},
}
MAP_NAMES = [name for members in MAPS.values() for name in members.values()]
FACTOR_VALUES = dict(pair for members in FACTORS.values() for pair in members.values())


def load_material_file(builder, extensions):
    material = builder.add("materials", extensions={f"KHR_materials_{name}": extensions[name] for name in extensions})
    attributes = {f"TEXCOORD_{index}": builder.add_accessor(np.array(SQUARE)[:, :2] + index) for index in range(2)}
    attributes.update(NORMAL=builder.add_accessor([(0, 0, 1)] * 4), TANGENT=builder.add_accessor([(1, 0, 0, 1)] * 4))
    builder.add("nodes", mesh=builder.add_mesh(attributes, material=material))
    builder.json["extensionsUsed"] = builder.json["extensionsRequired"] = [f"KHR_materials_{key}" for key in extensions]
    return builder.load()


def load_complete_material_file():
    """Load a material with every member. Each map's texel and offset equal its index in MAP_NAMES."""
    builder = GltfBuilder()
    extensions = {name: {member: value for member, (_, value) in members.items()} for name, members in FACTORS.items()}
    for extension, members in MAPS.items():
        for member, name in members.items():
            index = MAP_NAMES.index(name)
            extensions[extension][member] = {
                "index": builder.add_texture(np.full((1, 1, 3), index)),
                "texCoord": index % 2,
                "extensions": {"KHR_texture_transform": {"offset": [index, 1]}},
            }
    extensions["clearcoat"]["clearcoatNormalTexture"]["scale"] = 0.5
    extensions["anisotropy"]["anisotropyRotation"] = math.pi / 6
    extensions["sheen"]["extras"] = {"fabric": "velvet"}
    return load_material_file(builder, extensions)


def test_paths_cover_every_attribute():
    common_attributes = g3.Animatable._attributes.keys() | {"unlit"}
    assert FACTOR_PATHS.keys() | MAP_PATHS.keys() == g3.PhysicalMaterial._attributes.keys() - common_attributes


@pytest.mark.parametrize("layer", ["source", "lossless", "baked"])
def test_every_member_is_read_and_written(layer):
    world = load_complete_material_file()
    if layer != "source":
        g3.save(world, file := io.BytesIO(), format="glb")
        world = g3.load(file.getvalue(), lossless=layer == "lossless")
    material = world.find(g3.PhysicalMaterial)
    for name, expected in FACTOR_VALUES.items():
        assert np.atleast_1d(getattr(material, name))[:3] == pytest.approx(expected), name
    assert (material.anisotropy_rotation, material.clearcoat_normal_scale) == pytest.approx((30, 0.5))
    for index, name in enumerate(MAP_NAMES):
        unit = getattr(material, name)
        assert (unit.texture.image.pixels[0, 0, 0], unit.texcoord_set) == (index, index % 2), name
        assert unit.transform[:2, 3].tolist() == [index, 1], name
    appearance = world.find(g3.Appearance)
    assert (appearance.blend, material.base_color[3]) == ("replace", 1)
    assert "velvet" in appearance.gltf_metadata["KHR_materials_sheen"]


def test_empty_extensions_give_defaults_and_defaults_write_no_extension():
    world = load_material_file(GltfBuilder(), {name: {} for name in FACTORS})
    material, default = world.find(g3.PhysicalMaterial), g3.PhysicalMaterial()
    assert all(getattr(material, name) == getattr(default, name) for name in FACTOR_VALUES)
    assert "extensionsUsed" not in unpack_glb(save_to_bytes(world, lossless=False))[0]


@pytest.mark.parametrize(
    ("extension", "member", "value", "expected"),
    [
        ("ior", "ior", 0, 0),
        ("ior", "ior", 0.5, 1),
        ("transmission", "transmissionFactor", 1.01, 1),
        ("volume", "attenuationDistance", 0, None),
        ("volume", "attenuationDistance", 3.4e38, None),
        ("sheen", "sheenColorFactor", [2, -1, 0.5], (1, 0, 0.5, 1)),
    ],
)
def test_out_of_range_factors_are_clamped(extension, member, value, expected):
    material = load_material_file(GltfBuilder(), {extension: {member: value}}).find(g3.PhysicalMaterial)
    assert getattr(material, FACTORS[extension][member][0]) == expected


def test_wrong_type_is_reported_with_json_path():
    with pytest.raises(g3.FormatError, match=r"materials\[0\].extensions.KHR_materials_sheen.sheenColorFactor"):
        load_material_file(GltfBuilder(), {"sheen": {"sheenColorFactor": 1}})


def test_khronos_validator_finds_no_error(tmp_path):
    materials = {name: g3.PhysicalMaterial(**{name: value}) for name, value in FACTOR_VALUES.items()}
    materials["unlit"] = g3.PhysicalMaterial(unlit=True, **FACTOR_VALUES)
    materials["coat"] = g3.PhysicalMaterial(clearcoat=1, clearcoat_normal_map=np.full((1, 1, 3), 128, np.uint8))
    for name, material in materials.items():
        g3.save(g3.Shape3D(g3.box(), g3.Appearance(material=material)), tmp_path / f"{name}.glb")
    g3.save(load_complete_material_file(), tmp_path / "complete.glb")
    assert run_validator(tmp_path.iterdir()) == {}


def test_dispersion_is_written_with_extensions_it_depends_on():
    shape = g3.Shape3D(g3.box(), g3.Appearance(material=g3.PhysicalMaterial(dispersion=1)))
    (material,) = unpack_glb(save_to_bytes(shape))[0]["materials"]
    assert set(material["extensions"]) == {f"KHR_materials_{key}" for key in ("dispersion", "volume", "transmission")}
    assert load_baked(shape).find(g3.PhysicalMaterial).transmission == 0


@pytest.mark.parametrize("format", ["obj", "ply", "stl"])
@pytest.mark.parametrize("name", ["transmission", "sheen_color", "iridescence", "anisotropy_strength"])
def test_other_formats_name_exactly_the_lost_feature(format, name, tmp_path):
    material = g3.PhysicalMaterial(**{name: FACTOR_VALUES[name]}, clearcoat=0, ior=1.5)
    with warnings.catch_warnings(record=True, action="always") as caught:
        g3.save(g3.Shape3D(g3.box(), g3.Appearance(material=material)), tmp_path / f"box.{format}")
    message = "".join(str(warning.message) for warning in caught)
    assert [key for key in FACTOR_VALUES if f"PhysicalMaterial.{key}" in message] == [name]
