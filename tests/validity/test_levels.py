"""The level of each procedure and default, measured through the public API with no simulation.

A simulation cannot tell δ from 2δ where a test is cautious. Here samples differ only in their
number of errors, and a certificate must stop exactly where a closed form says.
"""

import numpy as np
import pytest
from scipy.special import rel_entr
from scipy.stats import binom

from ltt_sklearn import IICOSSelector, LTTCalibrator, learn_then_test
from ltt_sklearn.labeling import ActiveCalibrator
from ltt_sklearn.model_selection import LTTCalibratorCV
from ltt_sklearn.procedures import (
    Bonferroni,
    Fallback,
    FixedSequence,
    HammingGraph,
    Holm,
    Ladder,
    ParetoTesting,
    PerRisk,
    SequentialGraphical,
    SplitFixedSequence,
    UniformBand,
)
from ltt_sklearn.risks import (
    F1,
    AbstentionRate,
    Accuracy,
    Agreement,
    Coverage,
    FalseDiscoveryRate,
    MeanAbsoluteError,
    PerGroup,
    Precision,
    Recall,
    SelectionCost,
    make_risk,
)
from ltt_sklearn.rules import AbstentionBand, Cascade, QuantileInterval
from ltt_sklearn.selection import Similarity
from tests.validity.problems import is_false, is_flagged
from tests.validity.seeds import TrustedScore
from tests.validity.simulation import DELTA, quietly

N, ALPHA = 2000, 0.2
PRECISION, RECALL = Precision(1 - ALPHA), Recall(1 - ALPHA)
GRID = [0.6, 0.5, 0.4, 0.3, 0.2, 0.1]  # Between the scores, so all make the same decisions.
RANK = np.random.default_rng(0).permutation(N)
CUSTOMERS = np.arange(N).repeat(3)


@pytest.fixture(autouse=True)
def no_warnings():
    with quietly():
        yield


def binomial(n_errors, n=N, alpha=ALPHA):
    return binom.cdf(n_errors, n, alpha)


def best_bet(n_errors, n=N, alpha=ALPHA):
    """On losses with two values, the p-value of the best bet is Chernoff's bound."""
    share = np.minimum(n_errors / n, alpha)
    return np.exp(-n * (rel_entr(share, alpha) + rel_entr(1 - share, 1 - alpha)))


def sampled_alpha(weight):
    """Return the share of errors in a sample at which, at this weight each, the risk is ALPHA."""
    return ALPHA / (ALPHA + weight * (1 - ALPHA))


def most_errors(p_values, level):
    """Return the most errors that pass, given that half or twice the level would allow others."""
    half, most, twice = (np.sum(p_values <= times * level) - 1 for times in (0.5, 1, 2))
    assert half < most < twice
    return most


def calibrator(risk, **settings):
    defaults = {"delta": DELTA, "lambda_grid": GRID, "random_state": 0}
    return LTTCalibrator("precomputed", risk, **defaults | settings)


def flags(is_error):
    """Every row is flagged, and the errors are negatives."""
    return np.full(len(is_error), 0.9), np.where(is_error, 0, 1)


def misses(is_error):
    """Every row is positive, and the errors score 0."""
    return np.where(is_error, 0, 0.9), np.ones(len(is_error), int)


def plain(risk, rows, **settings):
    return lambda is_error: calibrator(risk, **settings).fit(*rows(is_error))


def under(procedure):
    return plain(PRECISION, flags, procedure=procedure)


def copies(risk, rows, metadata, **settings):
    """Give each row three copies, which the metadata tells apart or joins."""
    return lambda is_error: calibrator(risk, **settings).fit(*rows(is_error.repeat(3)), **metadata)


def weighted(risk, name, repeats=1, **settings):
    """Each error weighs 4."""

    def fit(is_error):
        is_error = is_error.repeat(repeats)
        metadata = {name: np.where(is_error, 4, 1)}
        if repeats > 1:
            metadata["groups"] = CUSTOMERS
        return calibrator(risk, pos_label=1, **settings).fit(*misses(is_error), **metadata)

    return fit


def large_wrong_groups(is_error):
    groups = np.arange(N).repeat(np.where(is_error, 4, 1))
    fit = calibrator(RECALL, pos_label=1, max_rows_per_group=4).fit
    return fit(*misses(is_error[groups]), groups=groups)


