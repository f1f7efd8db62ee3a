"""The SVG back end, compared with analytic geometry and, after rasterisation by librsvg, with the CPU back end."""

import io
import itertools
import re
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image
from support.images import BLUE, GREEN, RED, WHITE, make_noise, make_pixel_camera, make_quad, make_rectangle

import grove3d as g3
from grove3d.cli import grove3d
from grove3d.core import limits

SIZE = (320, 240)
SVG, LABEL = "{http://www.w3.org/2000/svg}", "{http://www.inkscape.org/namespaces/inkscape}label"
FRONT_CAMERA = g3.Camera(translation=(0, 0, 4))


def rasterize(figure, zoom=1):
    if not shutil.which("rsvg-convert"):
        pytest.skip("rsvg-convert is not installed")
    png = subprocess.run(["rsvg-convert", f"--zoom={zoom}"], input=figure.svg.encode(), capture_output=True, check=True)
    return np.asarray(Image.open(io.BytesIO(png.stdout)).convert("RGBA")).astype(int)


def measure_agreement(scene, camera=None, size=SIZE, tolerance=3, **settings):
    """Return the fraction of interior pixels where the SVG is within `tolerance` of the faceted Z-buffer image."""
    for appearance in scene.find_all(g3.Appearance):
        appearance.shading = "faceted"
    frame = g3.render(
        scene, camera, size=size, antialias=False, ambient_occlusion=False, outputs=("color", "node_id", "triangle_id")
    )
    is_interior = frame.node_id >= 0
    for shift in np.ndindex(3, 3):
        for ids in (frame.node_id, frame.triangle_id):
            is_interior &= ids == np.roll(ids, np.subtract(shift, 1), (0, 1))
        is_interior &= (
            abs(frame.color - np.roll(frame.color.astype(int), np.subtract(shift, 1), (0, 1))).max(axis=2) < 12
        )
    assert is_interior.sum() > 1000
    errors = abs(rasterize(g3.render_svg(scene, camera, size=size, **settings)) - frame.color).max(axis=2)
    return (errors[is_interior] <= tolerance).mean()


def make_triangles(vertices, colors, **appearance):
    geometry = g3.Geometry(
        np.reshape(vertices, (-1, 3)), np.arange(len(vertices) * 3).reshape(-1, 3), face_colors=colors
    )
    return g3.Shape3D(geometry, g3.Appearance(cull="none", **appearance))


def make_cyclic_overlap():
    """Return three disjoint triangles, each with its apex in front of the next one's base."""
    rotations = [g3.Group().rotate(angle, (0, 0, 1)).transform[:3, :3] for angle in (0, 120, 240)]
    triangle = np.array([(-1.3, -1, -0.4), (1.5, -0.55, 0.4), (-1.3, -0.1, -0.4)])
    return make_triangles([triangle @ rotation.T for rotation in rotations], [RED, GREEN, BLUE])


def parse_segments(figure):
    """Return all strokes of `figure` as (N, 2, 2) segments."""
    polylines = [
        polyline for data in re.findall(r'fill="none"[^>]* d="M(.*?)"', figure.svg) for polyline in data.split("M")
    ]
    points = [np.array(polyline.split(), float).reshape(-1, 2) for polyline in polylines if "h" not in polyline]
    return np.array([pair for polyline in points for pair in itertools.pairwise(polyline)]).reshape(-1, 2, 2)


def measure_stroke_length(figure):
    return np.linalg.norm(np.diff(parse_segments(figure), axis=1), axis=2).sum()


def render_pixel_aligned(*nodes, **settings):
    return g3.render_svg(g3.World(*nodes), make_pixel_camera(), size=(32, 32), **settings)


def make_line(start, end, color=RED, **appearance):
    return g3.Shape3D(g3.Geometry([start, end], lines=[(0, 1)]), g3.Appearance(color=color, **appearance))


