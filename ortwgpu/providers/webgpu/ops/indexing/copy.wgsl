// The accessors do all the work: either side may be transposed, sliced or broadcast.
fn run(i: u32) {
    set_y(i, y_value(get_x(i)));
}
