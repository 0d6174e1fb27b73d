"""The fused and the few-bit products that ONNX Runtime's optimizer and quantizer write."""

import functools

import numpy as np
import pytest

from tests.oracle import check_op, normal

microsoft = functools.partial(check_op, domain="com.microsoft")
BYTES = (20 * normal(300, 5)).astype(np.int8)


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes"),
    [
        ("FusedConv", [normal(1, 2, 5, 5), normal(3, 2, 3, 3), normal(3), normal(1, 3, 3, 3)], {"activation": "Relu"}),
        ("FusedConv", [normal(1, 2, 5), normal(3, 2, 3)], {"activation": "Clip", "activation_params": [0.0, 1.5]}),
        (
            "FusedGemm",
            [normal(3, 4), normal(5, 4), normal(3, 1)],
            {"transB": 1, "alpha": 2.0, "beta": 0.5, "activation": "LeakyRelu", "activation_alpha": 0.3},
        ),
        ("FusedMatMul", [normal(2, 4, 3), normal(2, 5, 4)], {"transA": 1, "transB": 1, "alpha": 0.5}),
        ("FusedMatMul", [normal(4, 2, 3), normal(4, 2, 5)], {"transA": 1, "transBatchA": 1, "transBatchB": 1}),
        ("MatMulIntegerToFloat", [BYTES.T.astype(np.uint8), BYTES, normal(1), normal(5), np.uint8([9])], {}),
        ("DynamicQuantizeMatMul", [normal(2, 3, 300), BYTES, normal(5) / 50, BYTES[0], normal(5)], {}),
    ],
)
def test_fused_products(op_type, inputs, attributes):
    microsoft(op_type, *inputs, **attributes)


def check_few_bits(rows, depth, columns, bits=4, zero_points=None, dtype=np.float32, fixed=(1, 2), **more):
    rng, blocks = np.random.default_rng(0), -(-depth // 16)
    zeros = {
        None: None,
        "packed": rng.integers(0, 256, (columns, -(-blocks * bits // 8)), np.uint8),
        "float": rng.uniform(0, 2**bits - 1, (columns, blocks)).astype(dtype),
    }
    weights, scales = rng.integers(0, 256, (columns, blocks, 2 * bits), np.uint8), normal(columns, blocks) / 2**bits
    inputs = normal(1, rows, depth, dtype=dtype), weights, scales.astype(dtype), zeros[zero_points], None
    shape = {"K": depth, "N": columns, "bits": bits, "block_size": 16}
    return microsoft("MatMulNBits", *inputs, normal(columns, dtype=dtype), fixed=fixed, **shape, **more)


@pytest.mark.parametrize("rows", [2, 20], ids=["packed", "unpacked"])
@pytest.mark.parametrize(("bits", "zero_points"), [(4, "packed"), (4, "float"), (8, None), (2, None)])
def test_matmul_n_bits(rows, bits, zero_points):
    check_few_bits(rows, 48, 5, bits, zero_points, options={"limits": "browser"})


@pytest.mark.parametrize("depth", [40, 37])
def test_matmul_n_bits_with_a_partly_filled_block_and_weights_as_inputs(depth):
    check_few_bits(1, depth, 5, fixed=())


def test_float16_matmul_n_bits_of_one_long_row():
    check_few_bits(1, 4096, 8, dtype=np.float16, tolerance=1e-2)


def test_weights_too_large_for_one_binding_as_floats_are_unpacked_in_bands():
    check_few_bits(9, 64, 70, zero_points="packed", options={"maxStorageBufferBindingSize": 8192})
