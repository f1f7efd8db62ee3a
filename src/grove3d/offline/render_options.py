"""RenderOptions: the validated camera, animation and output options of offline rendering."""

import hashlib
import operator
import os
import pickle
from pathlib import Path
from typing import Any

from grove3d.core.attribute_types import Choice, Flag, Integer, MappingOf, Nullable, Number, Ref
from grove3d.core.attributes import Attribute
from grove3d.core.capabilities import suspend_read_checks
from grove3d.core.errors import InvalidValueError
from grove3d.core.files import get_file_version
from grove3d.core.thread_pool import MAX_THREADS
from grove3d.formats.camera_lookup import find_camera
from grove3d.formats.files import load
from grove3d.geometry.geometry import Geometry
from grove3d.rendering.backends.svg.settings import VectorStyle
from grove3d.rendering.outputs import validate_outputs
from grove3d.rendering.preview.default_scene import adapt_camera_aspect
from grove3d.rendering.preview.preview_lighting import PreviewLighting, is_environment_background
from grove3d.rendering.preview.preview_options import PreviewOptions
from grove3d.rendering.renderer import Backend, Renderer
from grove3d.rendering.validation import FrameSize, resolve_background
from grove3d.scene.camera import Camera
from grove3d.scene.node import Node
from grove3d.scene.shape import as_node

Model = Node | Geometry | str | os.PathLike[str]


class _OutputNames(Attribute[tuple[str, ...]]):
    def convert(self, value: Any) -> tuple[str, ...]:
        return validate_outputs(value)


class _NameOrIndex(Attribute[Any]):
    """Selects one of a file's objects by name or index. An instance of `object_types` is accepted too."""

    def __init__(self, *object_types: type) -> None:
        self.object_types = object_types
        super().__init__()

    def convert(self, value: Any) -> Any:
        return value if isinstance(value, (str, *self.object_types)) else operator.index(value)


class RenderOptions(PreviewOptions):
    """The options of `render_file` and `render_batch`, which docs/options.md and docs/videos.md list."""

    size = FrameSize((800, 600))
    time = Nullable(Number())
    clip = Nullable(Ref(str))
    scene = Nullable(_NameOrIndex())
    camera = Nullable(_NameOrIndex(Camera))
    turntable = Flag(False)
    duration = Nullable(Number(low=1e-6))
    fps = Number(30, 0.01, 1000)
    background: Attribute[Any] = Attribute(None)
    outputs = Nullable(_OutputNames())
    antialias = Flag(True)
    style = Nullable(Choice(VectorStyle))
    edge_angle = Nullable(Number(low=0, high=180))
    backend = Choice(Backend, Backend.CPU)
    threads = Nullable(Integer(low=1, high=MAX_THREADS))
    loading = MappingOf(Attribute[Any]())

    def validate(self) -> None:
        super().validate()
        self.check_camera(self.camera)
        if not is_environment_background(self.background):
            resolve_background(None, self.background)

    @property
    def renderer_settings(self) -> dict[str, Any]:
        """The keyword arguments for Renderer that do not depend on the scene."""
        return {"antialias": self.antialias, "backend": self.backend, "threads": self.threads}

    def get_render_keywords(self) -> dict[str, Any]:
        """Return the keyword arguments for `render`, other than `size`."""
        return {"background": self.background, **self.renderer_settings, **self.get_preview_keywords()}

    def create_renderer(self, lighting: PreviewLighting) -> Renderer:
        return Renderer(size=self.size, **self.renderer_settings, **lighting.renderer_settings)

    @property
    def load_options(self) -> dict[str, Any]:
        """Keyword arguments for `load`."""
        return {**self.loading} if self.scene is None else {**self.loading, "gltf_scene": self.scene}

    def load_scene(self, model: Model) -> Node:
        """Load `model` and the environment file, so that `track_model_files` records both as inputs.

        `variant` is selected unless `model` is a Node, which belongs to the caller.
        """
        self.load_panorama()
        if not isinstance(model, Node | Geometry):
            return self.apply_variant(load(model, **self.load_options))
        if self.scene is not None:
            raise InvalidValueError(f"scene selects a scene of a glTF file, but model is a {type(model).__name__}")
        return model if isinstance(model, Node) else self.apply_variant(as_node(model))

    @suspend_read_checks()
    def find_explicit_camera(self, scene: Node) -> Camera | None:
        """Return the camera that `camera` selects, or else the scene's active one unless an option overrides it."""
        if isinstance(self.camera, str | int):
            return find_camera(scene, self.camera)
        return self.camera or self.get_active_camera(scene)

    def adapt_camera(self, scene: Node, camera: Camera) -> Camera:
        """Return `camera` adapted to the aspect ratio of `size`. A Camera passed as an option is used unchanged."""
        return camera if camera is self.camera else adapt_camera_aspect(scene, camera, self.size)

    def copy_for_workers(self, threads: int) -> "RenderOptions":
        """Return a copy that is independent of the working directory, with `threads` as the default thread count."""
        root = {"root": os.path.abspath(self.loading["root"])} if self.loading.get("root") else {}
        return self.duplicate().update(threads=self.threads or threads, loading={**self.loading, **root})

    def compute_digest(self) -> str:
        """Return a hash of all options that affect the output. An environment file counts by its version."""
        values = {name: attribute.get_stored(self) for name, attribute in self._attributes.items() if name != "threads"}
        if isinstance(self.environment, Path):
            values["environment"] = get_file_version(self.environment)
        return hashlib.sha256(pickle.dumps(values, 5)).hexdigest()[:16]
