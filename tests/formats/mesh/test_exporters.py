"""Files load as the programs that wrote them show them: MTL dialects, images, two-sided faces and scans."""

import io
import json
import struct

import numpy as np
import pytest
from PIL import Image
from support.mesh_files import PIXELS, PLY, STL, gather_vertex_values, list_drawables, make_binary_stl, write_house

import grove3d as g3
from grove3d.formats.common.covered_triangles import find_covered_triangles
from grove3d.formats.common.images import decode_image

QUAD = "v -1 -1 0\nv 1 -1 0\nv 1 1 0\nv -1 1 0\nvt 0 0\n"
BLENDER = "# Blender 5.0.1 MTL File: 'None'\n"
RED, GREEN, BLUE = [255, 0, 0], [0, 255, 0], [0, 0, 255]


@pytest.fixture
def load_quad(tmp_path):
    Image.new("RGB", (2, 2), "white").save(tmp_path / "white.png")
    Image.new("RGBA", (2, 2), (255, 0, 0, 0)).save(tmp_path / "clear red.png")

    def load_quad(statements, header="", faces="usemtl m\nf 1/1 2/1 3/1 4/1"):
        obj, mtl = f"{QUAD}{faces}\nmtllib house.mtl", f"{header}newmtl m\n{statements}"
        return g3.load(write_house(tmp_path, obj.encode(), mtl.encode()))

    return load_quad


def render_center(world, camera_z=3):
    camera = g3.Camera.orthographic(height=2, translation=(0, 0, camera_z)).look_at((0, 0, 0))
    return g3.render(world, camera, size=(8, 8), background="blue", antialias=False).color[3, 3, :3].tolist()


@pytest.mark.parametrize(
    ("statements", "expected"),
    [
        ("Kd .2 .2 .2\nmap_Kd white.png", [51] * 3),
        ("Kd 0.752941 0.752941 0.752941\nmap_Kd white.png", [255] * 3),
        ("Kd 0 0 0\nmap_Ka white.png", [255] * 3),
        ("map_Kd -mm 0.2 0.2 white.png", [102] * 3),
        ("map_Kd white.png -s 2 2 -mm 0 0.2 # comment", [51] * 3),
        ("Kd xyz 0.9505 1 1.089", [255] * 3),
        ("d 1\nmap_Kd clear red.png", RED),
        ("map_d clear red.png\nmap_Kd clear red.png", BLUE),
        ("map_Kd clear red.png\nmap_d white.png\nd 0\nnewmtl other", RED),
        ("map_Kd clear red.png\nmap_d -imfchan r clear red.png", RED),
        ("map_Kd white.png\nmap_d -imfchan g clear red.png", BLUE),
        ("Kd 0 0 0\nmap_Ke clear red.png\nKe 0 0 0", RED),
        ("Kd 0 0 0\nKe 0 1 0\nmap_Ke white.png", GREEN),
    ],
)
def test_unlit_color_of_mtl_statements(load_quad, statements, expected):
    assert render_center(load_quad(f"illum 0\n{statements}")) == expected


def test_blender_colors_are_linear(load_quad):
    material = load_quad("Kd 0.214041 0 1\nKe 0.214041 0 0", BLENDER).find(g3.Material)
    assert material.diffuse == pytest.approx((0.5, 0, 1, 1), abs=1e-5) and material.emissive[0] == material.diffuse[0]
    assert load_quad("Kd 1 0 0\nmap_Kd white.png", BLENDER).find(g3.Material).diffuse == (1, 1, 1, 1)


@pytest.mark.parametrize(
    ("header", "statements", "expected"),
    [("", "Pr 0.05\nPm 0", (0.05, 0)), (BLENDER, "Ns 490\nKa 1 1 1\nillum 3", (0.3, 1))],
)
def test_roughness_and_metalness_give_a_physical_material(load_quad, header, statements, expected):
    material = load_quad(statements, header).find(g3.PhysicalMaterial)
    assert (material.roughness, material.metallic) == pytest.approx(expected)


def test_maya_transmission_filter_is_opacity(load_quad):
    assert load_quad("illum 4\nTf 0.25 0.25 0.25").find(g3.Material).diffuse[3] == 0.25


@pytest.mark.parametrize(
    ("statements", "message"), [("illum 7", "refraction"), ("Pc 1\nPs 0", "ignored: pc$"), ("map_Tr a.png", "map_tr")]
)
def test_unsupported_statements_warn(load_quad, statements, message):
    with pytest.warns(g3.Grove3DWarning, match=message):
        load_quad(statements)


