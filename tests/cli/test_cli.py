"""The `grove3d` command line: help, info, convert, error reporting and camera fallbacks."""

import json
import logging
import subprocess
import sys

import pytest
from support.command_line import run_cli
from support.m3g_files import M3GFileBuilder
from support.mesh_files import OBJ, write_house

import grove3d as g3
from grove3d.cli._reporting import report_to_stderr
from grove3d.viewer.window import load_to_show


def test_help_imports_neither_numpy_nor_numba():
    code = "import sys; from grove3d.cli import main\ntry: main()\n"
    code += "finally: assert not {'numpy', 'numba'} & set(sys.modules)"
    result = subprocess.run([sys.executable, "-c", code, "--help"], capture_output=True, text=True, check=True)
    assert "convert" in result.stdout and "info" in result.stdout


def test_info_prints_statistics(tmp_path):
    statistics = json.loads(run_cli("info", write_house(tmp_path), "--json").stdout)
    assert [statistics[name] for name in ("triangles", "shapes", "images", "duration")] == [4, 2, 1, 0]
    assert statistics["bounds"] == [[0, 0, -0.1], [1.5, 2, 0]]
    assert "to (0.75, 1, 0.05)" in run_cli("info", tmp_path / "house.obj", "--resize").stdout


def test_convert_warns_in_one_line(tmp_path):
    result = run_cli("convert", write_house(tmp_path), tmp_path / "house.STL", "--text")
    (line,) = [line for line in result.stderr.splitlines() if "Compiling" not in line]
    assert result.exit_code == 0 and line.startswith("Warning: ") and "lines and points" in line
    assert g3.census(g3.load(tmp_path / "house.STL")).triangles == 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("info bad.obj", "bad.obj, line 22: there is no vertex 99; the file has 6"),
        ("info gone.obj", "gone.obj: No such file or directory"),
        ("convert house.obj gone/a.ply", "gone/a.ply: No such file or directory"),
        ("convert house.obj a.doc", "a.doc: the extension names no format"),
    ],
)
def test_an_error_is_one_line(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    write_house(tmp_path).with_name("bad.obj").write_bytes(OBJ + b"f 1 2 99")
    result = run_cli(*arguments.split())
    (line,) = [line for line in result.stderr.splitlines() if "Compiling" not in line]
    assert result.exit_code == 1 and line.startswith(f"Error: {message}")


def test_zero_scale_camera_falls_back_to_framing(tmp_path):
    file = M3GFileBuilder()
    file.add_world(file.add_square(), camera=file.add_camera(scale=(0, 1, 1)))
    (tmp_path / "a.m3g").write_bytes(file.to_bytes())
    result = run_cli("render", tmp_path / "a.m3g", "-o", tmp_path / "a.png", "--size", "16")
    assert result.exit_code == 0 and "the model is framed" in result.stderr and "blank" not in result.stderr


@pytest.mark.parametrize(
    "camera_options", [{"lens": (2, 1, 0, 1)}, {"translation": (0, 0, -5)}], ids=["clipped", "turned away"]
)
def test_svg_and_viewer_apply_camera_fallbacks(tmp_path, camera_options):
    file = M3GFileBuilder()
    file.add_world(file.add_square(), camera=file.add_camera(**camera_options))
    (model := tmp_path / "a.m3g").write_bytes(file.to_bytes())
    assert "the file's camera" in run_cli("render", model, "-o", tmp_path / "a.svg").stderr
    assert "<path" in (tmp_path / "a.svg").read_text("utf-8")
    with pytest.warns(g3.Grove3DWarning, match="the file's camera"):
        assert g3.Viewer(load_to_show(model, (32, 32)), size=(32, 32)).frame.color[16, 16, :3].min() == 255


def test_compile_notice_is_printed_once(capsys):
    with report_to_stderr():
        for name in ("one", "two"):
            logging.getLogger("grove3d.compile").info("compiling %s", name)
    assert capsys.readouterr().err.count("first run only") == 1
