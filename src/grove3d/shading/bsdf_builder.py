"""Builds the BSDF at a fragment from the parameters of its physical material. Vectors are in view space."""

from grove3d.shading.bsdf import Bsdf
from grove3d.shading.features import Lobe
from grove3d.shading.functions import cross, length, mix, select
from grove3d.shading.ir.graph import Scalar
from grove3d.shading.ir.vectors import Vec, dot, vec
from grove3d.shading.lobes.anisotropy import AnisotropicMicrofacets
from grove3d.shading.lobes.clearcoat import ClearcoatLobe
from grove3d.shading.lobes.diffuse import DiffuseLobe
from grove3d.shading.lobes.diffuse_transmission import DiffuseTransmissionLobe
from grove3d.shading.lobes.geometry import ShadingFrame
from grove3d.shading.lobes.iridescence import ThinFilm
from grove3d.shading.lobes.microfacet import filter_roughness
from grove3d.shading.lobes.sheen import SheenLobe
from grove3d.shading.lobes.specular import (
    IsotropicMicrofacets,
    Microfacets,
    SpecularLobe,
    build_dielectric_fresnel,
    build_metal_fresnel,
)
from grove3d.shading.lobes.transmission import TransmissionLobe, compute_transmittance
from grove3d.shading.material_maps import MaterialMaps
from grove3d.shading.shader_inputs import ShaderInputs


