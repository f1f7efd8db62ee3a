"""Seeded property tests: edits appear in the next frame, and no accepted input crashes the renderer."""

import copy
import random

import numpy as np
import pytest
from support.images import (
    GREEN,
    assert_colors_close,
    make_noise,
    make_quad,
    make_renderer,
    make_renderer_options,
    render_nodes,
)

import grove3d as g3
from grove3d.rendering.drawlist import sorted_items
from grove3d.rendering.drawlist.draw_list import DrawList
from grove3d.scene.table import subtree_query
from grove3d.scene.table.scene_table import SceneTable

pytestmark = [pytest.mark.all_backends, pytest.mark.bounds_checked]


class RandomSceneEditor:
    """A small scene with random edit operations on its nodes, geometry, appearances and textures."""

    def __init__(self, seed):
        self.choose, self.rng = random.Random(seed).choice, np.random.default_rng(seed)
        self.images = [g3.Image2D(make_noise(4, 4, 3)), g3.Image2D(make_noise(5, 3, 4))]
        self.geometries = [g3.box(), g3.sphere(0.6, segments=16)]
        self.appearances = [
            g3.Appearance(material=g3.Material()),
            g3.Appearance(texture=self.images[0]),
            g3.Appearance(),
        ]
        self.world = g3.World(g3.DirectionalLight(), active_camera=g3.Camera(translation=(0, 0, 6)), background=GREEN)
        self.removed = []
        for _ in range(10):
            self.add_node()

    def list_nodes(self, node_type=g3.Node):
        return [node for node in self.world.walk() if isinstance(node, node_type)]

    def sample_position(self):
        return self.rng.uniform(-1.5, 1.5, 3)

    def sample_color(self):
        return (*self.rng.random(3), self.choose([1, 1, 0.5]))

    def add_node(self):
        factory = self.choose(
            [
                *[lambda: g3.Shape3D(self.choose(self.geometries), self.choose(self.appearances))] * 6,
                *[lambda: g3.Shape3D(self.choose(self.geometries))] * 3,
                lambda: g3.Sprite3D(self.choose(self.images), self.appearances[2], scaled=self.choose([False, True])),
                g3.Group,
                g3.OrderedGroup,
                g3.DecalGroup,
                g3.Billboard,
                lambda: g3.DistanceLOD(distances=[6]),
                lambda: g3.PointLight(bounds=self.choose([None, g3.BoundingSphere()])),
                lambda: g3.Fog(color=self.sample_color(), far=12, bounds=g3.BoundingBox()),
                lambda: g3.ModelClip([(1, 0, 0, 0)], bounds=g3.BoundingSphere()),
                lambda: g3.AlternateAppearance(self.choose(self.appearances), bounds=g3.BoundingSphere(radius=0.5)),
            ]
        )
        self.choose(self.list_nodes(g3.Group)).add(factory().translate(self.sample_position()))

    def move_or_remove_node(self):
        node = self.choose(self.list_nodes()[1:] + self.removed[-3:])
        candidate_parents = [
            group for group in self.list_nodes(g3.Group) if node is not group and node not in group.ancestors()
        ]
        if node.parent is not None and self.rng.random() < 0.3 and len(self.list_nodes()) > len(list(node.walk())) + 4:
            self.removed.append(node)
            node.parent.remove(node)
        else:
            self.choose(candidate_parents).insert(self.choose([0, 1, 9]), node)

    def set_random_attribute(self, owners, **choices):
        name = self.choose(list(choices))
        if owners:
            setattr(self.choose(owners), name, self.choose(choices[name]))

    def edit_node(self):
        self.set_random_attribute(
            self.list_nodes()[1:],
            translation=[self.sample_position()],
            orientation=[self.rng.normal(size=4)],
            scale=[1, (-1, 2, 1)],
            visible=[True, True, False],
            alpha_factor=[1, 1, 0.5],
            scope=[-1, 1, 2],
            user_id=[1, 2],
        )

    def edit_drawable(self):
        submeshes = [g3.Submesh([0, 1, 3], self.appearances[0]), g3.Submesh([5, 6, 19], self.appearances[1])]
        instances = g3.Instances(
            [self.sample_position(), self.sample_position()], [self.sample_color(), self.sample_color()]
        )
        shapes = self.list_nodes(g3.Shape3D)
        self.set_random_attribute(
            shapes,
            geometry=[*self.geometries, None],
            appearance=[*self.appearances, None],
            instances=[None, instances],
            submeshes=[(), submeshes],
            allow_alternate=[False, True],
        )

    def edit_shape_components(self):
        shapes = self.list_nodes(g3.Shape3D)
        self.set_random_attribute(
            [submesh for shape in shapes for submesh in shape.submeshes],
            appearance=[*self.appearances, None],
            triangles=[self.rng.integers(0, 24, 6)],
        )
        self.set_random_attribute(
            [shape.instances for shape in shapes if shape.instances],
            transforms=[[self.sample_position(), self.sample_position()]],
            colors=[None, [self.sample_color()] * 2],
        )
        self.set_random_attribute(self.list_nodes(g3.Sprite3D), image=self.images, crop=[None, (1, -1, -3, 4)])

    def edit_geometry(self):
        geometry = self.choose(self.geometries)
        self.set_random_attribute(
            [geometry],
            positions=[geometry.positions + self.sample_position() / 3, self.rng.permutation(geometry.positions)],
            triangles=[geometry.triangles[:, ::-1], geometry.triangles[1:]],
            normals=[-geometry.normals],
            texcoords=[geometry.texcoords * 2],
        )

    def edit_appearance(self):
        self.set_random_attribute(
            self.appearances,
            color=[self.sample_color()],
            layer=[0, 0, 1],
            depth_write=[None, True],
            depth_sort=[False, True],
        )
        appearances = [
            self.appearances[0],
            *(shape.appearance for shape in self.list_nodes(g3.Shape3D) if shape.appearance),
        ]
        self.set_random_attribute(
            [appearance.material for appearance in appearances if appearance.material],
            diffuse=[self.sample_color()],
            emissive=[self.sample_color()],
        )

    def edit_texture(self):
        image, unit = self.choose(self.images), self.appearances[1].textures[0]
        self.choose(
            [
                lambda: image.write(0, 0, self.rng.random((2, 2, image.pixels.shape[2]))),
                lambda: image.update(pixels=self.rng.random((*self.rng.integers(2, 9, 2), image.pixels.shape[2]))),
                lambda: unit.texture.update(image=image),
                lambda: unit.texture.update(origin=self.choose(list(g3.Origin))),
                lambda: self.world.background.update(image=self.choose([None, image]), color=self.sample_color()),
            ]
        )()

    def edit_influence(self):
        self.set_random_attribute(self.list_nodes(g3.Light), color=[self.sample_color()], intensity=[0.5, 1])
        self.set_random_attribute(self.list_nodes(g3.Fog), far=[8, 20], color=[self.sample_color()])
        self.set_random_attribute(self.list_nodes(g3.ModelClip), planes=[[], [self.rng.normal(size=4)]])
        self.set_random_attribute(self.list_nodes(g3.AlternateAppearance), appearance=self.appearances)
        self.set_random_attribute(
            self.list_nodes(g3.Light | g3.Fog | g3.ModelClip | g3.AlternateAppearance),
            bounds=[None, g3.BoundingSphere(self.sample_position())],
            scopes=[(), [self.choose(self.list_nodes(g3.Group))]],
            bounds_node=[None, self.choose(self.list_nodes())],
        )

    def apply_random_edit(self):
        edits = [getattr(self, name) for name in vars(RandomSceneEditor) if name.startswith("edit_")]
        self.choose([self.add_node, self.move_or_remove_node, self.move_or_remove_node, self.edit_node, *edits])()


