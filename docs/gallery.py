"""Regenerates the PNG files in docs/images/ from the examples. Usage: python docs/gallery.py [EXAMPLE ...]"""

import contextlib
import runpy
import sys
import tempfile
from pathlib import Path
from unittest import mock

from PIL import Image

import grove3d as g3

DOCS_DIRECTORY = Path(__file__).resolve().parent
EXAMPLES_DIRECTORY = DOCS_DIRECTORY.parent / "examples"
IMAGE_NAMES_BY_EXAMPLE = {
    **{name: (name,) for name in ("grove", "generation_modes", "sprites", "physical", "skinned_arm")},
    "still_life": ("still_life", "sunset"),
}
"""NAME.png is an image that the example writes, or else a render of the NAME.obj that it writes."""
MAX_IMAGE_SIDE = 720


def load_output(name):
    """Return the output `name` in the working directory as a Pillow image."""
    if not Path(f"{name}.png").exists():
        return g3.render(g3.load(f"{name}.obj"), size=(720, 440)).to_pillow()
    with Image.open(f"{name}.png") as image:
        return image.copy()


def run_example(name):
    """Run examples/`name`.py in a temporary directory, and return its Pillow images by name."""
    script = str(EXAMPLES_DIRECTORY / f"{name}.py")
    with (
        tempfile.TemporaryDirectory() as directory,
        contextlib.chdir(directory),
        mock.patch.object(sys, "argv", [script]),
    ):
        runpy.run_path(script, run_name="__main__")
        return {image_name: load_output(image_name) for image_name in IMAGE_NAMES_BY_EXAMPLE[name]}


def render_gallery_images(example_name, directory):
    for name, image in run_example(example_name).items():
        image.thumbnail((MAX_IMAGE_SIDE, MAX_IMAGE_SIDE), Image.Resampling.LANCZOS)
        image.convert("RGB").save(directory / f"{name}.png", optimize=True)


if __name__ == "__main__":
    for example_name in sys.argv[1:] or IMAGE_NAMES_BY_EXAMPLE:
        render_gallery_images(example_name, DOCS_DIRECTORY / "images")
