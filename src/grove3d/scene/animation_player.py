"""Animation playback: collects the tracks reachable from a root, selects clips, and runs a cached AnimationMixer."""

import weakref
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeGuard

import numpy as np

from grove3d.animation import rest_pose
from grove3d.animation.controllers import AnimationClip, AnimationController
from grove3d.animation.keyframes import KeyframeSequence
from grove3d.animation.mixer import AnimationMixer, BoundTrack
from grove3d.animation.property_binding import build_property_layout
from grove3d.animation.tracks import AnimationTrack
from grove3d.core.animatable import Animatable
from grove3d.core.arguments import check_number, to_tuple
from grove3d.core.attribute_types import MAX_MAGNITUDE
from grove3d.core.capabilities import suspend_read_checks
from grove3d.core.change_tracking import STATE, ChangeJournal, ObjectRef
from grove3d.core.errors import InvalidValueError, check_type
from grove3d.core.objects import SceneObject
from grove3d.core.scene_lock import hold_scene_lock
from grove3d.scene.node import Node
from grove3d.scene.world import World

ClipSelection = str | Iterable[str] | Mapping[str, float] | None
"""A clip name, an iterable of names, a mapping from names to weights, or None for the default clips."""


@suspend_read_checks()
@hold_scene_lock
def animate(root: SceneObject, time: float, clip: ClipSelection = None) -> None:
    """Pose `root` and every object it references at `time`, in seconds."""
    check_number("time", time)
    if not abs(time) < MAX_MAGNITUDE:
        raise InvalidValueError(f"time must be a finite number of seconds below {MAX_MAGNITUDE:g}, not {time}")
    player = _AnimationPlayer.get_synced(root)
    player.select_clips(root, clip)
    player.mixer.play(float(time), player.journal)
    if isinstance(root, World) and root.auto_align:
        root.align(root.active_camera)


@suspend_read_checks()
@hold_scene_lock
def clips(scene: SceneObject) -> tuple[str, ...]:
    """Return the names of the clips in `scene`, sorted by their `order`."""
    return _AnimationPlayer.get_synced(scene).list_clip_names()


@suspend_read_checks()
@hold_scene_lock
def duration(scene: SceneObject, clip: ClipSelection = None) -> float:
    """Return the time, in seconds, by which every track that `animate` plays for `clip` has run once, or 0 if none."""
    player = _AnimationPlayer.get_synced(scene)
    player.select_clips(scene, clip)
    playing = (
        (sequence, controller) for sequence, controller, clip_index in player.timings if player.clip_weights[clip_index]
    )
    return max(
        [0.0, *(_compute_end_time(sequence, controller) for sequence, controller in playing if controller.weight)]
    )


@suspend_read_checks()
@hold_scene_lock
def reset_pose(scene: SceneObject) -> None:
    """Restore the rest value of every attribute in `scene` that `animate` has written."""
    check_type(scene, SceneObject, "a scene")
    for owner, _, _ in _traverse_references(scene, set()):
        if isinstance(owner, Animatable):
            _restore_rest_values(owner, owner.rest_pose)


def _restore_rest_values(owner: Animatable, names: Iterable[str]) -> None:
    for name in names:
        rest_pose.restore_rest_value(owner, build_property_layout(owner, name))


def _is_animated(owner: SceneObject) -> TypeGuard[Animatable]:
    return isinstance(owner, Animatable) and bool(owner.tracks or owner.rest_pose)


def _compute_end_time(sequence: KeyframeSequence, controller: AnimationController) -> float:
    """Return the world time at which `controller` finishes one pass of `sequence`."""
    start, end = controller.active_interval or (0, 0)
    sequence_duration, speed = sequence.actual_duration, controller.speed
    if start < end or not speed:
        return end if start < end else 0.0
    if sequence.loop or (isinstance(controller, AnimationClip) and controller.loop):
        return sequence_duration / abs(speed)
    return controller.world_time + ((sequence_duration if speed > 0 else 0) - controller.sequence_time) / speed


