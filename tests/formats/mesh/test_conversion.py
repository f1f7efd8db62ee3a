"""Conversion between mesh formats keeps connectivity, properties, maps and precision, and warns of the rest."""

import io
import warnings

import numpy as np
import pytest
import trimesh
from PIL import Image
from support.mesh_files import MTL, PIXELS, compute_area_vectors, gather_vertex_values, list_drawables, write_house

import grove3d as g3
from grove3d.core.srgb import encode_srgb

CUBE_VERTICES = "".join(f"v {x} {y} {z}\n" for x in (0, 1) for y in (0, 1) for z in (0, 1))
CUBE_FACES = [(1, 2, 4, 3), (5, 7, 8, 6), (1, 5, 6, 2), (3, 4, 8, 7), (1, 3, 7, 5), (2, 6, 8, 4)]
CUBE_NORMALS = "vn -1 0 0\nvn 1 0 0\nvn 0 -1 0\nvn 0 1 0\nvn 0 0 -1\nvn 0 0 1\n"
LABELLED_PLY = """ply
format ascii 1.0
comment Written by Grove3D
comment origin 4500000 500000
element vertex 5
property double x
property double y
property double z
property float red
property float green
property float blue
property uint point_id
property uchar Label
property float distance
property list uchar short neighbors
element face 2
property list uchar int vertex_indices
property int ObjectId
property list uchar float weights
element edge 1
property int vertex1
property int vertex2
property float crease
element camera 1
property float view_px
end_header
0.0 0.0 0.0 0.5 0.25 0.125 4000000001 3 1.5 2 1 3
1.0 0.0 0.0 1 0 0 16777217 4 nan 0
1.0 1.0 0.0 0 1 0 7 255 2 1 -1
0.0 1.0 0.0 0 0 1 8 0 3 0
0.0 1.0 0.1 1 1 1 9 1 4 0
4 0 1 2 3 77 1 0.5
3 3 2 4 -78 2 0.25 0.75
0 4 0.5
2.5
"""


def make_cube_obj(face_prefixes=("",) * 6, corner_format="{vertex}"):
    faces = (
        prefix + "f" + "".join(" " + corner_format.format(vertex=v, face=row, corner=k) for k, v in enumerate(face, 1))
        for row, (prefix, face) in enumerate(zip(face_prefixes, CUBE_FACES, strict=True), 1)
    )
    return (CUBE_VERTICES + CUBE_NORMALS + "vt 0 0\nvt 1 0\nvt 1 1\nvt 0 1\n" + "\n".join(faces)).encode()


def capture_warnings(function, *arguments, **options):
    with warnings.catch_warnings(record=True, action="always") as records:
        result = function(*arguments, **options)
    return result, " ".join(str(record.message) for record in records)


def read_topology(path):
    """Return the positions and the zero-based faces of an OBJ or ASCII PLY file."""
    rows = [line.split() for line in path.read_text().splitlines()]
    if path.suffix == ".obj":
        faces = [[int(corner.split("/")[0]) - 1 for corner in row[1:]] for row in rows if row[0] == "f"]
        return [list(map(float, row[1:4])) for row in rows if row[0] == "v"], faces
    vertex_count = next(int(row[2]) for row in rows if row[0] == "element")
    body = rows[rows.index(["end_header"]) + 1 :]
    faces = [list(map(int, row[1 : 1 + int(row[0])])) for row in body[vertex_count:]]
    return [list(map(float, row[:3])) for row in body[:vertex_count]], faces


CUBES = {
    "plain": make_cube_obj(),
    "flat": make_cube_obj(["s off\n"] * 6),
    "normals": make_cube_obj(corner_format="{vertex}//{face}"),
    "texture seams": make_cube_obj(corner_format="{vertex}/{corner}/{face}"),
    "groups": make_cube_obj([f"g side{index}\n" for index in range(6)]),
    "materials": make_cube_obj(["usemtl red\n", "", "", "usemtl gold\n", "", ""]),
}


@pytest.mark.parametrize("variant", CUBES)
@pytest.mark.parametrize(("extension", "options"), [("obj", {}), ("ply", {"text": True})])
def test_closed_cube_keeps_its_vertices_and_quads(tmp_path, variant, extension, options):
    world = g3.load(CUBES[variant], format="obj")
    _, message = capture_warnings(g3.save, world, path := tmp_path / f"a.{extension}", **options)
    assert not message or (extension == "ply" and variant in ("groups", "materials"))
    positions, faces = read_topology(path)
    assert positions == [[x, y, z] for x in (0, 1) for y in (0, 1) for z in (0, 1)]
    assert faces == (np.array(CUBE_FACES) - 1).tolist()
    for name in ("positions", "normals", *["texcoords"] * (variant == "texture seams")):
        np.testing.assert_allclose(gather_vertex_values(g3.load(path), name), gather_vertex_values(world, name))