def at_look(k):
    """Return a fit whose look k tests N rows, after looks that see too many errors."""

    def fit(is_error):
        first = int(N / 1.5**k)
        errors_first = np.sort(is_error)[::-1]
        scores, y = misses(errors_first)
        scores += np.linspace(0, 0.01, N)  # No batch may repeat another's rows.
        fitted = calibrator(RECALL, pos_label=1).partial_fit(scores[:first], y[:first])
        return fitted.partial_fit(scores[first:], y[first:]) if first < N else fitted

    return fit


def errors_of_one(is_error):
    return np.zeros((N, 2)), is_error.astype(float)


def cascade(is_error):
    return np.full((N, 2), 0.9), np.where(is_error, 0, 1)


def differs(is_error):
    return np.column_stack([np.full(N, 0.9), np.where(is_error, 0.1, 0.9)]), None


REGIONS = {"region": np.tile([0, 1, 2], N), "site": np.tile([0, 1, 2], N)}
BY_REGION, BY_SITE = PerGroup(RECALL, "region"), PerGroup(RECALL, "site")
SEPARATE = PerGroup(RECALL, "region", separate=True)
ONE_REGION = {"region": REGIONS["region"]}
GROUPS = {"groups": CUSTOMERS}
RING = np.roll(np.eye(len(GRID)), 1, axis=1)
COUNTS = np.arange(N)
BINOMIAL, BEST_BET = binomial(COUNTS), best_bet(COUNTS)
HEAVY_BET = best_bet(COUNTS, alpha=sampled_alpha(4))

# The fit, the p-value of each number of errors, and the level that it must reach.
ON_ALL_ROWS = {
    "Bonferroni": (under(Bonferroni()), BINOMIAL, DELTA / 6),
    "Holm": (under(Holm()), BINOMIAL, DELTA / 6),
    "FixedSequence": (under(FixedSequence()), BINOMIAL, DELTA),
    "FixedSequence, 3 starts": (under(FixedSequence(3)), BINOMIAL, DELTA / 3),
    "Fallback": (under(Fallback()), BINOMIAL, DELTA / 6),
    "SequentialGraphical": (under(SequentialGraphical([1 / 6] * 6, RING)), BINOMIAL, DELTA / 6),
    "HammingGraph": (under(HammingGraph()), BINOMIAL, DELTA),
    "PerRisk": (
        plain([PRECISION, Recall(0.5)], flags, procedure=PerRisk([FixedSequence()] * 2)),
        BINOMIAL,
        DELTA / 2,
    ),
    "recall": (plain(RECALL, misses, pos_label=1), BINOMIAL, DELTA),
    "precision, 3 settings": (plain(PRECISION, flags, lambda_grid=GRID[:3]), BINOMIAL, DELTA / 3),
    "own risk, 6 settings": (
        plain(make_risk(is_false, ALPHA, binary=True, where=is_flagged), flags),
        BINOMIAL,
        DELTA / 6,
    ),
    "F1": (plain(F1(0.8), flags), binomial(COUNTS, alpha=sampled_alpha(0.5)), DELTA / 6),
    "intervals": (
        plain(Coverage(1 - ALPHA), errors_of_one, rule=QuantileInterval()),
        BINOMIAL,
        DELTA,
    ),
    "cascade": (
        plain(Accuracy(1 - ALPHA), cascade, rule=Cascade(costs=[1, 5])),
        BINOMIAL,
        DELTA / 6,
    ),
    "agreement": (plain(Agreement(1 - ALPHA), differs, rule=Cascade()), BINOMIAL, DELTA),
    "agreement of free text": (plain(Agreement(1 - ALPHA), flags), BINOMIAL, DELTA),
    "fractional loss": (
        plain(MeanAbsoluteError(ALPHA, max_loss=1), errors_of_one, lambda_grid=GRID[:2]),
        BEST_BET,
        DELTA / 2,
    ),
    "PerGroup": (copies(BY_REGION, misses, ONE_REGION, pos_label=1), BINOMIAL, DELTA),
    "two groupings": (
        copies([BY_REGION, BY_SITE], misses, REGIONS, pos_label=1),
        BINOMIAL,
        DELTA / 2,
    ),
    "separate": (
        copies(SEPARATE, misses, ONE_REGION, pos_label=1),
        BINOMIAL,
        1 - (1 - DELTA) ** (1 / 3),
    ),
    "separate, with groups": (
        copies(SEPARATE, misses, ONE_REGION | GROUPS, pos_label=1),
        BEST_BET,
        DELTA / 3,
    ),
    "groups": (copies(RECALL, misses, GROUPS, pos_label=1), BEST_BET, DELTA),
    "groups, every row counted": (large_wrong_groups, HEAVY_BET, DELTA),
    "sample_weight": (weighted(RECALL, "sample_weight", max_sample_weight=4), HEAVY_BET, DELTA),
    "group_weight": (weighted(RECALL, "group_weight", 3, max_sample_weight=4), HEAVY_BET, DELTA),
    "amounts": (weighted(Recall(0.8, weight="amount", max_weight=4), "amount"), HEAVY_BET, DELTA),
    "sampling_rate": (
        plain(PRECISION, flags, lambda_grid=[0.5], sampling_rate={0: 0.25}),
        binomial(COUNTS, alpha=sampled_alpha(4)),
        DELTA,
    ),
    "partial_fit, first look": (at_look(0), BINOMIAL, DELTA / 6),
    "partial_fit, second look": (at_look(1), BINOMIAL, DELTA * 5 / 42),
}


