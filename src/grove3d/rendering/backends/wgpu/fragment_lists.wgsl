// The A-buffer: a linked list of fragments for each pixel in a rectangular region of the render target.

struct Region {
    origin: vec2<i32>,
    size: vec2<i32>,
    // 1 for reversed Z, where a greater stored depth is nearer; otherwise -1.
    sign: i32,
}

struct ListHeads {
    // The number of fragments appended, including those that overflowed, and whether a list was too long to sort.
    fragment_count: atomic<u32>,
    hit_loop_limit: atomic<u32>,
    // The head pointer of each pixel. Fragment indices start at 1, and 0 terminates a list.
    pointers: array<atomic<u32>>,
}

struct Fragment {
    // The depth at the pixel centre, and its ddx and ddy.
    depth_plane: vec3<f32>,
    color: PackedColor,
    next: u32,
    // The submission order. A device may shade primitives in any order, so the list order is arbitrary.
    order: u32,
    // Bits 0-2 and 3-5 hold the blend factors, 6-9 the raster operation and 10-12 the depth test; see the flags below.
    // The three stencil operations have three bits each from bit 17, and the coverage mask starts at bit 26.
    // Bits 30 and 31 hold the colour space, for float samples.
    raster_bits: u32,
    // A byte each for the reference, the read mask, the write mask and the compare function.
    stencil_bits: u32,
}

const SORTED = 1u << 13u;
const WRITES_DEPTH = 1u << 14u;
const WRITES_COLOR = 1u << 15u;
const WRITES_ALPHA = 1u << 16u;

@group(LIST_BIND_GROUP) @binding(0) var<uniform> region: Region;
@group(LIST_BIND_GROUP) @binding(1) var<storage, read_write> heads: ListHeads;
@group(LIST_BIND_GROUP) @binding(2) var<storage, read_write> fragments: array<Fragment>;

// A scissor rectangle is not enough: with MSAA, lavapipe's leaks samples of the adjacent pixel.
fn is_in_region(pixel: vec2<i32>) -> bool {
    return all(pixel >= region.origin) && all(pixel < region.origin + region.size);
}

fn get_pixel_index(pixel: vec2<i32>) -> i32 {
    let offset = pixel - region.origin;
    return offset.y * region.size.x + offset.x;
}
