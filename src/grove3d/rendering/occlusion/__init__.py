"""Ambient occlusion and the ground shadow, computed from depth images that any raster back end renders."""
