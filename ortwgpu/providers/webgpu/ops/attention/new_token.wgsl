{#- Defines `name(first, feature, position)`: one feature of the head that starts at `first` in `source`, after the
    head's RMS norm and its rotation, if it has them. -#}
$$ macro prepared(name, source, norm)
fn {{ name }}(first: u32, feature: u32, position: u32) -> f32 {
$$ if norm in tensors
    var squares = 0.0;
    for (var each = 0u; each < {{ size }}u; each++) { squares += get_{{ source }}(first + each) * get_{{ source }}(first + each); }
    let factor = inverseSqrt(squares / {{ size }}.0 + u.{{ norm }}_epsilon);
$$ endif
$$ set weighted = " * factor * get_" ~ norm ~ "(%s)" if norm in tensors else "%.0s"
    let own = get_{{ source }}(first + feature){{ weighted % "feature" }};
$$ if pairs
    {{ "if feature < %du " % (2 * pairs) if 2 * pairs < size }}{
        let is_first = {{ "feature % 2u == 0u" if interleaved else "feature < %du" % pairs }};
        let other = {{ "feature ^ 1u" if interleaved else "(feature + %du) %% %du" % (pairs, 2 * pairs) }};
        let partner = get_{{ source }}(first + other){{ weighted % "other" }};
        let angle = position * {{ pairs }}u + {{ "feature / 2u" if interleaved else "feature %% %du" % pairs }};
        return own * get_cos(angle) + select(partner, -partner, is_first) * get_sin(angle);
    }
$$ endif
    {{ "return own;" if 2 * pairs < size }}
}
$$- endmacro
