import re

import numpy as np
import pytest
from scipy.stats import binom
from sklearn.neighbors import KNeighborsClassifier

from ltt_sklearn import IICOSSelector, iicos_select
from ltt_sklearn._utils._random import make_seed
from ltt_sklearn.exceptions import NotCertifiedError, NotCertifiedWarning
from ltt_sklearn.p_values import Betting, Binomial, CentralLimit, HoeffdingBentkus, PValue
from ltt_sklearn.procedures import FixedSequence, Holm, ParetoTesting, UniformBand
from ltt_sklearn.risks import FalseDiscoveryRate, SelectionCost
from ltt_sklearn.selection import LocalFDR, Similarity
from ltt_sklearn.selection._certified._probes import run_probes
from ltt_sklearn.selection._certified._trial import split_rows
from ltt_sklearn.selection._kernels import rbf
from ltt_sklearn.selection._rule import Arrivals, Rule
from tests.selection.helpers import FirstColumn

quiet = pytest.mark.filterwarnings("ignore::ltt_sklearn.exceptions.NotCertifiedWarning")


def draw(n_rows, seed=0, chance=lambda score: score):
    """Return a score and two features, and labels that follow the score."""
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.beta(0.3, 0.3, n_rows), rng.normal(size=(n_rows, 2))])
    return X, (rng.random(n_rows) < chance(X[:, 0])).astype(int)


def make(alpha=0.2, diverse=False, **options):
    similarity = Similarity(fraction=0.8, features=[1, 2]) if diverse else None
    options = {"risk": FalseDiscoveryRate(alpha), "n_select": 8, "delta": 0.1, **options}
    return IICOSSelector(FirstColumn(), **{"similarity": similarity, **options})


class TrustTheModel(LocalFDR):
    def tabulate(self, scores, is_target):
        return [0, 1], [1, 0]


class NoTest(PValue):
    def compute(self, summary, alpha, delta):
        return np.where(summary.mean <= alpha, 0.0, 1.0)


(X, Y), UNLABELED, NEW = draw(1000), draw(3000, seed=1)[0], draw(500, seed=2)[0]
GRID = {"level": [0.05, 0.1, 0.3], "max_lfdr": [0.3, 1.0]}


def rows_tested(y):
    return split_rows(len(y), make_seed(0, y))[1]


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
    return Arrivals.build(1 - rows[:, 0], 1, 0, rows[:, 1:])


def test_probes_use_rows_once_and_have_the_streams_mean():
    rule = Rule(level=0.3, max_lfdr=1.0, max_similarity=0.1, kernel=rbf(1.0))
    labelled, places = arrivals(30_000, 0), np.arange(3000) % 4 + 1
    picks = run_probes(rule, places, labelled, arrivals(10_000, 1), 1000)
    assert (np.diff(picks) > 0).all()
    streams = [arrivals(60, seed) for seed in range(2, 800)]
    options = {"alpha": 0.3, "max_similarity": 0.1, "n_select": 4}
    costs = [s.lfdr[iicos_select(s.lfdr, s.features, **options)][:4] for s in streams]
    by_place = np.mean([each for each in costs if len(each) == 4], axis=0)
    assert np.ptp(by_place) > 0.1
    assert labelled.lfdr[picks].reshape(-1, 4).mean(axis=0) == pytest.approx(by_place, abs=0.04)


def test_a_probe_that_stalls_spares_the_rows_of_the_others():
    rule = Rule(level=0.3, max_lfdr=1.0, max_similarity=0.1, kernel=rbf(1.0))
    same = Arrivals.build(np.zeros(12), 1, 0, np.zeros((12, 1)))
    picks = run_probes(rule, np.array([1, 2, 1, 2, 1]), same, same[:0], 5)
    assert picks.tolist() == [0, -1, 6, -1, -1]


