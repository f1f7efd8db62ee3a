"""The cases of breadth.py. Frames have the default settings: 800x600, antialiased, with colour and depth."""

import itertools
import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import grove3d as g3
from grove3d.rendering.drawlist.draw_list import DrawList


class Task(NamedTuple):
    """The `function` to time, and the equivalent `grove3d` arguments. `scene` is saved as in.glb for that command."""

    function: Callable
    command: str = ""
    scene: g3.Node | None = None


class Case(NamedTuple):
    prepare: Callable[[int], Task]
    size: int
    unit: str
    repeats: bool


CASES = {}
rng = np.random.default_rng(0)


def register_case(name, size, unit, *arguments, repeats=False):
    def register(prepare):
        CASES[name] = Case(partial(prepare, *arguments), size, unit, repeats)
        return prepare

    return register


register_repeated_case = partial(register_case, repeats=True)


def make_lit_world(*nodes, **light_options):
    return g3.World(
        g3.DirectionalLight(direction=(-1, -2, -2), **light_options), g3.AmbientLight(intensity=0.2), *nodes
    )


def make_appearance(*color, **attributes):
    return g3.Appearance(material=g3.Material(diffuse=color or (0.8, 0.6, 0.4)), **attributes)


def make_texture(side=256):
    return g3.Texture2D(rng.integers(0, 256, (side, side, 3), np.uint8))


def make_torus(triangle_count):
    rings = max(round(math.sqrt(triangle_count / 4)), 3)
    return g3.torus(0.7, 0.3, segments=2 * rings, rings=rings).update(texcoords=None)


def make_frame_task(world, update_scene=lambda frame_index: None, size=(800, 600), **camera_options):
    """Return a Task that calls `update_scene`, advances an orbit around the cube [-1, 1]³, and renders a frame."""
    renderer, camera, frame_indices = g3.Renderer(*size), g3.Camera.perspective(40, **camera_options), itertools.count()

    def draw():
        update_scene(frame_index := next(frame_indices))
        camera.translation = 3 * math.sin(frame_index / 100), 1.5, 3 * math.cos(frame_index / 100)
        camera.look_at((0, 0, 0))
        return renderer.render(world, camera)

    camera.update(translation=(0, 1.5, 3)).look_at((0, 0, 0))
    return Task(draw, "render in.glb -o out.png --size {}x{}".format(*size), world.update(active_camera=camera))


# Large scenes. Few of the shapes are in view, so the time is that of updating the scene table and draw list.


def make_shared_factory():
    """Return a constructor of cubes that share one geometry and one appearance."""
    return partial(g3.Shape3D, g3.box(), make_appearance(texture=make_texture()))


def make_default_factory():
    """Return a constructor of cubes that share one geometry and have default appearances."""
    return partial(g3.Shape3D, g3.box())


def make_colored_factory():
    """Return a constructor of cubes that share one geometry and each have their own material."""
    cube = g3.box()
    return lambda **options: g3.Shape3D(cube, make_appearance(*rng.random(3).tolist()), **options)


def make_unique_mesh_factory():
    """Return a constructor of cubes that share one appearance and each have their own geometry."""
    cube, appearance = g3.box(), make_appearance()
    return lambda **options: g3.Shape3D(g3.Geometry(cube.positions * 1.1, cube.triangles), appearance, **options)


def make_shapes(count, make_factory):
    make_shape = make_factory()
    return [make_shape(translation=position) for position in rng.uniform(-100, 100, (count, 3)).tolist()]


def build_large_scene(count, make_factory=make_shared_factory):
    return make_lit_world(*make_shapes(count, make_factory))


@register_case("build-default-looks", 10_000, "shapes", make_default_factory)
@register_case("build-one-look", 10_000, "shapes", make_shared_factory)
def prepare_build(make_factory, count):
    return Task(partial(build_large_scene, count, make_factory))


@register_case("first-frame-own-meshes", 1_000, "shapes", make_unique_mesh_factory)
@register_case("first-frame-own-colors", 2_000, "shapes", make_colored_factory)
@register_case("first-frame-default-looks", 10_000, "shapes", make_default_factory)
@register_case("first-frame-one-look", 10_000, "shapes", make_shared_factory)
def prepare_first_frame(make_factory, count):
    return make_frame_task(build_large_scene(count, make_factory), far=20)


def add_or_remove(world, shape, frame_index):
    (world.add if frame_index % 2 else world.remove)(shape)


def move_shape(world, shape, frame_index):
    shape.translation = 0, frame_index % 7 / 7, 0


def set_diffuse_color(world, shape, frame_index):
    shape.appearance.material.diffuse = 1, frame_index % 7 / 7, 0


def replace_texture(world, shape, frame_index):
    shape.appearance.texture = make_texture()


def move_in_bounded_light(world, shape, frame_index):
    if not frame_index:
        world.add(g3.PointLight(bounds=g3.BoundingSphere((0, 0, 0), 30)))
    move_shape(world, shape, frame_index)


