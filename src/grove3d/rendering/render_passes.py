"""Render passes: a frame is the background passes (skybox, image, geometry) followed by the scene pass."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from grove3d.core.arguments import to_tuple
from grove3d.core.attribute_types import NDArray
from grove3d.core.derived_cache import DerivedCache
from grove3d.core.errors import InvalidValueError
from grove3d.core.scene_lock import hold_scene_lock
from grove3d.rendering.backends.common.records import PackedTexture
from grove3d.rendering.drawlist.draw_list import DEFAULT_OPTIONS, DrawList, DrawListOptions, DrawListSnapshot
from grove3d.rendering.lighting.light_table import compute_light_flags
from grove3d.scene.camera import Camera
from grove3d.scene.lights import Light
from grove3d.scene.node import Node
from grove3d.shading.shader_inputs import PassTextureSlot
from grove3d.spatial import transforms
from grove3d.spatial.projection import CameraProjection

if TYPE_CHECKING:
    from grove3d.rendering.render_job import RenderJob


class CameraView(NamedTuple):
    """A camera's projection and view matrices, captured for one viewport size."""

    camera: Camera
    projection: CameraProjection
    world_from_view: NDArray
    view_from_world: NDArray

    @classmethod
    @hold_scene_lock
    def from_camera(cls, camera: Camera, size: tuple[int, int]) -> "CameraView":
        world_from_view = camera.world_transform
        projection = camera.compute_projection(size)
        view_from_world = transforms.invert_matrix(world_from_view, "the camera's transform")
        return cls(camera, projection, world_from_view, view_from_world)


class ShadowTexels(NamedTuple):
    """A drawn shadow map at `address` in a back end's memory, valid while `owner` is alive.

    It has float32 distances along the light's axis, 0 where there is no caster, in rows `stride` texels apart.
    """

    address: int
    stride: int
    owner: object


class ShadowMap(NamedTuple):
    """One shadow map of a light, and the depth-only `job` that draws it. See ShadowMapParameters for other fields."""

    light_index: int
    job: "RenderJob"
    cache: DerivedCache
    """Shared by all frames in which the map has the same texels."""
    light_from_view: NDArray
    radius: float
    is_cube_face: bool
    fade: Sequence[float]
    texels: ShadowTexels | None = None
    """Set by the back end."""


class PassTexture(NamedTuple):
    """A texture that every shader of a pass can sample, with `parameters` such as the matrix that maps points to it.

    `texels` must not change once a pass has them: the GPU back end uploads each PackedTexture only once.
    """

    texels: PackedTexture
    parameters: Sequence[float] = ()


class DepthPeel(NamedTuple):
    """Depth peeling: rejects fragments that are not behind `distances`, a depth output of the frame's size.

    The test is at pixel centres, and passes where that output is empty. `bias` is the fraction by which each distance
    is increased: if positive it also rejects the surface that gave the distance, and if negative it keeps it.
    """

    distances: NDArray
    bias: float


class RenderPass(NamedTuple):
    """A draw list snapshot seen from one view, with its `lights` and `clip_planes` in view space."""

    snapshot: DrawListSnapshot
    view: CameraView
    scope: int
    lights: NDArray
    clip_planes: NDArray
    light_transforms: NDArray
    """(N, 4, 4) world matrix of each light."""
    shadow_maps: Sequence[ShadowMap] = ()
    """In order of light index."""
    textures: Mapping[PassTextureSlot, PassTexture] = MappingProxyType({})
    peel: DepthPeel | None = None

    def with_textures(self, textures: Mapping[PassTextureSlot, PassTexture]) -> "RenderPass":
        """Return a copy that also has `textures`."""
        return self._replace(textures={**self.textures, **textures})


@np.errstate(all="ignore")  # geometry that overflows is not drawn
@hold_scene_lock
def build_scene_pass(
    root: Node,
    view: CameraView,
    extra_lights: Sequence[Light] = (),
    options: DrawListOptions = DEFAULT_OPTIONS,
    scene_lights: bool = True,
    scene_shadows: bool | None = None,
) -> RenderPass:
    """Return the pass that draws `root` from `view`, lit by `extra_lights` and, if `scene_lights`, the scene's.

    `scene_shadows`, if not None, replaces the `shadows` of the scene's lights.
    """
    extra_lights = to_tuple("lights", extra_lights)
    if non_lights := [light for light in extra_lights if not isinstance(light, Light)]:
        raise InvalidValueError(f"lights must contain Light objects, got {type(non_lights[0]).__name__}")
    if extra_lights := [light for light in extra_lights if light.visible]:
        has_occlusion = options.light_flags.has_ambient_occlusion
        light_flags = compute_light_flags(extra_lights)._replace(has_ambient_occlusion=has_occlusion)
        options = options._replace(light_flags=light_flags)
    snapshot = DrawList.take_snapshot(root, view.camera, view.world_from_view, options)
    if scene_shadows is not None:
        from grove3d.rendering.lighting.light_overrides import override_shadows

        flags = override_shadows(snapshot.lighting, scene_shadows).flags
        if flags != snapshot.lighting.flags:  # the shaders need features that the scene's own lights do not
            snapshot = DrawList.take_snapshot(
                root, view.camera, view.world_from_view, options._replace(light_flags=flags)
            )
        snapshot = snapshot._replace(lighting=override_shadows(snapshot.lighting, scene_shadows))
    lighting, light_transforms = snapshot.lighting, snapshot.light_transforms
    if extra_lights or not scene_lights:
        lighting = lighting._replace(influence_mask=lighting.influence_mask & scene_lights)
        lighting = lighting.with_extra_lights(extra_lights)
        snapshot = snapshot._replace(lighting=lighting)
        light_transforms = np.concatenate([light_transforms, *(light.world_transform[None] for light in extra_lights)])
    if lighting.flags.has_environment_map:
        from grove3d.rendering.lighting.environment_lights import add_sun_lights

        lighting, light_transforms = add_sun_lights(lighting, light_transforms)
        snapshot = snapshot._replace(lighting=lighting)
    lights = lighting.lights.transform_to_view(light_transforms, view.view_from_world)
    scope = -1 if options.is_background else view.camera.scope
    return RenderPass(snapshot, view, scope, lights, transform_clip_planes(snapshot, view), light_transforms)


def transform_clip_planes(snapshot: DrawListSnapshot, view: CameraView) -> NDArray:
    """Return the clip planes of `snapshot` in view space, as (N, 4) float32."""
    planes = snapshot.lighting.planes
    if len(planes):
        world_transforms = snapshot.world_states["world"][snapshot.lighting.plane_rows].reshape(-1, 4, 4)
        planes = (planes[:, None] @ (np.linalg.pinv(world_transforms, rtol=0) @ view.world_from_view))[:, 0]
    return planes.astype(np.float32)
