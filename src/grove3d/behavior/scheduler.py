"""A deterministic cooperative scheduler for a scene's behaviours. The caller supplies the time of each step."""

import inspect
import math
import weakref
from collections.abc import Iterable
from numbers import Real
from typing import Any, Self

from grove3d.behavior.behavior import Behavior, Script, Stimulus
from grove3d.behavior.events import InputEvent, Post
from grove3d.behavior.wakeups import NEXT_STEP, ArmedWakeup, FiredCriteria, Wakeup, WakeupContext, WakeupOnElapsedTime
from grove3d.core.arguments import check_number, to_tuple
from grove3d.core.attribute_types import MAX_MAGNITUDE, NDArray
from grove3d.core.errors import InvalidValueError
from grove3d.scene.node import Node, compose_node_transforms
from grove3d.scene.table.scene_table import SceneTable
from grove3d.scene.world import World
from grove3d.spatial.bounds import BoundingSphere, Bounds


def _compute_world_transform(node: Node) -> NDArray:
    return compose_node_transforms([node, *node.ancestors()])


class _BehaviorTask:
    """The per-scheduler state of a behaviour: its generator and its armed wake-up."""

    def __init__(self, behavior: Behavior, context: WakeupContext) -> None:
        self.behavior, self.context = behavior, context
        self.script: Script | None = None
        self.armed: ArmedWakeup | None = None
        self.wait_start_time = 0.0
        self.read_post_count = 0

    def start(self, scheduler: "Scheduler") -> None:
        self.script = self.behavior.run(scheduler)
        if inspect.getgeneratorstate(self.script) != inspect.GEN_SUSPENDED:
            self.resume(None)
        elif self.behavior._pending_wakeup is not None:
            self._wait(self.behavior._pending_wakeup)
        else:
            raise InvalidValueError(f"the generator of {self.behavior!r} is already in use; pass a generator function")

    def resume(self, fired: FiredCriteria | None) -> None:
        """Run the script to its next `yield`. A script that returns or raises is not resumed again."""
        assert self.script is not None
        self.armed, time = None, self.context.time
        try:
            wakeup = (
                next(self.script)
                if fired is None
                else self.script.send(Stimulus(time, time - self.wait_start_time, fired))
            )
        except StopIteration:
            return
        self._wait(wakeup)

    def _wait(self, wakeup: Any) -> None:
        if wakeup is None:
            wakeup = NEXT_STEP
        elif not isinstance(wakeup, Wakeup):
            if not isinstance(wakeup, Real):
                raise InvalidValueError(f"{self.behavior!r} must yield a Wakeup, seconds or None, got {wakeup!r}")
            wakeup = WakeupOnElapsedTime(float(wakeup))
        if self.script is self.behavior.script:
            self.behavior._pending_wakeup = wakeup
        self.armed, self.wait_start_time = wakeup.arm(self.context), self.context.time


