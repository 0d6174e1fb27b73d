// Each column of the weights is `blocks` blocks of {{ block_words }} words, and each word holds {{ 32 // bits }} weights, lowest bits first.
fn scale_of(column: u32, block: u32) -> f32 {
    return get_scales(column * u.blocks + block);
}

fn zero_point_of(column: u32, block: u32) -> f32 {
$$ if "zero_points" not in tensors
    return {{ 2 ** (bits - 1) }}.0;
$$ elif tensors.zero_points.computed == "u32"
    let bytes = (u.blocks * {{ bits }}u + 7u) / 8u;
    let bit = block * {{ bits }}u;
    return f32((get_zero_points(column * bytes + bit / 8u) >> (bit % 8u)) & {{ 2 ** bits - 1 }}u);
$$ else
    return get_zero_points(column * u.blocks + block);
$$ endif
}

// Four weights of a word, before their scale. Converting integers is slow, so the bits go straight into the top of the
// mantissa of {{ 2 ** bits }}.0, which gives {{ 2 ** bits }} more than the weight.
fn four_weights(word: u32, quad: u32, zero_point: f32) -> vec4f {
    let shifts = (4u * quad + vec4(0u, 1u, 2u, 3u)) * {{ bits }}u;
    let mantissas = ((vec4(word) >> shifts) & vec4({{ 2 ** bits - 1 }}u)) << vec4({{ 23 - bits }}u);
    return bitcast<vec4f>(mantissas | vec4({{ 127 + bits }}u << 23u)) - ({{ 2 ** bits }}.0 + zero_point);
}
