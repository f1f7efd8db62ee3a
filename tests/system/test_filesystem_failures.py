"""Recovery from system failures: read-only directories, a corrupt kernel cache, a full disk, signals and races."""

import errno
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from PIL import Image
from support.mesh_files import write_house
from support.polling import wait_until

import grove3d as g3
from grove3d.jit import cache, codegen

pytestmark = pytest.mark.skipif(os.name != "posix", reason="these tests use POSIX users, limits and signals")

KERNEL_SCRIPT = """
import sys
from grove3d.jit import kernel
@kernel
def answer(x: int) -> int:
    return x + 2
print(answer(40), "numba" in sys.modules)
"""
MODEL_FORMATS = "obj", "gltf", "glb", "m3g", "stl", "ply"
IMAGE_FORMATS = "png", "jpg", "tif", "bmp", "npz"
VIDEO_FORMATS = "mp4", "webm", "gif", "webp"
UNKNOWN_UID = 54_321
"""A user ID with no passwd entry and no home directory, as is common in containers."""


def start_python(*arguments, environment=os.environ, **options):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options
    )


def wait_for_output(process, expected_status=0):
    """Wait for `process` to exit with `expected_status` and no traceback, and return its stdout and stderr."""
    stdout, stderr = process.communicate()
    assert process.returncode == expected_status and "Traceback" not in stderr, stderr
    return stdout + stderr


def start_render(model, output_path, **options):
    return start_python("-m", "grove3d.cli", "render", model, "-o", output_path, "--size", "64x48", **options)


def is_video(path):
    with suppress(FileNotFoundError):  # the batch manifest's temporary file may already be renamed
        return path.read_bytes().startswith(b"RIFF")


def has_content(path):
    with Image.open(path) as image:
        return len(image.getcolors(4096)) > 2


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("GROVE3D_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_corrupt_or_renamed_cache_entry_is_a_miss(cache_directory):
    cache.write_entry("one", b"code")
    stored = (cache_directory / "one").read_bytes()
    assert cache.read_entry("one") == b"code"
    (cache_directory / "other").write_bytes(stored)
    assert cache.read_entry("other") is None
    for corrupt in (b"", stored[:-1], stored[:-1] + b"?", bytes(len(stored))):
        (cache_directory / "one").write_bytes(corrupt)
        assert cache.read_entry("one") is None


def format_entry_name(index):
    return f"kernel_{index:032x}"


@pytest.fixture
def small_cache(cache_directory, monkeypatch):
    """A cache directory whose size limit is about twenty 1,000-byte entries."""
    monkeypatch.setattr(cache, "MAX_CACHE_BYTES", 20_000)
    monkeypatch.setattr(cache, "_bytes_until_pruning", 0)
    cache_directory.mkdir()
    return cache_directory


def test_full_cache_evicts_least_recently_used_entries_and_keeps_user_files(small_cache):
    for name in ("notes.txt", stale_name := f".grove3d-{0:016x}.part"):
        (small_cache / name).write_bytes(bytes(50_000))
        os.utime(small_cache / name, (0, 0))
    (small_cache / (recent_name := f".grove3d-{1:016x}.part")).touch()
    for index in range(100):
        cache.write_entry(format_entry_name(index), bytes(1000))
        os.utime(small_cache / format_entry_name(index), (index, index))
        assert cache.read_entry(format_entry_name(0)) is not None
        assert sum(path.stat().st_size for path in small_cache.glob("kernel_*")) <= 21_100
    remaining = set(os.listdir(small_cache))
    assert remaining >= {"notes.txt", recent_name, *map(format_entry_name, range(85, 100))} and not remaining & {
        stale_name,
        format_entry_name(1),
    }


def test_concurrent_writers_can_prune_a_shared_cache(small_cache):
    def write_and_read_entries(first_index):
        for index in range(first_index, first_index + 150):
            cache.write_entry(format_entry_name(index), code := index.to_bytes(1000))
            assert cache.read_entry(format_entry_name(index)) in (code, None)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write_and_read_entries, (0, 0, 50, 100)))
    assert 0 < len(os.listdir(small_cache)) < 30


def test_cache_is_disabled_without_a_home_directory(tmp_path, monkeypatch):
    for name in ("GROVE3D_CACHE", "XDG_CACHE_HOME", "HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    monkeypatch.chdir(tmp_path)
    cache.write_entry("one", b"code")
    assert cache.read_entry("one") is None and not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["pentium9", "x86-64-v4"])
def test_unknown_or_unsupported_target_cpu_is_rejected(monkeypatch, name):
    monkeypatch.setenv("GROVE3D_CPU", name)
    monkeypatch.setattr(codegen.llvm, "get_host_cpu_features", lambda: codegen.llvm.FeatureMap(sse2=True, avx2=True))
    with pytest.raises(g3.InvalidValueError, match="GROVE3D_CPU"):
        codegen.get_target_cpu.__wrapped__()


@pytest.mark.slow
def test_cache_entries_are_keyed_by_target_cpu(cache_directory):
    if not codegen.has_feature("avx2"):
        pytest.skip("the host CPU lacks AVX2, so it cannot run x86-64-v3 code")
    for cpu, should_compile in (("x86-64-v3", True), ("x86-64", True), ("x86-64-v3", False)):
        assert (
            wait_for_output(start_python("-c", KERNEL_SCRIPT, environment=os.environ | {"GROVE3D_CPU": cpu}))
            == f"42 {should_compile}\n"
        )


