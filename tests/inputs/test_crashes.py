"""Unusual models and containers work, and a refusal gives the real cause."""

import time
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.linear_model import BayesianRidge, LinearRegression
from sklearn.metrics import f1_score, make_scorer
from sklearn.model_selection import RandomizedSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from ltt_sklearn import IICOSSelector, LTTCalibrator
from ltt_sklearn.model_selection import cross_validate_risk, make_scorers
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
from ltt_sklearn.selection import ConformalSelector, Interval, Similarity
from tests.helpers import assert_same_results, binary_table, calibrate, calibrated_scores
from tests.inputs.test_misreads import ESTIMATORS, assert_same_picks

X, Y = binary_table(900)
VALUES = X.sum(axis=1) + np.random.default_rng(1).normal(size=len(X))
COLUMNS = dict(zip("abc", X.T.copy(), strict=True))
MODEL = GaussianNB().fit(*binary_table(300, seed=1))
REGRESSOR = LinearRegression().fit(X[:100], VALUES[:100])
SCORES, LABELS = calibrated_scores(900)


@pytest.fixture(params=ESTIMATORS)
def make(request):
    return ESTIMATORS[request.param]


class EmptyClasses(RegressorMixin, BaseEstimator):
    def fit(self, X, y):
        self.classes_ = np.array([])
        return self

    def predict(self, X):
        return REGRESSOR.predict(X)


def test_a_regressor_with_empty_classes_is_a_regressor():
    model = EmptyClasses().fit(X, VALUES)
    fitted, clean = (LTTCalibrator(each).fit(X, VALUES) for each in (model, REGRESSOR))
    np.testing.assert_array_equal(fitted.predict_interval(X), clean.predict_interval(X))
    for selector in (IICOSSelector, ConformalSelector):
        fitted, clean = (
            selector(each, target=Interval(2, np.inf)).fit(X, VALUES) for each in (model, REGRESSOR)
        )
        assert_same_picks(fitted, X, clean, X)


class FlatLabels:
    classes_ = MODEL.classes_

    def predict(self, X):
        return MODEL.predict(X)


class ColumnOfLabels(FlatLabels):
    def predict(self, X):
        return MODEL.predict(X)[:, None]


@pytest.mark.parametrize("name", ["calibrator", "search", "selector"])
def test_labels_predicted_as_a_column_are_labels(name):
    fitted, clean = (ESTIMATORS[name](model()).fit(X, Y) for model in (ColumnOfLabels, FlatLabels))
    assert_same_picks(fitted, X, clean, X)
    np.testing.assert_array_equal(fitted.predict(X), clean.predict(X))


class OnlyTheMixin(ClassifierMixin):
    classes_ = MODEL.classes_

    def fit(self, X, y):
        return self

    def predict_proba(self, X):
        return MODEL.predict_proba(X)


def test_a_classifier_mixin_without_base_estimator_works(make):
    assert_same_picks(make(OnlyTheMixin()).fit(X, Y), X, make(MODEL).fit(X, Y), X)


WITH_STD = [
    (Coverage(0.9), PredictionInterval("return_std")),
    (ErrorAbove(alpha=0.2, tolerance=2.0), UncertaintyAbstention("return_std")),
]


@pytest.mark.parametrize(("risk", "rule"), WITH_STD)
def test_return_std_works_on_a_polars_frame(risk, rule):
    found = []
    for rows in (pl.DataFrame(COLUMNS), X):
        model = BayesianRidge().fit(rows[:100], VALUES[:100])
        found.append(LTTCalibrator(model, risk, rule=rule).fit(rows, VALUES))
    assert found[0].best_lambda_ == pytest.approx(found[1].best_lambda_)
    np.testing.assert_allclose(found[0].predict(pl.DataFrame(COLUMNS)), found[1].predict(X))


