"""GROVE3D_scene: every scene without user code round-trips exactly."""

import inspect
import io
import json

import numpy as np
import pytest
from PIL import Image
from support.gltf_files import pack_glb, save_to_bytes, unpack_glb
from support.gltf_scenes import SCENES, TRANSLATION_KEYS, build_lit_scene, make_cube, make_noise_texture
from support.images import make_noise
from support.paths import DATA_DIRECTORY

import grove3d as g3
from grove3d.core import attribute_types, object_graph
from grove3d.core.attributes import REQUIRED
from grove3d.formats.gltf.lossless.class_registry import OBJECT_CLASSES

FIXTURE = DATA_DIRECTORY / "version_1.glb"
NOT_SAVED = {"Light", "Texture", "Interpolator", "GeometryUpdater"}
"""Abstract bases, and a class that holds only user code. Renderers are not part of a scene."""
CODE_ATTRIBUTES = {"vertex", "fragment", "script"}
PUBLIC_OBJECTS = [getattr(g3, name) for name in g3.__all__ if not name.endswith("Renderer")]
CLASSES = [
    cls
    for cls in PUBLIC_OBJECTS
    if inspect.isclass(cls) and issubclass(cls, g3.SceneObject) and cls.__name__ not in NOT_SAVED
]


def to_comparable(value):
    """Return a form of `value` that == compares exactly, including types."""
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    if isinstance(value, dict):
        return {key: to_comparable(element) for key, element in value.items()}
    return type(value), [to_comparable(element) for element in value] if isinstance(value, tuple | list) else value


def describe_scene(root):
    """Return each object's class and attribute values. References are indices, so sharing is compared too."""
    entries, _ = object_graph.flatten_graph(root)
    defaults = [
        {name: attribute.default for name, attribute in entry.object_type._attributes.items()} for entry in entries
    ]
    return [
        (entry.object_type, to_comparable(class_defaults | entry.values))
        for entry, class_defaults in zip(entries, defaults, strict=True)
    ]


def make_instance(object_class):
    """Return an instance of `object_class` built with only its required arguments."""
    box, image = g3.box(), make_noise(2, 2, 3)
    if object_class in (g3.Font, g3.Text2D, g3.Text3D):
        pytest.importorskip("uharfbuzz")
    argument_factories = {
        g3.Text2D: lambda: ["a"],
        g3.Text3D: lambda: ["l"],
        g3.AnimationClip: lambda: ["clip"],
        g3.AnimationTrack: lambda: [make_instance(g3.KeyframeSequence), "translation"],
        g3.KeyframeSequence: lambda: [[0, 1], TRANSLATION_KEYS[:2]],
        g3.AlternateAppearance: lambda: [g3.Appearance()],
        g3.Geometry: lambda: [box.positions[:2]],
        g3.Instances: lambda: [TRANSLATION_KEYS[:2]],
        g3.HdrImage: lambda: [image * 0.5],
        g3.Skin: lambda: [[0, 0], [1, 1]],
        g3.Texture3D: lambda: [[image] * 2],
        g3.TextureCubeMap: lambda: [[image] * 6],
        g3.SwitchValueInterpolator: lambda: [1, g3.Switch()],
    }
    if object_class in argument_factories:
        return object_class(*argument_factories[object_class]())
    if issubclass(object_class, g3.Interpolator):
        target = g3.Appearance() if object_class is g3.ColorInterpolator else g3.Node()
        return object_class(
            1, target, **({"positions": TRANSLATION_KEYS[:2]} if issubclass(object_class, g3.PathInterpolator) else {})
        )
    if object_class in (g3.Image2D, g3.Texture2D, g3.TextureUnit, g3.Sprite3D, g3.Raster):
        return object_class(image)
    return object_class()


