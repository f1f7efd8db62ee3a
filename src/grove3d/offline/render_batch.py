"""`render_batch`: resumable rendering of many models to a directory, in crash-isolated worker processes."""

import importlib.metadata
import os
import warnings
from collections.abc import Generator, Iterable, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future, as_completed
from contextlib import ExitStack, closing, suppress
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

from tqdm import tqdm

from grove3d.core.arguments import check_flag
from grove3d.core.errors import Grove3DWarning, InvalidValueError, describe_error, issue_warning
from grove3d.core.files import get_file_version, make_temporary_name, select_suffix, to_path
from grove3d.core.thread_pool import count_usable_cores
from grove3d.formats import registry
from grove3d.formats.common.input_tracking import InputPaths
from grove3d.offline.batch_inputs import ModelInput, PathLike, collect_inputs
from grove3d.offline.file_extensions import get_raster_format
from grove3d.offline.manifest import BatchManifest
from grove3d.offline.model_files import ModelFiles, track_model_files
from grove3d.offline.render_file import RenderTask, check_executor, select_writer
from grove3d.offline.render_options import RenderOptions
from grove3d.offline.worker_process import create_local_executor, run_isolated

_MODEL_DIRECTORY = "\0"
"""Stands for the model's directory in recorded warnings, so that they stay correct when it is moved."""


class Outcome(NamedTuple):
    """The result for one model: its `model` and `output` paths, and its `warnings`.

    `error` is the failure message or None. `skipped` means that an earlier run's output was up to date, and
    `warnings` are then that run's.
    """

    model: Path
    output: Path
    error: str | None = None
    skipped: bool = False
    warnings: tuple[str, ...] = ()


class _BatchTask(NamedTuple):
    """One model to render in a worker. It may reference the files under `root`."""

    model_path: Path
    output_path: Path
    root: str
    options: RenderOptions


class WorkerResult(NamedTuple):
    """A task's error message or None, its warnings, and the files of its model."""

    error: str | None
    warnings: list[str]
    files: ModelFiles


def render_batch(
    models: PathLike | Iterable[PathLike],
    folder: PathLike,
    *,
    format: str | None = None,
    executor: Executor | None = None,
    jobs: int | None = None,
    force: bool = False,
    sheet: PathLike | None = None,
    progress: bool = False,
    **options: Any,
) -> list[Outcome]:
    """Render each of `models` (files, or directories to search) to a file in the directory `folder`.

    `options` are those of `render_file`. `format` is a file extension: by default npz with `outputs`, mp4 for a video,
    and otherwise png. Tasks run on `executor`, or else in `jobs` processes. A model's failure is reported in its
    Outcome, not raised. Outputs that an earlier run rendered from the same files and options are skipped unless `force`
    is set. `sheet` is the path of a contact sheet, and `progress` shows a progress bar.
    """
    render_options = RenderOptions(**options)
    inputs = collect_inputs(models)
    output_directory = to_path(folder, "folder")
    sheet_path = to_path(sheet, "sheet") if sheet is not None else None
    is_video = render_options.turntable or render_options.duration
    default_format = "npz" if render_options.outputs else "mp4" if is_video else "png"
    suffix = select_suffix("", default_format if format is None else format)
    check_executor(executor)
    check_flag("force", force)
    check_flag("progress", progress)
    _validate_arguments(output_directory, suffix, render_options, jobs, sheet_path)
    supported_inputs = [model for model in inputs if model.is_supported]
    manifest = BatchManifest(output_directory, suffix, supported_inputs, [sheet_path] if sheet_path else [])
    with closing(_BatchRun(manifest, render_options, suffix)) as run:
        for model in inputs:
            run.add_model(model, force)
        progress_bar = tqdm(total=len(inputs), initial=len(run.outcomes), unit="file", disable=not progress)
        with progress_bar, closing(_run_tasks(run.tasks, executor, jobs)) as results:
            for model, result in results:
                run.finish_model(model, result)
                progress_bar.update()
    outcomes = [run.outcomes[model] for model in inputs]
    if sheet_path:
        from grove3d.offline.contact_sheet import build_contact_sheet

        run.input_paths.check_output(sheet_path)
        names = [outcome.output.relative_to(output_directory).as_posix() for outcome in outcomes]
        build_contact_sheet([None if outcome.error else outcome.output for outcome in outcomes], names).save(sheet_path)
    return outcomes


