"""PhysicalMaterial: the metallic-roughness model of glTF, with the Khronos material extensions."""

from typing import Any

from grove3d.appearance.material import Material
from grove3d.appearance.texture_unit import TextureUnit
from grove3d.core.animatable import Animatable
from grove3d.core.attribute_types import MAX_MAGNITUDE, Color, Flag, Nullable, Number, Ref, TupleOf
from grove3d.core.srgb import encode_srgb
from grove3d.shading.features import Lobe

_INFINITE_IOR = 1e6
"""The largest index of refraction that shading uses. Its reflectance is 1 to within float32 rounding."""
_CLASSIC_GLASS_OPACITY = 0.25
"""The alpha at which clear glass is still visible without refraction."""
_MEAN_SHEEN_ALBEDO = 0.25


class _IndexOfRefraction(Number):
    """A number that is at least 1, or 0, with which glTF denotes infinity."""

    def __init__(self, default: float) -> None:
        super().__init__(default, 0)

    def convert(self, value: Any) -> float:
        if not isinstance(value, str) and float(value) < 1 and float(value) != 0:
            raise ValueError(f"expected a number from 1 to {MAX_MAGNITUDE:g}, or 0, not {value!r}")
        return super().convert(value)


def _declare_map_attribute() -> Nullable[TextureUnit]:
    return Nullable(Ref(TextureUnit, factory=TextureUnit))


