import numpy as np
import pytest
from scipy import stats

from ltt_sklearn import learn_then_test
from ltt_sklearn.p_values import Binomial
from ltt_sklearn.procedures import (
    FixedSequence,
    FWERProcedure,
    HammingGraph,
    Holm,
    ParetoTesting,
    PerRisk,
    Problem,
    SplitFixedSequence,
    UniformBand,
)
from ltt_sklearn.risks import FalsePositiveRate, Precision, Recall, Specificity
from ltt_sklearn.rules import AbstentionBand
from tests.helpers import calibrate, calibrated_scores

GRID = np.linspace(0, 1, 41)


def both_parts(scores, y, risk, **settings):
    """Return the two sides of the split, as a user's procedure sees them."""
    parts = []

    class Spy(FWERProcedure):
        def certify(self, problem, delta):
            parts.extend(problem.split(0.3))
            return np.zeros(len(problem.grid), bool)

    calibrate(scores, y, risk, procedure=Spy(), **settings)
    return parts


def walk(sequence, p_values):
    certified = np.zeros(len(p_values), bool)
    for j in sequence:
        if p_values[j] > 0.1:
            break
        certified[j] = True
    return certified


def test_the_parts_share_no_row():
    scores, y = calibrated_scores()
    first, second = both_parts(scores, y, Precision(0.9), lambda_grid=GRID)
    assert (first.n_rows, second.n_rows) == (300, 700)
    together = first.summaries[0].count + second.summaries[0].count
    assert np.array_equal(together, (scores[:, None] >= GRID).sum(axis=0))
    assert [part.n_rows for part in second.split(0.5)] == [350, 350]


def test_split_fixed_sequence_equals_its_definition():
    data, risks, grid = calibrated_scores(), [Precision(0.8), Recall(0.5)], GRID[::-1]
    first, second = both_parts(*data, risks, lambda_grid=grid)
    table = first.p_value_table(0.1)
    sequence = [np.abs(table - beta).max(axis=0).argmin() for beta in np.linspace(0, 1, 100)]
    found = calibrate(*data, risks, lambda_grid=grid, procedure=SplitFixedSequence()).results_
    assert found["certified"].any()
    assert np.array_equal(found["certified"], walk(sequence, second.p_values(0.1)))
    assert np.array_equal(found["p_value"], second.p_values(0.1))


def test_pareto_testing_equals_its_definition():
    data = calibrated_scores()
    first, second = both_parts(*data, Precision(0.85), lambda_grid=GRID[::-1])
    p, useful = first.p_values(0.1), first.objective
    front = [
        j
        for j in np.argsort(p, kind="stable")
        if not any(
            p[k] <= p[j] and useful[k] >= useful[j] and (p[k], k) < (p[j], j) for k in range(41)
        )
    ]
    found = calibrate(*data, Precision(0.85), lambda_grid=GRID[::-1], procedure=ParetoTesting())
    assert found.certified_
    assert np.array_equal(found.results_["certified"], walk(front, second.p_values(0.1)))


@pytest.mark.parametrize("procedure", [SplitFixedSequence(n_steps=10), ParetoTesting()], ids=repr)
def test_the_split_is_what_keeps_them_valid(procedure, monkeypatch):
    def false_share():
        tables = np.random.default_rng(0).random((300, 200, 20)) < 0.3001
        settings = {"alpha": 0.3, "procedure": procedure, "p_value": Binomial()}
        return np.mean([learn_then_test(table, **settings).certified.any() for table in tables])

    assert false_share() <= 0.1 + 3 * np.sqrt(0.09 / 300)
    monkeypatch.setattr(Problem, "split", lambda self, train_size: (self, self))
    assert false_share() > 0.5


@pytest.mark.parametrize("procedure", [Holm(), FixedSequence(3), ParetoTesting()], ids=repr)
@pytest.mark.usefixtures("seed_ignores_labels")
def test_rows_that_shape_the_grid_are_not_tested(procedure):
    scores, y = calibrated_scores(60)

    def results(scores, y):
        return calibrate(scores, y, Precision(0.6), procedure=procedure).results_

    before, roles = results(scores, y), set()
    for row in range(60):
        moved, flipped = scores + 9 * (np.arange(60) == row), y ^ (np.arange(60) == row)
        shapes = not np.array_equal(results(moved, y)["param_threshold"], before["param_threshold"])
        roles.add(
            (shapes, not np.array_equal(results(scores, flipped)["p_value"], before["p_value"]))
        )
    assert roles == {(True, False), (False, True)}


def test_per_risk_intersects_at_half_of_delta():
    data = calibrated_scores()
    risks, procedures = (
        [Precision(0.8), Recall(0.6)],
        [UniformBand(), FixedSequence(order="safest")],
    )
    both = calibrate(*data, risks, procedure=PerRisk(procedures), lambda_grid=GRID).results_
    each = [calibrate(*data, risk, delta=0.05, lambda_grid=GRID).results_ for risk in risks]
    assert both["certified"].any()
    assert np.array_equal(both["certified"], each[0]["certified"] & each[1]["certified"])
    with pytest.raises(ValueError, match="each of the 2 risks"):
        calibrate(*data, risks, procedure=PerRisk([Holm()]))


@pytest.mark.slow
def test_single_start_comes_near_delta_at_the_boundary():
    """Proposition 4: the error rate is the chance that the first null's p-value is at most δ."""
    rng, grid = np.random.default_rng(0), [0.1, 0.2, 0.3001, 0.4]
    y, settings = np.ones(2000, int), {"lambda_grid": grid, "pos_label": 1}
    false = [
        calibrate(rng.random(2000), y, Recall(0.7), **settings).results_["certified"][2]
        for _ in range(800)
    ]
    exact = stats.binom.cdf(stats.binom.ppf(0.1, 2000, 0.3) - 1, 2000, 0.3001)
    assert 0.09 < exact <= 0.1
    assert np.mean(false) == pytest.approx(exact, abs=3 * np.sqrt(0.09 / 800))


def test_fixed_sequence_takes_the_grid_as_given_unless_told_otherwise():
    data = calibrated_scores()
    certified = [
        calibrate(*data, Recall(0.8), lambda_grid=grid, procedure=procedure).certified_
        for grid, procedure in [
            (GRID, FixedSequence()),
            (GRID[::-1], FixedSequence()),
            (GRID[::-1], FixedSequence(order="safest")),
        ]
    ]
    assert certified == [True, False, True]


def test_hamming_graph_finds_the_safest_corner():
    data, low, high = calibrated_scores(3000), np.linspace(0.05, 0.6, 8), np.linspace(0.95, 0.4, 8)
    settings = {"rule": AbstentionBand(), "procedure": HammingGraph()}
    risk = FalsePositiveRate(0.1)
    ordered, reverse = (
        calibrate(*data, risk, lambda_grid={"low": low, "high": axis}, **settings)
        for axis in (high, high[::-1])
    )
    assert ordered.certified_
    assert ordered.best_lambda_ == reverse.best_lambda_
    with pytest.raises(ValueError, match="one dict of lists"):
        calibrate(*data, Specificity(), lambda_grid=[{"low": [0], "high": [1]}] * 2, **settings)
