"""Font loading and text shaping with HarfBuzz (kerning, ligatures, combining marks), giving triangulated glyphs."""

import os
import unicodedata
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from grove3d.core import limits
from grove3d.core.attribute_types import Integer, MappingOf, NDArray, Nullable, Number, make_read_only
from grove3d.core.attributes import Attribute
from grove3d.core.errors import FormatError, InvalidValueError
from grove3d.core.fork_safe_locks import cached_property
from grove3d.core.objects import SceneObject
from grove3d.core.optional_dependencies import require_extra
from grove3d.geometry.outlines import UNITS_PER_EM, FlatteningPen, GlyphOutline, tessellate_contours

_FALLBACK_CONTOURS = [
    [(0.1, 0), (0.5, 0), (0.5, 0.7), (0.1, 0.7)],
    [(0.15, 0.05), (0.15, 0.65), (0.45, 0.65), (0.45, 0.05)],
]
"""A hollow box, in ems, for missing glyphs when the font's own .notdef glyph is blank."""
_FALLBACK_ADVANCE = 0.6

_BLANK_CHARACTERS = "\u115f\u1160\u2800\u3164\uffa0\ufffc"
"""Letters and symbols that are blank by design."""


class Glyph(NamedTuple):
    """A shaped glyph, in ems. It is drawn at `offset` from the pen position, which then moves by `advance`."""

    outline: GlyphOutline
    offset: tuple[float, float]
    advance: float
    missing_character: str
    """The character that the font lacks, if this glyph is a fallback, and otherwise ""."""


class _FontBytes(Attribute[NDArray]):
    def convert(self, value: Any) -> NDArray:
        limits.check("the size of a font", memoryview(value).nbytes, limits.FILE_BYTES)
        return make_read_only(np.frombuffer(bytes(value), np.uint8))


class Font(SceneObject):
    """An immutable TrueType or OpenType font. `data` is a path or the file's bytes; None selects Noto Sans.

    `index` selects a font in a collection, and `variations` sets the axes of a variable font, as in `{"wght": 700}`.
    The bytes are stored in `data`, so a saved scene does not depend on the file.
    """

    data = Nullable(_FontBytes(), fixed=True, capability=None)
    index = Integer(0, 0, 0xFFFF, fixed=True, capability=None)
    variations: Attribute[Mapping[str, float]] = MappingOf(Number(), fixed=True, capability=None)

    def __init__(self, data: str | os.PathLike[str] | bytes | None = None, **attributes: Any) -> None:
        if isinstance(data, str | os.PathLike):
            path = Path(data)
            limits.check("the size of a font", path.stat().st_size, limits.FILE_BYTES)
            data, attributes = path.read_bytes(), {"name": path.name} | attributes
        super().__init__(data=data, **attributes)
        _ = self._shaper  # validate the font now

    @property
    def display_name(self) -> str:
        """Internal. The font's name in messages."""
        return self.name or ("Noto Sans" if self.data is None else "the given font")

    @cached_property
    def _shaper(self) -> Any:
        with require_extra("text", "text"):
            import uharfbuzz

        face = uharfbuzz.Face(_read_default_font() if self.data is None else self.data.tobytes(), self.index)
        if not (face.glyph_count and {"glyf", "CFF ", "CFF2"}.intersection(face.table_tags)):
            raise FormatError(f"{self.display_name}: not a TrueType or OpenType font with outlines")
        if self.index >= face.count:
            raise InvalidValueError(
                f"{self.display_name} has {face.count} fonts: index must be below that, got {self.index}"
            )
        ranges = {axis.tag: (axis.min_value, axis.max_value) for axis in face.axis_infos}
        for tag, value in self.variations.items():
            if not (tag in ranges and ranges[tag][0] <= value <= ranges[tag][1]):
                axis_list = ", ".join(f"{tag} from {low:g} to {high:g}" for tag, (low, high) in ranges.items())
                raise InvalidValueError(
                    f"{self.display_name} cannot have {tag}={value:g}; its axes are: {axis_list or 'none'}"
                )
        shaper = uharfbuzz.Font(face)
        shaper.scale = UNITS_PER_EM, UNITS_PER_EM
        shaper.set_variations(dict(self.variations))
        return shaper

    @property
    def ascent(self) -> float:
        """The extent above the baseline, in ems."""
        return float(self._shaper.get_font_extents("ltr").ascender / UNITS_PER_EM)

    @property
    def descent(self) -> float:
        """The extent below the baseline, in ems."""
        return float(-self._shaper.get_font_extents("ltr").descender / UNITS_PER_EM)

    @property
    def line_height(self) -> float:
        """The distance between consecutive baselines, in ems."""
        return self.ascent + self.descent + float(self._shaper.get_font_extents("ltr").line_gap / UNITS_PER_EM)

    @cached_property
    def _outline_cache(self) -> dict[int, GlyphOutline]:
        return {}

    def _get_outline(self, glyph_id: int) -> GlyphOutline:
        if glyph_id not in self._outline_cache:
            self._shaper.draw_glyph_with_pen(glyph_id, pen := FlatteningPen())
            outline = tessellate_contours(pen.contours)
            self._outline_cache[glyph_id] = (
                outline
                if glyph_id or len(outline.points)
                else tessellate_contours(list(np.multiply(_FALLBACK_CONTOURS, UNITS_PER_EM)))
            )
        return self._outline_cache[glyph_id]

    def _has_no_outline(self, character: str) -> bool:
        """Return whether a printable `character` has an empty outline, as the bitmap glyphs of emoji fonts do."""
        if unicodedata.category(character)[0] not in "LNPS" or character in _BLANK_CHARACTERS:
            return False
        return not len(self._get_outline(self._shaper.get_nominal_glyph(ord(character)) or 0).points)

    def build_glyphs(self, line: str, *, ligatures: bool = True) -> list[Glyph]:
        """Internal. Shape `line` into glyphs, from left to right. A character that the font lacks becomes a box."""
        shaper = self._shaper
        import uharfbuzz

        if not line:
            return []
        buffer = uharfbuzz.Buffer()
        buffer.add_codepoints(list(map(ord, line)))
        buffer.guess_segment_properties()
        buffer.cluster_level = uharfbuzz.BufferClusterLevel.CHARACTERS
        uharfbuzz.shape(shaper, buffer, {} if ligatures else {"liga": False, "clig": False})
        glyphs = []
        for info, position in zip(buffer.glyph_infos or (), buffer.glyph_positions or (), strict=True):
            outline = self._get_outline(info.codepoint)
            character = line[info.cluster]
            advance = position.x_advance / UNITS_PER_EM
            if not info.codepoint or (not len(outline.points) and self._has_no_outline(character)):
                glyphs.append(Glyph(self._get_outline(0), (0, 0), max(advance, _FALLBACK_ADVANCE), character))
            else:
                glyphs.append(
                    Glyph(outline, (position.x_offset / UNITS_PER_EM, position.y_offset / UNITS_PER_EM), advance, "")
                )
        return glyphs


@cache
def _read_default_font() -> bytes:
    with require_extra("text", "the default font"):
        import fontpkg_noto_sans

    return Path(fontpkg_noto_sans.ROOT, "files", "NotoSans[wdth,wght].ttf").read_bytes()


@cache
def get_default_font() -> Font:
    return Font()
