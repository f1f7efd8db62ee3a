"""The reader's resource limits, checked on the records to write so that `load` never refuses a saved file."""

import math
from collections.abc import Collection

from grove3d.core import limits
from grove3d.core.attribute_types import MAX_MAGNITUDE
from grove3d.core.errors import LimitError
from grove3d.formats.m3g import schema
from grove3d.formats.m3g.fields import M3GRecord


def _count_components(buffer: schema.VertexBuffer) -> int:
    arrays = buffer.positions[0], buffer.normals, buffer.colors, *[array for array, _, _ in buffer.texcoords]
    return sum(array.components.size for array in arrays if array is not None)


def _check_transform(record: schema.Transformable) -> None:
    """Check the magnitude of a transform, which may be a product or an inverse of those in the scene."""
    magnitudes = [] if record.trs is None else [math.hypot(*vector) for vector in record.trs[:2]]
    if record.matrix is not None:
        magnitudes.append(abs(record.matrix).max())
    for magnitude in magnitudes:
        if not magnitude * (1 + 2**-23) < MAX_MAGNITUDE:  # rounding to float32 may increase it
            raise LimitError(f"a transform has the magnitude {magnitude:g}, past the limit of {MAX_MAGNITUDE:g}")


def check_load_limits(records: Collection[M3GRecord]) -> None:
    """Raise LimitError if a file of `records` and a header would exceed one of the reader's limits."""
    limits.check("the number of objects in an M3G file", len(records) + 1, limits.FILE_NODES)
    component_count = triangle_count = influence_count = 0
    for record in records:
        if isinstance(record, schema.Transformable):
            _check_transform(record)
        if isinstance(record, schema.VertexBuffer):
            component_count += _count_components(record)
        elif isinstance(record, schema.KeyframeSequence):
            limits.check("the number of components in a keyframe", record.width, schema.MAX_KEYFRAME_WIDTH)
        elif isinstance(record, schema.Mesh):
            triangle_count += sum(len(strips.indices) - 2 * len(strips.lengths) for strips, _ in record.submeshes)
        if isinstance(record, schema.SkinnedMesh):
            influence_count += record.vertices.positions[0].count * len({bone for bone, *_ in record.bones})
    limits.check("the number of vertex components in an M3G file", component_count, 4 * limits.FILE_ELEMENTS)
    limits.check("the number of triangles over all links and instances", triangle_count, limits.FILE_ELEMENTS)
    limits.check("the number of vertices times bones over all skins", influence_count, limits.FILE_ELEMENTS)
