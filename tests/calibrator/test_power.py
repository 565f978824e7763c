"""Defaults that spend no rows and no δ where a proof spares them."""

import numpy as np
import pytest
from scipy.stats import binom

from ltt_sklearn import LTTCalibrator
from ltt_sklearn.p_values import Betting, Binomial
from ltt_sklearn.procedures import FixedSequence, Holm, UniformBand
from ltt_sklearn.procedures._band import level_at_any_pair
from ltt_sklearn.risks import (
    AbstentionRate,
    FalseNegativeRate,
    MeanAbsoluteError,
    NegativePredictiveValue,
    Precision,
    Recall,
    make_risk,
)
from ltt_sklearn.rules import AbstentionBand, PredictionSet

RNG = np.random.default_rng(0)
SCORES = RNG.beta(0.3, 0.3, 4000)
Y = (RNG.random(4000) < SCORES).astype(int)


def test_an_easy_target_costs_little():
    def queue(risks):
        fitted = LTTCalibrator("precomputed", risks, rule=AbstentionBand()).fit(SCORES, Y)
        assert fitted.certificate_.method["n_tested"] == len(Y)
        return 1 - fitted.answered(SCORES).mean()

    both = [Precision(0.95), NegativePredictiveValue(0.95)]
    assert queue([*both, AbstentionRate(0.9)]) <= 1.1 * queue(both)


def test_the_level_for_any_pair_allows_no_more_errors_than_some_number_of_strips():
    n, alpha, delta, strips = 500, 0.2, 0.1, np.arange(6, 5000)
    level = level_at_any_pair(n, alpha, delta)
    most = np.flatnonzero(binom.cdf(np.arange(n), n, alpha) <= level).max()
    is_allowed = [
        (binom.cdf(k, n, alpha - 1 / strips) <= delta / strips).any() for k in (most, most + 2)
    ]
    assert is_allowed == [True, False]


def test_on_a_users_grid_the_band_shares_delta_among_the_values_of_one_parameter():
    grid = {"low": [0.1, 0.2, 0.3], "high": np.linspace(0.5, 0.9, 41)}
    options = {"rule": AbstentionBand(), "lambda_grid": grid, "procedure": UniformBand()}
    results = LTTCalibrator("precomputed", AbstentionRate(0.3), **options).fit(SCORES, Y).results_
    assert 0 < results["certified"].mean() < 1
    np.testing.assert_array_equal(results["certified"], results["p_value"] <= 0.1 / 3)


def test_a_few_dozen_flawless_rows_pass_when_they_are_just_enough():
    margins, y = np.linspace(3, 40, 23), np.ones(23, int)  # 0.9 ** 22 is just under 0.1.
    missed = make_risk(lambda y, decision: decision == 0, 0.1, binary=True)
    for risk, fit in ((missed, {}), (Recall(0.9), {"groups": np.arange(23)})):
        fitted = LTTCalibrator("precomputed", risk, pos_label=1, procedure=FixedSequence())
        assert fitted.fit(margins, y, **fit).certificate_.method["n_tested"] == 23
        assert fitted.certified_


def test_recall_of_single_label_sets_gets_the_exact_test():
    scores, y = RNG.dirichlet(np.ones(3), 300), RNG.integers(3, size=300)
    fitted = LTTCalibrator("precomputed", Recall(0.8), rule=PredictionSet()).fit(scores, y)
    assert isinstance(fitted.p_value_, Binomial) and fitted.constraints_[0].binary


def test_a_monotone_fractional_risk_is_tested_on_every_row():
    y = RNG.random((300, 5)) < 0.5
    fitted = LTTCalibrator("precomputed", FalseNegativeRate(0.2)).fit(RNG.normal(y * 5.0), y)
    assert fitted.certified_ and fitted.certificate_.method["n_tested"] == 300


def test_bets_are_tuned_to_the_level_that_holm_asks_for():
    X, y = np.column_stack([np.zeros(400), RNG.random(400)]), RNG.random(400) * 0.3

    def p_value(delta, grid):
        options = {"lambda_grid": grid, "procedure": Holm(), "p_value": Betting(), "delta": delta}
        fitted = LTTCalibrator(
            "precomputed", MeanAbsoluteError(0.2, max_loss=1), random_state=0, **options
        )
        return fitted.fit(X, y).results_["p_value"][0]

    assert p_value(0.1, np.linspace(1, 0.5, 10)) == pytest.approx(p_value(0.01, [1.0]))
