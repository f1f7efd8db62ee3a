"""Adapter selection, device errors, and the wgpu back end in the CLI, viewer, widget and window."""

import copy
import io
import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image
from support.desktop import SHOW_SCRIPT, open_desktop
from support.images import (
    RED,
    assert_colors_close,
    compare_images,
    make_pixel_camera,
    make_quad,
    make_renderer,
    render_nodes,
)
from support.viewer_scene import SIZE, find_color_centroid, make_two_box_world

import grove3d as g3
from grove3d.cli import grove3d

pytestmark = pytest.mark.gpu_only


def test_device_limit_errors_name_the_exceeded_limit(gpu, monkeypatch):
    monkeypatch.setitem(gpu.device.get_device().limits, "max-buffer-size", 50_000)
    with pytest.raises(g3.DeviceError, match=r"meshes.* can address only 50,000"):
        render_nodes(g3.Shape3D(g3.sphere(segments=99)))
    monkeypatch.setitem(gpu.device.get_device().limits, "max-texture-dimension-2d", 16)
    with pytest.raises(g3.DeviceError, match="the frame's width or height is 32"):
        render_nodes(make_quad())


def make_adapter(adapter_type, api="Vulkan", features=("indirect-first-instance", "depth32float-stencil8")):
    info = {"adapter_type": adapter_type, "backend_type": api, "device": "Some"}
    return SimpleNamespace(info=info, summary=f"Some {adapter_type} via {api}", features=features)


def test_adapter_missing_a_feature_ranks_last_and_raises(gpu, monkeypatch):
    monkeypatch.delenv("GROVE3D_ADAPTER", raising=False)
    adapters = [make_adapter("DiscreteGPU", features=["depth32float-stencil8"]), make_adapter("CPU")]
    assert gpu.device.select_adapter(adapters) is adapters[1]
    with pytest.raises(g3.DeviceError, match="lacks indirect-first-instance"):
        gpu.device.GpuDevice(adapters[0])


def test_the_fastest_adapter_is_chosen_unless_one_is_named(gpu, monkeypatch):
    monkeypatch.delenv("GROVE3D_ADAPTER", raising=False)
    adapters = [
        make_adapter("CPU"),
        make_adapter("DiscreteGPU", "OpenGL"),
        make_adapter("DiscreteGPU"),
        make_adapter("IntegratedGPU"),
    ]
    assert gpu.device.select_adapter(adapters) is adapters[2]
    with pytest.raises(g3.DeviceError, match="no Vulkan, Metal or Direct3D 12 adapter"):
        gpu.device.select_adapter(adapters[1:2])
    monkeypatch.setenv("GROVE3D_ADAPTER", "integrated")
    assert gpu.device.select_adapter(adapters) is adapters[3]
    monkeypatch.setenv("GROVE3D_ADAPTER", "voodoo")
    with pytest.raises(g3.DeviceError, match=r"voodoo.* only adapters are Some CPU via Vulkan"):
        gpu.device.select_adapter(adapters)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_rendering_after_fork_raises_device_error():
    render_nodes(shape := make_quad())
    if not (child := os.fork()):
        try:
            render_nodes(shape)
        except g3.DeviceError as error:
            os._exit("fork" not in str(error))
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.skipif(sys.platform != "linux", reason="other platforms have APIs besides Vulkan")
def test_cli_without_a_driver_names_the_package_to_install(tmp_path):
    g3.save(g3.Shape3D(g3.box()), model := tmp_path / "box.stl")
    command = [sys.executable, "-m", "grove3d.cli", "render", model, "-o", tmp_path / "box.png", "--backend", "gpu"]
    environment = os.environ | dict.fromkeys(("VK_DRIVER_FILES", "VK_ICD_FILENAMES"), str(tmp_path / "none.json"))
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert result.returncode == 1 and "mesa-vulkan-drivers" in result.stderr and "Traceback" not in result.stderr


def test_the_missing_extra_is_named():
    code = "import sys; sys.modules['wgpu'] = None; import grove3d; grove3d.Renderer(backend='gpu')"
    assert "grove3d[gpu]" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr


