"""Shadow frustum fitting: a light's one map, its cascades, or the faces of its cube map.

A fit depends only on the current scene and camera, never on an earlier frame. It is quantised, so that nearby cameras
get the same maps, and a map that moves does so by whole texels, which prevents shimmering.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from grove3d.core.attribute_types import NDArray
from grove3d.rendering.lighting.shadow_bounds import (
    MIN_LIGHT_DISTANCE,
    LightFrame,
    Rectangle,
    ShadowBounds,
    ShadowRegions,
)
from grove3d.rendering.render_passes import CameraView
from grove3d.scene.lights import DirectionalLight, PointLight, SpotLight
from grove3d.shading.features import MAX_SPOT_MAP_ANGLE
from grove3d.shading.shadows import CUBE_FACE_OVERLAP, MAX_SOFT_RADIUS, PCF_WIDTH, SOFT_PCF_WIDTH
from grove3d.spatial import transforms
from grove3d.spatial.projection import CameraProjection

_MAX_ANGULAR_RADIUS = 0.25
"""The upper bound on the `shadow_radius` of a point or spot light."""
_BLOCKS_PER_MAP = 16
"""A map that covers part of the shadows moves in steps of 1 / _BLOCKS_PER_MAP of `shadow_map_size`."""
_MAX_SIDE = 8192
"""The largest texture side that every device supports."""
_MAX_PARTIAL_RESOLUTION = 5000
"""Keeps a map of part of the shadows within _MAX_SIDE, with its rounding to blocks and at any field of view."""
_CASCADE_RATIO = 3
"""Cascade `level` ends at a distance of _CASCADE_RATIO ** level from the camera."""
_CASCADE_FADE_START = 2 / 3
"""The fraction of its end distance at which a cascade starts to blend into the next."""
_CASCADE_SPREAD = math.sqrt(2)
"""`shadow_map_size` texels of a cascade span this multiple of its end distance. A very wide view needs up to 2."""
_MAX_CASCADES = 10
_MAX_COMPACT_RATIO = 5
"""One map suffices if its texels are at most this many times as large as the nearest visible shadow needs."""
_UNBOUNDED = Rectangle(-math.inf, -math.inf, math.inf, math.inf)
_CUBE_FACE_ROTATIONS = [
    np.roll(np.diag([sign, 1.0, sign]), shift, axis=0) for shift in range(3) for sign in (1.0, -1.0)
]


class ShadowView(NamedTuple):
    """The view of one shadow map. See ShadowMapParameters for the other fields."""

    view: CameraView
    radius: float
    is_cube_face: bool = False
    fade: Sequence[float] = (0, 1, 0, 0)


class _Window(NamedTuple):
    """One axis of a map, without the filter's margins: `texel_count` texels of `texel_size` from `start`."""

    start: float
    texel_size: float
    texel_count: int


class _Measurement(NamedTuple):
    """The shadows in one LightFrame, if any is visible."""

    frame: LightFrame
    total: Rectangle
    visible: Rectangle
    regions: ShadowRegions


