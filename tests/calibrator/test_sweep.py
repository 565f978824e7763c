"""The sweep, against each metric's definition applied λ by λ."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from ltt_sklearn import risks
from ltt_sklearn.p_values import Betting, CentralLimit
from ltt_sklearn.procedures import Holm
from ltt_sklearn.rules import (
    AbstentionBand,
    ConfidenceAbstention,
    FunctionRule,
    LabelSet,
    PredictionInterval,
    Threshold,
    UncertaintyAbstention,
)
from tests.helpers import calibrate, calibrated_scores

VALUES = np.arange(11) / 10  # Few values, so that scores tie with each other and with the grid.
DRAWS = st.tuples(st.integers(0, 10**6).map(np.random.default_rng), st.integers(1, 40))
GRIDS = st.lists(st.sampled_from([*VALUES, 0.35, 2.0]), min_size=1, max_size=6, unique=True)


def check(X, y, definitions, decide, metadata=None, **options):
    """Compare each risk's counts and estimates with `definition(decision)`, its counted values."""
    fitted = calibrate(
        X, y, [risk for risk, _ in definitions], metadata, procedure=Holm(), **options
    )
    results = fitted.results_
    for j in range(len(results["p_value"])):
        decision = decide(**{k[6:]: v[j] for k, v in results.items() if k.startswith("param_")})
        for constraint, (_, definition) in zip(fitted.constraints_, definitions, strict=True):
            values = definition(decision)
            assert results[f"{constraint.name}_count"][j] == len(values), constraint.name
            expected = np.mean(values) if len(values) else np.nan
            assert results[f"{constraint.name}_estimate"][j] == pytest.approx(expected, nan_ok=True)
    return results


def label_definitions(y, positive, amount):
    """Every risk on labels, where -1 is a declined row."""
    is_positive = y == positive

    def rejected(d):
        return (d != positive) & (d != -1)

    def missed(y, decision, amount):
        return amount * (decision != y)

    own = risks.make_risk(
        missed, 1, bounds=(-1, 5), where=lambda y, d, amount: d != 0, needs=["amount"]
    )
    return [
        (risks.Precision(), lambda d: is_positive[d == positive]),
        (risks.FalseDiscoveryRate(), lambda d: ~is_positive[d == positive]),
        (risks.Recall(), lambda d: d[is_positive] == positive),
        (risks.FalseNegativeRate(), lambda d: rejected(d)[is_positive]),
        (risks.Specificity(), lambda d: rejected(d)[~is_positive]),
        (risks.FalsePositiveRate(), lambda d: d[~is_positive] == positive),
        (risks.NegativePredictiveValue(), lambda d: ~is_positive[rejected(d)]),
        (risks.Accuracy(), lambda d: (d == y)[d != -1]),
        (risks.SelectionRate(), lambda d: d == positive),
        (risks.AbstentionRate(), lambda d: d == -1),
        (risks.SelectionCost(2, 7, 1), lambda d: np.where(is_positive, 1, 7)[d == positive]),
        (
            risks.SelectionCost(2, "amount", 0.5, max_loss=5),
            lambda d: np.where(is_positive, 0.5, amount)[d == positive],
        ),
        (own, lambda d: (amount * (d != y))[d != 0]),
    ]


@settings(max_examples=30)
@given(DRAWS, GRIDS, GRIDS)
def test_threshold_and_band(draw, lows, highs):
    rng, n = draw
    s, y, amount = rng.choice(VALUES, n), rng.integers(2, size=n), 5 * rng.random(n)
    common = s, y, label_definitions(y, 1, amount)
    check(
        *common,
        lambda threshold: (s >= threshold).astype(int),
        {"amount": amount},
        rule=Threshold(),
        pos_label=1,
        lambda_grid=lows,
    )
    check(
        *common,
        lambda low, high: np.where(s >= high, 1, np.where(s < low, 0, -1)),
        {"amount": amount},
        rule=AbstentionBand(),
        pos_label=1,
        lambda_grid={"low": [*lows, 0], "high": highs},
    )


@settings(max_examples=30)
@given(DRAWS, GRIDS)
def test_multiclass_labels(draw, grid):
    rng, n = draw
    s, y, amount = rng.choice(VALUES, (n, 3)), rng.integers(3, size=n), 5 * rng.random(n)
    y[0] = 0  # Otherwise the labels could start at 1.
    for rule, decide in [
        (
            ConfidenceAbstention(),
            lambda threshold: np.where(s.max(1) >= threshold, s.argmax(1), -1),
        ),
        (Threshold(), lambda threshold: np.where(s[:, 1] >= threshold, 1, 2 * (s[:, 2] > s[:, 0]))),
    ]:
        definitions = label_definitions(y, 1, amount)
        check(
            s, y, definitions, decide, {"amount": amount}, rule=rule, lambda_grid=grid, pos_label=1
        )


