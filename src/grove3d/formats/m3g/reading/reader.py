"""The M3G reader's entry point: merges a file's root objects into one World."""

import math

import numpy as np

from grove3d.appearance.appearance import Appearance
from grove3d.appearance.image import Image2D
from grove3d.core.errors import InvalidValueError
from grove3d.formats.common.input_file import InputFile
from grove3d.formats.m3g import schema, user_parameters
from grove3d.formats.m3g.fields import M3GRecord
from grove3d.formats.m3g.reading import appearances
from grove3d.formats.m3g.reading.builder import M3GSceneBuilder
from grove3d.formats.m3g.reading.files import M3GFileSet
from grove3d.formats.m3g.reading.nodes import build_nodes
from grove3d.scene.camera import Camera
from grove3d.scene.node import Group, Node
from grove3d.scene.shape import Shape3D
from grove3d.scene.sprite import Sprite3D
from grove3d.scene.world import World

_SPRITE_SPACING = 1.1
"""The distance between the centres of adjacent image sprites. Each sprite fits a unit square."""


def _has_drawables(root: Node) -> bool:
    return any(isinstance(node, Shape3D | Sprite3D) for node in root.walk())


def _build_image_sprites(builder: M3GSceneBuilder, roots: list[M3GRecord]) -> list[Sprite3D]:
    """Return a grid of sprites for the images of non-node `roots`, each with its texture's or image's user id."""
    owners: list[schema.Texture2D | schema.Image2D] = []
    for root in roots:
        candidates = root.textures if isinstance(root, schema.Appearance) else [root]
        owners += [candidate for candidate in candidates if isinstance(candidate, schema.Texture2D | schema.Image2D)]
    sprites: list[Sprite3D] = []
    column_count = math.ceil(math.sqrt(len(owners)))
    for owner in dict.fromkeys(owners):
        image: Image2D | None = builder.build_cached(appearances.build_image, getattr(owner, "image", owner))
        if image is not None:
            (row, column), max_side = divmod(len(sprites), column_count), max(image.size)
            translation = (column * _SPRITE_SPACING, -row * _SPRITE_SPACING, 0)
            scale = (image.width / max_side, image.height / max_side, 1)
            identity = builder.get_identity_attributes(owner)
            sprites.append(
                Sprite3D(image, Appearance(depth_sort=False), translation=translation, scale=scale, **identity)
            )
    return sprites


def _create_sprite_camera(sprites: list[Sprite3D]) -> Camera:
    """Return an orthographic camera that frames `sprites`."""
    positions = np.array([sprite.translation for sprite in sprites])
    width, height, _ = np.ptp(positions, axis=0) + _SPRITE_SPACING
    center = (positions.min(axis=0) + positions.max(axis=0)) / 2
    return Camera.orthographic(height, aspect=width / height, translation=(center[0], center[1], 1))


def _enable_alignment(builder: M3GSceneBuilder, world: World) -> None:
    """Align `world` and set `auto_align`.

    Phone applications align every frame, and files rely on that to aim the camera.
    """
    record = next((record for record, node in builder.nodes.items() if node is world), None)
    if isinstance(record, schema.World) and user_parameters.is_literal(record):
        return
    if any(node.z_target != "none" or node.y_target != "none" for node in world.walk()):
        try:
            world.align(world.active_camera).update(auto_align=True)
        except InvalidValueError:
            builder.file_set.input_file.warn(
                "a node is aligned to its descendant or to a node outside the world; alignment is disabled"
            )


def read(input_file: InputFile) -> World:
    """Return the file's first World with the other roots added.

    They are visible only if it has no shapes or sprites itself.
    """
    builder = M3GSceneBuilder(M3GFileSet(input_file))
    build_nodes(builder)
    roots = builder.file_set.roots
    nodes: list[Node] = [builder.nodes[root] for root in roots if isinstance(root, schema.Node)]
    world = next((node for node in nodes if isinstance(node, World)), None) or World()
    other_roots = [node for node in nodes if node is not world]
    if other_roots:
        world.add(*([Group(*other_roots, visible=False)] if _has_drawables(world) else other_roots))
    if sprites := _build_image_sprites(builder, roots):
        if not (has_drawables := _has_drawables(world)) and world.active_camera is None:
            other_roots.append(_create_sprite_camera(sprites))
            world.add(other_roots[-1])
        world.add(Group(*sprites, visible=not has_drawables))

    if (camera := world.active_camera) is None:
        world.active_camera = next((node for node in other_roots if isinstance(node, Camera)), None)
    elif (camera_root := [camera, *camera.ancestors()][-1]) is not world:
        world.add(camera_root)
    if world.background is None:
        root_background = next((root for root in roots if isinstance(root, schema.Background)), None)
        world.background = builder.build_optional(appearances.build_background, root_background)
    if notices := builder.file_set.copyright_notices:
        world.copyright = "\n".join(dict.fromkeys(notices))
    world.active_clip = next(iter(builder.default_clips), None)
    _enable_alignment(builder, world)
    return world
