"""Conversion of animation tracks to M3G's 21 animatable properties, and of clips to animation controllers."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from grove3d.animation.controllers import AnimationClip, AnimationController
from grove3d.animation.keyframes import KeyframeSequence
from grove3d.animation.rest_pose import get_rest_components
from grove3d.animation.tracks import AnimationTrack, PropertyBinding, resolve_attribute_name
from grove3d.core.animatable import Animatable
from grove3d.core.attribute_types import NDArray
from grove3d.core.errors import InvalidValueError
from grove3d.formats.m3g import schema, user_parameters
from grove3d.formats.m3g.properties import get_animatable_properties
from grove3d.formats.m3g.schema import TICKS_PER_SECOND
from grove3d.formats.m3g.writing.context import M3GExportContext, get_attribute_values
from grove3d.formats.m3g.writing.keyframes import M3GKeyframes, convert_keyframes, to_ticks
from grove3d.scene.animation_player import clips
from grove3d.scene.node import Node
from grove3d.scene.world import World

RGB, ALPHA, ALL = slice(0, 3), slice(3, 4), slice(None)


class PropertyMapping(NamedTuple):
    """The source of an M3G property's values: the `columns` of a scene `attribute`, passed through `convert`."""

    attribute: str
    columns: slice = ALL
    convert: Callable[[NDArray], NDArray] | None = None


def select_active_clips(context: M3GExportContext, root: Node, clip_name: str | None) -> None:
    """Store in `context` each clip's duration, and the clips that `animate(t, clip_name)` would play."""
    if clip_name is not None and clip_name not in clips(root):
        raise InvalidValueError(f"there is no clip {clip_name!r}; the scene has {list(clips(root)) or 'none'}")
    scopes = [root, *(node for node in root.walk() if isinstance(node, World) and node is not root)]
    scope_by_clip: dict[AnimationClip, Node] = {}
    for scope in scopes:  # nested worlds come later, and override the scope of their clips
        for track in scope.find_all(AnimationTrack):
            if isinstance(clip := track.controller, AnimationClip):
                scope_by_clip[clip] = scope
                context.clip_durations[clip] = max(context.clip_durations.get(clip, 0), track.sequence.actual_duration)
    for clip, scope in scope_by_clip.items():
        active_names = (getattr(ancestor, "active_clip", None) for ancestor in (scope, *scope.ancestors()))
        first_clip = min(
            (other for other in scope_by_clip if scope_by_clip[other] is scope), key=lambda other: other.order
        )
        if clip.name == (clip_name or next(filter(None, active_names), first_clip.name)):
            context.active_clips.add(clip)


def _convert_controller(context: M3GExportContext, controller: AnimationController) -> schema.AnimationController:
    controller.validate()
    record = schema.AnimationController(
        **get_attribute_values(controller, "speed weight"),
        active_interval=to_ticks(controller.active_interval or (0, 0)).tolist(),
        sequence_time=controller.sequence_time * TICKS_PER_SECOND,
        world_time=int(to_ticks(controller.world_time)),
    )
    if isinstance(controller, AnimationClip):
        is_active = controller in context.active_clips
        record.weight = min(controller.weight, 1) * is_active
        if len({clip.name for clip in context.active_clips}) < 2:  # a World has only one default clip
            user_parameters.add_parameter(
                record, user_parameters.CLIP, f"{'on' if is_active else 'off'} {controller.order} {controller.weight:f}"
            )
    return context.assign_identity(record, controller)


def _convert_keyframes(_: M3GExportContext, sequence: KeyframeSequence, period: float | None) -> M3GKeyframes:
    return convert_keyframes(sequence, period)


def _convert_sequence(
    context: M3GExportContext, sequence: KeyframeSequence, period: float | None
) -> schema.KeyframeSequence:
    return context.assign_identity(context.build_cached(_convert_keyframes, sequence, period).to_record(), sequence)


def _expand_to_attribute(
    owner: Animatable, keyframes: M3GKeyframes, binding: PropertyBinding, concurrent_bindings: list[PropertyBinding]
) -> NDArray:
    """Return the keyframe values widened to all components of the attribute.

    M3G sums tracks, so only the first of `concurrent_bindings` supplies the rest values of unanimated components.
    """
    layout, first, width, _ = binding
    values = np.zeros((len(keyframes.values), layout.width))
    if binding is concurrent_bindings[0]:
        values[:] = get_rest_components(owner, layout)
        for other in concurrent_bindings:
            values[:, other.first_component : other.first_component + other.width] = 0
    is_uniform_scale = keyframes.values.shape[1] == 1 and layout.name == "scale"
    track_values = keyframes.values.repeat(3 if is_uniform_scale else 1, axis=1)[:, :width]
    values[:, first : first + track_values.shape[1]] = track_values
    return values


