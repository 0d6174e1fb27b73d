{#- Defines `addressed(i)`, the position in the data that the indices give to element i. See `Addressing`. -#}
$$ macro addressed()
fn checked(given: indices_scalar, length: u32) -> u32 {
    let index = select(given, given + indices_scalar(length), given < indices_scalar(0));
    if index < indices_scalar(0) || index >= indices_scalar(length) {
        report_fault();
        return 0u;
    }
    return u32(index);
}

fn addressed(i: u32) -> u32 {
    let first = (i / u.spread) % u.tuples * {{ depth }}u;
    var at = i / u.per_outer;
$$ for axis in range(depth)
    at = at * u.length{{ axis }} + checked(get_indices(first + {{ axis }}u), u.length{{ axis }});
$$ endfor
    return at * u.inner + i % u.inner;
}
$$- endmacro
