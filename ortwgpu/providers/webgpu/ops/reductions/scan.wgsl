// A thread goes along one piece of one row. It gives the piece's total, or else each running result, starting from
// what the pieces before it came to.
fn run(i: u32) {
    let row = i % u.rows;
    let piece = i / u.rows;
    let own = row * u.pieces + piece;
    let first = row * u.length + piece * u.piece_length;
    var a = get_carried(own);
    for (var at = first; at < min(first + u.piece_length, (row + 1u) * u.length); at++) {
        let b = get_x(at);
$$ if gives == "exclusive"
        set_y(at, a);
$$ endif
        a = {{ combine }};
$$ if gives == "inclusive"
        set_y(at, a);
$$ endif
    }
$$ if gives == "totals"
    set_y(own, a);
$$ endif
}
