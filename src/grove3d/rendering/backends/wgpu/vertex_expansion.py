"""Vertex shader code that expands points and lines to quads, and applies outline depth bias and polygon offset.

The rules match the CPU back end's point_line_assembly.py and triangle_setup.py. They are applied in clip space, so the
device does the clipping.
"""

from grove3d.rendering.backends.common.clip_space import OUTLINE_DEPTH_BIAS, POLYGON_OFFSET_UNIT, SUBPIXELS
from grove3d.rendering.backends.wgpu.shader_inputs import DEVICE_DEPTH, GpuShaderInputs
from grove3d.rendering.backends.wgpu.shader_key import ShaderKey
from grove3d.shading.functions import clamp, cross, length, maximum, minimum, normalize, select
from grove3d.shading.ir.graph import Scalar, ValueKind, make_constant
from grove3d.shading.ir.vectors import Vec, dot, vec

_MAX_RELATIVE_CORRECTION = 1 / 16
"""A larger relative correction means that the triangle is edge-on, and its depth plane is unreliable."""


def compute_device_position(inputs: GpuShaderInputs, key: ShaderKey) -> Vec:
    """Return the vertex's position in the device's clip space. Culled outlines are moved outside the clip volume."""
    clip, vertices_per_primitive, cull = inputs.clip, inputs.features.vertices_per_primitive, key.outline_cull
    xy, depth = clip.xy, clip.z
    if vertices_per_primitive < 3:
        xy += _compute_quad_offset(inputs, key.pass_features.antialias) * clip.w
    if key.has_outline_bias:
        slope = _compute_triangle_depth_slope(inputs) * (inputs.material.size * 0.5 + 1)
        depth += clamp(slope, 0, 1e30) * clip.w + abs(clip.z) * OUTLINE_DEPTH_BIAS
    if key.has_polygon_offset:
        slope = (
            _compute_triangle_depth_slope(inputs)
            if vertices_per_primitive == 3
            else _compute_line_depth_slope(inputs)
            if vertices_per_primitive == 2
            else make_constant(0)
        )
        depth -= clamp(slope, 0, 1e30) * inputs.material.offset_factor * clip.w
        depth -= abs(clip.z) * (inputs.material.offset_units * POLYGON_OFFSET_UNIT)
    uniforms = inputs.pass_uniforms
    position = vec(vec(xy, depth) * uniforms.scale.load_vector(3) + uniforms.shift.load_vector(3) * clip.w, clip.w)
    return (
        vec(select(inputs.compute_signed_area() * (inputs.instance.winding * cull) <= 0, position, (2, 2, 2, 1)))
        if cull
        else position
    )


def _compute_quad_offset(inputs: GpuShaderInputs, antialias: bool) -> Vec:
    """Return the offset in pixels from a point or a line endpoint to the current vertex of its quad."""
    half_size = (inputs.material.size if antialias else maximum(inputs.material.size, 1)) * 0.5
    lateral_offset = select(
        make_constant(0b010110, ValueKind.INT) >> inputs.expanded_vertex & 1 == 1, half_size, -half_size
    )
    if inputs.features.vertices_per_primitive == 1:
        bias = 0 if antialias else 1 / SUBPIXELS
        return vec(select(inputs.is_at_end(), half_size, -half_size) + bias, lateral_offset - bias)
    x, y = inputs.compute_screen_direction()
    return vec((vec(-y, x) if antialias else select(abs(x) >= abs(y), vec(0, 1), vec(1, 0))) * lateral_offset)


def _compute_depth_plane(point: Vec, direction_u: Vec, direction_v: Vec) -> Vec:
    """Return reversed depth as (ddx, ddy, value at the screen centre), from a clip-space point and two directions."""
    p, q, r = point.xyw, direction_u.xyw, direction_v.xyw
    return vec(
        (cross(q, r) * point.z + cross(r, p) * direction_u.z + cross(p, q) * direction_v.z) / dot(p, cross(q, r))
    )


def compute_refined_depth(inputs: GpuShaderInputs) -> Scalar:
    """Return the depth buffer value at the pixel, recomputed from the triangle's plane, or 0 if that is unreliable.

    The vertices of a very large triangle lose precision in clip space, so the plane is transformed as two edge
    directions and its point nearest to the mesh origin.
    """
    a, b, c = (inputs.evaluate_at_vertex(inputs.position, vertex) for vertex in range(3))
    edge_u, edge_v = (edge * (1 / sum(abs(edge).components, make_constant(1e-30))) for edge in (b - a, c - a))
    normal, matrix = normalize(cross(edge_u, edge_v)), inputs.clip_from_object
    plane = _compute_depth_plane(
        matrix @ vec(normal * dot(normal, a), 1), matrix @ vec(edge_u, 0), matrix @ vec(edge_v, 0)
    )
    refined_depth = inputs.encode_depth(
        dot(inputs.interpolate_flat(plane), vec(inputs.centered_pixel, 1)) * inputs.viewport.depth_scale
        + inputs.viewport.depth_bias
    )
    result: Scalar = select(
        abs(refined_depth - DEVICE_DEPTH) <= DEVICE_DEPTH * _MAX_RELATIVE_CORRECTION, refined_depth, 0
    )
    return result


def _compute_triangle_depth_slope(inputs: GpuShaderInputs) -> Scalar:
    """Return the maximum change of the triangle's reversed depth over one pixel."""
    a, b, c = vertices = [inputs.evaluate_at_vertex(inputs.clip, vertex) for vertex in range(3)]
    gradient = abs(_compute_depth_plane(a, b - a, c - a))  # edge vectors preserve precision for small triangles
    x, y, z = (vertex.z / vertex.w for vertex in vertices)
    depth_range = maximum(x, maximum(y, z)) - minimum(x, minimum(y, z))
    return minimum(maximum(gradient.x, gradient.y), select(minimum(a.w, minimum(b.w, c.w)) > 0, depth_range, 1e30))


def _compute_line_depth_slope(inputs: GpuShaderInputs) -> Scalar:
    start, end = (inputs.evaluate_at_vertex(inputs.clip, vertex) for vertex in range(2))
    delta, direction = end.xyz / end.w - start.xyz / start.w, abs(inputs.compute_screen_direction())
    return abs(delta.z) * minimum(maximum(direction.x, direction.y) / length(delta.xy), 1)
