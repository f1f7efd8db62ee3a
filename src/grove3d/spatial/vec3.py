"""Scalar 3-vector arithmetic for kernels. Matrices are affine, 4x4 and row-major."""

from grove3d.jit import Ptr, f64, inline
from grove3d.jit.simd import absolute, sqrt

Vec3 = tuple[float, float, float]


@inline
def load_vec3(values: Ptr[f64]) -> Vec3:
    return values[0], values[1], values[2]


@inline
def store_vec3(values: Ptr[f64], a: Vec3) -> None:
    values[0], values[1], values[2] = a


@inline
def add_vec3(a: Vec3, b: Vec3) -> Vec3:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2]


@inline
def subtract_vec3(a: Vec3, b: Vec3) -> Vec3:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@inline
def compute_edge_vector(positions: Ptr[f64], start: int, end: int) -> Vec3:
    """Return the vector from vertex `start` to vertex `end` of `positions`."""
    return subtract_vec3(load_vec3(positions + 3 * end), load_vec3(positions + 3 * start))


@inline
def scale_vec3(a: Vec3, factor: float) -> Vec3:
    return a[0] * factor, a[1] * factor, a[2] * factor


@inline
def dot(a: Vec3, b: Vec3) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inline
def cross(a: Vec3, b: Vec3) -> Vec3:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inline
def length(a: Vec3) -> float:
    return sqrt(dot(a, a))


@inline
def load_column(matrix: Ptr[f64], index: int) -> Vec3:
    """Return the first three elements of column `index` of `matrix`."""
    return matrix[index], matrix[4 + index], matrix[8 + index]


@inline
def store_column(matrix: Ptr[f64], index: int, a: Vec3) -> None:
    matrix[index], matrix[4 + index], matrix[8 + index] = a


@inline
def transform_vector(matrix: Ptr[f64], vector: Vec3) -> Vec3:
    """Apply the linear part of `matrix` to `vector`."""
    return dot(load_vec3(matrix), vector), dot(load_vec3(matrix + 4), vector), dot(load_vec3(matrix + 8), vector)


@inline
def transform_point(matrix: Ptr[f64], point: Vec3) -> Vec3:
    return add_vec3(transform_vector(matrix, point), load_column(matrix, 3))


@inline
def compute_box_interval(coefficients: Ptr[f64], center: Vec3, half_extent: Vec3) -> tuple[float, float]:
    """Return the minimum and maximum of ax + by + cz + d over an axis-aligned box, for `coefficients` (a, b, c, d)."""
    midpoint = dot(load_vec3(coefficients), center) + coefficients[3]
    radius = dot((absolute(coefficients[0]), absolute(coefficients[1]), absolute(coefficients[2])), half_extent)
    return midpoint - radius, midpoint + radius


@inline
def compute_determinant(matrix: Ptr[f64]) -> float:
    """Return the determinant of the linear part of `matrix`."""
    return dot(load_column(matrix, 0), cross(load_column(matrix, 1), load_column(matrix, 2)))


@inline
def transform_vector_inverse(matrix: Ptr[f64], vector: Vec3) -> Vec3:
    """Invert `transform_vector` by Cramer's rule. The result is not finite if `matrix` is singular."""
    x, y, z = load_column(matrix, 0), load_column(matrix, 1), load_column(matrix, 2)
    scaled = dot(cross(y, z), vector), dot(cross(z, x), vector), dot(cross(x, y), vector)
    return scale_vec3(scaled, 1 / dot(cross(y, z), x))
