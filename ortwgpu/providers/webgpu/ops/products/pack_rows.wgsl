// Rewrites rows of u.length elements as u.vectors vec4s, filled up with zeros.
fn run(i: u32) {
    let first = (i / u.vectors) * u.length;
    let column = (i % u.vectors) * 4u;
    var packed = y_value();
$$ for lane in range(4)
    if column + {{ lane }}u < u.length { packed[{{ lane }}] = get_x(first + column + {{ lane }}u); }
$$ endfor
    set_y(i, packed);
}
