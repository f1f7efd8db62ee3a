"""Checks a finished document against the limits that `load` enforces, so that every saved file can be read."""

from collections.abc import Iterator

import msgspec

from grove3d.core import limits
from grove3d.formats.gltf import schema
from grove3d.formats.gltf.reading.file import FREE_EXPANSION_RATIO

_INSTANCE_BYTES = 16 * 8


def check_object_counts(document: schema.Document) -> None:
    """Raise LimitError if `document` has more objects of one type than `load` accepts."""
    counts = {name: len(value) for name, value in msgspec.structs.asdict(document).items() if isinstance(value, list)}
    counts["channels"] = sum(len(animation.channels) for animation in document.animations)
    counts["primitives over all nodes"] = sum(
        len(document.meshes[node.mesh].primitives) for node in document.nodes if node.mesh is not None
    )
    for name, count in counts.items():
        limits.check(f"the number of {name.replace('_', ' ')}", count, limits.FILE_NODES)
    for mesh in document.meshes:
        for primitive in mesh.primitives:
            vertex_count = document.accessors[primitive.attributes["POSITION"]].count
            limits.check("the number of vertices in one mesh", vertex_count, limits.FILE_ELEMENTS)
    max_count = max((accessor.count for accessor in document.accessors), default=0)
    limits.check("the number of elements in one accessor", max_count, 3 * limits.FILE_ELEMENTS)


def check_implied_bytes(document: schema.Document, image_bytes: int, file_bytes: int) -> None:
    """Raise LimitError if deduplication or compression has made the file too small for the arrays it expands to."""
    sizes = [4 * accessor.count * schema.TYPE_WIDTHS[accessor.type] for accessor in document.accessors]
    total = image_bytes + sum(sizes[accessor_index] for accessor_index in _iter_accessor_reads(document))
    for node in document.nodes:
        if node.extensions and (instancing := node.extensions.instancing):
            total += _INSTANCE_BYTES * document.accessors[instancing.attributes["TRANSLATION"]].count
    description = "the size in bytes of the arrays that the file would imply (lossless=True avoids this)"
    limits.check(description, total - FREE_EXPANSION_RATIO * file_bytes, limits.IMPLIED_BYTES)


def _iter_accessor_reads(document: schema.Document) -> Iterator[int]:
    """Yield an accessor's index each time that the reader decodes it."""
    distinct_meshes = {
        index
        if len(mesh.primitives) > 1
        else msgspec.json.encode(msgspec.structs.replace(mesh.primitives[0], material=None)): mesh
        for index, mesh in enumerate(document.meshes)
    }
    for mesh in distinct_meshes.values():
        for primitive in {
            repr((each.attributes, each.targets, each.extensions)): each for each in mesh.primitives
        }.values():
            for attributes in (primitive.attributes, *primitive.targets):
                yield from attributes.values()
        for primitive in mesh.primitives:
            yield primitive.indices or 0
            if primitive.extensions:  # Draco's own vertex buffer
                yield primitive.attributes["POSITION"]
    for node in document.nodes:
        if node.extensions and node.extensions.instancing:
            yield from node.extensions.instancing.attributes.values()
    yield from (skin.inverse_bind_matrices or 0 for skin in document.skins)
    for animation in document.animations:
        for channel in animation.channels:
            sampler = animation.samplers[channel.sampler]
            yield sampler.input
            yield from [sampler.output] * (2 if document.skins and channel.target.path == "scale" else 1)
