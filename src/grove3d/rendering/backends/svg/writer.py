"""The SVG writer: serialises sorted faces, strokes and sprites as paths, grouped by node name."""

import base64
import hashlib
import itertools
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from html import escape
from typing import NamedTuple

import numpy as np

from grove3d.core.attribute_types import NDArray
from grove3d.core.errors import InvalidValueError
from grove3d.core.files import open_atomic, to_path
from grove3d.rendering.backends.svg.sprites import SvgSprite

_INVALID_XML_CHARACTERS = re.compile("[\x00-\x1f\ud800-\udfff\ufffe\uffff]")
_MAX_SUBPATHS = 1000
"""The maximum number of triangles or polylines in one path. XML parsers limit the length of an attribute."""

GroupPath = tuple[tuple[int, str], ...]
"""The named ancestors of a draw item, outermost first, as (scene row, name). The row distinguishes equal names."""


@dataclass(frozen=True)
class Figure:
    """A rendered SVG image. `svg` is the document text, and `size` is (width, height) in pixels."""

    svg: str = field(repr=False)
    size: tuple[int, int]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the document to `path`, whose suffix must be .svg or absent."""
        to_path(path, "path")
        if (suffix := os.path.splitext(path)[1].lower()) not in (".svg", ""):
            raise InvalidValueError(f"{os.fspath(path)}: a figure is written as .svg, not as {suffix}")
        with open_atomic(path) as file:
            file.write(self.svg.encode())

    def _repr_svg_(self) -> str:
        return self.svg


class StrokeStyle(NamedTuple):
    """Stroke parameters of lines or points. Each bit of the dash `pattern`, lowest first, is `scale` pixels long."""

    width: float
    cap: str = "round"
    pattern: int = 0xFFFF
    scale: float = 1.0

    def format_attributes(self) -> str:
        text = f' stroke-width="{self.width:g}" stroke-linecap="{self.cap if self.pattern == 0xFFFF else "butt"}"'
        if self.pattern == 0xFFFF:
            return text
        runs = [len(list(run)) for _, run in itertools.groupby(f"{self.pattern:016b}"[::-1])]
        runs = [0] * (~self.pattern & 1) + runs
        return f'{text} stroke-dasharray="{" ".join(f"{run * self.scale:g}" for run in runs + [0] * (len(runs) % 2))}"'


def pack_colors(colors: NDArray) -> NDArray:
    """Pack float RGBA `colors` as 0xRRGGBBAA."""
    packed_colors: NDArray = np.rint(colors * 255).astype(np.int64) @ (1 << 24, 1 << 16, 1 << 8, 1)
    return packed_colors


@lru_cache(maxsize=4096)
def _format_paint(property_name: str, color: int) -> str:
    opacity = "" if color & 255 == 255 else f' {property_name}-opacity="{(color & 255) / 255:.3f}"'
    return f'{property_name}="#{color >> 8:06x}"{opacity}'


def _round_coordinates(points: NDArray) -> list[list[float]]:
    rows: list[list[float]] = (points[..., :2].round(2) + 0).reshape(-1, 2 * points.shape[1]).tolist()
    return rows


def _find_runs(*keys: NDArray) -> Iterator[tuple[int, int]]:
    """Return the (start, end) of each run in which all `keys` are constant."""
    changes = np.flatnonzero(np.any([key[1:] != key[:-1] for key in keys], axis=0)) + 1
    return itertools.pairwise([0, *changes.tolist(), len(keys[0])] if len(keys[0]) else ())


class SvgElement(NamedTuple):
    """The markup of a path, with its index in the paint order and the index of its draw item."""

    paint_index: int
    item_index: int
    markup: str


def build_face_paths(
    vertices: NDArray,
    colors: NDArray,
    item_indices: NDArray,
    break_indices: NDArray,
    sprites: dict[int, SvgSprite],
    antialias: bool,
) -> list[SvgElement]:
    """Return paths for sorted triangles. A run of one opaque colour shares a path, split at `break_indices`.

    Antialiased edges have partial coverage, so the background would show between adjacent faces as a hairline seam
    (conflation). A thin stroke covers it. On a translucent face the stroke would blend twice, so that gets aliased
    edges instead.
    """
    subpaths = ["M{:.7g} {:.7g} {:.7g} {:.7g} {:.7g} {:.7g}z".format(*row) for row in _round_coordinates(vertices)]
    paint_indices = np.arange(len(colors))
    is_translucent = (colors & 255 < 255) & ~np.isin(item_indices, list(sprites))
    split_keys = (
        np.where(is_translucent, -1 - paint_indices, paint_indices // _MAX_SUBPATHS),
        np.searchsorted(break_indices, paint_indices, "right"),
    )
    paths, color_list, item_list = [], colors.tolist(), item_indices.tolist()
    for start, end in _find_runs(colors, item_indices, *split_keys):
        color, item_index, path_data = color_list[start], item_list[start], "".join(subpaths[start:end])
        edge_attributes = _format_paint("stroke", color) if color & 255 == 255 else 'shape-rendering="crispEdges"'
        paint = f"{_format_paint('fill', color)} {edge_attributes}" if antialias else _format_paint("fill", color)
        if item_index in sprites:
            markup = _format_sprite(sprites[item_index], path_data)
        else:
            markup = f'<path {paint} d="{path_data}"/>'
        paths.append(SvgElement(start, item_index, markup))
    return paths


def _format_png_href(png: bytes) -> str:
    return f'xlink:href="data:image/png;base64,{base64.b64encode(png).decode()}"'


def _format_sprite(sprite: SvgSprite, clip_path: str) -> str:
    """Return the markup of `sprite`, clipped to the path data `clip_path`."""
    left, top, right, bottom = sprite.rect.tolist()
    transform = f"matrix({right - left:.7g} 0 0 {bottom - top:.7g} {left:.7g} {top:.7g})"
    clip_id = f"clip-{hashlib.sha256(clip_path.encode() + sprite.png).hexdigest()[:12]}"  # unique across figures
    return (
        f'<clipPath id="{clip_id}"><path shape-rendering="crispEdges" d="{clip_path}"/></clipPath>'
        f'<g clip-path="url(#{clip_id})"><image width="1" height="1" preserveAspectRatio="none"'
        f' transform="{transform}" {_format_png_href(sprite.png)}/></g>'
    )


def build_stroke_paths(
    endpoints: NDArray,
    colors: NDArray,
    item_indices: NDArray,
    paint_indices: NDArray,
    stroke_styles: dict[int, StrokeStyle],
) -> list[SvgElement]:
    """Return paths for sorted segments. `stroke_styles` is keyed by item index."""
    rows, paths = _round_coordinates(endpoints), []
    for start, end in _find_runs(colors, item_indices, paint_indices):
        item_index, polylines = int(item_indices[start]), list(_chain_segments(rows[start:end]))
        paint = (
            f'fill="none" {_format_paint("stroke", int(colors[start]))}{stroke_styles[item_index].format_attributes()}'
        )
        for first in range(0, len(polylines), _MAX_SUBPATHS):
            path_data = "".join(polylines[first : first + _MAX_SUBPATHS])
            paths.append(SvgElement(int(paint_indices[start]), item_index, f'<path {paint} d="{path_data}"/>'))
    return paths


def _chain_segments(segments: list[list[float]]) -> Iterator[str]:
    """Chain `segments` into polylines, to minimise a plotter's pen lifts."""
    adjacency: dict[str, dict[str, None]] = defaultdict(dict)
    for x, y, to_x, to_y in segments:
        start_point, end_point = f"{x:.7g} {y:.7g}", f"{to_x:.7g} {to_y:.7g}"
        adjacency[start_point][end_point] = adjacency[end_point][start_point] = None
    for start in sorted(adjacency, key=lambda point: not len(adjacency[point]) % 2):  # odd degree first
        while adjacency[start]:
            polyline = [start]
            while next_points := adjacency[polyline[-1]]:
                polyline.append(next_points.popitem()[0])
                adjacency[polyline[-1]].pop(polyline[-2], None)
            # some viewers skip length 0
            yield (f"M{start}h.01" if polyline == [start, start] else f"M{' '.join(polyline)}")


