"""Software texture sampling as shader graph nodes: bilinear, trilinear, anisotropic and cube map filtering.

Texel positions and levels of detail (LOD) are 16.16 fixed point.
"""

from functools import reduce
from typing import NamedTuple

from grove3d.jit.simd import LANES
from grove3d.rendering.backends.common.loop_fission import mark_phase_boundary
from grove3d.rendering.backends.common.texel_filters import (
    FIXED_ONE,
    FRACTION_MASK,
    TEXEL_FILTERS,
    TexelFilter,
    TexelSum,
    add_sums,
)
from grove3d.shading.features import SamplerState
from grove3d.shading.functions import clamp, floor, fract, maximum, minimum, select, sqrt
from grove3d.shading.ir import graph
from grove3d.shading.ir.graph import Scalar, ValueKind, bitcast, convert, make_constant
from grove3d.shading.ir.memory_ops import SymbolicArray, SymbolicRecord, reduce_max
from grove3d.shading.ir.vectors import Vec, dot, vec
from grove3d.shading.modes import Filter, Wrap

_FLOAT_ONE_BITS = 0x3F800000
_JUST_BELOW_ONE = 1 - 2.0**-24


def _wrap_coordinate(coordinate: Scalar, wrap: Wrap) -> Scalar:
    """Map `coordinate` to [0, 1], except under BORDER.

    This and later steps turn NaN and infinity into valid indices.
    """
    if wrap == Wrap.REPEAT:
        return maximum(fract(coordinate), 0)
    if wrap == Wrap.MIRROR:
        return maximum(1 - abs(2 * fract(coordinate * 0.5) - 1), 0)
    return coordinate if wrap == Wrap.BORDER else clamp(coordinate, 0, _JUST_BELOW_ONE)


