import numpy as np
import pytest
from PIL import Image
from support.mesh_files import (
    PIXELS,
    compute_area_vectors,
    encode_png,
    encode_sgi,
    gather_vertex_values,
    list_drawables,
    write_house,
)

import grove3d as g3
from grove3d.formats.common import line_parser

TRIANGLE = "v 0 0 0\nv 1 0 0\nv 0 1 0\n"
DIHEDRAL_OBJ = "v 0 0 0\nv 0 1 0\nv 1 0 0\nv {} 0 {}\n{}f 1 3 2\n{}f 1 2 4\n"


def load_obj(source, **options):
    return g3.load(source.encode(), format="obj", **options)


@pytest.fixture
def load_appearance(tmp_path):
    def load_appearance(statements):
        obj = f"mtllib house.mtl\n{TRIANGLE}vt 0 0\nusemtl m\nf 1/1 2/1 3/1"
        mtl = f"newmtl other\nnewmtl m\n{statements}"
        return g3.load(write_house(tmp_path, obj.encode(), mtl.encode())).children[0].appearance

    return load_appearance


def test_obj_with_materials_lines_and_points(tmp_path):
    world = g3.load(write_house(tmp_path))
    wall, roof = world.children
    assert (wall.name, roof.name, tuple(g3.census(world))) == ("wall", "roof", (2, 1, 2, 4))
    areas = compute_area_vectors(gather_vertex_values(wall))[:, 2]
    assert areas.min() > 0 and areas.sum() == 1.5 * 1.25 - 1.5 * 0.75 / 2
    np.testing.assert_array_equal(gather_vertex_values(roof), [[(0, 1.25, 0), (1.5, 1.25, 0), (0.75, 2, -0.1)]])
    np.testing.assert_array_equal(wall.appearance.texture.image.pixels, PIXELS)
    np.testing.assert_array_equal(wall.appearance.textures[0].matrix, np.diag([2, 2, 1, 1]))
    paint = roof.submeshes[0].appearance
    assert (paint.material.diffuse, paint.material.shininess, paint.cull) == ((0.25, 0.5, 0.75, 0.5), 20.5, "none")
    assert roof.submeshes[1].appearance.material is None and roof.geometry.texcoords is None


def test_float_parsing_matches_python_in_every_chunk(monkeypatch):
    monkeypatch.setattr(line_parser, "_CHUNK_BYTES", 500)
    rng = np.random.default_rng(0)
    values = rng.normal(size=3000) * 10.0 ** rng.integers(-6, 7, 3000)
    tokens = [rng.choice(["%.6f", "%+.8e", "%.9G", "%d", "%.17g"]) % value for value in values.tolist()]
    tokens += [".5", "-5.", "1e+002", "-0", "1e-400", "0." + "3" * 60]
    source = "".join(f"v {' '.join(row)}\n" for row in np.reshape(tokens, (-1, 3)))
    actual, expected = load_obj(source).children[0].geometry.positions.ravel(), np.array(list(map(float, tokens)))
    np.testing.assert_allclose(actual, expected, rtol=1e-15)
    is_short = [len(token) < 15 for token in tokens]
    np.testing.assert_array_equal(actual[is_short], expected[is_short])


def test_negative_indices_are_relative_to_their_statement():
    world = load_obj(
        f"{TRIANGLE}f -3 -2 -1\nv 5 5 5\nvt 1 1\nf -1/-1 -2/-1 \\\r\n -3/-1 # the last\nv 9 9 9\n# C:\\\nf 1 2 5"
    )
    np.testing.assert_array_equal(gather_vertex_values(world)[:, :, 0], [(0, 1, 0), (5, 0, 1), (0, 1, 9)])


def test_vertex_order_is_preserved():
    mesh = load_obj(f"v 7 7 7\n{TRIANGLE}vt 0 0\nvt 1 1\nf 4/2 2/1 3/1").children[0].geometry
    assert mesh.triangles.tolist() == [[3, 1, 2]] and mesh.texcoords[3].tolist() == [1, 1]


