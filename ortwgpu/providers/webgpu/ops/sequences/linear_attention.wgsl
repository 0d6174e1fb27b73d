$$ set quads = range((depth + 3) // 4)
// One thread takes one column of one head's state through all tokens. The columns do not depend on each other, so
// there is no barrier, and the state stays in registers. providers/linear_attention.py has the formulas.
fn run(i: u32) {
    let column = i % u.size;
    let head = i / u.size % u.heads;
    let sequence = i / u.size / u.heads;
$$ if "starts" in tensors
    let start = u32(get_starts(sequence));
    let stop = u32(get_starts(sequence + 1u));
    let is_last = sequence + 1u == u.count / u.size / u.heads;
    if start > stop || stop > u.tokens || (sequence == 0u && start != 0u) || (is_last && stop != u.tokens) {
        report_fault();
        return;
    }
$$ else
    let start = sequence * u.tokens;
    let stop = start + u.tokens;
$$ endif
    let own = (sequence * u.heads + head) * {{ depth }}u * u.size + column;
$$ for quad in quads
    var state{{ quad }} = vec4({% for row in range(4 * quad, 4 * quad + 4) %}{{ "get_past(own + %du * u.size)" % row if row < depth else "0.0" }}, {% endfor %});
$$ endfor

    for (var token = start; token < stop; token++) {
        let at = token * u.heads + head;
        let key = (token * u.key_heads + head / (u.heads / u.key_heads)) * {{ quads | length }}u;
$$ if "decay" in tensors and tensors.decay.width == 1
        let fade = safe_exp(get_decay(at));
        {% for quad in quads %}state{{ quad }} *= fade; {% endfor %}
$$ elif "decay" in tensors
        {% for quad in quads %}state{{ quad }} *= exp(get_decay(at * {{ quads | length }}u + {{ quad }}u)); {% endfor %}
$$ endif
        var update = get_values(at * u.size + column);
$$ if "beta" in tensors
        let recalled = {% for quad in quads %}{{ " + " if quad }}state{{ quad }} * get_keys(key + {{ quad }}u){% endfor %};
        update = get_beta(at) * (update - dot(recalled, vec4(1.0)));
$$ endif
        {% for quad in quads %}state{{ quad }} += get_keys(key + {{ quad }}u) * update; {% endfor %}
$$ for reader in range(readers)
        {
            let output = head * {{ readers }}u + {{ reader }}u;
            let query = (token * u.query_heads + output / (u.heads * {{ readers }}u / u.query_heads)) * {{ quads | length }}u;
            let sums = {% for quad in quads %}{{ " + " if quad }}state{{ quad }} * get_queries(query + {{ quad }}u){% endfor %};
            set_y((at * {{ readers }}u + {{ reader }}u) * u.size + column, u.scale * dot(sums, vec4(1.0)));
        }
$$ endfor
    }

$$ for row in range(depth)
    set_present(own + {{ row }}u * u.size, state{{ row // 4 }}[{{ row % 4 }}]);
$$ endfor
}
