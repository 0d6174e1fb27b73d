// y[batch, row, column] = the sum over k of a[batch, row, k] * b[batch, k, column], with one thread for each element.
//
// It is slow because each number that a thread loads serves one multiplication. The steps up from it:
// product_direct.wgsl gives a thread a block of results, so that a loaded number serves a whole row or column of them,
// and product_staged.wgsl lets a workgroup load each number once for all its threads.
fn run(i: u32) {
    let column = i % u.n;
    let row = (i / u.n) % u.m;
    let batch = i / (u.n * u.m);

    var sum = a_value();
    for (var k = 0u; k < u.k; k++) {
        let a = get_a((batch * u.m + row) * u.k + k);
        let b = get_b((batch * u.k + k) * u.n + column);
        sum += a * b;
    }
    set_y(i, sum);
}
