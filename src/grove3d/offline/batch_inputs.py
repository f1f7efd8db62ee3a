"""The inputs of `render_batch`: finds the models in directories, and lists candidate names for their outputs."""

import os
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from grove3d.core.errors import InvalidValueError, label_argument_errors
from grove3d.core.files import to_path
from grove3d.formats import registry
from grove3d.offline.file_extensions import FRAME_NUMBER_PATTERN, UNSUPPORTED_MODEL_PATTERN

PathLike = str | os.PathLike[str]


class ModelInput(NamedTuple):
    """A model's path, and the subdirectory of the output directory that receives its output."""

    path: Path
    subdirectory: PurePosixPath = PurePosixPath()
    root: Path | None = None
    """The directory in which the model was found, or None if the caller named the file."""

    @property
    def absolute_path(self) -> Path:
        return self.path.parent.resolve() / self.path.name

    @property
    def is_supported(self) -> bool:
        """False for a model found by an extension that `load` does not read. A named file is detected by content."""
        return self.root is None or not UNSUPPORTED_MODEL_PATTERN.search(self.path.name)

    def list_output_names(self) -> list[str]:
        """Return candidate output names without an extension, in order of preference."""
        stem, name, parent = self.path.stem, self.path.name, self.absolute_path.parent.name
        candidates = (stem, name, f"{parent}-{stem}", f"{parent}-{name}")
        return [
            str(self.subdirectory / (candidate + "_" * bool(FRAME_NUMBER_PATTERN.search(f"{candidate}.png"))))
            for candidate in candidates
        ]


def collect_inputs(paths: PathLike | Iterable[PathLike]) -> list[ModelInput]:
    """Return each distinct model among `paths`, which are files or directories to search."""
    with label_argument_errors("models"):
        paths = iter([paths] if isinstance(paths, str | os.PathLike) else paths)
    inputs_by_path: dict[Path, ModelInput] = {}
    for path in (to_path(entry, "models") for entry in paths):
        models = _find_models(path) if path.is_dir() else [ModelInput(path)]
        if not models:
            raise InvalidValueError(f"{path}: contains no model file ({', '.join(sorted(registry.FORMATS))})")
        for model in models:
            inputs_by_path.setdefault(model.absolute_path, model)
    return list(inputs_by_path.values())


def _is_model_name(name: str) -> bool:
    return not name.startswith(".") and bool(registry.find_by_extension(name) or UNSUPPORTED_MODEL_PATTERN.search(name))


def _find_models(root: Path) -> list[ModelInput]:
    """List the models under `root`, skipping hidden entries. Unreadable directories are included, so that they fail."""
    paths: list[Path] = []
    for directory, subdirectories, names in os.walk(root, onerror=lambda error: paths.append(Path(error.filename))):
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
        paths.extend(Path(directory, name) for name in sorted(filter(_is_model_name, names)))
    return [ModelInput(path, PurePosixPath(*path.relative_to(root).parts[:-1]), root.resolve()) for path in paths]
