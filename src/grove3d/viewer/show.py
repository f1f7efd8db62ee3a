"""`show`: displays a scene in a desktop window or a notebook widget."""

import sys
from typing import Any

from grove3d.geometry.geometry import Geometry
from grove3d.scene.camera import Camera
from grove3d.scene.node import Node
from grove3d.viewer.viewer import Viewer


def _is_in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return hasattr(ipython and ipython.get_ipython(), "kernel")


def show(
    scene: Node | Geometry | Viewer,
    camera: Camera | None = None,
    *,
    title: str = "Grove3D",
    window: bool = False,
    **options: Any,
) -> Viewer:
    """Show `scene` in a window named `title`, and return its Viewer when the window closes.

    In a notebook, unless `window` is true, display a widget and return at once. `options` are those of Viewer, such
    as `size`, `environment` and `backend`. The returned viewer has the last `camera`, `picked` node and `frame`.
    """
    if isinstance(scene, Viewer) and (camera or options):
        names = ["camera"] * bool(camera) + list(options)
        raise TypeError(f"scene is a Viewer, so expected no camera or options, got {', '.join(names)}")
    viewer = scene if isinstance(scene, Viewer) else Viewer(scene, camera, **options)
    if _is_in_notebook() and not window:
        from grove3d.viewer.widget import Widget

        sys.modules["IPython"].display.display(Widget(viewer))
    else:
        from grove3d.viewer.window import Window

        with Window(viewer, title) as desktop_window:
            desktop_window.run()
    return viewer
