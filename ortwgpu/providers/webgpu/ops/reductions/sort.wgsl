// One round of a stable merge sort. A run stands for u.span neighbours in a row, and holds the positions of the first
// u.held of them in sorted order. Each element finds its place in the merged run by counting, with a binary search in
// each of the other runs, the elements that go before it.
fn position(row: u32, run_index: u32, place: u32) -> u32 {
    return {{ "run_index" if is_first else "get_order((row * u.runs + run_index) * u.held + place)" }};
}

fn key(row: u32, at: u32) -> {{ "u32" if is_float else "x_scalar" }} {
    let value = get_x(row * u.length + at);
    return {{ "float_order(value)" if is_float else "value" }};
}

fn held_by(run_index: u32) -> u32 {
    return min(u.held, u.length - run_index * u.span);
}

fn run(i: u32) {
    let row = i / (u.runs * u.held);
    let own_run = i / u.held % u.runs;
    var place = i % u.held;
    if place >= held_by(own_run) { return; }
    let own = position(row, own_run, place);
    let own_key = key(row, own);
    let merged = own_run / {{ ways }}u;
    for (var other = merged * {{ ways }}u; other < min((merged + 1u) * {{ ways }}u, u.runs) && place < u.merged_held; other++) {
        var low = 0u;
        var high = select(held_by(other), 0u, other == own_run);
        while low < high {
            let middle = (low + high) / 2u;
            let rival = key(row, position(row, other, middle));
            let goes_before = (rival {{ ">" if descending else "<" }} own_key) | ((rival == own_key) & (other < own_run));
            if goes_before { low = middle + 1u; } else { high = middle; }
        }
        place += low;
    }
    if place < u.merged_held { set_y((row * u.merged_runs + merged) * u.merged_held + place, own); }
}