def test_only_material_applies_without_usemtl(load_quad):
    assert render_center(load_quad("illum 0\nKd 0 1 0", faces="f 1 2 3 4")) == GREEN


def test_undefined_material_warns(load_quad):
    with pytest.warns(g3.Grove3DWarning, match="no library defines the material 'n'"):
        load_quad("", faces="usemtl n\nf 1 2 3 4")


def test_maya_groups_with_a_common_parent_are_separate_shapes():
    groups = "".join(
        f"g {names}\nf 1 2 3\n" for names in ("Assembly Left", "default", "Assembly Right", "Lid Assembly")
    )
    names = [shape.name for shape in g3.load(f"{QUAD}{groups}".encode()).children]
    assert names == ["default", "Assembly Left", "Assembly Right", "Lid"]


@pytest.mark.parametrize(
    ("front", "back"),
    [
        ("f 1 2 3\nf 1 3 4", "f 3 2 1\nf 3 1 4"),
        ("f 1 2 3\nf 1 3 4", "f 4 2 1\nf 4 3 2"),
        ("f 1 2 3 4", f"{QUAD}f 8 6 5\nf 8 7 6"),
        ("f 1 2 3 4", "g other\nf 2 1 4 3"),
        ("f 1 2 3 4", f"{QUAD}f 8 7 6 5"),
        ("vn 0 0 1\nf 1//1 2//1 3//1 4//1", "f 4//1 3//1 2//1 1//1"),
    ],
)
def test_coincident_faces_show_the_material_of_their_side(load_quad, tmp_path, front, back):
    world = load_quad("illum 0\nKd 1 0 0\nnewmtl n\nillum 0\nKd 0 1 0", faces=f"usemtl m\n{front}\nusemtl n\n{back}")
    g3.save(world, tmp_path / "saved.obj")
    for scene in (world, g3.load(tmp_path / "saved.obj")):
        assert (render_center(scene), render_center(scene, -3)) == (RED, GREEN)
        assert gather_vertex_values(scene, "normals")[:, 0, 2].tolist() == [1, 1, -1, -1]


@pytest.mark.parametrize("vertex_count", [5, 12, 300])
def test_differently_triangulated_sides_of_a_tilted_polygon_are_one_sided(vertex_count):
    angles = np.linspace(0, 2 * np.pi, vertex_count, endpoint=False)
    positions = np.column_stack([np.cos(angles), np.sin(angles)]) @ [(0.6, 0.8, 0), (-0.48, 0.36, 0.8)]
    front = [(0, index, index + 1) for index in range(1, vertex_count - 1)]
    back = (np.array(front)[:, ::-1] + vertex_count // 2) % vertex_count
    assert find_covered_triangles(positions.round(6), np.vstack([front, back])).all()


def test_flipped_triangle_in_a_flat_mesh_is_not_covered():
    positions = np.array([(0, 0, 0), (2, 0, 0), (0, 2, 0), (1, 0, 0), (1, 1, 0), (0, 1, 0)])
    assert not find_covered_triangles(positions, np.array([(0, 3, 5), (3, 1, 4), (5, 4, 2), (5, 4, 3)])).any()


def test_faces_without_a_reversed_copy_stay_two_sided(load_quad):
    world = load_quad("", faces="usemtl m\nf 1 2 3\nf 3 2 1\nf 1 3 4\nf 1 3 4")
    assert [(len(faces.triangles), appearance.cull) for _, faces, appearance in list_drawables(world)] == [
        (2, "none"),
        (2, "back"),
    ]


@pytest.mark.parametrize(
    ("data", "expected_x"),
    [
        (b"v 1 0 0\nv -nan(ind) 0 0\nv 2 1 0\nv 3 0 1\nf 1 2 3 4\nf 1 3 4\nl 2 3", [[1, 2, 3]]),
        (STL.replace(b"1.5", b"inf"), [[0, 0, 0]]),
        (make_binary_stl()[:96] + b"\xff" * 4 + make_binary_stl()[100:], [[0, 0, 0]]),
        (PLY.replace(b"1.5 0 0 0", b"nan 0 0 0"), [[0, 1.5, 0.5]]),
    ],
    ids=["obj", "ascii stl", "binary stl", "ply"],
)
def test_faces_with_a_non_finite_vertex_are_skipped(data, expected_x):
    with pytest.warns(g3.Grove3DWarning, match="1 points without a finite position"):
        assert gather_vertex_values(g3.load(data))[..., 0].tolist() == expected_x


@pytest.mark.parametrize("header", [b"COLOR=\x7f\x7f\x7f MATERIAL=\x7f\x7f\x7f ", b"COLOR=\0\0\0\0"])
def test_meshlab_stl_colors(header):
    geometry = g3.load(make_binary_stl(header, (0x801F, 0xFC00))).find(g3.Geometry)
    assert geometry.face_colors.tolist() == [[1, 0, 0], [0, 0, 1]]


def load_float_points(names, rows):
    properties = "".join(f"property float {name}\n" for name in f"x y z {names}".split())
    body = "".join(f"0 0 0 {row}\n" for row in rows)
    data = f"ply\nformat ascii 1.0\nelement vertex {len(rows)}\n{properties}end_header\n{body}"
    return g3.load(data.encode()).find(g3.Geometry)


def test_gaussian_splats_have_their_base_colors():
    geometry = load_float_points("f_dc_0 f_dc_1 f_dc_2 opacity", [f"{np.pi**0.5} 0 -9 2"])
    assert geometry.colors.tolist() == [[1, 0.5, 0]] and geometry.attributes["opacity"] == 2


def test_range_of_float_colors():
    np.testing.assert_allclose(load_float_points("red green blue", ["127.5 51 0"]).colors, [(0.5, 0.2, 0)])
    with pytest.warns(g3.Grove3DWarning, match="clamped"):
        assert load_float_points("red green blue", ["1 .5 .5", "4 1 1"]).colors.tolist() == [[1, 0.5, 0.5], [1, 1, 1]]


def encode_image(image, format, **options):
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (b"P5 2 1 65535\n" + struct.pack(">2H", 32896, 200), [[128, 1]]),
        (b"P5 2 1 1023\n" + struct.pack(">2H", 1023, 0), [[255, 0]]),
        (encode_image(Image.fromarray(np.uint16([[32896, 0]])), "PNG", transparency=32896), [[[128, 0], [0, 255]]]),
        (struct.pack("<BBB9xHHBB", 0, 0, 2, 1, 1, 32, 0) + bytes([0, 0, 255, 0]), [[RED]]),
        (struct.pack("<BBB9xHHBB", 0, 0, 2, 1, 1, 32, 8) + bytes([0, 0, 255, 9]), [[[*RED, 9]]]),
    ],
    ids=["16-bit pgm", "10-bit pgm", "16-bit color key", "tga with padding", "tga with alpha"],
)
def test_image_modes(data, expected):
    assert decode_image(data, "a").tolist() == g3.Image2D(Image.open(io.BytesIO(data))).pixels.tolist() == expected


