"""The JSON schema of GROVE3D_scene, and the CRC-32 checksum that detects edits to the baked glTF."""

import json
import zlib
from collections.abc import Iterable
from typing import Any

import msgspec

from grove3d.formats.gltf.schema import GltfStruct, Index

VERSION = 1
MAX_NESTING_DEPTH = 64
"""The maximum nesting depth of containers in one value."""
ARRAY_TYPES = ("b1", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8")

_CHECKSUMMED_MEMBERS = (
    *("accessors", "animations", "bufferViews", "cameras", "images", "materials", "meshes", "nodes", "samplers"),
    *("scene", "scenes", "skins", "textures"),
)


class VersionHeader(GltfStruct):
    version: int


class SceneExtension(VersionHeader):
    checksum: int
    defaults: dict[str, dict[str, Any]]
    """The default attribute values of each class used, for attributes that an object omits."""
    objects: list[tuple[str, dict[str, Any]]]
    """Each object's class name and attribute values. The first is the root."""


class ArrayDescriptor(GltfStruct):
    """An array of dtype `type`. Its data is inline `values`, a buffer `view` of dtype `stored`, or an `image`."""

    type: str
    shape: list[Index]
    values: list[Any] | None = None
    view: Index | None = None
    stored: str | None = None
    image: Index | None = None


def compute_checksum(text: bytes, blocks: Iterable[bytes | memoryview]) -> int:
    """Return the CRC-32 of the JSON `text` and binary `blocks`.

    The JSON is canonicalised first, so whitespace, member order and number formatting have no effect.
    """
    members = msgspec.json.decode(text, type=dict[str, msgspec.Raw])
    extensions = msgspec.json.decode(members.get("extensions", b"{}"), type=dict[str, msgspec.Raw])
    raw_members = [members.get(name, b"null") for name in _CHECKSUMMED_MEMBERS] + [
        extensions.get("KHR_lights_punctual", b"null")
    ]
    parsed_members = [json.loads(bytes(member), parse_int=float) for member in raw_members]
    crc = zlib.crc32(json.dumps(parsed_members, sort_keys=True, separators=(",", ":")).encode())
    for block in blocks:
        crc = zlib.crc32(block, crc)
    return crc
