"""Physical materials, against the glTF specification's formulas and the conservation of energy."""

import numpy as np
import pytest
from support.bsdf import Z_AXIS, evaluate_reference_brdf, normalize
from support.colors import apply_display_transform, decode_srgb, encode_srgb
from support.images import (
    BLACK,
    assert_colors_close,
    extract_rgb,
    make_noise,
    make_quad,
    make_rectangle,
    make_renderer,
    render_nodes,
)

import grove3d as g3
from grove3d.rendering.backends.cpu.shader_compiler import compile_color_shader

pytestmark = pytest.mark.all_backends


def make_black_environment():
    return g3.EnvironmentLight(intensity=0)


def make_pbr_shape(geometry=None, appearance=None, **material):
    return g3.Shape3D(
        geometry or make_rectangle(), g3.Appearance(material=g3.PhysicalMaterial(**material), **appearance or {})
    )


def render_sphere(*lights, size=48, shading="per_pixel", **material):
    """Render a sphere that fills an orthographic view, and return the RGB and the normal of each covered pixel.

    There is no tone mapping.
    """
    shape = make_pbr_shape(g3.sphere(1), {"shading": shading}, **material)
    camera = g3.Camera.orthographic(2, translation=(0, 0, 3))
    frame = render_nodes(
        shape, *lights, camera=camera, size=(size, size), outputs=("color", "depth", "normal"), tone_mapping="none"
    )
    inside = frame.depth > 0
    return extract_rgb(frame)[inside], frame.normal[inside].astype(float)


def make_nearest_texture(pixels, **settings):
    return g3.Texture2D(pixels, mag_filter="nearest", min_filter="nearest", mipmap_filter=None, **settings)


@pytest.mark.parametrize("metallic", [0, 0.4, 1])
@pytest.mark.parametrize("roughness", [0.15, 0.5, 1])
def test_direct_light_follows_the_specification(metallic, roughness):
    base, light_directions = (0.9, 0.4, 0.1), normalize(np.array([(1, 2, 2), (-1, 0, -0.8)]))
    lights = [
        g3.DirectionalLight(direction=-to_light, color=(1, 0.9, 0.8), intensity=0.7) for to_light in light_directions
    ]
    pixels, normals = render_sphere(
        make_black_environment(), *lights, shading="faceted", base_color=base, metallic=metallic, roughness=roughness
    )
    expected = sum(
        evaluate_reference_brdf(base, metallic, roughness, normals, Z_AXIS, to_light) for to_light in light_directions
    ) * (0.7, 0.63, 0.56)
    assert_colors_close(pixels, encode_srgb(expected))


@pytest.mark.parametrize("physical", [False, True])
def test_range_and_inner_cone_follow_the_punctual_lights_extension(physical):
    position, x = np.array([16, -16, 9]), np.arange(32) + 0.5
    rays = position - np.dstack([*np.meshgrid(x, -x), -np.ones((32, 32))])
    distance = np.linalg.norm(rays, axis=2, keepdims=True)
    outer, inner = np.cos(np.radians([55, 20]))
    attenuation = 0.5 * 150 / distance**2 * (1 - (distance / 16) ** 4).clip(0, 1)
    attenuation *= ((rays[..., 2:] / distance - outer) / (inner - outer)).clip(0, 1) ** 2
    spot = g3.SpotLight(position=position, attenuation=(0, 0, 1), range=16, angle=55, inner_angle=20)
    spot.update(intensity=150, exposure=0.5)
    if physical:
        expected = apply_display_transform(
            attenuation * evaluate_reference_brdf((0.6,) * 3, 0, 0.5, Z_AXIS, Z_AXIS, normalize(rays))
        )
    else:
        expected = 0.8 * attenuation * rays[..., 2:] / distance * np.ones(3)
    assert_colors_close(
        extract_rgb(
            render_nodes(
                make_pbr_shape() if physical else make_quad(material=g3.Material()), spot, make_black_environment()
            )
        ),
        expected,
    )


