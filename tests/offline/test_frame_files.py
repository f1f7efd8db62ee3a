"""`Frame.save`, pickling of frames, and `Frame.explain` under the renderer's overrides."""

import io
import pickle

import numpy as np
import pytest
from PIL import Image
from support.images import make_noise

import grove3d as g3


def test_frame_is_saved_to_a_file_object(tmp_path):
    frame = g3.Frame({"color": make_noise(4, 6, 4)})
    frame.save(png := io.BytesIO())
    np.testing.assert_array_equal(Image.open(png), frame.color)
    frame.save(npz := io.BytesIO(), format="npz")
    np.testing.assert_array_equal(np.load(io.BytesIO(npz.getvalue()))["color"], frame.color)
    with open(tmp_path / "a.JPG", "wb") as file:
        frame.save(file)
        assert not file.closed
    assert (tmp_path / "a.JPG").read_bytes().startswith(b"\xff\xd8")
    with pytest.raises(g3.InvalidValueError, match="binary mode"):
        frame.save(io.StringIO())


def test_frame_saved_as_pdf_warns_of_the_raster(tmp_path):
    with pytest.warns(g3.Grove3DWarning, match="raster"):
        g3.Frame({"color": make_noise(4, 6, 4)}).save(tmp_path / "a.pdf")


def test_unpickled_frame_has_every_attribute():
    frame = g3.render(g3.Group(), size=(4, 4))
    assert vars(pickle.loads(pickle.dumps(frame))).keys() == vars(frame).keys()


def test_explain_uses_the_renderers_overrides():
    world = g3.World(g3.Shape3D(g3.box(), g3.Appearance(material=g3.Material())), g3.AmbientLight())
    camera = g3.Camera(translation=(0, 0, 3))
    explanation = g3.Renderer(32, 32, scene_lights=False).render(world, camera).explain()
    assert "unlit" in explanation and "scene_lights" in explanation
    frame = g3.Renderer(32, 32, polygon_mode="point").render(world, camera)
    assert f"covers {(frame.color[..., 3] > 0).sum()} of" in frame.explain()
