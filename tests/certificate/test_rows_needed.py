import numpy as np
import pytest
from scipy.stats import binom, norm

from ltt_sklearn._core._boundary import fewest_rows
from ltt_sklearn._core._losses import TableLosses
from ltt_sklearn.model_selection._sample_size import _binomial_quantile, rows_needed
from ltt_sklearn.p_values import (
    BestBet,
    Betting,
    Binomial,
    CentralLimit,
    HoeffdingBentkus,
    LossSummary,
    PValue,
)
from ltt_sklearn.p_values._p_values import checked_p_values


def exact_power(counts, alpha, mean, level):
    allowed = binom.ppf(level, counts, alpha)
    allowed -= binom.cdf(allowed, counts, alpha) > level
    return binom.cdf(allowed, counts, mean)


@pytest.mark.parametrize("power", [0.5, 0.8, 0.95])
@pytest.mark.parametrize("level", [0.1, 0.002])
@pytest.mark.parametrize(
    ("alpha", "mean"), [(0.1, 0), (0.1, 0.02), (0.1, 0.05), (0.2, 0.16), (0.01, 0.004), (0.6, 0.3)]
)
def test_binomial_plan_is_the_first_count_from_which_the_power_holds(alpha, mean, level, power):
    needed = rows_needed(Binomial(), alpha, mean, lambda n: level, power=power)
    counts = np.arange(1, 2 * needed + 50)
    assert needed == counts[exact_power(counts, alpha, mean, level) < power].max() + 1


def test_a_very_large_plan_agrees_with_the_normal_formula():
    formula = ((norm.ppf(0.9) * 0.3 + norm.ppf(0.8) * np.sqrt(0.0999 * 0.9001)) / 1e-4) ** 2
    assert rows_needed(Binomial(), 0.1, 0.0999, lambda n: 0.1) == pytest.approx(formula, rel=0.01)


@pytest.mark.parametrize("rate", [0, 1e-4, 0.03, 0.5, 0.97])
@pytest.mark.parametrize("power", [0.05, 0.8, 0.999])
def test_binomial_quantile(rate, power):
    counts = np.arange(1, 3000, 7)
    expected = binom.ppf(power, counts, rate) if rate else 0
    np.testing.assert_array_equal(_binomial_quantile(power, counts, rate), expected)


def test_fewest_rows():
    assert fewest_rows(0.1, 0.1) == 22
    assert fewest_rows(0.5, 0.25) == 2


@pytest.mark.parametrize("mean", [0.1, 0.2, 0.1 - 1e-9])
def test_no_plan_without_a_margin(mean):
    assert rows_needed(Binomial(), 0.1, mean, lambda n: 0.1) is None


def test_a_level_that_sinks_with_the_rows_is_followed():
    needed = rows_needed(Binomial(), 0.1, 0.06, lambda n: 1 / n)
    assert exact_power(needed, 0.1, 0.06, 1 / needed) >= 0.8
    assert needed < 1.1 * rows_needed(Binomial(), 0.1, 0.06, lambda n: 1 / needed)


@pytest.mark.parametrize(
    "test", [BestBet(), Betting(), HoeffdingBentkus(), CentralLimit()], ids=repr
)
@pytest.mark.parametrize("level", [0.1, 0.001])
@pytest.mark.parametrize("shape", [(0.1, 0.9), (2, 8)])
def test_plans_for_fractional_losses_have_their_power(test, level, shape):
    a, b = shape
    mean, variance = a / (a + b), a * b / (a + b) ** 2 / (a + b + 1)
    needed = rows_needed(test, mean + 0.05, mean, lambda n: level, variance=variance)

    def power(n_rows):
        losses = np.random.default_rng(0).beta(a, b, (n_rows, 600))
        summary = LossSummary(TableLosses(losses, np.ones(losses.shape, bool)))
        return np.mean(checked_p_values(test, summary, mean + 0.05, 0.1) <= level)

    assert power(needed) >= 0.8 - 3 * np.sqrt(0.8 * 0.2 / 600)
    assert power(needed // 3) < 0.8


def test_a_test_that_reads_rows_is_never_called():
    class ReadsRows(PValue):
        def compute(self, summary, alpha, delta):
            return summary.losses(0)

    expected = rows_needed(HoeffdingBentkus(), 0.1, 0.05, lambda n: 0.1)
    assert rows_needed(ReadsRows(), 0.1, 0.05, lambda n: 0.1) == expected
