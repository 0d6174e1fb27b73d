$$ include "product.wgsl"
$$ set vectors = tile.columns // 4
$$ set steps = tile.depth // 4
$$ set tile_vectors = tile.width // 4
$$ set a_loads = (tile.height * steps / workgroup_size) | round(0, "ceil") | int
$$ set b_loads = (tile_vectors * steps / workgroup_size) | round(0, "ceil") | int

// The workgroup copies a strip of A and one of B to its own memory, where every thread reuses them. The next strips
// travel into registers while these are multiplied. Sums are named variables, so that they stay in registers.
var<workgroup> strip_a: array<Vector, {{ tile.height * steps }}>;
var<workgroup> strip_b: array<Vector, {{ tile.depth * tile_vectors }}>;

$$ macro fetch(start)
    {
        let depth = {{ start }} + thread % {{ steps }}u;
        let spot = depth_spot(depth);
$$ for i in range(a_loads)
        {{ "next_a%d = Vector(); if depth < place.stop " % i if ragged }}{ next_a{{ i }} = read_a(row{{ i }}, spot); }
$$ endfor
    }
$$ for i in range(b_loads)
    {{ "next_b%d = Block(); " % i if ragged }}if b_step{{ i }} < {{ steps }}u && b_column{{ i }} < {{ tile_vectors }}u{{ " && %s + b_step%d < place.stop" % (start, i) if ragged }} {
        next_b{{ i }} = read_b(place, {{ start }} + b_step{{ i }}, place.first_column + b_column{{ i }});
    }
$$ endfor
$$- endmacro

fn run(group: u32, thread: u32) {
    let place = place_of(group);
    let lane_n = thread % {{ tile.lanes_n }}u;
    let lane_m = thread / {{ tile.lanes_n }}u;
$$ for i in range(a_loads)
    let row{{ i }} = row_spot(place, place.first_row + (thread + {{ i * workgroup_size }}u) / {{ steps }}u);
    var next_a{{ i }}: Vector;
$$ endfor
$$ for i in range(b_loads)
$$ set slot = "(thread + %du)" % (i * workgroup_size)
    let b_step{{ i }} = {{ slot }} {{ "/ %du" % tile_vectors if b_along_n else "%% %du" % steps }};
    let b_column{{ i }} = {{ slot }} {{ "%% %du" % tile_vectors if b_along_n else "/ %du" % steps }};
    var next_b{{ i }}: Block;
$$ endfor
$$ for r in range(tile.rows)
    {% for c in range(vectors) %}var sum{{ r }}_{{ c }} = Vector(); {% endfor %}
$$ endfor
{{ fetch("place.start") }}

    for (var start = place.start; start < place.stop; start += {{ steps }}u) {
$$ for i in range(a_loads)
        {{ "if thread < %du " % (tile.height * steps - i * workgroup_size) if (i + 1) * workgroup_size > tile.height * steps }}{ strip_a[thread + {{ i * workgroup_size }}u] = next_a{{ i }}; }
$$ endfor
$$ for i in range(b_loads)
        if b_step{{ i }} < {{ steps }}u && b_column{{ i }} < {{ tile_vectors }}u {
$$ for name in "xyzw"
            strip_b[(4u * b_step{{ i }} + {{ loop.index0 }}u) * {{ tile_vectors }}u + b_column{{ i }}] = next_b{{ i }}.{{ name }};
$$ endfor
        }
$$ endfor
        workgroupBarrier();
        let next = start + {{ steps }}u;
        if next < place.stop {
{{ fetch("next") | indent(8, true) }}
        }
$$ for step in range(steps)
        {
$$ for r in range(tile.rows)
            let a{{ r }} = strip_a[(lane_m + {{ r * tile.lanes_m }}u) * {{ steps }}u + {{ step }}u];
$$ endfor
$$ for name in "xyzw"
$$ set strip_row = 4 * step + loop.index0
$$ for c in range(vectors)
            let b{{ name }}{{ c }} = strip_b[{{ strip_row * tile_vectors + c * tile.lanes_n }}u + lane_n];
            {% for r in range(tile.rows) %}sum{{ r }}_{{ c }} += a{{ r }}.{{ name }} * b{{ name }}{{ c }}; {% endfor %}
$$ endfor
$$ endfor
        }
$$ endfor
        workgroupBarrier();
    }

    var sums = array({% for r in range(tile.rows) %}{% for c in range(vectors) %}sum{{ r }}_{{ c }}, {% endfor %}{% endfor %});
    for (var i = 0u; i < {{ tile.rows * vectors }}u; i++) {
        let row = place.first_row + lane_m + (i / {{ vectors }}u) * {{ tile.lanes_m }}u;
        store_vector(place, row, place.first_column + lane_n + (i % {{ vectors }}u) * {{ tile.lanes_n }}u, sums[i]);
    }
}
