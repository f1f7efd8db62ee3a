"""Encodes a primitive's attributes as accessors: float, quantised (KHR_mesh_quantization) or Draco-compressed."""

from typing import Any

import numpy as np

from grove3d.core.attribute_types import NDArray
from grove3d.formats.gltf import draco, schema
from grove3d.formats.gltf.writing.document_builder import DocumentBuilder
from grove3d.formats.gltf.writing.vertices import NamedArrays

_QUANTIZED_DTYPES: dict[str, np.dtype[Any]] = {
    "NORMAL": np.dtype("i1"),
    "TANGENT": np.dtype("i1"),
    "TEXCOORD": np.dtype("<u2"),
    "COLOR": np.dtype("<u2"),
}


class GltfPrimitiveEncoder:
    def __init__(self, builder: DocumentBuilder, quantize: bool, compress: bool) -> None:
        self.builder, self.quantize, self.compress = builder, quantize, compress
        self._accessor_cache: dict[int, tuple[NamedArrays, dict[str, int]]] = {}

    def encode_primitive(self, base: NamedArrays, targets: list[NamedArrays], indices: NDArray) -> schema.Primitive:
        if self.compress and indices.shape[1] == 3 and not targets and (primitive := self._encode_draco(base, indices)):
            return primitive
        return schema.Primitive(
            self._add_accessors(base, self.quantize),
            self.builder.add_accessor(_narrow_indices(indices, base), "indices"),
            targets=[self._add_accessors(target, False) for target in targets],
        )

    def _add_accessors(self, arrays: NamedArrays, quantize: bool) -> dict[str, int]:
        """Return an accessor index per array, cached by the identity of `arrays`, which submeshes share."""
        if id(arrays) not in self._accessor_cache:
            accessor_indices = {name: self._add_accessor(name, array, quantize) for name, array in arrays.items()}
            self._accessor_cache[id(arrays)] = arrays, accessor_indices
        return self._accessor_cache[id(arrays)][1]

    def _add_accessor(self, name: str, array: NDArray, quantize: bool) -> int:
        dtype = _QUANTIZED_DTYPES.get(name.partition("_")[0]) if quantize else None
        if dtype is None or (dtype.kind == "u" and not (array.min() >= 0 and array.max() <= 1)):
            return self.builder.add_accessor(array, "vertices", with_bounds=name == "POSITION")
        if dtype.kind == "i":
            self.builder.declare_extension(schema.QUANTIZATION, required=True)
        return self.builder.add_accessor(
            np.rint(array * np.iinfo(dtype).max).astype(dtype), "vertices", normalized=True
        )

    def _encode_draco(self, base: NamedArrays, triangles: NDArray) -> schema.Primitive | None:
        arrays = {name: array.astype("<f4") if array.dtype.kind in "fi" else array for name, array in base.items()}
        data, attribute_ids = draco.encode_mesh(arrays, triangles)
        if not data:
            return None
        # Draco merges, splits and quantises vertices
        decoded, indices = draco.decode_mesh(memoryview(data), attribute_ids)
        assert indices is not None
        builder, accessors = self.builder, self.builder.document.accessors
        builder.declare_extension(schema.DRACO, required=True)
        return schema.Primitive(
            {
                name: schema.append_item(accessors, builder.describe_accessor(array, name == "POSITION"))
                for name, array in decoded.items()
            },
            schema.append_item(accessors, builder.describe_accessor(_narrow_indices(indices, decoded))),
            extensions=schema.PrimitiveExtensions(schema.Draco(builder.add_buffer_view(data, "draco"), attribute_ids)),
        )


def _narrow_indices(indices: NDArray, arrays: NamedArrays) -> NDArray:
    """Return `indices` as a uint16 or uint32 column. The maximum value is reserved for primitive restart."""
    return indices.astype("<u2" if len(arrays["POSITION"]) < 0xFFFF else "<u4").reshape(-1, 1)
