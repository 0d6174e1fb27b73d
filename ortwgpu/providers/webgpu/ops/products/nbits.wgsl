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

$$ set span = 16 if "zero_points" not in tensors or tensors.zero_points.computed == "u32" else bits
// Four weights of a word, before their scale. Converting integers is slow, so a weight's bits go straight into the
// mantissa of the power of two in which their lowest counts 1. That gives the power plus the weight. One shift brings
// {{ span }} bits there: 16, unless a zero point may have a fraction, which a larger power would round away.
fn four_weights(word: u32, quad: u32, zero_point: f32) -> vec4f {
    let starts = (4u * quad + vec4(0u, 1u, 2u, 3u)) * {{ bits }}u;
    let shifted = (vec4(word) >> (starts / {{ span }}u * {{ span }}u)) << vec4({{ 23 - span }}u);
    let places = starts % {{ span }}u + {{ 23 - span }}u;
    let powers = (150u - places) << vec4(23u);
    return bitcast<vec4f>((shifted & (vec4({{ 2 ** bits - 1 }}u) << places)) | powers) - (bitcast<vec4f>(powers) + zero_point);
}
