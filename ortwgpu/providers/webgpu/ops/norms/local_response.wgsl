// The tensor is [batch, channels, pixels]. A window of even size reaches further up than down.
fn run(i: u32) {
    let channel = i / u.pixels % u.channels;
    let in_first_channel = i - channel * u.pixels;
    var squares = 0.0;
    for (var other = channel - min(channel, (u.size - 1u) / 2u); other < min(channel + u.size / 2u + 1u, u.channels); other++) {
        let x = get_x(in_first_channel + other * u.pixels);
        squares += x * x;
    }
    set_y(i, get_x(i) * pow(u.bias + u.alpha * squares, -u.beta));
}