def _convert_property_tracks(
    context: M3GExportContext,
    owner: Animatable,
    mapping: PropertyMapping,
    property_name: str,
    bindings: Mapping[AnimationTrack, PropertyBinding],
) -> Iterator[schema.AnimationTrack]:
    """Yield the track records that animate the M3G property `property_name`."""
    overlapping = {}
    for track, binding in bindings.items():
        start, end, _ = mapping.columns.indices(binding.layout.width)
        if (
            binding.layout.name == mapping.attribute
            and binding.first_component < end
            and start < binding.first_component + binding.width
        ):
            overlapping[track] = binding
    for track, binding in overlapping.items():
        controller, period = track.controller, None
        if isinstance(controller, AnimationClip) and controller.loop:
            period = context.clip_durations.get(controller)
        keyframes = context.build_cached(_convert_keyframes, track.sequence, period)
        concurrent_bindings = [overlapping[other] for other in overlapping if _can_play_together(other, track)]
        values = _expand_to_attribute(owner, keyframes, binding, concurrent_bindings)
        values = values[:, mapping.columns] if mapping.convert is None else mapping.convert(values[:, mapping.columns])
        if property_name == "CROP" and all(
            (other_binding.first_component, other_binding.width) == (0, 2) for other_binding in overlapping.values()
        ):
            values = values[:, :2]
        if np.array_equal(values, keyframes.values):
            sequence = context.build_cached(_convert_sequence, track.sequence, period)
        else:
            interpolation = {"slerp": "linear", "squad": "spline"}.get(keyframes.interpolation, keyframes.interpolation)
            sequence = context.assign_identity(
                keyframes._replace(values=values, interpolation=interpolation).to_record(), track.sequence
            )
        controller_record = None if controller is None else context.build_cached(_convert_controller, controller)
        yield context.assign_identity(
            schema.AnimationTrack(sequence=sequence, controller=controller_record, property=property_name), track
        )


def _can_play_together(track_a: AnimationTrack, track_b: AnimationTrack) -> bool:
    """Return whether two tracks can be active at the same time. Tracks of different clips cannot."""
    controller_a, controller_b = track_a.controller, track_b.controller
    return controller_a is controller_b or not (
        isinstance(controller_a, AnimationClip) and isinstance(controller_b, AnimationClip)
    )


def get_track_bindings(owner: Animatable) -> dict[AnimationTrack, PropertyBinding]:
    tracks = [track for track in owner.tracks if isinstance(track, AnimationTrack)]
    return {track: binding for track in tracks if (binding := track.resolve_binding(owner)) is not None}


def is_animated(owner: Animatable, *attributes: str) -> bool:
    return any(binding.layout.name in attributes for binding in get_track_bindings(owner).values())


def is_alpha_animated(owner: Animatable, *color_attributes: str) -> bool:
    return any(
        binding.layout.name in color_attributes and binding.first_component + binding.width > 3
        for binding in get_track_bindings(owner).values()
    )


def get_default_mappings(record: schema.Object3D, owner: Animatable) -> dict[str, PropertyMapping]:
    """Return the mappings by M3G property, for a `record` whose fields correspond directly to attributes of `owner`."""
    mappings = {}
    for name in sorted(get_animatable_properties(record)) if owner.tracks else ():
        if (attribute := resolve_attribute_name(name, owner)) is not None:
            columns = RGB if name.endswith("COLOR") else ALPHA if attribute in ("color", "diffuse") else ALL
            mappings[name] = PropertyMapping(attribute, columns)
    return mappings


def add_tracks(
    context: M3GExportContext, record: schema.Object3D, owner: Animatable, mappings: Mapping[str, PropertyMapping]
) -> None:
    if bindings := get_track_bindings(owner):
        track_records = [
            track
            for name, mapping in mappings.items()
            for track in _convert_property_tracks(context, owner, mapping, name, bindings)
        ]
        record.tracks = [*record.tracks, *track_records]


def report_unsupported_tracks(context: M3GExportContext, owner: Animatable, *supported_attributes: str) -> None:
    for binding in get_track_bindings(owner).values():
        if binding.layout.name not in supported_attributes:
            context.report_unsupported(f"animation of {type(owner).__name__}.{binding.layout.name}")


def convert_tracks(
    context: M3GExportContext,
    record: schema.Object3D,
    owner: Animatable,
    mappings: Mapping[str, PropertyMapping] | None = None,
) -> None:
    """Add the tracks of `owner` to `record`, and warn about those that `mappings` does not cover."""
    mappings = get_default_mappings(record, owner) if mappings is None else mappings
    add_tracks(context, record, owner, mappings)
    report_unsupported_tracks(context, owner, *[mapping.attribute for mapping in mappings.values()])
