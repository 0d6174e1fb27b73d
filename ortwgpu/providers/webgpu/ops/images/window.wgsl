{#- A window sliding over a channels-last image. Coordinates left of the image wrap around, and so count as outside. -#}

{#- From the position `i` in the result: `channel`, the image's `first` element, and the window's `origin`s. -#}
$$ macro locate()
    var rest = i / u.channels;
    let channel = i - rest * u.channels;
$$ for axis in range(spatial) | reverse
    let origin{{ axis }} = (rest % u.output_size{{ axis }}) * u.stride{{ axis }} - u.pad{{ axis }};
    rest /= u.output_size{{ axis }};
$$ endfor
    let first = rest * u.batch_stride;
$$- endmacro

{#- Runs the caller's text for each `tap` inside the image, with `at` its pixel's first element. -#}
$$ macro each_tap()
    {% for axis in range(spatial) %}var tap{{ axis }} = 0u; {% endfor %}
    for (var tap = 0u; tap < u.tap_count; tap++) {
$$ for axis in range(spatial)
        let spot{{ axis }} = origin{{ axis }} + tap{{ axis }} * u.dilation{{ axis }};
$$ endfor
        if {% for axis in range(spatial) %}{{ " && " if axis }}spot{{ axis }} < u.image_size{{ axis }}{% endfor %} {
            let at = first{% for axis in range(spatial) %} + spot{{ axis }} * u.image_stride{{ axis }}{% endfor %};
{{ caller() }}
        }
        tap{{ spatial - 1 }}++;
$$ for axis in range(spatial - 1, 0, -1)
        if tap{{ axis }} == u.taps{{ axis }} { tap{{ axis }} = 0u; tap{{ axis - 1 }}++; }
$$ endfor
    }
$$- endmacro
