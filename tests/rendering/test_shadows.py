"""Shadow maps, compared with analytic shadow boundaries."""

from functools import partial

import numpy as np
import pytest
from support.images import make_canvas, make_renderer, make_renderer_options, render_nodes
from support.shadows import (
    SIZE,
    compute_ground_points,
    compute_shadow_distance,
    compute_shadow_mask,
    make_light,
    make_occluder,
    make_top_camera,
    measure_visibility,
    record_drawn_maps,
    render_shadowed_and_unshadowed,
)

import grove3d as g3

pytestmark = pytest.mark.all_backends


def assert_square_shadow(shadow_mask, kind):
    outside = compute_shadow_distance(kind)
    assert shadow_mask[outside < -0.006].all()
    assert not shadow_mask[outside > 0.006].any()


@pytest.mark.parametrize("kind", ["directional", "spot", "point"])
@pytest.mark.parametrize(("scale", "center"), [(1, 0), (1e-6, 0), (1e6, 0), (1, 6e6)])
@pytest.mark.parametrize("ground", [g3.plane((5, 5)), g3.plane((900, 900)), g3.box((900, 900, 1e-3))], ids=range(3))
def test_shadow_edge_matches_geometry_at_any_scale(kind, scale, center, ground):
    light = make_light(kind)
    world = g3.World(g3.Group(g3.Shape3D(ground), make_occluder(), light, scale=scale, translation=[center] * 3))
    assert_square_shadow(compute_shadow_mask(world, light, make_top_camera(scale, [center] * 3)), kind)


@pytest.mark.parametrize("shading", ["per_pixel", "gouraud", "flat", "physical"])
def test_every_shading_model_receives_shadows(shading):
    appearance = g3.Appearance(material=g3.PhysicalMaterial())
    if shading != "physical":
        appearance.update(material=g3.Material(), shading=shading)
    light = make_light("directional")
    assert_square_shadow(
        compute_shadow_mask(g3.World(g3.Shape3D(g3.plane((5, 5)), appearance), make_occluder(), light), light),
        "directional",
    )


