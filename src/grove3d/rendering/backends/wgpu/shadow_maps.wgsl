// Converts a depth attachment, bottom row first, to distances along the view axis. 0 means that nothing was drawn.

@group(0) @binding(0) var depth: texture_2d<f32>;
@group(0) @binding(1) var refined_depth: texture_2d<f32>;
@group(0) @binding(2) var distances: texture_storage_2d<r32float, write>;

@compute @workgroup_size(GROUP_SIDE, GROUP_SIDE)
fn main(@builtin(global_invocation_id) id: vec3u) {
    let size = textureDimensions(distances);
    if any(id.xy >= size) {
        return;
    }
    let source = vec2u(id.x, size.y - 1u - id.y);
    let stored = textureLoad(depth, source, 0).r;
    let refined = textureLoad(refined_depth, source, 0).r;
    let reversed_depth = select(stored, refined, refined > 0.0) * INVERSE_DEPTH_SCALE + DEPTH_ORIGIN;
    let distance = select(-reversed_depth, 1.0 / reversed_depth, IS_PERSPECTIVE);
    textureStore(distances, id.xy, vec4f(select(distance, 0.0, stored == CLEAR_VALUE)));
}
