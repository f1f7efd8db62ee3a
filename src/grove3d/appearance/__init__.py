"""Materials, textures and raster state: shareable objects that are not scene nodes."""