@pytest.mark.parametrize("metallic", [0, 1])
@pytest.mark.parametrize("roughness", [0, 0.1, 0.5, 1])
def test_white_furnace_conserves_energy(metallic, roughness):
    material = {"base_color": (1, 1, 1), "metallic": metallic, "roughness": roughness}
    assert_colors_close(
        render_sphere(g3.EnvironmentLight(np.full((6, 5, 5, 3), 180, np.uint8)), **material)[0], [180 / 255] * 3
    )
    assert_colors_close(
        render_sphere(make_black_environment(), g3.AmbientLight(intensity=0.5), **material)[0], encode_srgb([0.5] * 3)
    )


def test_srgb_maps_round_trip_exactly():
    image = np.resize(np.arange(256, dtype=np.uint8), (32, 32, 3))
    np.testing.assert_array_equal(
        extract_rgb(
            render_nodes(make_pbr_shape(base_color=(1, 1, 1), base_color_map=make_nearest_texture(image), unlit=True))
        ),
        image,
    )
    emissive_shape = make_pbr_shape(
        base_color=BLACK, emissive=(0.5,) * 3, emissive_strength=2, emissive_map=make_nearest_texture(image)
    )
    np.testing.assert_array_equal(
        extract_rgb(render_nodes(emissive_shape, make_black_environment(), tone_mapping="none")), image
    )


def test_colors_multiply_in_linear_space():
    shape = make_pbr_shape(
        make_rectangle(colors=[(0.5, 1, 1)] * 4), {"color": (1, 0.3, 1)}, base_color=(0.8, 0.8, 0.8), unlit=True
    )
    shape.instances = g3.Instances([(0, 0, 0)], colors=[(1, 1, 0.1)])
    assert_colors_close(extract_rgb(render_nodes(shape)), encode_srgb([0.4, 0.24, 0.08]))


def test_appearance_textures_modulate_base_color():
    image = make_noise(32, 32, 3)
    assert_colors_close(
        extract_rgb(
            render_nodes(
                make_pbr_shape(None, {"texture": make_nearest_texture(image)}, base_color=(1, 1, 1), unlit=True)
            )
        ),
        image / 255,
    )


def test_maps_multiply_factors_and_use_separate_texcoords():
    base, packed, to_light = make_noise(32, 32, 3), make_noise(32, 32, 3, seed=1) | 64, normalize(np.array([1, 1, 2]))
    flipped = g3.TextureUnit(make_nearest_texture(packed), texcoord_set=1, translation=(0.25, 0, 0))
    geometry = make_rectangle(extra_texcoords=[[(0, 1), (1, 1), (1, 0), (0, 0)]])
    shape = make_pbr_shape(
        geometry, base_color_map=make_nearest_texture(base), metallic_roughness_map=flipped, metallic=0.9, roughness=0.8
    )
    packed = np.roll(packed[::-1], -8, axis=1) / 255
    expected = evaluate_reference_brdf(
        decode_srgb(base / 255) * 0.6, packed[..., 2:] * 0.9, packed[..., 1:2] * 0.8, Z_AXIS, Z_AXIS, to_light
    )
    assert_colors_close(
        extract_rgb(render_nodes(shape, make_black_environment(), g3.DirectionalLight(direction=-to_light))),
        apply_display_transform(expected),
    )


def test_occlusion_attenuates_only_indirect_light():
    shape = make_pbr_shape(
        base_color=(1, 1, 1), occlusion_map=np.full((2, 2, 3), (51, 255, 255), np.uint8), occlusion_strength=0.5
    )
    frame = render_nodes(
        shape, make_black_environment(), g3.AmbientLight(intensity=0.5), g3.DirectionalLight(intensity=0.2)
    )
    assert_colors_close(
        extract_rgb(frame),
        apply_display_transform(0.5 * 0.6 + 0.2 * evaluate_reference_brdf((1, 1, 1), 0, 0.5, Z_AXIS, Z_AXIS, Z_AXIS)),
    )


