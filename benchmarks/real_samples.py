"""Power, time and memory with groups, weights and amounts, and BestBet beside Betting.

Each population is finite and is sampled with replacement, so its true risk is exact. Power is the
true usefulness at the chosen λ over the best that meets the target, and 0 if nothing is certified.
"""

import argparse
import time
import tracemalloc
import warnings
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from ltt_sklearn import LTTCalibrator
from ltt_sklearn.p_values import BestBet, Betting
from ltt_sklearn.procedures import Fallback
from ltt_sklearn.risks import (
    FalseDiscoveryRate,
    FalseNegativeRate,
    MeanAbsoluteError,
    MeanSquaredError,
    MisclassificationCost,
    Precision,
    Recall,
)
from tests.validity.laws import binormal

SIZES, GRID = (300, 1000, 3000), expit(np.linspace(9, -9, 200))


def row(*cells):
    print(f"| {' | '.join(f'{c:.3f}' if isinstance(c, float) else str(c) for c in cells)} |")


def header(*names):
    print()
    row(*names)
    row(*["---"] * len(names))


def threshold_of(risk, scores, y, metadata=None, **settings):
    setting = LTTCalibrator("precomputed", risk, **settings).fit(scores, y, **metadata or {})
    return setting.best_lambda_ and setting.best_lambda_["threshold"]


@dataclass
class Customers:
    """Groups of geometric size with mean 5, at most 50. Half of a score's noise is its group's."""

    n_groups: int = 20_000

    def __post_init__(self):
        rng = np.random.default_rng(0)
        self.sizes = rng.geometric(0.2, self.n_groups).clip(max=50)
        self.groups = np.repeat(np.arange(self.n_groups), self.sizes)
        self.firsts = self.sizes.cumsum() - self.sizes
        self.y = rng.random(len(self.groups)) < rng.beta(2, 2, self.n_groups)[self.groups]
        noise = rng.normal(size=self.n_groups)[self.groups] + rng.normal(size=len(self.groups))
        self.scores = expit(2.5 * (noise / np.sqrt(2) + 2.5 * (self.y - 0.5)))

    def draw(self, n_groups, rng):
        """Return the rows of some groups, their new group numbers, and one random row of each."""
        drawn = rng.integers(self.n_groups, size=n_groups)
        sizes, firsts = self.sizes[drawn], self.firsts[drawn]
        groups = np.repeat(np.arange(n_groups), sizes)
        rows = (firsts - sizes.cumsum() + sizes)[groups] + np.arange(len(groups))
        return rows, groups, firsts + rng.integers(sizes)

    def mean(self, values, counted, cap):
        """Return the mean over the counted rows with each group capped, and the mass a group."""
        n_counted = np.bincount(self.groups, counted)
        weights = counted * (cap / np.maximum(n_counted, cap))[self.groups]
        return weights @ values / max(weights.sum(), 1e-300), weights.sum() / self.n_groups

    def precision(self, threshold, cap):
        return self.mean(self.y, self.scores >= threshold, cap)

    def recall(self, threshold, cap):
        return self.mean(self.scores >= threshold, self.y, cap)[0]


def ladder_that_knows(mass):
    """Place Ladder's starts by the true mass, so that no group need be set aside."""
    enough = min(1.5 * np.log(10) * 9, mass[-1] / 4)
    starts = np.diff(np.floor(np.log2((mass / enough).clip(0.5))), prepend=-1) > 0
    return {"procedure": Fallback(starts / starts.sum()), "lambda_grid": GRID}


def power_with_groups(runs):
    header("Precision 0.9", "Groups", "Default", "No group set aside", "One row of each")
    people, risk = Customers(), Precision(0.9)
    for cap in (1, 3, 50):
        precision, mass = np.transpose([people.precision(t, cap) for t in GRID])
        meets = np.flatnonzero(precision >= 0.9)[-1]
        close = np.linspace(GRID[meets + 1], GRID[meets], 30)
        best = max(people.recall(t, cap) for t in close if people.precision(t, cap)[0] >= 0.9)
        for n_groups in SIZES:
            rng, power = np.random.default_rng([cap, n_groups]), []
            for _ in range(runs):
                rows, groups, one_each = people.draw(n_groups, rng)
                data = people.scores[rows], people.y[rows], {"groups": groups}
                knows = ladder_that_knows(mass * n_groups / cap)
                chosen = [
                    threshold_of(risk, *data, max_rows_per_group=cap),
                    threshold_of(risk, *data, max_rows_per_group=cap, **knows),
                    threshold_of(risk, people.scores[one_each], people.y[one_each]),
                ]
                power.append([people.recall(t, cap) / best if t else 0 for t in chosen])
            row(f"max_rows_per_group={cap}", n_groups, *np.mean(power, axis=0))


def power_with_amounts(runs):
    header("Recall 0.9 by amount", "Positives", "Default", "No row set aside")
    law, risk = binormal(0.5, 2.5), Recall(0.9, weight="amount", max_weight=20)

    def specificity(threshold):
        selected, true = law.above(threshold)
        return 1 - (selected - true) / (1 - law.positives_above[0])

    best = specificity(law.scores[law.recall(law.scores) >= 0.9].max())
    for n_positives in SIZES:
        rng, power = np.random.default_rng(n_positives), []
        for _ in range(runs):
            data = *law.draw(2 * n_positives, rng), {"amount": rng.lognormal(size=2 * n_positives)}
            chosen = [
                threshold_of(risk, *data, objective="specificity", lambda_grid=grid)
                for grid in (None, GRID)
            ]
            power.append([0 if t is None else specificity(t) / best for t in chosen])
        row("Log-normal, capped at 20 medians", n_positives, *np.mean(power, axis=0))


