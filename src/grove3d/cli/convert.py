"""`grove3d convert`: converts a model between file formats."""

import math
from typing import TYPE_CHECKING, Any

import click

from grove3d.cli._options import add_camera_option, add_loading_options, load_model

if TYPE_CHECKING:
    from grove3d.scene.node import Group

_ROTATIONS_TO_Y_UP = {
    "y": (0, (1, 0, 0)),
    "z": (-90, (1, 0, 0)),
    "x": (90, (0, 0, 1)),
    "-y": (180, (1, 0, 0)),
    "-z": (90, (1, 0, 0)),
    "-x": (-90, (0, 0, 1)),
}
"""For each axis, the angle in degrees and the rotation axis that map it to +Y."""


def _check_scale(_context: click.Context, _parameter: click.Parameter, scale: float) -> float:
    if not 0 < scale < math.inf:
        raise click.BadParameter(f"expected a finite factor above 0, got {scale}")
    return scale


@click.command("convert")
@click.argument("model", metavar="IN")
@click.argument("out")
@click.option("--text", is_flag=True, help="Write STL or PLY as text, not binary.")
@click.option(
    "--up",
    type=click.Choice(list(_ROTATIONS_TO_Y_UP), case_sensitive=False),
    default="y",
    metavar="AXIS",
    help="The axis of IN to rotate to +Y: y (the default), z, x, -y, -z or -x.",
)
@click.option(
    "--scale",
    default=1.0,
    metavar="FACTOR",
    callback=_check_scale,
    help="Multiply all lengths, for example by 0.001 from millimetres to metres.",
)
@add_camera_option
@add_loading_options
def command(model: str, out: str, text: bool, up: str, scale: float, **loading: Any) -> None:
    """Convert the model IN to OUT, whose extension selects the format. OUT must not be IN or a file that IN uses."""
    from grove3d.formats import files, registry
    from grove3d.formats.common.input_tracking import track_input_paths

    options: dict[str, Any] = {"text": True} if text else {}
    registry.select_output_format(out).load_function("write", options)  # fail before a slow load
    with track_input_paths() as input_paths:
        world = load_model(model, loading)
        input_paths.check_output(out)
        if (up, scale) != ("y", 1):
            for scene in (world, *world.other_scenes):
                _transform_scene(scene, up, scale)
        files.save(world, out, **options)


def _transform_scene(scene: "Group", up: str, scale: float) -> None:
    """Move the children of `scene` into a group that rotates the axis `up` to +Y and multiplies lengths by `scale`."""
    from grove3d.scene.node import Group

    matrix = Group().rotate(*_ROTATIONS_TO_Y_UP[up]).transform.round()  # exact, so that flat faces stay flat
    matrix[:3, :3] *= scale
    scene.add(Group(*scene.children, matrix=matrix))
