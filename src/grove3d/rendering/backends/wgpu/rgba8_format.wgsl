// The RGBA8 sample format. float_format.wgsl declares the same names.

alias PackedColor = u32;
alias PackedSample = u32;

struct Attachments {
    @location(0) color: vec4<f32>,
}

fn pack_color(color: vec4<f32>) -> PackedColor {
    return pack4x8unorm(color);
}

fn unpack_sample(packed: PackedSample) -> Attachments {
    return Attachments(unpack4x8unorm(packed));
}

fn convert_display_color(color: vec4<f32>) -> Attachments {
    return Attachments(color);
}
