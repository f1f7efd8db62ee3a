"""Writes `gltf_metadata` and `user_object` back as glTF `extras`, XMP packets and names."""

import json
from contextlib import suppress
from typing import Any

import msgspec

from grove3d.core.errors import InvalidValueError
from grove3d.core.objects import SceneObject
from grove3d.formats.gltf import schema

_NO_METADATA = schema.Metadata()


def decode_metadata(owner: SceneObject, role: str) -> schema.Metadata:
    """Return `owner.gltf_metadata[role]`, or empty metadata if it is absent. The result must not be modified."""
    if (text := owner.gltf_metadata.get(role)) is None:
        return _NO_METADATA
    try:
        return msgspec.json.decode(text, type=schema.Metadata)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InvalidValueError(f"{type(owner).__name__}.gltf_metadata[{role!r}] is malformed: {error}") from None


def encode_user_object(owner: SceneObject, role: str) -> msgspec.Raw:
    """Return `owner.user_object` as `extras`, or ABSENT if it does not round-trip through JSON.

    glTF recommends objects, so a value other than a dict is written only if it was loaded from `extras`.
    """
    user_object = owner.user_object
    if isinstance(user_object, dict) or (user_object is not None and len(decode_metadata(owner, role).extras)):
        with suppress(TypeError, ValueError, OverflowError, RecursionError):
            if json.loads(text := msgspec.json.encode(user_object)) == user_object:
                return msgspec.Raw(text)
    return schema.ABSENT


class GltfMetadataWriter:
    def __init__(self) -> None:
        self.packet_indices: dict[bytes, int] = {}
        """The index of each distinct XMP packet that an object refers to, keyed by its JSON text."""

    def apply(self, target: Any, owner: SceneObject, role: str) -> None:
        """Copy the extras, name and XMP packet of `owner.gltf_metadata[role]` to the glTF object `target`."""
        if (metadata := decode_metadata(owner, role)) is _NO_METADATA:
            return
        target.extras = metadata.extras if len(metadata.extras) else target.extras
        if metadata.name and hasattr(target, "name"):
            target.name = metadata.name
        if len(metadata.xmp) and (extensions_class := schema.XMP_EXTENSIONS_CLASSES.get(type(target))):
            packet_index = self.packet_indices.setdefault(bytes(metadata.xmp), len(self.packet_indices))
            target.extensions = target.extensions or extensions_class()
            target.extensions.xmp = msgspec.Raw(msgspec.json.encode(schema.XmpReference(packet_index)))

    def encode_packets(self) -> msgspec.Raw:
        """Return the document-level KHR_xmp_json_ld object."""
        return msgspec.Raw(msgspec.json.encode(schema.XmpPackets([msgspec.Raw(text) for text in self.packet_indices])))