def generate_candidate_values(owner, attribute):
    """Yield values to try for `attribute`. Its validator decides which are accepted."""
    inner = attribute
    while hasattr(inner, "inner"):
        inner = inner.inner
    rng = np.random.default_rng(1)
    single_values = [
        *getattr(inner, "enum", ()),
        True,
        False,
        0.1,
        1,
        2,
        3,
        77,
        "scale",
        "clip",
        g3.BoundingSphere((1, 2, 3), 4),
    ]
    single_values += [
        *(rng.random(shape) for shape in (2, 3, 4, (2, 1), (2, 2), (2, 3), (2, 4))),
        np.diag([2, 3, 0.1, 1]),
    ]
    single_values += [
        make_noise(2, 2, 3, seed=1),
        [(0, 1, 1)],
        [(0, 1)],
        [0, 1],
        [1, 1],
        (0, 0, 1, 1),
        *owner.capability_names,
    ]
    if isinstance(inner, attribute_types.Ref) or "reference" in attribute.name:
        referenced_class = getattr(inner, "value_type", g3.Node)
        single_values = [
            make_instance(object_class) for object_class in CLASSES if issubclass(object_class, referenced_class)
        ][:3] + single_values
    yield from (
        {"translation": element} for element in single_values if isinstance(attribute, attribute_types.MappingOf)
    )
    yield from single_values
    yield from ([element] * count for count in (1, 2, 6) for element in single_values)


def make_modified_instance(object_class, name):
    """Return an instance of `object_class` whose attribute `name` has a changed value."""
    attribute, instance = object_class._attributes[name], make_instance(object_class)
    if object_class is g3.Text2D and name in ("scaled", "size"):
        return object_class("a", size=2)
    if name in COUPLED_ATTRIBUTES.get(object_class, {}):
        return instance.update(**COUPLED_ATTRIBUTES[object_class][name])
    for value in generate_candidate_values(instance, attribute):
        before = dict(instance.__dict__)
        try:
            instance.__dict__[name] = attribute.convert_checked(instance, value)
            if to_comparable(instance.__dict__[name]) != to_comparable(before.get(name, attribute.default)):
                instance.validate()
                instance._finish_restore()
                return instance
        except (g3.InvalidValueError, AssertionError):
            pass
        instance.__dict__.clear()
        instance.__dict__.update(before)
    raise AssertionError(f"no candidate value is valid for {object_class.__name__}.{name}")


_SKIN_VALUES = {"joints": [g3.Node()], "inverse_bind_matrices": [np.diag([1, 2, 3, 1])]}
_MORPH_VALUES = {"weights": {"targets": [g3.MorphTarget()], "weights": [0.3]}}
_MIPMAP = make_noise(1, 1, 3)
COUPLED_ATTRIBUTES = {
    g3.SkinnedMesh: {"joints": _SKIN_VALUES, "inverse_bind_matrices": _SKIN_VALUES, **_MORPH_VALUES},
    g3.MorphingMesh: _MORPH_VALUES,
    g3.ColorInterpolator: {"attribute": {"attribute": "color"}},
    g3.SwitchValueInterpolator: {"target": {"target": g3.Switch(which=2)}},
    g3.Image2D: {"palette": {"pixels": [[0, 1]], "palette": make_noise(2, 4)}},
    g3.Texture2D: {"mipmaps": {"mipmaps": [_MIPMAP]}},
    g3.Texture3D: {"mipmaps": {"mipmaps": [[_MIPMAP]]}},
    g3.TextureCubeMap: {"mipmaps": {"mipmaps": [[_MIPMAP] * 6]}},
    g3.OrderedGroup: {"order": {"order": []}},
    g3.DecalGroup: {"order": {"order": []}},
}
"""Attributes that can change only together with others."""


@pytest.mark.parametrize("object_class", CLASSES, ids=lambda object_class: object_class.__name__)
def test_every_attribute_of_every_public_class_round_trips(object_class):
    assert OBJECT_CLASSES.get(object_class.__name__) is object_class, (
        "add the class to formats/gltf/lossless/class_registry.py"
    )
    names = [name for name in object_class._attributes if name not in (*CODE_ATTRIBUTES, "tracks", "rest_pose")]
    names = [name for name in names if object_class is not g3.Text3D or name not in g3.Geometry._attributes]
    names = [name for name in names if object_class.capability_names or "capabilities" not in name]
    world = g3.World(*[g3.Node(user_object=make_modified_instance(object_class, name)) for name in names])
    assert describe_scene(g3.load(save_to_bytes(world))) == describe_scene(world)


@pytest.mark.parametrize("name", [*SCENES, "lit"])
def test_posed_scenes_round_trip(name):
    world = SCENES.get(name, build_lit_scene)().animate(0.7)
    assert describe_scene(g3.load(save_to_bytes(world))) == describe_scene(world)


