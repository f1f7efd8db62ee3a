"""Bulk copying of node attributes into SceneRow records."""

from itertools import chain
from typing import Any

import numpy as np

from grove3d.core.attribute_types import NDArray
from grove3d.core.attributes import Attribute
from grove3d.core.change_tracking import INHERITED, TRS
from grove3d.scene.node import Node

_TRS_COLUMNS = (Node.translation, slice(0, 3)), (Node.orientation, slice(3, 7)), (Node.scale, slice(7, 10))
_INHERITED_FIELDS: dict[str, Attribute[Any]] = {
    "visible": Node.visible,
    "pickable": Node.pickable,
    "collidable": Node.collidable,
    "scope": Node.scope,
    "alpha": Node.alpha_factor,
}


def _gather_values(attribute: Attribute[Any], nodes: list[Node]) -> list[Any]:
    name, default = attribute.name, attribute.default
    return [node.__dict__.get(name, default) for node in nodes]


def copy_node_state(
    table: NDArray, rows: slice | NDArray | list[int], nodes: list[Node], change_mask: int = TRS | INHERITED
) -> None:
    """Copy the attributes of `nodes` whose change flags are in `change_mask` into `table[rows]`."""
    for attribute, columns in _TRS_COLUMNS:
        if attribute.change & change_mask:
            values = np.fromiter(
                chain.from_iterable(_gather_values(attribute, nodes)), float, len(nodes) * attribute.size
            )
            table["trs"][rows, columns] = values.reshape(-1, attribute.size)
    if change_mask & INHERITED:
        for field, inherited in _INHERITED_FIELDS.items():
            table[field][rows] = _gather_values(inherited, nodes)
        table["matrix"][rows] = np.frombuffer(b"".join(_gather_values(Node.matrix, nodes))).reshape(-1, 16)
