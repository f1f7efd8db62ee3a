"""Shared fixtures, test selection for the back end that GROVE3D_TEST_BACKEND names, and CI's policy on skips."""

import os
import re
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import images

import grove3d as g3

PERMITTED_SKIP_PATTERN = re.compile(r"GROVE3D_CORPUS|root may|x86-64 host|lacks AVX2")
"""Matches the skip reasons that no installation removes: the corpus, the user account and the CPU."""


def _fail_unexpected_skip(report):
    """With GROVE3D_STRICT_SKIPS=1, turn `report` into a failure if it is a skip whose reason is not permitted."""
    if os.environ.get("GROVE3D_STRICT_SKIPS") == "1" and report.skipped and not hasattr(report, "wasxfail"):
        path, line, reason = report.longrepr
        if not PERMITTED_SKIP_PATTERN.search(reason):
            report.outcome = "failed"
            report.longrepr = f"{path}:{line}: GROVE3D_STRICT_SKIPS=1 does not permit this skip. {reason}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _fail_unexpected_skip((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _fail_unexpected_skip((yield))


def _is_selected(item):
    """Return whether the markers of `item` select it for the back end under test."""
    if item.get_closest_marker("gpu_only"):
        return images.BACKEND == "gpu"
    return images.BACKEND == "cpu" or item.get_closest_marker("all_backends") is not None


def pytest_collection_modifyitems(config, items):
    """Deselect the tests that do not apply to the back end under test, and skip the rest if it has no device."""
    config.hook.pytest_deselected(items=[item for item in items if not _is_selected(item)])
    items[:] = filter(_is_selected, items)
    if images.BACKEND == "cpu":
        return
    try:
        g3.Renderer(backend=images.BACKEND)
    except (g3.DeviceError, g3.MissingExtraError) as error:
        for item in items:
            item.add_marker(pytest.mark.skip(reason=str(error)))


@pytest.fixture(scope="session")
def corpus():
    """The directory of third-party model files, which is outside the repository."""
    directory = Path(os.environ.get("GROVE3D_CORPUS") or Path(__file__).resolve().parents[2] / "shared" / "corpus")
    if not directory.is_dir():
        pytest.skip(f"no corpus of public models at {directory}; set GROVE3D_CORPUS to its directory")
    return directory


@pytest.fixture(params=[False, True], ids=["plain", "antialiased"])
def antialias(request):
    return request.param


@pytest.fixture
def gpu():
    """The wgpu back end's modules, imported lazily because wgpu is optional."""
    from grove3d.rendering.backends.wgpu import buffer_allocator, device, fragment_lists, native_encoder, staging_buffer

    return SimpleNamespace(
        buffer_allocator=buffer_allocator,
        device=device,
        fragment_lists=fragment_lists,
        native_encoder=native_encoder,
        staging_buffer=staging_buffer,
    )


@pytest.fixture
def gpu_counters(gpu, monkeypatch):
    """Counters of draw calls ("draws"), A-buffer passes ("lists") and uploaded bytes ("bytes")."""
    counters = Counter()

    def count_calls(owner, name, key, get_increment=lambda *_: 1):
        function = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, **k: counters.update({key: get_increment(*a)}) or function(*a, **k))

    count_calls(gpu.native_encoder.RenderPassEncoder, "draw", "draws")
    count_calls(gpu.native_encoder.RenderPassEncoder, "draw_indirect", "draws")
    count_calls(gpu.fragment_lists.FragmentLists, "draw", "lists")
    count_calls(gpu.native_encoder.libf, "wgpuQueueWriteBuffer", "bytes", lambda *arguments: arguments[-1])
    count_calls(gpu.device.get_device().queue, "write_texture", "bytes", lambda _, data, *__: data.nbytes)
    return counters
