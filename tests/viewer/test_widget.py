"""The notebook widget, including an end-to-end test in Chromium against a JupyterLab server on loopback."""

import io
import json
import os
import secrets
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from support.paths import TESTS_DIRECTORY
from support.polling import wait_until
from support.viewer_scene import SIZE, find_color_centroid, make_two_box_world

import grove3d as g3

CELLS = [
    f"import sys; sys.path.insert(0, {str(TESTS_DIRECTORY / 'support')!r})\nimport grove3d as g3, viewer_scene\n"
    "world = viewer_scene.make_two_box_world()\nviewer = g3.show(world, size=viewer_scene.SIZE)",
    "viewer.picked.appearance.material.diffuse = (0, 1, 0)\nprint('picked', viewer.picked is world.children[0])",
]
BROWSER_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@pytest.fixture
def page():
    api = pytest.importorskip("playwright.sync_api", reason="playwright is not installed (the test extra)")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    with api.sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=BROWSER_FLAGS)
        page = browser.new_page(viewport={"width": 1000, "height": 900})
        page.set_default_timeout(90_000)
        yield page
        browser.close()


@pytest.fixture
def notebook_url(tmp_path):
    for name in ("jupyterlab", "anywidget"):
        pytest.importorskip(name, reason=f"{name} is not installed (the test extra)")
    cells = [
        {"cell_type": "code", "source": code, "metadata": {}, "outputs": [], "execution_count": None} for code in CELLS
    ]
    metadata = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    (tmp_path / "boxes.ipynb").write_text(
        json.dumps({"cells": cells, "metadata": metadata, "nbformat": 4, "nbformat_minor": 4})
    )
    directory_variables = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR")
    environment = (
        os.environ
        | dict.fromkeys(directory_variables, str(tmp_path / "jupyter"))
        | {"JUPYTER_TOKEN": secrets.token_hex()}
    )
    options = [
        "--ip=127.0.0.1",
        "--port=0",
        "--no-browser",
        "--allow-root",
        "--LabApp.extension_manager=readonly",
        "--LabApp.news_url=None",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LanguageServerManager.autodetect=False",
    ]
    with subprocess.Popen([sys.executable, "-m", "jupyterlab", *options], cwd=tmp_path, env=environment) as server:
        try:
            server_info_path = tmp_path / "jupyter" / f"jpserver-{server.pid}.json"
            server_info = json.loads(wait_until(lambda: server_info_path.exists() and server_info_path.read_text()))
            yield f"{server_info['url']}doc/tree/boxes.ipynb?token={server_info['token']}"
        finally:
            server.terminate()


def test_frames_are_jpeg_during_interaction_and_lossless_when_idle(monkeypatch):
    pytest.importorskip("anywidget", reason="anywidget is not installed (the notebook extra)")
    from grove3d.viewer.widget import Widget

    widget, replies = Widget(g3.Viewer(make_two_box_world(), size=SIZE)), []
    monkeypatch.setattr(widget, "send", lambda *reply: replies.append(reply))

    def request_frame(*events, size=None):
        widget._handle_request({"view": 1, "first": False, "size": size, "events": events}, [])
        reply, buffers = replies.pop()
        return reply["wait"], [Image.open(io.BytesIO(buffer)) for buffer in buffers]

    delay, (interactive_image,) = request_frame({"kind": "wheel", "wheel": [0, 1]}, size=[200, 100])
    assert (interactive_image.format, interactive_image.size, delay) == ("JPEG", (200, 100), 0.25)
    delay, (idle_image,) = request_frame()
    assert np.array_equal(idle_image, widget.viewer.frame.color[..., :3])
    assert (delay, request_frame()) == (None, (None, []))
    widget.close()


def test_drag_orbits_and_click_picks(notebook_url, page):
    def run_cell(cell_index):
        page.locator(".jp-Cell .cm-content").nth(cell_index).click()
        page.keyboard.press("Control+Enter")

    def find_canvas_centroid(channel):
        return find_color_centroid(Image.open(io.BytesIO(canvas.screenshot())), channel)

    page.goto(notebook_url)
    page.get_by_text("| Idle").wait_for()
    run_cell(0)
    canvas, status = page.locator(".grove3d-view canvas"), page.locator(".grove3d-status")
    assert wait_until(lambda: find_canvas_centroid(0)) < find_canvas_centroid(2)

    # A drag of 196 pixels orbits by 180 degrees, after which the red box is on the right.
    left, top, *size = canvas.bounding_box().values()
    assert tuple(size) == SIZE
    page.mouse.move(left + 20, top + 200)
    page.mouse.down()
    page.mouse.move(left + 216, top + 200, steps=5)
    page.mouse.up()
    wait_until(lambda: (find_canvas_centroid(0) or (0, 0))[0] > 210)
    canvas.click(position=dict(zip("xy", find_canvas_centroid(0), strict=True)))
    wait_until(lambda: "Picked: red <b>é" in status.inner_text())

    page.keyboard.type("ddhk")  # JupyterLab would delete the cell if "dd" reached it
    wait_until(lambda: "g3.Camera.perspective(" in page.locator(".grove3d-copied").inner_text())
    assert "orbit" in page.locator(".grove3d-help").inner_text()
    page.keyboard.type("h")
    run_cell(1)
    page.get_by_text("picked True").wait_for()
    assert wait_until(lambda: find_canvas_centroid(1))[0] > 160
