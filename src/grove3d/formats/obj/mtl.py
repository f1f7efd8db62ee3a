"""Parser for Wavefront MTL material libraries: one `MtlMaterial` for each `newmtl` statement."""

import re
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from grove3d.appearance.image import Image2D
from grove3d.appearance.texture import Texture2D
from grove3d.appearance.texture_unit import TextureUnit
from grove3d.core import limits
from grove3d.core.attribute_types import MAX_MAGNITUDE, NDArray
from grove3d.core.srgb import encode_srgb
from grove3d.formats.common.input_file import InputFile
from grove3d.formats.common.precision import quantize_colors
from grove3d.formats.common.text_encoding import decode_file_name, decode_text, format_token, normalize_encoding

FloatTuple = tuple[float, ...]

SIGNATURE = b"# Written by Grove3D"

_COLOR_KEYWORDS = (b"ka", b"kd", b"ks", b"ke", b"tf")
UNSUPPORTED_SCALAR_KEYWORDS = b"pc", b"ps", b"aniso"
"""Clear coat, sheen and anisotropy, which no Grove3D material supports."""
_SCALAR_KEYWORDS = (b"ns", b"d", b"tr", b"illum", b"pr", b"pm", *UNSUPPORTED_SCALAR_KEYWORDS)
CLASSIC_MAP_KEYWORDS = b"map_kd", b"map_ka", b"map_ke", b"map_d"
NORMAL_MAP_KEYWORDS = b"norm", b"bump"
REFLECTANCE_MAP_KEYWORDS = b"map_pr", b"map_ns", b"map_ks", b"map_pm"
_UNPREFIXED_MAP_KEYWORDS = b"norm", b"bump", b"refl", b"disp", b"decal"
_KEYWORD_ALIASES = {
    b"map_bump": b"bump",
    b"map_kn": b"norm",
    b"map_refl": b"refl",
    b"map_disp": b"disp",
    b"map_opacity": b"map_d",
}
_BLENDER_KEYWORD_ALIASES = _KEYWORD_ALIASES | {b"map_ns": b"map_pr", b"map_refl": b"map_pm", b"refl": b"map_pm"}
_BLENDER_HEADER = re.compile(rb"(?i)\s*#\s*Blender(?!3D)")
"""Versions up to 2.49, which wrote "Blender3D", had no colour management."""
_UNTINTED_MAP_HEADER = re.compile(rb"(?i)(?:\s*#[^\r\n]*[\r\n]){0,4}?\s*#[^\r\n]*(?:3ds Max|SketchUp)")
"""Matches a library from a program in which a texture replaces the diffuse colour."""

_MAP_OPTION = (
    rb"-(?:(o|s|t|mm)((?:\s+[-+]?[.,]?\d[-+\d.,e]*(?!\S)){1,3})"
    rb"|(blendu|blendv|bm|boost|cc|clamp|colorspace|imfchan|texres|type)\s+(\S+))"
)
_LEADING_OPTION = re.compile(_MAP_OPTION + rb"\s+", re.IGNORECASE)
_TRAILING_OPTION = re.compile(rb"\s" + _MAP_OPTION + rb"$", re.IGNORECASE)
_MAX_MAP_STATEMENT_BYTES = 4096

_LINEAR_RGB_FROM_XYZ = np.array([(3.2406, -1.5372, -0.4986), (-0.9689, 1.8758, 0.0415), (0.0557, -0.2040, 1.0570)])


