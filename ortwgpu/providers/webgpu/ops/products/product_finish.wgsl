{{ formula }}

// The second pass of Split-K. The slices are always added first to last, so every run gives the same bits.
fn run(i: u32) {
    var sum = get_partials(i);
    for (var slice = 1u; slice < u.slices; slice++) { sum += get_partials(slice * u.count + i); }
$$ if "bias" in tensors
    sum += get_bias(i % u.channels);
$$ endif
    set_y(i, {{ "evaluate(i, sum)" if formula else "sum" }});
}
