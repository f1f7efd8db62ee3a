"""AnimationMixer: packs tracks into records for the blend kernel, and writes the results to the animated objects."""

import ctypes
import weakref
from collections.abc import Iterable, Sequence
from itertools import compress, groupby
from typing import NamedTuple

import numpy as np

from grove3d.animation import blend_kernel, rest_pose
from grove3d.animation.blend_kernel import ComponentRange, ControllerState, MixerState, PropertyChannel, TrackBinding
from grove3d.animation.controllers import AnimationClip, AnimationController
from grove3d.animation.property_binding import QUATERNION, PropertyLayout
from grove3d.animation.sampling import Curve
from grove3d.animation.tracks import AnimationTrack, PropertyBinding
from grove3d.core.animatable import Animatable
from grove3d.core.attribute_types import NDArray
from grove3d.core.change_tracking import ChangeJournal, NotificationGroup, ObjectRef
from grove3d.core.table_rows import make_row


class BoundTrack(NamedTuple):
    """A track bound to one object, with its controller and its index in `clip_weights`."""

    owner: Animatable
    track: AnimationTrack
    binding: PropertyBinding
    controller: AnimationController
    clip_index: int


class _ChannelBatch(NamedTuple):
    """Consecutive channels with the same property layout, whose values are converted in one call."""

    layout: PropertyLayout
    channels: slice
    components: NDArray
    owner_refs: list[ObjectRef]


