"""Serialises a scene's objects into the GROVE3D_scene extension."""

import base64
import dataclasses
import math
from collections import Counter
from typing import Any

import msgspec
import numpy as np

from grove3d.appearance.image import Image2D
from grove3d.behavior.behavior import Behavior
from grove3d.core import limits, object_graph
from grove3d.core.attribute_types import NDArray
from grove3d.core.attributes import REQUIRED
from grove3d.core.objects import SceneObject
from grove3d.formats.common.gltf_metadata import DROPPED_ROLE
from grove3d.formats.gltf import schema
from grove3d.formats.gltf.lossless import extension_schema
from grove3d.formats.gltf.lossless.class_registry import BOUNDS_CLASSES, OBJECT_CLASSES, validate_object
from grove3d.formats.gltf.writing.document_builder import DocumentBuilder, encode_json
from grove3d.scene.node import Node, compose_node_transforms
from grove3d.spatial.transforms import IDENTITY

_MAX_INLINE_ELEMENTS = 16
"""Arrays with at most this many elements are stored inline in the JSON."""
_MAX_ARRAYS_PER_VIEW = 2
"""Limiting view sharing keeps a file with many equal arrays within `limits.IMPLIED_BYTES`."""
_ROOT = object_graph.EntryReference(0)


class _UnserializableError(Exception):
    """A value is code or an instance of a user-defined class."""


def add_lossless_extension(root: Node, builder: DocumentBuilder) -> None:
    """Add GROVE3D_scene for `root` to `builder`. Call it after baking, so that it reuses the buffer views."""
    entries, objects = object_graph.flatten_graph(root)
    limits.check("the number of objects", len(entries), limits.FILE_NODES)
    builder.output_file.add_if({"the transforms above referenced nodes outside the scene": _has_lost_pose(objects)})
    encoder = _SceneEncoder(builder)
    encoded_objects = [
        encoder.encode_object(scene_object, entry.values) for scene_object, entry in zip(objects, entries, strict=True)
    ]
    defaults = {name: encoder.encode_defaults(OBJECT_CLASSES[name]) for name in dict(encoded_objects)}
    document = builder.document
    sidecar_images = [data for data, image in zip(builder.encoded_images, document.images, strict=True) if image.uri]
    checksum = extension_schema.compute_checksum(encode_json(document), [*builder.blocks, *sidecar_images])
    extension = extension_schema.SceneExtension(extension_schema.VERSION, checksum, defaults, encoded_objects)
    builder.get_document_extensions().lossless = msgspec.Raw(encode_json(extension))
    builder.declare_extension(schema.LOSSLESS)


def _has_lost_pose(objects: list[Any]) -> bool:
    """Return whether a node in `objects`, other than the root, has a transformed parent that is not in `objects`."""
    stored = set(objects)
    parents = {node.parent for node in objects[1:] if isinstance(node, Node)} - stored
    return any(
        not np.array_equal(compose_node_transforms([parent, *parent.ancestors()]), IDENTITY)
        for parent in parents
        if parent
    )


