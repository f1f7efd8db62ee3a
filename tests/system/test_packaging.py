"""The sdist and wheel contain exactly the tracked files, and the package renders in a new virtual environment.

GROVE3D_PYTHONS lists additional interpreters to test, separated by `os.pathsep`.
"""

import os
import shutil
import subprocess
import sys
import tarfile
import zipfile

import numpy as np
import pytest
from PIL import Image
from support import gltf_files
from support.mesh_files import write_house
from support.paths import REPOSITORY_ROOT

import grove3d as g3

PYTHONS = [sys.executable, *filter(None, os.environ.get("GROVE3D_PYTHONS", "").split(os.pathsep))]

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not (shutil.which("git") and (REPOSITORY_ROOT / ".git").exists()), reason="this is not a git checkout"
    ),
]


def run_command(*command, cwd=REPOSITORY_ROOT, **environment):
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(command, cwd=cwd, env=inherited | environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def distributions(tmp_path_factory):
    """The sdist, and the wheel that is built from it."""
    output_directory = tmp_path_factory.mktemp("dist")
    run_command(sys.executable, "-m", "build", "--outdir", output_directory)
    return next(output_directory.glob("*.tar.gz")), next(output_directory.glob("*-py3-none-any.whl"))


def test_distributions_contain_exactly_the_tracked_files(distributions):
    tracked = set(run_command("git", "ls-files", "--cached", "--others", "--exclude-standard").splitlines())
    with tarfile.open(distributions[0]) as sdist, zipfile.ZipFile(distributions[1]) as wheel:
        sources, installed = {name.partition("/")[2] for name in sdist.getnames()}, wheel.namelist()
    assert sources == {name for name in tracked if not name.startswith(".")} | {"PKG-INFO", ".gitignore"}
    assert {f"src/{name}" for name in installed if ".dist-info/" not in name} == {
        name for name in tracked if name.startswith("src/")
    }
    assert any(name.endswith("licenses/LICENSE") for name in installed)


@pytest.mark.parametrize("python", PYTHONS)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_command_renders_outside_the_checkout(distributions, tmp_path, source, python):
    run_command(python, "-m", "venv", tmp_path / "venv")
    scripts_directory = tmp_path / "venv" / ("Scripts" if os.name == "nt" else "bin")
    git_requirement = f"git+{REPOSITORY_ROOT.as_uri()}@{run_command('git', 'rev-parse', 'HEAD').strip()}"
    run_command(
        scripts_directory / "pip",
        "install",
        "--no-compile",
        distributions[1] if source == "wheel" else git_requirement,
        cwd=tmp_path,
    )
    (tmp_path / "house.glb").write_bytes(gltf_files.save_to_bytes(g3.load(write_house(tmp_path))))
    expected = g3.render(g3.load(tmp_path / "house.obj"), size=(64, 48)).color
    cache_directory = str(distributions[0].parent / "cache")
    for model in ("house.obj", "house.glb"):
        run_command(
            scripts_directory / "grove3d",
            "render",
            model,
            "-o",
            "a.png",
            "--size",
            "64x48",
            cwd=tmp_path,
            GROVE3D_CACHE=cache_directory,
        )
        with Image.open(tmp_path / "a.png") as image:
            np.testing.assert_allclose(image, expected.astype(int), atol=1)
