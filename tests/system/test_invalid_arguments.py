"""Replaces each argument of a valid public call with malformed values: the call must succeed or raise a typed error."""

import inspect
import io
import math
import warnings

import numpy as np
import pytest

import grove3d as g3

MALFORMED_VALUES = {
    "None": None,
    "text": "text",
    "object": object(),
    "negative": -1,
    "zero": 0,
    "fraction": 1.5,
    "NaN": math.nan,
    "infinity": math.inf,
    "empty list": [],
    "empty rows": np.zeros((0, 3)),
    "ragged": [[0, 1, 2], [1]],
    "pair": np.array([1, 2]),
    "zero vector": (0, 0, 0),
    "NaN vector": (math.nan,) * 3,
    "text vector": ("a", "b", "c"),
    "five numbers": np.arange(5),
    "2x5": np.ones((2, 5)),
    "NaN 3x3": np.full((3, 3), math.nan),
    "zero 4x4": np.zeros((4, 4)),
    "NaN 4x4": np.full((4, 4), math.nan),
    "3D": np.ones((2, 2, 2)),
}
SIZE, ORIGIN, AXIS = (8, 8), (0, 0, 0), (0, 0, 1)
SQUARE = [(0, 0, 0), (1, 0, 0), (1, 1, 0), (0, 1, 0)]


def make_pixels():
    return np.zeros((4, 4, 3), np.uint8)


def make_camera():
    return g3.Camera(translation=(0, 0, 5))


def make_world():
    keys = g3.KeyframeSequence([0, 1], [ORIGIN, AXIS])
    shape = g3.Shape3D(g3.box()).add_track(g3.AnimationTrack(keys, "translation", g3.AnimationClip("walk")))
    world = g3.World(shape, camera := make_camera())
    return world.update(active_camera=camera)


