"""One-node cases of the ai.onnx.ml operators, and of the com.microsoft ones that scikit-learn's exports use."""

import numpy as np
from onnx import numpy_helper

from tests.providers.cpu.oracle import normal, whole
from tests.providers.cpu.rare_operators import case, f32, i64, texts

TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO")
X = normal(12, 3)


def ml(op_type, *inputs, version=3, **details):
    case(op_type, *inputs, domain="ai.onnx.ml", domain_version=version, **details)


def numbers(count, seed=0):
    return normal(count, seed + 1)[:, 0].tolist()


for x in X, X[0], whole(-3, 3, 4, 3), X.astype(np.float64), f32([[0, 0, 0], [-1, -2, -3]]):
    ml("Normalizer", x, norm=("MAX", "L1", "L2"))
    ml("Scaler", x, offset=[1.0, 2.0, 3.0], scale=[0.5, 2.0, -1.0])
    ml("Scaler", x, offset=[1.0], scale=[0.5])
    ml("ArrayFeatureExtractor", x, i64([2, 0]))
    ml("ArrayFeatureExtractor", x, i64([[1], [1], [0]]))
    ml("FeatureVectorizer", x, x, inputdimensions=([3, 3], [2, 5]))
ml("ArrayFeatureExtractor", texts("a", "b"), i64([1, 1, 0]))
ml("ArrayFeatureExtractor", normal(2, 3, 4), i64(1))
ml("Binarizer", X, threshold=(0.0, 0.5))
ml("Imputer", f32([[np.nan, 1, 2], [0, np.nan, 1]]), replaced_value_float=(np.nan, 1.0), imputed_value_floats=[5.0])
ml("Imputer", f32([[np.nan, 1, 2]]), replaced_value_float=np.nan, imputed_value_floats=[5.0, 6.0, 7.0])
ml("Imputer", f32([np.nan, 1, 2]), replaced_value_float=np.nan, imputed_value_floats=[5.0])
ml("Imputer", whole(0, 3, 4, 2), replaced_value_int64=1, imputed_value_int64s=([7], [7, 8]))

for x in i64([[1, 5], [2, 9]]), f32([1, 2.5, 7]), i64([[[5]]]):
    ml("OneHotEncoder", x, cats_int64s=[5, 1, 2])
ml("OneHotEncoder", texts(["b"], ["z"]), cats_strings=["a", "b"])
ml("CategoryMapper", texts(["b", "z"]), cats_strings=["a", "b"], cats_int64s=[4, 2])
ml("CategoryMapper", i64([2, 0]), cats_strings=["a", "b"], cats_int64s=[4, 2], default_string="?")
ml("LabelEncoder", texts("b", "z"), classes_strings=["a", "b"], version=1)
ml("LabelEncoder", i64([1, 5]), classes_strings=["a", "b"], default_string="?", version=1)
KEYS = {"keys_strings": texts("b", "long", "z"), "keys_int64s": i64([3, 0, 9]), "keys_floats": f32([0.1, np.nan, 9])}
for name, x in KEYS.items():
    for values in {"values_strings": ["one", "two"]}, {"values_int64s": [7, 8]}, {"values_floats": [0.5, 1.5]}:
        ml(
            "LabelEncoder",
            x[::-1].reshape(3, 1),
            **{name: x[:2].tolist()},
            **values,
            version=4 if "floats" in name else (2, 4),
        )
TABLES = {"keys_tensor": np.float64([1, 2]), "values_tensor": i64([5, 6]), "default_tensor": i64([42])}
ml("LabelEncoder", np.float64([2, 3]), **{name: numpy_helper.from_array(x) for name, x in TABLES.items()}, version=4)

for x in X, X[0], whole(-3, 3, 4, 3), X.astype(np.float64):
    ml("LinearClassifier", x, coefficients=numbers(9), intercepts=numbers(3), classlabels_ints=[5, 3, 1], outputs=2)
