"""Text layout for Text3D and Text2D: line splitting, justification and glyph positioning."""

from collections.abc import Iterable
from enum import StrEnum, auto
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from grove3d.core import limits
from grove3d.core.attribute_types import Choice, Nullable, Number, Ref, Text
from grove3d.core.capabilities import suspend_read_checks
from grove3d.core.change_tracking import INHERITED, STATE
from grove3d.core.errors import issue_warning, translate_memory_errors
from grove3d.core.objects import SceneObject
from grove3d.geometry.fonts import Font, get_default_font
from grove3d.geometry.outlines import GlyphOutline, concatenate_outlines


class Justify(StrEnum):
    """The horizontal alignment: which part of each line is at x = 0."""

    LEFT = auto()
    CENTER = auto()
    RIGHT = auto()


class _LimitedText(Text):
    def convert(self, value: Any) -> str:
        text = super().convert(value)
        limits.check("the number of characters", len(text), limits.TEXT_LENGTH)
        return text


class Lettering(SceneObject):
    """The base of objects that are generated from `text`, and regenerated when it or a layout setting is assigned.

    `font` is a Font, a path or bytes; None selects Noto Sans. `spacing` is added between characters, in ems.
    `line_spacing` multiplies the font's line height.
    """

    _settings: ClassVar[tuple[str, ...]] = ("text", "font", "justify", "spacing", "line_spacing")

    text = _LimitedText()
    font = Nullable(Ref(Font, factory=Font))
    justify = Choice(Justify, Justify.LEFT)
    spacing = Number(0, -1e3, 1e3)
    line_spacing = Number(1, -1e3, 1e3)

    if not TYPE_CHECKING:

        def __setattr__(self, name, value):
            if name in self._settings:
                self.update(**{name: value})
            else:
                super().__setattr__(name, value)

    def _build_attributes(self) -> dict[str, Any]:
        """Return the values of the attributes that are generated from the settings."""
        raise NotImplementedError

    def _on_update(self, names: Iterable[str]) -> None:
        if not set(names).isdisjoint(self._settings):
            with suspend_read_checks(), translate_memory_errors("lay out the text"):
                generated = self._build_attributes()
            self.__dict__.update(
                {name: self._attributes[name].convert_checked(self, value) for name, value in generated.items()}
            )
            self._notify_change(STATE | INHERITED)

    def _split_lines(self) -> list[str]:
        return self.text.removeprefix("\ufeff").expandtabs(4).splitlines()

    def _build_outline(self) -> GlyphOutline:
        """Lay out the text as one outline in ems, with the first baseline at y = 0."""
        font, spacing = self.font or get_default_font(), self.spacing
        alignment, line_advance = list(Justify).index(self.justify) / 2, self.line_spacing * font.line_height
        glyph_outlines: list[GlyphOutline] = []
        missing_characters: dict[str, None] = {}
        for line_index, line in enumerate(self._split_lines()):
            glyphs = font.build_glyphs(line, ligatures=not spacing)
            advances = [glyph.advance and glyph.advance + spacing for glyph in glyphs]
            x = (spacing - sum(advances)) * alignment
            for (outline, (offset_x, offset_y), _, character), advance in zip(glyphs, advances, strict=True):
                glyph_outlines.append(
                    outline._replace(
                        points=np.add(outline.points, (x + offset_x, offset_y - line_index * line_advance))
                    )
                )
                x += advance
                if character:
                    missing_characters[character] = None
        if missing_characters:
            character_list = ", ".join(f"{character!r} (U+{ord(character):04X})" for character in missing_characters)
            issue_warning(f"{font.display_name} has no glyph for {character_list}; substituting a box")
        return concatenate_outlines(glyph_outlines)
