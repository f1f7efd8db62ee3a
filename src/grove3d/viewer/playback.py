"""The playback clock, which drives a scene's keyframe animation and its behaviour scheduler."""

import math

from grove3d.behavior.events import InputEvent, InputKind
from grove3d.behavior.scheduler import Scheduler
from grove3d.scene.animation_player import clips, duration
from grove3d.scene.camera import Camera
from grove3d.scene.node import Node


class Playback:
    """Play, pause and seek state. Times are in seconds.

    Behaviours run on `time`, which does not wrap. Keyframes are sampled at `position`, which wraps at `duration`.
    """

    def __init__(self, scene: Node, clip: str | None) -> None:
        self.scene, self.clip, self.playing = scene, clip, True
        self.time = self.position = 0.0
        self.duration = duration(scene, clip)
        self._scheduler = Scheduler(scene)
        self._events: list[InputEvent] = []
        self._has_seeked = self._was_playing = True

    def sync_clips(self) -> None:
        """Update `clip` and `duration` after the scene's structure has changed."""
        if self.clip not in clips(self.scene):
            self.clip = None
        self.duration = duration(self.scene, self.clip)

    def select_next_clip(self) -> str | None:
        """Start the next clip, and return its name."""
        if clip_names := clips(self.scene):
            current_clip = self.clip or getattr(self.scene, "active_clip", None) or clip_names[0]
            self.clip = clip_names[(clip_names.index(current_clip) + 1) % len(clip_names)]
            self.position, self._has_seeked = 0.0, True
            self.sync_clips()
        return self.clip

    def skip(self, seconds: float) -> None:
        """Pause, and seek by `seconds`, which may be negative."""
        self.playing, self._has_seeked = False, True
        self.time = max(self.time + seconds, 0)
        self.position = min(max(self.position + seconds, 0), self.duration)

    def enqueue_event(self, event: InputEvent) -> None:
        """Queue `event` for the next step. While paused, queue only releases, so that no key stays pressed."""
        if self.playing or event.kind in (InputKind.KEY_UP, InputKind.POINTER_UP):
            self._events.append(event)

    @property
    def seconds_until_update(self) -> float:
        """Seconds until animation or a behaviour next changes the scene. May be infinite."""
        if self._has_seeked or (self.playing and (self.duration or self._events)):
            return 0.0
        return max(self._scheduler.next_due - self.time, 0) if self.playing else math.inf

    def advance(self, seconds: float, camera: Camera, camera_moved: bool) -> bool:
        """Advance by `seconds`, run animation and behaviours, and return whether the scene may have changed."""
        is_running, self._was_playing = self.playing and self._was_playing, self.playing
        if is_running:  # on the first update after resuming, `seconds` was spent paused
            self.time += seconds
            self.position = (self.position + seconds) % self.duration if self.duration else 0.0
        if self.seconds_until_update and not (self.playing and camera_moved):  # a camera can enter a behaviour's bounds
            return False
        events, self._events, has_seeked, self._has_seeked = self._events, [], self._has_seeked, False
        if has_seeked or self.duration:
            self.scene.animate(self.position, self.clip)
        self._scheduler.camera = camera
        return bool(self._scheduler.step(self.time, events).woken or self.duration or has_seeked)
