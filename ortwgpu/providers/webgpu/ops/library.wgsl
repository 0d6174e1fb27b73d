// Functions that any kernel may call. A shader gets only those that it uses.

// WGSL has no way to write infinity or NaN.
fn float_from_bits(bits: u32) -> f32 {
    return bitcast<f32>(bits);
}

// Drivers may take `x != x` to be false.
fn is_nan(x: f32) -> bool {
    return (bitcast<u32>(x) & 0x7fffffffu) > 0x7f800000u;
}

fn is_infinite(x: f32) -> bool {
    return (bitcast<u32>(x) & 0x7fffffffu) == 0x7f800000u;
}

// The built-in max and min may drop a NaN.
fn max_or_nan(a: f32, b: f32) -> f32 {
    return select(select(max(a, b), b, is_nan(b)), a, is_nan(a));
}

fn min_or_nan(a: f32, b: f32) -> f32 {
    return select(select(min(a, b), b, is_nan(b)), a, is_nan(a));
}

// The built-in may overflow to NaN for large values, and loses digits near zero.
fn safe_tanh(x: f32) -> f32 {
    let square = x * x;
    let near_zero = x + x * square * (-1.0 / 3.0 + square * (2.0 / 15.0 + square * (-17.0 / 315.0 + square * 62.0 / 2835.0)));
    let decay = exp(-2.0 * abs(x));
    let magnitude = (1.0 - decay) / (1.0 + decay);
    return select(select(magnitude, -magnitude, x < 0.0), near_zero, square < 0.0625);
}

fn sigmoid(x: f32) -> f32 {
    let decay = exp(-abs(x));
    return select(1.0, decay, x < 0.0) / (1.0 + decay);
}

// Abramowitz and Stegun 7.1.26, which is within 1.5e-7, and the Taylor series where that would be too coarse.
fn erf(x: f32) -> f32 {
    let square = x * x;
    let near_zero = x * (1.1283791671 + square * (-0.3761263890 + square * (0.1128379167 - square * 0.0268661706)));
    let t = 1.0 / (1.0 + 0.3275911 * abs(x));
    let tail = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))));
    let magnitude = 1.0 - tail * exp(-square);
    return select(select(magnitude, -magnitude, x < 0.0), near_zero, square < 0.0625);
}