@quiet
@pytest.mark.usefixtures("seed_ignores_labels")
def test_probes_that_run_out_of_rows_count_as_the_worst_and_stay_last():
    class Spy(PValue):
        def compute(self, summary, alpha, delta):
            Spy.losses = summary.losses(0)
            return Binomial().compute(summary, alpha, delta)

    rows, y, tested = X.copy(), np.ones_like(Y), rows_tested(Y)
    y[np.setdiff1d(np.arange(len(y)), tested)[9]] = 0  # An untested row names the other class.
    rows[tested[100:], 0] = 0
    options = {"lambda_grid": {"max_lfdr": [0.3]}, "lfdr": TrustTheModel(), "p_value": Spy()}
    selector = make(diverse=True, **options).fit(rows, y, UNLABELED)
    (n_unfinished,) = selector.results_["n_unfinished"]
    assert not selector.certified_
    assert n_unfinished > 20
    assert Spy.losses.tolist() == [0] * (len(Spy.losses) - n_unfinished) + [1] * n_unfinished


@quiet
@pytest.mark.parametrize(("diverse", "n_runs"), [(False, 200), (True, 70)])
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


def rows_advised(summary, kind):
    found = re.search(rf"{kind} rows fall short: about ([\d,]+)", summary)
    return found and int(found[1].replace(",", ""))


@quiet
@pytest.mark.parametrize(
    ("diverse", "n_labelled", "short"),
    [(False, 60, "Labelled"), (True, 80, "Labelled"), (True, 1500, "Unlabeled")],
)
def test_following_the_advice_on_rows_certifies(diverse, n_labelled, short):
    n_unlabeled = 4000 if short == "Labelled" else 100
    options = {"lambda_grid": {"level": [0.1], "max_lfdr": [0.2]}} if diverse else {}
    selector = make(0.15, diverse, n_select=20, **options)
    summary = selector.fit(*draw(n_labelled), draw(n_unlabeled, 1)[0]).summary()
    assert rows_advised(summary, short)
    assert short == "Labelled" or not rows_advised(summary, "Labelled")
    n_labelled = rows_advised(summary, "Labelled") or n_labelled
    n_unlabeled = rows_advised(summary, "Unlabeled") or n_unlabeled
    fits = (selector.fit(*draw(n_labelled, s), draw(n_unlabeled, s + 50)[0]) for s in range(2, 10))
    assert sum(fit.certified_ for fit in fits) >= 6


@pytest.mark.parametrize("diverse", [False, True])
def test_a_weak_model_is_blamed_and_nothing_is_selected(diverse):
    rows, y = draw(1500, chance=lambda score: 0.3 + 0.3 * score)
    with pytest.warns(NotCertifiedWarning, match="The model falls short"):
        selector = make(diverse=diverse).fit(rows, y, UNLABELED)
    assert (selector.certified_, selector.best_lambda_) == (False, None)
    with pytest.warns(NotCertifiedWarning):
        assert not selector.select(np.tile(NEW, (3, 1))).any()
    with pytest.raises(NotCertifiedError, match="The model falls short"):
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
    assert "falls short" in selector.fit(X[:n_rows], Y[:n_rows]).summary().replace(
        "fall ", "falls "
    )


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
    assert isinstance(selector.p_value_, Betting) == callable(risk.false_cost)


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
        ({"lambda_grid": {"level": [0.1]}}, "max_lfdr alone"),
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


@quiet
def test_following_the_advice_on_costs_certifies():
    def price(rows):
        return np.where(rows[:, 1] > 0, 10.0, 0.0)

    selector = make(risk=SelectionCost(4, 10, price, max_loss=10)).fit(X, Y)
    assert "Similarity(at_most=1)" in selector.summary()
    assert selector.set_params(similarity=Similarity(at_most=1)).fit(X, Y, UNLABELED).certified_


@quiet
def test_a_rule_that_cannot_start_blames_no_setting_that_the_user_did_not_choose():
    rows, y = draw(300, chance=lambda score: 0.1 * score)
    summary = make(similarity=Similarity(0.5)).fit(rows, y).summary()
    assert "above 0.2" in summary
    assert "max_lfdr" not in summary
    assert "Labelled rows may be the cause" in summary
