// Rows are staged as float32, and each weight becomes one.
struct Eight { low: vec4f, high: vec4f }

fn stage_eight(row: u32, piece: u32, eight: u32, low: vec4f, high: vec4f) {
    strip[place(row, eight, piece)] = low;
    strip[place(row, eight + {{ eights }}u, piece)] = high;
}

fn staged_eight(row: u32, piece: u32, eight: u32) -> Eight {
    return Eight(strip[place(row, eight, piece)], strip[place(row, eight + {{ eights }}u, piece)]);
}

fn eight_weights(piece: Piece, eight: u32) -> Eight {
    return Eight({% for i in range(2) %}four_weights(piece.words{{ "[(2u * eight + %du) / %du]" % (i, 8 // bits) if words > 1 }}, (2u * eight + {{ i }}u) % {{ 8 // bits }}u, piece.zero_point), {% endfor %});
}

fn plus_products(sum: f32, x: Eight, w: Eight) -> f32 {
    return {% for half in ("low", "high") %}{% for i in "xyzw" %}fma(x.{{ half }}.{{ i }}, w.{{ half }}.{{ i }}, {% endfor %}{% endfor %}sum{{ ")" * 8 }};
}

fn scaled(sum: f32, piece: Piece, row: u32, at: u32) -> f32 {
    return sum * piece.scale;
}
