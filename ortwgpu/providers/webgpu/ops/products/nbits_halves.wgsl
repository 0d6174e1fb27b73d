// A strip's sums are taken in float16, in pairs of neighbours along K, which a GPU multiplies twice as fast as float32.
alias Pair = vec2<f16>;
alias Sum = Pair;
const ZERO = Sum();
struct Chunk { low: vec4<f16>, high: vec4<f16> }

// Weights are divided by this, which is exact, so that no sum can overflow.
const SHRINK = {{ 4 * 2 ** bits }}.0;

fn read_a(chunk: u32) -> Chunk {
    return Chunk(load_a(locate_a(2u * chunk)), load_a(locate_a(2u * chunk + 1u)));
}

// Two weights go straight into the mantissas of a pair of 0.25s.
fn unpack_pair(word: u32, shift: u32, zero_point: f32) -> Pair {
    let low = ((word >> shift) & {{ 2 ** bits - 1 }}u) << {{ 10 - bits }}u;
    let high = ((word >> (shift + {{ bits }}u)) & {{ 2 ** bits - 1 }}u) << {{ 26 - bits }}u;
    return Pair(unpack2x16float(low | high | 0x34003400u)) - f16(0.25 + zero_point / SHRINK);
}

fn unpack_chunk(column: Column, step: u32) -> Chunk {
$$ for i in range(4)
    let bit{{ i }} = (8u * step + {{ 2 * i }}u) * {{ bits }}u;
    let pair{{ i }} = unpack_pair(column.words[bit{{ i }} / 32u], bit{{ i }} % 32u, column.zero_point);
$$ endfor
    return Chunk(vec4(pair0, pair1), vec4(pair2, pair3));
}

fn pair_of(chunk: Chunk, word: u32) -> Pair {
    let four = select(chunk.low, chunk.high, word >= 2u);
    return select(four.xy, four.zw, word % 2u == 1u);
}

fn multiply(a: Chunk, b: Chunk, word: u32, sum: Sum) -> Sum {
    return fma(pair_of(a, word), pair_of(b, word), sum);
}

fn widen(sum: Sum, scale: f32) -> f32 {
    return f32(sum.x + sum.y) * scale;
}
