"""Depth peeling as a discard test in the fragment shader. See DepthPeel."""

from grove3d.rendering.backends.wgpu.shader_inputs import GpuShaderInputs
from grove3d.rendering.outputs import DEPTH_CLEAR_VALUE
from grove3d.shading.functions import length, select
from grove3d.shading.ir.graph import ValueKind, convert
from grove3d.shading.ir.vectors import vec

_SUBPIXEL_ERROR = 1 / 32
"""A bound, in pixels, on the effect of snapping vertices to the device's grid, which depth refinement undoes."""


def discard_peeled_fragments(inputs: GpuShaderInputs) -> None:
    peel = inputs.pass_uniforms.view[0].peel
    x, y = (convert(value, ValueKind.INT) for value in inputs.pixel)
    peeled_distance = peel.distances.gather(y * inputs.viewport.width + x)
    position = inputs.interpolate(inputs.view_from_object @ vec(inputs.position, 1))
    ddx, ddy = inputs.compute_derivatives(vec(position.z))
    slope_bias = (abs(ddx.x) + abs(ddy.x)) * select(peel.bias > 0, _SUBPIXEL_ERROR, -_SUBPIXEL_ERROR)
    limit = peeled_distance + length(position) * peel.bias + slope_bias
    inputs.discard((peeled_distance != DEPTH_CLEAR_VALUE) & (-position.z <= limit))
