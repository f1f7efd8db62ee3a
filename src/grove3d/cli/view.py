"""`grove3d view`: opens a model in the interactive viewer."""

import gc
from typing import Any

import click

from grove3d.cli._options import (
    add_camera_option,
    add_loading_options,
    add_rendering_options,
    filter_set_options,
    pop_preview_options,
)


@click.command("view")
@click.argument("model")
@add_rendering_options("960x600")
@click.option("--clip", metavar="NAME", help="Play this clip first.")
@add_camera_option
@add_loading_options
def command(
    model: str,
    size: tuple[int, int],
    clip: str | None,
    camera: str | None,
    background: Any,
    antialias: bool,
    backend: str,
    **arguments: Any,
) -> None:
    """Show MODEL in a window. Press h in the window to list the controls."""
    from grove3d.rendering.preview.preview_options import PreviewOptions
    from grove3d.viewer.viewer import Viewer
    from grove3d.viewer.window import Window, format_title, load_to_show, open_display

    open_display()  # fail before a slow load
    gc.freeze()  # excludes the imported modules from later collections
    gc.enable()
    options = pop_preview_options(arguments)
    preview_options = PreviewOptions(**options)
    preview_options.check_camera(camera)
    world = load_to_show(model, size, clip, camera, preview_options, **filter_set_options(arguments))
    options.pop("variant", None)  # it is already selected, and a dropped file has variants of its own
    options |= {"size": size, "clip": clip, "background": background, "antialias": antialias, "backend": backend}
    viewer = Viewer(world, None if camera is None else world.active_camera, **options)
    drop_options = filter_set_options(arguments | {"gltf_scene": None})  # a dropped file has scenes of its own
    with Window(viewer, format_title(model), **drop_options) as window:
        window.run()
