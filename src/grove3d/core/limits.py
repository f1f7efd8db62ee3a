"""Resource limits. Each docstring gives what is counted and then the reason; docs/limits.md is generated from them."""

from grove3d.core.errors import LimitError

FRAME_SIDE = 16_384
"""Pixels along either side of a frame or viewport. Edge functions fit in 32 bits up to this size."""

IMAGE_SIDE = 16_384
"""Pixels along any side of an image, a label or a sprite's crop. Any frame can be used as a texture."""

TEXELS = 1 << 29
"""Pixels in all slices or faces of one texture, or in an M3G file's blank images. Texel indices are 32-bit."""

TEXTURE_UNITS = 16
"""Texture units in one appearance. Each adds code to the compiled shader."""

VARYINGS = 256
"""Scalar varyings per vertex. Each thread reserves storage for them at every vertex of a meshlet."""

DRAWN_CLUSTERS = 1 << 24
"""Meshlets (up to 64 vertices each) in one frame, over all instances. The sort key has 24 bits for their index."""

FILE_BYTES = 1 << 31
"""Bytes in one model or image file, and in any one block after decompression. Files are read fully into memory."""

IMPLIED_BYTES = 1 << 29
"""Bytes of arrays that a glTF file may expand to, by sparse, compressed or repeated data, beyond 16 times its size.

Otherwise a small file could exhaust memory.
"""

FILE_PIXELS = 1 << 31
"""Pixels in all the image files of one model. A uniform 1 GB image compresses to a few kilobytes."""

FILE_NODES = 1 << 20
"""Nodes, or objects of any one type, in a file that is read or written. Each allocates a Python object."""

FILE_ELEMENTS = 1 << 27
"""Vertices or primitives in one mesh of a file, or in a scene whose instances are expanded for saving.

At this count the positions alone take 1.5 GiB.
"""

FILE_DEPTH = 16
"""Files in a chain of nested external references. All stay in memory until the last is read."""

FILE_REFERENCES = 1 << 12
"""External references in an M3G file and in all files it references. Repeated references grow exponentially."""

RUNS = 1 << 20
"""Draw runs in one scene: changes of layer, ordered-group child or drawing mode. Their index is in the sort key."""

LAYERS = 1 << 16
"""Translucent surfaces that each cover a full 64x64 pixel tile. All their fragments are stored until they are sorted.
"""

SCENE_PATHS = 1 << 22
"""Nodes below one root, where a shared node counts once for each path to it.

Each has a row in the scene table, and 30 nested pairs of links would need a billion rows.
"""

TEXT_LENGTH = 100_000
"""Characters in one Text3D or Text2D. Each adds its glyph's outline."""

TRANSMISSION_LAYERS = 4
"""Transmissive surfaces that are seen one through another. Farther ones are left out, because each costs two passes."""

VECTOR_PRIMITIVES = 1 << 22
"""Points, lines and triangles in a vector drawing, over all instances, before and after intersecting faces are split.

Each may become an SVG element, and editors cannot open larger files.
"""

VECTOR_OVERLAPS = 1 << 27
"""Pairs of overlapping triangles in a vector drawing. All are stored for depth sorting, and can grow quadratically."""

VIDEO_FRAMES = 1 << 22
"""Frames in one video. That is more than 38 hours at 30 frames per second."""


def check(description: str, value: int, limit: int) -> None:
    """Raise LimitError if `value` > `limit`. `description` names the quantity in the message."""
    if value > limit:
        raise LimitError(f"{description} is {value:,}, past the limit of {limit:,}")
