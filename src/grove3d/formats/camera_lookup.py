"""Finds a loaded model's own cameras by name or by index."""

import math
from collections.abc import Iterator

from grove3d.core.arguments import check_integer
from grove3d.core.capabilities import suspend_read_checks
from grove3d.core.errors import InvalidValueError, check_type
from grove3d.formats.common.gltf_metadata import parse_members
from grove3d.scene.camera import Camera
from grove3d.scene.node import Node
from grove3d.scene.world import World


def get_file_index(camera: Camera) -> float:
    """Return the index of `camera` in the glTF file that it was loaded from, or infinity if it has none."""
    index = parse_members(camera, "camera").get("index")
    return index if isinstance(index, int) else math.inf


def _iter_names(camera: Camera) -> Iterator[str]:
    """Yield the names that identify `camera`, the most specific first. Exporters often name only a parent node."""
    yield camera.name
    yield str(parse_members(camera, "camera").get("name", ""))
    yield "" if camera.parent is None or isinstance(camera.parent, World) else camera.parent.name


@suspend_read_checks()
def find_camera(scene: Node, key: int | str) -> Camera:
    """Return the camera of `scene` whose name or index is `key`. Raise InvalidValueError, listing them, if none is.

    A name is that of the camera, of its glTF camera object or of its parent. Indices count from 0 in the order of a
    glTF file's `cameras`; other cameras follow in depth-first order, after the active one. A string of digits that
    names no camera is an index.
    """
    if not isinstance(key, str):
        check_integer("key", key)
    check_type(scene, Node, "a node")
    active_camera = scene.active_camera if isinstance(scene, World) else None
    candidates = dict.fromkeys([active_camera, *scene.walk()])
    cameras = sorted((node for node in candidates if isinstance(node, Camera)), key=get_file_index)
    names = [list(_iter_names(camera)) for camera in cameras]
    if isinstance(key, str) and key:
        for rank_names in zip(*names, strict=True):
            if key in rank_names:
                return cameras[rank_names.index(key)]
    for index, camera in enumerate(cameras):
        if key in (index, str(index)):
            return camera
    choices = ", ".join(f"{index} {next(filter(None, aliases), '')!r}" for index, aliases in enumerate(names))
    raise InvalidValueError(f"there is no camera {key!r}; the scene has {choices or 'no cameras'}")
