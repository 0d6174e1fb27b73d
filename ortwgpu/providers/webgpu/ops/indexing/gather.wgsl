$$ import "indices.wgsl" as indices with context
{{ indices.addressed() }}

fn run(i: u32) {
    set_y(i, get_data(addressed(i)));
}