@register_repeated_case("edit-material-own-colors", 2_000, "shapes", make_colored_factory, set_diffuse_color)
@register_repeated_case("edit-add-remove-own-colors", 2_000, "shapes", make_colored_factory, add_or_remove)
@register_repeated_case("edit-move-bounded-light", 10_000, "shapes", make_shared_factory, move_in_bounded_light)
@register_repeated_case("edit-texture", 10_000, "shapes", make_shared_factory, replace_texture)
@register_repeated_case("edit-material", 10_000, "shapes", make_shared_factory, set_diffuse_color)
@register_repeated_case("edit-add-remove", 10_000, "shapes", make_shared_factory, add_or_remove)
@register_repeated_case("edit-move", 10_000, "shapes", make_shared_factory, move_shape)
@register_repeated_case("edit-nothing", 10_000, "shapes", make_shared_factory, lambda *_: None)
def prepare_edit(make_factory, edit, count):
    world, shape = build_large_scene(count, make_factory), g3.Shape3D(g3.box(), make_appearance(texture=make_texture()))
    return Task(make_frame_task(world.add(shape), partial(edit, world, shape), far=20).function)


@register_repeated_case("upkeep-material", 2_000, "shapes", make_colored_factory, set_diffuse_color, -1)
@register_repeated_case("upkeep-add-remove-first", 10_000, "shapes", make_shared_factory, add_or_remove, 0)
@register_repeated_case("upkeep-add-remove-last", 10_000, "shapes", make_shared_factory, add_or_remove, -1)
@register_repeated_case("upkeep-move", 10_000, "shapes", make_shared_factory, move_shape, -1)
def prepare_draw_list_update(make_factory, edit, group_index, count):
    """Time an edit and the draw-list update, without rendering. `group_index` is 0 or -1 in draw order."""
    shape, camera, frame_indices, groups = (
        g3.Shape3D(g3.box(), make_appearance()),
        g3.Camera(),
        itertools.count(),
        (g3.Group(), g3.Group()),
    )
    world = make_lit_world(groups[0], *make_shapes(count, make_factory), groups[1])
    group = groups[group_index].add(shape)
    return Task(
        lambda: (edit(group, shape, next(frame_indices)), DrawList.take_snapshot(world, camera, camera.transform))
    )


# Frames


@register_case("first-frame-mesh", 1_000_000, "triangles")
@register_repeated_case("frame-mesh", 1_000_000, "triangles")
def prepare_large_mesh(triangle_count):
    return make_frame_task(make_lit_world(g3.Shape3D(make_torus(triangle_count))))


def build_small_scene(count=20, **light_options):
    torus = make_torus(2000)
    floor = g3.Shape3D(g3.box((4, 0.1, 4)), make_appearance(texture=make_texture()), translation=(0, -1, 0))
    positions, appearance = rng.uniform(-1, 1, (count, 3)), make_appearance()
    return make_lit_world(
        floor,
        *(g3.Shape3D(torus, appearance, translation=position, scale=count ** (-1 / 3)) for position in positions),
        **light_options,
    )


