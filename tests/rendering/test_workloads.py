"""The benchmark workloads render the same images as their OpenGL baselines."""

from argparse import Namespace

import frames
import pytest
import sprites_and_points
import workloads
from support.images import BACKEND, compare_images

pytestmark = pytest.mark.all_backends

OPTIONS = {"threads": "all", "backend": BACKEND, "samples": "1", "mode": "best"}


@pytest.fixture
def opengl(monkeypatch):
    moderngl = pytest.importorskip("moderngl")
    monkeypatch.setenv("LIBGL_ALWAYS_SOFTWARE", "1")
    try:
        moderngl.create_context(standalone=True, backend="egl").release()
    except Exception as error:
        pytest.skip(f"no OpenGL through EGL: {error}")
    yield
    moderngl.get_context().release()


@pytest.mark.usefixtures("opengl")
@pytest.mark.parametrize("name", workloads.WORKLOADS)
def test_five_frames_match_llvmpipe(name):
    import rawgl

    workload, options = workloads.WORKLOADS[name](0), Namespace(workload=name, **OPTIONS)
    (render_grove3d, _), (render_opengl, _) = frames.build(workload, options), rawgl.build(workload, options)
    for frame_index in range(0, workloads.FRAMES, workloads.FRAMES // 5):
        mean_error, outlier_fraction = compare_images(render_grove3d(frame_index), render_opengl(frame_index), 16)
        assert mean_error <= 2
        assert outlier_fraction <= 0.005


@pytest.mark.usefixtures("opengl")
@pytest.mark.parametrize("name", ["sprites", "cutouts", "dots"])
def test_sprites_and_points_match_llvmpipe(name):
    render_grove3d, render_opengl = sprites_and_points.build_renderers(name, backend=BACKEND)
    assert (
        compare_images(
            render_grove3d(sprites_and_points.compute_camera_pose(1)),
            render_opengl(sprites_and_points.compute_camera_pose(1)),
            16,
        )[0]
        <= 2
    )
