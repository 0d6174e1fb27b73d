"""scikit-learn models, exported with skl2onnx's defaults, give what ONNX Runtime gives."""

import warnings

import numpy as np
import pytest
import skl2onnx
from sklearn import (
    calibration,
    cluster,
    decomposition,
    ensemble,
    feature_extraction,
    gaussian_process,
    impute,
    linear_model,
    naive_bayes,
    neighbors,
    neural_network,
    preprocessing,
    svm,
    tree,
)
from sklearn.pipeline import make_pipeline

import ortwgpu
from tests.oracle import ort_results
from tests.providers.cpu.oracle import CPU, normal

X, UNSEEN = normal(60, 4), normal(25, 4)
SCORE = X @ np.float32([1, -2, 0.5, 0])
FEW = {"n_estimators": 4, "random_state": 0}
CLASSIFIERS = [
    linear_model.LogisticRegression(),
    linear_model.RidgeClassifier(),
    linear_model.SGDClassifier(loss="log_loss", random_state=0),
    svm.LinearSVC(),
    svm.SVC(),
    svm.SVC(probability=True, kernel="poly", random_state=0),
    tree.DecisionTreeClassifier(random_state=0),
    ensemble.RandomForestClassifier(**FEW),
    ensemble.GradientBoostingClassifier(**FEW),
    ensemble.AdaBoostClassifier(**FEW),
    naive_bayes.GaussianNB(),
    neighbors.KNeighborsClassifier(),
    neural_network.MLPClassifier([5], max_iter=5, random_state=0),
    calibration.CalibratedClassifierCV(svm.LinearSVC(), method="isotonic", cv=2),
]
OTHERS = [
    linear_model.LinearRegression(),
    svm.SVR(),
    svm.OneClassSVM(),
    ensemble.ExtraTreesRegressor(**FEW),
    ensemble.GradientBoostingRegressor(**FEW),
    neighbors.KNeighborsRegressor(),
    gaussian_process.GaussianProcessRegressor(),
    cluster.KMeans(3, random_state=0),
    make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler(), decomposition.PCA(2)),
    make_pipeline(preprocessing.PolynomialFeatures(), preprocessing.Normalizer("max"), preprocessing.Binarizer()),
    preprocessing.KBinsDiscretizer(3, encode="onehot-dense"),
]


def name(estimator):
    return type(estimator[-1] if hasattr(estimator, "steps") else estimator).__name__


def assert_export_agrees(estimator, x, y, unseen, providers=CPU):
    with warnings.catch_warnings(action="ignore"):
        model = skl2onnx.to_onnx(estimator.fit(x, y), x[:1])
    session, feeds = ortwgpu.InferenceSession(model, providers=providers), {"X": unseen}
    for got, want in zip(session.run(None, feeds), ort_results(model, feeds), strict=True):
        if isinstance(want, list):
            assert got == [pytest.approx(row, abs=2e-5) for row in want]
        elif want.dtype.kind == "f":
            np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4, strict=True)
        else:
            np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize("classes", [[3, 7], ["low", "middle", "high"]], ids=["two", "three"])
@pytest.mark.parametrize("estimator", CLASSIFIERS, ids=name)
def test_a_classifier(estimator, classes):
    assert_export_agrees(estimator, X, np.array(classes)[np.digitize(SCORE, [-1, 1][: len(classes) - 1])], UNSEEN)


@pytest.mark.parametrize("estimator", OTHERS, ids=name)
def test_a_regressor_or_transformer(estimator):
    assert_export_agrees(estimator, X, SCORE, UNSEEN)


def test_categories_and_a_network_on_the_default_providers():
    pipeline = make_pipeline(
        preprocessing.OneHotEncoder(), neural_network.MLPClassifier([5], max_iter=5, random_state=0)
    )
    assert_export_agrees(
        pipeline, np.where(X > 0, "up", "down"), X[:, 0].astype(int), np.where(UNSEEN > 0, "up", "down"), None
    )


def test_a_text_classifier():
    texts = np.array(["The cat sat.", "A dog barked, the cat ran", "Stocks fell", "stocks and bonds rose"])
    words = feature_extraction.text.TfidfVectorizer(ngram_range=(1, 2), lowercase=False)
    pipeline = make_pipeline(words, naive_bayes.MultinomialNB())
    assert_export_agrees(pipeline, texts, [0, 0, 1, 1], np.array(["the cat ran off", "", "bonds rose"], object))
