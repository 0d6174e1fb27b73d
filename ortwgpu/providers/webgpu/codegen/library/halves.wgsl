// float16 for devices without `shader-f16`: two to a word, the even one in the low half, as in memory.

// The nearest float16, ties to even. `pack2x16float` may round either way and need not overflow to infinity.
fn half_bits(x: f32) -> u32 {
    let bits = magnitude_bits(x);
    let normal = min((bits - 0x38000000u + 0xfffu + ((bits >> 13u) & 1u)) >> 13u, 0x7c00u);
    let subnormal = u32(round(abs(x) * 16777216.0));
    let magnitude = select(select(normal, subnormal, bits < 0x38800000u), 0x7e00u, is_nan(x));
    return magnitude | ((bitcast<u32>(x) >> 16u) & 0x8000u);
}

fn words_of_halves(x: vec4f) -> vec2u {
    return vec2u(half_bits(x.x) | (half_bits(x.y) << 16u), half_bits(x.z) | (half_bits(x.w) << 16u));
}

fn halves_of_words(words: vec2u) -> vec4f {
    return vec4f(unpack2x16float(words.x), unpack2x16float(words.y));
}

fn half_of_word(word: u32, at: u32) -> f32 {
    return unpack2x16float(word >> (16u * (at & 1u))).x;
}
