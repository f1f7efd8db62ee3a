"""The allow-list of classes that GROVE3D_scene may instantiate. Class and attribute names are part of the format."""

from grove3d.animation import controllers, keyframes, tracks
from grove3d.animation.property_binding import build_property_layout
from grove3d.appearance import (
    appearance,
    compositing,
    fog,
    hdr_image,
    image,
    material,
    physical,
    shader,
    texture,
    texture_unit,
)
from grove3d.behavior import alpha, behavior, interpolators
from grove3d.core.animatable import Animatable
from grove3d.core.errors import InvalidValueError
from grove3d.core.objects import SceneObject
from grove3d.geometry import deformation, fonts, geometry, instances, text
from grove3d.scene import (
    background,
    billboard,
    camera,
    deformable_mesh,
    influences,
    lights,
    node,
    ordered_group,
    shape,
    shared_group,
    sprite,
    switch,
    text2d,
    world,
)
from grove3d.spatial import bounds

_ALLOWED_CLASSES: tuple[type[SceneObject], ...] = (
    *(SceneObject, Animatable),
    *(controllers.AnimationController, controllers.AnimationClip, keyframes.KeyframeSequence, tracks.AnimationTrack),
    *(appearance.Appearance, shader.ShaderAppearance, compositing.Stencil, fog.FogSettings),
    *(material.Material, physical.PhysicalMaterial),
    *(image.Image2D, hdr_image.HdrImage, texture.Texture2D, texture.Texture3D, texture.TextureCubeMap),
    *(texture_unit.TextureUnit, texture_unit.TexCoordGeneration, texture_unit.Combiner),
    *(geometry.Geometry, instances.Instances, deformation.MorphTarget, deformation.Skin),
    *(node.Node, node.Group, world.World, background.Background, camera.Camera),
    *(ordered_group.OrderedGroup, ordered_group.DecalGroup, shared_group.SharedGroup, shared_group.Link),
    *(switch.Switch, switch.DistanceLOD, switch.ViewSpecificGroup, billboard.Billboard, billboard.OrientedShape3D),
    *(shape.Shape3D, shape.Submesh, deformable_mesh.MorphingMesh, deformable_mesh.SkinnedMesh),
    *(sprite.Sprite3D, sprite.Raster),
    *(lights.AmbientLight, lights.DirectionalLight, lights.PointLight, lights.SpotLight),
    *(lights.EnvironmentLight, influences.Fog, influences.ModelClip, influences.AlternateAppearance),
    *(fonts.Font, text.Text3D, text2d.Text2D),
    *(alpha.Alpha, behavior.Behavior, interpolators.ColorInterpolator, interpolators.TransparencyInterpolator),
    *(interpolators.PositionInterpolator, interpolators.RotationInterpolator, interpolators.ScaleInterpolator),
    *(interpolators.PathInterpolator, interpolators.SplinePathInterpolator, interpolators.SwitchValueInterpolator),
)
OBJECT_CLASSES = {cls.__name__: cls for cls in _ALLOWED_CLASSES}
BOUNDS_CLASSES = {cls.__name__: cls for cls in (bounds.BoundingSphere, bounds.BoundingBox, bounds.BoundingPolytope)}


def validate_object(scene_object: SceneObject) -> None:
    """Raise InvalidValueError if `scene_object` is invalid. Saving runs the same checks as loading."""
    scene_object.validate()
    if isinstance(scene_object, shape.Shape3D) and scene_object.geometry is not None:
        for submesh in scene_object.submeshes:
            submesh.get_indices(scene_object.geometry)
    if isinstance(scene_object, Animatable):
        for track in scene_object.tracks:
            track.resolve_binding(scene_object)
        for name in scene_object.rest_pose:
            try:
                build_property_layout(scene_object, name)
            except ValueError as error:
                raise InvalidValueError(f"invalid rest pose entry {name!r}: {error}") from None
