"""Inputs that could be misread without a word: each gives the right result, or an error."""

import pickle
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.datasets import make_blobs
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import IsolationForest
from sklearn.linear_model import LinearRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC

from ltt_sklearn import (
    FunctionClassifier,
    IICOSSelector,
    LTTCalibrator,
    exceptions,
    learn_then_test,
)
from ltt_sklearn.model_selection import LTTCalibratorCV, cross_validate_risk
from ltt_sklearn.procedures import Holm
from ltt_sklearn.risks import (
    Accuracy,
    Coverage,
    ErrorAbove,
    FalseDiscoveryRate,
    PerGroup,
    Precision,
    Recall,
)
from ltt_sklearn.rules import PredictionInterval, UncertaintyAbstention
from ltt_sklearn.selection import ConformalSelector
from tests.helpers import (
    binary_table,
    calibrate,
    calibrated_scores,
    class_scores,
    label_scores,
)

X, Y = binary_table(900)
MODEL = GaussianNB().fit(*binary_table(300, seed=1))
SCORES, LABELS = calibrated_scores(900)
BOTH = np.column_stack([1 - SCORES, SCORES])
SPREAD = DummyRegressor(strategy="constant", constant=1.0).fit(X, Y)
MISSING = "(?i)missing|masked|NaN"

ESTIMATORS = {
    "calibrator": lambda model, **settings: LTTCalibrator(
        model, Precision(0.75), random_state=0, **settings
    ),
    "search": lambda model, **settings: LTTCalibratorCV(
        LTTCalibrator(model, Precision(0.75), random_state=0, **settings),
        {"procedure": [None]},
        cv=2,
        random_state=0,
    ),
    "selector": lambda model, **settings: IICOSSelector(
        model, FalseDiscoveryRate(0.2), random_state=0, **settings
    ),
    "certified selector": lambda model, **settings: IICOSSelector(
        model, FalseDiscoveryRate(0.25), delta=0.1, random_state=0, **settings
    ),
    "conformal": lambda model, **settings: ConformalSelector(
        model, alpha=0.3, random_state=0, **settings
    ),
}


@pytest.fixture(params=ESTIMATORS)
def make(request):
    return ESTIMATORS[request.param]


def assert_same_picks(fitted, rows, clean, clean_rows):
    expected = clean.select(clean_rows)
    assert expected.any()
    np.testing.assert_array_equal(fitted.select(rows), expected)


class IgnoresNames:
    classes_ = MODEL.classes_

    def predict_proba(self, X):
        return MODEL.predict_proba(np.asarray(X))


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_columns_changed_after_fit_are_refused_even_if_the_model_ignores_names(make, frame):
    columns = dict(zip("abc", X.T, strict=True))
    fitted = make(IgnoresNames()).fit(frame(columns), Y)
    assert_same_picks(fitted, frame(columns), make(IgnoresNames()).fit(X, Y), X)
    for names in ("cba", "abz"):
        with pytest.raises(ValueError, match=r"(?i)column|feature"):
            fitted.select(frame(dict(zip(names, X.T, strict=True))))


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("calibrator", lambda fitted, rows: fitted.predict_proba(rows)),
        ("calibrator", lambda fitted, rows: fitted.score(rows, Y)),
        ("calibrator", lambda fitted, rows: pickle.loads(pickle.dumps(fitted)).predict(rows)),
        ("selector", lambda fitted, rows: fitted.score_samples(rows)),
        ("selector", lambda fitted, rows: fitted.predict(rows)),
        ("selector", lambda fitted, rows: fitted.evaluate(rows, Y)),
        ("selector", lambda fitted, rows: fitted.fit(rows[list("abc")], Y, X_unlabeled=rows[:50])),
    ],
)
def test_every_method_refuses_reordered_columns(name, call):
    frame = pd.DataFrame(X, columns=list("abc"))
    fitted = ESTIMATORS[name](IgnoresNames()).fit(frame, Y)
    with pytest.raises(ValueError, match=r"(?i)column|feature"):
        call(fitted, frame[list("cba")])


