"""The notebook front end: an anywidget that exchanges input and images with widget.js over the kernel's comm channel.

The protocol is pull-based, with one request in flight. The browser sends its queued input, receives at most one image,
and only then sends again, so a slow link lowers the frame rate and never builds a backlog. The kernel runs no timer and
no thread.
"""

import base64
import io
import math
import time
import weakref
from pathlib import Path
from typing import Any

from grove3d.appearance.image import encode_png
from grove3d.core.optional_dependencies import require_extra
from grove3d.viewer.input_state import InputState
from grove3d.viewer.viewer import Viewer

with require_extra("notebook", "A notebook widget"):
    import anywidget
    from IPython.core.getipython import get_ipython

_LOSSLESS_DELAY = 0.25
"""Idle seconds after which the last JPEG is replaced by a lossless PNG."""


class Widget(anywidget.AnyWidget):
    """An ipywidget that displays `viewer`. It redraws after each cell, which may have changed the scene."""

    _esm = Path(__file__).with_name("widget.js").read_text("utf-8")
    _css = Path(__file__).with_name("widget.css").read_text("utf-8")

    def __init__(self, viewer: Viewer) -> None:
        super().__init__()
        self.viewer, self._input_state = viewer, InputState(viewer.handle)
        self._is_lossless, self._copied_texts = True, list[str]()
        viewer.clipboard = self._copied_texts.append
        self.on_msg(Widget._handle_request)
        _OPEN_WIDGETS.add(self)
        if (shell := get_ipython()) and _refresh_widgets not in shell.events.callbacks["post_run_cell"]:
            shell.events.register("post_run_cell", _refresh_widgets)

    def _handle_request(self, request: dict[str, Any], _buffers: object) -> None:
        """Apply the input in `request`, update the viewer, and send one reply, even after an error.

        `request` has the `view` ID of the sender, whether this is its `first` request, a new `size` or None, and
        `events`. The reply's `wait` is the seconds until the next request is due, or None to wait for input.
        """
        reply: dict[str, Any] = {"view": request["view"], "wait": None}
        images = []
        try:
            self._apply_input(request)
            viewer = self.viewer
            has_rendered = viewer.update(time.perf_counter())
            if has_rendered or request["first"] or not self._is_lossless:
                self._is_lossless = bool(viewer.wait and (request["first"] or not has_rendered))
                images.append(self._encode_frame())
                reply["overlay"] = viewer.overlay()._asdict()
            wait = viewer.wait if self._is_lossless else min(viewer.wait, _LOSSLESS_DELAY)
            reply |= {"wait": wait if math.isfinite(wait) else None, "copied": "".join(self._copied_texts[-1:])}
            self._copied_texts.clear()
        except Exception as error:  # Jupyter would otherwise report it only in its log
            reply["error"] = f"{type(error).__name__}: {error}"
            raise
        finally:
            self.send(reply, images)

    def _apply_input(self, request: dict[str, Any]) -> None:
        if request["size"]:
            self.viewer.size = request["size"]
        for event in request["events"]:
            if event["kind"] == "blur":
                self._input_state.release_all()
            else:
                self._input_state.report(**event)

    def _encode_frame(self) -> bytes:
        image, buffer = self.viewer.frame.to_pillow().convert("RGB"), io.BytesIO()
        if self._is_lossless:
            image.save(buffer, "PNG", compress_level=2)
        else:
            image.save(buffer, "JPEG", quality=85)
        return buffer.getvalue()

    def _repr_mimebundle_(self, **options: Any) -> Any:
        """Add a PNG to the MIME bundle, which a saved notebook displays when no kernel is running."""
        data, metadata = super()._repr_mimebundle_(**options) or ({}, {})
        return data | {"image/png": base64.b64encode(encode_png(self.viewer.frame.color)).decode()}, metadata

    def __repr__(self) -> str:
        return f"Widget({self.viewer.size[0]}x{self.viewer.size[1]})"


_OPEN_WIDGETS: weakref.WeakSet[Widget] = weakref.WeakSet()


def _refresh_widgets(_result: object) -> None:
    for widget in _OPEN_WIDGETS:
        widget.viewer.refresh()
        widget.send({"changed": True})
