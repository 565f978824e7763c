"""Inputs and advice that could lead to a false certificate."""

import numpy as np
import pytest
from scipy.stats import binom, rankdata
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import ShuffleSplit
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from ltt_sklearn import IICOSSelector, LTTCalibrator
from ltt_sklearn.model_selection import LTTCalibratorCV, cross_validate_risk
from ltt_sklearn.risks import PerGroup, Precision, Recall, SelectionCost, make_risk
from ltt_sklearn.selection import ConformalSelector
from tests.helpers import assert_same_results, binary_table, calibrate

X, Y = binary_table(900)
MODEL = GaussianNB().fit(*binary_table(300, seed=1))
COINS = np.random.default_rng(1).integers(2, size=len(X))
MEMORISED = KNeighborsClassifier(1).fit(X, COINS)

FITS = {
    "calibrator": lambda model, y, cv, **params: LTTCalibrator(model, cv=cv).fit(X, y, **params),
    "search": lambda model, y, cv, **params: LTTCalibratorCV(
        LTTCalibrator(model, cv=cv), {"procedure": [None]}, cv=2
    ).fit(X, y, **params),
    "selector": lambda model, y, cv, **params: IICOSSelector(model, cv=cv).fit(X, y, **params),
    "conformal": lambda model, y, cv, **params: ConformalSelector(model, cv=cv).fit(X, y, **params),
    "splits": lambda model, y, cv, **params: cross_validate_risk(
        LTTCalibrator(model, cv=cv), X, y, cv=2, params=params
    ),
}


@pytest.mark.parametrize("beside", ["overall", "other groups"])
@pytest.mark.slow
def test_a_risk_beside_per_group_stays_within_delta(beside):
    """The overall risk errs when the rare group is absent, and the group's when it is present.

    Every row is positive. Common rows score 1, and rare ones uniformly below. A large δ shows
    the excess in few runs: testing both at the full δ is false in about 57% of them.
    """
    delta, n_rows, runs, group_target = 0.4, 50, 150, 0.399
    target = 0.399 ** (1 / n_rows)  # Passes only if no row is missed.
    rare_share = 1.02 * (1 - target)
    first = Recall(target) if beside == "overall" else PerGroup(Recall(target), by="site")
    risks = [first, PerGroup(Recall(group_target), by="is_rare")]
    rng, n_false = np.random.default_rng(0), 0
    for _ in range(runs):
        is_rare = rng.random(n_rows) < rare_share
        data = {"is_rare": is_rare} | ({} if beside == "overall" else {"site": np.zeros(n_rows)})
        scores = np.where(is_rare, rng.random(n_rows), 1.0)
        fitted = calibrate(scores, np.ones(n_rows, int), risks, data, delta=delta)
        if fitted.certified_:
            missed = np.clip(max(each["threshold"] for each in fitted.certified_lambdas_), 0, 1)
            fails_group = is_rare.any() and 1 - missed < group_target
            n_false += fails_group or 1 - rare_share * missed < target
    assert n_false <= binom.ppf(0.99, runs, delta)


def test_a_risk_beside_per_group_is_still_certified_with_enough_rows():
    risks = [Recall(0.8), PerGroup(Recall(0.7), by="site")]
    assert LTTCalibrator(MODEL, risks).fit(X, Y, site=COINS).certified_


class KeepsItsFit(ClassifierMixin, BaseEstimator):
    """Frozen by its behaviour, under another name."""

    classes_ = MEMORISED.classes_

    def __sklearn_clone__(self):
        return self

    def __sklearn_is_fitted__(self):
        return True

    def fit(self, X, y):
        return self

    def predict_proba(self, X):
        return MEMORISED.predict_proba(X)


FROZEN = {
    "frozen": FrozenEstimator(MEMORISED),
    "last step": make_pipeline("passthrough", FrozenEstimator(MEMORISED)),
    "nested": make_pipeline(make_pipeline(FrozenEstimator(MEMORISED))),
    "own class": KeepsItsFit(),
}


@pytest.mark.parametrize("model", FROZEN)
@pytest.mark.parametrize("name", FITS)
def test_a_frozen_predictor_is_refused_when_cv_would_train_it(name, model):
    with pytest.raises(ValueError, match="prefit"):
        FITS[name](FROZEN[model], COINS, 0.3)


