import io
import os
import sys
import warnings

import numpy as np
import pytest
import trimesh
from support.mesh_files import MTL, PIXELS, PLY, compute_area_vectors, gather_vertex_values, list_drawables, write_house

import grove3d as g3
from grove3d.formats.common import images

TARGETS = [("obj", {}), ("stl", {}), ("stl", {"text": True}), ("ply", {}), ("ply", {"text": True})]


def save_and_load(scene, path, **options):
    g3.save(scene, path, **options)
    return g3.load(path)


def make_textured_box(**unit):
    material = g3.Material(diffuse=(1, 1, 1))
    return g3.Shape3D(
        g3.box(), g3.Appearance(material=material, texture=g3.TextureUnit(unit.pop("texture", PIXELS), **unit))
    )


@pytest.mark.parametrize(("extension", "options"), TARGETS)
def test_transforms_and_instances_are_baked(tmp_path, extension, options):
    mirrored = g3.Shape3D(g3.box(), scale=(-1, 2, 3), translation=(5, 0, 0)).rotate(30, (1, 1, 0))
    instanced = g3.Shape3D(g3.box(), instances=[(0, 0, 0), (0, 4, 0)])
    world, path = g3.World(g3.Group(mirrored, instanced, scale=2)), tmp_path / f"a.{extension}"
    loaded = save_and_load(world, path, **options)
    np.testing.assert_allclose(g3.world_bounds(loaded).corners, g3.world_bounds(world).corners, atol=1e-5)
    areas = compute_area_vectors(gather_vertex_values(loaded))
    assert (areas * gather_vertex_values(loaded)[:, 0]).sum() / 3 == pytest.approx(64, 1e-5)
    assert trimesh.load_mesh(path).volume == pytest.approx(64, 1e-5)
    if extension != "stl":
        faces = areas / np.linalg.norm(areas, axis=1, keepdims=True)
        np.testing.assert_allclose(gather_vertex_values(loaded, "normals")[:, 0], faces, atol=1e-5)


@pytest.mark.parametrize(("extension", "options"), TARGETS)
def test_empty_and_deep_scenes(tmp_path, extension, options):
    assert g3.census(save_and_load(g3.World(), tmp_path / f"a.{extension}", **options)).shapes == 0
    node = g3.Shape3D(g3.box())
    for _ in range(2000):
        node = g3.Group(node)
    assert g3.census(save_and_load(node, tmp_path / f"a.{extension}", **options)).triangles == 12


@pytest.mark.parametrize(("extension", "options"), [target for target in TARGETS if target != ("stl", {})])
def test_geospatial_coordinates_keep_their_precision(tmp_path, extension, options):
    shape = g3.Shape3D(g3.box(), translation=(4_500_000.123, 5e5, 0))
    loaded = save_and_load(shape, tmp_path / f"a.{extension}", **options)
    np.testing.assert_allclose(gather_vertex_values(loaded) - shape.translation, gather_vertex_values(shape), atol=1e-8)


@pytest.mark.parametrize("extension", ["obj", "ply"])
def test_textures(tmp_path, extension):
    shape = make_textured_box(texture=g3.Texture2D(PIXELS, origin="top_left"), matrix=np.diag([2, 1, 1, 1]))
    loaded = save_and_load(shape, tmp_path / f"my box.{extension}")
    np.testing.assert_array_equal(list_drawables(loaded)[0].appearance.texture.image.pixels, PIXELS)
    np.testing.assert_array_equal(
        gather_vertex_values(loaded, "texcoords"), gather_vertex_values(shape, "texcoords") * (2, -1) + (0, 1)
    )
    np.testing.assert_array_equal(trimesh.load_mesh(tmp_path / f"my box.{extension}").visual.material.image, PIXELS)


