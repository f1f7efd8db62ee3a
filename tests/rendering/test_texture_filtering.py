"""Linear-light filtering, HDR images, and mipmaps of textures whose alpha means coverage."""

import io

import numpy as np
import pytest
from support.images import (
    CLEAR,
    assert_colors_close,
    compute_coverage,
    extract_rgb,
    make_noise,
    make_pixel_camera,
    make_quad,
    make_renderer,
    render_nodes,
)

import grove3d as g3
from grove3d.core.srgb import decode_srgb, encode_srgb

pytestmark = pytest.mark.all_backends

LEAF_COLOR = 40, 200, 40


def make_unlit_quad(texture):
    return make_quad(material=g3.PhysicalMaterial(unlit=True, base_color=(1, 1, 1), base_color_map=texture))


def make_foliage(side=512):
    """Return an RGBA image in which small leaves cover about a fifth of transparent black."""
    is_leaf = (np.random.default_rng(0).random((side // 4, side // 4)) < 0.2).repeat(4, axis=0).repeat(4, axis=1)
    return is_leaf[..., None] * np.uint8([*LEAF_COLOR, 255])


def make_fence(side=512):
    pixels = np.full((side, side, 4), 255, np.uint8)
    pixels[:, np.arange(side) % 4 > 0, 3] = 0
    return pixels


@pytest.mark.parametrize("side", [128, 90])
def test_physical_color_maps_are_minified_in_linear_light(side):
    checkerboard = np.indices((side, side)).sum(axis=0) % 2 * 1.0
    mean = decode_srgb(extract_rgb(render_nodes(make_unlit_quad(checkerboard))) / 255).mean()
    assert mean == pytest.approx(0.5, abs=0.01)
    assert extract_rgb(render_nodes(make_quad(texture=checkerboard))).mean() == pytest.approx(127.5, abs=1)


@pytest.mark.parametrize("width", [2, 3])
def test_physical_color_maps_are_magnified_in_linear_light(width):
    texels = make_noise(1, width, 3)
    texels[0, :2, 0] = 0, 255
    positions = (np.arange(32) + 0.5) / 32 * width - 0.5
    linear = [np.interp(positions, range(width), decode_srgb(channel / 255)) for channel in texels[0].T]
    frame = render_nodes(make_unlit_quad(g3.Texture2D(texels, wrap="clamp")))
    assert_colors_close(frame.color, encode_srgb(np.transpose(linear)), tolerance=5)


def test_uniform_srgb_regions_keep_their_bytes_in_every_mip_level():
    pixels = np.arange(256, dtype=np.uint8).reshape(16, 16)
    texture = g3.Texture2D(pixels.repeat(8, axis=0).repeat(8, axis=1))
    assert (render_nodes(make_unlit_quad(texture)).color[::2, ::2, 0] == pixels).all()


def test_transparent_texels_do_not_darken_mipmaps():
    for scale in (1, 0.37):
        quad = make_quad(texture=g3.TextureUnit(make_foliage(256), scale=scale))
        color = render_nodes(quad, background=CLEAR).color
        weights = color[..., 3].ravel()
        assert np.average(color[..., :3].reshape(-1, 3), 0, weights) == pytest.approx(LEAF_COLOR, abs=3)
        assert weights.mean() / 255 == pytest.approx(0.2, abs=0.03)


def test_coverage_mipmaps_can_be_turned_off():
    texture = g3.Texture2D(make_foliage())
    quad = make_quad(texture=texture, blend="replace", alpha_test="greater", alpha_threshold=0.6)
    assert compute_coverage(render_nodes(quad)).mean() > 0.1
    texture.coverage_mipmaps = False
    assert compute_coverage(render_nodes(quad)).mean() < 0.01


def test_alpha_that_is_not_coverage_does_not_weight_mipmaps():
    pixels = make_foliage()
    mean = extract_rgb(render_nodes(make_quad(texture=pixels, blend="replace"))).mean(axis=(0, 1))
    assert mean == pytest.approx(pixels[..., :3].mean(axis=(0, 1)), abs=1)


@pytest.mark.parametrize("make_pixels", [make_foliage, make_fence])
@pytest.mark.parametrize(("threshold", "scale"), [(0.5, 1), (0.1, 1), (0.7, 0.7), (0.5, 0.35)])
def test_alpha_tested_mipmaps_keep_their_coverage(make_pixels, threshold, scale):
    """The reference is level 0, sampled at random points."""

    def measure_coverage(**texture_options):
        unit = g3.TextureUnit(g3.Texture2D(make_pixels(), **texture_options), scale=(scale * 1.013, scale * 0.987, 1))
        quad = make_quad(texture=unit, blend="replace", alpha_test="greater_or_equal", alpha_threshold=threshold)
        return compute_coverage(render_nodes(quad)).mean()

    assert measure_coverage() == pytest.approx(measure_coverage(mipmap_filter=None), rel=0.3)


@pytest.mark.parametrize("threshold", [0.25, 0.75])
def test_rescaled_mipmaps_do_not_move_the_contour_of_smooth_alpha(threshold):
    pixels = make_foliage()
    pixels[:256] = 255
    pixels[:256, :, 3] = np.arange(512) // 2
    quad = make_quad(texture=pixels, blend="replace", alpha_test="greater_or_equal", alpha_threshold=threshold)
    assert (compute_coverage(render_nodes(quad))[1:15] == (np.arange(32) >= 32 * threshold)).all()


def test_hdr_image_takes_writes_and_renders_as_radiance():
    image = g3.HdrImage(np.zeros((32, 32, 3)))
    lamp = g3.PhysicalMaterial(base_color=(0, 0, 0), metallic=0, specular=0, emissive=(1, 0.5, 0), emissive_strength=8)
    make_renderer().render_into(image, make_quad(material=lamp), make_pixel_camera())
    image.write(1, 0, [[[100.0, 0, 0]]])
    np.testing.assert_allclose(image.pixels[0, :2], [(8, 4, 0), (100, 0, 0)], atol=0.01)


def test_hdr_map_keeps_radiance_above_one():
    radiance = np.zeros((64, 64, 3))
    radiance[::2, ::2] = 3.2, 1.6, 0.4
    assert_colors_close(render_nodes(make_unlit_quad(g3.HdrImage(radiance))).color, encode_srgb([0.8, 0.4, 0.1]))


def test_classic_material_shows_hdr_image_as_srgb():
    frame = render_nodes(make_quad(texture=g3.HdrImage([[[9.0, 0.5, 0.0]]])))
    assert_colors_close(frame.color, encode_srgb([1, 0.5, 0]))


def test_hdr_image_survives_glb():
    radiance = np.random.default_rng(0).random((5, 6, 3), np.float32) * 1e4
    g3.save(make_unlit_quad(g3.HdrImage(radiance)), file := io.BytesIO(), format="glb")
    (shape,) = g3.load(file.getvalue()).children
    assert (shape.appearance.material.base_color_map.texture.image.pixels == radiance).all()


@pytest.mark.parametrize("pixels", [[[1, 2]], [[-1.0]], [[np.nan]], [[1e39]], np.ones((2, 2, 5)), np.ones((0, 2))])
def test_hdr_image_rejects_invalid_radiance(pixels):
    with pytest.raises(g3.InvalidValueError, match=r"HdrImage\.pixels"):
        g3.HdrImage(pixels)
