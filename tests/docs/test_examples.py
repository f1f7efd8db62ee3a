"""Run every example script, and every Python block and `grove3d` command in the README and the docs, unmodified."""

import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image
from support.command_line import run_cli
from support.gltf_files import save_to_bytes
from support.paths import REPOSITORY_ROOT

import grove3d as g3
from grove3d.cli import grove3d
from grove3d.formats import registry

PAGES = [REPOSITORY_ROOT / "README.md", *sorted(REPOSITORY_ROOT.glob("docs/*.md"))]
PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
COMMANDS = [
    command
    for page in PAGES
    for block in re.findall(r"^```sh\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)
    for command in re.findall(r"(?:^|&& )grove3d (.*)", block, re.MULTILINE)
]
EXAMPLE_OUTPUTS = {
    "fly_through": {"fly_through.png": (1280, 720)},
    "generation_modes": {"generation_modes.png": (700, 300)},
    "grove": {"grove.obj": None, "grove.mtl": None},
    "hidden_surfaces": {"z_buffer.png": (320, 320), "hidden_surfaces.svg": (960, 320)},
    "myjava3d": {"myjava3d.svg": (640, 480)},
    "photo_overlay": {"photo_overlay.png": (640, 480)},
    "physical": {"physical.png": (960, 540)},
    "picking": {"picking.png": (640, 360)},
    "skinned_arm": {"skinned_arm.png": (1280, 256)},
    "solar_system": {"solar_system.gif": (480, 270)},
    "sprites": {"sprites.png": (640, 320)},
    "still_life": {"still_life.png": (960, 540), "sunset.png": (960, 540)},
    "thumbnails": {
        **dict.fromkeys(f"models/{name}" for name in ("broken.obj", "cone.glb", "ring.mtl", "ring.obj", "ring.ply")),
        **{f"thumbnails/{name}.png": (200, 150) for name in ("cone", "ring.obj", "ring.ply")},
        "thumbnails/.grove3d-batch.jsonl": None,
        "thumbnails.png": (418, 354),
        "ring.webp": (200, 150),
    },
    "training_views": {"training_views.png": (960, 480), "training_views.npz": None},
}
"""Every file that each example writes, with its (width, height) if it is an image."""
EXAMPLE_STDOUT = {
    "photo_overlay": r".* \[279\.66 +40\.02\]\n",
    "picking": r"sphere: triangle \d+ at \[0\.198 0\.412 0\.886\], 7\.292 away\n",
    "thumbnails": r"models.broken\.obj, line 1: .*\n(models.\S+ -> thumbnails.\S+\.png\n){3}",
}
"""A pattern for the entire stdout of each example that prints."""


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def check_image(path, expected_size):
    """Assert that the image at `path` has `expected_size` and is not blank, and that a GIF or WebP is animated."""
    if path.suffix == ".svg":
        root = ElementTree.parse(path).getroot()
        assert (int(root.get("width")), int(root.get("height"))) == expected_size, path
        assert len(root.findall(".//{*}path")) > 10, path
        return
    with Image.open(path) as image:
        assert image.size == expected_size, path
        first_frame = image.convert("RGB")
        assert first_frame.getcolors(maxcolors=16) is None, f"{path} has at most 16 colours"
        if path.suffix in (".gif", ".webp"):
            image.seek(image.n_frames // 3)
            assert not np.array_equal(image.convert("RGB"), first_frame), f"{path} is not animated"


@pytest.mark.parametrize("script", sorted(REPOSITORY_ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_example_writes_the_expected_files_and_stdout(script, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [str(script)])
    runpy.run_path(str(script), run_name="__main__")
    stdout, expected_files = capsys.readouterr().out, EXAMPLE_OUTPUTS[script.stem]
    assert re.fullmatch(EXAMPLE_STDOUT.get(script.stem, ""), stdout), stdout
    files = {path.relative_to(tmp_path).as_posix(): path for path in tmp_path.rglob("*") if path.is_file()}
    assert files.keys() == expected_files.keys()
    for name, path in files.items():
        assert path.stat().st_size > 0, name
        if expected_files[name]:
            check_image(path, expected_files[name])


@pytest.mark.filterwarnings("ignore:top.glb. GLB keeps for Grove3D")  # the tutorial explains this warning
@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_python_blocks_of_a_page_run_in_order(page):
    text, namespace = page.read_text("utf-8"), {"__name__": "__main__"}
    for block in PYTHON_BLOCK.finditer(text):
        line_padding = "\n" * text.count("\n", 0, block.start(1))  # so that a traceback names the page's line
        exec(compile(line_padding + block[1], page, "exec"), namespace)


@pytest.mark.parametrize("command", COMMANDS)
def test_documented_command_runs(command):
    _, model, *_ = arguments = shlex.split(command, comments=True)
    keyframes = g3.KeyframeSequence([0, 0.1], [(0, 0, 0), (1, 0, 0)])
    box = g3.Shape3D(g3.box(), tracks=[g3.AnimationTrack(keyframes, "translation", g3.AnimationClip("Run"))])
    if (REPOSITORY_ROOT / model).exists():
        shutil.copytree((REPOSITORY_ROOT / model).parent, Path(model).parent)
    else:
        path = Path(model) if registry.find_by_extension(model) else Path(model, "a.glb")
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(save_to_bytes(box, path.suffix))
    if (
        arguments[0] == "view" or "--scheduler" in arguments
    ):  # these need a display or a Dask cluster, so only parse them
        assert grove3d.get_command(None, arguments[0]).make_context(arguments[0], arguments[1:]).params
    else:
        result = run_cli(*arguments)
        assert result.exit_code == 0 and "blank" not in result.stderr, result.stderr


@pytest.mark.parametrize(
    ("page", "class_names"),
    [
        ("rendering.md", "Renderer Camera Background"),
        ("sprites.md", "Sprite3D Raster"),
        ("shaders.md", "ShaderAppearance"),
        (
            "appearance.md",
            "Appearance Material Stencil Image2D Texture2D Texture3D TextureCubeMap TextureUnit Combiner",
        ),
        ("appearance.md", "TexCoordGeneration Fog ModelClip AlternateAppearance OrderedGroup"),
    ],
)
def test_page_documents_every_attribute_of_its_classes(page, class_names):
    text = (REPOSITORY_ROOT / "docs" / page).read_text("utf-8")
    for cls in (getattr(g3, name) for name in class_names.split()):
        base_class = g3.Appearance if cls is g3.ShaderAppearance else g3.Node
        missing = [name for name in cls._attributes.keys() - base_class._attributes.keys() if f"`{name}" not in text]
        assert not missing, cls
