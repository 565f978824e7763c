import math

import numpy as np
import pytest
from scipy import optimize, stats

from ltt_sklearn import learn_then_test
from ltt_sklearn._core._losses import TableLosses
from ltt_sklearn.exceptions import SortedRowsWarning
from ltt_sklearn.p_values import (
    BestBet,
    Betting,
    Binomial,
    CentralLimit,
    HoeffdingBentkus,
    LossSummary,
)
from ltt_sklearn.p_values._p_values import log_p_values
from ltt_sklearn.procedures import Bonferroni
from tests.helpers import reference_cases


def summary_of(losses):
    return LossSummary(TableLosses(losses, np.ones(losses.shape, bool)))


def p_of(losses, alpha, p_value):
    return learn_then_test(
        np.reshape(losses, (-1, 1)), alpha=alpha, p_value=p_value, random_state=0
    ).p_values[0]


@pytest.mark.parametrize("case", reference_cases("p_values.json"), ids=lambda case: case["id"])
def test_reference(case):
    losses = np.zeros((case["n"], 1))
    whole, rest = divmod(case["loss_sum"], 1)
    losses[: int(whole)] = 1
    losses[-1] += rest
    for key, test in [("hb", HoeffdingBentkus()), ("binomial", Binomial())]:
        if case[key] is not None:
            arguments = summary_of(losses), case["alpha"], 0.1
            assert test.compute(*arguments)[0] == pytest.approx(
                case[key]["p"], rel=1e-8, abs=1e-300
            )
            assert log_p_values(test, *arguments)[0] == pytest.approx(
                case[key]["log_p"], rel=1e-9, abs=1e-9
            )


def test_rounding_in_a_sum_adds_no_error_but_a_real_excess_does():
    def bentkus(errors):
        return math.e * stats.binom.cdf(errors, 3000, 0.115)

    assert summary_of(np.full((3000, 2), 0.1)).total[0] != 300
    tenths = learn_then_test(
        np.full((3000, 2), 0.1), alpha=0.115, p_value=HoeffdingBentkus()
    ).p_values[0]
    assert tenths == pytest.approx(bentkus(300))
    assert p_of(np.full(3000, 0.1 + 1e-9), 0.115, HoeffdingBentkus()) == pytest.approx(bentkus(301))


def test_betting_equals_its_definition():
    summary = summary_of(np.random.default_rng(0).beta(1, 9, (300, 1)))
    losses, alpha, delta = summary.losses(0), 0.13, 0.05
    total, spread, wealth, peak = 0.5, 0.25, 1.0, 1.0
    for i, loss in enumerate(losses, start=1):
        bet = min(1, math.sqrt(2 * math.log(1 / delta) / (len(losses) * spread / i)))
        wealth *= 1 + bet * (alpha - loss)
        peak, total = max(peak, wealth), total + loss
        spread += (loss - total / (i + 1)) ** 2
    assert Betting().compute(summary, alpha, delta)[0] == pytest.approx(1 / peak)


def test_betting_is_not_fooled_by_sorted_rows():
    losses = np.sort(np.random.default_rng(0).random(1000) < 0.3)
    with pytest.warns(SortedRowsWarning):
        assert p_of(losses, 0.2, Betting()) > 0.1


def test_betting_gains_from_a_small_variance():
    losses = np.random.default_rng(0).uniform(0.06, 0.1, 400)
    assert p_of(losses, 0.1, Betting()) < 0.01 < p_of(losses, 0.1, HoeffdingBentkus())


def test_best_bet_equals_a_direct_optimiser():
    """Each column starts from the stake of the one before, so hard and easy ones alternate."""
    rng, alpha = np.random.default_rng(0), 0.2
    losses = rng.beta(*rng.uniform([0.01, 1], [2, 9], (60, 2)).T, (300, 60))
    losses[:, ::3] = 0  # The best stake is 1.
    losses[:, 1::6] = rng.random((300, 10)) < np.linspace(0.004, 0.25, 10)  # A stake of 1 is ruin.

    def least_log_p(column):
        def log_p(stake):
            return -np.log1p(stake * (alpha - column) / (1 - alpha)).sum()

        found = optimize.minimize_scalar(log_p, bounds=(0, 1), options={"xatol": 1e-12})
        return min(found.fun, 0)

    found = log_p_values(BestBet(), summary_of(losses), alpha, 0.1)
    np.testing.assert_allclose(found, [least_log_p(each) for each in losses.T], 1e-6, 1e-6)


def test_best_bet_ignores_the_order_of_the_rows():
    losses = np.random.default_rng(0).beta(1, 9, 200)
    assert p_of(np.sort(losses), 0.13, BestBet()) == pytest.approx(p_of(losses, 0.13, BestBet()))


def test_central_limit_equals_its_definition():
    losses = np.random.default_rng(0).beta(1, 9, 200)
    z = stats.ttest_1samp(losses, 0.12).statistic
    assert p_of(losses, 0.12, CentralLimit()) == pytest.approx(stats.norm.cdf(z))


@pytest.mark.parametrize("losses", [np.zeros(500), np.full(777, 0.07), [0.01]])
def test_central_limit_gives_one_without_variance(losses):
    assert p_of(losses, 0.1, CentralLimit()) == 1


@pytest.mark.parametrize("test", [Binomial(), HoeffdingBentkus(), Betting(), BestBet()], ids=repr)
@pytest.mark.parametrize(("n_rows", "alpha"), [(100, 0.01), (300, 0.3)])
def test_finite_sample_p_values_are_valid_at_the_boundary(test, n_rows, alpha):
    losses = np.random.default_rng(0).random((n_rows, 3000)) < alpha
    p = learn_then_test(losses, alpha=alpha, p_value=test, procedure=Bonferroni()).p_values
    for level in (0.02, 0.1, 0.3):
        assert np.mean(p <= level) <= level + 3 * np.sqrt(level / 3000)
    assert np.mean(losses.mean(axis=0) < alpha) > 0.3  # Believing the estimate is not valid.


def test_binomial_refuses_fractional_losses():
    with pytest.raises(ValueError, match=r"Binomial.*0 or 1"):
        p_of([0, 0.5, 1], 0.1, Binomial())
