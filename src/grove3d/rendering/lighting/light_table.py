"""Packs light nodes into flat records, transforms them to view space, and groups them into light sets."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from grove3d.core.attribute_types import NDArray
from grove3d.core.errors import InvalidValueError
from grove3d.jit import Ptr, f32, f64, get_address, kernel
from grove3d.jit.simd import floats, load, store
from grove3d.rendering.lighting.records import LightRecord, LightSet
from grove3d.scene.lights import (
    AmbientLight,
    DirectionalLight,
    EnvironmentLight,
    Light,
    PointLight,
    ShadowingLight,
    SpotLight,
    StudioEnvironment,
)
from grove3d.shading.features import MAX_SPOT_MAP_ANGLE, LightFeatures
from grove3d.shading.shader_inputs import LightKind
from grove3d.spatial.vec3 import length, load_vec3, transform_point, transform_vector

_AMBIENT, _ENVIRONMENT = -1, -2
_HARD_CONE_SLOPE = 1e30


def _get_light_kind(light: Light) -> int:
    if isinstance(light, PointLight):
        return LightKind.SPOT if isinstance(light, SpotLight) else LightKind.POINT
    if isinstance(light, DirectionalLight):
        return LightKind.DIRECTIONAL
    if isinstance(light, EnvironmentLight):
        return _ENVIRONMENT
    if isinstance(light, AmbientLight):
        return _AMBIENT
    raise InvalidValueError(
        f"cannot render a light of type {type(light).__name__}: it must be an AmbientLight, DirectionalLight, "
        "PointLight, SpotLight or EnvironmentLight, or a subclass of one"
    )


def compute_light_flags(lights: Sequence[Light]) -> LightFeatures:
    """Return the shader features that `lights` require."""
    has_falloff = has_shadows = has_ibl = has_environment_map = has_classic_environment = False
    has_cube_shadows = has_soft_shadows = False
    for light in lights:
        if isinstance(light, PointLight):
            has_falloff |= light.range is not None or (isinstance(light, SpotLight) and light.inner_angle is not None)
        if isinstance(light, EnvironmentLight):
            has_ibl, has_environment_map = True, has_environment_map or light.has_map
            has_classic_environment |= bool(light.intensity) and not isinstance(light, StudioEnvironment)
            if not (light.shadows and light.has_map and _has_sun(light)):
                continue
        if isinstance(light, ShadowingLight) and light.shadows:
            has_shadows, has_soft_shadows = True, has_soft_shadows or light.shadow_radius > 0
            is_narrow_spot = isinstance(light, SpotLight) and light.angle <= MAX_SPOT_MAP_ANGLE
            has_cube_shadows |= isinstance(light, PointLight) and not is_narrow_spot
    return LightFeatures(
        has_falloff,
        has_shadows,
        has_ibl,
        has_environment_map,
        has_classic_environment,
        has_cube_shadows,
        has_soft_shadows,
    )


def _has_sun(light: EnvironmentLight) -> bool:
    from grove3d.rendering.lighting.environment_maps import get_environment_map

    environment_map = get_environment_map(light)
    return environment_map is not None and environment_map.sun is not None


def _pack_light(light: Light) -> list[Sequence[float]]:
    """Return the four rows of a LightRecord in the light's local space."""
    light.validate()
    position = light.position if isinstance(light, PointLight) else (0, 0, 0)
    attenuation = light.attenuation if isinstance(light, PointLight) else (1, 0, 0)
    inverse_range = 1 / light.range if isinstance(light, PointLight) and light.range else 0
    to_light = -light.direction if isinstance(light, DirectionalLight | SpotLight) else (0, 0, 1)
    strength = light.intensity * (1 if light.exposure is None else light.exposure)
    cutoff, exponent, cone_slope = -1.0, 0.0, _HARD_CONE_SLOPE
    if isinstance(light, SpotLight):
        cutoff, exponent = math.cos(math.radians(light.angle)), light.exponent
        if light.inner_angle is not None:
            cone_slope = 1 / max(math.cos(math.radians(light.inner_angle)) - cutoff, 1 / _HARD_CONE_SLOPE)
    return [
        (*position, cutoff),
        (*to_light, exponent),
        (*[component * strength for component in light.color[:3]], inverse_range),
        (*attenuation, cone_slope),
    ]


@kernel
def _transform_lights(
    values: Ptr[f64], world_transforms: Ptr[f64], light_count: int, view_from_world: Ptr[f64], records: Ptr[f32]
) -> None:
    """Convert local-space `values` to view-space float32 `records`, with unit directions."""
    for offset in range(0, 16 * light_count, 16):
        matrix, local_record, record = world_transforms + offset, values + offset, records + offset
        store(record, 0, floats(load(local_record, 0)))
        position = transform_point(view_from_world, transform_point(matrix, load_vec3(local_record)))
        direction = transform_vector(view_from_world, transform_vector(matrix, load_vec3(local_record + 4)))
        for axis in range(3):
            record[axis], record[4 + axis] = position[axis], direction[axis] / (length(direction) + 1e-150)


class LightTable(NamedTuple):
    """Lights in local space. `values` is (N, 4, 4) float64, with the layout of LightRecord."""

    kinds: NDArray
    values: NDArray

    @classmethod
    def from_lights(cls, lights: Sequence[Light]) -> "LightTable":
        values = np.array([_pack_light(light) for light in lights], float).reshape(-1, 4, 4)
        return cls(np.array([_get_light_kind(light) for light in lights], int), values)

    def transform_to_view(self, world_transforms: NDArray, view_from_world: NDArray) -> NDArray:
        """Return view-space LightRecords, from the (N, 4, 4) `world_transforms` of the lights."""
        records = np.empty(len(world_transforms), LightRecord.dtype)
        view_from_world = np.ascontiguousarray(view_from_world)
        _transform_lights(self.values, world_transforms, len(records), view_from_world, get_address(records))
        return records

    def build_light_sets(self, influence_mask: NDArray, plane_ranges: NDArray) -> tuple[NDArray, NDArray]:
        """Return the LightSet records, and the light index array that their ranges refer to.

        `influence_mask` is indexed [light set, light]. `plane_ranges` has each set's first clip plane and plane count.
        """
        light_sets = np.zeros(len(influence_mask), LightSet.dtype)
        light_sets["ambient"] = (influence_mask & (self.kinds == _AMBIENT)) @ self.values[:, 2, :3]
        light_sets["first_plane"], light_sets["plane_count"] = plane_ranges.T
        mask_by_kind = influence_mask[:, None] & (self.kinds == np.arange(len(LightKind))[:, None])
        counts = mask_by_kind.sum(axis=2)
        light_sets["light_count"], light_sets["first_light"] = counts, counts.cumsum().reshape(counts.shape) - counts
        return light_sets, mask_by_kind.nonzero()[2].astype(np.int32)
