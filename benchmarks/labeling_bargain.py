"""Power at precision 0.9 of chosen rows, of random rows and of the package bargain 0.1.3.

BARGAIN runs offline here: its proxy and its oracle read arrays. It also returns the positives
that it labelled. Those are left out, so that every method is scored on its threshold.
"""

import argparse
from pathlib import Path

import numpy as np
from BARGAIN import BARGAIN_P, Oracle, Proxy

from tests.validity.labeling import DELTA, benchmark_pools, chosen_rows, measure, random_rows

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


METHODS = {
    "chosen": [
        ("Chosen rows, pool, 10 at a time", chosen_rows("pool"), "pool"),
        ("Chosen rows, pool, 50 at a time", chosen_rows("pool", 50), "pool"),
        ("Chosen rows, future, 10 at a time", chosen_rows("future"), "future"),
    ],
    "bargain": [
        ("BARGAIN, default (M = 20)", bargain(), "pool"),
        *((f"BARGAIN, M = {m}", bargain(M=m), "pool") for m in (50, 100, 300)),
        ("BARGAIN, M = 100, eta = 1", bargain(M=100, eta=1), "pool"),
    ],
    "random": [
        ("Random rows", random_rows, "future"),
        ("Random rows that score 0.5 or more", likely_rows, "future"),
    ],
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scores", type=Path, help="the folder with the real pools' files")
    parser.add_argument("--methods", nargs="+", choices=list(METHODS), default=list(METHODS))
    parser.add_argument("--draws", type=int, default=40)
    arguments = parser.parse_args()
    pools, draws = benchmark_pools(arguments.scores).values(), arguments.draws
    print("| Method | 100 labels | 300 | 1,000 | Thresholds that miss |\n" + "|---" * 5 + "|")
    for name, method, scope in (each for key in arguments.methods for each in METHODS[key]):
        runs = np.array(
            [[measure(method, p, scope, 0.9, b, draws) for p in pools] for b in BUDGETS]
        )
        power, false = runs[:, :, 0], runs[:, :, 1]
        errors = np.sqrt(power.var(axis=2, ddof=1).mean(axis=1) / power[0].size)
        cells = [f"{each.mean():.3f} ± {e:.3f}" for each, e in zip(power, errors, strict=True)]
        print(f"| {name} | {' | '.join(cells)} | {false.mean():.3f} |", flush=True)
