import io
import pickle
import subprocess
import sys

import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import stats
from sklearn.exceptions import NotFittedError

from ltt_sklearn import LTTCalibrator
from ltt_sklearn.exceptions import NotCertifiedWarning
from ltt_sklearn.model_selection import LTTCalibratorCV, cross_validate_risk
from ltt_sklearn.p_values import CentralLimit, HoeffdingBentkus
from ltt_sklearn.plotting import CertifiedRegionDisplay, RiskCurveDisplay, RiskSpreadDisplay
from ltt_sklearn.procedures import Holm
from ltt_sklearn.risks import (
    Coverage,
    MeanAbsoluteError,
    NegativePredictiveValue,
    PerGroup,
    Precision,
    Recall,
)
from ltt_sklearn.rules import AbstentionBand, FunctionRule

RNG = np.random.default_rng(0)
SCORES = RNG.beta(0.5, 0.5, 2000)
Y = (RNG.random(2000) < SCORES).astype(int)
GRID = [0.9, 0.3, 0.8, 0.5, 2.0]


def calibrator(risk=None, **settings):
    return LTTCalibrator("precomputed", risk or Precision(0.85), **settings)


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def as_drawn(figure):
    """Return the figure as SVG, in which plain text stays whole and mathematics does not."""
    with plt.rc_context({"svg.fonttype": "none"}):
        figure.savefig(buffer := io.StringIO(), format="svg")
    return "".join(line for line in buffer.getvalue().splitlines() if "<!--" not in line)


@pytest.mark.parametrize(("bound", "level"), [("pointwise", 0.1), ("simultaneous", 0.02)])
def test_the_curve_shows_the_counts_of_the_rows(bound, level):
    fitted = calibrator(lambda_grid=GRID, procedure=Holm()).fit(SCORES, Y)
    _, ax = plt.subplots()
    display = RiskCurveDisplay.from_estimator(fitted, bound=bound, ax=ax, color="pink")
    x, y = display.lines_[0].get_data()
    assert display.ax_ is ax and display.lines_[0].get_color() == "pink"
    assert x.tolist() == sorted(GRID) and np.isnan(y[-1])
    np.testing.assert_allclose(y[:-1], [Y[t <= SCORES].mean() for t in x[:-1]])
    for t, found in zip(GRID[:-1], display.bounds[0], strict=False):
        test = stats.binomtest(Y[t <= SCORES].sum(), (t <= SCORES).sum(), alternative="greater")
        assert found == pytest.approx(test.proportion_ci(1 - level).low)
    shaded = [path.vertices[:, 0] for path in ax.collections[-1].get_paths()]
    assert [set(each) for each in shaded] == [{0.8}, {0.9}]  # Nothing between them was tested.
    assert legend(ax)[1:] == [
        f"90% {bound} bound (Clopper-Pearson)",
        "Target: at least 0.85",
        "Certified",
        "Chosen: threshold = 0.8",
        "Recall (right axis)",
    ]


def test_bounds_on_a_mean_error():
    X, kept = np.c_[np.zeros(2000), SCORES], SCORES[SCORES <= 0.5]
    fitted = calibrator(MeanAbsoluteError(0.19), lambda_grid=[0.5, 0.1], p_value=CentralLimit())
    found = RiskCurveDisplay.from_estimator(fitted.fit(X, SCORES)).bounds[0, 0]
    assert found == pytest.approx(kept.mean() + stats.norm.ppf(0.9) * stats.sem(kept))

    def p_value(alpha):
        risk = MeanAbsoluteError(alpha, max_loss=2)
        fitted = calibrator(risk, lambda_grid=[0.5], p_value=HoeffdingBentkus()).fit(X, SCORES)
        return fitted.results_["p_value"][0], RiskCurveDisplay.from_estimator(fitted).bounds[0, 0]

    assert p_value(p_value(0.5)[1])[0] == pytest.approx(0.1, rel=1e-4)


def test_a_cost_as_the_objective_is_drawn_positive():
    search = LTTCalibratorCV(calibrator(Coverage(0.9)), {}, cv=2).fit(np.zeros(2000), SCORES)
    display = RiskCurveDisplay.from_estimator(search)
    radius, width = display.objective_ax_.lines[0].get_data()
    np.testing.assert_allclose(width, 2 * radius)
    assert pickle.loads(pickle.dumps(display)).best_index == display.best_index


def test_the_axis_spans_the_scores_and_no_more_of_the_grid():
    grid = np.linspace(-5, 5, 500)
    fitted = calibrator(lambda_grid=grid).fit(SCORES, SCORES > 0.5)  # Precision is 1 from 0.5 up.
    low, high = RiskCurveDisplay.from_estimator(fitted).ax_.get_xlim()
    assert -0.1 < low <= 0 and 1 <= high < 1.1


