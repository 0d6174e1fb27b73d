// The data is [outer, length, inner] and the result [outer, picks, inner].
fn run(i: u32) {
    let slice = i / u.inner;
    let outer = slice / u.picks;
    let length = indices_scalar(u.length);
    var index = get_indices(slice % u.picks);
    if index < indices_scalar(0) { index += length; }
    if index < indices_scalar(0) || index >= length {
        report_fault();
        index = indices_scalar(0);
    }
    set_y(i, get_data((outer * u.length + u32(index)) * u.inner + i % u.inner));
}
