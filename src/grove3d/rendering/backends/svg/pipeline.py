"""The SVG pipeline: primitive assembly, hidden-surface and hidden-line removal, and painter's algorithm ordering."""

from collections.abc import Sequence

import numpy as np

from grove3d.core.attribute_types import NDArray
from grove3d.rendering.backends.svg import depth_sort, hidden_line, writer
from grove3d.rendering.backends.svg.face_shading import FaceShader
from grove3d.rendering.backends.svg.hidden_surface import remove_occluded
from grove3d.rendering.backends.svg.overlap_tests import build_screen_triangles, get_screen_vertices
from grove3d.rendering.backends.svg.primitive_assembly import (
    ShadedPrimitives,
    assemble_primitives,
    concatenate_primitives,
    project_to_screen,
)
from grove3d.rendering.backends.svg.settings import Sorting, VectorSettings, VectorStyle
from grove3d.rendering.backends.svg.writer import StrokeStyle, SvgElement
from grove3d.rendering.drawlist.batch import DrawBatch
from grove3d.rendering.render_passes import RenderPass
from grove3d.shading.modes import Compare

_LAST_PAINT_INDEX = np.iinfo(int).max


class SvgPipeline:
    """Converts one render pass to SVG elements."""

    def __init__(self, settings: VectorSettings, render_pass: RenderPass, stroke_color: Sequence[float]) -> None:
        self._settings, self._render_pass, self._stroke_color = settings, render_pass, stroke_color
        self._is_filled = settings.style == VectorStyle.FILLED
        self._is_shaded = self._is_filled or settings.shaded_lines
        self._primitives, self._sprites = assemble_primitives(
            render_pass, FaceShader(render_pass, settings.averaged_normals, self._is_shaded)
        )
        states = [
            self._get_batch(item_index).pipeline_state.raster_state
            for item_index in range(len(render_pass.snapshot.items))
        ]
        self._vertices_per_primitive = np.array([state.vertices_per_primitive for state in states], int)
        self._ignores_depth = np.array([state.depth_test == Compare.ALWAYS for state in states], bool)
        self._polygon_offsets = np.array([state.polygon_offset for state in states]).reshape(-1, 2)
        self._is_sprite = np.isin(np.arange(len(states)), list(self._sprites))

    def _get_batch(self, item_index: int) -> DrawBatch:
        snapshot = self._render_pass.snapshot
        batch: DrawBatch | None = snapshot.batches[snapshot.items["batch_index"][item_index]]
        assert batch is not None
        return batch

    def build_elements(self) -> list[SvgElement]:
        """Return the elements for all faces, lines and points, in back-to-front paint order."""
        faces = self._project_faces()
        triangles = build_screen_triangles(faces.vertices, self._render_pass.view.projection.is_perspective)
        colors = writer.pack_colors(faces.colors)
        is_opaque = colors & 255 == 255 if self._is_filled else ~self._is_sprite[faces.item_indices]
        ignores_depth = self._ignores_depth[faces.item_indices[triangles["face_index"]]]
        depth_tested, overlaid = triangles[~ignores_depth], triangles[ignores_depth]
        occluders = depth_tested[is_opaque[depth_tested["face_index"]]]
        if not self._is_filled:  # faces only hide lines then, and the sprites that are seen at all lie over those
            # faces are only occluders, and visible sprites are painted over the lines
            depth_tested = (
                remove_occluded(depth_tested, is_opaque[depth_tested["face_index"]]) if self._sprites else depth_tested
            )
            triangles = np.concatenate(
                [depth_sort.sort_by_centroid_depth(depth_tested[~is_opaque[depth_tested["face_index"]]]), overlaid]
            )
            depth_tested, overlaid = depth_tested[:0], triangles[~is_opaque[triangles["face_index"]]]
        elif self._settings.sorting == Sorting.DEPTH:
            depth_tested = depth_sort.sort_by_centroid_depth(depth_tested)
        else:
            visible = remove_occluded(depth_tested, is_opaque[depth_tested["face_index"]])
            depth_tested = depth_sort.sort_with_bsp(
                visible, self._render_pass.snapshot.items["row"][faces.item_indices]
            )

        translucent_indices = np.flatnonzero(~is_opaque[depth_tested["face_index"]])
        lines = self._build_stroke_elements(
            occluders, depth_tested[translucent_indices], translucent_indices, len(depth_tested)
        )
        triangles = np.concatenate([depth_tested, overlaid])
        break_indices = np.unique([line.paint_index for line in lines])
        face_data = (
            get_screen_vertices(triangles),
            colors[triangles["face_index"]],
            faces.item_indices[triangles["face_index"]],
        )
        polygons = writer.build_face_paths(*face_data, break_indices, self._sprites, self._settings.antialias)
        return sorted(lines + polygons, key=lambda element: element.paint_index)

    def _project_faces(self) -> ShadedPrimitives:
        """Return the filled triangles in screen space, ordered so that the later of two coplanar ones is on top."""
        triangles = self._primitives[3]
        has_no_occlusion = self._settings.style in (VectorStyle.WIREFRAME, VectorStyle.POINTS)
        is_filled = self._is_sprite if has_no_occlusion else self._vertices_per_primitive == 3
        faces = project_to_screen(triangles.select_rows(is_filled[triangles.item_indices]), self._render_pass)
        factors, units = self._polygon_offsets[faces.item_indices].T
        return faces.select_rows(np.lexsort((faces.item_indices, -units, -factors)))

    def _project_segments(self) -> ShadedPrimitives:
        """Return all lines and points as screen-space segments."""
        render_pass, (points, lines, triangles) = self._render_pass, self._primitives.values()
        triangles = triangles.select_rows(~self._is_sprite[triangles.item_indices])
        vertices_per_primitive = self._vertices_per_primitive[triangles.item_indices]
        if self._settings.style == VectorStyle.POINTS:
            points = concatenate_primitives(
                [hidden_line.extract_vertices(primitives) for primitives in (points, lines, triangles)], 1
            )
            lines = concatenate_primitives([], 2)
        else:
            outlined = triangles.select_rows(
                (vertices_per_primitive == 2) | ((vertices_per_primitive == 3) & (not self._is_filled))
            )
            points = concatenate_primitives(
                [points, hidden_line.extract_vertices(triangles.select_rows(vertices_per_primitive == 1))], 1
            )
            is_perspective = render_pass.view.projection.is_perspective
            edges = hidden_line.extract_edges(outlined, self._settings.edge_angle, is_perspective)
            lines = concatenate_primitives([lines, edges], 2)
        points = project_to_screen(points, render_pass)
        order = points.vertices[:, 0, 2].argsort()
        point_segments = points.select_rows(order, points.vertices[order].repeat(2, axis=1))
        return concatenate_primitives([project_to_screen(lines, render_pass), point_segments], 2)

    def _build_stroke_elements(
        self, occluders: NDArray, translucent_triangles: NDArray, translucent_indices: NDArray, default_paint_index: int
    ) -> list[SvgElement]:
        """Return the lines and points that `occluders` leave visible, with their paint indices among the faces."""
        segments = self._project_segments()
        if not len(segments.item_indices):
            return []
        ignores_depth = self._ignores_depth[segments.item_indices]
        visible, paint_indices = hidden_line.split_at_translucent_faces(
            hidden_line.remove_hidden_lines(segments.select_rows(~ignores_depth), occluders),
            translucent_triangles,
            translucent_indices,
            default_paint_index,
        )
        visible = concatenate_primitives([visible, segments.select_rows(ignores_depth)], 2)
        paint_indices = np.append(paint_indices, np.full(ignores_depth.sum(), _LAST_PAINT_INDEX))
        if not self._is_shaded:
            visible.colors[:] = np.clip(self._stroke_color, 0, 1)
        order = np.lexsort((visible.item_indices, paint_indices))
        item_indices = np.unique(visible.item_indices).tolist()
        stroke_styles = {item_index: self._build_stroke_style(item_index) for item_index in item_indices}
        visible = visible.select_rows(order)
        return writer.build_stroke_paths(
            visible.vertices,
            writer.pack_colors(visible.colors),
            visible.item_indices,
            paint_indices[order],
            stroke_styles,
        )

    def _build_stroke_style(self, item_index: int) -> StrokeStyle:
        settings = self._settings
        appearance = self._get_batch(item_index).key.appearance
        is_point = self._vertices_per_primitive[item_index] == 1
        if not self._is_filled:
            return StrokeStyle(
                settings.point_size if is_point or settings.style == VectorStyle.POINTS else settings.line_width
            )
        if is_point:
            return StrokeStyle(appearance.point_size, "round" if appearance.round_points else "square")
        return StrokeStyle(appearance.line_width, "round", appearance.line_pattern, appearance.line_pattern_scale)
