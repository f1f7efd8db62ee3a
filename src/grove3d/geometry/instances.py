"""Instancing: per-instance transforms and colours for drawing many copies of one shape."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from grove3d.core.attribute_types import ColorArray, NDArray, Nullable, as_rows, make_read_only, to_float_array
from grove3d.core.attributes import Attribute
from grove3d.core.errors import InvalidValueError
from grove3d.core.objects import SceneObject


class _InstanceTransforms(Attribute[NDArray]):
    def convert(self, value: Any) -> NDArray:
        array = to_float_array(value).astype(np.float64, copy=False)
        if array.ndim < 3 and array.shape != (4, 4):
            return make_read_only(as_rows(array, (3,)))
        if array.shape[1:] != (4, 4):
            raise ValueError(f"expected shape (N, 4, 4) or (N, 3), not {array.shape}")
        if abs(array[:, 3] - (0, 0, 0, 1)).max(initial=0) > 1e-5:
            raise ValueError("the last row of each matrix must be 0 0 0 1 (translation is the last column)")
        array[:, 3] = 0, 0, 0, 1
        return make_read_only(array)


class Instances(SceneObject):
    """The transforms and colours of N instances of a shape.

    `transforms` holds (N, 4, 4) affine matrices or (N, 3) translations, in the shape's local space. `colors`, (N, 3 or
    4), multiply the appearance's colour.
    """

    transforms = _InstanceTransforms()
    colors = Nullable(ColorArray())

    def __init__(self, transforms: ArrayLike, colors: ArrayLike | None = None, **attributes: Any) -> None:
        super().__init__(transforms=transforms, colors=colors, **attributes)

    def __len__(self) -> int:
        return len(self.transforms)

    def validate(self) -> None:
        if self.colors is not None and len(self.colors) != len(self):
            raise InvalidValueError(f"Instances has {len(self)} transforms but {len(self.colors)} colors")

    def matrices(self) -> NDArray:
        """Return `transforms` as (N, 4, 4) matrices, expanding translations if necessary."""
        if self.transforms.ndim == 3:
            return self.transforms
        matrices = np.tile(np.eye(4), (len(self), 1, 1))
        matrices[:, :3, 3] = self.transforms
        return make_read_only(matrices)
