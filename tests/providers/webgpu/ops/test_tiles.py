"""A GPU gets other tiles than a software adapter does. These tests choose them, and run them on whatever is there."""

import numpy as np
import pytest

import ortwgpu
from ortwgpu.api.records import Adapter
from ortwgpu.providers.webgpu.kernel.context import KernelContext, Target
from ortwgpu.providers.webgpu.ops.products import product, tiles
from ortwgpu.providers.webgpu.ops.products.tiles import Tile
from ortwgpu.providers.webgpu.options import WebGpuOptions
from tests.oracle import check, check_op, model_from_text, normal
from tests.providers.webgpu.ops.adapters import GPU, LIMITS

QUICK_TO_COMPILE, QUICK_IN_HALVES = Tile(2, 4, 2, 8, depth=8), Tile(2, 4, 2, 8, depth=8, in_halves=True)
IN_HALVES = {"enableMatmulFp32Accumulation": 0}
CHOICES = [
    ((4096, 384, 1536), "float32", "8x16 threads of 8x8, staged 16"),
    ((4096, 1536, 384), "float32", "8x16 threads of 8x4, staged 16"),
    ((512, 384, 1536), "float32", "8x16 threads of 4x4, staged 32"),
    ((65536, 576, 3), "float32", "64x2 threads of 2x4, staged 16"),
    ((65536, 576, 12), "float32", "32x4 threads of 4x4, staged 16"),
    ((65536, 288, 32), "float32", "16x8 threads of 4x4, staged 16"),
    ((196, 1024, 512), "float32", "4x8 threads of 4x4, direct 8"),
    ((128, 384, 384), "float32", "4x4 threads of 4x4, direct 16"),
    ((16, 1536, 384), "float32", "2x4 threads of 4x4, direct 32"),
    ((1, 768, 768), "float32", "1x8 threads of 1x4, direct 32"),
    ((4096, 384, 1536), "float16", "8x16 threads of 8x4, staged 32 in halves"),
    ((512, 384, 1536), "float16", "8x16 threads of 4x4, staged 64 in halves"),
]


def tile_for(sizes, dtype, adapter=GPU, alpha=1.0, **options):
    parsed = WebGpuOptions.parse(options)
    k, (m, depth, n) = KernelContext(Target(parsed.restrict(adapter), parsed)), sizes
    product.multiply(k, k.empty((m, depth), dtype), k.empty((depth, n), dtype), alpha=alpha)
    return next(each.constants["tile"] for each in k.dispatches if "tile" in each.constants)


@pytest.fixture
def force_tile(monkeypatch):
    def force(tile):
        monkeypatch.setattr(product, "default_tile", lambda *_: (tile, "the test says so"))

    return force


def check_product(a, b, **options):
    want = (a.astype(np.float64) @ b.astype(np.float64)).astype(a.dtype)
    return check_op("MatMul", a, b, want=want, tolerance=1e-2 if a.dtype == np.float16 else None, options=options)


@pytest.mark.sweep(one_in=3)
@pytest.mark.parametrize(("sizes", "dtype", "name"), CHOICES)
def test_the_tile_that_a_gpu_gets_is_right_at_every_edge(sizes, dtype, name, force_tile):
    tile = tile_for(sizes, dtype, **IN_HALVES)
    assert str(tile) == name
    force_tile(tile)
    depth = 2 * tile.step + 4
    check_product(normal(tile.height + 3, depth, dtype=dtype), normal(depth, tile.width + 4, dtype=dtype, seed=1))


@pytest.mark.sweep(one_in=3)
@pytest.mark.parametrize("tile", [*tiles.SOFTWARE_TILES, QUICK_TO_COMPILE, Tile(2, 2, 2, 4, lanes_k=4)], ids=str)
def test_every_kind_of_tile_takes_batches_transposes_and_windows(tile, force_tile):
    force_tile(tile)
    check_op("MatMul", normal(2, 70, 101), normal(2, 101, 133))
    check_op("Gemm", normal(33, 128), normal(136, 128), normal(136), transB=1, alpha=0.5)
    check_op("Conv", normal(2, 6, 9, 9), normal(12, 6, 3, 3), normal(12), pads=[1, 0, 2, 1], fixed=[1, 2])


