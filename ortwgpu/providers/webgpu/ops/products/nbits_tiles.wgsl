$$ include "nbits.wgsl"
$$ set in_bytes = "a_scales" in tensors
$$ set height = tile.lanes_m * tile.rows
$$ set width = tile.lanes_n * tile.columns
$$ set steps = depth // (16 if in_bytes else 8)
$$ set a_stride = height + 8 // steps
$$ set a_loads = height * steps // workgroup_size
$$ set words = depth * bits // 32
$$ set loads = words // tensors.words.width
// The workgroup copies a strip of A to its own memory, and unpacks a strip of the weights beside it, {{ depth }} deep, in
// chunks of 16 bytes. A strip lies within one block, so its short sums need no scales. Their totals are float32.
struct Column { words: array<u32, {{ words }}>, zero_point: f32, scale: f32 }

$$ include "nbits_bytes.wgsl" if in_bytes else "nbits_halves.wgsl"


struct Strip {
    a: array<Chunk, {{ a_stride * steps }}>,  // padded, so that neighbours write to other banks
    b: array<Chunk, {{ width * steps }}>,
    row_scales: array<f32, {{ height }}>,
    column_scales: array<f32, {{ width }}>,
}
// With two, one is filled while slower threads still read the other, which saves a barrier.
var<workgroup> strips: array<Strip, {{ sides }}>;

fn read_column(column: u32, strip: u32) -> Column {
    let first = (column * u.blocks * {{ block_words // words }}u + strip) * {{ loads }}u;
    let block = strip / {{ block_words // words }}u;
    {% for i in range(loads) %}let loaded{{ i }} = get_words(first + {{ i }}u); {% endfor %}
    let words = array<u32, {{ words }}>({% for i in range(words) %}loaded{{ i if loads == words else "%d[%d]" % (i // 4, i % 4) }}, {% endfor %});
    return Column(words, zero_point_of(column, block), scale_of(column, block));
}

fn store(slice: u32, row: u32, column: u32, total: f32) {
    if row < u.rows && column < u.columns { set_y(slice * u.rows * u.columns + row * u.columns + column, total{{ " + get_bias(column)" if "bias" in tensors }}); }
}

fn run(group: u32, thread: u32) {
    let tiles_m = (u.rows + {{ height - 1 }}u) / {{ height }}u;
    let first_row = group % tiles_m * {{ height }}u;
    let slice = group / tiles_m % u.slices;
    let first_column = group / tiles_m / u.slices * {{ width }}u;
    let first_strip = slice * u.strips / u.slices;
    let stop = (slice + 1u) * u.strips / u.slices;
    // Threads that run together cover a near square, so they read few different chunks.
    // For tiles eight lanes wide, `thread % 8u` and `thread / 8u` are equal to these, but 5% slower on an H100.
    let lane_n = thread % 8u + thread / {{ 8 * tile.lanes_m }}u * 8u;
    let lane_m = thread / 8u % {{ tile.lanes_m }}u;
    // Rows and columns past the last redo it. The next strips travel into registers while these are multiplied.
    let has_column = {{ "thread < %du" % width if width < workgroup_size else "true" }};
    let own_column = min(first_column + thread % {{ width }}u, u.columns - 1u);
    var next_b = read_column(own_column, first_strip);
$$ for i in range(a_loads)
    let row{{ i }} = min(first_row + (thread + {{ i * workgroup_size }}u) / {{ steps }}u, u.rows - 1u) * u.strips * {{ steps }}u + thread % {{ steps }}u;
    var next_a{{ i }} = read_a(row{{ i }} + first_strip * {{ steps }}u);
$$ endfor
$$ if in_bytes
    let own_scales = min(first_row + thread % {{ height }}u, u.rows - 1u) * u.strips;
    var next_scale = get_a_scales(own_scales + first_strip);
$$ endif
$$ for r in range(tile.rows)
    {% for c in range(tile.columns) %}var total{{ r }}_{{ c }} = 0.0; {% endfor %}
$$ endfor

    for (var index = first_strip; index < stop; index++) {
        let strip = &strips[index % {{ sides }}u];
$$ for i in range(a_loads)
        (*strip).a[thread % {{ steps }}u * {{ a_stride }}u + thread / {{ steps }}u + {{ i * workgroup_size // steps }}u] = next_a{{ i }};
$$ endfor
        if has_column {
            {% for step in range(steps) %}(*strip).b[{{ step * width }}u + thread] = unpack_chunk(next_b, {{ step }}u); {% endfor %}
            (*strip).column_scales[thread] = next_b.scale * SHRINK;
        }
$$ if in_bytes
        if thread < {{ height }}u { (*strip).row_scales[thread] = next_scale; }
$$ endif
        workgroupBarrier();

        let next = min(index + 1u, u.strips - 1u);
        {% for i in range(a_loads) %}next_a{{ i }} = read_a(row{{ i }} + next * {{ steps }}u); {% endfor %}
        if has_column { next_b = read_column(own_column, next); }
$$ if in_bytes
        if thread < {{ height }}u { next_scale = get_a_scales(own_scales + next); }
$$ endif
$$ for r in range(tile.rows)
        {% for step in range(steps) %}let a{{ r }}_{{ step }} = (*strip).a[{{ step * a_stride + r * tile.lanes_m }}u + lane_m]; {% endfor %}
        let row_scale{{ r }} = {{ "(*strip).row_scales[%du + lane_m]" % (r * tile.lanes_m) if in_bytes else "1.0" }};
$$ endfor
        // The rows take turns, so that no instruction waits for the one before it.
$$ for c in range(tile.columns)
        {
            {% for step in range(steps) %}let b{{ step }} = (*strip).b[{{ step * width + c * tile.lanes_n }}u + lane_n]; {% endfor %}
            let scale = (*strip).column_scales[{{ c * tile.lanes_n }}u + lane_n];
            {% for r in range(tile.rows) %}var sum{{ r }} = ZERO; {% endfor %}
$$ for word in range(4 * steps)
            {% for r in range(tile.rows) %}sum{{ r }} = multiply(a{{ r }}_{{ word // 4 }}, b{{ word // 4 }}, {{ word % 4 }}u, sum{{ r }}); {% endfor %}
$$ endfor
            {% for r in range(tile.rows) %}total{{ r }}_{{ c }} += scale * widen(sum{{ r }}, row_scale{{ r }}); {% endfor %}
        }
$$ endfor
        {{ "workgroupBarrier();" if sides == 1 }}
    }

$$ for r in range(tile.rows)
    {% for c in range(tile.columns) %}store(slice, first_row + lane_m + {{ r * tile.lanes_m }}u, first_column + lane_n + {{ c * tile.lanes_n }}u, total{{ r }}_{{ c }}); {% endfor %}
$$ endfor
}
