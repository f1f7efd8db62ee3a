"""The public API of the SVG back end: VectorRenderer and `render_svg`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from grove3d.appearance.image import encode_png
from grove3d.core.arguments import check_instance
from grove3d.core.capabilities import suspend_read_checks
from grove3d.core.errors import translate_memory_errors
from grove3d.core.scene_lock import hold_scene_lock
from grove3d.geometry.geometry import Geometry
from grove3d.rendering.backends.svg import writer
from grove3d.rendering.backends.svg.pipeline import SvgPipeline
from grove3d.rendering.backends.svg.settings import VectorSettings, VectorStyle
from grove3d.rendering.backends.svg.writer import Figure, GroupPath
from grove3d.rendering.preview.default_scene import framing_camera, get_default_lights, get_scene_camera
from grove3d.rendering.preview.preview_lighting import DEFAULT_BACKGROUND
from grove3d.rendering.render_passes import CameraView, RenderPass, build_scene_pass
from grove3d.rendering.renderer import Renderer
from grove3d.rendering.validation import TRANSPARENT, resolve_background, resolve_camera
from grove3d.scene.background import Background
from grove3d.scene.camera import Camera
from grove3d.scene.lights import Light
from grove3d.scene.node import Node
from grove3d.scene.shape import as_node
from grove3d.scene.table.scene_table import SceneTable
from grove3d.scene.world import World

_MAX_GROUP_DEPTH = 32
"""The maximum nesting depth of <g> elements. XML parsers reject a depth of a few hundred."""


class VectorRenderer(VectorSettings):
    """Renders scenes to SVG with one colour for each face.

    `width` and `height` are in pixels. VectorSettings describes the attributes.
    """

    def __init__(self, width: int = 800, height: int = 600, **attributes: Any) -> None:
        super().__init__(**{"size": (width, height)} | attributes)

    @suspend_read_checks()
    @translate_memory_errors("draw the figure")
    @hold_scene_lock
    def render(
        self, scene: Node, camera: Camera | None = None, *, background: Any = None, lights: Sequence[Light] = ()
    ) -> Figure:
        """Render `scene` to a Figure. The parameters are those of `Renderer.render`."""
        size = self.size
        camera = resolve_camera(scene, camera)
        resolved_background = resolve_background(scene, background)
        render_pass = build_scene_pass(scene, CameraView.from_camera(camera, size), lights)
        stroke_color = self.ink or _choose_stroke_color(resolved_background)
        elements = SvgPipeline(self, render_pass, stroke_color).build_elements()
        group_paths = _build_group_paths(scene, render_pass, {element.item_index for element in elements})
        return writer.build_document(
            size, _render_background(resolved_background, camera, size), elements, group_paths, self.antialias
        )


def _choose_stroke_color(background: Background | None) -> tuple[float, ...]:
    """Return white for a dark `background`, otherwise black."""
    *rgb, alpha = background.color if background else TRANSPARENT
    return (1, 1, 1, 1) if alpha * (1 - np.dot(rgb, (0.3, 0.6, 0.1))) > 0.5 else (0, 0, 0, 1)


def _render_background(background: Background | None, camera: Camera, size: tuple[int, int]) -> Sequence[float] | bytes:
    """Return an RGBA colour, or a PNG if `background` has an image, a cube map, a panorama or geometry."""
    if background and (background.image or background.cube_map or background.panorama or background.geometry):
        return encode_png(Renderer(*size).render(World(), camera, outputs=("color",), background=background).color)
    return background.color if background else TRANSPARENT


def _build_group_paths(scene: Node, render_pass: RenderPass, item_indices: set[int]) -> dict[int, GroupPath]:
    """Return, for each of `item_indices`, the named nodes on its path from the root."""
    table = SceneTable.get_synced(scene)
    paths_by_row: list[GroupPath] = [()]
    for row, (parent, is_alive) in enumerate(
        zip(table.rows["parent"][1:], table.world_states["alive"][1:], strict=True), 1
    ):
        name, parent_path = is_alive and table.get_node(row).name, paths_by_row[parent]
        paths_by_row.append((*parent_path[: _MAX_GROUP_DEPTH - 1], (row, str(name))) if name else parent_path)
    return {item_index: paths_by_row[render_pass.snapshot.items["row"][item_index]] for item_index in item_indices}


@suspend_read_checks()
def render_svg(
    scene: Node | Geometry,
    camera: Camera | None = None,
    *,
    size: tuple[int, int] = (800, 600),
    background: Any = None,
    **settings: Any,
) -> Figure:
    """Render `scene` to an SVG Figure, with the same default camera and lights as `g3.render`.

    `size` is (width, height) in pixels, and `settings` are VectorRenderer attributes. Only the FILLED style gets the
    default light background, because a plotter would trace its border.
    """
    check_instance("camera", camera, Camera, optional=True)
    root, renderer = as_node(scene), VectorRenderer(size=size, **settings)
    resolved_background = resolve_figure_background(root, background, renderer.style)
    camera = camera or get_scene_camera(root, size) or framing_camera(root, size)
    return renderer.render(root, camera, background=resolved_background, lights=get_default_lights(root, camera))


@suspend_read_checks()
def resolve_figure_background(scene: Node, background: Any, style: VectorStyle) -> Any:
    """Return `background`, or else that of `scene`, or else the default of `style`."""
    return resolve_background(scene, background) or (DEFAULT_BACKGROUND if style == VectorStyle.FILLED else TRANSPARENT)
