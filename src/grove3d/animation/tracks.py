"""AnimationTrack, which binds a keyframe sequence to an attribute, and M3G's animation property names."""

import math
from enum import StrEnum
from typing import Any, NamedTuple

from grove3d.animation.controllers import AnimationController
from grove3d.animation.keyframes import KeyframeSequence
from grove3d.animation.property_binding import PropertyLayout, build_property_layout
from grove3d.core.animatable import Track
from grove3d.core.attribute_types import Color, Integer, Nullable, Ref, TupleOf
from grove3d.core.errors import InvalidValueError
from grove3d.core.objects import SceneObject

_NEW_CONTROLLER: Any = object()
"""Sentinel for a new controller. None cannot serve, because it disables the track."""


class AnimationProperty(StrEnum):
    """M3G's animation properties, in the order of their file ids.

    Each resolves to an attribute of the track's owner.
    """

    ALPHA = "ALPHA"
    AMBIENT_COLOR = "AMBIENT_COLOR"
    COLOR = "COLOR"
    CROP = "CROP"
    DENSITY = "DENSITY"
    DIFFUSE_COLOR = "DIFFUSE_COLOR"
    EMISSIVE_COLOR = "EMISSIVE_COLOR"
    FAR_DISTANCE = "FAR_DISTANCE"
    FIELD_OF_VIEW = "FIELD_OF_VIEW"
    INTENSITY = "INTENSITY"
    MORPH_WEIGHTS = "MORPH_WEIGHTS"
    NEAR_DISTANCE = "NEAR_DISTANCE"
    ORIENTATION = "ORIENTATION"
    PICKABILITY = "PICKABILITY"
    SCALE = "SCALE"
    SHININESS = "SHININESS"
    SPECULAR_COLOR = "SPECULAR_COLOR"
    SPOT_ANGLE = "SPOT_ANGLE"
    SPOT_EXPONENT = "SPOT_EXPONENT"
    TRANSLATION = "TRANSLATION"
    VISIBILITY = "VISIBILITY"


_CANDIDATE_ATTRIBUTES = {
    "ALPHA": ("alpha_factor", "diffuse", "base_color", "color"),
    "AMBIENT_COLOR": ("ambient",),
    "COLOR": ("color", "blend_color"),
    "DIFFUSE_COLOR": ("diffuse",),
    "EMISSIVE_COLOR": ("emissive",),
    "FAR_DISTANCE": ("far",),
    "FIELD_OF_VIEW": ("fovy",),
    "MORPH_WEIGHTS": ("weights",),
    "NEAR_DISTANCE": ("near",),
    "PICKABILITY": ("pickable",),
    "SPECULAR_COLOR": ("specular",),
    "SPOT_ANGLE": ("angle",),
    "SPOT_EXPONENT": ("exponent",),
    "VISIBILITY": ("visible",),
}
"""Candidate attributes of each property that does not map to its lower-case name. The owner's first match is used."""

_M3G_MAX_VALUES = {"SHININESS": 128.0, "SPOT_ANGLE": 90.0, "SPOT_EXPONENT": 128.0}
"""M3G's upper limits, where they are below the attribute's."""

_PROJECTION_PROPERTIES = ("FAR_DISTANCE", "FIELD_OF_VIEW", "NEAR_DISTANCE")


class PropertyBinding(NamedTuple):
    """The components that a track drives on one owner: `width` from `first_component`, clamped to `max_value`."""

    layout: PropertyLayout
    first_component: int
    width: int
    max_value: float


class AnimationTrack(Track):
    """Drives `attribute` with `sequence` on every object that has the track in its `tracks`.

    `attribute` is the name of a number, flag, vector or colour attribute, or an AnimationProperty. With `component`,
    the sequence drives only the components from that index onwards. A `controller` of None disables the track.
    """

    sequence = Ref(KeyframeSequence)
    attribute = Ref(str)
    controller = Nullable(Ref(AnimationController))
    component = Nullable(Integer(low=0))

    def __init__(
        self,
        sequence: KeyframeSequence,
        attribute: str,
        controller: AnimationController | None = _NEW_CONTROLLER,
        **attributes: Any,
    ) -> None:
        controller = AnimationController() if controller is _NEW_CONTROLLER else controller
        super().__init__(sequence=sequence, attribute=attribute, controller=controller, **attributes)

    def resolve_binding(self, owner: SceneObject) -> PropertyBinding | None:
        """Internal. Return the binding on `owner`, or None where M3G allows the track but gives it no effect."""
        if (name := resolve_attribute_name(self.attribute, owner)) is None:
            return None
        try:
            layout = build_property_layout(owner, name)
        except ValueError as error:
            raise InvalidValueError(f"a track cannot drive {self.attribute}: {error}") from None
        descriptor, sequence_width = layout.descriptor, self.sequence.width
        first_component = 3 if self.attribute == "ALPHA" and not layout.is_scalar else self.component
        if first_component is not None:
            width, is_compatible = sequence_width, first_component + sequence_width <= layout.width
        elif (isinstance(descriptor, Color) and sequence_width == 3) or (name == "crop" and sequence_width == 2):
            width, is_compatible = sequence_width, True
        else:
            any_width = isinstance(descriptor, TupleOf) and descriptor.min_length != descriptor.max_length
            broadcasts = sequence_width == 1 and getattr(descriptor, "broadcast", False)
            width, is_compatible = layout.width, sequence_width == layout.width or any_width or broadcasts
        if not is_compatible:
            target = f"{type(owner).__name__}.{name}" + (
                f" from component {first_component}" if first_component else ""
            )
            raise InvalidValueError(
                f"a sequence of width {sequence_width} cannot drive {target}, of width {layout.width}"
            )
        return (
            PropertyBinding(layout, first_component or 0, width, _M3G_MAX_VALUES.get(self.attribute, math.inf))
            if width
            else None
        )


def resolve_attribute_name(target: str, owner: SceneObject) -> str | None:
    """Return the name of the attribute that `target` denotes on `owner`, or None where M3G gives it no effect."""
    if target not in AnimationProperty.__members__:
        return target
    declared, projection = owner._attributes, getattr(owner, "projection", None)
    if target in _PROJECTION_PROPERTIES and projection == "generic":
        return None
    if target.startswith("SPOT") and "intensity" in declared and "angle" not in declared:
        return None
    if target == "FIELD_OF_VIEW" and projection == "orthographic":
        return "height"
    names = _CANDIDATE_ATTRIBUTES.get(target, (target.lower(),))
    return next((name for name in names if name in declared), names[0])
