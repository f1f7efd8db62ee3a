"""The public `load` and `save` functions, which dispatch to the format modules in `registry`."""

import io
import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO

from grove3d.core.capabilities import suspend_read_checks
from grove3d.core.errors import InvalidValueError, issue_warning, translate_memory_errors
from grove3d.core.files import open_atomic
from grove3d.core.scene_lock import SCENE_LOCK
from grove3d.formats import registry
from grove3d.formats.common.gltf_metadata import COPYRIGHT, list_metadata_features
from grove3d.formats.common.input_file import InputFile, ReadableFile
from grove3d.formats.common.mesh_source import report_source_data
from grove3d.formats.common.output_file import OutputFile
from grove3d.geometry.geometry import Geometry
from grove3d.geometry.normals import check_crease_angle
from grove3d.scene.node import Node
from grove3d.scene.shape import as_node
from grove3d.scene.world import World


@translate_memory_errors("load the model")
def load(
    file: ReadableFile, *, format: str | None = None, root: str | os.PathLike[str] | None = None, **options: Any
) -> World:
    """Read a model and return it as a World. `file` is a path, bytes or a binary file object.

    `format` is a format name such as "obj". By default it is taken from the file extension, or else detected from the
    content. The model may reference files in its own directory and below. `root` widens that to an ancestor directory,
    or gives a base directory to bytes. A malformed file raises FormatError, and a missing texture issues a
    Grove3DWarning. docs/files.md lists each format's `options`.
    """
    input_file = InputFile.from_file(file, root)
    if not input_file.data:
        raise input_file.make_error(None, "the file is empty")
    read = registry.select_input_format(input_file.name, input_file.data, format).load_function("read", options)
    if options.get("crease_angle") is not None:  # an invalid argument, which must not be reported as a FormatError
        check_crease_angle(options["crease_angle"])
    with input_file.locate_errors():
        world: World = read(input_file, **options)
    for message in input_file.warnings:
        issue_warning(message)
    return world


@translate_memory_errors("save the scene")
def save(
    scene: Node | Geometry, file: str | os.PathLike[str] | BinaryIO, *, format: str | None = None, **options: Any
) -> None:
    """Write `scene` and its descendants to `file`, a path or a binary file object.

    `format` is a format name such as "glb", and defaults to the file extension. On failure, the existing file and its
    sidecar files are unchanged. A sidecar file replaces only one that was saved with `file` and that no other model in
    the directory references. One Grove3DWarning lists the features that the format cannot represent. docs/files.md
    lists each format's `options`.
    """
    if isinstance(scene, str | os.PathLike):
        raise InvalidValueError(f"scene must be a Node or Geometry, got the path {scene!r}; call save(scene, file)")
    if not (isinstance(file, str | os.PathLike) or hasattr(file, "write")) or isinstance(file, io.TextIOBase):
        raise InvalidValueError(f"file: expected a path or a file in binary mode, got {type(file).__name__}")
    scene = as_node(scene)
    name = os.fspath(file) if isinstance(file, str | os.PathLike) else str(getattr(file, "name", "<file>"))
    file_format = registry.select_output_format(name, format)
    write = file_format.load_function("write", options)
    with (
        suspend_read_checks(),
        ExitStack() as temporary_files,
    ):  # LIFO order: the model is renamed after its sidecar files
        if isinstance(file, str | os.PathLike):
            path, follow_symlinks = _resolve_output_link(Path(file))
            stream = temporary_files.enter_context(open_atomic(file, follow_symlinks=follow_symlinks))
            output_file = OutputFile(file_format.name, stream, path, temporary_files)
        else:
            output_file = OutputFile(file_format.name, file, None, temporary_files)
        with SCENE_LOCK:
            write(scene, output_file, **options)
            _report_foreign_data(scene, output_file)
        output_file.stream.flush()  # raise any disk-full error before a sidecar file is replaced
    output_file.remove_stale_sidecars()
    output_file.report(f"{name}: {file_format.name.upper()}")


def _resolve_output_link(path: Path) -> tuple[Path, bool]:
    """Return the path that names the sidecar files, and whether to write through a symbolic link at `path`.

    A link to a file in another directory is replaced, because sidecar files could serve only one of the directories.
    """
    if not os.path.islink(path):
        return path, True
    directory, target_path = Path(os.path.realpath(path.parent)), Path(os.path.realpath(path))
    if target_path.parent == directory:
        return path.with_name(target_path.name), True
    is_descriptor = directory == Path("/dev") or directory.is_relative_to("/proc")  # such as a redirected /dev/stdout
    return path, is_descriptor or (os.path.exists(path) and not os.path.isfile(path))


def _report_foreign_data(scene: Node, output_file: OutputFile) -> None:
    """Report the data that `scene` carries from loaded files, unless the output format holds it."""
    report_source_data(scene, output_file, keeps_ply_properties=output_file.format == "ply")
    if output_file.format not in ("glb", "gltf"):
        for feature in list_metadata_features(scene):
            output_file.add_if({feature: feature != COPYRIGHT or output_file.format == "stl"})
