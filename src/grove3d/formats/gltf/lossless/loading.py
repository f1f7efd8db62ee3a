"""Deserialises a scene from GROVE3D_scene, validating each attribute value and the node hierarchy."""

import base64
import math
from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np

from grove3d.appearance.image import Image2D
from grove3d.core import limits, object_graph
from grove3d.core.attribute_types import NDArray
from grove3d.core.capabilities import suspend_read_checks
from grove3d.core.errors import FormatError, InvalidValueError, LimitError
from grove3d.core.objects import SceneObject
from grove3d.formats.common.export_warnings import is_same_value
from grove3d.formats.common.images import set_encoded_image
from grove3d.formats.common.path_resolver import UnresolvedReferenceError
from grove3d.formats.gltf import schema
from grove3d.formats.gltf.lossless import extension_schema
from grove3d.formats.gltf.lossless.class_registry import BOUNDS_CLASSES, OBJECT_CLASSES, validate_object
from grove3d.formats.gltf.reading.file import GltfFile
from grove3d.formats.gltf.schema import get_item
from grove3d.scene.node import Group, Node
from grove3d.scene.shared_group import Link, SharedGroup, count_paths
from grove3d.scene.world import World

_FALLBACK_HINT = "lossless=False reads the rest of the file"
_CONTAINERS: dict[str, Callable[[Any], Any]] = {"list": list, "set": set, "dict": dict}


@suspend_read_checks()
def load_lossless_scene(file: GltfFile, raw: msgspec.Raw, scene_index: int | None = None) -> World | None:
    """Return the scene stored in the extension `raw`, or warn and return None if the baked glTF was edited.

    If `scene_index` is not None, return only that scene of the baked document.
    """
    json_path = f"$.extensions.{schema.LOSSLESS}"
    version, supported = (
        file.decode_json(raw, extension_schema.VersionHeader, json_path).version,
        extension_schema.VERSION,
    )
    if version != supported:
        message = f"version {version} is unsupported; this release of Grove3D reads version {supported}"
        raise file.input_file.make_error(schema.LOSSLESS, f"{message}. {_FALLBACK_HINT}")
    extension = file.decode_json(raw, extension_schema.SceneExtension, json_path)
    if extension.checksum != _compute_file_checksum(file):
        file.input_file.warn(f"the file has changed since Grove3D saved it, so {schema.LOSSLESS} is ignored")
        return None
    limits.check("the number of objects", len(extension.objects), limits.FILE_NODES)
    file.prefetch_images(range(len(file.document.images)))
    world = _wrap_in_world(_SceneDecoder(file, extension).build())
    if scene_index is None or not world.other_scenes:
        return world
    scenes = list(world.other_scenes)
    scenes.insert(file.document.scene or 0, world)
    return _wrap_in_world(get_item(scenes, scene_index, "scene")).update(other_scenes=())


def _wrap_in_world(root: Node) -> World:
    return root if isinstance(root, World) else World(Link(root) if isinstance(root, SharedGroup) else root)


def _compute_file_checksum(file: GltfFile) -> int | None:
    document = file.document
    blocks: list[bytes | memoryview] = [
        file.load_buffer(buffer_index)[: buffer.byte_length] for buffer_index, buffer in enumerate(document.buffers)
    ]
    try:
        blocks += [file.read_image_bytes(image_index) for image_index, image in enumerate(document.images) if image.uri]
        return extension_schema.compute_checksum(file.text, blocks)
    except (UnresolvedReferenceError, RecursionError):
        return None