def test_groups_objects_and_materials():
    face = "f 1 2 3\n"
    world = load_obj(f"{TRIANGLE}{face}g A b\n{face}g c\n{face}g b A\nusemtl gold\n{face}o my thing\n{face}g c\n{face}")
    assert [shape.name for shape in world.children] == ["default", "A", "c", "my thing", "c"]
    assert [submesh.appearance.name for submesh in world.children[1].submeshes] == ["default", "gold"]


@pytest.mark.parametrize(
    ("degrees", "first", "second", "options", "is_smooth"),
    [
        (43, "", "", {}, True),
        (45, "", "", {}, False),
        (45, "", "", {"crease_angle": 50}, True),
        (10, "s off\n", "", {}, False),
        (10, "s 0\n", "", {}, False),
        (120, "s 1\n", "", {}, True),
        (120, "s 1\n", "", {"crease_angle": 100}, False),
        (10, "s 1\n", "s 2\n", {}, False),
        (10, "g a\n", "g b\n", {}, False),
        (10, "usemtl red\n", "usemtl gold\n", {}, True),
    ],
)
def test_smoothing(degrees, first, second, options, is_smooth):
    angle = np.radians(degrees)
    world = load_obj(DIHEDRAL_OBJ.format(-np.cos(angle), -np.sin(angle), first, second), **options)
    normal_angle = angle / 2 if is_smooth else 0
    np.testing.assert_allclose(
        gather_vertex_values(world, "normals")[0, 0], (-np.sin(normal_angle), 0, np.cos(normal_angle)), atol=1e-4
    )


def test_non_planar_polygon_has_one_normal_without_smoothing():
    normals = gather_vertex_values(load_obj(f"{TRIANGLE}v 1 1 1\ns off\nf 1 2 4 3\ns 1\nf 3 2 1"), "normals")
    assert len(np.unique(normals[:2].reshape(-1, 3), axis=0)) == 1 and (normals[2] == (0, 0, -1)).all()


def test_unusable_normals_are_computed():
    normals = "vn 0 0 0\nvn nan -nan(ind) 1\nvn -1.#IND00 1.#QNAN inf\nvn 0 3 4\n"
    actual = gather_vertex_values(
        load_obj(f"{TRIANGLE}{normals}f 1//1 2//2 3//3\nf 1//4 2//4 3//4\nf 1 2 3"), "normals"
    )
    np.testing.assert_allclose(actual, np.repeat([[(0, 0, 1)], [(0, 0.6, 0.8)], [(0, 0, 1)]], 3, axis=1))


@pytest.mark.parametrize("reverse", [False, True])
def test_winding_follows_vertex_normals(reverse):
    world = load_obj(f"{TRIANGLE}vn 0 0 1\nf 1//1 2//1 3//1\nf 1//1 2//1 3//1\nf 3//1 2//1 1//1", reverse=reverse)
    assert (np.sign(compute_area_vectors(gather_vertex_values(world))[:, 2]) == (-1 if reverse else 1)).all()
    assert world.children[0].appearance.winding == ("cw" if reverse else "ccw")
    assert (gather_vertex_values(world, "normals") == (0, 0, 1)).all()


@pytest.mark.parametrize("normals", [False, True])
def test_inconsistent_winding_renders_identically(normals):
    sphere = g3.sphere(segments=16)
    vertices = "".join(f"v {x} {y} {z}\n" + f"vn {x} {y} {z}\n" * normals for x, y, z in sphere.positions)
    is_flipped = np.random.default_rng(0).random((len(sphere.triangles), 1)) < 0.5
    consistent, mixed = (
        g3.render(
            load_obj(vertices + "".join(f"f {a}//{a} {b}//{b} {c}//{c}\n" for a, b, c in faces + 1)),
            size=(48, 48),
            antialias=False,
        ).color
        for faces in (sphere.triangles, np.where(is_flipped, sphere.triangles[:, ::-1], sphere.triangles))
    )
    assert len(np.unique(consistent)) > 50
    np.testing.assert_allclose(mixed, consistent, atol=1)


