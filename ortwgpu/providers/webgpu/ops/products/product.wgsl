{#- What all tiled products share: where a workgroup's tile is, where A's elements are, how results are stored.
    K and N are counted in vec4s throughout, except for u.k and u.n. -#}
$$ include "product_finishing.wgsl"
alias Vector = vec4<{{ type }}>;

struct Place {
    first_row: u32, first_column: u32,
    start: u32, stop: u32,   // this workgroup's slice of K
    a: u32, b: u32, y: u32, bias: u32,
}

// The slice of K varies slowest, so that workgroups which run at the same time add into the same outputs.
fn place_of(group: u32) -> Place {
    let tiles_n = (u.n + {{ tile.width - 1 }}u) / {{ tile.width }}u;
    let tiles_m = (u.m + {{ tile.height - 1 }}u) / {{ tile.height }}u;
    let tile_row = group / tiles_n;
    let layer = tile_row / tiles_m;
    let slice = layer / u.batches;
    let batch = layer - slice * u.batches;
    var place = Place();
    place.first_row = (tile_row - layer * tiles_m) * {{ tile.height }}u;
    place.first_column = (group - tile_row * tiles_n) * {{ tile.width // 4 }}u;
    place.start = slice * u.slice_vectors;
    place.stop = min(place.start + u.slice_vectors, (u.k + 3u) / 4u);
    place.y = slice * u.y_slice_stride + batch * u.y_batch_stride;
    place.bias = batch * u.bias_batch_stride;
$$ if "picks" in tensors
    place.b = u32(max(get_picks(batch), 0)) * u.b_pick_stride;
    if get_picks(batch) < 0 { place.stop = place.start; }
$$ endif
    var rest = batch;
$$ for axis in range(batch_axes) | reverse
    place.a += (rest % u.batch_size{{ axis }}) * u.a_batch_stride{{ axis }};
    place.b += (rest % u.batch_size{{ axis }}) * u.b_batch_stride{{ axis }};
    rest /= u.batch_size{{ axis }};
$$ endfor
    return place;
}

// An element of A is found by adding a Spot for its row and a Spot for its depth. In a convolution, a row is an
// output pixel and a depth is a tap and channel; coordinates left of the image wrap around, and so count as outside.
struct Spot { at: u32, {% for axis in range(spatial) %}axis{{ axis }}: u32, {% endfor %}}

// Rows past the last one redo it, which spares the loop a check. They are never stored.
fn row_spot(place: Place, row: u32) -> Spot {
    var rest = min(row, u.m - 1u);
    var spot = Spot();
$$ for axis in range(spatial) | reverse
    let outer{{ axis }} = rest / u.output_size{{ axis }};
    spot.axis{{ axis }} = (rest - outer{{ axis }} * u.output_size{{ axis }}) * u.stride{{ axis }} - u.pad{{ axis }};
    spot.at += spot.axis{{ axis }} * u.image_stride{{ axis }};
    rest = outer{{ axis }};
$$ endfor
    spot.at += place.a + rest * u.a_row_stride;
    return spot;
}

fn depth_spot(depth: u32) -> Spot {
    var spot = Spot();
$$ if spatial
    var rest = {{ "(depth * u.channel_magic0) >> u.channel_magic1" if magic else "depth / u.channels" }};
    spot.at = depth - rest * u.channels;
$$ for axis in range(spatial) | reverse
    let outer{{ axis }} = {{ "0u" if axis == 0 else "(rest * u.tap_magic%d) >> u.tap_shift%d" % (axis, axis) if magic else "rest / u.taps%d" % axis }};
    spot.axis{{ axis }} = (rest - outer{{ axis }} * u.taps{{ axis }}) * u.dilation{{ axis }};
    spot.at += spot.axis{{ axis }} * u.image_stride{{ axis }};
    rest = outer{{ axis }};
$$ endfor
$$ else
    spot.at = depth;
$$ endif
    return spot;
}

$$ if spatial
fn is_inside(row: Spot, depth: Spot) -> bool {
    return {% for axis in range(spatial) %}{{ " & " if axis }}(row.axis{{ axis }} + depth.axis{{ axis }} < u.image_size{{ axis }}){% endfor %};
}
$$ endif

$$ if tensors.y.width == 4
// A vector outside the result redoes one at its edge, and is never stored.
fn finished_vector(place: Place, row: u32, column: u32, sum: Vector) -> y_value {
    let within = min(column, u.n / 4u - 1u);
    return finished(place.y + min(row, u.m - 1u) * u.y_row_stride + within, place.bias + within, sum{{ " * u.alpha" if scaled }});
}

fn store_finished(place: Place, row: u32, column: u32, value: y_value) {
    if (row < u.m) & (4u * column < u.n) { set_y(place.y + row * u.y_row_stride + column, value); }
}
$$ endif

fn store_vector(place: Place, row: u32, column: u32, unscaled: Vector) {
    if row >= u.m || 4u * column >= u.n { return; }
    let sum = unscaled{{ " * u.alpha" if scaled }};
    let first = place.y + row * u.y_row_stride;
$$ if tensors.y.width == 4
    finish(first + column, place.bias + column, sum);
$$ else
    for (var each = 4u * column; each < min(4u * column + 4u, u.n); each++) {
        finish(first + each, place.bias + each, sum[each % 4u]);
    }
$$ endif
}
