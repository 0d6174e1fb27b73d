"""Parts of decoders, written in ONNX's text syntax."""

import numpy as np


class Layer:
    """Writes products in the text syntax, with packed or plain weights."""

    def __init__(self, bits, dtype=np.float32, block_size=32, zero_points=False, accuracy_level=0):
        self.bits, self.dtype, self.block_size, self.zero_points = bits, dtype, block_size, zero_points
        self.accuracy_level = accuracy_level
        self.constants, self.random = {}, np.random.default_rng(0)

    def constant(self, array, dtype=None):
        name = f"w{len(self.constants)}"
        self.constants[name] = array if array.dtype == np.uint8 else array.astype(dtype or self.dtype)
        return name

    def vector(self, size, dtype=None):
        return self.constant(1 + self.random.standard_normal(size) / 4, dtype)

    def product(self, x, depth, columns):
        if not self.bits:
            return f"MatMul({x}, {self.constant(self.random.standard_normal((depth, columns)) / depth**0.5)})"
        blocks, size, bits = depth // self.block_size, self.block_size, self.bits
        weights = [
            self.random.integers(256, size=(columns, blocks, size * bits // 8), dtype=np.uint8),
            self.random.standard_normal((columns, blocks)) * 3 / 2**bits / depth**0.5,
            self.random.integers(256, size=(columns, -(-blocks * bits // 8)), dtype=np.uint8),
        ]
        names = ", ".join(map(self.constant, weights[: 2 + self.zero_points]))
        attributes = f"K={depth}, N={columns}, bits={bits}, block_size={size}, accuracy_level={self.accuracy_level}"
        return f"com.microsoft.MatMulNBits<{attributes}>({x}, {names})"