def get_snapshot(world):
    return DrawList.take_snapshot(world, world.active_camera, world.active_camera.world_transform)


def get_draw_order(world):
    draw_items = get_snapshot(world).items
    return SceneTable.get_synced(world).get_ranks()["rank"][draw_items["row"]].tolist(), draw_items[
        ["submesh_index", "run_index"]
    ].tolist()


def test_held_snapshot_is_unchanged_by_edits():
    editor = RandomSceneEditor(0)
    for _ in range(40):
        snapshot = get_snapshot(editor.world)
        before = snapshot.items.copy(), [snapshot.batches[index] for index in snapshot.items["batch_index"]]
        editor.apply_random_edit()
        get_snapshot(editor.world)
        assert (snapshot.items == before[0]).all()
        assert [snapshot.batches[index] for index in snapshot.items["batch_index"]] == before[1]


def test_used_batches_survive_table_rebuild():
    world = g3.World(make_quad(GREEN), removed := make_quad(GREEN), active_camera=g3.Camera())
    before, generation = get_snapshot(world), SceneTable.get_synced(world).generation
    get_snapshot(world.add(large_group := g3.Group(*[g3.Node() for _ in range(2000)])))
    after = get_snapshot(world.remove(large_group, removed))
    assert SceneTable.get_synced(world).generation != generation
    assert [after.batches[index] for index in before.items["batch_index"]] == [before.batches[0], None]


