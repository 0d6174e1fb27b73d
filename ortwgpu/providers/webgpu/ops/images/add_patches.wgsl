// Tap t of the patch of pixel p lands on the place p * stride + t * dilation - pad. Each place looks for its pairs.
fn run(i: u32) {
    let channel = i % u.channels;
    var rest = i / u.channels;
$$ for axis in range(rank) | reverse
    let place{{ axis }} = rest % u.image{{ axis }} + u.pad{{ axis }};
    rest /= u.image{{ axis }};
$$ endfor

    var sum = get_bias(channel);
    let pixels_before0 = rest;
    let taps_before0 = 0u;
$$ for axis in range(rank)
    for (var tap = place{{ axis }} % u.step{{ axis }}; tap < u.taps{{ axis }} && tap * u.dilation{{ axis }} <= place{{ axis }}; tap += u.step{{ axis }}) {
        let origin = place{{ axis }} - tap * u.dilation{{ axis }};
        let pixel = origin / u.stride{{ axis }};
        if pixel * u.stride{{ axis }} != origin || pixel >= u.pixels{{ axis }} { continue; }
        let pixels_before{{ axis + 1 }} = pixels_before{{ axis }} * u.pixels{{ axis }} + pixel;
        let taps_before{{ axis + 1 }} = taps_before{{ axis }} * u.taps{{ axis }} + tap;
$$ endfor
        sum += get_patches((pixels_before{{ rank }} * u.all_taps + taps_before{{ rank }}) * u.channels + channel);
    {{ "}" * rank }}
    set_y(i, sum);
}
