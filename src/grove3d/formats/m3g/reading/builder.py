"""Memoised construction of scene objects from M3G records, and conversion of the fields that all objects share."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar

from grove3d.core.errors import InvalidValueError
from grove3d.formats.m3g import schema, user_parameters
from grove3d.formats.m3g.fields import M3GRecord
from grove3d.formats.m3g.reading.files import M3GFileSet
from grove3d.spatial import transforms

T = TypeVar("T")


class M3GSceneBuilder:
    """The state of one load: the input files, the nodes built so far, and a cache that preserves object sharing."""

    def __init__(self, file_set: M3GFileSet) -> None:
        self.file_set = file_set
        self.consume_budget = file_set.input_file.add_usage
        self.nodes: dict[M3GRecord, Any] = {}
        self.default_clips: dict[str, None] = {}
        self._cache: dict[Hashable, Any] = {}

    def build_cached(self, build: Callable[..., T], record: M3GRecord, *arguments: Hashable) -> T:
        """Return `build(self, record, *arguments)`, memoised. Errors name the record's file and location."""
        key = build, record, *arguments
        if key not in self._cache:
            with self.file_set.files_by_record[record].locate_errors(record.location):
                self._cache[key] = build(self, record, *arguments)
        result: T = self._cache[key]
        return result

    def build_optional(self, build: Callable[..., T], record: M3GRecord | None, *arguments: Hashable) -> T | None:
        """Like `build_cached`, but return None if `record` is None."""
        return None if record is None else self.build_cached(build, record, *arguments)

    def warn(self, record: M3GRecord, message: str) -> None:
        self.file_set.files_by_record[record].warn(f"{record.location}: {message}")

    def get_identity_attributes(
        self, record: schema.Object3D, **merged_records: schema.Object3D | None
    ) -> dict[str, Any]:
        """Return the non-empty `name`, `user_id` and `user_object` of `record`, and the ids of `merged_records`."""
        for merged_record in merged_records.values():
            if merged_record is not None and merged_record.parameters:
                self.warn(merged_record, "its user parameters are ignored")
        parameters = {key: bytes(data) for key, data in record.parameters}
        if len(parameters) < len(record.parameters):
            raise InvalidValueError("two user parameters have the same id")
        return drop_empty_values(
            name=user_parameters.get_parameter(record, user_parameters.NAME) or self.file_set.names.get(record),
            user_id=record.user_id,
            merged_ids={
                role: merged_record.user_id
                for role, merged_record in merged_records.items()
                if merged_record is not None and merged_record.user_id
            },
            user_object={key: data for key, data in parameters.items() if key not in user_parameters.RESERVED_IDS},
        )


def drop_empty_values(**attributes: Any) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if value}


def get_non_default_values(record: M3GRecord, names: str) -> dict[str, Any]:
    """Like `M3GRecord.get_values`, but omit default values. Only for attributes whose defaults equal M3G's."""
    return {name: value for name, value in record.get_values(names).items() if value != record.fields[name].default}


def get_trs_attributes(record: schema.Transformable) -> dict[str, Any]:
    if record.trs is None:
        return {}
    translation, scale, angle, axis = record.trs
    return {"translation": translation, "scale": scale, "orientation": transforms.quaternion(angle, axis)}


def get_unset_attributes(record: schema.Object3D, allowed: Iterable[str]) -> dict[str, None]:
    """Return `{name: None}` for the `allowed` attributes that were None in the scene that Grove3D saved."""
    unset_names = (user_parameters.get_parameter(record, user_parameters.UNSET_ATTRIBUTES) or "").split()
    return {name: None for name in allowed if name in unset_names}
