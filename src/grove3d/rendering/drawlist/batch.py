"""Draw batches: a mesh, its instances and its pipeline state. Shapes with equal BatchKeys share one batch."""

from collections.abc import Callable
from typing import NamedTuple

from grove3d.appearance.appearance import Appearance, PolygonMode
from grove3d.core.attribute_types import NDArray
from grove3d.core.derived_cache import CacheKey, get_or_build
from grove3d.core.objects import SceneObject
from grove3d.core.snapshots import take_snapshot
from grove3d.geometry.geometry import Geometry, Primitives
from grove3d.geometry.instances import Instances
from grove3d.rendering.drawlist.sprite_quads import SpriteQuad
from grove3d.rendering.drawlist.vertex_data import VertexData, build_vertex_data
from grove3d.rendering.materials.material_parameters import InheritedState, MaterialParameters
from grove3d.rendering.materials.pipeline_state import get_pipeline_state
from grove3d.shading.features import ShaderFeatures

_VERTICES_PER_PRIMITIVE = {PolygonMode.POINT: 1, PolygonMode.LINE: 2, PolygonMode.FILL: 3}
_HAS_TRANSLUCENT_COLORS = CacheKey[bool]()


class BatchKey(NamedTuple):
    """All inputs of a DrawBatch, and its key in the batch cache."""

    geometry: Geometry
    primitives: Primitives
    appearance: Appearance
    instances: Instances | None
    sprite_quad: SpriteQuad | None
    inherited_state: InheritedState


def _is_translucent(owner: SceneObject, colors: NDArray | None) -> bool:
    """Return whether `colors` has an alpha below 1, cached on `owner`."""
    if colors is None or colors.shape[1] < 4:
        return False
    return get_or_build(owner, _HAS_TRANSLUCENT_COLORS, (colors,), lambda: bool(colors[:, 3].min(initial=1) < 1))


class DrawBatch:
    """Immutable vertex data, instance data and pipeline state. A scene edit builds a new batch."""

    __slots__ = ("instance_colors", "instance_transforms", "key", "pipeline_state", "vertices")

    def __init__(self, key: BatchKey, material: MaterialParameters, get_vertex_data: Callable[..., VertexData]) -> None:
        """`get_vertex_data` is `build_vertex_data` or a memoised wrapper of it."""
        geometry, primitives, appearance, instances, sprite_quad, inherited_state = self.key = key
        mode = PolygonMode.FILL if sprite_quad else inherited_state.polygon_mode or appearance.polygon_mode
        attribute_names = None if material.shaders else frozenset(material.attribute_names)
        self.vertices = vertices = get_vertex_data(geometry, primitives, attribute_names, mode != PolygonMode.FILL)
        self.instance_transforms, self.instance_colors = None, None
        translucent = material.uses_vertex_alpha and _is_translucent(primitives, vertices.arrays.get("color"))
        if instances is not None:
            instances = take_snapshot(instances)
            instances.validate()
            self.instance_transforms, self.instance_colors = instances.transforms, instances.colors
            translucent |= _is_translucent(instances, self.instance_colors)
        vertices_per_primitive = _VERTICES_PER_PRIMITIVE[mode] if vertices.is_wireframe else vertices.indices.shape[1]
        self.pipeline_state = get_pipeline_state(material, vertices, vertices_per_primitive, translucent)

    def with_current_transforms(self) -> "DrawBatch | None":
        """Return a copy with the current instance transforms, or None if the instance colours changed too."""
        instances, batch = self.key.instances, DrawBatch.__new__(DrawBatch)
        if instances is None or (instances := take_snapshot(instances)).colors is not self.instance_colors:
            return None
        instances.validate()
        batch.key, batch.vertices, batch.pipeline_state = self.key, self.vertices, self.pipeline_state
        batch.instance_transforms, batch.instance_colors = instances.transforms, self.instance_colors
        return batch

    def build_aov_inputs(self) -> tuple[VertexData, ShaderFeatures]:
        """Return vertex data and features for AOVs, with normals and texcoords even if the appearance reads neither."""
        source, color_features = self.vertices, self.pipeline_state.features
        attribute_names = None if color_features.shaders else {*self.vertices.arrays, "normal", "texcoord0"}
        vertices = build_vertex_data(source.geometry, source.owner, attribute_names, color_features.is_wireframe)
        features = ShaderFeatures(
            vertices.attribute_layout,
            color_features.vertices_per_primitive,
            color_features.is_wireframe,
            color_features.shading,
            two_sided=color_features.two_sided,
            shaders=color_features.shaders,
            displaced=color_features.displaced,
        )
        return vertices, features
