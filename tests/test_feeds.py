from collections import namedtuple

import numpy as np
import pytest

from ortwgpu.errors import InvalidArgument
from ortwgpu.feeds import seeded_feeds

Input = namedtuple("Input", "name type shape")


@pytest.mark.parametrize(
    ("declared", "made"),
    [
        ([], ()),
        ([2, 0, 5], (2, 0, 5)),
        (["batch_size", "sequence_length"], (1, 16)),
        (["seq_len", "batch", 8], (16, 1, 8)),
        ([None, None], (1, 16)),
        ([-1, 4], (1, 4)),
        (["N", 3, "H", "W"], (1, 3, 224, 224)),
        ([None, None, None, 3], (1, 224, 224, 3)),
        (["batch", "num_channels", "height", "width"], (1, 3, 224, 224)),
        (["batch", 12, "past", 64], (1, 12, 16, 64)),
        (["batch", "past_length + length"], (1, 32)),
    ],
)
def test_free_dimensions_get_sensible_sizes(declared, made):
    array = seeded_feeds([Input("x", "tensor(float)", declared)])["x"]
    assert isinstance(array, np.ndarray)
    assert array.shape == made


def test_one_name_gets_one_size_wherever_it_stands():
    feeds = seeded_feeds([Input("a", "tensor(float)", [4, "k"]), Input("b", "tensor(float)", ["k", 4])])
    assert feeds["a"].shape[1] == feeds["b"].shape[0] == 16


@pytest.mark.parametrize(
    ("element", "dtype"),
    [("float", "float32"), ("double", "float64"), ("bfloat16", "bfloat16"), ("uint8", "uint8"), ("bool", "bool")],
)
def test_arrays_have_the_declared_type(element, dtype):
    assert seeded_feeds([Input("x", f"tensor({element})", [4])])["x"].dtype.name == dtype


def test_integers_index_any_table_and_masks_hide_nothing():
    feeds = seeded_feeds([Input(name, "tensor(int64)", [4, 16]) for name in ("input_ids", "attention_mask")])
    assert set(feeds["input_ids"].flat) == {0, 1}
    assert set(feeds["attention_mask"].flat) == {1}


def test_the_seed_decides_the_values():
    first, again, other = (seeded_feeds([Input("x", "tensor(float)", [8])], seed)["x"] for seed in (1, 1, 2))
    assert (first == again).all()
    assert (first != other).all()


@pytest.mark.parametrize(
    ("declared_type", "shape", "cause"),
    [("seq(tensor(float))", [], "seq"), ("tensor(string)", [1], "string"), ("tensor(float)", None, "dimensions")],
)
def test_what_cannot_be_guessed_is_named(declared_type, shape, cause):
    with pytest.raises(InvalidArgument, match=f"'x'.*{cause}.*feeds="):
        seeded_feeds([Input("x", declared_type, shape)])
