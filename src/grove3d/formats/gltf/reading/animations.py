"""Imports glTF animations as AnimationClips and AnimationTracks."""

import math

import numpy as np

from grove3d.animation.controllers import AnimationClip
from grove3d.animation.keyframes import Interpolation, KeyframeSequence
from grove3d.animation.tracks import AnimationTrack
from grove3d.core.animatable import Animatable
from grove3d.core.attribute_types import NDArray
from grove3d.core.errors import InvalidValueError
from grove3d.formats.gltf import schema
from grove3d.formats.gltf.reading import accessors
from grove3d.formats.gltf.reading.file import GltfFile
from grove3d.formats.gltf.reading.metadata import make_unique_names, to_attributes
from grove3d.formats.gltf.reading.nodes import GltfNodeReader
from grove3d.formats.gltf.reading.pointers import ChannelBinding, get_pointer, resolve_pointer
from grove3d.formats.gltf.schema import get_item

_MAX_REPORTED_POINTERS = 8
_MAX_SLERP_ANGLE = math.pi / 2
"""The largest rotation between two quaternion keyframes. From pi upwards, slerp would take the other direction."""
_CUBIC_SUBDIVISIONS = 64
_MAX_SUBDIVISIONS = 4096


def import_animations(file: GltfFile, node_reader: GltfNodeReader) -> None:
    """Create one clip per animation, with tracks on the objects that `node_reader` has built."""
    names = make_unique_names([animation.name for animation in file.document.animations], "animation")
    tracks: dict[Animatable, list[AnimationTrack]] = {}
    unsupported_pointers: dict[str, None] = {}
    for index, animation in enumerate(file.document.animations):
        clip = AnimationClip(names[index], order=index, **to_attributes(file.metadata.read("animation", animation)))
        with file.input_file.locate_errors(f"animation {index}"):
            times = [
                accessors.read_accessor(file, sampler.input, 1)[:, 0].astype(float) for sampler in animation.samplers
            ]
            # some exporters start at a negative time
            start_time = min([0, *(entry[0] for entry in times if len(entry))])
            for pointer, channel in {get_pointer(channel.target): channel for channel in animation.channels}.items():
                sampler = get_item(animation.samplers, channel.sampler, "sampler")
                if not pointer or not len(times[channel.sampler]):
                    continue
                if (binding := resolve_pointer(pointer, node_reader)) is None:
                    unsupported_pointers[pointer[:200]] = None
                elif binding.owners:
                    sequence = _read_sequence(file, sampler, times[channel.sampler] - start_time, binding)
                    sequence.update(**to_attributes(_read_channel_metadata(file, channel, sampler)))
                    track = AnimationTrack(sequence, binding.attribute, clip, component=binding.component)
                    for owner in binding.owners:
                        track.resolve_binding(owner)
                        tracks.setdefault(owner, []).append(track)
    for owner, owner_tracks in tracks.items():
        owner.tracks = owner_tracks
    if unsupported_pointers:
        _report_unsupported_pointers(file, list(unsupported_pointers))


def _report_unsupported_pointers(file: GltfFile, pointers: list[str]) -> None:
    targets = ", ".join(pointers[:_MAX_REPORTED_POINTERS])
    if len(pointers) > _MAX_REPORTED_POINTERS:
        targets += f" and {len(pointers) - _MAX_REPORTED_POINTERS:,} more"
    file.input_file.warn(f"the file animates {targets}, which Grove3D does not support and ignores")
    file.metadata.dropped_features[f"the animation of {targets}"] = None


def _read_channel_metadata(file: GltfFile, channel: schema.Channel, sampler: schema.AnimationSampler) -> dict[str, str]:
    read = file.metadata.read
    return read("channel", channel) | read("target", channel.target) | read("sampler", sampler)


def _read_sequence(
    file: GltfFile, sampler: schema.AnimationSampler, times: NDArray, binding: ChannelBinding
) -> KeyframeSequence:
    values = accessors.read_accessor(file, sampler.output, binding.width)
    is_cubic = sampler.interpolation == "CUBICSPLINE"
    row_count = len(times) * (3 if is_cubic else 1)
    has_variable_width = binding.attribute == "weights" and binding.component is None
    if len(values) % row_count or not len(values) or (not has_variable_width and len(values) != row_count):
        raise InvalidValueError(
            f"output count {len(values)} does not match {len(times)} {sampler.interpolation} keyframes"
        )
    values = values.reshape(row_count, -1)
    if binding.multiplier != 1:
        values = values.astype(float) * binding.multiplier
    if is_cubic:
        sequence = KeyframeSequence(times, values[1::3], "cubic", in_tangents=values[::3], out_tangents=values[2::3])
    else:
        linear_mode = "slerp" if binding.attribute == "orientation" and binding.width == 4 else "linear"
        sequence = KeyframeSequence(times, values, "step" if sampler.interpolation == "STEP" else linear_mode)
    is_angle = binding.attribute == "orientation" and binding.width == 1
    return _convert_angles_to_quaternions(file, sequence) if is_angle else sequence


def _convert_angles_to_quaternions(file: GltfFile, sequence: KeyframeSequence) -> KeyframeSequence:
    """Convert `sequence`, of radians about +Z, to quaternions. Segments are subdivided where slerp would differ."""
    times, angles = sequence.times, sequence.values[:, 0]
    is_step = sequence.interpolation == Interpolation.STEP
    if not is_step:
        min_count = _CUBIC_SUBDIVISIONS if sequence.interpolation == Interpolation.CUBIC else 1
        counts = np.ceil(abs(np.diff(angles)) / _MAX_SLERP_ANGLE).clip(min_count, _MAX_SUBDIVISIONS).astype(int)
        key_positions = np.append(0, counts.cumsum())
        file.add_implied_bytes(40 * int(key_positions[-1]))
        times = np.interp(np.arange(key_positions[-1] + 1), key_positions, times)
        angles = sequence.sample(times)[:, 0]
        angles[key_positions] = sequence.values[:, 0]  # two keyframes at one time keep their own values
    quaternions = np.zeros((len(times), 4))
    quaternions[:, 2], quaternions[:, 3] = np.sin(angles / 2), np.cos(angles / 2)
    return KeyframeSequence(times, quaternions, "step" if is_step else "slerp")