@pytest.mark.parametrize(
    ("frame", "headers", "dtype"),
    [
        (pd.DataFrame, ("1", "0"), int),
        (pl.DataFrame, ("1", "0"), float),
        (pl.DataFrame, ("True", "False"), bool),
        (pd.DataFrame, ("1.0", "0.0"), float),
    ],
)
def test_score_columns_headed_by_labels_as_text_are_matched(make, frame, headers, dtype):
    table = frame(dict(zip(headers, [SCORES, 1 - SCORES], strict=True)))
    fitted = make("precomputed").fit(table, LABELS.astype(dtype))
    clean = make("precomputed").fit(BOTH, LABELS)
    assert_same_picks(fitted, table, clean, BOTH)


def test_twelve_score_columns_in_the_order_of_their_text_are_matched():
    scores, y = class_scores(n_classes=12)
    table = pd.DataFrame({name: scores[:, int(name)] for name in sorted(map(str, range(12)))})
    fitted, clean = (calibrate(rows, y, Accuracy(0.6)) for rows in (table, scores))
    assert clean.certified_
    np.testing.assert_array_equal(fitted.predict(table), clean.predict(scores))


def test_headers_that_match_only_some_labels_are_refused(make):
    table = pd.DataFrame({"spam": SCORES, "hamm": 1 - SCORES})
    with pytest.raises(ValueError, match="hamm"):
        make("precomputed").fit(table, np.array(["ham", "spam"])[LABELS])


def test_one_odd_header_among_several_classes_is_named():
    scores, y = class_scores(n_classes=3)
    table = pd.DataFrame(scores, columns=["dog", "cat", "Bird"])
    with pytest.raises(ValueError, match="Bird"):
        calibrate(table, np.array(["dog", "cat", "bird"])[y], Accuracy(0.8))


def test_after_one_column_two_are_accepted_only_as_class_probabilities(make):
    fitted = make("precomputed").fit(SCORES, LABELS)
    if isinstance(fitted, (LTTCalibrator, LTTCalibratorCV)):  # A selector refuses any other shape.
        assert_same_picks(fitted, BOTH, fitted, SCORES)
    for second in (np.arange(len(SCORES)), SCORES[::-1]):
        with pytest.raises(ValueError, match=r"column|shape"):
            fitted.select(np.column_stack([SCORES, second]))


def test_two_columns_at_fit_and_afterwards_may_be_on_any_scale(make):
    wide = 20 * BOTH - 10
    picks = make("precomputed").fit(wide, LABELS).select(wide)
    assert LABELS[picks].mean() > 0.7


@pytest.mark.parametrize("rows", [SCORES, BOTH], ids=["one column", "two columns"])
@pytest.mark.parametrize("name", ["calibrator", "selector"])
def test_labels_that_are_all_one_are_not_taken_to_come_from_zero_and_one(name, rows):
    """The classes could as well be 1 and 2, with the scores about 2."""
    with pytest.raises(ValueError, match=r"class|pos_label|target"):
        ESTIMATORS[name]("precomputed").fit(rows, np.ones(len(rows), int))


def test_headers_give_the_class_that_is_absent_from_calibration():
    table = pd.DataFrame(BOTH, columns=["1", "2"])
    fitted = calibrate(table, np.ones(len(table), int), Precision(0.75))
    assert fitted.classes_.tolist() == [1, 2]
    assert not fitted.certified_


def assert_warns_of_chance_first(estimator, rows, y):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        estimator.fit(rows, y)
    assert [each.category for each in caught[:1]] == [exceptions.WorseThanChanceWarning]


@pytest.mark.parametrize("rows", [1 - SCORES, BOTH[:, ::-1]], ids=["backwards", "swapped"])
def test_scores_that_run_backwards_warn_first(make, rows):
    assert_warns_of_chance_first(make("precomputed"), rows, LABELS)


def test_an_outlier_detector_with_one_for_anomaly_warns_first():
    y = (np.arange(len(X)) % 10 == 0).astype(int)
    rows = X + 6 * y[:, None]
    forest = IsolationForest(n_estimators=10, random_state=0).fit(X)
    assert_warns_of_chance_first(LTTCalibrator(forest, Recall(0.8)), rows, y)


