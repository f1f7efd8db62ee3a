"""The node array of the glTF document being written, and the animation channels."""

from collections.abc import Callable, Iterable
from copy import copy
from typing import Any

import numpy as np

from grove3d.animation.keyframes import Interpolation, KeyframeSequence
from grove3d.core import limits
from grove3d.core.attribute_types import MAX_MAGNITUDE, NDArray
from grove3d.core.errors import InvalidValueError
from grove3d.formats.baking.animation import AnimationBaker, BakeChannel
from grove3d.formats.common.precision import can_use_float32
from grove3d.formats.gltf import schema
from grove3d.formats.gltf.writing.document_builder import DocumentBuilder

_INTERPOLATIONS: dict[Interpolation, Any] = {Interpolation.STEP: "STEP", Interpolation.CUBIC: "CUBICSPLINE"}


_MAX_TRANSLATION_ERROR = 1e-4
"""The float32 rounding error, in scene units, up to which translations are stored without an offset node."""


def loses_precision(translations: NDArray) -> bool:
    """Return whether the (N, 3) `translations` are too far from the origin, for their extent, to be float32."""
    error = abs(translations.astype(np.float32) - translations).max()
    return bool(error > _MAX_TRANSLATION_ERROR) and not can_use_float32(translations)


def _drop_default(values: Iterable[float], default: tuple[float, ...]) -> Any:
    components = tuple(map(float, values))
    return None if components == default else components


