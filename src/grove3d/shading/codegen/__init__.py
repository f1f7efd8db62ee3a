"""Code generators for the shader IR: LLVM vector code, WGSL and a NumPy interpreter."""