class _BatchRun:
    """The `tasks` and `outcomes` of one batch, and the `input_paths` of all its models.

    A worker writes to a staging file with a random name, which this process then renames. An earlier run's output is
    therefore never mistaken for the worker's.
    """

    def __init__(self, manifest: BatchManifest, options: RenderOptions, suffix: str) -> None:
        self._manifest, self._options, self._suffix = manifest, options, suffix
        self._digest = f"{options.compute_digest()} {importlib.metadata.version('grove3d')}"
        self._fingerprints: dict[ModelInput, str] = {}
        self.tasks: dict[ModelInput, _BatchTask] = {}
        self.outcomes: dict[ModelInput, Outcome] = {}
        self.input_paths = InputPaths()
        if isinstance(options.environment, Path):
            self.input_paths.paths.add(options.environment)

    def add_model(self, model: ModelInput, force: bool) -> None:
        """Add a task for `model`, or its outcome if it cannot or need not be rendered."""
        self.input_paths.paths.add(model.path)
        if not model.is_supported:
            output_path = self._manifest.directory / model.subdirectory / (model.path.name + self._suffix)
            error = f"{model.path}: the format is not supported; Grove3D reads {', '.join(sorted(registry.FORMATS))}"
            self.outcomes[model] = Outcome(model.path, output_path, error)
            return
        if not self._manifest.is_inside_directory(model):
            directory = self._manifest.get_output_path(model).parent
            self._set_outcome(model, f"a symbolic link leads {directory} out of the output directory")
            return
        root = os.path.realpath(self._options.loading.get("root") or model.root or model.path.parent)
        root_depth = len(model.absolute_path.parts) - len(Path(root).parts)
        fingerprint = self._fingerprints[model] = f"{get_file_version(model.path)} {root_depth} {self._digest}"
        if not force and self._manifest.is_up_to_date(model, fingerprint):
            self.input_paths.paths.update(self._manifest.list_input_paths(model))
            self._set_outcome(model, None, self._manifest.get_warnings(model), skipped=True)
        else:
            staging_path = self._manifest.get_output_path(model).with_name(make_temporary_name() + self._suffix)
            self.tasks[model] = _BatchTask(model.absolute_path, staging_path.absolute(), root, self._options)

    def finish_model(self, model: ModelInput, result: WorkerResult) -> None:
        """Commit the worker's output for `model` or, if it failed, remove an earlier run's stale output."""
        error, messages, files = result
        staging_path, fingerprint = self.tasks[model].output_path, self._fingerprints[model]
        self.input_paths.paths |= files.input_paths.paths
        if error is None and not staging_path.is_file():
            error = f"the worker's output {staging_path} is missing; workers must share this file system"
        messages = [message.replace(str(model.absolute_path.parent), _MODEL_DIRECTORY) for message in messages]
        if error is None:
            try:
                self._manifest.commit_output(model, staging_path, fingerprint, files, messages)
            except OSError as failure:
                error = describe_error(failure)
        if error is not None:
            self._manifest.remove_stale_output(model, fingerprint, files)
            error = error.replace(str(staging_path), str(self._manifest.get_output_path(model)))
        self._set_outcome(model, error, messages)

    def _set_outcome(
        self, model: ModelInput, error: str | None, messages: Sequence[str] = (), skipped: bool = False
    ) -> None:
        output_path = self._manifest.get_output_path(model)
        formatted_messages = tuple(_format_message(model, message) for message in messages)
        self.outcomes[model] = Outcome(
            model.path, output_path, error and _format_message(model, error), skipped, formatted_messages
        )

    def close(self) -> None:
        """Remove the staging files that an interrupt or a failure has left."""
        for task in self.tasks.values():
            with suppress(OSError):
                task.output_path.unlink()


