// Making floats of 4-bit weights takes longer than a fast GPU needs to read them. Here they stay integers, and one
// instruction multiplies and adds four. Eight neighbours of a row are staged as 16-bit integers with a common scale,
// which keeps 15 bits of the largest where float16 has 11. Each is a high and a low byte, and both are signed.
struct Eight { bytes: vec4u, scale: f32 }   // high bytes of the even ones, of the odd ones, and then the low bytes
var<workgroup> scales: array<f32, {{ 4 * lanes * layout.rows }}>;
var<workgroup> totals: array<f32, {{ 4 * lanes * layout.rows }}>;

// This float's last bit counts 1. So adding to it rounds a float, and adding to its bits gives a float again.
const OFFSET = 12582912.0;

fn bytes_of(four: vec4u, shift: u32) -> u32 {
    let bytes = ((four >> vec4(shift)) & vec4(0xffu)) << vec4(0u, 8u, 16u, 24u);
    return bytes.x | bytes.y | bytes.z | bytes.w;
}

fn stage_eight(row: u32, piece: u32, eight: u32, low: vec4f, high: vec4f) {
    let tops = max(abs(low), abs(high));
    let scale = max(max(max(tops.x, tops.y), max(tops.z, tops.w)), 1e-30) / 32000.0;
    // The 128 makes the low byte count from -128 once its top bit is flipped.
    let even = bitcast<vec4u>(vec4(low.xz, high.xz) * (1.0 / scale) + (OFFSET + 128.0));
    let odd = bitcast<vec4u>(vec4(low.yw, high.yw) * (1.0 / scale) + (OFFSET + 128.0));
    let bytes = vec4(bytes_of(even, 8u), bytes_of(odd, 8u), bytes_of(even, 0u) ^ 0x80808080u, bytes_of(odd, 0u) ^ 0x80808080u);
    strip[place(row, eight, piece)] = bitcast<vec4f>(bytes);
    scales[row * {{ 4 * lanes }}u + 4u * piece + eight] = scale;
    // The sum is of the rounded numbers, so that a zero point cancels exactly. It carries a NaN, which integers cannot.
    let sum = bitcast<vec4i>(even + odd - 2u * bitcast<u32>(OFFSET + 128.0));
    let rounded = f32(sum.x + sum.y + sum.z + sum.w) * scale;
    let exact = dot(low + high, vec4(1.0));
    totals[row * {{ 4 * lanes }}u + 4u * piece + eight] = select(exact, rounded, is_finite(exact));
}

fn staged_eight(row: u32, piece: u32, eight: u32) -> Eight {
    return Eight(bitcast<vec4u>(strip[place(row, eight, piece)]), scales[row * {{ 4 * lanes }}u + 4u * piece + eight]);
}

fn eight_weights(piece: Piece, eight: u32) -> vec2u {
    return vec2(piece.words[eight], piece.words[eight] >> 4u) & vec2(0x0f0f0f0fu);
}

fn plus_products(sum: f32, x: Eight, w: vec2u) -> f32 {
    let high = dot4I8Packed(x.bytes.x, w.x) + dot4I8Packed(x.bytes.y, w.y);
    let whole = 256 * high + 0x4b400000 + dot4I8Packed(x.bytes.z, w.x) + dot4I8Packed(x.bytes.w, w.y);
    return fma(bitcast<f32>(whole) - OFFSET, x.scale, sum);
}

fn scaled(sum: f32, piece: Piece, row: u32, at: u32) -> f32 {
    let first = row * {{ 4 * lanes }}u + 4u * at;
    return (sum - piece.zero_point * (totals[first] + totals[first + 1u] + totals[first + 2u] + totals[first + 3u])) * piece.scale;
}
