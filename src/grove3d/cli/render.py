"""`grove3d render`: the command line for `render_file` and `render_batch`."""

import gc
import os
import sys
from contextlib import ExitStack
from typing import Any

import click

from grove3d.cli._options import (
    add_camera_option,
    add_loading_options,
    add_rendering_options,
    filter_set_options,
    pop_preview_options,
)
from grove3d.cli._reporting import escape_unprintable

_IMAGE_OPTIONS = ("size", "time", "clip", "camera", "background", "antialias", "backend", "outputs")
_VIDEO_OPTIONS = ("turntable", "duration", "fps")
_SVG_OPTIONS = ("style", "edge_angle")
_BATCH_OPTIONS = ("format", "jobs", "force", "sheet")
_FILE_EXTENSIONS = (".pdf", ".eps", ".png", ".jpg", ".jpeg", ".exr", ".npz", ".svg", ".mp4", ".webm", ".gif", ".webp")


def _parse_names(_context: click.Context, _parameter: click.Parameter, text: str | None) -> list[str] | None:
    return None if text is None else text.replace(",", " ").split()


@click.command("render")
@click.argument("models", nargs=-1, required=True, metavar="MODEL...")
@click.option("-o", "--output", "out", required=True, metavar="OUT", help="Output file, or directory for a batch.")
@add_rendering_options("800x600")
@add_camera_option
@click.option("--time", type=float, metavar="SECONDS", help="Pose an animated model at this time.")
@click.option("--clip", metavar="NAME", help="Pose or play this clip instead of the first.")
@click.option(
    "--outputs", metavar="NAMES", callback=_parse_names, help="Arrays for an .npz, such as depth,normal,node_id."
)
@click.option("--style", type=click.Choice(["filled", "hidden_line", "wireframe", "points"]), help="SVG: render style.")
@click.option("--edge-angle", type=float, metavar="DEGREES", help="SVG: draw only outlines and sharper creases.")
@click.option("--turntable", is_flag=True, help="Video: rotate the model through 360 degrees.")
@click.option("--duration", type=float, metavar="SECONDS", help="Video: duration; by default the clip's, or 4.")
@click.option("--fps", type=float, default=30, show_default=True, help="Video: frames per second.")
@click.option("--format", metavar="EXTENSION", help="Batch: png (the default), jpg, npz, mp4, gif ...")
@click.option("--sheet", metavar="FILE", help="Batch: also write a contact sheet.")
@click.option("--force", is_flag=True, help="Batch: also render outputs that are up to date.")
@click.option("-j", "--jobs", type=click.IntRange(1), metavar="N", help="Batch: processes; by default one per core.")
@click.option("--scheduler", metavar="ADDRESS", help="Run a batch, or a video's frames, on this Dask scheduler.")
@click.option("--progress/--no-progress", default=None, help="Show a progress bar; by default, on a terminal.")
@add_loading_options
def command(models: tuple[str, ...], out: str, scheduler: str | None, progress: bool | None, **arguments: Any) -> None:
    """Render MODEL, from the camera that --camera selects, its active camera, or one that frames it.

    The extension of OUT selects an image (.png, .jpg, .svg ...), linear colour (.exr), arrays (.npz) or a video (.mp4,
    .webm, .gif, .webp, frame%04d.png). Several models, or a directory of models, form a batch, and OUT is then a
    directory.
    """
    batch_options = {name: arguments.pop(name) for name in _BATCH_OPTIONS}
    options = {name: arguments.pop(name) for name in _IMAGE_OPTIONS + _VIDEO_OPTIONS + _SVG_OPTIONS}
    options |= pop_preview_options(arguments)
    options |= {
        "loading": filter_set_options(arguments),
        "progress": sys.stderr.isatty() if progress is None else progress,
    }
    is_batch = _is_batch(models, out, batch_options)
    from grove3d.offline.render_file import render_file

    if is_batch or not out.lower().endswith(".png") or "%" in out:
        gc.freeze()
        gc.enable()  # batches and videos are long-running
    with ExitStack() as stack:
        if scheduler:
            from grove3d.offline.dask_executor import connect_dask_executor

            options["executor"] = stack.enter_context(connect_dask_executor(scheduler))
        if is_batch:
            _run_batch(models, out, batch_options | options)
        else:
            render_file(models[0], out, **options)


def _is_batch(models: tuple[str, ...], output_path: str, batch_options: dict[str, Any]) -> bool:
    """Return whether to run a batch. One model is a batch if OUT is a directory, since a glob may match only one."""
    extension = os.path.splitext(output_path)[1].lower()
    if os.path.isdir(output_path) or not extension:
        return True
    if len(models) == 1 and not os.path.isdir(models[0]):
        if batch_options["format"] or batch_options["sheet"]:
            raise click.UsageError("--format and --sheet require a batch, for which OUT is a directory")
        return False
    if extension in _FILE_EXTENSIONS:
        raise click.UsageError(f"with several models OUT must be a directory; try -o DIR --format {extension[1:]}")
    return True


def _run_batch(models: tuple[str, ...], output_directory: str, options: dict[str, Any]) -> None:
    from grove3d.offline.render_batch import render_batch

    outcomes = render_batch(models, output_directory, **options)
    errors = [outcome.error for outcome in outcomes if outcome.error]
    skipped_count = sum(outcome.skipped for outcome in outcomes)
    warning_lines = [f"Warning: {text}" for outcome in outcomes for text in outcome.warnings]
    for line in warning_lines + [f"Failed: {error}" for error in errors]:
        click.echo(escape_unprintable(line), err=True)
    rendered_count = len(outcomes) - len(errors) - skipped_count
    click.echo(f"{rendered_count:,} drawn, {skipped_count:,} skipped, {len(errors):,} failed", err=True)
    if errors:
        sys.exit(1)
