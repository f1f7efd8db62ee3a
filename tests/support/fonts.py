"""A small synthetic font with known metrics and glyph areas, built as variable TrueType or as CFF."""

import io

from fontTools.fontBuilder import FontBuilder
from fontTools.pens.t2CharStringPen import T2CharStringPen
from fontTools.pens.ttGlyphPen import TTGlyphPen
from fontTools.ttLib.tables.TupleVariation import TupleVariation

ADVANCE, KERNING, LINE_HEIGHT = 0.7, -0.12, 1.1


def make_rectangle(left, bottom, right, top):
    return [(left, bottom), (left, top), (right, top), (right, bottom)]


POLYGONS = {
    ".notdef": [],
    " ": [],
    "E": [],  # like a bitmap-only emoji
    "I": [make_rectangle(0, 0, 200, 500)],
    "O": [make_rectangle(0, 0, 600, 600), make_rectangle(200, 200, 400, 400)[::-1]],
    "T": [make_rectangle(0, 400, 600, 600), make_rectangle(200, 0, 400, 600)],
    "Q": [make_rectangle(0, 0, 600, 600), make_rectangle(100, 100, 500, 500)[::-1], make_rectangle(200, 200, 400, 400)],
    "H": [
        make_rectangle(0, 0, 700, 700),
        *[make_rectangle(x, y, x + 100, y + 100)[::-1] for x in (100, 300, 500) for y in (100, 300, 500)],
    ],
    "X": [[(0, 0), (600, 600), (600, 0), (0, 600)]],
}
AREAS = {"I": 0.1, "O": 0.32, "T": 0.2, "Q": 0.24, "H": 0.4, "X": 0.18}
ARCH_AREA = 2 / 3 * 0.6 * 0.45
"""The area of "D", which is bounded by a parabola."""


def draw_glyph(character, pen):
    if character == "D":
        pen.moveTo((0, 0))
        pen.qCurveTo((300, 900), (600, 0))
        pen.closePath()
    for first, *others in POLYGONS.get(character, ()):
        pen.moveTo(first)
        for point in others:
            pen.lineTo(point)
        pen.closePath()
    return pen


def build_font_bytes(cff=False):
    """Return the font file. The TrueType version has a weight axis, at whose maximum "I" is twice as wide."""
    names = {character: character.replace(" ", "space") for character in [*POLYGONS, "D"]}
    builder = FontBuilder(1000, isTTF=not cff)
    builder.setupGlyphOrder(list(names.values()))
    builder.setupCharacterMap({ord(character): name for character, name in names.items() if len(character) == 1})
    builder.setupNameTable({"familyName": "Known", "styleName": "Regular"})
    if cff:
        char_strings = {
            name: draw_glyph(character, T2CharStringPen(700, None)).getCharString() for character, name in names.items()
        }
        builder.setupCFF("Known", {}, char_strings, {})
    else:
        builder.setupGlyf({name: draw_glyph(character, TTGlyphPen(None)).glyph() for character, name in names.items()})
        builder.setupFvar([("wght", 400, 400, 800, "Weight")], [])
        builder.setupGvar({"I": [TupleVariation({"wght": (0, 1, 1)}, [(0, 0)] * 2 + [(200, 0)] * 2 + [(0, 0)] * 4)]})
    builder.setupHorizontalMetrics(dict.fromkeys(names.values(), (round(ADVANCE * 1000), 0)))
    builder.setupHorizontalHeader(ascent=800, descent=-200, lineGap=100)
    builder.addOpenTypeFeatures(f"feature kern {{ pos T I {round(KERNING * 1000)}; }} kern;")
    builder.save(file := io.BytesIO())
    return file.getvalue()
