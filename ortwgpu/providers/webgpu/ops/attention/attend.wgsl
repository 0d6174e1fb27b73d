$$ set mask_names = range(1, masks + 1) | map("string") | list
$$ set merged_at_once = 4
{{ formula }}

$$ if lanes_k > 1
var<workgroup> peaks: array<f32, {{ workgroup_size }}>;
var<workgroup> totals: array<f32, {{ workgroup_size }}>;
var<workgroup> shares: array<vec4<f32>, {{ workgroup_size * merged_at_once }}>;
$$ endif

fn finish(sum: vec4<f32>, total: f32) -> vec4<f32> {
$$ if nan_to_zero or hidden_to_zero
    return select(sum / total, vec4(0.0), {{ "is_nan(total) ||" if nan_to_zero else "!is_nan(total) &&" }} total == 0.0);
$$ else
    return sum / total;
$$ endif
}

// Each thread keeps, for its queries, the largest score so far, the sum of exp(score - largest), and the values
// weighted by the same terms. When a larger score comes, both sums are scaled down. The largest score starts at
// the lowest float, so a row that is masked wholly with that value comes out uniform, as it does in Softmax.
fn run(group: u32, thread: u32) {
    let blocks = (u.queries + {{ lanes_q * rows - 1 }}u) / {{ lanes_q * rows }}u;
    let lane_q = thread % {{ lanes_q }}u;
    let lane_k = {{ "thread / %du" % lanes_q if lanes_k > 1 else "0u" }};
    var rest = group / blocks;
    let first_query = (group - rest * blocks) * {{ lanes_q * rows }}u + lane_q;
    {% for name in tensors %}var {{ name }}_at = 0u; {% endfor %}
$$ for axis in range(batch_axes) | reverse
$$ for name in tensors
    {{ name }}_at += (rest % u.batch_size{{ axis }}) * u.{{ name }}_batch_stride{{ axis }};
$$ endfor
    rest /= u.batch_size{{ axis }};
$$ endfor
$$ for r in range(rows)
    let query{{ r }} = min(first_query + {{ r * lanes_q }}u, u.queries - 1u);
$$ for d in range(depth)
    let q{{ r }}_{{ d }} = get_q(q_at + query{{ r }} * u.q_row_stride + {{ d }}u) * u.scale;
$$ endfor
    var peak{{ r }} = {{ literal(-3.4028234663852886e38) }};
    var total{{ r }} = 0.0;
    {% for d in range(value_depth) %}var sum{{ r }}_{{ d }} = vec4(0.0); {% endfor %}
$$ endfor

    for (var start = lane_k; start < u.length; start += {{ lanes_k * keys_a_turn }}u) {
$$ for j in range(keys_a_turn)
        // A key past the last redoes it, with no weight.
        let key{{ j }} = min(start + {{ j * lanes_k }}u, u.length - 1u);
        let key_at{{ j }} = keys_at + key{{ j }} * u.keys_row_stride;
        {% for d in range(depth) %}let k{{ j }}_{{ d }} = get_keys(key_at{{ j }} + {{ d }}u); {% endfor %}
$$ for r in range(rows)
        let parts{{ r }}_{{ j }} = {% for d in range(depth) %}{{ " + " if d }}q{{ r }}_{{ d }} * k{{ j }}_{{ d }}{% endfor %};
        var score{{ r }}_{{ j }} = (parts{{ r }}_{{ j }}.x + parts{{ r }}_{{ j }}.y) + (parts{{ r }}_{{ j }}.z + parts{{ r }}_{{ j }}.w);
$$ if formula
        score{{ r }}_{{ j }} = formula(score{{ r }}_{{ j }}{% for m in mask_names %}, get_in{{ m }}(in{{ m }}_at + query{{ r }} * u.in{{ m }}_row_stride + key{{ j }} * u.in{{ m }}_column_stride){% endfor %});
$$ endif
$$ endfor
$$ endfor
$$ for r in range(rows)
        let higher{{ r }} = {% for j in range(keys_a_turn) %}max(score{{ r }}_{{ j }}, {% endfor %}peak{{ r }}{{ ")" * keys_a_turn }};
        let fade{{ r }} = exp(peak{{ r }} - higher{{ r }});
        peak{{ r }} = higher{{ r }};
$$ for j in range(keys_a_turn)
        let weight{{ r }}_{{ j }} = select(0.0, exp(score{{ r }}_{{ j }} - higher{{ r }}), start + {{ j * lanes_k }}u < u.length);
$$ endfor
        total{{ r }} = total{{ r }} * fade{{ r }}{% for j in range(keys_a_turn) %} + weight{{ r }}_{{ j }}{% endfor %};
$$ endfor
        {% for j in range(keys_a_turn) %}let value_at{{ j }} = values_at + key{{ j }} * u.values_row_stride; {% endfor %}
$$ for d in range(value_depth)
        {% for j in range(keys_a_turn) %}let v{{ j }}_{{ d }} = get_values(value_at{{ j }} + {{ d }}u); {% endfor %}
$$ for r in range(rows)
        sum{{ r }}_{{ d }} = sum{{ r }}_{{ d }} * fade{{ r }}{% for j in range(keys_a_turn) %} + weight{{ r }}_{{ j }} * v{{ j }}_{{ d }}{% endfor %};
$$ endfor
$$ endfor
    }

$$ for r in range(rows)
    let is_real{{ r }} = first_query + {{ r * lanes_q }}u < u.queries;
    let result_at{{ r }} = y_at + query{{ r }} * u.y_row_stride;
$$ if lanes_k == 1
    if is_real{{ r }} {
        {% for d in range(value_depth) %}set_y(result_at{{ r }} + {{ d }}u, finish(sum{{ r }}_{{ d }}, total{{ r }})); {% endfor %}
    }
$$ else
    {
        // The threads that shared a query bring their sums to a common largest score, and add them in a fixed order.
        workgroupBarrier();
        peaks[thread] = peak{{ r }};
        workgroupBarrier();
        var peak = peak{{ r }};
        for (var other = lane_q; other < {{ workgroup_size }}u; other += {{ lanes_q }}u) { peak = max(peak, peaks[other]); }
        let fade = exp(peak{{ r }} - peak);
        totals[thread] = total{{ r }} * fade;
$$ for some in range(value_depth) | batch(merged_at_once)
        workgroupBarrier();
        {% for d in some %}shares[{{ loop.index0 * workgroup_size }}u + thread] = sum{{ r }}_{{ d }} * fade; {% endfor %}
        workgroupBarrier();
        for (var part = lane_k; part < {{ some | length }}u && is_real{{ r }}; part += {{ lanes_k }}u) {
            var sum = vec4(0.0);
            var total = 0.0;
            for (var other = lane_q; other < {{ workgroup_size }}u; other += {{ lanes_q }}u) {
                sum += shares[part * {{ workgroup_size }}u + other];
                total += totals[other];
            }
            set_y(result_at{{ r }} + {{ some[0] }}u + part, finish(sum, total));
        }
$$ endfor
    }
$$ endif
$$ endfor
}
