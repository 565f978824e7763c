"""Control in expectation, with delta=None."""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ltt_sklearn import Certificate
from ltt_sklearn.procedures import Holm
from ltt_sklearn.risks import (
    F1,
    Coverage,
    FalseDiscoveryRate,
    PerGroup,
    Precision,
    Recall,
    Specificity,
)
from ltt_sklearn.rules import AbstentionBand, ConfidenceAbstention, DecisionRule, RuleTags
from tests.helpers import calibrate, calibrated_scores, class_scores, label_scores
from tests.validity.in_expectation import true_risks


@pytest.mark.parametrize("n_rows", [9, 19, 20, 99, 5000])
def test_coverage_gives_the_split_conformal_quantile(n_rows):
    rank = math.ceil(Fraction(9, 10) * (n_rows + 1))
    centre, truth = np.random.default_rng(0).normal(size=(2, n_rows))
    radius = calibrate(centre, truth, Coverage(0.9), delta=None).best_lambda_["radius"]
    assert radius == pytest.approx(np.sort(abs(truth - centre))[rank - 1], rel=2e-9)
    scores = np.random.default_rng(0).random((n_rows, 3))
    y = np.arange(n_rows) % 3
    threshold = calibrate(scores, y, Coverage(0.9), delta=None).best_lambda_["threshold"]
    assert threshold == np.sort(scores[np.arange(n_rows), y])[-rank]


@settings(max_examples=25)
@given(st.integers(0, 999), st.sampled_from([Recall, Specificity]), st.booleans())
def test_it_decides_as_the_loosest_setting_that_passes_by_brute_force(seed, risk, weighted):
    rng = np.random.default_rng(seed)
    scores, y = rng.integers(-15, 15, 80) / 10, np.arange(80) % 2
    weights, most = (rng.integers(1, 4, 80), 3) if weighted else (np.ones(80), 1)
    counted, passing = weights * (y == (risk is Recall)), []
    for threshold in np.arange(-15.5, 15) / 10:
        errors = counted @ ((scores >= threshold) != y)
        passing += [threshold] * int(4 * (errors + most) <= counted.sum() + most)
    options = {"max_sample_weight": 3, "metadata": {"sample_weight": weights}} if weighted else {}
    fitted = calibrate(scores, y, risk(0.75), delta=None, **options)
    loosest = max(passing) if risk is Recall else min(passing)
    np.testing.assert_array_equal(fitted.select(scores), scores >= loosest)


def test_multilabel_recall_on_a_grid_follows_the_formula_in_batches_too():
    (scores, y), grid = label_scores(200), np.linspace(0, 1, 101)
    scores, y = scores[y.any(axis=1)], y[y.any(axis=1)]
    losses = [(1 - (y * (scores >= t)).sum(axis=1) / y.sum(axis=1)).sum() for t in grid]
    expected = grid[(np.array(losses) + 1) / (len(y) + 1) <= 0.1].max()
    whole = calibrate(scores, y, Recall(0.9), delta=None, lambda_grid=grid)
    assert whole.best_lambda_ == {"threshold": expected}
    own = [calibrate(scores, y, Recall(0.9), delta=None, batch_size=b) for b in (None, 50)]
    assert own[0].certificate_ == own[1].certificate_
    assert own[0].best_lambda_["threshold"] >= expected


def test_lists_and_groups_take_the_safest_of_the_separate_settings():
    (scores, y), group = calibrated_scores(), np.arange(1000) % 3
    alone = [
        calibrate(scores[group == g], y[group == g], Recall(0.9), delta=None) for g in range(3)
    ]
    together = calibrate(
        scores, y, [PerGroup(Recall(0.9), "g"), Recall(0.8)], {"g": group}, delta=None
    )
    assert together.best_lambda_["threshold"] == min(c.best_lambda_["threshold"] for c in alone)


def test_it_promises_an_expectation_and_no_probability():
    fitted = calibrate(*calibrated_scores(), Recall(0.9), delta=None)
    certificate = Certificate.from_json(fitted.certificate_.to_json())
    assert (certificate.guarantee, certificate.delta) == ("in expectation", None)
    for text in fitted.summary(), certificate.to_html():
        assert "in expectation" in text and "probability" not in text and "p = " not in text


def test_with_too_few_rows_the_safest_setting_is_deployed_uncertified():
    fitted = calibrate([0.9, 0.1] * 8, [1, 0] * 8, Recall(0.9), delta=None, lambda_grid=[0.5])
    assert not fitted.certified_
    assert fitted.certificate_.setting == {"threshold": -np.inf}
    assert "at least 9 positive rows, and there are 8" in fitted.summary()


@pytest.mark.parametrize(
    ("data", "risk", "options", "message"),
    [
        (calibrated_scores(), Precision(0.8), {}, "monotone"),
        (calibrated_scores(), F1(0.7), {}, "monotone"),
        (label_scores(), FalseDiscoveryRate(0.2), {}, "monotone"),
        (calibrated_scores(), [Recall(0.8), Specificity(0.5)], {}, "different ones"),
        (calibrated_scores(), Recall(0.8), {"procedure": Holm()}, "no procedure"),
        (calibrated_scores(), Recall(0.8), {"rule": AbstentionBand()}, "one parameter"),
        (
            ([0.9, 0.1] * 50, [1, 0] * 50),
            Recall(0.8),
            {"rule": ConfidenceAbstention()},
            "every possible row",
        ),
        (([0.9, -np.inf] * 50, [1, 0] * 50), Recall(0.8), {}, "-inf"),
        (class_scores(), Coverage(0.8), {"lambda_grid": ["a"]}, "numbers"),
    ],
)
def test_refusals(data, risk, options, message):
    with pytest.raises(ValueError, match=message):
        calibrate(*data, risk, delta=None, **options)


@pytest.mark.parametrize("problem", ["rows sorted", "groups"])
def test_the_mean_risk_is_within_alpha(problem):
    """In closed form the mean is 1/11, and 2/11 without the correction."""
    risks = true_risks(problem, 100)
    assert risks.mean() == pytest.approx(1 / 11, abs=3 * risks.std() / 10)
    assert true_risks(problem, 50, corrected=False).mean() > 0.14


class Votes(DecisionRule):
    def decide(self, outputs, votes):
        return outputs >= votes

    def __ltt_tags__(self):
        growth = {"selected": {"votes": -1}, "rejected": {"votes": 1}}
        return RuleTags("label", growth, ends=({"votes": np.inf}, {"votes": 0}), is_integer=True)


def test_an_integer_rule_deploys_the_fraction_that_was_tested():
    rng = np.random.default_rng(0)
    y = rng.random(4000) < 0.5
    votes = rng.binomial(5, np.where(y, 0.7, 0.2))
    grid = [0.5, 1.5, 2.5, 3.5]
    fitted = calibrate(votes, y, Specificity(0.9), rule=Votes(), delta=None, lambda_grid=grid)
    assert fitted.best_lambda_ == {"votes": 2.5}
