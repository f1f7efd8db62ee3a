"""Memory allocated by a frame or a pick after a small edit does not grow with the size of the scene."""

import tracemalloc

import numpy as np
import pytest

import grove3d as g3
from grove3d.core import table_rows

SHAPE_COUNT = 30_000
MAX_BYTES = 2 * SHAPE_COUNT
"""Any numeric array with one entry per shape exceeds this."""
CUBE = g3.box()


class LargeScene:
    """SHAPE_COUNT shapes, 2,000 of them in separate batches, and one more shape in front of the camera."""

    def __init__(self):
        rng, shared_appearance = np.random.default_rng(0), g3.Appearance(material=g3.Material())
        appearances = [g3.Appearance(color=color) for color in rng.random((2000, 3))] + [shared_appearance] * (
            SHAPE_COUNT - 2000
        )
        translations = rng.uniform(-100, 100, (SHAPE_COUNT, 3)).tolist()
        self.filler_shapes = [
            g3.Shape3D(CUBE, appearance, translation=translation)
            for appearance, translation in zip(appearances, translations, strict=True)
        ]
        self.image = g3.Image2D(np.zeros((4, 4, 3)))
        self.shape = g3.Shape3D(CUBE, g3.Appearance(material=g3.Material(), texture=self.image))
        self.light, self.visible_group = g3.DirectionalLight(direction=(1, -2, -1)), g3.Group(self.shape)
        camera = g3.Camera(translation=(0, 0, 4), far=8)
        self.world = g3.World(self.visible_group, g3.Group(*self.filler_shapes), self.light, active_camera=camera)
        self.renderer = g3.Renderer(16, 16, threads=1)

    def render_frame(self):
        self.renderer.render(self.world)

    def pick_shape(self):
        g3.pick(self.world, g3.PickRay((0, 0, 4), (0, 0, -1)))

    def cast_ray(self):
        self.hits = g3.cast_rays(self.world, (0, 0, 4), (0, 0, -1))


@pytest.fixture(scope="module")
def shared_scene():
    return LargeScene()


@pytest.fixture
def large_scene(shared_scene, monkeypatch):
    monkeypatch.setattr(table_rows, "CHUNK_SIZE", 1000)
    yield shared_scene
    shared_scene.visible_group.remove(*shared_scene.visible_group.children).add(shared_scene.shape)


def measure_peak_bytes(edit, operation):
    """Return the median peak allocation of `edit(step)` plus `operation()`. The median ignores amortised growth."""
    peaks = []
    for step in range(7):
        if step > 1:
            tracemalloc.start()
        edit(step)
        operation()
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    return np.median(peaks[2:])


def make_move_edit(large_scene):
    return lambda step: large_scene.shape.translate((0.01, 0, 0))


def make_add_remove_edit(large_scene, node=None, parent=None):
    node = node or g3.Shape3D(g3.box())
    return lambda step: node.detach() if node.parent else (parent or large_scene.visible_group).add(node)


def with_sibling(make_node):
    return lambda large_scene: large_scene.visible_group.add(make_node()) and make_move_edit(large_scene)


def make_move_edit_after_bulk_move(large_scene):
    for _ in range(2):
        for node in large_scene.filler_shapes:
            node.translation = node.translation
        large_scene.render_frame()
    return lambda step: large_scene.filler_shapes[-1].translate((0.01, 0, 0))


def make_instance_edit(large_scene):
    large_scene.visible_group.add(shape := g3.Shape3D(CUBE, instances=np.zeros((3, 3))))
    return lambda step: shape.instances.update(transforms=np.eye(3) * step)


def make_skin_edit(large_scene):
    skin, bone = g3.Skin(np.zeros((24, 1), int), np.ones((24, 1))), g3.Group()
    large_scene.visible_group.add(g3.SkinnedMesh(CUBE, skin=skin, joints=[bone]), bone)
    return lambda step: bone.translate((0.01, 0, 0))


def make_switch_edit(large_scene):
    large_scene.visible_group.add(switch := g3.Switch(g3.Shape3D(CUBE), g3.Shape3D(CUBE)))
    return lambda step: switch.update(which=step % 2)


def make_decal_edit(large_scene):
    large_scene.visible_group.add(group := g3.DecalGroup(g3.Shape3D(CUBE)))
    return make_add_remove_edit(large_scene, parent=group)


SHAPE_EDITS = {
    "nothing": lambda large_scene: id,
    "move": make_move_edit,
    "move after bulk move": make_move_edit_after_bulk_move,
    "add and remove": make_add_remove_edit,
    "geometry": lambda large_scene: lambda step: large_scene.shape.update(geometry=g3.box(1 + step / 9)),
    "instances": make_instance_edit,
    "skin": make_skin_edit,
    "switch": make_switch_edit,
}
SHADING_EDITS = {
    "material": lambda large_scene: lambda step: large_scene.shape.appearance.material.update(diffuse=(1, step / 9, 0)),
    "texture": lambda large_scene: lambda step: large_scene.image.write(0, 0, np.full((1, 1, 3), step / 9)),
    "fade": lambda large_scene: lambda step: large_scene.shape.update(alpha_factor=1 - step % 2 / 2),
    "blend": lambda large_scene: lambda step: large_scene.shape.appearance.update(color=(1, 1, 1, 1 - step % 2 / 2)),
    "light": lambda large_scene: lambda step: large_scene.light.update(intensity=step / 9),
    "add and remove light": lambda large_scene: make_add_remove_edit(large_scene, g3.PointLight()),
    "decals": make_decal_edit,
    "billboards": lambda large_scene: make_add_remove_edit(
        large_scene.visible_group.add(g3.Billboard()) and large_scene, g3.Billboard()
    ),
    "sprite": with_sibling(lambda: g3.Sprite3D(np.ones((2, 2, 3)))),
    "bounded light": with_sibling(lambda: g3.PointLight(bounds=g3.BoundingSphere(radius=30))),
    "billboard in bounded light": with_sibling(
        lambda: g3.Group(g3.Billboard(), g3.PointLight(bounds=g3.BoundingBox()))
    ),
    "scoped light": lambda large_scene: (
        large_scene.visible_group.add(g3.PointLight(scopes=[large_scene.visible_group]))
        and make_add_remove_edit(large_scene)
    ),
    "shadows": with_sibling(lambda: g3.DirectionalLight(shadows=True, shadow_map_size=32)),
}


@pytest.mark.parametrize("name", SHAPE_EDITS | SHADING_EDITS)
def test_frame_allocation_is_bounded(large_scene, name):
    assert measure_peak_bytes((SHAPE_EDITS | SHADING_EDITS)[name](large_scene), large_scene.render_frame) < MAX_BYTES


@pytest.mark.parametrize("name", SHAPE_EDITS)
def test_pick_allocation_is_bounded(large_scene, name):
    assert measure_peak_bytes(SHAPE_EDITS[name](large_scene), large_scene.pick_shape) < MAX_BYTES


def test_aov_frame_allocation_is_bounded(large_scene):
    assert (
        measure_peak_bytes(
            make_move_edit(large_scene),
            lambda: large_scene.renderer.render(large_scene.world, outputs=("node_id", "normal")),
        )
        < MAX_BYTES
    )


def test_ray_cast_allocation_is_bounded_while_hits_are_retained(large_scene):
    assert measure_peak_bytes(make_move_edit(large_scene), large_scene.cast_ray) < MAX_BYTES