def test_cyclic_overlap_needs_bsp_sorting():
    assert measure_agreement(make_cyclic_overlap(), FRONT_CAMERA) > 0.999
    assert measure_agreement(make_cyclic_overlap(), FRONT_CAMERA, sorting="depth") < 0.95


def test_the_galleon_matches_the_z_buffer(corpus):
    assert measure_agreement(g3.load(corpus / "obj" / "galleon.obj"), size=(1200, 900)) > 0.99


@pytest.mark.parametrize("seed", range(6))
def test_random_intersecting_triangles_match_the_z_buffer(seed):
    rng = np.random.default_rng(seed)
    vertices = rng.uniform(-1, 1, (60, 1, 3)) + rng.normal(0, 0.7, (60, 3, 3))
    colors = np.column_stack([rng.random((60, 3)), np.full(60, 0.6 if seed >= 4 else 1)])
    inside, parallel = g3.Camera(translation=(0, 0, 1.5), near=0.3, far=2), g3.Camera.orthographic(3, near=-9)
    assert (
        measure_agreement(make_triangles(vertices, colors), (FRONT_CAMERA, inside, parallel)[seed % 3], tolerance=6)
        > 0.995
    )


@pytest.mark.parametrize(
    "material", [g3.Material(diffuse=(0.9, 0.5, 0.2)), g3.PhysicalMaterial(base_color=(0.2, 0.5, 0.9), roughness=1)]
)
def test_intersecting_solids_match_raster_lighting(material):
    appearance = g3.Appearance(material=material)
    instances = g3.Instances([(0, 0, 0), (1, 0.3, 0)], [WHITE, (0.5, 1, 1)])
    world = g3.World(
        g3.Shape3D(g3.sphere(0.8, segments=10), appearance, instances=instances, scale=(-1, 1.2, 1)),
        g3.Shape3D(g3.box(), appearance, translation=(0.7, 0, 0)).rotate(40, (1, 1, 0)),
        g3.Shape3D(g3.box(), visible=False, scale=3),
        g3.ModelClip(planes=[(0, 1, 0, -0.5)]),
    )
    assert measure_agreement(world, g3.Camera.orthographic(3, translation=(0, 0, 5))) > 0.999


def test_face_color_is_phong_lighting_of_averaged_normal():
    normals = np.array([(0.6, 0, 0.8), (0, 0.6, 0.8), (0, 0, 1)])
    material = g3.Material(ambient=(0.3,) * 3, diffuse=(0.5,) * 3, specular=(0.2,) * 3, shininess=5)
    face = g3.Geometry([(0, 0, -1), (0, -9, -1), (9, 0, -1)], [(0, 1, 2)], normals=normals)
    nodes = g3.Shape3D(face, g3.Appearance(material=material)), g3.AmbientLight(), g3.DirectionalLight()
    cosine = normals.sum(axis=0)[2] / np.linalg.norm(normals.sum(axis=0))
    grey = round(255 * (0.3 + 0.5 * cosine + 0.2 * cosine**5))
    assert f'<path fill="#{bytes([grey] * 3).hex()}"' in render_pixel_aligned(*nodes, averaged_normals=True).svg
    assert '<path fill="#ffffff"' in render_pixel_aligned(*nodes).svg


@pytest.mark.parametrize("zoom", [1, 3.3])
@pytest.mark.parametrize("alpha", [1, 0.5])
def test_no_seams_show_between_faces(zoom, alpha):
    sphere = g3.sphere(9, segments=60)
    colors = np.arange(len(sphere.triangles))[:, None] % 2 / 255 * np.ones(3)
    sphere.face_colors = np.column_stack([colors, np.full(len(colors), alpha)])
    figure = g3.render_svg(
        g3.Shape3D(sphere, g3.Appearance()),
        g3.Camera(fovy=10, translation=(0.3, 0.2, 40)),
        size=(100, 100),
        background=WHITE,
    )
    assert abs(rasterize(figure, zoom)[:-1, :-1, :3] - 255 * (1 - alpha)).max() <= 8


