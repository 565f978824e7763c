import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ltt_sklearn._core import _boundary
from ltt_sklearn.labeling._search import SCOPES, ThresholdSearch, prefers_random_rows
from tests.validity.controls import whole_delta_at_each_label
from tests.validity.labeling import (
    DELTA,
    HARD_POOLS,
    chosen_rows,
    false_certificates,
    label,
    logistic,
    measure,
    random_rows,
    search_alone,
)

POOL = logistic(4, -2, 2000, size=2000)
both_scopes = pytest.mark.parametrize("scope", SCOPES)


def start(scores=POOL.scores, seed=0, **changes):
    problem = {"alpha": 0.1, "delta": DELTA, "budget": 200, "scope": "future"} | changes
    return ThresholdSearch(scores, **problem, rng=np.random.default_rng(seed))


def finish_pilot(search, is_error):
    while not search.cuts():
        rows = search.ask(10)
        search.tell(rows, is_error[rows])
    return search


@both_scopes
@pytest.mark.slow
def test_false_certificates_are_within_delta_only_with_the_correction(scope):
    def rate(batches, draws):
        problem = (scope, 0.4, 200, 100, batches, draws)
        return np.mean([false_certificates(name, *problem) for name in HARD_POOLS])

    limit = DELTA + 2.5 * np.sqrt(DELTA * (1 - DELTA) / 90)
    assert rate([7, 100, 100], draws=30) <= limit
    with whole_delta_at_each_label():
        assert rate([100], draws=15) > limit


@both_scopes
def test_few_labels_keep_most_of_the_recall(scope):
    power, _ = measure(chosen_rows(scope), logistic(4, -6, 20_000), scope, 0.9, 300, draws=20)
    assert power.mean() > 0.7


@pytest.mark.parametrize("n_rows", [100, 500])
def test_random_rows_are_preferred_where_they_do_better(n_rows):
    problem = (logistic(5, 0, n_rows, size=5000), "future", 0.9, 100, 12)
    chosen, random = (measure(m, *problem)[0].mean() for m in (search_alone("future"), random_rows))
    assert prefers_random_rows(n_rows, 100, "future") == (random > chosen)
    assert not prefers_random_rows(n_rows, 100, "pool")


def test_test_rows_do_not_shape_the_cuts_for_future_rows():
    search = finish_pilot(start(), ~POOL.y)
    scores, is_error, test_rows = POOL.scores.copy(), ~POOL.y, search._test_rows
    assert (search.errors[test_rows] == -1).all()
    scores[test_rows] = np.where(test_rows % 2, -np.inf, 0.999)
    is_error[test_rows] = True
    other = finish_pilot(start(scores), is_error)
    assert [cut.threshold for cut in other.cuts()] == [cut.threshold for cut in search.cuts()]
    assert other._stage.horizon == search._stage.horizon
    assert not np.isin(
        label(search, ~POOL.y, 10)._stage.rows, np.setdiff1d(range(2000), test_rows)
    ).any()


@given(
    seed=st.integers(0, 10**6),
    scope=st.sampled_from(SCOPES),
    n_rows=st.sampled_from([1, 2, 12, 60, 400]),
    budget=st.integers(7, 90),
    decimals=st.sampled_from([0, 1, 6]),
    excluded=st.sampled_from([0, 0.3, 1]),
)
def test_any_sequence_of_calls(seed, scope, n_rows, budget, decimals, excluded):
    rng = np.random.default_rng(seed)
    scores = rng.random(n_rows).round(decimals)
    is_error = rng.random(n_rows) > scores + 0.3
    scores[rng.random(n_rows) < excluded] = -np.inf
    search = start(scores, seed, alpha=0.3, budget=budget, scope=scope)
    asked, told, loosest = set(), set(), np.inf
    while len(rows := search.ask(size := int(rng.integers(1, 30)))):
        search = pickle.loads(pickle.dumps(search))
        assert search.ask(size).tolist() == rows.tolist()
        assert len(set(rows) - told) == len(rows) <= size
        assert (scores[rows] > -np.inf).all()
        asked.update(rows)
        assert len(asked) <= budget
        some = rng.permutation(rows)[: rng.integers(len(rows) + 1)]
        search.tell(some, is_error[some])
        told.update(some)
        if loosest < np.inf or search.threshold is not None:
            assert -np.inf < search.threshold <= loosest
            loosest = search.threshold
    assert search.finished
    assert search.n_labels == len(told)

    # Recompute each result from the order of the test rows, with unknown labels as errors.
    order, reached = search._stage.rows, True
    for cut in search.cuts():
        selected = order[scores[order] >= cut.threshold]
        horizon = min(search._stage.horizon, len(selected))
        test = _boundary.Boundary(0.3, DELTA, horizon, len(selected) if scope == "pool" else None)
        errors = [row not in told or is_error[row] for row in selected[:horizon]]
        reached = reached and any(sum(errors[:n]) <= k for k, n in enumerate(test.steps()[0]))
        assert cut.passed == reached == (cut.p_value <= DELTA) == (cut.threshold >= loosest)
        assert cut.n_selected == len(selected)
        if reached:
            assert cut.n_errors == sum(errors[: cut.n_read])


@both_scopes
def test_pickling_changes_nothing(scope):
    search = start(scope=scope)
    while len(rows := search.ask(10)):
        search = pickle.loads(pickle.dumps(search))
        search.tell(rows, ~POOL.y[rows])
        search = pickle.loads(pickle.dumps(search))
    assert search.threshold is not None
    assert search.cuts() == label(start(scope=scope), ~POOL.y, 10).cuts()


@both_scopes
def test_an_ask_is_filled_from_later_cuts(scope):
    search = finish_pilot(start(scope=scope), ~POOL.y)
    assert len(search.ask(150)) == 150


def test_a_budget_for_the_whole_pool_finds_the_last_cut_before_a_miss():
    search = label(start(np.arange(30.0), scope="pool", budget=30), np.arange(30) < 10, 30)
    assert 7.999 < search.threshold < 8  # 2 errors in 22 rows; the next row makes it 3 in 23.


def test_search_stops_when_no_cut_can_pass_and_still_takes_pending_labels():
    search = finish_pilot(start(budget=300), np.ones(2000, dtype=bool))
    rows = search.ask(25)
    search.tell(rows[:20], np.ones(20))
    assert search.finished
    assert not len(search.ask(5))
    search.tell(rows[20:], np.zeros(5))
    assert (search.errors[rows[20:]] == 0).all()
    assert search.threshold is None


@pytest.mark.parametrize(
    ("scope", "scores", "needed"),
    [("future", POOL.scores, 22), ("pool", POOL.scores, 7), ("pool", np.ones(2000), 22)],
)
def test_the_smallest_budget_certifies_and_one_less_is_refused(scope, scores, needed):
    with pytest.raises(ValueError, match=f"at least {needed},"):
        start(scores, scope=scope, budget=needed - 1)
    search = label(start(scores, scope=scope, budget=needed), np.zeros(2000, dtype=bool), 10)
    assert search.threshold is not None


def test_a_small_pure_block_is_tested_before_the_errors_that_tie_below_it():
    y = np.arange(5000) < 45
    searches = [label(start(y * 1.0, seed, budget=300), ~y, 10) for seed in range(30)]
    assert all(each.threshold is not None and each.threshold > 0 for each in searches)
