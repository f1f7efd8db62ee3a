"""Animation baking: converts tracks (with any timing and blending), interpolators and alignment to plain keyframes.

Keyframes are copied where that is exact. Otherwise the scene is posed at sample times and the samples are simplified.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from grove3d.animation.controllers import AnimationClip, AnimationController
from grove3d.animation.keyframes import Interpolation, KeyframeSequence
from grove3d.animation.tracks import AnimationTrack
from grove3d.appearance.image import Image2D
from grove3d.behavior.interpolators import Interpolator
from grove3d.core import object_graph
from grove3d.core.animatable import Animatable
from grove3d.core.attribute_types import NDArray
from grove3d.core.objects import SceneObject
from grove3d.formats.baking import keyframes
from grove3d.scene.alignment import AlignTarget
from grove3d.scene.animation_player import animate, clips, duration, reset_pose
from grove3d.scene.node import Node
from grove3d.scene.world import World

_MAX_LOOP_COUNT = 8
"""The maximum factor by which a baked clip is lengthened so that all its loops end together."""


class BakeChannel(NamedTuple):
    """A value to bake. `read` returns it from the posed scene; `interpolation` is STEP, LINEAR or SLERP.

    It changes only with the (object, attribute name) pairs in `dependencies`. If `is_direct`, it equals its single
    dependency. If `is_angle`, it is in radians, and jumps of a full turn between samples are removed.
    """

    read: Callable[[], Sequence[float]]
    interpolation: Interpolation
    dependencies: Sequence[tuple[SceneObject, str]]
    is_direct: bool = False
    is_angle: bool = False


class ActiveTrack(NamedTuple):
    """A track whose controller has a non-zero weight."""

    sequence: KeyframeSequence
    controller: AnimationController
    covers_attribute: bool
    """Whether the keyframes hold all components of the attribute."""


def _has_animation(scene_object: SceneObject) -> bool:
    if isinstance(scene_object, World) and scene_object.auto_align:
        return True
    return isinstance(scene_object, Interpolator) or (
        isinstance(scene_object, Animatable) and bool(scene_object.tracks or scene_object.rest_pose)
    )


class AnimationBaker:
    """Bakes a scene's animation.

    `root` is the scene in its rest pose: if it is animated, a copy that `bake_channels` may modify.
    """

    def __init__(self, root: Node) -> None:
        self.root = root
        self.tracks_by_attribute: dict[tuple[SceneObject, str], list[ActiveTrack]] = {}
        """The tracks of each animated (object, attribute name). Procedural attributes may have none."""
        self.interpolators: list[Interpolator] = []
        self._procedural_attributes: set[tuple[SceneObject, str]] = set()
        if not any(map(_has_animation, root.find_all(SceneObject))):
            return
        # Images are not animated, and sharing them keeps their cached file encodings.
        objects: list[Any] = object_graph.flatten_graph(root)[1]
        self.root = root._copy_uncompiled({instance for instance in objects if not isinstance(instance, Image2D)})
        reset_pose(self.root)
        for owner in self.root.find_all(Animatable):
            for track in owner.tracks:
                self._add_track(owner, track)
            if isinstance(owner, Interpolator) and owner.enabled and type(owner).__module__.startswith("grove3d."):
                self._add_interpolator(owner)
        if isinstance(self.root, World) and self.root.auto_align:
            self.root.align(self.root.active_camera)
            for node in self.root.walk() if self.tracks_by_attribute else ():
                if node.z_target != AlignTarget.NONE or node.y_target != AlignTarget.NONE:
                    self._add_procedural_attribute(node, "orientation")

    def _add_procedural_attribute(self, owner: SceneObject, name: str) -> None:
        """Register an attribute that changes without keyframes, and therefore must be sampled."""
        self._procedural_attributes.add((owner, name))
        self.tracks_by_attribute.setdefault((owner, name), [])

    def _add_track(self, owner: SceneObject, track: AnimationTrack) -> None:
        if (binding := track.resolve_binding(owner)) and track.controller is not None and track.controller.weight:
            active_track = ActiveTrack(track.sequence, track.controller, track.sequence.width == binding.layout.width)
            self.tracks_by_attribute.setdefault((owner, binding.layout.name), []).append(active_track)

    def _add_interpolator(self, interpolator: Interpolator) -> None:
        """Register `interpolator`, detecting its target attributes with trial writes that are then undone."""
        state = interpolator.target.__dict__
        saved_state = dict(state)
        for write, value in itertools.product(interpolator.writers(), (0, 0.5, 1)):  # a single value may be a no-op
            write(value)
            for name in interpolator.target._attributes:
                if state.get(name) is not saved_state.get(name):
                    self._add_procedural_attribute(interpolator.target, name)
        state.clear()
        state.update(saved_state)
        self.interpolators.append(interpolator)

    def list_clips(self) -> list[str | None]:
        """Return the clip names, the default first.

        None stands for the default animation where that is not a single clip.
        """
        names: list[str | None] = list(clips(self.root)) if self.tracks_by_attribute else []
        if sum(bool(clips(world)) for world in self.root.find_all(World) if world is not self.root) > 1 < len(names):
            return [None, *names]
        active = [world.active_clip for world in self.root.find_all(World)] if names else []
        return sorted(names, key=lambda name: name not in active) or [None] * bool(self.tracks_by_attribute)

    def list_tracks(self, clip_name: str | None, channel: BakeChannel) -> list[ActiveTrack]:
        """Return the tracks that affect `channel` while `clip_name` plays."""
        track_lists = (self.tracks_by_attribute.get(dependency, ()) for dependency in channel.dependencies)
        return [track for tracks in track_lists for track in tracks if _is_in_clip(track, clip_name)]

    def bake_channels(
        self, clip_name: str | None, channels: Sequence[BakeChannel]
    ) -> Iterator[tuple[int, KeyframeSequence]]:
        """Yield (index, sequence) for each of `channels` that `clip_name` animates.

        The keyframes are STEP, LINEAR, SLERP or CUBIC, at float32 times.
        """
        all_tracks = itertools.chain.from_iterable(self.tracks_by_attribute.values())
        tracks = [track for track in all_tracks if _is_in_clip(track, clip_name)]
        # A player repeats the whole animation, so a looping clip must be unrolled if anything else plays with it.
        has_single_controller = not self.interpolators and len({track.controller for track in tracks}) == 1
        is_clip_resolved = clip_name is not None or not any(
            isinstance(track.controller, AnimationClip) for track in tracks
        )
        channels_to_sample = {}
        for channel_index, channel in enumerate(channels):
            attribute_tracks = self.list_tracks(clip_name, channel)
            if not self._procedural_attributes.isdisjoint(channel.dependencies):
                channels_to_sample[channel_index] = channel
            elif (
                channel.is_direct
                and is_clip_resolved
                and len(attribute_tracks) == 1
                and (copied_sequence := _try_copy_keyframes(attribute_tracks[0], channel, has_single_controller))
            ):
                yield channel_index, copied_sequence
            elif attribute_tracks:
                channels_to_sample[channel_index] = channel
        if channels_to_sample:
            sequences = self._resample_channels(clip_name, list(channels_to_sample.values()), tracks)
            yield from zip(channels_to_sample, sequences, strict=True)

    def _resample_channels(
        self, clip_name: str | None, channels: list[BakeChannel], tracks: list[ActiveTrack]
    ) -> Iterator[KeyframeSequence]:
        clip_durations: dict[AnimationController, float] = {}
        for sequence, controller, _ in tracks:
            clip_durations[controller] = max(clip_durations.get(controller, 0), sequence.actual_duration)
        end = self._compute_duration(clip_name, tracks, clip_durations)
        critical_times = [
            keyframes.find_critical_times(sequence, controller, clip_durations[controller], end)
            for sequence, controller, _ in tracks
        ]
        critical_times.append([np.zeros(0)] * 2)
        for interpolator in self.interpolators:
            start, period = interpolator.alpha.get_start_and_period()
            critical_times.append(
                [start + period * np.arange(min(abs(end - start) // period + 2, 1024) if period else 1)] * 2
            )
        key_times, discontinuities = map(np.concatenate, zip(*critical_times, strict=True))
        times, stored_times = keyframes.choose_sample_times(key_times, discontinuities, end)
        samples = self._sample_channels(clip_name, channels, times)
        quaternion_channels = [
            rows
            for rows, other_channel in zip(samples, channels, strict=True)
            if other_channel.interpolation == Interpolation.SLERP
        ]
        if len(extra_times := keyframes.refine_fast_rotations(stored_times, quaternion_channels)):
            stored_times, order = np.unique(np.append(stored_times, extra_times), return_index=True)
            samples = [
                np.vstack(sample_pair)[order]
                for sample_pair in zip(samples, self._sample_channels(clip_name, channels, extra_times), strict=True)
            ]
        for rows, channel in zip(samples, channels, strict=True):
            values = np.unwrap(rows, axis=0) if channel.is_angle else rows
            yield keyframes.simplify_keyframes(stored_times, values, channel.interpolation)

    def _sample_channels(self, clip_name: str | None, channels: list[BakeChannel], times: NDArray) -> list[NDArray]:
        writers = [
            (interpolator.alpha, write) for interpolator in self.interpolators for write in interpolator.writers()
        ]
        rows: list[list[Any]] = [[] for _ in channels]
        for time in times.tolist():
            animate(self.root, time, clip_name)
            for alpha, write in writers:
                write(alpha.value(time))
            for samples, channel in zip(rows, channels, strict=True):
                samples.append(channel.read())
        return [np.array(samples, float) for samples in rows]

    def _compute_duration(
        self, clip_name: str | None, tracks: list[ActiveTrack], clip_durations: dict[AnimationController, float]
    ) -> float:
        """Return the duration to bake, in seconds.

        That is one run of all animation, or the least common multiple of the loop periods if it is within
        `_MAX_LOOP_COUNT` runs.
        """
        end, periods = duration(self.root, clip_name), []
        for sequence, controller, _ in tracks:
            loop_duration = (
                clip_durations[controller]
                if getattr(controller, "loop", False)
                else sequence.actual_duration * sequence.loop
            )
            periods.append(
                loop_duration / abs(controller.speed) if controller.speed and not controller.active_interval else 0
            )
        for interpolator in self.interpolators:
            (start, period), loop_count = interpolator.alpha.get_start_and_period(), interpolator.alpha.loop_count
            end = max(end, start + period * abs(loop_count))
            periods.append(period * (loop_count < 0))
        if not all(periods):
            return end
        common_ms = math.lcm(*{round(period * 1000) for period in periods})
        return common_ms / 1000 if end * 1000 + 1 < common_ms <= _MAX_LOOP_COUNT * end * 1000 else end


def _is_in_clip(track: ActiveTrack, clip_name: str | None) -> bool:
    return clip_name is None or not isinstance(track.controller, AnimationClip) or track.controller.name == clip_name


def _try_copy_keyframes(
    track: ActiveTrack, channel: BakeChannel, has_single_controller: bool
) -> KeyframeSequence | None:
    """Return the keyframes of `track` in world time, or None if they alone do not reproduce it exactly."""
    sequence, controller, covers_attribute = track
    if (
        not covers_attribute
        or sequence.loop
        or controller.weight != 1
        or controller.speed <= 0
        or controller.active_interval
    ):
        return None
    if getattr(controller, "loop", False) and not (has_single_controller and controller.position(0) == 0):
        return None
    valid_indices, interpolation = sequence.get_valid_key_index(), sequence.interpolation
    times = keyframes.round_down_to_float32(keyframes.to_world_times(sequence.times[valid_indices], controller))
    values = sequence.values[valid_indices]
    if times[0] < 0 or (np.diff(times) <= 0).any() or sequence.actual_duration > sequence.times[valid_indices][-1]:
        return None
    if channel.interpolation == Interpolation.SLERP:
        lengths = np.linalg.norm(values, axis=1, keepdims=True)
        if not (sequence.shortest_way and lengths.all()) or (
            interpolation == Interpolation.CUBIC and abs(lengths - 1).max() > 1e-4
        ):
            return None
        values = values / lengths
    if interpolation in (Interpolation.STEP, channel.interpolation):
        return KeyframeSequence(times, values, interpolation)
    if (
        interpolation != Interpolation.CUBIC
        or len(times) < 2
        or sequence.in_tangents is None
        or sequence.out_tangents is None
    ):
        return None
    in_tangents, out_tangents = (
        tangents[valid_indices] * controller.speed for tangents in (sequence.in_tangents, sequence.out_tangents)
    )
    return KeyframeSequence(times, values, interpolation, in_tangents=in_tangents, out_tangents=out_tangents)