@pytest.mark.parametrize("name", ON_ALL_ROWS)
def test_one_more_error_than_the_level_allows_ends_the_certificate(name):
    fit, p_values, level = ON_ALL_ROWS[name]
    most = most_errors(p_values, level)
    assert fit(np.less(RANK, most)).results_["certified"].any()
    assert not fit(np.less(RANK, most + 1)).results_["certified"].any()


@pytest.mark.parametrize(("dtype", "p_values"), [(bool, BINOMIAL), (float, BEST_BET)])
def test_a_table_of_losses_is_tested_at_delta(dtype, p_values):
    most = most_errors(p_values, DELTA)
    losses = np.less(RANK[:, None], [most, most + 1]).astype(dtype)
    result = learn_then_test(losses, alpha=ALPHA, delta=DELTA, procedure=FixedSequence())
    assert result.certified.tolist() == [True, False]


def ladder_with_two_starts(is_error):
    """The top scores are mostly wrong, so the first start fails and passes nothing on."""
    scores, y = flags(is_error)
    scores[(RANK < 150) | (RANK >= N - 50)] = 0.99
    fitted = calibrator(PRECISION, lambda_grid=[0.95, *GRID]).fit(scores, y, groups=np.arange(N))
    assert isinstance(fitted.procedure_, Ladder)
    return fitted


def searched(is_error):
    search = LTTCalibratorCV(
        calibrator(RECALL, pos_label=1), {"lambda_grid": [GRID]}, cv=2, random_state=0
    )
    return search.fit(*misses(is_error)).best_estimator_


def uniform_sample(is_error):
    scores, y = np.where(is_error, -np.inf, 0.9), np.ones(N, int)  # No threshold finds these.
    active = ActiveCalibrator(
        "precomputed", RECALL, budget=N, ask_size=N, delta=DELTA, pos_label=1, random_state=0
    )
    return active.fit(scores, y.take)


def selector(risk=None, grid=None, **settings):
    def fit(is_error):
        scores, y = flags(is_error)
        return IICOSSelector(
            "precomputed",
            risk or FalseDiscoveryRate(ALPHA),
            lfdr=TrustedScore(),
            delta=DELTA,
            lambda_grid=grid or {"max_lfdr": [0.5]},
            random_state=0,
            **settings,
        ).fit(scores[:, None] + np.linspace(0, 0.05, N)[:, None], y)

    return fit


# The fit, the p-value of the errors among the tested rows, and the level that it must reach.
ON_A_PART = {
    "SplitFixedSequence": (under(SplitFixedSequence()), binomial, DELTA),
    "ParetoTesting": (under(ParetoTesting()), binomial, DELTA),
    "own risk, 20 settings": (
        plain(
            make_risk(is_false, ALPHA, binary=True, where=is_flagged),
            flags,
            lambda_grid=np.linspace(0.1, 0.6, 20),
        ),
        binomial,
        DELTA,
    ),
    "precision with groups": (copies(PRECISION, flags, GROUPS), best_bet, DELTA),
    "Ladder, two starts": (ladder_with_two_starts, best_bet, DELTA / 2),
    "LTTCalibratorCV": (searched, binomial, DELTA),
    "ActiveCalibrator, recall": (uniform_sample, binomial, DELTA),
    "selector": (selector(), binomial, DELTA),
    "selector, costs": (
        selector(SelectionCost(ALPHA, lambda X: np.ones(len(X)), max_loss=1), {"max_cost": [0.5]}),
        best_bet,
        DELTA,
    ),
    "selector, probes": (
        selector(grid={"level": [0.2]}, similarity=Similarity(at_most=2.0), n_select=2),
        binomial,
        DELTA,
    ),
}


