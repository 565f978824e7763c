"""A certificate read from JSON decides as its estimator does, and so does a port of its fields."""

import datetime
import json
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import BayesianRidge, LogisticRegression, RidgeClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.naive_bayes import GaussianNB

from ltt_sklearn import Certificate, LTTCalibrator
from ltt_sklearn.exceptions import NotCertifiedWarning
from ltt_sklearn.model_selection import LTTCalibratorCV
from ltt_sklearn.risks import Accuracy, Coverage, ErrorAbove, Precision, Recall
from ltt_sklearn.rules import (
    AbstentionBand,
    ConfidenceAbstention,
    PredictionInterval,
    PredictionSet,
    Threshold,
    UncertaintyAbstention,
)
from tests.helpers import (
    binary_table,
    calibrate,
    calibrated_scores,
    class_scores,
    label_scores,
    noisy_predictions,
)
from tests.saved_cases import split
from tests.test_saved import BARE, ESTIMATORS, load, table_of

DAYS = [datetime.date(2024, 1, 1), datetime.date(2024, 6, 1)]
LABELS = {
    "integers": np.array([3, 7], np.uint8),
    "strings": np.array(["fraud", "ok"]),
    "objects": np.array(["NaN", "é"], object),
    "booleans": np.array([False, True]),
    "floats": np.array([1.0, 2.0], np.float32),
    "days": np.array(DAYS, "M8[D]"),
    "seconds": np.array(DAYS, "M8[s]"),
    "nanoseconds": np.array(DAYS, "M8[ns]"),
}
BAND = {"low": [-0.5, 0.2], "high": [0.5, 0.8]}
RULES = {
    "threshold": {"risk": Recall(0.8), "rule": Threshold()},
    "band": {"risk": Precision(0.6), "rule": AbstentionBand(), "lambda_grid": BAND},
    "confidence": {"risk": Accuracy(0.88), "rule": ConfidenceAbstention()},
    "sets": {"risk": Coverage(0.9), "rule": PredictionSet()},
}


class OneColumn(LogisticRegression):
    def predict_proba(self, X):
        return super().predict_proba(X)[:, 1]


def assert_decides_alike(estimator, X, outputs=None):
    certificate = Certificate.from_json(estimator.certificate_.to_json())
    assert certificate == estimator.certificate_
    if outputs is None:
        method = certificate.response_method
        outputs = X if method == "precomputed" else getattr(estimator.estimator_, method)(X)
    for name in ("predict", "predict_set", "predict_interval"):
        if hasattr(estimator, name):
            found, expected = getattr(certificate, name)(outputs), getattr(estimator, name)(X)
            assert found.dtype == expected.dtype
            assert repr(found.tolist()) == repr(expected.tolist())  # NaN equals itself here.
        else:
            with pytest.raises(ValueError, match="Use predict"):
                getattr(certificate, name)(outputs)


def ported(fields, output):
    """Decide one binary row from the JSON's fields, with no help from the package."""
    setting, classes, positive = fields["setting"], fields["classes"], fields["pos_label"]
    value = output if fields["score_column"] is None else output[fields["score_column"]]
    score = fields["score_offset"] + fields["score_sign"] * value
    if score >= setting.get("threshold", setting.get("high")):
        return positive
    if "low" in setting and score >= setting["low"]:
        return fields["abstain_label"]
    return next(label for label in classes if label != positive)


@pytest.mark.parametrize("pos_label", ["fraud", "ok"])
@pytest.mark.parametrize("source", ["pair", "column", "margin", "given column", "given pair"])
@pytest.mark.parametrize("rule", RULES)
def test_binary_outputs(rule, source, pos_label):
    X, y = binary_table(500)
    y = LABELS["strings"][y]
    model = {"column": OneColumn, "margin": RidgeClassifier}.get(source, LogisticRegression)()
    model.fit(X, y)
    outputs = model.decision_function(X) if source == "margin" else model.predict_proba(X)
    if source == "given column":
        outputs = outputs[:, int(pos_label == "ok")]
    if source.startswith("given"):
        model, X = "precomputed", outputs
    fitted = LTTCalibrator(model, pos_label=pos_label, **RULES[rule]).fit(X, y)
    assert_decides_alike(fitted, X)
    if rule in ("threshold", "band"):
        fields = json.loads(fitted.certificate_.to_json())
        assert [ported(fields, row) for row in outputs.tolist()] == fitted.predict(X).tolist()


