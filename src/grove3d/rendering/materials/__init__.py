"""Material compilation: from an Appearance to shader features, uniforms, textures and raster state."""
