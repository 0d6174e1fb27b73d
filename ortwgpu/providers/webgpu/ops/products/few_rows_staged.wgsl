$$ include "few_rows_ends.wgsl"
$$ include "nbits.wgsl"
$$ set lanes, teams, words = layout.lanes, layout.teams, tensors.words.width
$$ set rows, all_sets, has_norm = range(layout.rows), range(sets), "gamma" in tensors
$$ set eights, lines = quads // 2, layout.lines(quads)
$$ set results = layout.rows * sets * layout.columns
$$ set vectors, gatherers = (results + 3) // 4, (lanes ** 0.5) | int

// The step up from few_rows.wgsl for large packed weights. There, a thread reads more bytes of the row than of the
// weights. Here the workgroup stages a strip of {{ layout.rows }} rows once, and each weight is unpacked once for all of them.
// A team of {{ lanes }} threads computes {{ layout.columns }} columns, and its threads take turns along K, in pieces of {{ 4 * quads }}.
var<workgroup> strip: array<vec4f, {{ layout.vectors(quads, sets) }}>;   // [row][line][piece], and at the end the threads' sums

fn place(row: u32, line: u32, piece: u32) -> u32 {
    return (row * {{ lines }}u + line) * {{ lanes + 1 }}u + piece;
}

struct Piece { words: words_value, scale: f32, zero_point: f32 }

fn read_piece(column: u32, wanted: u32) -> Piece {
    let piece = min(wanted, u.pieces - 1u);
    let block = piece / {{ block_words // words }}u;
    return Piece(get_words(column * u.blocks * {{ block_words // words }}u + piece), scale_of(column, block), zero_point_of(column, block));
}

$$ include "few_rows_integers.wgsl" if layout.in_integers else "few_rows_floats.wgsl"

// Gives each row's sum of squares. Rows past the last redo it, and past K they are zero.
fn stage(first_row: u32, first_piece: u32, thread: u32, keeps_total: bool) -> vec4f {
    var squares = vec4f();
    let length = u.pieces * {{ quads }}u;
    for (var own = thread; own < {{ lanes * eights }}u; own += {{ workgroup_size }}u) {
        let is_real = first_piece * {{ quads }}u + 2u * own < length;
        let along = min(first_piece * {{ quads }}u + 2u * own, length - 2u);
$$ for r in rows
        let at{{ r }} = min(first_row + {{ r }}u, u.rows - 1u) * length + along;
        let low{{ r }} = select(vec4f(), input(at{{ r }}), is_real);
        let high{{ r }} = select(vec4f(), input(at{{ r }} + 1u), is_real);
$$ endfor
$$ for r in rows
        stage_eight({{ r }}u, own / {{ eights }}u, own % {{ eights }}u, low{{ r }}{{ " * get_gamma(along)" if has_norm }}, high{{ r }}{{ " * get_gamma(along + 1u)" if has_norm }});
        squares[{{ r }}] += dot(low{{ r }}, low{{ r }}) + dot(high{{ r }}, high{{ r }});
$$ if "total" in tensors
        if keeps_total && is_real { set_total(at{{ r }}, low{{ r }}); set_total(at{{ r }} + 1u, high{{ r }}); }
$$ endif
$$ endfor
    }
    return squares;
}

// After the first round of adding, a team's sum is in its first {{ gatherers }} places.
fn gathered(result: u32, team: u32) -> f32 {
    let first = (result / 4u * {{ teams }}u + team) * {{ lanes + 1 }}u;
    return {% for i in range(gatherers) %}{{ " + " if i }}strip[first + {{ i }}u][result % 4u]{% endfor %};
}

{# Runs the caller's text for each of a thread's columns, with the end of its name. -#}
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
{% call(n, s, c) each_column() %}let column{{ n }} = first_weight_column(first_row) + {{ s }}u * u.columns + min(first_column + team * {{ layout.columns }}u + {{ c }}u, u.columns - 1u);{% endcall %}
{% call(n, s, c) each_column() %}{% for r in rows %}var sum{{ r }}_{{ n }} = 0.0; {% endfor %}{% endcall %}
    var squares = vec4f();

    for (var first_piece = 0u; first_piece < u.pieces; first_piece += {{ lanes }}u) {
        // The weights are on their way while the rows are staged.
{% call(n, s, c) each_column() %}let piece{{ n }} = read_piece(column{{ n }}, first_piece + lane);{% endcall %}
        squares += stage(first_row, first_piece, thread, first_column == 0u);
        workgroupBarrier();
{% call(n, s, c) each_column() %}{% for r in rows %}var part{{ r }}_{{ n }} = 0.0; {% endfor %}{% endcall %}
$$ for eight in range(eights)
        {% for r in rows %}let x{{ r }}_{{ eight }} = staged_eight({{ r }}u, lane, {{ eight }}u); {% endfor %}
{% call(n, s, c) each_column() %}{ let w = eight_weights(piece{{ n }}, {{ eight }}u); {% for r in rows %}part{{ r }}_{{ n }} = plus_products(part{{ r }}_{{ n }}, x{{ r }}_{{ eight }}, w); {% endfor %}}{% endcall %}
$$ endfor
{% call(n, s, c) each_column() %}{% for r in rows %}sum{{ r }}_{{ n }} += scaled(part{{ r }}_{{ n }}, piece{{ n }}, {{ r }}u, lane); {% endfor %}{% endcall %}
        workgroupBarrier();
    }

    // A team's sums are added in a fixed order: first by a few threads, then by one thread for each result.
    let own = team * {{ lanes + 1 }}u + lane;
$$ for four in range(results) | batch(4, 0)
    strip[{{ loop.index0 * teams * (lanes + 1) }}u + own] = vec4({% for i in four %}sum{{ i // layout.columns // sets }}_{{ i // layout.columns % sets }}_{{ i % layout.columns }}, {% endfor %});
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
        let first = row * {{ sets * layout.columns }}u + column % {{ layout.columns }}u;
        var row_squares = 0.0;
$$ if has_norm
        for (var other = 0u; other < {{ [teams, eights] | min }}u; other++) { row_squares += gathered({{ 4 * vectors }}u + row, other); }
$$ endif
        finish(first_row + row, first_column + column, {% for s in all_sets %}gathered(first + {{ s * layout.columns }}u, column / {{ layout.columns }}u), {% endfor %}row_squares);
    }
}