def _traverse_references(
    root: SceneObject, visited: set[ObjectRef]
) -> Iterator[tuple[SceneObject, SceneObject, list[SceneObject]]]:
    """Yield (object, enclosing World or else `root`, its references) for each object not in `visited`, and add it."""
    stack: list[tuple[SceneObject, SceneObject]] = [(root, root)]
    deferred: list[tuple[SceneObject, SceneObject]] = []  # so that a node is first visited through its parent
    while stack or deferred:
        owner, scope = (stack or deferred).pop()
        if (object_ref := weakref.ref(owner)) not in visited:
            visited.add(object_ref)
            scope, references = owner if isinstance(owner, World) else scope, owner.references()
            yield owner, scope, references
            for reference in reversed(references):
                (deferred if isinstance(reference, Node) and reference.parent is not owner else stack).append(
                    (reference, scope)
                )


def _get_binding_state(owner: SceneObject) -> tuple[Any, ...]:
    """Return the tracks of `owner` and their bindings. The mixer must be rebuilt when these change."""
    return (owner.tracks, [track.resolve_binding(owner) for track in owner.tracks]) if _is_animated(owner) else ((), [])


class _AnimationPlayer:
    """Playback state cached on a root between `animate` calls. Changes that involve no track cause no new traversal."""

    def __init__(self, root: SceneObject) -> None:
        self.journal = ChangeJournal()
        self._visited: set[ObjectRef] = set()
        self._binding_states: dict[ObjectRef, tuple[Any, ...]] = {}
        self._clip_indices: dict[tuple[ObjectRef, AnimationClip], int] = {}
        self._selection: Any = None
        referrers: dict[ObjectRef, list[ObjectRef]] = {}
        bound_tracks: list[BoundTrack] = []
        for owner, scope, references in _traverse_references(root, self._visited):
            owner._subscribe(self.journal)
            for reference in references:
                referrers.setdefault(weakref.ref(reference), []).append(weakref.ref(owner))
            if _is_animated(owner):
                bound_tracks += self._bind_tracks(owner, scope)
        self._live_count = len(self._visited)
        self._routes = _find_routes(self._binding_states, referrers)
        self._scopes = {scope for scope, _ in self._clip_indices}
        self.clip_weights = np.ones(len(self._clip_indices) + 1)
        self.timings = [
            (bound_track.track.sequence, bound_track.controller, bound_track.clip_index) for bound_track in bound_tracks
        ]
        self.mixer = AnimationMixer(bound_tracks, self.clip_weights)

    def _bind_tracks(self, owner: Animatable, scope: SceneObject) -> list[BoundTrack]:
        """Return the enabled tracks of `owner`, and restore the rest values of attributes that they do not drive."""
        tracks, bindings = self._binding_states[weakref.ref(owner)] = _get_binding_state(owner)
        bound_tracks = []
        for track, binding in zip(tracks, bindings, strict=True):
            if binding is not None and (controller := track.controller) is not None:
                clip_index = 0
                if isinstance(controller, AnimationClip):
                    clip_index = self._clip_indices.setdefault(
                        (weakref.ref(scope), controller), len(self._clip_indices) + 1
                    )
                bound_tracks.append(BoundTrack(owner, track, binding, controller, clip_index))
        _restore_rest_values(
            owner, owner.rest_pose.keys() - {bound_track.binding.layout.name for bound_track in bound_tracks}
        )
        return bound_tracks

    @staticmethod
    def get_synced(root: SceneObject) -> "_AnimationPlayer":
        """Return the cached player of `root`, synchronised with the scene or rebuilt."""
        check_type(root, SceneObject, "a scene")
        player: _AnimationPlayer | None = root.__dict__.pop("_player", None)  # stays removed if syncing raises
        if player is None or not player._try_sync():
            player = _AnimationPlayer(root)
        root.__dict__["_player"] = player
        return player

    def _try_sync(self) -> bool:
        """Apply the changes since the last call. Return False if the player must be rebuilt."""
        journal = self.journal
        if not (journal.changed or journal.link_changes):
            return True
        changed, journal.changed = journal.changed, {}
        link_changes, journal.link_changes = journal.link_changes, {}
        for (_, child), linked in link_changes.items():
            if child in self._routes or (linked and (node := child()) is not None and self._has_reachable_tracks(node)):
                return False
        for object_ref in [object_ref for object_ref, change in changed.items() if change & STATE]:
            if (owner := object_ref()) is not None and not self._try_sync_object(object_ref, owner):
                return False
        self.mixer.sync_rest_values(changed)
        if len(self._visited) > 2 * self._live_count + 1024:
            self._visited = {object_ref for object_ref in self._visited if object_ref() is not None}
            self._live_count = len(self._visited)
        return True

    def _try_sync_object(self, object_ref: ObjectRef, owner: SceneObject) -> bool:
        """Apply a state change of `owner`. Return False if the player must be rebuilt."""
        if isinstance(owner, AnimationTrack | KeyframeSequence):
            return False
        if isinstance(owner, AnimationController):
            self.mixer.sync_controller(owner)
        if isinstance(owner, AnimationClip):
            self._selection = None
        if _get_binding_state(owner) != self._binding_states.get(object_ref, ((), [])):
            return False
        references, routes = owner.references(), self._routes.get(object_ref, set())
        other_references = [reference for reference in references if weakref.ref(reference) not in routes]
        return routes <= set(map(weakref.ref, references)) and not any(
            map(self._has_reachable_tracks, other_references)
        )

    def _has_reachable_tracks(self, start: SceneObject) -> bool:
        """Return whether a track is reachable from `start`. Newly visited objects are subscribed to."""
        for owner, _, references in _traverse_references(start, self._visited):
            owner._subscribe(self.journal)
            if _is_animated(owner) or not self._routes.keys().isdisjoint(map(weakref.ref, references)):
                return True
        return weakref.ref(start) in self._routes

    def list_clip_names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(clip.name for _, clip in self._sort_clips()))

    def _sort_clips(self) -> list[tuple[ObjectRef, AnimationClip]]:
        return sorted(self._clip_indices, key=lambda key: key[1].order)

    def select_clips(self, root: SceneObject, clip: ClipSelection) -> None:
        """Set `clip_weights` for each clip in each World from the selection `clip`."""
        weights = None if clip is None else _parse_clip_weights(clip)
        defaults = {scope: _find_active_clip(scope()) for scope in self._scopes} if clip is None else {}
        if (weights, defaults) == self._selection:
            return
        names = self.list_clip_names()
        active_names = [
            getattr(candidate_scope, "active_clip", None)
            for candidate_scope in (root, *(scope() for scope in self._scopes))
        ]
        for name in active_names if weights is None else weights:
            if name is not None and name not in names:
                raise InvalidValueError(f"there is no clip {name!r}; the scene has {list(names) or 'none'}")
        self._selection = weights, dict(defaults)
        for scope, candidate in self._sort_clips():
            if weights is None and defaults[scope] is None:
                defaults[scope] = candidate.name
            weight = candidate.name == defaults[scope] if weights is None else weights.get(candidate.name, 0)
            self.clip_weights[self._clip_indices[scope, candidate]] = weight


