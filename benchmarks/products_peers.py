"""The peers of products.py. Each loads a model with its own glTF loader, and returns `draw(matrix, seconds)`.

F3D needs Mesa's EGL, and Open3D lavapipe. `pip install f3d open3d pillow` installs them; Open3D also needs libusb.
Neither shows sheen or iridescence, and F3D draws transmissive glass as opaque, so they shade less than Grove3D.
"""

import os

import numpy as np
from defaults_peers import FOVY, SIZE


def build_f3d(model):
    """Image-based lighting, Khronos PBR Neutral, SSAO and FXAA, which is cheaper than four samples.

    It keeps its default lights, because their intensity also scales the environment. Its first run prefilters the
    panorama, which takes a minute, and caches the result on disk.
    """
    import f3d

    engine = f3d.Engine.create_egl()
    engine.options.update(
        {
            "render.hdri.file": model.environment,
            "render.hdri.ambient": True,
            "render.background.color": [1.0, 1.0, 1.0],
            "render.effect.tone_mapping": True,
            "render.effect.ambient_occlusion": True,
            "render.effect.antialiasing.mode": "fxaa",
        }
    )
    engine.window.size = SIZE
    engine.scene.add(model.path)
    camera = engine.window.camera

    def draw(matrix, _):
        camera.state = f3d.CameraState(tuple(matrix[:3, 3]), tuple(model.center), tuple(matrix[:3, 1]), FOVY)
        image = engine.window.render_to_image()
        return np.frombuffer(image.content, np.uint8).reshape(*SIZE[::-1], -1)[::-1], None

    return draw


def build_open3d(model):
    """Filament with image-based lighting, its tone mapping, SSAO and four samples.

    It reads only environments that were prefiltered offline, so it uses its own default one.
    """
    os.environ["EGL_PLATFORM"] = "surfaceless"
    import open3d
    from open3d.visualization import rendering

    renderer = rendering.OffscreenRenderer(*SIZE)
    scene = renderer.scene
    scene.add_model("model", open3d.io.read_triangle_model(model.path))
    scene.set_background((1, 1, 1, 1))
    scene.scene.enable_sun_light(False)
    scene.scene.enable_indirect_light(True)
    scene.view.set_shadowing(False)
    scene.view.set_post_processing(True)
    scene.view.set_ambient_occlusion(True)
    scene.view.set_antialiasing(True)
    scene.view.set_sample_count(4)

    def draw(matrix, _):
        renderer.setup_camera(FOVY, model.center, matrix[:3, 3], matrix[:3, 1], model.near, model.far)
        return np.asarray(renderer.render_to_image()), None

    return draw


PEERS = {"f3d": build_f3d, "open3d": build_open3d}
