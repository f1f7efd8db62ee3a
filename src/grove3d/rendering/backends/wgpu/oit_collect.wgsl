// A-buffer construction: pushes a shaded fragment onto its pixel's linked list. On overflow it is only counted.

fn append_fragment(
    pixel: vec2<f32>,
    depth_plane: vec3<f32>,
    color: vec4<f32>,
    order: i32,
    raster_bits: i32,
    stencil_bits: i32,
    coverage: u32,
) {
    if !is_in_region(vec2<i32>(pixel)) {
        return;
    }
    let index = atomicAdd(&heads.fragment_count, 1u) + 1u;
    if index < arrayLength(&fragments) {
        let previous_head = atomicExchange(&heads.pointers[get_pixel_index(vec2<i32>(pixel))], index);
        let bits = u32(raster_bits) | (coverage << 26u);
        let signed_plane = depth_plane * f32(region.sign);
        let packed = pack_color(color);
        fragments[index] = Fragment(signed_plane, packed, previous_head, u32(order), bits, u32(stencil_bits));
    }
}