class Scheduler:
    """Runs the behaviours below `scene`. It reads no clock, so the same calls to `step` give the same result.

    The viewer is a sphere of `activation_radius`, in world units, around `camera`, or if that is None, around the
    scene's active camera. With neither, scheduling bounds are ignored. `time` (in seconds) and `frame` are those of the
    current or last step.
    """

    def __init__(self, scene: Node, camera: Node | None = None, *, activation_radius: float = 0.0) -> None:
        if not isinstance(scene, Node) or not isinstance(camera, Node | None):
            raise InvalidValueError(
                "scene must be a Node and camera a Node or None, "
                f"got {type(scene).__name__} and {type(camera).__name__}"
            )
        self.scene, self.camera = scene, camera
        self.activation_radius = BoundingSphere(radius=activation_radius).radius
        self.time = 0.0
        self.frame = -1
        """The index of the current or last step, from 0."""
        self.woken = 0
        """The number of script resumptions in the last step. If it is 0, the step changed nothing."""
        self._tasks: dict[Behavior, _BehaviorTask] = {}
        self._behaviors_by_row: dict[int, Behavior] = {}
        self._scan_position, self._run_order_version = (0, 0), (-1, -1)
        self._run_order: list[tuple[_BehaviorTask, bool]] = []
        self._posts: list[Post] = []
        self._dropped_post_count = self._previous_post_count = 0
        self._running: Behavior | None = None
        self._viewer_position: NDArray | None = None
        self._proxy: Scheduler = weakref.proxy(self)
        """Passed to scripts and contexts. A strong reference would form a cycle that keeps the scene until the next GC.
        """

    def post(self, message: Any) -> None:
        """Send `message` to the behaviours that wait for it.

        Each receives it when next polled, which may be in this step.
        """
        self._posts.append(Post(message, self._running))

    def step(self, time: float, events: Iterable[InputEvent] = ()) -> Self:
        """Poll each behaviour once at `time`, in seconds. `events` holds the InputEvents since the last step."""
        check_number("time", time)
        input_events = to_tuple("events", events)
        if not abs(time) < MAX_MAGNITUDE or not all(isinstance(event, InputEvent) for event in input_events):
            raise InvalidValueError(
                f"time must be finite and events must be InputEvents, got {time} and {input_events}"
            )
        if self._running is not None:
            raise InvalidValueError("a behaviour cannot call step")
        self.time, self.frame, self.woken = float(time), self.frame + 1, 0
        del self._posts[: self._previous_post_count]  # every behaviour has been polled since these were posted
        self._dropped_post_count, self._previous_post_count = (
            self._dropped_post_count + self._previous_post_count,
            len(self._posts),
        )
        camera = self.camera or (World.active_camera.get_stored(self.scene) if isinstance(self.scene, World) else None)
        self._viewer_position = None if camera is None else _compute_world_transform(camera)[:3, 3]
        try:
            for task, is_switched_on in self._get_run_order():
                self._running = task.behavior
                self._run_task(task, is_switched_on, input_events)
        finally:
            self._running = None
        return self

    @property
    def next_due(self) -> float:
        """The time in seconds at which a step is next needed, absent input and scene changes. It may be infinite."""
        due_time = math.inf
        for task, is_switched_on in self._get_run_order():
            context, has_unread_posts = task.context, self._dropped_post_count + len(self._posts) > task.read_post_count
            if task.behavior.enabled and context.is_active:
                due_time = min(
                    due_time, -math.inf if has_unread_posts else task.armed.get_due_time() if task.armed else math.inf
                )
            elif task.behavior.enabled and is_switched_on and self._is_in_range(task.behavior):
                due_time = -math.inf
        return max(due_time, self.time)

    def _get_run_order(self) -> list[tuple[_BehaviorTask, bool]]:
        """Return the scene's tasks in execution order, each with whether every Switch on one of its paths
        selects it.
        """
        table = SceneTable.get_synced(self.scene)
        with table.lock:
            if self._run_order_version == (table.generation, table.state_version):
                return self._run_order
            generation, start = self._scan_position
            if generation != table.generation:
                self._behaviors_by_row, start = {}, 0
            new_handles = enumerate(table.node_refs[start:], start)
            self._behaviors_by_row.update(
                (row, node) for row, handle in new_handles if isinstance(node := handle(), Behavior)
            )
            self._scan_position = (table.generation, len(table.node_refs))
            version = (table.generation, table.state_version)
            if any(start <= row for row in self._behaviors_by_row):
                self._behaviors_by_row = {
                    row: self._behaviors_by_row[row] for row in sorted(self._behaviors_by_row, key=table.find_row_path)
                }
            rows = list(self._behaviors_by_row)
            alive, active = (table.world_states[name][rows].tolist() for name in ("alive", "active"))
        behaviors: dict[Behavior, bool] = {}
        for row, is_alive, is_switched_on in zip(rows, alive, active, strict=True):
            if is_alive:
                behaviors[self._behaviors_by_row[row]] = behaviors.get(self._behaviors_by_row[row], False) or bool(
                    is_switched_on
                )
            else:
                del self._behaviors_by_row[row]
        self._tasks = {behavior: self._tasks.get(behavior) or self._create_task(behavior) for behavior in behaviors}
        self._run_order = [
            (self._tasks[behavior], behaviors[behavior])
            for behavior in sorted(behaviors, key=Behavior.interval.get_stored)
        ]
        self._run_order_version = version
        return self._run_order

    def _create_task(self, behavior: Behavior) -> _BehaviorTask:
        proxy = self._proxy
        return _BehaviorTask(
            behavior,
            WakeupContext(self.scene, is_viewer_within=lambda bounds: proxy._is_viewer_within(bounds, behavior)),
        )

    def _is_viewer_within(self, bounds: Bounds, bounds_node: Node) -> bool:
        viewer_position = self._viewer_position
        return viewer_position is not None and bounds.is_within_distance(
            _compute_world_transform(bounds_node), viewer_position, self.activation_radius
        )

    def _is_in_range(self, behavior: Behavior) -> bool:
        bounds = behavior.bounds
        return (
            bounds is None
            or self._viewer_position is None
            or self._is_viewer_within(bounds, behavior.bounds_node or behavior)
        )

    def _run_task(self, task: _BehaviorTask, is_switched_on: bool, events: tuple[InputEvent, ...]) -> None:
        context, behavior, posts = task.context, task.behavior, self._posts
        unread_posts = posts[max(task.read_post_count - self._dropped_post_count, 0) :] if posts else ()
        task.read_post_count = self._dropped_post_count + len(posts)
        if not behavior.enabled:
            context.is_active = False
            return
        context.was_active = context.is_active
        context.is_active = is_switched_on and (self._viewer_position is None or self._is_in_range(behavior))
        if not (context.is_active or context.was_active):
            return
        context.time, context.frame = self.time, self.frame
        context.events, context.posts = (events, unread_posts) if context.is_active else ((), ())
        context.contact_cache.clear()
        if task.script is None:
            self.woken += 1
            task.start(self._proxy)
        if task.armed is not None and (fired := task.armed.poll()):
            self.woken += 1
            task.resume(fired)
