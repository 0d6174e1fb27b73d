{{ formula }}

fn run(i: u32) {
    set_y(i, evaluate(i));
}
