import numpy as np
import pytest
from support.mesh_files import (
    PIXELS,
    PLY,
    STL,
    encode_png,
    gather_vertex_values,
    list_drawables,
    make_binary_ply,
    make_binary_stl,
    summarize_scene,
)

import grove3d as g3

XYZ = "property float x\nproperty float y\nproperty float z\n"
SQUARE = "0 0 0\n1 0 0\n0 1 0\n1 1 0\n"


def make_ascii_ply(header, body, vertex_count=4):
    return f"ply\nformat ascii 1.0\nelement vertex {vertex_count}\n{XYZ}{header}end_header\n{body}".encode()


def test_stl_is_welded_and_faceted():
    world = g3.load(STL)
    (shape,) = world.children
    assert (shape.name, len(shape.geometry.positions), shape.geometry.normals) == ("wedge", 4, None)
    np.testing.assert_array_equal(gather_vertex_values(world)[1], [(0, 0, 0), (0, 1.25, 0), (0, 0, 2.5)])
    assert summarize_scene(g3.load(make_binary_stl())) == summarize_scene(world)
    assert len(g3.load(STL + STL).children) == 2
    np.testing.assert_allclose(
        gather_vertex_values(g3.load(STL, crease_angle=91), "normals")[0, 0], (0.7071, 0, 0.7071), atol=1e-4
    )


@pytest.mark.parametrize(
    ("header", "attribute_words", "expected"),
    [
        (b"VisCAM", (0x8000 | 31 << 10, 0), [(1, 0, 0), (0.8, 0.8, 0.8)]),
        (b"COLOR=\x00\x33\xff\xff", (31, 0x8000), [(1, 0, 0), (0, 0.2, 1)]),
    ],
)
def test_stl_colors(header, attribute_words, expected):
    np.testing.assert_allclose(
        g3.load(make_binary_stl(header, attribute_words)).children[0].geometry.face_colors, expected
    )


@pytest.mark.parametrize("order", "<>")
def test_binary_ply_equals_text(order):
    world = g3.load(make_binary_ply(order))
    assert summarize_scene(world) == summarize_scene(g3.load(PLY))
    mesh = world.children[0].geometry
    assert mesh.triangles.tolist() == [[0, 1, 2], [0, 2, 3], [3, 2, 4]]
    np.testing.assert_allclose(mesh.colors[2:4], [(0, 0, 1), (0.2, 0.2, 0.2)])


def test_ply_strips_and_edges():
    header = "element tristrips 1\nproperty list int int vertex_indices\n"
    header += "element edge 1\nproperty int vertex1\nproperty int vertex2\n"
    faces, edges = g3.load(make_ascii_ply(header, SQUARE + "9 0 1 2 3 -1 1 1 0 2\n0 3")).children[0].submeshes
    assert faces.triangles.tolist() == [[0, 1, 2], [2, 1, 3], [0, 1, 2]] and edges.lines.tolist() == [[0, 3]]


def test_ply_textures_by_face(tmp_path):
    header = (
        "comment TextureFile a b.png\ncomment TextureFile c.png\nelement face 2\nproperty list uchar int vertex_index\n"
    )
    header += "property list uchar float texcoord\nproperty int texnumber\n"
    (tmp_path / "a b.png").write_bytes(encode_png())
    (tmp_path / "c.png").write_bytes(encode_png(255 - PIXELS))
    world = g3.load(
        make_ascii_ply(header, SQUARE + "3 0 1 2 6 0 0 1 0 0 1 0\n3 2 1 3 6 .5 .5 1 0 1 1 1"), root=tmp_path
    )
    assert [drawable.appearance.texture.image.pixels[0, 0, 0] for drawable in list_drawables(world)] == [0, 255]
    np.testing.assert_array_equal(
        gather_vertex_values(world, "texcoords").reshape(2, 6), [(0, 0, 1, 0, 0, 1), (0.5, 0.5, 1, 0, 1, 1)]
    )


