"""Decodes glTF accessors (strided, sparse and normalised) to NumPy arrays."""

import numpy as np

from grove3d.core import limits
from grove3d.core.attribute_types import NDArray
from grove3d.core.errors import InvalidValueError
from grove3d.formats.gltf import schema
from grove3d.formats.gltf.reading.file import GltfFile
from grove3d.formats.gltf.schema import get_item


def read_accessor(file: GltfFile, index: int, *widths: int, decoded: NDArray | None = None) -> NDArray:
    """Return accessor `index` as a (count, width) array, which may be a view of the file's bytes.

    Normalised integers become float32. `widths` are the allowed component counts. `decoded` is Draco's output, which
    replaces the buffer view.
    """
    accessor = get_item(file.document.accessors, index, "accessor")
    with file.input_file.locate_errors(f"accessor {index}"):
        width, dtype = schema.TYPE_WIDTHS.get(accessor.type), _get_component_dtype(accessor.component_type)
        if width is None or width not in widths:
            allowed = " or ".join(name for name, size in schema.TYPE_WIDTHS.items() if size in widths)
            raise InvalidValueError(f"type is {accessor.type[:20]}, expected {allowed}")
        limits.check("its count", accessor.count, 3 * limits.FILE_ELEMENTS)  # three indices per triangle
        has_buffer_view = accessor.buffer_view is not None and decoded is None
        if has_buffer_view:
            array = _read_strided(file, accessor, dtype, accessor.count, width)
        file.add_implied_bytes(accessor.count * width * 4)
        if not has_buffer_view:
            array = np.zeros((accessor.count, width), dtype) if decoded is None else decoded
        if array.shape[1] != width:
            raise InvalidValueError(f"type is {accessor.type}, but Draco decoded {array.shape[1]} components")
        if accessor.sparse is not None:
            array = _apply_sparse(file, array, accessor.sparse)
        if accessor.normalized and array.dtype.kind in "iu":
            array = np.maximum(array.astype(np.float32) / np.float32(np.iinfo(dtype).max), -1)
        return array


def _get_component_dtype(component_type: int) -> np.dtype:
    if component_type not in schema.COMPONENT_DTYPES:
        raise InvalidValueError(f"componentType must be one of {sorted(schema.COMPONENT_DTYPES)}, got {component_type}")
    return schema.COMPONENT_DTYPES[component_type]


def _read_strided(
    file: GltfFile, accessor: schema.Accessor | schema.SparseArray, dtype: np.dtype, count: int, width: int
) -> NDArray:
    assert accessor.buffer_view is not None
    data, element_size = file.get_buffer_view(accessor.buffer_view), width * dtype.itemsize
    stride = file.document.buffer_views[accessor.buffer_view].byte_stride or element_size
    if stride < element_size:
        raise InvalidValueError(f"byteStride must be >= the element size of {element_size} bytes, got {stride}")
    if not count:
        return np.zeros((0, width), dtype)
    if (end := accessor.byte_offset + (count - 1) * stride + element_size) > len(data):
        raise InvalidValueError(f"its {count:,} elements end at byte {end:,} of a buffer view of {len(data):,} bytes")
    return np.ndarray((count, width), dtype, data, accessor.byte_offset, (stride, dtype.itemsize))


def _apply_sparse(file: GltfFile, array: NDArray, sparse: schema.Sparse) -> NDArray:
    index_dtype = _get_component_dtype(sparse.indices.component_type)
    indices = _read_strided(file, sparse.indices, index_dtype, sparse.count, 1)[:, 0]
    if indices.dtype.kind != "u" or (len(indices) and indices.max() >= len(array)):
        raise InvalidValueError(f"its sparse indices must be unsigned and below {len(array):,}")
    patched = array.copy()
    patched[indices] = _read_strided(file, sparse.values, array.dtype, sparse.count, array.shape[1])
    return patched