@pytest.mark.parametrize("seed", range(6))
def test_edited_scene_renders_same_as_fresh_copy(seed, monkeypatch):
    if seed > 1:  # force the incremental paths that large scenes use
        monkeypatch.setattr(subtree_query, "MIN_INCREMENTAL_ROWS", 0)
        monkeypatch.setattr(subtree_query, "_FULL_UPDATE_RATIO", 1)
        monkeypatch.setattr(sorted_items, "SEARCH_COST_IN_ITEMS", 0)
    if seed % 3 == 0:
        monkeypatch.setattr("grove3d.scene.table.scene_table._REBUILD_THRESHOLD", 1)
    outputs = ("color", "depth", "node_id", "user_id")[: 2 + seed % 3]
    editor, reused_renderer = RandomSceneEditor(seed), make_renderer(antialias=seed % 2)
    for _ in range(60):
        for _ in range(editor.choose([1, 1, 2, 6])):
            editor.apply_random_edit()
        reused_renderer.size = editor.choose([(40, 30), (70, 66)])
        world_copy, _ = copy.deepcopy((editor.world, editor.removed))  # a removed node can still be a bounds_node
        frame = reused_renderer.render(editor.world, outputs=outputs)
        fresh = make_renderer(reused_renderer.size, antialias=seed % 2).render(world_copy, outputs=outputs)
        for name in outputs:
            np.testing.assert_array_equal(frame.arrays[name], fresh.arrays[name])
        assert get_draw_order(editor.world) == get_draw_order(world_copy)


def test_lists_and_all_array_layouts_render_identically():
    sphere = g3.sphere(segments=8)
    expected = render_nodes(
        g3.Shape3D(sphere, g3.Appearance(texture=make_noise(4, 4, 3))),
        camera=(camera := g3.Camera(translation=(0, 0, 3))),
    )
    for convert in (
        np.ndarray.tolist,
        np.asfortranarray,
        lambda array: array.astype(np.int64 if array.dtype.kind == "i" else ">f8"),
        lambda array: array.repeat(2, axis=0)[::2],
    ):
        geometry = g3.Geometry(
            convert(sphere.positions), convert(sphere.triangles), texcoords=convert(sphere.texcoords)
        )
        frame = render_nodes(
            g3.Shape3D(geometry, g3.Appearance(texture=np.asfortranarray(make_noise(4, 4, 3)))), camera=camera
        )
        np.testing.assert_array_equal(frame.color, expected.color)


EXTREMES = np.array([0, 0, 0, 1, 1, 1, 2, 0.5, 1e-45, 1e-30, 1e-10, 1e5, 1e10, 1e19, 1e29])


