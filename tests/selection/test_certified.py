import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import pdist
from scipy.stats import binom
from sklearn.neighbors import KNeighborsClassifier

from ltt_sklearn import IICOSSelector, iicos_select
from ltt_sklearn._core._losses import TableLosses
from ltt_sklearn._utils._random import evenly_spaced, make_seed
from ltt_sklearn.exceptions import NotCertifiedError, NotCertifiedWarning
from ltt_sklearn.p_values import (
    BestBet,
    Betting,
    Binomial,
    CentralLimit,
    HoeffdingBentkus,
    LossSummary,
    PValue,
)
from ltt_sklearn.procedures import FixedSequence, Holm, ParetoTesting, UniformBand
from ltt_sklearn.risks import FalseDiscoveryRate, SelectionCost
from ltt_sklearn.selection import Similarity
from ltt_sklearn.selection._calibration import (
    GAVE_UP,
    OUT_OF_ROWS,
    ParallelStreams,
    run_test_streams,
    split_rows,
)
from ltt_sklearn.selection._rule import Candidates, Rule, advance, new_state
from ltt_sklearn.selection._similarity import rbf
from tests.selection.helpers import FirstColumn, TrustTheModel, draw

quiet = pytest.mark.filterwarnings("ignore::ltt_sklearn.exceptions.NotCertifiedWarning")


def make(alpha=0.2, diverse=False, **options):
    similarity = Similarity(fraction=0.8, features=[1, 2]) if diverse else None
    options = {
        "risk": FalseDiscoveryRate(alpha),
        "n_select": 8,
        "delta": 0.1,
        "random_state": 0,
        **options,
    }
    return IICOSSelector(FirstColumn(), **{"similarity": similarity, **options})


class NoTest(PValue):
    def compute(self, summary, alpha, delta):
        return np.where(summary.mean <= alpha, 0.0, 1.0)


(X, Y), UNLABELED, NEW = draw(1000), draw(3000, seed=1)[0], draw(500, seed=2)[0]
GRID = {"level": [0.05, 0.1, 0.3], "max_lfdr": [0.3, 1.0]}


def rows_tested(y, scores=X[:, 0]):
    seed = make_seed(0, y).with_scores(scores[evenly_spaced(len(y))])
    return split_rows(len(y), seed)[1]


def test_with_no_similarity_it_tests_and_deploys_the_cap_alone():
    selector = make(n_select=None).fit(X, Y)
    tested, results = rows_tested(Y), selector.results_
    lfdr, caps = 1 - selector.score_samples(X[tested]), results["param_max_lfdr"]
    chosen = lfdr[:, None] <= caps + 1e-15
    expected = binom.cdf((1 - Y[tested]) @ chosen, chosen.sum(axis=0), 0.2)
    assert results["p_value"] == pytest.approx(expected)
    assert np.array_equal(results["certified"], np.logical_and.accumulate(expected <= 0.1))
    cap = caps[results["certified"]].max()
    assert selector.best_lambda_ == {"max_lfdr": cap}
    assert np.array_equal(selector.select(NEW), 1 - selector.score_samples(NEW) <= cap)
    assert "at every fixed time" in selector.summary()


def test_with_a_similarity_it_deploys_the_quickest_certified_setting():
    selector = make(diverse=True, max_lfdr=0.6)
    selector.set_params(similarity__standardize=False).fit(X, Y, UNLABELED)
    best, results = selector.best_lambda_, selector.results_
    assert best in selector.certified_lambdas_
    assert selector.expected_stopping_time_ == -results["objective"][results["certified"]].max()
    assert results["param_max_lfdr"].max() <= 0.6
    assert results["param_max_similarity"].max() <= selector.max_similarity_
    expected = iicos_select(
        1 - selector.score_samples(NEW),
        NEW[:, 1:],
        alpha=best["level"],
        max_similarity=best["max_similarity"],
        max_lfdr=best["max_lfdr"],
        n_select=8,
    )
    assert np.array_equal(selector.select(NEW), expected)
    assert re.search("finite-sample.*at selection 8.*Asymptotic only", selector.summary(), re.S)