def _find_active_clip(scope: SceneObject | None) -> str | None:
    """Return the `active_clip` of the nearest World at or above `scope` that has one, or None."""
    worlds = (
        (node for node in (scope, *scope.ancestors()) if isinstance(node, World)) if isinstance(scope, Node) else ()
    )
    return next((world.active_clip for world in worlds if world.active_clip is not None), None)


def _parse_clip_weights(clip: str | Iterable[str] | Mapping[str, float]) -> dict[str, float]:
    if not isinstance(clip, Iterable):
        raise InvalidValueError(f"clip must be a name, names, or a mapping from names to weights, not {clip!r}")
    if not isinstance(clip, Mapping):
        return dict.fromkeys([clip] if isinstance(clip, str) else to_tuple("clip", clip, str), 1.0)
    for weight in clip.values():
        check_number("a clip weight", weight)
    if not all(0 <= weight < MAX_MAGNITUDE for weight in clip.values()):
        raise InvalidValueError(f"clip weights must be finite and >= 0, got {clip}")
    return dict(clip)


def _find_routes(
    targets: Iterable[ObjectRef], referrers: dict[ObjectRef, list[ObjectRef]]
) -> dict[ObjectRef, set[ObjectRef]]:
    """Map each object from which one of `targets` is reachable to those of its references that lead to one."""
    routes: dict[ObjectRef, set[ObjectRef]] = {target: set() for target in targets}
    queue = list(routes)
    for object_ref in queue:
        for referrer in referrers.get(object_ref, ()):
            if referrer not in routes:
                queue.append(referrer)
            routes.setdefault(referrer, set()).add(object_ref)
    return routes
