"""Contact sheets: a grid of captioned thumbnails of a batch's outputs."""

import math
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from grove3d.offline.file_extensions import VIDEO_EXTENSIONS
from grove3d.rendering.frame import Frame

_MAX_CELL_SIZE, _MAX_SHEET_WIDTH = 200, 8192
"""In pixels. Cells shrink if the sheet would exceed the maximum width."""
_GAP, _CAPTION_HEIGHT = 6, 18
_TEXT_COLOR, _ERROR_COLOR = (40, 40, 40), (200, 30, 30)


def build_contact_sheet(outputs: Sequence[Path | None], names: Sequence[str]) -> Frame:
    """Return a grid of `outputs` captioned with `names`. An output of None is marked as failed."""
    column_count = math.ceil(math.sqrt(len(outputs))) or 1
    cell_size = max(min(_MAX_CELL_SIZE, _MAX_SHEET_WIDTH // column_count - _GAP), 8)
    thumbnails = [None if path is None else _load_thumbnail(path, cell_size) for path in outputs]
    height = max((thumbnail.height for thumbnail in thumbnails if thumbnail), default=cell_size)
    stride_x, stride_y = cell_size + _GAP, height + _CAPTION_HEIGHT + _GAP
    row_count = math.ceil(len(outputs) / column_count)
    sheet = Image.new("RGBA", (column_count * stride_x + _GAP, row_count * stride_y + _GAP), "white")
    image_draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(12)
    for index, (path, thumbnail, name) in enumerate(zip(outputs, thumbnails, names, strict=True)):
        x, y = _GAP + index % column_count * stride_x, _GAP + index // column_count * stride_y
        color = _ERROR_COLOR if path is None else _TEXT_COLOR
        if thumbnail:
            sheet.alpha_composite(
                thumbnail, (x + (cell_size - thumbnail.width) // 2, y + (height - thumbnail.height) // 2)
            )
        else:
            image_draw.rectangle((x, y, x + cell_size - 1, y + height - 1), outline=color)
            image_draw.text((x + cell_size / 2, y + height / 2), "no picture" if path else "failed", color, font, "mm")
        caption = _strip_accents(name.rpartition(".")[0])
        while font.getlength(caption) > cell_size and len(caption) > 4:
            caption = "..." + caption[4:]
        image_draw.text((x + cell_size / 2, y + height + _CAPTION_HEIGHT / 2), caption, color, font, "mm")
    return Frame({"color": np.asarray(sheet)})


def _strip_accents(text: str) -> str:
    """Remove accents, which Pillow's default font lacks, and replace unprintable characters."""
    characters = (
        character for character in unicodedata.normalize("NFKD", text) if not unicodedata.combining(character)
    )
    return "".join(character if character.isprintable() else "?" for character in characters)


def _load_thumbnail(path: Path, cell_size: int) -> Image.Image | None:
    """Return a thumbnail of an image, a video's first frame or an .npz file's colour, or None if there is none."""
    if path.suffix == ".npz":
        with np.load(path) as arrays:
            image = Image.fromarray(arrays["color"]) if "color" in arrays else None
    elif path.suffix in VIDEO_EXTENSIONS:
        import av

        with av.open(path.absolute()) as container:
            image = next(container.decode(video=0)).to_image().convert("RGBA")
    elif Image.registered_extensions().get(path.suffix) in Image.OPEN:
        with Image.open(path) as source_image:
            image = source_image.convert("RGBA")
    else:
        return None
    if image:
        image.thumbnail((cell_size, cell_size))
    return image