def test_generated_texture_coordinates_are_baked(tmp_path):
    loaded = save_and_load(
        make_textured_box(generation=g3.TexCoordGeneration(plane_s=(0, 0, 2, 1))), tmp_path / "a.obj"
    )
    np.testing.assert_array_equal(
        gather_vertex_values(loaded, "texcoords"), gather_vertex_values(loaded)[..., [2, 1]] * (2, 1) + (1, 0)
    )


@pytest.mark.parametrize("extension", ["obj", "ply", "stl"])
def test_face_colors(tmp_path, extension):
    colors = np.random.default_rng(0).integers(0, 2, (12, 3)).astype(float)
    loaded = save_and_load(g3.Shape3D(g3.box().update(face_colors=colors)), tmp_path / f"a.{extension}")
    actual = (
        gather_vertex_values(loaded, "colors")[:, 0]
        if extension == "obj"
        else list_drawables(loaded)[0].geometry.face_colors
    )
    np.testing.assert_array_equal(actual, colors)


@pytest.mark.parametrize("extension", ["obj", "ply"])
def test_point_clouds(tmp_path, extension):
    cloud = g3.Geometry(np.eye(3), colors=np.eye(3), normals=np.eye(3)[::-1])
    loaded = list_drawables(save_and_load(g3.Shape3D(cloud, g3.Appearance()), tmp_path / f"a.{extension}"))[0].geometry
    for name in ("positions", "colors", "normals"):
        np.testing.assert_array_equal(getattr(loaded, name), getattr(cloud, name))


def test_exporter_default_values_round_trip_through_mtl(tmp_path):
    material = g3.Material(diffuse=(0.5, 0.5, 0.5, 0), ambient=(0, 0, 0), specular=(1, 1, 1), shininess=0.5)
    loaded = save_and_load(g3.Shape3D(g3.box(), g3.Appearance(material=material, texture=PIXELS)), tmp_path / "a.obj")
    for name in ("diffuse", "ambient", "specular", "shininess"):
        assert getattr(list_drawables(loaded)[0].appearance.material, name) == getattr(material, name)


def test_obj_round_trip(tmp_path):
    world = g3.load(write_house(tmp_path))
    loaded = save_and_load(world, tmp_path / "again.obj")
    for size in (1, 2, 3):
        np.testing.assert_array_equal(gather_vertex_values(loaded, size=size), gather_vertex_values(world, size=size))
    for original, reloaded in zip(list_drawables(world), list_drawables(loaded), strict=True):
        assert (repr(original.appearance.material), original.appearance.color) == (
            repr(reloaded.appearance.material),
            reloaded.appearance.color,
        )


@pytest.mark.parametrize(("extension", "options"), [("obj", {}), ("stl", {"text": True})])
def test_names_cannot_inject_statements(tmp_path, extension, options):
    shapes = [g3.Shape3D(g3.box(), name="\u5c4b\nv 9 9 9\\") for _ in range(2)]
    loaded = save_and_load(g3.World(*shapes), tmp_path / f"a.{extension}", **options)
    assert [shape.name[:9] for shape in loaded.children] == ["\u5c4b v 9 9 9"] * 2


def test_one_warning_lists_unsupported_features():
    world = g3.World(
        make_textured_box(), g3.PointLight(), g3.Shape3D(g3.box(), g3.Appearance(layer=2)), background=(0, 0, 0)
    )
    file = io.BytesIO()
    with pytest.warns(g3.Grove3DWarning) as records:
        g3.save(world, file, format="stl")
    assert [str(record.message) for record in records] == [
        "<file>: STL cannot carry PointLight, Background, Appearance.layer, textures, unlit shading"
    ]
    assert g3.census(g3.load(file.getvalue())).triangles == 24


