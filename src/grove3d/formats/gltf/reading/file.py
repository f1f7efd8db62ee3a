"""GltfFile: a validated glTF document, with cached access to its buffers, buffer views and images."""

import binascii
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import wraps
from typing import Any, TypeVar
from urllib.parse import unquote, unquote_to_bytes

import msgspec

from grove3d.appearance.image import Image2D
from grove3d.core import limits, thread_pool
from grove3d.core.errors import FormatError, InvalidValueError, LimitError
from grove3d.formats.common.input_file import InputFile
from grove3d.formats.common.path_resolver import UnresolvedReferenceError
from grove3d.formats.common.text_encoding import decode_text, normalize_encoding
from grove3d.formats.gltf import container, schema
from grove3d.formats.gltf.reading.metadata import GltfMetadataReader, to_attributes
from grove3d.formats.gltf.schema import get_item

T = TypeVar("T")
S = TypeVar("S")

_DECIMAL_COMMA_HINT = "; its numbers seem to have decimal commas, and JSON takes only points"
_SCALAR_DECIMAL_COMMA = re.compile(rb'"\s*:\s*-?\d+,\d')
_ARRAY_DECIMAL_COMMAS = re.compile(rb"\d,\d+,\s|\s-?\d+,\d+\s*\]")
FREE_EXPANSION_RATIO = 16
"""Decoded array bytes allowed per file byte before they count towards `limits.IMPLIED_BYTES`."""


def cache_by_index(label: str) -> Callable[[Callable[[S, int], T]], Callable[[S, int], T]]:
    """Decorate a method of one index: memoise its result, and prefix its errors with `label` and the index."""

    def decorator(build: Callable[[S, int], T]) -> Callable[[S, int], T]:
        @wraps(build)
        def wrapper(self: Any, index: int) -> T:
            cache: dict[int, T] = self.__dict__.setdefault(f"{build.__name__} results", {})
            if index not in cache:
                with self.input_file.locate_errors(f"{label} {index}"):
                    cache[index] = build(self, index)
            return cache[index]

        return wrapper

    return decorator


class _ObjectStub(msgspec.Struct, gc=False):
    """Any JSON object, decoded without its members to minimise memory."""


class _ObjectStubWithLists(msgspec.Struct, gc=False):
    """A JSON object, decoded with only its nested object lists."""

    primitives: tuple[_ObjectStub, ...] = ()
    channels: tuple[_ObjectStub, ...] = ()
    samplers: tuple[_ObjectStub, ...] = ()


