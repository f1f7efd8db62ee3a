"""Builds a glTF document with its single buffer and its images, deduplicating binary data by content."""

import base64
import zlib
from typing import Any
from urllib.parse import quote

import msgspec
import numpy as np

from grove3d.appearance.image import Image2D
from grove3d.core import limits
from grove3d.core.attribute_types import NDArray
from grove3d.core.errors import InvalidValueError
from grove3d.formats.common.images import MAX_WEBP_SIZE, encode_image_as_png, encode_webp, get_encoded_image
from grove3d.formats.common.output_file import OutputFile
from grove3d.formats.gltf import container, schema
from grove3d.formats.gltf.writing import load_limits
from grove3d.formats.gltf.writing.metadata import GltfMetadataWriter
from grove3d.shading.modes import ImageFormat

_ACCESSOR_TYPES = {width: name for name, width in schema.TYPE_WIDTHS.items()}
_IMAGE_SIGNATURES = {"png": b"\x89PNG", "jpeg": b"\xff\xd8\xff", "webp": b"RIFF"}


def encode_json(document: Any) -> bytes:
    try:
        return msgspec.json.encode(document)
    except UnicodeError as error:
        raise InvalidValueError(f"a name cannot be written as UTF-8: {error}") from None


class DocumentBuilder:
    """Stores identical bytes once, whatever their usage. With `webp`, images are encoded as WebP instead of PNG."""

    def __init__(self, output_file: OutputFile, webp: bool) -> None:
        self.output_file, self.webp = output_file, webp
        self.document = schema.Document(schema.Asset("2.0", generator="Grove3D"))
        self.blocks: list[bytes | memoryview] = []
        self.encoded_images: list[bytes] = []
        """The encoded bytes of each entry in `document.images`."""
        self.metadata = GltfMetadataWriter()
        self.animations_by_clip: dict[str | None, schema.Animation] = {}
        """Each entry of `document.animations` by clip name. All scenes add their channels to the same one."""
        self._buffer_size = self._pixel_count = 0
        self._blocks_by_hash: dict[tuple[int, int], list[tuple[memoryview, int]]] = {}
        self._views_by_offset: dict[int, dict[Any, int]] = {}
        self._accessor_by_view: dict[Any, int] = {}
        self._images: dict[tuple[int, int, bool], tuple[int, Image2D]] = {}

    def declare_extension(self, extension: str, required: bool = False) -> None:
        if extension not in self.document.extensions_used:
            self.document.extensions_used.append(extension)
        if required and extension not in self.document.extensions_required:
            self.document.extensions_required.append(extension)

    def get_document_extensions(self) -> schema.DocumentExtensions:
        self.document.extensions = self.document.extensions or schema.DocumentExtensions()
        return self.document.extensions

    def _store_block(self, data: memoryview, force_copy: bool) -> int:
        """Return the byte offset of `data` in the buffer, appending it if it is new or `force_copy` is set."""
        candidates = self._blocks_by_hash.setdefault((len(data), zlib.crc32(data)), [])
        for block, offset in () if force_copy else reversed(candidates):
            if np.array_equal(np.frombuffer(block, np.uint8), np.frombuffer(data, np.uint8)):
                return offset
        candidates.append((data, self._buffer_size))
        self.blocks += [data, bytes(-len(data) % 4)]
        self._buffer_size += len(data) + len(self.blocks[-1])
        limits.check("the file's size in bytes", self._buffer_size, limits.FILE_BYTES)
        return candidates[-1][1]

    def add_buffer_view(
        self, data: NDArray | bytes, usage: Any = None, *, force_copy: bool = False, **members: Any
    ) -> int:
        """Return the index of a buffer view of `data`. glTF requires one per `usage`; None accepts any."""
        data_bytes = (
            memoryview(data) if isinstance(data, bytes) else np.ascontiguousarray(data).ravel().view(np.uint8).data
        )
        offset = self._store_block(data_bytes, force_copy)
        views = self._views_by_offset.setdefault(offset, {})
        if usage is None and views:
            return next(iter(views.values()))
        if usage not in views:
            views[usage] = schema.append_item(
                self.document.buffer_views, schema.BufferView(0, len(data_bytes), offset, **members)
            )
        return views[usage]

    def describe_accessor(self, array: NDArray, with_bounds: bool = False, normalized: bool = False) -> schema.Accessor:
        """Return an accessor, without a buffer view, for the (count, width) `array`."""
        accessor = schema.Accessor(
            schema.COMPONENT_TYPES[array.dtype], len(array), _ACCESSOR_TYPES[array.shape[1]], normalized=normalized
        )
        if with_bounds:
            columns = np.ascontiguousarray(array.T)
            accessor.min, accessor.max = columns.min(axis=1).tolist(), columns.max(axis=1).tolist()
        return accessor

    def add_accessor(self, array: NDArray, usage: str, *, with_bounds: bool = False, normalized: bool = False) -> int:
        """Store the (count, width) `array` and return its accessor index.

        `usage` is "vertices", "indices", or any other name for data that has no buffer view target.
        """
        array = array.astype("<f4", copy=False) if array.dtype.kind == "f" else array
        stored, members = array, dict[str, Any]()
        if usage in ("vertices", "indices"):
            members["target"] = schema.ARRAY_BUFFER if usage == "vertices" else schema.ELEMENT_ARRAY_BUFFER
        if usage == "vertices" and (padding := -array.shape[1] % (4 // array.itemsize)):  # 4-byte row alignment
            stored = np.pad(array, ((0, 0), (0, padding)))
            members["byte_stride"] = stored.shape[1] * stored.itemsize
        view_key = usage, array.dtype, array.shape[1], with_bounds, normalized
        view_index = self.add_buffer_view(stored, view_key, **members)
        if view_index not in self._accessor_by_view:
            accessor = msgspec.structs.replace(
                self.describe_accessor(array, with_bounds, normalized), buffer_view=view_index
            )
            self._accessor_by_view[view_index] = schema.append_item(self.document.accessors, accessor)
        return self._accessor_by_view[view_index]

    def add_image(self, image: Image2D) -> int:
        """Store `image` and return its index. An unmodified image from a file keeps its original encoding."""
        is_alpha_only = image.format == ImageFormat.ALPHA
        key = id(image.pixels), id(image.palette), is_alpha_only
        if key not in self._images:
            self._pixel_count += image.width * image.height
            limits.check("the number of pixels in all images", self._pixel_count, limits.FILE_PIXELS)
            data = b"" if is_alpha_only or image.palette is not None else get_encoded_image(image)
            allowed_formats = ("png", "jpeg", "webp") if self.webp else ("png", "jpeg")
            if not any(data.startswith(_IMAGE_SIGNATURES[name]) for name in allowed_formats):
                data = (
                    encode_webp(image) if self.webp and max(image.size) <= MAX_WEBP_SIZE else encode_image_as_png(image)
                )
            image_format = next(name for name, signature in _IMAGE_SIGNATURES.items() if data.startswith(signature))
            if image_format == "webp":
                self.declare_extension(schema.WEBP, required=True)
            gltf_image = schema.Image(mime_type=f"image/{image_format}", name=image.name)
            self.metadata.apply(gltf_image, image, "image")
            if self.output_file.format == "glb" or self.output_file.path is None:
                gltf_image.buffer_view = self.add_buffer_view(data, "image")
            else:
                gltf_image.uri = _escape_uri(
                    self.output_file.write_sidecar(f"_gltf_{len(self.encoded_images)}.{image_format}", [data])
                )
            self.encoded_images.append(data)
            self._images[key] = schema.append_item(self.document.images, gltf_image), image
        return self._images[key][0]

    def write(self) -> None:
        output_file, document = self.output_file, self.document
        load_limits.check_object_counts(document)
        if self._buffer_size:
            document.buffers = [buffer := schema.Buffer(self._buffer_size)]
            if output_file.format != "glb" and output_file.path is not None:
                buffer.uri = _escape_uri(output_file.write_sidecar("_gltf.bin", self.blocks))
            elif output_file.format != "glb":
                buffer.uri = "data:application/octet-stream;base64," + base64.b64encode(b"".join(self.blocks)).decode()
        text = encode_json(document)
        limits.check("the file's size in bytes", len(text) + 1, limits.FILE_BYTES)
        if schema.LOSSLESS not in document.extensions_used:
            is_embedded = output_file.format != "glb" and output_file.path is None
            image_bytes = sum(
                document.buffer_views[image.buffer_view].byte_length
                for image in document.images
                if image.buffer_view is not None
            )
            file_bytes = len(text) + (0 if is_embedded else self._buffer_size)
            load_limits.check_implied_bytes(document, image_bytes, file_bytes)
        if output_file.format == "glb":
            output_file.stream.writelines(container.pack_glb(text, self.blocks))
        else:
            output_file.stream.write(text + b"\n")


def _escape_uri(name: str) -> str:
    return quote(name, safe="", errors="surrogateescape")
