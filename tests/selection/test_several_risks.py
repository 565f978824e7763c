"""IICOSSelector with a list of risks, and selecting from no rows."""

import pickle

import numpy as np
import pandas as pd
import pytest

from ltt_sklearn import Certificate, IICOSSelector
from ltt_sklearn.exceptions import SelectionStallWarning
from ltt_sklearn.model_selection import cross_validate_risk, make_scorers
from ltt_sklearn.risks import FalseDiscoveryRate, Recall, SelectionCost
from ltt_sklearn.selection import ConformalSelector, Similarity
from tests.selection.helpers import TrustTheModel

RISKS = [FalseDiscoveryRate(0.1), SelectionCost(6, false_cost="amount", true_cost=1)]


def table(n_rows, seed):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"score": rng.beta(0.4, 0.4, n_rows), "amount": rng.exponential(80, n_rows)})
    return X.assign(age=rng.normal(size=n_rows)), rng.random(n_rows) < X["score"]


def selector(risks=RISKS, **settings):
    shared = {"score_column": "score", "lfdr": TrustTheModel(), "random_state": 0}
    return IICOSSelector("precomputed", risks, **shared | settings)


def brute_force(X, order, max_similarity=None):
    lfdr, age = 1 - X["score"].to_numpy(), X["age"].to_numpy()
    cost = lfdr * X["amount"].to_numpy() + (1 - lfdr)
    chosen = []
    for row in order:
        trial = [*chosen, row]
        if max_similarity and (np.exp(-((age[chosen] - age[row]) ** 2)) > max_similarity).any():
            continue
        if lfdr[row] <= 0.5 and lfdr[trial].mean() <= 0.1 and cost[trial].mean() <= 6:
            chosen = trial
    return np.isin(np.arange(len(X)), chosen)


@pytest.mark.parametrize("risks", [RISKS, RISKS[::-1]])
def test_streams_and_batches_equal_brute_force(risks):
    fitted, (X, _) = selector(risks).fit(*table(500, 0)), table(1500, 1)
    expected = brute_force(X, range(1500))
    np.testing.assert_array_equal(fitted.select(X), expected)
    stream, parts = fitted.start_stream(), []
    for rows in np.split(np.arange(1500), [1, 40, 700]):
        stream = pickle.loads(pickle.dumps(stream))
        parts.append(stream.update(X.iloc[rows]))
    np.testing.assert_array_equal(np.concatenate(parts), expected)
    by_score = np.argsort(-X["score"].to_numpy())
    np.testing.assert_array_equal(fitted.select_batch(X), brute_force(X, by_score))
    for alone in risks:  # Both limits bind.
        assert (selector(alone, max_lfdr=0.5).fit(*table(500, 0)).select(X) != expected).any()


def test_a_list_under_a_similarity_equals_brute_force():
    (X, y), (new, _) = table(500, 0), table(300, 1)
    X["age"] = (X["age"] - X["age"].mean()) / X["age"].std(ddof=0)
    similarity = Similarity(at_most=0.999, features=["age"], gamma=1, aggregate="max")
    selected = selector(similarity=similarity, n_select=30).fit(X, y).select(new)
    expected = brute_force(new, range(300), 0.999)
    np.testing.assert_array_equal(np.flatnonzero(selected), np.flatnonzero(expected)[:30])


def test_each_limit_is_claimed_measured_and_kept():
    fitted, (X, y) = selector(lfdr=None).fit(*table(5000, 0)), table(20_000, 1)
    certificate = Certificate.from_json(fitted.certificate_.to_json())
    assert [claim.target for claim in certificate.claims] == [0.1, 6]
    assert "at most 0.1" in certificate.summary() and "at most 6" in certificate.summary()
    report = fitted.evaluate(X, y)
    cost = np.where(y, 1, X["amount"])[report.selected].mean()
    assert report.realized_cost[-1] == pytest.approx(cost) and cost < 6.6
    assert report.false_selection_proportion[-1] < 0.11
    assert make_scorers(fitted)["neg_cost"](fitted, X, y) == pytest.approx(-cost)
    results = cross_validate_risk(selector(), X[:4000], y[:4000], cv=3, random_state=0).results
    assert results["selection_cost_estimate"].mean() == pytest.approx(6, abs=1.5)
    assert results["false_discovery_rate_estimate"].mean() < 0.12


def test_what_a_list_cannot_do_is_refused():
    X, y = table(500, 0)
    with pytest.raises(ValueError, match="certifies one risk"):
        selector(delta=0.1).fit(X, y)
    with pytest.raises(ValueError, match="only risk"):
        selector().fit(X, y).start_stream(max_excess=5)
    with pytest.raises(ValueError, match="Recall"):
        selector([*RISKS, Recall(0.5)]).fit(X, y)
    with pytest.warns(SelectionStallWarning, match="every risk's alpha"):
        selector([RISKS[0], SelectionCost(0.001, "amount", "amount")]).fit(X, y)
    ranks = SelectionCost(0.5, lambda X: X["age"].rank(pct=True))
    with pytest.raises(ValueError, match="costs"):
        selector([SelectionCost(1e8, 1e9), ranks]).fit(X, y)


def test_no_rows_give_no_selections():
    X, y = table(500, 0)
    fitted = selector().fit(X, y)
    conformal = ConformalSelector("precomputed", score_column="score").fit(X, y)
    for select in (
        fitted.select,
        fitted.select_batch,
        fitted.start_stream().update,
        conformal.select,
    ):
        for empty in (X[:0], [], iter([])):
            found = select(empty)
            assert found.shape == (0,) and found.dtype == bool


def test_the_summary_of_a_list_does_not_advise_delta():
    X, y = table(2000, 0)
    assert "set delta" in selector(RISKS[0]).fit(X, y).summary()
    summary = selector().fit(X, y).summary()
    assert "use LTTCalibrator" in summary and "set delta" not in summary