class AnimationMixer:
    """Plays `bound_tracks`.

    It references owners weakly, and must be rebuilt when an owner, track or sequence changes.
    """

    def __init__(self, bound_tracks: Sequence[BoundTrack], clip_weights: NDArray) -> None:
        grouped: dict[PropertyLayout, dict[Animatable, dict[PropertyBinding, list[BoundTrack]]]] = {}
        self._controller_indices: dict[AnimationController, int] = {}
        self._durations: dict[AnimationController, float] = {}
        for bound_track in sorted(bound_tracks, key=lambda bound_track: bound_track.binding.layout.change):
            tracks_by_binding = grouped.setdefault(bound_track.binding.layout, {}).setdefault(bound_track.owner, {})
            tracks_by_binding.setdefault(bound_track.binding, []).append(bound_track)
            self._controller_indices.setdefault(bound_track.controller, len(self._controller_indices))
            duration = bound_track.track.sequence.actual_duration
            self._durations[bound_track.controller] = max(self._durations.get(bound_track.controller, 0), duration)
        self._targets = [(weakref.ref(owner), layout) for layout, owners in grouped.items() for owner in owners]
        self._channel_indices: dict[ObjectRef, list[int]] = {}
        for index, (owner_ref, _) in enumerate(self._targets):
            self._channel_indices.setdefault(owner_ref, []).append(index)
        self._build_records(grouped, clip_weights)
        self._notification_groups: list[tuple[NotificationGroup, slice]] = []
        for change, same_change in groupby(self._channel_batches, lambda batch: batch.layout.change):
            batches = list(same_change)
            group = NotificationGroup([owner_ref for batch in batches for owner_ref in batch.owner_refs], change)
            self._notification_groups.append((group, slice(batches[0].channels.start, batches[-1].channels.stop)))
        for controller in self._controller_indices:
            self.sync_controller(controller)
        self.sync_rest_values(self._channel_indices)

    def _build_records(
        self,
        grouped: dict[PropertyLayout, dict[Animatable, dict[PropertyBinding, list[BoundTrack]]]],
        clip_weights: NDArray,
    ) -> None:
        low = np.array([bound for _, layout in self._targets for bound in layout.low], float)
        high = np.array([bound for _, layout in self._targets for bound in layout.high], float)
        self._rest_values, blended, values = np.zeros((3, len(low)))
        self._driven, self._changed, self._rest_saved = np.zeros((3, len(self._targets)), np.uint8)
        self._controller_states = np.zeros(len(self._controller_indices), ControllerState.dtype)
        self._channel_batches: list[_ChannelBatch] = []
        channels: list[tuple[int, ...]] = []
        spans: list[tuple[float, ...]] = []
        track_bindings: list[tuple[int, ...]] = []
        self._curves: list[Curve] = []
        offset = 0
        for layout, owners in grouped.items():
            channel_range = slice(len(channels), len(channels) + len(owners))
            components = values[offset : offset + layout.width * len(owners)]
            self._channel_batches.append(
                _ChannelBatch(layout, channel_range, components, list(map(weakref.ref, owners)))
            )
            for bindings in owners.values():
                channels.append(
                    make_row(
                        PropertyChannel.dtype,
                        offset=offset,
                        width=layout.width,
                        first_range=len(spans),
                        end_range=len(spans) + len(bindings),
                        value_type=layout.value_type,
                        dirty=True,
                    )
                )
                for (_, first, width, max_value), bound_tracks in bindings.items():
                    spans.append(
                        make_row(
                            ComponentRange.dtype,
                            offset=offset + first,
                            width=width,
                            first_binding=len(track_bindings),
                            end_binding=len(track_bindings) + len(bound_tracks),
                            max_value=max_value,
                        )
                    )
                    track_bindings += map(self._pack_track_binding, bound_tracks)
                    self._curves += [bound_track.track.sequence.get_curve() for bound_track in bound_tracks]
                offset += layout.width
        self._channels = np.array(channels, PropertyChannel.dtype)
        max_width = max([curve.width for curve in self._curves] + [layout.width for layout in grouped], default=0)
        self._state = MixerState(
            channel_count=len(channels), channels=self._channels, ranges=np.array(spans, ComponentRange.dtype)
        )
        packed = bytearray().join(ctypes.string_at(curve.address, Curve.dtype.itemsize) for curve in self._curves)
        self._state.set(curves=np.frombuffer(packed, Curve.dtype))  # contiguous, for fewer cache misses
        self._state.set(
            bindings=np.array(track_bindings, TrackBinding.dtype),
            controllers=self._controller_states,
            clip_weights=clip_weights,
        )
        self._state.set(
            rest_values=self._rest_values, low=low, high=high, blended=blended, sampled=np.zeros(2 * max_width)
        )
        self._state.set(values=values, driven=self._driven, changed=self._changed)

    def _pack_track_binding(self, bound_track: BoundTrack) -> tuple[int, ...]:
        sequence, layout = bound_track.track.sequence, bound_track.binding.layout
        broadcast = sequence.width == 1 and getattr(layout.descriptor, "broadcast", False)
        align_sign = layout.value_type == QUATERNION and sequence.shortest_way
        return self._controller_indices[bound_track.controller], bound_track.clip_index, broadcast, align_sign

    def sync_controller(self, controller: AnimationController) -> None:
        """Copy the current attributes of `controller` into its ControllerState."""
        if controller in self._controller_indices:
            controller.validate()
            start, end = controller.active_interval or (0, 0)
            if start >= end:
                start, end = blend_kernel.MIN_TIME, blend_kernel.MAX_TIME
            period = self._durations[controller] if isinstance(controller, AnimationClip) and controller.loop else 0
            self._controller_states[self._controller_indices[controller]] = make_row(
                ControllerState.dtype,
                speed=controller.speed,
                weight=controller.weight,
                start=start,
                end=end,
                sequence_time=controller.sequence_time,
                world_time=controller.world_time,
                period=period,
            )

    def sync_rest_values(self, owner_refs: Iterable[ObjectRef]) -> None:
        """Reload the rest values of `owner_refs`, which other code may have assigned."""
        for owner_ref in self._channel_indices.keys() & owner_refs:
            for index in self._channel_indices[owner_ref]:
                owner, layout = self._get_target(index)
                offset = self._channels["offset"][index]
                self._rest_values[offset : offset + layout.width] = rest_pose.get_rest_components(owner, layout)
                self._rest_saved[index] = self._driven[index] = layout.name in owner.rest_pose
                self._channels["dirty"][index] = True

    def _get_target(self, index: int) -> tuple[Animatable, PropertyLayout]:
        owner_ref, layout = self._targets[index]
        owner: Animatable | None = owner_ref()
        assert owner is not None
        return owner, layout

    def play(self, time: float, excluded_journal: ChangeJournal) -> None:
        """Write the pose at `time` to the owners, and report the changes to every journal except `excluded_journal`."""
        if not self._targets:
            return
        if blend_kernel.blend_tracks(self._state, time):
            for index in np.flatnonzero(self._driven != self._rest_saved).tolist():
                update_rest_value = rest_pose.save_rest_value if self._driven[index] else rest_pose.restore_rest_value
                update_rest_value(*self._get_target(index))
            self._rest_saved[:] = self._driven
        flags = self._changed.tobytes()
        for layout, channels, components, owner_refs in self._channel_batches:
            if 1 in (changed := flags[channels]):
                name = layout.name
                for owner_ref, value in compress(zip(owner_refs, layout.iter_values(components), strict=True), changed):
                    owner_ref().__dict__[name] = value
        for group, channels in self._notification_groups:
            if 1 in (changed := flags[channels]):
                group.notify_change(
                    excluded_journal, list(compress(group.object_refs, changed)) if 0 in changed else None
                )
