"""Fixed-function multitexturing: the texture functions and combiners of M3G, Java 3D and OpenGL 1.3."""

from grove3d.shading.features import CombinerFeatures, TextureUnitFeatures
from grove3d.shading.functions import clamp, minimum, mix
from grove3d.shading.ir.vectors import Vec, dot, vec
from grove3d.shading.modes import CombineMode, CombineOperand, CombineSource, ImageFormat, TextureMode
from grove3d.shading.shader_inputs import ShaderInputs, VertexInputs
from grove3d.shading.texcoords import compute_texture_coordinates
from grove3d.shading.vertex import TransformedVertex


def apply_texture_units(
    inputs: ShaderInputs, units: tuple[TextureUnitFeatures, ...], vertex: TransformedVertex, primary: Vec
) -> Vec:
    """Return the RGBA after applying each of `units` in order to the `primary` colour."""
    color = primary
    for unit in units:
        coordinates = compute_texture_coordinates(inputs, unit, vertex)
        ddx, ddy = inputs.compute_derivatives(coordinates)
        texel = inputs.sample_texture(unit.name, unit.sampler_state, coordinates, ddx, ddy)
        color = apply_texture_function(inputs, unit, texel, color, primary)
    return color


def apply_texture_function(
    inputs: VertexInputs, unit: TextureUnitFeatures, texel: Vec, previous: Vec, primary: Vec
) -> Vec:
    """Return the RGBA that `unit` makes of `texel` and `previous`. A texel's missing channels are 1."""
    blend_color = inputs.read_uniform(f"{unit.name} blend_color", 4)
    if unit.combiners:
        sources = dict(zip(CombineSource, (texel, previous, primary, blend_color), strict=True))
        scales = inputs.read_uniform(f"{unit.name} scales", 2)
        rgb, alpha = (_evaluate_combiner(combiner, sources) for combiner in unit.combiners)
        # DOT3 for alpha also uses the RGB inputs, so each combiner is evaluated on RGBA and only its channels are used.
        return clamp(vec(rgb.rgb * scales.x, alpha.a * scales.y))

    image_format = unit.sampler_state.format
    alpha_product = previous.a * texel.a
    if image_format == ImageFormat.ALPHA:
        alpha_by_mode = {TextureMode.REPLACE: texel.a, TextureMode.DECAL: previous.a}
        return vec(previous.rgb, alpha_by_mode.get(unit.mode, alpha_product))
    match unit.mode:
        case TextureMode.REPLACE:
            return vec(texel.rgb, texel.a if image_format.has_alpha else previous.a)
        case TextureMode.DECAL:
            return vec(mix(previous.rgb, texel.rgb, texel.a), previous.a)
        case TextureMode.BLEND:
            return vec(mix(previous.rgb, blend_color.rgb, texel.rgb), alpha_product)
        case TextureMode.ADD:
            return vec(minimum(previous.rgb + texel.rgb, 1), alpha_product)
    return previous * texel


def _evaluate_combiner(combiner: CombinerFeatures, sources: dict[CombineSource, Vec]) -> Vec:
    operands = (*combiner.operands, *[CombineOperand.COLOR] * 3)
    values = [
        _apply_operand(sources[source], operand) for source, operand in zip(combiner.sources, operands, strict=False)
    ]
    match combiner.mode, values:
        case CombineMode.MODULATE, [a, b, *_]:
            return a * b
        case CombineMode.ADD, [a, b, *_]:
            return a + b
        case CombineMode.ADD_SIGNED, [a, b, *_]:
            return a + b - 0.5
        case CombineMode.SUBTRACT, [a, b, *_]:
            return a - b
        case CombineMode.INTERPOLATE, [a, b, c]:
            return vec(mix(b, a, c))
        case CombineMode.DOT3, [a, b, *_]:
            return vec([4 * dot(a.rgb - 0.5, b.rgb - 0.5)] * 4)
    return values[0]


def _apply_operand(source: Vec, operand: CombineOperand) -> Vec:
    value = source.aaaa if operand in (CombineOperand.ALPHA, CombineOperand.ONE_MINUS_ALPHA) else source
    return 1 - value if operand in (CombineOperand.ONE_MINUS_COLOR, CombineOperand.ONE_MINUS_ALPHA) else value
