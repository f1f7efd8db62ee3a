// The A-buffer's access to float samples. `merge_color` is generated from float_samples.py.

@group(1) @binding(1) var radiances: COLOR_TEXTURE;
@group(1) @binding(2) var colors: COLOR_TEXTURE;

fn load_sample(pixel: vec2<i32>, sample: i32) -> Sample {
    return Sample(textureLoad(radiances, pixel, sample), textureLoad(colors, pixel, sample));
}

fn merge_fragment(stored: Sample, fragment: Fragment) -> Sample {
    return merge_color(stored, unpack_color(fragment.color), i32(fragment.raster_bits));
}

fn pack_sample(sample: Sample) -> PackedSample {
    return vec4(pack_color(sample[0]), pack_color(sample[1]));
}
