"""Natural mistakes, by lesson: a piece of the solution, what a student writes instead, and words of the hint."""

MISTAKES = {
    "01": [
        ("scores.argmax()", "scores.max()", "not the score"),
        ("scores.argmax()", "scores", "all 10 scores"),
        ("scores.argmax()", "scores.argmax(axis=0)", "10 indices"),
        ("scores.argmax()", "scores.argmin()", "lowest score"),
        ("[WEBGPU, CPU]", "[CPU, WEBGPU]", "comes first"),
    ],
    "02": [
        ("float[", "float32[", "float32 as `float`"),
        ("float[4, 8] y", "double[4, 8] y", "the same type"),
        ("float[8, 8] weight", "double[8, 8] weight", "the same type"),
    ],
    "03": [('"trunk"', '"trunc"', "nodes' names"), ('"trunk", ', "", "cross the border")],
    "04": [
        ("y)\n", "y,\n", "comma or a bracket"),
        ("[add_bias] shifted = Add(product, bias)", "", "all three nodes"),
        ("float[4, 2] y", "float[4, 2] shifted", "y must stay"),
    ],
    "05": [
        ("np.pad(np.ones_like(tokens), (0, longest - len(tokens)))", "np.ones_like(tokens)", "`masks` are [5, 16, 9]"),
        (
            "np.pad(tokens, (0, longest - len(tokens)))",
            "np.pad(tokens, longest - len(tokens))",
            "`rows` are [27, 16, 23]",
        ),
        ("np.array(masks)", "np.ones_like(rows)", "Only they get a 1"),
        ("(0, longest - len(tokens))", "(longest - len(tokens), 0)", "Pad at the end"),
        ("longest = max(", "longest = min(", "negative"),
        ("longest = ", "lognest = ", "line 4 of your cell"),
    ],
    "06": [
        ('"atomic, twice": False', '"atomic, twice": True', "would be luck"),
        ('in 16": False', 'in 16": True', "another order"),
        ('sessions": True', 'sessions": False', "0 numbers differed"),
    ],
    "07": [
        ("u.alpha", "{{ u.alpha }}", "no braces"),
        ("u.alpha", "{{ alpha }}", "braces still"),
        ("u.alpha", "alpha", "reads no uniform"),
        ("uniforms=", "constants=", "needs `uniforms`"),
        ("uniforms=", 'constants={"alpha": alpha}, uniforms=', "part of the key"),
        ("alpha * y;", "alpha * y", "5 |         y = u.alpha * y\n"),
    ],
    "08": [
        (" - x.numbers.max(axis, keepdims=True)", "", "overflow"),
        ("np.exp(x.numbers ", "np.exp(x ", "reads `x.numbers`"),
        ("sum(axis, keepdims=True)", "sum(axis)", "keepdims"),
        ("sum(axis, keepdims=True)", "sum()", "not to 1"),
        ("np.exp(", "np.epx(", "no attribute 'epx'"),
        ("return OnChip(", "return (", "returns an OnChip"),
    ],
    "09": [
        ("48", "24", "not all that a product reads"),
        ("48", "72", "share its copy"),
        ("24", "0", "still be on the CPU"),
    ],
    "10": [
        ("var lower", "let lower", "line 11 of your text"),
        ("get_a((row + 1)", "get_a((row)", "repeats the upper"),
        ("get_a((row + 1) * u.n", "get_a(row * u.n + 1", "next row starts"),
        ("lower +=", "lower =", "last product"),
        ("lower +=", "upper +=", "its own sums"),
        ("set_y((row + 1)", "set_y((row)", "land in the upper rows"),
    ],
    "11": [("[quiet, feeds]", "[quiet, feeds['signal']]", "list of feeds")],
    "12": [
        ("step(question, after_instructions)", "step(question, EMPTY)", "empty past"),
        ("step(question, after_instructions)", "step(question, instructions)", "a cache that it gave"),
        ("step(question,", "step(instructions + question,", "read 8 tokens"),
        ("    token, _ =", "    token =", "only the token"),
        ("    token, _ =", "    global after_instructions\n    token, after_instructions =", "held 8 tokens"),
    ],
    "13": [
        ("new.Sub(", "new.Add(", "adds the two"),
        ("new.Mul(a, d), new.Mul(b, c)", "new.Mul(b, c), new.Mul(a, d)", "wrong way round"),
        ("new.Sub(new.Mul(a, d), new.Mul(b, c))", "a * d - b * c", "new."),
        ("return new.Sub", "new.Sub", "returned nothing"),
    ],
}