@quiet
@pytest.mark.parametrize("diverse", [False, True])
@pytest.mark.usefixtures("seed_ignores_labels")
@pytest.mark.filterwarnings("ignore::ltt_sklearn.exceptions.WorseThanChanceWarning")
def test_tested_rows_shape_nothing(diverse):
    tested = rows_tested(Y)
    rows, y = X.copy(), Y.copy()
    rows[tested], y[tested] = draw(len(tested), seed=9, chance=lambda score: 1 - score)
    rows[tested, 1:] *= 3
    one, other = (make(diverse=diverse).fit(*each, UNLABELED) for each in ((X, Y), (rows, y)))
    assert (one.certified_, other.certified_) == (True, False)
    assert np.array_equal(one.score_samples(NEW), other.score_samples(NEW))
    assert one.max_similarity_ == other.max_similarity_
    fixed = ["objective", "param_max_lfdr"] + [
        "param_level",
        "false_discovery_rate_count",
    ] * diverse
    for name in fixed:
        assert np.array_equal(one.results_[name], other.results_[name])


def arrivals(n_rows, seed):
    rows = draw(n_rows, seed)[0]
    return Candidates.build(1 - rows[:, 0], 1, 0, rows[:, 1:])


def test_probes_use_rows_once_and_have_the_streams_mean():
    rule = Rule(level=0.3, max_lfdr=1.0, max_similarity=0.1, kernel=rbf(1.0))
    labelled, places = arrivals(30_000, 0), np.arange(3000) % 4 + 1
    probes = ParallelStreams(rule, labelled + arrivals(10_000, 1), len(places), 4)
    picks = run_test_streams(probes, places, len(labelled), 3, 1000)
    assert 0 <= picks.min() <= picks.max() < len(labelled)
    assert np.bincount(probes.chosen[np.arange(4) < places[:, None]]).max() == 1
    streams = [arrivals(60, seed) for seed in range(2, 800)]
    options = {"alpha": 0.3, "max_similarity": 0.1, "n_select": 4}
    costs = [s.lfdr[iicos_select(s.lfdr, s.features, **options)][:4] for s in streams]
    by_place = np.mean([each for each in costs if len(each) == 4], axis=0)
    assert np.ptp(by_place) > 0.1
    assert labelled.lfdr[picks].reshape(-1, 4).mean(axis=0) == pytest.approx(by_place, abs=0.04)


@settings(max_examples=25)
@given(
    seed=st.integers(0, 10**6),
    metric=st.sampled_from(["rbf", "rbf", "laplacian"]),
    aggregate=st.sampled_from(["mean", "max"]),
    bound=st.floats(0.05, 0.6),
    size=st.integers(1, 40),
)
def test_streams_that_run_together_decide_as_each_would_alone(seed, metric, aggregate, bound, size):
    kernel = rbf(1.0) | {"metric": metric}
    rule = Rule(level=0.2, max_lfdr=0.7, max_similarity=bound, kernel=kernel, aggregate=aggregate)
    rows, own = arrivals(240, seed), np.arange(240).reshape(3, 80)
    streams, n_read = ParallelStreams(rule, rows, 3, 6), np.zeros(3, int)
    while len(active := np.flatnonzero((streams.count < 6) & (n_read < 80))):
        dealt = own[active[:, None], (n_read[active, None] + np.arange(size)) % 80]
        n_read[active] += streams.select_one(active, dealt, (80 - n_read[active]).clip(max=size))
    for each, chosen, count in zip(own, streams.chosen, streams.count, strict=True):
        assert np.array_equal(chosen[:count], each[advance(rule, new_state(), rows[each], 6)])


@pytest.mark.parametrize("wait", [1, 7, 5000])
def test_rows_that_a_probe_does_not_read_go_back_in_order(wait):
    rule = Rule(level=0.2, max_lfdr=0.7, max_similarity=0.12, kernel=rbf(1.0))
    rows = arrivals(1000, 3)
    probe = ParallelStreams(rule, rows, 1, 15)
    run_test_streams(probe, np.array([15]), len(rows), wait, len(rows))
    assert probe.chosen[0].tolist() == advance(rule, new_state(), rows, 15)


@pytest.mark.parametrize(("n_rows", "last"), [(13, 12), (12, OUT_OF_ROWS)])
def test_a_probe_that_stalls_spares_the_rows_of_the_others(n_rows, last):
    rule = Rule(level=0.3, max_lfdr=1.0, max_similarity=0.1, kernel=rbf(1.0))
    same = Candidates.build(np.zeros(n_rows), 1, 0, np.zeros((n_rows, 1)))
    picks = run_test_streams(
        ParallelStreams(rule, same, 5, 2), np.array([1, 2, 1, 2, 1]), n_rows, 1, 5
    )
    assert picks.tolist() == [2, GAVE_UP, 4, GAVE_UP, last]


class OwnMonotone(BestBet):
    """A user's p-value that declares monotone=True."""