def test_users_text_stays_text():
    groups = RNG.choice(["$5-$10", "_low", r"$\no$"], 2000)
    risks = [Precision(0.6), PerGroup(Recall(0.5), by="_band")]
    fitted = calibrator(risks).fit(SCORES, Y, _band=groups)
    display = RiskCurveDisplay.from_estimator(fitted, risk="recall")
    assert len(display.lines_) == 3
    drawn = as_drawn(display.figure_).replace("&apos;", "'")
    assert "_band '$5-$10'" in drawn and "_band '_low'" in drawn
    assert len(RiskCurveDisplay.from_estimator(fitted, risk="recall[_low]").lines_) == 1


def test_the_region_marks_what_is_certified():
    risks = [Precision(0.85), NegativePredictiveValue(0.85)]
    grid = {"low": [0.5, 0.1, 0.2], "high": [0.9, 0.4, 0.8]}
    fitted = calibrator(risks, rule=AbstentionBand(), lambda_grid=grid).fit(SCORES, Y)
    display = CertifiedRegionDisplay.from_estimator(fitted, x="high")
    cells = display.mesh_.get_array().reshape(3, 3)
    for row, low in enumerate(sorted(grid["low"])):
        for column, high in enumerate(sorted(grid["high"])):
            if {"low": low, "high": high} in fitted.certified_lambdas_:
                assert cells[row, column] == pytest.approx(
                    np.mean((low > SCORES) | (high <= SCORES))
                )
            else:
                assert cells.mask[row, column]
    assert cells.count() == 4 and display.ax_.get_xlabel() == "high"
    assert display.ax_.lines[0].get_xydata().tolist() == [[0.8, 0.2]]


def shifted(scores, base, plan, extra):
    return scores >= base + extra + 0.1 * (plan == "$1-$2")


def test_further_parameters_are_held_at_the_choice_and_names_stay_text():
    grid = {"base": [0.5, 0.7], "plan": [None, "$1-$2"], "extra": [-0.5, 0.0]}
    fitted = calibrator(rule=FunctionRule(shifted), lambda_grid=grid, procedure=Holm())
    display = CertifiedRegionDisplay.from_estimator(fitted.fit(SCORES, Y))
    assert display.fixed == {"extra": 0.0} and len(display.x) == 4
    assert display.x[display.best_index] == fitted.best_lambda_["base"]
    assert display.y[display.best_index] == fitted.best_lambda_["plan"]
    assert ">$1-$2<" in as_drawn(display.figure_)


def test_the_spread_holds_every_certified_split():
    groups = np.arange(2000) % 2
    estimator = calibrator(PerGroup(Recall(0.8), by="g"))
    report = cross_validate_risk(estimator, SCORES, Y, cv=12, params={"g": groups})
    display = RiskSpreadDisplay(report).plot(bins=5)
    worst = np.minimum(report.results["recall[0]_estimate"], report.results["recall[1]_estimate"])
    np.testing.assert_array_equal(display.values_, worst)
    assert sum(bar.get_height() for bar in display.ax_.patches) == 12
    assert display.ax_.get_xlabel() == "Held-out recall in the worst segment"
    assert display.ax_.lines[0].get_xdata()[0] == pytest.approx(0.8)


@pytest.mark.filterwarnings("ignore::ltt_sklearn.exceptions.WorseThanChanceWarning")
def test_a_failure_is_drawn_as_one():
    with pytest.warns(NotCertifiedWarning):
        curve = calibrator(lambda_grid=[2.0, np.inf]).fit(SCORES, Y)
        region = calibrator(rule=AbstentionBand()).fit(SCORES, 1 - Y)
    for display in (
        RiskCurveDisplay.from_estimator(curve),
        CertifiedRegionDisplay.from_estimator(region),
    ):
        assert display.ax_.get_title() == "Nothing was certified"
        assert "Chosen" not in as_drawn(display.figure_)
    spread = RiskSpreadDisplay.from_estimator(calibrator(), SCORES, 1 - Y, cv=2)
    assert spread.ax_.get_title() == "Certified in 0 of 2 splits"


def test_refusals():
    with pytest.raises(NotFittedError):
        RiskCurveDisplay.from_estimator(calibrator())
    one, two = calibrator().fit(SCORES, Y), calibrator(rule=AbstentionBand()).fit(SCORES, Y)
    for display, fitted, options, message in [
        (RiskCurveDisplay, one, {"bound": "simultaneous"}, "fixed in advance"),
        (RiskCurveDisplay, one, {"bound": "tight"}, "pointwise"),
        (RiskCurveDisplay, one, {"risk": "recall"}, "precision"),
        (RiskCurveDisplay, two, {}, "CertifiedRegionDisplay"),
        (CertifiedRegionDisplay, one, {}, "RiskCurveDisplay"),
        (CertifiedRegionDisplay, two, {"x": "middle"}, "two of"),
    ]:
        with pytest.raises(ValueError, match=message):
            display.from_estimator(fitted, **options)


def test_without_matplotlib_drawing_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match="'plot' extra"):
        RiskCurveDisplay.from_estimator(calibrator().fit(SCORES, Y))


def test_importing_needs_no_matplotlib():
    code = "import sys; sys.modules['matplotlib'] = None; import ltt_sklearn.plotting"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
