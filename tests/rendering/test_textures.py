"""Texture sampling, texture functions and coordinate generation, checked against their formulas."""

import copy
import itertools
import weakref

import numpy as np
import pytest
from PIL import Image
from support.images import (
    BLUE,
    CLEAR,
    GREEN,
    RED,
    assert_colors_close,
    extract_rgb,
    make_noise,
    make_quad,
    make_rectangle,
    make_renderer,
    render_nodes,
)

import grove3d as g3

pytestmark = pytest.mark.all_backends

S, T = np.meshgrid((np.arange(32) + 0.5) / 32, 1 - (np.arange(32) + 0.5) / 32)
BASE, CONSTANT = np.array([0.8, 0.4, 0.2, 0.6]), np.array([0.1, 0.9, 0.5, 0.3])
BORDER = (0.2, 0.4, 0.6, 1)


def sample_reference(texels, coordinates, wrap, linear):
    """Sample `texels`, indexed (..., t, s), at `coordinates` (s, t, ...) with OpenGL's filtering rules."""
    taps = []
    for coordinate, size in zip(coordinates[::-1], texels.shape, strict=False):
        position = (coordinate.clip(0, 1) if wrap == "half_border" else coordinate) * size - 0.5 * linear
        first, fraction = np.floor(position).astype(int), position % 1 * linear
        if wrap == "half_border" and not linear:
            first = first.clip(0, size - 1)
        taps.append([(first, 1 - fraction, size), (first + 1, fraction, size)])
    total = 0
    for corner in itertools.product(*taps):
        indices = [
            {"repeat": i % n, "mirror": np.minimum(i % (2 * n), ~i % (2 * n))}.get(wrap, i.clip(0, n - 1))
            for i, _, n in corner
        ]
        outside = np.any([(i < 0) | (i >= n) for i, _, n in corner], axis=0) & ("border" in wrap)
        weight = np.prod([fraction for _, fraction, _ in corner], axis=0)
        total += np.where(outside[..., None], BORDER[:3], texels[tuple(indices)] / 255) * weight[..., None]
    return total


def measure_alpha(shape):
    """Return the alpha of `shape` in bytes, measured by how much it attenuates a white background."""
    shape.appearance.blend_factors = ("zero", "one_minus_src_alpha")
    return 255 - extract_rgb(render_nodes(shape, background=(1, 1, 1)))[..., :1]


@pytest.mark.parametrize("wrap", list(g3.Wrap))
@pytest.mark.parametrize("filter", ["nearest", "linear"])
@pytest.mark.parametrize("axes", [2, 3])
def test_filters_and_wrapping(wrap, filter, axes):
    settings = {"wrap": wrap, "mag_filter": filter, "min_filter": filter, "mipmap_filter": None, "border_color": BORDER}
    texels = make_noise(3, 5, 7, 3) if axes == 3 else make_noise(5, 7, 3)
    texture = (g3.Texture3D if axes == 3 else g3.Texture2D)(texels, origin="top_left", **settings)
    matrix = np.array([[3.1, 0.2, 0, -1.213], [0.1, 2.9, 0, -1.107], [1.3, 1.1, 0, -0.709], [0, 0, 0, 1]])
    coordinates = [row[0] * S + row[1] * T + row[3] for row in matrix[:axes]]
    frame = render_nodes(make_quad(texture=g3.TextureUnit(texture, matrix=matrix)))
    assert_colors_close(frame.color, sample_reference(texels, coordinates, wrap, filter == "linear"))


@pytest.mark.parametrize("side", [1, 64, 1000, 16384])
def test_the_nearest_texel_at_a_half_border_is_never_the_border(side):
    nearest = {"mag_filter": "nearest", "min_filter": "nearest", "mipmap_filter": None}
    texture = g3.Texture2D(np.ones((1, side, 3)), wrap="half_border", **nearest)
    assert render_nodes(make_quad(texture=g3.TextureUnit(texture, scale=3, translation=(-1, -1, 0)))).color.min() == 255


def test_texture_origin_defaults_to_bottom_left(antialias):
    pixels = make_noise(32, 32, 3)
    np.testing.assert_array_equal(extract_rgb(render_nodes(make_quad(texture=pixels), antialias=antialias)), pixels)
    np.testing.assert_array_equal(
        extract_rgb(render_nodes(make_quad(texture=g3.Texture2D(pixels, origin="top_left")))), pixels[::-1]
    )


