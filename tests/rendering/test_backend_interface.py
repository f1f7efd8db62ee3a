"""Renderer and Canvas reach a back end only through BACKEND_FACTORIES and the RenderBackend protocol."""

import pytest

import grove3d as g3
from grove3d.rendering.backends.interface import BACKEND_FACTORIES
from grove3d.rendering.outputs import INTERPOLATED_OUTPUTS, PACKED_COMPONENT_COUNT


class ConstantBackend:
    """Implements the protocol and nothing else. It fills every output with `worker_count`."""

    def query_properties(self):
        return {"adapter": "constant"}

    def create_framebuffer(self, size, antialias):
        return self

    def convert_depth_projection(self):
        pass

    def draw(self, job, worker_count):
        for image in job.outputs.values():
            image.fill(worker_count)


@pytest.fixture
def constant_backend(monkeypatch):
    monkeypatch.setitem(BACKEND_FACTORIES, "cpu", ConstantBackend)


def test_every_backend_name_has_a_factory():
    assert set(BACKEND_FACTORIES) == set(g3.Backend)


def test_renderer_uses_the_factory_table(constant_backend):
    renderer = g3.Renderer(4, 4, threads=3)
    assert renderer.properties()["adapter"] == "constant"
    assert (renderer.render(g3.World(), g3.Camera()).color == 3).all()


def test_canvas_uses_the_factory_table(constant_backend):
    canvas = g3.Canvas(4, 4, threads=3)
    canvas.clear()
    canvas.draw(g3.World(), g3.Camera())
    assert (canvas.frame().color == 3).all()


def test_packed_outputs_have_no_gap_or_overlap():
    components = [offset + index for offset, count in INTERPOLATED_OUTPUTS.values() for index in range(count)]
    assert sorted(components) == list(range(PACKED_COMPONENT_COUNT))