for rows, labels in (
    (1, {"classlabels_ints": [3, 7]}),
    (1, {"classlabels_strings": ["no", "yes"]}),
    (2, {"classlabels_ints": [3, 7]}),
):
    weights = {"coefficients": numbers(3 * rows), "intercepts": numbers(rows), "post_transform": TRANSFORMS}
    ml("LinearClassifier", X, **weights, **labels, outputs=2)
    ml("LinearRegressor", X, **weights, targets=rows)
ml("LinearRegressor", X[0], coefficients=numbers(3))
ml("LinearRegressor", abs(X) / 9, coefficients=[1.0, 0.5, 0.2], post_transform="PROBIT", tolerance=1e-2)

KERNELS = {"kernel_type": ("LINEAR", "POLY", "RBF", "SIGMOID"), "kernel_params": [0.4, 0.3, 2.0]}
SUPPORT = {"support_vectors": numbers(12), "coefficients": numbers(4), "rho": [0.2]}
ml("SVMRegressor", X, **SUPPORT, **KERNELS, n_supports=4, one_class=(0, 1))
ml("SVMRegressor", X, coefficients=numbers(3), rho=[0.2], kernel_params=[0.0] * 3, post_transform=("NONE", "LOGISTIC"))
TWO = SUPPORT | {"vectors_per_class": [1, 3], "classlabels_ints": [3, 7], "outputs": 2}
ml("SVMClassifier", X, **TWO, **KERNELS)
ml("SVMClassifier", X, **TWO, kernel_params=[0.0] * 3, post_transform=TRANSFORMS)
ml(
    "SVMClassifier",
    X,
    **TWO | {"coefficients": [0.1, 0.2, 0.3, 0.1]},
    kernel_params=[0.0] * 3,
    post_transform=TRANSFORMS,
)
ml("SVMClassifier", X, **TWO, **KERNELS, prob_a=[-2.0], prob_b=[0.1], tolerance=1e-4)
FOUR = {"support_vectors": numbers(18), "coefficients": numbers(18, 1), "rho": numbers(6), "outputs": 2}
FOUR |= {"vectors_per_class": [1, 2, 1, 2], "classlabels_strings": list("abcd")}
ml("SVMClassifier", X, **FOUR, **KERNELS, post_transform=("NONE", "SOFTMAX"))
ml("SVMClassifier", X, **FOUR, **KERNELS, prob_a=numbers(6, 2), prob_b=numbers(6, 3), tolerance=1e-4)
for labels in [5, 3, 1], [3, 7, 2, 0]:
    weights = {"coefficients": numbers(3 * len(labels)), "rho": [0.3], "kernel_params": [0.0] * 3}
    ml("SVMClassifier", X, **weights, classlabels_ints=labels, outputs=2, post_transform=("NONE", "LOGISTIC"))

GRID = np.concatenate([whole(-1, 2, 30, 3).astype(f32), f32([[np.nan, 0, 1], [1, np.nan, np.nan]])])
LEAVES = {"treeids": [0, 0, 0, 4, 4], "nodeids": [1, 3, 4, 1, 2]}


def two_trees(mode="LEQ", tracks=0):
    return {
        "nodes_treeids": [0] * 5 + [4] * 3,
        "nodes_nodeids": [0, 1, 2, 3, 4, 0, 1, 2],
        "nodes_featureids": [0, 0, 1, 0, 0, 2, 0, 0],
        "nodes_modes": [f"BRANCH_{mode}", "LEAF", "BRANCH_LT", "LEAF", "LEAF", f"BRANCH_{mode}", "LEAF", "LEAF"],
        "nodes_values": [0.0, 0, 1, 0, 0, 0, 0, 0],
        "nodes_truenodeids": [1, 0, 3, 0, 0, 1, 0, 0],
        "nodes_falsenodeids": [2, 0, 4, 0, 0, 2, 0, 0],
        "nodes_missing_value_tracks_true": [tracks] * 8,
    }


def votes(prefix, ids, weights):
    return {f"{prefix}_{name}": each for name, each in (LEAVES | {"ids": ids, "weights": weights}).items()}


