fn run(i: u32) {
    set_y(i, get_start(0u) + y_value(i) * get_step(0u));
}
