"""Products on tensor cores, against float64 or ONNX Runtime in float32."""

import dataclasses

import numpy as np
import pytest

from ortwgpu.api.records import MatrixUnit
from ortwgpu.providers.webgpu.kernel.context import Target
from ortwgpu.providers.webgpu.ops.products import product
from ortwgpu.providers.webgpu.ops.products.matrix_tiles import default_matrix_tile
from ortwgpu.providers.webgpu.ops.products.tiles import Problem
from ortwgpu.providers.webgpu.options import WebGpuOptions
from tests.oracle import check, model_from_text, normal, ort_results
from tests.providers.test_newer_decoders import check_qmoe
from tests.providers.webgpu.layers import Layer
from tests.providers.webgpu.ops.adapters import GPU


def halves(**shapes):
    return {name: normal(*shape, dtype=np.float16, seed=ord(name[0])) for name, shape in shapes.items()}


def widened(arrays):
    return {name: x.astype(np.float32) if x.dtype == np.float16 else x for name, x in arrays.items()}


def uses_tensor_cores(session):
    return any(choice.on_tensor_cores for choice in session.kernel_choices)


def check_halves(text, feeds, constants=None, tolerance=3e-3, **options):
    singles = widened(feeds)
    [want] = ort_results(model_from_text(text, singles, widened(constants or {})), singles)
    model = model_from_text(text, feeds, constants)
    session = check(model, feeds, [want.astype(np.float16)], tolerance, device="dawn", **options)
    assert uses_tensor_cores(session)
    return session


@pytest.mark.sweep(one_in=2)
@pytest.mark.parametrize(
    ("text", "shapes"),
    [
        ("y = MatMul(a, b)", {"a": (64, 64), "b": (64, 64)}),
        ("y = MatMul(a, b)", {"a": (37, 101), "b": (101, 43)}),
        ("y = MatMul(a, b)", {"a": (2, 3, 17, 40), "b": (3, 40, 36)}),
        ("y = Gemm<transB=1, alpha=0.5>(a, b, c)", {"a": (33, 72), "b": (50, 72), "c": (50,)}),
        ("y = Gemm<transA=1, transB=1>(a, b)", {"a": (44, 20), "b": (12, 44)}),
        ("p = MatMul(a, b) s = Add(p, c) y = Relu(s)", {"a": (40, 32), "b": (32, 24), "c": (40, 24)}),
        ("y = Conv<pads=[1, 0, 2, 1]>(x, w, c)", {"x": (2, 8, 7, 9), "w": (12, 8, 3, 3), "c": (12,)}),
        ("y = Conv<pads=[1, 1, 1, 1], strides=[2, 2]>(x, w)", {"x": (1, 3, 11, 9), "w": (5, 3, 3, 3)}),
        ("y = Conv<group=2, dilations=[2]>(x, w)", {"x": (1, 24, 30), "w": (16, 12, 3)}),
    ],
)
def test_matmul_gemm_and_conv_are_right_at_every_edge(text, shapes):
    check_halves(text, halves(**shapes))


@pytest.mark.parametrize("split_k", ["off", "ordered", "atomic"])
def test_sums_are_float32_however_k_is_cut(split_k):
    """Two large terms cancel, and float16 would lose all the small ones between them."""
    feeds = halves(a=(9, 2100), b=(2100, 16))
    feeds["a"][:, [0, -1]], feeds["b"][0], feeds["b"][-1] = 64, 64, -64
    check_halves("y = MatMul(a, b)", feeds, splitK=split_k)


def test_a_nan_stays_in_its_row_and_column():
    feeds = halves(a=(20, 36), b=(36, 20))
    feeds["a"][3, 35] = feeds["b"][35, 7] = np.nan
    check_halves("y = MatMul(a, b)", feeds)


@pytest.mark.sweep(one_in=2)
@pytest.mark.parametrize(
    ("bits", "block_size", "zero_points", "depth"),
    [
        (4, 32, False, 96),
        (4, 128, True, 256),
        (4, 16, True, 48),
        (8, 32, True, 64),
        (8, 16, False, 80),
        (2, 64, True, 128),
    ],
)
def test_packed_weights_are_unpacked_as_they_are_staged(bits, block_size, zero_points, depth):
    layer = Layer(bits, np.float16, block_size, zero_points)
    text = f"p = {layer.product('x', depth, 38)}  y = Add(p, {layer.vector(38)})"
    session = check_halves(text, halves(x=(1, 70, depth)), layer.constants)
    assert [shader.name for shader in session.shaders] == ["MatMulNBits"]


def test_float32_models_keep_float32_arithmetic():
    feeds = {"a": normal(64, 64), "b": normal(64, 64, seed=1)}
    assert not uses_tensor_cores(check(model_from_text("y = MatMul(a, b)", feeds), feeds, device="dawn"))


CHOICES = [
    ((16, 2048, 2048), "1x4 subgroups of 16x16, staged 128"),
    ((30, 2048, 2048), "1x4 subgroups of 32x16, staged 64"),
    ((65536, 576, 3), "4x1 subgroups of 32x16, staged 32"),
    ((2048, 4096, 4096), "2x2 subgroups of 64x64, staged 32"),
    ((262144, 576, 64), "2x2 subgroups of 64x32, staged 32"),
    ((4096, 384, 384), "2x2 subgroups of 32x32, staged 32"),
    ((512, 2048, 2048), "2x2 subgroups of 32x32, staged 64"),
    ((128, 384, 384), "2x2 subgroups of 16x16, staged 64"),
]


def tile_on_a_gpu(sizes, unit):
    adapter = dataclasses.replace(GPU, matrix_unit=unit)
    return default_matrix_tile(Problem(1, *sizes), Target(adapter, WebGpuOptions()))[0]


@pytest.mark.parametrize(("sizes", "name"), CHOICES)
def test_the_tile_follows_the_shape_and_the_adapters_sizes(sizes, name):
    assert str(tile_on_a_gpu(sizes, MatrixUnit(16, 16, 16, 32))) == name
    narrow = tile_on_a_gpu(sizes, MatrixUnit(8, 8, 16, 16))
    assert narrow.own_height * narrow.own_width <= 128 * 16


@pytest.mark.sweep(one_in=8)
@pytest.mark.parametrize(("sizes", "_"), CHOICES)
def test_the_tile_that_a_gpu_gets_is_right_at_every_edge(sizes, _, unit, monkeypatch):
    tile = tile_on_a_gpu(sizes, unit)
    monkeypatch.setattr(product, "default_matrix_tile", lambda *_: (tile, "the test says so"))
    layer, depth = Layer(4, np.float16), tile.depth + 32
    text = f"p = MatMul(a, b)  y = {layer.product('p', depth, tile.width + 4)}"
    feeds = halves(a=(tile.height + 67, depth), b=(depth, depth))
    check_halves(text, feeds, layer.constants, tolerance=1e-2)


@pytest.mark.parametrize("tokens", [45, 300])
def test_experts_take_their_bands_on_tensor_cores(tokens):
    assert uses_tensor_cores(check_qmoe(tokens, np.float16, 4, 32, True, device="dawn"))
