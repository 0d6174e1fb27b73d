$$ include "conv_winograd.wgsl"

// Six pixels in a line, at the points 0, near, -near, far, -far and infinity. Opposite points share their terms.
fn at_points(d: Six) -> Six {
    let near_even = d[4] - (far * far) * d[2];
    let near_odd = d[3] - (far * far) * d[1];
    let far_even = d[4] - (near * near) * d[2];
    let far_odd = d[3] - (near * near) * d[1];
    return Six(
        near_even - (near * near) * (d[2] - (far * far) * d[0]),
        near_even + near * near_odd,
        near_even - near * near_odd,
        far_even + far * far_odd,
        far_even - far * far_odd,
        d[5] - (far * far) * d[3] - (near * near) * near_odd,
    );
}

// One thread takes four channels of one patch: first along its rows, then down its columns.
fn run(i: u32) {
    let corner = corner_of(i / u.channels);
    let channel = i % u.channels;
$$ for down in range(6)
    let row{{ down }} = at_points(Six({% for across in range(6) %}pixel(corner, {{ down }}u, {{ across }}u, channel), {% endfor %}));
$$ endfor
$$ for across in range(6)
    let column{{ across }} = at_points(Six({% for down in range(6) %}row{{ down }}[{{ across }}], {% endfor %}));
    {% for down in range(6) %}set_y({{ 6 * down + across }}u * u.count + i, column{{ across }}[{{ down }}]); {% endfor %}
$$ endfor
}
