"""KHR_draco_mesh_compression encoding and decoding through DracoPy, which the `draco` extra installs."""

import io
import struct
from types import ModuleType

import numpy as np

from grove3d.core.attribute_types import NDArray
from grove3d.core.errors import InvalidValueError, MissingExtraError
from grove3d.core.optional_dependencies import require_extra
from grove3d.formats.gltf import schema

_HEADER = struct.Struct("<5s4BH")
_HAS_METADATA = 0x8000
_NATIVE_ATTRIBUTES = {"POSITION": ("points", 0), "NORMAL": ("normals", 1), "TEXCOORD_0": ("tex_coord", 3)}
"""The attributes that Draco predicts and quantises, mapped to DracoPy's keyword and Draco's attribute type."""
_ENCODER_SETTINGS = {
    "compression_level": 7,
    "quantization_bits": 14,
    "normal_quantization_bits": 10,
    "tex_coord_quantization_bits": 14,
}


def _import_dracopy() -> ModuleType:
    with require_extra("draco", schema.DRACO):
        import DracoPy
    dracopy: ModuleType = DracoPy
    return dracopy


def is_available() -> bool:
    try:
        return bool(_import_dracopy())
    except MissingExtraError:
        return False


def _read_varint(stream: io.BytesIO) -> int:
    value = 0
    for shift in range(0, 35, 7):
        byte = stream.read(1)[0]
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            break
    return value


def _skip_metadata(stream: io.BytesIO) -> None:
    """Advance `stream` past the per-attribute metadata trees and the file-level tree that follows them."""
    for remaining in range(_read_varint(stream), -1, -1):
        if remaining:
            _read_varint(stream)
        pending_count = 1
        while pending_count:
            for _ in range(_read_varint(stream)):
                stream.seek(stream.read(1)[0], io.SEEK_CUR)
                stream.seek(_read_varint(stream), io.SEEK_CUR)
            if pending_count := pending_count - 1 + _read_varint(stream):
                stream.seek(stream.read(1)[0], io.SEEK_CUR)


def read_declared_counts(data: memoryview) -> tuple[int, int]:
    """Return the vertex and triangle counts that the decoder would allocate, from the header of `data`."""
    stream = io.BytesIO(data)
    try:
        magic, major, minor, is_mesh, edgebreaker, flags = _HEADER.unpack(stream.read(_HEADER.size))
        if magic != b"DRACO" or (major, minor) < (2, 2):
            raise InvalidValueError("its compressed data is not Draco of version 2.2 or later")
        if flags & _HAS_METADATA:
            _skip_metadata(stream)
        if not is_mesh:
            return int.from_bytes(stream.read(4), "little"), 0
        stream.read(bool(edgebreaker))
        first_count, second_count = _read_varint(stream), _read_varint(stream)
    except (IndexError, struct.error):
        raise InvalidValueError("its Draco data ends within its header") from None
    return (first_count, second_count) if edgebreaker else (second_count, first_count)


def decode_mesh(data: memoryview, attribute_ids: dict[str, int]) -> tuple[dict[str, NDArray], NDArray | None]:
    """Return the arrays with `attribute_ids` in `data`, and the triangle indices (None for a point cloud)."""
    dracopy = _import_dracopy()
    try:
        mesh = dracopy.decode(bytes(data))
        arrays = {
            attribute["unique_id"]: attribute["data"] for attribute in mesh.attributes if attribute["data"] is not None
        }
        indices = np.asarray(mesh.faces).ravel() if hasattr(mesh, "faces") else None
    except Exception as error:  # DracoPy raises several exception types
        raise InvalidValueError(f"its Draco data is corrupt: {error}") from None
    if missing := [name for name, attribute_id in attribute_ids.items() if attribute_id not in arrays]:
        raise InvalidValueError(f"its Draco data lacks {', '.join(missing)}")
    return {name: arrays[attribute_id] for name, attribute_id in attribute_ids.items()}, indices


def encode_mesh(arrays: dict[str, NDArray], triangles: NDArray) -> tuple[bytes, dict[str, int]]:
    """Compress the glTF attribute `arrays`. Return the data and each attribute's Draco id.

    Both are empty if all `triangles` are degenerate.
    """
    dracopy = _import_dracopy()
    triangle_positions = arrays["POSITION"][triangles]
    if not (triangle_positions != np.roll(triangle_positions, 1, axis=1)).any(axis=2).all(axis=1).any():
        return b"", {}
    native_arrays = {
        option: arrays[name].astype(float) for name, (option, _) in _NATIVE_ATTRIBUTES.items() if name in arrays
    }
    generic_ids = {
        name: attribute_id
        for attribute_id, name in enumerate(arrays, len(_NATIVE_ATTRIBUTES))
        if name not in _NATIVE_ATTRIBUTES
    }
    generic_arrays = {attribute_id: np.ascontiguousarray(arrays[name]) for name, attribute_id in generic_ids.items()}
    data = dracopy.encode(
        faces=triangles, generic_attributes=generic_arrays or None, **native_arrays, **_ENCODER_SETTINGS
    )
    native_ids = {attribute["attribute_type"]: attribute["unique_id"] for attribute in dracopy.decode(data).attributes}
    return data, {
        name: native_ids[attribute_type] for name, (_, attribute_type) in _NATIVE_ATTRIBUTES.items() if name in arrays
    } | generic_ids