def test_coplanar_faces_follow_submission_order_and_polygon_offset():
    for first, expected in ((make_quad(RED), GREEN), (make_quad(RED, polygon_offset_units=-4), RED)):
        assert tuple(rasterize(render_pixel_aligned(first, make_quad(GREEN, (4, 4, 9, 9))))[8, 8, :3] / 255) == expected
    on_top = make_quad(RED, distance=9, depth_test="always", layer=1)
    assert tuple(rasterize(render_pixel_aligned(on_top, make_quad(GREEN)))[8, 8, :3] / 255) == RED


def test_only_fully_occluded_faces_are_removed():
    occluders = [make_quad(GREEN, box) for box in ((0, 0, 32, 15), (0, 16, 32, 16), (0, 0, 8, 32), (9, 0, 23, 32))]
    figure = render_pixel_aligned(make_quad(RED, (12, 2, 18, 28), 2), make_quad(BLUE, (2, 2, 28, 20), 3), *occluders)
    assert "#ff0000" not in figure.svg
    assert "#0000ff" in figure.svg


@pytest.mark.parametrize("cull", ["back", "none"])
def test_cube_in_isometric_view_has_expected_edges(cull):
    cube, edge_length = g3.Shape3D(g3.box(), g3.Appearance(cull=cull)), 100 * (2 / 3) ** 0.5
    camera = g3.Camera.orthographic(2, translation=(3, 3, 3)).look_at((0, 0, 0))

    def render_cube(style, **settings):
        return g3.render_svg(cube, camera, size=(200, 200), style=style, **settings)

    assert measure_stroke_length(render_cube("hidden_line", edge_angle=1)) == pytest.approx(9 * edge_length, abs=0.2)
    assert measure_stroke_length(render_cube("wireframe", edge_angle=1)) == pytest.approx(
        (12 if cull == "none" else 9) * edge_length, abs=0.2
    )
    assert len(parse_segments(render_cube("hidden_line"))) == 12
    assert render_cube("points").svg.count("h.01") == 7
    assert "<rect" not in render_cube("points").svg


def test_sphere_silhouette_is_a_circle():
    for cull in ("back", "none"):
        sphere = g3.Shape3D(g3.sphere(1, segments=64), g3.Appearance(cull=cull))
        camera = g3.Camera.orthographic(2.5, translation=(0, 0, 4))
        figure = g3.render_svg(sphere, camera, size=(250, 250), style="hidden_line", edge_angle=30)
        assert measure_stroke_length(figure) == pytest.approx(2 * np.pi * 100, rel=0.01)


def test_lines_are_clipped_by_occluding_faces():
    line = make_line((2, -16, -3), (30, -16, -1), line_width=3)  # passes the patch's depth at x = 16
    figure = render_pixel_aligned(make_quad(GREEN, (8, 8, 16, 16), 2), line)
    assert np.sort(parse_segments(figure)[..., 0].ravel()).tolist() == [2, 8, 16, 30]
    assert 'stroke-width="3"' in figure.svg
    points = g3.Shape3D(g3.Geometry([(4, -4, -3), (12, -12, -3), (14, -12, -1)], points=[0, 1, 2]), g3.Appearance())
    assert sorted(
        re.findall(r"M(\d+) \d+h", render_pixel_aligned(make_quad(GREEN, (8, 8, 16, 16), 2), points).svg)
    ) == ["14", "4"]
    assert (
        'stroke-dasharray="0 8 16 8"'
        in render_pixel_aligned(make_line((2, -2, -1), (9, -2, -1), line_pattern=0x0FF0, line_pattern_scale=2)).svg
    )


@pytest.mark.parametrize("seed", range(4))
def test_visible_line_length_matches_ray_casting(seed):
    rng = np.random.default_rng(seed)
    vertices = rng.uniform((4, -28, -60), (28, -4, -30), (25, 1, 3)) + rng.normal(0, 4, (25, 3, 3))
    occluders, endpoints = make_triangles(vertices, [GREEN] * 25), np.array([(1, -6, -60), (31, -27, -35)])
    points = np.linspace(*endpoints, 20_000)
    visible_fraction = np.isinf(g3.cast_rays(occluders, points, (0, 0, 1)).distance).mean()
    assert 0.1 < visible_fraction < 0.9
    assert measure_stroke_length(render_pixel_aligned(occluders, make_line(*endpoints))) == pytest.approx(
        visible_fraction * np.hypot(30, 21), abs=0.05
    )