@pytest.mark.parametrize("extension", ["obj", "ply"])
@pytest.mark.parametrize(("scale", "reverse"), [((-1, 2, 3), False), ((1, 2, 3), True), ((-1, 2, 3), True)])
def test_polygons_follow_mirroring_and_reversal(tmp_path, extension, scale, reverse):
    g3.save(g3.load(CUBES["plain"], reverse=reverse).update(scale=scale), path := tmp_path / f"a.{extension}")
    triangles = gather_vertex_values(g3.load(path))
    assert (compute_area_vectors(triangles) * triangles[:, 0]).sum() / 3 == pytest.approx(-6 if reverse else 6)


def test_box_primitive_is_closed_in_obj(tmp_path):
    g3.save(g3.box(), tmp_path / "a.obj")
    assert len(read_topology(tmp_path / "a.obj")[0]) == 8


def test_moved_copy_of_a_vertex_is_not_welded(tmp_path):
    world = g3.load(CUBES["plain"])
    geometry = world.find(g3.Geometry)
    geometry.positions = geometry.positions + geometry.normals
    g3.save(world, tmp_path / "a.obj")
    np.testing.assert_array_equal(gather_vertex_values(g3.load(tmp_path / "a.obj")), gather_vertex_values(world))


def test_ply_keeps_explicit_split_normals_and_warns(tmp_path):
    world = g3.load(CUBES["normals"].replace(b"vn 1 0 0", b"vn 0.8 0.6 0"))
    with pytest.warns(g3.Grove3DWarning, match="cannot carry shared vertices where normals or colours differ$"):
        g3.save(world, tmp_path / "a.ply")
    actual = gather_vertex_values(g3.load(tmp_path / "a.ply"), "normals")
    np.testing.assert_allclose(actual, gather_vertex_values(world, "normals"), atol=1e-6)


@pytest.mark.parametrize("extension", ["obj", "ply", "stl"])
def test_file_without_materials_converts_without_a_warning_or_colors(tmp_path, extension):
    g3.save(g3.load(CUBES["plain"]), path := tmp_path / f"a.{extension}")
    assert list(tmp_path.iterdir()) == [path] and g3.load(path).find(g3.Geometry).colors is None


def test_stl_warning_names_the_vertex_data_of_the_source(tmp_path):
    world = g3.load(CUBES["texture seams"].replace(b"vn 1 0 0", b"vn 0.8 0.6 0"))
    with pytest.warns(g3.Grove3DWarning, match="cannot carry texture coordinates, vertex normals$"):
        g3.save(world, tmp_path / "a.stl")


@pytest.mark.filterwarnings("ignore:.*not finite become 0")
@pytest.mark.parametrize("text", [False, True])
def test_ply_keeps_types_lists_face_properties_and_other_elements(tmp_path, text):
    g3.save(g3.load(LABELLED_PLY.encode()), tmp_path / "a.ply", text=text)
    g3.save(g3.load(tmp_path / "a.ply"), tmp_path / "b.ply", text=True)
    assert (tmp_path / "b.ply").read_text() == LABELLED_PLY


@pytest.mark.filterwarnings("ignore:.*not finite become 0")
@pytest.mark.parametrize("extension", ["obj", "stl", "glb", "m3g"])
def test_other_formats_name_the_ply_properties(tmp_path, extension):
    _, message = capture_warnings(g3.save, g3.load(LABELLED_PLY.encode()), tmp_path / f"a.{extension}")
    assert all(name in message for name in ("neighbors", "ObjectId, weights", "crease", "camera"))


@pytest.mark.filterwarnings("ignore:.*not finite become 0")
def test_ply_warns_of_properties_that_an_edit_invalidates(tmp_path):
    world = g3.load(LABELLED_PLY.encode())
    faces = world.children[0].submeshes[0]
    faces.triangles = faces.triangles[:1]
    with pytest.warns(g3.Grove3DWarning, match="ObjectId"):
        g3.save(world, tmp_path / "a.ply")


