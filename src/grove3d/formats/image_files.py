"""The public `load_image` function."""

from grove3d.appearance.image import Image2D
from grove3d.core.errors import translate_memory_errors
from grove3d.formats.common import images
from grove3d.formats.common.input_file import InputFile, ReadableFile

_STEPS_BY_ORIENTATION = (1, 1), (1, -1), (-1, -1), (-1, 1)
"""The row and column steps of EXIF orientations 1 to 4, and of 5 to 8 after a transpose."""


@translate_memory_errors("load the image")
def load_image(file: ReadableFile) -> Image2D:
    """Read an image. `file` is a path, bytes or a binary file object, and the format is detected from the content.

    A Radiance (.hdr) or OpenEXR (.exr) file gives an HdrImage of float32 linear radiance; OpenEXR needs the `exr`
    extra. PNG, JPEG and the other formats of textures give an 8-bit Image2D, upright by its EXIF orientation. A
    malformed file raises FormatError.
    """
    input_file = InputFile.from_file(file)
    image = images.load_image(input_file.data, input_file.name)
    if (orientation := images.read_exif_orientation(input_file.data)) != 1:
        row_step, column_step = _STEPS_BY_ORIENTATION[(orientation - 1) % 4]
        pixels = image.pixels.swapaxes(0, 1) if orientation > 4 else image.pixels
        return Image2D(pixels[::row_step, ::column_step])
    return image
