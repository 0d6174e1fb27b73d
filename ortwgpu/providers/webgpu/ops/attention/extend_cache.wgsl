// Every tensor is [batch, heads, places, size]: the past has `held` places, the new tokens `tokens`, the result
// `capacity`. With a past, all of the result is written. Without one it holds the past already, and takes the new tokens.
fn run(i: u32) {
    let places = {{ "u.capacity" if "past" in tensors else "u.tokens" }};
    let feature = i % u.size;
    let head = i / u.size / places;
    let past_length = min(u32(max(get_last(head / u.heads) + 1 - i32(u.tokens), 0)), u.held);
    let place = i / u.size % places{{ " + past_length" if "past" not in tensors }};
    var value = y_value();
$$ if "past" in tensors
    if place < past_length { value = get_past((head * u.held + place) * u.size + feature); }
$$ elif keeps_past
    if past_length != u.held {
        report_fault();
        return;
    }
$$ endif
$$ if "fresh" in tensors
    if place - past_length < u.tokens { value = get_fresh((head * u.tokens + place - past_length) * u.size + feature); }
$$ endif
    if place < u.capacity { set_y((head * u.capacity + place) * u.size + feature, value); }
}
