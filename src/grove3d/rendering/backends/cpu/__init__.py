"""The CPU back end: a tiled visibility-buffer rasteriser with meshlets, Hi-Z, reversed Z, MSAA and OIT.

docs/architecture.md describes the data flow of a frame.
"""