@pytest.mark.parametrize("split_k", ["off", "ordered"])
def test_halves_take_transposes_windows_and_epilogues(split_k, force_tile):
    force_tile(QUICK_IN_HALVES)
    shapes = {"a": (5, 37), "b": (35, 37), "x": (1, 8, 5, 5), "w": (8, 8, 3, 3)}
    feeds = {name: normal(*shape, dtype=np.float16) for name, shape in shapes.items()}
    text = "y = Gemm<transB=1, alpha=0.5>(a, b) c = Conv<pads=[1, 1, 1, 1]>(x, w) z = Add(c, x)"
    check(model_from_text(text, feeds, outputs=("y", "z")), feeds, tolerance=1e-2, splitK=split_k)


def test_halves_keep_their_digits_however_deep_the_sum(force_tile, monkeypatch):
    monkeypatch.setitem(tiles.IN_HALVES, QUICK_TO_COMPILE, QUICK_IN_HALVES)
    force_tile(QUICK_IN_HALVES)
    a, b = np.ones((2, 5000), np.float16), np.ones((5000, 4), np.float16)
    assert ortwgpu.review(check_product(a, b, splitK="off"), {"x0": a, "x1": b}).findings == []


def test_a_strip_that_overflows_float16_is_summed_again_in_float32(force_tile):
    force_tile(QUICK_IN_HALVES)
    a, b = normal(9, 5000, dtype=np.float16), normal(5000, 36, dtype=np.float16)
    a[:, [0, 8]], b[[0, 8]] = 0, 0
    a[5, [0, 8]], b[[0, 8], 33], a[2, 1] = 300, (300, -300), np.inf
    check_product(a, b, splitK="off")


@pytest.mark.parametrize("against", [{}, IN_HALVES | {"limits": "browser"}, IN_HALVES | {"alpha": 100.0}])
def test_halves_need_the_feature_the_users_leave_and_no_scale_that_magnifies(against):
    assert tile_for((4096, 384, 1536), "float16", **against) == tiles.LARGE


@pytest.mark.parametrize(("sizes", "dtype", "_"), CHOICES)
def test_default_tiles_keep_to_the_least_workgroup_memory(sizes, dtype, _):
    small = Adapter("GPU", "Vulkan", "", "", False, LIMITS | {"maxComputeWorkgroupStorageSize": 16384}, GPU.features)
    assert tile_for(sizes, dtype, small, **IN_HALVES).workgroup_bytes <= 16384


def test_every_staged_tile_has_the_threads_that_its_template_needs():
    for tile in filter(lambda tile: tile.depth, [*tiles.HARDWARE_TILES, *tiles.IN_HALVES.values()]):
        assert (tile.lanes_m % 2, tile.threads % (tile.depth // 4)) == (0, 0), tile


def test_little_work_gets_a_tile_that_a_software_adapter_compiles_quickly():
    software = Adapter("llvmpipe", "Vulkan", "", "Mesa 22.3.6", True, LIMITS, frozenset())
    little, much = tile_for((64, 8, 8), "float32", software), tile_for((128, 384, 1536), "float32", software)
    assert (little.rows * little.columns, much.rows * much.columns) == (16, 128)


def test_tuning_can_still_name_the_tiles_of_stored_results():
    names = {
        str(tile) for tile in tiles.candidate_tiles(tiles.Problem(1, 64, 64, 64), Target(GPU, WebGpuOptions()), False)
    }
    assert names >= {
        *(
            f"8x16 threads of {rest}"
            for rest in ("8x8, staged 16", "8x4, staged 16", "4x4, staged 32", "8x8, staged 32")
        ),
        *(f"4x8 threads of {rest}, direct 8" for rest in ("4x4", "2x4")),
        *("8x8 threads of 8x8, staged 16", "16x16 threads of 4x4, staged 32", "1x8 threads of 1x4, direct 32"),
        *("4x4 threads of 4x4, direct 16", "2x4 threads of 4x4, direct 32"),
    }
