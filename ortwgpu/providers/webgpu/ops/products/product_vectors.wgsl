{#- How the products that multiply vec4s read their operands. -#}
$$ include "product.wgsl"
alias Operand = vec4<{{ "f16" if tile.in_halves else type }}>;

$$ for x in "ab" if x in tensors
fn operand_{{ x }}(i: u32) -> Operand { return {{ "load_%s(locate_%s(i))" % (x, x) if tile.in_halves else "get_%s(i)" % x }}; }
$$ endfor

fn read_a(row: Spot, depth: Spot) -> Operand {
$$ if spatial
    let inside = is_inside(row, depth);
$$ if tile.depth
    // A `select` would make the thread wait for a number that it needs only in its next turn.
    var found = Operand();
    if inside { found = operand_a(row.at + depth.at); }
    return found;
$$ else
    return select(Operand(), operand_a(select(0u, row.at + depth.at, inside)), inside);
$$ endif
$$ else
    return operand_a(row.at + depth.at);
$$ endif
}

// Four rows by four columns of B.
struct Block { x: Operand, y: Operand, z: Operand, w: Operand }

fn transposed(b: Block) -> Block {
    return Block({% for name in "xyzw" %}Operand(b.x.{{ name }}, b.y.{{ name }}, b.z.{{ name }}, b.w.{{ name }}), {% endfor %});
}

$$ if "words" in tensors
$$ include "nbits.wgsl"

fn unpacked(column: u32, depth: u32) -> Operand {
    let index = depth / {{ 8 // bits }}u;
    let block = index / {{ block_words }}u;
    let word = get_words(column * u.blocks * {{ block_words }}u + index);
    return Operand(four_weights(word, depth % {{ 8 // bits }}u, zero_point_of(column, block)) * scale_of(column, block));
}
$$ endif

fn read_b(place: Place, depth: u32, column: u32) -> Block {
$$ if "words" in tensors
    return transposed(Block({% for index in range(4) %}unpacked(place.b + min(4u * column + {{ index }}u, u.n - 1u), depth), {% endfor %}));
$$ elif b_along_n
    let at = place.b + 4u * depth * u.b_stride + min(column, (u.n - 1u) / 4u);
    var block = Block();
$$ for name in "xyzw"
    {{ "if 4u * depth + %du < u.k " % loop.index0 if ragged and not loop.first }}{ block.{{ name }} = operand_b(at + {{ loop.index0 }}u * u.b_stride); }
$$ endfor
    return block;
$$ else
$$ for index in range(4)
    let c{{ index }} = operand_b(place.b + min(4u * column + {{ index }}u, u.n - 1u) * u.b_stride + depth);
$$ endfor
    return transposed(Block(c0, c1, c2, c3));
$$ endif
}