def list_valid_calls():
    """Return (function, required arguments) pairs on new objects. Optional parameters are probed too."""
    world, camera, box, image = make_world(), make_camera(), g3.box(), g3.Image2D(make_pixels())
    shape, ray, alpha, renderer = world.children[0], g3.PickRay((0, 0, 5), (0, 0, -1)), g3.Alpha(), g3.Renderer(*SIZE)
    keys, clip, canvas = g3.KeyframeSequence([0, 1], [ORIGIN, AXIS]), g3.AnimationClip("run"), g3.Canvas(*SIZE)
    frame = g3.Frame({"color": np.zeros((8, 8, 4), np.uint8), "depth": np.zeros((8, 8), np.float32)})
    viewer = g3.Viewer(make_world(), size=SIZE)
    all_bounds = g3.BoundingBox((0, 0, 0), (1, 1, 1)), g3.BoundingSphere(), g3.BoundingPolytope([(0, 0, 1, 0)])
    return [
        *[(function, ()) for function in (g3.box, g3.cone, g3.cylinder, g3.plane, g3.sphere, g3.torus)],
        *[(function, (4,)) for function in (g3.line_strips, g3.quads, g3.triangle_fans, g3.triangle_strips)],
        *[(function, (world,)) for function in (g3.census, g3.clips, g3.duration, g3.expose, g3.reset_pose)],
        *[(function, (world,)) for function in (g3.world_bounds, g3.framing_camera, g3.to_trimesh, g3.Scheduler)],
        *[(function, (world, ray)) for function in (g3.pick, g3.pick_all, g3.pick_any)],
        *[(function, (0.5,)) for function in (alpha.value, alpha.finished, alpha.pause)],
        *[(bounds.contains, (ORIGIN,)) for bounds in all_bounds],
        *[(bounds.distance, (ORIGIN,)) for bounds in all_bounds],
        *[(bounds.intersects, (bounds,)) for bounds in all_bounds],
        *[(bounds.transformed, (np.eye(4),)) for bounds in all_bounds],
        *[(bounds.combined, (bounds,)) for bounds in all_bounds[:2]],
        (g3.Alpha().pause(0).resume, (1,)),
        (g3.Viewer, (world,), {"size": SIZE}),
        (viewer.open, (world,)),
        (viewer.handle, (g3.InputEvent("key_down", "w"),)),
        (viewer.move_light, (1, 1)),
        (viewer.pick, ((1, 1),)),
        (viewer.say, ("text",)),
        (viewer.screenshot, ("a.png",)),
        (viewer.update, (0,)),
        (g3.polygons, (SQUARE, [[0, 1, 2, 3]])),
        (g3.triangulate, (SQUARE,)),
        (g3.with_normals, (box,)),
        (g3.NormalGenerator, (box,)),
        (g3.quaternion, (30, AXIS)),
        (g3.cast_rays, (world, [(0, 0, 5)], [(0, 0, -1)])),
        (g3.collisions, (world, shape)),
        (g3.studio_lights, (camera,)),
        (g3.from_trimesh, (None,)),
        (g3.load, (b"v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3",)),
        (g3.save, (box, "a.stl")),
        (g3.find_camera, (world, 0)),
        (g3.save_video, ([make_pixels()], "a.gif")),
        (g3.render, (world,), {"size": SIZE}),
        (g3.render_svg, (world,), {"size": SIZE}),
        (g3.render_file, (world, "a.png"), {"size": SIZE}),
        (g3.render_batch, ([], "out")),
        (renderer.render, (world,)),
        (renderer.render_views, (world, [camera])),
        (renderer.render_into, (image, world)),
        (g3.VectorRenderer(*SIZE).render, (world,)),
        (g3.Figure("<svg/>", SIZE).save, ("a.svg",)),
        (frame.save, (io.BytesIO(),)),
        (canvas.clear, ()),
        (canvas.draw, (world, camera)),
        (canvas.frame, ()),
        (canvas.overlay, (image,)),
        (canvas.paste, (frame, camera)),
        (g3.Camera.from_opencv, ([(8, 0, 4), (0, 8, 4), (0, 0, 1)], np.eye(3), ORIGIN, SIZE)),
        (g3.Camera.generic, (np.eye(4),)),
        (g3.Camera.off_axis, ((-1, -1, 0), (1, -1, 0), (-1, 1, 0), AXIS)),
        (g3.Camera.orthographic, ()),
        (g3.Camera.perspective, ()),
        (camera.project, (SQUARE, SIZE)),
        (camera.unproject, ([(1, 1, 1)], SIZE)),
        (camera.stereo_pair, (SIZE,)),
        (camera.to_opencv, (SIZE,)),
        (world.add, (g3.Group(),)),
        (world.insert, (0, g3.Group())),
        (world.remove, (shape,)),
        (world.animate, (0.5,)),
        (world.align, ()),
        (world.find, ("name",)),
        (world.find_all, (g3.Node,)),
        (world.paths_to, (shape,)),
        (world.pick, (ray,)),
        (shape.add_track, (g3.AnimationTrack(keys, "scale"),)),
        (shape.look_at, (AXIS,)),
        (shape.rotate, (30, AXIS)),
        (shape.translate, (AXIS,)),
        (shape.transform_to, (world,)),
        (shape.has_capability, ("ALLOW_SCOPE_READ",)),
        (shape.set_capability, ("ALLOW_SCOPE_READ",)),
        (shape.clear_capability, ("ALLOW_SCOPE_READ",)),
        (keys.sample, ([0.5],)),
        (clip.position, (0,)),
        (clip.set_position, (0, 0)),
        (clip.set_speed, (1, 0)),
        (image.write, (0, 0, make_pixels())),
        (g3.MorphTarget.between, (box, box)),
        (g3.Skin.from_ranges, (4, [(0, 1, 0, 4)])),
        (g3.SkinnedMesh(box).bind, ()),
        (g3.Scheduler(world).step, (0,)),
        (g3.pick(world, ray).texcoords_of, (0,)),
        (g3.PickCone, (ORIGIN, AXIS, 10)),
        (g3.PickCylinder, (ORIGIN, AXIS, 1)),
        (g3.PickPixel, (camera, 1, 1, SIZE)),
        (g3.PickPoint, (ORIGIN,)),
        (g3.PickRay, (ORIGIN, AXIS)),
        (g3.PickSegment, (ORIGIN, AXIS)),
        (g3.BoundingPolytope, ([(0, 0, 1, 0)],)),
        (g3.AlternateAppearance, (g3.Appearance(),)),
        (g3.AnimationClip, ("run",)),
        (g3.AnimationTrack, (keys, "translation")),
        (g3.KeyframeSequence, ([0, 1], [ORIGIN, AXIS])),
        (g3.Geometry, (SQUARE, [(0, 1, 2)])),
        (g3.GeometryUpdater, (box, print)),
        (g3.Image2D, (make_pixels(),)),
        (g3.Instances, (SQUARE,)),
        (g3.Skin, ([[0]], [[1]])),
        (g3.Submesh, ([(0, 1, 2)],)),
        (g3.Texture2D, (image,)),
        (g3.Texture3D, ([image],)),
        (g3.TextureCubeMap, ([image] * 6,)),
        (g3.TextureUnit, (g3.Texture2D(image),)),
        *[(node_type, (image,)) for node_type in (g3.Raster, g3.Sprite3D)],
        *[(text_type, ("A",)) for text_type in (g3.Text2D, g3.Text3D)],
        *[(node_type, (alpha, shape)) for node_type in (g3.PositionInterpolator, g3.RotationInterpolator)],
        (g3.ScaleInterpolator, (alpha, shape)),
        (g3.ColorInterpolator, (alpha, g3.Material())),
        (g3.TransparencyInterpolator, (alpha, g3.Appearance())),
        (g3.SwitchValueInterpolator, (alpha, g3.Switch())),
        *[
            (node_type, (alpha, shape), {"knots": [0, 1], "positions": [ORIGIN, AXIS]})
            for node_type in (g3.PathInterpolator, g3.SplinePathInterpolator)
        ],
        (g3.InputEvent, ("key_down",)),
        (g3.WakeupOnElapsedTime, (1,)),
        *[(wakeup_type, (shape,)) for wakeup_type in (g3.WakeupOnCollisionEntry, g3.WakeupOnTransformChange)],
        (g3.WakeupOnViewPlatformEntry, (all_bounds[0],)),
        *[(wakeup_type, (g3.WakeupOnActivation(),)) for wakeup_type in (g3.WakeupAnd, g3.WakeupOr)],
        *[(public_type, ()) for public_type in list_default_constructible_types()],
    ]


