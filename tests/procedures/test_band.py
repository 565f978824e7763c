import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import signal, stats

from ltt_sklearn import learn_then_test
from ltt_sklearn.p_values import Betting, HoeffdingBentkus
from ltt_sklearn.procedures import UniformBand
from ltt_sklearn.procedures._band import band_levels, exact_cutoff, exact_scale, shape
from ltt_sklearn.risks import Accuracy, FalseDiscoveryRate, Precision, Recall, make_risk
from ltt_sklearn.rules import AbstentionBand, FunctionRule, Threshold
from tests.helpers import calibrate, calibrated_scores, label_scores


def crossing_by_steps(levels, alpha):
    """Follow the law of the errors one correct row at a time, removing what passes its level."""
    correct = np.arange(1, len(levels) + 1)
    most = stats.nbinom.ppf(levels, correct, 1 - alpha).clip(0).astype(int)
    most -= stats.binom.cdf(most, correct + most, alpha) > levels
    alive, crossed = np.eye(1, most.max() + 2)[0], 0.0
    for allowed in most:
        alive = signal.lfilter([1 - alpha], [1, -alpha], alive)
        crossed += alive[: allowed + 1].sum()
        alive[: allowed + 1] = 0
    return crossed


@pytest.mark.parametrize(
    ("n_rows", "alpha", "delta"),
    [(200, 0.2, 0.1), (3000, 0.1, 0.1), (3000, 0.02, 0.01), (100, 0.9, 0.05), (500, 0.3, 0.9)],
)
def test_the_exact_boundary_spends_its_budget_and_no_more(n_rows, alpha, delta):
    levels = band_levels(np.arange(1, n_rows + 1), n_rows, n_rows, alpha, delta)
    assert 0.85 * delta < crossing_by_steps(levels, alpha) <= 0.98 * delta


@settings(max_examples=25)
@given(st.integers(40, 400), st.integers(1, 128), st.floats(0.15, 0.7), st.floats(0.001, 0.1))
def test_the_scale_is_the_last_of_its_lattice_within_the_budget(horizon, peak, alpha, budget):
    scale, heights = exact_scale(horizon, peak, alpha, budget), shape(np.arange(horizon) + 1, peak)
    spent, too_much = (
        crossing_by_steps(np.minimum(each * heights, 0.5), alpha)
        for each in (scale, scale * 2 ** (1 / 32))
    )
    assert spent <= budget
    assert too_much > budget or scale == 64 * budget  # The largest that is tried.


@pytest.mark.parametrize("alpha", [0.2, 0.6])
def test_the_boundary_holds_past_the_cut_off(alpha):
    n_rows = 5 * exact_cutoff(alpha)
    levels = band_levels(np.arange(1, n_rows + 1), n_rows, n_rows, alpha, 0.1)
    assert levels[-1] > 0.001
    assert 0.049 < crossing_by_steps(levels, alpha) <= 0.098


def test_levels_never_rise_with_the_horizon():
    correct = np.arange(1, 41)
    levels = [band_levels(correct, total, 3000, 0.5, 0.1) for total in (40, 90, 300, 800, 2000)]
    assert (np.diff(levels, axis=0) <= 0).all()
    assert (levels[0] > levels[-1]).all()


def test_nothing_is_certified_past_the_horizon():
    assert band_levels(np.array([50, 900]), 50, 1000, 0.2, 0.1).astype(bool).tolist() == [
        True,
        False,
    ]


def test_the_size_of_the_grid_costs_nothing():
    scores, y = calibrated_scores()
    coarse, fine = (
        calibrate(scores, y, Precision(0.85), lambda_grid=np.arange(size + 1) / size)
        for size in (32, 4096)
    )
    assert coarse.certified_
    assert np.array_equal(coarse.results_["certified"], fine.results_["certified"][::128])


def test_a_weaker_p_value_certifies_a_subset():
    scores, y = calibrated_scores()
    exact, weaker = (
        calibrate(scores, y, Precision(0.85), p_value=test).results_["certified"]
        for test in (None, HoeffdingBentkus())
    )
    assert 0 < weaker.sum() < exact.sum()
    assert exact[weaker].all()


class Inverted(Threshold):
    def decide(self, outputs, threshold):
        return outputs < threshold


class PrecisionOfOthers(Precision):
    def where(self, outcome):
        return outcome.rejected


@pytest.mark.parametrize(
    ("risk", "settings"),
    [
        (Recall(0.9), {}),
        (Accuracy(0.9), {}),
        (Accuracy(0.9), {"rule": AbstentionBand()}),
        ([Precision(0.9), Recall(0.5)], {}),
        (make_risk(np.not_equal, 0.1, binary=True), {}),
        (PrecisionOfOthers(0.9), {}),
        (Precision(0.9), {"p_value": Betting()}),
        (Precision(0.9), {"rule": Inverted(), "lambda_grid": [0.5]}),
        (Precision(0.9), {"rule": FunctionRule(lambda s, t: s > t), "lambda_grid": [0.5]}),
    ],
)
def test_it_refuses_what_its_proof_does_not_cover(risk, settings):
    with pytest.raises(ValueError, match=r"UniformBand.*not \w"):
        calibrate(*calibrated_scores(), risk, procedure=UniformBand(), **settings)


def test_it_refuses_fractional_losses_and_bare_tables():
    with pytest.raises(ValueError, match="FalseDiscoveryRate under LabelSet"):
        calibrate(*label_scores(), FalseDiscoveryRate(0.1), procedure=UniformBand())
    with pytest.raises(ValueError, match="UniformBand"):
        learn_then_test(np.zeros((50, 2)), alpha=0.1, procedure=UniformBand())
    with pytest.raises(NotImplementedError, match="p-values alone"):
        UniformBand().reject([0.01], 0.1)
