"""Rendering from several threads and in forked or spawned processes, thread counts, and memory reuse."""

import gc
import multiprocessing
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from support.images import make_noise

import grove3d as g3
from grove3d.core import thread_pool
from grove3d.jit import codegen, kernel
from grove3d.scene.table.scene_table import SceneTable

requires_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
ignore_fork_warning = pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")


class ViewDataset:
    """Mimics a PyTorch dataset: it holds a scene and a renderer, and is passed to each worker process."""

    def __init__(self):
        sphere, appearance = g3.sphere(segments=16), g3.Appearance(material=g3.Material(), texture=make_noise(8, 8, 3))
        self.morphing_mesh = g3.MorphingMesh(
            sphere, appearance, targets=[g3.MorphTarget(sphere.positions * (1, 0, 0))], weights=[0.5]
        )
        self.world = g3.World(self.morphing_mesh, g3.DirectionalLight(direction=(-1, -1, -1), shadows=True))
        self.world.add(g3.Shape3D(sphere, g3.Appearance(material=g3.PhysicalMaterial()), translation=(-1, -1, -1)))
        self.world.add(g3.EnvironmentLight(), g3.Sprite3D(image=g3.Image2D(make_noise(4, 4, 4)), translation=(1, 1, 1)))
        self.renderer = g3.Renderer(130, 70, threads=2)

    def __getitem__(self, index):
        camera = g3.Camera(translation=(4 * np.sin(index), 1, 4 * np.cos(index))).look_at((0, 0, 0))
        return self.renderer.render(self.world, camera).color


def check_view(dataset, expected):
    np.testing.assert_array_equal(dataset[1], expected)


def run_in_child_process(start_method, function, *arguments):
    """Run `function(*arguments)` in a child process, and return whether it exits with status 0 within 60 s."""
    child = multiprocessing.get_context(start_method).Process(target=function, args=arguments, daemon=True)
    child.start()
    child.join(60)
    child.kill()
    return child.exitcode == 0


def test_threads_share_a_scene_and_a_renderer():
    expected = [ViewDataset()[index] for index in range(4)]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            for _ in range(15):  # a new scene each time, since the first frame builds what the threads share
                np.testing.assert_array_equal(list(pool.map(ViewDataset().__getitem__, range(4))), expected)
    finally:
        sys.setswitchinterval(interval)


@ignore_fork_warning
@pytest.mark.parametrize("start_method", multiprocessing.get_all_start_methods())
def test_child_process_renders_the_same_image_as_its_parent(start_method):
    dataset = ViewDataset()
    assert run_in_child_process(start_method, check_view, dataset, dataset[1])


@requires_fork
@ignore_fork_warning
def test_fork_is_safe_while_another_thread_updates_the_scene():
    dataset, entered, done = ViewDataset(), threading.Event(), threading.Event()
    expected = dataset[1]

    def lock_scene_and_wait():
        with (table := SceneTable.get_synced(dataset.world)).lock, dataset.morphing_mesh._pose.lock:
            table.world_states["world"] = 0  # simulates a partial update
            entered.set()
            done.wait()

    (thread := threading.Thread(target=lock_scene_and_wait)).start()
    entered.wait()
    try:
        assert run_in_child_process("fork", check_view, dataset, expected)
    finally:
        done.set()
        thread.join()


@kernel
def multiply_by_two(value: int) -> int:
    return 2 * value


@requires_fork
@ignore_fork_warning
def test_fork_is_safe_while_another_thread_loads_a_kernel(monkeypatch):
    entered, done, load_function = threading.Event(), threading.Event(), codegen.load_function

    def load_after_blocking(*arguments):
        if not entered.is_set():
            entered.set()
            done.wait()
        return load_function(*arguments)

    assert kernel(multiply_by_two.function)(1) == 2
    monkeypatch.setattr(codegen, "load_function", load_after_blocking)
    (thread := threading.Thread(target=multiply_by_two, args=(1,))).start()
    entered.wait()
    try:
        assert run_in_child_process("fork", lambda: sys.exit(multiply_by_two(21) - 42))
    finally:
        done.set()
        thread.join()


