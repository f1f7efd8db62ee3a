"""Ray, volume and collision queries on a scene, accelerated by a two-level BVH."""
