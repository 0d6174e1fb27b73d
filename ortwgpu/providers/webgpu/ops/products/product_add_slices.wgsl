$$ include "product_finishing.wgsl"

// The second pass of Split-K. The slices are always added first to last, so every run gives the same bits.
fn run(i: u32) {
    var sum = get_partials(i);
    for (var slice = 1u; slice < u.slices; slice++) { sum += get_partials(slice * u.count + i); }
    finish(i, i % u.channels, sum);
}
