"""Light nodes: ambient, environment, directional, point and spot lights."""

from typing import Any

from grove3d.appearance.hdr_image import convert_to_panorama
from grove3d.appearance.image import Image2D
from grove3d.appearance.texture import TextureCubeMap
from grove3d.core.attribute_types import Color, Direction, Flag, Integer, Nullable, Number, Ref, Vector
from grove3d.core.errors import InvalidValueError
from grove3d.scene.influences import Influence


class Light(Influence):
    """Base class of lights. Their contributions are summed without limit; `intensity` may exceed 1 or be negative.

    At intensity 1, a white surface that faces the light renders white. If `exposure` is set, `intensity` is in lux or
    candela and is multiplied by it: see `expose`.
    """

    color = Color((1, 1, 1))
    intensity = Number(1)
    exposure = Nullable(Number(low=0))


class AmbientLight(Light):
    """Uniform light from all directions."""


class ShadowingLight(Light):
    """Base class of lights that can cast `shadows`. Each shadow map has up to about `shadow_map_size` texels per side.

    `shadow_radius` blurs a shadow by that distance on each side of its edge, in world units. For a point or spot light
    it applies at distance 1 from the light, and grows in proportion.
    """

    shadows = Flag(False)
    shadow_map_size = Integer(1024, 16, 8192)
    shadow_radius = Number(0, 0)


class EnvironmentLight(ShadowingLight):
    """Image-based lighting from a `panorama` or a `cube_map`, times `color` and `intensity`. It rotates with the node.

    `panorama` is equirectangular, with +Y at the top and +X at the centre: an Image2D, or a (height, width, 3) array.
    Floats and HdrImages are linear radiance, and 8-bit images are sRGB. With neither map, the built-in studio is used.
    A strong sun in an HDR map acts as a directional light, which casts `shadows` by default.
    """

    panorama = Nullable(Ref(Image2D, factory=convert_to_panorama))
    cube_map = Nullable(Ref(TextureCubeMap, factory=TextureCubeMap))
    shadows = Flag(True)

    def __init__(self, cube_map: Any = None, **attributes: Any) -> None:
        super().__init__(cube_map=cube_map, **attributes)

    @property
    def has_map(self) -> bool:
        """Internal. Whether `panorama` or `cube_map` is set."""
        return self.panorama is not None or self.cube_map is not None

    def validate(self) -> None:
        if self.panorama is not None and self.cube_map is not None:
            raise InvalidValueError("an EnvironmentLight has either a panorama or a cube_map; set the other to None")


class StudioEnvironment(EnvironmentLight):
    """Internal. Rotates the built-in studio environment with the node, and leaves its intensity unchanged.

    Any other EnvironmentLight takes precedence, unless `is_override` is set.
    """

    is_override = Flag(False)


class DirectionalLight(ShadowingLight):
    """Parallel rays that travel along `direction`, a (3,) vector in local space."""

    direction = Direction(3, (0, 0, -1))


class PointLight(ShadowingLight):
    """Light from `position`, (3,) in local space, divided at distance d by `c + l d + q d^2`.

    `attenuation` is (c, l, q). If `range` is set, the light is also multiplied by `1 - (d / range)^4`, and is zero
    beyond it.
    """

    position = Vector(3, (0, 0, 0))
    attenuation = Direction(3, (1, 0, 0))
    range = Nullable(Number(low=1e-30))

    def validate(self) -> None:
        if min(PointLight.attenuation.get_stored(self)) < 0:
            raise InvalidValueError(f"attenuation cannot be negative: {self.attenuation}")


class SpotLight(PointLight):
    """A point light limited to a cone of half-angle `angle`, in degrees, about `direction`, (3,) in local space.

    It is multiplied by the cosine of the angle from `direction`, raised to `exponent`. If `inner_angle` is set, in
    degrees, it also fades smoothly from there to `angle`.
    """

    direction = Direction(3, (0, 0, -1))
    angle = Number(45, 0, 180)
    inner_angle = Nullable(Number(low=0, high=180))
    exponent = Number(0, 0)