@pytest.mark.parametrize("extension", ["obj", "ply", "glb"])
def test_jpeg_bytes_are_preserved(tmp_path, extension):
    Image.fromarray(PIXELS).save(tmp_path / "brick.jpg")
    world = g3.load(write_house(tmp_path, mtl=MTL.replace(b"brick.png", b"brick.jpg")))
    (tmp_path / "output").mkdir()
    capture_warnings(g3.save, world, tmp_path / "output" / f"a.{extension}")
    jpeg_bytes = (tmp_path / "brick.jpg").read_bytes()
    assert any(jpeg_bytes in path.read_bytes() for path in (tmp_path / "output").iterdir())


@pytest.mark.parametrize("extension", ["obj", "ply", "stl"])
def test_default_options_keep_small_shapes_that_are_far_apart(tmp_path, extension):
    world = g3.World(g3.Shape3D(g3.box()), g3.Shape3D(g3.box(), translation=(4_500_000.123, 0, 0)))
    g3.save(world, path := tmp_path / f"a.{extension}")
    actual = gather_vertex_values(g3.load(path))[12:] - world.children[1].translation
    np.testing.assert_allclose(actual, gather_vertex_values(world.children[0]), atol=1e-8)


@pytest.mark.parametrize("extension", ["obj", "ply"])
def test_copyright_round_trips(tmp_path, extension):
    g3.save(g3.World(g3.Shape3D(g3.box()), copyright="© A\nv 9 9 9"), path := tmp_path / f"a.{extension}")
    g3.save(g3.load(path), path)
    assert g3.load(path).copyright == "© A\nv 9 9 9"


@pytest.mark.parametrize("extension", ["ply", "stl"])
def test_unlit_shading_round_trips_unless_mixed_with_lit_shapes(tmp_path, extension):
    unlit_shape, path = g3.Shape3D(g3.box(), g3.Appearance(color=(1, 0, 0))), tmp_path / f"a.{extension}"
    g3.save(unlit_shape, path)
    assert g3.render(g3.load(path), size=(8, 8)).color[4, 4].tolist() == [255, 0, 0, 255]
    with pytest.warns(g3.Grove3DWarning, match="cannot carry unlit shading$"):
        g3.save(g3.World(unlit_shape, g3.Shape3D(g3.box())), path)


def test_translucent_texture_is_written_as_map_d(tmp_path):
    pixels = np.dstack([PIXELS, PIXELS[..., 0]])
    g3.save(g3.Shape3D(g3.box(), g3.Appearance(texture=pixels)), tmp_path / "a.obj")
    library = (tmp_path / "a.mtl").read_text()
    (tmp_path / "a.mtl").write_text(library.replace("Grove3D", "another program"))
    np.testing.assert_array_equal(g3.load(tmp_path / "a.obj").find(g3.Image2D).pixels, pixels)


def test_obj_keeps_opacity_and_emissive_maps(tmp_path):
    units = [PIXELS, g3.Image2D(PIXELS[..., 1], format="alpha"), g3.TextureUnit(255 - PIXELS, mode="add")]
    appearance = g3.Appearance(material=g3.Material(), textures=units)
    g3.save(g3.Shape3D(g3.box(), appearance), tmp_path / "a.obj")
    loaded_units = g3.load(tmp_path / "a.obj").children[0].appearance.textures
    for actual, expected in zip(loaded_units, appearance.textures, strict=True):
        assert actual.mode == expected.mode
        np.testing.assert_array_equal(actual.texture.image.rgba(), expected.texture.image.rgba())


def test_obj_keeps_a_physical_material(tmp_path):
    maps = dict.fromkeys(("base_color_map", "normal_map", "emissive_map", "metallic_roughness_map"), PIXELS)
    factors = {"base_color": (0.2, 0.3, 0.4, 1), "emissive": (0.5, 0.25, 0, 1), "normal_scale": 2}
    material = g3.PhysicalMaterial(metallic=1, roughness=0.5, **factors, **maps)
    g3.save(g3.Shape3D(g3.box(), g3.Appearance(material=material)), tmp_path / "a.obj")
    loaded = g3.load(tmp_path / "a.obj").find(g3.PhysicalMaterial)
    for name, expected in factors.items():
        assert getattr(loaded, name) == pytest.approx(expected, abs=1e-5)
    for name in ("base_color_map", "normal_map", "emissive_map"):
        np.testing.assert_array_equal(getattr(loaded, name).texture.image.pixels, PIXELS)
    packed_pixels = loaded.metallic_roughness_map.texture.image.pixels
    np.testing.assert_array_equal(packed_pixels[..., 1:], PIXELS[..., 1:] * (0.5, 1))


