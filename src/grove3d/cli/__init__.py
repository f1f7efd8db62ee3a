"""The `grove3d` command line.

Each subcommand is a module of this package that defines a click command named `command`. It imports the engine inside
its function, so that `--help` loads neither NumPy nor Numba.
"""

import gc
import importlib
import pkgutil

import click

from grove3d.cli._reporting import report_to_stderr
from grove3d.offline.signals import install_sigterm_handler


class _LazyCommandGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [module.name for module in pkgutil.iter_modules(__path__) if not module.name.startswith("_")]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = importlib.import_module(f"{__name__}.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> object:
        with report_to_stderr():
            return super().invoke(ctx)


@click.group(cls=_LazyCommandGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="grove3d", prog_name="grove3d")
def grove3d() -> None:
    """Render, inspect and convert 3D models."""


def main() -> None:
    install_sigterm_handler()
    gc.disable()  # imports allocate many objects but no garbage; long-running commands enable it again
    try:
        grove3d(prog_name="grove3d")
    finally:
        gc.freeze()  # skips the collection at exit
