import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy.stats import binomtest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import precision_score, recall_score
from sklearn.model_selection import GroupKFold, KFold

from ltt_sklearn import LTTCalibrator
from ltt_sklearn.model_selection import LTTCalibratorCV, cross_validate_risk
from ltt_sklearn.p_values import CentralLimit, PValue
from ltt_sklearn.procedures import FixedSequence
from ltt_sklearn.risks import MeanAbsoluteError, PerGroup, Precision, Recall

RNG = np.random.default_rng(0)
SCORES = RNG.beta(0.5, 0.5, 2000)
Y = (RNG.random(2000) < SCORES).astype(int)
FLAGGER = LTTCalibrator("precomputed", Precision(0.8))


def test_each_split_equals_a_fit_by_hand():
    results = cross_validate_risk(FLAGGER, SCORES, Y, cv=KFold(3)).results
    assert not hasattr(FLAGGER, "certified_")
    for k, (train, test) in enumerate(KFold(3).split(SCORES)):
        fitted = sklearn.clone(FLAGGER).fit(SCORES[train], Y[train])
        predicted = fitted.predict(SCORES[test])
        assert results["precision_estimate"][k] == pytest.approx(
            precision_score(Y[test], predicted)
        )
        assert results["precision_count"][k] == predicted.sum()
        assert results["objective"][k] == pytest.approx(recall_score(Y[test], predicted))
        assert results["param_threshold"][k] == fitted.best_lambda_["threshold"]
    assert len(pd.DataFrame(results)) == 3


@pytest.mark.slow
def test_a_valid_calibrator_is_not_blamed_for_the_test_rows_noise():
    report = cross_validate_risk(
        LTTCalibrator("precomputed", Recall(0.8)), SCORES, Y, cv=200, test_size=0.1
    )
    estimate, count = report.results["recall_estimate"], report.results["recall_count"]
    assert np.mean(estimate < 0.8) > 0.25
    assert 0 < report.share_missed <= 0.1 and not report.promise_broken
    exact = [
        binomtest(round(e * n), n, 0.8, "less").pvalue for e, n in zip(estimate, count, strict=True)
    ]
    np.testing.assert_array_equal(report.results["missed"], np.array(exact) <= 0.1)
    assert "not contradicted" in report.summary()


class Reckless(PValue):
    requires_bounds = False

    def compute(self, summary, alpha, delta):
        return (summary.mean > 1.3 * alpha) * 1.0


@pytest.mark.parametrize(
    ("risk", "honest"),
    [
        (Recall(0.8), None),
        (MeanAbsoluteError(0.2, max_loss=1), None),
        (MeanAbsoluteError(0.2), CentralLimit()),
    ],
    ids=repr,
)
def test_a_broken_promise_is_found(risk, honest):
    X, y = (SCORES, Y) if isinstance(risk, Recall) else (np.c_[np.zeros(2000), SCORES], SCORES)
    grid = np.linspace(0.2, 0.9, 30)
    for p_value, is_broken in [(Reckless(), True), (honest, False)]:
        calibrator = LTTCalibrator(
            "precomputed", risk, lambda_grid=grid, p_value=p_value, procedure=FixedSequence()
        )
        report = cross_validate_risk(calibrator, X, y, cv=15)
        assert report.share_certified == 1
        assert report.promise_broken is is_broken is ("BROKEN" in report.summary())


def test_failed_splits_are_counted_and_neither_warn_nor_raise():
    calibrator = LTTCalibrator("precomputed", Recall(0.9), on_failure="raise")
    splits = [(np.arange(10), np.arange(1000, 2000)), (np.arange(1000), np.arange(1000, 2000))]
    report = cross_validate_risk(calibrator, SCORES, Y, cv=splits)
    assert report.results["certified"].tolist() == [False, True] and report.share_certified == 0.5
    for name in ("recall_estimate", "param_threshold"):
        assert np.isnan(report.results[name]).tolist() == [True, False]
    assert "Certified in 1 of 2 splits" in str(report)
    never = cross_validate_risk(calibrator, SCORES, Y, cv=splits[:1])
    assert "undefined in every split" in never.summary() and not never.promise_broken


@pytest.mark.parametrize("routing", [False, True])
def test_metadata_and_groups_follow_their_rows(routing):
    side = np.where(SCORES > 0.5, "high", "low")
    calibrator = LTTCalibrator("precomputed", PerGroup(Recall(0.5), by="side"))
    with sklearn.config_context(enable_metadata_routing=routing):
        groups = np.arange(2000) // 2
        report = cross_validate_risk(
            calibrator, SCORES, Y, cv=GroupKFold(4), groups=groups, params={"side": side}
        )
    assert (report.results["recall[high]_estimate"] == 1).all()
    with_a_positive = np.unique(groups[(side == "low") & (Y == 1)])
    assert report.results["recall[low]_count"].sum() == len(with_a_positive)


def test_a_search_that_trains_its_model():
    calibrator = LTTCalibrator(LogisticRegression(), Recall(0.8), cv=0.5)
    search = LTTCalibratorCV(calibrator, {"estimator__tol": [1e-4, 1e-2]}, cv=2)
    report = cross_validate_risk(search, SCORES[:, None], Y, cv=2, groups=np.arange(2000) // 2)
    assert report.share_certified == 1 and (report.results["recall_estimate"] > 0.75).all()


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_jobs_change_no_result(backend):
    calibrator = LTTCalibrator("precomputed", Precision(0.92), random_state=0)
    expected = cross_validate_risk(calibrator, SCORES[:600], Y[:600], cv=8, random_state=0)
    with joblib.parallel_config(backend):
        found = cross_validate_risk(
            calibrator, SCORES[:600], Y[:600], cv=8, n_jobs=2, random_state=0
        )
    assert 0 < expected.share_certified < 1
    np.testing.assert_equal(pickle.loads(pickle.dumps(found)).results, expected.results)


def test_verbose_shows_progress(capsys):
    cross_validate_risk(FLAGGER, SCORES, Y, cv=3)
    assert capsys.readouterr() == ("", "")
    cross_validate_risk(FLAGGER, SCORES, Y, cv=3, verbose=1)
    assert "splits: 3 tasks" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cv": 0}, "positive integer"),
        ({"cv": 0.5}, "positive integer"),
        ({"cv": []}, "no splits"),
        ({"test_size": 50}, "test_size"),
        ({"groups": [1, 2]}, "lengths must match"),
        ({"params": {"sample_weight": SCORES}}, "sample_weight needs max_sample_weight"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        cross_validate_risk(FLAGGER, SCORES, Y, **options)
