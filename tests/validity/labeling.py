"""Pools with a known truth, and the ways to label and score them."""

import warnings

import numpy as np
from scipy.special import expit

from ltt_sklearn import LTTCalibrator
from ltt_sklearn.exceptions import NotCertifiedWarning
from ltt_sklearn.labeling import ActiveCalibrator
from ltt_sklearn.labeling._search import ThresholdSearch
from ltt_sklearn.risks import Precision, Recall

DELTA = 0.1


class Pool:
    """Scores and labels, with the true precision and recall of every threshold."""

    def __init__(self, scores, y, n_rows=None):
        self.scores, self.y = np.asarray(scores, dtype=float), np.asarray(y, dtype=bool)
        self.n_rows = n_rows or len(y)
        self.values, group = np.unique(self.scores, return_inverse=True)
        self.selected = np.cumsum(np.bincount(group)[::-1])[::-1]
        self.found = np.cumsum(np.bincount(group, self.y)[::-1])[::-1]

    def draw(self, scope, rng):
        """Return the scores and labels to work on, and the pool that the claim is about."""
        if scope == "pool" and self.n_rows == len(self.y):
            return self.scores, self.y, self
        rows = rng.integers(len(self.y), size=self.n_rows)
        scores, y = self.scores[rows], self.y[rows]
        return scores, y, self if scope == "future" else Pool(scores, y)

    def judge(self, threshold, target):
        """Return the share kept of the best recall that meets the target, and if it is missed."""
        if threshold is None or threshold > self.values[-1]:
            return 0.0, False
        meets = self.found >= target * self.selected - 1e-9
        at = np.searchsorted(self.values, threshold)
        best = self.found[meets].max(initial=0)
        return (min(self.found[at] / best, 1.0) if best else 0.0), not meets[at]


def logistic(slope, shift, n_rows, *, size=50_000, noise=0.0, decimals=None, seed=0):
    """Return pools of n_rows from a population with scores expit(slope * N(0, 1) + shift)."""
    rng = np.random.default_rng(seed)
    scores = expit(slope * rng.normal(size=size) + shift)
    y = rng.random(size) < scores * (1 - noise)
    return Pool(scores if decimals is None else scores.round(decimals), y, n_rows)


HARD_POOLS = ("Every threshold misses by a hair", "Ties", "A good top, then a near miss")


def hard_pool(name, scope, alpha, n_rows, rng):
    """Return least favourable scores and errors, sorted, and the highest score that misses.

    Every threshold at or below that score misses the target.
    """
    top = 0.1 if name == HARD_POOLS[2] else 0.0
    if scope == "pool":
        ranks = np.arange(1, n_rows + 1)
        place = (ranks - 0.5) / n_rows
        fewest = np.floor(alpha * ranks + 1e-9) + 1
        so_far = np.minimum(fewest, np.maximum(ranks - top * n_rows, 0))
        is_error = np.diff(so_far, prepend=0) > 0
        first_miss = place[np.argmax(so_far == fewest)]
    else:
        # After the top, all rows are errors until the rate so far is just over alpha.
        place, rate = np.sort(rng.random(n_rows)), alpha + 1e-6
        first_miss = top / (1 - rate)
        is_error = (place >= top) & ((place < first_miss) | (rng.random(n_rows) < rate))
    if name == "Ties":
        return -np.floor(4 * place), is_error, 0.0
    return -place, is_error, -first_miss


def false_certificates(name, scope, alpha, n_rows, budget, batches, draws):
    """Return the share of fits on a hard pool that pass a threshold which misses."""
    false = 0
    for draw in range(draws):
        rng = np.random.default_rng([draw, HARD_POOLS.index(name), *batches])
        scores, is_error, first_miss = hard_pool(name, scope, alpha, n_rows, rng)
        method = chosen_rows(scope, batches[draw % len(batches)])
        threshold = method(scores, ~is_error, 1 - alpha, budget, rng)
        false += threshold is not None and threshold <= first_miss
    return false / draws


def false_recall_certificates(scope, skip_rate, draws, n_rows=2000, budget=200):
    """Return the share of false certificates for recall, where misses are the rows skipped.

    The pool is sorted, and every row is positive. Thresholds over 0.2 miss a recall of 0.8.
    """
    false, settings = 0, {"budget": budget, "scope": scope, "ask_size": budget}
    for draw in range(draws):
        rng = np.random.default_rng(draw)
        scores = np.arange(n_rows) / n_rows if scope == "pool" else np.sort(rng.random(n_rows))
        is_skipped = (scores < 0.2) & (rng.random(n_rows) < skip_rate)
        labels = np.where(is_skipped, None, 1)
        thresholds = certify(scores, labels, Recall(0.8), rng, **settings)
        false += (thresholds > 0.2).any()
    return false / draws


def label(search, is_error, batch):
    """Answer a search until it is finished, and return it."""
    while len(rows := search.ask(batch)):
        search.tell(rows, is_error[rows])
    return search


def certify(scores, y, risk, rng, **settings):
    """Return the thresholds that ActiveCalibrator certifies."""
    seed = int(rng.integers(2**32))
    active = ActiveCalibrator("precomputed", risk, delta=DELTA, random_state=seed, **settings)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", NotCertifiedWarning)
        active.fit(scores, y.take)
    return active.results_["param_threshold"][active.results_["certified"]]


def chosen_rows(scope, batch=10):
    """Return the method that labels the rows that ActiveCalibrator asks for."""

    def method(scores, y, target, budget, rng):
        settings = {"budget": budget, "scope": scope, "ask_size": batch}
        return min(certify(scores, y, Precision(target), rng, **settings), default=None)

    return method


def search_alone(scope):
    """Return the method that always searches."""

    def method(scores, y, target, budget, rng):
        problem = {"alpha": 1 - target, "delta": DELTA, "budget": budget, "scope": scope}
        return label(ThresholdSearch(scores, **problem, rng=rng), ~y, 10).threshold

    return method


def random_rows(scores, y, target, budget, rng):
    """Return LTTCalibrator's threshold from a uniform sample of the pool."""
    rows = rng.choice(len(y), min(budget, len(y)), replace=False)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", NotCertifiedWarning)
        fitted = LTTCalibrator("precomputed", Precision(target), delta=DELTA)
        fitted.fit(scores[rows], y[rows].astype(int))
    return fitted.best_lambda_["threshold"] if fitted.certified_ else None


def measure(method, pool, scope, target, budget, draws, seed=0):
    """Return each draw's power, and whether its threshold misses the target."""
    results = []
    for draw in range(draws):
        rng = np.random.default_rng([seed, draw, budget, round(1000 * target), pool.n_rows])
        scores, y, truth = pool.draw(scope, rng)
        results.append(truth.judge(method(scores, y, target, budget, rng), target))
    return np.array(results, dtype=float).T