def _wrap_in_groups(elements: Iterable[SvgElement], group_paths: dict[int, GroupPath]) -> Iterator[str]:
    """Wrap `elements` in a <g> for each named node. A node whose elements are not consecutive gets several."""
    open_path: GroupPath = ()
    id_counts = Counter[str]()
    for _, item_index, markup in elements:
        if (group_path := group_paths[item_index]) != open_path:
            common_depth = len(set(open_path) & set(group_path))
            yield from ["</g>"] * (len(open_path) - common_depth)
            for _, name in group_path[common_depth:]:
                stem = re.sub(r"^(?![a-zA-Z_])|[^a-zA-Z0-9_-]+", "_", name)
                id_counts[stem] += 1
                element_id = stem if id_counts[stem] == 1 else f"{stem}.{id_counts[stem]}"
                title = escape(_INVALID_XML_CHARACTERS.sub(" ", name))
                yield f'<g id="{element_id}" inkscape:label="{title}"><title>{title}</title>'
            open_path = group_path
        yield markup
    yield from ["</g>"] * len(open_path)


def build_document(
    size: tuple[int, int],
    background: Sequence[float] | bytes,
    elements: Iterable[SvgElement],
    group_paths: dict[int, GroupPath],
    antialias: bool,
) -> Figure:
    """Return the complete SVG document. `background` is an RGBA colour or PNG bytes."""
    size_attributes = f'width="{size[0]}" height="{size[1]}"'
    shape_rendering = "" if antialias else ' shape-rendering="crispEdges"'
    lines = [
        '<svg xmlns="http://www.w3.org/2000/svg" xmlns:xlink="http://www.w3.org/1999/xlink"'
        ' xmlns:inkscape="http://www.inkscape.org/namespaces/inkscape"'
        f' class="grove3d" {size_attributes} viewBox="0 0 {size[0]} {size[1]}"'
        f' stroke-linejoin="round"{shape_rendering}>',
        '<style>.grove3d path[fill^="#"] { vector-effect: non-scaling-stroke }</style>',
    ]
    if isinstance(background, bytes):
        lines.append(f"<image {size_attributes} {_format_png_href(background)}/>")
    elif background[3]:
        lines.append(
            f"<rect {size_attributes} {_format_paint('fill', int(pack_colors(np.array(background).clip(0, 1))))}/>"
        )
    return Figure("\n".join([*lines, *_wrap_in_groups(elements, group_paths), "</svg>\n"]), size)
