"""Texture channel packing for PBR materials.

Scalar parameters that share an image are read with one sample, and others move into unused alpha channels of the RGB
maps, because texture sampling dominates the cost per pixel.
"""

from typing import NamedTuple
from weakref import WeakKeyDictionary

from grove3d.appearance.hdr_image import HdrImage
from grove3d.appearance.texture import Texture, Texture2D
from grove3d.appearance.texture_unit import TextureUnit
from grove3d.core.derived_cache import CacheKey, DerivedCache, get_or_build
from grove3d.shading.features import ChannelBinding
from grove3d.shading.modes import Wrap

_SCALAR_CHANNELS = {
    "metallic_roughness_map": {"roughness": 1, "metallic": 2},
    "occlusion_map": {"occlusion": 0},
    "specular_map": {"specular": 3},
    "transmission_map": {"transmission": 0},
    "thickness_map": {"thickness": 1},
    "diffuse_transmission_map": {"diffuse_transmission": 3},
    "sheen_roughness_map": {"sheen_roughness": 3},
    "clearcoat_map": {"clearcoat": 0},
    "clearcoat_roughness_map": {"clearcoat_roughness": 1},
    "iridescence_map": {"iridescence": 0},
    "iridescence_thickness_map": {"iridescence_thickness": 1},
    "retroreflection_map": {"retroreflection": 0},
}
"""The RGBA index that glTF gives each scalar parameter in its map. All other maps are RGB maps."""
_SAMPLER_ATTRIBUTES = "mag_filter", "min_filter", "mipmap_filter", "anisotropy", "wrap", "origin"
_ALPHA_CHANNEL = 3
_CACHES_BY_SCALAR_TEXTURE = CacheKey[WeakKeyDictionary[Texture, DerivedCache]]()
_PACKED_TEXTURE = CacheKey[Texture]()


class PackedMaps(NamedTuple):
    """The `units` to sample, the packed `textures` that replace theirs, and the location of each scalar."""

    units: dict[str, TextureUnit]
    textures: dict[str, Texture]
    channels: tuple[ChannelBinding, ...]


def _is_packable(unit: TextureUnit) -> bool:
    """Return whether the unit's texture is determined by one 8-bit 2D image and `_SAMPLER_ATTRIBUTES`."""
    texture = unit.texture
    if not isinstance(texture, Texture2D) or isinstance(texture.image, HdrImage):
        return False
    return not (texture.mipmaps or {Wrap.BORDER, Wrap.HALF_BORDER} & {*texture.wrap})


def _get_sampling_key(unit: TextureUnit) -> object:
    """Return a key that is equal for units that read the same texels with the same filter weights."""
    if not _is_packable(unit):
        return unit
    texture, transform = unit.texture, unit.transform
    assert isinstance(texture, Texture2D)
    coordinate_key = unit.texcoord_set, unit.generation, None if transform is None else transform.tobytes()
    return coordinate_key, texture.image.size, [getattr(texture, name) for name in _SAMPLER_ATTRIBUTES]


def _pack_into_alpha(rgb_texture: Texture, scalar_texture: Texture, channel_index: int) -> Texture:
    """Return a cached copy of `rgb_texture` with channel `channel_index` of `scalar_texture` as alpha."""
    (rgb_image,), (scalar_image,) = rgb_texture.get_mip_levels()[0], scalar_texture.get_mip_levels()[0]
    sampler_settings = {name: getattr(rgb_texture, name) for name in _SAMPLER_ATTRIBUTES}

    def merge_channels() -> Texture:
        rgba = rgb_image.rgba()
        rgba[..., _ALPHA_CHANNEL] = (
            scalar_image.channels()[..., channel_index]
            if scalar_image.actual_format in ("rgb", "rgba") and channel_index != _ALPHA_CHANNEL
            else scalar_image.rgba()[..., channel_index]
        )
        return Texture2D(rgba, **sampler_settings)

    sources = (*rgb_image.sources, *scalar_image.sources, *sampler_settings.values())
    caches = get_or_build(rgb_texture, _CACHES_BY_SCALAR_TEXTURE, (), WeakKeyDictionary[Texture, DerivedCache])
    pair_cache = caches.setdefault(scalar_texture, DerivedCache())  # freed with either texture
    return pair_cache.get_or_build(_PACKED_TEXTURE, merge_channels, sources, variant=channel_index)


def pack_material_maps(units: dict[str, TextureUnit]) -> PackedMaps:
    """Return the maps `units`, which are keyed by attribute name, packed into as few textures as possible."""
    sampling_keys = {name: _get_sampling_key(unit) for name, unit in units.items()}
    channels_by_map: dict[str, dict[str, int]] = {}
    for name in filter(units.__contains__, _SCALAR_CHANNELS):
        equal_maps = (
            other_name
            for other_name in channels_by_map
            if sampling_keys[other_name] == sampling_keys[name]
            and units[other_name].texture.get_mip_levels() == units[name].texture.get_mip_levels()
        )
        channels_by_map.setdefault(next(equal_maps, name), {}).update(_SCALAR_CHANNELS[name])

    # A scalar map is not sampled at all if each of its channels fits in an unused alpha channel.
    sampled_units = {name: unit for name, unit in units.items() if name not in _SCALAR_CHANNELS}
    maps_with_free_alpha = [
        name
        for name, unit in reversed(sampled_units.items())
        if name != "base_color_map" or not unit.texture.translucent
    ]
    textures: dict[str, Texture] = {}
    bindings: list[ChannelBinding] = []
    for name, channels in channels_by_map.items():
        rgb_maps = [
            rgb_map
            for rgb_map in maps_with_free_alpha
            if rgb_map not in textures and sampling_keys[rgb_map] == sampling_keys[name]
        ]
        if len(rgb_maps) < len(channels) or not _is_packable(units[name]):
            sampled_units[name] = units[name]
            bindings += [ChannelBinding(parameter, name, index) for parameter, index in channels.items()]
            continue
        for rgb_map, (parameter, index) in zip(rgb_maps, channels.items(), strict=False):
            textures[rgb_map] = _pack_into_alpha(units[rgb_map].texture, units[name].texture, index)
            bindings.append(ChannelBinding(parameter, rgb_map, _ALPHA_CHANNEL))
    return PackedMaps(sampled_units, textures, tuple(bindings))