def test_a_failed_save_changes_no_file(tmp_path, monkeypatch):
    g3.save(make_textured_box(), tmp_path / "a.obj")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    results = iter([b"first image"])
    monkeypatch.setattr(images, "encode_png", lambda image: next(results))
    with pytest.raises(StopIteration):
        g3.save(g3.World(make_textured_box(), make_textured_box()), tmp_path / "a.obj")
    assert len(before) == 3 and {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_trimesh_round_trip():
    for scene, array in ((g3.load(PLY), "colors"), (make_textured_box(), "texcoords")):
        loaded = g3.from_trimesh(g3.to_trimesh(scene))
        for name in ("positions", "normals", array):
            np.testing.assert_allclose(gather_vertex_values(loaded, name), gather_vertex_values(scene, name), atol=1e-6)
    np.testing.assert_array_equal(list_drawables(loaded)[0].appearance.texture.image.pixels, PIXELS)


def test_trimesh_scenes_clouds_and_paths():
    scene = trimesh.Scene(
        [trimesh.PointCloud(np.eye(3), np.eye(3)), trimesh.load_path([(0, 0, 0), (1, 0, 0), (1, 1, 0)])]
    )
    scene.add_geometry(
        trimesh.creation.box(), geom_name="box", transform=trimesh.transformations.translation_matrix((5, 0, 0))
    )
    world = g3.from_trimesh(scene)
    assert tuple(g3.census(world)) == (3, 3, 2, 12)
    assert np.abs(gather_vertex_values(world.children[2], "normals")).max(axis=2).min() == 1, "the box keeps its edges"
    np.testing.assert_array_equal(g3.to_trimesh(world).bounds, scene.bounds)
    with pytest.raises(g3.InvalidValueError):
        g3.from_trimesh("box")


@pytest.mark.filterwarnings("ignore::grove3d.Grove3DWarning")
@pytest.mark.parametrize("length", [1e25, 1e-25])
@pytest.mark.parametrize("format", ["glb", "m3g"])  # the other readers count such normals as unusable
def test_normals_whose_squares_do_not_fit_float32(tmp_path, format, length):
    normals = np.float32([(0.6, 0, 0.8)] * 3) * np.float32(length)
    g3.save(g3.Geometry(np.eye(3), [(0, 1, 2)], normals=normals), path := tmp_path / f"a.{format}")
    actual = g3.load(path, **{"lossless": False} if format == "glb" else {}).find(g3.Geometry).normals.astype(float)
    np.testing.assert_allclose(actual / np.linalg.norm(actual, axis=1, keepdims=True), [(0.6, 0, 0.8)] * 3, atol=0.01)


@pytest.mark.parametrize("extension", ["obj", "ply", "gltf"])
@pytest.mark.parametrize("name", ["a # b", "-s 1 a", " a", "a.mtl b", "100%", 'a\nv 9 9 9"\\'])
def test_sidecar_files_resolve_for_any_model_name(tmp_path, name, extension):
    if os.name == "nt" and "\n" in name:
        pytest.skip("invalid file name on Windows")
    loaded = save_and_load(make_textured_box(), tmp_path / f"{name}.{extension}")
    np.testing.assert_array_equal(loaded.find(g3.Image2D).pixels, PIXELS)
    assert len(gather_vertex_values(loaded)) == 12


def test_constant_vertex_color_with_texture_round_trips_through_ply(tmp_path):
    shape = make_textured_box()
    shape.geometry.colors = np.full(shape.geometry.positions.shape, 0.2)
    np.testing.assert_allclose(gather_vertex_values(save_and_load(shape, tmp_path / "a.ply"), "colors"), 0.2, rtol=1e-6)


def test_ply_attributes_keep_their_names_or_warn(tmp_path):
    values = {name: np.full((3, 1), index, np.float32) for index, name in enumerate(["Heat", "heat", "r", "u", "v"])}
    with pytest.warns(g3.Grove3DWarning, match="cannot carry Geometry.attributes"):
        loaded = save_and_load(g3.Geometry(np.eye(3), [(0, 1, 2)], attributes=values), tmp_path / "a.ply").find(
            g3.Geometry
        )
    assert {name: array[0, 0] for name, array in loaded.attributes.items()} == {"Heat": 0, "heat": 1, "r": 2}
    assert loaded.texcoords is None


def test_a_texture_too_wide_for_webp_is_saved_as_png(tmp_path):
    pixels = np.resize(PIXELS, (1, 16_384, 3))
    loaded = save_and_load(make_textured_box(texture=pixels), tmp_path / "a.glb", webp=True)
    np.testing.assert_array_equal(loaded.find(g3.Image2D).pixels, pixels)


@pytest.mark.skipif(sys.platform != "linux", reason="requires non-Unicode file names")
def test_texture_with_non_unicode_file_name_exports_to_gltf(tmp_path):
    model = write_house(tmp_path, mtl=MTL.replace(b"brick.png", b"brique\xe9.png"))
    (tmp_path / "brick.png").rename(tmp_path / os.fsdecode(b"brique\xe9.png"))
    with warnings.catch_warnings(action="ignore", category=g3.Grove3DWarning):
        image = save_and_load(g3.load(model), tmp_path / "a.glb").find(g3.Image2D)
    assert (image.name, image.pixels.tolist()) == ("brique?", PIXELS.tolist())


@pytest.mark.parametrize("extension", ["obj", "ply"])
def test_unblended_surface_stays_opaque(tmp_path, extension):
    translucent = np.dstack([PIXELS, np.full(PIXELS.shape[:2], 9, np.uint8)])
    appearances = [
        g3.Appearance(blend="replace", **options) for options in ({"texture": translucent}, {"color": (1, 0, 0, 0.2)})
    ]
    loaded = save_and_load(
        g3.World(*(g3.Shape3D(g3.box(), appearance) for appearance in appearances)), tmp_path / f"a.{extension}"
    )
    np.testing.assert_array_equal(loaded.find(g3.Image2D).pixels, PIXELS)
    assert g3.render(loaded, size=(16, 16), background=(0, 0, 0, 0)).color[8, 8, 3] == 255
    for geometry, _, appearance in list_drawables(loaded):
        assert appearance.color[3] == 1 and (geometry.colors is None or geometry.colors.shape[1] == 3)


@pytest.mark.parametrize("extension", ["obj", "ply", "stl"])
def test_flat_shading_gives_each_face_its_last_vertex_color(tmp_path, extension):
    mesh = g3.Geometry(np.eye(3), [(0, 1, 2)], colors=np.eye(3))
    loaded = save_and_load(
        g3.Shape3D(mesh, g3.Appearance(shading="flat"), scale=(-1, 1, 1)), tmp_path / f"a.{extension}"
    )
    frame = g3.render(loaded, size=(32, 32), antialias=False)
    covered_pixels = frame.color[frame.depth > 0]
    assert len(covered_pixels) and not covered_pixels[:, :2].any() and covered_pixels[:, 2].all()


@pytest.mark.parametrize(
    ("build", "feature"),
    [
        (lambda: g3.Billboard(g3.Shape3D(g3.box())), "Billboard"),
        (lambda: g3.Shape3D(g3.Geometry(np.eye(3)), g3.Appearance(texture=PIXELS)), "textures on lines and points"),
        (
            lambda: make_textured_box(mode="replace").update(instances=g3.Instances([(0, 0, 0)], [(0, 0, 1)])),
            "TextureUnit.mode",
        ),
        (
            lambda: g3.Shape3D(
                g3.Geometry(np.eye(3), [(0, 1, 2)], colors=np.eye(3)),
                g3.Appearance(material=g3.Material(color_target="emissive")),
            ),
            "Material.color_target",
        ),
    ],
)
def test_warning_names_unsupported_rendering_features(tmp_path, build, feature):
    with pytest.warns(g3.Grove3DWarning, match=f"cannot carry {feature}$"):
        g3.save(build(), tmp_path / "a.obj")


def test_links_are_expanded_without_a_warning(tmp_path):
    shared = g3.SharedGroup(g3.Shape3D(g3.box()))
    loaded = save_and_load(g3.World(g3.Link(shared), g3.Link(shared, translation=(3, 0, 0))), tmp_path / "a.stl")
    assert g3.census(loaded).triangles == 24