def test_coplanar_normals_preserve_winding():
    assert compute_area_vectors(gather_vertex_values(load_obj(f"{TRIANGLE}vn 1 0 -1e-6\nf 1//1 2//1 3//1")))[0, 2] > 0


def test_reverse_flips_computed_normals():
    assert (gather_vertex_values(load_obj(f"{TRIANGLE}f 1 2 3", reverse=True), "normals") == (0, 0, -1)).all()


def test_resize_counts_unused_vertices():
    world = load_obj("v -9 -5 -3\nv -8 -5 -3\nv -9 -4 -3\nv -1 -3 -3\nf 1 2 3", resize=True)
    np.testing.assert_array_equal(gather_vertex_values(world)[0], [(-1, -0.25, 0), (-0.75, -0.25, 0), (-1, 0, 0)])


@pytest.mark.parametrize("colors", [("1 0 0", "0 0.2 0", ""), ("255 0 0", "0 51 0", "1")])
def test_vertex_colors(colors):
    world = load_obj("v 0 0 0 {}\nv 1 0 0 {}\nv 0 1 0 {}\nf 1 2 3".format(*colors))
    np.testing.assert_allclose(gather_vertex_values(world, "colors")[0], [(1, 0, 0), (0, 0.2, 0), (1, 1, 1)])


def test_java3d_materials():
    world = load_obj(TRIANGLE + "f 1 2 3\n" + "".join(f"usemtl {name}\nf 1 2 3\n" for name in ("Ruby", "what")))
    default, ruby, unknown = (drawable.appearance.material for drawable in list_drawables(world))
    assert (default.ambient, default.diffuse, default.shininess) == (
        (0.4, 0.4, 0.4, 1),
        (0.7102, 0.702, 0.6531, 1),
        128,
    )
    assert ruby.diffuse == (1, 0, 0, 0.75)
    assert (unknown.ambient[0], unknown.diffuse[0], unknown.specular[0], unknown.shininess) == (0.2, 1, 1, 64)


@pytest.mark.parametrize(
    ("statements", "attribute", "expected"),
    [
        ("Kd 0 0 0\nmap_Kd brick.png", "diffuse", (1, 1, 1, 1)),
        ("map_Kd brick.png", "diffuse", (1, 1, 1, 1)),
        ("Kd 0.64 0.64 0.64\nmap_Kd brick.png", "diffuse", (1, 1, 1, 1)),
        ("Kd 1 0.5 0\nmap_Kd brick.png", "diffuse", (1, 0.5, 0, 1)),
        ("Kd 0 0 0", "diffuse", (0, 0, 0, 1)),
        ("KD 0,5 # grey", "diffuse", (0.5, 0.5, 0.5, 1)),
        ("Kd 2 1 1\nTr 0.25", "diffuse", (1, 1, 1, 0.75)),
        ("Kd 1\nTr 1", "diffuse", (1, 1, 1, 1)),
        ("Kd 1\nd 0.5\nTr 0.9", "diffuse", (1, 1, 1, 0.5)),
        ("Kd 1\nd 0", "diffuse", (1, 1, 1, 0)),
        ("Ka 0 0 0", "ambient", None),
        ("Ka 1 1 1", "ambient", None),
        ("Ka 0.1 0.2 0.3", "ambient", (0.1, 0.2, 0.3, 1)),
        ("Ks 1 1 1\nNs 0", "specular", (0, 0, 0, 1)),
        ("Ks 1 1 1\nNs 9\nillum 1", "specular", (0, 0, 0, 1)),
        ("Ks 1 1 1\nNs 9\nillum 2", "specular", (1, 1, 1, 1)),
        ("Ke 1 0 0", "emissive", (1, 0, 0, 1)),
    ],
)
def test_mtl_statements_map_to_material_attributes(load_appearance, statements, attribute, expected):
    assert getattr(load_appearance(statements).material, attribute) == expected


