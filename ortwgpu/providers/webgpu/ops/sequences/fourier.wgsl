// The input holds transforms of length `done`. Each `radix` of them, evenly spaced, become one that is so much longer.
fn run(i: u32) {
    let place = i % u.length;
    let joined = u.done * u.radix;
    let first = i - place + (place / joined) * u.done + place % u.done;
    let angle_step = (place % joined) * (u.length / joined);

    var sum = vec2f();
    var angle = 0u;
    for (var part = 0u; part < u.radix; part++) {
        let at = first + part * (u.length / u.radix);
        let x = vec2(get_x(2u * at), get_x(2u * at + 1u));
        sum += x * get_turns(2u * angle) + vec2(-x.y, x.x) * get_turns(2u * angle + 1u);
        angle = (angle + angle_step) % u.length;
    }
    set_y(2u * i, sum.x);
    set_y(2u * i + 1u, sum.y);
}
