"""The lights, background and renderer settings that PreviewOptions add to a scene, without modifying it."""

from typing import Any

from grove3d.core.arguments import check_instance
from grove3d.core.attribute_types import NDArray
from grove3d.core.capabilities import suspend_read_checks
from grove3d.core.errors import InvalidValueError
from grove3d.rendering.preview.camera_framing import compute_model_axes
from grove3d.rendering.preview.preview_options import BuiltInEnvironment, PreviewOptions
from grove3d.rendering.validation import resolve_background
from grove3d.scene.background import Background
from grove3d.scene.camera import Camera
from grove3d.scene.lights import AmbientLight, DirectionalLight, EnvironmentLight, Light, StudioEnvironment
from grove3d.scene.node import Node
from grove3d.spatial import transforms

DEFAULT_BACKGROUND = (0.93, 0.94, 0.96)
_STUDIO_RIG = (((0.45, -0.65, -0.6), 0.7), ((-0.75, 0.1, -0.65), 0.3), ((0.1, -0.5, 0.85), 0.25))
"""The view-space direction and the intensity of the key, fill and rim lights."""


@suspend_read_checks()
def studio_lights(camera: Camera) -> list[Light]:
    """Return key, fill and rim lights oriented relative to `camera`, and an ambient light."""
    check_instance("camera", camera, Camera)
    world_from_view = camera.world_transform
    return [
        AmbientLight(intensity=0.28),
        *(
            DirectionalLight(direction=direction, intensity=intensity, matrix=world_from_view)
            for direction, intensity in _STUDIO_RIG
        ),
    ]


def is_environment_background(background: Any) -> bool:
    """Return whether `background` selects the panorama that lights the scene."""
    return isinstance(background, str) and background.lower() == "environment"


def _copy_rotated_light(light: EnvironmentLight, rotation: NDArray) -> EnvironmentLight:
    """Return a parentless copy of `light`, rotated in world space by the quaternion `rotation`."""
    matrix = transforms.compose_trs((0, 0, 0), rotation, 1) @ light.world_transform
    return light.duplicate().update(translation=(0, 0, 0), orientation=(0, 0, 0, 1), scale=1, matrix=matrix)


def _compute_orientation(matrix: NDArray) -> NDArray:
    """Return the quaternion that rotates the Y and Z axes to the directions of those columns of `matrix`."""
    return transforms.compute_look_rotation(-matrix[:3, 2], matrix[:3, 1])


class PreviewLighting:
    """The lighting of `scene` under `options`. It is valid until lights are added to the scene or removed from it."""

    @suspend_read_checks()
    def __init__(self, scene: Node, options: PreviewOptions) -> None:
        self._scene, self._options, self._panorama = scene, options, options.load_panorama()
        self._rotation = transforms.quaternion(options.environment_rotation, options.up_vector)
        scene_lights = [node for node in scene.walk() if isinstance(node, Light)]
        if options.environment is not None:
            scene_lights = [light for light in scene_lights if not isinstance(light, EnvironmentLight)]
        self._scene_environment = next(
            (light for light in reversed(scene_lights) if isinstance(light, EnvironmentLight) and light.visible), None
        )
        self._environment = self._build_environment()
        self._environment_background: Background | None = None
        self._needs_studio_lights = not scene_lights and self._panorama is None

    def _build_environment(self) -> EnvironmentLight | None:
        """Return the light that replaces or rotates the scene's environment, if the options require one."""
        options = self._options
        if options.environment is BuiltInEnvironment.NONE:
            return EnvironmentLight(intensity=0)
        if self._scene_environment:
            if not options.environment_rotation:
                return None
            light = _copy_rotated_light(self._scene_environment, self._rotation)
            return light if options.shadows is None else light.update(shadows=options.shadows)
        if options.environment is None and options.up in (None, "y") and not options.environment_rotation:
            return None
        y_to_up = _compute_orientation(compute_model_axes(options.up_vector).T)
        orientation = transforms.multiply_quaternions(self._rotation, y_to_up)
        if self._panorama is None:
            return StudioEnvironment(orientation=orientation, intensity=0, is_override=options.environment is not None)
        return EnvironmentLight(panorama=self._panorama, orientation=orientation, shadows=options.shadows is not False)

    def needs_occlusion(self, force_studio_lights: bool = False) -> bool:
        """Return the `ambient_occlusion` option or, if it is None, whether `build_lights` supplies illumination."""
        if self._options.ambient_occlusion is not None:
            return self._options.ambient_occlusion
        return self._needs_studio_lights or force_studio_lights or self._panorama is not None

    @property
    def renderer_settings(self) -> dict[str, Any]:
        """Keyword arguments for Renderer."""
        return self._options.renderer_overrides | {"ambient_occlusion": self.needs_occlusion()}

    def build_lights(self, camera: Camera, force_studio_lights: bool = False) -> list[Light]:
        """Return the lights to pass to the Renderer. The studio lights are oriented relative to `camera`."""
        lights = studio_lights(camera) if self._needs_studio_lights or force_studio_lights else []
        if lights and self._options.shadows:
            lights[1].update(shadows=True)  # the key light
        return [*lights, self._environment] if self._environment else lights

    @suspend_read_checks()
    def resolve_background(self, background: Any) -> Any:
        """Return the Renderer's background for `background`, which may also be "environment" or None."""
        if is_environment_background(background):
            self._environment_background = self._environment_background or self._build_environment_background()
            return self._environment_background
        resolved = resolve_background(self._scene, background)
        if resolved and self._options.environment_rotation and self._shows_scene_environment(resolved):
            orientation = transforms.multiply_quaternions(self._rotation, resolved.panorama_orientation)
            return resolved.duplicate().update(panorama_orientation=orientation)
        return resolved or DEFAULT_BACKGROUND

    def _shows_scene_environment(self, background: Background) -> bool:
        light = self._scene_environment
        return light is not None and light.panorama is not None and light.panorama is background.panorama

    def _build_environment_background(self) -> Background:
        light = self._environment or self._scene_environment
        if light is None or light.panorama is None:
            raise InvalidValueError(
                'the background "environment" requires a panorama, from the environment option or an EnvironmentLight'
            )
        return Background(
            panorama=light.panorama,
            panorama_intensity=max(light.intensity, 0),
            panorama_orientation=_compute_orientation(light.world_transform),
        )