def test_thread_renders_after_the_main_thread_exits():
    code = """if True:
        import threading, grove3d as g3
        def draw():
            threading.main_thread().join()
            print(g3.render(g3.box(), size=(200, 200), threads=2).depth.any())
        threading.Thread(target=draw).start()"""
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "True\n"


def test_worker_exception_propagates_to_the_caller():
    started = threading.Event()

    def raise_in_worker(worker_index):
        if worker_index:
            started.set()
            raise KeyError(worker_index)
        started.wait()

    with pytest.raises(KeyError):
        thread_pool.run_parallel(raise_in_worker, 2)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="this system has no affinity")
def test_thread_count_respects_cpu_affinity():
    affinity = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(affinity)})
    try:
        assert g3.Renderer().properties()["threads"] == 1
    finally:
        os.sched_setaffinity(0, affinity)


@pytest.mark.parametrize(
    ("files", "expected_cpu_count"),
    [
        ({}, thread_pool.MAX_THREADS),
        ({"self": "0::/", "cpu.max": "max 100000"}, thread_pool.MAX_THREADS),
        ({"self": "0::/", "cpu.max": "250000 100000"}, 3),
        ({"self": "0::/job/step", "job/cpu.max": "400000 100000", "job/step/cpu.max": "max 100000"}, 4),
        ({"self": "4:cpu,cpuacct:/docker/1", "cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, thread_pool.MAX_THREADS),
    ],
)
def test_thread_count_respects_the_cgroup_cpu_quota(tmp_path, files, expected_cpu_count):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert thread_pool._read_cgroup_cpu_limit(tmp_path, tmp_path / "self") == expected_cpu_count


@pytest.mark.parametrize("make_view", [np.asarray, lambda color: color[5:, ::2, 0], memoryview])
def test_later_frames_do_not_overwrite_views_of_an_earlier_frame(make_view):
    renderer, world, camera = g3.Renderer(256, 256), g3.World(), g3.Camera()
    retained_views = []
    for value in range(12):
        color = renderer.render(world, camera, background=(value / 255, 0, 0)).color
        retained_views += [(value, make_view(color))] * (value % 4 < 2)
    for value, pixels in retained_views:
        assert np.asarray(pixels).flat[0] == value


def test_released_frame_buffers_are_reused_and_fully_overwritten():
    renderer, camera = g3.Renderer(256, 256), g3.Camera(translation=(0, 0, 3))
    outputs = renderer.properties()["outputs"]
    expected = {
        name: array.copy() for name, array in renderer.render(g3.World(), camera, outputs=outputs).arrays.items()
    }
    address = renderer.render(g3.Shape3D(g3.sphere()), camera, outputs=outputs).depth.ctypes.data
    frames = [renderer.render(g3.World(), camera, outputs=outputs) for _ in range(2)]
    assert address in [frame.depth.ctypes.data for frame in frames]
    for frame in frames:
        np.testing.assert_equal(frame.arrays, expected)


def test_memory_does_not_grow_without_explicit_close():
    """benchmarks/production.py runs 10,000 cycles."""
    sphere, pixels, camera = g3.sphere(segments=12), make_noise(32, 32, 3), g3.Camera(translation=(0, 0, 4))

    def measure_memory_after(cycle_count):
        for index in range(cycle_count):
            mesh = g3.Geometry(sphere.positions, sphere.triangles, texcoords=sphere.texcoords)
            appearance = g3.Appearance(color=(1, 1, index / cycle_count), texture=pixels)
            g3.Renderer(32, 32, antialias=False).render(g3.World(g3.Shape3D(mesh, appearance)), camera)
        gc.collect()
        return psutil.Process().memory_info().rss, len(gc.get_objects())

    (rss, object_count), (later_rss, later_object_count) = measure_memory_after(200), measure_memory_after(1500)
    assert later_rss - rss < 2 << 20 and later_object_count - object_count < 300
