"""A lost device is replaced, for existing renderers and scenes too."""

import numpy as np
import pytest
from support.images import make_canvas, make_noise, make_pixel_camera, make_quad, make_renderer
from support.shadows import make_light, make_occluder, make_top_camera

import grove3d as g3

pytestmark = pytest.mark.gpu_only


def destroy_device():
    from grove3d.rendering.backends.wgpu.device import get_device

    get_device().handle.destroy()


@pytest.mark.parametrize("reuses_renderer", [True, False])
def test_frame_after_device_loss_equals_the_frame_before(reuses_renderer):
    world = g3.World(make_quad(distance=2, textures=[make_noise(4, 4, 3)]), make_quad((1, 0, 0, 0.5), (0, 0, 9, 9)))
    renderer, outputs = make_renderer(), ("color", "depth", "normal")
    expected = renderer.render(world, make_pixel_camera(), outputs=outputs)
    destroy_device()
    actual = (renderer if reuses_renderer else make_renderer()).render(world, make_pixel_camera(), outputs=outputs)
    for name in outputs:
        np.testing.assert_array_equal(actual.arrays[name], expected.arrays[name])


@pytest.mark.parametrize("method", ["clear", "frame"])
def test_canvas_reports_lost_contents_and_a_new_canvas_works(method):
    canvas = make_canvas()
    canvas.clear("red")
    getattr(canvas, method)()
    destroy_device()
    with pytest.raises(g3.DeviceError, match="create a new Canvas"):
        getattr(canvas, method)()
    destroy_device()
    canvas = make_canvas()
    canvas.clear("blue")
    assert canvas.frame().color[0, 0].tolist() == [0, 0, 255, 255]


def test_cached_shadow_map_is_drawn_again_after_device_loss():
    world = g3.World(g3.Shape3D(g3.plane((5, 5))), make_occluder(), make_light("directional"))
    expected = make_renderer().render(world, make_top_camera()).color
    destroy_device()
    np.testing.assert_array_equal(make_renderer().render(world, make_top_camera()).color, expected)