def test_texture_map_options(load_appearance, tmp_path):
    (tmp_path / "2 b.png").write_bytes(encode_png())
    base, alpha, emissive_unit = load_appearance(
        "map_Kd -clamp on -o 0.5 -1 0 -bm 2 -s 3 4 1 2 b.png\nmap_d brick.png\nmap_Ke brick.png"
    ).textures
    assert base.texture.wrap[0] == "clamp" and (base.matrix @ (1, 1, 0, 1)).tolist() == [3.5, 3, 0, 1]
    assert (alpha.texture.format, emissive_unit.mode) == ("alpha", "add")
    assert load_appearance("Kd 1 0 0\nillum 0").material is None


@pytest.mark.parametrize("axis", [0, 1])
def test_height_map_tilts_normals_against_its_gradient(load_appearance, tmp_path, axis):
    ramp = np.tile(np.arange(0, 256, 2, dtype=np.uint8), (128, 1))  # slope 1/128
    Image.fromarray(ramp if axis == 0 else ramp.T[::-1]).save(tmp_path / "ramp.png")
    material = load_appearance("Kd 1 0.5 0\nbump -bm 3 ramp.png").material
    expected = np.rint(127.5 + 127.5 * np.array([-(axis == 0) / 127.5, -(axis == 1) / 127.5, 1]))
    assert abs(material.normal_map.texture.image.pixels[1:-1, 1:-1] - expected).max() <= 1
    assert material.normal_map.texture.image.pixels[1:-1, 1:-1, axis].max() < 127.5
    assert material.normal_scale == 3 and material.base_color == pytest.approx((1, 0.214, 0, 1), abs=1e-3)


@pytest.mark.parametrize("keyword", ["map_Bump", "norm"])
def test_normal_map_is_unchanged_and_combines_with_other_maps(load_appearance, tmp_path, keyword):
    Image.new("RGB", (2, 2), (140, 120, 250)).save(tmp_path / "n.png")
    appearance = load_appearance(f"map_Kd brick.png\nmap_Ke brick.png\nmap_d n.png\n{keyword} -s 2 2 n.png")
    material = appearance.material
    assert (material.normal_map.texture.image.pixels == (140, 120, 250)).all() and material.normal_map.matrix[0, 0] == 2
    for unit in (material.base_color_map, material.emissive_map):
        np.testing.assert_array_equal(unit.texture.image.pixels, PIXELS)
    assert [unit.texture.format for unit in appearance.textures] == ["alpha"]


@pytest.mark.parametrize(
    ("statements", "roughness", "metallic"),
    [
        ("Ns 30\nmap_Ks two.png", (255, 128), (0, 0)),
        ("Ns 30\nmap_Ns two.png", (255, 128), (0, 0)),
        ("Pm 1\nmap_Pr two.png", (0, 255), (255, 255)),
        ("Pr 0.2\nmap_Pm two.png", (51, 51), (0, 255)),
    ],
)
def test_gloss_maps_become_roughness_and_metalness(load_appearance, tmp_path, statements, roughness, metallic):
    Image.fromarray(np.uint8([[0, 255]])).save(tmp_path / "two.png")
    pixels = load_appearance(statements).material.metallic_roughness_map.texture.image.pixels
    np.testing.assert_array_equal(pixels[0, :, 1:].T, (roughness, metallic))


def test_blender_maps_are_roughness_and_metalness(tmp_path):
    Image.fromarray(np.uint8([[0, 255]])).save(tmp_path / "two.png")
    obj = f"mtllib house.mtl\n{TRIANGLE}vt 0 0\nusemtl m\nf 1/1 2/1 3/1".encode()
    world = g3.load(write_house(tmp_path, obj, b"# Blender 4.2 MTL\nnewmtl m\nmap_Ns two.png\nmap_refl two.png"))
    assert world.find(g3.Image2D).pixels[0, :, 1:].tolist() == [[0, 0], [255, 255]]


