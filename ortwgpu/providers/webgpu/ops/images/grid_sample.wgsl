// From the grid's -1 to 1, to pixels. Far positions are drawn in, so that they fit an i32.
fn in_pixels(coordinate: f32, length: u32) -> f32 {
$$ if align_corners
    return clamp((coordinate + 1.0) * 0.5 * f32(length - 1u), -1e9, 1e9);
$$ else
    return clamp(((coordinate + 1.0) * f32(length) - 1.0) * 0.5, -1e9, 1e9);
$$ endif
}

// The pixel that stands for this one, which may lie outside the image. `length` or more means none.
fn padded(pixel: i32, length: u32) -> u32 {
$$ if padding == "zeros"
    return u32(pixel);
$$ elif padding == "border"
    return u32(clamp(pixel, 0, i32(length) - 1));
$$ elif align_corners
    let period = max(2u * (length - 1u), 1u);
    let folded = u32(abs(pixel)) % period;
    return min(folded, period - folded);
$$ else
    let folded = u32(max(pixel, -1 - pixel)) % (2u * length);
    return min(folded, 2u * length - 1u - folded);
$$ endif
}

fn weight_at(distance: f32) -> f32 {
$$ if taps == 1
    return 1.0;
$$ elif taps == 2
    return 1.0 - distance;
$$ else
    let near = (1.25 * distance - 2.25) * distance * distance + 1.0;
    let far = -0.75 * (((distance - 5.0) * distance + 8.0) * distance - 4.0);
    return select(far, near, distance <= 1.0);
$$ endif
}

fn run(i: u32) {
    let plane = i / u.points;
    let point = (plane / u.channels) * u.points + i % u.points;
    // The grid lists the last axis first.
$$ for axis in range(rank)
    let position{{ axis }} = in_pixels(get_grid(point * {{ rank }}u + {{ rank - 1 - axis }}u), u.image{{ axis }});
    let first{{ axis }} = i32({{ "round" if taps == 1 else "floor" }}(position{{ axis }})) - {{ taps // 4 }};
$$ endfor

    var sum = 0.0;
    for (var neighbour = 0u; neighbour < {{ taps ** rank }}u; neighbour++) {
        var at = plane;
        var weight = 1.0;
        var is_inside = true;
$$ for axis in range(rank)
        {
            let pixel = first{{ axis }} + i32(neighbour / {{ taps ** axis }}u % {{ taps }}u);
            let source = padded(pixel, u.image{{ axis }});
            at = at * u.image{{ axis }} + source;
            weight *= weight_at(abs(position{{ axis }} - f32(pixel)));
            is_inside = is_inside && source < u.image{{ axis }};
        }
$$ endfor
        if is_inside { sum += weight * get_x(at); }
    }
    set_y(i, sum);
}
