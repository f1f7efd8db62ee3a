"""Runs the `grove3d` command in the test process."""

from click.testing import CliRunner

from grove3d.cli import grove3d


def run_cli(*arguments):
    return CliRunner().invoke(grove3d, list(map(str, arguments)), catch_exceptions=False)
