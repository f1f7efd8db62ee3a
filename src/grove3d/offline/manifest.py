"""The resume manifest of `render_batch`: a JSON Lines log of each output's model, input versions and checksum."""

import contextlib
import hashlib
import itertools
import json
import os
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from grove3d.core.files import get_file_version, normalize_file_name, open_atomic
from grove3d.formats.common.path_resolver import PathLookup
from grove3d.offline.batch_inputs import ModelInput
from grove3d.offline.model_files import ModelFiles

MANIFEST_NAME = ".grove3d-batch.jsonl"


class _ManifestEntry(NamedTuple):
    """One manifest line. The field names are its JSON keys."""

    model: str
    """Relative to the output directory, so that both can be moved together."""
    output: str
    made_from: str = ""
    """Fingerprint of the model file's version and the render options."""
    size: int = -1
    references: Sequence[tuple[Sequence[str], str]] = ()
    """Each referenced file's lookup, relative to the model's directory, with its version."""
    checksum: str = ""
    """SHA-256 of the output. Older manifests have only `size`."""
    version: str = ""
    """The output's file version. While it is unchanged, `checksum` need not be verified."""
    warnings: Sequence[str] = ()
    input_paths: Sequence[str] = ()
    """The model's files, including unused textures, relative to its directory."""