@pytest.mark.parametrize("position", [0, 1])
@pytest.mark.parametrize("rule", ["threshold", "confidence"])
@pytest.mark.parametrize("labels", LABELS)
def test_kinds_of_label(labels, rule, position):
    scores, y = calibrated_scores(400)
    classes, table = LABELS[labels], np.column_stack([1 - scores, scores])
    options = {"pos_label": classes.tolist()[position], "abstain_label": -1, **RULES[rule]}
    assert_decides_alike(LTTCalibrator("precomputed", **options).fit(table, classes[y]), table)


@pytest.mark.parametrize("label", ["auto", None, -5, 0.5, "unsure", np.nan, np.inf])
@pytest.mark.parametrize("task", ["integers", "strings", "regression"])
def test_abstain_labels(task, label):
    if task == "regression":
        (X, y), options = noisy_predictions(500), {"risk": ErrorAbove(0.8, 0.15)}
    else:
        (X, y), options = calibrated_scores(500), RULES["confidence"]
        y = LABELS[task][y]
    fitted = LTTCalibrator("precomputed", abstain_label=label, **options).fit(X, y)
    assert not fitted.answered(X).all()
    assert_decides_alike(fitted, X)


@pytest.mark.parametrize("label", [np.datetime64("NaT"), DAYS[0], b"no", "NaN"], ids=repr)
def test_an_abstain_label_that_json_lacks_is_never_replaced_by_text(label):
    X, y = calibrated_scores(500)
    fitted = LTTCalibrator("precomputed", abstain_label=label, **RULES["confidence"]).fit(X, y)
    if fitted.certificate_.runnable:
        assert_decides_alike(fitted, X)
    else:
        with pytest.raises(ValueError, match="Use the fitted estimator"):
            fitted.certificate_.predict(X)


@pytest.mark.parametrize("rule", RULES)
def test_multiclass_with_named_columns(rule):
    scores, y = class_scores(500)
    names = np.array(["dog", "cat", "emu", "ant"])
    X = pd.DataFrame(scores, columns=names)
    fitted = LTTCalibrator("precomputed", pos_label="cat", **RULES[rule]).fit(X, names[y])
    assert_decides_alike(fitted, X)
    assert_decides_alike(fitted, X, scores.tolist())
    with pytest.raises(ValueError, match="same order"):
        fitted.certificate_.predict(X[sorted(names)])
    with pytest.raises(ValueError, match="columns"):
        fitted.certificate_.predict(scores[:, :3])
    with pytest.raises(ValueError, match=r"NaN|finite"):
        fitted.certificate_.predict(scores * np.nan)


def test_columns_named_by_dates():
    scores, y = label_scores()
    X = pd.DataFrame(scores, columns=pd.date_range("2024-01-01", periods=6))
    assert_decides_alike(LTTCalibrator("precomputed", Recall(0.8)).fit(X, y), X)


@pytest.mark.parametrize("pos_label", ["fraud", "ok"])
def test_a_model_that_gives_only_labels(pos_label):
    X, y = binary_table(500)
    y = LABELS["strings"][y]
    options = {"pos_label": pos_label, "response_method": "predict"}
    fitted = LTTCalibrator(GaussianNB().fit(X, y), Precision(0.7), **options).fit(X, y)
    assert_decides_alike(fitted, X)


def test_a_multi_output_model_with_a_constant_label():
    X, y = binary_table(500)
    Y = np.column_stack([y, np.zeros_like(y), 1 - y])
    with np.errstate(all="ignore"):
        model = MultiOutputClassifier(GaussianNB()).fit(X, Y)
    fitted = LTTCalibrator(model, Recall(0.8)).fit(X, Y)
    assert fitted.certificate_.constant_columns == (1,)
    assert_decides_alike(fitted, X)


