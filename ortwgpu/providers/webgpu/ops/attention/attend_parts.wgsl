{#- What both tuned attention kernels share: where a workgroup's head is, what becomes of a score, and the last step.
    Depths are counted in vec4s. -#}
{{ formula }}

// The largest score starts here, so a row that is masked wholly with this value comes out uniform, as in Softmax.
const lowest = {{ literal(-3.4028234663852886e38) }};

// Where each tensor's part for one head starts, and the first of the workgroup's queries.
struct Head { first_query: u32, {% for name in tensors %}{{ name }}: u32, {% endfor %}}

fn head_of(group: u32, queries_a_group: u32) -> Head {
    let blocks = (u.queries + queries_a_group - 1u) / queries_a_group;
    var rest = group / blocks;
    var head = Head();
    head.first_query = (group - rest * blocks) * queries_a_group;
$$ for axis in range(batch_axes) | reverse
$$ for name in tensors
    head.{{ name }} += (rest % u.batch_size{{ axis }}) * u.{{ name }}_batch_stride{{ axis }};
$$ endfor
    rest /= u.batch_size{{ axis }};
$$ endfor
    return head;
}

// A query past the last one redoes it, and is never stored.
fn query_part(head: Head, query: u32, d: u32) -> vec4<f32> {
    return get_q(head.q + min(query, u.queries - 1u) * u.q_row_stride + d) * u.query_scale;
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

fn store(head: Head, query: u32, d: u32, sum: vec4<f32>, total: f32) {
    let gives_zeros = select({{ "total == 0.0" if zero_if_hidden else "false" }}, {{ "true" if zero_if_nan else "false" }}, is_nan(total));
    if query < u.queries { set_y(head.y + query * u.y_row_stride + d, select(sum / total, vec4(0.0), gives_zeros)); }
}
