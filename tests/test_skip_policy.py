"""With GROVE3D_STRICT_SKIPS=1, conftest.py reports a skip for a missing program or library as a failure."""

import os
import subprocess
import sys

import pytest
from support.paths import TESTS_DIRECTORY

FUNCTION_SKIPS = """
import pytest

def test_in_body():
    pytest.skip("chromium is not installed")

@pytest.mark.skipif(True, reason="assimp-testmodels is not installed")
def test_by_marker(): ...

def test_without_corpus(corpus): ...

@pytest.mark.xfail
def test_expected_failure():
    assert False
"""


@pytest.mark.parametrize(
    ("strict", "summary"), [("0", "4 skipped, 1 xfailed"), ("1", "1 failed, 1 skipped, 1 xfailed, 2 errors")]
)
def test_strict_mode_permits_only_the_corpus_skip(tmp_path, strict, summary):
    (tmp_path / "test_functions.py").write_text(FUNCTION_SKIPS)
    (tmp_path / "test_module.py").write_text("import pytest\npytest.importorskip('missing_library')")
    environment = os.environ | {
        "GROVE3D_STRICT_SKIPS": strict,
        "GROVE3D_CORPUS": str(tmp_path / "missing"),
        "GROVE3D_TEST_BACKEND": "cpu",
        "PYTEST_ADDOPTS": "",
        "PYTHONPATH": os.pathsep.join([str(TESTS_DIRECTORY), *sys.path]),
    }
    command = [sys.executable, "-m", "pytest", "-q", "-p", "conftest", "--continue-on-collection-errors"]
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.stdout.splitlines()[-1].startswith(summary), result.stdout + result.stderr
    assert result.returncode == int(strict)
