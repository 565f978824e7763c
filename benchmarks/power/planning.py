"""How often the advice of required_sample_size, and of the diagnosis, leads to a certificate."""

import re
import time

import numpy as np

from ltt_sklearn import LTTCalibrator
from ltt_sklearn.risks import Precision
from tests.validity.planning import (
    PLANS,
    follow_plan,
)

ADVICE = re.compile(r"about ([\d,]+) calibration rows")
MOST_ROWS = 200_000
# The name, P(y = 1) given a uniform score, the first sample's size and the calibrator's settings.
FAILURES = [
    (
        "0.94 above 0.7, that threshold alone",
        lambda s: np.where(s > 0.7, 0.94, 0.2),
        300,
        {"lambda_grid": [0.7]},
    ),
    ("0.94 above 0.7", lambda s: np.where(s > 0.7, 0.94, 0.2), 300, {}),
    ("0.92 above 0.7", lambda s: np.where(s > 0.7, 0.92, 0.2), 1000, {}),
    ("s", lambda s: s, 200, {}),
    ("0.95 √s", lambda s: 0.95 * np.sqrt(s), 600, {}),
    ("0.85 s^0.3 (out of reach)", lambda s: 0.85 * s**0.3, 2000, {}),
]


def follow_diagnosis(failure, n_runs):
    """Fail on one sample, and retry on a fresh one of the size that the diagnosis names."""
    _, chance, n_rows, settings = failure
    rng = np.random.default_rng(1)
    calibrator = LTTCalibrator("precomputed", Precision(0.9), **settings)

    def fit(size):
        scores = rng.random(size)
        return calibrator.fit(scores, rng.random(size) < chance(scores))

    seconds, sizes, passes = [], [], []
    while len(seconds) < n_runs:
        started = time.perf_counter()
        if fit(n_rows).certified_:
            continue
        seconds.append(time.perf_counter() - started)
        if advice := ADVICE.search(calibrator.summary()):
            sizes.append(int(advice[1].replace(",", "")))
            passes.append(fit(min(sizes[-1], MOST_ROWS)).certified_)
    return len(sizes) / n_runs, np.median(sizes), np.mean(passes), 1000 * np.median(seconds)


def main(runs=1000):
    print("| Plan | True value | Rows that count | Certified |\n|---|---|---|---|")
    for plan in PLANS:
        print("| {} | {} | {:,} | {:.2f} |".format(plan[0], plan[2], *follow_plan(plan, runs)))
    print("\n| P(y = 1) at score s | First rows | Advised | Median rows | Passed | Fit, ms |")
    print("|---|---|---|---|---|---|")
    for failure in FAILURES:
        found = follow_diagnosis(failure, runs)
        print(
            "| {} | {:,} | {:.2f} | {:,.0f} | {:.2f} | {:.1f} |".format(
                failure[0], failure[2], *found
            )
        )
