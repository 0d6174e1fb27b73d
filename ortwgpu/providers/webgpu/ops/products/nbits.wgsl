// Each column of the weights is `blocks` blocks of {{ block_words }} words, and each word holds {{ 32 // bits }} weights, lowest bits first.
struct Word { packed: u32, scale: f32, zero_point: f32 }

fn word_of(column: u32, index: u32) -> Word {
    let block = index / {{ block_words }}u;
$$ if zeros_are_packed
    let bytes = (u.blocks * {{ bits }}u + 7u) / 8u;
    let bit = block * {{ bits }}u;
    let zero_point = f32((get_zero_points(column * bytes + bit / 8u) >> (bit % 8u)) & {{ 2 ** bits - 1 }}u);
$$ else
    let zero_point = get_zero_points(column * u.blocks + block);
$$ endif
    return Word(get_words(column * u.blocks * {{ block_words }}u + index), get_scales(column * u.blocks + block), zero_point);
}

fn four_weights(word: Word, quad: u32) -> vec4f {
    let shifts = (4u * quad + vec4(0u, 1u, 2u, 3u)) * {{ bits }}u;
    return (vec4f((vec4(word.packed) >> shifts) & vec4({{ 2 ** bits - 1 }}u)) - word.zero_point) * word.scale;
}
