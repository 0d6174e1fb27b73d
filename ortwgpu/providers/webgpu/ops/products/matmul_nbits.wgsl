$$ import "rows.wgsl" as rows with context
$$ include "nbits.wgsl"

{{ rows.across_lanes("row_sum", "f32", "a + b") }}

// A "row" is one element of the result, and its length is the words of one column of weights.
fn run(group: u32, thread: u32) {
{{ rows.start() }}
    let column = row % u.columns;
    let first = (row / u.columns) * u.length;
    var sums = vec4f();
    {{ rows.each("index") }} {
        let word = word_of(column, index);
$$ for quad in range(8 // bits)
        sums += get_a((first + index) * {{ 8 // bits }}u + {{ quad }}u) * four_weights(word, {{ quad }}u);
$$ endfor
    }
    let sum = row_sum(dot(sums, vec4(1.0)), thread);
    if is_real && lane == 0u { set_y(row, sum + get_bias(column)); }
}
