"""Video rendering of an animation clip or a turntable. Frames are independent, so any worker can render any of them."""

import math
import os
import pickle
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Executor, Future
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from grove3d.core import limits
from grove3d.core.attribute_types import NDArray
from grove3d.core.capabilities import suspend_read_checks
from grove3d.core.errors import InvalidValueError
from grove3d.offline.render_options import Model, RenderOptions
from grove3d.offline.video_encoders import save_video
from grove3d.rendering.preview import camera_framing
from grove3d.rendering.preview.default_scene import copy_camera
from grove3d.rendering.preview.preview_lighting import PreviewLighting
from grove3d.scene import animation_player
from grove3d.scene.bounding_volumes import iter_world_points
from grove3d.scene.camera import Camera
from grove3d.scene.node import Node
from grove3d.spatial import transforms

_MIN_TURNTABLE_SECONDS = 4.0
"""The minimum default duration of one revolution."""
_TASK_BYTES, _MAX_PENDING_BYTES = 1 << 25, 1 << 30
"""Limits on the frame data of one task, and of all tasks that are submitted but not yet encoded."""


class VideoPlan(NamedTuple):
    """The time and camera of each frame. A `camera` of None selects the options' or scene's, which may be animated."""

    options: RenderOptions
    frame_count: int
    period: float = math.inf
    """The clip loops after this many seconds."""
    camera: Camera | None = None
    pivot: NDArray | None = None
    """For a turntable, the camera orbits once about the up axis through this world-space point."""
    ground_height: float | None = None
    """The height of the lowest point of the whole motion, which receives the ground shadow."""

    def get_time(self, frame_index: int) -> float:
        return frame_index / self.options.fps % self.period if self.options.time is None else self.options.time

    def orbit_camera(self, camera: Camera, frame_index: int) -> Camera:
        """Return `camera` at the turntable angle of `frame_index`, or unchanged if this is not a turntable."""
        if self.pivot is None:
            return camera
        rotation = transforms.compose_trs(
            self.pivot, transforms.quaternion(-360 * frame_index / self.frame_count, self.options.up_vector), 1
        )
        rotation[:3, 3] -= rotation[:3, :3] @ self.pivot
        return copy_camera(camera, rotation @ camera.world_transform)


def _get_clip_duration(scene: Node, options: RenderOptions) -> float:
    return animation_player.duration(scene, options.clip) if options.time is None else 0.0


@suspend_read_checks()
def is_animated(scene: Node, options: RenderOptions) -> bool:
    """Return whether there is a clip to play, or `options` explicitly requests a video."""
    return bool(options.turntable or options.duration or _get_clip_duration(scene, options))


@suspend_read_checks()
def plan_video(scene: Node, options: RenderOptions) -> VideoPlan:
    """Plan the clip from a fixed camera, or a turntable if one is requested or nothing is animated."""
    clip_duration = _get_clip_duration(scene, options)
    up = options.up_vector
    is_turntable = options.turntable or not clip_duration
    turntable_duration = (
        math.ceil(_MIN_TURNTABLE_SECONDS / clip_duration) * clip_duration if clip_duration else _MIN_TURNTABLE_SECONDS
    )
    duration = options.duration or (turntable_duration if is_turntable else clip_duration)
    frame_count = max(round(duration * options.fps), 1)
    limits.check("the number of frames", frame_count, limits.VIDEO_FRAMES)
    plan = VideoPlan(options, frame_count, clip_duration if is_turntable and clip_duration else math.inf)
    times = sorted({round(plan.get_time(frame_index), 9) for frame_index in range(frame_count if clip_duration else 1)})

    def iter_points(sample_times: Iterable[float]) -> Iterator[NDArray]:
        for time in sample_times:
            scene.animate(time, options.clip)
            yield from iter_world_points(scene)

    if options.ground_shadow and clip_duration:
        (depth,) = camera_framing.compute_support_distances(iter_points(times), -up[None])
        plan = plan._replace(ground_height=-depth)
    if options.find_explicit_camera(scene) and not is_turntable:
        return plan
    direction = options.choose_view_direction(iter_points(times[:1]))
    if not is_turntable:
        return plan._replace(camera=options.fit_camera(iter_points(times), options.size, direction))
    pivot, rings = camera_framing.compute_swept_bounds(iter_points(times), iter_points(times), up)
    if options.camera is not None:
        return plan._replace(pivot=pivot)
    return plan._replace(camera=options.fit_camera([rings], options.size, direction), pivot=pivot)


def render_frames(scene: Node, plan: VideoPlan, frame_indices: range) -> Generator[NDArray, None, None]:
    """Yield the RGBA pixels of each of `frame_indices`, posing `scene` in place."""
    options = plan.options
    lighting = PreviewLighting(scene, options)
    renderer = options.create_renderer(lighting).update(ground_height=plan.ground_height)
    background = lighting.resolve_background(options.background)
    base_camera = plan.camera or options.find_explicit_camera(scene)
    assert base_camera is not None
    for frame_index in frame_indices:
        with suspend_read_checks():
            scene.animate(plan.get_time(frame_index), options.clip)
            camera = plan.orbit_camera(options.adapt_camera(scene, base_camera), frame_index)
        lights = lighting.build_lights(camera)
        yield renderer.render(scene, camera, outputs=("color",), background=background, lights=lights).color


def _render_chunk(payload: bytes, frame_indices: range) -> NDArray:
    """Render one task's frames. Each task unpickles a separate scene, so threads do not share poses."""
    model, plan = pickle.loads(payload)
    return np.stack(list(render_frames(plan.options.load_scene(model), plan, frame_indices)))


def _render_on_executor(model: Model, plan: VideoPlan, executor: Executor) -> Generator[NDArray, None, None]:
    """Yield the frames in order. Pending tasks are bounded, so a slow encoder cannot exhaust memory."""
    try:
        payload = pickle.dumps((os.path.abspath(model) if isinstance(model, str | os.PathLike) else model, plan))
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise InvalidValueError(f"the scene cannot be pickled for the executor: {error}") from None
    frame_bytes = 4 * math.prod(plan.options.size)
    frames_per_task = max(min(_TASK_BYTES // frame_bytes, max(plan.frame_count // 32, 4)), 1)
    max_pending = max(_MAX_PENDING_BYTES // (frames_per_task * frame_bytes + len(payload)), 1)
    pending = deque[Future[NDArray]]()
    try:
        for first_index in range(0, plan.frame_count, frames_per_task):
            frame_indices = range(first_index, min(first_index + frames_per_task, plan.frame_count))
            pending.append(executor.submit(_render_chunk, payload, frame_indices))
            if len(pending) > max_pending:
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


def render_video(
    scene: Node, model: Model, output_path: Path, options: RenderOptions, executor: Executor | None, progress: bool
) -> None:
    """Write a video of `scene`. The workers of `executor` receive `model`, which is the scene or its file path."""
    plan = plan_video(scene, options)
    if executor is None:
        frames = render_frames(scene, plan, range(plan.frame_count))
    else:
        frames = _render_on_executor(model, plan._replace(options=options.copy_for_workers(1)), executor)
    with closing(frames), tqdm(frames, total=plan.frame_count, unit="frame", disable=not progress) as progress_frames:
        save_video(progress_frames, output_path, fps=options.fps)