@pytest.mark.parametrize("tangent_source", ["tangents", "bottom_left", "top_left"])
@pytest.mark.parametrize("variant", ["plain", "mirrored map", "mirrored node", "rotated", "from behind", "tiny"])
def test_normal_map_axes_point_to_image_right_and_top(tangent_source, variant):
    texel, to_light, size = (
        np.array([190, 160, 220], np.uint8),
        normalize(np.array([2, 1, 2])),
        1e-9 if variant == "tiny" else 1,
    )
    geometry, flip = g3.plane((4 * size, 4 * size)), -1 if variant == "mirrored map" else 1
    geometry.texcoords = geometry.texcoords * (flip, -1 if tangent_source == "top_left" else 1)
    geometry.tangents = [(flip, 0, 0, flip)] * 4 if tangent_source == "tangents" else None
    normal_map = make_nearest_texture(np.tile(texel, (2, 2, 1)), origin=tangent_source.replace("tangents", "top_left"))
    shape = make_pbr_shape(geometry, {"cull": "none"}, normal_map=normal_map, normal_scale=1.5)
    shape.scale = (-1 if variant == "mirrored node" else 1, 1, 1)
    shape.orientation = {"rotated": g3.quaternion(70, Z_AXIS), "from behind": (0, 1, 0, 0)}.get(variant, (0, 0, 0, 1))
    normal = normalize(shape.world_transform[:3, :3] @ ((texel / 127.5 - 1) * (1.5 * flip, 1.5, 1)))
    camera = g3.Camera.orthographic(size, translation=(0, 0, size))
    image = extract_rgb(
        render_nodes(shape, make_black_environment(), g3.DirectionalLight(direction=-to_light), camera=camera)
    )
    assert_colors_close(
        image,
        apply_display_transform(
            evaluate_reference_brdf((0.6,) * 3, 0, 0.5, normal * np.sign(normal[2]), Z_AXIS, to_light)
        ),
    )


def test_skinning_transforms_tangents():
    joint, geometry = g3.Group(), g3.plane()
    geometry.tangents = [(1, 0, 0, -1)] * 4
    mesh = g3.SkinnedMesh(geometry, skin=g3.Skin([0] * 4, [1] * 4), joints=[joint])
    world = g3.World(mesh, joint)
    joint.update(orientation=g3.quaternion(90, Z_AXIS), translation=(5, 0, 0))
    np.testing.assert_allclose(world.children[0].drawn_geometry().tangents, [(0, 1, 0, -1)] * 4, atol=1e-6)


def test_alpha_blends_in_linear_light_and_fog_applies():
    translucent = {"base_color": (1, 0.2, 0, 0.5), "unlit": True}
    assert_colors_close(extract_rgb(render_nodes(make_pbr_shape(**translucent))), encode_srgb([0.5, 0.1, 0]))
    assert not extract_rgb(render_nodes(make_pbr_shape(None, {"alpha_threshold": 0.6}, **translucent))).any()
    fog = g3.Fog(near=0, far=4, color=(0, 0, 1))
    assert_colors_close(
        extract_rgb(render_nodes(make_pbr_shape(None, {"blend": "replace"}, **translucent), fog)),
        [*encode_srgb([1, 0.2]) * 0.75, 0.25],
    )
    opaque = make_pbr_shape(metallic_roughness_map=np.zeros((2, 2, 4)), base_color=(1, 1, 1))
    assert_colors_close(
        extract_rgb(render_nodes(opaque, make_black_environment(), g3.AmbientLight(intensity=0.5))),
        apply_display_transform(np.full(3, 0.5)),
    )


@pytest.mark.parametrize("roughness", [0, 0.5, 1])
def test_metal_is_never_black_and_ambient_light_scales_studio_environment(roughness):
    material = {"base_color": (0.9, 0.9, 0.9), "metallic": 1, "roughness": roughness}
    default_pixels, dim_pixels = (
        render_sphere(**material)[0],
        render_sphere(g3.AmbientLight(intensity=0.035), **material)[0],
    )
    assert default_pixels.min() > 70
    assert_colors_close(
        dim_pixels[default_pixels[:, 0] < 225],
        encode_srgb(decode_srgb(default_pixels[default_pixels[:, 0] < 225] / 255) / 10),
    )
    np.testing.assert_allclose(
        render_sphere(g3.EnvironmentLight(intensity=0.35), **material)[0], default_pixels, atol=1
    )