def test_exif_orientation_applies_to_photos_but_not_to_model_textures():
    exif = Image.Exif()
    exif[0x0112] = 6
    data = encode_image(Image.fromarray(PIXELS), "PNG", exif=exif)
    np.testing.assert_array_equal(g3.Image2D(Image.open(io.BytesIO(data))).pixels, np.rot90(PIXELS, -1))
    np.testing.assert_array_equal(decode_image(data, "a"), PIXELS)


@pytest.mark.filterwarnings("ignore:.*cannot carry", "ignore:.*there is no such file")
@pytest.mark.parametrize("extension", ["obj", "ply", "stl"])
def test_extra_corpus_loads_and_converts(corpus, tmp_path, extension):
    directory = corpus / "extra" / "mesh"
    entries = json.loads((directory / "census.json").read_text())
    triangle_counts = {name: entry["triangles"] for name, entry in entries.items() if entry["triangles"] is not None}
    assert triangle_counts
    for name, triangle_count in triangle_counts.items():
        world = g3.load(directory / name)
        g3.save(world, path := tmp_path / f"a.{extension}")
        converted = g3.load(path)
        assert g3.census(world).triangles == g3.census(converted).triangles == triangle_count, name
        if triangle_count:
            expected = g3.world_bounds(world).corners
            np.testing.assert_allclose(g3.world_bounds(converted).corners, expected, rtol=1e-6, err_msg=name)


@pytest.mark.parametrize(
    "header",
    [
        BLENDER,
        "# 3ds Max Wavefront OBJ Exporter v0.97b\r\n",
        "#\n## Alias OBJ Material File\n# Exported from SketchUp\n\n",
    ],
)
def test_texture_replaces_the_color_in_programs_that_do_not_tint(load_quad, header):
    assert render_center(load_quad("illum 0\nKd .2 .3 .2\nmap_Kd white.png", header)) == [255] * 3


def test_blender_shininess_gives_roughness_beside_a_normal_map(load_quad):
    world = load_quad("Ns 250\nKs .5 .5 .5\nnorm white.png", BLENDER)
    assert world.find(g3.PhysicalMaterial).roughness == pytest.approx(0.5)
