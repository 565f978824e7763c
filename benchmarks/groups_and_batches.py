"""A threshold for each group, and labels in batches: validity, power and time.

Run: python benchmarks/groups_and_batches.py [runs]
"""

import sys
import time

import numpy as np

from ltt_sklearn import LTTCalibrator
from ltt_sklearn.risks import PerGroup, Precision, Recall
from tests.validity.groups_and_batches import (
    SEPARATE,
    batches_are_false,
    one_large_batch_is_false,
    separate_is_false,
)
from tests.validity.laws import reported_laws
from tests.validity.simulation import quietly, share_of


def power_in_batches(law, runs):
    """Return the share of the best recall at 5,063 rows: by five looks, and by one fit."""
    kept = []
    with quietly():
        for run in range(runs):
            scores, y = law.draw(5063, np.random.default_rng(run))
            stepwise = LTTCalibrator("precomputed", Precision(0.9))
            for part in slice(1000), slice(1000, None):
                stepwise.partial_fit(scores[part], y[part])
            both = stepwise, LTTCalibrator("precomputed", Precision(0.9)).fit(scores, y)
            kept.append([law.recall(c.certificate_.setting["threshold"]) for c in both])
    return np.mean(kept, axis=0) / law.best_recall(0.9)


def seconds_for_many_groups(risk, separate):
    rng = np.random.default_rng(0)
    scores, group = rng.beta(0.5, 0.5, 10**6), rng.integers(1000, size=10**6)
    y, start = rng.random(10**6) < scores, time.process_time()
    calibrator = LTTCalibrator("precomputed", PerGroup(risk, by="group", separate=separate))
    calibrator.fit(scores, y, group=group)
    return time.process_time() - start


if __name__ == "__main__":
    runs = int(sys.argv[1]) if len(sys.argv) > 1 else 500
    print(f"False certificates in {runs} runs: corrected, and not")
    for problem in SEPARATE:
        shares = [share_of(separate_is_false, runs, problem=problem, corrected=c) for c in (1, 0)]
        print(f"  separate, {problem}:", *shares)
    for problem in "rows", "groups", "weights":
        ways = ("partial_fit", "refit")[: 2 if problem == "rows" else 1]
        shares = [share_of(batches_are_false, runs // 2, problem=problem, way=way) for way in ways]
        print(f"  batches ({runs // 2} runs), {problem}:", *shares)
    print(
        "  one large batch:",
        *(share_of(one_large_batch_is_false, runs, shuffled=s) for s in (1, 0)),
    )
    for name in "uniform", "Beta(.5, .5)", "2% positives":
        print(
            f"Power, {name}: batches, one fit:",
            power_in_batches(reported_laws()[name], 50).round(2),
        )
    for risk in Recall(0.8), Precision(0.8):
        shared, separate = (seconds_for_many_groups(risk, each) for each in (False, True))
        print(f"1,000 groups, {risk}: shared {shared:.1f} s, separate {separate:.1f} s")
