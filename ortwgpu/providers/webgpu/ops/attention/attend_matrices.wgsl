$$ include "attend_parts.wgsl"
$$ set unit, block, queries = layout.unit, layout.keys, layout.queries
$$ include "matrices.wgsl"
$$ set keys_at, values_at, weights_at, scores_at, _ = layout.starts(depth, value_depth)
$$ set chunks, value_chunks = depth // 2, value_depth // 2
$$ set weights_pitch, scores_pitch = block // 8 + 1, block // 4 + 1
$$ set rows, steps, columns = range(layout.rows // unit.m), range(4 * depth // unit.k), range(4 * value_depth // unit.n)
$$ set sharers = workgroup_size // queries
$$ set share = block // 4 // sharers

// The step up from attend_staged.wgsl: tensor cores take both products. No thread can look into a subgroup's matrix, so
// the scores pass through workgroup memory, where {{ sharers }} threads share each query's and turn them into weights.
// Fading the sums takes the same slow way. So the peak is not raised with every larger score, but only when a weight
// would pass exp(HEADROOM), which float16 still holds.
const HEADROOM = 8.0;
var<workgroup> memory: array<vec4u, {{ layout.chunks(depth, value_depth) }}>;   // each line has 16 bytes to spare, to spread over the banks
var<workgroup> shares: array<f32, {{ workgroup_size }}>;   // each thread's largest score, and at the end its total
var<workgroup> outgrown_at: u32;   // one more than the start of the latest block that needs a higher peak

{# A block travels from storage to registers while the one before it is used, and from there to `memory`. -#}
$$ macro fetch(name, length, start)
$$ for first in range(0, block * length, workgroup_size)
        next_{{ name }}{{ first }} = get_{{ name }}(head.{{ name }} + within(reach, {{ start }} + (thread + {{ first }}u) / {{ length }}u) * u.{{ name }}_row_stride + (thread + {{ first }}u) % {{ length }}u);
$$ endfor
$$- endmacro

$$ macro stage(name, length, at)
$$ for first in range(0, block * length, workgroup_size)
        {{ "if thread < %du " % (block * length - first) if first + workgroup_size > block * length }}{ memory[thread + {{ at + first }}u + (thread + {{ first }}u) / {{ length }}u] = next_{{ name }}{{ first }}; }
$$ endfor
$$- endmacro

{#- The sums pass through the scores' memory, a band at a time. The caller's text is for the vec4 `d`, at `at`. -#}
$$ macro each_sum(takes_them_back)
$$ for band in columns | batch(block // unit.n)
    workgroupBarrier();
$$ for r in rows
    {% for c in band %}subgroupMatrixStore<row_major>(&memory, group_scores + {{ r * unit.m * scores_pitch + loop.index0 * unit.n // 4 }}u, sums{{ r }}_{{ c }}, {{ scores_pitch }}u); {% endfor %}
$$ endfor
    workgroupBarrier();
    for (var i = sharer; i < {{ band | length * unit.n // 4 }}u; i += {{ sharers }}u) {
        let at = {{ scores_at }}u + row * {{ scores_pitch }}u + i;
        let d = {{ band[0] * unit.n // 4 }}u + i;
        {{ caller() }}
    }
$$ if takes_them_back
    workgroupBarrier();
$$ for r in rows
    {% for c in band %}sums{{ r }}_{{ c }} = subgroupMatrixLoad<Sums, row_major>(&memory, group_scores + {{ r * unit.m * scores_pitch + loop.index0 * unit.n // 4 }}u, {{ scores_pitch }}u); {% endfor %}
$$ endfor
$$ endif
$$ endfor
$$- endmacro

fn four_scores(head: Head, query: u32, key: u32, at: u32) -> vec4f {
    let products = bitcast<vec4f>(memory[at]) * u.query_scale;
    return vec4({% for j in range(4) %}score_of(head, query, min(key + {{ j }}u, u.length - 1u), products[{{ j }}]), {% endfor %});
}

fn only_seen(span: Span, key: u32, scores: vec4f) -> vec4f {
    return select(vec4(-infinity()), scores, vec4({% for j in range(4) %}is_seen(span, key + {{ j }}u), {% endfor %}));
}

fn run(group: u32, thread: u32) {
    let head = head_of(group);
    let reach = reach_of(head);
    let row = thread % {{ queries }}u;
    let sharer = thread / {{ queries }}u;
    let query = head.first_query + row;
    let span = span_of(head, query);
    let first_row = subgroup_index * {{ layout.rows }}u;
    let group_scores = {{ scores_at }}u + first_row * {{ scores_pitch }}u;
    {% for first in range(0, block * chunks, workgroup_size) %}var next_keys{{ first }}: vec4u; {% endfor %}
    {% for first in range(0, block * value_chunks, workgroup_size) %}var next_values{{ first }}: vec4u; {% endfor %}
{{ fetch("keys", chunks, "reach.start") }}
{{ fetch("values", value_chunks, "reach.start") }}

    if thread == 0u { outgrown_at = 0u; }
$$ for first in range(0, queries * chunks, workgroup_size)
    {{ "if thread < %du " % (queries * chunks - first) if first + workgroup_size > queries * chunks }}{ memory[thread + {{ first }}u + (thread + {{ first }}u) / {{ chunks }}u] = query_part(head, head.first_query + (thread + {{ first }}u) / {{ chunks }}u, (thread + {{ first }}u) % {{ chunks }}u); }
$$ endfor
    workgroupBarrier();
$$ for r in rows
$$ for step in steps
    let q{{ r }}_{{ step }} = subgroupMatrixLoad<Left, row_major>(&memory, (first_row + {{ r * unit.m }}u) * {{ chunks + 1 }}u + {{ step * unit.k // 8 }}u, {{ chunks + 1 }}u);
$$ endfor
    {% for c in columns %}var sums{{ r }}_{{ c }} = Sums(); {% endfor %}
$$ endfor
    workgroupBarrier();
{{ stage("keys", chunks, keys_at) }}
{{ fetch("keys", chunks, "reach.start + %du" % block) }}
    workgroupBarrier();
    var peak = lowest;
    var total = 0.0;

    for (var start = reach.start; start < reach.end; start += {{ block }}u) {
$$ for key in range(0, block, unit.n)
        {
            {% for r in rows %}var products{{ r }} = Sums(); {% endfor %}
$$ for step in steps
            let keys{{ step }} = subgroupMatrixLoad<Right, col_major>(&memory, {{ keys_at + key * (chunks + 1) + step * unit.k // 8 }}u, {{ chunks + 1 }}u);
            {% for r in rows %}products{{ r }} = subgroupMatrixMultiplyAccumulate(q{{ r }}_{{ step }}, keys{{ step }}, products{{ r }}); {% endfor %}
$$ endfor
            {% for r in rows %}subgroupMatrixStore<row_major>(&memory, group_scores + {{ r * unit.m * scores_pitch + key // 4 }}u, products{{ r }}, {{ scores_pitch }}u); {% endfor %}
        }
$$ endfor
        workgroupBarrier();
{{ stage("values", value_chunks, values_at) }}
{{ stage("keys", chunks, keys_at) }}
{{ fetch("values", value_chunks, "start + %du" % block) }}
{{ fetch("keys", chunks, "start + %du" % (2 * block)) }}

        let key = start + sharer * {{ 4 * share }}u;
$$ for i in range(share)
        var scores{{ i }} = four_scores(head, query, key + {{ 4 * i }}u, {{ scores_at + i }}u + row * {{ scores_pitch }}u + sharer * {{ share }}u);
$$ endfor
        if !(is_seen(span, key) & is_seen(span, key + {{ 4 * share - 1 }}u)) {
            {% for i in range(share) %}scores{{ i }} = only_seen(span, key + {{ 4 * i }}u, scores{{ i }}); {% endfor %}
        }
        let tops = {% for i in range(1, share) %}max(scores{{ i }}, {% endfor %}scores0{{ ")" * (share - 1) }};
        let top = max(max(tops.x, tops.y), max(tops.z, tops.w));
        shares[thread] = top;
        if top - peak > HEADROOM { outgrown_at = start + 1u; }

        for (var attempt = 0u; attempt < 2u; attempt++) {
            {% for i in range(share) %}let weights{{ i }} = weights_of(scores{{ i }} - peak); {% endfor %}
$$ for i in range(0, share, 2)
            memory[{{ weights_at + i // 2 }}u + row * {{ weights_pitch }}u + sharer * {{ share // 2 }}u] = vec4(bitcast<vec2u>(vec4<f16>(weights{{ i }})), bitcast<vec2u>(vec4<f16>(weights{{ i + 1 }})));
$$ endfor
            if workgroupUniformLoad(&outgrown_at) != start + 1u || attempt == 1u {
                total += dot({% for i in range(share) %}{{ " + " if i }}weights{{ i }}{% endfor %}, vec4(1.0));
                break;
            }
            let higher = {% for i in range(sharers) %}max(shares[row + {{ i * queries }}u], {% endfor %}peak{{ ")" * sharers }};
            let fade = weight_of(peak - higher);
            peak = higher;
            total *= fade;
            if start > reach.start {
{% call each_sum(true) %}memory[at] = bitcast<vec4u>(bitcast<vec4f>(memory[at]) * fade);{% endcall %}
            }
        }

$$ for key in range(0, block, unit.k)
        {
            {% for r in rows %}let weights{{ r }} = subgroupMatrixLoad<Left, row_major>(&memory, {{ weights_at + key // 8 }}u + (first_row + {{ r * unit.m }}u) * {{ weights_pitch }}u, {{ weights_pitch }}u); {% endfor %}
$$ for c in columns
            let values{{ c }} = subgroupMatrixLoad<Right, row_major>(&memory, {{ values_at + key * (value_chunks + 1) + c * unit.n // 8 }}u, {{ value_chunks + 1 }}u);
            {% for r in rows %}sums{{ r }}_{{ c }} = subgroupMatrixMultiplyAccumulate(weights{{ r }}, values{{ c }}, sums{{ r }}_{{ c }}); {% endfor %}
$$ endfor
        }
$$ endfor
    }

    shares[thread] = total;
    workgroupBarrier();
    total = {% for i in range(sharers) %}{{ " + " if i }}shares[row + {{ i * queries }}u]{% endfor %};
{% call each_sum(false) %}store(head, query, d, bitcast<vec4f>(memory[at]), total, peak);{% endcall %}
}
