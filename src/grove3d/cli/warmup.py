"""`grove3d warmup`: fills the JIT cache."""

import gc
import tempfile

import click

from grove3d.cli._reporting import escape_unprintable


@click.command("warmup")
def command() -> None:
    """Compile the kernels and common shaders into the cache, for example in a container image.

    GROVE3D_CACHE sets the cache directory. The code is specific to this CPU, unless GROVE3D_CPU names a target such as
    x86-64-v3, both now and when the cache is used.
    """
    from grove3d.jit import cache
    from grove3d.offline.jit_warmup import fill_jit_cache

    directory = cache.get_cache_directory()
    directory.mkdir(mode=0o755, parents=True, exist_ok=True)  # images are often built and run by different users
    tempfile.TemporaryFile(dir=directory).close()  # fail here: the JIT silently ignores a read-only cache
    gc.enable()
    fill_jit_cache()
    click.echo(escape_unprintable(f"{directory} holds {sum(1 for _ in directory.iterdir()):,} kernels and programs"))
