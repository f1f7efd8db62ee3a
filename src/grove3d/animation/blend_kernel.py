"""Kernel that samples all animation tracks of a scene and blends them, by weighted sum, into attribute values."""

from grove3d.animation.property_binding import BOOLEAN, INTEGER, QUATERNION
from grove3d.animation.sampling import Curve, sample_curve, wrap_time
from grove3d.jit import Ptr, Record, f64, i32, inline, kernel, u8
from grove3d.jit.simd import floor, maximum, minimum, sqrt

MIN_TIME = -1e300
MAX_TIME = 1e300


class ControllerState(Record):
    """The timing and weight of one AnimationController."""

    speed: f64
    weight: f64
    start: f64
    end: f64
    sequence_time: f64
    world_time: f64
    period: f64


class TrackBinding(Record):
    """A track bound to one object."""

    controller_index: i32
    clip_index: i32
    """Its index in `MixerState.clip_weights`. Index 0 is for tracks that belong to no clip."""
    broadcast: i32
    """Whether the curve's single component is broadcast to all components."""
    align_sign: i32
    """Whether the value is a quaternion that may be negated into the hemisphere of the running sum."""


class ComponentRange(Record):
    """Consecutive components of an attribute that are driven by the same track bindings."""

    offset: i32
    width: i32
    first_binding: i32
    end_binding: i32
    max_value: f64


class PropertyChannel(Record):
    """One animated attribute of one object."""

    offset: i32
    width: i32
    first_range: i32
    end_range: i32
    value_type: i32
    dirty: i32
    """Whether the attribute may differ from its entry in `MixerState.values`."""


class MixerState(Record):
    """The inputs and outputs of `blend_tracks`.

    Channel and range offsets index `rest_values`, `low`, `high` and `values`.
    """

    channel_count: i32
    channels: Ptr[PropertyChannel]
    ranges: Ptr[ComponentRange]
    bindings: Ptr[TrackBinding]
    curves: Ptr[Curve]
    """One per track binding."""
    controllers: Ptr[ControllerState]
    clip_weights: Ptr[f64]
    rest_values: Ptr[f64]
    low: Ptr[f64]
    high: Ptr[f64]
    blended: Ptr[f64]
    sampled: Ptr[f64]
    values: Ptr[f64]
    driven: Ptr[u8]
    changed: Ptr[u8]


@inline
def _find_last_active_time(state: MixerState, component_range: ComponentRange, time: float) -> float:
    """Return MAX_TIME if a binding is active at `time`, else the latest end time before it, or MIN_TIME if none."""
    last_time = MIN_TIME
    for index in range(component_range.first_binding, component_range.end_binding):
        binding = state.bindings[index]
        controller = state.controllers[binding.controller_index]
        if controller.weight * state.clip_weights[binding.clip_index] > 0.0 and controller.start <= time:
            if time < controller.end:
                return MAX_TIME
            last_time = maximum(last_time, controller.end)
    return last_time


@inline
def _accumulate(total: Ptr[f64], value: Ptr[f64], width: int, weight: float, align_sign: bool) -> None:
    """Add `weight * value` to `total`.

    With `align_sign`, negate `value` if its dot product with `total` is negative.
    """
    dot_product = 0.0
    if align_sign:
        for component in range(width):
            dot_product += total[component] * value[component]
    for component in range(width):
        total[component] += value[component] * (-weight if dot_product < 0.0 else weight)


@inline
def _blend_range(
    state: MixerState, component_range: ComponentRange, time: float, ended: bool, is_quaternion: bool
) -> None:
    """Blend the tracks that are active at `time`, or with `ended` those that end at `time`, into `state.blended`."""
    total, value = state.blended + component_range.offset, state.sampled
    for component in range(component_range.width):
        total[component] = 0.0
    total_clip_weight = 0.0
    for index in range(component_range.first_binding, component_range.end_binding):
        binding = state.bindings[index]
        controller = state.controllers[binding.controller_index]
        weight = controller.weight * state.clip_weights[binding.clip_index]
        if weight > 0.0 and (controller.end == time if ended else controller.start <= time < controller.end):
            sequence_time = controller.sequence_time + controller.speed * (time - controller.world_time)
            left_limit = ended and controller.speed > 0.0
            if controller.period > 0.0:
                sequence_time = wrap_time(sequence_time, 0.0, controller.period, left_limit)
            sample_curve(state.curves[index], sequence_time, left_limit, value)
            for component in range(1, component_range.width * binding.broadcast):
                value[component] = value[0]
            width = minimum(
                component_range.width, component_range.width if binding.broadcast else state.curves[index].width
            )
            _accumulate(total, value, width, weight, binding.align_sign != 0)
            total_clip_weight += weight if binding.clip_index else 0.0
    if 0.0 < total_clip_weight < 1.0:
        _accumulate(
            total,
            state.rest_values + component_range.offset,
            component_range.width,
            1.0 - total_clip_weight,
            is_quaternion,
        )
    for component in range(component_range.width):
        total[component] = minimum(total[component] / maximum(total_clip_weight, 1.0), component_range.max_value)


@inline
def _finalize_channel(state: MixerState, channel: PropertyChannel) -> bool:
    """Clamp and convert the blended components into `state.values`. Return whether the value changed."""
    length_squared = 0.0
    for index in range(channel.offset, channel.offset + channel.width):
        state.blended[index] = minimum(maximum(state.blended[index], state.low[index]), state.high[index])
        length_squared += state.blended[index] * state.blended[index]
    changed = channel.dirty != 0
    for index in range(channel.offset, channel.offset + channel.width):
        value = state.blended[index]
        if channel.value_type == QUATERNION:
            value = value / sqrt(length_squared) if length_squared > 1e-200 else state.rest_values[index]
        elif channel.value_type == INTEGER:
            value = floor(value + 0.5)
        elif channel.value_type == BOOLEAN:
            value = 1.0 if value >= 0.5 else 0.0
        changed |= value != state.values[index]
        state.values[index] = value
    return changed


@kernel
def blend_tracks(state: MixerState, time: float) -> int:
    """Fill `values`, `driven` and `changed` for `time`. Return the number of channels whose `driven` flag changed."""
    transition_count = 0
    for channel_index in range(state.channel_count):
        channel = state.channels[channel_index]
        for index in range(channel.offset, channel.offset + channel.width):
            state.blended[index] = state.rest_values[index]
        driven = False
        for range_index in range(channel.first_range, channel.end_range):
            last_active_time = _find_last_active_time(state, state.ranges[range_index], time)
            if last_active_time != MIN_TIME:
                driven = True
                _blend_range(
                    state,
                    state.ranges[range_index],
                    minimum(last_active_time, time),
                    last_active_time != MAX_TIME,
                    channel.value_type == QUATERNION,
                )
        state.changed[channel_index] = driven and _finalize_channel(state, channel)
        channel.dirty = not driven
        transition_count += driven != (state.driven[channel_index] != 0)
        state.driven[channel_index] = driven
    return transition_count
