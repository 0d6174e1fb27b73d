var<private> code_book: array<f32, 16> = array({{ code_book | map("string") | join(", ") }});

// The upper half of a byte comes first.
fn run(i: u32) {
    let code = extractBits(get_codes(i / 2u), 4u - i % 2u * 4u, 4u);
    set_y(i, code_book[code] * get_scales(i / u.block_size));
}