@quiet
@pytest.mark.usefixtures("seed_ignores_labels")
@pytest.mark.parametrize("p_value", [Binomial(), BestBet(), OwnMonotone(), Betting()])
def test_probes_that_run_out_of_rows_count_as_the_worst(p_value):
    rows, y, tested = X.copy(), np.ones_like(Y), rows_tested(Y)
    y[np.setdiff1d(np.arange(len(y)), tested)[9]] = 0  # An untested row names the other class.
    rows[tested[100:], 0] = 0
    options = {"lambda_grid": {"max_lfdr": [0.3]}, "lfdr": TrustTheModel(), "p_value": p_value}
    selector = make(0.95, diverse=True, **options).fit(rows, y, UNLABELED)
    results = selector.results_
    assert results["n_unfinished"] > 20
    share = results["n_unfinished"] / results["false_discovery_rate_count"]
    assert results["false_discovery_rate_estimate"] == pytest.approx(share)
    # A higher loss can lower the p-value of Betting, so there the whole setting is given up.
    assert selector.certified_ == (share < 1) == (not isinstance(p_value, Betting))


@given(seed=st.integers(0, 10**6), alpha=st.floats(0.05, 0.9), n_rows=st.integers(1, 60))
def test_raising_a_loss_never_lowers_the_default_p_value_for_costs(seed, alpha, n_rows):
    rng = np.random.default_rng(seed)
    losses = rng.random(n_rows) * min(1, 1.5 * alpha)
    table = np.column_stack([losses, np.where(rng.random(n_rows) < 0.1, 1, losses)])
    summary = LossSummary(TableLosses(table, np.ones(table.shape, bool)))
    before, after = BestBet().compute(summary, alpha, 0.1)
    assert after >= before * (1 - 1e-8)


@quiet
@pytest.mark.parametrize(("diverse", "n_runs"), [(False, 200), (True, 70)])
@pytest.mark.slow
def test_false_certificates_stay_within_delta_and_do_not_without_the_test(diverse, n_runs):
    """The model is confident and useless, and every setting misses α by a hair."""
    options = {"lfdr": TrustTheModel(), "n_select": 2}
    if diverse:
        options["lambda_grid"] = {"level": [0.2]}

    def share_certified(p_value, n_runs):
        selector = make(0.3, diverse, p_value=p_value, **options)
        rows = (draw(300, seed, lambda score: 0.699) for seed in range(n_runs))
        return np.mean([selector.fit(*each).certified_ for each in rows])

    limit = binom.ppf(0.99, n_runs, 0.1) / n_runs
    assert share_certified(None, n_runs) <= limit < share_certified(NoTest(), 25)


@quiet
@pytest.mark.parametrize(
    ("diverse", "n_labelled", "n_unlabeled", "advice", "factors"),
    [
        (False, 60, 4000, "Label more rows", (15, 1)),
        (True, 160, 4000, "Label more rows", (8, 1)),
        (True, 1500, 100, "pass more as X_unlabeled", (1, 60)),
    ],
)
def test_following_the_advice_on_rows_certifies(diverse, n_labelled, n_unlabeled, advice, factors):
    options = {"lambda_grid": {"level": [0.1], "max_lfdr": [0.2]}} if diverse else {}
    selector = make(0.15, diverse, n_select=20, **options)
    summary = selector.fit(*draw(n_labelled), draw(n_unlabeled, 1)[0]).summary()
    assert re.search(f"closest setting.*too few.*{advice}.*required_sample_size", summary, re.S)
    n_labelled *= factors[0]
    n_unlabeled *= factors[1]
    fits = (selector.fit(*draw(n_labelled, s), draw(n_unlabeled, s + 50)[0]) for s in range(2, 10))
    assert sum(fit.certified_ for fit in fits) >= 6


