"""Transforms, projections, bounding volumes and spatial indices, independent of the scene graph."""
