$$ include "nbits.wgsl"

// One thread unpacks one word. Neighbouring threads take neighbouring columns, so their writes are neighbours too.
fn run(i: u32) {
    let column = i % u.columns;
    let index = i / u.columns;
    let word = word_of(column, index);
$$ for quad in range(8 // bits)
    let quad{{ quad }} = four_weights(word, {{ quad }}u);
$$ for lane in range(4)
    set_y((index * {{ 32 // bits }}u + {{ 4 * quad + lane }}u) * u.columns + column, quad{{ quad }}[{{ lane }}]);
$$ endfor
$$ endfor
}