def test_line_is_painted_between_opaque_and_translucent_faces():
    nodes = (
        make_quad((0, 0, 1, 0.5), (16, 0, 16, 32), 1),
        make_line((0, -16, -2), (32, -16, -2), line_width=4),
        make_quad(GREEN, (), 3),
    )
    pixels = rasterize(render_pixel_aligned(*nodes))
    np.testing.assert_allclose(
        pixels[[16, 16, 4], [6, 26, 26], :3], [(255, 0, 0), (127, 0, 128), (0, 127, 128)], atol=1
    )


def test_textures_are_averaged_over_each_face():
    stripes = np.zeros((16, 16, 3), np.uint8)
    stripes[:, ::2] = 255
    corner = np.zeros((2, 2, 3), np.uint8)
    corner[0, 0] = 255
    top_left = g3.Shape3D(make_rectangle(16, 0, 16, 16, texcoords=[(1.1, 0.6), (1.4, 0.6), (1.4, 0.9), (1.1, 0.9)]))
    top_left.appearance = g3.Appearance(texture=g3.Texture2D(corner), color=RED)
    pixels = rasterize(render_pixel_aligned(make_quad(WHITE, (0, 0, 16, 32), texture=stripes), top_left))
    assert abs(pixels[2:-2, 2:14, :3] - 128).max() < 25
    assert tuple(pixels[8, 24]) == (255, 0, 0, 255)


def test_pbr_maps_apply_except_the_normal_map():
    def render_pixel(**maps):
        material = g3.PhysicalMaterial(base_color=RED, metallic=1, roughness=1, **maps)
        return rasterize(render_pixel_aligned(make_quad(material=material)))[8, 8]

    normal_image = make_noise(4, 4, 3) | np.uint8([0, 0, 192])
    dielectric_image = np.full((4, 4, 3), (0, 128, 0), np.uint8)
    assert np.array_equal(
        render_pixel(normal_map=normal_image, metallic_roughness_map=dielectric_image),
        render_pixel(metallic_roughness_map=dielectric_image),
    )
    assert not np.array_equal(render_pixel(metallic_roughness_map=dielectric_image), render_pixel())


def test_glass_is_blended_and_sheen_is_shaded():
    def render_pixel(**attributes):
        front = make_quad(material=g3.PhysicalMaterial(**attributes))
        return rasterize(render_pixel_aligned(g3.World(front, make_quad(RED, distance=2))))[8, 8]

    red, green, _, _ = render_pixel(base_color=WHITE, transmission=1)
    assert red - green == pytest.approx(0.75 * 255, abs=2)
    red, _, blue, _ = render_pixel(base_color=(0, 0, 0), specular=0, sheen_color=BLUE, sheen_roughness=1)
    assert red == 0
    assert blue > 50


def test_vertex_and_fragment_shaders_apply():
    def translate_vertex(vertex, uniforms):
        vertex.position += (8, 0, 0)

    def shade_green(fragment, uniforms):
        return (0, 1, 0, 1)

    shape = g3.Shape3D(make_rectangle(0, 0, 8, 8), g3.ShaderAppearance(vertex=translate_vertex, fragment=shade_green))
    assert rasterize(render_pixel_aligned(shape, background=RED))[4, [4, 12], :3].tolist() == [[255, 0, 0], [0, 255, 0]]