@pytest.mark.parametrize("options", [{"format": "gltf"}, {"webp": True}, {"draco": True, "lossless": True}])
def test_gltf_webp_and_draco_options_round_trip(options):
    world = SCENES["texture_functions"]()
    assert describe_scene(g3.load(save_to_bytes(world, **options))) == describe_scene(world)


def test_invalid_scene_is_rejected_on_save():
    with pytest.raises(g3.InvalidValueError, match="vertex 99"):
        save_to_bytes(g3.Shape3D(g3.box(), submeshes=[g3.Submesh([(0, 1, 99)])], visible=False))


def test_capabilities_are_enforced_after_loading():
    shape = make_cube().set_capability("ALLOW_TRANSFORM_WRITE").clear_capability("ALLOW_GEOMETRY_READ")
    (copy,) = g3.load(save_to_bytes(g3.World(shape).compile())).children
    copy.translation = 1, 2, 3
    for forbidden in (lambda: copy.geometry, lambda: copy.update(visible=False)):
        with pytest.raises(g3.CapabilityError):
            forbidden()


def test_non_world_root_is_wrapped_in_world():
    outer = g3.Group(inner := g3.Group(make_cube()))
    inner.add(g3.AmbientLight(scopes=[outer]))
    assert [type(node) for node in g3.load(save_to_bytes(inner)).walk()] == [
        g3.World,
        g3.Group,
        g3.Shape3D,
        g3.AmbientLight,
    ]
    assert g3.census(g3.load(save_to_bytes(g3.SharedGroup(make_cube())))).shapes == 1


def test_user_data_round_trips_and_user_code_is_reported():
    data = {
        7: b"\0\xff",
        (1, "é"): [None, 2**80, float("inf"), {3}, np.arange(40.0).reshape(2, 20)],
        "object": {"array": 1},
    }
    assert to_comparable(g3.load(save_to_bytes(g3.World(user_object=data))).user_object) == to_comparable(data)

    class Door(g3.Group):
        pass

    cyclic_list = []
    cyclic_list.append(cyclic_list)
    shaded = g3.Shape3D(g3.box(), g3.ShaderAppearance(fragment=print), user_object=cyclic_list)
    with pytest.warns(g3.Grove3DWarning, match="class Door.*Shape3D.user_object.*ShaderAppearance.fragment"):
        g3.save(g3.World(Door(shaded), g3.GeometryUpdater(shaded.geometry, print)), file := io.BytesIO(), format="glb")
    group, updater = g3.load(file.getvalue()).children
    assert (type(group), group.children[0].appearance.fragment, updater.enabled) == (g3.Group, None, False)


def test_bytes_are_shared_with_the_baked_version():
    sphere = g3.sphere().update(texcoords=None)
    world = g3.World(g3.Shape3D(sphere, g3.Appearance(texture=make_noise(32, 32, 3), material=g3.Material())))
    assert unpack_glb(save_to_bytes(world))[1] == unpack_glb(save_to_bytes(world, lossless=False))[1]


def make_edited_file(change):
    document, binary = unpack_glb(
        save_to_bytes(g3.World(g3.Switch(make_cube(name="cube"), which=0), g3.Link(g3.SharedGroup())))
    )
    binary = bytearray(binary)
    change(document, document["extensions"]["GROVE3D_scene"], binary)
    return pack_glb(document, bytes(binary))


@pytest.mark.parametrize(
    "change",
    [
        lambda document, _, binary: document["nodes"][0].update(translation=[0, 9, 0]),
        lambda document, _, binary: binary.__setitem__(0, binary[0] ^ 1),
    ],
)
def test_external_edit_overrides_extension(change):
    with pytest.warns(g3.Grove3DWarning, match="has changed since Grove3D saved it"):
        world = g3.load(make_edited_file(change))
    assert world.find(g3.Switch) is None and g3.census(world).triangles == 12


def test_checksum_detects_edited_image_and_ignores_json_formatting(tmp_path):
    path = tmp_path / "model.gltf"
    g3.save(
        g3.Switch(make_cube(appearance_options={"texture": make_noise_texture()}), which=0, translation=(1, 0, 0)), path
    )
    document = json.loads(
        path.read_text(), parse_float=lambda text: int(float(text)) if text.endswith(".0") else float(text)
    )
    path.write_text(json.dumps(document | {"asset": {"version": "2.0"}}, indent=2, sort_keys=True))
    assert g3.load(path).find(g3.Switch)
    Image.fromarray(make_noise(1, 1, 3)).save(next(tmp_path.glob("*.png")))
    with pytest.warns(g3.Grove3DWarning, match="has changed"):
        assert g3.load(path).find(g3.Image2D).width == 1


