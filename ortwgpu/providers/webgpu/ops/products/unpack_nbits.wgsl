$$ include "nbits.wgsl"

// One thread unpacks one word. Neighbouring threads take neighbouring columns, so their writes are neighbours too.
fn run(i: u32) {
    let column = i % u.columns;
    let index = i / u.columns;
    let block = index / {{ block_words }}u;
    let word = get_words(column * u.blocks * {{ block_words }}u + index);
    let scale = scale_of(column, block);
    let zero_point = zero_point_of(column, block);
$$ for quad in range(8 // bits)
    let quad{{ quad }} = four_weights(word, {{ quad }}u, zero_point) * scale;
$$ for lane in range(4)
    set_y((index * {{ 32 // bits }}u + {{ 4 * quad + lane }}u) * u.columns + column, quad{{ quad }}[{{ lane }}]);
$$ endfor
$$ endfor
}
