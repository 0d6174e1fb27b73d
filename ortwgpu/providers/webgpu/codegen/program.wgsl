{#- The frame of every shader: uniforms, bindings with their accessors, the kernel, and the entry point. -#}
$$ if uses_f16
enable f16;
$$ endif
$$ if uses_matrices
enable chromium_experimental_subgroup_matrix;
{{ "enable subgroup_size_control;" if "SUBGROUP_SIZE" in kernel }}
// The compiler cannot see that all threads of a subgroup name the same matrix.
diagnostic(off, chromium.subgroup_matrix_uniformity);
$$ endif
struct Uniforms {
$$ for name, type in uniforms
    {{ name }}: {{ type }},
$$ endfor
}
$$ set slots = namespace(next=0)

{#- A tensor larger than one binding may be is bound as several segments. -#}
$$ macro in_segment(t, before, after)
$$ if t.segments == 1
    {{ before }}{{ t.name }}_storage0[at]{{ after }}
$$- else
    switch at / {{ t.segment_length }}u {
$$ for segment in range(t.segments)
        {{ "default" if loop.last else "case %du" % segment }}: { {{ before }}{{ t.name }}_storage{{ segment }}[at - {{ segment * t.segment_length }}u]{{ after }} }
$$ endfor
    }
$$- endif
$$- endmacro

{#- Without `shader-f16`, float16 is bound as words. A vec4 is two whole words, but a single element shares its word
    with one that another thread may be writing, so atomics clear and set its own bits only. -#}
$$ macro halves(t, x)
$$ if t.access in ("read", "update")
fn load_words_{{ x }}(at: u32) -> {{ "vec2u" if t.mode == "vector" else "u32" }} {
{{ in_segment(t, "return atomicLoad(&", ");") if t.shares_words else in_segment(t, "return ", ";") }}
}
fn load_{{ x }}(at: u32) -> {{ "vec4f" if t.mode == "vector" else "f32" }} {
    return {{ ("halves_of_words(load_words_%s(at))" if t.mode == "vector" else "half_of_word(load_words_%s(at / 2u), at)") % x }};
}
$$ endif
$$ if t.shares_words
fn store_{{ x }}(element: u32, value: f32) {
    let at = element / 2u;
    let shift = 16u * (element & 1u);
    let bits = half_bits(value) << shift;
{{ in_segment(t, "atomicAnd(&", ", bits | ~(0xffffu << shift));") }}
{{ in_segment(t, "atomicOr(&", ", bits);") }}
}
$$ elif t.access != "read"
fn store_{{ x }}(at: u32, value: vec4f) {
{{ in_segment(t, "", " = words_of_halves(value);") }}
}
$$ endif
$$- endmacro

$$ for t in tensors
$$ set x = t.name
$$ set bound = t.mode not in ("uniform", "empty")
$$ set word = "u32" if t.access == "atomic" else t.computed if t.is_packed else "vec4<%s>" % t.stored if t.mode == "vector" else t.stored
$$ set element = "atomic<u32>" if t.access == "atomic" or t.shares_words else ("vec2u" if t.mode == "vector" else "u32") if t.in_pairs else word
alias {{ x }}_scalar = {{ t.computed }};
alias {{ x }}_value = {{ t.computed if t.width == 1 else "vec4<%s>" % t.computed }};
$$ if bound
$$ for segment in range(t.segments)
@group(0) @binding({{ slots.next }}) var<storage, {{ "read" if t.access == "read" else "read_write" }}> {{ x }}_storage{{ segment }}: array<{{ element }}>;
$$ set slots.next = slots.next + 1
$$ endfor
fn locate_{{ x }}(i: u32) -> u32 {
$$ if t.rank == 0
    return u.{{ x }}_offset + i;
$$ else
    var rest = i;
    var at = u.{{ x }}_offset;
$$ for axis in range(t.rank - 1, 0, -1)
    let outer{{ axis }} = rest / u.{{ x }}_size{{ axis }};
    at += (rest - outer{{ axis }} * u.{{ x }}_size{{ axis }}) * u.{{ x }}_stride{{ axis }};
    rest = outer{{ axis }};
$$ endfor
    return at + rest * u.{{ x }}_stride0;
$$ endif
}
$$ if t.in_pairs
{{ halves(t, x) }}
$$ endif
$$ endif
$$ if t.access in ("read", "update")
$$ if bound and not t.in_pairs
fn load_{{ x }}(at: u32) -> {{ word }} {
{{ in_segment(t, "return ", ";") }}
}
$$ endif
$$ if t.is_packed
$$ set bits = 8 * t.dtype.itemsize
fn unpack_{{ x }}(at: u32) -> {{ word }} {
    return extractBits(load_{{ x }}(at / {{ 32 // bits }}u), (at % {{ 32 // bits }}u) * {{ bits }}u, {{ bits }}u);
}
$$ endif
$$ set load = ("unpack_" if t.is_packed else "load_") + x
fn get_{{ x }}(i: u32) -> {{ x }}_value {
$$ if t.mode == "empty"
    return {{ x }}_value();
$$ elif t.mode == "uniform" and t.dtype.itemsize == 8
    return {{ x }}_value(bitcast<{{ t.computed }}>(u64(u.{{ x }}_low) | (u64(u.{{ x }}_high) << 32u)));
$$ elif t.mode == "uniform"
    return {{ x }}_value(bitcast<{{ t.computed }}>(u.{{ x }}_low));
$$ elif t.mode == "gather"
    return {{ x }}_value({% for lane in range(4) %}{{ x }}_scalar({{ load }}(locate_{{ x }}(4u * i + {{ lane }}u))), {% endfor %});
$$ elif t.mode == "vector"
    return {{ x }}_value({{ load }}(locate_{{ x }}(i)));
$$ else
    return {{ x }}_value({{ x }}_scalar({{ load }}(locate_{{ x }}(i))));
$$ endif
}
$$ endif
$$ if t.access in ("write", "update")
$$ if bound and not t.in_pairs
fn store_{{ x }}(at: u32, word: {{ word }}) {
{{ in_segment(t, "", " = word;") }}
}
$$ endif
fn set_{{ x }}(i: u32, value: {{ x }}_value) {
$$ if t.mode == "gather"
$$ for lane in range(4)
    store_{{ x }}(locate_{{ x }}(4u * i + {{ lane }}u), {{ word }}({{ wrapped("value[%d]" % lane, t.dtype) }}));
$$ endfor
$$ elif t.mode == "vector"
    store_{{ x }}(locate_{{ x }}(i), {{ word }}({% for lane in "xyzw" %}{{ t.stored }}({{ wrapped("value." + lane, t.dtype) }}), {% endfor %}));
$$ elif bound
    store_{{ x }}(locate_{{ x }}(i), {{ word }}({{ wrapped("value", t.dtype) }}));
$$ endif
}
$$ endif
$$ if t.access == "atomic"
fn peek_{{ x }}(i: u32) -> {{ x }}_scalar {
    let at = locate_{{ x }}(i);
{{ in_segment(t, "return bitcast<%s>(atomicLoad(&" % t.computed, "));") }}
}
// Stores `desired` if the element still holds `expected`. It may fail for no reason, so callers retry.
fn exchange_{{ x }}(i: u32, expected: {{ x }}_scalar, desired: {{ x }}_scalar) -> bool {
    let at = locate_{{ x }}(i);
{{ in_segment(t, "return atomicCompareExchangeWeak(&", ", bitcast<u32>(expected), bitcast<u32>(desired)).exchanged;") }}
}
fn add_{{ x }}(i: u32, value: {{ x }}_scalar) {
    loop {
        let seen = peek_{{ x }}(i);
        if exchange_{{ x }}(i, seen, seen + value) { break; }
    }
}
$$ endif

$$ endfor
$$ if dispatch.fault is not none
@group(0) @binding({{ slots.next }}) var<storage, read_write> fault_storage0: atomic<u32>;
$$ set slots.next = slots.next + 1
fn report_fault() {
    atomicMax(&fault_storage0, u.fault);
}
$$ endif
@group(0) @binding({{ slots.next }}) var<uniform> u: Uniforms;

$$ if uses_subgroups
var<private> subgroup_lane: u32;
var<private> subgroup_size: u32;
$$ endif
$$ if uses_matrices
var<private> subgroup_index: u32;
$$ endif

{{ kernel }}

// A grid holds at most 65,535 workgroups a side, so a long one is folded and may overshoot.
@compute @workgroup_size({{ dispatch.workgroup_size }}){{ " @subgroup_size(SUBGROUP_SIZE)" if "SUBGROUP_SIZE" in kernel and uses_matrices }}
fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(num_workgroups) grid: vec3<u32>, @builtin(local_invocation_index) thread: u32{% if uses_subgroups %}, @builtin(subgroup_invocation_id) lane: u32, @builtin(subgroup_size) lanes: u32{% endif %}{% if uses_matrices %}, @builtin(subgroup_id) index: u32{% endif %}) {
$$ if uses_subgroups
    subgroup_lane = lane;
    subgroup_size = lanes;
$$ endif
$$ if uses_matrices
    subgroup_index = index;
$$ endif
    let group = id.y * grid.x + id.x;
$$ if dispatch.per_element
    let i = group * {{ dispatch.workgroup_size }}u + thread;
    if i < u.count { run(i); }
$$ else
    if group < u.count { run(group, thread); }
$$ endif
}
