import numpy as np
import pytest

from ortwgpu.providers.webgpu.kernel.context import KernelContext, Target
from ortwgpu.providers.webgpu.kernel.tensor import Tensor
from ortwgpu.providers.webgpu.ops.images import conv_winograd
from ortwgpu.providers.webgpu.ops.images.conv import convolve
from ortwgpu.providers.webgpu.options import WebGpuOptions
from tests.oracle import check, model_from_text, normal, ort_results
from tests.providers.webgpu.ops.adapters import GPU

pytestmark = pytest.mark.usefixtures("as_hardware")
RESIDUAL = "c = Conv<pads=[1, 1, 1, 1]>(x, w, b) s = Add(c, x) y = Relu(s)"


@pytest.fixture
def for_small_images(monkeypatch):
    for name in ("_FEWEST_CHANNELS", "_FEWEST_BLOCKS", "_LEAST_WORK"):
        monkeypatch.setattr(conv_winograd, name, 1)


def passes(text, x, w, want=None, **options):
    """How often Winograd's first step runs, after a check of the results."""
    feeds, constants = {"x": x}, {"w": w, "b": normal(len(w), dtype=w.dtype)}
    tolerance = 1e-4 if x.dtype == np.float32 else None
    session = check(model_from_text(text, feeds, constants), feeds, want, tolerance, **options)
    return sum("Winograd" in row.reason for row in session.kernel_choices)


@pytest.mark.parametrize(
    ("size", "channels", "stride", "suits"),
    [(512, 64, 1, True), (56, 256, 1, True), (512, 16, 1, False), (14, 512, 1, False), (512, 64, 2, False)],
)
def test_it_takes_many_channels_many_pixels_and_no_stride(size, channels, stride, suits):
    k, w = KernelContext(Target(GPU, WebGpuOptions())), np.zeros((channels, channels, 3, 3), np.float32)
    convolve(k, k.empty((1, size, size, channels), np.float32), Tensor.constant(w), strides=[stride] * 2)
    assert any("Winograd" in each.reason for each in k.dispatches) == suits


@pytest.mark.usefixtures("for_small_images")
def test_uneven_padding_and_bands(monkeypatch):
    monkeypatch.setattr(conv_winograd, "_BAND_BYTES", 36 * 4 * 12 * 5)
    assert passes("y = Conv<pads=[0, 2, 1, 0]>(x, w, b)", normal(2, 8, 10, 9), normal(12, 8, 3, 3)) == 4


@pytest.mark.usefixtures("for_small_images")
def test_float16_is_rounded_only_once():
    x, w, b = (normal(*shape, dtype=np.float16) for shape in [(1, 8, 7, 7), (8, 8, 3, 3), (8,)])
    wide = {name: each.astype(np.float32) for name, each in zip("xwb", (x, w, b))}
    [want] = ort_results(model_from_text(RESIDUAL, wide), wide)
    assert passes(RESIDUAL, x, w, [want.astype(np.float16)], device="native") == 1


@pytest.mark.usefixtures("for_small_images")
def test_an_infinity_or_a_nan_reaches_only_the_windows_that_hold_it():
    x = normal(2, 8, 10, 9)
    x[0, 1, 2, 3], x[1, 5, 9, 0] = np.inf, np.nan
    assert passes("y = Conv<pads=[0, 2, 1, 0]>(x, w, b)", x, normal(12, 8, 3, 3)) == 1
