{#- What both ends of Winograd's method share: see conv_winograd.py. Channels are counted in vec4s. -#}
const near = {{ literal(near) }};
const far = {{ literal(far) }};
alias Six = array<vec4<f32>, 6>;

// The top left corner of a 4x4 block of the result.
struct Corner { image: u32, row: u32, column: u32 }

fn corner_of(block_in_band: u32) -> Corner {
    let block = u.first_block + block_in_band;
    let block_row = block / u.grid1;
    let image = block_row / u.grid0;
    return Corner(image, 4u * (block_row - image * u.grid0), 4u * (block - block_row * u.grid1));
}

// From a block's 6x6 patch. Coordinates left of the image wrap around, and so count as outside.
fn pixel(corner: Corner, down: u32, across: u32, channel: u32) -> vec4<f32> {
    let row = corner.row + down - u.pad0;
    let column = corner.column + across - u.pad1;
    let inside = (row < u.image_size0) & (column < u.image_size1);
    let at = corner.image * u.image_stride0 + row * u.image_stride1 + column * u.image_stride2 + channel;
    return select(vec4(0.0), get_x(select(0u, at, inside)), inside);
}
