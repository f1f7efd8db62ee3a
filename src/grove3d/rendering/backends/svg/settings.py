"""Settings of the SVG back end: drawing style, depth sorting and stroke parameters."""

from enum import StrEnum, auto

from grove3d.core.attribute_types import Choice, Color, Flag, Nullable, Number
from grove3d.core.objects import SceneObject
from grove3d.rendering.validation import FrameSize


class VectorStyle(StrEnum):
    FILLED = auto()
    HIDDEN_LINE = auto()
    WIREFRAME = auto()
    POINTS = auto()


class Sorting(StrEnum):
    """How faces are ordered for the painter's algorithm.

    BSP splits triangles where needed and is always correct. DEPTH sorts by centroid without splitting, and fails where
    triangles intersect, overlap cyclically or differ in size.
    """

    BSP = auto()
    DEPTH = auto()


class VectorSettings(SceneObject):
    """The settings for an SVG figure of `size` (width, height) in pixels.

    A face is lit with its geometric normal or, with `averaged_normals`, the mean of its vertex normals. Styles other
    than FILLED draw strokes of `line_width` and points of `point_size`, both in pixels. Their colour is `ink`: by
    default black, or white on a dark background. With `shaded_lines` they use the shaded face colours instead.
    `edge_angle`, in degrees, omits the edges between faces whose normals differ by less.
    """

    size = FrameSize((800, 600))
    style = Choice(VectorStyle, VectorStyle.FILLED)
    sorting = Choice(Sorting, Sorting.BSP)
    antialias = Flag(True)
    averaged_normals = Flag(False)
    ink = Nullable(Color())
    shaded_lines = Flag(False)
    line_width = Number(0.5, 0)
    point_size = Number(2, 0)
    edge_angle = Nullable(Number(low=0, high=180))
