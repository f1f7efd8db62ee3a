"""A scene's influences (lights, fog, clip planes and alternate appearances) as tables for drawing.

Rows that are affected by the same lights and clip planes share a light set, which is what a draw item refers to.
"""

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from grove3d.appearance.appearance import Appearance
from grove3d.core.attribute_types import NDArray
from grove3d.rendering.lighting.light_assignment import (
    InfluenceQuery,
    compute_signature,
    group_equal_rows,
    is_selective,
)
from grove3d.rendering.lighting.light_table import LightTable, compute_light_flags
from grove3d.scene.influences import AlternateAppearance, Fog, Influence, ModelClip
from grove3d.scene.lights import EnvironmentLight, Light
from grove3d.scene.table.scene_table import SceneTable
from grove3d.shading.features import LightFeatures

N = TypeVar("N", bound=Influence)


class SceneLighting(NamedTuple):
    """A scene's lights and clip planes, each in the local space of its row. Extra lights follow the scene's."""

    lights: LightTable
    light_rows: NDArray
    planes: NDArray
    plane_rows: NDArray
    influence_mask: NDArray
    """Boolean [light set, light]: whether the light belongs to the set."""
    plane_ranges: NDArray
    light_sets: NDArray
    light_indices: NDArray
    """The light indices that the ranges in `light_sets` refer to."""
    nodes: tuple[Light, ...]
    flags: LightFeatures
    """Includes the flags of the extra lights, even before those are appended."""

    def with_extra_lights(self, lights: Sequence[Light], mask: NDArray | bool = True) -> "SceneLighting":
        """Return a copy with `lights` appended where `mask`, indexed [light set, light], is true."""
        combined = LightTable(
            *(np.concatenate(pair) for pair in zip(self.lights, LightTable.from_lights(lights), strict=True))
        )
        influence_mask = np.pad(self.influence_mask, ((0, 0), (0, len(lights))))
        influence_mask[:, len(self.nodes) :] = mask
        light_sets, light_indices = combined.build_light_sets(influence_mask, self.plane_ranges)
        return self._replace(
            lights=combined,
            influence_mask=influence_mask,
            light_sets=light_sets,
            light_indices=light_indices,
            nodes=(*self.nodes, *lights),
        )


