"""Drives a real window on an Xvfb display with xdotool."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest
from PIL import ImageGrab

from support.paths import TESTS_DIRECTORY
from support.polling import wait_until
from support.viewer_scene import find_color_centroid

HEADLESS_ENVIRONMENT = {
    name: value for name, value in os.environ.items() if "DISPLAY" not in name and "SDL_" not in name
}
HEADLESS_ENVIRONMENT["DBUS_SESSION_BUS_ADDRESS"] = "disabled:"
VIEW_COMMAND = [sys.executable, "-m", "grove3d.cli", "view"]
SHOW_SCRIPT = f"""
import sys; sys.path.insert(0, {str(TESTS_DIRECTORY / "support")!r})
import grove3d as g3, viewer_scene
viewer = g3.show(viewer_scene.make_two_box_world(), size=viewer_scene.SIZE)
print(viewer.picked.name, viewer.size)
"""


@contextmanager
def start_xvfb():
    """Start a private X server and yield its DISPLAY value. Skip the test if Xvfb or xdotool is missing."""
    for executable in ("Xvfb", "xdotool"):
        if not shutil.which(executable):
            pytest.skip(f"{executable} is not installed")
    command = ["Xvfb", "-displayfd", "1", "-screen", "0", "640x480x24", "-nolisten", "tcp", "-noreset"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            yield f":{int(server.stdout.readline())}"
        finally:
            server.terminate()


class Desktop:
    """The X `display` on which `process` shows the two-box world, with the window focused and moved to (0, 0)."""

    def __init__(self, display, process):
        self.display, self.process = display, process
        self.run_xdotool("mousemove", 0, 0)
        self.wait_until(lambda: find_color_centroid(self.capture_screen(), 0))
        self.window = self.run_xdotool("search", "--pid", process.pid).split()[-1]
        self.run_xdotool("windowmove", self.window, 0, 0, "windowfocus", "--sync", self.window)
        self.wait_until(
            lambda: self.capture_screen()[1, 1].min() > 200 and find_color_centroid(self.capture_screen(), 0)
        )

    def run_xdotool(self, *arguments):
        environment = HEADLESS_ENVIRONMENT | {"DISPLAY": self.display}
        return subprocess.check_output(["xdotool", *map(str, arguments)], env=environment, text=True, timeout=30)

    def capture_screen(self):
        return np.asarray(ImageGrab.grab(xdisplay=self.display))

    def wait_until(self, condition):
        """Poll `condition` and return its first truthy result. Fail immediately if the process exits."""

        def check_condition():
            assert self.process.poll() is None, f"the viewer exited with status {self.process.returncode}"
            return condition()

        return wait_until(check_condition)

    def close_window(self):
        """Send Ctrl+Q, assert that the process exits with status 0, and return its stdout."""
        self.run_xdotool("key", "ctrl+q")
        output = self.process.communicate(timeout=30)[0]
        assert self.process.returncode == 0
        return output


@contextmanager
def open_desktop(command, directory):
    """Run `command` in `directory` on a new Xvfb display, and yield a Desktop once its window is visible."""
    with start_xvfb() as display:
        environment = HEADLESS_ENVIRONMENT | {"DISPLAY": display, "SDL_VIDEODRIVER": "x11"}
        with subprocess.Popen(command, env=environment, cwd=directory, stdout=subprocess.PIPE, text=True) as process:
            try:
                yield Desktop(display, process)
            finally:
                process.kill()
