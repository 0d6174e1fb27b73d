// One thread rounds 32 neighbours to bytes. Their scale makes the largest 127.
fn run(i: u32) {
    var largest = vec4f();
    var sum = vec4f();
$$ for quad in range(8)
    let x{{ quad }} = get_x(8u * i + {{ quad }}u);
    largest = max(largest, abs(x{{ quad }}));
    sum += x{{ quad }};
$$ endfor
    let top = max(max(max(largest.x, largest.y), max(largest.z, largest.w)), 1e-30);
    // Bytes have no NaN, so the scale carries it.
    let total = dot(sum, vec4(1.0));
    // Without its last two bits, a scale times the OFFSET of nbits_bytes.wgsl is exact, and zero stays zero.
    set_scales(i, select(bitcast<f32>(bitcast<u32>(top / 127.0) & ~3u), total, is_nan(total)));
$$ for first in (0, 4)
    set_y(2u * i + {{ first // 4 }}u, vec4(
$$ for quad in (first, first + 2)
$$ for four in (("vec4(x%d.xz, x%d.xz)" % (quad, quad + 1), "vec4(x%d.yw, x%d.yw)" % (quad, quad + 1)) if evens_first else ("x%d" % quad, "x%d" % (quad + 1)))
        pack4x8snorm({{ four }} / top),
$$ endfor
$$ endfor
    ));
$$ endfor
}