class ActiveInfluences:
    """The enabled influence nodes of a scene, and the light sets that they form."""

    def __init__(self, extra_light_flags: LightFeatures) -> None:
        """`extra_light_flags` are the flags of the lights passed to the render call."""
        self._extra_light_flags = self.light_flags = extra_light_flags
        self._fogs: list[tuple[int, Fog]] = []
        self._alternates: list[tuple[int, AlternateAppearance]] = []
        self._clips: list[tuple[int, ModelClip]] = []
        self._lights: list[tuple[int, Light]] = []
        self._mapped_lights: list[Light] = []
        """The environment lights that have maps, whose flags at the last `load` were `_map_flags`."""
        self._map_flags = LightFeatures()
        self._selective_indices: list[int] = []
        """Indices of the lights that may affect only some rows."""
        self._signature: list[Any] = []
        self._light_set_indices: dict[tuple[int, bytes], int] = {}
        """Keyed by the clip index and one membership byte per selective light."""
        self._max_light_sets = math.inf
        self._lighting: SceneLighting | None = None
        self.fogs: list[Fog | None] = [None]
        self.alternates: list[Appearance | None] = [None]
        self.is_uniform = True
        """Whether every row gets the same influences, regardless of its transform."""
        self.has_bounds_nodes = False
        """Whether any influence has a `bounds_node`, which may be outside the scene and move without notification."""

    def load(self, table: SceneTable, world_states: NDArray, rows: Sequence[int]) -> None:
        """Load the influence nodes at `rows`. Call this after any is edited, added, removed, enabled or disabled."""
        enabled = [
            (row, table.get_node(row)) for row in sorted(rows, key=table.find_row_path) if world_states["visible"][row]
        ]

        def filter_by_type(node_type: type[N]) -> list[tuple[int, N]]:
            return [(row, node) for row, node in enabled if isinstance(node, node_type)]

        self._fogs, self._alternates = filter_by_type(Fog), filter_by_type(AlternateAppearance)
        self._clips, self._lights = filter_by_type(ModelClip), filter_by_type(Light)
        self._selective_indices = [
            light_index for light_index, (_, light) in enumerate(self._lights) if is_selective(light)
        ]
        self._mapped_lights = [light for _, light in filter_by_type(EnvironmentLight) if light.has_map]
        self._map_flags = compute_light_flags(self._mapped_lights)
        self.fogs = [None, *(node for _, node in self._fogs)]
        self.alternates = [None, *(node.appearance for _, node in self._alternates)]
        self.light_flags = LightFeatures(
            *map(operator.or_, compute_light_flags([light for _, light in self._lights]), self._extra_light_flags)
        )
        self.has_bounds_nodes = any(node.bounds_node for _, node in enabled)  # type: ignore[attr-defined]
        exclusive_groups = self._fogs, self._alternates, self._clips
        self.is_uniform = not (
            self._selective_indices
            or any(
                len(candidates) > 1 or is_selective(candidates[0][1]) for candidates in exclusive_groups if candidates
            )
        )
        self._lighting = None

    def has_stale_flags(self) -> bool:
        """Return whether an edit of a map's pixels, which no node reports, has added or removed a sun."""
        return bool(self._mapped_lights) and compute_light_flags(self._mapped_lights) != self._map_flags

    def refresh_signature(self, table: SceneTable, world_states: NDArray) -> bool:
        """Return whether the influences' regions changed since the last call. If so, all rows must be reassigned."""
        signature = [
            compute_signature(table, world_states, candidates, True)
            for candidates in (self._fogs, self._alternates, self._clips)
        ]
        selective_lights = [self._lights[light_index] for light_index in self._selective_indices]
        signature.append(compute_signature(table, world_states, selective_lights, False))
        if signature == self._signature and len(self._light_set_indices) <= self._max_light_sets:
            return False
        self._signature, self._light_set_indices, self._lighting, self._max_light_sets = signature, {}, None, math.inf
        return True

    def assign(self, query: InfluenceQuery) -> tuple[NDArray | int, ...]:
        """Return the fog, alternate, clip and light set indices of `query.rows`, each an array or one shared int."""
        fog_index = query.find_nearest(self._fogs)
        alternate_index = query.find_nearest(self._alternates)
        clip_index = query.find_nearest(self._clips)
        if self.is_uniform:
            return fog_index, alternate_index, clip_index, self._get_light_set_index(len(self._clips), b"")
        clip_indices = np.broadcast_to(clip_index, len(query.rows))
        light_masks = [query.compute_mask(*self._lights[light_index]) for light_index in self._selective_indices]
        group_indices, representatives = group_equal_rows(clip_indices, light_masks)
        group_masks = np.array([mask[representatives] for mask in light_masks], bool)
        memberships = map(np.ndarray.tobytes, group_masks.reshape(len(light_masks), len(representatives)).T)
        group_clip_indices = clip_indices[representatives].tolist()
        light_set_indices = np.array(list(map(self._get_light_set_index, group_clip_indices, memberships)))
        return fog_index, alternate_index, clip_index, light_set_indices[group_indices]

    def _get_light_set_index(self, clip_index: int, membership: bytes) -> int:
        if (clip_index, membership) not in self._light_set_indices:
            self._light_set_indices[clip_index, membership], self._lighting = len(self._light_set_indices), None
        return self._light_set_indices[clip_index, membership]

    @property
    def lighting(self) -> SceneLighting:
        if self._lighting is None:
            self._lighting = self._build_lighting()
            # Moving rows leave unused light sets behind. Past this limit, a full reassignment removes them.
            self._max_light_sets = min(self._max_light_sets, 2 * len(self._light_set_indices) + 64)
        return self._lighting

    def _build_lighting(self) -> SceneLighting:
        lights, clips = self._lights, self._clips
        light_sets = self._light_set_indices or [(0, bytes(len(self._selective_indices)))]
        influence_mask = np.ones((len(light_sets), len(lights)), bool)
        membership = np.frombuffer(b"".join([membership for _, membership in light_sets]), bool)
        influence_mask[:, self._selective_indices] = membership.reshape(
            len(influence_mask), len(self._selective_indices)
        )
        plane_counts = np.array([0, *(len(clip.planes) for _, clip in clips)])
        ranges_by_clip = np.column_stack([plane_counts.cumsum() - plane_counts, plane_counts])
        plane_ranges = ranges_by_clip[[clip_index for clip_index, _ in light_sets]]
        planes = np.array([plane for _, clip in clips for plane in clip.planes], float).reshape(-1, 4)
        plane_rows = np.repeat([row for row, _ in clips], plane_counts[1:]).astype(np.intp)
        nodes, light_rows = tuple([light for _, light in lights]), np.array([row for row, _ in lights], np.intp)
        light_table = LightTable.from_lights(nodes)
        tables = light_table.build_light_sets(influence_mask, plane_ranges)
        return SceneLighting(
            light_table, light_rows, planes, plane_rows, influence_mask, plane_ranges, *tables, nodes, self.light_flags
        )
