"""Text2D: text rasterised into a screen-aligned sprite, with supersampled non-zero winding coverage."""

from typing import Any, ClassVar

import numpy as np

from grove3d.appearance.appearance import Appearance
from grove3d.core import limits
from grove3d.core.attribute_types import NDArray, Nullable, Number
from grove3d.core.errors import InvalidValueError
from grove3d.geometry.fonts import get_default_font
from grove3d.geometry.outlines import GlyphOutline
from grove3d.geometry.text_layout import Lettering
from grove3d.scene.sprite import Sprite3D

_SAMPLES_PER_AXIS = 8
"""Samples along each side of a pixel. Fewer are used if the image would exceed `_MAX_SAMPLE_COUNT`."""
_MAX_SAMPLE_COUNT = 1 << 26


def _rasterize_outline(outline: GlyphOutline, points: NDArray, width: int, height: int) -> NDArray:
    """Return each pixel's coverage by `outline`, from 0 to 255, using the non-zero winding rule on a sample grid."""
    samples_per_axis = max(1, min(_SAMPLES_PER_AXIS, int((_MAX_SAMPLE_COUNT / (width * height)) ** 0.5)))
    (x0, y0), (x1, y1) = (points * samples_per_axis - 0.5)[outline.edges].transpose(1, 2, 0)
    first_row, end_row = np.ceil(np.minimum(y0, y1)).astype(int), np.ceil(np.maximum(y0, y1)).astype(int)
    edge_indices = np.arange(len(first_row)).repeat(end_row - first_row)
    rows = end_row[edge_indices] - (np.cumsum(end_row - first_row)[edge_indices] - np.arange(len(edge_indices)))
    columns = np.ceil(
        x0[edge_indices] + (rows - y0[edge_indices]) * (x1 - x0)[edge_indices] / (y1 - y0)[edge_indices]
    ).astype(int)
    winding_deltas = np.zeros((height * samples_per_axis, width * samples_per_axis), np.int8)
    np.add.at(winding_deltas, (rows, columns), np.sign(y1 - y0).astype(np.int8)[edge_indices])
    inside = winding_deltas.cumsum(axis=1, dtype=np.int8) != 0
    counts = inside.reshape(height, samples_per_axis, width, samples_per_axis).sum(axis=(1, 3), dtype=np.uint8)
    coverage: NDArray = np.rint(counts * np.float32(255 / samples_per_axis**2)).astype(np.uint8)
    return coverage


class Text2D(Lettering, Sprite3D):
    """A sprite of `text`, rasterised at `pixels` per em and centred on the node. `color` sets its appearance's colour.

    If `size` is set, one em is `size` scene units long, and `matrix` holds the label's width and height. If it is None,
    the label has a constant size on screen. See `Lettering` for the other attributes.
    """

    _settings: ClassVar[tuple[str, ...]] = (*Lettering._settings, "size", "pixels")

    size = Nullable(Number(low=1e-20))
    pixels = Number(32, 1, limits.IMAGE_SIDE)

    def __init__(self, text: str, font: Any = None, *, color: Any = (1, 1, 1), **attributes: Any) -> None:
        appearance = Appearance(color=color, alpha_threshold=1 / 255)
        defaults: dict[str, Any] = {
            "appearance": appearance,
            "scaled": attributes.get("size") is not None,
            "smooth": True,
        }
        super().__init__(np.zeros((1, 1)), text=text, font=font, **defaults | attributes)
        self._on_update(self._settings)

    def validate(self) -> None:
        if self.scaled != (self.size is not None):
            raise InvalidValueError(
                "size must be set if and only if scaled is True, which is fixed at construction; "
                f"got size={self.size} and scaled={self.scaled}"
            )

    def _build_attributes(self) -> dict[str, Any]:
        font, outline, pixels = self.font or get_default_font(), self._build_outline(), self.pixels
        bottom = max(len(self._split_lines()) - 1, 0) * self.line_spacing * font.line_height + font.descent
        points = outline.points * (pixels, -pixels)
        extent_points = np.concatenate([points, [(0, -font.ascent * pixels), (0, bottom * pixels)]])
        top_left = np.floor(extent_points.min(axis=0)) - 1
        width, height = (np.ceil(extent_points.max(axis=0)) + 1 - top_left).astype(int).tolist()
        limits.check("a label's longer side in pixels", max(width, height), limits.IMAGE_SIDE)
        image = np.full((height, width, 2), 255, np.uint8)
        image[..., 1] = _rasterize_outline(outline, points - top_left, width, height)
        attributes = {"image": image, "crop": None}
        if self.size is None:
            return attributes
        matrix = self.matrix.copy()
        matrix[:3, :3] = np.diag([width * self.size / pixels, height * self.size / pixels, 1])
        return attributes | {"matrix": matrix}
