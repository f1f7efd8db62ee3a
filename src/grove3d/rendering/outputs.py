"""The outputs that a renderer can produce (colour, depth and AOVs): their formats and allocation."""

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from grove3d.core.arguments import to_tuple
from grove3d.core.attribute_types import NDArray
from grove3d.core.errors import InvalidValueError
from grove3d.rendering.memory.array_pool import allocate_pooled_array


class OutputFormat(NamedTuple):
    """The array format of one output, and where back ends get its values."""

    dtype: DTypeLike
    channels: tuple[int, ...] = ()
    clear_value: int = 0
    """The value of a pixel that no primitive covers. Colour uses the job's background instead."""
    packed_offset: int | None = None
    """For an AOV that is interpolated from vertices, its first component in the result of `fragment.compute_aovs`."""
    is_per_item: bool = False
    """Whether the AOV is constant per draw item, and so is looked up in `ObjectIds.by_item`."""


OUTPUTS = {
    "color": OutputFormat(np.uint8, (4,)),
    "linear_color": OutputFormat(np.float32, (4,)),
    "depth": OutputFormat(np.float32),
    "node_id": OutputFormat(np.int32, clear_value=-1, is_per_item=True),
    "user_id": OutputFormat(np.int32, is_per_item=True),
    "submesh_id": OutputFormat(np.int32, clear_value=-1, is_per_item=True),
    "instance_id": OutputFormat(np.int32, clear_value=-1),
    "triangle_id": OutputFormat(np.int32, clear_value=-1),
    "barycentrics": OutputFormat(np.float32, (3,), packed_offset=0),
    "normal": OutputFormat(np.float32, (3,), packed_offset=3),
    "texcoords": OutputFormat(np.float32, (2,), packed_offset=6),
    "position": OutputFormat(np.float64, (3,)),
}
COLOR_OUTPUTS = "color", "linear_color"
ID_OUTPUTS = tuple(name for name, output in OUTPUTS.items() if output.is_per_item)
INTERPOLATED_OUTPUTS = {
    name: (output.packed_offset, math.prod(output.channels))
    for name, output in OUTPUTS.items()
    if output.packed_offset is not None
}
"""The offset and component count of each AOV in the packed layout."""
PACKED_COMPONENT_COUNT = max(offset + count for offset, count in INTERPOLATED_OUTPUTS.values())
DEPTH_CLEAR_VALUE = float(OUTPUTS["depth"].clear_value)
"""A scalar, because kernels cannot read `OUTPUTS`."""


def validate_outputs(outputs: Iterable[str]) -> tuple[str, ...]:
    """Return `outputs`, one name or several, as a tuple of distinct valid names."""
    names = (outputs,) if isinstance(outputs, str) else tuple(dict.fromkeys(to_tuple("outputs", outputs, str)))
    if not names or not set(names) <= OUTPUTS.keys():
        raise InvalidValueError(f"outputs must be one or more of {', '.join(OUTPUTS)}, got {names}")
    return names


def allocate_outputs(names: Iterable[str], size: tuple[int, int], *view_shape: int) -> dict[str, NDArray]:
    """Return an uninitialised (*view_shape, height, width, *channels) array per name. `size` is (width, height)."""
    return {
        name: allocate_pooled_array(name, (*view_shape, size[1], size[0], *OUTPUTS[name].channels), OUTPUTS[name].dtype)
        for name in names
    }


def has_non_color_outputs(outputs: Mapping[str, NDArray]) -> bool:
    """Return whether `outputs` includes depth or an AOV, which are sampled at the pixel centre."""
    return bool(outputs.keys() - COLOR_OUTPUTS)
