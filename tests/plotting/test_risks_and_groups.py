"""Displays of several risks, and of many groups."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import stats

from ltt_sklearn import LTTCalibrator
from ltt_sklearn.plotting import RiskCurveDisplay, RiskSpreadDisplay
from ltt_sklearn.risks import PerGroup, Precision, Recall

RNG = np.random.default_rng(0)
SCORES = RNG.beta(0.5, 0.5, 3000)
Y = RNG.random(3000) < SCORES
TWO = LTTCalibrator("precomputed", [Precision(0.8), Recall(0.6)]).fit(SCORES, Y)


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def targets(display):
    return [text for ax in display.axes_ for text in legend(ax) if text.startswith("Target")]


def test_every_target_is_drawn_unless_one_is_picked():
    display = RiskCurveDisplay.from_estimator(TWO)
    assert targets(display) == ["Target: at least 0.8", "Target: at least 0.6"]
    assert [line.axes for line in display.lines_] == list(display.axes_)
    assert display.ax_ is display.axes_[0] and display.axes_[1].get_ylabel() == "Recall"
    x, recall = display.lines_[1].get_data()
    np.testing.assert_allclose(recall, (SCORES[Y] >= x[:, None]).mean(axis=1))
    assert targets(RiskCurveDisplay.from_estimator(TWO, risk=0)) == ["Target: at least 0.8"]
    assert targets(RiskCurveDisplay.from_estimator(TWO, risk="recall")) == ["Target: at least 0.6"]


def test_the_spread_has_every_target():
    display = RiskSpreadDisplay.from_estimator(TWO, SCORES, Y, cv=3)
    assert targets(display) == ["Target: at least 0.8", "Target: at least 0.6"]
    np.testing.assert_array_equal(display.values_, display.report.results["precision_estimate"])
    assert targets(RiskSpreadDisplay(display.report, risk=1).plot()) == ["Target: at least 0.6"]


@pytest.mark.parametrize("is_subplot", [True, False])
def test_several_risks_share_the_space_of_one_axes(is_subplot):
    figure = plt.figure()
    ax = figure.subplots(2, 2)[1, 0] if is_subplot else figure.add_axes((0.1, 0.2, 0.4, 0.5))
    space = ax.get_position().extents
    display = RiskCurveDisplay.from_estimator(TWO, ax=ax)
    top, bottom = (each.get_position() for each in display.axes_)
    assert display.ax_ is ax and bottom.y1 < top.y0
    np.testing.assert_allclose([bottom.x0, bottom.y0, top.x1, top.y1], space)
    assert list(RiskCurveDisplay.from_estimator(TWO, ax=ax).axes_) == list(display.axes_)


def test_one_axes_for_each_risk():
    _, axes = plt.subplots(1, 3)
    assert list(RiskCurveDisplay.from_estimator(TWO, ax=axes[:2]).axes_) == list(axes[:2])
    with pytest.raises(ValueError, match="got 3"):
        RiskCurveDisplay.from_estimator(TWO, ax=axes)


def test_sixteen_groups_have_names_and_lines_that_differ():
    calibrator = LTTCalibrator("precomputed", PerGroup(Recall(0.7), by="g"))
    display = RiskCurveDisplay.from_estimator(calibrator.fit(SCORES, Y, g=np.arange(3000) % 16))
    assert legend(display.ax_)[:16] == [f"g {k}" for k in range(16)]
    assert len({(line.get_color(), line.get_linestyle()) for line in display.lines_}) == 16
    display.figure_.draw_without_rendering()
    box = display.ax_.get_legend().get_window_extent()
    assert all(display.figure_.bbox.contains(*corner) for corner in box.corners())


def test_of_a_thousand_groups_the_weakest_are_named():
    groups, weak = np.repeat(np.arange(1000), 40), [7, 120, 500, 731, 999]
    y = np.tile(np.arange(40) < 30, 1000)
    scores = np.where(y, 0.9, 0.1)
    for group in weak:
        scores[40 * group : 40 * group + 3] = 0.2  # 27 of its 30 positives are found.
    risk = PerGroup(Recall(0.3), by="g")
    fitted = LTTCalibrator("precomputed", risk, lambda_grid=[0.5, 0.95]).fit(scores, y, g=groups)
    display = RiskCurveDisplay.from_estimator(fitted, bound="simultaneous")
    assert legend(display.ax_)[:6] == [
        *(f"g {group}" for group in weak),
        "All 1,000 segments (the 5 weakest are named)",
    ]
    assert len(display.ax_.get_children()) < 40
    assert np.flatnonzero(np.isfinite(display.bounds[:, 0])).tolist() == weak
    # The correction counts all the groups, not only the named ones.
    assert display.bounds[7, 0] == pytest.approx(stats.beta.ppf(0.1 / 2000, 27, 4))

    arguments = ("values", "estimates", "constraints", "certified", "best_index")
    by_hand = RiskCurveDisplay(**{name: getattr(display, name) for name in arguments})
    del by_hand.named  # As in a display that was saved before it had this argument.
    drawn = pickle.loads(pickle.dumps(by_hand)).plot()
    assert legend(drawn.ax_)[:6] == legend(display.ax_)[:6]
