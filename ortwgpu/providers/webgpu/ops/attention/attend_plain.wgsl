// Attention with one thread for each query: y = softmax(scores) * values, where score = query . key * scale.
//
// Softmax needs the largest score before it can start, which would take a second pass or a stored row of scores.
// Instead, the thread weights by the largest so far, and scales its sums down whenever a larger one comes.
// The steps up from it: attend.wgsl works on vec4s in registers, and attend_staged.wgsl on tiles of queries and keys.
{{ formula }}

fn run(query: u32) {
    let first_key = (query / u.queries) * u.length;
    var peak = -3.4028234663852886e38;   // the lowest float, so that a row masked wholly with it comes out uniform
    var total = 0.0;                     // of exp(score - peak)
    var sums = array<f32, {{ value_depth }}>();   // of exp(score - peak) * value

    let start = {{ "u32(max(get_starts(query), 0))" if "starts" in tensors else "0u" }};
    let end = {{ "min(u32(max(get_ends(query), 0)), u.length)" if "ends" in tensors else "u.length" }};
    for (var key = start; key < end; key++) {
        var product = 0.0;
        for (var d = 0u; d < u.depth; d++) {
            product += (get_q(query * u.depth + d) * u.query_scale) * get_keys((first_key + key) * u.depth + d);
        }
        let score = evaluate(query * u.length + key, product * u.score_scale);   // adds the mask, if there is one
        let higher = max(peak, score);
        let fade = exp(peak - higher);
        let weight = weight_of(score - higher);
        peak = higher;
        total = total * fade + weight;
        for (var d = 0u; d < {{ value_depth }}u; d++) {
            sums[d] = sums[d] * fade + weight * get_values((first_key + key) * {{ value_depth }}u + d);
        }
    }

    let gives_zeros = select(total == 0.0 && u.zero_if_hidden != 0u, u.zero_if_nan != 0u, is_nan(total));
    for (var d = 0u; d < {{ value_depth }}u; d++) {
        set_y(query * {{ value_depth }}u + d, select(sums[d] / total, 0.0, gives_zeros));
    }
}