class _SceneDecoder:
    def __init__(self, file: GltfFile, extension: extension_schema.SceneExtension) -> None:
        self.file, self.extension = file, extension
        self._default_overrides: dict[str, dict[str, Any]] = {}
        self._image_index_by_array: dict[int, int] = {}

    def _locate_errors(self, index: int) -> Any:
        return self.file.input_file.locate_errors(f"object {index} of {schema.LOSSLESS}")

    def build(self) -> Node:
        entries = []
        for index, (name, values) in enumerate(self.extension.objects):
            with self._locate_errors(index):
                entries.append(self._decode_object(name, values))
        instances = [object.__new__(entry.object_type) for entry in entries]
        for instance in instances:
            instance._restore_state({})  # validators may inspect an object before its values are set
        index_by_object = {instance: index for index, instance in enumerate(instances)}

        def validate_state(scene_object: Any, state: dict[str, Any]) -> dict[str, Any]:
            with self._locate_errors(index_by_object[scene_object]):
                return _validate_state(scene_object, state)

        objects = object_graph.rebuild_graph(entries, instances, validate_state)
        if not objects or not isinstance(objects[0], Node):
            raise self.file.input_file.make_error(schema.LOSSLESS, "objects[0] must be a Node")
        with self.file.input_file.locate_errors(schema.LOSSLESS):
            _check_tree([candidate for candidate in objects if isinstance(candidate, Node)])
        for index, scene_object in enumerate(objects):
            with self._locate_errors(index):
                validate_object(scene_object)
            if isinstance(scene_object, Image2D):
                self._restore_encoding(scene_object, entries[index].values.get("pixels"))
        return objects[0]

    def _restore_encoding(self, image: Image2D, pixels: Any) -> None:
        """Attach to `image` the file bytes that `pixels` were decoded from, so that saving does not recompress it."""
        if (image_index := self._image_index_by_array.get(id(pixels))) is not None:
            set_encoded_image(image, self.file.read_image_bytes(image_index))

    def _decode_object(self, class_name: str, values: dict[str, Any]) -> object_graph.ObjectEntry:
        if class_name not in OBJECT_CLASSES:
            raise InvalidValueError(f"this release of Grove3D has no class {class_name[:80]!r}; {_FALLBACK_HINT}")
        object_class = OBJECT_CLASSES[class_name]
        try:
            if class_name not in self._default_overrides:
                saved_defaults = self.extension.defaults.get(class_name, {})
                self._default_overrides[class_name] = self._find_default_overrides(object_class, saved_defaults)
            decoded = {name: self._decode_value(value) for name, value in values.items()}
            return object_graph.ObjectEntry(object_class, self._default_overrides[class_name] | decoded)
        except (FormatError, LimitError):
            raise
        except (TypeError, ValueError, OverflowError) as error:
            raise InvalidValueError(f"a value is malformed: {error}; {_FALLBACK_HINT}") from None

    def _find_default_overrides(
        self, object_class: type[SceneObject], saved_defaults: dict[str, Any]
    ) -> dict[str, Any]:
        """Return the `saved_defaults` that differ from this release's.

        Defaults of attributes that this release lacks are skipped: no object in the file set them.
        """
        values = {
            name: self._decode_value(value)
            for name, value in saved_defaults.items()
            if name in object_class._attributes
        }
        return {
            name: value
            for name, value in values.items()
            if not is_same_value(value, object_class._attributes[name].default)
        }

    def _decode_value(self, value: Any, depth: int = 0) -> Any:
        if depth > 2 * extension_schema.MAX_NESTING_DEPTH:
            raise ValueError(f"the nesting depth exceeds {2 * extension_schema.MAX_NESTING_DEPTH}")
        if type(value) is list:
            return tuple(
                [element if type(element) is float else self._decode_value(element, depth + 1) for element in value]
            )
        if type(value) is not dict:
            return value
        ((tag, payload),) = value.items()
        if tag == "object" and type(payload) is int:
            get_item(self.extension.objects, payload, "object")
            return object_graph.EntryReference(payload)
        if tag == "array":
            return self._decode_array(msgspec.convert(payload, extension_schema.ArrayDescriptor), depth)
        if tag in ("int", "float", "bytes") and type(payload) is str:
            return base64.b64decode(payload) if tag == "bytes" else int(payload) if tag == "int" else float(payload)
        if tag in _CONTAINERS:
            return _CONTAINERS[tag](self._decode_value(payload, depth + 1))
        if tag in BOUNDS_CLASSES:
            return BOUNDS_CLASSES[tag](*self._decode_value(payload, depth + 1))
        raise ValueError(f"unknown value tag {tag[:80]!r}")

    def _decode_array(self, descriptor: extension_schema.ArrayDescriptor, depth: int) -> NDArray:
        stored_type = descriptor.stored or descriptor.type
        if not {descriptor.type, stored_type}.issubset(extension_schema.ARRAY_TYPES):
            received = f"type={descriptor.type!r:.20}, stored={descriptor.stored!r:.20}"
            raise ValueError(f"array types must be in {extension_schema.ARRAY_TYPES}, got {received}")
        if descriptor.image is not None:
            decoded = self.file.decode_image(descriptor.image).pixels
            pixels = _restore_channels(decoded, descriptor.shape)
            if pixels.shape[:2] == decoded.shape[:2] and pixels.size == decoded.size:
                self._image_index_by_array[id(pixels)] = descriptor.image
            return pixels
        if descriptor.view is None:
            values = self._decode_value(descriptor.values or [], depth + 1)
            return np.array(values, descriptor.type).reshape(descriptor.shape)
        stored = np.frombuffer(self.file.get_buffer_view(descriptor.view), f"<{stored_type}").reshape(descriptor.shape)
        self.file.add_implied_bytes(stored.size * np.dtype(descriptor.type).itemsize)
        return stored.astype(descriptor.type, copy=False)


