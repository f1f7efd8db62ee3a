// A-buffer resolve (OIT): for each sample, sorts the pixel's fragment list and composites it onto the target colour.
// The tests match the CPU back end's forward_shading.py. The depth and stencil attachments are read-only here: the same
// primitives are drawn again to update them. rgba8_merger.wgsl or float_merger.wgsl binds and merges the colours.

@group(1) @binding(0) var depths: DEPTH_TEXTURE;
@group(1) @binding(RESOLVED_BINDING) var<storage, read_write> resolved: array<PackedSample>;

fn get_sample_offset(sample: i32) -> vec2<f32> {
    var pattern = array(vec2(-1.0, -3.0), vec2(3.0, -1.0), vec2(-3.0, 1.0), vec2(1.0, 3.0));
    return pattern[sample] * select(0.125, 0.0, SAMPLE_COUNT == 1);
}

fn evaluate_depth(index: u32, offset: vec2<f32>) -> f32 {
    return dot(fragments[index].depth_plane, vec3(1.0, offset));
}

// The three bits of a compare function accept less, equal and greater.
fn run_stencil_test(stencil_bits: u32, stored: u32) -> bool {
    let mask = (stencil_bits >> 8u) & 255u;
    let reference = stencil_bits & mask;
    let compare_bit = select(select(2u, 4u, reference > (stored & mask)), 1u, reference < (stored & mask));
    return ((stencil_bits >> 24u) & compare_bit) != 0u;
}

// `test_result` is 0 if the stencil test failed, 1 if the depth test did, and otherwise 2.
fn apply_stencil_op(fragment: Fragment, stored: u32, test_result: u32) -> u32 {
    let reference = fragment.stencil_bits & 255u;
    var results = array(stored, 0u, reference, min(stored + 1u, 255u), max(stored, 1u) - 1u, ~stored);
    let updated = results[(fragment.raster_bits >> (17u + 3u * test_result)) & 7u];
    return stored ^ ((stored ^ updated) & (fragment.stencil_bits >> 16u) & 255u);
}

// Back to front for SORTED fragments, then by submission order.
fn is_drawn_before(a: u32, b: u32, offset: vec2<f32>) -> bool {
    let first = evaluate_depth(a, offset);
    let second = evaluate_depth(b, offset);
    if (fragments[a].raster_bits & SORTED) != 0u && first != second {
        return first < second;
    }
    return fragments[a].order < fragments[b].order;
}

fn merge_lists(first_list: u32, second_list: u32, offset: vec2<f32>) -> u32 {
    var a = first_list;
    var b = second_list;
    var head = 0u;
    var tail = 0u;
    while a != 0u && b != 0u {
        if is_drawn_before(b, a, offset) {
            let swapped = a;
            a = b;
            b = swapped;
        }
        if tail == 0u { head = a; } else { fragments[tail].next = a; }
        tail = a;
        a = fragments[a].next;
    }
    if tail == 0u { head = a | b; } else { fragments[tail].next = a | b; }
    return head;
}

// A natural merge sort over ascending and descending runs. Most lists are a single run.
fn sort_list(list: u32, offset: vec2<f32>) -> u32 {
    var run_stack: array<u32, 24>;
    var run_count = 0u;
    var head = list;
    var tail = list;
    var current = fragments[list].next;
    while head != 0u {
        let next = fragments[current].next;
        if current != 0u && is_drawn_before(current, head, offset) {
            fragments[current].next = head;
            head = current;
        } else if current != 0u && is_drawn_before(tail, current, offset) {
            fragments[tail].next = current;
            tail = current;
        } else {
            // Merge runs on each carry of the binary counter `run_count`, and all remaining runs at the end.
            fragments[tail].next = 0u;
            var stack_size = countOneBits(run_count);
            run_count += 1u;
            let final_size = select(countOneBits(run_count) - 1u, 0u, current == 0u);
            for (; stack_size > final_size; stack_size--) {
                head = merge_lists(run_stack[stack_size - 1u], head, offset);
            }
            run_stack[stack_size] = head;
            head = current;
            tail = current;
        }
        current = select(next, 0u, current == 0u);
    }
    return run_stack[0];
}

@compute @workgroup_size(WORKGROUP_SIZE, WORKGROUP_SIZE)
fn resolve(@builtin(global_invocation_id) id: vec3<u32>) {
    let pixel = vec2<i32>(id.xy) + region.origin;
    if !is_in_region(pixel) || atomicLoad(&heads.fragment_count) >= arrayLength(&fragments) {
        return;
    }
    var list = atomicLoad(&heads.pointers[get_pixel_index(pixel)]);
    if list == 0u {
        return;
    }
    for (var sample = SAMPLE_START; sample < SAMPLE_STOP; sample++) {
        var color = load_sample(pixel, sample);
        var stored = textureLoad(depths, pixel, sample).x * f32(region.sign);
        var stencil = load_stencil(pixel, sample);
        list = sort_list(list, get_sample_offset(sample));
        for (var current = list; current != 0u; current = fragments[current].next) {
            let fragment = fragments[current];
            let depth = evaluate_depth(current, get_sample_offset(sample));
            // The rasteriser rounds sample depths differently, so depths within `margin` compare equal.
            let slope = abs(fragment.depth_plane.y) + abs(fragment.depth_plane.z);
            let margin = select(slope / 256.0 + abs(stored) * 2.4e-7, 0.0, SAMPLE_COUNT == 1);
            let compare_bit = select(select(2u, 4u, depth < stored - margin), 1u, depth > stored + margin);
            let is_covered = ((fragment.raster_bits >> u32(26 + sample)) & 1u) == 1u;
            var test_result = select(1u, 2u, ((fragment.raster_bits >> 10u) & compare_bit) != 0u);
            if USES_STENCIL && is_covered {
                test_result = select(0u, test_result, run_stencil_test(fragment.stencil_bits, stencil));
                stencil = apply_stencil_op(fragment, stencil, test_result);
            }
            if is_covered && test_result == 2u {
                color = merge_fragment(color, fragment);
                stored = select(stored, depth, (fragment.raster_bits & WRITES_DEPTH) != 0u);
            }
        }
        resolved[get_pixel_index(pixel) * SAMPLE_COUNT + sample] = pack_sample(color);
    }
    atomicStore(&heads.pointers[get_pixel_index(pixel)], list);
    // lavapipe silently stops all loops after 65,535 iterations. This loop detects that by ending early.
    var iteration_count = 0u;
    while iteration_count < 2u + atomicLoad(&heads.hit_loop_limit) {
        iteration_count++;
    }
    if iteration_count < 2u {
        atomicStore(&heads.hit_loop_limit, 1u);
    }
}