class _TexelAddresser:
    """Computes texel addresses and filter taps for one texture coordinate, at any mip level."""

    def __init__(
        self,
        texture: SymbolicRecord,
        sampler_state: SamplerState,
        coordinates: Vec,
        face: Scalar | None,
        nearest: Scalar | bool,
    ) -> None:
        self.texture, self.wrap, self.face, self.nearest = texture, sampler_state.wrap, face, nearest
        self.coordinates = [
            _wrap_coordinate(coordinate, wrap)
            for coordinate, wrap in zip(coordinates, sampler_state.wrap, strict=False)
        ]

    def _compute_positions(self, level: Scalar | None) -> list[Scalar]:
        """Return the 16.16 position on each axis of `level`, relative to the centre of the first gutter texel."""
        positions = []
        for axis, coordinate in enumerate(self.coordinates):
            size = _lookup_level(self.texture.levels.size + axis * LANES, level) * FIXED_ONE
            position = coordinate * size + FIXED_ONE / 2
            if self.wrap[axis] == Wrap.BORDER:
                position = clamp(position, 0, size + FIXED_ONE)
            fixed = convert(position, ValueKind.INT)
            if self.wrap[axis] == Wrap.HALF_BORDER:  # rounding must not make the border the nearest texel
                fixed = minimum(fixed, convert(size, ValueKind.INT) + (FIXED_ONE // 2 - 1))
            positions.append(select(self.nearest, fixed + FIXED_ONE // 2 & ~FRACTION_MASK, fixed))
        return positions

    def compute_texel_index(self, level: Scalar | None) -> tuple[Scalar, list[Scalar]]:
        """Return the index of the first texel to read in `level`, and the positions that give the filter weights."""
        levels, positions = self.texture.levels, self._compute_positions(level)
        index = (
            _lookup_level(levels.offset, level)
            + (positions[0] >> 16)
            + (positions[1] >> 16) * _lookup_level(levels.row_stride, level)
        )
        layer = positions[2] >> 16 if len(positions) == 3 else self.face
        return index if layer is None else index + layer * _lookup_level(levels.layer_stride, level), positions

    def compute_taps(self, level: Scalar | None) -> "_FilterTaps":
        levels, (index, positions) = self.texture.levels, self.compute_texel_index(level)
        if self.nearest is True:
            return _FilterTaps(self.texture.texels, mark_phase_boundary([index]), [])
        starts = [index]
        for stride in (levels.row_stride, levels.layer_stride)[: len(positions) - 1]:
            starts += [start + _lookup_level(stride, level) for start in starts]
        return _FilterTaps(self.texture.texels, mark_phase_boundary(starts), mark_phase_boundary(positions))


class _FilterTaps(NamedTuple):
    """Filter taps in one mip level. `starts` indexes horizontal texel pairs, or one texel if `positions` is empty."""

    texels: SymbolicArray
    starts: list[Scalar]
    positions: list[Scalar]

    def read(self, texel_filter: TexelFilter, weight: Scalar | None = None) -> TexelSum:
        if not self.positions:
            return texel_filter.scale_texel(self.texels.gather(self.starts[0]), weight)
        weights = [weight]
        for position in reversed(self.positions):
            weights = [part for parent in weights for part in texel_filter.split_weight(position, parent)]
        texels = [texel for start in self.starts for texel in self.texels.gather_pairs(start)]
        return reduce(add_sums, map(texel_filter.scale_texel, texels, weights))


def _lookup_level(table: SymbolicArray, level: Scalar | None) -> Scalar:
    value: Scalar = table[0] if level is None else table.lookup(level, LANES)
    return value


def _compute_lod(footprint_squared: Scalar) -> Scalar:
    """Return the 16.16 level of detail. A float's bits approximate its log2, and are exact at powers of two."""
    return bitcast(footprint_squared, ValueKind.INT) - _FLOAT_ONE_BITS >> 8


def _sample_mip_chain(addresser: _TexelAddresser, sampler_state: SamplerState, lod: Scalar | None) -> Vec:
    """Return the filtered RGBA at the 16.16 `lod`. None selects level 0."""
    texel_filter = TEXEL_FILTERS[sampler_state.encoding]
    if lod is None or sampler_state.mipmap_filter is None:
        return texel_filter.resolve_sum(addresser.compute_taps(None).read(texel_filter))
    lod = clamp(lod, 0, addresser.texture.levels.level_count - 1 << 16)
    if sampler_state.mipmap_filter == Filter.NEAREST:
        return texel_filter.resolve_sum(addresser.compute_taps(lod + int(0.499 * FIXED_ONE) >> 16).read(texel_filter))
    lod, *addresser.coordinates = mark_phase_boundary([lod, *addresser.coordinates])
    finer, coarser = addresser.compute_taps(lod >> 16), addresser.compute_taps((lod >> 16) + 1)
    (lod,) = mark_phase_boundary([lod])
    finer_weight, coarser_weight = texel_filter.split_weight(lod, None)
    trilinear = add_sums(finer.read(texel_filter, finer_weight), coarser.read(texel_filter, coarser_weight))
    bilinear = finer.read(texel_filter, texel_filter.get_full_weight())
    return texel_filter.resolve_sum(graph.build_branch(lod << 16 != 0, trilinear, bilinear))


def _project_to_cube_face(
    direction: Vec, ddx: Vec | None, ddy: Vec | None
) -> tuple[Scalar, Vec, Vec | None, Vec | None]:
    """Return the cube face that `direction` selects, and the coordinates and their derivatives on that face."""
    magnitude = abs(direction)
    is_x_major, is_y_major = (magnitude.x >= magnitude.y) & (magnitude.x >= magnitude.z), magnitude.y >= magnitude.z
    negative = select(is_x_major, direction.x, select(is_y_major, direction.y, direction.z)) < 0
    sign = select(negative, -1, 1)

    def project(d: Vec) -> Vec:
        face_direction: Vec = select(
            is_x_major,
            vec(-d.z * sign, -d.y, d.x),
            select(is_y_major, vec(d.x, d.z * sign, d.y), vec(d.x * sign, -d.y, d.z)),
        )
        return face_direction.xy * (0.5 / abs(face_direction.z)) + 0.5

    coordinates = project(direction)
    face = convert(select(is_x_major, 0, select(is_y_major, 2, 4)), ValueKind.INT) + convert(negative, ValueKind.INT)
    if ddx is None or ddy is None:
        return face, coordinates, None, None
    return face, coordinates, project(direction + ddx) - coordinates, project(direction + ddy) - coordinates


def sample_texture(
    texture: SymbolicRecord, sampler_state: SamplerState, coordinates: Vec, ddx: Vec | None, ddy: Vec | None
) -> Vec:
    """Return the filtered straight-alpha RGBA at `coordinates`. Without `ddx` and `ddy`, sample mip level 0."""
    if ddx is None or ddy is None:
        return sample_texture_lod(texture, sampler_state, coordinates, None)
    face = None
    if sampler_state.is_cube_map:
        face, coordinates, ddx, ddy = _project_to_cube_face(coordinates, ddx, ddy)
        assert ddx is not None and ddy is not None
    return to_straight_alpha(sampler_state, _sample_with_gradients(texture, sampler_state, coordinates, face, ddx, ddy))


def sample_texture_lod(
    texture: SymbolicRecord, sampler_state: SamplerState, coordinates: Vec, lod: Scalar | None
) -> Vec:
    """Like `sample_texture`, at the fractional mip level `lod`, with `mag_filter` in each level. None is level 0."""
    face = None
    if sampler_state.is_cube_map:
        face, coordinates, _, _ = _project_to_cube_face(coordinates, None, None)
    addresser = _TexelAddresser(texture, sampler_state, coordinates, face, sampler_state.mag_filter == Filter.NEAREST)
    fixed_lod = None if lod is None else convert(clamp(lod, 0, LANES) * FIXED_ONE, ValueKind.INT)
    return to_straight_alpha(sampler_state, _sample_mip_chain(addresser, sampler_state, fixed_lod))


def to_straight_alpha(sampler_state: SamplerState, color: Vec) -> Vec:
    """Return the filtered `color` with straight alpha, which is 1 if the texture format has no alpha."""
    alpha = color.a if sampler_state.format.has_alpha else make_constant(1)
    return vec(color.rgb * (1 / maximum(alpha, 1 / 255)) if sampler_state.premultiplied else color.rgb, alpha)


def _sample_with_gradients(
    texture: SymbolicRecord, sampler_state: SamplerState, coordinates: Vec, face: Scalar | None, ddx: Vec, ddy: Vec
) -> Vec:
    coordinates, ddx, ddy = (Vec(mark_phase_boundary(v)) for v in (coordinates, ddx, ddy))
    size = Vec(texture.levels.size[axis * LANES] for axis in range(len(coordinates)))
    ddx_squared, ddy_squared = dot(ddx * size, ddx * size), dot(ddy * size, ddy * size)
    major_squared = maximum(ddx_squared, ddy_squared)  # squared length of the pixel footprint, in texels

    def sample_probe(probe_coordinates: Vec, footprint_squared: Scalar) -> Vec:
        nearest: Scalar | bool = sampler_state.mag_filter == Filter.NEAREST
        if sampler_state.min_filter != sampler_state.mag_filter:
            nearest = major_squared <= 1.001 if nearest else major_squared > 1.001
        probe_addresser = _TexelAddresser(texture, sampler_state, probe_coordinates, face, nearest)
        return _sample_mip_chain(probe_addresser, sampler_state, _compute_lod(footprint_squared))

    if not sampler_state.anisotropic:
        return sample_probe(coordinates, major_squared)
    # Anisotropic filtering: several probes along the footprint's major axis, at the mip level of its minor axis.
    probe_count = clamp(
        -floor(-sqrt(major_squared / maximum(minimum(ddx_squared, ddy_squared), 1))), 1, texture.anisotropy
    )
    axis: Vec = select(ddx_squared > ddy_squared, ddx, ddy)

    def add_probe(index: Scalar, total: list[Scalar]) -> tuple[Scalar, ...]:
        color = sample_probe(
            coordinates + axis * ((index + 0.5) / probe_count - 0.5), major_squared / (probe_count * probe_count)
        )
        return vec(Vec(total) + color * select(index < probe_count, 1 / probe_count, 0)).components

    return Vec(graph.build_loop(reduce_max(probe_count), vec(0, 0, 0, 0).components, add_probe))


def fetch_texel_bits(texture: SymbolicRecord, sampler_state: SamplerState, coordinates: Vec) -> Scalar:
    """Return the raw 32 bits of the texel nearest to `coordinates` in mip level 0."""
    texel: Scalar = texture.texels.gather(
        _TexelAddresser(texture, sampler_state, coordinates, None, True).compute_texel_index(None)[0]
    )
    return texel


def fetch_texel_pair(texture: SymbolicRecord, column: Scalar, row: Scalar) -> list[Scalar]:
    """Return the raw bits of texels `column` and `column + 1` of `row` in mip level 0. It checks no bounds."""
    levels = texture.levels
    pair: list[Scalar] = texture.texels.gather_pairs(levels.offset[0] + (row + 1) * levels.row_stride[0] + column + 1)
    return pair
