"""Baking of interpolators and animated switches into keyframe tracks, the only animation that M3G supports."""

from functools import partial

from grove3d.animation.controllers import AnimationController
from grove3d.animation.keyframes import Interpolation
from grove3d.animation.property_binding import PropertyLayout, build_property_layout
from grove3d.animation.tracks import AnimationTrack
from grove3d.core.animatable import Animatable
from grove3d.core.objects import SceneObject
from grove3d.formats.baking.animation import AnimationBaker, BakeChannel
from grove3d.scene.animation_player import reset_pose
from grove3d.scene.node import Node
from grove3d.scene.switch import Switch


def _read_property(owner: SceneObject, layout: PropertyLayout) -> tuple[float, ...]:
    return layout.to_components(owner, layout.get_stored(owner))


def _read_child_visibility(switch: Switch, index: int, child: Node) -> list[float]:
    return [float(child.visible and index in switch.get_selected_indices())]


def bake_interpolators(baker: AnimationBaker) -> None:
    """Add tracks to `baker.root`, a copy of the scene, that reproduce its interpolators."""
    channels: dict[tuple[Animatable, str], BakeChannel] = {}
    for (owner, name), tracks in baker.tracks_by_attribute.items() if baker.interpolators else ():
        if isinstance(owner, Switch) and name == "which":
            for index, child in enumerate(owner.children):
                read = partial(_read_child_visibility, owner, index, child)
                channels[child, "visible"] = BakeChannel(read, Interpolation.STEP, [(owner, name)])
        elif isinstance(owner, Animatable) and not tracks:
            interpolation = Interpolation.SLERP if name == "orientation" else Interpolation.LINEAR
            channels[owner, name] = BakeChannel(
                partial(_read_property, owner, build_property_layout(owner, name)), interpolation, [(owner, name)]
            )
    if not channels:
        return
    rest_values = {
        (owner, name): owner._attributes[name].get_stored(owner) for owner, name in baker.tracks_by_attribute
    }
    sequences, targets = list(baker.bake_channels(None, list(channels.values()))), list(channels)
    reset_pose(baker.root)
    for (owner, name), value in rest_values.items():
        setattr(owner, name, value)
    is_looping = any(interpolator.alpha.loop_count < 0 for interpolator in baker.interpolators)
    controller = AnimationController()
    for index, sequence in sequences:
        owner, name = targets[index]
        owner.add_track(AnimationTrack(sequence.update(loop=is_looping), name, controller))
