"""Power at precision 0.9 of chosen rows, of random rows and of the package bargain 0.1.3.

BARGAIN runs offline here: its proxy and its oracle read arrays. It also returns the positives
that it labelled. Those are left out, so that every method is scored on its threshold.
"""

import numpy as np
from BARGAIN import BARGAIN_P, Oracle, Proxy

from tests.validity.labeling import DELTA, Pool, chosen_rows, logistic, measure, random_rows

BUDGETS = (100, 300, 1000)


class ArrayProxy(Proxy):
    def __init__(self, scores):
        super().__init__(verbose=False)
        self.scores = scores

    def get_preds_and_scores(self, indxs, data_records):
        return np.ones(len(indxs)), self.scores[indxs]


class ArrayOracle(Oracle):
    def __init__(self, y):
        super().__init__(verbose=False)
        self.y = y.astype(int)

    def get_pred(self, data_records, indxs=None):
        # Labels go by position, as in the base class, which caches them by indxs.
        return self.y[indxs]


class RecordedBargain(BARGAIN_P):
    """Keeps the number of top rows that `process` accepts, which it does not return."""

    n_selected = 0

    def _BARGAIN_P__sample_till_confident(self, budget, rows, delta, target, used, rank, records):
        result = super()._BARGAIN_P__sample_till_confident(
            budget, rows, delta, target, used, rank, records
        )
        passed, *_, used = result
        if passed and used != budget:  # `process` drops a pass that takes the last label.
            self.n_selected = rank
        return result


def bargain(**settings):
    """Return the method that gives BARGAIN's threshold."""

    def method(scores, y, target, budget, rng):
        problem = {"delta": DELTA, "target": target, "budget": budget, "seed": rng.integers(2**32)}
        run = RecordedBargain(ArrayProxy(scores), ArrayOracle(y), **problem, **settings)
        with np.errstate(divide="ignore", invalid="ignore"):
            returned = run.process(np.arange(len(y)))
        top = np.argsort(scores)[::-1][: run.n_selected]
        assert np.isin(top, returned).all() and y[np.setdiff1d(returned, top)].all()
        return scores[top[-1]] if len(top) else None

    return method


def likely_rows(scores, y, target, budget, rng):
    """Return LTTCalibrator's threshold from a sample of the rows that score 0.5 or more."""
    threshold = random_rows(scores[scores >= 0.5], y[scores >= 0.5], target, budget, rng)
    return None if threshold is None else max(threshold, 0.5)


METHODS = [
    ("Chosen rows, pool, 10 at a time", chosen_rows("pool"), "pool"),
    ("Chosen rows, pool, 50 at a time", chosen_rows("pool", 50), "pool"),
    ("Chosen rows, future, 10 at a time", chosen_rows("future"), "future"),
    ("BARGAIN, default (M = 20)", bargain(), "pool"),
    *((f"BARGAIN, M = {m}", bargain(M=m), "pool") for m in (50, 100, 300)),
    ("BARGAIN, M = 100, eta = 1", bargain(M=100, eta=1), "pool"),
    ("Random rows", random_rows, "future"),
    ("Random rows that score 0.5 or more", likely_rows, "future"),
]


def benchmark_pools(folder=None):
    """Return the pools that figures are reported on. No constant was tuned on them."""
    pools = {f"Synthetic, shift {s}": logistic(4, s, 20_000, size=20_000) for s in (-2, -6)}
    if folder is not None:
        for name, file, column in [("CIFAR-10 cat", "cifar10", 3), ("IMDB", "imdb", 1)]:
            scores = np.load(folder / f"{file}_test_set_pyx.npy")[:, column]
            y = np.load(folder / f"{file}_test_set_original_labels.npy") == column
            pools[name] = Pool(scores.clip(0, 1), y)
        coco = np.load(folder / "coco-tresnetxl.npz")
        for name, column in [("COCO person", 0), ("COCO car", 2)]:
            pools[name] = Pool(coco["sgmd"][:, column], coco["labels"][:, column])
    return pools


def main(scores=None, runs=40):
    pools = benchmark_pools(scores).values()
    print("| Method | 100 labels | 300 | 1,000 | Thresholds that miss |\n" + "|---" * 5 + "|")
    for name, method, scope in METHODS:
        found = np.array(
            [[measure(method, p, scope, 0.9, b, runs) for p in pools] for b in BUDGETS]
        )
        power, false = found[:, :, 0], found[:, :, 1]
        errors = np.sqrt(power.var(axis=2, ddof=1).mean(axis=1) / power[0].size)
        cells = [f"{each.mean():.3f} ± {e:.3f}" for each, e in zip(power, errors, strict=True)]
        print(f"| {name} | {' | '.join(cells)} | {false.mean():.3f} |", flush=True)