def test_other_ways_to_do_worse_than_chance_warn_first():
    assert_warns_of_chance_first(LTTCalibrator("precomputed", pos_label=0), SCORES, LABELS)
    scores, y = class_scores()
    for risk in (Accuracy(0.9), Coverage(0.9)):
        assert_warns_of_chance_first(LTTCalibrator("precomputed", risk), np.roll(scores, 1, 1), y)
    scores, y = label_scores()
    assert_warns_of_chance_first(LTTCalibrator("precomputed"), 1 - scores, y)


def test_scores_that_are_only_useless_do_not_warn_of_chance():
    rng = np.random.default_rng(0)
    for n_rows in [40, 400] * 10:
        y = rng.permutation(n_rows) % 2
        assert LTTCalibrator("precomputed", Recall(0.5)).fit(rng.random(n_rows), y).certified_


@pytest.mark.parametrize("wrap", [lambda model: model, make_pipeline], ids=["alone", "pipeline"])
@pytest.mark.parametrize("name", ["calibrator", "selector"])
def test_one_against_one_scores_are_read_rightly_or_refused(name, wrap):
    rows, y = make_blobs(900, centers=[[0, 0], [4, 0], [0, 4]], random_state=0)
    model = wrap(SVC(decision_function_shape="ovo")).fit(rows[:200], y[:200])
    try:
        if name == "calibrator":
            fitted = calibrate(rows[200:], y[200:], Accuracy(0.9), estimator=model)
        else:
            fitted = IICOSSelector(model, target=1, max_lfdr=0.5).fit(rows[200:], y[200:])
    except ValueError as error:
        assert "ovo" in str(error) or "decision_function_shape" in str(error)
    else:
        right = fitted.predict(rows) == y if name == "calibrator" else fitted.select(rows)[y == 1]
        assert right.mean() > 0.85


@pytest.mark.parametrize(
    ("risk", "rule"),
    [
        (Coverage(0.9), None),
        (Coverage(0.9), PredictionInterval()),
        (ErrorAbove(alpha=0.2, tolerance=2.0), UncertaintyAbstention()),
        (ErrorAbove(alpha=0.2, tolerance=2.0), UncertaintyAbstention(SPREAD)),
        (Coverage(0.9), PredictionInterval(SPREAD)),
    ],
)
def test_a_model_with_two_outputs_is_not_read_as_prediction_and_spread(risk, rule):
    y = 20 + X[:, 0] + np.random.default_rng(1).normal(size=len(X))
    quantiles = LinearRegression().fit(X, np.column_stack([y - 1.6, y + 1.6]))
    with pytest.raises(ValueError, match=r"\b(2|two)\b|outputs|no predict"):
        calibrate(X, y, risk, estimator=quantiles, rule=rule)


def masked(values):
    mask = np.zeros(values.shape, bool)
    mask[::10] = True
    return np.ma.masked_array(values, mask)


def test_masked_scores_and_labels_are_missing_values(make):
    for rows, y in [(masked(SCORES), LABELS), (masked(BOTH), LABELS), (SCORES, masked(LABELS))]:
        with pytest.raises(ValueError, match=MISSING):
            make("precomputed").fit(rows, y)
    with pytest.raises(ValueError, match=MISSING):
        make("precomputed").fit(SCORES, LABELS).select(masked(SCORES))


def test_masked_features_are_missing_values(make):
    with pytest.raises(ValueError, match=MISSING):
        make(MODEL).fit(masked(X), Y)


@pytest.mark.parametrize(
    "call",
    [
        lambda: calibrate(SCORES, LABELS, PerGroup(Recall(0.7), "site"), {"site": masked(Y)}),
        lambda: calibrate(label_scores()[0], masked(label_scores()[1]), None),
        lambda: calibrate(SCORES, LABELS, None).score(SCORES, masked(LABELS)),
        lambda: cross_validate_risk(LTTCalibrator("precomputed"), masked(SCORES), LABELS, cv=2),
        lambda: cross_validate_risk(LTTCalibrator("precomputed"), SCORES, masked(LABELS), cv=2),
        lambda: learn_then_test(masked(BOTH), alpha=0.6),
    ],
    ids=["groups", "multilabel", "score", "splits X", "splits y", "losses"],
)
def test_masked_entries_are_missing_values_everywhere_else(call):
    with pytest.raises(ValueError, match=MISSING):
        call()


