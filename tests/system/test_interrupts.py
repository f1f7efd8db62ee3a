"""SIGINT at any function call leaves no partial file, and the interrupted objects stay usable, as in a notebook."""

import inspect
import itertools
import random
import signal
import sys
import traceback
from contextlib import contextmanager

import numpy as np
import pytest
from support.mesh_files import write_house

import grove3d as g3
from grove3d.jit import codegen, kernel

pytestmark = pytest.mark.filterwarnings("ignore::grove3d.Grove3DWarning", "ignore::ResourceWarning")


def can_suppress_exceptions(frame):
    """Return whether the garbage collector may have entered `frame`: as a generator, or under a finaliser."""
    callers = (caller.f_code.co_name for caller, _ in traceback.walk_stack(frame))
    return frame.f_code.co_flags & inspect.CO_GENERATOR or "__del__" in callers


@contextmanager
def raise_sigint_at(call_index, all_modules=False):
    """Raise SIGINT on entry to call number `call_index` (never if it is -1), and yield the call counter.

    Only calls into grove3d are counted, unless `all_modules` is true.
    """
    call_counter = itertools.count()

    def trace(frame, event, _):
        is_counted = all_modules or frame.f_globals.get("__name__", "").startswith("grove3d")
        if is_counted and next(call_counter) >= call_index >= 0 and not can_suppress_exceptions(frame):
            sys.settrace(previous_trace)
            signal.raise_signal(signal.SIGINT)

    previous_trace, previous_handler = sys.gettrace(), signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.settrace(trace)
    try:
        yield call_counter
    except KeyboardInterrupt:
        pass
    finally:
        sys.settrace(previous_trace)
        signal.signal(signal.SIGINT, previous_handler)


def sample_call_indices(action, count, **options):
    """Return up to `count` random indices of the calls that `action` makes, in ascending order."""
    with raise_sigint_at(-1, **options) as call_counter:
        action()
    call_count = next(call_counter)
    return sorted(random.Random(0).sample(range(call_count), min(count, call_count)))


class EditedScene:
    """A scene that has been rendered once, then edited so that each of the renderer's tables is dirty."""

    def __init__(self):
        self.renderer, self.camera = g3.Renderer(32, 24), g3.Camera.perspective(translation=(0, 0, 6))
        image = g3.Image2D(np.full((2, 2, 3), 200, np.uint8))
        textured = g3.Shape3D(g3.plane(), g3.Appearance(texture=g3.Texture2D(image)), translation=(-2, 1, 0))
        moved, detached, deformed, recolored = (
            g3.Shape3D(g3.box(), translation=(x, -1, 0)) for x in (-2, -0.7, 0.7, 2)
        )
        light = g3.DirectionalLight(direction=(0, 0, -1))
        self.world = g3.World(textured, moved, detached, deformed, recolored, light)
        self.render()
        image.pixels = np.full((2, 2, 3), 90, np.uint8)
        moved.translate((0, 0.5, 0))
        detached.detach()
        deformed.geometry.positions = deformed.geometry.positions * 0.5
        recolored.appearance = g3.Appearance(color=(1, 0, 0, 0.5))
        light.intensity = 0.5
        self.world.add(g3.Shape3D(g3.box(), translation=(2, 1, 0)))

    def render(self):
        return self.renderer.render(self.world, self.camera).color


def test_renderer_recovers_from_an_interrupt():
    expected = EditedScene().render()
    for call_index in sample_call_indices(EditedScene().render, 60):
        scene = EditedScene()
        with raise_sigint_at(call_index):
            scene.render()
        assert (scene.render() == expected).all(), call_index


@pytest.mark.parametrize("name", ["a.obj", "a.gltf", "a.glb", "a.m3g", "a.stl", "a.ply", "a.png", "a.svg"])
def test_interrupted_save_replaces_all_files_or_none(tmp_path, name):
    world, output_directory = g3.load(write_house(tmp_path)), tmp_path / "out"
    output_directory.mkdir()
    render_functions = {"a.png": g3.render, "a.svg": g3.render_svg}
    save = (
        render_functions[name](world, size=(8, 8)).save
        if name in render_functions
        else lambda path: g3.save(world, path)
    )

    def read_output_files():
        return {path.name: path.read_bytes() for path in output_directory.iterdir()}

    save(output_directory / name)
    expected = read_output_files()
    for call_index in sample_call_indices(lambda: save(output_directory / name), 12):
        for file_name in expected:
            (output_directory / file_name).write_bytes(b"old")
        with raise_sigint_at(call_index):
            save(output_directory / name)
        assert read_output_files() in (expected, dict.fromkeys(expected, b"old")), call_index


def test_interrupt_is_deferred_until_llvm_returns(tmp_path, monkeypatch):
    monkeypatch.setenv("GROVE3D_CACHE", str(tmp_path))
    steps = []

    def build():
        signal.raise_signal(signal.SIGINT)
        steps.append("built")
        return codegen.llvm.parse_assembly(f"define void @{codegen.ENTRY_SYMBOL}() {{ ret void }}")

    with raise_sigint_at(-1):
        codegen.load_function("nothing", str(tmp_path), build)
        steps.append("continued")
    assert steps == ["built"]
    assert codegen.load_function("nothing", str(tmp_path), None)


def test_kernel_compiles_after_an_interrupted_compilation(tmp_path, monkeypatch):
    monkeypatch.setenv("GROVE3D_CACHE", str(tmp_path))
    addends = itertools.count()

    def make_kernel():
        namespace, addend = {}, next(addends)
        exec(f"def answer(x: int) -> int:\n    return x + {addend}", namespace)
        return kernel(namespace["answer"]), addend

    make_kernel()[0](0)
    for call_index in sample_call_indices(lambda: make_kernel()[0](0), 12, all_modules=True):
        answer, addend = make_kernel()
        with raise_sigint_at(call_index, all_modules=True):
            answer(0)
        assert answer(40) == 40 + addend, call_index
    assert not list(tmp_path.glob(".*"))
