"""Shadow mapping: attaches to a pass the maps that its lights need, and reuses those of the previous frame.

A map is identified by everything that its texels depend on, so reuse never changes an image. A back end draws a map
when it first needs it, and keeps it in its own memory.
"""

from collections.abc import Callable, Hashable

from grove3d.core.derived_cache import CacheKey, DerivedCache
from grove3d.rendering.lighting.shadow_bounds import ShadowBounds
from grove3d.rendering.lighting.shadow_casters import build_caster_pass, build_depth_job
from grove3d.rendering.lighting.shadow_frustum import ShadowFitter
from grove3d.rendering.render_job import RenderJob
from grove3d.rendering.render_passes import ShadowMap, ShadowTexels
from grove3d.scene.lights import DirectionalLight, PointLight

_PREVIOUS_MAPS = CacheKey[dict[Hashable, DerivedCache]]()
"""The `ShadowMap.cache` of each map of a draw list's last frame."""
_TEXELS = CacheKey[ShadowTexels]()


def attach_shadow_maps(job: RenderJob) -> RenderJob:
    """Return `job` with the shadow maps of its last pass, which are not yet drawn."""
    *background_passes, scene_pass = job.passes
    if (bounds := ShadowBounds.from_pass(scene_pass)) is None:
        return job
    lighting, caster_pass = scene_pass.snapshot.lighting, build_caster_pass(scene_pass)
    previous_caches, caches = scene_pass.snapshot.cache.get(_PREVIOUS_MAPS) or {}, dict[Hashable, DerivedCache]()
    shadow_maps = []
    for light_index, light in enumerate(lighting.nodes):
        if not (isinstance(light, DirectionalLight | PointLight) and light.shadows and light.intensity):
            continue
        if not lighting.influence_mask[:, light_index].any():
            continue
        fitter = ShadowFitter(light, bounds, scene_pass.view)
        for view, radius, is_cube_face, fade in fitter.fit_views(scene_pass.light_transforms[light_index]):
            depth_job = build_depth_job(caster_pass, view)
            key = _build_map_key(depth_job, bounds.scene.caster_hash)
            cache = caches.setdefault(key, previous_caches.get(key) or DerivedCache())
            light_from_view = view.view_from_world @ scene_pass.view.world_from_view
            shadow_maps.append(ShadowMap(light_index, depth_job, cache, light_from_view, radius, is_cube_face, fade))
    scene_pass.snapshot.cache.store(_PREVIOUS_MAPS, caches)
    return job._replace(passes=[*background_passes, scene_pass._replace(shadow_maps=shadow_maps)])


def draw_shadow_maps(job: RenderJob, draw: Callable[[RenderJob, int], ShadowTexels], memory: object) -> RenderJob:
    """Return `job` with the `texels` of its shadow maps, calling `draw(depth job, map index)` for the missing ones.

    `memory` identifies the address space that `draw` writes to.
    """
    *background_passes, scene_pass = job.passes

    def load_texels(index: int, shadow_map: ShadowMap) -> ShadowMap:
        texels = shadow_map.cache.get_or_build(_TEXELS, lambda: draw(shadow_map.job, index), (memory,))
        return shadow_map._replace(texels=texels)

    shadow_maps = [load_texels(*entry) for entry in enumerate(scene_pass.shadow_maps)] if job.needs_shading else []
    return job._replace(passes=[*background_passes, scene_pass._replace(shadow_maps=shadow_maps)])


def _build_map_key(depth_job: RenderJob, caster_hash: int) -> Hashable:
    (depth_pass,) = depth_job.passes
    arrays = [depth_pass.view.view_from_world, depth_job.projection.clip_from_view]
    if len(depth_pass.clip_planes):
        arrays += [depth_pass.clip_planes, depth_pass.snapshot.lighting.plane_ranges]
    return caster_hash, depth_job.size, *[array.tobytes() for array in arrays]
