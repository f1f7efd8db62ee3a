// The float sample format of float_samples.py, stored as half floats.

alias PackedColor = vec2<u32>;
alias PackedSample = vec4<u32>;
alias Sample = mat2x4<f32>;

struct Attachments {
    @location(0) radiance: vec4<f32>,
    @location(1) color: vec4<f32>,
}

fn pack_color(color: vec4<f32>) -> PackedColor {
    let finite = min(color, vec4(MAX_HALF_FLOAT));
    return vec2(pack2x16float(finite.rg), pack2x16float(finite.ba));
}

fn unpack_color(packed: PackedColor) -> vec4<f32> {
    return vec4(unpack2x16float(packed.x), unpack2x16float(packed.y));
}

fn unpack_sample(packed: PackedSample) -> Attachments {
    return Attachments(unpack_color(packed.xy), unpack_color(packed.zw));
}

fn convert_display_color(color: vec4<f32>) -> Attachments {
    return Attachments(vec4(0.0, 0.0, 0.0, ENCODED_WEIGHT), color);
}
