"""The interface that Renderer and Canvas use to draw on any raster back end, and the table that creates one by name."""

from collections.abc import Callable
from typing import Protocol

from grove3d.core.optional_dependencies import require_extra
from grove3d.core.scene_lock import track_unlocked_read
from grove3d.rendering.render_job import PersistentFramebuffer, RenderJob


class RenderBackend(Protocol):
    """Renders jobs. An instance owns the working memory that it reuses between jobs, and is thread-safe."""

    def query_properties(self) -> dict[str, object]:
        """Return entries that extend or override `Renderer.properties()`. Raise if the device is unavailable."""

    def create_framebuffer(self, size: tuple[int, int], antialias: bool) -> PersistentFramebuffer:
        """Return a cleared framebuffer of `size` (width, height), for `RenderJob.framebuffer` on this back end."""

    def draw(self, job: RenderJob, worker_count: int) -> None:
        """Draw `job` with at most `worker_count` threads, and write every pixel of `job.outputs`.

        The outputs include at most one of `color` and `linear_color`. Shadow maps that are not cached are drawn first.
        """


def _create_cpu_backend() -> RenderBackend:
    from grove3d.rendering.backends.cpu.backend import CpuBackend

    return CpuBackend()


def _create_gpu_backend() -> RenderBackend:
    with require_extra("gpu", "the GPU back end"):
        from grove3d.rendering.backends.wgpu.backend import GpuBackend
    return GpuBackend()


BACKEND_FACTORIES: dict[str, Callable[[], RenderBackend]] = {"cpu": _create_cpu_backend, "gpu": _create_gpu_backend}
"""One factory for each value of `renderer.Backend`. Each imports its back end when it is called."""


def _run_prepasses(backend: RenderBackend, job: RenderJob, worker_count: int) -> RenderJob:
    """Return `job` with the occlusion map, shadow maps and backdrop of glass that its scene pass needs."""
    if job.passes[-1].snapshot.lighting.flags.has_ambient_occlusion:
        from grove3d.rendering.occlusion.ambient_occlusion import attach_ambient_occlusion

        job = attach_ambient_occlusion(job, backend.draw, worker_count)
    if job.passes[-1].snapshot.lighting.flags.has_shadows:
        from grove3d.rendering.lighting.shadow_maps import attach_shadow_maps

        job = attach_shadow_maps(job)
    if job.passes[-1].snapshot.batches.has_transmission:
        from grove3d.rendering.transmission.layers import render_backdrop

        job = render_backdrop(job, backend, worker_count)
    return job


@track_unlocked_read()
def run_job(backend: RenderBackend, job: RenderJob, worker_count: int) -> None:
    """Render the occlusion map, shadow maps and the backdrop of glass that `job` needs, then `job`, on `backend`."""
    if job.passes and job.needs_shading:
        job = _run_prepasses(backend, job, worker_count)
    if "linear_color" in job.outputs and "color" in job.outputs:
        other_outputs = dict(job.outputs)
        backend.draw(job._replace(outputs={"linear_color": other_outputs.pop("linear_color")}), worker_count)
        job = job._replace(outputs=other_outputs)
    backend.draw(job, worker_count)
