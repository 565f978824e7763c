"""Targets of "best", named segments, sampled groups and lists, where they meet other features."""

import warnings

import numpy as np
import pytest

from ltt_sklearn import LTTCalibrator
from ltt_sklearn.exceptions import NotCertifiedError, NotCertifiedWarning
from ltt_sklearn.monitoring import RiskMonitor
from ltt_sklearn.risks import Coverage, NoFalseItems, PerGroup, Precision, Recall
from ltt_sklearn.rules import TopK

RNG = np.random.default_rng(0)
SCORES = RNG.random(1500)
Y = (RNG.random(1500) < SCORES).astype(int)
REGION = RNG.choice(["a", "b", "c"], 1500)


def calibrator(risk, **settings):
    return LTTCalibrator("precomputed", risk, random_state=0, **settings)


def test_separate_named_segments_warn_of_the_other_segments_alone():
    risk = PerGroup(Recall(0.8), "region", separate=True, only=["a", "b"])
    fitted = calibrator(risk).fit(SCORES, Y, region=REGION)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        fitted.predict([0.5, 0.5], region=["a", "b"])
    with pytest.warns(NotCertifiedWarning, match=r"segments \['c'\]"):
        fitted.predict([0.5, 0.5], region=["a", "c"])


def test_the_fallback_of_best_recall_misses_no_row():
    risk = PerGroup(Recall("best"), "region", separate=True)
    fitted = calibrator(risk).fit(SCORES, Y, region=REGION)
    with pytest.warns(NotCertifiedWarning, match="safest setting"):
        assert fitted.select([0.0, 1.0], region=["new", "new"]).all()


def test_best_precision_with_a_failed_recall_has_no_fallback():
    with pytest.warns(NotCertifiedWarning):
        fitted = calibrator([Precision("best"), Recall(0.9999)]).fit(SCORES, Y)
    with pytest.raises(NotCertifiedError):
        fitted.predict(SCORES)


@pytest.mark.parametrize(("target", "targets"), [(0.7, {"a": "best"}), ("best", {"b": 0.7})])
def test_best_in_one_segment_leaves_the_choice_in_another_alone(target, targets):
    found = [
        calibrator(risk).fit(SCORES, Y, region=REGION).best_lambda_["b"]
        for risk in (
            PerGroup(Precision(0.7), "region", separate=True),
            PerGroup(Precision(target), "region", separate=True, targets=targets),
        )
    ]
    assert found[0] == found[1]


def test_a_class_with_its_own_setting_is_still_sampled_inside_groups():
    def fit(cap):
        risk = PerGroup(Coverage(0.7), "y", separate=True)
        unfitted = calibrator(risk, sampling_rate={0: 0.1}, max_rows_per_group=cap)
        return unfitted.fit(np.column_stack([1 - SCORES, SCORES]), Y, groups=np.arange(1500) // 5)

    with pytest.raises(ValueError, match="cannot be scaled down"):
        fit(2)
    sampled, whole = (claim.statement for claim in fit(5).certificate_.claims)
    assert "at most 5 sampled rows" in sampled
    assert "sampled" not in whole


def test_a_monitor_takes_no_bound_from_another_metric():
    by_amount = Precision("best", weight="amount", max_weight=1)
    fitted = calibrator(by_amount).fit(SCORES, Y, amount=SCORES)
    with pytest.raises(ValueError, match="certified bound"):
        RiskMonitor(fitted, risk=Precision("best"))


def test_top_k_keeps_no_false_item_in_expectation():
    scores = [[0.9, 0.7, 0.5, 0.1]] * 40
    is_true = [[1, 1, 0, 0]] * 38 + [[1, 0, 0, 0]] * 2
    for target, k in [(0.9, 2), (0.95, 1)]:  # At k=2, (2 + 1) / (40 + 1) is about 0.073.
        fitted = calibrator(NoFalseItems(target), rule=TopK(), delta=None).fit(scores, is_true)
        assert fitted.best_lambda_ == {"k": k}
