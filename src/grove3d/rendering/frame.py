"""Frame: the output arrays of one render call, and their export to image and .npz files."""

import io
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from grove3d.appearance.image import encode_png
from grove3d.core.attribute_types import NDArray
from grove3d.core.errors import InvalidValueError, issue_warning
from grove3d.core.files import WritableFile, get_output_name, open_output, select_suffix
from grove3d.rendering.exr_output import encode_exr
from grove3d.rendering.outputs import OUTPUTS
from grove3d.scene.node import Node

if TYPE_CHECKING:
    from PIL import Image

VECTOR_FORMATS = {"PDF", "EPS"}
"""Vector formats, in which Pillow can only embed a raster image."""
_FORMATS_WITHOUT_ALPHA = {"JPEG", "PPM", "PCX", "EPS", "BMP"}
_STUB_FORMATS = {"BUFR", "GRIB", "HDF5", "WMF"}
"""Pillow registers these as writable, but has no encoder for them."""


def get_image_format(path: str | os.PathLike[str], suffix: str | None = None) -> str:
    """Return Pillow's name of the writable format for `suffix`, by default the extension of `path`."""
    from PIL import Image

    if (suffix := suffix or Path(path).suffix.lower()) == ".png":  # avoids importing all of Pillow's plug-ins
        return "PNG"
    image_format = Image.registered_extensions().get(suffix)
    if image_format is None or image_format not in Image.SAVE or image_format in _STUB_FORMATS:
        raise InvalidValueError(f"{os.fspath(path)}: cannot write an image as {suffix or 'no extension'!r}; try .png")
    return image_format


def encode_image(image: "Image.Image", image_format: str, name: str) -> bytes:
    """Return the RGBA `image` as a file in Pillow's `image_format`. `name` is the file name for error messages.

    This encodes in memory: Pillow writes directly to a real file's descriptor, and misses short writes on a full disk.
    """
    if image_format in _FORMATS_WITHOUT_ALPHA:
        image = composite_over_white(image)
    options: dict[str, Any] = {"compress_level": 3} if image_format == "PNG" else {"quality": 92}
    try:
        image.save(encoded := io.BytesIO(), image_format, **options)
    except (OSError, TypeError, ValueError) as error:  # the format does not support the image's mode or size
        raise InvalidValueError(f"{name}: {error}") from None
    return encoded.getvalue()


def composite_over_white(image: "Image.Image") -> "Image.Image":
    """Return the RGBA `image` composited over white, as RGB."""
    from PIL import Image

    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")


def _make_output_property(name: str, docstring: str) -> Any:
    def get_output(frame: "Frame") -> NDArray:
        if name not in frame.arrays:
            raise AttributeError(f"this frame has no {name} output; request it with outputs=")
        return frame.arrays[name]

    return property(get_output, doc=docstring)


