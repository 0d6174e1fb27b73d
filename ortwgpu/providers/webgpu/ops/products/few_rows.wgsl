$$ set teams = workgroup_size // lanes
$$ set parts = ["sums0"] + ["sums1"] * (sets - 1) + ["squares"] * ("gamma" in tensors)
// A team of {{ lanes }} threads computes four neighbouring results. Each thread takes pieces of {{ 4 * quads }} along K.
alias Piece = array<vec4f, {{ quads }}>;
$$ include "few_rows_ends.wgsl"

$$ if "words" in tensors
$$ include "nbits.wgsl"
$$ set words = tensors.words.width

fn column_product(column: u32, piece: u32, x: Piece) -> f32 {
    let block = piece / {{ block_words // words }}u;
    let words = get_words(column * u.blocks * {{ block_words // words }}u + piece);
    let zero_point = zero_point_of(column, block);
    var sum = 0.0;
$$ for quad in range(quads)
    sum += dot(x[{{ quad }}], four_weights(words{{ "[%d]" % (quad * bits // 8) if words > 1 }}, {{ quad % (8 // bits) }}u, zero_point));
$$ endfor
    return sum * scale_of(column, block);
}

// Columns past the last redo it.
fn products(start: u32, column: u32, piece: u32, x: Piece) -> vec4f {
    return vec4({% for i in range(4) %}column_product(start + min(column + {{ i }}u, u.columns - 1u), piece, x), {% endfor %});
}
$$ else
fn products(start: u32, column: u32, piece: u32, x: Piece) -> vec4f {
    let stride = u.columns / 4u * {{ sets }}u;
    let at = piece * {{ 4 * quads }}u * stride + (start + min(column, u.columns - 4u)) / 4u;
    return {% for i in range(4 * quads) %}{{ " + " if i }}x[{{ i // 4 }}][{{ i % 4 }}] * get_matrix(at + {{ i }}u * stride){% endfor %};
}
$$ endif

$$ for part in parts if lanes > 1
var<workgroup> shared_{{ part }}: array<vec4f, {{ workgroup_size }}>;
$$ endfor

fn run(group: u32, thread: u32) {
    let row = group % u.rows;
    let first_column = group / u.rows * {{ 4 * teams }}u;
    let column = first_column + 4u * (thread % {{ teams }}u);
    let lane = {{ "thread / %du" % teams if lanes > 1 else "0u" }};
    let row_start = row * u.pieces * {{ quads }}u;
    {% for part in parts %}var {{ part }} = vec4f(); {% endfor %}
    for (var piece = lane; piece < u.pieces; piece += {{ lanes }}u) {
        var x: Piece;
$$ for quad in range(quads)
        x[{{ quad }}] = input(row_start + piece * {{ quads }}u + {{ quad }}u);
$$ if "gamma" in tensors
        squares += x[{{ quad }}] * x[{{ quad }}];
        x[{{ quad }}] *= get_gamma(piece * {{ quads }}u + {{ quad }}u);
$$ endif
$$ endfor
        {% for i in range(sets) %}sums{{ i }} += products(first_weight_column(row) + {{ i }}u * u.columns, column, piece, x); {% endfor %}
    }
$$ if "total" in tensors
    if first_column == 0u {
        for (var i = thread; i < u.pieces * {{ quads }}u; i += {{ workgroup_size }}u) { set_total(row_start + i, input(row_start + i)); }
    }
$$ endif

$$ if lanes == 1
    for (var i = 0u; i < 4u; i++) { finish(row, column + i, {% for i in range(sets) %}sums{{ i }}[i], {% endfor %}{{ "dot(squares, vec4(1.0))" if "gamma" in tensors else "0.0" }}); }
$$ else
    // A team's sums are added in a fixed order: first by a few of its threads, then by one thread for each result.
$$ set gatherers = (lanes ** 0.5) | int
    {% for part in parts %}shared_{{ part }}[thread] = {{ part }}; {% endfor %}
    workgroupBarrier();
    if lane < {{ gatherers }}u {
$$ for first in range(gatherers, lanes, gatherers)
        {{ "if lane < %du " % (lanes - first) if first + gatherers > lanes }}{ {% for part in parts %}{{ part }} += shared_{{ part }}[thread + {{ first * teams }}u]; {% endfor %}}
$$ endfor
        {% for part in parts %}shared_{{ part }}[thread] = {{ part }}; {% endfor %}
    }
    workgroupBarrier();
    if thread < {{ 4 * teams }}u {
$$ for part in parts
        let all_{{ part }} = {% for i in range(gatherers) %}{{ " + " if i }}shared_{{ part }}[thread / 4u + {{ i * teams }}u]{{ "[thread % 4u]" if part != "squares" }}{% endfor %};
$$ endfor
        finish(row, first_column + thread, {% for i in range(sets) %}all_sums{{ i }}, {% endfor %}{{ "dot(all_squares, vec4(1.0))" if "gamma" in tensors else "0.0" }});
    }
$$ endif
}
