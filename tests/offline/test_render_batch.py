"""`grove3d render` and `render_batch`: locally, on executors, and on a Dask cluster on loopback."""

import json
import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from PIL import Image
from support.command_line import run_cli
from support.images import compute_mask_bounds
from support.mesh_files import encode_png, write_house
from support.polling import wait_until

import grove3d as g3

SIZE = (40, 30)
requires_named_pipes = pytest.mark.skipif(
    sys.platform != "linux", reason="blocks a worker on a FIFO and finds it through /proc"
)


@pytest.fixture(autouse=True)
def empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def pool():
    """A single-thread executor, so that all tests reuse one worker process."""
    with ThreadPoolExecutor(1) as executor:
        yield executor


def write_boxes(*names):
    """Write a box with distinct proportions to each of `names`, and return `names`."""
    for index, name in enumerate(names):
        os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
        box = g3.box((1, 1 + index, 1))
        g3.save(g3.Shape3D(g3.Geometry(box.positions, box.triangles)), name)
    return names


def is_same_as_render(image_path, model):
    return np.array_equal(np.array(Image.open(image_path)), g3.render(g3.load(model), size=SIZE).color)


def list_output_names(outcomes):
    return [outcome.output.relative_to("out").as_posix() for outcome in outcomes]


def wait_for_pipe_reader(pipe, parent_pid):
    """Wait until a descendant of `parent_pid` opens `pipe`. Return that process and the pipe's write descriptor."""

    def try_open_pipe():
        try:
            return os.open(pipe, os.O_WRONLY | os.O_NONBLOCK)
        except OSError:
            return None

    def has_pipe_open(process):
        directory = f"/proc/{process.pid}/fd"
        return os.path.realpath(pipe) in [os.path.realpath(f"{directory}/{name}") for name in os.listdir(directory)]

    write_fd = wait_until(try_open_pipe)
    return wait_until(
        lambda: next(filter(has_pipe_open, psutil.Process(parent_pid).children(recursive=True)), None)
    ), write_fd


def test_directory_batch_reports_bad_file_and_resumes(tmp_path):
    write_boxes("in/a.stl", "in/deep/é b.PLY", "in/.hidden/c.stl")
    (tmp_path / "in/bad.obj").write_text("v 0 0 0\nf 1 2 3")
    (tmp_path / "in/notes.txt").write_text("no model")
    command = ["render", "in", "-o", "out", "--size=40x30", "--sheet=out/a.png", "--progress", "--crease-angle=44"]
    first = run_cli(*command)
    assert first.exit_code == 1 and "Failed: in/bad.obj, line 2" in first.stderr and "3/3" in first.stderr
    assert first.stderr.endswith("2 drawn, 0 skipped, 1 failed\n")
    assert is_same_as_render("out/a.stl.png", "in/a.stl") and is_same_as_render("out/deep/é b.png", "in/deep/é b.PLY")
    sheet = np.array(Image.open("out/a.png"))
    np.testing.assert_array_equal(sheet[6:36, 86:126], np.array(Image.open("out/a.stl.png")))
    (tmp_path / "in/bad.obj").unlink()
    second = run_cli(*command)
    assert second.exit_code == 0 and second.stderr.endswith("0 drawn, 2 skipped, 0 failed\n")


def test_batch_rerenders_stale_outputs(tmp_path, pool):
    def run_and_get_skipped(**options):
        return [
            outcome.skipped for outcome in g3.render_batch(models, "out", executor=pool, **{"size": SIZE} | options)
        ]

    models = write_boxes("a.stl", "b.stl", "c.stl", "d.stl")
    assert run_and_get_skipped() == [False] * 4
    write_boxes("b.stl")
    (tmp_path / "out/c.png").unlink()
    (tmp_path / "out/d.png").write_bytes(b"")
    with open("out/.grove3d-batch.jsonl", "a") as manifest:
        manifest.write('{"model": "../a.st')
    assert run_and_get_skipped() == [True, False, False, False] and is_same_as_render("out/b.png", "b.stl")
    assert run_and_get_skipped() == [True] * 4
    assert run_and_get_skipped(force=True) == run_and_get_skipped(size=(20, 20)) == [False] * 4


