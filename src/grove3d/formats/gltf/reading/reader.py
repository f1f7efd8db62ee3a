"""Entry point of glTF import: reads the scenes, from GROVE3D_scene if present and otherwise from standard glTF."""

import numpy as np

from grove3d.core.errors import FormatError, InvalidValueError, LimitError, MissingExtraError
from grove3d.formats.common.input_file import InputFile
from grove3d.formats.gltf import schema
from grove3d.formats.gltf.reading.animations import import_animations
from grove3d.formats.gltf.reading.file import GltfFile
from grove3d.formats.gltf.reading.nodes import GltfNodeReader
from grove3d.scene.exposure import expose
from grove3d.scene.world import World

_SILENT_EXTENSIONS = (*schema.SUPPORTED_EXTENSIONS, "KHR_xmp")
"""The extensions that cause no warning on load. The archived KHR_xmp is only metadata, which `save` reports as lost."""


def read(input_file: InputFile, *, gltf_scene: int | str | None = None, lossless: bool = True) -> World:
    """Read the default scene, with the rest in `other_scenes`, or only the one whose index or name is `gltf_scene`.

    If `lossless` is false, GROVE3D_scene is ignored and the file is read as other programs read it.
    """
    with np.errstate(all="ignore"):  # the scene classes reject non-finite values
        file = GltfFile(input_file)
        document = file.document
        scene_index = (document.scene or 0) if gltf_scene is None else _find_scene_index(file, gltf_scene)
        if lossless and (extensions := document.extensions) and len(extensions.lossless):
            from grove3d.formats.gltf.lossless.loading import load_lossless_scene

            world = load_lossless_scene(file, extensions.lossless, None if gltf_scene is None else scene_index)
            if world is not None:
                file.metadata.apply_asset(world)
                return world
        if unknown := [name for name in document.extensions_used if name not in _SILENT_EXTENSIONS]:
            input_file.warn(f"the file uses {', '.join(unknown)}, which Grove3D does not support and ignores")
        return _read_all_scenes(file, scene_index) if gltf_scene is None else _read_scenes(file, [scene_index])


def _find_scene_index(file: GltfFile, key: int | str) -> int:
    """Return the index of the scene with the name or index `key`. Digits that name no scene are an index."""
    names = [scene.name for scene in file.document.scenes]
    if key in names:
        return names.index(str(key))
    if str(key) in map(str, range(len(names) or 1)):
        return int(key)
    choices = ", ".join(f"{index} {name!r}" for index, name in enumerate(names or [""]))
    raise file.input_file.make_error(None, f"there is no scene {key!r}; the file has {choices}")


def _read_all_scenes(file: GltfFile, default_index: int) -> World:
    """Read every scene. An error in another scene than `default_index` is only a warning."""
    other_indices = [index for index in range(len(file.document.scenes)) if index != default_index]
    try:
        return _read_scenes(file, [default_index, *other_indices], is_whole_file=True)
    except (FormatError, InvalidValueError, LimitError, MissingExtraError) as error:
        if not other_indices:
            raise
        file.input_file.warn_skipped("the other scenes are", error)
    file = GltfFile(file.input_file)  # discard the failed attempt's caches and its count of implied bytes
    file.metadata.dropped_features["other scenes"] = None
    return _read_scenes(file, [default_index])


def _read_scenes(file: GltfFile, scene_indices: list[int], is_whole_file: bool = False) -> World:
    """Return the scene `scene_indices[0]`, with the rest as its `other_scenes`. They share meshes and materials."""
    document, node_reader, worlds = file.document, GltfNodeReader(file), []
    for scene_index in scene_indices:
        scene = (
            schema.get_item(document.scenes, scene_index, "scene")
            if document.scenes
            else schema.Scene(node_reader.roots)
        )
        is_reordered = len(scene_indices) > 1 and scene_index == scene_indices[0] != 0
        attributes = file.metadata.read_node_attributes("scene", scene, index=scene_index if is_reordered else None)
        if variant_names := node_reader.mesh_reader.material_reader.variant_names:
            attributes["variant_names"] = variant_names
        if schema.VISIBILITY in document.extensions_used:  # so that saving writes the extension too
            is_required = schema.VISIBILITY in document.extensions_required
            metadata = file.metadata.read(schema.VISIBILITY, schema.Property(), required=is_required)
            attributes["gltf_metadata"] = attributes.get("gltf_metadata", {}) | metadata
        worlds.append(World(*node_reader.build(scene.nodes), **attributes))
    import_animations(file, node_reader)
    if document.extensions and document.extensions.lights:
        for world in worlds:
            expose(world)
    world, *other_worlds = worlds
    if other_worlds:
        world.other_scenes = other_worlds
    file.metadata.apply_asset(world)
    if is_whole_file:
        file.metadata.record_unread_objects()
    file.metadata.apply_dropped_features(world)
    return world
