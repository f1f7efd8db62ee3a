"""The standard names of PLY properties.

Each string lists the components of an attribute in one naming convention.
"""

POSITIONS = ("x y z", "x y")
NORMALS = ("nx ny nz", "normal_x normal_y normal_z")
TEXCOORDS = ("s t", "u v", "texture_u texture_v", "texture_s texture_t")
COLORS = ("red green blue", "diffuse_red diffuse_green diffuse_blue", "r g b")
ALPHAS = ("alpha", "diffuse_alpha", "a")
SPLAT_COLORS = ("f_dc_0", "f_dc_1", "f_dc_2")
"""The degree-0 spherical-harmonic coefficients of a Gaussian splat."""
VERTEX_INDICES = ("vertex_indices", "vertex_index", "vertex_indexes")

STANDARD_PROPERTY_SETS = [spelling.split() for spelling in POSITIONS + NORMALS + TEXCOORDS + COLORS + ALPHAS]
STANDARD_NAMES = {"texcoord", "texnumber", "vertex1", "vertex2"}.union(VERTEX_INDICES, *STANDARD_PROPERTY_SETS)