class BatchManifest:
    """Names, verifies and records the outputs with one `suffix` in `directory`.

    The log is append-only and an output's last line applies, so an interrupted run loses no finished output. A file is
    replaced or deleted only if it is still exactly as a batch wrote it.
    """

    def __init__(self, directory: Path, suffix: str, models: Sequence[ModelInput], reserved: Iterable[Path]) -> None:
        """Read the manifest, and assign each of `models` an output name that is not one of the `reserved` paths."""
        self.directory, self._resolved_directory, self._suffix = directory, directory.resolve(), suffix
        self._reserved_paths = {path.resolve() for path in reserved}
        self._entries = {normalize_file_name(entry.output): entry for entry in _read_entries(directory / MANIFEST_NAME)}
        self._name_counts = Counter(normalize_file_name(name) for model in models for name in model.list_output_names())
        previous_entries = {entry.model: entry for entry in self._entries.values() if entry.output.endswith(suffix)}
        self._outputs: dict[ModelInput, str] = {}
        for model in models:
            if (entry := previous_entries.get(self._get_model_key(model))) is None:
                self._assign_new_name(model)
            else:
                self._outputs[model] = entry.output
                if not self._can_replace(entry):
                    self._assign_new_name(model)
        directory.mkdir(parents=True, exist_ok=True)
        with open_atomic(directory / MANIFEST_NAME, follow_symlinks=False) as file:
            file.writelines(map(_serialize_entry, self._entries.values()))

    def get_output_path(self, model: ModelInput) -> Path:
        return self.directory / self._outputs[model]

    def is_inside_directory(self, model: ModelInput) -> bool:
        """Return whether no symbolic link leads the output of `model` out of the output directory."""
        return Path(os.path.realpath(self.get_output_path(model).parent)).is_relative_to(self._resolved_directory)

    def _get_entry(self, model: ModelInput) -> _ManifestEntry:
        return self._entries[normalize_file_name(self._outputs[model])]

    def _get_model_key(self, model: ModelInput) -> str:
        return Path(_make_relative(model.absolute_path, self._resolved_directory)).as_posix()

    def _assign_new_name(self, model: ModelInput) -> None:
        """Assign the shortest name that collides with no other model's. An existing file may be a model's texture."""
        if model in self._outputs:
            del self._entries[normalize_file_name(self._outputs[model])]
            self._reserved_paths.add(self._resolved_directory / self._outputs[model])
        names = model.list_output_names()
        unique_names = (name for name in names if self._name_counts[normalize_file_name(name)] == 1)
        numbered_names = (f"{names[0]}-{number}" for number in itertools.count(1))
        unused_names = (name for name in numbered_names if normalize_file_name(name) not in self._name_counts)
        for name in itertools.chain(unique_names, unused_names):
            path = self._resolved_directory / (output := name + self._suffix)
            key = normalize_file_name(output)
            if not (key in self._entries or path in self._reserved_paths or os.path.lexists(path)):
                self._entries[key], self._outputs[model] = _ManifestEntry(self._get_model_key(model), output), output
                return

    def _is_unmodified(self, entry: _ManifestEntry) -> bool:
        """Return whether the output of `entry` is a regular file with the contents that a batch wrote."""
        path = self.directory / entry.output
        try:
            if path.is_symlink() or not path.is_file() or path.stat().st_size != entry.size:
                return False
            return not entry.checksum or get_file_version(path) == entry.version or _hash_file(path) == entry.checksum
        except OSError:
            return False

    def _can_replace(self, entry: _ManifestEntry) -> bool:
        """Return whether writing the output of `entry` loses nothing: it is missing, empty or unmodified."""
        if (path := self._resolved_directory / entry.output) in self._reserved_paths or os.path.islink(path):
            return False
        is_empty = os.path.isfile(path) and not os.path.getsize(path)
        return is_empty or not os.path.exists(path) or self._is_unmodified(entry)

    def is_up_to_date(self, model: ModelInput, fingerprint: str) -> bool:
        """Return whether the output of `model` is unmodified, and matches `fingerprint` and its referenced files."""
        entry = self._get_entry(model)
        if entry.made_from != fingerprint or not self._is_unmodified(entry):
            return False
        return all(lookup.get_version() == version for lookup, version in self._iter_lookups(model))

    def _iter_lookups(self, model: ModelInput) -> Iterator[tuple[PathLookup, str]]:
        model_directory = model.absolute_path.parent
        for lookup, version in self._get_entry(model).references:
            yield PathLookup(*lookup).rebase(lambda directory: os.path.normpath(model_directory / directory)), version

    def get_warnings(self, model: ModelInput) -> Sequence[str]:
        return self._get_entry(model).warnings

    def list_input_paths(self, model: ModelInput) -> list[Path]:
        return [model.absolute_path.parent / path for path in self._get_entry(model).input_paths]

    def commit_output(
        self, model: ModelInput, staging_path: Path, fingerprint: str, files: ModelFiles, warnings: Sequence[str]
    ) -> None:
        """Record the file at `staging_path` and rename it to the output of `model`, under a new name if necessary."""
        while files.includes(self.get_output_path(model)) or not self._can_replace(self._get_entry(model)):
            self._assign_new_name(model)
        make_relative = partial(_make_relative, start=model.absolute_path.parent)
        entry = self._get_entry(model)._replace(
            made_from=fingerprint,
            size=staging_path.stat().st_size,
            references=[(lookup.rebase(make_relative), version) for lookup, version in files.lookups.items()],
            checksum=_hash_file(staging_path),
            warnings=warnings,
            input_paths=sorted(map(make_relative, files.input_paths.paths)),
        )
        output_path = self.get_output_path(model)
        if output_path.exists():
            shutil.copymode(output_path, staging_path)
        staging_path.replace(output_path)
        with (self.directory / MANIFEST_NAME).open("ab") as file:
            file.write(_serialize_entry(entry._replace(version=get_file_version(output_path))))

    def remove_stale_output(self, model: ModelInput, fingerprint: str, files: ModelFiles) -> None:
        """Delete an earlier run's output of `model`, unless it is up to date, modified or one of the model's files."""
        path = self.get_output_path(model)
        is_stale = self._is_unmodified(self._get_entry(model)) and not self.is_up_to_date(model, fingerprint)
        if is_stale and not files.includes(path):
            with contextlib.suppress(OSError):
                path.unlink()


def _make_relative(path: str | Path, start: Path) -> str:
    """Return `path` relative to `start`, or unchanged if it is on another drive."""
    return os.path.relpath(path, start) if Path(path).drive == start.drive else str(path)


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _read_entries(path: Path) -> Iterator[_ManifestEntry]:
    """Yield the valid lines of the manifest at `path`, whose outputs lie inside its directory."""
    with contextlib.suppress(FileNotFoundError):
        for line in path.read_bytes().splitlines():
            with contextlib.suppress(ValueError, TypeError):  # a truncated line
                entry = _ManifestEntry(**json.loads(line))
                if (
                    isinstance(entry.model, str)
                    and not (output := Path(entry.output)).anchor
                    and ".." not in output.parts
                ):
                    yield entry


def _serialize_entry(entry: _ManifestEntry) -> bytes:
    return json.dumps(entry._asdict()).encode() + b"\n"