@pytest.mark.parametrize("direction", [1, -1])
def test_a_certified_quota_refuses_rows_sorted_by_score(direction):
    rows = NEW[np.argsort(direction * NEW[:, 0])]
    selector = make().fit(X, Y)
    stream = selector.start_stream()
    for call in (selector.select, stream.update):
        with pytest.raises(ValueError, match="sorted by score"):
            call(rows)
    assert stream.n_seen == 0
    assert selector.select(rows[:: len(rows) // 10]).any()  # Ten rows may be sorted by chance.
    assert selector.select(np.repeat([[0.01, 0, 0], [0.99, 0, 0]], [200, 1], axis=0)).sum() == 1
    assert make(n_select=None).fit(X, Y).select(rows).any()


def test_too_few_rows_for_the_rule_to_start_are_named():
    selector = make(0.15, diverse=True, lambda_grid={"level": [0.1]})
    with pytest.warns(NotCertifiedWarning, match="(?s)label more rows.*on 24 labelled rows"):
        selector.fit(*draw(80), UNLABELED)


@pytest.mark.parametrize(
    ("diverse", "cause"),
    [(False, "The model falls short"), (True, r"cannot start.*above 0\.2.*improve the model")],
)
def test_a_weak_model_is_blamed_and_nothing_is_selected(diverse, cause):
    rows, y = draw(1500, chance=lambda score: 0.3 + 0.3 * score)
    with pytest.warns(NotCertifiedWarning, match=cause):
        selector = make(diverse=diverse).fit(rows, y, UNLABELED)
    assert (selector.certified_, selector.best_lambda_) == (False, None)
    with pytest.warns(NotCertifiedWarning):
        assert not selector.select(np.tile(NEW, (3, 1))).any()
    with pytest.raises(NotCertifiedError, match=cause):
        selector.set_params(on_failure="raise").fit(rows, y)


@quiet
def test_a_model_that_memorises_random_labels_is_not_certified():
    selector = IICOSSelector(KNeighborsClassifier(1), delta=0.1, cv=0.5)
    assert not selector.fit(X, np.random.default_rng(5).integers(2, size=len(X))).certified_


@quiet
@pytest.mark.parametrize("diverse", [False, True])
@pytest.mark.parametrize("n_rows", [1, 2, 5])
def test_a_handful_of_rows_certifies_nothing(n_rows, diverse):
    selector = make(similarity=Similarity(0.5) if diverse else None)
    assert not selector.fit(X[:n_rows], Y[:n_rows]).certified_
    assert "label more rows" in selector.summary().lower()


@pytest.mark.parametrize("grid", [[0.7], {"max_lfdr": [0.7]}, [{"max_lfdr": [0.7]}]])
def test_a_grid_may_set_max_lfdr_above_the_default(grid):
    assert make(0.4, lambda_grid=grid).fit(X, Y).best_lambda_ == {"max_lfdr": 0.7}
    assert make(0.4).fit(X, Y).best_lambda_ == {"max_lfdr": 0.5}


def test_the_order_of_a_grid_matters_only_to_a_procedure_that_takes_it():
    backwards = {name: values[::-1] + values for name, values in reversed(GRID.items())}
    fits = [make(diverse=True, lambda_grid=g).fit(X, Y, UNLABELED) for g in (GRID, backwards)]
    assert fits[0].best_lambda_ == fits[1].best_lambda_
    with pytest.warns(NotCertifiedWarning, match="did not reach"):
        make(lambda_grid=[1.0, 0.3], procedure=FixedSequence()).fit(X, Y)
    assert make(lambda_grid=[1.0, 0.3]).fit(X, Y).best_lambda_ == {"max_lfdr": 0.3}


@pytest.mark.parametrize("procedure", [Holm(), UniformBand(), ParetoTesting()])
def test_other_plug_ins_serve_the_cap(procedure):
    selector = make(procedure=procedure, p_value=HoeffdingBentkus()).fit(X, Y)
    assert selector.certified_
    assert type(procedure).__name__ in selector.summary()


def fee(rows):
    return 2 + np.tanh(rows[:, 1])


@pytest.mark.parametrize("diverse", [False, True])
@pytest.mark.parametrize("risk", [SelectionCost(0.7, fee, 0.1, 3), SelectionCost(-0.4, 2, -1)])
def test_a_bounded_cost_is_certified_and_holds(risk, diverse):
    selector = make(diverse=diverse, risk=risk).fit(X, Y, UNLABELED)
    costs = [selector.evaluate(*draw(200, seed)).realized_cost[-1] for seed in range(10, 110)]
    assert np.mean(costs) < risk.alpha
    assert isinstance(selector.p_value_, BestBet) == callable(risk.false_cost)


def test_an_unbounded_cost_gets_an_asymptotic_certificate_on_request():
    selector = make(risk=SelectionCost(0.5, fee), p_value=CentralLimit()).fit(X, Y)
    assert "Certified (asymptotic only)" in selector.summary()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"risk": SelectionCost(0.5, fee)}, "max_loss"),
        ({"diverse": True, "risk": SelectionCost(0.5, fee), "p_value": CentralLimit()}, "max_loss"),
        ({"diverse": True, "n_select": None}, "Give n_select"),
        ({"diverse": True, "lambda_grid": {"level": [0.1]}, "procedure": ParetoTesting()}, "share"),
        (
            {"diverse": True, "lambda_grid": {"level": [0.1]}, "procedure": UniformBand()},
            "covers only",
        ),
        ({"diverse": True, "lambda_grid": {"max_similarity": [0.9]}}, "only tighten"),
        ({"diverse": True, "lambda_grid": [0.1]}, "Pass a dict"),
        ({"diverse": True, "lambda_grid": dict.fromkeys(GRID, range(10**6))}, "the limit is"),
        ({"lambda_grid": [0.9], "max_lfdr": 0.5}, "only tighten"),
        ({"lambda_grid": {"level": [0.1]}}, "With no similarity, lambda_grid may set only"),
        ({"lambda_grid": {"max_lfdr": [0.1], "max_cost": [0.1]}}, "not both"),
        ({"lambda_grid": ["low"]}, "must be numbers"),
        ({"procedure": "holm"}, "FWERProcedure"),
    ],
)
def test_what_the_proof_does_not_cover_is_refused(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make(**options).fit(X, Y)


@pytest.mark.parametrize("diverse", [False, True])
def test_unlabeled_rows_that_include_the_labelled_ones_are_refused(diverse):
    with pytest.raises(ValueError, match="includes the calibration rows"):
        make(diverse=diverse).fit(X, Y, np.vstack([UNLABELED, X, NEW]))


def price(rows):
    return np.where(rows[:, 1] > 0, 10.0, 0.0)


@quiet
def test_following_the_advice_on_costs_certifies():
    selector = make(risk=SelectionCost(4, 10, price, max_loss=10), lambda_grid=[0.1, 0.5]).fit(X, Y)
    assert "lambda_grid=None" in selector.summary()
    assert selector.set_params(lambda_grid=None).fit(*draw(1000, 3)).certified_


@pytest.mark.parametrize("grid", [None, {"max_cost": [2, 5, np.inf]}])
def test_with_no_similarity_cheap_rows_are_tested_and_selected(grid):
    def expected_cost(rows):
        lfdr = 1 - rows[:, 0]
        return np.where(lfdr <= 0.3, 10 * lfdr + (1 - lfdr) * price(rows), np.nan)

    options = {"n_select": None, "max_lfdr": 0.3, "lfdr": TrustTheModel(), "lambda_grid": grid}
    selector = make(risk=SelectionCost(4, 10, price, max_loss=10), **options).fit(X, Y)
    tested, results = rows_tested(Y), selector.results_
    chosen = expected_cost(X[tested])[:, None] <= results["param_max_cost"]
    means = np.where(Y, price(X), 10)[tested] @ chosen / chosen.sum(axis=0)
    assert results["selection_cost_estimate"] == pytest.approx(means)
    selected = selector.select(NEW)
    assert np.array_equal(selected, expected_cost(NEW) <= selector.best_lambda_["max_cost"])
    assert selected.sum() > 50
    assert not price(NEW[selected]).any()


@quiet
def test_false_certificates_on_costs_stay_within_delta_and_do_not_without_the_test():
    """The costs vary by row, and every cap on them misses α by a hair."""

    def share_certified(p_value, n_runs):
        risk = SelectionCost(0.3, lambda rows: 1 - 1e-4 * (rows[:, 1] > 0), max_loss=1)
        selector = make(risk=risk, p_value=p_value, lfdr=TrustTheModel())
        rows = (draw(200, seed, lambda score: 0.699) for seed in range(n_runs))
        return np.mean([selector.fit(*each).certified_ for each in rows])

    assert (
        share_certified(None, 30) <= binom.ppf(0.99, 30, 0.1) / 30 < share_certified(NoTest(), 20)
    )


def test_a_bound_on_every_pair_is_probed_and_deployed():
    spread = Similarity(0.3, aggregate="max", features=[1, 2], standardize=False)
    selector = make(similarity=spread, n_select=5).fit(X, Y, UNLABELED)
    picks = NEW[selector.select(NEW), 1:]
    assert len(picks) == 5
    assert np.exp(-pdist(picks, "sqeuclidean")).max() <= 0.3
    assert "Always: no two selections" in selector.summary()


@quiet
def test_a_rule_that_cannot_start_blames_no_setting_that_the_user_did_not_choose():
    rows, y = draw(300, chance=lambda score: 0.1 * score)
    summary = make(similarity=Similarity(0.5)).fit(rows, y).summary()
    assert "above 0.2" in summary
    assert "max_lfdr" not in summary
    assert "label more rows" in summary
