"""The formulas of the glTF specification and its material extensions in NumPy, and their integrals over directions.

Directions are unit vectors along the last axis. Scalars keep that axis, with length 1.
"""

import numpy as np

Z_AXIS = np.array([0, 0, 1.0])


def normalize(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def dot(a, b):
    return np.sum(np.multiply(a, b), axis=-1, keepdims=True)


def mix(a, b, weight):
    return a * (1 - weight) + b * weight


def make_sphere_quadrature(size=64):
    """Return directions and their solid angles.

    They are densest near the planes z = 0 and y = 0, where the lobes of `make_view_direction` are narrowest.
    """
    s, t = np.meshgrid((np.arange(2 * size) + 0.5) / size - 1, (np.arange(2 * size) + 0.5) * np.pi / size)
    z, angle = s * abs(s), t - 0.45 * np.sin(2 * t)
    directions = np.dstack([np.sqrt(1 - z * z) * np.cos(angle), np.sqrt(1 - z * z) * np.sin(angle), z])
    return directions.reshape(-1, 3), (2 * abs(s) * (1 - 0.9 * np.cos(2 * t)) * np.pi / size**2).reshape(-1, 1)


def make_view_direction(n_dot_v):
    return np.array([np.sqrt(1 - n_dot_v**2), 0, n_dot_v])


def evaluate_schlick(f0, cosine):
    return f0 + (1 - f0) * (1 - cosine) ** 5


def evaluate_ggx(n, v, to_light, alpha, tangent=None, tangent_alpha=None):
    """Return D * V with height-correlated visibility. The lobe is anisotropic if `tangent` is given."""
    if tangent is None:
        tangent, tangent_alpha = normalize(np.cross(n, (0.36, 0.48, 0.8))), alpha
    h, bitangent = normalize(v + to_light), np.cross(n, tangent)
    stretched_h = dot(h, tangent) ** 2 / tangent_alpha**2 + dot(h, bitangent) ** 2 / alpha**2 + dot(h, n) ** 2

    def compute_smith_lambda(w):
        slope_squared = ((tangent_alpha * dot(w, tangent)) ** 2 + (alpha * dot(w, bitangent)) ** 2) / dot(w, n) ** 2
        return (np.sqrt(1 + slope_squared) - 1) / 2

    masking = 1 / (1 + compute_smith_lambda(v) + compute_smith_lambda(to_light))
    return masking / (4 * abs(dot(n, v) * dot(n, to_light))) / (np.pi * tangent_alpha * alpha * stretched_h**2)


def integrate_ggx(n_dot_v, roughness, strength=0, azimuth=0, sample_count=4096):
    """Return the GGX lobe's directional albedo for a Fresnel term of 1, and for one of (1 - v_dot_h) ** 5.

    `strength` is the anisotropy, and `azimuth` the view's angle from the tangent in radians. The integral samples the
    visible normals (Dupuy and Benyoub 2023) with a Fibonacci lattice.
    """
    alpha, index = max(roughness**2, 1e-4), np.arange(sample_count)
    stretch, sine = np.array([mix(alpha, 1, strength**2), alpha, 1]), np.sqrt(1 - n_dot_v**2)
    v = np.array([sine * np.cos(azimuth), sine * np.sin(azimuth), n_dot_v])
    stretched_v, angle = normalize(v * stretch), index * np.pi * (np.sqrt(5) - 1)
    z = 1 - (index + 0.5) / sample_count * (1 + stretched_v[2])
    cap = np.column_stack([np.sqrt(1 - z * z) * np.cos(angle), np.sqrt(1 - z * z) * np.sin(angle), z])
    h = normalize((cap + stretched_v) * stretch)
    to_light = 2 * dot(h, v) * h - v
    n_dot_l = to_light[:, 2].clip(0)
    view_length, light_length = (np.linalg.norm(w * stretch, axis=-1) for w in (v, to_light))
    weights = n_dot_l * (n_dot_v + view_length) / (n_dot_l * view_length + n_dot_v * light_length)
    return weights.mean(), (weights * (1 - h @ v) ** 5).mean()


def evaluate_charlie(n, v, to_light, roughness):
    """Return the sheen BRDF of KHR_materials_sheen for a white sheen colour."""
    alpha, n_dot_v, n_dot_l = roughness**2, abs(dot(n, v)), abs(dot(n, to_light))
    rough, smooth = (21.5473, 3.82987, 0.19823, -1.9776, -4.32054), (25.3245, 3.32435, 0.16801, -1.27393, -4.85967)
    a, b, c, d, e = mix(np.array(rough), np.array(smooth), (1 - alpha) ** 2)

    def evaluate_curve(x):
        return a / (1 + b * abs(x) ** c) + d * x + e

    def compute_lambda(x):
        return np.exp(np.where(x < 0.5, evaluate_curve(x), 2 * evaluate_curve(0.5) - evaluate_curve(1 - x)))

    distribution = (2 + 1 / alpha) * (1 - dot(n, normalize(v + to_light)) ** 2).clip(0) ** (0.5 / alpha) / (2 * np.pi)
    return distribution / ((1 + compute_lambda(n_dot_v) + compute_lambda(n_dot_l)) * 4 * n_dot_v * n_dot_l)


def integrate_charlie(n_dot_v, roughness):
    """Return the sheen lobe's directional albedo."""
    directions, solid_angles = make_sphere_quadrature(32)
    values = evaluate_charlie(Z_AXIS, make_view_direction(n_dot_v), directions, roughness)
    return (values * directions[:, 2:].clip(0) * solid_angles).sum()


def evaluate_iridescent_fresnel(film_ior, base_f0, thickness, cosine):
    """Return `iridescent_fresnel` of KHR_materials_iridescence, for a film in air of `thickness` nanometres."""
    film_cosine = np.sqrt(1 - (1 - cosine**2) / film_ior**2)
    base_root = np.sqrt(np.minimum(base_f0 + np.zeros(3), 0.9999))
    base_ior = (1 + base_root) / (1 - base_root)
    r12 = evaluate_schlick(((film_ior - 1) / (film_ior + 1)) ** 2, cosine)
    r23 = evaluate_schlick(((base_ior - film_ior) / (base_ior + film_ior)) ** 2, film_cosine)
    shift, r123 = np.pi + np.pi * (base_ior < film_ior), np.clip(r12 * r23, 1e-5, 0.9999)
    transmitted = (1 - r12) ** 2 * r23 / (1 - r123)
    rgb_from_xyz = np.array(
        [(3.2404542, -1.5371385, -0.4985314), (-0.969266, 1.8760108, 0.041556), (0.0556434, -0.2040259, 1.0572252)]
    )
    gaussians = (
        np.array([(5.4856e-13, 4.4201e-13, 5.2481e-13), (1.681e6, 1.7953e6, 2.2084e6), (4.3278e9, 9.3046e9, 6.6121e9)]),
        np.array([(9.747e-14, 0, 0), (2.2399e6, 0, 0), (4.5282e9, 0, 0)]),
    )
    total = r12 + transmitted
    for order in (1, 2):
        phase = order * 2 * np.pi * 2 * film_ior * thickness * film_cosine * 1e-9
        xyz = sum(
            value * np.sqrt(2 * np.pi * variance) * np.cos(mean * phase + order * shift) * np.exp(-variance * phase**2)
            for value, mean, variance in gaussians
        )
        total = total + (transmitted - (1 - r12)) * r123 ** (order / 2) * 2 * (xyz / 1.0685e-7 @ rgb_from_xyz.T)
    return total.clip(0)


def compute_ggx_albedo(n_dot_v, roughness):
    """Return the total albedo of `integrate_ggx` for each element of the broadcast arguments."""
    rounded = np.stack(np.broadcast_arrays(n_dot_v, roughness), axis=-1).round(3).clip(1e-3, 1)
    unique, indices = np.unique(rounded.reshape(-1, 2), axis=0, return_inverse=True)
    return np.array([integrate_ggx(*pair, sample_count=1024)[0] for pair in unique])[indices].reshape(
        rounded.shape[:-1]
    )


def evaluate_reference_brdf(base_color, metallic, roughness, n, v, to_light, dielectric_f0=0.04, specular=1):
    """Return pi * n_dot_l times the BRDF of appendix B, with multiple scattering (Fdez-Aguera 2019)."""
    base_color, v_dot_h = np.array(base_color), dot(v, normalize(v + to_light))
    lobe, loss = evaluate_ggx(n, v, to_light, roughness**2), 1 - compute_ggx_albedo(dot(n, v), roughness)

    def compute_mean_fresnel(f0):
        return f0 + (1 - f0) / 21

    fresnel = specular * evaluate_schlick(dielectric_f0, v_dot_h)
    dielectric = fresnel * lobe / (1 - loss * specular * compute_mean_fresnel(np.max(dielectric_f0)))
    dielectric = dielectric + (1 - fresnel.max(axis=-1, keepdims=True)) * base_color / np.pi
    metal = evaluate_schlick(base_color, v_dot_h) * lobe / (1 - loss * compute_mean_fresnel(base_color))
    return mix(dielectric, metal, metallic) * np.pi * dot(n, to_light).clip(0)