def power_with_sampling_rate(runs):
    header("Precision 0.9, one negative in ten", "Rows", "sampling_rate", "sample_weight")
    law, risk, rng, power = binormal(0.02, 3.5), Precision(0.9), np.random.default_rng(0), []
    for _ in range(runs):
        scores, y = law.draw(25_400, rng)
        is_kept = (y == 1) | (rng.random(len(y)) < 0.1)
        scores, y = scores[is_kept], y[is_kept]
        weights = {"sample_weight": np.where(y == 0, 10, 1)}
        chosen = [
            threshold_of(risk, scores, y, sampling_rate={0: 0.1}),
            threshold_of(risk, scores, y, weights, max_sample_weight=10),
        ]
        power.append([law.recall(t) / law.best_recall(0.9) if t else 0 for t in chosen])
    row("2% positives", "about 3,000", *np.mean(power, axis=0))


def labels(n_rows, rng):
    scores = rng.beta(0.2, 0.5, (n_rows, 6))
    return scores, (rng.random(scores.shape) < scores).astype(int)


def noisy(n_rows, rng):
    spread = rng.uniform(0.05, 1, n_rows)
    return np.column_stack([np.zeros(n_rows), spread]), spread * rng.normal(size=n_rows)


def binary(n_rows, rng):
    scores = rng.beta(0.5, 0.5, n_rows)
    return scores, rng.random(n_rows) < scores


BOUNDED = {  # The risk, the rows, and an objective that lies in [0, 1].
    "Multilabel FDR 0.1": (FalseDiscoveryRate(0.1), labels, "recall"),
    "Multilabel FNR 0.1": (FalseNegativeRate(0.1), labels, "precision"),
    "Absolute error 0.3, capped at 2": (MeanAbsoluteError(0.3, max_loss=2), noisy, "answered"),
    "Squared error 0.2, capped at 4": (MeanSquaredError(0.2, max_loss=4), noisy, "answered"),
    "Cost 0.45, at 1 and 5": (MisclassificationCost(0.45, 1, 5), binary, "precision"),
}


def bets(runs):
    header("Risk", "Rows", "BestBet", "Betting", "Standard error of the gap", "Time ratio")
    for name, (risk, draw, objective) in BOUNDED.items():
        rng = np.random.default_rng(0)
        future = draw(20_000, rng)
        for n_rows in (200, 2000):
            useful, seconds = np.zeros((runs, 2)), np.zeros(2)
            for run in range(runs):
                X, y = draw(n_rows, rng)
                for k, test in enumerate([BestBet(), Betting()]):
                    fitted = LTTCalibrator("precomputed", risk, p_value=test, objective=objective)
                    seconds[k] += timed(fitted.fit, X, y)
                    useful[run, k] = fitted.score(*future)
            error = np.diff(useful).std() / np.sqrt(runs)
            row(name, n_rows, *useful.mean(axis=0), error, f"{seconds[0] / seconds[1]:.2f}")


def timed(function, *arguments, **keywords):
    started = time.process_time()
    function(*arguments, **keywords)
    return time.process_time() - started


def speed(runs):
    header("Fit", "Rows", "Seconds", "Times the plain fit", "Peak memory, in copies of the input")
    rng = np.random.default_rng(0)
    for n_rows in (10**4, 10**6):
        scores, y = binary(n_rows, rng)
        y, groups = y.astype(int), {"groups": rng.integers(n_rows // 10, size=n_rows)}
        fits = {
            "Precision": (Precision(0.9), {}, {}),
            'objective="f1"': (Precision(0.9), {"objective": "f1"}, {}),
            "sampling_rate": (Precision(0.9), {"sampling_rate": {0: 0.5}}, {}),
            "Groups of 10 rows": (Precision(0.9), {}, groups),
            "sample_weight": (
                Precision(0.9),
                {"max_sample_weight": 2},
                {"sample_weight": rng.uniform(1, 2, n_rows)},
            ),
        }
        plain = None
        for name, (risk, settings, metadata) in fits.items():
            fit = LTTCalibrator("precomputed", risk, **settings).fit
            seconds = min(timed(fit, scores, y, **metadata) for _ in range(3))
            plain = plain or seconds
            tracemalloc.start()
            fit(scores, y, **metadata)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            size = sum(each.nbytes for each in (scores, y, *metadata.values()))
            row(name, f"{n_rows:,}", seconds, f"{seconds / plain:.1f}", f"{peak / size:.1f}")


PARTS = {
    "groups": power_with_groups,
    "amounts": power_with_amounts,
    "rate": power_with_sampling_rate,
    "bets": bets,
    "speed": speed,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=50)
    parser.add_argument("--only", nargs="+", choices=list(PARTS), default=list(PARTS))
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")  # A fit warns whenever nothing is certified.
    for part in arguments.only:
        PARTS[part](arguments.runs)
