"""Screen-space picking of scaled sprites, with an alpha test on the texel under the pixel."""

import numpy as np

from grove3d.core.attribute_types import NDArray
from grove3d.picking.hits import Hit, build_path
from grove3d.picking.pick_shapes import PickPixel
from grove3d.picking.scene_cache import PickSnapshot
from grove3d.scene.sprite import Sprite3D
from grove3d.shading.modes import Compare
from grove3d.spatial.sprite_size import compute_sprite_sizes
from grove3d.spatial.transforms import invert_matrix


def _find_image_uv(sprite: Sprite3D, crop_uv: NDArray) -> NDArray | None:
    """Map `crop_uv` to (u, v) in the uncropped image. Return None outside the image or if the alpha test fails."""
    if (appearance := sprite.appearance) is None:
        return None
    image, (x, y, width, height) = sprite.image, sprite.actual_crop
    texel_x, texel_y = texel = (x, y) + (crop_uv - (width < 0, height < 0)) * (width, height)
    if not (width and height and 0 <= texel_x < image.width and 0 <= texel_y < image.height):
        return None
    alpha = image.channels()[int(texel_y), int(texel_x), -1] / 255 if image.actual_format.has_alpha else 1.0
    comparison = 1 + int(np.sign(np.float32(alpha) - np.float32(appearance.alpha_threshold)))  # less, equal or greater
    passes = list(Compare).index(appearance.alpha_test) >> comparison & 1
    return texel / (image.width, image.height) if passes else None


def pick_sprites(snapshot: PickSnapshot, rows: NDArray, world_states: NDArray, probe: PickPixel) -> list[Hit]:
    """Return the hits of `probe` on the scaled sprites at `rows`."""
    world = world_states["world"][rows].reshape(-1, 4, 4)
    view_from_world = invert_matrix(probe.world_from_camera, "the camera's transform")
    view_from_sprites, camera_z = view_from_world @ world, view_from_world[2, :3]
    with np.errstate(all="ignore"):
        crop_uv = (probe.pixel - probe.projection.project(view_from_sprites[:, :3, 3])[:, :2]) / compute_sprite_sizes(
            view_from_sprites, probe.projection
        ) + 0.5
    distances = (world[:, :3, 3] - probe.origin) @ camera_z / (probe.direction @ camera_z)
    is_inside = ((crop_uv >= 0) & (crop_uv < 1)).all(axis=1) & (distances >= probe.near) & (distances <= probe.far)
    hits = []
    for index in np.flatnonzero(is_inside).tolist():
        path, distance = build_path(snapshot, rows[index]), float(distances[index])
        sprite = path.node
        assert isinstance(sprite, Sprite3D)
        if (image_uv := _find_image_uv(sprite, crop_uv[index])) is not None:
            point, world_from_camera = probe.origin + distance * probe.direction, probe.world_from_camera
            hits.append(Hit(sprite, path, distance, point, world_transform=world_from_camera, _sprite_uv=image_uv))
    return hits