def test_batch_rerenders_when_referenced_file_changes(tmp_path, pool):
    def run_and_get_skipped(root="a"):
        (outcome,) = g3.render_batch(f"{root}/in", f"{root}/out", size=SIZE, executor=pool)
        assert outcome.error is None
        return outcome.skipped

    (directory := tmp_path / "a/in").mkdir(parents=True)
    write_house(directory)
    for edit in (
        lambda: Image.new("RGB", (9, 9), "blue").save(directory / "brick.png"),
        lambda: (directory / "brick.png").unlink(),
        lambda: (directory / "BRICK.PNG").write_bytes(encode_png()),
        lambda: (directory / "house.mtl").write_text("newmtl paint\nnewmtl brick\nmap_Kd brick.png"),
    ):
        assert [run_and_get_skipped(), run_and_get_skipped()] == [False, True]
        edit()
    assert not run_and_get_skipped() and is_same_as_render("a/out/house.png", directory / "house.obj")
    os.rename("a", "moved")
    assert run_and_get_skipped("moved")


def test_colliding_model_names_get_distinct_outputs(tmp_path, pool):
    models = write_boxes("x/m.stl", "y/m.stl", "y/M.ply", "z/x/m.stl", "m-1.stl", "50%d.stl", "skin.stl")
    (tmp_path / "out").mkdir()
    (tmp_path / "out/skin.png").write_bytes(b"a texture")
    first = g3.render_batch([*models, "./x/../x/m.stl"], "out", size=SIZE, executor=pool)
    assert list_output_names(first) == [
        "m-2.png",
        "y-m.stl.png",
        "M.ply.png",
        "m-3.png",
        "m-1.png",
        "50%d_.png",
        "skin.stl.png",
    ]
    later = g3.render_batch([*write_boxes("w/m-1.stl"), "y/m.stl"], "out", size=SIZE, executor=pool)
    assert list_output_names(later) == ["m-1.stl.png", "y-m.stl.png"] and later[1].skipped
    assert all(is_same_as_render(outcome.output, outcome.model) for outcome in first + later)
    assert (tmp_path / "out/skin.png").read_bytes() == b"a texture"


@pytest.mark.parametrize("options", [{"turntable": True, "fps": 1}, {"outputs": ["depth"]}, {"format": "JPG"}])
def test_batch_format_follows_options(pool, options):
    (outcome,) = g3.render_batch(write_boxes("a.stl"), "out", size=SIZE, executor=pool, sheet="all.png", **options)
    assert outcome.error is None and outcome.output.is_file() and os.path.isfile("all.png")
    assert outcome.output.suffix == {"turntable": ".mp4", "outputs": ".npz", "format": ".jpg"}[next(iter(options))]


@requires_named_pipes
def test_worker_crash_fails_only_its_model():
    os.mkfifo("b.stl")
    models = sorted([*write_boxes("a.stl", "c.stl", "d.stl"), "b.stl"])
    with ThreadPoolExecutor(1) as caller:
        result = caller.submit(run_cli, "render", *models, "-o", "out", "--size", "40x30", "-j", "1")
        worker, write_fd = wait_for_pipe_reader("b.stl", os.getpid())
        worker.kill()
        os.close(write_fd)
    assert result.result().exit_code == 1
    assert "Failed: b.stl: the worker died: Killed (signal 9)\n3 drawn" in result.result().stderr
    assert all(is_same_as_render(f"out/{name}.png", f"{name}.stl") for name in "acd")


def test_broken_executor_falls_back_to_local_workers():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        executor.submit(os._exit, 1)
        with pytest.warns(g3.Grove3DWarning, match="without its executor"):
            outcomes = g3.render_batch(write_boxes("a.stl", "b.stl"), "out", size=SIZE, executor=executor, jobs=1)
    assert all(is_same_as_render(outcome.output, outcome.model) for outcome in outcomes)


