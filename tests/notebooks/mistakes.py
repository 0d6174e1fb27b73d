"""Natural mistakes, by lesson: a piece of the solution, what a student writes instead, and words of the hint."""

MISTAKES = {
    "01": [("scores.argmax()", "scores.max()", "not the score"), ("[WEBGPU, CPU]", "[CPU, WEBGPU]", "all on the CPU")],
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
        ("np.pad(np.ones_like(tokens), (0, longest - len(tokens)))", "np.ones_like(tokens)", "and the masks"),
        ("np.array(masks)", "np.ones_like(rows)", "a mask of 0"),
        ("(0, longest - len(tokens))", "(longest - len(tokens), 0)", "Pad at the end"),
    ],
    "06": [('"ordered"', '"off"', "no longer split"), ('"ordered"', '"orderd"', "refuses")],
    "07": [("u.alpha", "{{ u.alpha }}", "no braces"), ("uniforms=", "constants=", "needs `uniforms`")],
    "08": [
        (" - x.numbers.max(axis, keepdims=True)", "", "overflow"),
        ("np.exp(x.numbers ", "np.exp(x ", "reads `x.numbers`"),
        ("sum(axis, keepdims=True)", "sum(axis)", "keepdims"),
        ("return OnChip(", "return (", "returns an OnChip"),
    ],
    "09": [('{"enableInt64": "1"}', "'enableInt64=1'", "refused")],
    "10": [
        ("var lower", "let lower", "does not compile"),
        ("get_a((row + 1)", "get_a((row)", "repeats the upper"),
        ("set_y((row + 1)", "set_y((row)", "upper rows are wrong"),
    ],
    "11": [("[quiet, feeds]", "[quiet, feeds['signal']]", "list of feeds")],
    "12": [
        ("step(question, after_instructions)", "step(question, EMPTY)", "answer changed"),
        ("step(question, after_instructions)", "step(question, instructions)", "a cache that it gave"),
        ("step(question,", "step(instructions + question,", "read 8 tokens"),
    ],
}
