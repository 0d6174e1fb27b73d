$$ include "product.wgsl"
$$ set unit = tile.unit
$$ include "matrices.wgsl"
$$ set is_packed = "words" in tensors
$$ if is_packed
$$ include "nbits.wgsl"
$$ endif
$$ set rows, columns = range(tile.own_height // unit.m), range(tile.own_width // unit.n)
$$ set deep, wide = tile.depth // 8, tile.width // 8
$$ set a_pitch, b_pitch = deep + 1, (wide if b_along_n else deep) + 1
$$ set b_start = tile.height * a_pitch
{#- A thread carries one chunk of B at a time, or as many as one load of packed weights holds. -#}
$$ set load = tensors.words.width * 4 // bits if is_packed else 1
$$ set a_count, b_count, b_line = tile.height * deep, tile.width * deep // load, wide if b_along_n else deep // load
$$ set a_turns, b_turns = range(0, a_count, workgroup_size), range(0, b_count, workgroup_size)

// The step up from product_staged.wgsl: strips of A and B are staged as there, but tensor cores multiply them. Each
// subgroup sums {{ tile.own_height }}x{{ tile.own_width }} results. Memory is counted in chunks of eight float16s, and each line of a strip has one to
// spare, so that neighbouring lines lie in different banks. At the end the same memory takes the sums.
alias Chunk = vec4u;
var<workgroup> strips: array<Chunk, {{ tile.workgroup_bytes // 16 }}>;

$$ macro chunk_of(x, first, second)
$$ if tensors[x].computed == "u32"
get_{{ x }}(({{ first }}) / 2u)
$$- else
Chunk(bitcast<vec2u>(load_{{ x }}(locate_{{ x }}({{ first }}))), bitcast<vec2u>(load_{{ x }}(locate_{{ x }}({{ second }}))))
$$- endif
$$- endmacro

// Depths count vec4s. Outside the image, and past the slice of K, an operand is zero.
fn read_a(row: Spot, depth: u32, stop: u32) -> Chunk {
    var chunk = Chunk();
$$ for half in (["xy", "zw"] if tensors.a.computed != "u32" else [""])
    {
        let spot = depth_spot(depth + {{ loop.index0 }}u);
        if {{ "is_inside(row, spot)" if spatial else "true" }}{{ " & (depth + %du < stop)" % loop.index0 if ragged }} {
$$ if half
            let words = bitcast<vec2u>(load_a(locate_a(row.at + spot.at)));
            chunk.{{ half[0] }} = words.x;
            chunk.{{ half[1] }} = words.y;
$$ else
            chunk = get_a((row.at + spot.at) / 2u);
$$ endif
        }
    }
$$ endfor
    return chunk;
}

// Columns past the last redo it.
$$ if is_packed
struct Carried { words: words_value, scale: f16, zero_point: f32 }

fn read_b(place: Place, start: u32, line: u32, along: u32) -> Carried {
    let column = place.b + min(4u * place.first_column + line, u.n - 1u);
    let depth = start + {{ 2 * load }}u * along;
    {{ "if depth >= place.stop { return Carried(); }" if ragged }}
    let block = depth / {{ block_words * 8 // bits }}u;
    let words = get_words(column * u.blocks * {{ block_words // tensors.words.width }}u + depth / {{ 2 * load }}u);
    return Carried(words, f16(scale_of(column, block)), zero_point_of(column, block));
}

// One mask takes a weight from each half of a word, straight into the mantissas of a pair of 1024s.
fn pair_of(word: u32, index: u32, carried: Carried) -> vec2<f16> {
    let pair = bitcast<vec2<f16>>(((word >> (index * {{ bits }}u)) & {{ "%#x" % ((2 ** bits - 1) * 0x10001) }}u) | 0x64006400u);
    return (pair - f16(1024.0 + carried.zero_point)) * carried.scale;
}

fn stage_b(at: u32, carried: Carried) {
$$ set in_half = 16 // bits
$$ for word in range(tensors.words.width)
    {% for i in range(in_half) %}let pair{{ word }}_{{ i }} = pair_of(carried.words{{ "[%d]" % word if tensors.words.width > 1 }}, {{ i }}u, carried); {% endfor %}
$$ endfor
$$ for chunk in range(load)
    strips[at + {{ chunk }}u] = Chunk(
$$ for four in range(8 * chunk, 8 * chunk + 8) | batch(4)
        bitcast<vec2u>(vec4({% for i in four %}pair{{ i // (2 * in_half) }}_{{ i % in_half }}[{{ i // in_half % 2 }}], {% endfor %})),
$$ endfor
    );
$$ endfor
}
$$ else
alias Carried = Chunk;

fn read_b(place: Place, start: u32, line: u32, along: u32) -> Chunk {
$$ if b_along_n
    {{ "if 4u * start + line >= min(4u * place.stop, u.k) { return Chunk(); }" if ragged }}
    let at = place.b + (4u * start + line) * u.b_stride;
    let column = place.first_column + 2u * along;
    let last = (u.n - 1u) / 4u;
    return {{ chunk_of("b", "at + min(column, last)", "at + min(column + 1u, last)") }};
$$ else
    let depth = start + 2u * along;
    {{ "if depth >= place.stop { return Chunk(); }" if ragged }}
    let at = place.b + min(4u * place.first_column + line, u.n - 1u) * u.b_stride;
    let chunk = {{ chunk_of("b", "at + depth", "at + min(depth + 1u, place.stop - 1u)") }};
    return {{ "select(Chunk(chunk.xy, 0u, 0u), chunk, depth + 1u < place.stop)" if ragged else "chunk" }};
$$ endif
}

fn stage_b(at: u32, chunk: Chunk) {
    strips[at] = chunk;
}
$$ endif

// The sums of {{ unit.m }} rows of each subgroup lie in `strips`, as float32.
$$ set vectors, band = tile.width // 4, tile.groups_m * unit.m
fn store_band(place: Place, thread: u32, first_row: u32) {
$$ for first in range(0, band * vectors, workgroup_size)
    let line{{ first }} = (thread + {{ first }}u) / {{ vectors }}u;
    let row{{ first }} = first_row + line{{ first }} / {{ unit.m }}u * {{ tile.own_height }}u + line{{ first }} % {{ unit.m }}u;
    let column{{ first }} = place.first_column + (thread + {{ first }}u) % {{ vectors }}u;
    let sum{{ first }} = bitcast<Vector>(strips[thread + {{ first }}u + line{{ first }}]);
$$ if tensors.y.width == 4
    let y{{ first }} = finished_vector(place, row{{ first }}, column{{ first }}, sum{{ first }});
$$ endif
$$ endfor
$$ for first in range(0, band * vectors, workgroup_size)
    {{ ("store_finished(place, row%d, column%d, y%d);" if tensors.y.width == 4 else "store_vector(place, row%d, column%d, sum%d);") % (first, first, first) }}
$$ endfor
}

{#- Threads take turns to carry a strip's parts, and the last turn may not need them all. -#}
$$ macro carries(first, count)
{{ "if thread < %du " % (count - first) if first + workgroup_size > count }}
$$- endmacro

$$ macro fetch(start)
$$ for i in a_turns
        {{ carries(i, a_count) }}{ next_a{{ i }} = read_a(row{{ i }}, {{ start }} + 2u * (thread % {{ deep }}u), place.stop); }
$$ endfor
$$ for i in b_turns
        {{ carries(i, b_count) }}{ next_b{{ i }} = read_b(place, {{ start }}, (thread + {{ i }}u) / {{ b_line }}u, (thread + {{ i }}u) % {{ b_line }}u); }
$$ endfor
$$- endmacro

fn run(group: u32, thread: u32) {
    let place = place_of(group);
    let own_row = {{ "subgroup_index / %du" % tile.groups_n if tile.groups_m > 1 else "0u" }};
    let own_column = subgroup_index % {{ tile.groups_n }}u * {{ tile.own_width }}u;
    let own_a = own_row * {{ tile.own_height * a_pitch }}u;
    let own_b = {{ b_start }}u + own_column {{ "/ 8u" if b_along_n else "* %du" % b_pitch }};
$$ for i in a_turns
    let row{{ i }} = row_spot(place, place.first_row + thread / {{ deep }}u + {{ i // deep }}u);
    var next_a{{ i }}: Chunk;
$$ endfor
    {% for i in b_turns %}var next_b{{ i }}: Carried; {% endfor %}
$$ for r in rows
    {% for c in columns %}var sums{{ r }}_{{ c }} = Sums(); {% endfor %}
$$ endfor
{{ fetch("place.start") }}

    for (var start = place.start; start < place.stop; start += {{ tile.depth // 4 }}u) {
$$ for i in a_turns
        {{ carries(i, a_count) }}{ strips[(thread / {{ deep }}u + {{ i // deep }}u) * {{ a_pitch }}u + thread % {{ deep }}u] = next_a{{ i }}; }
$$ endfor
$$ for i in b_turns
        {{ carries(i, b_count) }}{ stage_b({{ b_start }}u + (thread + {{ i }}u) / {{ b_line }}u * {{ b_pitch }}u + (thread + {{ i }}u) % {{ b_line }}u * {{ load }}u, next_b{{ i }}); }
$$ endfor
        workgroupBarrier();
        // The last turn fetches its own strips again: behind an `if`, the loads would not overlap the arithmetic.
        let next = select(start, start + {{ tile.depth // 4 }}u, start + {{ tile.depth // 4 }}u < place.stop);
{{ fetch("next") }}
$$ for depth in range(0, tile.depth, unit.k)
        {
$$ for r in rows
            let a{{ r }} = subgroupMatrixLoad<Left, row_major>(&strips, own_a + {{ r * unit.m * a_pitch + depth // 8 }}u, {{ a_pitch }}u);
$$ endfor
$$ for c in columns
$$ set at = depth * b_pitch + c * unit.n // 8 if b_along_n else c * unit.n * b_pitch + depth // 8
            let b{{ c }} = subgroupMatrixLoad<Right, {{ "row_major" if b_along_n else "col_major" }}>(&strips, own_b + {{ at }}u, {{ b_pitch }}u);
            {% for r in rows %}sums{{ r }}_{{ c }} = subgroupMatrixMultiplyAccumulate(a{{ r }}, b{{ c }}, sums{{ r }}_{{ c }}); {% endfor %}
$$ endfor
        }
$$ endfor
        workgroupBarrier();
    }

$$ for r in rows
    workgroupBarrier();
$$ for c in columns
    subgroupMatrixStore<row_major>(&strips, own_row * {{ unit.m * (vectors + 1) }}u + own_column / 4u + {{ c * unit.n // 4 }}u, sums{{ r }}_{{ c }}, {{ vectors + 1 }}u);
$$ endfor
    workgroupBarrier();
    store_band(place, thread, place.first_row + {{ r * unit.m }}u);
$$ endfor
}