class ShadowFitter:
    """Fits the maps of one light to a pass."""

    def __init__(self, light: DirectionalLight | PointLight, bounds: ShadowBounds, camera_view: CameraView) -> None:
        self._light, self._bounds, self._camera_view = light, bounds, camera_view
        self._radius = min(light.shadow_radius, _MAX_ANGULAR_RADIUS if isinstance(light, PointLight) else math.inf)
        self._margin = SOFT_PCF_WIDTH if self._radius else PCF_WIDTH
        self._min_texel_size = self._radius / MAX_SOFT_RADIUS
        self._resolution = min(light.shadow_map_size - 2 * PCF_WIDTH, _MAX_SIDE - 2 * self._margin)
        self._block_size = max(light.shadow_map_size // _BLOCKS_PER_MAP, 1)
        self._partial_resolution = min(self._resolution, _MAX_PARTIAL_RESOLUTION)

    def fit_views(self, light_transform: NDArray) -> list[ShadowView]:
        """Return the views that cover every caster able to shadow what the camera sees."""
        light, position, max_tangent = self._light, np.zeros(3), math.inf
        if isinstance(light, PointLight):
            position = transforms.transform_points(light_transform, light.position)
            if not isinstance(light, SpotLight) or light.angle > MAX_SPOT_MAP_ANGLE:
                return self._fit_cube_faces(position)
            max_tangent = math.tan(math.radians(light.angle))
        if not (direction := light_transform[:3, :3] @ light.direction).any():
            return []
        rotation = transforms.compose_trs(position, transforms.compute_look_rotation(direction, (0, 1, 0)), 1)[:3, :3]
        if (shadows := self._measure_shadows(self._build_frame(rotation, position), max_tangent)) is None:
            return []
        if isinstance(light, DirectionalLight) and self._camera_view.projection.is_perspective:
            return self._fit_cascades(shadows) if self._bounds.scene.max_depth > 0 else []
        return [self._fit_single_map(shadows)]

    def _build_frame(self, rotation: NDArray, position: NDArray) -> LightFrame:
        world_from_light, light = np.eye(4), self._light
        world_from_light[:3, :3], world_from_light[:3, 3] = rotation, position
        max_distance = (isinstance(light, PointLight) and light.range) or math.inf
        return LightFrame(
            world_from_light, np.linalg.inv(world_from_light), isinstance(light, PointLight), max_distance, self._radius
        )

    def _measure_shadows(self, frame: LightFrame, max_tangent: float = math.inf) -> _Measurement | None:
        limit = Rectangle(-max_tangent, -max_tangent, max_tangent, max_tangent)
        corners = transforms.transform_points(frame.light_from_world, self._bounds.frustum_corners)
        regions = self._bounds.measure_regions(frame, limit, [_project_points(corners, frame.is_perspective)])
        total, (visible,) = regions.total, regions.visible
        return _Measurement(frame, total, visible, regions) if total and visible else None

    def _fit_single_map(self, shadows: _Measurement) -> ShadowView:
        x, y = (
            self._fit_window(total, visible, self._select_texel_size(total, visible))
            for total, visible in zip(shadows.total.intervals, shadows.visible.intervals, strict=True)
        )
        return ShadowView(self._build_view(shadows, x, y), self._radius)

    def _fit_cube_faces(self, position: NDArray) -> list[ShadowView]:
        """Return the faces that contain a visible shadow. They share a texel size, so edges match across them."""
        frames = (self._build_frame(rotation, position) for rotation in _CUBE_FACE_ROTATIONS)
        faces = [face for frame in frames if (face := self._measure_shadows(frame, 1 / (1 - CUBE_FACE_OVERLAP)))]
        intervals = [list(zip(face.total.intervals, face.visible.intervals, strict=True)) for face in faces]
        texel_size = max((self._select_texel_size(*axis) for axes in intervals for axis in axes), default=0)
        return [
            ShadowView(
                self._build_view(face, *(self._fit_window(*axis, texel_size) for axis in axes)), self._radius, True
            )
            for face, axes in zip(faces, intervals, strict=True)
        ]

    def _select_texel_size(self, total: tuple[float, float], visible: tuple[float, float]) -> float:
        """Return the texel size that covers `total`, divided by the largest power of sqrt(2) that covers `visible`."""
        total_length, visible_length = total[1] - total[0], visible[1] - visible[0]
        if (step_count := math.floor(2 * (math.log2(total_length) - math.log2(visible_length)))) <= 0:
            return max(total_length / self._resolution, self._min_texel_size)
        return max(total_length * 2 ** (-step_count / 2) / self._partial_resolution, self._min_texel_size)

    def _fit_window(self, total: tuple[float, float], visible: tuple[float, float], texel_size: float) -> _Window:
        """Return the window on `total` if it fits in a map, otherwise on the part around `visible`."""
        if (texel_count := (total[1] - total[0]) / texel_size - 1e-6) <= self._resolution:
            return _Window(total[0], texel_size, math.ceil(texel_count))
        return self._snap_window(visible, texel_size, total[0])

    def _snap_window(self, interval: tuple[float, float], texel_size: float, origin: float) -> _Window:
        """Return the window of whole blocks, on a grid through `origin`, that covers `interval`."""
        block_length = self._block_size * texel_size
        first, last = ((end - origin) // block_length for end in interval)
        texel_count = min(int(last - first + 1) * self._block_size, _MAX_SIDE - 2 * self._margin)
        return _Window(origin + first * block_length, texel_size, texel_count)

    def _fit_cascades(self, shadows: _Measurement) -> list[ShadowView]:
        """Return cascades for concentric shells around the camera, or one map if that is about as sharp.

        The distances, texel sizes and texel grids are fixed in world space, so the shadow at a point depends only on
        its distance from the camera.
        """
        texel_angle = _CASCADE_SPREAD / self._partial_resolution
        near = max(shadows.regions.shadow_distance, self._min_texel_size / texel_angle / _CASCADE_RATIO)
        if shadows.total.extent <= _MAX_COMPACT_RATIO * _CASCADE_SPREAD * near:
            return [self._fit_single_map(shadows)]
        last_level = math.ceil(math.log(shadows.total.extent / _CASCADE_SPREAD, _CASCADE_RATIO))
        first_level = math.ceil(
            math.log(max(near, _CASCADE_RATIO ** (last_level - _MAX_CASCADES + 0.5)), _CASCADE_RATIO)
        )
        ends = [float(_CASCADE_RATIO) ** level for level in range(first_level, last_level + 1)]
        if shadows.visible.extent <= _CASCADE_SPREAD * ends[0]:
            return [self._fit_single_map(shadows)]

        view_slicer, splits = _ViewSlicer(self._camera_view, self._bounds, shadows.frame), ends[:-1]
        starts = [0, *(split * _CASCADE_FADE_START for split in splits)]
        clips = [view_slicer.project_shell(*shell) for shell in zip(starts, [*splits, math.inf], strict=True)]
        slopes = [1 / (split * (1 - _CASCADE_FADE_START)) for split in splits]
        ramps = [(0, 1), *((slope, 1 - slope * split) for slope, split in zip(slopes, splits, strict=True)), (0, 0)]
        cascades = []
        for index, region in enumerate(self._bounds.measure_regions(shadows.frame, _UNBOUNDED, clips).visible):
            if region:
                texel_size = max(ends[index] * texel_angle, self._min_texel_size)
                view = self._build_view(shadows, *(self._snap_window(axis, texel_size, 0) for axis in region.intervals))
                cascades.append(ShadowView(view, self._radius, fade=(*ramps[index], *ramps[index + 1])))
        return cascades

    def _build_view(self, shadows: _Measurement, *windows: _Window) -> CameraView:
        """Return the view of the x and y `windows`, with margins for the filter."""
        frame = shadows.frame
        width, height = (window.texel_count + 2 * self._margin for window in windows)
        x, y = (window.start + window.texel_count * window.texel_size / 2 for window in windows)
        scale_x, scale_y = 2 / (width * windows[0].texel_size), 2 / (height * windows[1].texel_size)
        world_from_light, light_from_world = frame.world_from_light, frame.light_from_world
        if frame.is_perspective:
            rows = (scale_x, 0, scale_x * x, 0), (0, scale_y, scale_y * y, 0)
        else:  # put the origin just in front of the casters, because distance 0 means no caster
            rows = (scale_x, 0, 0, 0), (0, scale_y, 0, 0)
            origin = (
                x,
                y,
                shadows.regions.caster_front + max(window.texel_size for window in windows) * self._resolution / 8,
            )
            world_from_light, light_from_world = world_from_light.copy(), light_from_world.copy()
            world_from_light[:3, 3], light_from_world[:3, 3] = world_from_light[:3, :3] @ origin, np.negative(origin)
        projection = CameraProjection.from_rows(*rows, frame.is_perspective, (width, height), None, None)
        return CameraView(self._camera_view.camera, projection, world_from_light, light_from_world)


class _ViewSlicer:
    """Bounds, for a directional light, the parts of a perspective view that lie within ranges of distance."""

    def __init__(self, view: CameraView, bounds: ShadowBounds, frame: LightFrame) -> None:
        eye, axis = view.world_from_view[:3, 3], view.view_from_world[2, :3]
        self._max_depth = bounds.scene.max_depth / math.hypot(*axis.tolist())
        self._eye = transforms.transform_points(frame.light_from_world, eye)
        self._edges = (bounds.frustum_corners[1::2] - eye) @ frame.world_from_light[:3, :3] / self._max_depth
        """The light-space offsets of the frustum's corners at a depth of 1 world unit."""
        self._max_edge_length = max(math.hypot(*edge) for edge in self._edges.tolist())

    def project_shell(self, start: float, end: float) -> Rectangle:
        depths = np.minimum([start / self._max_edge_length, end], self._max_depth)
        corners = self._eye + (depths[:, None, None] * self._edges).reshape(-1, 3)
        x, y, _ = self._eye.tolist()
        return _project_points(corners, False).intersect((x - end, y - end, x + end, y + end))


def _project_points(points: NDArray, is_perspective: bool) -> Rectangle:
    """Return a rectangle that contains the convex hull of the light-space `points`."""
    (low_x, low_y, back), (high_x, high_y, front) = points.min(axis=0).tolist(), points.max(axis=0).tolist()
    if not is_perspective:
        return Rectangle(low_x, low_y, high_x, high_y)
    if back >= 0:
        return Rectangle(math.inf, math.inf, -math.inf, -math.inf)
    near, far = max(-front, MIN_LIGHT_DISTANCE), -back
    lows, highs = (
        [min(low / near, low / far) for low in (low_x, low_y)],
        [max(high / near, high / far) for high in (high_x, high_y)],
    )
    return Rectangle(*lows, *highs)
