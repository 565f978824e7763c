from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ltt_sklearn import iicos_select
from ltt_sklearn.selection import evaluate_selection
from tests.selection.helpers import by_the_paper, gaussian, reference


@pytest.mark.parametrize("name", ["fsr", "similarity", "cost"])
def test_every_decision_matches_the_authors_code(name):
    table = reference(f"iicos_{name}.csv")
    settings = {"alpha": 0.1, "max_similarity": 0.05 if name == "similarity" else None}
    if name == "cost":
        settings = {"alpha": 0.2, "false_cost": table["G0"], "true_cost": table["G1"]}
    features = np.column_stack([table[f"x{j}"] for j in range(1, 5)])
    selected = iicos_select(table["L"], features, n_select=50, **settings)
    assert np.array_equal(selected, table["decision"] == 1)


@given(
    seed=st.integers(0, 10**6),
    n_rows=st.integers(1, 600),
    alpha=st.floats(0.02, 0.5),
    bound=st.none() | st.floats(0.005, 0.3),
    cap=st.sampled_from([1, 0.6, 0.1]),
    n_select=st.none() | st.integers(1, 30),
    has_costs=st.booleans(),
)
def test_the_fast_path_equals_the_paper(seed, n_rows, alpha, bound, cap, n_select, has_costs):
    rng = np.random.default_rng(seed)
    lfdr, features = rng.beta(0.3, 0.1, n_rows), rng.normal(size=(n_rows, 2))
    g0, g1 = (2 * rng.random(n_rows), rng.normal(0, 0.1, n_rows)) if has_costs else (1, 0)
    selected = iicos_select(
        lfdr,
        features,
        alpha=alpha,
        max_similarity=bound,
        false_cost=g0,
        true_cost=g1,
        n_select=n_select,
        max_lfdr=cap,
    )
    cost = lfdr * g0 + (1 - lfdr) * g1
    expected = by_the_paper(lfdr, features, alpha, bound, cost, n_select, cap)
    assert np.array_equal(selected, expected == "selected")


# At 1.6e19 a square still fits in float32, but twice a product does not.
@pytest.mark.parametrize("largest", [1e17, 1.6e19, 1e30])
def test_features_that_overflow_float32_decide_as_in_the_paper_with_no_warning(largest):
    rng = np.random.default_rng(0)
    lfdr, features = rng.beta(0.3, 0.3, 600), rng.integers(0, 12, (600, 1)) * (largest / 11)
    lfdr[0] = features[0] = 0  # Distances are taken from the first selection.
    selected = iicos_select(lfdr, features, alpha=0.2, max_similarity=0.06)
    assert np.array_equal(selected, by_the_paper(lfdr, features, 0.2, 0.06) == "selected")
    assert 12 < selected.sum() < iicos_select(lfdr, alpha=0.2).sum()


@given(st.lists(st.integers(0, 10), min_size=1, max_size=60), st.integers(1, 5))
def test_ties_with_the_level_pass_as_in_exact_arithmetic(tenths, level):
    expected = by_the_paper([Fraction(k, 10) for k in tenths], None, Fraction(level, 10))
    selected = iicos_select(np.array(tenths) / 10, alpha=level / 10)
    assert np.array_equal(selected, expected == "selected")


def test_rows_exactly_at_both_bounds_are_selected_for_ever():
    assert iicos_select(np.full(50_000, 0.1), alpha=0.1).all()
    assert iicos_select(np.full(300, 0.03), np.ones(300), alpha=0.1, max_similarity=1).all()


def test_the_oracle_rule_controls_both_constraints():
    rng, reports = np.random.default_rng(0), []
    for _ in range(150):
        lfdr, features = rng.beta(0.3, 0.3, 800), rng.normal(size=(800, 3))
        selected = iicos_select(lfdr, features, alpha=0.2, max_similarity=0.04, n_select=40)
        reports.append(evaluate_selection(rng.random(800) > lfdr, selected, features))
    assert 0.17 < np.mean([report.false_selection_proportion[-1] for report in reports]) < 0.21
    assert 0.035 < np.mean([report.similarity[-1] for report in reports]) < 0.042


@pytest.mark.parametrize(
    ("lfdr", "settings", "message"),
    [
        ([0.1, np.nan], {}, "NaN or infinite .* in 1 of 2"),
        ([0.1, 1.2], {}, r"outside \[0, 1\] in 1 rows"),
        ([], {}, "0 rows"),
        ([[0.1, 0.2]], {}, "one number for each row"),
        ([0.1], {"alpha": 10}, "write 0.1"),
        ([0.1], {"max_similarity": 0.1}, "needs features"),
        ([0.1], {"max_similarity": 0.1, "features": [[1], [2]]}, "must have shape"),
        ([0.1], {"false_cost": [1, 2]}, "false_cost must hold"),
        ([0.1], {"n_select": 0}, "n_select"),
        ([0.1], {"max_lfdr": 50}, "max_lfdr"),
    ],
)
def test_bad_arrays_are_named(lfdr, settings, message):
    with pytest.raises(ValueError, match=message):
        iicos_select(lfdr, **{"alpha": 0.1, **settings})


def test_metrics_equal_their_definitions_at_every_time(monkeypatch):
    monkeypatch.setattr("ltt_sklearn.selection._similarity._CELLS_AT_ONCE", 50)
    rng = np.random.default_rng(0)
    wanted, selected = rng.random((2, 50)) < 0.6
    features, g0 = rng.normal(size=(50, 2)), rng.random(50)
    report = evaluate_selection(wanted, selected, features, false_cost=g0, true_cost=2, n_select=9)
    assert report.stopping_time == np.flatnonzero(selected)[8] + 1
    for t in range(50):
        rows = np.flatnonzero(selected[: t + 1])
        right, n = features[rows[wanted[rows]]], max(len(rows), 1)
        pairs = [gaussian(a, b) for i, a in enumerate(right) for b in right[:i]] or [np.nan]
        assert report.n_selected[t] == len(rows)
        assert report.false_selection_proportion[t] == np.sum(~wanted[rows]) / n
        assert report.realized_cost[t] == pytest.approx(np.where(wanted, 2, g0)[rows].sum() / n)
        assert report.similarity[t] == pytest.approx(np.mean(pairs), nan_ok=True)


def test_metrics_of_an_empty_selection_and_of_bad_input():
    report = evaluate_selection([1, 0], [0, 0], [[1.0], [2.0]], n_select=1)
    assert report.stopping_time is None
    assert not report.false_selection_proportion.any()
    assert np.isnan(report.similarity).all()
    with pytest.raises(ValueError, match="is_target must hold one boolean"):
        evaluate_selection(["ok", "fraud"], [0, 1])
    with pytest.raises(ValueError, match="selected has 1 rows"):
        evaluate_selection([0, 1], [True])
