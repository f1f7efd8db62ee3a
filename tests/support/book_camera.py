"""The camera of MyJava3D, from Selman's "Java 3D Programming": the book's formula and table, and our implementation."""

import runpy

import numpy as np

from support.paths import REPOSITORY_ROOT

BOOK_SIZE = (320, 240)
BOOK_TABLE = {
    (1, 1, 0): (250, 30),
    (-1, 1, 0): (70, 30),
    (1, -1, 0): (250, 210),
    (-1, -1, 0): (70, 210),
    (0, 0, 0): (160, 120),
    (1, 1, 1): (255, 25),
    (-1, -1, 1): (65, 215),
}
"""The pixel position of each world-space point under `BOOK_TABLE_VIEW`."""
BOOK_TABLE_VIEW = (0, 90, 180, (0, 0, 20), 10)
"""Yaw, pitch, focal length, shift and scale."""


def make_book_camera(yaw, pitch, focal_length, shift, scale):
    """Return the Camera that examples/myjava3d.py builds for `BOOK_SIZE`. The angles are in degrees."""
    example = runpy.run_path(str(REPOSITORY_ROOT / "examples" / "myjava3d.py"))
    return example["book_camera"](yaw, pitch, focal_length, shift, scale, BOOK_SIZE)


def project_with_book_formula(points, yaw, pitch, focal_length, shift, scale):
    """Return (N, 3) pixel x, pixel y and depth of the (N, 3) world-space `points`. The angles are in degrees."""
    (t, p), (x, y, z) = np.radians([yaw, pitch]), np.transpose(points)
    right = shift[0] + x * np.cos(t) - y * np.sin(t)
    up = shift[1] + (x * np.sin(t) + y * np.cos(t)) * np.sin(p) + z * np.cos(p)
    depth = shift[2] + (x * np.sin(t) + y * np.cos(t)) * np.cos(p) - z * np.sin(p)
    pixels_per_unit = scale * focal_length / depth
    return np.column_stack([BOOK_SIZE[0] / 2 + right * pixels_per_unit, BOOK_SIZE[1] / 2 - up * pixels_per_unit, depth])