@pytest.mark.parametrize("seed", range(12))
def test_a_convex_shape_does_not_shadow_itself(seed):
    rng = np.random.default_rng(seed)
    to_light, scale = rng.normal(size=3), 10.0 ** rng.integers(-4, 5)
    to_light *= np.sign(to_light[2]) / np.linalg.norm(to_light)
    light = (
        g3.SpotLight(position=to_light * 4, direction=-to_light)
        if seed % 2
        else g3.DirectionalLight(direction=-to_light)
    )
    light.update(shadows=True, shadow_map_size=(256, 2048)[seed // 6])
    geometry = (g3.sphere(1), g3.cylinder(), g3.plane((2, 2), segments=3))[seed % 3]
    shapes = [
        g3.Shape3D(geometry, orientation=g3.quaternion(20, np.cross((0, 0, 1), to_light) + rng.normal(size=3) / 9))
    ]
    shapes.append(g3.Shape3D(g3.sphere(0.01), translation=np.cross(to_light, (0, 0, 1)) * 3 - to_light * 3))
    camera = g3.Camera.perspective(30, translation=(0, 0, 5 * scale))
    shadowed, unshadowed = render_shadowed_and_unshadowed(
        g3.World(g3.Group(*shapes, light, scale=scale)), light, camera
    )
    assert unshadowed.max() > 20
    assert abs(unshadowed - shadowed).max() <= 12
    assert (abs(unshadowed - shadowed)[unshadowed > 40] <= 1).all()


@pytest.mark.parametrize("slant", [0.3, 1, 5])
def test_thin_wall_shadow_has_no_contact_gap(slant):
    wall = g3.Shape3D(g3.plane((2, 2)), translation=(0, 0, 1), orientation=g3.quaternion(90, (0, 1, 0)))
    light, (x, y) = g3.DirectionalLight(direction=(slant, 0, -1), shadows=True), compute_ground_points()
    shadowed, unshadowed = render_shadowed_and_unshadowed(g3.World(g3.Shape3D(g3.plane((50, 50))), wall, light), light)
    filter_width = 2 * (2 * slant / 1016)  # two texels, along the ground
    assert not shadowed[(x > filter_width) & (x < 0.5) & (abs(y) < 0.9)].any()
    assert shadowed[(x > 0) & (x < 0.5) & (abs(y) < 0.9)].max() <= unshadowed.max() / 8
    np.testing.assert_allclose(shadowed[x < 0], unshadowed[x < 0], atol=1)


def test_default_edge_is_a_linear_ramp_three_texels_wide():
    light = g3.DirectionalLight(shadows=True, shadow_map_size=16)
    visibility, _ = measure_visibility(g3.World(g3.Shape3D(g3.plane((5, 5))), make_occluder(), light), light)
    texel_size = 1 / 8  # the occluder fills the map, apart from 4 texels on each side
    coverage_x, coverage_y = (
        np.clip(0.5 + (0.5 - abs(axis)) / (3 * texel_size), 0, 1) for axis in compute_ground_points()
    )
    np.testing.assert_allclose(visibility, 1 - coverage_x * coverage_y, atol=1 / 255)


def compute_smooth_coverage(inside_distance, radius):
    fraction = np.clip(0.5 + inside_distance / (2 * radius), 0, 1)
    return fraction * fraction * (3 - 2 * fraction)


@pytest.mark.parametrize("kind", ["directional", "spot", "point"])
@pytest.mark.parametrize("radius", [0.1, 0.4])
def test_soft_edge_is_a_smoothstep_of_the_given_radius(kind, radius):
    light = make_light(kind, shadow_radius=radius if kind == "directional" else radius / 4)
    if kind != "point":
        light.direction = 0, 0, -1
    if kind != "directional":
        light.position = 0, 0, 4
    visibility, _ = measure_visibility(g3.World(g3.Shape3D(g3.plane((5, 5))), make_occluder(), light), light)
    half_side = 0.5 if kind == "directional" else 0.5 * 4 / 3
    coverage_x, coverage_y = (
        compute_smooth_coverage(half_side - abs(axis), radius) for axis in compute_ground_points()
    )
    # Each edge is rasterised to within half a texel, 1 / 15 of the radius, where the steepest slope is 0.75 / radius.
    # That is 0.05. The normal offset adds 0.01 in perspective, and 8-bit colour 0.005.
    np.testing.assert_allclose(visibility[64], (1 - coverage_x * coverage_y)[64], atol=0.065)
    np.testing.assert_allclose(visibility, 1 - coverage_x * coverage_y, atol=0.09)
    assert (np.diff(visibility[64, 64:]) >= 0).all(), "noise"
    in_penumbra = (visibility[64, 64:] > 0.1) & (visibility[64, 64:] < 0.9)
    assert (np.diff(visibility[64, 64:][in_penumbra]) > 0).all(), "banding"


def test_soft_and_default_lights_share_a_shader():
    lights = make_light("directional", color=(0, 1, 0)), make_light("directional", color=(1, 0, 0), shadow_radius=0.3)
    world = g3.World(g3.Shape3D(g3.plane((5, 5))), make_occluder(), lights[0])
    expected = render_nodes(world, camera=make_top_camera(), size=SIZE).color[..., 1]
    image = render_nodes(world.add(lights[1]), camera=make_top_camera(), size=SIZE).color
    np.testing.assert_array_equal(image[..., 1], expected)
    assert (image[..., 0] < expected)[compute_shadow_distance("directional") > 0.1].any()


@pytest.mark.parametrize("kind", ["directional", "point"])
def test_soft_shadows_do_not_darken_a_convex_shape(kind):
    light = make_light(kind, shadow_radius=0.05)
    world = g3.World(g3.Shape3D(g3.sphere(1)), g3.Shape3D(g3.sphere(0.01), translation=(1.9, 1.9, 0)), light)
    assert np.nanmin(measure_visibility(world, light)[0]) > 0.97


@pytest.mark.parametrize("radius", [1e-60, 1e18])
def test_extreme_radii_leave_distant_ground_lit(radius):
    light = make_light("directional", shadow_radius=radius)
    visibility, _ = measure_visibility(g3.World(g3.Shape3D(g3.plane((5, 5))), make_occluder(), light), light)
    assert (visibility[compute_shadow_distance("directional") > 0.01] == 1).all()


def test_negative_radius_is_rejected():
    with pytest.raises(g3.InvalidValueError, match="shadow_radius"):
        g3.PointLight(shadow_radius=-1)


def make_room(light):
    """Return a closed room with spheres around the origin, and their centres: on cube map axes, edges and corners."""
    directions = np.array([index for index in np.ndindex(3, 3, 3) if index != (1, 1, 1)]) - 1.0
    centers = directions / np.linalg.norm(directions, axis=1, keepdims=True) * 0.5
    walls = g3.Shape3D(g3.box((4, 4, 4)), g3.Appearance(material=g3.Material(), cull="none"))
    sphere = g3.sphere(0.1, segments=64)
    return g3.World(walls, *(g3.Shape3D(sphere, translation=center) for center in centers), light), centers


@pytest.mark.parametrize("direction", [(1, 1, 1), (-1, -1, -1)])
@pytest.mark.parametrize("light_type", [g3.PointLight, partial(g3.SpotLight, angle=180)], ids=["point", "spot"])
def test_cube_map_shadows_match_ray_casts_across_faces(direction, light_type):
    world, centers = make_room(light := light_type())
    camera = g3.Camera.perspective(100, translation=np.multiply(direction, 0.5)).look_at(direction)
    visibility, positions = measure_visibility(world, light, camera)
    rays = positions / np.linalg.norm(positions, axis=2, keepdims=True)
    miss_angles = np.arccos((rays @ centers.T / 0.5).max(axis=2).clip(max=1)) - np.arcsin(0.1 / 0.5)
    assert (miss_angles < -0.006).mean() > 0.1
    assert (visibility[miss_angles < -0.006] == 0).all()
    assert (visibility[miss_angles > 0.006] == 1).all()


def test_soft_edge_is_continuous_across_cube_faces():
    light = g3.PointLight(position=(0, 0, 1), shadow_radius=0.1)
    awning = g3.Shape3D(g3.plane((9, 2)), translation=(0, 1, 0.5), orientation=(1, 0, 0, 0))
    visibility, _ = measure_visibility(g3.World(g3.Shape3D(g3.plane((5, 5))), awning, light), light)
    penumbra = visibility[60:68]  # the faces meet at x = -1 and x = 1
    assert penumbra.min() < 0.2 < 0.8 < penumbra.max()
    assert abs(np.diff(penumbra, axis=1)).max() < 0.04


def test_only_cube_faces_with_visible_shadows_are_drawn(monkeypatch):
    sizes, light = record_drawn_maps(monkeypatch), make_light("point")
    world = g3.World(g3.Shape3D(g3.plane((900, 900))), make_occluder(), light)
    world.add(g3.Shape3D(g3.box(), translation=(0, 0, 20)), g3.Shape3D(g3.box(), translation=(30, 0, 0.5)))
    render_nodes(world, camera=make_top_camera(), size=SIZE)
    assert len(sizes) == 1
    light.range = 1
    render_nodes(world, camera=make_top_camera(), size=SIZE)
    assert len(sizes) == 1


@pytest.mark.parametrize(
    ("attributes", "casts_shadow"),
    [({"transmission": 1}, False), ({"transmission": 0.2}, True), ({"transmission": 1, "metallic": 1}, True)],
)
def test_glass_casts_no_shadow(attributes, casts_shadow):
    light, material = make_light("directional"), g3.PhysicalMaterial(**{"metallic": 0, **attributes})
    world = g3.World(g3.Shape3D(g3.plane((5, 5))), make_occluder(material=material), light)
    assert compute_shadow_mask(world, light).any() == casts_shadow


def test_opaque_texels_of_glass_cast_a_shadow():
    right_half = g3.Texture2D([[[0.0, 0, 0], [1, 1, 1]]], mag_filter="nearest")
    light, material = (
        make_light("directional"),
        g3.PhysicalMaterial(metallic=0, transmission=1, transmission_map=right_half),
    )
    shadow_mask = compute_shadow_mask(
        g3.World(g3.Shape3D(g3.plane((5, 5))), make_occluder(material=material), light), light
    )
    x, _ = compute_ground_points()
    assert shadow_mask[(compute_shadow_distance("directional") < -0.01) & (x < 0.59)].all()
    assert not shadow_mask[x > 0.61].any()


def test_backlit_leaf_receives_shadows_but_not_its_own():
    leaf = g3.Shape3D(g3.plane((5, 5)), g3.Appearance(material=g3.PhysicalMaterial(metallic=0, diffuse_transmission=1)))
    light = g3.DirectionalLight(direction=(0.6, -0.3, 1), shadows=True)
    world = g3.World(leaf, g3.Shape3D(g3.plane(), translation=(0, 0, -1)), light, g3.EnvironmentLight(intensity=0))
    assert_square_shadow(compute_shadow_mask(world, light), "directional")


@pytest.mark.parametrize("alpha_options", [{"alpha_threshold": 0.5, "blend": "replace"}, {}], ids=["tested", "blended"])
def test_transparent_texels_cast_no_shadow(alpha_options):
    half_transparent = g3.Texture2D([[[1.0, 1, 1, 0], [1, 1, 1, 1]]], mag_filter="nearest")
    light, (x, _), outside = make_light("directional"), compute_ground_points(), compute_shadow_distance("directional")
    for appearance_options in (
        {"texture": half_transparent},
        {"material": g3.PhysicalMaterial(base_color_map=half_transparent)},
    ):
        world = g3.World(
            g3.Shape3D(g3.plane((5, 5))),
            make_occluder(**appearance_options, **alpha_options),
            g3.EnvironmentLight(),
            light,
        )
        shadow_mask = compute_shadow_mask(world, light)
        assert shadow_mask[(outside < -0.01) & (x > 0.61)].all()
        assert not shadow_mask[x < 0.59].any()


def test_shadows_track_flags_and_geometry_edits():
    ground, square, light = g3.Shape3D(g3.plane((5, 5))), make_occluder(), make_light("directional")
    world = g3.World(ground, square, light)
    for owner, name in (
        (square.appearance, "casts_shadows"),
        (ground.appearance, "receives_shadows"),
        (square, "visible"),
    ):
        setattr(owner, name, False)
        assert not compute_shadow_mask(world, light).any()
        setattr(owner, name, True)
        assert_square_shadow(compute_shadow_mask(world, light), "directional")
    square.geometry.positions = square.geometry.positions * 2
    assert compute_shadow_mask(world, light).sum() == pytest.approx(64 * 64, rel=0.04)
    square.instances = g3.Instances([(0, 0, 0), (-2, 0, 0)])
    assert compute_shadow_mask(world, light).sum() == pytest.approx(64 * 115, rel=0.04)


def test_a_caster_out_of_view_still_casts_and_a_clipped_one_does_not():
    square, light = make_occluder(), g3.DirectionalLight(direction=(30, 0, -10), shadows=True)
    square.translation = -30, 0, 10
    world = g3.World(g3.Shape3D(g3.plane((5, 5))), square, light)
    assert compute_shadow_mask(world, light)[50:78, 50:78].all()
    world.add(g3.ModelClip([(0, 0, 1, -5)]))
    assert not compute_shadow_mask(world, light).any()


def test_per_light_shadows_match_across_render_apis():
    lights = [make_light("directional", color=(1, 0, 0)), make_light("spot", color=(0, 1, 0))]
    lights.insert(1, g3.DirectionalLight(color=(0, 0, 1)))
    world, target = g3.World(g3.Shape3D(g3.plane((5, 5))), make_occluder()), make_canvas(SIZE)
    image = make_renderer(SIZE).render(world, make_top_camera(), lights=lights).color
    assert (image[..., 0] > 0)[compute_shadow_distance("directional") > 0].all()
    assert not image[..., 0][compute_shadow_distance("directional") < -0.01].any()
    assert (image[..., 1] > 0)[compute_shadow_distance("spot") > 0].all()
    assert not image[..., 1][compute_shadow_distance("spot") < -0.01].any()
    assert image[..., 2].all()
    target.draw(world, make_top_camera(), lights=lights)
    np.testing.assert_array_equal(target.frame().color, image)
    np.testing.assert_array_equal(
        make_renderer(SIZE).render_views(world, [make_top_camera()] * 3, lights=lights).color[2], image
    )


@pytest.mark.parametrize("kind", ["directional", "spot", "point"])
def test_scenes_without_casters_or_receivers_are_unchanged(kind):
    cloud = g3.Shape3D(g3.Geometry([(0, 0, 0), (1, 1, 0)], normals=[(0, 0, 1)] * 2))
    for nodes in ([], [cloud], [g3.Shape3D(g3.box(), translation=(0, 0, 50))], [g3.Shape3D(g3.box(), scale=0)]):
        light = make_light(kind)
        world = g3.World(*nodes, light)
        assert not compute_shadow_mask(world, light).any()
        assert (
            g3.render(world, make_top_camera(), size=SIZE, outputs=("depth",), **make_renderer_options()).depth.max()
            <= 9
        )
