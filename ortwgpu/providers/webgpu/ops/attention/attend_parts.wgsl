{#- What the tuned attention kernels share: where a workgroup's head is, what becomes of a score, and the last step.
    Depths are counted in vec4s. -#}
{{ formula }}

// The largest score starts here, so a row that is masked wholly with this value comes out uniform, as in Softmax.
const lowest = {{ literal(-3.4028234663852886e38) }};

// Where each tensor's part for one head starts, and the first of the workgroup's queries.
struct Head { first_query: u32, {% for name in tensors %}{{ name }}: u32, {% endfor %}}

fn head_of(group: u32) -> Head {
    let blocks = (u.queries + {{ layout.queries - 1 }}u) / {{ layout.queries }}u;
    var head = Head();
$$ if "ends" in tensors
    // Late queries see the most keys. They go first, so that no long workgroup is left to run alone.
    var rest = group % (u.count / blocks);
    head.first_query = (blocks - 1u - group / (u.count / blocks)) * {{ layout.queries }}u;
$$ else
    var rest = group / blocks;
    head.first_query = (group - rest * blocks) * {{ layout.queries }}u;
$$ endif
$$ for axis in range(batch_axes) | reverse
$$ for name in tensors
    head.{{ name }} += (rest % u.batch_size{{ axis }}) * u.{{ name }}_batch_stride{{ axis }};
$$ endfor
    rest /= u.batch_size{{ axis }};
$$ endfor
    return head;
}

// A query past the last one redoes it, and is never stored.
$$ macro for_query(name, more="")
get_{{ name }}(head.{{ name }} + min(query, u.queries - 1u) * u.{{ name }}_row_stride{{ more }})
$$- endmacro

fn query_part(head: Head, query: u32, d: u32) -> q_value {
    return {{ for_query("q", " + d") }}{{ " * u.query_scale" if tensors.q.computed == "f32" }};
}

// Keys from `start` up to, but without, `end`.
struct Span { start: u32, end: u32 }

fn span_of(head: Head, query: u32) -> Span {
    let start = {{ "u32(max(%s, 0))" % for_query("starts") if "starts" in tensors else "0u" }};
    return Span(start, {{ "min(u32(max(%s, 0)), u.length)" % for_query("ends") if "ends" in tensors else "u.length" }});
}

// The keys that any of the workgroup's queries sees. No others are scored, which halves the work of a prompt.
fn reach_of(head: Head) -> Span {
    return Span(span_of(head, head.first_query).start, span_of(head, head.first_query + {{ layout.queries - 1 }}u).end);
}

// A key past the last redoes it, and gets no weight.
fn within(reach: Span, key: u32) -> u32 {
    return min(key, max(reach.end, 1u) - 1u);
}

fn is_seen(span: Span, key: u32) -> bool {
    return {{ "(key >= span.start) & " if "starts" in tensors }}(key < span.end);
}

// A mask that is the same for all queries is read without the query, so that they share the load.
fn score_of(head: Head, query: u32, key: u32, product: f32) -> f32 {
    let score = product{{ " * u.score_scale" if scales_up }};
$$ if formula
    return formula(
        score,
$$ for by_query in masks
$$ set mask = "in%d" % loop.index
        get_{{ mask }}(head.{{ mask }} + key * u.{{ mask }}_column_stride{{ " + min(query, u.queries - 1u) * u.%s_row_stride" % mask if by_query }}),
$$ endfor
    );
$$ else
    return score;
$$ endif
}

fn store(head: Head, query: u32, d: u32, sum: vec4<f32>, of_keys: f32, peak: f32) {
    let total = of_keys{{ " + weight_of(min(%s - peak, 80.0))" % for_query("sink") if "sink" in tensors }};
    let gives_zeros = select({{ "total == 0.0" if zero_if_hidden else "false" }}, {{ "true" if zero_if_nan else "false" }}, is_nan(total));
    if query < u.queries { set_y(head.y + query * u.y_row_stride + d, select(sum / total, vec4(0.0), gives_zeros)); }
}
