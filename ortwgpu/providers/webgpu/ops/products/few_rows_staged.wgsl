$$ include "few_rows_ends.wgsl"
$$ include "nbits.wgsl"
$$ set lanes, teams, words = layout.lanes, layout.teams, tensors.words.width
$$ set rows, fours, all_sets = range(layout.rows), range(layout.columns // 4), range(sets)
$$ set has_norm = "gamma" in tensors
$$ set vectors = layout.rows * sets * layout.columns // 4
$$ set gatherers = (lanes ** 0.5) | int

// The step up from few_rows.wgsl for large packed weights. There, a thread reads more bytes of the row than of the
// weights. Here the workgroup stages a strip of {{ layout.rows }} rows once, and each weight is unpacked once for all of them.
// A team of {{ lanes }} threads computes {{ layout.columns }} columns. Each thread takes one piece of {{ 4 * quads }} from every strip.
var<workgroup> strip: array<vec4f, {{ layout.vectors(quads, sets) }}>;   // [row][quad][lane], and at the end the threads' sums

struct Piece { words: words_value, scale: f32, zero_point: f32 }

fn read_piece(column: u32, piece: u32) -> Piece {
    let block = piece / {{ block_words // words }}u;
    return Piece(get_words(column * u.blocks * {{ block_words // words }}u + piece), scale_of(column, block), zero_point_of(column, block));
}

// Gives each row's sum of squares. Rows past the last redo it, and past K they are zero.
fn stage(first_row: u32, first_piece: u32, thread: u32, keeps_total: bool) -> vec4f {
    var squares = vec4f();
    let length = u.pieces * {{ quads }}u;
$$ for first in range(0, lanes * quads, workgroup_size)
    {{ "if thread < %du " % (lanes * quads - first) if first + workgroup_size > lanes * quads }}{
        let own = thread + {{ first }}u;
        let is_real = first_piece * {{ quads }}u + own < length;
        let along = min(first_piece * {{ quads }}u + own, length - 1u);
$$ for r in rows
        let at{{ r }} = min(first_row + {{ r }}u, u.rows - 1u) * length + along;
        let x{{ r }} = select(vec4f(), input(at{{ r }}), is_real);
        strip[({{ r * quads }}u + own % {{ quads }}u) * {{ lanes + 1 }}u + own / {{ quads }}u] = x{{ r }}{{ " * get_gamma(along)" if has_norm }};
        squares[{{ r }}] += dot(x{{ r }}, x{{ r }});
$$ endfor
    }
$$ endfor
$$ if "total" in tensors
    if keeps_total {
        let stop = min((first_piece + {{ lanes }}u) * {{ quads }}u, length);
        for (var row = first_row; row < min(first_row + {{ layout.rows }}u, u.rows); row++) {
            for (var i = first_piece * {{ quads }}u + thread; i < stop; i += {{ workgroup_size }}u) { set_total(row * length + i, input(row * length + i)); }
        }
    }
$$ endif
    return squares;
}

// After the first round of adding, a team's sum is in its first {{ gatherers }} places.
fn gathered(vector: u32, team: u32, element: u32) -> f32 {
    let first = (vector * {{ teams }}u + team) * {{ lanes + 1 }}u;
    return {% for i in range(gatherers) %}{{ " + " if i }}strip[first + {{ i }}u][element]{% endfor %};
}

{#- Runs the caller's text for each of a thread's columns, with the end of its name. -#}
$$ macro each_column()
$$ for s in all_sets
        {% for c in range(layout.columns) %}{{ caller("%d_%d" % (s, c), s, c) | trim }} {% endfor %}
$$ endfor
$$- endmacro

fn run(group: u32, thread: u32) {
    let bands = (u.rows + {{ layout.rows - 1 }}u) / {{ layout.rows }}u;
    let first_row = group % bands * {{ layout.rows }}u;
    let first_column = group / bands * {{ teams * layout.columns }}u;
    let lane = thread % {{ lanes }}u;
    let team = thread / {{ lanes }}u;
    // Columns past the last redo it.
{% call(n, s, c) each_column() %}let column{{ n }} = {{ s }}u * u.columns + min(first_column + team * {{ layout.columns }}u + {{ c }}u, u.columns - 1u);{% endcall %}
{% call(n, s, c) each_column() %}{% for r in rows %}var sum{{ r }}_{{ n }} = 0.0; {% endfor %}{% endcall %}
    var squares = vec4f();

    for (var first_piece = 0u; first_piece < u.pieces; first_piece += {{ lanes }}u) {
        // The weights are on their way while the rows are staged.
{% call(n, s, c) each_column() %}let piece{{ n }} = read_piece(column{{ n }}, min(first_piece + lane, u.pieces - 1u));{% endcall %}
        squares += stage(first_row, first_piece, thread, first_column == 0u);
        workgroupBarrier();
{% call(n, s, c) each_column() %}{% for r in rows %}var part{{ r }}_{{ n }} = 0.0; {% endfor %}{% endcall %}
$$ for quad in range(quads)
        {
            {% for r in rows %}let x{{ r }} = strip[{{ (r * quads + quad) * (lanes + 1) }}u + lane]; {% endfor %}
$$ for s in all_sets
$$ for c in range(layout.columns)
$$ set n = "%d_%d" % (s, c)
            let w{{ n }} = four_weights(piece{{ n }}.words{{ "[%d]" % (quad * bits // 8) if words > 1 }}, {{ quad % (8 // bits) }}u, piece{{ n }}.zero_point);
            {% for r in rows %}part{{ r }}_{{ n }} = plus_products(part{{ r }}_{{ n }}, x{{ r }}, w{{ n }}); {% endfor %}
$$ endfor
$$ endfor
        }
$$ endfor
{% call(n, s, c) each_column() %}{% for r in rows %}sum{{ r }}_{{ n }} += part{{ r }}_{{ n }} * piece{{ n }}.scale; {% endfor %}{% endcall %}
        workgroupBarrier();
    }

    // A team's sums are added in a fixed order: first by a few threads, then by one thread for each result.
    let own = team * {{ lanes + 1 }}u + lane;
$$ for r in rows
$$ for s in all_sets
$$ for four in fours
    strip[{{ ((r * sets + s) * (fours | length) + four) * teams * (lanes + 1) }}u + own] = vec4({% for c in range(4) %}sum{{ r }}_{{ s }}_{{ 4 * four + c }}, {% endfor %});
$$ endfor
$$ endfor
$$ endfor
$$ if has_norm
    strip[{{ vectors * teams * (lanes + 1) }}u + own] = squares;
$$ endif
    workgroupBarrier();
    for (var task = thread; task < {{ (vectors + has_norm) * teams * gatherers }}u; task += {{ workgroup_size }}u) {
        let gatherer = task % {{ gatherers }}u;
        let first = task / {{ gatherers }}u * {{ lanes + 1 }}u + gatherer;
        var sum = strip[first];
$$ for other in range(gatherers, lanes, gatherers)
        {{ "if gatherer < %du " % (lanes - other) if other + gatherers > lanes }}{ sum += strip[first + {{ other }}u]; }
$$ endfor
        strip[first] = sum;
    }
    workgroupBarrier();
    for (var result = thread; result < {{ layout.rows * teams * layout.columns }}u; result += {{ workgroup_size }}u) {
        let row = result / {{ teams * layout.columns }}u;
        let column = result % {{ teams * layout.columns }}u;
        let vector = row * {{ sets * layout.columns // 4 }}u + column % {{ layout.columns }}u / 4u;
        finish(
            first_row + row,
            first_column + column,
            {% for s in all_sets %}gathered(vector + {{ s * layout.columns // 4 }}u, column / {{ layout.columns }}u, column % 4u), {% endfor %}
            {% if has_norm %}{% for team in range(teams) %}{{ " + " if team }}gathered({{ vectors }}u, {{ team }}u, row){% endfor %}{% else %}0.0{% endif %},
        );
    }
}

fn plus_products(sum: f32, x: vec4f, w: vec4f) -> f32 {
    return fma(x.w, w.w, fma(x.z, w.z, fma(x.y, w.y, fma(x.x, w.x, sum))));
}
