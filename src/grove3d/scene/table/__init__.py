"""The scene table: a flat, incrementally updated array mirror of the scene graph."""
