{#- `lanes` neighbouring threads share a row. Threads past the last row redo it, since all must reach each barrier. -#}
$$ macro start()
    let lane = thread % {{ lanes }}u;
    let own_row = group * {{ workgroup_size // lanes }}u + thread / {{ lanes }}u;
    let is_real = own_row < u.rows;
    let row = min(own_row, u.rows - 1u);
$$- endmacro

$$ macro each(index)
for (var {{ index }} = lane; {{ index }} < u.length; {{ index }} += {{ lanes }}u)
$$- endmacro

{#- Defines `name(value, thread)`, which gives all lanes of a row the `expression` of a and b over their values. -#}
$$ macro across_lanes(name, type, expression)
$$ if lanes > 1
var<workgroup> {{ name }}_values: array<{{ type }}, {{ workgroup_size }}>;
$$ endif
fn {{ name }}(value: {{ type }}, thread: u32) -> {{ type }} {
$$ if lanes == 1
    return value;
$$ else
    let lane = thread % {{ lanes }}u;
    workgroupBarrier();
    {{ name }}_values[thread] = value;
$$ for reach in (128, 64, 32, 16, 8, 4, 2, 1) if reach < lanes
    workgroupBarrier();
    if lane < {{ reach }}u {
        let a = {{ name }}_values[thread];
        let b = {{ name }}_values[thread + {{ reach }}u];
        {{ name }}_values[thread] = {{ expression }};
    }
$$ endfor
    workgroupBarrier();
    return {{ name }}_values[thread - lane];
$$ endif
}
$$- endmacro