class MtlTextureMap(NamedTuple):
    file_name: str
    offset: FloatTuple
    scale: FloatTuple
    clamp: bool
    bump_multiplier: float
    """The `-bm` option of a bump or normal map."""
    channel: bytes
    """The `-imfchan` option of a scalar map, or empty."""
    base_and_gain: FloatTuple
    """The `-mm` option: a value v from 0 to 1 becomes base + gain * v."""

    def remap_values(self, pixels: NDArray) -> NDArray:
        """Apply `base_and_gain` to the uint8 `pixels`."""
        base, gain = self.base_and_gain
        return quantize_colors(base + gain * np.linspace(0, 1, 256))[pixels] if (base, gain) != (0, 1) else pixels

    def extract_scalars(self, image: Image2D, default_channel: bytes = b"l") -> NDArray:
        """Return the remapped (height, width) uint8 values of a channel of `image`: r, g, b, m (alpha) or l (mean)."""
        rgba, channel_index = image.rgba(), b"rgbm".find(self.channel or default_channel)
        if channel_index >= 0:
            return self.remap_values(rgba[..., channel_index])
        return self.remap_values(np.asarray(rgba[..., :3].sum(axis=2, dtype=np.uint16) // 3, np.uint8))

    def create_texture(self, image: Image2D) -> Texture2D:
        return Texture2D(image, wrap="clamp" if self.clamp else "repeat")

    def create_unit(self, texture: Texture2D, mode: str = "modulate") -> TextureUnit:
        transform = None
        if (self.offset, self.scale) != ((0, 0), (1, 1)):
            transform = np.diag([*self.scale, 1.0, 1.0])
            transform[:2, 3] = self.offset
        return TextureUnit(texture, matrix=transform, mode=mode)


@dataclass
class MtlMaterial:
    """One material's statements, by lower-case keyword. Colours are sRGB."""

    name: str
    library: InputFile | None = None
    """The MTL file, or None for Java 3D's built-in materials."""
    is_literal: bool = False
    """Whether to use the values as written, without the heuristics for exporter defaults."""
    colors: dict[bytes, FloatTuple] = field(default_factory=dict)
    scalars: dict[bytes, float] = field(default_factory=dict)
    maps: dict[bytes, MtlTextureMap] = field(default_factory=dict)
    is_from_blender: bool = False
    map_replaces_color: bool = False
    """Whether the exporting program shows `map_Kd` in place of `Kd`, where MTL specifies their product."""


def _parse_floats(tokens: list[bytes]) -> FloatTuple:
    values = tuple(float(token.replace(b",", b".")) for token in tokens)
    if not values or not all(abs(value) < MAX_MAGNITUDE for value in values):
        raise ValueError
    return values


def _parse_color(tokens: list[bytes], is_linear: bool) -> FloatTuple:
    """Return the sRGB colour of the arguments `r [g b]` or `xyz x [y z]`."""
    is_xyz = tokens[:1] == [b"xyz"]
    values = _parse_floats(tokens[is_xyz:][:3])
    color = np.array((*values, values[0], values[0])[:3])
    if is_xyz:
        color = _LINEAR_RGB_FROM_XYZ @ color
    if is_xyz or is_linear:
        color = np.where(color < 1, encode_srgb(color), 1)
    return tuple(color.clip(0, 1).tolist())


def _parse_texture_map(arguments: bytes) -> MtlTextureMap:
    """Parse a file name, which may contain spaces, with options in any order before or after it."""
    name, options = re.sub(rb"\s#\s.*", b"", arguments[:_MAX_MAP_STATEMENT_BYTES]).strip(), {}
    while option_match := _LEADING_OPTION.match(name) or _TRAILING_OPTION.search(name):
        options[(option_match[1] or option_match[3]).lower()] = (option_match[2] or option_match[4]).lower().split()
        name = (name[: option_match.start()] + name[option_match.end() :]).strip()
    offset, scale = _parse_floats(options.get(b"o", [b"0"])), _parse_floats(options.get(b"s", [b"1"]))
    return MtlTextureMap(
        file_name=decode_file_name(name.strip(b'"')),
        offset=(*offset, 0)[:2],
        scale=(*scale, 1)[:2],
        clamp=options.get(b"clamp") == [b"on"],
        bump_multiplier=_parse_floats(options.get(b"bm", [b"1"]))[0],
        channel=options.get(b"imfchan", [b""])[0][:1],
        base_and_gain=(*_parse_floats(options.get(b"mm", [b"0"])), 1)[:2],
    )


def read_library(library: InputFile) -> dict[bytes, MtlMaterial]:
    """Return the materials of `library` by name. A malformed statement is skipped with a warning."""
    definitions: dict[bytes, MtlMaterial] = {}
    text, current, problems = normalize_encoding(library.data), MtlMaterial(""), []
    limits.check("the number of materials in a library", text.lower().count(b"newmtl"), limits.FILE_NODES)
    is_literal, is_from_blender = text.startswith(SIGNATURE), bool(_BLENDER_HEADER.match(text))
    map_replaces_color = is_from_blender or bool(_UNTINTED_MAP_HEADER.match(text, 0, 1024))
    aliases = _BLENDER_KEYWORD_ALIASES if is_from_blender else _KEYWORD_ALIASES
    for line_number, line in enumerate(text.splitlines(), 1):
        keyword, *tail = line.split(None, 1) or [b""]
        keyword, arguments = aliases.get(keyword.lower(), keyword.lower()), b"".join(tail).strip()
        tokens = [token for token in arguments.lower().partition(b"#")[0].split() if token != b"-halo"]
        try:
            if keyword == b"newmtl":
                current = MtlMaterial(
                    decode_text(arguments),
                    library,
                    is_literal,
                    is_from_blender=is_from_blender,
                    map_replaces_color=map_replaces_color,
                )
                definitions[arguments] = current
            elif keyword in _COLOR_KEYWORDS:
                current.colors[keyword] = _parse_color(tokens, is_from_blender and keyword in (b"kd", b"ke"))
            elif keyword in _SCALAR_KEYWORDS:
                current.scalars[keyword] = _parse_floats(tokens[:1])[0]
            elif arguments and (keyword.startswith(b"map_") or keyword in _UNPREFIXED_MAP_KEYWORDS):
                current.maps[keyword] = _parse_texture_map(arguments)
                library.declare_reference(current.maps[keyword].file_name)
        except ValueError:
            problems.append(f"line {line_number} is skipped: expected finite numbers, got {format_token(line.strip())}")
    if problems:
        library.warn(problems[0] + (f" ({len(problems) - 1} more such lines)" if problems[1:] else ""))
    if not definitions and b"\0" in library.data:
        library.warn("not an MTL file")
    return definitions