def test_linear_vertex_colors_are_multiplied_and_encoded(tmp_path):
    material = g3.PhysicalMaterial(base_color=(0.5, 1, 1), unlit=True)
    geometry = g3.Geometry(np.eye(3), [(0, 1, 2)], colors=np.full((3, 3), 0.4))
    g3.save(g3.Shape3D(geometry, g3.Appearance(material=material)), tmp_path / "a.ply")
    actual = g3.load(tmp_path / "a.ply").find(g3.Geometry).colors[0]
    np.testing.assert_allclose(actual, encode_srgb([0.2, 0.4, 0.4]), atol=0.5 / 255)


@pytest.mark.parametrize(("alpha_mode", "expected"), [(None, 255), ("OPAQUE", 255), ("MASK", 0), ("BLEND", 100)])
def test_trimesh_alpha_mode_and_linear_factor(alpha_mode, expected):
    image = Image.new("RGBA", (2, 2), (255, 255, 255, 100))
    material = trimesh.visual.material.PBRMaterial(
        baseColorTexture=image, baseColorFactor=[55, 55, 55, 255], alphaMode=alpha_mode
    )
    visual = trimesh.visual.TextureVisuals(np.zeros((3, 2)), material)
    world = g3.from_trimesh(trimesh.Trimesh([(-9, -9, 0), (9, -9, 0), (0, 9, 0)], [(0, 1, 2)], visual=visual))
    assert list_drawables(world)[0].appearance.material.diffuse[0] == pytest.approx(0.5, abs=0.005)
    camera = g3.Camera.orthographic(height=2, translation=(0, 0, 3))
    assert g3.render(world, camera, size=(8, 8), background=(0, 0, 0, 0)).color[4, 4, 3] == expected
    (exported,) = g3.to_trimesh(world).geometry.values()
    assert (exported.visual.material.alphaMode or "OPAQUE") == (alpha_mode or "OPAQUE")
    assert exported.visual.material.baseColorFactor.tolist() == [55, 55, 55, 255]


def test_closed_mesh_is_watertight_in_trimesh():
    for world in (g3.load(CUBES["plain"]), g3.from_trimesh(trimesh.creation.box())):
        (mesh,) = g3.to_trimesh(world).geometry.values()
        assert len(mesh.vertices) == 8 and mesh.is_watertight


def test_warning_names_lost_names_only_if_the_scene_has_them():
    world = g3.World(g3.Group(g3.Shape3D(g3.box(), name="lid"), name="chest"))
    with pytest.warns(g3.Grove3DWarning, match="cannot carry the hierarchy of named groups, shape names$"):
        g3.save(world, io.BytesIO(), format="ply")


MIXED_POLYGONS = b"v 0 0 0\nv 9 9 9\nv 1 0 0\nv 1 1 0\nv 0 1 0\nv 2 0 0\n%s a\nf 1 3 4 5\n%s b\nf 3 6 4\n"


def test_mixed_polygons_are_kept_in_text_ply_and_named_in_binary(tmp_path):
    world = g3.load(MIXED_POLYGONS % (b"#", b"#"), format="obj")
    g3.save(world, tmp_path / "a.ply", text=True)
    assert (tmp_path / "a.ply").read_text().splitlines()[-2:] == ["4 0 2 3 4", "3 2 5 3"]
    with pytest.warns(g3.Grove3DWarning, match="polygons of mixed sizes"):
        g3.save(world, tmp_path / "a.ply")


@pytest.mark.filterwarnings("ignore:.*(material names|mixed sizes)")
@pytest.mark.parametrize("extension", ["obj", "ply"])
def test_submeshes_keep_unused_vertices_in_file_order(tmp_path, extension):
    world = g3.load(MIXED_POLYGONS % (b"usemtl", b"usemtl"), format="obj")
    g3.save(world, path := tmp_path / f"a.{extension}")
    positions = g3.load(path).find(g3.Geometry).positions  # copies for distinct normal indices follow the file's six
    np.testing.assert_array_equal(positions[:6], world.find(g3.Geometry).positions)


def test_unused_vertices_of_several_objects_are_named(tmp_path):
    with pytest.warns(g3.Grove3DWarning, match="unused vertices"):
        g3.save(g3.load(MIXED_POLYGONS % (b"o", b"o"), format="obj"), tmp_path / "a.obj")
