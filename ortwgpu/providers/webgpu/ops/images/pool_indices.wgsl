$$ import "window.wgsl" as window with context

// The flat index, in the channels-first input, of the window's first element that equals its maximum.
fn run(i: u32) {
{{ window.locate() }}
    let maximum = get_maxima(i);
$$ call window.each_tap()
            let x = get_x(at + channel);
            if {{ "is_nan(x) || (!is_nan(maximum) && x == maximum)" if tensors.x.computed == "f32" else "x == maximum" }} {
                var index = rest * u.channels + channel;
$$ for axis in (range(spatial) | reverse if column_major else range(spatial))
                index = index * u.image_size{{ axis }} + spot{{ axis }};
$$ endfor
                set_y(i, y_scalar(index));
                return;
            }
$$ endcall
    set_y(i, y_scalar(-1));
}
