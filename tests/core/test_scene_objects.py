"""Capabilities, copying and deallocation, checked for every public SceneObject class."""

import copy
import functools
import gc
import pickle
import warnings
import weakref

import numpy as np
import pytest
from support.images import make_noise, make_renderer

import grove3d as g3

pytestmark = pytest.mark.all_backends

CLASSES = [cls for name in g3.__all__ if isinstance(cls := getattr(g3, name), type) and issubclass(cls, g3.SceneObject)]
CLASSES = [cls for cls in CLASSES if cls not in (g3.Texture, g3.Interpolator)]  # these are abstract
COPIERS = {"deepcopy": copy.deepcopy, "pickle": lambda value: pickle.loads(pickle.dumps(value))}
PIXELS = make_noise(2, 2, 3)
for_every_class = pytest.mark.parametrize("object_type", CLASSES, ids=lambda cls: cls.__name__)


def make_translation_sequence():
    return g3.KeyframeSequence([0, 1], [(0, 0, 0), (1, 0, 0)])


def make_instance(object_type):
    targets = {g3.ColorInterpolator: g3.Material, g3.TransparencyInterpolator: g3.Appearance}
    if issubclass(object_type, g3.Interpolator):
        target = (targets | {g3.SwitchValueInterpolator: g3.Switch}).get(object_type, g3.Node)()
        return object_type(
            1, target, **({"positions": np.eye(3)} if issubclass(object_type, g3.PathInterpolator) else {})
        )
    arguments = {
        g3.AlternateAppearance: [g3.Appearance()],
        g3.AnimationTrack: [make_translation_sequence(), "translation"],
        g3.GeometryUpdater: [g3.box(), abs],
        g3.HdrImage: [np.full((2, 2, 3), 7.5)],
        g3.KeyframeSequence: [[0, 1], [0, 1]],
        g3.Skin: [[[0]], [[1]]],
        **{key: [np.eye(3)] for key in (g3.Geometry, g3.Instances)},
        **{key: ["ab"] for key in (g3.AnimationClip, g3.Text2D, g3.Text3D)},
        **{key: [PIXELS] for key in (g3.Image2D, g3.Raster, g3.Sprite3D, g3.Texture2D, g3.TextureUnit)},
        **{key: [[PIXELS] * 6] for key in (g3.Texture3D, g3.TextureCubeMap)},
    }
    return object_type(*arguments.get(object_type, ())).update(user_id=5, user_object=[1])


def to_comparable(value):
    """Return `value` with each scene object replaced by its class name and attribute values."""
    if isinstance(value, g3.SceneObject):
        return type(value).__name__, {
            name: to_comparable(attribute.get_stored(value)) for name, attribute in value._attributes.items()
        }
    return [to_comparable(element) for element in value] if isinstance(value, tuple) else value


@for_every_class
def test_write_requires_only_the_capability_named_in_error(object_type):
    compiled = make_instance(object_type).compile()
    for name, attribute in object_type._attributes.items():
        if attribute.capability is None or attribute.fixed:
            continue
        with pytest.raises(g3.CapabilityError) as error:
            setattr(compiled, name, getattr(compiled, name))
        if attribute.live:
            capability = str(error.value).split(f"set_capability({object_type.__name__}.")[1].split(")")[0]
            allowed = make_instance(object_type).set_capability(getattr(object_type, capability)).compile()
            setattr(allowed, name, getattr(allowed, name))
            assert allowed.capabilities == (capability,)


@for_every_class
def test_read_raises_after_capability_is_cleared(object_type):
    instance = make_instance(object_type).clear_capability(*object_type.capability_names)
    before = {name: getattr(instance, name) for name in object_type._attributes}
    instance.compile()
    for name in before:
        if (attribute := object_type._attributes[name]).capability is not None:
            with pytest.raises(g3.CapabilityError, match=attribute.list_capabilities()[0]):
                getattr(instance, name)
    assert repr(instance).startswith(object_type.__name__)
    assert COPIERS["pickle"](instance).compiled and not instance.duplicate().compiled


@for_every_class
def test_copies_are_equal_and_independent(object_type):
    instance = make_instance(object_type)
    for copier in (*COPIERS.values(), object_type.duplicate):
        duplicate = copier(instance)
        np.testing.assert_equal(to_comparable(duplicate), to_comparable(instance))
        assert (duplicate.references() == instance.references()) == (
            copier is object_type.duplicate or not instance.references()
        )
        duplicate.name = "twin"
        assert instance.name != "twin"


def wait_for_changes(node, scheduler):
    while True:
        yield g3.WakeupOr(g3.WakeupOnTransformChange(node), g3.WakeupOnCollisionEntry(node))


