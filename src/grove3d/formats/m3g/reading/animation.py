"""Conversion of M3G keyframe sequences, animation controllers and tracks to scene objects."""

import re
from typing import TypeVar

import numpy as np

from grove3d.animation.controllers import AnimationClip, AnimationController
from grove3d.animation.keyframes import KeyframeSequence
from grove3d.animation.tracks import AnimationTrack
from grove3d.core.animatable import Animatable
from grove3d.core.errors import InvalidValueError
from grove3d.formats.m3g import schema, user_parameters
from grove3d.formats.m3g.fields import INT_MAX
from grove3d.formats.m3g.properties import COMPONENT_COUNTS, get_animatable_properties
from grove3d.formats.m3g.reading.builder import M3GSceneBuilder
from grove3d.formats.m3g.schema import TICKS_PER_SECOND

A = TypeVar("A", bound=Animatable)
_CLIP_PATTERN = re.compile(r"(on|off) (-?\d{1,9}) (\d{1,9}\.\d+)", re.ASCII)


def _build_sequence(builder: M3GSceneBuilder, record: schema.KeyframeSequence) -> KeyframeSequence | None:
    """Build a sequence. Decreasing times give a warning and None, because M3G reports them only during playback."""
    first, last = record.valid_range
    if max(first, last) >= record.count:
        raise InvalidValueError(
            f"valid_range is {record.valid_range}, expected indices below the keyframe count {record.count}"
        )
    times, values = record.keys["time"], record.keys["value"].astype(float)
    if record.encoding:
        bias, scale = record.bias_and_scale.astype(float)
        values = bias + scale * values / np.iinfo(schema.KEYFRAME_VALUE_DTYPES[record.encoding]).max
    valid_times = np.roll(times, -first)[: (last - first) % record.count + 1]
    if (np.diff(valid_times) < 0).any():
        builder.warn(record, "its keyframe times decrease; the animation is skipped")
        return None
    if record.interpolation in ("slerp", "squad") and record.width == 4:
        values[~values.any(axis=1), 3] = 1  # phones read a zero quaternion as the identity
    return KeyframeSequence(
        times / TICKS_PER_SECOND,
        values,
        **record.get_values("interpolation loop"),
        duration=max(record.duration, valid_times[-1]) / TICKS_PER_SECOND,
        valid_range=None if (first, last) == (0, record.count - 1) else (first, last),
        shortest_way=False,
        **builder.get_identity_attributes(record),
    )


def _build_controller(builder: M3GSceneBuilder, record: schema.AnimationController) -> AnimationController:
    start, end = record.active_interval
    attributes = record.get_values("speed weight") | builder.get_identity_attributes(record)
    is_always_active = start == end or (start <= 0 and end == INT_MAX)  # INT_MAX means unbounded, not a duration
    attributes["active_interval"] = None if is_always_active else (start / TICKS_PER_SECOND, end / TICKS_PER_SECOND)
    attributes.update(
        sequence_time=record.sequence_time / TICKS_PER_SECOND, world_time=record.world_time / TICKS_PER_SECOND
    )
    if clip_match := _CLIP_PATTERN.fullmatch(user_parameters.get_parameter(record, user_parameters.CLIP) or ""):
        if clip_match[1] == "on":
            builder.default_clips[attributes.get("name", "")] = None
        return AnimationClip(**{"name": "", **attributes, "order": int(clip_match[2]), "weight": float(clip_match[3])})
    return AnimationController(**attributes)


def _build_track(builder: M3GSceneBuilder, record: schema.AnimationTrack) -> AnimationTrack | None:
    if record.sequence.width not in COMPONENT_COUNTS.get(record.property, (record.sequence.width,)):
        raise InvalidValueError(
            f"keyframes have {record.sequence.width} components, "
            f"but {record.property} expects {' or '.join(map(str, COMPONENT_COUNTS[record.property]))}"
        )
    if (sequence := builder.build_cached(_build_sequence, record.sequence)) is None:
        return None
    controller = builder.build_optional(_build_controller, record.controller)
    return AnimationTrack(sequence, record.property, controller, **builder.get_identity_attributes(record))


def attach_tracks(builder: M3GSceneBuilder, record: schema.Object3D, owner: A) -> A:
    """Add the tracks of `record` to `owner`, and return `owner`."""
    for track_record in record.tracks:
        if track_record.property not in get_animatable_properties(record):
            raise InvalidValueError(f"{record.type_name} has no animatable property {track_record.property}")
    built_tracks = (builder.build_cached(_build_track, track_record) for track_record in record.tracks)
    if tracks := [track for track in built_tracks if track is not None]:
        owner.add_track(*tracks)
    return owner
