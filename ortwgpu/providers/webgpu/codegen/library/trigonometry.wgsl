// WGSL bounds the error of sin and cos only between -pi and pi, and only by 2^-11; their inverses are no better.

// The upper 32 bits of a product.
fn multiply_high(a: u32, b: u32) -> u32 {
    let inner = (a >> 16u) * (b & 0xffffu) + (((a & 0xffffu) * (b & 0xffffu)) >> 16u);
    let other = (a & 0xffffu) * (b >> 16u) + (inner & 0xffffu);
    return (a >> 16u) * (b >> 16u) + (inner >> 16u) + (other >> 16u);
}

// |x| / 2pi without its whole turns, as a 64-bit fraction (high word, low word), for |x| >= 0.5. This is Payne and
// Hanek's method: of the digits of 1 / 2pi, earlier ones give only whole turns and later ones are too small to matter.
fn fraction_of_a_turn(x: f32) -> vec2<u32> {
    var digits = array<u32, 8>(0x0u, 0x28be60dbu, 0x9391054au, 0x7f09d5f4u, 0x7d4d3770u, 0x36d8a566u, 0x4f10e410u, 0x7f9458eau);
    let skipped = max(exponent_of(x), 126u) - 118u;
    let word = skipped / 32u;
    let here = vec3(digits[word], digits[word + 1u], digits[word + 2u]);
    let next = vec3(here.yz, digits[word + 3u]);
    let window = (here << vec3(skipped % 32u)) | ((next >> vec3(1u)) >> vec3(31u - skipped % 32u));
    let significand = significand_of(x);
    let middle = significand * window.y;
    let low = middle + multiply_high(significand, window.z);
    return vec2(significand * window.x + multiply_high(significand, window.y) + u32(low < middle), low);
}

// Taylor series around the nearest quarter turn.
fn sine_and_cosine(x: f32) -> vec2<f32> {
    let turn = fraction_of_a_turn(x);
    let is_small = abs(x) < 0.75;
    let quarter = select((turn.x + 0x20000000u) >> 30u, 0u, is_small);
    let past_quarter = f32(bitcast<i32>(turn.x - (quarter << 30u))) + f32(turn.y) / 4294967296.0;
    let angle = select(past_quarter * (6.283185307179586 / 4294967296.0), abs(x), is_small);
    let s = angle * angle;
    let sine = angle * (1.0 - s * (1.0 / 6.0 - s * (1.0 / 120.0 - s * (1.0 / 5040.0 - s * (1.0 / 362880.0)))));
    let cosine = 1.0 - s * (0.5 - s * (1.0 / 24.0 - s * (1.0 / 720.0 - s * (1.0 / 40320.0))));
    var both = select(vec2(sine, cosine), vec2(cosine, -sine), (quarter & 1u) != 0u);
    both = select(both, -both, quarter >= 2u);
    both.x = select(both.x, -both.x, has_minus_sign(x));
    return select(vec2(not_a_number()), both, is_finite(x));
}

fn safe_sin(x: f32) -> f32 {
    return sine_and_cosine(x).x;
}

fn safe_cos(x: f32) -> f32 {
    return sine_and_cosine(x).y;
}

fn safe_tan(x: f32) -> f32 {
    let both = sine_and_cosine(x);
    return both.x / both.y;
}

// The angle of a slope whose rise and run are at least zero, by a series around 0, 45 or 90 degrees.
fn angle_of(rise: f32, run: f32) -> f32 {
    var nearby = vec3(0.0, rise, run);
    nearby = select(nearby, vec3(0.7853981634, rise - run, rise + run), rise > 0.4142135624 * run);
    nearby = select(nearby, vec3(1.5707963268, -run, rise), rise > 2.4142135624 * run);
    let slope = nearby.y / nearby.z;
    return nearby.x + odd_series(slope, -slope * slope);
}

fn safe_atan(x: f32) -> f32 {
    return keep_nan(with_sign_of(angle_of(min(abs(x), 1.0e30), 1.0), x), x);
}

fn safe_asin(x: f32) -> f32 {
    let angle = with_sign_of(angle_of(abs(x), safe_sqrt((1.0 - x) * (1.0 + x))), x);
    return select(angle, not_a_number(), magnitude_bits(x) > 0x3f800000u);
}

fn safe_acos(x: f32) -> f32 {
    let angle = 2.0 * angle_of(safe_sqrt(1.0 - x), safe_sqrt(1.0 + x));
    return select(angle, not_a_number(), magnitude_bits(x) > 0x3f800000u);
}
