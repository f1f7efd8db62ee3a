"""The files that a model consists of, which no output may replace."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from grove3d.core.errors import InvalidValueError
from grove3d.core.files import normalize_file_name
from grove3d.formats.common.input_tracking import InputPaths, track_input_paths
from grove3d.formats.common.path_resolver import PathLookup, record_lookups
from grove3d.offline.file_extensions import FRAME_NUMBER_PATTERN, parse_frame_number


class ModelFiles(NamedTuple):
    """The existing files of a model, and the version of each file that its load looked up."""

    input_paths: InputPaths
    lookups: dict[PathLookup, str]

    def includes(self, path: Path) -> bool:
        """Return whether `path` is one of the model's files, or would be loaded in place of a missing one."""
        missing_paths = map(_normalize_path, self._iter_missing_paths())
        return path in self.input_paths or _normalize_path(path.parent.resolve() / path.name) in missing_paths

    def _iter_missing_paths(self) -> Iterator[Path]:
        """Yield the paths of each missing file: in the directory of the model, and as referenced."""
        for lookup, version in self.lookups.items():
            if version == "missing" and "\0" not in lookup.reference:
                parts = lookup.reference.replace("\\", "/").split("/")
                yield Path(lookup.directory, parts[-1])
                yield Path(lookup.directory, *parts)

    def check_output(self, output_path: Path) -> None:
        """Raise InvalidValueError if `output_path`, or any frame of that image sequence, is one of the files."""
        paths = [output_path]
        if FRAME_NUMBER_PATTERN.search(output_path.name):
            names = {path.name for path in (*self.input_paths.paths, *self._iter_missing_paths())}
            names.update(os.listdir(output_path.parent) if output_path.parent.is_dir() else ())
            frame_names = (name for name in sorted(names) if parse_frame_number(output_path.name, name) is not None)
            paths = [output_path.with_name(name) for name in frame_names]
        for path in filter(self.includes, paths):
            raise InvalidValueError(
                f"{path}: the output is the input model or a file that it references; choose another name"
            )


def _normalize_path(path: Path) -> str:
    """Return a key that is equal for paths that a model's references cannot distinguish."""
    return normalize_file_name(os.path.abspath(path))


@contextmanager
def track_model_files() -> Iterator[ModelFiles]:
    """Yield the ModelFiles of each `load` in this context. They are valid after a failed load too."""
    with track_input_paths() as input_paths, record_lookups() as lookups:
        yield ModelFiles(input_paths, lookups)
