// One thread fills one row. `order` has the choices sorted by expert, and `starts` says where each expert's begin.
fn run(row: u32) {
    var first_row = 0u;
    var owner = -1;
    var token = 0u;
    for (var expert = 0u; expert < u.experts; expert++) {
        let start = u32(get_starts(expert));
        let count = u32(get_starts(expert + 1u)) - start;
        let stop = first_row + (count + u.height - 1u) / u.height * u.height;
        if row < stop {
            owner = i32(expert);
            if row - first_row < count {
                let choice = get_order(start + row - first_row);
                token = choice / u.k;
                set_rows(choice, i32(row));
            }
            break;
        }
        first_row = stop;
    }
    set_tokens(row, i32(token));
    if row % u.height == 0u { set_experts(row / u.height, owner); }
}
