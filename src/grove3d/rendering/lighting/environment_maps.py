"""The cached environment map of an EnvironmentLight: its sun, and the rest of it prefiltered for each roughness."""

from functools import cached_property

import numpy as np

from grove3d.appearance.hdr_image import HdrImage
from grove3d.core.attribute_types import NDArray
from grove3d.core.derived_cache import CacheKey, DerivedCache, get_or_build
from grove3d.rendering.lighting.ibl_prefilter import PanoramaPyramid
from grove3d.rendering.lighting.panorama_resampling import resize_panorama
from grove3d.rendering.lighting.panorama_sources import project_cube_map, read_radiance
from grove3d.rendering.lighting.panorama_sun import extract_sun
from grove3d.scene.lights import EnvironmentLight
from grove3d.shading.panorama import ROUGHNESS_BY_LEVEL

_MAX_MIRROR_HEIGHT = 2048


class EnvironmentMap:
    """A panorama, split into a `sun` and a sky if `is_hdr`. Back ends keep their form of the sky in `cache`."""

    def __init__(self, panorama: NDArray, is_hdr: bool) -> None:
        if max(len(panorama), panorama.shape[1] // 2) > _MAX_MIRROR_HEIGHT:
            panorama = resize_panorama(panorama, _MAX_MIRROR_HEIGHT)
        self._sky, self.sun = extract_sun(panorama) if is_hdr else (panorama, None)
        self.cache = DerivedCache()

    def prefilter_levels(self) -> list[NDArray]:
        """Return the sky for each of ROUGHNESS_BY_LEVEL."""
        pyramid = PanoramaPyramid(self._sky)
        return [self._sky, *map(pyramid.convolve_ggx, ROUGHNESS_BY_LEVEL[1:])]

    @cached_property
    def _levels(self) -> list[NDArray]:
        return self.prefilter_levels()

    def sample_nearest(self, coordinates: NDArray) -> NDArray:
        """Return the (N, 3) radiance at rows of (u, v, LOD), from the nearest texel of the two nearest levels."""
        u, v, lod = np.nan_to_num(coordinates).T.clip(0, [[1], [1], [len(self._levels) - 1]])
        radiance = np.zeros((len(coordinates), 3))
        for index, level in enumerate(self._levels):
            rows, columns = (
                np.minimum(x * size, size - 1).astype(int) for x, size in zip((v, u), level.shape[:2], strict=True)
            )
            radiance += level[rows, columns] * np.maximum(1 - abs(lod - index), 0)[:, None]
        return radiance


_ENVIRONMENT_MAP = CacheKey[EnvironmentMap]()


def get_environment_map(light: EnvironmentLight) -> EnvironmentMap | None:
    """Return the map of `light`, cached on its panorama or cube map, or None if it has neither."""
    if (image := light.panorama) is not None:
        return get_or_build(
            image,
            _ENVIRONMENT_MAP,
            image.sources,
            lambda: EnvironmentMap(read_radiance(image), isinstance(image, HdrImage)),
        )
    if (cube_map := light.cube_map) is not None:
        return get_or_build(
            cube_map,
            _ENVIRONMENT_MAP,
            (cube_map.origin, *(value for face in cube_map.faces for value in face.sources)),
            lambda: EnvironmentMap(project_cube_map(cube_map), isinstance(cube_map.first_image, HdrImage)),
        )
    return None
