$$ import "rows.wgsl" as rows with context
{{ rows.across_lanes("row_sum", "f32", "a + b") }}

fn row_mean(sum: x_value, thread: u32) -> f32 {
    return row_sum({{ "dot(sum, vec4(1.0))" if width == 4 else "sum" }}, thread) / f32(u.length * {{ width }}u);
}

// The variance is taken around the mean, in a second pass: E[x²] - E[x]² cancels badly when the mean is large.
fn run(group: u32, thread: u32) {
{{ rows.start() }}
    let first = row * u.length;
$$ if centered
    var sum = x_value();
    {{ rows.each("j") }} { sum += get_x(first + j); }
    let mean = row_mean(sum, thread);
$$ else
    let mean = 0.0;
$$ endif

    var squares = x_value();
    {{ rows.each("j") }} {
        let deviation = get_x(first + j) - mean;
        squares += deviation * deviation;
    }
    let inverse = 1.0 / sqrt(row_mean(squares, thread) + u.epsilon);

    if is_real {
        {{ rows.each("j") }} {
            let at = {{ "j" if per_row else "first + j" }};
            set_y(first + j, (get_x(first + j) - mean) * inverse * get_scale(at) + get_bias(at));
        }
    }
}
