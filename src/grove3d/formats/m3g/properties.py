"""The animatable properties of each M3G class, and the component counts that their keyframes may have."""

from functools import cache

from grove3d.animation.tracks import AnimationProperty
from grove3d.formats.m3g import schema

_PROPERTIES_BY_CLASS = {
    schema.Transformable: "TRANSLATION ORIENTATION SCALE",
    schema.Node: "ALPHA PICKABILITY VISIBILITY",
    schema.Background: "ALPHA COLOR CROP",
    schema.Camera: "FAR_DISTANCE FIELD_OF_VIEW NEAR_DISTANCE",
    schema.Fog: "COLOR DENSITY FAR_DISTANCE NEAR_DISTANCE",
    schema.Light: "COLOR INTENSITY SPOT_ANGLE SPOT_EXPONENT",
    schema.Material: "ALPHA AMBIENT_COLOR DIFFUSE_COLOR EMISSIVE_COLOR SHININESS SPECULAR_COLOR",
    schema.MorphingMesh: "MORPH_WEIGHTS",
    schema.Sprite3D: "CROP",
    schema.Texture2D: "COLOR",
    schema.VertexBuffer: "ALPHA COLOR",
}

COMPONENT_COUNTS: dict[str, tuple[int, ...]] = {
    name: (3,) if name.endswith("COLOR") else (1,) for name in AnimationProperty if name != "MORPH_WEIGHTS"
}
"""The valid component counts by property. MORPH_WEIGHTS is absent because it allows any count."""
COMPONENT_COUNTS.update(CROP=(2, 4), ORIENTATION=(4,), SCALE=(1, 3), TRANSLATION=(3,))


@cache
def _collect_class_properties(record_class: type) -> frozenset[str]:
    return frozenset(
        name for base, names in _PROPERTIES_BY_CLASS.items() if issubclass(record_class, base) for name in names.split()
    )


def get_animatable_properties(record: schema.Object3D) -> frozenset[str]:
    record_class: type = type(record)
    return _collect_class_properties(record_class)
