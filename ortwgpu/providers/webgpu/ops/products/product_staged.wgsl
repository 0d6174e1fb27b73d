$$ include "product_vectors.wgsl"
$$ set rows, vectors = range(tile.rows), range(tile.columns // 4)
$$ set steps, tile_vectors = tile.depth // 4, tile.width // 4
$$ set a_count, b_count = tile.height * steps, tile_vectors * steps
$$ set a_turns, b_turns = range(0, a_count, workgroup_size), range(0, b_count, workgroup_size)

// The step up from product_direct.wgsl: the workgroup copies a strip of A and one of B to its own memory, where every
// thread reuses them. The next strips travel into registers while these are multiplied. Sums are named variables, so
// that they stay in registers.
var<workgroup> strip_a: array<Operand, {{ tile.height * tile.pitch }}>;   // [row][depth]
var<workgroup> strip_b: array<Operand, {{ tile.depth * tile_vectors }}>;   // [depth][vec4 of a Block][column]

// Where in the tile a thread's rows and vectors of columns are. Four neighbouring threads are two rows by two columns,
// so that they read the same words in pairs, and a thread's columns come in runs of 16 bytes.
fn own_row(thread: u32, r: u32) -> u32 {
    return thread % 2u + 2u * (thread / {{ 2 * tile.lanes_n }}u) + r * {{ tile.lanes_m }}u;
}

fn own_column(thread: u32, c: u32) -> u32 {
$$ set run = 2 if tile.in_halves and tile.columns % 8 == 0 else 1
    return ((thread / 2u) % {{ tile.lanes_n }}u + (c / {{ run }}u) * {{ tile.lanes_n }}u) * {{ run }}u + c % {{ run }}u;
}

{#- Threads take turns to carry a strip's parts, and the last turn may not need them all. -#}
$$ macro carries(first, count)
{{ "thread < %du" % (count - first) if first + workgroup_size > count else "true" }}
$$- endmacro

$$ macro fetch(start)
        let depth = {{ start }} + thread % {{ steps }}u;
        let spot = depth_spot(depth);
$$ for i in a_turns
        {{ "next_a%d = Operand(); if depth < place.stop " % i if ragged }}{ next_a{{ i }} = read_a(row{{ i }}, spot); }
$$ endfor
$$ for i in b_turns
        {{ "next_b%d = Block(); " % i if ragged }}if {{ carries(i, b_count) }}{{ " && %s + b_step%d < place.stop" % (start, i) if ragged }} {
            next_b{{ i }} = read_b(place, {{ start }} + b_step{{ i }}, place.first_column + b_column{{ i }});
        }
$$ endfor
$$- endmacro

$$ macro stage()
$$ for i in a_turns
        if {{ carries(i, a_count) }} { strip_a[(thread / {{ steps }}u + {{ i // steps }}u) * {{ tile.pitch }}u + thread % {{ steps }}u] = next_a{{ i }}; }
$$ endfor
$$ for i in b_turns
        if {{ carries(i, b_count) }} {
            let block = {{ "transposed" if tile.in_halves }}(next_b{{ i }});
$$ for name in "xyzw"
            strip_b[(4u * b_step{{ i }} + {{ loop.index0 }}u) * {{ tile_vectors }}u + b_column{{ i }}] = block.{{ name }};
$$ endfor
        }
$$ endfor
$$- endmacro

$$ macro multiply_strips()
$$ for step in range(steps)
        {
$$ for r in rows
            let a{{ r }} = strip_a[own_row(thread, {{ r }}u) * {{ tile.pitch }}u + {{ step }}u];
$$ endfor
$$ for name in "xyzw"
$$ set strip_row = 4 * step + loop.index0
$$ for c in vectors
            let b{{ name }}{{ c }} = strip_b[{{ strip_row * tile_vectors }}u + own_column(thread, {{ c }}u)];
$$ if tile.in_halves
$$ for pair in ("xy", "zw")
            {% for r in rows %}part{{ r }}_{{ c }}{{ name }} = fma(a{{ r }}.{{ pair }}, b{{ name }}{{ c }}.{{ pair }}, part{{ r }}_{{ c }}{{ name }}); {% endfor %}
$$ endfor
$$ else
            {% for r in rows %}sum{{ r }}_{{ c }} += a{{ r }}.{{ name }} * b{{ name }}{{ c }}; {% endfor %}
$$ endif
$$ endfor
$$ endfor
        }
$$ endfor
$$- endmacro

{#- Runs the caller's text for each of a thread's sums, with the end of its name. -#}
$$ macro each_sum()
$$ for r in rows
        {% for c in vectors %}{{ caller("%d_%d" % (r, c), r, c) | trim }} {% endfor %}
$$ endfor
$$- endmacro

$$ if tile.in_halves
fn sum_in_float32(place: Place, row: u32, column: u32) -> Vector {
    let spot = row_spot(place, row);
    var sum = Vector();
    for (var depth = place.start; depth < place.stop; depth++) {
        let b = read_b(place, depth, column);
        sum += mat4x4(Vector(b.x), Vector(b.y), Vector(b.z), Vector(b.w)) * Vector(read_a(spot, depth_spot(depth)));
    }
    return sum;
}
$$ endif

$$ macro store_in_a_loop(sum)
        for (var i = 0u; i < {{ tile.rows * tile.columns // 4 }}u; i++) {
            let row = place.first_row + own_row(thread, i / {{ tile.columns // 4 }}u);
            let column = place.first_column + own_column(thread, i % {{ tile.columns // 4 }}u);
            store_vector(place, row, column, {{ sum }});
        }
$$- endmacro

fn run(group: u32, thread: u32) {
    let place = place_of(group);
$$ for i in a_turns
    let row{{ i }} = row_spot(place, place.first_row + thread / {{ steps }}u + {{ i // steps }}u);
    var next_a{{ i }}: Operand;
$$ endfor
$$ for i in b_turns
    let b_step{{ i }} = (thread + {{ i }}u) {{ "/ %du" % tile_vectors if b_along_n else "%% %du" % steps }};
    let b_column{{ i }} = (thread + {{ i }}u) {{ "%% %du" % tile_vectors if b_along_n else "/ %du" % steps }};
    var next_b{{ i }}: Block;
$$ endfor
{% call(n, r, c) each_sum() %}var sum{{ n }} = Vector();{% endcall %}
    {
{{ fetch("place.start") }}
    }

    for (var start = place.start; start < place.stop; start += {{ steps }}u) {
{{ stage() }}
        workgroupBarrier();
        // The last turn fetches its own strips again: behind an `if`, the loads would not overlap the arithmetic.
        let next = select(start, start + {{ steps }}u, start + {{ steps }}u < place.stop);
{{ fetch("next") }}
$$ if tile.in_halves
        // One instruction multiplies a pair of float16s: an even and an odd element of K, for one result.
{% call(n, r, c) each_sum() %}{% for name in "xyzw" %}var part{{ n }}{{ name }} = vec2<f16>(); {% endfor %}{% endcall %}
{{ multiply_strips() }}
{% call(n, r, c) each_sum() %}sum{{ n }} += Vector(Operand({% for name in "xyzw" %}part{{ n }}{{ name }}.x + part{{ n }}{{ name }}.y, {% endfor %}));{% endcall %}
$$ else
{{ multiply_strips() }}
$$ endif
        workgroupBarrier();
    }

$$ if tile.in_halves
    // A strip's sum can overflow float16 where the whole sum does not.
    var total = Vector();
{% call(n, r, c) each_sum() %}total += sum{{ n }};{% endcall %}
    if !is_finite(total.x + total.y + total.z + total.w) {
{{ store_in_a_loop("sum_in_float32(place, row, column)") }}
        return;
    }
$$ endif
$$ if tensors.y.width == 4
    // All results are finished before any is stored, so that the epilogue's loads wait side by side.
    {% for r in rows %}let y_row{{ r }} = place.first_row + own_row(thread, {{ r }}u); {% endfor %}
    {% for c in vectors %}let y_column{{ c }} = place.first_column + own_column(thread, {{ c }}u); {% endfor %}
{% call(n, r, c) each_sum() %}let y{{ n }} = finished_vector(place, y_row{{ r }}, y_column{{ c }}, sum{{ n }});{% endcall %}
{% call(n, r, c) each_sum() %}store_finished(place, y_row{{ r }}, y_column{{ c }}, y{{ n }});{% endcall %}
$$ else
    var sums = array({% call(n, r, c) each_sum() %}sum{{ n }},{% endcall %});
{{ store_in_a_loop("sums[i]") }}
$$ endif
}
