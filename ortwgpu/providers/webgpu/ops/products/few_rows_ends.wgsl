{#- What comes before and after a product of few rows. -#}
{{ formula }}

fn first_weight_column(row: u32) -> u32 {
    return {{ "u32(get_picks(row)) * u.columns" if "picks" in tensors else "0u" }};
}

fn input(at: u32) -> vec4f {
    return get_x(at){{ " + get_skip(at)" if "skip" in tensors }};
}

// The norm's divisor is the same for a whole row, so it can wait until the products are summed.
fn finish(row: u32, column: u32, {% for i in range(sets) %}sums{{ i }}: f32, {% endfor %}squares: f32) {
    if row >= u.rows || column >= u.columns { return; }
    let at = row * u.columns + column;
    let factor = {{ "1.0 / sqrt(squares / f32(u.pieces * %du) + u.epsilon)" % (4 * quads) if "gamma" in tensors else "1.0" }};
$$ for i in range(sets)
    let a{{ i }} = sums{{ i }} * factor{{ " + get_bias(column + %du * u.columns)" % i if "bias" in tensors }};
$$ endfor
    set_y(at, {% if formula %}formula({% for i in range(sets + operands) %}{{ "a%d" % i if i < sets else "get_in%d(at)" % i }}, {% endfor %}){% else %}a0{% endif %});
}