def test_default_lights_approximately_preserve_base_color():
    camera = g3.Camera.orthographic(2, translation=(0, 0, 3))
    for lights in (g3.studio_lights(camera), [g3.DirectionalLight(direction=(-1, -2, -2))]):
        pixels, _ = render_sphere(*lights, base_color=(0.3, 0.3, 0.3))
        assert 0.2 < np.median(decode_srgb(pixels / 255)) < 0.4
        assert pixels.min() > 50


def make_gradient_cube_map(side=32):
    """Return a cube map whose linear colour is (1 + direction) * 0.4."""
    s, t = np.meshgrid(*[(np.arange(side) + 0.5) * 2 / side - 1] * 2)
    one = np.ones_like(s)
    faces = (one, -t, -s), (-one, -t, s), (s, one, t), (s, -one, -t), (s, -t, one), (-s, -t, -one)
    return g3.TextureCubeMap([encode_srgb((1 + normalize(np.dstack(face))) * 0.4) for face in faces])


def test_mirror_reflects_cube_map_and_diffuse_surface_its_irradiance():
    light = g3.EnvironmentLight(make_gradient_cube_map(), orientation=g3.quaternion(50, (1, 2, 3)))
    rotation = light.world_transform[:3, :3]
    pixels, normals = render_sphere(light, size=96, base_color=(1, 1, 1), metallic=1, roughness=0)
    inner = normals[:, 2] > 0.5
    mirrored = (2 * normals[:, 2:] * normals - Z_AXIS) @ rotation
    np.testing.assert_allclose(decode_srgb(pixels / 255)[inner], (1 + mirrored[inner]) * 0.4, atol=0.025)
    pixels, normals = render_sphere(light, base_color=(1, 1, 1), roughness=1)
    np.testing.assert_allclose(decode_srgb(pixels / 255), (1 + normals @ rotation * 2 / 3) * 0.4, atol=0.015)


