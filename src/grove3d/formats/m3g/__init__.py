"""Reader and writer for M3G 1.0 and 1.1, the binary scene format of JSR 184.

   bytes  <-- sections.py -->  records of schema.py  -- reading/ -->  scene
                                                     <-- writing/ --

`schema.py` declares each object's fields once. The field types in `fields.py` both decode and encode them.
"""

from grove3d.core.errors import InvalidValueError
from grove3d.formats.common.output_file import OutputFile
from grove3d.formats.m3g.reading.reader import read
from grove3d.scene.node import Node

__all__ = ["read", "write"]


def write(
    root: Node, output_file: OutputFile, *, compress: bool = True, texture_size: int = 1024, clip: str | None = None
) -> None:
    """Write `root` as one M3G World.

    `texture_size` is the maximum texture side in pixels; `clip` names the clip to play.
    """
    from grove3d.formats.m3g.writing.writer import write_file  # lazy: keeps loading fast

    if texture_size not in [1 << power for power in range(15)]:
        raise InvalidValueError(f"texture_size must be a power of two up to 16384, got {texture_size!r}")
    write_file(root, output_file, bool(compress), int(texture_size), clip)
