"""A 16-wide bounding volume hierarchy (BVH16): construction, refitting and traversal."""
