"""The SVG back end: converts a draw list to polygons and lines, ordered back to front (the painter's algorithm)."""