@pytest.mark.parametrize(
    ("risk", "rule"),
    [
        (Coverage(0.9), PredictionInterval("return_std")),
        (ErrorAbove(2.5, 0.2), UncertaintyAbstention()),
    ],
)
def test_return_std(risk, rule):
    X, y = noisy_predictions(500)
    model = BayesianRidge().fit(X, y)
    fitted = LTTCalibrator(model, risk, rule=rule).fit(X, y)
    for rows in (X, X[:2], X[:1]):
        assert_decides_alike(fitted, rows, model.predict(rows, return_std=True))
    method = "predict_interval" if isinstance(rule, PredictionInterval) else "predict"
    with pytest.raises(ValueError, match="return_std"):
        getattr(fitted.certificate_, method)(model.predict(X))


@pytest.mark.parametrize("columns", [0, [0], [0, 1]])
def test_precomputed_intervals(columns):
    X, y = noisy_predictions(500)
    fitted = LTTCalibrator("precomputed", Coverage(0.9)).fit(X[:, columns], y)
    assert_decides_alike(fitted, X[:, columns])
    if columns == [0, 1]:  # Rows from a database are tuples, and two of them are not two columns.
        assert_decides_alike(fitted, X[:2], tuple(map(tuple, X[:2])))


@pytest.mark.parametrize(
    ("data", "risk"),
    [
        (calibrated_scores, Precision(0.99)),
        (calibrated_scores, Recall(0.99)),
        (class_scores, Accuracy(0.99)),
        (class_scores, Coverage(0.99)),
        (noisy_predictions, Coverage(0.99)),
        (noisy_predictions, ErrorAbove(0.1, 0.01)),
    ],
)
def test_nothing_certified(data, risk):
    X, y = data(60)
    fitted = calibrate(X, y, risk)
    with pytest.warns(NotCertifiedWarning):
        assert_decides_alike(fitted, X)
    with pytest.warns(NotCertifiedWarning, match="Nothing was certified"):
        fitted.certificate_.predict(X)


def test_a_search():
    X, y = binary_table(900)
    calibrator = LTTCalibrator(LogisticRegression(), Precision(0.8), cv=0.5)
    search = LTTCalibratorCV(calibrator, {"estimator__C": [0.1, 1]}, cv=2).fit(X, y)
    assert_decides_alike(search, X, search.predict_proba(X))


def test_choose_gives_a_new_certificate_and_leaves_the_old_one():
    X, y = calibrated_scores()
    fitted = LTTCalibrator("precomputed", Precision(0.8), lambda_grid=[0.6, 0.8]).fit(X, y)
    old, text = fitted.certificate_, fitted.certificate_.to_json()
    new = fitted.choose({"threshold": 0.8}).certificate_
    assert old.to_json() == text
    assert (old.setting["threshold"], new.setting["threshold"]) == (0.6, 0.8)
    assert new.claims[0].count == (X >= 0.8).sum()
    assert new.claims[0].estimate == pytest.approx(y[X >= 0.8].mean())
    assert "by you" in new.summary()
    assert_decides_alike(fitted, X)


@pytest.mark.filterwarnings("ignore::ltt_sklearn.exceptions.NotCertifiedWarning")
@pytest.mark.parametrize(
    "path", [p for p in ESTIMATORS + BARE if p.parent.name == "format_1"], ids=lambda p: p.stem
)
def test_an_estimator_saved_before_certificates_gains_one(path):
    saved = load(path)
    if not hasattr(saved, "summary") or not hasattr(saved, "fit"):
        assert not hasattr(saved, "certified_")
        return
    certificate = saved.certificate_
    assert Certificate.from_json(certificate.to_json()) == certificate
    assert pickle.loads(pickle.dumps(certificate)) == certificate
    assert certificate.claims and certificate.to_html().startswith("<!DOCTYPE")
    if certificate.runnable and path not in BARE:
        X, outputs = split(table_of(path))[1][0], None
        if hasattr(saved, "best_estimator_"):
            outputs = getattr(saved, certificate.response_method, lambda X: X)(X)
        elif certificate.task == "regression" and certificate.response_method == "predict":
            second = next(iter(saved.rule_.get_params().values()))
            if hasattr(second, "predict"):
                outputs = saved.estimator_.predict(X), second.predict(X)
            elif second or certificate.rule == "UncertaintyAbstention":
                outputs = saved.estimator_.predict(X, return_std=True)
        assert_decides_alike(saved, X, outputs)
