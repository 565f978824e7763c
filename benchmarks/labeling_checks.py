"""ActiveCalibrator's false certificates on least favourable pools, and its cost on a large one."""

import argparse
import time
from unittest import mock

import numpy as np

from ltt_sklearn.labeling import _boundary
from tests.validity.controls import uncorrected_steps
from tests.validity.labeling import (
    HARD_POOLS,
    chosen_rows,
    false_certificates,
    false_recall_certificates,
    logistic,
)


def validity(draws):
    print("| Pool | Scope | 1 at a time | 10 | 200 | 200, no correction |\n" + "|---" * 6 + "|")
    for name in HARD_POOLS:
        for scope in ("future", "pool"):
            problem = (name, scope, 0.1, 2000, 200)
            rates = [
                false_certificates(*problem, [batch], n)
                for batch, n in [(1, draws // 2), (10, draws), (200, draws)]
            ]
            with mock.patch.object(_boundary, "_steps", uncorrected_steps):
                rates.append(false_certificates(*problem, [200], draws // 2))
            print(f"| {name} | {scope} | " + " | ".join(f"{r:.3f}" for r in rates) + " |")
    print("\n| Recall, scope | No skips | Half of the misses skipped |\n" + "|---" * 3 + "|")
    for scope in ("future", "pool"):
        rates = [false_recall_certificates(scope, skip_rate, draws) for skip_rate in (0, 0.5)]
        print(f"| {scope} | " + " | ".join(f"{r:.3f}" for r in rates) + " |")


def seconds(function, *arguments):
    for cached in (_boundary._steps, _boundary._log_products, _boundary._allowances):
        cached.cache_clear()
    start = time.process_time()
    function(*arguments)
    return time.process_time() - start


def speed():
    print("| Pool | Target | Scope | Sorts, median of 5 | Most |\n" + "|---" * 5 + "|")
    for shift, target in [(-6, 0.9), (-2, 0.7), (-2, 0.99)]:
        pool = logistic(4, shift, 10**6, size=10**6)
        sort = min(seconds(np.sort, pool.scores) for _ in range(5))
        for scope in ("future", "pool"):
            problem = (chosen_rows(scope), pool.scores, pool.y, target, 1000)
            sorts = [seconds(*problem, np.random.default_rng(seed)) / sort for seed in range(5)]
            figures = f"{np.median(sorts):.0f} | {max(sorts):.0f}"
            print(f"| Shift {shift} | {target} | {scope} | {figures} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("check", choices=["validity", "speed"])
    parser.add_argument("--draws", type=int, default=1000)
    arguments = parser.parse_args()
    if arguments.check == "validity":
        validity(arguments.draws)
    else:
        speed()
