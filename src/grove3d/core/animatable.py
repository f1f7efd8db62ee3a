"""Animatable: the base class of objects whose attributes can be driven by animation tracks."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

from grove3d.core.attribute_types import MappingOf, Nullable, Number, Ref, TupleOf
from grove3d.core.objects import SceneObject


class Track(SceneObject):
    """The part of AnimationTrack's interface that `core` needs, declared here to avoid an upward import."""

    def resolve_binding(self, owner: SceneObject) -> Any:
        """Internal. Return the track's binding on `owner`. Raise InvalidValueError if they are incompatible."""
        raise NotImplementedError


class Animatable(SceneObject):
    """An object whose attributes can be driven by the AnimationTracks in `tracks`.

    `rest_pose` maps the name of each currently animated attribute to the components of its value before animation. That
    value is restored when no track drives the attribute. Assigning the attribute sets a new rest value.
    """

    tracks = TupleOf(Ref(Track))
    rest_pose = MappingOf(Nullable(TupleOf(Number())), capability="TRACKS")

    def add_track(self, *tracks: Track) -> Self:
        """Append `tracks` atomically: if one is incompatible with this object, none is added."""
        for track in Animatable.tracks.convert_checked(self, tracks):
            track.resolve_binding(self)
        self.tracks = (*self.tracks, *tracks)
        return self

    def animate(self, time: float, clip: str | Iterable[str] | Mapping[str, float] | None = None) -> Self:
        """Pose this object and every object it references at `time`, in seconds, independently of earlier calls.

        `clip` is a clip name, an iterable of names, or a mapping from names to weights. By default each World plays its
        `active_clip`.
        """
        from grove3d.scene.animation_player import animate

        animate(self, time, clip)
        return self
