"""Writer for the MTL library of an OBJ file, with the PBR extension (Pr, Pm, norm) that Blender reads."""

from collections.abc import Iterable

import numpy as np

from grove3d.appearance.image import Image2D
from grove3d.appearance.material import Material
from grove3d.appearance.physical import PhysicalMaterial
from grove3d.appearance.texture import Texture2D
from grove3d.core.srgb import encode_srgb
from grove3d.formats.common.flat_appearance import FormatFeatures
from grove3d.formats.common.flat_mesh import FlatMesh
from grove3d.formats.common.output_file import OutputFile

MTL_FEATURES = FormatFeatures(
    attributes=("ambient", "emissive", "specular", "shininess"),
    physical_attributes=(
        "metallic",
        "roughness",
        "emissive",
        "normal_scale",
        "normal_map",
        "emissive_map",
        "metallic_roughness_map",
    ),
    classic_maps=("opacity_map", "emissive_map"),
    names=("shape", "material"),
)
_GREEN, _BLUE, _ALPHA = 1, 2, 3


def _format_numbers(keyword: str, values: Iterable[float]) -> str:
    return f"{keyword} {' '.join(f'{value:.6g}' for value in values)}"


class MaterialFormatter:
    """Formats MTL statements, and writes the images that they name to `output_file`."""

    def __init__(self, output_file: OutputFile) -> None:
        self._output_file = output_file
        self._scalar_images: dict[tuple[Image2D, int, float], Image2D] = {}

    def format_material(self, mesh: FlatMesh) -> str:
        """Return the statements for the material of `mesh`, without `newmtl`."""
        material, diffuse = mesh.appearance.material, mesh.color[:3]
        opacity = mesh.color[3] if mesh.colors is None else mesh.colors[:, 3].max()
        lines = [_format_numbers("Kd", diffuse), _format_numbers("d", [opacity])]
        if isinstance(material, Material):
            lines += [
                _format_numbers("Ka", (material.ambient or diffuse)[:3]),
                _format_numbers("Ks", material.specular[:3]),
                _format_numbers("Ke", self._get_emissive_color(mesh, material)),
                _format_numbers("Ns", [material.shininess]),
            ]
        lines.append("illum 2" if material else "illum 0")
        if mesh.texture is not None:
            lines.append(self._format_map("map_Kd", mesh.texture))
        if opacity_map := mesh.maps.get("opacity_map"):
            lines.append(self._format_map("map_d", opacity_map, self._extract_channel(opacity_map, _ALPHA, 1)))
        elif mesh.texture is not None and mesh.texture.image.translucent:
            lines.append(self._format_map("map_d", mesh.texture))
        if emissive_map := mesh.maps.get("emissive_map"):
            lines.append(self._format_map("map_Ke", emissive_map))
        if mesh.physical_material is not None:
            lines += self._format_physical_statements(mesh.physical_material, mesh.maps)
        return "".join(f"{line}\n" for line in lines)

    def _get_emissive_color(self, mesh: FlatMesh, material: Material) -> Iterable[float]:
        """Return `Ke`, which multiplies `map_Ke` if there is one."""
        if "emissive_map" not in mesh.maps:
            return material.emissive[:3]
        if mesh.physical_material is not None and mesh.physical_material.emissive_map is not None:
            return encode_srgb(mesh.physical_material.emissive[:3])
        self._output_file.add_if({"Material.emissive together with an additive texture": any(material.emissive[:3])})
        return 1, 1, 1

    def _format_physical_statements(self, material: PhysicalMaterial, maps: dict[str, Texture2D]) -> list[str]:
        lines = [_format_numbers("Pr", [material.roughness]), _format_numbers("Pm", [material.metallic])]
        if normal_map := maps.get("normal_map"):
            lines.append(self._format_map(_format_numbers("norm -bm", [material.normal_scale]), normal_map))
        if packed_map := maps.get("metallic_roughness_map"):
            lines += [
                self._format_map("map_Pr", packed_map, self._extract_channel(packed_map, _GREEN, material.roughness)),
                self._format_map("map_Pm", packed_map, self._extract_channel(packed_map, _BLUE, material.metallic)),
            ]
        return lines

    def _extract_channel(self, texture: Texture2D, channel: int, factor: float) -> Image2D:
        """Return `factor` times `channel` of `texture` as luminance. Alpha is stored as both: readers use either."""
        if (key := (texture.image, channel, factor)) not in self._scalar_images:
            values = np.rint(texture.image.rgba()[..., channel] * np.float32(factor)).astype(np.uint8)
            self._scalar_images[key] = Image2D(np.dstack([values] * (2 if channel == _ALPHA else 1)))
        return self._scalar_images[key]

    def _format_map(self, keyword: str, texture: Texture2D, image: Image2D | None = None) -> str:
        """Return a map statement with the wrap mode of `texture`, and with `image` or else the texture's image."""
        wraps = set(texture.wrap[:2])
        self._output_file.add_if({"Texture2D.wrap": wraps not in ({"repeat"}, {"clamp"})})
        file_name = self._output_file.write_image(image or texture.image)
        return f"{keyword} {'-clamp on ' * (wraps == {'clamp'})}{file_name}"
