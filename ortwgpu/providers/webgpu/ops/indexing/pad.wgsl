// Which element of an axis a position stands for. In constant mode, one outside stays outside.
fn source(position: i32, length: i32) -> i32 {
$$ if mode == "edge"
    return clamp(position, 0, length - 1);
$$ elif mode == "wrap"
    return modulo_i32(position, length);
$$ elif mode == "reflect"
    let period = max(2 * (length - 1), 1);
    let phase = modulo_i32(position, period);
    return min(phase, period - phase);
$$ else
    return position;
$$ endif
}

fn run(i: u32) {
    var rest = i;
    var at = 0u;
    var stride = 1u;
    var is_inside = true;
$$ for axis in range(rank)|reverse
    let along{{ axis }} = bitcast<u32>(source(i32(rest % u.padded{{ axis }}) - i32(u.before{{ axis }}), i32(u.length{{ axis }})));
    is_inside &= along{{ axis }} < u.length{{ axis }};
    at += along{{ axis }} * stride;
    stride *= u.length{{ axis }};
    rest /= u.padded{{ axis }};
$$ endfor
    if is_inside { set_y(i, get_x(at)); } else { set_y(i, get_fill(0u)); }
}
