"""Record layouts of lights and light sets, which every back end reads."""

from typing import Annotated

from grove3d.jit import Ptr, Record, f32, i32


class LightSet(Record):
    """The lights and clip planes that affect a group of draw items."""

    ambient: Annotated[Ptr[f32], 3]
    first_light: Annotated[Ptr[i32], 3]
    light_count: Annotated[Ptr[i32], 3]
    """With `first_light`, one range per LightKind in `SceneLighting.light_indices`."""
    first_plane: i32
    plane_count: i32


class LightRecord(Record):
    """One light in view space: the fields of LightValues, packed as a 4x4 float32 matrix."""

    position: Annotated[Ptr[f32], 3]
    cutoff: f32
    direction: Annotated[Ptr[f32], 3]
    exponent: f32
    color: Annotated[Ptr[f32], 3]
    inverse_range: f32
    attenuation: Annotated[Ptr[f32], 3]
    cone_slope: f32