@pytest.mark.parametrize(("risk", "rule"), WITH_STD)
def test_return_std_works_through_a_pipeline_with_routing_on(risk, rule):
    model = make_pipeline(StandardScaler(), BayesianRidge()).fit(X[:100], VALUES[:100])
    clean = LTTCalibrator(model, risk, rule=rule).fit(X, VALUES)
    with config_context(enable_metadata_routing=True):
        fitted = LTTCalibrator(model, risk, rule=rule).fit(X, VALUES)
        predicted = fitted.predict(X)
    assert_same_results(fitted, clean)
    np.testing.assert_array_equal(predicted, clean.predict(X))


class ReadsByName(ClassifierMixin, BaseEstimator):
    """Takes anything that gives a column by its name."""

    def fit(self, X, y):
        self.classes_ = MODEL.classes_
        return self

    def predict_proba(self, X):
        return MODEL.predict_proba(np.column_stack([np.asarray(X[name]) for name in "abc"]))


@pytest.mark.parametrize("cv", ["prefit", 0.5])
@pytest.mark.parametrize("container", [pa.table, dict])
def test_an_arrow_table_or_a_dict_of_arrays_works_as_x(make, container, cv):
    model, rows, frame = ReadsByName().fit(X, Y), container(COLUMNS), pd.DataFrame(COLUMNS)
    fitted, clean = (make(model, cv=cv).fit(each, Y) for each in (rows, frame))
    assert_same_picks(fitted, rows, clean, frame)


@pytest.mark.parametrize("container", [pa.table, dict])
def test_an_arrow_table_or_a_dict_works_in_batches_groups_and_repeated_splits(container):
    risk = PerGroup(Recall(0.7), by="site")
    calibrator = LTTCalibrator(ReadsByName().fit(X, Y), risk, batch_size=400, random_state=0)
    picks, reports = [], []
    for rows in (each(COLUMNS | {"site": LABELS}) for each in (container, pd.DataFrame)):
        picks.append(calibrator.fit(rows, Y).select(rows))
        reports.append(
            pd.DataFrame(cross_validate_risk(calibrator, rows, Y, cv=2, random_state=0).results)
        )
    np.testing.assert_array_equal(*picks)
    pd.testing.assert_frame_equal(*reports)


@pytest.mark.parametrize("container", [pa.table, dict])
def test_a_similarity_reads_the_columns_of_an_arrow_table_or_a_dict(container):
    model, rows, frame = ReadsByName().fit(X, Y), container(COLUMNS), pd.DataFrame(COLUMNS)
    similarity = Similarity(fraction=0.9, features=["a", "b"])
    fitted, clean = (
        IICOSSelector(model, similarity=similarity, n_select=10).fit(each, Y)
        for each in (rows, frame)
    )
    assert_same_picks(fitted, rows, clean, frame)


@pytest.mark.parametrize("columns", [{"score": SCORES}, {"1": SCORES, "0": 1 - SCORES}])
def test_an_arrow_table_works_as_scores(make, columns):
    table = pa.table(columns)
    rows = SCORES if len(columns) == 1 else np.column_stack([1 - SCORES, SCORES])
    fitted = make("precomputed").fit(table, pa.array(LABELS))
    assert_same_picks(fitted, table, make("precomputed").fit(rows, LABELS), rows)


def test_a_precomputed_kernel_with_cv_is_refused_with_the_cause(make):
    with pytest.raises(ValueError, match=r"(?is)(?=.*(kernel|pairwise))(?=.*(prefit|cv))"):
        make(SVC(kernel="precomputed"), cv=0.3).fit(X[:200] @ X[:200].T, Y[:200])


@pytest.mark.parametrize("cv", ["prefit", 0.3])
@pytest.mark.parametrize(
    ("risk", "rule"),
    [(WITH_STD[0][0], PredictionInterval), (WITH_STD[1][0], UncertaintyAbstention)],
)
def test_an_unfitted_second_model_is_named_as_the_cause(risk, rule, cv):
    (parameter,) = rule().get_params()
    with pytest.raises(ValueError, match=f"{parameter}|second") as caught:
        LTTCalibrator(REGRESSOR, risk, rule=rule(LinearRegression()), cv=cv).fit(X, VALUES)
    assert "cv=0.3" not in str(caught.value)