def test_a_masked_array_with_nothing_masked_is_an_array(make):
    rows = np.ma.masked_array(SCORES, False)
    fitted = make("precomputed").fit(rows, np.ma.masked_array(LABELS, False))
    assert_same_picks(fitted, rows, make("precomputed").fit(SCORES, LABELS), SCORES)


@pytest.mark.parametrize("path", ["keyword", "function", "search", "splits"])
@pytest.mark.parametrize(("names", "word"), [(["north", np.nan], "missing"), ([1, "1"], "mix")])
def test_a_list_of_groups_with_nan_or_mixed_types_is_refused(names, word, path):
    def groups_of(scores):
        return [names[int(score * 1000) % 2] for score in scores]

    risk = PerGroup(Recall(0.7), by=groups_of if path == "function" else "site")
    calibrator, site = LTTCalibrator("precomputed", risk), groups_of(SCORES)
    with pytest.raises(ValueError, match=word):
        if path == "splits":
            cross_validate_risk(calibrator, SCORES, LABELS, cv=2, params={"site": site})
        elif path == "search":
            LTTCalibratorCV(calibrator, {"procedure": [None]}, cv=2).fit(SCORES, LABELS, site=site)
        else:
            calibrator.fit(SCORES, LABELS, **({"site": site} if path == "keyword" else {}))


@pytest.mark.parametrize("searched", [False, True])
def test_score_refuses_multilabel_columns_in_another_order(searched):
    scores, y = (pd.DataFrame(each, columns=list("abcdef")) for each in label_scores())
    fitted = LTTCalibrator("precomputed", FalseDiscoveryRate(0.2))
    fitted = LTTCalibratorCV(fitted, {"procedure": [None]}, cv=2) if searched else fitted
    assert fitted.fit(scores, y).score(scores, y) == fitted.score(scores, y.to_numpy())
    with pytest.raises(ValueError, match="order"):
        fitted.score(scores, y[list("fedcba")])


class LogProbabilities:
    classes_ = MODEL.classes_

    def predict_proba(self, X):
        return MODEL.predict_log_proba(X)


@pytest.mark.parametrize("risk", [Precision(0.8), Recall(0.8)], ids=["precision", "recall"])
def test_log_probabilities_get_a_grid_on_their_own_scale(risk):
    logs, plain = (
        calibrate(X, Y, risk, estimator=model, procedure=Holm())
        for model in (LogProbabilities(), MODEL)
    )
    assert logs.certified_
    assert np.mean(logs.select(X) == plain.select(X)) > 0.9


@pytest.mark.parametrize(
    "risk", [Recall(0.8, weight="other", max_weight=5), PerGroup(Recall(0.8), by="other")]
)
def test_metadata_among_precomputed_scores_are_not_read_as_a_score(risk):
    scores, y = calibrated_scores(900)
    table = pd.DataFrame({"score": scores, "other": np.arange(900) % 2 + 1})
    with pytest.raises(ValueError, match="'other' would be read as one"):
        calibrate(table, y, risk)
    assert calibrate(table[["score"]], y, risk, {"other": table["other"]}).certified_


def test_the_labels_of_a_multilabel_function_must_be_in_the_order_of_its_classes():
    scores = pd.DataFrame(np.random.default_rng(0).random((500, 3)), columns=list("cab"))
    calibrator = LTTCalibrator(FunctionClassifier(classes=list("cab"), multilabel=True), Recall())
    with pytest.raises(ValueError, match="different orders"):
        calibrator.fit(scores, scores[list("abc")] > 0.5)
    assert calibrator.fit(scores, scores > 0.5).certified_


def test_chances_that_are_passed_as_weights_get_a_warning():
    scores, y = calibrated_scores(3000)
    calibrator = LTTCalibrator("precomputed", Recall(0.5), max_sample_weight=10)
    with pytest.warns(UserWarning, match="1 over the chance"):
        calibrator.fit(scores, y, sample_weight=np.where(y, 1, 0.1))