@settings(max_examples=30)
@given(DRAWS, GRIDS, st.sampled_from([2, 5, 300]))
def test_label_sets(draw, grid, n_labels):
    rng, n = draw
    s, y = rng.choice(VALUES, (n, n_labels)), rng.random((n, n_labels)) < 1 / n_labels
    any_true = y.any(axis=1)

    def found(d):
        return (d & y).sum(1)[any_true] / y.sum(1)[any_true]

    definitions = [
        (risks.FalseDiscoveryRate(), lambda d: (d & ~y).sum(1) / np.maximum(d.sum(1), 1)),
        (risks.FalseNegativeRate(), lambda d: 1 - found(d)),
        (risks.Recall(), found),
        (risks.Coverage(), lambda d: (d | ~y).all(1)),
        (risks.make_risk(lambda y, d: (y != d).mean(1), 0.1), lambda d: (y != d).mean(1)),
    ]
    results = check(s, y, definitions, lambda threshold: s >= threshold, lambda_grid=grid)
    assert results["objective"] == pytest.approx(results["recall_estimate"], nan_ok=True)


@given(DRAWS, GRIDS)
def test_prediction_sets(draw, grid):
    rng, n = draw
    s, y = rng.choice(VALUES, (n, 4)), rng.integers(4, size=n)
    y[0] = 0
    definitions = [(risks.Coverage(), lambda d: d[np.arange(n), y])]
    results = check(s, y, definitions, lambda threshold: s >= threshold, lambda_grid=grid)
    assert results["objective"] == pytest.approx([-(s >= t).sum() / n for t in grid])


@given(DRAWS, GRIDS)
def test_intervals(draw, grid):
    rng, n = draw
    centre, spread, y = rng.choice(VALUES, n), rng.choice([0, 0.3, 1], n), rng.choice(VALUES, n)
    definitions = [
        (risks.Coverage(), lambda d: (d[0] <= y) & (y <= d[1])),
        (risks.make_risk(lambda y, d: y > d[:, 1], 0.1), lambda d: y > d[1]),
    ]
    results = check(
        np.column_stack([centre, spread]),
        y,
        definitions,
        lambda radius: (centre - radius * spread, centre + radius * spread),
        rule=PredictionInterval(),
        lambda_grid=grid,
    )
    assert results["objective"] == pytest.approx([-2 * r * spread.mean() for r in grid])


@given(DRAWS, GRIDS)
def test_selective_regression(draw, grid):
    rng, n = draw
    outputs, y = rng.choice(VALUES, (n, 2)), rng.normal(size=n)
    error = np.abs(outputs[:, 0] - y)
    definitions = [
        (risks.ErrorAbove(0.7), lambda d: error[d] > 0.7),
        (risks.MeanAbsoluteError(0.5, max_loss=1.5), lambda d: np.minimum(error, 1.5)[d]),
        (risks.MeanSquaredError(0.5, max_loss=2), lambda d: np.minimum(error**2, 2)[d]),
        (risks.AbstentionRate(), lambda d: ~d),
    ]
    rule = UncertaintyAbstention()
    check(
        outputs,
        y,
        definitions,
        lambda threshold: outputs[:, 1] <= threshold,
        rule=rule,
        lambda_grid=grid,
    )


@given(DRAWS, GRIDS)
def test_groups(draw, grid):
    rng, n = draw
    s, y, group = rng.choice(VALUES, n), rng.integers(2, size=n), rng.choice(["a", "b"], n)
    risk = risks.PerGroup(risks.Precision(0.6), by="team")
    options = {"lambda_grid": grid, "procedure": Holm(), "pos_label": 1}
    results = calibrate(s, y, risk, {"team": group}, **options).results_
    worst = np.zeros(len(grid))
    for label in set(group):
        flagged = (s[:, None] >= grid) & (group == label)[:, None]
        p = stats.binom.cdf(flagged[y == 0].sum(0), flagged.sum(0), 0.4)
        assert np.array_equal(results[f"precision[{label}]_count"], flagged.sum(0))
        worst = np.maximum(worst, p)
    assert results["p_value"] == pytest.approx(worst)


@settings(max_examples=20)
@given(DRAWS, GRIDS, st.sampled_from([Betting(), CentralLimit()]))
def test_p_values_that_read_rows_or_variances_agree_with_an_opaque_rule(draw, grid, test):
    rng, n = draw
    s, y = rng.choice(VALUES, (n, 5)), rng.random((n, 5)) < 0.7
    options = {"lambda_grid": grid, "p_value": test, "procedure": Holm()}
    swept, opaque = (
        calibrate(s, y, risks.FalseDiscoveryRate(0.4), rule=rule, **options).results_
        for rule in (LabelSet(), FunctionRule(lambda outputs, threshold: outputs >= threshold))
    )
    for name, column in swept.items():
        assert column == pytest.approx(opaque[name], nan_ok=True), name


def test_a_users_risk_needs_no_matrix_and_no_call_for_each_setting():
    calls = []

    def loss(y, decision):
        calls.append(len(y))
        return 0.5 * (y != decision)

    scores, y = calibrated_scores(50_000)
    tracemalloc.start()
    fitted = calibrate(scores, y, risks.make_risk(loss, 0.2), lambda_grid=np.linspace(0, 1, 5000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert fitted.certified_
    assert sum(calls) <= 3 * len(y)  # Once for each decision, and once in halves as a check.
    assert len(calls) <= 4
    assert peak < 50 * scores.nbytes  # A boolean matrix would take 625 times.