@register_repeated_case("frame-up-to-4k", 829_440, "pixels")
def prepare_large_frame(pixel_count):
    height = round(math.sqrt(pixel_count * 9 / 16))
    return make_frame_task(build_small_scene(), size=(height * 16 // 9, height))


@register_repeated_case("frame-lights-with-range", 20, "lights", 0.7)
@register_repeated_case("frame-lights", 20, "lights", None)
def prepare_lights(light_range, count):
    lights = (
        g3.PointLight(position=position, intensity=0.05, range=light_range)
        for position in rng.uniform(-2, 2, (count, 3))
    )
    return make_frame_task(build_small_scene().add(*lights))


@register_repeated_case("frame-shadows", 100, "shapes")
def prepare_shadows(count):
    return make_frame_task(build_small_scene(count, shadows=True))


@register_repeated_case("frame-translucent-crossing", 10, "layers", 40)
@register_repeated_case("frame-translucent", 10, "layers", 0)
def prepare_translucency(max_tilt_degrees, count):
    pane, glass = g3.plane((2, 2)), make_appearance(0.3, 0.6, 0.9, 0.1, cull="none")
    panes = [g3.Shape3D(pane, glass, translation=(0, 0, z)) for z in rng.uniform(-0.5, 0.5, count)]
    for shape in panes:
        shape.orientation = make_y_rotation(rng.uniform(-max_tilt_degrees, max_tilt_degrees))
    return make_frame_task(make_lit_world(*panes))


def make_y_rotation(degrees):
    return 0, math.sin(math.radians(degrees) / 2), 0, math.cos(math.radians(degrees) / 2)


@register_repeated_case("frame-skinning", 50_000, "triangles")
def prepare_skinning(triangle_count):
    geometry, bones = make_torus(triangle_count), [g3.Group() for _ in range(32)]
    joint_coordinate = (geometry.positions[:, :1] + 1) * 14
    skin = g3.Skin(joint_coordinate.astype(int) + np.arange(4), np.full((len(joint_coordinate), 4), 0.25))

    def set_pose(frame_index):
        for index, bone in enumerate(bones):
            bone.translation = 0, math.sin((frame_index + index) / 5) / 5, 0

    return make_frame_task(make_lit_world(g3.SkinnedMesh(geometry, skin=skin, joints=bones), *bones), set_pose)


@register_repeated_case("frame-moving-points", 100_000, "points", 1)
@register_repeated_case("frame-moving-soup", 30_000, "triangles", 3)
def prepare_moving_vertices(vertices_per_primitive, count):
    """Time tiny primitives in random order, each with its own velocity."""
    start = rng.uniform(-1, 1, (count, 1, 3)) + rng.normal(0, 0.004, (count, vertices_per_primitive, 3))
    start, drift = start.astype(np.float32), rng.normal(0, 0.003, (count, 1, 3)).astype(np.float32)
    start, drift = start.reshape(-1, 3), drift.repeat(vertices_per_primitive, axis=1).reshape(-1, 3)
    geometry = g3.Geometry(start, np.arange(3 * count).reshape(-1, 3) if vertices_per_primitive == 3 else None)
    return make_frame_task(
        make_lit_world(g3.Shape3D(geometry)), lambda frame_index: geometry.update(positions=start + frame_index * drift)
    )


# Picking


@register_case("pick-first", 100_000, "triangles")
@register_repeated_case("pick-mesh", 100_000, "triangles")
def prepare_mesh_pick(triangle_count):
    world = make_lit_world(g3.Shape3D(make_torus(triangle_count)))
    return Task(lambda: g3.pick(world, g3.PickRay((0.7, 3, 0), (0, -1, rng.random() / 20))))


@register_case("pick-first-scene", 3_000, "shapes", move_shape)
@register_repeated_case("pick-add-remove", 10_000, "shapes", add_or_remove)
@register_repeated_case("pick-moving-scene", 10_000, "shapes", move_shape)
def prepare_scene_pick(edit, count):
    world, shape, frame_indices = build_large_scene(count), g3.Shape3D(g3.box()), itertools.count()
    world.add(shape)
    return Task(lambda: (edit(world, shape, next(frame_indices)), g3.pick(world, g3.PickRay((0, 0.4, -9), (0, 0, 1)))))


@register_repeated_case("pick-rays", 100_000, "rays")
def prepare_rays(count):
    return Task(partial(g3.cast_rays, build_small_scene(), (0, 0, 3), rng.normal((0, 0, -1), 0.2, (count, 3))))


# Files


def write_model(name, triangle_count, **options):
    g3.save(g3.Shape3D(make_torus(triangle_count)), name, **options)
    return name


def prepare_save(extension, options, triangle_count):
    command = f"convert {write_model('in.glb', triangle_count)} out.{extension} {'--text' * bool(options)}"
    return Task(partial(g3.save, g3.Shape3D(make_torus(triangle_count)), f"own.{extension}", **options), command)


def prepare_load(extension, options, triangle_count):
    name = write_model(f"in.{extension}", triangle_count, **options)
    return Task(partial(g3.load, name), f"render {name} -o out.png")


for format_name in ("glb", "m3g", "obj", "ply", "ply-text", "stl", "stl-text"):
    arguments = 30_000, "triangles", format_name[:3], {"text": True} if "text" in format_name else {}
    register_case(f"save-{format_name}", *arguments)(prepare_save)
    register_case(f"load-{format_name}", *arguments)(prepare_load)


@register_case("save-nodes-m3g", 300, "shapes", "m3g")
@register_case("save-nodes-glb", 300, "shapes", "glb")
def prepare_node_save(extension, count):
    scene = g3.Group(*make_shapes(count, make_colored_factory))
    return Task(partial(g3.save, scene, f"own.{extension}"), f"convert in.glb out.{extension}", scene)


@register_case("load-nodes-m3g", 300, "shapes", "m3g")
@register_case("load-nodes-glb", 300, "shapes", "glb")
def prepare_node_load(extension, count):
    prepare_node_save(extension, count).function()
    return Task(partial(g3.load, f"own.{extension}"), f"render own.{extension} -o out.png")


@register_case("svg", 5_000, "triangles")
def prepare_svg(triangle_count):
    name = write_model("in.glb", triangle_count)
    return Task(lambda: g3.render_svg(g3.load(name)).save("own.svg"), f"render {name} -o out.svg")


@register_case("video", 15, "frames")
def prepare_video(count):
    name, seconds = write_model("in.glb", 10_000), count / 30
    function = partial(g3.render_file, name, "own.mp4", turntable=True, duration=seconds)
    return Task(function, f"render {name} -o out.mp4 --turntable --duration {seconds}")


@register_case("batch", 10, "models")
def prepare_batch(count):
    Path("models").mkdir(exist_ok=True)
    for index in range(count):
        write_model(f"models/{index}.glb", 5_000 + 10 * index)
    function = partial(g3.render_batch, "models", "own", size=(256, 256), force=True)
    return Task(function, "render models -o out --size 256")
