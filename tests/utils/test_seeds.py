"""An integer seed on sorted rows; benchmarks.validity runs the simulations at length."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.naive_bayes import GaussianNB

from ltt_sklearn import IICOSSelector, LTTCalibrator, exceptions
from ltt_sklearn.model_selection import LTTCalibratorCV, cross_validate_risk
from ltt_sklearn.p_values import Betting
from ltt_sklearn.procedures import ParetoTesting, SplitFixedSequence
from ltt_sklearn.risks import FalseDiscoveryRate, Recall
from ltt_sklearn.selection import ConformalSelector, Similarity
from tests.helpers import binary_table
from tests.validity.seeds import MOST_AT_ONE_SIZE, PROBLEMS
from tests.validity.simulation import allowance

X, Y = binary_table(900)
MODEL = GaussianNB().fit(*binary_table(300, seed=1))
ORDER = np.argsort(Y, kind="stable")
RECALL, FDR = Recall(0.7), FalseDiscoveryRate(0.4)
# Where a seed that ignores the labels does badly, as found by worst_shares with such a seed.
HARD_SIZES = {
    "cv=0.3, by label": 2022,
    "Betting, by label": 3135,
    "Betting, by y": 5982,
    "ParetoTesting, by y": 1469,
    "learn_then_test with Betting": 3135,
    "Certified selector, by label": 5521,
    "Certified selector, probes": 3053,
}


@pytest.mark.parametrize("name", PROBLEMS)
@pytest.mark.slow
def test_false_certificates_on_sorted_rows_stay_within_delta(name):
    problem = PROBLEMS[name]
    assert problem.mean_share(60) <= allowance(60)
    assert problem.share_at(HARD_SIZES[name], runs=20) <= MOST_AT_ONE_SIZE
    if "probes" not in name:  # Its fits are slow, and its sizes are left to the benchmark.
        some = problem._replace(sizes=problem.sizes[:: len(problem.sizes) // 30])
        assert max(some.worst_shares(1, runs=30)) <= MOST_AT_ONE_SIZE


@pytest.mark.usefixtures("seed_ignores_labels")
@pytest.mark.parametrize("name", PROBLEMS)
def test_a_seed_that_ignores_the_labels_fails_at_some_size(name):
    assert PROBLEMS[name].share_at(HARD_SIZES[name], runs=20) > MOST_AT_ONE_SIZE


# Each takes a model or "precomputed", and shuffles the rows.
SHUFFLERS = {
    "cv": lambda model, **seed: LTTCalibrator(GaussianNB(), RECALL, cv=0.3, **seed),
    "Betting": lambda model, **seed: LTTCalibrator(model, RECALL, p_value=Betting(), **seed),
    "Pareto": lambda model, **seed: LTTCalibrator(model, RECALL, procedure=ParetoTesting(), **seed),
    "split": lambda model, **seed: LTTCalibrator(
        model, RECALL, procedure=SplitFixedSequence(), **seed
    ),
    "search": lambda model, **seed: LTTCalibratorCV(
        LTTCalibrator(model, RECALL), {"procedure": [None]}, cv=2, **seed
    ),
    "selector": lambda model, **seed: IICOSSelector(model, FDR, delta=0.1, **seed),
    "selector cv": lambda model, **seed: IICOSSelector(GaussianNB(), FDR, cv=0.3, **seed),
    "conformal cv": lambda model, **seed: ConformalSelector(GaussianNB(), "lond", cv=0.3, **seed),
}
SPELLINGS = [
    Y.tolist(),
    Y.astype(np.uint8),
    Y.astype(np.float32),
    Y.astype(bool),
    Y.astype(object),
    2 * Y - 1,
    np.repeat(Y, 2)[::2],
    np.array(["no", "yes"])[Y],
    np.array(["ham", "spam"])[Y].tolist(),
    pd.Series(Y, index=np.arange(len(Y))[::-1], dtype="Int64"),
    pd.Series(np.array(["no", "yes"])[Y], dtype="category"),
    pl.Series(Y),
]


def fingerprint(fitted):
    if isinstance(fitted, ConformalSelector):
        return fitted.null_scores_
    return fitted.results_["p_value"] if fitted.results_ else fitted.score_samples(X)


@pytest.mark.parametrize("name", SHUFFLERS)
def test_the_same_rows_and_seed_give_the_same_result_however_they_are_held(name):
    rows = X if "cv" in name else MODEL.predict_proba(X)[:, 1]
    make = SHUFFLERS[name]
    expected = fingerprint(make("precomputed", random_state=0).fit(rows, Y))
    for y in SPELLINGS:
        np.testing.assert_array_equal(
            fingerprint(make("precomputed", random_state=0).fit(rows, y)), expected
        )
    listed = fingerprint(make("precomputed", random_state=0).fit(rows.tolist(), Y))
    np.testing.assert_array_equal(listed, expected)
    other = fingerprint(make("precomputed", random_state=1).fit(rows, Y))
    assert not np.array_equal(other, expected)


def test_probes_and_repeated_splits_do_not_depend_on_the_spelling_of_the_labels():
    scores = MODEL.predict_proba(X)[:, 1:]
    selector = IICOSSelector(
        "precomputed",
        FDR,
        similarity=Similarity(at_most=2.0),
        n_select=3,
        delta=0.1,
        lambda_grid={"max_lfdr": [0.3]},
        random_state=0,
    )
    calibrator = LTTCalibrator("precomputed", RECALL)
    probed, reported = [], []
    for y in (Y, np.array(["no", "yes"])[Y].tolist()):
        probed.append(selector.fit(scores, y).results_["p_value"])
        reported.append(
            pd.DataFrame(cross_validate_risk(calibrator, scores, y, cv=3, random_state=0).results)
        )
    np.testing.assert_array_equal(*probed)
    pd.testing.assert_frame_equal(*reported)


@pytest.mark.parametrize("order", [ORDER, ORDER[::-1]], ids=["rising", "falling"])
@pytest.mark.parametrize("name", ["cv", "search", "selector cv", "conformal cv"])
def test_an_integer_seed_warns_if_it_splits_sorted_rows_before_there_are_scores(name, order):
    with pytest.warns(exceptions.SortedRowsWarning, match="random_state=None"):
        SHUFFLERS[name](MODEL, random_state=0).fit(X[order], Y[order])


@pytest.mark.filterwarnings("ignore::ltt_sklearn.exceptions.NotCertifiedWarning")
@pytest.mark.parametrize("name", SHUFFLERS)
def test_no_seed_gives_a_fresh_shuffle_and_no_warning(name):
    first, second = (SHUFFLERS[name](MODEL, random_state=None) for _ in range(2))
    found = [fingerprint(each.fit(X[ORDER], Y[ORDER])) for each in (first, second)]
    assert not np.array_equal(*found)


def test_sorted_rows_are_no_concern_when_nothing_is_shuffled():
    calibrator = LTTCalibrator(MODEL, RECALL)
    assert calibrator.fit(X[ORDER], Y[ORDER]).best_lambda_ == calibrator.fit(X, Y).best_lambda_
    conformal = ConformalSelector(MODEL, "lond")
    on_sorted = conformal.fit(X[ORDER], Y[ORDER]).null_scores_
    np.testing.assert_allclose(on_sorted, conformal.fit(X, Y).null_scores_)