@pytest.mark.parametrize("container", [list, pd.Series])
@pytest.mark.parametrize(
    ("names", "shown"),
    [
        ([("north", 1), ("south", 2)], "('north', 1)"),
        (np.array(["2024-01-01", "2024-02-01"], "datetime64[ns]"), "2024-01-01"),
    ],
    ids=["tuples", "dates"],
)
def test_tuples_and_dates_are_group_labels(names, shown, container):
    risk = PerGroup(Recall(0.7), by="site")
    fitted = calibrate(SCORES, LABELS, risk, {"site": container([names[k] for k in Y])})
    assert fitted.best_lambda_ == calibrate(SCORES, LABELS, risk, {"site": Y}).best_lambda_
    assert shown in fitted.constraints_[0].name
    assert shown in fitted.summary()


def test_dates_in_a_column_are_known_groups_in_any_unit():
    days = np.array(["2024-01-01", "2024-02-01"], "datetime64[ns]")[LABELS]
    frame = pd.DataFrame(COLUMNS | {"day": days})
    fitted = LTTCalibrator(ReadsByName().fit(X, Y), PerGroup(Recall(0.7), "day")).fit(frame, Y)
    assert_same_picks(fitted, frame.astype({"day": "datetime64[s]"}), fitted, frame)


@pytest.mark.parametrize("risk", [Recall(0.9), Precision(0.9)], ids=["recall", "precision"])
@pytest.mark.parametrize(("name", "size", "label"), [("island", 30, 0), ("north ", 1, 1)])
def test_a_group_that_is_too_small_is_named_with_its_size(name, size, label, risk):
    y, site = Y.copy(), np.full(len(Y), "North", dtype=object)
    y[:size], site[:size] = label, name
    perfect = 0.8 * y + 0.2 * SCORES
    summary = calibrate(perfect, y, PerGroup(risk, by="site"), {"site": site}).summary()
    assert repr(name) in summary
    assert f" {size} row" in summary
    assert "better model" not in summary and "improve the model" not in summary.lower()


@pytest.mark.parametrize("risk", [Recall(0.8), Precision(0.8)], ids=["recall", "precision"])
def test_a_risk_that_no_negative_class_can_meet_is_refused_by_class(risk):
    with pytest.raises(ValueError, match=r"by=.y.|class"):
        calibrate(SCORES, LABELS, PerGroup(risk, by="y"))


def test_a_scorer_as_objective_is_refused_with_what_to_pass():
    with pytest.raises(TypeError, match=r"(?s)(?=.*objective)(?=.*(f1_score|\(y, ))"):
        calibrate(SCORES, LABELS, Precision(0.8), objective=make_scorer(f1_score))


def test_make_scorers_reads_a_randomized_search():
    calibrator = LTTCalibrator(MODEL, Recall(0.8))
    search = RandomizedSearchCV(calibrator, {"procedure": [None]}, n_iter=1, cv=2)
    scorers, expected = make_scorers(search), make_scorers(calibrator)
    search.fit(X, Y)
    calibrator.fit(X, Y)
    assert {name: scorer(search, X, Y) for name, scorer in scorers.items()} == {
        name: scorer(calibrator, X, Y) for name, scorer in expected.items()
    }


def test_a_tiny_target_costs_about_as_much_as_an_ordinary_one():
    scores, y = calibrated_scores(5000)
    seconds, peaks = [], []
    for target in (0.9, 1e-6):
        tracemalloc.start()
        started = time.process_time()
        try:
            assert LTTCalibrator("precomputed", Precision(target)).fit(scores, y).certified_
            peaks.append(tracemalloc.get_traced_memory()[1])
        finally:
            tracemalloc.stop()
        seconds.append(time.process_time() - started)
    assert peaks[1] < 5 * peaks[0] + 10**7
    assert seconds[1] < 20 * seconds[0] + 1


@pytest.mark.parametrize("risk", [Precision, Recall, Accuracy, Coverage, FalseDiscoveryRate])
@pytest.mark.parametrize("target", [0.1, 0.9])
def test_a_risk_shows_its_target_even_if_it_is_the_default(risk, target):
    assert str(target) in repr(risk(target))
    assert str(target) in repr(PerGroup(risk(target), by="site"))
