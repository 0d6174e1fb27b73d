// 64-bit integers as two words: x is the low one and y the high one. Each does what WGSL's own operator would.

fn words_of_i32(a: i32) -> vec2u {
    return vec2u(bitcast<u32>(a), bitcast<u32>(a >> 31u));
}

fn add_words(a: vec2u, b: vec2u) -> vec2u {
    let low = a.x + b.x;
    return vec2u(low, a.y + b.y + u32(low < a.x));
}

fn subtract_words(a: vec2u, b: vec2u) -> vec2u {
    return vec2u(a.x - b.x, a.y - b.y - u32(a.x < b.x));
}

// WGSL gives only the low word of a product, so the low words are multiplied in 16-bit halves.
fn multiply_words(a: vec2u, b: vec2u) -> vec2u {
    let first = (a.x >> 16u) * (b.x & 0xffffu) + (((a.x & 0xffffu) * (b.x & 0xffffu)) >> 16u);
    let second = (a.x & 0xffffu) * (b.x >> 16u) + (first & 0xffffu);
    let carried = (a.x >> 16u) * (b.x >> 16u) + (first >> 16u) + (second >> 16u);
    return vec2u(a.x * b.x, carried + a.x * b.y + a.y * b.x);
}

// A word shifted by 32 would stay as it is, so the bits that cross over go in two steps.
fn shift_left_words(a: vec2u, amount: u32) -> vec2u {
    let n = amount & 31u;
    let shifted = vec2u(a.x << n, (a.y << n) | ((a.x >> 1u) >> (31u - n)));
    return select(shifted, vec2u(0u, shifted.x), (amount & 32u) != 0u);
}

fn shift_right_u64(a: vec2u, amount: u32) -> vec2u {
    let n = amount & 31u;
    let shifted = vec2u((a.x >> n) | ((a.y << 1u) << (31u - n)), a.y >> n);
    return select(shifted, vec2u(shifted.y, 0u), (amount & 32u) != 0u);
}

fn shift_right_i64(a: vec2u, amount: u32) -> vec2u {
    let ones = vec2u(bitcast<u32>(bitcast<i32>(a.y) >> 31u));
    return shift_right_u64(a ^ ones, amount) ^ ones;
}

fn is_less_u64(a: vec2u, b: vec2u) -> bool {
    return select(a.y < b.y, a.x < b.x, a.y == b.y);
}

fn is_less_i64(a: vec2u, b: vec2u) -> bool {
    return is_less_u64(a ^ vec2u(0u, 0x80000000u), b ^ vec2u(0u, 0x80000000u));
}

// `a`, negated if the top bit of `other` is set.
fn times_sign_of(a: vec2u, other: vec2u) -> vec2u {
    return select(a, subtract_words(vec2u(), a), other.y >= 0x80000000u);
}

fn abs_u64(a: vec2u) -> vec2u {
    return a;
}

fn abs_i64(a: vec2u) -> vec2u {
    return times_sign_of(a, a);
}

fn sign_i64(a: vec2u) -> vec2u {
    return times_sign_of(vec2u(u32(any(a != vec2u())), 0u), a);
}

fn bit_length(a: vec2u) -> u32 {
    return select(64u - countLeadingZeros(a.y), 32u - countLeadingZeros(a.x), a.y == 0u);
}

// Long division, one bit of the quotient a turn. Division by zero gives the dividend.
fn divide_u64(a: vec2u, b: vec2u) -> vec2u {
    if all(b == vec2u()) { return a; }
    if (a.y | b.y) == 0u { return vec2u(a.x / b.x, 0u); }
    var left = a;
    var quotient = vec2u();
    for (var place = i32(bit_length(a)) - i32(bit_length(b)); place >= 0; place--) {
        let part = shift_left_words(b, u32(place));
        let fits = !is_less_u64(left, part);
        left = select(left, subtract_words(left, part), fits);
        quotient = shift_left_words(quotient, 1u) | vec2u(u32(fits), 0u);
    }
    return quotient;
}

fn divide_i64(a: vec2u, b: vec2u) -> vec2u {
    return times_sign_of(divide_u64(abs_i64(a), abs_i64(b)), a ^ b);
}

$$ for T in ("i64", "u64")
fn left_over_{{ T }}(a: vec2u, b: vec2u) -> vec2u {
    return select(subtract_words(a, multiply_words(divide_{{ T }}(a, b), b)), vec2u(), all(b == vec2u()));
}

fn min_{{ T }}(a: vec2u, b: vec2u) -> vec2u {
    return select(a, b, is_less_{{ T }}(b, a));
}

fn max_{{ T }}(a: vec2u, b: vec2u) -> vec2u {
    return select(a, b, is_less_{{ T }}(a, b));
}
$$ endfor

// Rounded once: the top 31 bits are converted, with the last one set if anything below them is.
fn f32_of_u64(a: vec2u) -> f32 {
    let dropped = max(bit_length(a), 31u) - 31u;
    let top = shift_right_u64(a, dropped);
    let is_inexact = any(shift_left_words(top, dropped) != a);
    return f32(i32(top.x | u32(is_inexact))) * bitcast<f32>((127u + dropped) << 23u);
}

fn f32_of_i64(a: vec2u) -> f32 {
    return with_sign_of(f32_of_u64(abs_i64(a)), select(1.0, -1.0, a.y >= 0x80000000u));
}

// The whole part of |x|, or the largest number if that does not fit.
fn whole_words_of(x: f32) -> vec2u {
    let significand = vec2u(significand_of(x), 0u);
    let exponent = exponent_of(x);
    let raised = shift_left_words(significand, exponent - 150u);
    let whole = select(raised, shift_right_u64(significand, min(150u - exponent, 63u)), exponent < 150u);
    return select(whole, vec2u(0xffffffffu), exponent > 190u);
}

fn u64_of_f32(x: f32) -> vec2u {
    return select(whole_words_of(x), vec2u(), has_minus_sign(x));
}

fn i64_of_f32(x: f32) -> vec2u {
    let whole = whole_words_of(x);
    let lowest = vec2u(0u, 0x80000000u);
    return select(min_u64(whole, ~lowest), subtract_words(vec2u(), min_u64(whole, lowest)), has_minus_sign(x));
}