def test_a_frozen_predictor_is_refused_with_a_splitter_or_as_a_candidate():
    with pytest.raises(ValueError, match="prefit"):
        FITS["calibrator"](FROZEN["frozen"], COINS, ShuffleSplit(1, random_state=0))
    calibrator, grid = LTTCalibrator(GaussianNB(), cv=0.3), {"estimator": [FROZEN["frozen"]]}
    with pytest.raises(ValueError, match="prefit"):
        LTTCalibratorCV(calibrator, grid, cv=2).fit(X, COINS)


def test_a_frozen_transformer_alone_still_works():
    scaler = StandardScaler().fit(binary_table(300, seed=1)[0])
    model = make_pipeline(FrozenEstimator(scaler), GaussianNB())
    assert_same_results(
        LTTCalibrator(model, Recall(0.8), cv=0.3, random_state=0).fit(X, Y),
        LTTCalibrator(GaussianNB(), Recall(0.8), cv=0.3, random_state=0).fit(
            scaler.transform(X), Y
        ),
    )


@pytest.mark.parametrize("name", FITS)
def test_the_error_for_sample_weight_does_not_advise_a_weighted_loss(name):
    with pytest.raises(ValueError, match="sample_weight") as caught:
        FITS[name](MODEL, Y, "prefit", sample_weight=np.ones(len(Y)))
    assert "make_risk" not in str(caught.value)


def test_one_vs_rest_is_refused_around_a_calibrator_and_works_inside_one():
    calibrator = LTTCalibrator(GaussianNB(), Precision(0.85), cv=0.5, random_state=0)
    with pytest.raises(ValueError, match="never applies the certified threshold"):
        OneVsRestClassifier(calibrator).fit(X, Y)
    assert calibrator.set_params(estimator=OneVsRestClassifier(GaussianNB())).fit(X, Y).certified_


def test_multi_output_classifier_keeps_each_certified_threshold():
    calibrator = LTTCalibrator(GaussianNB(), Precision(0.85), cv=0.5, random_state=0)
    labels = np.column_stack([Y, 1 - Y])
    found = MultiOutputClassifier(calibrator).fit(X, labels).predict(X)
    for column, y in zip(found.T, labels.T, strict=True):
        np.testing.assert_array_equal(column, calibrator.fit(X, y).predict(X))


def rank(X):
    return rankdata(X[:, 0]) / len(X)


def share_of_the_largest(X):
    return np.abs(X[:, 0]) / np.abs(X[:, 0]).max()


def above_the_median(X):
    return X[:, 0] > np.median(X[:, 0])


BATCH = "batch|other rows|alone|own row|each row|one row"


@pytest.mark.parametrize("cost", ["false_cost", "true_cost"])
@pytest.mark.parametrize("func", [rank, share_of_the_largest])
def test_the_calibrator_refuses_a_cost_that_reads_the_whole_batch(func, cost):
    with pytest.raises(ValueError, match=BATCH):
        calibrate(X, Y, SelectionCost(0.6, max_loss=1, **{cost: func}), estimator=MODEL)


def test_a_search_and_repeated_splits_refuse_a_cost_that_reads_the_whole_batch():
    calibrator = LTTCalibrator(MODEL, SelectionCost(0.6, rank, max_loss=1))
    with pytest.raises(ValueError, match=BATCH):
        LTTCalibratorCV(calibrator, {"procedure": [None]}, cv=2).fit(X, Y)
    with pytest.raises(ValueError, match=BATCH):
        cross_validate_risk(calibrator, X, Y, cv=2)


def test_groups_that_read_the_whole_batch_are_refused():
    with pytest.raises(ValueError, match=BATCH):
        calibrate(X, Y, PerGroup(Recall(0.7), by=above_the_median), estimator=MODEL)


def test_a_loss_that_reads_the_whole_batch_is_refused():
    risk = make_risk(lambda y, decision, X: (y != decision) * rank(X), 0.3, needs=["X"])
    with pytest.raises(ValueError, match=BATCH):
        calibrate(X, Y, risk, estimator=MODEL)
