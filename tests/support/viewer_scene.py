"""The scene for the viewer tests: a red and a blue box, side by side on a white background."""

import numpy as np

import grove3d as g3

SIZE = (320, 240)


def make_two_box_world():
    boxes = [
        g3.Shape3D(g3.box(), g3.Appearance(material=g3.Material(diffuse=color)), name=name, translation=(x, 0, 0))
        for name, color, x in (("red <b>é", (1, 0, 0), -1), ("blue", (0, 0, 1), 1))
    ]
    return g3.World(*boxes, background=(1, 1, 1), active_camera=g3.Camera(translation=(0, 0, 5)))


def find_color_centroid(pixels, channel):
    """Return the mean (x, y) of the pixels in which only RGB `channel` is set, or None for 50 or fewer pixels."""
    rgb = np.asarray(pixels)[..., :3].astype(int)
    rows, columns = np.nonzero((rgb[..., channel] > 50) & (rgb.sum(axis=2) - rgb[..., channel] < 20))
    return (round(columns.mean()), round(rows.mean())) if len(rows) > 50 else None