class _SceneEncoder:
    def __init__(self, builder: DocumentBuilder) -> None:
        self.builder = builder
        self._view_use_counts: Counter[int] = Counter()

    def encode_object(self, scene_object: Any, values: dict[str, Any]) -> tuple[str, dict[str, Any]]:
        """Return the class name and encoded `values`. A subclass is saved as its nearest allow-listed base."""
        validate_object(scene_object)
        object_class = next(base for base in type(scene_object).__mro__ if OBJECT_CLASSES.get(base.__name__) is base)
        if object_class is not type(scene_object):
            self.builder.output_file.add(
                f"the class {type(scene_object).__name__} (it is saved as {object_class.__name__})"
            )
        encoded = {}
        for name, value in values.items():
            attribute = object_class._attributes.get(name)
            if name == "children" and issubclass(object_class, Node):  # the root's parent may be referenced
                encoded[name] = self.encode_value(tuple([child for child in value if child != _ROOT]))
            elif name == "skeleton" and value == _ROOT:
                continue
            elif name in ("capabilities", "cleared_capabilities"):
                encoded[name] = [capability for capability in value if capability in object_class.capability_names]
            elif name == "gltf_metadata":  # the dropped features are not in this file, so it must not report them again
                encoded[name] = self.encode_value({role: text for role, text in value.items() if role != DROPPED_ROLE})
            elif name == "pixels" and isinstance(scene_object, Image2D) and value.dtype == np.uint8:
                encoded[name] = self._encode_pixels(scene_object)
            elif attribute is not None and value is not attribute.default:
                try:
                    encoded[name] = self.encode_value(value)
                except _UnserializableError:
                    self.builder.output_file.add(f"{object_class.__name__}.{name}")
        if object_class is Behavior and (scene_object.script is not None or type(scene_object) is not object_class):
            encoded["enabled"] = False  # its code is not saved
        return object_class.__name__, encoded

    def encode_defaults(self, object_class: type[SceneObject]) -> dict[str, Any]:
        attributes = object_class._attributes.items()
        return {
            name: self.encode_value(attribute.default)
            for name, attribute in attributes
            if attribute.default is not REQUIRED
        }

    def encode_value(self, value: Any, depth: int = 0) -> Any:
        """Return `value` as JSON data, or raise _UnserializableError. Other types become {tag: payload}."""
        value_type = type(value)
        if depth > extension_schema.MAX_NESTING_DEPTH:
            raise _UnserializableError
        if value is None or value_type is bool or (value_type is float and math.isfinite(value)):
            return value
        if isinstance(value, str):
            return str(value)
        if value_type is int and abs(value) <= 2**53:
            return value
        if value_type is tuple:
            return [self.encode_value(element, depth + 1) for element in value]
        if value_type is object_graph.EntryReference:
            return {"object": value.index}
        if value_type is float or (value_type is int and value.bit_length() < 4096):
            return {value_type.__name__: repr(value)}
        if value_type in (list, set, dict):
            elements = tuple(value.items() if value_type is dict else value)
            return {value_type.__name__: self.encode_value(elements, depth + 1)}
        if value_type in (bytes, bytearray, memoryview):
            return {"bytes": base64.b64encode(value).decode()}
        if isinstance(value, np.number | np.bool_) and value.dtype.str[1:] in extension_schema.ARRAY_TYPES:
            return self.encode_value(value.item())
        if value_type is np.ndarray and value.dtype.str[1:] in extension_schema.ARRAY_TYPES:
            return {"array": self._encode_array(value)}
        if BOUNDS_CLASSES.get(value_type.__name__) is value_type:
            return {value_type.__name__: self.encode_value(dataclasses.astuple(value))}
        raise _UnserializableError

    def _encode_pixels(self, image: Image2D) -> Any:
        pixels = image.pixels
        if image.palette is not None or image.format == "alpha":  # the baked image has different channels
            image = Image2D(pixels)
        return {
            "array": extension_schema.ArrayDescriptor("u1", list(pixels.shape), image=self.builder.add_image(image))
        }

    def _encode_array(self, array: NDArray) -> extension_schema.ArrayDescriptor:
        descriptor = extension_schema.ArrayDescriptor(array.dtype.str[1:], list(array.shape))
        if array.size <= _MAX_INLINE_ELEMENTS:
            descriptor.values = [self.encode_value(element) for element in array.ravel().tolist()]
            return descriptor
        stored = _narrow_dtype(array)
        descriptor.stored = stored.dtype.str[1:]
        descriptor.view = self.builder.add_buffer_view(stored)
        self._view_use_counts[descriptor.view] += 1
        if self._view_use_counts[descriptor.view] > _MAX_ARRAYS_PER_VIEW and stored.nbytes > 256:
            descriptor.view = self.builder.add_buffer_view(stored, force_copy=True)
            self._view_use_counts[descriptor.view] += 1
        return descriptor


def _narrow_dtype(array: NDArray) -> NDArray:
    """Convert `array` to the dtype that the baked version uses, if the conversion is lossless."""
    if array.dtype == np.int32 and array.min() >= 0:
        return array.astype("<u2" if array.max() < 0xFFFF else "<u4")
    with np.errstate(over="ignore"):
        if array.dtype == np.float64 and np.array_equal(as_float32 := array.astype("<f4"), array):
            return as_float32
    return array.astype(array.dtype.newbyteorder("<"), copy=False)
