$$ include "attend_parts.wgsl"
$$ set lanes_q, lanes_k = layout.lanes_q, layout.lanes_k

// The algorithm of attend_plain.wgsl, with three steps up: a query and its sums are vec4s in registers, a turn of the
// loop takes four keys, and several threads may share a query's keys. Arrays stay in registers only if every index is
// a constant, so the template writes out the loops over the depth.
alias Query = array<vec4<f32>, {{ depth }}>;
alias Sums = array<vec4<f32>, {{ value_depth }}>;

fn score(head: Head, query: u32, q: Query, key: u32) -> f32 {
    let at = head.keys + key * u.keys_row_stride;
    let parts = {% for d in range(depth) %}{{ " + " if d }}q[{{ d }}] * get_keys(at + {{ d }}u){% endfor %};
    return score_of(head, query, key, (parts.x + parts.y) + (parts.z + parts.w));
}

fn faded_plus_values(head: Head, sums: Sums, fade: f32, keys: vec4<u32>, weights: vec4<f32>) -> Sums {
    let at = head.values + keys * u.values_row_stride;
    return Sums(
$$ for d in range(value_depth)
        sums[{{ d }}] * fade{% for j in "xyzw" %} + weights.{{ j }} * get_values(at.{{ j }} + {{ d }}u){% endfor %},
$$ endfor
    );
}

$$ if lanes_k > 1
$$ set at_once = 4
var<workgroup> peaks: array<f32, {{ workgroup_size }}>;
var<workgroup> totals: array<f32, {{ workgroup_size }}>;
var<workgroup> shares: array<vec4<f32>, {{ workgroup_size * at_once }}>;

// The threads that shared a query bring their sums to a common peak, and add them in a fixed order.
fn merge_and_store(head: Head, query: u32, thread: u32, own_peak: f32, own_total: f32, sums: Sums) {
    peaks[thread] = own_peak;
    workgroupBarrier();
    var peak = own_peak;
    for (var other = thread % {{ lanes_q }}u; other < {{ workgroup_size }}u; other += {{ lanes_q }}u) { peak = max(peak, peaks[other]); }
    let fade = exp(own_peak - peak);
    totals[thread] = own_total * fade;
$$ for some in range(value_depth) | batch(at_once)
    workgroupBarrier();
    {% for d in some %}shares[{{ loop.index0 * workgroup_size }}u + thread] = sums[{{ d }}] * fade; {% endfor %}
    workgroupBarrier();
    store_shares(head, query, thread, {{ some[0] }}u, {{ some | length }}u, peak);
$$ endfor
}

fn store_shares(head: Head, query: u32, thread: u32, first: u32, count: u32, peak: f32) {
    for (var part = thread / {{ lanes_q }}u; part < count; part += {{ lanes_k }}u) {
        var sum = vec4(0.0);
        var total = 0.0;
        for (var other = thread % {{ lanes_q }}u; other < {{ workgroup_size }}u; other += {{ lanes_q }}u) {
            sum += shares[part * {{ workgroup_size }}u + other];
            total += totals[other];
        }
        store(head, query, first + part, sum, total, peak);
    }
}
$$ endif

fn run(group: u32, thread: u32) {
    let head = head_of(group);
    let reach = reach_of(head);
    let query = head.first_query + thread % {{ lanes_q }}u;
    let q = Query({% for d in range(depth) %}query_part(head, query, {{ d }}u), {% endfor %});
    let span = span_of(head, query);
    var peak = lowest;
    var total = 0.0;
    var sums = Sums();

    for (var start = reach.start{{ " + thread / %du" % lanes_q if lanes_k > 1 }}; start < reach.end; start += {{ 4 * lanes_k }}u) {
        let wanted = start + vec4(0u, 1u, 2u, 3u) * {{ lanes_k }}u;
        let keys = min(wanted, vec4(reach.end - 1u));
        let scores = vec4({% for j in "xyzw" %}select(-infinity(), score(head, query, q, keys.{{ j }}), is_seen(span, wanted.{{ j }})), {% endfor %});
        let higher = max(max(max(scores.x, scores.y), max(scores.z, scores.w)), peak);
        let fade = exp(peak - higher);
        let weights = weights_of(scores - higher);
        peak = higher;
        total = total * fade + weights.x + weights.y + weights.z + weights.w;
        sums = faded_plus_values(head, sums, fade, keys, weights);
    }

$$ if lanes_k > 1
    merge_and_store(head, query, thread, peak, total, sums);
$$ else
    {% for d in range(value_depth) %}store(head, query, {{ d }}u, sums[{{ d }}], total, peak); {% endfor %}
$$ endif
}
