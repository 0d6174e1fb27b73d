"""Seeded random models, whose inputs have the free dimensions n and m."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

UNARY = ["Relu", "Neg", "Tanh", "Sigmoid", "Abs", "Erf", "Identity", "Softplus", "HardSwish", "Dropout"]


class RandomModel:
    """Each method in STEPS adds nodes that read `x`, and returns the result's name and shape, or None to pass."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.nodes, self.weights, self.count = [], [], 0
        image = ["n", self.pick([1, 3, 4]), self.pick(["m", 4, 5]), self.pick([3, 4, 8])]
        first = self.pick([image, image, ["n", "m", self.pick([4, 6])], ["n", self.pick([1, 5, 8])]])
        self.inputs = {"x": first, "u": [self.pick([size, size, 1]) for size in first]}
        self.shapes = dict(self.inputs)
        for _ in range(self.random.integers(3, 12)):
            names = list(self.shapes)
            x = self.pick(names + names[-1:] * len(names))
            if result := self.pick(STEPS)(self, x, list(self.shapes[x])):
                self.shapes[result[0]] = result[1]
        names = list(self.shapes)
        outputs = dict.fromkeys([self.node("Neg", names[-1]), self.pick(names)])
        declared = [helper.make_tensor_value_info(k, TensorProto.FLOAT, v) for k, v in self.inputs.items()]
        graph = helper.make_graph(self.nodes, "random", declared, list(map(_untyped, outputs)), self.weights)
        opset = helper.make_opsetid("", self.pick([17, 21]))
        self.model = helper.make_model(graph, opset_imports=[opset], ir_version=10)

    def feeds(self, n, m):
        sizes = {"n": n, "m": m}
        return {name: self.normal(*(sizes.get(size, size) for size in shape)) for name, shape in self.inputs.items()}

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def normal(self, *shape):
        return np.asarray(self.random.standard_normal(shape), np.float32)

    def name(self, kind):
        self.count += 1
        return f"{kind}{self.count}"

    def constant(self, values):
        self.weights.append(numpy_helper.from_array(np.asarray(values), self.name("w")))
        return self.weights[-1].name

    def node(self, op_type, *inputs, **attributes):
        """Inputs are names, or the values of constants."""
        names, name = [each if isinstance(each, str) else self.constant(each) for each in inputs], self.name(op_type)
        self.nodes.append(helper.make_node(op_type, names, [name], name, **attributes))
        return name

    def partner(self, shape):
        """An earlier value, or a constant, that broadcasts to this shape."""
        fitting = [
            name
            for name, other in self.shapes.items()
            if len(other) <= len(shape) and all(a in (1, b) for a, b in zip(other[::-1], shape[::-1]))
        ]
        tail = [self.pick([size, 1]) if isinstance(size, int) else 1 for size in shape][self.pick([0, 1, -1, 9]) :]
        return self.pick([*fitting, self.normal(*tail)])

    def unary(self, x, shape):
        return self.node(self.pick(UNARY), x), shape

    def binary(self, x, shape):
        operands = [x, self.partner(shape)][:: self.pick([1, -1])]
        return self.node(self.pick(["Add", "Add", "Sub", "Mul", "Max"]), *operands), shape

    def where(self, x, shape):
        return self.node("Where", self.node("Greater", x, np.float32(0.321)), x, self.partner(shape)), shape

    def dense(self, x, shape):
        if isinstance(shape[-1], int):
            width = self.pick([1, 4, 7])
            product = self.node("MatMul", x, self.normal(shape[-1], width) / 2)
            return self.pick([product, self.node("Add", product, self.normal(width))]), [*shape[:-1], width]

    def attend(self, x, shape):
        order = [*range(len(shape) - 2), len(shape) - 1, len(shape) - 2]
        scores = self.node("Mul", self.node("MatMul", x, self.node("Transpose", x, perm=order)), np.float32(0.1))
        return self.node("MatMul", self.node("Softmax", scores), x), shape

    def normalize(self, x, shape):
        if isinstance(shape[-1], int) and self.pick([True, False]):
            return self.node(
                "LayerNormalization", x, self.normal(shape[-1]), self.normal(shape[-1]), epsilon=0.1
            ), shape
        return self.node("Softmax", x, axis=self.pick(range(len(shape)))), shape

    def reduce(self, x, shape):
        axis = self.pick(range(len(shape)))
        shape[axis] = 1
        return self.node("ReduceSum", x, [axis]), shape

    def transpose(self, x, shape):
        order = self.pick([[0, *range(2, len(shape)), 1], self.random.permutation(len(shape)).tolist()])
        return self.node("Transpose", x, perm=order), [shape[axis] for axis in order]

    def concat(self, x, shape):
        axis = self.pick(range(len(shape)))
        other = self.pick([name for name in self.shapes if self.shapes[name] == shape])
        shape[axis] = 2 * shape[axis] if isinstance(shape[axis], int) else self.name("joined")
        return self.node("Concat", x, other, axis=axis), shape

    def slice(self, x, shape):
        axis, (start, end, step) = self.pick(range(len(shape))), self.pick([(0, 2, 1), (0, 2**62, 2), (-1, -99, -1)])
        shape[axis] = len(range(shape[axis])[start:end:step]) if isinstance(shape[axis], int) else self.name("cut")
        return self.node("Slice", x, [start], [end], [axis], [step]), shape

    def flatten_and_back(self, x, shape):
        rows = self.node("Softmax", self.node("Flatten", x, axis=self.pick(range(1, len(shape)))))
        return self.node("Reshape", rows, self.node("Shape", x), allowzero=1), shape

    def scale_by_size(self, x, shape):
        other = self.pick(list(self.shapes))
        size = self.node("Gather", self.node("Shape", other), np.int64(self.pick(range(len(self.shapes[other])))))
        number = self.node("Cast", self.node(self.pick(["Add", "Mul"]), size, np.int64(2)), to=TensorProto.FLOAT)
        return self.node("Add", x, self.node("Mul", number, np.float32(0.1))), shape

    def expand(self, x, shape):
        return self.node("Expand", self.partner(shape), self.node("Shape", x)), shape

    def convolve(self, x, shape):
        if len(shape) == 4 and isinstance(shape[1], int):
            side, filters = self.pick([1, 3]), self.pick([shape[1], 4, 5])
            weight = self.normal(filters, shape[1], side, side) / 4
            y = self.node("Conv", x, weight, self.normal(filters), pads=[side // 2] * 4)
            if self.pick([True, False]):
                y = self.node("BatchNormalization", y, *self.normal(3, filters), np.ones(filters, np.float32))
            return y, [shape[0], filters, *shape[2:]]

    def pool(self, x, shape):
        if len(shape) == 4:
            return self.node(self.pick(["MaxPool", "AveragePool"]), x, kernel_shape=[3, 3], pads=[1] * 4), shape

    def branch(self, x, shape):
        condition, outer, branches = self.node("Greater", self.node("Size", x), np.int64(30)), self.nodes, {}
        for name in ("then_branch", "else_branch"):
            self.nodes = []
            y, _ = self.binary(self.unary(x, shape)[0], shape)
            branches[name] = helper.make_graph(self.nodes, name, [], [_untyped(y)])
        self.nodes = outer
        return self.node("If", condition, **branches), shape


_COMMON = ["unary", "binary", "convolve"] * 2
_OTHERS = "where dense attend normalize reduce transpose concat slice flatten_and_back scale_by_size expand pool branch"
STEPS = [getattr(RandomModel, name) for name in [*_COMMON, *_COMMON[:2], *_OTHERS.split()]]


def _untyped(name):
    return helper.make_empty_tensor_value_info(name)