def _restore_channels(pixels: NDArray, shape: list[int]) -> NDArray:
    """Reshape decoded `pixels` to `shape`. WebP decodes to 3 or 4 channels, whatever the original count."""
    channels, channel_count = np.atleast_3d(pixels), math.prod(shape[2:3])
    if channels.shape[2] != channel_count and 1 <= channel_count <= 4 and channels.shape[2] >= 3:
        rgba = np.pad(channels, ((0, 0), (0, 0), (0, 4 - channels.shape[2])), constant_values=255)
        channels = rgba[..., ([0], [0, 3], [0, 1, 2], [0, 1, 2, 3])[channel_count - 1]]
    return channels.reshape(shape)


def _validate_state(scene_object: SceneObject, state: dict[str, Any]) -> dict[str, Any]:
    """Return `state` with each value validated by its attribute. Reject unknown or missing attributes."""
    object_class, validated = type(scene_object), {}
    for name, value in state.items():
        if name in object_class._attributes:
            try:
                validated[name] = object_class._attributes[name].convert_checked(scene_object, value)
            except AttributeError:  # the attribute tried to coerce an object whose values are not set yet
                raise InvalidValueError(f"{object_class.__name__}.{name} cannot hold {value!r}") from None
        elif name != "children" or not isinstance(scene_object, Group):
            raise InvalidValueError(
                f"in this release of Grove3D, {object_class.__name__} has no {name[:80]!r}; {_FALLBACK_HINT}"
            )
        elif type(value) is tuple and all(isinstance(child, Node) for child in value):
            validated[name] = value
        else:
            raise InvalidValueError(f"{object_class.__name__}.children must be a list of nodes")
    if missing := [name for name in object_class._required_names if name not in state]:
        raise InvalidValueError(f"{object_class.__name__} requires {', '.join(missing)}")
    return validated


def _check_tree(nodes: list[Node]) -> None:
    """Check that `nodes` form a valid hierarchy, using Kahn's topological sort to detect cycles.

    Each node has at most one parent, the root and SharedGroups have none, and no cycle passes through a Link.
    """
    in_degrees = dict.fromkeys(nodes, 0)
    for node in nodes:
        for child in node._get_child_nodes():
            in_degrees[child] += 1
            if not isinstance(node, Link) and (child.parent is not node or isinstance(child, SharedGroup)):
                raise InvalidValueError(f"{child!r} cannot be a child of {node!r}")
    topological_order = [node for node, in_degree in in_degrees.items() if not in_degree]
    for node in topological_order:
        for child in node._get_child_nodes():
            in_degrees[child] -= 1
            if not in_degrees[child]:
                topological_order.append(child)
    if len(topological_order) < len(nodes) or nodes[0].parent is not None:
        raise InvalidValueError("its nodes form a cycle, or its root has a parent")
    limits.check("the number of nodes, with links expanded", count_paths(nodes[0], {}), limits.SCENE_PATHS)
