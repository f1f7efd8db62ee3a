// Blending and raster operations on RGBA8 samples, by the rules of blending.py and forward_shading.py.

fn get_blend_factor(code: u32, source: vec4<f32>, destination: vec3<f32>) -> vec3<f32> {
    var bases = array(vec3(0.0), source.aaa, source.rgb, destination);
    let value = bases[(code >> 1u) & 3u];
    return select(value, 1.0 - value, (code & 1u) == 1u);
}

fn blend_colors(stored_color: u32, new_color: u32, raster_bits: u32) -> u32 {
    let source = unpack4x8unorm(new_color);
    let destination = unpack4x8unorm(stored_color);
    let color = source.rgb * get_blend_factor(raster_bits, source, destination.rgb)
        + destination.rgb * get_blend_factor(raster_bits >> 3u, source, destination.rgb);
    let is_multiplicative = (raster_bits & 7u) == 0u || (raster_bits & 7u) == 6u;
    return pack4x8unorm(vec4(color, select(mix(destination.a, 1.0, source.a), destination.a, is_multiplicative)));
}

fn select_bits(raster_bits: u32, flag: u32, bits: u32) -> u32 {
    return select(0u, bits, (raster_bits & flag) != 0u);
}

fn apply_raster_op(stored_color: u32, new_color: u32, raster_bits: u32) -> u32 {
    let truth_table = raster_bits >> 6u;
    let set_terms = select_bits(truth_table, 1u, new_color & stored_color)
        | select_bits(truth_table, 2u, new_color & ~stored_color);
    let result = set_terms | select_bits(truth_table, 4u, ~new_color & stored_color)
        | select_bits(truth_table, 8u, ~new_color & ~stored_color) | 0xFF000000u;
    let mask = select_bits(raster_bits, WRITES_COLOR, 0xFFFFFFu) | select_bits(raster_bits, WRITES_ALPHA, 0xFF000000u);
    return stored_color ^ ((stored_color ^ result) & mask);
}

@group(1) @binding(1) var colors: COLOR_TEXTURE;

alias Sample = u32;

fn load_sample(pixel: vec2<i32>, sample: i32) -> Sample {
    return pack4x8unorm(textureLoad(colors, pixel, sample));
}

fn merge_fragment(stored_color: Sample, fragment: Fragment) -> Sample {
    if (fragment.raster_bits & SORTED) != 0u {
        return blend_colors(stored_color, fragment.color, fragment.raster_bits);
    }
    return apply_raster_op(stored_color, fragment.color, fragment.raster_bits);
}

fn pack_sample(color: Sample) -> PackedSample {
    return color;
}
