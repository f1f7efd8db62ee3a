"""Lights, fog, clip planes and their regions of influence, compared with reference formulas."""

import numpy as np
import pytest
from support.images import (
    BLUE,
    GREEN,
    RED,
    assert_colors_close,
    compute_coverage,
    compute_mask_bounds,
    extract_rgb,
    make_pixel_camera,
    make_quad,
    make_rectangle,
    render_nodes,
)

import grove3d as g3

pytestmark = pytest.mark.all_backends

X, Y = np.meshgrid(np.arange(32) + 0.5, np.arange(32) + 0.5)
POINTS = np.dstack([X, -Y, -np.ones_like(X)])
FRONT_NORMALS = [(0, 0, 1)] * 4


def normalize(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def compute_blinn_phong(material, lights, points, normal, to_eye):
    total, specular = np.zeros_like(points) + material.emissive[:3], 0
    for light in lights:
        color, attenuation = np.multiply(light.color[:3], light.intensity), 1
        if isinstance(light, g3.AmbientLight):
            total += color * material.ambient[:3]
            continue
        if isinstance(light, g3.PointLight):
            distance = np.linalg.norm(light.position - points, axis=-1, keepdims=True)
            to_light = normalize(light.position - points)
            attenuation = 1 / np.polyval(light.attenuation[::-1], distance)
        else:
            to_light = -normalize(light.direction) + 0 * points
        if isinstance(light, g3.SpotLight):
            cosine = (-to_light @ normalize(light.direction))[..., None]
            attenuation = attenuation * (cosine >= np.cos(np.radians(light.angle))) * abs(cosine) ** light.exponent
        n_dot_l = (to_light @ normal)[..., None]
        highlight = np.maximum(normalize(to_light + to_eye) @ normal, 0)[..., None] ** material.shininess
        total += attenuation * color * (n_dot_l > 0) * n_dot_l * material.diffuse[:3]
        specular += attenuation * color * (n_dot_l > 0) * highlight * material.specular[:3]
    return total.clip(0, 1) + specular.clip(0, 1) if material.separate_specular else total + specular


def make_lights():
    return [
        g3.AmbientLight(color=(0.2, 0.1, 0.3)),
        g3.DirectionalLight(direction=(1, -2, -1), color=(0.3, 0.5, 0.1)),
        g3.DirectionalLight(direction=(0.1, 0, 1)),
        g3.PointLight(position=(8, -8, 6), attenuation=(0.5, 0.05, 0.01), intensity=1.5),
        g3.PointLight(position=(28, -3, 4), attenuation=(1, 0, 0.1), intensity=-0.3),
        g3.SpotLight(position=(20, -24, 12), direction=(0.1, 0.2, -1), angle=33, exponent=6, color=(0.9, 0.2, 0.6)),
    ]


def make_specular_material(**attributes):
    colors = {"ambient": (0.5, 0.6, 0.2), "diffuse": (0.6, 0.3, 0.5), "emissive": (0.05, 0, 0.1)}
    return g3.Material(specular=(0.4, 0.5, 0.3), shininess=12, **colors, **attributes)


def make_lit_patch(color=(1, 1, 1), box=(), **appearance):
    return make_quad(box=box, material=g3.Material(diffuse=color), **appearance)


@pytest.mark.parametrize("local_viewer", [False, True])
@pytest.mark.parametrize("shading", ["per_pixel", "faceted"])
def test_per_pixel_lighting_matches_blinn_phong(shading, local_viewer, antialias):
    material = make_specular_material(local_viewer=local_viewer)
    lights = make_lights()
    normal = normalize(np.array([0.2, -0.1, 1]))
    shape = g3.Shape3D(make_rectangle(normals=[normal * 3] * 4), g3.Appearance(material=material, shading=shading))
    camera = g3.Camera.perspective(90, translation=(16, -16, 15))
    to_eye = normalize(camera.translation - POINTS) if local_viewer else np.array([0, 0, 1])
    expected = compute_blinn_phong(
        material, lights, POINTS, normal if shading == "per_pixel" else np.array([0, 0, 1]), to_eye
    )
    assert_colors_close(render_nodes(shape, *lights, camera=camera, antialias=antialias).color, expected)


def test_gouraud_shading_interpolates_vertex_lighting():
    material, lights, front = make_specular_material(separate_specular=False), make_lights(), np.array([0, 0, 1])
    square = make_rectangle(normals=FRONT_NORMALS)
    colors = compute_blinn_phong(material, lights, square.positions.astype(float), front, front).clip(0, 1)
    for shading in ("gouraud", "flat"):
        actual = render_nodes(g3.Shape3D(square, g3.Appearance(material=material, shading=shading)), *lights)
        expected = render_nodes(g3.Shape3D(make_rectangle(colors=colors), g3.Appearance(shading=shading)))
        assert_colors_close(actual.color, expected.color / 255)


def test_lights_use_node_transform_and_normals_inverse_transpose():
    shape = g3.Shape3D(g3.plane(50), g3.Appearance(material=g3.Material(diffuse=(1, 1, 1)))).rotate(45, (0, 1, 0))
    scaled_group = g3.Group(shape, scale=(1, 1, 0.5), translation=(0, 0, -30))
    light = g3.Group(g3.DirectionalLight(), scale=7).rotate(90, (0, 1, 0))  # from +X
    assert_colors_close(render_nodes(scaled_group, light, camera=g3.Camera()).color[16, 16], [1 / np.sqrt(5)] * 3)


def test_light_count_is_unlimited_and_ambient_requires_light():
    assert_colors_close(
        render_nodes(make_lit_patch(), *(g3.DirectionalLight(intensity=1 / 400) for _ in range(200))).color, [0.5] * 3
    )
    assert_colors_close(
        render_nodes(make_quad(material=make_specular_material())).color, make_specular_material().emissive
    )


@pytest.mark.parametrize("target", list(g3.ColorTarget))
def test_vertex_colours_replace_their_target(target):
    color, lights, front = (0.9, 0.1, 0.4), make_lights(), np.array([0, 0, 1])
    shape = g3.Shape3D(
        make_rectangle(colors=[color] * 4), g3.Appearance(material=make_specular_material(color_target=target))
    )
    replaced = make_specular_material().update(**{name: color for name in target.split("_and_") if name != "none"})
    assert_colors_close(render_nodes(shape, *lights).color, compute_blinn_phong(replaced, lights, POINTS, front, front))


@pytest.mark.parametrize("shading", list(g3.ShadeModel))
@pytest.mark.parametrize("two_sided", [False, True])
def test_two_sided_lighting_flips_back_face_normals(shading, two_sided):
    appearance = g3.Appearance(material=g3.Material(), shading=shading, two_sided_lighting=two_sided, cull="none")
    back_facing = g3.Shape3D(g3.plane(9), appearance, translation=(0, 0, -2)).rotate(180, (0, 1, 0))
    lights = g3.DirectionalLight(color=RED), g3.DirectionalLight(color=BLUE, direction=(0, 0, 1))
    assert_colors_close(
        render_nodes(back_facing, *lights, camera=g3.Camera()).color, np.multiply(RED if two_sided else BLUE, 0.8)
    )


@pytest.mark.parametrize("shading", list(g3.ShadeModel))
@pytest.mark.parametrize("settings", [{}, {"cull": "none"}, {"winding": "cw", "cull": "none"}])
def test_a_mirrored_solid_is_lit_like_the_solid(shading, settings):
    appearance = g3.Appearance(material=g3.Material(), shading=shading, **settings)
    box = g3.box()
    if "winding" in settings:
        box.triangles = box.triangles[:, ::-1]
    plain, mirrored = (
        render_nodes(
            g3.Shape3D(box, appearance, translation=(0.8, -0.7, -3), scale=(x, 1, 1)),
            g3.DirectionalLight(direction=(1, -2, -3)),
            camera=g3.Camera(),
        )
        for x in (1, -1)
    )
    assert_colors_close(mirrored.color, plain.color / 255)
    assert extract_rgb(plain).max() == round(0.8 * 3 / np.sqrt(14) * 255)


def test_separate_specular_is_added_after_texturing():
    for separate, expected in ((True, 0.5), (False, 0)):
        material = g3.Material(specular=(0.5, 0.5, 0.5), separate_specular=separate)
        frame = render_nodes(make_quad(material=material, texture=np.zeros((1, 1, 3))), g3.DirectionalLight())
        assert_colors_close(frame.color, [expected] * 3)


INFLUENCES = {
    "light": lambda: g3.AmbientLight(color=GREEN),
    "fog": lambda: g3.Fog(color=GREEN, far=0.5),
    "clip": lambda: g3.ModelClip([(0, 0, 0, 1)]),
    "alternate": lambda: g3.AlternateAppearance(g3.Appearance(color=GREEN)),
}


@pytest.mark.parametrize("kind", INFLUENCES)
def test_bounds_scopes_and_masks_select_entire_shapes(kind):
    left = make_lit_patch(box=(0, 0, 12, 32))
    right = make_lit_patch(box=(20, 0, 12, 32))
    leaf = g3.Group(translation=(30, 0, 0))
    left.scope, right.scope, node = 1, 2, INFLUENCES[kind]()
    world = g3.World(g3.Group(left), g3.Group(right), leaf, node)

    def get_affected():
        green = render_nodes(world, background=GREEN).color[..., 1]
        assert np.ptp(green[:, :12]) == np.ptp(green[:, 20:]) == 0
        return bool(green[0, 0]), bool(green[0, 31])

    assert get_affected() == (True, True)
    for bounds in (g3.BoundingSphere(radius=3), g3.BoundingBox(), g3.BoundingPolytope([(1, 0, 0, -2)])):
        node.bounds = bounds
        assert get_affected() == (True, False)
    node.update(bounds=g3.BoundingSphere(radius=3), bounds_node=leaf)
    assert get_affected() == (False, True)
    leaf.translation = (16, 0, 0)
    assert get_affected() == (False, False)
    node.update(bounds=None, scopes=[left.parent])
    assert get_affected() == (True, False)
    node.update(scopes=(), scope=2)
    assert get_affected() == (False, True)
    node.visible = False
    assert get_affected() == (False, False)


def test_the_cameras_scope_hides_shapes():
    shapes = make_quad(RED, distance=2).update(scope=0b011), make_quad(GREEN).update(scope=0b100)
    assert_colors_close(render_nodes(*shapes, camera=make_pixel_camera(scope=0b010)).color, RED)


def test_allow_alternate_false_keeps_appearance():
    assert_colors_close(
        render_nodes(make_quad(RED).update(allow_alternate=False), INFLUENCES["alternate"]()).color, RED
    )


@pytest.mark.parametrize("mode", ["linear", "exponential"])
@pytest.mark.parametrize("on_appearance", [False, True])
def test_fog_follows_depth_along_the_view_axis(mode, on_appearance, antialias):
    fog = g3.Fog(mode, color=BLUE, near=2.5, far=4, density=0.3)
    slope = g3.Shape3D(g3.plane(100), g3.Appearance(color=RED), translation=(0, 0, -3)).rotate(50, (0, 1, 0))
    if on_appearance:
        slope.appearance.fog, fog_node = fog, g3.Fog(color=GREEN)
    frame = render_nodes(slope, fog_node if on_appearance else fog, camera=g3.Camera(), antialias=antialias)
    z = frame.depth[..., None]
    fog_factor = np.clip((4 - z) / 1.5 if mode == "linear" else np.exp(-0.3 * z), 0, 1)
    assert_colors_close(frame.color, fog_factor * RED + (1 - fog_factor) * BLUE)


def test_nearest_fog_applies_and_background_is_unfogged():
    fogs = g3.Fog(color=RED, far=0.1), g3.Fog(color=GREEN, far=0.1, translation=(32, 0, 0))
    frame = render_nodes(make_quad(box=(0, 0, 8, 8)), make_quad(box=(24, 0, 8, 8)), *fogs, background=BLUE)
    assert_colors_close(frame.color[0, [0, 16, 31]], [RED, BLUE, GREEN], 0)


def test_a_model_clip_keeps_the_negative_side_of_its_planes(antialias):
    clip = g3.ModelClip([(1, 0, 0, -10), (-1, 0, 0, 0), (0, 1, 0, 4)], translation=(5, 0, 0))
    frame = render_nodes(make_quad(), clip, antialias=antialias)
    assert compute_mask_bounds(compute_coverage(frame)) == compute_mask_bounds(frame.depth > 0) == (5, 4, 10, 28)


def test_unknown_light_subclass_is_an_error():
    class AreaLight(g3.Light):
        pass

    shape = make_quad()
    with pytest.raises(g3.InvalidValueError, match="light of type AreaLight"):
        render_nodes(shape, AreaLight())


@pytest.mark.parametrize("base", [g3.AmbientLight, g3.DirectionalLight, g3.PointLight, g3.SpotLight])
def test_subclass_of_known_light_renders_like_its_base(base):
    def render_with(light_type):
        appearance = g3.Appearance(material=g3.Material())
        return render_nodes(g3.Shape3D(make_rectangle(normals=FRONT_NORMALS), appearance), light_type())

    expected = extract_rgb(render_with(base))
    assert expected.any()
    assert np.array_equal(extract_rgb(render_with(type("UserLight", (base,), {}))), expected)
