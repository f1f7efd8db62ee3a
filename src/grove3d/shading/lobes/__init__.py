"""The lobes of the physical material, which bsdf.py combines. Vectors are unit vectors in one space.

A lobe is built from its parameters at one surface point, and knows nothing of uniforms or textures.

- `evaluate(incidence)` returns pi * BSDF * |n_dot_l|. With the factor pi, a light of intensity 1 gives the albedo.
- `integrate(light)` approximates the integral of BSDF * |n_dot_l| * radiance over all directions.
"""
