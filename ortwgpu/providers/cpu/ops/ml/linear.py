"""Linear models and support vector machines."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from ortwgpu.providers.cpu.arrays import Array
from ortwgpu.providers.cpu.ops.activations import sigmoid
from ortwgpu.providers.cpu.ops.ml.scores import as_rows, for_both_classes, labels_of, ml_kernel, transformed
from ortwgpu.providers.cpu.ops.products import matmul
from ortwgpu.providers.cpu.table import MICROSOFT, kernel

Numbers = Sequence[float]


def _linear(x: Array, coefficients: Numbers, count: int, intercepts: Numbers) -> Array:
    return matmul(as_rows(x).astype(np.float64), np.reshape(coefficients, (count, -1)).T) + np.array(intercepts or 0)


@ml_kernel("LinearRegressor")
def linear_regressor(
    x: Array, *, coefficients: Numbers, intercepts: Numbers = (), post_transform: str = "NONE", targets: int = 1
) -> Array:
    return transformed(_linear(x, coefficients, targets, intercepts), post_transform).astype(np.float32)


@ml_kernel("LinearClassifier")
def linear_classifier(
    x: Array,
    *,
    coefficients: Numbers,
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    intercepts: Numbers = (),
    multi_class: int = 0,
    post_transform: str = "NONE",
) -> tuple[Array, Array]:
    labels = labels_of(classlabels_ints, classlabels_strings)
    scores = _linear(x, coefficients, len(intercepts) or len(coefficients) // as_rows(x).shape[1], intercepts)
    if scores.shape[1] > 1:
        return labels[scores.argmax(1)], transformed(scores, post_transform).astype(np.float32)
    chosen = (scores[:, 0] > 0).astype(np.int64)
    if len(labels) != 2:
        chosen = chosen.astype(str).astype(object) if classlabels_strings else chosen
        return chosen, transformed(scores, post_transform).astype(np.float32)
    return labels[chosen], for_both_classes(scores, post_transform, is_probability=True).astype(np.float32)


@kernel("CDist", domain=MICROSOFT)
def distances(a: Array, b: Array, *, metric: str = "sqeuclidean") -> Array:
    if metric not in ("euclidean", "sqeuclidean"):
        raise NotImplementedError(f"the metric {metric!r} is not implemented")
    left, right = a.astype(np.float64), b.astype(np.float64)
    squares = np.maximum((left**2).sum(1)[:, None] - 2 * matmul(left, right.T) + (right**2).sum(1), 0)
    return (np.sqrt(squares) if metric == "euclidean" else squares).astype(a.dtype)


def _similarities(x: Array, vectors: Numbers, count: int, kind: str, parameters: Numbers) -> Array:
    """The SVM's kernel function of each row with each support vector."""
    rows, support = as_rows(x).astype(np.float64), np.reshape(vectors, (count, -1))
    gamma, offset, degree = parameters or (0, 0, 0)
    match kind:
        case "LINEAR":
            return matmul(rows, support.T)
        case "POLY":
            return (gamma * matmul(rows, support.T) + offset) ** degree
        case "RBF":
            return np.exp(-gamma * distances(rows, support))
        case "SIGMOID":
            return np.tanh(gamma * matmul(rows, support.T) + offset)
    raise ValueError(f"there is no `kernel_type` {kind!r}")


@ml_kernel("SVMRegressor")
def support_vector_regressor(
    x: Array,
    *,
    coefficients: Numbers,
    rho: Numbers,
    kernel_params: Numbers = (),
    kernel_type: str = "LINEAR",
    n_supports: int = 0,
    one_class: int = 0,
    post_transform: str = "NONE",
    support_vectors: Numbers = (),
) -> Array:
    features = _similarities(x, support_vectors, n_supports, kernel_type, kernel_params) if n_supports else x
    scores = _linear(features, coefficients, 1, rho[:1])
    return (np.where(scores > 0, 1, -1) if one_class else transformed(scores, post_transform)).astype(np.float32)


@ml_kernel("SVMClassifier")
def support_vector_classifier(
    x: Array,
    *,
    coefficients: Numbers,
    rho: Numbers,
    classlabels_ints: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
    kernel_params: Numbers = (),
    kernel_type: str = "LINEAR",
    post_transform: str = "NONE",
    prob_a: Numbers = (),
    prob_b: Numbers = (),
    support_vectors: Numbers = (),
    vectors_per_class: Sequence[int] = (),
) -> tuple[Array, Array]:
    """Each pair of classes has a score, and a vote. Without support vectors, it is a linear model."""
    labels, count = labels_of(classlabels_ints, classlabels_strings), sum(vectors_per_class)
    if not count:
        scores = _linear(x, coefficients, len(labels), rho[:1])
        return labels[scores.argmax(1)], transformed(scores, post_transform).astype(np.float32)
    similarities = _similarities(x, support_vectors, count, kernel_type, kernel_params)
    weights, owners = np.reshape(coefficients, (-1, count)), np.repeat(range(len(labels)), vectors_per_class)
    pairs = list(itertools.combinations(range(len(labels)), 2))
    # A vector has a weight against each class but its own.
    columns = [weights[j - 1] * (owners == i) + weights[i] * (owners == j) for i, j in pairs]
    scores = matmul(similarities, np.transpose(columns)) + np.array(rho)
    firsts, seconds = np.transpose(pairs)
    votes = (np.expand_dims(np.where(scores > 0, firsts, seconds), 2) == np.arange(len(labels))).sum(1)
    if prob_a:
        beats = np.zeros((len(scores), len(labels), len(labels)))
        beats[:, firsts, seconds] = sigmoid(-(scores * prob_a + prob_b)).clip(1e-7, 1 - 1e-7)
        beats[:, seconds, firsts] = 1 - beats[:, firsts, seconds]
        scores = _coupled(beats)
    if scores.shape[1] == 1:
        scores = for_both_classes(scores, post_transform, is_probability=post_transform != "NONE")
    else:
        scores = transformed(scores, post_transform)
    return labels[votes.argmax(1)], scores.astype(np.float32)


def _coupled(beats: Array) -> Array:
    """Each class's probability, from those that class i beats class j: the second method of Wu, Lin and Weng (2004).

    It minimizes pᵀQp one class at a time, and stops where scikit-learn stops, which is before it has converged.
    """
    rows, classes, _ = beats.shape
    q = np.eye(classes) * (beats**2).sum(1)[:, None] - beats * beats.mT
    p = np.full((rows, classes), 1 / classes)

    def excess() -> Array:
        gradient = np.einsum("rij,rj->ri", q, p)
        return gradient - (p * gradient).sum(1, keepdims=True)

    for _ in range(100):
        unsettled = np.abs(excess()).max(1) >= 0.005 / classes
        if not unsettled.any():
            break
        for each in range(classes):
            p[:, each] -= unsettled * excess()[:, each] / q[:, each, each]
            p /= p.sum(1, keepdims=True)
    return p
