"""The SDL window, on a private Xvfb display or with SDL's dummy video driver."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support.desktop import HEADLESS_ENVIRONMENT, SHOW_SCRIPT, VIEW_COMMAND, open_desktop
from support.viewer_scene import SIZE, find_color_centroid, make_two_box_world

import grove3d as g3

pytest.importorskip("pygame", reason="pygame-ce is not installed (the viewer extra)")


def test_drag_orbits_and_click_picks(tmp_path):
    with open_desktop([sys.executable, "-c", SHOW_SCRIPT], tmp_path) as desktop:
        assert np.array_equal(
            desktop.capture_screen()[40:240, :320], g3.render(make_two_box_world(), size=SIZE).color[40:, :, :3]
        )
        assert "libGL" not in Path(f"/proc/{desktop.process.pid}/maps").read_text()

        # A drag of 196 pixels orbits by 180 degrees, after which the blue box is on the left.
        desktop.run_xdotool(
            "mousemove", 20, 200, "mousedown", 1, "mousemove", 120, 200, "mousemove", 216, 200, "mouseup", 1
        )
        desktop.wait_until(lambda: (find_color_centroid(desktop.capture_screen(), 2) or SIZE)[0] < 110)
        desktop.run_xdotool("windowsize", desktop.window, 600, 400)
        desktop.wait_until(lambda: (find_color_centroid(desktop.capture_screen(), 0) or (0, 0))[0] > 350)
        desktop.run_xdotool("mousemove", *find_color_centroid(desktop.capture_screen(), 2), "click", 1)
        assert desktop.close_window() == "blue (600, 400)\n"


def test_the_command_saves_a_screenshot_and_copies_the_camera(tmp_path):
    g3.save(g3.World(*make_two_box_world().children), tmp_path / "boxes.obj")
    with open_desktop([*VIEW_COMMAND, "boxes.obj", "--size", "320x240"], tmp_path) as desktop:
        desktop.run_xdotool("mousemove", 100, 100, "click", 5, "key", "p", "k")
        exec(desktop.close_window(), namespace := {"g3": g3})
    expected = g3.render(g3.load(tmp_path / "boxes.obj"), namespace["camera"], size=SIZE).color
    assert abs(expected.astype(int) - Image.open(tmp_path / "grove3d-1.png")).max() <= 1


def test_missing_display_error_suggests_the_render_command(tmp_path):
    g3.save(g3.Shape3D(g3.box()), tmp_path / "box.stl")
    environment = HEADLESS_ENVIRONMENT | {"SDL_VIDEODRIVER": "", "XDG_RUNTIME_DIR": str(tmp_path)}
    result = subprocess.run(
        [*VIEW_COMMAND, tmp_path / "box.stl"], env=environment, capture_output=True, text=True, timeout=60
    )
    assert result.returncode == 1
    (line,) = result.stderr.splitlines()
    assert "no display" in line
    assert "grove3d render" in line


def test_missing_pygame_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pygame", None)
    monkeypatch.delitem(sys.modules, "grove3d.viewer.window", raising=False)
    with pytest.raises(g3.MissingExtraError, match=r"grove3d\[viewer\]"):
        g3.show(make_two_box_world())


def test_dropped_file_is_loaded_or_its_error_is_shown(tmp_path, monkeypatch):
    from grove3d.viewer.window import Window, pygame

    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    g3.save(g3.Shape3D(g3.box()), tmp_path / "bóx.stl")
    viewer = g3.Viewer(initial_scene := make_two_box_world(), size=SIZE)
    with Window(viewer) as window:
        pygame.event.post(pygame.Event(pygame.DROPFILE, file=str(tmp_path / "missing.obj")))
        window.step(0)
        assert viewer.scene is initial_scene
        assert "missing.obj" in viewer.message
        pygame.event.post(pygame.Event(pygame.DROPFILE, file=str(tmp_path / "bóx.stl")))
        window.step(1)
        assert g3.census(viewer.scene).triangles == 12
        previous_frame = viewer.frame
        window.step(2)
        assert viewer.frame is previous_frame


def test_idle_window_closes_without_waiting_for_another_event(monkeypatch):
    from grove3d.viewer.window import Window, pygame

    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setattr(pygame.event, "peek", lambda: pytest.fail("a closed window waits for input"))
    with Window(g3.Viewer(make_two_box_world(), size=SIZE)) as window:
        pygame.event.post(pygame.Event(pygame.QUIT))
        window.run()
        assert not window.is_open
