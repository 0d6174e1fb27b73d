$$ include "product_vectors.wgsl"
$$ set vectors = tile.columns // 4
$$ set plane = tile.lanes_m * tile.lanes_n
$$ set per_thread = tile.rows * vectors

// Each thread reads its operands straight from storage, so the loop has no barrier.
$$ if tile.lanes_k > 1
// {{ tile.lanes_k }} threads share each output and take turns along K. Their sums meet here, and are added in a fixed order.
var<workgroup> shares: array<Vector, {{ workgroup_size * per_thread }}>;
$$ endif

// The `i`th vector of the thread at `spot` in the tile's plane of threads.
fn store_own(place: Place, spot: u32, i: u32, sum: Vector) {
    let row = place.first_row + spot / {{ tile.lanes_n }}u + (i / {{ vectors }}u) * {{ tile.lanes_m }}u;
    store_vector(place, row, place.first_column + spot % {{ tile.lanes_n }}u + (i % {{ vectors }}u) * {{ tile.lanes_n }}u, sum);
}

fn run(group: u32, thread: u32) {
    let place = place_of(group);
    // A lane that is always 0 is written as 0, so that the compiler sees which reads are the same for all threads.
    let lane_n = thread % {{ tile.lanes_n }}u;
    let lane_m = {{ "(thread / %du) %% %du" % (tile.lanes_n, tile.lanes_m) if tile.lanes_m > 1 else "0u" }};
    let lane_k = {{ "thread / %du" % plane if tile.lanes_k > 1 else "0u" }};
$$ for r in range(tile.rows)
    let row{{ r }} = row_spot(place, place.first_row + lane_m + {{ r * tile.lanes_m }}u);
    {% for c in range(vectors) %}var sum{{ r }}_{{ c }} = Vector(); {% endfor %}
$$ endfor

    for (var depth = place.start + lane_k; depth < place.stop; depth += {{ tile.lanes_k }}u) {
        let spot = depth_spot(depth);
$$ for c in range(vectors)
        let b{{ c }} = read_b(place, depth, place.first_column + lane_n + {{ c * tile.lanes_n }}u);
$$ endfor
$$ for r in range(tile.rows)
        let a{{ r }} = read_a(row{{ r }}, spot);
$$ for c in range(vectors)
        sum{{ r }}_{{ c }} = sum{{ r }}_{{ c }}{% for name in "xyzw" %} + a{{ r }}.{{ name }} * b{{ c }}.{{ name }}{% endfor %};
$$ endfor
$$ endfor
    }

$$ if tile.lanes_k == 1
    var sums = array({% for r in range(tile.rows) %}{% for c in range(vectors) %}sum{{ r }}_{{ c }}, {% endfor %}{% endfor %});
    for (var i = 0u; i < {{ per_thread }}u; i++) { store_own(place, thread, i, sums[i]); }
$$ else
    let own = lane_k * {{ plane * per_thread }}u + thread % {{ plane }}u;
$$ for r in range(tile.rows)
    {% for c in range(vectors) %}shares[own + {{ (r * vectors + c) * plane }}u] = sum{{ r }}_{{ c }}; {% endfor %}
$$ endfor
    workgroupBarrier();
    for (var output = thread; output < {{ plane * per_thread }}u; output += {{ workgroup_size }}u) {
        var sum = Vector();
        for (var lane = 0u; lane < {{ tile.lanes_k }}u; lane++) { sum += shares[lane * {{ plane * per_thread }}u + output]; }
        store_own(place, output % {{ plane }}u, output / {{ plane }}u, sum);
    }
$$ endif
}
