"""A certificate read back from JSON decides as its estimator does."""

import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, softmax
from sklearn.linear_model import BayesianRidge, LogisticRegression, RidgeClassifier
from sklearn.multioutput import MultiOutputClassifier

from ltt_sklearn import (
    Certificate,
    FunctionClassifier,
    FunctionRegressor,
    LTTCalibrator,
    risks,
    rules,
)
from ltt_sklearn.exceptions import NotCertifiedWarning

NAMES = np.array(["pig", "ant", "cow"])


def function(output, func):
    return lambda X, y, classes: (FunctionClassifier(func, classes=classes, output=output), func)


def fitted(model, method):
    def make(X, y, classes):
        trained = model().fit(X, y)
        return trained, getattr(trained, method)

    return make


def named_backwards(X, y, classes):
    model = LogisticRegression().fit(X, y)
    return model, lambda X: pd.DataFrame(model.predict_proba(X), columns=model.classes_).iloc[
        :, ::-1
    ]


# Each gives a model, and a function for the outputs that a service would hold.
CLASSIFIERS = {
    "probabilities": fitted(LogisticRegression, "predict_proba"),
    "margins": fitted(RidgeClassifier, "decision_function"),
    "named columns": named_backwards,
    "function of probabilities": function("probabilities", lambda X: softmax(X, axis=1)),
    "function of logits": function("logits", lambda X: X),
    "function of scores": function("scores", lambda X: 3 * X),
}
BINARY_ONLY = {
    "one logit": function("logits", lambda X: X[:, 1] - X[:, 0]),
    "one probability": function("probabilities", lambda X: expit(X[:, 1] - X[:, 0])),
}
RULES = {
    "Threshold": risks.Precision(0.7),
    "AbstentionBand": [risks.Precision(0.7), risks.AbstentionRate(0.6)],
    "ConfidenceAbstention": risks.Accuracy(0.8),
    "PredictionSet": risks.Coverage(0.8),
    "Cascade": risks.Accuracy(0.7),
}


def assert_decides_alike(calibrator, X, outputs, segments=None):
    certificate = Certificate.from_json(calibrator.certificate_.to_json())
    params = {} if segments is None else {"segment": segments}
    methods = [m for m in ("predict", "predict_set", "predict_interval") if hasattr(calibrator, m)]
    for method in methods:
        expected = getattr(calibrator, method)(X, **params)
        np.testing.assert_array_equal(getattr(certificate, method)(outputs, segments), expected)


@pytest.mark.parametrize("model", CLASSIFIERS | BINARY_ONLY)
@pytest.mark.parametrize("rule", RULES)
@settings(max_examples=4)
@given(st.integers(0, 1000), st.integers(2, 3), st.integers(0, 1), st.booleans())
def test_classifiers(rule, model, seed, n_classes, positive, is_separate):
    rng, classes = np.random.default_rng(seed), NAMES[: 2 if model in BINARY_ONLY else n_classes]
    codes = rng.integers(len(classes), size=600)
    X = rng.normal(size=(600, len(classes))) + 2.5 * np.eye(len(classes))[codes]
    estimator, outputs_of = (CLASSIFIERS | BINARY_ONLY)[model](X, classes[codes], classes)
    used, outputs = getattr(rules, rule)(), outputs_of(X)
    if rule == "Cascade":
        last = FunctionClassifier(lambda X: classes[X.argmax(1)], classes=classes, output="labels")
        used, outputs = rules.Cascade([last]), [outputs, last.predict(X)]
    risk, segments = list(np.ravel(RULES[rule])), None
    if is_separate:
        risk = [risks.PerGroup(each, "segment", separate=True) for each in risk]
        segments = np.arange(600) % 2 == 0
    calibrator = LTTCalibrator(estimator, risk, rule=used, pos_label=classes[positive])
    calibrator.set_params(random_state=0).fit(X, classes[codes], segment=segments)
    assert_decides_alike(calibrator, X, outputs, segments)


@pytest.mark.parametrize("kind", ["several outputs", "logits", "precomputed"])
@settings(max_examples=4)
@given(st.integers(0, 1000))
def test_multilabel_models(kind, seed):
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=(400, 3))
    model, X = "precomputed", rng.normal(size=y.shape) + 4 * y - 2
    outputs = X
    if kind == "logits":
        model = FunctionClassifier(classes=NAMES, output="logits", multilabel=True)
    elif kind == "several outputs":
        model = MultiOutputClassifier(LogisticRegression()).fit(X, y)
        outputs = model.predict_proba(X)
    assert_decides_alike(LTTCalibrator(model, risks.Recall(0.8)).fit(X, y), X, outputs)


@pytest.mark.parametrize("rule", ["plain", "spread", "abstention", "quantiles"])
@settings(max_examples=4)
@given(st.integers(0, 1000))
def test_regressors(rule, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(400, 2))
    y = X[:, 0] + rng.normal(size=400)
    model, risk = BayesianRidge().fit(X, y), risks.Coverage(0.8)
    used, outputs = rules.PredictionInterval("return_std"), model.predict(X, return_std=True)
    if rule == "plain":
        used, outputs = rules.PredictionInterval(), outputs[0]
    elif rule == "abstention":
        used, risk = rules.UncertaintyAbstention(), risks.ErrorAbove(2, 0.15)
    elif rule == "quantiles":
        model = FunctionRegressor(lambda X: X[:, :1] + [-1, 1])
        used, outputs = rules.QuantileInterval(), model.predict(X)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", NotCertifiedWarning)
        assert_decides_alike(LTTCalibrator(model, risk, rule=used).fit(X, y), X, outputs)


def test_the_json_and_the_page_name_the_softmax():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=500)
    logits = rng.normal(size=(500, 2)) + 3 * np.eye(2)[y]
    model = FunctionClassifier(classes=[0, 1], output="logits")
    calibrator = LTTCalibrator(model, risks.Accuracy(0.9), rule=rules.ConfidenceAbstention())
    certificate = calibrator.fit(logits, y).certificate_
    assert '"transform": "softmax"' in certificate.to_json()
    assert "one for each class, in the softmax" in certificate.to_html()
    assert_decides_alike(calibrator, logits, model.predict_proba(logits))
