$$ import "window.wgsl" as window with context
$$ include "product_finishing.wgsl"

// The weights are [taps, input channels of a group, output channels].
fn run(i: u32) {
{{ window.locate() }}
    let first_input = (channel / u.per_group) * {{ inputs }}u;
    var sum = x_value();
$$ call window.each_tap()
$$ for input in range(inputs)
            sum += get_x(at + first_input + {{ input }}u) * get_w((tap * {{ inputs }}u + {{ input }}u) * u.channels + channel);
$$ endfor
$$ endcall
    finish(i, channel, sum);
}
