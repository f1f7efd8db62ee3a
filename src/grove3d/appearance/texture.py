"""2D, 3D and cube-map textures: images with their filter and wrap modes."""

from collections.abc import Iterable
from enum import StrEnum, auto
from typing import Any

from grove3d.appearance.image import Image2D
from grove3d.core import limits
from grove3d.core.attribute_types import Choice, Color, Flag, Integer, Nullable, Ref, TupleOf
from grove3d.core.attributes import REQUIRED
from grove3d.core.errors import InvalidValueError
from grove3d.core.objects import SceneObject
from grove3d.shading.modes import Filter, ImageFormat, Wrap


class Origin(StrEnum):
    """The corner of the image where texture coordinates are (0, 0)."""

    BOTTOM_LEFT = auto()
    TOP_LEFT = auto()


class _WrapModesAttribute(TupleOf[Wrap]):
    """One wrap mode for all axes, or one each for S, T and R. The last mode also applies to the remaining axes."""

    def convert(self, value: Any) -> tuple[Any, ...]:
        wraps = super().convert([value] if isinstance(value, str) else value)
        return (*wraps, *wraps[-1:] * 2)[:3]


def _declare_image_attribute() -> Ref[Image2D]:
    return Ref(Image2D, factory=Image2D)


class Texture(SceneObject):
    """The base class of textures. The defaults are repeat wrapping and trilinear filtering.

    `mipmap_filter` is the filter between mipmap levels; None uses level 0 only. `anisotropy` (1 to 16) is the maximum
    sample count of anisotropic filtering. `wrap` is one mode, or one each for S, T and R. `border_color` is RGBA from 0
    to 1. With `coverage_mipmaps`, generated levels weight colour by alpha and keep the alpha-tested area, where an
    appearance uses alpha as coverage.
    """

    mag_filter = Choice(Filter, Filter.LINEAR)
    min_filter = Choice(Filter, Filter.LINEAR)
    mipmap_filter = Nullable(Choice(Filter), Filter.LINEAR)
    coverage_mipmaps = Flag(True)
    anisotropy = Integer(1, 1, 16)
    wrap = _WrapModesAttribute(Choice(Wrap), Wrap.REPEAT, 1, 3)
    border_color = Color((0, 0, 0, 0))
    origin = Choice(Origin, Origin.BOTTOM_LEFT)

    def get_mip_levels(self) -> list[tuple[Image2D, ...]]:
        """Internal. Return the slices or faces of each explicit mipmap level, largest first.

        Other levels are generated.
        """
        raise NotImplementedError

    @property
    def first_image(self) -> Image2D:
        """Internal. The first image, slice or face of mipmap level 0."""
        return self.get_mip_levels()[0][0]

    @property
    def format(self) -> ImageFormat:
        return self.first_image.actual_format

    @property
    def translucent(self) -> bool:
        """Whether a sample's alpha can be below 1."""
        has_translucent_border = self.border_color[3] < 1 and not {Wrap.BORDER, Wrap.HALF_BORDER}.isdisjoint(self.wrap)
        return self.format.has_alpha and (
            has_translucent_border or any(image.translucent for image in sum(self.get_mip_levels(), ()))
        )

    def validate(self) -> None:
        levels = self.get_mip_levels()
        base_image = levels[0][0]
        limits.check(
            "a texture's number of texels", base_image.width * base_image.height * len(levels[0]), limits.TEXELS
        )
        if len(levels) > max(base_image.width, base_image.height, len(levels[0])).bit_length():
            raise InvalidValueError(
                f"a {base_image.width}x{base_image.height} texture cannot have {len(levels)} mipmap levels"
            )
        for level, images in enumerate(levels):
            expected_size = max(base_image.width >> level, 1), max(base_image.height >> level, 1)
            if len(images) != (layer_count := self.get_layer_count(level)):
                raise InvalidValueError(f"level {level} of the texture needs {layer_count} images, got {len(images)}")
            for image in images:
                if image.size != expected_size or image.actual_format != base_image.actual_format:
                    raise InvalidValueError(
                        f"level {level} of the texture needs {expected_size[0]}x{expected_size[1]} "
                        f"{base_image.actual_format} images, got {image.width}x{image.height} {image.actual_format}"
                    )

    def get_layer_count(self, level: int) -> int:
        """Internal. Return the number of slices or faces in mipmap `level`."""
        return len(self.get_mip_levels()[0])


class Texture2D(Texture):
    """A 2D texture with one `image` of any size.

    `mipmaps` optionally gives the smaller levels, each half the size of the previous level, rounded down.
    """

    image = _declare_image_attribute()
    mipmaps = TupleOf(_declare_image_attribute())

    def __init__(self, image: Any, **attributes: Any) -> None:
        super().__init__(image=image, **attributes)

    def get_mip_levels(self) -> list[tuple[Image2D, ...]]:
        return [(image,) for image in (self.image, *self.mipmaps)]


class Texture3D(Texture):
    """A volume texture: `slices` are images of one size, from r = 0 upwards.

    Each entry of `mipmaps` holds the slices of one smaller level.
    """

    slices = TupleOf(_declare_image_attribute(), REQUIRED, 1, limit=limits.IMAGE_SIDE)
    mipmaps = TupleOf(TupleOf(_declare_image_attribute()))

    def __init__(self, slices: Iterable[Any], **attributes: Any) -> None:
        super().__init__(slices=slices, **attributes)

    def get_mip_levels(self) -> list[tuple[Image2D, ...]]:
        return [self.slices, *self.mipmaps]

    def get_layer_count(self, level: int) -> int:
        return max(len(self.slices) >> level, 1)


class TextureCubeMap(Texture):
    """A cube map, sampled by direction. `faces` are six square images: +X, -X, +Y, -Y, +Z, -Z.

    Faces have the usual skybox orientation; `origin="bottom_left"` flips each vertically, as Java 3D does.
    """

    faces = TupleOf(_declare_image_attribute(), REQUIRED, 6, 6)
    mipmaps = TupleOf(TupleOf(_declare_image_attribute()))
    wrap = _WrapModesAttribute(Choice(Wrap), Wrap.CLAMP, 1, 3)
    origin = Choice(Origin, Origin.TOP_LEFT)

    def __init__(self, faces: Iterable[Any], **attributes: Any) -> None:
        super().__init__(faces=faces, **attributes)

    def get_mip_levels(self) -> list[tuple[Image2D, ...]]:
        return [self.faces, *self.mipmaps]

    def validate(self) -> None:
        super().validate()
        if self.faces[0].width != self.faces[0].height:
            width, height = self.faces[0].size
            raise InvalidValueError(f"the faces of a cube map must be square, got {width}x{height}")