@pytest.mark.parametrize("roughness", [0.3, 0.6, 1])
def test_prefiltered_environment_map_has_no_seams(roughness):
    light = g3.EnvironmentLight(make_noise(6, 1, 1, 3) // 4 * 3 + 32, orientation=g3.quaternion(140, (1, 3, 0)))
    shape = make_pbr_shape(g3.sphere(1, segments=96), base_color=(1, 1, 1), metallic=1, roughness=roughness)
    image = extract_rgb(
        render_nodes(shape, light, camera=g3.Camera.orthographic(1.2, translation=(0, 0, 3)), size=(256, 256))
    )
    assert max(abs(np.diff(image, 2, axis)).max() for axis in (0, 1)) <= 4


def test_environment_light_respects_scope_and_tracks_edits():
    left, right = (make_pbr_shape(make_rectangle(x, 0, 16, 32), base_color=(1, 1, 1)) for x in (0, 16))
    before, light = (
        extract_rgb(render_nodes(right, tone_mapping="none"))[:, 16:],
        g3.EnvironmentLight(np.full((6, 2, 2, 3), 100, np.uint8), scopes=[left]),
    )
    world = g3.World(left, right, light)
    assert_colors_close(extract_rgb(render_nodes(world, tone_mapping="none"))[:, :16], [100 / 255] * 3)
    for face in light.cube_map.faces:
        face.pixels = np.full((2, 2, 3), 200, np.uint8)
    assert_colors_close(extract_rgb(render_nodes(world, tone_mapping="none"))[:, :16], [200 / 255] * 3)
    assert_colors_close(extract_rgb(render_nodes(world, tone_mapping="none"))[:, 16:], before / 255)


@pytest.mark.parametrize("candela", [2, 5e4, 1e9])
def test_expose_reduces_exposure_only_for_strong_lights(candela):
    lights = [g3.PointLight(position=(x, 0, 3), attenuation=(0, 0, 1), intensity=candela * (1 + x)) for x in (0, 1)]
    world = g3.World(make_pbr_shape(g3.plane((2, 2))), *lights)
    exposure = g3.expose(world)
    assert [light.exposure for light in lights] == [exposure] * 2
    if candela == 2:
        assert exposure == 1 / np.pi
    else:
        image = extract_rgb(render_nodes(world, camera=g3.Camera.orthographic(2, translation=(0, 0, 3))))
        assert 180 < np.median(image) < 248


def test_uniform_values_and_light_count_do_not_recompile():
    shape, camera = make_pbr_shape(), g3.Camera.orthographic(2)
    make_renderer().render(shape, camera, lights=[g3.DirectionalLight(shadows=True)])
    program_count = compile_color_shader.cache_info().misses
    shape.appearance.material.update(metallic=1, roughness=0.1, emissive=(1, 0, 0))
    make_renderer().render(
        shape, camera, lights=[g3.SpotLight(shadows=True), g3.PointLight(), *g3.studio_lights(camera)]
    )
    assert compile_color_shader.cache_info().misses == program_count


def test_blinn_phong_approximation_encodes_the_base_color():
    appearance = make_pbr_shape(base_color=(0.2, 0.5, 1)).appearance.classic()
    np.testing.assert_allclose(appearance.material.diffuse[:3], encode_srgb([0.2, 0.5, 1]), atol=1e-5)


@pytest.mark.parametrize(
    "color_maps", [["base_color_map"], ["normal_map", "emissive_map"], ["base_color_map", "normal_map", "emissive_map"]]
)
@pytest.mark.parametrize("shares_image", [False, True], ids=["separate occlusion", "shared image"])
def test_channel_packed_maps_match_separate_maps(color_maps, shares_image):
    images = {
        name: g3.Image2D(make_noise(48, 48, 3, seed=seed)) for seed, name in enumerate([*color_maps, "occlusion_map"])
    }
    images["metallic_roughness_map"] = (
        images["occlusion_map"] if shares_image else g3.Image2D(make_noise(48, 48, 3, seed=9))
    )
    geometry, factors = make_rectangle(), {"metallic": 1, "roughness": 1, "emissive": (0.2,) * 3}
    geometry.extra_texcoords = [geometry.texcoords] * 4
    units = {name: g3.TextureUnit(image, texcoord_set=index) for index, (name, image) in enumerate(images.items())}
    packed, separate = (make_pbr_shape(geometry, {"blend": "alpha"}, **factors, **maps) for maps in (images, units))
    for _ in range(2):
        np.testing.assert_array_equal(extract_rgb(render_nodes(packed)), extract_rgb(render_nodes(separate)))
        images["occlusion_map"].write(5, 5, make_noise(20, 20, 3))


def test_expose_meters_a_shared_light_at_each_link():
    def make_light(**options):
        return g3.PointLight(attenuation=(0, 0, 1), intensity=1e5, **options)

    shared, positions = g3.SharedGroup(make_light()), [(0, 0, 3), (1, 0, 2)]
    linked = g3.World(make_pbr_shape(g3.plane()), *[g3.Link(shared, translation=position) for position in positions])
    unshared = g3.World(make_pbr_shape(g3.plane()), *[make_light(translation=position) for position in positions])
    assert g3.expose(linked) == g3.expose(unshared) == shared.children[0].exposure < 1e-3


def test_compiled_appearance_converts_to_blinn_phong():
    material = g3.PhysicalMaterial(base_color=(1, 0, 0), base_color_map=np.ones((2, 2)))
    appearance = g3.ShaderAppearance(material=material, cull="none", capabilities="ALLOW_UNIFORMS_WRITE").compile()
    approximation = appearance.classic()
    assert (approximation.cull, approximation.texture) == ("none", material.base_color_map.texture)
    assert approximation.material.diffuse == pytest.approx((1, 0, 0, 1))
