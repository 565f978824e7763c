"""The range and the scale of a parameter's axis."""

import numpy as np
import pytest
from scipy.special import expit, logit

from ltt_sklearn import LTTCalibrator
from ltt_sklearn.exceptions import NotCertifiedWarning
from ltt_sklearn.p_values import CentralLimit
from ltt_sklearn.plotting import CertifiedRegionDisplay, RiskCurveDisplay
from ltt_sklearn.procedures import Holm, ParetoTesting
from ltt_sklearn.risks import (
    AbstentionRate,
    NegativePredictiveValue,
    Precision,
    Recall,
    Specificity,
)
from ltt_sklearn.rules import AbstentionBand

RNG = np.random.default_rng(0)
SCORES = RNG.beta(0.5, 0.5, 3000)
Y = RNG.random(3000) < SCORES
RARE = expit(RNG.normal(-8, 2.5, 30_000))
RARE_Y = RNG.random(30_000) < RARE


def fit(risk, scores, y, **settings):
    return LTTCalibrator("precomputed", risk, **settings).fit(scores, y.astype(int))


def place(ax, x, y=0.5):
    """Return where a point is drawn, as shares of the width and the height."""
    return (ax.transData - ax.transAxes).transform((x, y))


@pytest.mark.parametrize(
    "settings",
    [
        {"procedure": ParetoTesting()},  # Its grid reaches past the scores.
        {"procedure": ParetoTesting(), "objective": "recall"},  # It does not depend on low.
        {"p_value": CentralLimit()},  # The default grid is then coarse.
    ],
)
def test_a_region_spans_the_scores_and_no_more_of_the_grid(settings):
    risks = [Precision(0.85), NegativePredictiveValue(0.85), AbstentionRate(0.5)]
    fitted = fit(risks, SCORES, Y, rule=AbstentionBand(), **settings)
    display = CertifiedRegionDisplay.from_estimator(fitted)
    assert display.x.min() < -0.5 and display.y.max() > 1.5
    for low, high in (display.ax_.get_xlim(), display.ax_.get_ylim()):
        assert -0.1 < low < 0.01 and 0.99 < high < 1.1


@pytest.mark.parametrize(
    ("risk", "scores", "y", "grid", "scale"),
    [
        (Recall(0.85), RARE, RARE_Y, None, "log"),
        (Recall(0.85), RARE, RARE_Y, [0, 1e-5, 1e-4, 1e-3, 1e-2, 0.1, 1], "log"),
        (Recall(0.85), RARE, RARE_Y, np.linspace(-1, 2, 3001), "log"),
        (Specificity(0.85), 1 - RARE, ~RARE_Y, None, "logit"),
        (Recall(0.85), logit(RARE), RARE_Y, None, "linear"),
        (Recall(0.85), SCORES, Y, None, "linear"),
    ],
)
def test_the_chosen_threshold_is_clear_of_the_edge(risk, scores, y, grid, scale):
    fitted = fit(risk, scores, y, lambda_grid=grid)
    ax = RiskCurveDisplay.from_estimator(fitted).ax_
    assert ax.get_xscale() == scale
    assert 0.1 < place(ax, fitted.best_lambda_["threshold"])[0] < 0.9


def test_with_nothing_certified_the_crossing_of_the_target_is_in_view():
    with pytest.warns(NotCertifiedWarning):
        fitted = fit(Recall(0.95), RARE[:4000], RARE_Y[:4000])
    ax = RiskCurveDisplay.from_estimator(fitted).ax_
    assert 0.1 < place(ax, RARE[:4000][RARE_Y[:4000]].min())[0] < 0.9


def test_a_rare_event_region_is_spread_out_and_each_cell_holds_its_setting():
    risks = [Recall(0.6), NegativePredictiveValue(0.998)]
    fitted = fit(risks, RARE, RARE_Y, rule=AbstentionBand())
    display = CertifiedRegionDisplay.from_estimator(fitted)
    low, high = fitted.best_lambda_["low"], fitted.best_lambda_["high"]
    assert all(0.1 < share < 0.9 for share in place(display.ax_, low, high))
    corners = display.mesh_.get_coordinates()
    cell = corners[:, 0, 1].searchsorted(high) - 1, corners[0, :, 0].searchsorted(low) - 1
    assert display.mesh_.get_array()[cell] == display.objective[display.best_index]


def test_a_rounded_choice_is_marked_as_rounded():
    fitted = fit(Precision(0.85), SCORES, Y, lambda_grid=[0.812345], procedure=Holm())
    texts = RiskCurveDisplay.from_estimator(fitted).ax_.get_legend().get_texts()
    assert "Chosen: threshold ≈ 0.8123" in [text.get_text() for text in texts]
