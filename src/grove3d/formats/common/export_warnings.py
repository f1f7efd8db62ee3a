"""Collects the scene features that an export cannot represent, and reports them in one warning."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from grove3d.core.errors import issue_warning
from grove3d.core.objects import SceneObject

_METADATA_ATTRIBUTES = ("name", "gltf_metadata", "copyright", "other_scenes", "variants", "variant_names")
"""Attributes that `add_attributes` skips. `save` reports lost metadata once for the whole scene."""


def is_same_value(value: Any, default: Any) -> bool:
    if isinstance(value, np.ndarray) or isinstance(default, np.ndarray):
        return np.array_equal(value, default)
    return bool(value == default)


class ExportWarnings:
    """Insertion-ordered sets of the features lost in one export."""

    def __init__(self) -> None:
        self.unsupported: dict[str, None] = {}
        self.extension_only: dict[str, None] = {}
        """Features stored only in an extension that other programs do not read."""

    def add(self, feature: str) -> None:
        """Record `feature`, a noun phrase such as "fog", as unsupported."""
        self.unsupported[feature] = None

    def add_if(self, conditions: Mapping[str, object]) -> None:
        """Record each key of `conditions` whose value is truthy."""
        self.unsupported.update((feature, None) for feature, condition in conditions.items() if condition)

    def add_attributes(self, owner: SceneObject, exported: Collection[str]) -> None:
        """Record each attribute of `owner` that differs from its default and is not in `exported`."""
        values = owner.__dict__
        for name, attribute in owner._attributes.items():
            if (
                name in values
                and name not in _METADATA_ATTRIBUTES
                and name not in exported
                and not is_same_value(values[name], attribute.default)
            ):
                self.add(f"{type(owner).__name__}.{name}")

    def report(self, subject: str) -> None:
        """Issue one Grove3DWarning prefixed with `subject`, if any feature is recorded."""
        clauses = [f"cannot carry {', '.join(self.unsupported)}"] * bool(self.unsupported)
        if extension_only := [feature for feature in self.extension_only if feature not in self.unsupported]:
            clauses.append(f"keeps for Grove3D, but cannot carry to other programs, {', '.join(extension_only)}")
        if clauses:
            issue_warning(f"{subject} {'; it '.join(clauses)}")
