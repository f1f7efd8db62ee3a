"""Splits an appearance into compile-time shader features and run-time uniforms and texture bindings."""

from collections.abc import Sequence
from typing import NamedTuple

from grove3d.appearance.appearance import Appearance, Cull, PolygonMode
from grove3d.appearance.compositing import Blend
from grove3d.appearance.fog import FogSettings
from grove3d.appearance.material import Material
from grove3d.appearance.physical import COLOR_MAP_NAMES, PhysicalMaterial
from grove3d.appearance.shader import ShaderAppearance
from grove3d.appearance.texture import Texture
from grove3d.appearance.texture_features import (
    LINEAR_MODES,
    build_sampler_state,
    build_unit_features,
    select_linear_encoding,
)
from grove3d.appearance.texture_unit import TextureUnit
from grove3d.core.derived_cache import DerivedCache
from grove3d.core.objects import SceneObject
from grove3d.rendering.drawlist.sprite_quads import DepthImage, SpriteQuad
from grove3d.rendering.materials.alpha_usage import NO_COVERAGE, AlphaUsage
from grove3d.rendering.materials.panorama_appearance import PanoramaAppearance
from grove3d.scene.node import Node
from grove3d.shading.features import (
    NO_LIGHT_FEATURES,
    BlinnPhongFeatures,
    LightFeatures,
    PbrFeatures,
    SamplerState,
    ShaderFeatures,
    TexelEncoding,
    TextureUnitFeatures,
    UserShaders,
)
from grove3d.shading.modes import ColorTarget, Compare, TextureMode
from grove3d.shading.panorama import PANORAMA_SAMPLER_STATE


class InheritedState(NamedTuple):
    """Render state that a shape inherits from its position in the scene graph.

    With `is_background`, the shape is at infinity and neither tests nor writes depth. `polygon_mode` overrides the
    appearance's.
    """

    fog: FogSettings | None = None
    clipped: bool = False
    faded: bool = False
    decal_layer: int = 0
    is_background: bool = False
    polygon_mode: PolygonMode | None = None
    light_flags: LightFeatures = NO_LIGHT_FEATURES


class TextureBinding(NamedTuple):
    """A texture and its sampler state."""

    texture: Texture | DepthImage
    sampler_state: SamplerState
    alpha_usage: AlphaUsage = NO_COVERAGE