def _validate_arguments(
    output_directory: Path, suffix: str, render_options: RenderOptions, jobs: int | None, sheet: Path | None
) -> None:
    """Raise early for arguments that would fail every model, or fail only after the last."""
    select_writer(output_directory / f"*{suffix}", render_options)
    if jobs is not None and not (isinstance(jobs, Integral) and jobs >= 1):
        raise InvalidValueError(f"jobs must be >= 1 and an integer, got {jobs!r}")
    for option in render_options.loading:
        if not any(_supports_load_option(format, option) for format in registry.FORMATS.values()):
            raise InvalidValueError(f"no format supports the loading option {option!r}")
    render_options.load_panorama()
    if sheet:
        get_raster_format(sheet)
        sheet.parent.mkdir(parents=True, exist_ok=True)


def _format_message(model: ModelInput, text: str) -> str:
    """Return a worker's message `text`, prefixed with the model's path as the caller passed it."""
    text = text.replace(_MODEL_DIRECTORY, str(model.absolute_path.parent))
    text = text.replace(str(model.absolute_path), str(model.path))
    return text if text.startswith(str(model.path)) else f"{model.path}: {text}"


def _run_tasks(
    tasks: dict[ModelInput, _BatchTask], executor: Executor | None, jobs: int | None
) -> Generator[tuple[ModelInput, WorkerResult], None, None]:
    """Yield each task's model and result in completion order. If `executor` breaks, finish in local processes."""
    if not tasks:
        return
    futures: dict[Future[WorkerResult], ModelInput] = {}
    pending_tasks, thread_count = dict(tasks), 1
    with ExitStack() as stack:
        if (active_executor := executor) is None:
            worker_count = min(jobs or count_usable_cores(), len(tasks))
            active_executor = stack.enter_context(create_local_executor(worker_count))
            thread_count = max(count_usable_cores() // worker_count, 1)
        render_options = next(iter(tasks.values())).options.copy_for_workers(thread_count)
        try:
            for model, task in tasks.items():
                futures[active_executor.submit(run_isolated, _run_task, task._replace(options=render_options))] = model
            for future in as_completed(futures):
                result = _get_worker_result(future)
                del pending_tasks[futures[future]]
                yield futures[future], result
        except BrokenExecutor as error:
            if executor is None:
                raise
            issue_warning(f"the batch continues without its executor: {error}")
        finally:
            for future in futures:
                future.cancel()
    yield from _run_tasks(pending_tasks, None, jobs)


def _get_worker_result(future: Future[WorkerResult]) -> WorkerResult:
    try:
        return future.result()
    except BrokenExecutor:
        raise
    except Exception as error:
        return WorkerResult(describe_error(error), [], ModelFiles(InputPaths(), {}))


def _supports_load_option(format: registry.FileFormat | None, option: str) -> bool:
    return option in ("root", "format") or format is None or option in format.list_options("read")


def _run_task(task: _BatchTask) -> WorkerResult:
    """Render `task` in a worker process. Each loading option applies only to the formats that support it."""
    error = None
    with (
        warnings.catch_warnings(record=True, action="always", category=Grove3DWarning) as caught,
        track_model_files() as files,
    ):
        try:
            format = registry.find_by_extension(task.model_path.name)
            load_options = task.options.load_options | {"root": task.root}
            loading = {name: value for name, value in load_options.items() if _supports_load_option(format, name)}
            options = task.options.update(loading=loading, scene=None)
            scene = options.load_scene(task.model_path)
            task.output_path.parent.mkdir(parents=True, exist_ok=True)
            select_writer(task.output_path, options)(scene, RenderTask(task.model_path, task.output_path, options))
        except Exception as failure:
            error = describe_error(failure)
    return WorkerResult(error, [str(warning.message) for warning in caught], files)
