"""Float colour samples and their output merger, as shader expressions that both back ends compile.

Frames that blend in linear light, output linear colour or accumulate faint layers use these instead of RGBA8 samples.
Wherever RGBA8 is sufficient, both formats give the same bytes.

A sample has two premultiplied layers, so that a translucent surface is tone mapped and the background behind it is not.
Its linear display light is `weight * curve(radiance / weight) + color`.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from grove3d.appearance.compositing import BlendFactor, RasterOp
from grove3d.rendering.backends.common.blending import BLEND_OVER, encode_blend_factors
from grove3d.rendering.backends.common.records import BLEND_FACTOR_BITS
from grove3d.rendering.materials.pipeline_state import RasterState
from grove3d.shading.color import ColorSpace, decode_extended_srgb
from grove3d.shading.functions import clamp, floor, maximum, minimum, select
from grove3d.shading.ir.graph import Scalar, ValueKind, build_branch, convert, make_constant
from grove3d.shading.ir.vectors import Vec, vec
from grove3d.shading.tone_mapping import ToneCurve, apply_tone_curve, encode_display_light, invert_tone_curve

SAMPLE_FLOATS = 8
ENCODED_WEIGHT = -1.0
"""The `weight` of a sample whose `color` holds display values, as an RGBA8 sample does. It has no radiance."""

FAINT_ALPHA = 0.1
"""Display colours with a lower alpha are blended without rounding. At this alpha, RGBA8 stops 5 levels short."""

# A merger state is one word. Its low bits are the blend factors of `encode_blend_factors`.
_RASTER_OP_SHIFT, _COLOR_SPACE_SHIFT = 6, 30
_WRITES_COLOR, _WRITES_ALPHA = 1 << 15, 1 << 16
NO_FRAGMENT = 0
"""The merger state of a lane without a fragment."""

_FACTOR_CODES = {factor: code for code, factor in enumerate(BlendFactor)}
_FACTOR_MASK = (1 << BLEND_FACTOR_BITS) - 1
_COPY = list(RasterOp).index(RasterOp.COPY)
_PLAIN_OVER = BLEND_OVER | _COPY << _RASTER_OP_SHIFT | _WRITES_COLOR | _WRITES_ALPHA
_STATE_MASK = (1 << _RASTER_OP_SHIFT + 4) - 1 | _WRITES_COLOR | _WRITES_ALPHA | -1 << _COLOR_SPACE_SHIFT
"""The GPU back end stores other state in the remaining bits."""
_MIN_COVERAGE = 1e-20


def pack_color_space(color_space: ColorSpace) -> int:
    """Return the bits of a signed merger state that hold `color_space`. They are 0 for DISPLAY."""
    bits = color_space << _COLOR_SPACE_SHIFT
    return bits - (bits >> 31 << 32)


def pack_merger_state(state: RasterState, color_space: ColorSpace) -> int:
    """Return the signed word that tells `merge_fragment` how to write fragments in `color_space` under `state`."""
    word = encode_blend_factors(*state.blend or (BlendFactor.ONE, BlendFactor.ZERO))
    word |= list(RasterOp).index(state.raster_op) << _RASTER_OP_SHIFT | pack_color_space(color_space)
    return word | _WRITES_COLOR * state.write_mask[0] | _WRITES_ALPHA * state.write_mask[1]


class FloatSample(NamedTuple):
    radiance: Vec
    """Exposed linear RGB, to be tone mapped."""
    weight: Scalar
    """The part of the sample that `radiance` covers, or ENCODED_WEIGHT."""
    color: Vec
    """RGB that bypasses tone mapping: linear light, or display values if `weight` is ENCODED_WEIGHT."""
    alpha: Scalar

    @classmethod
    def from_vector(cls, values: Vec) -> "FloatSample":
        return cls(values[:3], values[3], values[4:7], values[7])

    @classmethod
    def from_color(cls, rgba: Vec, color_space: ColorSpace) -> "FloatSample":
        """Return the sample that holds only the premultiplied `rgba`."""
        black = vec(0, 0, 0)
        if color_space == ColorSpace.RADIANCE:
            return cls(rgba.rgb, rgba.a, black, rgba.a)
        return cls(black, make_constant(ENCODED_WEIGHT if color_space == ColorSpace.DISPLAY else 0), rgba.rgb, rgba.a)


def _update_where(condition: Scalar, sample: FloatSample, updated: FloatSample) -> FloatSample:
    """Return `updated` where `condition` holds, else `sample`. `updated` is evaluated only if some lane needs it."""
    values = vec(*sample)
    merged = select(condition, vec(*updated), values)
    return FloatSample.from_vector(Vec(build_branch(condition, merged.components, values.components)))


def _map_straight_color(function: Callable[[Vec], Vec], premultiplied: Vec, coverage: Scalar) -> Vec:
    return function(premultiplied * (1 / maximum(coverage, _MIN_COVERAGE))) * coverage


def round_to_bytes(values: Vec) -> Vec:
    """Return `values` rounded to multiples of 1 / 255."""
    return floor(values * 255 + 0.5) * (1 / 255)


def quantize_display_color(rgba: Vec) -> Vec:
    """Return `rgba` as an RGBA8 fragment holds it, but with a faint alpha unrounded."""
    rounded = round_to_bytes(clamp(rgba))
    return vec(rounded.rgb, select(rgba.a < FAINT_ALPHA, clamp(rgba.a), rounded.a))


def convert_to_display(sample: FloatSample, curve: ToneCurve) -> FloatSample:
    """Return `sample` tone mapped with `curve` and encoded, so that `color` holds premultiplied display values."""
    light = _map_straight_color(partial(apply_tone_curve, curve), sample.radiance, sample.weight)
    color = _map_straight_color(partial(encode_display_light, curve), light + sample.color, sample.alpha)
    encoded = FloatSample.from_color(vec(color, sample.alpha), ColorSpace.DISPLAY)
    return _update_where(sample.weight >= 0, sample, encoded)


def convert_to_linear(sample: FloatSample) -> FloatSample:
    color = _map_straight_color(decode_extended_srgb, sample.color, sample.alpha)
    return _update_where(sample.weight < 0, sample, FloatSample.from_color(vec(color, sample.alpha), ColorSpace.LINEAR))


def resolve_display_color(sample: FloatSample, curve: ToneCurve) -> Vec:
    """Return the premultiplied display RGBA of `sample`."""
    encoded = convert_to_display(sample, curve)
    return vec(encoded.color, encoded.alpha)


def resolve_linear_color(samples: list[FloatSample], exposure: Scalar, inverted_curve: ToneCurve) -> Vec:
    """Return the mean of a pixel's `samples` as linear RGBA before `exposure`, with straight alpha.

    For `inverted_curve`, see `RenderJob.inverted_curve`.
    """
    linear_samples = [vec(*convert_to_linear(sample)) for sample in samples]
    total = FloatSample.from_vector(sum(linear_samples[1:], linear_samples[0]))
    inverse_exposure, color = 1 / maximum(exposure, _MIN_COVERAGE), total.color
    if inverted_curve:
        coverage = maximum(total.alpha - total.weight, _compute_max_channel(color))
        color = _map_straight_color(partial(invert_tone_curve, inverted_curve), color, coverage) * inverse_exposure
    straight_color = select(total.alpha > 0, (total.radiance * inverse_exposure + color) / total.alpha, 0)
    return vec(straight_color, total.alpha * (1 / len(samples)))


class _MergerState:
    """The fields of a word from `pack_merger_state`. They are Python values if the word is an int, not a Scalar."""

    def __init__(self, word: Any) -> None:
        self.source_factor, self.destination_factor = word & _FACTOR_MASK, word >> BLEND_FACTOR_BITS & _FACTOR_MASK
        self.raster_op, self.color_space = word >> _RASTER_OP_SHIFT & 15, word >> _COLOR_SPACE_SHIFT & 3
        self.writes_color, self.writes_alpha = word & _WRITES_COLOR != 0, word & _WRITES_ALPHA != 0
        self.is_over: Any = self.has_factors(BlendFactor.SRC_ALPHA, BlendFactor.ONE_MINUS_SRC_ALPHA)
        self.multiplies_destination = self.source_factor == _FACTOR_CODES[BlendFactor.DST_COLOR]
        self.is_modulating = self.multiplies_destination | (self.source_factor == _FACTOR_CODES[BlendFactor.ZERO])

    def evaluate_factors(self, source: Vec, destination: Vec) -> tuple[Vec, Vec]:
        """Return the RGB weights of the RGBA `source` and the RGB `destination`."""
        if self.is_over is True:
            return vec([source.a] * 3), vec([1 - source.a] * 3)

        def evaluate_factor(code: Scalar) -> Vec:
            base = code & ~1  # each odd factor is one minus the factor before it
            value = clamp(select(base == _FACTOR_CODES[BlendFactor.SRC_COLOR], source.rgb, destination))
            value = select(base == _FACTOR_CODES[BlendFactor.SRC_ALPHA], source.a, value)
            value = select(base == _FACTOR_CODES[BlendFactor.ZERO], 0, value)
            return vec(select(code == base, value, 1 - value))

        return evaluate_factor(self.source_factor), evaluate_factor(self.destination_factor)

    def has_factors(self, source: BlendFactor, destination: BlendFactor) -> Any:
        return (self.source_factor == _FACTOR_CODES[source]) & (self.destination_factor == _FACTOR_CODES[destination])

    def blend_alpha(self, source: Scalar, destination: Scalar) -> Scalar:
        """Return the coverage. It accumulates as in "over", unless the blend only modulates the destination."""
        alpha: Scalar = select(self.is_modulating, destination, destination * (1 - source) + source)
        return alpha

    def apply_write_mask(self, sample: FloatSample, updated: FloatSample) -> FloatSample:
        layers = select(self.writes_color, vec(*updated[:3]), vec(*sample[:3]))
        return FloatSample.from_vector(vec(layers, select(self.writes_alpha, updated.alpha, sample.alpha)))


def _compute_max_channel(rgb: Vec) -> Scalar:
    return maximum(maximum(rgb.r, rgb.g), rgb.b)


def _blend_linear(sample: FloatSample, source: Vec, state: _MergerState) -> FloatSample:
    sample = convert_to_linear(sample)
    source_weight, destination_weight = state.evaluate_factors(source, sample.radiance + sample.color)
    # A product with the destination scales both of its layers, and adds to neither.
    source_weight = select(state.multiplies_destination, 0, source_weight)
    destination_weight += select(state.multiplies_destination, source.rgb, 0)
    radiance_weight = select(state.color_space == int(ColorSpace.RADIANCE), source_weight, 0)
    weight = sample.weight * _compute_max_channel(destination_weight) + _compute_max_channel(radiance_weight)
    blended = FloatSample(
        sample.radiance * destination_weight + source.rgb * radiance_weight,
        select(state.is_modulating, sample.weight, minimum(weight, 1)),
        sample.color * destination_weight + source.rgb * (source_weight - radiance_weight),
        state.blend_alpha(source.a, sample.alpha),
    )
    return state.apply_write_mask(sample, blended)


def _blend_display(sample: FloatSample, source: Vec, state: _MergerState, curve: ToneCurve) -> FloatSample:
    """Blend as an RGBA8 buffer does, but without rounding for a faint `source`."""
    sample, source = convert_to_display(sample, curve), quantize_display_color(source)

    def round_unless_faint(values: Vec) -> Vec:
        return vec(select(source.a < FAINT_ALPHA, values, round_to_bytes(values)))

    destination = round_unless_faint(vec(sample.color, sample.alpha))
    source_weight, destination_weight = state.evaluate_factors(source, destination.rgb)
    color = minimum(source.rgb * source_weight + destination.rgb * destination_weight, maximum(destination.rgb, 1))
    blended = round_unless_faint(vec(color, state.blend_alpha(source.a, destination.a)))
    return state.apply_write_mask(sample, FloatSample.from_color(blended, ColorSpace.DISPLAY))


def pack_rgba8(color: Vec) -> Scalar:
    """Clamp and round the channels of `color`, and pack them into one word."""
    red, green, blue, alpha = (convert(clamp(component) * 255 + 0.5, ValueKind.INT) for component in color)
    return red | green << 8 | blue << 16 | alpha << 24


def _apply_raster_op(sample: FloatSample, source: Vec, state: _MergerState, curve: ToneCurve) -> FloatSample:
    """Combine the display bytes of `source` and `sample`. The four bits of the operation are its truth table."""
    sample = convert_to_display(sample, curve)
    light = select(state.color_space == int(ColorSpace.RADIANCE), apply_tone_curve(curve, source.rgb), source.rgb)
    display = select(state.color_space == int(ColorSpace.DISPLAY), source.rgb, encode_display_light(curve, light))
    new, old = pack_rgba8(vec(display, 0)), pack_rgba8(vec(sample.color, 0))
    terms = new & old, new & (old ^ -1), (new ^ -1) & old, (new | old) ^ -1
    bits = make_constant(0, ValueKind.INT)
    for bit, term in enumerate(terms):
        bits |= term & -(state.raster_op >> bit & 1)
    color = Vec((bits >> 8 * channel & 255) * (1 / 255) for channel in range(3))
    return state.apply_write_mask(sample, FloatSample.from_color(vec(color, 1), ColorSpace.DISPLAY))


def _merge_with_any_state(sample: FloatSample, source: Vec, state: _MergerState, curve: ToneCurve) -> FloatSample:
    is_copy, is_display = state.raster_op == _COPY, state.color_space == int(ColorSpace.DISPLAY)
    sample = _update_where(is_copy & ~is_display, sample, _blend_linear(sample, source, state))
    sample = _update_where(is_copy & is_display, sample, _blend_display(sample, source, state, curve))
    return _update_where(~is_copy, sample, _apply_raster_op(sample, source, state, curve))


def merge_fragment(sample: FloatSample, source: Vec, state_word: Scalar, curve: ToneCurve) -> FloatSample:
    """Return `sample` after the straight-alpha fragment `source` is written under the merger state `state_word`."""
    state = _MergerState(state_word)
    # A transparent texel must not tone-map the sample behind it.
    skips_zero_alpha = state.is_over | state.has_factors(BlendFactor.SRC_ALPHA, BlendFactor.ONE)
    is_skipped = skips_zero_alpha & (state.raster_op == _COPY) & (source.a <= 0)
    is_pending = (state.writes_color | state.writes_alpha) & ~is_skipped
    for color_space in ColorSpace:  # plain alpha blending is specialised: a constant state folds most steps away
        over_word = _PLAIN_OVER | pack_color_space(color_space)
        if color_space == ColorSpace.DISPLAY:
            blended = _blend_display(sample, source, _MergerState(over_word), curve)
        else:
            blended = _blend_linear(sample, source, _MergerState(over_word))
        is_over = is_pending & (state_word & _STATE_MASK == over_word)
        sample, is_pending = _update_where(is_over, sample, blended), is_pending & ~is_over
    return _update_where(is_pending, sample, _merge_with_any_state(sample, source, state, curve))
