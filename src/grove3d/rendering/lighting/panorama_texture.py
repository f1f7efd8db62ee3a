"""The cached texture that shows a panorama as a background, sharp or blurred."""

from grove3d.appearance.hdr_image import HdrImage
from grove3d.appearance.image import Image2D
from grove3d.appearance.texture import Texture2D
from grove3d.core.derived_cache import CacheKey, get_or_build
from grove3d.rendering.lighting.ibl_prefilter import PanoramaPyramid
from grove3d.rendering.lighting.panorama_resampling import interpolate_panorama
from grove3d.rendering.lighting.panorama_sources import read_radiance
from grove3d.shading.panorama import PANORAMA_SAMPLER_STATE

_PANORAMA_TEXTURE = CacheKey[Texture2D]()
_BLUR_STEPS = 1000
_BLURRED_HEIGHT = 512
"""A blurred panorama is enlarged smoothly to this, so that bilinear magnification shows no creases."""


def get_panorama_texture(image: Image2D, blur: float) -> Texture2D:
    """Return `image` as an HDR texture, convolved with the GGX lobe whose roughness is `blur`."""
    blur_step = round(blur * _BLUR_STEPS)

    def build_texture() -> Texture2D:
        if blur_step:
            blurred = PanoramaPyramid(read_radiance(image)).convolve_ggx(blur_step / _BLUR_STEPS)
            while len(blurred) < _BLURRED_HEIGHT:
                blurred = interpolate_panorama(blurred, 2 * len(blurred))
            radiance = HdrImage(blurred.clip(0))
        else:  # a cached value must not reference its owner; a duplicate shares the pixels
            radiance = image.duplicate() if isinstance(image, HdrImage) else HdrImage(read_radiance(image))
        return Texture2D(radiance, origin="top_left", wrap=PANORAMA_SAMPLER_STATE.wrap)

    return get_or_build(image, _PANORAMA_TEXTURE, (blur_step, *image.sources), build_texture, variant=blur_step > 0)
