$$ import "window.wgsl" as window with context

fn run(i: u32) {
{{ window.locate() }}
    var total = x_value({{ neutral }});
    var count = 0u;
$$ call window.each_tap()
            let x = get_x(at + channel);
$$ if kind == "max" and tensors.x.computed == "f32"
$$ for lane in [".x", ".y", ".z", ".w"] if tensors.x.width == 4
            total{{ lane }} = max_or_nan(total{{ lane }}, x{{ lane }});
$$ else
            total = max_or_nan(total, x);
$$ endfor
$$ elif kind == "max"
            total = max(total, x);
$$ else
            total += x;
$$ endif
            count++;
$$ endcall
$$ if kind == "padded mean"
    // The padding counts, but not what a last window has beyond it.
    count = 1u;
$$ for axis in range(spatial)
    let room{{ axis }} = u.image_size{{ axis }} + u.pad_end{{ axis }} - origin{{ axis }};
    count *= min(u.taps{{ axis }}, (room{{ axis }} + u.dilation{{ axis }} - 1u) / u.dilation{{ axis }});
$$ endfor
$$ endif
    set_y(i, total{{ " / f32(count)" if "mean" in kind }});
}