@pytest.mark.slow
def test_two_processes_compile_concurrently(cache_directory, tmp_path):
    model_path = write_house(tmp_path)
    for process in [start_render(model_path, tmp_path / name) for name in ("a.png", "b.png")]:
        assert "Compiling" in wait_for_output(process)
    assert wait_for_output(start_render(model_path, tmp_path / "c.png")) == ""
    assert len({path.read_bytes() for path in tmp_path.glob("?.png")}) == 1 and has_content(tmp_path / "a.png")
    assert not list(cache_directory.glob(".*"))


@pytest.mark.slow
def test_sigint_aborts_the_command_during_compilation(cache_directory, tmp_path):
    process = start_render(write_house(tmp_path), tmp_path / "a.png")
    assert "Compiling" in process.stderr.readline()
    process.send_signal(signal.SIGINT)
    assert wait_for_output(process, 1).strip() == "Aborted!"
    assert not [*tmp_path.rglob(".*"), *tmp_path.glob("a.png")]


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("output_path", ["out/a.webp", "out"], ids=["video", "batch"])
def test_signal_to_the_parent_process_stops_rendering_and_removes_temporary_files(tmp_path, output_path, signal_number):
    (tmp_path / "out").mkdir()
    long_video_options = "--duration", 100_000, *["--format", "webp"] * (output_path == "out")
    command = "-m", "grove3d.cli", "render", write_house(tmp_path), "-o", tmp_path / output_path, *long_video_options
    process = start_python(
        *command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )  # as on a terminal
    try:
        wait_until(lambda: any(map(is_video, tmp_path.glob("out/.*.part"))))
        process.send_signal(signal_number)
        process.wait(60)
    finally:
        for child in psutil.Process(process.pid).children() if process.poll() is None else ():
            child.kill()
        process.kill()
    assert wait_for_output(process, 1).strip().endswith("Aborted!")
    assert {path.name for path in (tmp_path / "out").iterdir()} <= {".grove3d-batch.jsonl"}


@pytest.mark.slow
def test_read_only_installation_renders_without_a_writable_home():
    user_options = {"user": UNKNOWN_UID, "group": UNKNOWN_UID, "extra_groups": []} if os.getuid() == 0 else {}
    try:
        wait_for_output(start_python("-c", "import numba", environment={}, cwd="/", **user_options))
    except (OSError, AssertionError):
        pytest.skip("only root may run this Python")
    with tempfile.TemporaryDirectory() as name:  # other users cannot read tmp_path
        directory = Path(name)
        shutil.copytree(g3.__path__[0], directory / "grove3d", ignore=shutil.ignore_patterns("__pycache__"))
        model_path = write_house(directory)
        for path in [directory, *directory.rglob("*")]:
            path.chmod(0o755)
        (output_path := directory / "out").mkdir()
        for path in [directory, *directory.rglob("*")]:
            path.chmod(0o777 if path == output_path else 0o555)
        wait_for_output(
            start_render(
                model_path, "a.png", environment={"PYTHONPATH": name, "HOME": name}, cwd=output_path, **user_options
            )
        )
        assert os.listdir(output_path) == ["a.png"] and has_content(output_path / "a.png")


@pytest.fixture
def call_with_full_disk():
    """A function that runs `function(*arguments)` with RLIMIT_FSIZE set to 100 bytes."""
    import resource

    def call(function, *arguments):
        before = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, before[1]))
        try:
            function(*arguments)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)

    return call


@pytest.mark.filterwarnings("ignore::grove3d.Grove3DWarning")
@pytest.mark.parametrize("extension", [*MODEL_FORMATS, *IMAGE_FORMATS, *VIDEO_FORMATS, "svg"])
def test_full_disk_preserves_existing_files(tmp_path, call_with_full_disk, extension):
    world, output_path = g3.load(write_house(tmp_path)), tmp_path / f"a.{extension}"
    frame = g3.render(world, size=(64, 48))

    def save():
        if extension in VIDEO_FORMATS:
            g3.save_video([frame] * 3, output_path)
        elif extension in MODEL_FORMATS:
            g3.save(world, output_path)
        else:
            (frame if extension in IMAGE_FORMATS else g3.render_svg(world)).save(output_path)

    save()
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(OSError) as raised:
        call_with_full_disk(save)
    assert raised.value.errno == errno.EFBIG and Path(raised.value.filename).name.startswith("a")
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_cache_write_on_a_full_disk_is_skipped(cache_directory, call_with_full_disk):
    call_with_full_disk(cache.write_entry, "one", bytes(1000))
    assert not list(cache_directory.iterdir())


def test_fifo_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "a.stl")
    received = []
    reader = threading.Thread(target=lambda: received.append(pipe.read_bytes()), daemon=True)
    reader.start()
    g3.save(g3.box(), pipe)
    assert pipe.is_fifo()
    reader.join()
    assert g3.census(g3.load(received[0])).triangles == 12


def test_read_only_file_is_not_replaced(tmp_path):
    (path := tmp_path / "a.stl").write_bytes(b"old")
    path.chmod(0o444)
    if os.access(path, os.W_OK):
        pytest.skip("root may write to any file")
    with pytest.raises(PermissionError):
        g3.save(g3.box(), path)
    assert path.read_bytes() == b"old"