class PhysicalMaterial(Animatable):
    """Metallic-roughness PBR with glTF's material extensions, in linear RGB. Alpha is that of `base_color`.

    Colours are linear, as are the vertex, instance and appearance colours that multiply `base_color`. Each map
    multiplies its factor, and uses the channels that glTF specifies. Colour maps hold sRGB. Normal maps are in tangent
    space, with green towards the top of the image. An `unlit` material shows only its base colour.

    `thickness` is in the mesh's units, and 0 means a thin wall. `attenuation_distance` is in world units, and None
    means infinity. The iridescent film's thickness is in nanometres, and `anisotropy_rotation` is in degrees.
    """

    base_color = Color((0.6, 0.6, 0.6))
    metallic = Number(0, 0, 1)
    roughness = Number(0.5, 0, 1)
    emissive = Color((0, 0, 0))
    emissive_strength = Number(1, 0)
    normal_scale = Number(1)
    occlusion_strength = Number(1, 0, 1)
    unlit = Flag(False)
    base_color_map = _declare_map_attribute()
    metallic_roughness_map = _declare_map_attribute()
    normal_map = _declare_map_attribute()
    occlusion_map = _declare_map_attribute()
    emissive_map = _declare_map_attribute()

    ior = _IndexOfRefraction(1.5)
    specular = Number(1, 0, 1)
    specular_color = TupleOf(Number(low=0), (1, 1, 1), 3, 3)
    specular_map = _declare_map_attribute()
    specular_color_map = _declare_map_attribute()

    transmission = Number(0, 0, 1)
    transmission_map = _declare_map_attribute()
    dispersion = Number(0, 0)

    diffuse_transmission = Number(0, 0, 1)
    diffuse_transmission_color = Color((1, 1, 1))
    diffuse_transmission_map = _declare_map_attribute()
    diffuse_transmission_color_map = _declare_map_attribute()

    thickness = Number(0, 0)
    thickness_map = _declare_map_attribute()
    attenuation_color = Color((1, 1, 1))
    attenuation_distance = Nullable(Number(low=1e-30))

    sheen_color = Color((0, 0, 0))
    sheen_roughness = Number(0, 0, 1)
    sheen_color_map = _declare_map_attribute()
    sheen_roughness_map = _declare_map_attribute()

    clearcoat = Number(0, 0, 1)
    clearcoat_roughness = Number(0, 0, 1)
    clearcoat_normal_scale = Number(1)
    clearcoat_map = _declare_map_attribute()
    clearcoat_roughness_map = _declare_map_attribute()
    clearcoat_normal_map = _declare_map_attribute()

    iridescence = Number(0, 0, 1)
    iridescence_ior = Number(1.3, 1)
    iridescence_thickness_minimum = Number(100, 0)
    iridescence_thickness_maximum = Number(400, 0)
    iridescence_map = _declare_map_attribute()
    iridescence_thickness_map = _declare_map_attribute()

    anisotropy_strength = Number(0, 0, 1)
    anisotropy_rotation = Number(0)
    anisotropy_map = _declare_map_attribute()

    retroreflection = Number(0, 0, 1)
    retroreflection_map = _declare_map_attribute()

    def get_assigned_maps(self) -> dict[str, TextureUnit]:
        """Internal. Return the maps that are not None, keyed by attribute name."""
        assigned = self.__dict__
        return {name: getattr(self, name) for name in MAP_NAMES if assigned.get(name) is not None}

    def get_effective_ior(self) -> float:
        """Internal. Return `ior` as a finite number that is at least 1, which an animation from 0 may not be."""
        return min(max(self.ior, 1), _INFINITE_IOR) if self.ior else _INFINITE_IOR

    def find_lobes(self) -> frozenset[Lobe]:
        """Internal. Return the optional lobes whose factors are not zero."""
        factors = {
            Lobe.TRANSMISSION: self.transmission,
            Lobe.DISPERSION: self.transmission and self.thickness and self.dispersion,
            Lobe.DIFFUSE_TRANSMISSION: self.diffuse_transmission,
            Lobe.SHEEN: any(self.sheen_color[:3]),
            Lobe.CLEARCOAT: self.clearcoat,
            Lobe.IRIDESCENCE: self.iridescence,
            Lobe.ANISOTROPY: self.anisotropy_strength,
            Lobe.RETROREFLECTION: self.retroreflection,
        }
        return frozenset([lobe for lobe, factor in factors.items() if factor and not self.unlit])

    def compute_blended_opacity(self) -> float:
        """Internal. Return the factor on alpha that stands in for transmission where refraction is not available."""
        if self.unlit:
            return 1
        metallic = 0 if self.metallic_roughness_map else self.metallic
        transmission = self.transmission * (0.5 if self.transmission_map else 1) * (1 - metallic)
        return 1 - transmission * (1 - _CLASSIC_GLASS_OPACITY)

    def to_classic_material(self) -> Material:
        """Internal. Return the closest Blinn-Phong material, without the maps."""
        base_color, emissive_strength = self.base_color, 0 if self.emissive_map else self.emissive_strength
        metallic, roughness = (0, 0.7) if self.metallic_roughness_map else (self.metallic, self.roughness)
        ior = self.get_effective_ior()
        dielectric_f0 = [min(((ior - 1) / (ior + 1)) ** 2 * tint, 1) * self.specular for tint in self.specular_color]
        specular = [
            (f0 + (channel - f0) * metallic) * (1 - roughness)
            for f0, channel in zip(dielectric_f0, base_color, strict=False)
        ]
        return Material(
            diffuse=(*encode_srgb(self._compute_mean_color()), base_color[3] * self.compute_blended_opacity()),
            emissive=encode_srgb([channel * emissive_strength for channel in self.emissive[:3]]),
            specular=encode_srgb(specular),
            shininess=min(max(2 / max(roughness, 0.1) ** 4 - 2, 1), 128),
        )

    def _compute_mean_color(self) -> list[float]:
        """Return the linear base colour, tinted by the volume and covered by the sheen."""
        color = list(self.base_color[:3])
        if self.unlit:
            return color
        optical_depth = self.thickness / self.attenuation_distance if self.attenuation_distance else 0
        sheen_color = (0, 0, 0) if self.sheen_color_map else self.sheen_color[:3]
        base_weight = 1 - max(sheen_color) * _MEAN_SHEEN_ALBEDO
        return [
            channel * (1 + (attenuation**optical_depth - 1) * self.transmission) * base_weight
            + sheen * _MEAN_SHEEN_ALBEDO
            for channel, attenuation, sheen in zip(color, self.attenuation_color, sheen_color, strict=False)
        ]


MAP_NAMES = tuple([name for name in PhysicalMaterial._attributes if name.endswith("_map")])
COLOR_MAP_NAMES = tuple([name for name in MAP_NAMES if name.endswith("color_map") or name == "emissive_map"])
"""The maps whose RGB is sRGB-encoded. All others hold linear data."""
