"""glTF 2.0 import and export, as JSON or GLB.

`schema.py` and `container.py` are shared by both directions. `reading/` converts a document to a scene, and `writing/`
bakes a scene into standard glTF. `lossless/` implements the GROVE3D_scene extension, which serialises the original
scene objects alongside the baked version.
"""

from grove3d.formats.common.output_file import OutputFile
from grove3d.formats.gltf.reading.reader import read
from grove3d.scene.node import Node

__all__ = ["read", "write"]


def write(
    root: Node,
    output_file: OutputFile,
    *,
    lossless: bool | None = None,
    quantize: bool = False,
    draco: bool = False,
    webp: bool = False,
    node_visibility: bool | None = None,
) -> None:
    """Write `root` as glTF. `lossless` adds GROVE3D_scene, and defaults to true unless `quantize` or `draco` is set.

    `node_visibility` writes hidden nodes with KHR_node_visibility. By default it does so if they were loaded with it.
    """
    from grove3d.formats.gltf.writing.writer import write_file  # deferred: loading does not need the writer

    lossless = not (quantize or draco) if lossless is None else lossless
    write_file(root, output_file, lossless, quantize, draco, webp, node_visibility)
