"""Reader and writer for Stanford PLY, ASCII and binary."""

from grove3d.formats.ply.reader import read
from grove3d.formats.ply.writer import write

__all__ = ["read", "write"]
