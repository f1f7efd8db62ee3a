// The vertex shader of a full-screen triangle.

@vertex fn vertex(@builtin(vertex_index) vertex_index: u32) -> @builtin(position) vec4<f32> {
    return vec4(f32(vertex_index & 1u) * 4.0 - 1.0, f32(vertex_index & 2u) * 2.0 - 1.0, 0.0, 1.0);
}