class MaterialParameters:
    """The `uniforms` and `textures` of an appearance under one inherited state, keyed by their names in the shader.

    It is immutable once built, and valid until an object in `sources` changes.
    """

    def __init__(self, appearance: Appearance, sprite_quad: SpriteQuad | None, inherited_state: InheritedState) -> None:
        """The image of a `sprite_quad` replaces the appearance's textures and material."""
        self.appearance, self.sprite_quad, self.inherited_state = appearance, sprite_quad, inherited_state
        units = (TextureUnit(sprite_quad.get_texture()),) if sprite_quad else appearance.textures
        material = None if sprite_quad else appearance.material
        self.fog = None if inherited_state.is_background else appearance.fog or inherited_state.fog
        self.cache = DerivedCache()
        self.uniforms: dict[str, Sequence[float]] = {"color": appearance.color}
        self.textures: dict[str, TextureBinding] = {}
        self.translucent = appearance.color[3] < 1
        """Whether any alpha source other than vertex colours can be below 1."""
        self.attribute_names = {"position"}
        """The vertex attributes that the shader reads."""
        self.lighting = self._add_phong_material(material) if isinstance(material, Material) else None
        self.physical = self._add_pbr_material(material) if isinstance(material, PhysicalMaterial) else None
        self.units = tuple([self._add_texture_unit(f"unit{unit_index}", unit) for unit_index, unit in enumerate(units)])
        self.shaders = self._add_user_shaders(appearance) if isinstance(appearance, ShaderAppearance) else None
        if isinstance(appearance, PanoramaAppearance):
            self.textures["panorama"] = TextureBinding(appearance.panorama, PANORAMA_SAMPLER_STATE)
            self.uniforms["intensity"] = (appearance.intensity,)
        self._add_common_uniforms()
        if appearance.vertex_colors and (self.lighting is None or self.lighting.color_target != ColorTarget.NONE):
            self.attribute_names.add("color")
        self.sources = self._list_sources()

    @property
    def uses_vertex_alpha(self) -> bool:
        return self.lighting is None or "diffuse" in self.lighting.color_target

    def _list_sources(self) -> list[SceneObject]:
        """Return the objects that the parameters are read from, following references except those of nodes."""
        sources: list[SceneObject] = [self.appearance]
        sources += filter(None, (self.inherited_state.fog, self.sprite_quad and self.sprite_quad.image))
        for source in sources:
            if not isinstance(source, Node):
                sources += source.references()
        return sources

    def _add_common_uniforms(self) -> None:
        """Add the uniforms that few shaders read. They go last, because the GPU reads the first uniforms fastest."""
        appearance, uniforms, fog = self.appearance, self.uniforms, self.fog
        uniforms["origin"] = 0.0, 0.0, 0.0
        if fog is not None:
            uniforms.update(fog=(fog.near, fog.far, fog.density), fog_color=fog.color)
        uniforms["alpha_threshold"] = (appearance.alpha_threshold,)
        uniforms["point_size"] = (appearance.point_size,)
        uniforms["line_pattern"] = appearance.line_pattern, appearance.line_pattern_scale

    def _add_phong_material(self, material: Material) -> BlinnPhongFeatures:
        diffuse, specular = material.diffuse, material.specular
        self.uniforms.update(diffuse=diffuse, ambient=material.ambient or diffuse, emissive=material.emissive)
        self.uniforms.update(specular=specular, shininess=(material.shininess,))
        self.translucent |= diffuse[3] < 1
        self.attribute_names.add("normal")
        target = material.color_target
        if target == ColorTarget.DIFFUSE and material.ambient is None:
            target = ColorTarget.AMBIENT_AND_DIFFUSE
        has_specular = any(specular[:3]) or target == ColorTarget.SPECULAR
        return BlinnPhongFeatures(
            target, has_specular, has_specular and material.local_viewer, has_specular and material.separate_specular
        )

    def _add_pbr_material(self, material: PhysicalMaterial) -> PbrFeatures:
        from grove3d.rendering.materials import physical_parameters
        from grove3d.rendering.materials.channel_packing import pack_material_maps

        lobes = material.find_lobes()
        maps, packed_textures, channels = pack_material_maps(physical_parameters.select_maps(material, lobes))
        self.uniforms.update(physical_parameters.build_uniforms(material, lobes, maps))
        translucent = self.translucent or material.base_color[3] < 1
        units = tuple([self._add_material_map(name, unit, packed_textures.get(name)) for name, unit in maps.items()])
        self.translucent = translucent or ("base_color_map" in maps and maps["base_color_map"].texture.translucent)
        if not material.unlit:
            self.attribute_names |= physical_parameters.list_vertex_attributes(lobes, maps)
        return PbrFeatures(material.unlit, units, channels, lobes)

    def compute_light_features(self) -> LightFeatures:
        """Return the subset of the scene's light features that affects this appearance's shader."""
        scene_features = self.inherited_state.light_flags
        if scene_features == NO_LIGHT_FEATURES or not (self.lighting or (self.physical and not self.physical.unlit)):
            return NO_LIGHT_FEATURES
        if not self.appearance.receives_shadows:
            scene_features = scene_features._replace(has_shadows=False, has_cube_shadows=False, has_soft_shadows=False)
        if self.physical:
            return scene_features._replace(has_classic_environment=False)
        if scene_features.has_classic_environment:
            return scene_features
        return scene_features._replace(has_environment_light=False, has_environment_map=False)

    def _bind_texture(self, name: str, texture: Texture, encoding: TexelEncoding = TexelEncoding.UNORM) -> SamplerState:
        sampler_state = build_sampler_state(texture, encoding)
        self.textures[name] = TextureBinding(texture, sampler_state)
        return sampler_state

    def _add_material_map(self, name: str, unit: TextureUnit, packed_texture: Texture | None) -> TextureUnitFeatures:
        """Bind a physical material's map as linear values, from `packed_texture` instead of its own if there is one."""
        texture = packed_texture or unit.texture
        encoding = select_linear_encoding(texture, is_color=name in COLOR_MAP_NAMES)
        return self._add_texture_unit(name, unit, self._bind_texture(name, texture, encoding))

    def _add_texture_unit(
        self, name: str, unit: TextureUnit, sampler_state: SamplerState | None = None
    ) -> TextureUnitFeatures:
        """Return the features of `unit`. Its texture is bound too, unless that is done and gave `sampler_state`."""
        sampler_state = sampler_state or self._bind_texture(name, unit.texture)
        unit_features = build_unit_features(name, unit, sampler_state, self.uniforms)
        self.translucent |= unit.mode != TextureMode.DECAL and unit.texture.translucent
        self.translucent |= unit.mode == TextureMode.COMBINE and unit.combine_alpha is not None
        self.attribute_names.add(f"texcoord{unit.texcoord_set}")
        if unit_features.texgen and unit_features.texgen.mode not in LINEAR_MODES:
            self.attribute_names.add("normal")
        return unit_features

    def _add_user_shaders(self, appearance: ShaderAppearance) -> UserShaders:
        uniform_types: list[tuple[str, SamplerState | tuple[int, ...]]] = []
        for name, value in appearance.uniforms.items():
            if isinstance(value, Texture):
                encoding = select_linear_encoding(value, is_color=False)
                uniform_types.append((name, self._bind_texture(f"user {name}", value, encoding)))
            else:
                uniform_types.append((name, value.shape))
                self.uniforms[f"user {name}"] = value.ravel().tolist()
        return UserShaders(appearance.vertex, appearance.fragment, tuple(uniform_types))

    def build_features(
        self, attribute_layout: tuple[tuple[str, int], ...], vertices_per_primitive: int, is_wireframe: bool
    ) -> ShaderFeatures:
        """Return the shader features for a mesh, apart from those that depend on blending and lights."""
        appearance = self.appearance
        alpha_test = appearance.alpha_test
        always_passes = alpha_test == Compare.ALWAYS or (
            alpha_test == Compare.GREATER_OR_EQUAL and not appearance.alpha_threshold
        )
        return ShaderFeatures(
            attribute_layout,
            vertices_per_primitive,
            is_wireframe,
            two_sided=appearance.two_sided_lighting and appearance.cull != Cull.BACK,
            clipped=self.inherited_state.clipped,
            shading=appearance.shading,
            lighting=self.lighting,
            physical=self.physical,
            is_panorama="panorama" in self.textures,
            units=self.units,
            shaders=self.shaders,
            fog=None if self.fog is None else self.fog.mode,
            alpha_test=None if always_passes else alpha_test,
            screen_door=appearance.blend == Blend.SCREEN_DOOR,
            dashed=vertices_per_primitive == 2 and appearance.line_pattern != 0xFFFF,
            round_points=vertices_per_primitive == 1 and appearance.round_points,
        )
