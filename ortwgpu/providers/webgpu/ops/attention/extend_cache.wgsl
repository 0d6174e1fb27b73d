// Every tensor is [batch, heads, places, size]: the past has `held` places, the new tokens `tokens`, the result `capacity`.
fn run(i: u32) {
    let feature = i % u.size;
    let place = i / u.size % u.capacity;
    let head = i / u.size / u.capacity;
    let past_length = min(u32(get_positions(head / u.heads)), u.held);
    var value = y_value();
    if place < past_length {
        value = get_past((head * u.held + place) * u.size + feature);
    } else if place < past_length + u.tokens {
        value = get_fresh((head * u.tokens + place - past_length) * u.size + feature);
    }
    set_y(i, value);
}