def test_embedded_sprites_and_background_match_raster_output():
    image = make_noise(4, 4, 4) | np.uint8([0, 0, 0, 128])
    world = g3.World(
        g3.Sprite3D(image, scale=2, crop=(0, 0, -4, 3), appearance=g3.Appearance(color=(1, 1, 0.5))),
        g3.Sprite3D(image.repeat(10, 0).repeat(10, 1), scaled=False, translation=(-1.7, 1, 0), alpha_factor=0.5),
        g3.Shape3D(g3.box(), g3.Appearance(color=RED), translation=(0.8, 0, 0)).rotate(45, (0, 1, 0)),
        background=g3.Background(image=make_noise(2, 2, 3)),
    )
    expected = g3.render(world, FRONT_CAMERA, size=SIZE, ambient_occlusion=False).color
    assert (abs(rasterize(g3.render_svg(world, FRONT_CAMERA, size=SIZE)) - expected).max(axis=2) > 3).mean() < 0.025
    assert g3.render_svg(world, FRONT_CAMERA, style="hidden_line").svg.count("<clipPath") >= 2


def test_node_names_become_escaped_nested_groups():
    name = '</g><script>alert("é")</script> & \x00'
    parts = [
        make_quad(RED, (8 * index, 0, 6, 6)).update(name=part_name)
        for index, part_name in enumerate([name, "wheel", "wheel"])
    ]
    root = ElementTree.fromstring(render_pixel_aligned(g3.Group(g3.Group(*parts), name="1 car")).svg)
    (car,) = root.findall(f"{SVG}g")
    assert [group.get(LABEL) for group in car.iter(f"{SVG}g")] == ["1 car", name[:-1] + " ", "wheel", "wheel"]
    assert {element.tag.removeprefix(SVG) for element in root.iter()} == {"svg", "style", "rect", "g", "title", "path"}
    assert len({group.get("id") for group in root.iter(f"{SVG}g")}) == 4


def test_deep_empty_and_degenerate_scenes():
    node = make_quad(RED)
    for _ in range(10_000):
        node = g3.Group(node, name="level")
    assert tuple(rasterize(render_pixel_aligned(node))[8, 8]) == (255, 0, 0, 255)
    sliver = make_triangles([[(1, -1, -1), (2, -2, -1), (3, -3, -1)]], [RED])
    for style in g3.VectorStyle:
        assert (
            "<path"
            not in render_pixel_aligned(
                make_quad(distance=-1), g3.Shape3D(g3.box(), instances=np.zeros((0, 3))), style=style
            ).svg
        )
        assert "<path" not in g3.render_svg(g3.World(), style=style).svg
        assert "nan" not in render_pixel_aligned(sliver, style=style).svg


def test_exceeding_the_primitive_limit_raises(monkeypatch):
    monkeypatch.setattr(limits, "VECTOR_PRIMITIVES", 3)
    with pytest.raises(g3.LimitError, match="primitives"):
        g3.render_svg(g3.box())
    with pytest.raises(g3.LimitError, match="pieces"):
        g3.render_svg(make_cyclic_overlap(), FRONT_CAMERA)


def test_cli_writes_svg(tmp_path):
    g3.save(g3.Shape3D(g3.box(), name="crate"), model := tmp_path / "box.obj")

    def render(name, *options):
        return CliRunner().invoke(grove3d, ["render", str(model), "-o", str(tmp_path / name), *options])

    assert render("figure.SVG").exit_code == 0
    assert (tmp_path / "figure.SVG").read_text() == g3.render_svg(g3.load(model)).svg
    assert render("lines.svg", "--style", "hidden_line", "--edge-angle", "20").exit_code == 0
    assert len(parse_segments(g3.Figure((tmp_path / "lines.svg").read_text(), (800, 600)))) == 9
    assert ".svg" in render("lines.png", "--style", "hidden_line").output


def test_figure_save_rejects_other_suffixes(tmp_path):
    figure = g3.render_svg(g3.box(), size=(8, 8))
    with pytest.raises(g3.InvalidValueError, match=r"as \.svg, not as \.pdf"):
        figure.save(tmp_path / "a.pdf")
    figure.save(tmp_path / "a.SVG")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [figure.svg.encode()]
