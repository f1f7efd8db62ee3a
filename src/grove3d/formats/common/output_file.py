"""OutputFile: the file being saved, with its sidecar files and export warnings."""

from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

from grove3d.appearance.image import Image2D
from grove3d.core import limits
from grove3d.core.files import open_atomic
from grove3d.formats.common.export_warnings import ExportWarnings
from grove3d.formats.common.sidecars import SidecarAllocator


class SizeLimitedStream:
    """Writes to `file`, and raises LimitError before it exceeds the size that `load` accepts."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._byte_count = file, 0

    def write(self, block: bytes | memoryview) -> None:
        self._byte_count += memoryview(block).nbytes
        limits.check("the size in bytes of the saved file", self._byte_count, limits.FILE_BYTES)
        self._file.write(block)

    def writelines(self, blocks: Iterable[bytes | memoryview]) -> None:
        for block in blocks:
            self.write(block)

    def flush(self) -> None:
        self._file.flush()


class OutputFile(ExportWarnings):
    """A writer's destination. No file is replaced until the writer has returned and all files are complete."""

    def __init__(self, format: str, stream: BinaryIO, path: Path | None, temporary_files: ExitStack) -> None:
        super().__init__()
        self.format = format
        """The format's name in the registry, which distinguishes "glb" from "gltf"."""
        self.stream = SizeLimitedStream(stream)
        self.path = path
        """None if the caller passed a file object, which cannot have sidecar files."""
        self._temporary_files = temporary_files
        self._sidecars = None if path is None else SidecarAllocator(path)
        self._image_file_names: dict[Image2D, str] = {}
        self._pixel_count = 0

    def write_sidecar(self, suffix: str, blocks: Iterable[bytes | memoryview]) -> str:
        """Write `blocks` to a file in the model's directory, named after its stem and `suffix`. Return the name."""
        assert self._sidecars is not None
        path = self._sidecars.allocate(suffix)
        with self._temporary_files.enter_context(open_atomic(path)) as file:
            SizeLimitedStream(file).writelines(blocks)
        return path.name

    def write_image(self, image: Image2D) -> str:
        """Write `image` as a sidecar file, once per image, and return the file name."""
        from grove3d.formats.common.images import encode_image

        if image not in self._image_file_names:
            self._pixel_count += image.width * image.height
            limits.check("the number of pixels in all images", self._pixel_count, limits.FILE_PIXELS)
            data, extension = encode_image(image)
            suffix = f"_{self.format}_{len(self._image_file_names)}.{extension}"
            self._image_file_names[image] = self.write_sidecar(suffix, [data])
        return self._image_file_names[image]

    def remove_stale_sidecars(self) -> None:
        """Remove the sidecar files of the replaced model that the new one does not use."""
        if self._sidecars is not None:
            self._sidecars.remove_stale_files()
