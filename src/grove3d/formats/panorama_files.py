"""Loads the panorama files that rendering options name, once per process, so that each is prefiltered only once."""

from functools import lru_cache
from pathlib import Path

from grove3d.appearance.image import Image2D
from grove3d.core.files import get_file_version
from grove3d.formats.common.input_tracking import add_input_path
from grove3d.formats.image_files import load_image


def load_shared_panorama(path: Path) -> Image2D:
    """Return the image at the absolute `path`. It is shared until the file changes, and must not be modified."""
    add_input_path(path)
    return _load_file_version(path, get_file_version(path))


@lru_cache(maxsize=1)
def _load_file_version(path: Path, _version: str) -> Image2D:
    return load_image(path)