def least_p_value(results, p_value):
    """Return the least p-value of any setting, from the counts in a ``results_`` table."""
    name = next(key for key in results if key.endswith("_count")).removesuffix("_count")
    n, share = results[f"{name}_count"], results[f"{name}_estimate"]
    if name in ("precision", "recall"):
        share = 1 - share
    return np.nanmin(p_value(np.rint(n * share), n))


@pytest.mark.usefixtures("seed_ignores_labels")
@pytest.mark.parametrize("name", ON_A_PART)
def test_the_rows_left_for_testing_must_reach_the_level(name):
    fit, p_value, level = ON_A_PART[name]
    fits = [fit(np.less(RANK, n_errors)).results_ for n_errors in range(320, 420, 3)]
    p_values = np.array([least_p_value(results, p_value) for results in fits])
    assert [results["certified"].any() for results in fits] == list(p_values <= level)
    assert np.any((level / 2 < p_values) & (p_values <= level))
    assert np.any((level < p_values) & (p_values <= 2 * level))


def chance_of_crossing(rows_needed, alpha):
    """Return the chance that the first ``rows_needed[e]`` rows hold at most e errors, for any e."""
    chances, crossed = np.eye(1, len(rows_needed) + 1)[0], 0.0  # By the errors so far.
    for n_rows in range(1, max(rows_needed) + 1):
        chances = (1 - alpha) * chances + alpha * np.append(0, chances[:-1])
        passes = np.append(np.less_equal(rows_needed, n_rows), False)
        crossed += chances[passes].sum()
        chances[passes] = 0
    return crossed


@pytest.mark.parametrize(
    ("risk", "settings", "alpha", "level"),
    [
        (PRECISION, {}, ALPHA, DELTA),
        ([PRECISION, Recall(0.001)], {}, ALPHA, DELTA / 2),
        ([PRECISION, Precision(0.01)], {}, ALPHA, DELTA / 2),
        (PRECISION, {"sampling_rate": {0: 0.5}}, sampled_alpha(2), DELTA),
    ],
    ids=["precision", "with recall", "two in the band", "sampling_rate"],
)
def test_the_band_is_crossed_with_a_chance_just_within_its_level(risk, settings, alpha, level):
    """Put the errors on top, to find how many rows the default needs with each number of them."""
    n_rows = 300
    scores, n_errors, rows_needed = np.linspace(0.9, 0.1, n_rows), round(alpha * n_rows), []
    for on_top in range(n_errors):
        y = np.repeat([0, 1, 0], [on_top, n_rows - n_errors, n_errors - on_top])
        results = calibrator(risk, lambda_grid=None, **settings).fit(scores, y).results_
        if results["certified"].any():
            strictest = results["param_threshold"][results["certified"]].max()
            rows_needed.append(np.sum(scores >= strictest))
    assert 0.6 * level < chance_of_crossing(rows_needed, alpha) <= level


def test_the_band_on_every_pair_of_scores_allows_the_errors_of_the_best_number_of_strips():
    n_rows, strips = 60, np.arange(3, 2000)
    most, at_twice = (
        binom.ppf(level / strips, n_rows, 0.5 - 1 / strips).max() - 1
        for level in (DELTA, 2 * DELTA)
    )
    settings = {"rule": AbstentionBand(), "procedure": UniformBand(), "lambda_grid": None}
    fit = calibrator(AbstentionRate(0.5), **settings).fit
    results = fit(np.linspace(0.01, 0.99, n_rows), np.arange(n_rows) % 2).results_
    declined = np.rint(n_rows * results["abstention_rate_estimate"])
    assert declined[results["certified"]].max() == most < at_twice


def test_chosen_rows_are_certified_with_a_chance_just_within_delta():
    """With one threshold, give errors and then correct labels until the search is convinced."""

    def search(errors):
        """Return the labels that planned the search, and those that the test read if it passed."""
        asked = []

        def label(rows):
            asked.extend(rows)
            return [int(len(asked) - 1 not in errors)]

        active = ActiveCalibrator(
            "precomputed", PRECISION, budget=100, ask_size=1, delta=DELTA, random_state=0
        )
        n_read = int(active.fit(np.full(10**5, 0.9), label).results_["precision_count"][0])
        return len(asked) - n_read, n_read if active.certified_ else None

    n_planning = search([])[0]
    needed = [search(range(n_planning, n_planning + n_errors))[1] for n_errors in range(20)]
    assert 0.9 * DELTA < chance_of_crossing(list(filter(None, needed)), ALPHA) <= DELTA
