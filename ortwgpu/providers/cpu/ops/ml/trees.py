"""Ensembles of decision trees. All rows go down all trees together, one level at a time."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ortwgpu.providers.cpu.arrays import Array
from ortwgpu.providers.cpu.constants import ConstantCache
from ortwgpu.providers.cpu.ops.ml.scores import (
    TRANSFORMS,
    as_rows,
    for_both_classes,
    labels_of,
    ml_kernel,
    transformed,
)

MODES = ("BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ", "BRANCH_MEMBER", "LEAF")
MEMBER, LEAF = 6, 7
COMPARISONS = np.less_equal, np.less, np.greater_equal, np.greater, np.equal, np.not_equal
AGGREGATES = {"AVERAGE": np.add, "SUM": np.add, "MIN": np.fmin, "MAX": np.fmax}
"""In the order in which TreeEnsemble numbers them."""
WALKS_AT_A_TIME = 1 << 16


@dataclass(frozen=True)
class Forest:
    """The nodes of all trees in one numbering. Each field but `roots` has a row for each node."""

    roots: Array
    modes: Array
    features: Array
    thresholds: Array
    if_true: Array
    if_false: Array
    missing_is_true: Array
    weights: Array
    """A column for each target, which is NaN where the node has no weight for it."""
    members: Array | None = None
    """The set that a BRANCH_MEMBER node tests for, filled up with NaN."""

    def _leaves(self, rows: Array) -> Array:
        """Where each row ends up in each tree."""
        at = np.tile(self.roots, len(rows))
        walking = np.arange(at.size)
        for _ in range(len(self.modes) + 1):
            walking = walking[self.modes[at[walking]] != LEAF]
            if not walking.size:
                return at.reshape(len(rows), len(self.roots))
            nodes = at[walking]
            values, modes = rows[walking // len(self.roots), self.features[nodes]], self.modes[nodes]
            holds = np.isnan(values) & self.missing_is_true[nodes]
            for mode in np.flatnonzero(np.bincount(modes)):
                if mode == MEMBER and self.members is not None:
                    holds |= (modes == mode) & (self.members[nodes] == values[:, None]).any(1)
                else:
                    holds |= (modes == mode) & COMPARISONS[mode](values, self.thresholds[nodes])
            at[walking] = np.where(holds, self.if_true[nodes], self.if_false[nodes])
        raise ValueError("the branches of a tree form a cycle")

    def scores(self, x: Array, aggregate: str = "SUM") -> Array:
        """NaN for a target that no tree gave a weight."""
        if aggregate not in AGGREGATES:
            raise ValueError(f"there is no `aggregate_function` {aggregate!r}")
        rows, step, combine = as_rows(x), max(WALKS_AT_A_TIME // len(self.roots), 1), AGGREGATES[aggregate]
        scores = np.empty((len(rows), self.weights.shape[1]))
        for start in range(0, len(rows), step):
            weights = self.weights[self._leaves(rows[start : start + step].astype(np.float64))]
            combined = combine.reduce(np.nan_to_num(weights) if combine is np.add else weights, 1)
            scores[start : start + step] = np.where(np.isnan(weights).all(1), np.nan, combined)
        return scores / len(self.roots) if aggregate == "AVERAGE" else scores


def _numbers(attributes: dict[str, Any], name: str) -> Array:
    return np.array(attributes.get(f"{name}_as_tensor", attributes.get(name, ())), np.float64)


def _weight_table(shape: tuple[int, int], nodes: Any, targets: Any, weights: Array) -> Array:
    table = np.full(shape, np.nan)
    table[nodes, targets] = 0
    np.add.at(table, (nodes, targets), weights)
    return table


def _forest_by_ids(attributes: dict[str, Any], prefix: str, targets: int) -> Forest:
    """The older operators name a node by its tree and its id there. A tree's first node is its root."""
    trees, modes = attributes["nodes_treeids"], np.array([MODES.index(mode) for mode in attributes["nodes_modes"]])
    number = {key: index for index, key in enumerate(zip(trees, attributes["nodes_nodeids"], strict=True))}

    def numbered(trees: list[int], ids: list[int]) -> Array:
        """A node that does not exist gets a number out of range."""
        return np.array([number.get(key, len(modes)) for key in zip(trees, ids, strict=True)], np.intp)

    leaves = numbered(attributes[f"{prefix}_treeids"], attributes[f"{prefix}_nodeids"])
    weights = _numbers(attributes, f"{prefix}_weights")
    return Forest(
        np.unique(trees, return_index=True)[1],
        modes,
        np.array(attributes["nodes_featureids"]),
        _numbers(attributes, "nodes_values"),
        numbered(trees, attributes["nodes_truenodeids"]),
        numbered(trees, attributes["nodes_falsenodeids"]),
        np.array(attributes.get("nodes_missing_value_tracks_true") or [0] * len(modes), bool),
        _weight_table((len(modes), targets), leaves, attributes[f"{prefix}_ids"], weights),
    )


