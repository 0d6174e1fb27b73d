// A was rounded to bytes, with a scale for each strip of a row. One instruction multiplies and adds four of them.
alias Sum = i32;
alias Chunk = vec4u;
$$ set in_high_halves = bits == 4 and "zero_points" not in tensors
const SHRINK = {{ 1 / 16 if in_high_halves else 1.0 }};

// Sums start at the bits of this float, whose last bit counts 1. So they are floats too, and need no conversion.
const OFFSET = 12582912.0;
const ZERO = 0x4b400000i;

fn read_a(chunk: u32) -> Chunk {
    return get_a(chunk);
}

// A word's even weights come before its odd ones, and `round_rows.wgsl` puts A in the same order.
fn unpack_chunk(column: Column, step: u32) -> Chunk {
$$ if bits == 8
    let at = 4u * step;
    return vec4(column.words[at], column.words[at + 1u], column.words[at + 2u], column.words[at + 3u]) ^ vec4(0x80808080u);
$$ elif in_high_halves
    let words = vec2(column.words[2u * step], column.words[2u * step + 1u]);
    // In the high half of a signed byte, with its top bit flipped, a weight counts 16 * (weight - 8).
    return ((words.xxyy << vec4(4u, 0u, 4u, 0u)) & vec4(0xf0f0f0f0u)) ^ vec4(0x80808080u);
$$ else
    let words = vec2(column.words[2u * step], column.words[2u * step + 1u]);
    let bytes = (words.xxyy >> vec4(0u, 4u, 0u, 4u)) & vec4(0x0f0f0f0fu);
    // Adding 128 first keeps a byte from borrowing from the next.
    return (bytes + (128u - u32(column.zero_point)) * 0x01010101u) ^ vec4(0x80808080u);
$$ endif
}

fn multiply(a: Chunk, b: Chunk, word: u32, sum: Sum) -> Sum {
    return sum + dot4I8Packed(a[word], b[word]);
}

fn widen(sum: Sum, scale: f32) -> f32 {
    return fma(bitcast<f32>(sum), scale, -OFFSET * scale);
}
