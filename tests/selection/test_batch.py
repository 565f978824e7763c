"""Whole batches: Benjamini-Hochberg, and II-COS on a pool."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ltt_sklearn import IICOSSelector
from ltt_sklearn.exceptions import SelectionStallWarning
from ltt_sklearn.risks import FalseDiscoveryRate
from ltt_sklearn.selection import ConformalSelector, Interval, Similarity
from tests.selection.helpers import FirstColumn, by_the_paper, draw, gaussian

(X, Y), POOL = draw(1000), draw(300, seed=1)[0]
quiet = pytest.mark.filterwarnings("ignore::ltt_sklearn.exceptions.WorseThanChanceWarning")


@quiet
@settings(max_examples=40)
@given(seed=st.integers(0, 10**6), n=st.integers(9, 60), n_values=st.sampled_from([3, 10**6]))
def test_bh_equals_its_definition_in_exact_arithmetic(seed, n, n_values):
    rng, y = np.random.default_rng(seed), np.arange(n) % 3 > 0
    known, new = (
        rng.integers(n_values, size=n) + y * n_values // 2,
        rng.integers(2 * n_values, size=12),
    )
    p = [Fraction(1 + int(np.sum(~y & (known >= score))), n + 1) for score in new]
    k = max(k for k in range(13) if sum(each <= Fraction(k, 120) for each in p) >= k)
    selector = ConformalSelector("precomputed", "bh", alpha=0.1).fit(known, y)
    assert selector.p_values(new) == pytest.approx(np.array(p, float))
    assert selector.select(new).tolist() == [each <= Fraction(k, 120) for each in p]


@quiet
@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("n_labels", [50, 2000])
def test_bh_holds_the_rate_which_its_p_values_alone_do_not(n_labels, tied):
    """Wanted rows outscore all others, which takes the rate closest to α. The rows are sorted."""
    rng, shares = np.random.default_rng(0), []

    def sample(n_rows):
        y = np.sort(rng.random(n_rows) < 0.3)
        return 20 * y + (rng.integers(20, size=n_rows) if tied else 20 * rng.random(n_rows)), y

    for _ in range(100):
        selector = ConformalSelector("precomputed", "bh", alpha=0.2).fit(*sample(n_labels))
        scores, y = sample(200)
        masks = selector.select(scores), selector.p_values(scores) <= 0.2
        shares.append([np.sum(mask & ~y) / max(mask.sum(), 1) for mask in masks])
    (rate, uncorrected), error = np.mean(shares, axis=0), np.std(shares, axis=0)[0] / 10
    assert 0.1 < rate <= 0.2 + 2.5 * error < uncorrected


def test_bh_states_its_promise():
    wage = 10 * X[:, 0] + X[:, 1]
    selector = ConformalSelector("precomputed", "bh", target=Interval(high=3)).fit(
        10 * X[:, 0], wage
    )
    assert selector.select([0.1, 9.0]).tolist() == [True, False]
    assert selector.certificate_.guarantee == "in expectation"
    assert "selections is at most 0.1" in selector.certificate_.summary()


def test_the_default_is_bh():
    selector = ConformalSelector(FirstColumn()).fit(X, Y)
    assert selector.certificate_.rule == "Benjamini-Hochberg"
    assert selector.select(POOL).any()


def test_bh_has_no_stream_and_refuses_a_quota():
    selector = ConformalSelector(FirstColumn(), "bh").fit(X, Y)
    assert not hasattr(selector, "start_stream")
    selector.set_params(n_select=5)
    for call in (lambda: selector.select(POOL), lambda: selector.fit(X, Y)):
        with pytest.raises(ValueError, match="covers all of its picks together"):
            call()


def test_bh_says_when_it_can_never_select():
    with pytest.warns(SelectionStallWarning, match="at least 99 calibration rows"):
        selector = ConformalSelector(FirstColumn(), "bh", alpha=0.01).fit(X[:98], Y[:98])
    assert not selector.select(POOL).any()


@pytest.mark.parametrize("n_select", [None, 15])
def test_a_pool_is_read_surest_first_in_any_order(n_select):
    similarity = Similarity(0.1, features=[1, 2], standardize=False)
    selector = IICOSSelector(FirstColumn(), similarity=similarity, n_select=n_select).fit(X, Y)
    selected, lfdr = selector.select_batch(POOL), 1 - selector.score_samples(POOL)
    order = np.lexsort([-POOL[:, 0], lfdr.round(14)])
    reasons = by_the_paper(lfdr[order], POOL[order, 1:], 0.1, 0.1, n_select=n_select)
    assert np.array_equal(selected[order], reasons == "selected")
    assert "similarity" in reasons
    shuffle = np.random.default_rng(0).permutation(len(POOL))
    assert np.array_equal(selector.select_batch(POOL[shuffle]), selected[shuffle])


def test_with_delta_a_pool_is_refused_unless_order_plays_no_part():
    selector = IICOSSelector(FirstColumn(), FalseDiscoveryRate(0.2), delta=0.1).fit(X, Y)
    assert selector.select(POOL).any()
    assert np.array_equal(selector.select_batch(POOL), selector.select(POOL))
    with pytest.raises(ValueError, match="natural order"):
        selector.set_params(n_select=5).fit(X, Y).select_batch(POOL)


def cosine(a, b):
    return a @ b / np.linalg.norm(a) / np.linalg.norm(b)


@pytest.mark.filterwarnings("ignore::ltt_sklearn.exceptions.SelectionStallWarning")
@pytest.mark.parametrize(("kernel", "g"), [("rbf", gaussian), ("cosine", cosine)])
@pytest.mark.parametrize("bound", [0.05, 0.8])
def test_no_two_picks_exceed_a_bound_on_every_pair(kernel, g, bound):
    options = {"aggregate": "max", "kernel": kernel, "features": [1, 2], "standardize": False}
    selector = IICOSSelector(FirstColumn(), similarity=Similarity(bound, **options), n_select=15)
    lfdr, expected = 1 - selector.fit(X[:200], Y[:200]).score_samples(POOL), []
    for t, row in enumerate(POOL[:, 1:]):
        is_apart = all(g(row, POOL[i, 1:]) <= bound for i in expected)
        if is_apart and len(expected) < 15 and lfdr[[*expected, t]].mean() <= 0.1:
            expected.append(t)
    stream = selector.start_stream()
    for part in np.split(POOL, [1, 7, 100]):
        stream.update(part)
    assert stream.selected_indices.tolist() == expected
    for mask in (selector.select_batch(POOL), selector.select(POOL)):
        picks = POOL[mask, 1:]
        largest = max(g(a, b) for i, a in enumerate(picks) for b in picks[:i])
        assert largest <= bound
    assert stream.estimated_similarity == pytest.approx(largest)
    assert selector.evaluate(POOL, Y[:300]).similarity[-1] == pytest.approx(largest)
