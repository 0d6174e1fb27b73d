// The tensor is [batch, tokens, heads, size]. Features past the pairs are copied.
fn run(i: u32) {
    let feature = i % u.size;
    if feature >= 2u * u.pairs {
        set_y(i, get_x(i));
        return;
    }
    var place = i / (u.size * u.heads);
$$ if "positions" in tensors
    let position = get_positions(place);
    if position < positions_scalar(0) || position >= positions_scalar(u.places) {
        report_fault();
        return;
    }
    place = u32(position);
$$ endif
$$ if interleaved
    let pair = feature / 2u;
    let is_first = feature % 2u == 0u;
    let apart = 1u;
$$ else
    let pair = feature % u.pairs;
    let is_first = feature < u.pairs;
    let apart = u.pairs;
$$ endif
    let partner = get_x(select(i - apart, i + apart, is_first));
    let angle = place * u.pairs + pair;
    set_y(i, get_x(i) * get_cos(angle) + select(partner, -partner, is_first) * get_sin(angle));
}
