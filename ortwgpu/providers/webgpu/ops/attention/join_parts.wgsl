// Each part of a head holds its weighted values, and then its largest score and the total of its weights.
fn run(i: u32) {
    let stride = u.vectors + 1u;
    let first = i / u.vectors * u.parts * stride;
    var peak = get_parts(first + u.vectors).x;
    for (var part = 1u; part < u.parts; part++) { peak = max(peak, get_parts(first + part * stride + u.vectors).x); }
    var sum = vec4f();
    var total = 0.0;
    for (var part = 0u; part < u.parts; part++) {
        let own = get_parts(first + part * stride + u.vectors);
        sum += exp(own.x - peak) * get_parts(first + part * stride + i % u.vectors);
        total += exp(own.x - peak) * own.y;
    }
    set_y(i, sum / total);
}