@ml_kernel("TreeEnsembleRegressor")
def tree_regressor(
    x: Array,
    *,
    cache: ConstantCache,
    aggregate_function: str = "SUM",
    n_targets: int = 1,
    post_transform: str = "NONE",
    **trees: Any,
) -> Array:
    forest, base = cache.get(lambda: _forest_by_ids(trees, "target", n_targets), ()), _numbers(trees, "base_values")
    scores = np.nan_to_num(forest.scores(x, aggregate_function) + (base if base.size else 0))
    return transformed(scores, post_transform).astype(np.float32)


@ml_kernel("TreeEnsembleClassifier")
def tree_classifier(
    x: Array, *, cache: ConstantCache, post_transform: str = "NONE", **trees: Any
) -> tuple[Array, Array]:
    labels = labels_of(trees.get("classlabels_int64s", ()), trees.get("classlabels_strings", ()))

    def prepare() -> tuple[Forest, bool, bool]:
        has_one_score = len(labels) == 2 and len(set(trees["class_ids"])) == 1
        return _forest_by_ids(trees, "class", len(labels)), has_one_score, _numbers(trees, "class_weights").min() >= 0

    (forest, has_one_score, is_probability), base = cache.get(prepare, ()), _numbers(trees, "base_values")
    scores = forest.scores(x)
    if has_one_score:  # It is the second class's, whichever column holds it.
        score = np.nansum(scores, 1, keepdims=True) + (base[0] if base.size else 0)
        chosen = (score[:, 0] > (0.5 if is_probability else 0)).astype(np.intp)
        if base.size == 2:
            return labels[chosen], transformed(np.hstack([score, 0 * score]), post_transform).astype(np.float32)
        return labels[chosen], for_both_classes(score, post_transform, is_probability=is_probability).astype(np.float32)
    if base.size:
        scores = np.nan_to_num(scores) + base
    chosen = np.nan_to_num(scores, nan=-np.inf).argmax(1)
    return labels[chosen], transformed(np.nan_to_num(scores), post_transform).astype(np.float32)


def _forest_by_position(attributes: dict[str, Any], targets: int) -> Forest:
    """TreeEnsemble lists its leaves apart from its branches. Here they are numbered after the branches."""
    branches, leaves = len(attributes["nodes_modes"]), len(attributes["leaf_targetids"])
    modes, members = np.append(attributes["nodes_modes"], [LEAF] * leaves).astype(np.intp), None
    if (values := _numbers(attributes, "membership_values")).size:
        sets = np.split(values, np.flatnonzero(np.isnan(values)) + 1)  # each ends in NaN
        members = np.full((branches, max(map(len, sets))), np.nan)
        for node, each in zip(np.flatnonzero(modes == MEMBER), sets):
            members[node, : len(each)] = each
    if_true, if_false = (
        np.add(attributes[f"nodes_{side}nodeids"], np.multiply(attributes[f"nodes_{side}leafs"], branches))
        for side in ("true", "false")
    )
    places = branches + np.arange(leaves), attributes["leaf_targetids"]
    return Forest(
        np.array(attributes["tree_roots"]),
        modes,
        np.array(attributes["nodes_featureids"]),
        _numbers(attributes, "nodes_splits"),
        if_true,
        if_false,
        np.array(attributes.get("nodes_missing_value_tracks_true") or [0] * branches, bool),
        _weight_table((len(modes), targets), *places, _numbers(attributes, "leaf_weights")),
        members,
    )


@ml_kernel("TreeEnsemble")
def tree_ensemble(
    x: Array,
    *,
    cache: ConstantCache,
    aggregate_function: int = 1,
    n_targets: int = 1,
    post_transform: int = 0,
    **trees: Any,
) -> Array:
    forest = cache.get(lambda: _forest_by_position(trees, n_targets), ())
    scores = np.nan_to_num(forest.scores(x, list(AGGREGATES)[aggregate_function]))
    return transformed(scores, list(TRANSFORMS)[post_transform]).astype(x.dtype)