@pytest.mark.parametrize("is_rle", [False, True])
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_sgi_textures(load_appearance, tmp_path, channels, is_rle):
    pixels = np.random.default_rng(channels).integers(0, 256, (3, 5, channels), np.uint8)
    (tmp_path / "t.inta").write_bytes(encode_sgi(pixels, is_rle))
    np.testing.assert_array_equal(load_appearance("map_Kd t.inta").texture.image.channels(), pixels)


@pytest.mark.parametrize(
    ("statements", "message"),
    [
        ("map_Kd gone.png", "gone.png.*no such file"),
        ("map_Kd text.png", "not an image"),
        ("Ks red", "line 3"),
        ("bump gone.png", "gone.png"),
        ("disp brick.png", "maps are left out: disp"),
    ],
)
def test_mtl_errors_are_warnings(load_appearance, tmp_path, statements, message):
    (tmp_path / "text.png").write_text("plain text")
    with pytest.warns(g3.Grove3DWarning, match=message):
        actual = load_appearance(f"{statements}\nKd 1 0 0")
    assert actual.material.diffuse == (1, 0, 0, 1) and actual.texture is None


@pytest.mark.parametrize(
    ("line", "message"), [("mtllib gone.mtl", "gone.mtl"), ("surf 0 1", "free-form"), ("xyz 1", "line 4: 'xyz'")]
)
def test_ignored_statements_warn(line, message):
    with pytest.warns(g3.Grove3DWarning, match=message):
        assert g3.census(load_obj(f"{TRIANGLE}{line}\nf 1 2 3")).triangles == 1


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("f 1 2 9", "there is no vertex 9"),
        ("f 0 1 2", "there is no vertex 0"),
        ("f -4 1 2", "there is no vertex -4"),
        ("f 1 2 2.5", "there is no vertex 2.5"),
        ("f 1 2 4294967299", "there is no vertex 4294967299"),
        ("f 1/2 2/1 3/1\nvt 0 0", "there is no texture vertex 2"),
        ("f 1 2 x", "expected vertex numbers"),
        ("f 1 2", "a face needs 3"),
        ("f 1/1 2 3", "some vertices have slashes"),
        ("v 1 2", "expected 3 numbers, not 2"),
        ("v 1 2 3x", "'3x' is not a number"),
        ("v 1 - 3", "'-' is not a number"),
        ("v 1 2 3e", "'3e' is not a number"),
        ("v 1/2/3", "'1/2/3' is not a number"),
        ("v 1.0,2.0,3.0", "'1.0,2.0,3.0' is not a number"),
        ("vn 1 two 3", "'two' is not a number"),
        ("v 1 1e99 3", "expected finite"),
        ("<html>", "'<html>' is not an OBJ statement"),
    ],
)
def test_errors_name_the_line_and_the_cause(line, cause):
    with pytest.raises(g3.FormatError, match=f"<bytes>, line 6: {cause}"):
        load_obj(f"# comment\r\n\r\n{TRIANGLE}{line}")


@pytest.mark.parametrize("separator", ["", "g other\n"])
def test_faces_without_vertex_colors_keep_their_material_beside_colored_ones(tmp_path, separator):
    blue = "v 1 0 0 0 0 1\nv 2 0 0 0 0 1\nv 1 1 0 0 0 1\n"
    obj = f"mtllib house.mtl\n{TRIANGLE}{blue}usemtl red\nf 1 2 3\n{separator}usemtl green\nf 4 5 6"
    mtl = "newmtl red\nKd 1 0 0\nillum 0\nnewmtl green\nKd 0 1 0\nillum 0"
    world = g3.load(write_house(tmp_path, obj.encode(), mtl.encode()))
    camera = g3.Camera.orthographic(height=2, translation=(1, 0.25, 5))
    row = g3.render(world, camera, size=(32, 32), antialias=False).color[16]
    assert row[[4, 20], :3].tolist() == [[255, 0, 0], [0, 0, 255]]