def make_full_featured_world():
    """Return a world with skinning, morphing, tracks, behaviours, links, view rules, text and textures."""
    camera = g3.Camera.perspective(60, translation=(0, 0, 8))
    cube, bone = g3.box(), g3.Group(name="bone")
    vertex_count, clip = len(cube.positions), g3.AnimationClip("go")
    bone.add_track(g3.AnimationTrack(make_translation_sequence(), "translation", clip))
    skin = g3.Skin(np.zeros((vertex_count, 1), int), np.ones((vertex_count, 1)))
    morph_target = g3.MorphTarget(positions=cube.positions)
    arm = g3.SkinnedMesh(cube, skin=skin, joints=[bone], skeleton=g3.Group(bone), targets=[morph_target], weights=[0.2])
    appearance = g3.Appearance(texture=g3.TextureUnit(PIXELS, generation=g3.TexCoordGeneration()))
    shared = g3.SharedGroup(g3.DistanceLOD(g3.Billboard(g3.Shape3D(cube, appearance)), distances=[50]))
    spinner = g3.Shape3D(g3.Text3D("T", size=2), translation=(-3, 1, 0), capabilities="ALLOW_TRANSFORM_WRITE")
    wave = g3.box().set_capability("ALLOW_POSITIONS_WRITE")
    return g3.World(
        g3.Shape3D(wave, translation=(3, -2, 0)),
        g3.GeometryUpdater(wave, functools.partial(np.multiply, wave.positions)),
        g3.Behavior(functools.partial(wait_for_changes, spinner)),
        *(camera, arm, spinner, g3.RotationInterpolator(4, spinner), g3.DirectionalLight(), g3.AmbientLight()),
        g3.ViewSpecificGroup(g3.Link(shared, translation=(0, 3, 0)), cameras=[camera]),
        g3.Switch(g3.OrderedGroup(g3.Link(shared, translation=(0, -3, 0))), which=0),
        g3.Text2D("a", size=2, translation=(3, 2, 0)),
        g3.Node(z_target="origin", z_reference=camera, capabilities="ALLOW_TRANSFORM_WRITE"),
        active_camera=camera,
        auto_align=True,
        background=(0, 0, 0.2),
    )


def run_all_queries(world, camera=None, time=0.5):
    """Advance `world` to `time`, and return the results of rendering, picking and bounds queries."""
    camera = camera or world.active_camera
    scheduler = g3.Scheduler(world, camera).step(0).step(time)
    world.animate(scheduler.time)
    hits = g3.pick_all(world, g3.PickRay((0.9, 0.1, 5), (0, 0, -1))) + g3.pick_all(world, g3.BoundingSphere(radius=9))
    pixel_hit = g3.pick(world, g3.PickPixel(camera, 16, 5, (32, 32)))
    hit_summaries = [(hit.distance, hit.normal, len(hit.path)) for hit in (*hits, pixel_hit)]
    return (
        make_renderer().render(world, camera).color,
        hit_summaries,
        pixel_hit.texcoords,
        world.bounding_box(),
        world.tree().count("\n"),
    )


@pytest.mark.parametrize("copier", [*COPIERS.values(), g3.World.duplicate])
def test_world_copy_behaves_identically_and_independently(copier):
    world = make_full_featured_world()
    run_all_queries(world, time=0.25)
    duplicate = copier(world)
    np.testing.assert_equal(run_all_queries(duplicate), run_all_queries(make_full_featured_world()))
    assert world.find("bone").translation[0] == 0.25
    assert g3.reset_pose(duplicate) is not world and duplicate.find("bone").translation[0] == 0


def test_clearing_read_capabilities_does_not_affect_engine(tmp_path):
    world = make_full_featured_world()
    camera = world.active_camera
    for scene_object in list(world.find_all(g3.SceneObject)):
        scene_object.clear_capability(*[name for name in scene_object.capability_names if name.endswith("_READ")])
    np.testing.assert_equal(run_all_queries(world.compile(), camera), run_all_queries(make_full_featured_world()))
    assert g3.render(world).color.any() and g3.duration(world) == 1
    assert g3.collisions(world, world.find(g3.SkinnedMesh)) == []
    for suffix in ("glb", "m3g", "obj", "ply", "stl"):
        with warnings.catch_warnings(action="ignore", category=g3.Grove3DWarning):  # export warnings
            g3.save(world, tmp_path / f"busy.{suffix}")
        assert g3.census(g3.load(tmp_path / f"busy.{suffix}")).triangles > 24


@pytest.fixture
def gc_disabled():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


def test_world_is_freed_by_reference_counting(gc_disabled):
    # kernel compilation leaves reference cycles that hold the callers' frames
    run_all_queries(make_full_featured_world())
    world = make_full_featured_world()
    run_all_queries(world)
    (surviving_renderer := make_renderer()).render(world)
    refs = [weakref.ref(scene_object) for scene_object in world.find_all(g3.SceneObject)]
    del world
    assert [scene_object for ref in refs if (scene_object := ref()) is not None] == []
    assert surviving_renderer.render(g3.World(), g3.Camera()).depth.max() == 0


def test_a_long_chain_is_drawn_and_freed(gc_disabled):
    root = leaf = g3.Shape3D(g3.box())
    for _ in range(10_000):
        root = g3.Group(root, translation=(0, 0, -0.001))
    assert make_renderer().render(root, g3.Camera()).depth[16, 16] == pytest.approx(-g3.world_bounds(root).high[2])
    leaf = weakref.ref(leaf)
    del root
    assert leaf() is None
