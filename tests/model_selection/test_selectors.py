import numpy as np
import pytest
import sklearn
from scipy.spatial.distance import pdist
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold, cross_validate

from ltt_sklearn import IICOSSelector
from ltt_sklearn.model_selection import cross_validate_risk, make_scorers
from ltt_sklearn.risks import FalseDiscoveryRate, Precision, SelectionCost
from ltt_sklearn.selection import LocalFDR, Similarity

RNG = np.random.default_rng(0)
X = RNG.normal(size=(3000, 3))
Y = np.where(X[:, 0] + 0.5 * RNG.normal(size=3000) > 0.5, "yes", "no")
MODEL = LogisticRegression().fit(X[:500], Y[:500])
X, Y = X[500:], Y[500:]
SPLIT = [(np.arange(1250), np.arange(1250, 2500))]


def test_scorers_and_splits_agree_with_a_stream_measured_by_hand():
    similarity = Similarity(fraction=0.7, standardize=False)
    selector = IICOSSelector(MODEL, Precision(0.8), similarity=similarity, n_select=60)
    chosen = np.flatnonzero(sklearn.clone(selector).fit(X[:1250], Y[:1250]).select(X[1250:]))
    correct = chosen[Y[1250 + chosen] == "yes"]
    expected = {
        "false_selection_proportion": 1 - len(correct) / 60,
        "similarity": np.exp(-pdist(X[1250 + correct], "sqeuclidean")).mean(),
        "stopping_time": chosen[-1] + 1,
    }
    scores = cross_validate(selector, X, Y, cv=SPLIT, scoring=make_scorers(selector))
    results = cross_validate_risk(selector, X, Y, cv=SPLIT).results
    for name, value in expected.items():
        assert -scores[f"test_neg_{name}"] == pytest.approx([value]) == results[name]
    assert scores["test_n_selected"] == results["precision_count"] == 60
    assert results["precision_estimate"] == pytest.approx(len(correct) / 60)


@pytest.mark.parametrize("delta", [None, 0.1])
def test_costs_follow_their_rows(delta):
    fee = np.linspace(0, 4, 2500)[RNG.permutation(2500)]
    selector = IICOSSelector(
        MODEL, SelectionCost(0.5, false_cost="fee", max_loss=4), delta=delta, random_state=0
    )
    fitted = sklearn.clone(selector).fit(X[:1250], Y[:1250], fee=fee[:1250])
    expected = (fee * (Y == "no"))[1250:][fitted.select(X[1250:], fee=fee[1250:])].mean()
    report = cross_validate_risk(selector, X, Y, cv=SPLIT, params={"fee": fee}, random_state=0)
    assert report.results["selection_cost_estimate"] == pytest.approx([expected])
    assert report.share_certified == (delta is not None)
    with sklearn.config_context(enable_metadata_routing=True):
        scorers = make_scorers(selector)
        scores = cross_validate(selector, X, Y, cv=SPLIT, scoring=scorers, params={"fee": fee})
    assert scores["test_neg_cost"] == pytest.approx([-expected])
    assert ("certified" in scorers) == (delta is not None)


def test_a_grid_search_finds_that_a_looser_bound_stops_sooner():
    selector = IICOSSelector(MODEL, similarity=Similarity(fraction=0.5), n_select=30)
    grid, scorer = {"similarity__fraction": [0.5, 1.0]}, make_scorers(selector)["neg_stopping_time"]
    assert GridSearchCV(selector, grid, scoring=scorer, cv=KFold(2)).fit(X, Y).best_index_ == 1


def test_unlabeled_rows_are_passed_whole():
    unlabeled = RNG.normal(size=(4000, 3))
    selector = IICOSSelector(
        MODEL,
        FalseDiscoveryRate(0.3),
        similarity=Similarity(fraction=0.9),
        n_select=10,
        delta=0.1,
        random_state=0,
    )
    report = cross_validate_risk(
        selector, X, Y, cv=SPLIT, params={"X_unlabeled": unlabeled}, random_state=0
    )
    fitted = selector.fit(X[:1250], Y[:1250], X_unlabeled=unlabeled)
    assert {
        name: report.results[f"param_{name}"][0] for name in fitted.best_lambda_
    } == fitted.best_lambda_


def test_the_papers_rule_is_judged_on_its_mean():
    class Optimistic(LocalFDR):
        def tabulate(self, scores, is_target):
            return np.array([scores.min(), scores.max()]), np.zeros(2)

    honest = cross_validate_risk(IICOSSelector(MODEL, n_select=100), X, Y, cv=20)
    assert (honest.results["false_selection_proportion"] > 0.1).any()
    assert not honest.promise_broken and "about the mean" in honest.summary()
    assert cross_validate_risk(IICOSSelector(MODEL, lfdr=Optimistic()), X, Y, cv=3).promise_broken


def test_a_rule_that_never_starts_is_reported_without_a_warning():
    selector = IICOSSelector(MODEL, n_select=5, max_lfdr=0.01)
    results = cross_validate_risk(selector, X, RNG.permutation(Y), cv=2).results
    assert not results["n_selected"].any() and np.isnan(results["stopping_time"]).all()
