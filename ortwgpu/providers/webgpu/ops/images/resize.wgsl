// The input is [outer, length, inner] and the result [outer, size, inner]. The tables are [size, taps].
fn run(i: u32) {
    let slice = i / u.inner;
    let row = (slice % u.size) * u.taps;
    let first = (slice / u.size) * u.length * u.inner + i % u.inner;
    if get_neighbours(row) < 0 {
        set_y(i, y_value(y_scalar(u.outside)));
        return;
    }
$$ if "weights" in tensors
    var sum = y_value();
    for (var tap = row; tap < row + u.taps; tap++) {
        sum += get_weights(tap) * get_x(first + u32(get_neighbours(tap)) * u.inner);
    }
    set_y(i, sum);
$$ else
    set_y(i, get_x(first + u32(get_neighbours(row)) * u.inner));
$$ endif
}
