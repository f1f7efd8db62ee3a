"""Error types are exported, and warnings are attributed to the caller's line."""

import inspect
import subprocess
import sys

import pytest
from support.paths import REPOSITORY_ROOT

import grove3d as g3
from grove3d.core import errors


def test_every_error_type_is_exported():
    error_types = [value for value in vars(errors).values() if inspect.isclass(value) and issubclass(value, Exception)]
    assert len(error_types) > 10 and all(getattr(g3, error_type.__name__) is error_type for error_type in error_types)


def test_only_issue_warning_calls_the_warnings_module():
    sources = (REPOSITORY_ROOT / "src").rglob("*.py")
    assert [path.name for path in sources if " warnings.warn(" in path.read_text("utf-8")] == ["errors.py"]


@pytest.mark.parametrize(
    "call",
    [
        lambda: g3.load(b"mtllib missing.mtl\nv 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3"),
        lambda: g3.save(g3.World(g3.Shape3D(g3.box()), g3.PointLight()), "a.stl"),
        lambda: g3.render_file(g3.Group(), "a.png", size=(4, 4)),
        lambda: g3.Text3D("\U0010fffd"),
        lambda: g3.Text2D("a").update(text="\U0010fffd"),
    ],
    ids=["load", "save", "render_file", "Text3D", "Text2D"],
)
def test_warning_points_at_the_callers_line(tmp_path, monkeypatch, call):
    monkeypatch.chdir(tmp_path)
    with pytest.warns(g3.Grove3DWarning) as caught:
        call()
    assert {(warning.filename, warning.lineno) for warning in caught} == {(__file__, call.__code__.co_firstlineno)}


def test_plain_pygame_error_names_pygame_ce(tmp_path):
    (tmp_path / "pygame.py").touch()
    command = [sys.executable, "-m", "grove3d.cli", "view", "a.obj"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 1 and result.stderr.startswith("Error: A window needs pygame-ce")