def test_backend_attribute_can_be_copied_and_reassigned():
    gpu_renderer = copy.deepcopy(make_renderer())
    assert (
        gpu_renderer.properties().keys() >= {"adapter", "api", "hardware"}
        and gpu_renderer.properties()["backend"] == "gpu"
    )
    gpu_renderer.backend = "cpu"
    assert "adapter" not in gpu_renderer.properties()
    assert_colors_close(gpu_renderer.render(make_quad(RED), make_pixel_camera()).color, RED, 0)


def test_cli_renders_with_the_gpu_backend(tmp_path, gpu_counters):
    g3.save(g3.World(g3.Shape3D(g3.box())), model := tmp_path / "box.obj")
    for name in ("cpu", "gpu"):
        assert not gpu_counters["draws"]
        arguments = ["render", str(model), "-o", str(tmp_path / f"{name}.png"), "--size", "64", "--backend", name]
        assert CliRunner().invoke(grove3d, arguments).exit_code == 0
    actual, expected = (np.asarray(Image.open(tmp_path / f"{name}.png")) for name in ("gpu", "cpu"))
    assert gpu_counters["draws"] and compare_images(actual, expected, 4)[0] < 1


def test_gpu_viewer_matches_cpu_viewer_after_key_events(gpu_counters):
    from grove3d.viewer.input_state import InputState
    from grove3d.viewer.viewer import Viewer

    gpu_viewer, cpu_viewer = viewers = [
        Viewer(make_two_box_world(), size=(96, 64), backend=name) for name in ("gpu", "cpu")
    ]
    for index, key in enumerate("h123xfcr"):
        for viewer in viewers:
            InputState(viewer.handle).report("key_down", key)
            viewer.size = 96 + index, 64
            viewer.move_light(20, 10)
            assert viewer.update(0)
        assert compare_images(gpu_viewer.frame.color, cpu_viewer.frame.color, 4)[0] < 1.5
    assert gpu_counters["draws"] >= 8


def test_widget_sends_gpu_frames(gpu_counters, monkeypatch):
    pytest.importorskip("anywidget", reason="anywidget is not installed (the notebook extra)")
    from grove3d.viewer.viewer import Viewer
    from grove3d.viewer.widget import Widget

    widget, images = Widget(Viewer(make_two_box_world(), size=SIZE, backend="gpu")), []
    monkeypatch.setattr(
        widget, "send", lambda _, buffers: images.extend(Image.open(io.BytesIO(data)) for data in buffers)
    )
    for size in (None, [400, 300], None):
        widget._handle_request({"view": 1, "first": not images, "size": size, "events": []}, [])
    widget.close()
    assert gpu_counters["draws"] and [image.size for image in images] == [SIZE, (400, 300), (400, 300)]
    np.testing.assert_array_equal(images[-1], widget.viewer.frame.color[..., :3])
    assert find_color_centroid(images[-1], 0) < find_color_centroid(images[-1], 2)


def test_window_displays_gpu_frames(tmp_path):
    script = SHOW_SCRIPT.replace("size=", "backend='gpu', size=") + "print(viewer.renderer.properties()['backend'])"
    with open_desktop([sys.executable, "-c", script], tmp_path) as desktop:
        expected = g3.render(make_two_box_world(), size=SIZE, backend="gpu").color
        np.testing.assert_array_equal(desktop.capture_screen()[40:240, :320], expected[40:, :, :3])
        desktop.run_xdotool(
            "mousemove", 20, 200, "mousedown", 1, "mousemove", 120, 200, "mousemove", 216, 200, "mouseup", 1
        )
        desktop.wait_until(lambda: (find_color_centroid(desktop.capture_screen(), 2) or SIZE)[0] < 110)
        desktop.run_xdotool("windowsize", desktop.window, 600, 400)
        desktop.wait_until(lambda: (find_color_centroid(desktop.capture_screen(), 0) or (0, 0))[0] > 350)
        desktop.run_xdotool("mousemove", *find_color_centroid(desktop.capture_screen(), 2), "click", 1)
        assert desktop.close_window() == "blue (600, 400)\ngpu\n"