SIGNED, SHARES = [0.5, -1.0, 0.25, -0.4, 0.7], [0.5, 0.0, 0.25, 0.1, 0.3]
for mode in "LEQ", "LT", "GTE", "GT", "EQ", "NEQ":
    for tracks in 0, 1:
        ml("TreeEnsembleRegressor", GRID, **two_trees(mode, tracks), **votes("target", [0] * 5, SIGNED), n_targets=1)
for ids, base in ([0] * 5, [1.0]), ([0, 1, 2, 1, 0], [1.0, 2.0, 3.0]):
    forest = two_trees() | votes("target", ids, SIGNED) | {"n_targets": len(base)}
    ml("TreeEnsembleRegressor", GRID, **forest, base_values=base, aggregate_function=("SUM", "AVERAGE", "MIN", "MAX"))
    ml("TreeEnsembleRegressor", GRID, **forest, post_transform=TRANSFORMS)
    ml("TreeEnsembleRegressor", GRID.astype(np.float64), **forest)
for weights in SIGNED, SHARES:
    for base in {}, {"base_values": [0.1]}, {"base_values": [0.1, -0.2]}:
        forest = two_trees() | votes("class", [0] * 5, weights) | base
        ml("TreeEnsembleClassifier", GRID, **forest, classlabels_int64s=[0, 1], post_transform=TRANSFORMS, outputs=2)
    forest = two_trees() | votes("class", [0] * 5, weights)
    ml("TreeEnsembleClassifier", GRID, **forest, classlabels_strings=["no", "yes"], outputs=2)
    for base in {}, {"base_values": [0.1, 0.0, -0.2]}:
        forest = two_trees() | votes("class", [0, 1, 2, 1, 0], weights) | base
        ml("TreeEnsembleClassifier", GRID, **forest, classlabels_int64s=[5, 3, 1], post_transform=TRANSFORMS, outputs=2)

for modes, members in (
    ([0, 1, 2], {}),
    ([3, 4, 5], {}),
    ([6, 0, 6], {"membership_values": f32([0, 1, np.nan, -1, np.nan])}),
):
    tensors = {"nodes_modes": np.uint8(modes), "nodes_splits": f32([0, 1, 0]), "leaf_weights": f32(SIGNED), **members}
    forest = {name: numpy_helper.from_array(x) for name, x in tensors.items()}
    forest |= {"tree_roots": [0, 2], "nodes_featureids": [0, 1, 2], "leaf_targetids": [0, 1, 1, 0, 1], "n_targets": 2}
    forest |= {"nodes_truenodeids": [0, 1, 3], "nodes_trueleafs": [1, 1, 1]}
    forest |= {"nodes_falsenodeids": [1, 2, 4], "nodes_falseleafs": [0, 1, 1], "version": 5}
    ml("TreeEnsemble", GRID, **forest, aggregate_function=(0, 1, 2, 3))
    ml("TreeEnsemble", GRID, **forest, post_transform=3, nodes_missing_value_tracks_true=[1, 0, 1])

SENTENCES = texts("Hello,  big world", "", "é a-b;cd ab")
for x in SENTENCES, SENTENCES[None], texts(""), SENTENCES[:0]:
    TOKENIZING = {"domain": "com.microsoft", "pad_value": "#", "mark": (0, 1)}
    case("Tokenizer", x, tokenexp=("[a-zA-Z0-9_]+", r"\b\w\w+\b", "[a-z]*"), mincharnum=(1, 3), **TOKENIZING)
    case("Tokenizer", x, separators=([" "], [" ", "[,;]", r"\-"]), mincharnum=(1, 2), **TOKENIZING)
    case("Tokenizer", x, separators=[""], mincharnum=1, **TOKENIZING)
    case("Tokenizer", x, tokenexp=".", mincharnum=1, **TOKENIZING)
for x in texts(["", "a", "ab"], ["abc", "abcd", "é and more"]), np.int32([-1, 5]), i64([2**40]), normal(3):
    case("MurmurHash3", x, domain="com.microsoft", seed=(0, 42), positive=(0, 1))
case("CDist", X, normal(4, 3), domain="com.microsoft", metric=("euclidean", "sqeuclidean"))
