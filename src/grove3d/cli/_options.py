"""Click options that several subcommands share."""

import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import click

from grove3d.rendering.preview.view_names import VIEW_ANGLES

if TYPE_CHECKING:
    from grove3d.scene.world import World

F = TypeVar("F", bound=Callable[..., Any])

_LOADING_OPTIONS = (
    click.option(
        "--root",
        type=click.Path(exists=True, file_okay=False),
        help="Allow references to files under this directory, not only under the model's directory.",
    ),
    click.option("--scene", "gltf_scene", metavar="NAME", help="glTF: load the scene with this name or index."),
    click.option(
        "--crease-angle",
        type=click.FloatRange(0, 180),
        metavar="DEGREES",
        help="OBJ, STL and PLY: when computing normals, do not smooth edges sharper than this.",
    ),
    click.option("--resize", is_flag=True, help="OBJ: centre the model and scale it to span -1 to 1."),
    click.option("--reverse", is_flag=True, help="OBJ: reverse the winding of faces."),
)


add_camera_option = click.option("--camera", metavar="NAME", help="Select the model's camera with this name or index.")


def _parse_size(_context: click.Context, _parameter: click.Parameter, text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"(\d{1,9})(?:[xX](\d{1,9}))?", text)):
        raise click.BadParameter(f"expected WIDTHxHEIGHT, such as 800x600, got {text!r}")
    return int(match[1]), int(match[2] or match[1])


def _parse_background(
    _context: click.Context, _parameter: click.Parameter, text: str | None
) -> tuple[float, ...] | str | None:
    if text is None or text.lower() == "environment":
        return text
    from grove3d.core.attribute_types import parse_color

    try:
        return parse_color(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


def _parse_view(_context: click.Context, _parameter: click.Parameter, text: str | None) -> tuple[float, float] | None:
    if text is None or text.lower() in VIEW_ANGLES:
        return VIEW_ANGLES.get(str(text).lower())
    try:
        azimuth, elevation = map(float, text.split(","))
    except ValueError:
        raise click.BadParameter(f"expected {', '.join(VIEW_ANGLES)} or AZIMUTH,ELEVATION, such as 30,20") from None
    return azimuth, elevation


_PREVIEW_OPTIONS: dict[str, dict[str, Any]] = {
    "environment": {"metavar": "FILE", "help": "Light the model with a panorama (.hdr, .exr ...), studio or none."},
    "environment_rotation": {"type": float, "metavar": "DEGREES", "help": "Rotate the environment about the up axis."},
    "exposure": {"type": float, "metavar": "FACTOR", "help": "Multiply the radiance of physical materials."},
    "tone_mapping": {"metavar": "CURVE", "help": "neutral (the default), aces, agx or none."},
    "shadows": {"is_flag": True, "help": "Override whether the lights cast shadows."},
    "ground_shadow": {"is_flag": True, "help": "Draw a soft shadow under the model."},
    "ambient_occlusion": {"is_flag": True, "help": "Darken creases; by default, unless only the model's lights apply."},
    "variant": {"metavar": "NAME", "help": "Select the material variant with this name."},
    "up": {"metavar": "AXIS", "help": "The model's axis that points up: y (the default), z, x, -y, -z or -x."},
    "view": {
        "metavar": "SIDE",
        "callback": _parse_view,
        "help": f"{', '.join(VIEW_ANGLES)}, or AZIMUTH,ELEVATION in degrees.",
    },
    "fovy": {"type": float, "metavar": "DEGREES", "help": "The vertical field of view; 30 by default."},
    "orthographic": {"is_flag": True, "help": "Use a parallel projection."},
    "margin": {"type": float, "metavar": "FRACTION", "help": "Space on each side of the model; 0.05 by default."},
}
"""The click settings for each attribute of PreviewOptions, which validates the values and has the defaults."""


def _build_preview_option(name: str, settings: dict[str, Any]) -> Callable[[F], F]:
    flag = name.replace("_", "-")
    return click.option(f"--{flag}/--no-{flag}" if settings.get("is_flag") else f"--{flag}", default=None, **settings)


def pop_preview_options(arguments: dict[str, Any]) -> dict[str, Any]:
    """Remove the attributes of PreviewOptions from `arguments`, and return those that were set."""
    return {name: value for name in _PREVIEW_OPTIONS if (value := arguments.pop(name)) is not None}


def add_rendering_options(default_size: str) -> Callable[[F], F]:
    """Return a decorator that adds `--size`, `--background`, `--antialias`, `--backend` and the preview options."""
    options = (
        click.option("--size", default=default_size, show_default=True, metavar="WxH", callback=_parse_size),
        click.option(
            "--background",
            metavar="COLOR",
            callback=_parse_background,
            help="transparent, environment, a colour name or #rrggbb.",
        ),
        click.option("--antialias/--no-antialias", default=True, help="Four samples per pixel (the default) or one."),
        click.option("--backend", type=click.Choice(["cpu", "gpu"]), default="cpu", show_default=True),
        *(_build_preview_option(name, settings) for name, settings in _PREVIEW_OPTIONS.items()),
    )
    return lambda command: _apply_options(options, command)


def _apply_options(options: Sequence[Callable[[F], F]], command: F) -> F:
    for option in reversed(options):
        command = option(command)
    return command


def add_loading_options(command: F) -> F:
    """Add the options of `load`, which `command` receives as `**loading`."""
    return _apply_options(_LOADING_OPTIONS, command)


def filter_set_options(loading: dict[str, Any]) -> dict[str, Any]:
    """Return the entries of `loading` that were set on the command line."""
    return {name: value for name, value in loading.items() if value is not None and value is not False}


def load_model(path: str, loading: dict[str, Any]) -> "World":
    """Load `path` with the options in `loading`. Its "camera" entry, if set, selects the active camera."""
    from grove3d.formats.camera_lookup import find_camera
    from grove3d.formats.files import load

    options = filter_set_options(loading)
    camera_key = options.pop("camera", None)
    world = load(path, **options)
    if camera_key is not None:
        world.active_camera = find_camera(world, camera_key)
    return world