def test_texture_unit_applies_trs_after_matrix():
    trs = {"translation": (0.2, 0.1, 0), "orientation": g3.quaternion(30, (0, 0, 1)), "scale": (2, 0.5, 1)}
    matrix, texture = g3.Group(translation=(0.3, 0, 0)).transform, g3.Texture2D(make_noise(4, 4, 3))
    composed_unit = g3.TextureUnit(texture, matrix=g3.Group(matrix=matrix, **trs).transform)
    expected = render_nodes(make_quad(texture=composed_unit)).color
    np.testing.assert_array_equal(
        render_nodes(make_quad(texture=g3.TextureUnit(texture, matrix=matrix, **trs))).color, expected
    )


@pytest.mark.parametrize("level", [0, 1, 1.25, 2, 2.75, 3, 9])
def test_mip_level_follows_pixel_footprint(level):
    greys = np.array([0, 80, 160, 240, 250, 255])
    images = [np.full((32 >> index, 32 >> index, 3), grey, np.uint8) for index, grey in enumerate(greys)]
    for mipmap_filter, expected_level, tolerance in (("linear", level, 8), ("nearest", round(level), 0)):
        texture = g3.Texture2D(images[0], mipmaps=images[1:], mipmap_filter=mipmap_filter)
        frame = render_nodes(make_quad(texture=g3.TextureUnit(texture, matrix=np.diag([2**level, 1, 1, 1]))))
        assert_colors_close(
            frame.color, [np.interp(expected_level, range(6), greys) / 255], tolerance if level % 1 else 1
        )


@pytest.mark.parametrize("shape", [(64, 64), (37, 21), (1, 50), (16384, 1), (1, 16384)])
def test_smallest_generated_mip_level_is_the_mean(shape):
    pixels = make_noise(*shape, 3) // 2 + np.linspace(0, 127, shape[0]).astype(np.uint8)[:, None, None]
    frame = render_nodes(make_quad(texture=g3.TextureUnit(pixels, matrix=np.diag([1e4, 1e4, 1, 1]))))
    assert_colors_close(frame.color, pixels.mean(axis=(0, 1)) / 255, 2)


def test_3d_texture_generates_mipmaps():
    slices = make_noise(8, 8, 8, 3)
    frame = render_nodes(make_quad(texture=g3.TextureUnit(g3.Texture3D(slices), matrix=np.diag([1e3, 1e3, 1, 1]))))
    assert_colors_close(frame.color, slices.mean(axis=(0, 1, 2)) / 255, 2)


def test_anisotropic_filtering_preserves_minor_axis_detail():
    stripes = np.tile(np.arange(32) % 2 * 255, (32, 1)).astype(np.uint8)

    def render_row(anisotropy, image=stripes):
        texture = g3.Texture2D(image, anisotropy=anisotropy)
        return render_nodes(make_quad(texture=g3.TextureUnit(texture, matrix=np.diag([1, 8, 1, 1])))).color[5, :, :1]

    assert_colors_close(render_row(1), [0.5])
    assert_colors_close(render_row(16), stripes[0, :, None] / 255, 2)
    assert_colors_close(render_row(16, stripes.T), [0.5], 3)


