"""The ways in which a GPU shares out attention, chosen as for a GPU and run on whatever adapter is there."""

from types import SimpleNamespace

import numpy as np
import pytest

from ortwgpu.providers.webgpu.ops.attention import attend_layouts
from tests.oracle import check, model_from_text, normal

ATTENTION = "s = MatMul(q, k) t = Div(s, scale) m = Add(t, mask) p = Softmax(m) y = MatMul(p, v)"
GUARDED = "s = MatMul(q, k) m = Add(s, mask) p = Softmax(m) bad = IsNaN(p) c = Where(bad, zero, p) y = MatMul(c, v)"

pytestmark = pytest.mark.usefixtures("as_hardware")


def feeds_of(queries, depth, hidden):
    """The last query of the second sentence is masked wholly."""
    mask = normal(2, 1, queries, 70)
    mask[0, :, :, 41:] = mask[1, :, -1] = hidden
    keys, values = normal(2, 2, depth, 70), normal(2, 1, 70, depth + 2)
    return {"q": normal(2, 2, queries, depth), "k": keys, "v": values, "mask": mask}


def reasons(session):
    return " ".join(row.reason for row in session.kernel_choices)


@pytest.mark.sweep(one_in=2)
@pytest.mark.parametrize(
    ("queries", "depth", "limits", "reason"),
    [
        (1, 8, "adapter", "64 threads share each one's keys"),
        (5, 8, "adapter", "16 threads share each one's keys"),
        (37, 7, "adapter", "32 queries share each block of 32 keys"),
        (70, 8, "adapter", "64 queries share each block of 32 keys"),
        (37, 40, "browser", "32 queries share each block of 16 keys"),
        (37, 58, "browser", "32 queries share each block of 16 keys"),
        (50, 68, "browser", "24 queries share each block of 16 keys"),
        (37, 126, "browser", "16 queries share each block of 8 keys"),
        (9, 160, "browser", "too deep for workgroup memory"),
    ],
)
def test_the_layout_that_a_gpu_gets_is_right(queries, depth, limits, reason, monkeypatch):
    monkeypatch.setattr(attend_layouts, "_FILLS_HARDWARE", 256)
    feeds = feeds_of(queries, depth, np.finfo(np.float32).min)
    assert reason in reasons(check(model_from_text(ATTENTION, feeds, {"scale": 4.0}), feeds, None, 1e-4, limits=limits))


@pytest.mark.parametrize(("kibibytes", "deepest"), [(16, 128), (32, 256), (48, 256)])
def test_the_heads_of_real_models_are_staged(kibibytes, deepest):
    target = SimpleNamespace(is_software=False, workgroup_bytes=kibibytes * 1024)
    for vectors in range(1, deepest // 4 + 1):
        assert attend_layouts.choose_layout(target, 8, 2048, (vectors, vectors))[0].template == "attend_staged.wgsl"


@pytest.mark.parametrize("queries", [5, 37])
def test_a_guarded_row_that_is_hidden_wholly_gives_zeros(queries):
    feeds = feeds_of(queries, 4, -np.inf)
    check(model_from_text(GUARDED, feeds, {"zero": 0.0}), feeds, tolerance=1e-4)
