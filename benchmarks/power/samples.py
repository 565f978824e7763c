"""Power with groups, amounts and down-sampled negatives.

Each population is finite and is sampled with replacement, so its true risk is exact. Power is the
true usefulness at the chosen λ over the best that meets the target, and 0 if nothing is certified.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from ltt_sklearn import LTTCalibrator
from ltt_sklearn.p_values import BestBet
from ltt_sklearn.procedures import Ladder
from ltt_sklearn.risks import (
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


def with_groups(runs=30):
    header("Precision 0.9", "Groups", "Default", "One row of each")
    people, risk = Customers(), Precision(0.9)
    for cap in (1, 3, 50):
        precision = np.array([people.precision(t, cap)[0] for t in GRID])
        meets = np.flatnonzero(precision >= 0.9)[-1]
        close = np.linspace(GRID[meets + 1], GRID[meets], 30)
        best = max(people.recall(t, cap) for t in close if people.precision(t, cap)[0] >= 0.9)
        for n_groups in SIZES:
            rng, power = np.random.default_rng([cap, n_groups]), []
            for _ in range(runs):
                rows, groups, one_each = people.draw(n_groups, rng)
                data = people.scores[rows], people.y[rows], {"groups": groups}
                chosen = [
                    threshold_of(risk, *data, max_rows_per_group=cap),
                    threshold_of(risk, people.scores[one_each], people.y[one_each]),
                ]
                power.append([people.recall(t, cap) / best if t else 0 for t in chosen])
            row(f"max_rows_per_group={cap}", n_groups, *np.mean(power, axis=0))


def with_mostly_single_rows(runs=150):
    header("Precision 0.85 on 600 rows", "Share of fits that certify")
    groups = np.append(np.arange(30, 60), np.arange(30, 600))  # 30 pairs, and 540 single rows.
    ways = {
        "Plain rows": ({}, {}),
        "Plain rows, Ladder": ({}, {"procedure": Ladder()}),
        "Plain rows, Ladder and BestBet": ({}, {"procedure": Ladder(), "p_value": BestBet()}),
        "Groups": ({"groups": groups}, {}),
    }
    for name, (metadata, settings) in ways.items():
        passed = []
        for run in range(runs):
            rng = np.random.default_rng(run)
            scores = rng.random(600)
            data = scores, rng.random(600) < scores, metadata
            chosen = threshold_of(Precision(0.85), *data, random_state=run, **settings)
            passed.append(chosen is not None)
        row(name, np.mean(passed))


def with_amounts(runs=100):
    header("Recall 0.9 by amount", "Positives", "Power")
    law, risk = binormal(0.5, 2.5), Recall(0.9, weight="amount", max_weight=20)

    def specificity(threshold):
        selected, true = law.above(threshold)
        return 1 - (selected - true) / (1 - law.positives_above[0])

    best = specificity(law.scores[law.recall(law.scores) >= 0.9].max())
    for n_positives in SIZES:
        rng, power = np.random.default_rng(n_positives), []
        for _ in range(runs):
            data = *law.draw(2 * n_positives, rng), {"amount": rng.lognormal(size=2 * n_positives)}
            chosen = threshold_of(risk, *data, objective="specificity")
            power.append(0 if chosen is None else specificity(chosen) / best)
        row("Log-normal, capped at 20 medians", n_positives, np.mean(power))


def with_sampling_rate(runs=30):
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