def test_cube_map_sampling_matches_opengl():
    faces, rng = make_noise(6, 4, 4, 3), np.random.default_rng(0)
    directions = rng.normal(size=(32 * 32, 3))
    expected = []
    for x, y, z in directions:
        face = 2 * np.argmax(np.abs([x, y, z]))
        major = (x, y, z)[face // 2]
        face += major < 0
        s, t = (np.array([(-z, -y), (z, -y), (x, z), (x, -z), (x, -y), (-x, -y)][face]) / abs(major) + 1) / 2
        expected.append(faces[face, int(t * 4), int(s * 4)])
    points = g3.Geometry([(x + 0.5, -y - 0.5, -1) for y, x in np.ndindex(32, 32)], texcoords=directions)
    frame = render_nodes(g3.Shape3D(points, g3.Appearance(texture=g3.TextureCubeMap(faces, mag_filter="nearest"))))
    np.testing.assert_array_equal(extract_rgb(frame).reshape(-1, 3), expected)


@pytest.mark.parametrize("mode", ["replace", "modulate", "decal", "blend", "add"])
@pytest.mark.parametrize("format", list(g3.ImageFormat))
def test_m3g_texture_functions(mode, format):
    pixels = make_noise(32, 32, {"luminance_alpha": 2, "rgb": 3, "rgba": 4}.get(format, 1))
    texel, has_alpha = pixels / 255, "a" in format.replace("luminance", "")
    ct, at = texel[..., : 3 if "rgb" in format else 1], texel[..., -1:] if has_alpha else np.ones((32, 32, 1))
    cf, af = BASE[:3], BASE[3]
    color, alpha = {
        "replace": (ct + 0 * cf, at if has_alpha else af * at),
        "modulate": (cf * ct, af * at),
        "decal": (cf * (1 - at) + ct * at, [af]),
        "blend": (cf * (1 - ct) + CONSTANT[:3] * ct, af * at),
        "add": (cf + ct, af * at),
    }[mode]
    unit = g3.TextureUnit(g3.Image2D(pixels, format=format), mode=mode, blend_color=CONSTANT)
    assert_colors_close(
        render_nodes(make_quad(BASE, texture=unit, blend="replace")).color, cf if format == "alpha" else color
    )
    assert_colors_close(measure_alpha(make_quad(BASE, texture=unit)), alpha)


@pytest.mark.parametrize("mode", list(g3.CombineMode))
def test_combiners(mode):
    pixels, grey = make_noise(32, 32, 4), np.array([[[128, 128, 128, 255]]], np.uint8)
    texel, previous = pixels / 255, BASE * grey[0, 0] / 255

    def combine(a, b, c):
        dot3 = 4 * ((a - 0.5) * (b - 0.5))[..., :3].sum(axis=-1, keepdims=True) + 0 * a
        results = a, a * b, a + b, a + b - 0.5, a - b, a * c + b * (1 - c), dot3
        return dict(zip(g3.CombineMode, results, strict=True))[mode]

    unit = g3.TextureUnit(pixels, mode="combine", blend_color=CONSTANT)
    unit.combine_rgb = g3.Combiner(
        mode, sources=("texture", "previous", "constant"), operands=("color", "one_minus_color", "alpha"), scale=2
    )
    frame = render_nodes(make_quad(BASE, textures=[grey, unit], blend="replace"))
    assert_colors_close(frame.color, 2 * combine(texel, 1 - previous, CONSTANT[3])[..., :3], 1.5)
    unit.combine_alpha = g3.Combiner(mode, sources=("texture", "primary", "constant"))
    assert_colors_close(
        measure_alpha(make_quad(BASE, textures=[grey, unit])), combine(texel, BASE, CONSTANT)[..., 3:], 1.5
    )


def test_sixteen_units_chain_with_separate_texcoord_sets():
    images = make_noise(16, 32, 32, 3) // 16
    flipped = [(0, 1), (1, 1), (1, 0), (0, 0)]
    textures = [g3.Texture2D(image, mag_filter="nearest", min_filter="nearest", mipmap_filter=None) for image in images]
    units = [g3.TextureUnit(texture, mode="add", texcoord_set=index % 2) for index, texture in enumerate(textures)]
    shape = g3.Shape3D(make_rectangle(extra_texcoords=[flipped]), g3.Appearance(color=(0, 0, 0), textures=units))
    assert_colors_close(render_nodes(shape).color, (images[::2].sum(axis=0) + images[1::2].sum(axis=0)[::-1]) / 255)


def test_palette_and_pixel_edits_update_the_texture():
    palette, indices = make_noise(7, 3), make_noise(32, 32) % 7
    image = g3.Image2D(indices, palette=palette)
    shape = make_quad(texture=image)
    np.testing.assert_array_equal(extract_rgb(render_nodes(shape)), palette[indices])
    image.palette = palette[::-1]
    image.write(3, 2, [[6, 6]])
    indices[2, 3:5] = 6
    np.testing.assert_array_equal(extract_rgb(render_nodes(shape)), palette[::-1][indices])


def test_blending_starts_when_a_texture_gains_alpha():
    image = g3.Image2D([[(255, 0, 0, 255)]])
    shape = make_quad(texture=image)
    assert_colors_close(render_nodes(shape, background=BLUE).color, RED)
    image.pixels = [[(255, 0, 0, 51)]]
    assert_colors_close(render_nodes(shape, background=BLUE).color, (0.2, 0, 0.8))


RAMPS = np.stack(np.meshgrid(*[(np.arange(32) + 0.5) / 32] * 3, indexing="ij")[::-1], axis=-1)
"""A 3D texture whose colour equals its texture coordinates."""
PLANES = {"plane_s": (0.2, 0.1, 0, 0.1), "plane_t": (0, 0.2, 0.1, 0), "plane_r": (0.1, 0, 0.1, 0.2)}
MESH_TEXCOORDS = np.array([0.3, -0.2, 0.5, 1])


def render_generated_texcoords(generation, camera):
    """Return the texture coordinates generated for one vertex, its object, world and view positions, and its normal."""
    point, normal = np.array([0.5, -0.3, 0.2, 1]), np.array([0.3, 0.5, 0.8])
    volume = g3.Texture3D(RAMPS, wrap="clamp", origin="top_left", mipmap_filter=None)
    into_range = g3.Group(scale=0.4, translation=(0.5, 0.5, 0.5)).transform
    appearance = g3.Appearance(texture=g3.TextureUnit(volume, generation=generation, matrix=into_range), point_size=99)
    shape = g3.Shape3D(
        g3.Geometry([point[:3]], normals=[normal], texcoords=[MESH_TEXCOORDS]), appearance, scale=(1, 2, 0.5)
    )
    shape.rotate(30, (1, 1, 0)).translate((0.2, 0.4, -0.5))
    view = np.linalg.inv(camera.world_transform) @ shape.transform
    normal = np.linalg.inv(view[:3, :3]).T @ normal
    actual = (render_nodes(shape, camera=camera).color[16, 16, :3] / 255 - 0.5) / 0.4
    return actual, point, shape.transform @ point, view @ point, normal / np.linalg.norm(normal)


@pytest.mark.parametrize(("mode", "space"), [*((mode, "world") for mode in g3.GenerationMode), ("eye_linear", "eye")])
@pytest.mark.parametrize("format", [2, 3, 4])
def test_generation_modes_with_a_moving_camera(mode, format, space):
    planes = PLANES | {"plane_q": (0.1, 0.1, 0, 1.5)}
    for translation in ((0, 0, 3), (2, 1, 2)):
        camera = g3.Camera(translation=translation).look_at((0, 0, 0))
        actual, object_position, world, eye, normal = render_generated_texcoords(
            g3.TexCoordGeneration(mode, format, plane_space=space, **planes), camera
        )
        incoming = eye[:3] / np.linalg.norm(eye[:3])
        reflected = incoming - 2 * (normal @ incoming) * normal
        generated_coordinates = {
            "object_linear": np.array(list(planes.values())) @ object_position,
            "eye_linear": np.array(list(planes.values())) @ (world if space == "world" else eye),
            "sphere_map": reflected[:2] / (2 * np.linalg.norm(reflected + np.array([0, 0, 1]))) + 0.5,
            "normal_map": normal,
            "reflection_map": reflected,
        }[mode][:format]
        expected = np.concatenate([generated_coordinates, MESH_TEXCOORDS[len(generated_coordinates) :]])
        np.testing.assert_allclose(actual, expected[:3] / expected[3], atol=0.012)


def test_default_planes_and_the_enable_flag():
    camera, generation = g3.Camera(translation=(0, 0, 3)), g3.TexCoordGeneration(format=3)
    actual, object_position, *_ = render_generated_texcoords(generation, camera)
    np.testing.assert_allclose(actual, (*object_position[:2], 0), atol=0.012)
    np.testing.assert_allclose(
        render_generated_texcoords(generation.update(enabled=False), camera)[0], MESH_TEXCOORDS[:3], atol=0.012
    )


def test_format_4_with_the_default_q_plane_draws_as_format_3(antialias):
    texture = g3.Texture2D(make_noise(4, 4, 3))
    three, four = (
        render_nodes(
            make_quad(texture=g3.TextureUnit(texture, generation=generation)), antialias=antialias, background=CLEAR
        )
        for generation in (g3.TexCoordGeneration(format=count, plane_s=(0.1, 0, 0, 0)) for count in (3, 4))
    )
    np.testing.assert_array_equal(four.color, three.color)


def test_mesh_texcoords_are_divided_by_q():
    texture = g3.Texture2D([[RED, GREEN]] * np.ones(3), mag_filter="nearest")
    square = make_rectangle(texcoords=[(0, 0, 0, 2), (2, 0, 0, 2), (2, 2, 0, 2), (0, 2, 0, 2)])
    assert_colors_close(
        render_nodes(g3.Shape3D(square, g3.Appearance(texture=texture))).color[0], [RED] * 16 + [GREEN] * 16, 0
    )


def test_too_many_units_or_slices_raise_limit_error():
    image = g3.Image2D(np.zeros((1, 1)))
    with pytest.raises(g3.LimitError, match="textures is 17"):
        g3.Appearance(textures=[image] * 17)
    with pytest.raises(g3.LimitError, match="slices is 16,385"):
        g3.Texture3D([image] * 16_385)


@pytest.mark.parametrize("channels", [3, 4])
@pytest.mark.parametrize("origin", list(g3.Origin))
def test_rendered_image_shares_storage_with_packed_texture(channels, origin):
    image = g3.Image2D(make_noise(5, 7, channels))
    original_pixels, pixels_ref, sources = image.pixels.copy(), weakref.ref(image.pixels), image.sources
    shape = g3.Shape3D(g3.plane(), g3.Appearance(texture=g3.Texture2D(image, origin=origin)))
    world = g3.World(shape, active_camera=g3.Camera(translation=(0, 0, 2)))
    first = make_renderer().render(world).color
    assert pixels_ref() is None

    for candidate in copy.deepcopy(image), image.duplicate(), image:
        np.testing.assert_array_equal(candidate.pixels, original_pixels)
        assert candidate.pixels.flags.c_contiguous and not candidate.pixels.flags.writeable
    assert image.sources[0] is sources[0]  # so caches derived from it stay valid
    shape.appearance.textures[0].texture.anisotropy = 2
    make_renderer().render(world)
    image.write(0, 0, 255 - original_pixels)
    assert (make_renderer().render(world).color != first).any()
    np.testing.assert_array_equal(image.pixels, 255 - original_pixels)


def test_setting_texture_on_duplicate_appearance_does_not_change_original():
    appearance = g3.Appearance(texture=g3.TextureUnit(first := g3.Texture2D(make_noise(2, 2, 3)), scale=2))
    duplicate = appearance.duplicate()
    assert duplicate.texture is first
    duplicate.texture = second = g3.Texture2D(make_noise(4, 4, 3))
    assert (appearance.texture, duplicate.texture, duplicate.textures[0].scale.tolist()) == (first, second, [2, 2, 2])


def test_32_bit_pillow_images_convert_like_arrays():
    assert g3.Image2D(Image.fromarray(np.float32([[0, 0.2, 1]]))).pixels.tolist() == [[0, 51, 255]]
    assert g3.Image2D(Image.fromarray(np.int32([[0, 200]]))).pixels.tolist() == [[0, 200]]
    with pytest.raises(g3.InvalidValueError, match="from 0 to 255"):
        g3.Image2D(Image.fromarray(np.int32([[30_000]])))


@pytest.mark.parametrize("dtype", ["u1", "u2", "i2", "u4", "i8", "?"])
def test_palette_indices_are_independent_of_dtype(dtype):
    image = g3.Image2D(np.array([[1, 0]], dtype), palette=[(10, 20, 30), (40, 50, 60)])
    image.write(1, 0, np.array([[1]], dtype))
    assert image.channels().tolist() == [[[40, 50, 60]] * 2]


def test_update_accepts_texture_like_the_constructor():
    appearance = g3.Appearance(texture=g3.TextureUnit(np.zeros((1, 1, 3)), mode="decal"))
    with pytest.raises(g3.InvalidValueError):
        appearance.update(layer=2, texture="wood")
    assert appearance.layer == 0
    appearance.update(layer=1, texture=np.ones((2, 3, 3)))
    assert (appearance.layer, appearance.texture.image.size, appearance.textures[0].mode) == (1, (3, 2), "decal")
    assert appearance.update(texture=None).textures == ()
