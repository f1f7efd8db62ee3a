"""Collects the scene features that the baked (standard glTF) part of a file cannot represent."""

from collections.abc import Collection

from grove3d.core.objects import SceneObject
from grove3d.formats.common.export_warnings import ExportWarnings

_NON_VISUAL_ATTRIBUTES = (
    *("user_id", "merged_ids", "user_object", "capabilities", "cleared_capabilities", "compiled", "pickable"),
    *("collidable", "collision_bounds", "z_target", "z_reference", "y_target", "y_reference", "scope"),
    "allow_alternate",
)
"""Attributes that do not affect what other programs display."""


class GltfExportWarnings(ExportWarnings):
    def __init__(self, lossless: bool) -> None:
        super().__init__()
        self._ignored_attributes = {
            "tracks",
            "rest_pose",
            "gltf_metadata",
            *(_NON_VISUAL_ATTRIBUTES if lossless else ()),
        }

    def check_attributes(self, owner: SceneObject, exported: Collection[str]) -> None:
        self.add_attributes(owner, {*self._ignored_attributes, *exported})
