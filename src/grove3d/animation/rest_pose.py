"""The rest pose: attribute values saved before animation writes them, and restored when no track drives them."""

import numpy as np

from grove3d.animation.property_binding import PropertyLayout
from grove3d.core.animatable import Animatable


def get_rest_components(owner: Animatable, layout: PropertyLayout) -> tuple[float, ...]:
    return layout.to_components(owner, owner.rest_pose.get(layout.name, layout.get_stored(owner)))


def save_rest_value(owner: Animatable, layout: PropertyLayout) -> None:
    """Save the attribute's current value in `owner.rest_pose`, unless a rest value is already saved."""
    value = layout.get_stored(owner)
    components = None if value is None else layout.to_components(owner, value)
    owner.__dict__["rest_pose"] = {layout.name: components, **owner.rest_pose}


def restore_rest_value(owner: Animatable, layout: PropertyLayout) -> None:
    """Write the saved rest value back to the attribute, and remove it from `owner.rest_pose`."""
    name = layout.name
    components = owner.rest_pose[name]
    if components is not None:  # the width is 0 if a mesh's morph targets were all removed
        components = next(layout.iter_values(np.array(layout.to_components(owner, components)))) if layout.width else ()
    owner.__dict__[name] = components
    owner._discard_rest_values(name)
    owner._notify_change(layout.change)