def make_extreme_scene(rng):
    def sample_extreme(*shape):
        return (
            rng.choice(EXTREMES, shape) * rng.choice([-1, 1], shape) if rng.random() < 0.5 else rng.normal(size=shape)
        )

    def randomize_transform(node):
        return node.update(translation=sample_extreme(3), scale=sample_extreme(3))

    vertex_count = rng.choice([0, 1, 3, 200])
    arrays = {"normals": sample_extreme(vertex_count, 3), "texcoords": sample_extreme(vertex_count, 2)}
    vertices_per_primitive = rng.choice([1, 2, 3, 3])
    indices = {
        ("points", "lines", "triangles")[vertices_per_primitive - 1]: rng.integers(
            0, max(vertex_count, 1), (vertex_count, vertices_per_primitive)
        )
    }
    texture = g3.Texture2D(make_noise(*rng.choice([1, 1, 7], 2), 3))
    appearance = g3.Appearance(material=g3.Material(specular=GREEN), texture=texture, cull="none")
    appearance.update(color=(1, 1, 1, rng.choice([1, 0.5])), polygon_mode=rng.choice(["fill", "fill", "line", "point"]))
    appearance.update(
        point_size=rng.choice([0, 1, 1024]), line_width=rng.choice([0, 1, 1024]), polygon_offset_factor=sample_extreme()
    )
    shape = g3.Shape3D(g3.Geometry(sample_extreme(vertex_count, 3), **arrays, **indices), appearance)
    shape.instances = sample_extreme(rng.choice([0, 3]), 3) if rng.random() < 0.3 else None
    sprite = g3.Sprite3D(texture.image, scaled=rng.random() < 0.7)
    lights = randomize_transform(g3.SpotLight(bounds=g3.BoundingBox())), randomize_transform(g3.DirectionalLight())
    world = g3.World(randomize_transform(g3.Group(randomize_transform(shape))), randomize_transform(sprite), *lights)
    world.add(
        randomize_transform(g3.ModelClip([sample_extreme(4)])), g3.Fog(near=sample_extreme(), far=sample_extreme())
    )
    camera = g3.Camera(
        projection=rng.choice(list(g3.Projection)),
        translation=sample_extreme(3),
        projection_matrix=sample_extreme(4, 4),
    )
    camera.update(fovy=rng.choice([1e-6, 50, 179.999]), height=rng.choice([1e-30, 2, 1e29]))
    if rng.random() < 0.3:
        camera.near, camera.far = np.sort(abs(sample_extreme(2)) + 1e-40)
    return world.update(active_camera=camera, background=g3.Background(image=texture.image))


@pytest.mark.parametrize("seed", range(3))
def test_extreme_numbers_never_crash_or_warn(seed, antialias):
    rng, rendered_count = np.random.default_rng(seed), 0
    for _ in range(150):
        world, size = make_extreme_scene(rng), [(1, 1), (70, 67), (16384, 1)][rng.choice(3, p=(0.2, 0.75, 0.05))]
        try:
            frame = make_renderer(size, antialias=antialias).render(world)
        except g3.InvalidValueError as error:
            assert "projection" in str(error)
        else:
            assert not np.isnan(frame.depth).any()
            rendered_count += 1
    assert rendered_count > 100


@pytest.mark.parametrize("seed", range(2))
def test_extreme_scenes_can_be_framed_and_explained(seed):
    rng = np.random.default_rng(seed)
    for _ in range(100):
        world = make_extreme_scene(rng).update(active_camera=None)
        try:
            assert g3.render(world, **make_renderer_options(size=(20, 20))).explain()
        except g3.InvalidValueError as error:
            assert "below 1e+30" in str(error)


def test_overflowing_shape_does_not_affect_others(antialias):
    huge = g3.Shape3D(g3.box(), g3.Appearance())
    for _ in range(15):
        huge = g3.Group(huge, scale=1e29)
    flat = g3.Shape3D(g3.box(), g3.Appearance(), scale=0)
    assert_colors_close(render_nodes(huge, flat, make_quad(GREEN), antialias=antialias).color, GREEN, 0)


def test_ten_thousand_nested_groups():
    node = make_quad(GREEN)
    for _ in range(10_000):
        node = g3.Group(node)
    assert_colors_close(render_nodes(node).color, GREEN, 0)


@pytest.mark.parametrize("material", [g3.Material, g3.PhysicalMaterial])
def test_equal_appearances_are_deduplicated_until_edited(material):
    square, shared = g3.plane(), g3.Appearance(material=material())
    shapes = [
        g3.Shape3D(square, g3.Appearance(material=material(), name=str(x)), translation=(x, 0, 0)) for x in range(6)
    ]
    shapes += [g3.Shape3D(square, shared, translation=(x, 0, 0)) for x in (6, 7)]
    camera = g3.Camera.orthographic(1, translation=(3.5, 0, 1))
    world = g3.World(*shapes, g3.AmbientLight(intensity=0.1), active_camera=camera)
    reused_renderer = make_renderer((8, 1))
    before = reused_renderer.render(world).color[0]
    assert len(set(get_snapshot(world).items["batch_index"])) == 3

    edited = set()
    for index in (1, 0, 4, 6):
        shapes[index].appearance.material.emissive = 1, 0, 0
        edited |= {6, 7} if index == 6 else {index}
        assert set(np.flatnonzero((reused_renderer.render(world).color[0] != before).any(axis=1))) == edited
    shapes[2].appearance.cull = "front"
    assert np.flatnonzero(reused_renderer.render(world).depth[0] == 0).tolist() == [2]
