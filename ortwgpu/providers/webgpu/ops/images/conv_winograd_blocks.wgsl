$$ include "conv_winograd.wgsl"
$$ include "product_finishing.wgsl"

// Four results in a line: the nth is the sum over the points of point^n * m[point]. Infinity counts for the last only.
fn interpolate(m: Six) -> array<vec4<f32>, 4> {
    let near_even = m[1] + m[2];
    let near_odd = m[1] - m[2];
    let far_even = m[3] + m[4];
    let far_odd = m[3] - m[4];
    return array(
        m[0] + near_even + far_even,
        near * near_odd + far * far_odd,
        (near * near) * near_even + (far * far) * far_even,
        (near * near * near) * near_odd + (far * far * far) * far_odd + m[5],
    );
}

fn store(corner: Corner, down: u32, across: u32, output: u32, sum: vec4<f32>) {
    let row = corner.row + down;
    let column = corner.column + across;
    if (row < u.output_size0) & (column < u.output_size1) {
        finish(((corner.image * u.output_size0 + row) * u.output_size1 + column) * u.outputs + output, output, sum);
    }
}

fn plain_sum(corner: Corner, down: u32, across: u32, output: u32) -> vec4<f32> {
    var sum = vec4(0.0);
    for (var tap = 0u; tap < 9u; tap++) {
        for (var channel = 0u; channel < u.channels; channel++) {
            let x = pixel(corner, down + tap / 3u, across + tap % 3u, channel);
            let at = 4u * (tap * u.channels + channel) * u.outputs + output;
            sum += mat4x4(get_w(at), get_w(at + u.outputs), get_w(at + 2u * u.outputs), get_w(at + 3u * u.outputs)) * x;
        }
    }
    return sum;
}

// One thread takes four channels of one block: first down its columns, then along its rows.
fn run(i: u32) {
    let corner = corner_of(i / u.outputs);
    let output = i % u.outputs;
$$ for across in range(6)
    let column{{ across }} = interpolate(Six({% for down in range(6) %}get_sums({{ 6 * down + across }}u * u.count + i), {% endfor %}));
$$ endfor
    var size = vec4(0.0);
$$ for down in range(4)
    let row{{ down }} = interpolate(Six({% for across in range(6) %}column{{ across }}[{{ down }}], {% endfor %}));
    size += {% for across in range(4) %}{{ " + " if across }}abs(row{{ down }}[{{ across }}]){% endfor %};
$$ endfor

    // One infinity or NaN in a patch spoils its whole block, where it should reach only the windows that hold it.
    if !is_finite(size.x + size.y + size.z + size.w) {
        for (var each = 0u; each < 16u; each++) {
            store(corner, each / 4u, each % 4u, output, plain_sum(corner, each / 4u, each % 4u, output));
        }
        return;
    }
$$ for down in range(4)
    {% for across in range(4) %}store(corner, {{ down }}u, {{ across }}u, output, row{{ down }}[{{ across }}]); {% endfor %}
$$ endfor
}
