"""Displays of separate groups, of batches, and of control in expectation."""

import numpy as np
import pytest

from ltt_sklearn import LTTCalibrator
from ltt_sklearn.plotting import CertifiedRegionDisplay, RiskCurveDisplay
from ltt_sklearn.risks import Accuracy, PerGroup, Precision, Recall
from ltt_sklearn.rules import AbstentionBand

pytestmark = pytest.mark.filterwarnings("ignore::ltt_sklearn.exceptions.NotCertifiedWarning")

RNG = np.random.default_rng(0)
SCORES = RNG.beta(0.5, 0.5, 3000)
Y = (RNG.random(3000) < SCORES).astype(int)
REGION = RNG.choice(["north", "south", "tiny"], 3000, p=[0.6, 0.395, 0.005])


def separately(risk, region=REGION, targets=None, **options):
    risk = PerGroup(risk, by="region", separate=True, targets=targets)
    return LTTCalibrator("precomputed", risk, **options).fit(SCORES, Y, region=region)


def legend(display):
    return [text.get_text() for text in display.ax_.get_legend().get_texts()]


def test_each_group_has_its_curve_its_threshold_and_its_target():
    fitted = separately(Recall(0.8), targets={"north": 0.9})
    display = RiskCurveDisplay.from_estimator(fitted)
    for line, name in zip(display.lines_, ["north", "south", "tiny"], strict=True):
        x, recall = line.get_data()
        positives = SCORES[(Y == 1) & (name == REGION)]
        np.testing.assert_allclose(recall, (positives >= x[:, None]).mean(axis=1))
    threshold = fitted.best_lambda_["south"]["threshold"]
    assert {
        f"region 'south': threshold ≈ {threshold:.4g}",
        "region 'tiny': not certified",
        "Target: at least 0.9",
        "Target: at least 0.8",
    } <= set(legend(display))
    alone = RiskCurveDisplay.from_estimator(fitted, group="south")
    assert alone.values[alone.best_index] == threshold and len(alone.lines_) == 1
    with pytest.raises(ValueError, match="one that was tested"):
        RiskCurveDisplay.from_estimator(fitted, group="west")


def test_of_many_groups_those_that_failed_are_drawn_first():
    region = np.where(REGION == "tiny", 99, RNG.integers(25, size=3000))
    display = RiskCurveDisplay.from_estimator(separately(Recall(0.7), region))
    assert len(display.lines_) == 5 and legend(display)[0] == "region 99: not certified"


def test_a_region_is_of_one_group():
    fitted = separately(Accuracy(0.85), rule=AbstentionBand())
    with pytest.raises(ValueError, match="Name one"):
        CertifiedRegionDisplay.from_estimator(fitted)
    display = CertifiedRegionDisplay.from_estimator(fitted, group="north")
    assert display.x[display.best_index] == fitted.best_lambda_["north"]["low"]


def test_batches_show_one_look():
    fitted = LTTCalibrator("precomputed", Precision(0.8))
    for rows in np.split(np.arange(3000), 6):
        fitted.partial_fit(SCORES[rows], Y[rows])
    display = RiskCurveDisplay.from_estimator(fitted)
    assert len(display.values) < len(fitted.results_["look"])
    assert display.values[display.best_index] == fitted.best_lambda_["threshold"]


def test_control_in_expectation_has_no_bound_and_a_numeric_axis():
    fitted = LTTCalibrator("precomputed", Recall(0.9), delta=None).fit(SCORES, Y)
    display = RiskCurveDisplay.from_estimator(fitted)
    assert display.bounds is None and np.isfinite(display.values).all()
    assert display.values[display.best_index] == fitted.best_lambda_["threshold"]


def test_open_targets_show_the_promised_bounds():
    rng = np.random.default_rng(0)
    scores = rng.beta(0.5, 0.5, 2000)
    calibrator = LTTCalibrator("precomputed", [Precision("best"), Recall(0.7)], random_state=0)
    calibrator.fit(scores, rng.random(2000) < scores)
    display = RiskCurveDisplay.from_estimator(calibrator)
    np.testing.assert_array_equal(display.bounds[0], calibrator.results_["precision_bound"])
    first, second = ([t.get_text() for t in ax.get_legend().texts] for ax in display.axes_)
    assert "Promised bound (all hold at once)" in first
    assert f"Promised: at least {calibrator.certificate_.claims[0].target}" in first
    assert not any("Promised" in text for text in second)
