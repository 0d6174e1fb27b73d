fn run(i: u32) {
    if get_x(i) < get_lowest(0u) || get_x(i) > get_highest(0u) { report_fault(); }
}
