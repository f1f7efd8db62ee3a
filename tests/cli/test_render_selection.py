"""`--camera`, `--scene` and `--up`."""

import json

import numpy as np
import pytest
from PIL import Image
from support.command_line import run_cli

import grove3d as g3
from grove3d.viewer.window import load_to_show

SIZE = (24, 24)


@pytest.fixture(autouse=True)
def write_model(tmp_path, monkeypatch):
    """Write a.gltf: the scene "box" has the cameras "near" and "far", and the scene "ball" has none."""
    monkeypatch.chdir(tmp_path)
    cameras = [g3.Camera(name=name, translation=(1, 1, z), near=0.1) for name, z in (("near", 5), ("far", 12))]
    box_group = g3.Group(g3.Shape3D(g3.box()), *cameras, name="box")
    g3.save(g3.World(box_group, g3.Shape3D(g3.sphere(), name="ball")), "a.gltf", lossless=False)
    document = json.loads((tmp_path / "a.gltf").read_text())
    names = [node.get("name") for node in document["nodes"]]
    document["scenes"] = [{"name": name, "nodes": [names.index(name)]} for name in ("box", "ball")]
    (tmp_path / "a.gltf").write_text(json.dumps(document))


def render_from(camera_name):
    world = g3.load("a.gltf")
    return g3.render(world, world.find(camera_name), size=SIZE).color


@pytest.mark.parametrize(("key", "name"), [("near", "near"), ("far", "far"), (0, "near"), (1, "far")])
def test_render_uses_the_selected_camera(key, name):
    run_cli("render", "a.gltf", "-o", "command.png", "--size", "24", "--camera", key)
    g3.render_file("a.gltf", "still.png", size=SIZE, camera=key)
    g3.render_file("a.gltf", "%d.png", size=SIZE, camera=key, duration=1, fps=1)
    for path in ("command.png", "still.png", "0.png"):
        np.testing.assert_array_equal(Image.open(path), render_from(name))


def test_render_uses_the_selected_scene():
    g3.save(g3.Geometry(g3.box().positions, g3.box().triangles), "b.stl")
    run_cli("render", "a.gltf", "-o", "command.png", "--size", "24", "--scene", "ball")
    g3.render_file("a.gltf", "still.png", size=SIZE, scene=1)
    outcomes = g3.render_batch(["a.gltf", "b.stl"], "out", size=SIZE, scene="ball", jobs=1)
    assert [outcome.error for outcome in outcomes] == [None, None]
    for path in ("command.png", "still.png", "out/a.png"):
        np.testing.assert_array_equal(Image.open(path), g3.render(g3.load("a.gltf", gltf_scene=1), size=SIZE).color)


def test_info_view_and_convert_select_a_camera_and_a_scene():
    assert json.loads(run_cli("info", "a.gltf", "--json", "--scene", "ball").stdout)["cameras"] == 0
    assert "position    (1, 1, 12)\ndirection   (0, 0, -1)" in run_cli("info", "a.gltf", "--camera", "far").stdout
    assert load_to_show("a.gltf", SIZE, camera="far").active_camera.name == "far"
    run_cli("convert", "a.gltf", "b.glb", "--camera", "far", "--scene", "box")
    assert g3.load("b.glb").active_camera.name == "far"


@pytest.mark.parametrize(("option", "choice"), [("--camera", "near"), ("--scene", "ball")])
def test_unknown_name_lists_the_choices(option, choice):
    result = run_cli("render", "a.gltf", "-o", "a.png", option, "other")
    assert result.exit_code == 1 and choice in result.stderr


@pytest.mark.parametrize("output", ["0.png", "%d.png"])
@pytest.mark.parametrize(("up", "angle", "axis"), [("z", 90, (1, 0, 0)), ("-y", 180, (1, 0, 0)), ("x", -90, (0, 0, 1))])
def test_up_rotates_the_studio_environment(output, up, angle, axis):
    def render_ball(rotation_angle, up_axis):
        ball = g3.Shape3D(g3.sphere(), g3.Appearance(material=g3.PhysicalMaterial(metallic=1, roughness=0.3)))
        g3.render_file(ball.rotate(rotation_angle, axis), output, size=SIZE, up=up_axis, fps=0.25)
        return np.array(Image.open("0.png"), int)

    assert abs(render_ball(angle, up) - render_ball(0, "y")).max() <= 1