def find_object_values(extension, name):
    return next(values for class_name, values in extension["objects"] if class_name == name)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda e: e.update(version=2, objects="new"), "GROVE3D_scene: version 2 is unsupported"),
        (lambda e: e["objects"].append(["os.system", {}]), "no class 'os.system'"),
        (lambda e: e["objects"].append(["Renderer", {}]), "no class 'Renderer'"),
        (lambda e: find_object_values(e, "Switch").update(__class__=1), "Switch has no '__class__'"),
        (lambda e: find_object_values(e, "Appearance").update(line_width=-1), "Appearance.line_width"),
        (lambda e: find_object_values(e, "Geometry").update(triangles=[0, 1, 99]), "uses vertex 99"),
        (lambda e: find_object_values(e, "Appearance").update(textures=[{"object": 0}]), "Appearance.textures"),
        (lambda e: find_object_values(e, "Geometry").pop("positions"), "Geometry requires positions"),
        (lambda e: find_object_values(e, "Geometry")["positions"]["array"].update(type="O"), "array types must be in"),
        (lambda e: find_object_values(e, "Switch").update(children=[{"object": 0}]), "cycle"),
        (lambda e: find_object_values(e, "SharedGroup").update(children=[{"object": 2}]), "cannot be a child|cycle"),
        (lambda e: find_object_values(e, "World").update(rest_pose={"dict": [["name", [1]]]}), "rest pose"),
    ],
)
def test_invalid_extension_is_rejected_and_baked_version_loads(change, message):
    data = make_edited_file(lambda _, extension, binary: change(extension))
    with pytest.raises(g3.FormatError, match=message):
        g3.load(data)
    assert g3.census(g3.load(data, lossless=False)).triangles == 12


def test_stored_defaults_override_current_defaults():
    data = make_edited_file(
        lambda _, extension, binary: extension["defaults"]["Appearance"].update(line_width=3, later=1)
    )
    assert g3.load(data).find(g3.Appearance).line_width == 3


def test_version_1_file_loads():
    """The fixture represents files that users have saved. Never regenerate it."""
    world = g3.load(FIXTURE)
    switch, fog = world.children
    link, sprite = switch.children
    (shape,) = link.shared.children
    assert (world.background.color, fog.bounds) == ((0, 0, 1, 1), g3.BoundingSphere())
    assert (switch.which, switch.user_object, sprite.image.pixels.tolist()) == (
        0,
        {1: b"one"},
        make_noise(2, 2, 4).tolist(),
    )
    assert (shape.appearance.material.shininess, shape.appearance.textures[0].generation.mode) == (9, "sphere_map")
    assert (shape.capabilities, shape.matrix.diagonal().tolist()) == (("ALLOW_TRANSFORM_WRITE",), [1, 2, 3, 1])
    assert (g3.census(world).triangles, world.animate(1) and shape.translation.tolist()) == (12, [0, 1.5, 0])


def test_panoramas_keep_their_radiance_and_sharing():
    panorama = g3.HdrImage(make_noise(4, 8, 3) * np.float32(1e3))
    light = g3.EnvironmentLight(panorama=panorama, shadows=False, shadow_map_size=64)
    world = g3.World(light, background=g3.Background(panorama=panorama, panorama_blur=0.5))
    assert describe_scene(g3.load(save_to_bytes(world))) == describe_scene(world)


def test_every_default_can_be_saved():
    world = g3.World(*[g3.Node(user_object=make_instance(object_class)) for object_class in CLASSES])
    saved_defaults = unpack_glb(save_to_bytes(world))[0]["extensions"]["GROVE3D_scene"]["defaults"]
    for object_class in CLASSES:
        assert set(saved_defaults[object_class.__name__]) == {
            n for n, a in object_class._attributes.items() if a.default is not REQUIRED
        }


def test_missing_active_clip_round_trips_and_raises_on_animate():
    world = g3.load(save_to_bytes(g3.World(make_cube(), active_clip="Walk")))
    assert world.active_clip == "Walk"
    with pytest.raises(g3.InvalidValueError, match="no clip 'Walk'"):
        world.animate(0.3)
