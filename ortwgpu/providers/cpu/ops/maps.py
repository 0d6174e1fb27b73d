"""Maps, which are dicts of Python numbers or strings. Classifiers return them, and some pipelines take them."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from ortwgpu.providers.cpu.arrays import Array
from ortwgpu.providers.cpu.table import kernel

ml_kernel = functools.partial(kernel, domain="ai.onnx.ml", opsets=(1, 99))


@ml_kernel("ZipMap", pure=False)  # so that no two runs return the same dicts
def zip_map(
    scores: Array, *, classlabels_int64s: Sequence[int] = (), classlabels_strings: Sequence[str] = ()
) -> list[dict[Any, float]]:
    labels = classlabels_strings or classlabels_int64s
    if scores.ndim not in (1, 2) or scores.shape[-1] != len(labels):
        raise ValueError(f"{len(labels)} labels do not fit scores of shape {list(scores.shape)}")
    return [dict(zip(labels, row)) for row in np.atleast_2d(scores).tolist()]


@ml_kernel("DictVectorizer")
def dict_vectorizer(
    features: Mapping[Any, Any],
    *,
    node: ir.Node,
    int64_vocabulary: Sequence[int] = (),
    string_vocabulary: Sequence[str] = (),
) -> Array:
    dtype = (node.outputs[0].dtype or ir.DataType.FLOAT).numpy()
    absent = "" if dtype.kind == "O" else 0
    return np.array([[features.get(key, absent) for key in string_vocabulary or int64_vocabulary]], dtype)


@ml_kernel("CastMap")
def cast_map(
    entries: Mapping[int, Any], *, cast_to: str = "TO_FLOAT", map_form: str = "DENSE", max_map: int = 1
) -> Array:
    """DENSE gives the values in the order of their keys. SPARSE takes each key for a position."""
    if map_form == "SPARSE" and min(entries, default=0) < 0:
        raise ValueError(f"the key {min(entries)} is no position")
    absent = "0.f" if cast_to == "TO_STRING" else 0  # as ONNX Runtime spells it
    values = [entries.get(key, absent) for key in (range(max_map) if map_form == "SPARSE" else sorted(entries))]
    if cast_to == "TO_STRING":
        return np.array([[value if isinstance(value, str) else f"{value:f}" for value in values]], object)
    if cast_to == "TO_INT64":
        return np.array([[int(value.partition(".")[0] if isinstance(value, str) else value) for value in values]], "i8")
    return np.array([[float(value) for value in values]], np.float32)
