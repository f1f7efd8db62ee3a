"""Reads the glTF data that is kept for saving but not rendered: `extras`, XMP packets and secondary names."""

import itertools
import json
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import msgspec

from grove3d.formats.common.gltf_metadata import DROPPED_ROLE, collect_copyright, list_worlds
from grove3d.formats.gltf import schema
from grove3d.scene.world import World

if TYPE_CHECKING:
    from grove3d.formats.gltf.reading.file import GltfFile

_SCENE_ARRAYS = "nodes", "meshes", "skins", "cameras", "animations", "materials", "textures", "images"
_STORAGE_ARRAYS = {"accessors": "accessors", "buffer_views": "buffer views", "buffers": "buffers"}
"""The arrays that a writer rebuilds from scratch, with their labels for messages."""


def has_extras(source: schema.Property) -> bool:
    return bool(len(source.extras)) and source.extras != msgspec.Raw(b"null")


def to_attributes(metadata: dict[str, str]) -> dict[str, Any]:
    """Return the keyword argument that sets `gltf_metadata`, or {} if `metadata` is empty."""
    return {"gltf_metadata": metadata} if metadata else {}


def make_unique_names(names: list[str], label: str) -> list[str]:
    """Return `names` with each empty one replaced by `label` and its index, and a numeric suffix on repeated ones."""
    unique_names: dict[str, None] = {}
    for index, name in enumerate(names):
        base_name = name or f"{label} {index}"
        candidates = itertools.chain([base_name], (f"{base_name} {suffix}" for suffix in itertools.count(index)))
        unique_names[next(candidate for candidate in candidates if candidate not in unique_names)] = None
    return list(unique_names)


class GltfMetadataReader:
    """Builds `gltf_metadata` values, and tracks what was read in order to name the rest of the file as dropped."""

    def __init__(self, file: "GltfFile") -> None:
        self.file, self.document = file, file.document
        self.dropped_features: dict[str, None] = {}
        self._visited_ids: set[int] = set()
        self._packets: list[msgspec.Raw] = []
        self._used_packet_indices: set[int] = set()
        if self.document.extensions is not None and len(self.document.extensions.xmp):
            with suppress(msgspec.DecodeError):
                self._packets = msgspec.json.decode(self.document.extensions.xmp, type=schema.XmpPackets).packets

    def read(self, role: str, source: schema.Property | None, **members: Any) -> dict[str, str]:
        """Return {`role`: JSON text} with the extras and XMP packet of `source` and with `members`, or {} if empty.

        `members` are fields of `schema.Metadata`, and take precedence.
        """
        if source is None:
            return {}
        self._visited_ids.add(id(source))
        if has_extras(source):
            members.setdefault("extras", source.extras)
        if self._packets and source is not self.document and (packet := self._find_packet(source)) is not None:
            members["xmp"] = packet
        members = {name: value for name, value in members.items() if value not in (None, "")}
        if not members:
            return {}
        text = msgspec.json.format(msgspec.json.encode(schema.Metadata(**members)), indent=-1)
        self.file.add_implied_bytes(len(text))  # any number of objects may refer to one packet
        return {role: text.decode()}

    def read_node_attributes(self, role: str, source: schema.Node | schema.Scene, **members: Any) -> dict[str, Any]:
        """Return the `name`, `user_object` and `gltf_metadata` of a node or scene, omitting empty ones."""
        attributes: dict[str, Any] = {"name": source.name} if source.name else {}
        if has_extras(source):
            attributes["user_object"] = self.file.decode_json(source.extras, object)
            if isinstance(
                attributes["user_object"], dict
            ):  # other types are written back only if the metadata has them
                members["extras"] = None
        return attributes | to_attributes(self.read(role, source, **members))

    def _find_packet(self, source: schema.Property) -> msgspec.Raw | None:
        reference = getattr(getattr(source, "extensions", None), "xmp", b"")
        with suppress(msgspec.DecodeError, IndexError):
            packet_index = msgspec.json.decode(reference, type=schema.XmpReference, strict=False).packet
            self._used_packet_indices.add(packet_index)
            return self._packets[packet_index]
        return None

    def apply_asset(self, world: World) -> None:
        """Give `world` the file's copyright and its asset-level metadata, unless its nested Worlds provide them."""
        notice = notice if isinstance(notice := self.document.asset.copyright, str) else ""
        if notice != world.copyright and notice != collect_copyright(world):
            world.copyright = notice
        for role, source in (("asset", self.document.asset), ("document", self.document)):
            metadata, others = self.read(role, source), dict(world.gltf_metadata)
            had_role = others.pop(role, None) is not None
            if had_role or (metadata and not any(role in nested.gltf_metadata for nested in list_worlds(world))):
                world.gltf_metadata = others | metadata

    def record_unread_objects(self) -> None:
        """Add to `dropped_features` the extensions, and the types of objects and extras, that were not read."""
        document, lights = self.document, self.document.extensions and self.document.extensions.lights
        arrays = {name: getattr(document, name) for name in _SCENE_ARRAYS} | {"lights": lights.lights if lights else []}
        ignored_extensions = [name for name in document.extensions_used if name not in schema.SUPPORTED_EXTENSIONS]
        features = ignored_extensions + [
            f"{label} that no scene uses{' except through an unsupported feature' if ignored_extensions else ''}"
            for label, items in arrays.items()
            if not self._visited_ids.issuperset(map(id, items))
        ]
        if not self._used_packet_indices.issuperset(range(len(self._packets))):
            features.append("XMP packets that no loaded object uses")
        if any(item.name for name in _STORAGE_ARRAYS for item in getattr(document, name)):
            features.append("accessor and buffer names")
        if b'"extras"' in self.file.text:
            arrays = {
                label: [item for item in items if id(item) in self._visited_ids] for label, items in arrays.items()
            }
            if document.extensions and document.extensions.variants:
                arrays["variants"] = [document.extensions.variants]
            arrays |= {label: getattr(document, name) for name, label in _STORAGE_ARRAYS.items()}
            features += [
                f"extras {'of' if label in _STORAGE_ARRAYS.values() else 'nested in'} {label}"
                for label, items in arrays.items()
                if any(id(source) not in self._visited_ids for source in _iter_objects_with_extras(items))
            ]
        self.dropped_features.update(dict.fromkeys(features))

    def apply_dropped_features(self, world: World) -> None:
        """Store `dropped_features` in `world`, so that `save` names them in its warning."""
        if self.dropped_features:
            text = json.dumps({"features": list(self.dropped_features)})
            world.gltf_metadata = {**world.gltf_metadata, DROPPED_ROLE: text}


def _iter_objects_with_extras(items: list[Any]) -> Iterator[schema.Property]:
    stack = list(items)
    while stack:
        value = stack.pop()
        if isinstance(value, schema.Property) and has_extras(value):
            yield value
        children = msgspec.structs.astuple(value) if isinstance(value, msgspec.Struct) else value
        stack += [child for child in children if isinstance(child, msgspec.Struct | list)]
