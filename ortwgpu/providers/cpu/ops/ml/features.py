"""The steps that prepare features for a classical model."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ortwgpu.providers.cpu.arrays import Array
from ortwgpu.providers.cpu.ops.ml.scores import as_rows, ml_kernel
from ortwgpu.providers.cpu.ops.shapes import pad_with


@ml_kernel("Scaler")
def scaler(x: Array, *, offset: Sequence[float] = (0,), scale: Sequence[float] = (1,)) -> Array:
    wide = np.float64 if x.dtype == np.float64 else np.float32
    return ((x.astype(wide) - np.array(offset, wide)) * np.array(scale, wide)).astype(np.float32).reshape(x.shape)


@ml_kernel("Normalizer")
def normalizer(x: Array, *, norm: str = "MAX") -> Array:
    """MAX divides by the largest value, and not by the largest magnitude."""
    rows = as_rows(x).astype(np.float32)
    match norm:
        case "MAX":
            sizes = rows.max(1, keepdims=True)
        case "L1" | "L2":
            sizes = np.linalg.norm(rows, int(norm[1]), axis=1, keepdims=True)
        case _:
            raise ValueError(f"there is no norm {norm!r}")
    return (rows / np.where(sizes == 0, 1, sizes)).reshape(x.shape)


@ml_kernel("Imputer")
def imputer(
    x: Array,
    *,
    imputed_value_floats: Sequence[float] = (),
    imputed_value_int64s: Sequence[int] = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Array:
    missing = replaced_value_float if imputed_value_floats else replaced_value_int64
    is_missing = np.isnan(x) if math.isnan(missing) else x == missing
    return np.where(is_missing, np.array(imputed_value_floats or imputed_value_int64s, x.dtype), x).reshape(x.shape)


@ml_kernel("FeatureVectorizer")
def feature_vectorizer(*inputs: Array, inputdimensions: Sequence[int]) -> Array:
    """Each input's rows are cut, or filled up with zeros, to its given width."""
    matrices = [x.reshape(len(x), math.prod(x.shape[1:])) if x.ndim > 1 else x.reshape(1, -1) for x in inputs]
    parts = [
        pad_with(rows[:, :width], [(0, 0), (0, max(width - rows.shape[1], 0))], 0)
        for rows, width in zip(matrices, inputdimensions, strict=True)
    ]
    return np.hstack(parts, dtype=np.float32)


def _look_up(x: Array, keys: Iterable[Any], values: Iterable[Any], default: Any, dtype: Any) -> Array:
    """NaN is a key like any other."""

    def comparable(key: Any) -> Any:
        return None if key != key else key

    table = dict(zip(map(comparable, keys), values, strict=True))
    return np.array([table.get(comparable(key), default) for key in x.ravel().tolist()], dtype).reshape(x.shape)


@ml_kernel("OneHotEncoder")
def one_hot_encoder(
    x: Array, *, cats_int64s: Sequence[int] = (), cats_strings: Sequence[str] = (), zeros: int = 1
) -> Array:
    categories = cats_strings or cats_int64s
    places = _look_up(x if cats_strings else x.astype(np.int64), categories, range(len(categories)), -1, np.intp)
    if not zeros and (places < 0).any():
        raise ValueError(f"{x[places < 0][0]!r} is not among the categories, and `zeros` is 0")
    return (places[..., None] == np.arange(len(categories))).astype(np.float32)


@ml_kernel("CategoryMapper")
def category_mapper(
    x: Array,
    *,
    cats_int64s: Sequence[int],
    cats_strings: Sequence[str],
    default_int64: int = -1,
    default_string: str = "_Unused",
) -> Array:
    if x.dtype == object:
        return _look_up(x, cats_strings, cats_int64s, default_int64, np.int64)
    return _look_up(x, cats_int64s, cats_strings, default_string, object)


_DEFAULT_LABELS: dict[str, tuple[Any, Any]] = {
    "string": ("_Unused", object),
    "int64": (-1, np.int64),
    "float": (-0.0, np.float32),
}


@ml_kernel("LabelEncoder")
def label_encoder(x: Array, *, classes_strings: Sequence[str] = (), **table: Any) -> Array:
    """Its first version numbers a list of strings. Later ones have `keys_...` and `values_...` of any type."""
    if classes_strings:
        return category_mapper(x, cats_int64s=range(len(classes_strings)), cats_strings=classes_strings, **table)
    (keys,) = (np.array(each, x.dtype).tolist() for name, each in table.items() if name.startswith("keys_"))
    ((kind, values),) = ((name[7:].removesuffix("s"), each) for name, each in table.items() if name[:7] == "values_")
    if kind == "tensor":
        kind = {"O": "string", "f": "float"}.get(values.dtype.kind, "int64")
    default, dtype = _DEFAULT_LABELS[kind]
    default = table["default_tensor"].item() if "default_tensor" in table else table.get(f"default_{kind}", default)
    return _look_up(x, keys, values, default, getattr(values, "dtype", dtype))