class GltfFile:
    def __init__(self, input_file: InputFile) -> None:
        self.input_file = input_file
        is_glb = input_file.data.startswith(container.MAGIC)
        text, self._binary_chunk = container.unpack_glb(input_file) if is_glb else (input_file.data, None)
        self.text = text if text.isascii() else decode_text(normalize_encoding(text)).encode()
        self._check_header(self.decode_json(self.text, schema.Header))
        if self.text.count(b"{") > limits.FILE_NODES:
            self._check_counts()
        self.document = self.decode_json(self.text, schema.Document)
        self._implied_bytes = -FREE_EXPANSION_RATIO * len(input_file.data)
        self.metadata = GltfMetadataReader(self)

    def decode_json(self, text: bytes | msgspec.Raw, result_type: type[T], json_path: str = "$") -> T:
        try:
            return msgspec.json.decode(text, type=result_type, strict=False)  # glTF allows an integer written as 1.0
        except msgspec.ValidationError as error:
            cause, _, path = str(error).partition(" - at ")
            cause += _DECIMAL_COMMA_HINT * ("of length" in cause and bool(_ARRAY_DECIMAL_COMMAS.search(text)))
            raise self.input_file.make_error(path.strip("`").replace("$", json_path, 1) or None, cause) from None
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            hint = _DECIMAL_COMMA_HINT * bool(_SCALAR_DECIMAL_COMMA.search(text))
            raise self.input_file.make_error(None, f"the file is neither GLB nor valid JSON: {error}{hint}") from None

    def _check_header(self, header: schema.Header) -> None:
        version, min_version = str(header.asset.version), header.asset.min_version
        if version.partition(".")[0] != "2" or min_version not in (None, "2.0"):
            raise self.input_file.make_error(None, f"glTF {min_version or version} is unsupported; expected glTF 2.0")
        if unknown := [name for name in header.extensions_required if name not in schema.SUPPORTED_EXTENSIONS]:
            raise self.input_file.make_error(
                None, f"the file requires {', '.join(unknown)}, which Grove3D does not support"
            )

    def _check_counts(self) -> None:
        """Check object counts before full decoding, where 3 bytes of JSON can allocate hundreds of bytes."""
        for name, member in self.decode_json(self.text, dict[str, msgspec.Raw]).items():
            with suppress(FormatError):  # the member is not a list of objects
                count = len(self.decode_json(member, list[_ObjectStub]))
                limits.check(f"the number of {name[:40]}", count, limits.FILE_NODES)
                stubs = self.decode_json(member, list[_ObjectStubWithLists])
                for list_name in _ObjectStubWithLists.__struct_fields__:
                    count = sum(len(getattr(stub, list_name)) for stub in stubs)
                    limits.check(f"the number of {list_name}", count, limits.FILE_NODES)

    def add_implied_bytes(self, byte_count: int) -> None:
        """Count `byte_count` against `limits.IMPLIED_BYTES` before allocating an array.

        Sparse, compressed and overlapping data can decode to far more than the file size.
        """
        self._implied_bytes += byte_count
        limits.check("the size in bytes of the arrays that the file implies", self._implied_bytes, limits.IMPLIED_BYTES)

    def _read_uri(self, uri: str) -> bytes:
        if uri[:5].lower() == "data:":
            media_type, _, payload = uri.partition(",")
            try:
                data = unquote_to_bytes(payload)
                return binascii.a2b_base64(data + b"==") if media_type.lower().endswith(";base64") else data
            except ValueError as error:
                raise InvalidValueError(f"its data URI is malformed: {error}") from None
        try:
            return self.input_file.open_reference(unquote(uri)).data
        except UnresolvedReferenceError:
            with suppress(UnresolvedReferenceError):
                return self.input_file.open_reference(uri).data  # many exporters do not percent-encode
            raise

    @cache_by_index("buffer")
    def load_buffer(self, index: int) -> memoryview:
        buffer = get_item(self.document.buffers, index, "buffer")
        if buffer.uri is not None:
            data = memoryview(self._read_uri(buffer.uri))
            self._implied_bytes -= FREE_EXPANSION_RATIO * len(data)
        elif self._binary_chunk is None or index:
            raise InvalidValueError("it has neither a URI nor a binary chunk")
        else:
            data = self._binary_chunk
        if len(data) < buffer.byte_length:
            raise InvalidValueError(f"truncated: byteLength is {buffer.byte_length:,}, got {len(data):,} bytes")
        return data

    @cache_by_index("buffer view")
    def get_buffer_view(self, index: int) -> memoryview:
        view = get_item(self.document.buffer_views, index, "buffer view")
        data, end = self.load_buffer(view.buffer), view.byte_offset + view.byte_length
        if end > len(data):
            raise InvalidValueError(f"it ends at byte {end:,} of a buffer of {len(data):,} bytes")
        return data[view.byte_offset : end]

    @cache_by_index("image")
    def read_image_bytes(self, index: int) -> bytes:
        image = get_item(self.document.images, index, "image")
        if image.buffer_view is not None:
            self.add_implied_bytes(len(view := self.get_buffer_view(image.buffer_view)))
            return bytes(view)
        if image.uri is None:
            raise InvalidValueError("it has neither a URI nor a buffer view")
        return self._read_uri(image.uri)

    @cache_by_index("image")
    def decode_image(self, index: int) -> Image2D:
        from grove3d.formats.common.images import load_image

        image = load_image(self.read_image_bytes(index), f"{self.input_file.name}, image {index}")
        return image.update(name=self.document.images[index].name)

    def prefetch_images(self, indices: Iterable[int]) -> None:
        """Decode the images at `indices` in parallel. Each image's error is deferred until it is used."""
        pending, total_pixels = [], 0
        for index in dict.fromkeys(indices):
            from grove3d.formats.common.images import read_pixel_count

            with suppress(FormatError, LimitError):
                total_pixels += read_pixel_count(self.read_image_bytes(index))
                pending.append(index)
        self.input_file.add_usage("pixels in all images", total_pixels, limits.FILE_PIXELS)

        def decode(index: int) -> None:
            with suppress(FormatError, LimitError):
                self.decode_image(index)

        thread_pool.map_parallel(decode, pending, thread_pool.count_usable_cores())

    def load_image(self, index: int) -> Image2D | None:
        """Return image `index`. If it is an external file that is missing or unreadable, warn and return None."""
        uri = (image := get_item(self.document.images, index, "image")).uri
        metadata = self.metadata.read("image", image)
        try:
            return self.decode_image(index).update(**to_attributes(metadata))
        except (FormatError, LimitError) as error:
            if uri is None or uri[:5].lower() == "data:":
                raise
            self.input_file.warn_skipped("the texture is", error)
            return None
