"""Reader and writer for Wavefront OBJ and its MTL material libraries."""

from grove3d.formats.obj.reader import read
from grove3d.formats.obj.writer import write

__all__ = ["read", "write"]
