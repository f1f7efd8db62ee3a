"""Pass textures and HDR texels, sampled at an explicit level of detail."""

import numpy as np
import pytest
from support.images import BACKEND, assert_colors_close, make_noise, make_rectangle, render_nodes

import grove3d as g3
from grove3d.rendering import renderer
from grove3d.rendering.backends.common.texel_encoding import HDR_MAX
from grove3d.rendering.backends.common.texture_packing import pack_arrays
from grove3d.rendering.render_passes import PassTexture
from grove3d.shading import fragment, vec
from grove3d.shading.features import SamplerState, TexelEncoding
from grove3d.shading.shader_inputs import PassTextureSlot

pytestmark = pytest.mark.all_backends

SLOT = PassTextureSlot.TRANSMISSION_COLOR
UNORM_STATE = SamplerState(2, False, g3.ImageFormat.RGBA, *[g3.Filter.LINEAR] * 3, False, (g3.Wrap.CLAMP,) * 2)
HDR_STATE = UNORM_STATE._replace(format=g3.ImageFormat.RGB, encoding=TexelEncoding.HDR)


@pytest.fixture
def render_pass_texture(monkeypatch):
    """Return a function that draws a pass texture over the frame, or magenta if it is None."""

    def render_texture(texels, sampler_state, lod=0, scale=1):
        def sample_slot(inputs, *_):
            texture = inputs.get_pass_texture(SLOT)
            color = texture.sample(sampler_state, inputs.pixel * (1 / 32), texture.parameters.x) * texture.parameters.y
            return vec(g3.shading.select(texture.is_bound, color.rgb, (1, 0, 1)), 1)

        def build_pass(*arguments):
            textures = {} if texels is None else {SLOT: PassTexture(texels, (lod, scale))}
            return build_scene_pass(*arguments).with_textures(textures)

        monkeypatch.setattr(fragment, "run_fragment_shader", sample_slot)
        monkeypatch.setattr(renderer, "build_scene_pass", build_pass)
        shape = g3.Shape3D(make_rectangle(), g3.ShaderAppearance(fragment=lambda f, u: f.color))
        return render_nodes(shape, backend=BACKEND).color

    build_scene_pass = renderer.build_scene_pass
    return render_texture


def test_an_empty_slot_is_not_bound(render_pass_texture):
    assert_colors_close(render_pass_texture(None, HDR_STATE), (1, 0, 1))


def test_8_bit_pass_texture_keeps_its_bytes(render_pass_texture):
    pixels = make_noise(32, 32, 4)
    assert (render_pass_texture(pack_arrays([pixels], UNORM_STATE), UNORM_STATE)[..., :3] == pixels[..., :3]).all()


@pytest.mark.parametrize("peak", [1e-3, 1, 3000, HDR_MAX])
def test_hdr_texels_keep_their_radiance(render_pass_texture, peak):
    values = np.random.default_rng(0).random((32, 32, 3))
    values[0, 0] = 1
    image = render_pass_texture(pack_arrays([values * peak], HDR_STATE), HDR_STATE, scale=1 / peak)
    assert_colors_close(image, values)


def test_hdr_texels_clamp_values_out_of_range(render_pass_texture):
    texels = pack_arrays([np.float32([[[np.inf, np.nan, -1]]])], HDR_STATE)
    assert_colors_close(render_pass_texture(texels, HDR_STATE, scale=0.5 / HDR_MAX), (0.5, 0, 0))


@pytest.mark.parametrize("lod", [-1, 0.25, 1, 1.5, 99])
def test_explicit_lod_interpolates_supplied_levels(render_pass_texture, lod):
    radiances = [8, 2, 6]
    texels = pack_arrays([np.full((4 >> level, 4 >> level, 3), radiances[level]) for level in range(3)], HDR_STATE)
    assert_colors_close(
        render_pass_texture(texels, HDR_STATE, lod, 0.1), [np.interp(lod, range(3), radiances) / 10] * 3
    )


def test_generated_hdr_levels_conserve_energy(render_pass_texture):
    radiance = np.zeros((21, 50, 3))
    radiance[7, 31] = 1050 * np.array([0.8, 0.4, 0.2])
    assert_colors_close(render_pass_texture(pack_arrays([radiance], HDR_STATE), HDR_STATE, 99), (0.8, 0.4, 0.2))
