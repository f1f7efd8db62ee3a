"""The shared state of one M3G export: options, warnings, memoisation and record deduplication."""

import copy
from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeVar

from grove3d.animation.controllers import AnimationClip
from grove3d.core.attributes import to_int32
from grove3d.core.objects import SceneObject
from grove3d.formats.baking.animation import AnimationBaker
from grove3d.formats.baking.external_joints import include_external_joints
from grove3d.formats.common.export_warnings import ExportWarnings
from grove3d.formats.m3g import schema, user_parameters
from grove3d.formats.m3g.fields import M3GRecord
from grove3d.scene.influences import Fog
from grove3d.scene.node import Node

T = TypeVar("T")
R = TypeVar("R", bound=M3GRecord)
J = TypeVar("J", bound=schema.Object3D)

_COMMON_ATTRIBUTES = "user_id merged_ids user_object tracks rest_pose "


class M3GExportContext:
    def __init__(self, root: Node, export_warnings: ExportWarnings, texture_size: int) -> None:
        self.baker = AnimationBaker(include_external_joints(root))
        self.export_warnings = export_warnings
        self.report_unsupported = export_warnings.add
        self.texture_size = texture_size
        self.fog: Fog | None = None
        """The scene-wide fog, which M3G stores in every appearance."""
        self.has_point_lights = False
        self.has_linear_lighting = False
        """Whether all lit materials are physical, so that the colours of lights are linear."""
        self.clip_durations: dict[AnimationClip, float] = {}
        self.active_clips: set[AnimationClip] = set()
        self._cache: dict[Hashable, Any] = {}

    def build_cached(self, build: Callable[..., T], *arguments: Hashable) -> T:
        """Return `build(self, *arguments)`, memoised."""
        key = build, *arguments
        if key not in self._cache:
            self._cache[key] = build(self, *arguments)
        result: T = self._cache[key]
        return result

    def deduplicate(self, record: R) -> R:
        """Return the first record with the same encoding as `record`, which must not refer to other records."""
        canonical: R = self._cache.setdefault((record.type_id, record.encode({})), record)
        return canonical

    def deduplicate_with_merged_id(self, record: J, owner: SceneObject, role: str) -> J:
        """Like `deduplicate`, after giving a copy of `record` the user id `owner.merged_ids[role]`, if there is one."""
        if user_id := owner.merged_ids.get(role):
            record = copy.copy(record)
            record.user_id = user_id
        return self.deduplicate(record)

    def report_unsupported_attributes(self, owner: SceneObject, supported_names: str) -> None:
        """Warn about each non-default attribute of `owner` that is not in the space-separated `supported_names`."""
        self.export_warnings.add_attributes(owner, (_COMMON_ATTRIBUTES + supported_names).split())

    def assign_identity(self, record: J, *owners: SceneObject) -> J:
        """Give `record` the first name, user id and user object among `owners`, and return it."""
        record.user_id = next((owner.user_id for owner in owners if owner.user_id), 0)
        user_object: Any = next((owner.user_object for owner in owners if owner.user_object is not None), {})
        if _is_user_parameter_map(user_object):
            record.parameters = [
                *record.parameters,
                *((to_int32(key), memoryview(user_object[key])) for key in user_object),
            ]
        else:
            self.report_unsupported("user objects other than maps from 32-bit integers to bytes")
        if name := next((owner.name for owner in owners if owner.name), ""):
            user_parameters.add_parameter(record, user_parameters.NAME, name)
        return record


def _is_user_parameter_map(user_object: Any) -> bool:
    return (
        isinstance(user_object, Mapping)
        and all(
            isinstance(key, int) and -(2**31) <= key < 2**32 and key not in user_parameters.RESERVED_IDS
            for key in user_object
        )
        and all(isinstance(data, bytes | bytearray) for data in user_object.values())
        and len(set(map(to_int32, user_object))) == len(user_object)
    )


def get_attribute_values(owner: SceneObject, names: str) -> dict[str, Any]:
    """Return the attributes of `owner` with the space-separated `names`, as keyword arguments for a record."""
    return {name: getattr(owner, name) for name in names.split()}