def list_default_constructible_types():
    public_values = (getattr(g3, name) for name in sorted(g3.__all__))
    base_types = (g3.SceneObject, g3.Bounds, g3.Wakeup, g3.Canvas)
    return [
        value
        for value in public_values
        if inspect.isclass(value)
        and issubclass(value, base_types)
        and not inspect.isabstract(value)
        and value is not g3.Texture
        and all(
            parameter.default is not parameter.empty
            or parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
            for parameter in inspect.signature(value).parameters.values()
        )
    ]


def list_argument_keys(function, arguments):
    """Return the index of each of `arguments`, and the name of each other parameter or declared attribute."""
    parameters = list(inspect.signature(function).parameters.values())
    passed_names = {parameter.name for parameter in parameters[: len(arguments)]}
    names = [parameter.name for parameter in parameters if parameter.default is not parameter.empty]
    names += getattr(function, "_attributes", ())
    passed_names |= {g3.Text2D: {"image"}, g3.Text3D: {"positions"}}.get(function, set())  # derived from the text
    return [*range(len(arguments)), *(name for name in dict.fromkeys(names) if name not in passed_names)]


def iter_untyped_errors(function, arguments, options=None):
    for key in list_argument_keys(function, arguments):
        for label, value in MALFORMED_VALUES.items():
            call_arguments = [value if index == key else argument for index, argument in enumerate(arguments)]
            call_options = (options or {}) | ({key: value} if isinstance(key, str) else {})
            try:
                with warnings.catch_warnings(action="error", category=RuntimeWarning):
                    result = function(*call_arguments, **call_options)
                    if inspect.isgenerator(result):
                        list(result)
            except (g3.Grove3DError, OSError):
                pass
            except Exception as error:
                yield function.__qualname__, key, label, error


@pytest.mark.filterwarnings("ignore::grove3d.Grove3DWarning")
def test_malformed_arguments_raise_only_typed_errors(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    failures = [
        f"{name}, argument {key} = {label}: {error!r}"
        for index in range(len(list_valid_calls()))
        for name, key, label, error in iter_untyped_errors(*list_valid_calls()[index])
    ]
    assert not failures, "\n".join(failures)