class BsdfBuilder:
    """`smooth_frame` has the normal before normal mapping. `normal_variance` is None on a flat surface."""

    def __init__(
        self,
        inputs: ShaderInputs,
        lobes: frozenset[Lobe],
        maps: MaterialMaps,
        position: Vec,
        smooth_frame: ShadingFrame,
        normal_variance: Scalar | None,
    ) -> None:
        self._inputs, self._lobes, self._maps, self._position = inputs, lobes, maps, position
        self._smooth_frame, self._normal_variance = smooth_frame, normal_variance
        self._frame = self._build_frame("normal_map", "normal_scale")
        self._roughness, self._ior = maps.read_scalar("roughness"), maps.read_scalar("ior")
        self._filtered_roughness = filter_roughness(self._roughness, normal_variance)

    def build(self, base_color: Vec) -> Bsdf:
        maps, frame = self._maps, self._frame
        bsdf = Bsdf(frame, self._build_specular(base_color), *self._build_base(base_color))
        if Lobe.RETROREFLECTION in self._lobes:
            bsdf.retroreflection = maps.read_scalar("retroreflection")
        if Lobe.SHEEN in self._lobes:
            bsdf.sheen = SheenLobe(frame, maps.read_color("sheen_color"), maps.read_scalar("sheen_roughness"))
        if Lobe.CLEARCOAT in self._lobes:
            roughness = maps.read_scalar("clearcoat_roughness")
            bsdf.clearcoat = ClearcoatLobe(
                self._build_frame("clearcoat_normal_map", "clearcoat_normal_scale"),
                maps.read_scalar("clearcoat"),
                roughness,
                filter_roughness(roughness, self._normal_variance),
            )
        return bsdf

    def _build_frame(self, map_name: str, scale_name: str) -> ShadingFrame:
        normal = self._maps.apply_normal_map(map_name, scale_name, self._position, self._smooth_frame.normal)
        return ShadingFrame(normal, self._smooth_frame.to_eye)

    def _build_specular(self, base_color: Vec) -> SpecularLobe:
        maps = self._maps
        microfacets: Microfacets = IsotropicMicrofacets(self._roughness, self._filtered_roughness)
        if Lobe.ANISOTROPY in self._lobes:
            microfacets = self._build_anisotropic_microfacets()
        dielectric = build_dielectric_fresnel(
            self._ior, maps.read_scalar("specular"), maps.read_color("specular_color")
        )
        metal = build_metal_fresnel(base_color)
        if Lobe.IRIDESCENCE in self._lobes:
            thinnest, thickest = self._inputs.read_uniform("iridescence_thickness", 2)
            thickness = mix(thinnest, thickest, maps.sample_channel("iridescence_thickness"))
            strength, film_ior = maps.read_scalar("iridescence"), maps.read_scalar("iridescence_ior")
            film = ThinFilm(self._frame.n_dot_v, strength, film_ior, thickness)
            dielectric, metal = film.apply(dielectric), film.apply(metal)
        return SpecularLobe(self._frame, microfacets, dielectric, metal, maps.read_scalar("metallic"))

    def _build_anisotropic_microfacets(self) -> AnisotropicMicrofacets:
        maps, normal = self._maps, self._frame.normal
        x, y = cosine, sine = self._inputs.read_uniform("anisotropy_direction", 2)
        strength = maps.read_scalar("anisotropy_strength")
        if "anisotropy_map" in maps:
            texel = maps.sample_texel("anisotropy_map")
            u, v = texel.rg * 2 - 1
            x, y, strength = cosine * u - sine * v, sine * u + cosine * v, strength * texel.b
        tangent_map = next((name for name in ("normal_map", "anisotropy_map") if name in maps), None)
        tangent, bitangent = maps.compute_tangents(tangent_map, self._position, self._smooth_frame.normal)
        direction = tangent * x + bitangent * y
        # Without texture coordinates or tangents there is no direction, and the surface is isotropic.
        has_direction = dot(direction, direction) > 1e-12
        any_tangent = cross(normal, select(abs(normal.x) < 0.5, vec(1, 0, 0), vec(0, 1, 0)))
        strength, direction = select(has_direction, strength, 0), select(has_direction, direction, any_tangent)
        return AnisotropicMicrofacets(self._roughness, self._filtered_roughness, strength, normal, direction)

    def _build_base(self, base_color: Vec) -> tuple[DiffuseLobe, list[DiffuseTransmissionLobe | TransmissionLobe]]:
        """Return the lobes below the specular lobe. Transmission takes its fraction before diffuse transmission."""
        maps, frame, lobes = self._maps, self._frame, list[DiffuseTransmissionLobe | TransmissionLobe]()
        if self._lobes.isdisjoint((Lobe.TRANSMISSION, Lobe.DIFFUSE_TRANSMISSION)):
            return DiffuseLobe(frame, base_color), lobes
        thickness, transmittance = self._compute_volume()
        remainder: Scalar | float = 1
        if Lobe.TRANSMISSION in self._lobes:
            weight = maps.read_scalar("transmission")
            dispersion = maps.read_scalar("dispersion") if Lobe.DISPERSION in self._lobes else None
            color, roughnesses = base_color * transmittance * weight, (self._roughness, self._filtered_roughness)
            lobes.append(TransmissionLobe(frame, color, *roughnesses, self._ior, thickness, dispersion))
            remainder -= weight
        if Lobe.DIFFUSE_TRANSMISSION in self._lobes:
            weight = maps.read_scalar("diffuse_transmission") * remainder
            color = maps.read_color("diffuse_transmission_color") * transmittance * weight
            lobes.append(DiffuseTransmissionLobe(frame, color))
            remainder -= weight
        return DiffuseLobe(frame, base_color * remainder), lobes

    def _compute_volume(self) -> tuple[Scalar, Vec]:
        """Return the volume's thickness in view space, and its RGB transmittance.

        The material's thickness is along the normal in object space, and its attenuation is per world unit.
        """
        inputs, normal = self._inputs, self._smooth_frame.normal
        rows = zip(inputs.view_from_object.rows, normal, strict=True)
        scale_along_normal = length(sum((row.xyz * component for row, component in rows), vec(0, 0, 0)))
        thickness = self._maps.read_scalar("thickness") * scale_along_normal
        world_thickness = thickness * length(inputs.world_from_view[0].xyz)
        return thickness, compute_transmittance(inputs.read_uniform("attenuation", 3), world_thickness)
