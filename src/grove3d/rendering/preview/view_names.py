"""The named views. This module has no imports, so that the command line's help can list them without NumPy."""

VIEW_ANGLES = {
    "front": (0, 0),
    "right": (90, 0),
    "back": (180, 0),
    "left": (-90, 0),
    "top": (0, 90),
    "bottom": (0, -90),
}
"""The azimuth and elevation of each view, in degrees."""
