$$ include "attend_parts.wgsl"
$$ set lanes_q, lanes_k = layout.lanes_q, layout.lanes_k
$$ set quads = range(layout.rows // 4)
$$ set own_keys = range(layout.keys)
$$ set own_depths = range((value_depth + lanes_k - 1) // lanes_k)
$$ set all_quads = lanes_q * layout.rows // 4
$$ set block = lanes_k * layout.keys
$$ set pitch = layout.pitch(depth, value_depth)

// The step up from attend.wgsl for long sequences: both products are tiled as in product_staged.wgsl. A workgroup takes
// {{ 4 * all_quads }} queries through blocks of {{ block }} keys. The lanes of a score, a peak or a total are four queries, a "quad".
// {{ lanes_k }} threads share a quad: they divide the keys among them for the scores, and the depth for the sums.
var<workgroup> queries: array<vec4<f32>, {{ 4 * depth * all_quads }}>;   // [element of the depth][quad]
var<workgroup> strip: array<vec4<f32>, {{ block * pitch }}>;   // [key][depth]: a block's keys, and then its values
var<workgroup> weights: array<vec4<f32>, {{ block * (all_quads + 1) }}>;   // [key][quad]
var<workgroup> shares: array<vec4<f32>, {{ lanes_k * (all_quads + 1) }}>;   // [lane][quad]: peaks, and at the end totals

// Four columns of a quad: the parts of its queries that meet one vec4 of a key, or one vec4 of sums for each query.
struct Four { x: vec4<f32>, y: vec4<f32>, z: vec4<f32>, w: vec4<f32> }

fn plus_product(sum: vec4<f32>, q: Four, key: vec4<f32>) -> vec4<f32> {
    return sum + q.x * key.x + q.y * key.y + q.z * key.z + q.w * key.w;
}

fn plus_weighted(sums: Four, weight: vec4<f32>, value: vec4<f32>) -> Four {
    return Four(sums.x + weight.x * value, sums.y + weight.y * value, sums.z + weight.z * value, sums.w + weight.w * value);
}

fn faded(sums: Four, fade: vec4<f32>) -> Four {
    return Four(sums.x * fade.x, sums.y * fade.y, sums.z * fade.z, sums.w * fade.w);
}

fn stage_queries(head: Head, thread: u32) {
    for (var i = thread; i < {{ depth * all_quads }}u; i += {{ workgroup_size }}u) {
        let quad = i % {{ all_quads }}u;
        let d = i / {{ all_quads }}u;
        let columns = transpose(mat4x4({% for r in range(4) %}query_part(head, head.first_query + 4u * quad + {{ r }}u, d), {% endfor %}));
        {% for c in range(4) %}queries[(4u * d + {{ c }}u) * {{ all_quads }}u + quad] = columns[{{ c }}]; {% endfor %}
    }
}

fn quad_scores(head: Head, quad: u32, spans: array<Span, 4>, key: u32, products: vec4<f32>) -> vec4<f32> {
    let first = head.first_query + 4u * quad;
    let scores = vec4({% for r in range(4) %}score_of(head, first + {{ r }}u, min(key, u.length - 1u), products[{{ r }}]), {% endfor %});
    return select(vec4(-infinity()), scores, vec4({% for r in range(4) %}is_seen(spans[{{ r }}], key), {% endfor %}));
}

{#- A block travels from storage to registers while the one before it is used, and from there to the strip. -#}
$$ macro fetch(name, vectors, start)
$$ for first in range(0, block * vectors, workgroup_size)
$$ set key = "%s + (thread + %du) / %du" % (start, first, vectors)
        next{{ loop.index0 }} = get_{{ name }}(head.{{ name }} + within(reach, {{ key }}) * u.{{ name }}_row_stride + (thread + {{ first }}u) % {{ vectors }}u);
$$ endfor
$$- endmacro

$$ macro stage(vectors)
$$ for first in range(0, block * vectors, workgroup_size)
        {{ "if thread < %du " % (block * vectors - first) if first + workgroup_size > block * vectors }}{ strip[((thread + {{ first }}u) / {{ vectors }}u) * {{ pitch }}u + (thread + {{ first }}u) % {{ vectors }}u] = next{{ loop.index0 }}; }
$$ endfor
$$- endmacro

$$ macro compute_scores()
        {% for r in quads %}{% for j in own_keys %}var score{{ r }}_{{ j }} = vec4(0.0); {% endfor %}{% endfor %}
        for (var d = 0u; d < {{ depth }}u; d++) {
$$ for r in quads
            let q{{ r }} = Four({% for c in range(4) %}queries[(4u * d + {{ c }}u) * {{ all_quads }}u + quad{{ r }}], {% endfor %});
$$ endfor
$$ for j in own_keys
            let key{{ j }} = strip[(lane + {{ j * lanes_k }}u) * {{ pitch }}u + d];
            {% for r in quads %}score{{ r }}_{{ j }} = plus_product(score{{ r }}_{{ j }}, q{{ r }}, key{{ j }}); {% endfor %}
$$ endfor
        }
$$ for r in quads
$$ for j in own_keys
        score{{ r }}_{{ j }} = quad_scores(head, quad{{ r }}, spans{{ r }}, start + lane + {{ j * lanes_k }}u, score{{ r }}_{{ j }});
$$ endfor
        shares[lane * {{ all_quads + 1 }}u + quad{{ r }}] = {% for j in own_keys %}max(score{{ r }}_{{ j }}, {% endfor %}peak{{ r }}{{ ")" * layout.keys }};
$$ endfor
$$- endmacro

$$ macro turn_scores_into_weights()
$$ for r in quads
        var higher{{ r }} = peak{{ r }};
        for (var other = 0u; other < {{ lanes_k }}u; other++) { higher{{ r }} = max(higher{{ r }}, shares[other * {{ all_quads + 1 }}u + quad{{ r }}]); }
        let fade{{ r }} = exp(peak{{ r }} - higher{{ r }});
        peak{{ r }} = higher{{ r }};
        total{{ r }} *= fade{{ r }};
        {% for c in own_depths %}sums{{ r }}_{{ c }} = faded(sums{{ r }}_{{ c }}, fade{{ r }}); {% endfor %}
$$ for j in own_keys
        score{{ r }}_{{ j }} = weights_of(score{{ r }}_{{ j }} - peak{{ r }});
        total{{ r }} += score{{ r }}_{{ j }};
        weights[(lane + {{ j * lanes_k }}u) * {{ all_quads + 1 }}u + quad{{ r }}] = score{{ r }}_{{ j }};
$$ endfor
$$ endfor
$$- endmacro

$$ macro add_weighted_values()
        for (var key = 0u; key < {{ block }}u; key++) {
            {% for r in quads %}let weight{{ r }} = weights[key * {{ all_quads + 1 }}u + quad{{ r }}]; {% endfor %}
$$ for c in own_depths
            let value{{ c }} = strip[key * {{ pitch }}u + {{ "min(lane + %du, %du)" % (c * lanes_k, value_depth - 1) }}];
            {% for r in quads %}sums{{ r }}_{{ c }} = plus_weighted(sums{{ r }}_{{ c }}, weight{{ r }}, value{{ c }}); {% endfor %}
$$ endfor
        }
$$- endmacro

fn store_quad(head: Head, quad: u32, d: u32, sums: Four, peak: vec4<f32>) {
    var total = vec4(0.0);
    for (var other = 0u; other < {{ lanes_k }}u; other++) { total += shares[other * {{ all_quads + 1 }}u + quad]; }
    if d < {{ value_depth }}u {
        {% for name in "xyzw" %}store(head, head.first_query + 4u * quad + {{ loop.index0 }}u, d, sums.{{ name }}, total.{{ name }}, peak.{{ name }}); {% endfor %}
    }
}

fn run(group: u32, thread: u32) {
    let head = head_of(group);
    let reach = reach_of(head);
    // Four neighbouring threads are two quads by two lanes, so that they read the same words in pairs.
    let lane = (thread / 2u) % {{ lanes_k }}u;
$$ for r in quads
    let quad{{ r }} = thread % 2u + (thread / {{ 2 * lanes_k }}u) * 2u + {{ r * lanes_q }}u;
    let spans{{ r }} = array({% for i in range(4) %}span_of(head, head.first_query + 4u * quad{{ r }} + {{ i }}u), {% endfor %});
    var peak{{ r }} = vec4(lowest);
    var total{{ r }} = vec4(0.0);
    {% for c in own_depths %}var sums{{ r }}_{{ c }} = Four(); {% endfor %}
$$ endfor
    {% for _ in range(0, block * ([depth, value_depth] | max), workgroup_size) %}var next{{ loop.index0 }}: vec4<f32>; {% endfor %}
{{ fetch("keys", depth, "reach.start") }}
    stage_queries(head, thread);

    for (var start = reach.start; start < reach.end; start += {{ block }}u) {
{{ stage(depth) }}
{{ fetch("values", value_depth, "start") }}
        workgroupBarrier();
{{ compute_scores() }}
        workgroupBarrier();
{{ stage(value_depth) }}
{{ fetch("keys", depth, "start + %du" % block) }}
{{ turn_scores_into_weights() }}
        workgroupBarrier();
{{ add_weighted_values() }}
        workgroupBarrier();
    }

    {% for r in quads %}shares[lane * {{ all_quads + 1 }}u + quad{{ r }}] = total{{ r }}; {% endfor %}
    workgroupBarrier();
$$ for r in quads
    {% for c in own_depths %}store_quad(head, quad{{ r }}, lane + {{ c * lanes_k }}u, sums{{ r }}_{{ c }}, peak{{ r }}); {% endfor %}
$$ endfor
}
