"""False certificates on sorted rows with an integer seed, over many sample sizes.

In each problem the one setting just misses its target, so every certificate is false. A shuffle
that is the same in every fit is right on average over the sizes, and far wrong at some. So one
typical sample of each size points to the worst sizes, and fresh samples measure those.
"""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin

from ltt_sklearn import IICOSSelector, LTTCalibrator, learn_then_test
from ltt_sklearn.p_values import Betting
from ltt_sklearn.procedures import ParetoTesting
from ltt_sklearn.risks import Coverage, FalseDiscoveryRate, Precision
from ltt_sklearn.selection import LocalFDR, Similarity

DELTA, MOST_AT_ONE_SIZE, MISS = 0.1, 0.3, 1e-4


class Undecided(ClassifierMixin, BaseEstimator):
    """Gives every row a probability of one half."""

    def fit(self, X, y):
        self.classes_ = np.array([0, 1])
        return self

    def predict_proba(self, X):
        return np.full((len(X), 2), 0.5)


class TrustedScore(LocalFDR):
    """Takes the score as the chance of being in the target."""

    def tabulate(self, scores, is_target):
        return np.array([0.0, 1.0]), np.array([1.0, 0.0])


def sorted_uniform(n_rows, rng):
    """Return a sorted sample, or with no generator an evenly spaced one."""
    return (np.arange(n_rows) + 0.5) / n_rows if rng is None else np.sort(rng.random(n_rows))


def sorted_labels(n_rows, rng):
    return (sorted_uniform(n_rows, rng) > 0.5 + MISS).astype(int)


def verdict(fitted):
    return fitted.certified_, fitted.results_["p_value"].min()


def by_label(estimator="precomputed", **settings):
    def fit(n_rows, rng):
        calibrator = LTTCalibrator(
            estimator, Precision(0.5), lambda_grid=[0.1], random_state=0, **settings
        )
        return verdict(calibrator.fit(np.full((n_rows, 1), 0.5), sorted_labels(n_rows, rng)))

    return fit


def by_y(**settings):
    def fit(n_rows, rng):
        risk = Coverage(0.5 + MISS)
        calibrator = LTTCalibrator(
            "precomputed", risk, lambda_grid=[0.5], random_state=0, **settings
        )
        return verdict(calibrator.fit(np.zeros(n_rows), sorted_uniform(n_rows, rng)))

    return fit


def loss_table(n_rows, rng):
    result = learn_then_test(
        1 - sorted_labels(n_rows, rng)[:, None], alpha=0.5, p_value=Betting(), random_state=0
    )
    return result.certified[0], result.p_values[0]


def certified_selector(n_rows, rng):
    selector = IICOSSelector(
        "precomputed",
        FalseDiscoveryRate(0.5),
        lfdr=TrustedScore(),
        delta=DELTA,
        random_state=0,
        lambda_grid={"max_lfdr": [0.5]},
    )
    return verdict(selector.fit(np.full(n_rows, 0.75), sorted_labels(n_rows, rng)))


def false_share_of_stream(n_select, level, good_share):
    """Return the exact false share if a bad row is taken whenever the level allows."""
    chances = {0: 1.0}  # By the number of bad rows taken.
    for n_taken in range(n_select):
        after = dict.fromkeys(range(n_taken + 2), 0.0)
        for n_bad, chance in chances.items():
            takes_bad = 1 - good_share if n_bad + 1 <= level * (n_taken + 1) else 0.0
            after[n_bad] += chance * (1 - takes_bad)
            after[n_bad + 1] += chance * takes_bad
        chances = after
    return sum(n_bad * chance for n_bad, chance in chances.items()) / n_select


def probes(n_rows, rng):
    """Good rows are rare, so a probe's place all but fixes its loss; each size has its pattern."""
    n_select, good_share = 4 + n_rows % 9, 0.04
    level = (0.26, 0.34, 0.41, 0.51, 0.61, 0.67, 0.76)[n_rows % 7]
    rng = rng or np.random.default_rng(n_rows)
    y = (rng.random(n_rows) < good_share).astype(int)  # Fixed places harm rows in any order.
    selector = IICOSSelector(
        "precomputed",
        FalseDiscoveryRate(false_share_of_stream(n_select, level, good_share) - MISS),
        similarity=Similarity(at_most=2.0),  # Above every similarity, so the truth is known.
        n_select=n_select,
        lfdr=TrustedScore(),
        max_lfdr=1,
        delta=DELTA,
        random_state=0,
        lambda_grid={"level": [level]},
    )
    return verdict(selector.fit(y[:, None].astype(float), y))


class SortedProblem(NamedTuple):
    fit: Callable  # From a size and a generator to (certified, p-value).
    sizes: range

    def _run(self, n_rows, rng):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # Sorted rows, and nothing certified.
            return self.fit(n_rows, rng)

    def mean_share(self, runs):
        """Return the share of false certificates, with the runs spread over the sizes."""
        rng = np.random.default_rng(1)
        return np.mean([self._run(int(n), rng)[0] for n in rng.choice(self.sizes, runs)])

    def share_at(self, n_rows, runs):
        """Return the share of false certificates at one size."""
        rng = np.random.default_rng(2)
        return np.mean([self._run(n_rows, rng)[0] for _ in range(runs)])

    def worst_shares(self, n_sizes, runs):
        """Yield the share of false certificates at each of the most suspect sizes."""
        rng = np.random.default_rng(2)
        for n_rows in sorted(self.sizes, key=lambda n: self._run(n, None)[1])[:n_sizes]:
            yield np.mean([self._run(n_rows, rng)[0] for _ in range(runs)])


# Where a bad size is rarer, it takes more sizes to meet one.
SIZES, MANY_SIZES = range(600, 6000, 79), range(600, 6000, 13)
PROBLEMS = {
    "cv=0.3, by label": SortedProblem(by_label(Undecided(), cv=0.3), SIZES),
    "Betting, by label": SortedProblem(by_label(p_value=Betting()), MANY_SIZES),
    "Betting, by y": SortedProblem(by_y(p_value=Betting()), MANY_SIZES),
    "ParetoTesting, by y": SortedProblem(by_y(procedure=ParetoTesting(0.7)), SIZES),
    "learn_then_test with Betting": SortedProblem(loss_table, MANY_SIZES),
    "Certified selector, by label": SortedProblem(certified_selector, range(600, 6000, 37)),
    "Certified selector, probes": SortedProblem(probes, range(3000, 3063)),
}