def test_list_property_absent_from_every_row_is_ignored():
    assert g3.census(g3.load(make_ascii_ply("property list uchar uint vertex_indices\n", SQUARE))).points == 4


def test_degenerate_faces_load_as_point_cloud():
    header = "element face 1\nproperty list uchar int vertex_indices\nproperty list uchar float texcoord\n"
    with pytest.warns(g3.Grove3DWarning, match="fewer than 3"):
        assert g3.census(g3.load(make_ascii_ply(header, SQUARE + "1 0 2 0.5 0.5"))).points == 4


def test_point_clouds_keep_their_properties_and_drop_invalid_points():
    with pytest.warns(g3.Grove3DWarning, match="1 points without a finite position"):
        world = g3.load(make_ascii_ply("property float intensity\n", "1 2 3 0.5\nnan nan nan 0\n4 5 6 0.25\n", 3))
    mesh = world.children[0].geometry
    assert g3.census(world).points == 2 and mesh.attributes["intensity"].tolist() == [[0.5], [0.25]]


@pytest.mark.parametrize(
    ("data", "format", "message"),
    [
        (make_binary_stl()[:-9], "stl", "byte 175: the file ends after 1 of 2 triangles"),
        (make_binary_stl()[:96] + b"\x7e" * 4 + make_binary_stl()[100:], "stl", "byte 84: expected finite"),
        (STL.replace(b"  vertex 1.5 0 0\n", b""), "stl", "line 2: a facet needs 3 vertices, not 2"),
        (STL.replace(b"1.5", b"1.5.1"), "stl", "line 5: '1.5.1' is not a number"),
        (STL[: STL.index(b"2.5") + 2], "stl", "line 9: the file ends inside a facet"),
        (make_binary_ply()[:-2], "ply", "face 1: the data runs out"),
        (make_binary_ply().replace(b"vertex 5", b"vertex 100000000"), "ply", "vertex 7: the data runs out"),
        (PLY.replace(b"3 3 2 4", b"3 3 2 5"), "ply", "line 20: there is no vertex 5"),
        (PLY.replace(b"1.5 0 0 0", b"1.5 0 0"), "ply", "line 15: this vertex needs 6 numbers, not 5"),
        (PLY.replace(b"51 51", b"51 grey"), "ply", "line 17: 'grey' is not a number"),
        (PLY.replace(b"float y", b"real y"), "ply", "line 6: cannot parse"),
        (PLY[:100], "ply", "no end_header"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_errors_name_the_location_and_the_cause(data, format, message):
    with pytest.raises(g3.FormatError, match=message):
        g3.load(data, format=format)


def test_nan_in_a_property_becomes_zero_with_a_warning():
    with pytest.warns(g3.Grove3DWarning, match="not finite become 0.*: Gap$"):
        world = g3.load(make_ascii_ply("property float Gap\nproperty float Heat\n", "0 0 0 nan 5\n1 0 0 1 6\n", 2))
    attributes = {name: array.ravel().tolist() for name, array in world.find(g3.Geometry).attributes.items()}
    assert attributes == {"Gap": [0, 1], "Heat": [5, 6]}


@pytest.mark.parametrize("data", [PLY, make_binary_ply()], ids=["text", "binary"])
def test_undeclared_rows_warn(data):
    with pytest.warns(g3.Grove3DWarning, match="more data than its header declares"):
        assert g3.census(g3.load(data.replace(b"face 2", b"face 1"))).triangles == 2
    assert g3.census(g3.load(data + b"\r\n")).triangles == 3


def test_oversized_model_loads_and_rendering_raises():
    world = g3.load(STL.replace(b"2.5", b"9e29"))
    assert g3.world_bounds(world).high[2] == pytest.approx(9e29)
    with pytest.raises(g3.InvalidValueError, match=r"below 1e\+30"):
        g3.render(world, size=(8, 8))
