"""Baking: precomputes animation, texture coordinates and sprites for formats that cannot evaluate them at run time."""
