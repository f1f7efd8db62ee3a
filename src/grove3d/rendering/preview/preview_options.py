"""PreviewOptions: the lighting and framing options that `render`, offline rendering and the viewer share."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from enum import StrEnum, auto
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from grove3d.appearance.hdr_image import convert_to_panorama
from grove3d.appearance.image import Image2D
from grove3d.core.attribute_types import Choice, Flag, NDArray, Nullable, Number, Ref, TupleOf
from grove3d.core.attributes import Attribute
from grove3d.core.errors import InvalidValueError
from grove3d.core.files import to_path
from grove3d.core.objects import SceneObject
from grove3d.core.scene_lock import SCENE_LOCK
from grove3d.rendering.preview import camera_framing
from grove3d.rendering.preview.view_names import VIEW_ANGLES
from grove3d.rendering.renderer import Renderer
from grove3d.scene.bounding_volumes import iter_world_points
from grove3d.scene.camera import Camera
from grove3d.scene.node import Node
from grove3d.scene.variants import select_variant, use_variant
from grove3d.scene.world import World

N = TypeVar("N", bound=Node)
Axis = StrEnum("Axis", {name: name for name in ("x", "y", "z", "-x", "-y", "-z")})  # type: ignore[misc]
_CAMERA_OPTIONS = ("view", "fovy", "orthographic", "margin")
"""The options that define a camera, and therefore cannot be combined with one."""


class BuiltInEnvironment(StrEnum):
    STUDIO = auto()
    NONE = auto()


class _EnvironmentSource(Attribute[BuiltInEnvironment | Path | Image2D]):
    """The name of a built-in environment, a file path (stored as an absolute one), an image or an array."""

    def convert(self, value: Any) -> BuiltInEnvironment | Path | Image2D:
        if isinstance(value, str) and value.lower() in tuple(BuiltInEnvironment):
            return BuiltInEnvironment(value.lower())
        if not isinstance(value, str | os.PathLike):
            return value if isinstance(value, Image2D) else convert_to_panorama(value)
        if not (path := to_path(value, "environment")).exists() or path.is_dir():
            raise ValueError(f"expected studio, none or an existing image file, not {os.fspath(value)!r}")
        return path.absolute()


class _ViewAngles(TupleOf[float]):
    """An azimuth and an elevation in degrees, or a key of VIEW_ANGLES."""

    def __init__(self) -> None:
        super().__init__(Number(), (0, 0), 2, 2)

    def convert(self, value: Any) -> tuple[Any, ...]:
        if isinstance(value, str) and value.lower() not in VIEW_ANGLES:
            raise ValueError(f"expected {', '.join(VIEW_ANGLES)} or (azimuth, elevation), not {value!r}")
        return super().convert(VIEW_ANGLES[value.lower()] if isinstance(value, str) else value)


class PreviewOptions(SceneObject):
    """The options of docs/options.md. None selects a default that depends on the scene."""

    environment = Nullable(_EnvironmentSource())
    environment_rotation = Number(0)
    exposure = Renderer.exposure
    tone_mapping = Renderer.tone_mapping
    shadows = Nullable(Flag(False))
    ground_shadow = Renderer.ground_shadow
    ambient_occlusion = Nullable(Flag(False))
    variant = Nullable(Ref(str))
    up = Nullable(Choice(Axis))
    view = Nullable(_ViewAngles())
    fovy = Nullable(Number(low=Camera.fovy.low, high=Camera.fovy.high))
    orthographic = Flag(False)
    margin = Nullable(Number(low=0, high=0.49))

    def validate(self) -> None:
        if self.orthographic and self.fovy is not None:
            raise InvalidValueError("fovy and orthographic are mutually exclusive, got both")

    def _list_camera_options(self) -> list[str]:
        return [name for name in _CAMERA_OPTIONS if (value := getattr(self, name)) is not None and value is not False]

    def check_camera(self, camera: object) -> None:
        """Raise InvalidValueError if `camera` is not None and an option defines another camera."""
        if camera is not None and (names := self._list_camera_options()):
            raise InvalidValueError(f"camera and {names[0]} are mutually exclusive, got both")

    @property
    def overrides_camera(self) -> bool:
        """Whether the scene is framed even if it has an active camera."""
        return bool(self.up or self._list_camera_options())

    @property
    def up_vector(self) -> NDArray:
        axis = self.up or "y"
        return np.array([(name == axis[-1]) * (-1.0 if "-" in axis else 1.0) for name in "xyz"])

    @property
    def renderer_overrides(self) -> dict[str, Any]:
        """The Renderer attributes that the options set, except `ambient_occlusion`, which depends on the scene."""
        return {
            "exposure": self.exposure,
            "tone_mapping": self.tone_mapping,
            "scene_shadows": self.shadows,
            "ground_shadow": self.ground_shadow,
            "ground_up": self.up_vector,
        }

    def get_preview_keywords(self) -> dict[str, Any]:
        """Return the options as keyword arguments for `render`, for a scene whose `variant` is already selected."""
        return {name: getattr(self, name) for name in PREVIEW_OPTION_NAMES if name != "variant"}

    def apply_variant(self, scene: N) -> N:
        """Select `variant`, if it is set, in a `scene` that does not belong to the caller. Return `scene`."""
        if self.variant is not None:
            select_variant(scene, self.variant)
        return scene

    @contextmanager
    def use_variant(self, scene: Node) -> Iterator[None]:
        """Select `variant`, if it is set, for a `with` block. This holds SCENE_LOCK, so no other thread draws it."""
        if self.variant is None:
            yield
            return
        with SCENE_LOCK, use_variant(scene, self.variant):
            yield

    def load_panorama(self) -> Image2D | None:
        """Return the image that `environment` is or names, if any."""
        if isinstance(environment := self.environment, Path):
            from grove3d.formats.panorama_files import load_shared_panorama

            return load_shared_panorama(environment)
        return environment if isinstance(environment, Image2D) else None

    def get_active_camera(self, scene: Node) -> Camera | None:
        """Return the active camera of `scene`, unless an option overrides it."""
        return scene.active_camera if isinstance(scene, World) and not self.overrides_camera else None

    def choose_view_direction(self, points: Iterable[NDArray]) -> NDArray:
        """Return the unit vector from the model to the camera. `points` are consumed only if `view` is not set."""
        if self.view:
            return camera_framing.compute_view_direction(self.view[0], self.view[1], self.up_vector)
        return camera_framing.choose_view_direction(points, self.up_vector)

    def fit_camera(self, points: Iterable[NDArray], size: tuple[int, int], direction: NDArray) -> Camera:
        """Return a camera, offset along `direction`, that fits the (3, N) `points` in a frame of `size`."""
        margin = camera_framing.DEFAULT_MARGIN if self.margin is None else self.margin
        if self.orthographic:
            return camera_framing.fit_orthographic_camera(points, size, direction, self.up_vector, margin)
        fovy = self.fovy or camera_framing.DEFAULT_FOVY
        return camera_framing.fit_camera(points, size, direction, fovy, self.up_vector, margin)

    def frame_scene(self, scene: Node, size: tuple[int, int]) -> Camera:
        """Return a camera that fits `scene`, as it is posed now, in a frame of `size`."""
        points = list(iter_world_points(scene))
        return self.fit_camera(points, size, self.choose_view_direction(points))


PREVIEW_OPTION_NAMES = tuple(name for name in PreviewOptions._attributes if name not in SceneObject._attributes)


def split_options(keywords: Mapping[str, Any]) -> tuple[PreviewOptions, dict[str, Any]]:
    """Return the PreviewOptions in `keywords`, and the remaining keywords."""
    options = PreviewOptions(**{name: value for name, value in keywords.items() if name in PREVIEW_OPTION_NAMES})
    return options, {name: value for name, value in keywords.items() if name not in PREVIEW_OPTION_NAMES}