class Frame:
    """The output arrays of one render, top row first. The caller owns them: later renders do not modify them.

    All outputs except `color` and `linear_color` are sampled at the pixel centre and never blended. `arrays` maps
    output names to arrays. If `node_id` was requested, `nodes` maps ids to the drawn nodes. Indexing a multi-view frame
    returns one view's frame.
    """

    color: NDArray = _make_output_property("color", "(height, width, 4) uint8: RGB and straight alpha.")
    linear_color: NDArray = _make_output_property(
        "linear_color", "(height, width, 4) float32: linear RGB before exposure and tone mapping, and straight alpha."
    )
    depth: NDArray = _make_output_property(
        "depth", "(height, width) float32: the distance along the view axis, or 0 for background."
    )
    node_id: NDArray = _make_output_property(
        "node_id", "(height, width) int32: the node's index in `scene.walk()`, or -1."
    )
    user_id: NDArray = _make_output_property(
        "user_id", "(height, width) int32: the `user_id` of the node or its nearest ancestor that has one, or 0."
    )
    submesh_id: NDArray = _make_output_property(
        "submesh_id", "(height, width) int32: the submesh index (0 without any), or -1."
    )
    instance_id: NDArray = _make_output_property(
        "instance_id", "(height, width) int32: the instance index (0 without any), or -1."
    )
    triangle_id: NDArray = _make_output_property(
        "triangle_id", "(height, width) int32: the row of `triangles`, `lines` or `points`, or -1."
    )
    barycentrics: NDArray = _make_output_property(
        "barycentrics", "(height, width, 3) float32: the vertex weights, or zeros."
    )
    normal: NDArray = _make_output_property(
        "normal", "(height, width, 3) float32: the unit normal in world space, or zeros."
    )
    texcoords: NDArray = _make_output_property(
        "texcoords", "(height, width, 2) float32: the mesh's `texcoords`, or zeros."
    )
    position: NDArray = _make_output_property(
        "position", "(height, width, 3) float64: the point in world space, or zeros."
    )

    def __init__(
        self,
        arrays: dict[str, NDArray],
        nodes: Mapping[int, Node] | None = None,
        explanation: Callable[[], str] | None = None,
    ) -> None:
        """Internal. Renderers construct frames."""
        self.arrays, self.nodes = arrays, nodes or {}
        self._explanation = explanation
        self._scene: Node | None = None
        """Set only to keep the scene alive for `explain`; a frame otherwise references it weakly."""

    def __getitem__(self, view: int) -> "Frame":
        name, array = next(iter(self.arrays.items()))
        if array.ndim == 2 + len(OUTPUTS[name].channels):
            raise TypeError("only a multi-view frame can be indexed; index an array such as frame.color instead")
        if isinstance(view, int) and not -len(array) <= view < len(array):
            raise IndexError(f"view {view} is out of range for a frame of {len(array)} views")
        return Frame({name: array[view] for name, array in self.arrays.items()}, self.nodes)

    @property
    def size(self) -> tuple[int, int]:
        """(width, height) in pixels."""
        name, array = next(iter(self.arrays.items()))
        height, width = array.shape[: array.ndim - len(OUTPUTS[name].channels)][-2:]
        return width, height

    def explain(self) -> str:
        """Return a description of why the frame is empty or black, based on the current scene and camera."""
        if self._explanation is None:
            raise InvalidValueError("explain() requires a frame returned directly by Renderer.render")
        return self._explanation()

    def to_pillow(self) -> "Image.Image":
        """Return `color` as an RGBA Pillow image."""
        from PIL import Image

        return Image.fromarray(self._get_single_view("color", "an image"))

    def _get_single_view(self, name: str, purpose: str) -> NDArray:
        if name not in self.arrays:
            raise InvalidValueError(f"{purpose} needs the {name} output, but this frame has {', '.join(self.arrays)}")
        if (pixels := self.arrays[name]).ndim != 3:
            raise InvalidValueError(f"expected one view, got {len(pixels)}; select one, such as frame[0]")
        return pixels

    def save(self, path: WritableFile, *, format: str | None = None) -> None:
        """Write `color` as an image, `linear_color` as an `.exr` file, or every output as an `.npz` file.

        `path` is a path or a binary file object. `format` is a file extension such as "jpg". It defaults to that of
        `path`, or to "png" for a file object without one. For a format without alpha, the image is composited over
        white.
        """
        name = get_output_name(path)
        suffix = select_suffix(name, format) or ("" if isinstance(path, str | os.PathLike) else ".png")
        if suffix == ".npz":
            with open_output(path) as file:
                np.savez_compressed(file, allow_pickle=False, **self.arrays)
            return
        if suffix == ".exr":
            image_format, encoded = "EXR", encode_exr(self._get_single_view("linear_color", "an .exr file"))
        else:
            image_format = get_image_format(name, suffix)
            encoded = encode_image(self.to_pillow(), image_format, name)
        with open_output(path) as file:
            file.write(encoded)
        if image_format in VECTOR_FORMATS:
            issue_warning(f"{name}: the file holds a raster image; g3.render_svg makes vector drawings")

    def _repr_png_(self) -> bytes | None:
        return encode_png(self.color) if "color" in self.arrays and self.color.ndim == 3 else None

    def __getstate__(self) -> dict[str, object]:
        return {"arrays": self.arrays, "nodes": {}, "_explanation": None, "_scene": None}

    def __repr__(self) -> str:
        return f"Frame({', '.join(f'{name} {array.shape}' for name, array in self.arrays.items())})"