@requires_named_pipes
def test_dask_batch_survives_worker_loss(tmp_path):
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    common_options = [*local, "--scheduler-file", "scheduler.json"]
    worker = ["worker", *common_options, "--nthreads", "1", "--no-nanny", "--local-directory", "."]
    commands = [["scheduler", *common_options, "--port", "0"], worker, worker]
    processes = [subprocess.Popen([sys.executable, "-m", "dask", *command]) for command in commands]
    try:
        wait_until(lambda: (file := tmp_path / "scheduler.json").exists() and file.read_text().endswith("}"))
        address = json.loads((tmp_path / "scheduler.json").read_text())["address"]
        grove3d = [sys.executable, "-m", "grove3d.cli", "render", "--size", "40x30", "--scheduler", address]
        models = write_boxes(*(f"{name}.stl" for name in "abcdef"))
        os.mkfifo("held.stl")
        processes.append(batch := subprocess.Popen([*grove3d, *models[:3], "held.stl", *models[3:], "-o", "out"]))
        reader, write_fd = wait_for_pipe_reader("held.stl", os.getpid())
        os.replace(write_boxes("ready.stl")[0], "held.stl")
        (dask_worker,) = [process for process in processes[1:3] if process.pid == reader.ppid()]
        dask_worker.kill()
        reader.kill()
        os.close(write_fd)
        assert batch.wait(60) == 0
        assert all(is_same_as_render(f"out/{name}.png", f"{name}.stl") for name in [*"abcdef", "held"])

        subprocess.run([*grove3d, "b.stl", "-o", "there/%02d.png", "--fps", "3"], check=True, timeout=60)
        g3.render_file("b.stl", "here/%02d.png", size=SIZE, fps=3)
        local_frames, remote_frames = (
            [path.read_bytes() for path in sorted(tmp_path.glob(f"{name}/*"))] for name in ("here", "there")
        )
        assert len(local_frames) == 12 and local_frames == remote_frames
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_npz_output_includes_camera_matrices():
    assert run_cli("render", *write_boxes("a.stl"), "-o", "a.npz", "--outputs", "depth,position").exit_code == 0
    with np.load("a.npz") as stored:
        assert list(stored) == ["depth", "position", "K", "R", "t"]
        depth, positions, K, R, t = stored.values()
    y, x = np.nonzero(depth)
    projected = (positions[y, x] @ R.T + t) @ K.T
    np.testing.assert_allclose(projected / depth[y, x, None], np.column_stack([x, y, np.ones_like(x)]), atol=0.01)


@pytest.mark.parametrize(
    ("options", "aspect_ratio"),
    [("--view front", 1 / 2), ("--view right", 4 / 2), ("--view=0,90", 1 / 4), ("--view front --up Z", 1 / 4)],
)
def test_view_and_up_options_orient_camera(options, aspect_ratio):
    box = g3.box((1, 2, 4))
    g3.save(g3.Shape3D(g3.Geometry(box.positions, box.triangles)), "a.stl")
    run_cli("render", "a.stl", "-o", "a.png", "--size", "200", "--background", "transparent", *options.split())
    *_, width, height = compute_mask_bounds(np.array(Image.open("a.png"))[..., 3] > 127)
    assert width / height == pytest.approx(aspect_ratio, rel=0.03)


def test_single_image_imports_no_batch_modules():
    code = "import sys; from grove3d.cli import main\ntry: main()\nfinally: print(*sys.modules)"
    command = [sys.executable, "-c", code, "render", *write_boxes("a.stl"), "-o", "a.png", "--size", "40x30"]
    modules = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert is_same_as_render("a.png", "a.stl") and not {
        "tqdm",
        "av",
        "distributed",
        "grove3d.offline.render_batch",
    } & set(modules)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a.stl -o a.doc", "cannot write an image as '.doc'"),
        ("a.stl -o a.png --turntable", "video output requires"),
        ("a.stl -o a.png --outputs depth", ".npz"),
        ("a.stl -o a.npz --outputs dept", "outputs must be one or more of"),
        ("a.stl -o a.gif --fps 60", "0.01 to 50"),
        ("a.stl -o a.mp4 --duration 1e9", "past the limit"),
        ("a.stl -o gone/a.mp4", "gone/a.mp4: No such file"),
        ("a.stl -o a.png --clip Walk", "there is no clip 'Walk'"),
        ("a.stl -o a.png --up w", "expected one of x, y, z"),
        ("a.stl -o a.png --view nan,0", "view"),
        ("a.stl a.stl -o a.png", "OUT must be a directory"),
        ("a.stl -o out --format doc", "cannot write"),
        ("empty -o out", "contains no model file"),
    ],
)
def test_invalid_arguments_report_error_and_write_nothing(arguments, message):
    write_boxes("a.stl")
    os.mkdir("empty")
    result = run_cli("render", *arguments.split())
    assert result.exit_code in (1, 2) and message in result.stderr and sorted(os.listdir()) == ["a.stl", "empty"]


def test_render_after_warmup_compiles_nothing():
    assert "kernels and programs" in run_cli("warmup").stdout
    with open("a.obj", "w") as file:
        file.write("v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3")
    g3.save(g3.Shape3D(g3.torus(segments=200, rings=100)), "large.obj")
    for model in ("a.obj", "large.obj"):
        command = [sys.executable, "-m", "grove3d.cli", "render", model, "-o", "a.png"]
        assert subprocess.run(command, capture_output=True, check=True).stderr == b""


def test_warmup_fails_on_unwritable_cache(monkeypatch):
    monkeypatch.setenv("GROVE3D_CACHE", write_boxes("a.stl")[0] + "/cache")
    assert run_cli("warmup").exit_code == 1