class GltfNodeTable:
    def __init__(self, builder: DocumentBuilder, animation_baker: AnimationBaker) -> None:
        self.builder, self.animation_baker, self.nodes = builder, animation_baker, builder.document.nodes
        self.roots: list[int] = []
        self.parents: dict[int, int] = {}
        self.visibility_indices: set[int] = set()
        """The nodes whose scale steps between 0 and 1 to animate visibility."""
        self.exported_attributes: set[tuple[Any, str]] = set()
        """The (owner, attribute name) pairs whose animation a channel exports."""
        self._channels: list[BakeChannel] = []
        self._targets: list[schema.ChannelTarget] = []
        self._bake_callbacks: dict[int, Callable[[KeyframeSequence], None]] = {}

    def add_node(
        self,
        parent_index: int | None,
        translation: Iterable[float] = (0, 0, 0),
        orientation: Iterable[float] = (0, 0, 0, 1),
        scale: Iterable[float] = (1, 1, 1),
    ) -> int:
        """Append a node under `parent_index`, or as a root if that is None, and return its index."""
        node = schema.Node(translation=_drop_default(translation, (0, 0, 0)), scale=_drop_default(scale, (1, 1, 1)))
        node.rotation = _drop_default([min(max(component, -1), 1) for component in orientation], (0, 0, 0, 1))
        limits.check("the number of nodes, with links expanded", len(self.nodes) + 1, limits.FILE_NODES)
        if not all(abs(value) < MAX_MAGNITUDE for value in (*(node.translation or ()), *(node.scale or ()))):
            raise InvalidValueError(f"a node's combined translation and scale must be below {MAX_MAGNITUDE:g}")
        node_index = schema.append_item(self.nodes, node)
        (self.roots if parent_index is None else self.nodes[parent_index].children).append(node_index)
        if parent_index is not None:
            self.parents[node_index] = parent_index
        return node_index

    def is_mirrored(self, node_indices: Iterable[int]) -> bool:
        """Return whether the product of the rest transforms of `node_indices` has a negative determinant."""
        return sum(factor < 0 for node_index in node_indices for factor in self.nodes[node_index].scale or ()) % 2 == 1

    def _insert_offset_parent(self, node_index: int, offset: NDArray) -> None:
        """Move `offset` from the translation of node `node_index` to a new parent. No world transform changes."""
        parent_index, node = self.parents.get(node_index), self.nodes[node_index]
        offset_index = self.parents[node_index] = self.add_node(parent_index, offset)
        siblings = self.roots if parent_index is None else self.nodes[parent_index].children
        siblings.pop()  # the new node takes the position of its child
        siblings[siblings.index(node_index)] = offset_index
        self.nodes[offset_index].children.append(node_index)
        node.translation = _drop_default(np.subtract(node.translation or (0, 0, 0), offset), (0, 0, 0))

    def is_animated(self, dependencies: Iterable[tuple[Any, str]]) -> bool:
        """Return whether any (owner, attribute name) pair in `dependencies` is animated."""
        return not self.animation_baker.tracks_by_attribute.keys().isdisjoint(dependencies)

    def add_channel(self, node_index: int, path: str, channel: BakeChannel, mark_exported: bool = True) -> None:
        """Register `channel` for `path` of node `node_index`, to be baked in each clip that animates it."""
        if self.is_animated(channel.dependencies):
            self._channels.append(channel)
            self._targets.append(schema.ChannelTarget(path, node_index))
            self.exported_attributes.update(channel.dependencies if mark_exported else ())

    def add_pointer_channel(
        self, pointer: str, channel: BakeChannel, on_baked: Callable[[KeyframeSequence], None] | None = None
    ) -> bool:
        """Register `channel` for the JSON `pointer` if it is animated, and return whether it is.

        `on_baked` receives the channel's keyframes in each clip.
        """
        if not self.is_animated(channel.dependencies):
            return False
        channel_index = schema.append_item(self._channels, channel)
        extensions = schema.ChannelTargetExtensions(schema.AnimationPointer(pointer))
        self._targets.append(schema.ChannelTarget("pointer", extensions=extensions))
        self.exported_attributes.update(channel.dependencies)
        self.builder.declare_extension(schema.ANIMATION_POINTER)
        if on_baked is not None:
            self._bake_callbacks[channel_index] = on_baked
        return True

    def add_animations(self) -> None:
        """Bake one glTF animation per clip. This changes the scene's pose, so call it last."""
        baker = self.animation_baker
        baked = [
            (clip_name, channel_index, sequence)
            for clip_name in baker.list_clips()
            for channel_index, sequence in baker.bake_channels(clip_name, self._channels)
        ]
        offsets: dict[int, NDArray] = {}  # keyframes are float32, so those far from the origin are made relative
        for _, channel_index, sequence in baked:
            target = self._targets[channel_index]
            if target.path == "translation" and channel_index not in offsets and loses_precision(sequence.values):
                offsets[channel_index] = sequence.values.mean(axis=0)
                self._insert_offset_parent(target.node or 0, offsets[channel_index])
        for clip_name, channel_index, sequence in baked:
            sampler = self._build_sampler(sequence, self._targets[channel_index], offsets.get(channel_index, 0))
            if channel_index in self._bake_callbacks:
                self._bake_callbacks[channel_index](sequence)
            self._append_channel(clip_name, channel_index, sampler)

    def _append_channel(self, clip_name: str | None, channel_index: int, sampler: schema.AnimationSampler) -> None:
        """Append a channel with `sampler` to the animation for `clip_name`, with the metadata of its source tracks."""
        builder = self.builder
        if (animation := builder.animations_by_clip.get(clip_name)) is None:
            animation = builder.animations_by_clip[clip_name] = schema.Animation(name=clip_name or "")
            builder.document.animations.append(animation)
        channel = schema.Channel(schema.append_item(animation.samplers, sampler), copy(self._targets[channel_index]))
        animation.channels.append(channel)
        for track in self.animation_baker.list_tracks(clip_name, self._channels[channel_index]):
            if len(animation.channels) == 1:
                builder.metadata.apply(animation, track.controller, "animation")
            for role, target in (("channel", channel), ("target", channel.target), ("sampler", sampler)):
                builder.metadata.apply(target, track.sequence, role)

    def _build_sampler(
        self, sequence: KeyframeSequence, target: schema.ChannelTarget, offset: NDArray | float
    ) -> schema.AnimationSampler:
        values = sequence.values - offset
        if sequence.in_tangents is not None and sequence.out_tangents is not None:
            values = np.hstack([sequence.in_tangents, values, sequence.out_tangents])
        if target.extensions and target.extensions.pointer and target.extensions.pointer.pointer.endswith("/visible"):
            values = values.astype(np.uint8)
        return schema.AnimationSampler(
            self.builder.add_accessor(sequence.times[:, None], "times", with_bounds=True),
            self.builder.add_accessor(values.reshape(-1, 1 if target.path == "weights" else sequence.width), "values"),
            _INTERPOLATIONS.get(sequence.interpolation, "LINEAR"),
        )
