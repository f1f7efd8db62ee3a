"""`grove3d info`: prints a model's statistics."""

import json
import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import click

from grove3d.cli._options import add_camera_option, add_loading_options, load_model
from grove3d.cli._reporting import escape_unprintable

if TYPE_CHECKING:
    from grove3d.scene.camera import Camera
    from grove3d.scene.world import World


def _collect_statistics(world: "World") -> dict[str, Any]:
    import grove3d as g3

    nodes = list(world.walk())
    drawables = [drawable for node in nodes if isinstance(node, g3.Shape3D) for drawable in node.list_drawables()]
    counts, box = g3.census(world), g3.world_bounds(world)
    return {
        "shapes": counts.shapes,
        "triangles": counts.triangles,
        "lines": counts.lines,
        "points": counts.points,
        "vertices": sum(len(geometry.positions) for geometry in {drawable.geometry for drawable in drawables}),
        "appearances": len({drawable.appearance for drawable in drawables} - {None}),
        "images": len(list(world.find_all(g3.Image2D))),
        "lights": sum(isinstance(node, g3.Light) for node in nodes),
        "cameras": sum(isinstance(node, g3.Camera) for node in nodes),
        "bounds": None if box is None else [box.low, box.high],
        "duration": g3.duration(world),
    }


def _describe_camera(camera: "Camera") -> dict[str, Any]:
    """Return the name and projection of `camera`, and its position and unit view direction in world space."""
    _, _, back, position = camera.world_transform[:3].T
    length = math.hypot(*back) or 1
    return {
        "camera": camera.name,
        "projection": str(camera.projection),
        "position": position.tolist(),
        "direction": (0 - back / length).tolist(),
    }


@click.command("info")
@click.argument("model")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@add_camera_option
@add_loading_options
def command(model: str, as_json: bool, **loading: Any) -> None:
    """Print the statistics of MODEL: counts, bounds and animation duration, and the camera that --camera selects."""
    world = load_model(model, loading)
    statistics = _collect_statistics(world)
    if loading["camera"] is not None and world.active_camera is not None:
        statistics |= _describe_camera(world.active_camera)
    if as_json:
        click.echo(json.dumps(statistics))
        return
    corners = map(_format_vector, statistics["bounds"] or ())
    statistics |= {name: _format_vector(statistics[name]) for name in ("position", "direction") if name in statistics}
    statistics |= {"bounds": " to ".join(corners) or "none", "duration": f"{statistics['duration']:g} s"}
    for name, value in statistics.items():
        click.echo(f"{name:<12}{value:,}" if isinstance(value, int) else escape_unprintable(f"{name:<12}{value}"))


def _format_vector(vector: Iterable[float]) -> str:
    return f"({', '.join(f'{value:.9g}' for value in vector)})"
