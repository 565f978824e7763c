"""What the right to stop early costs: partial_fit beside one fit."""

import numpy as np

from ltt_sklearn import LTTCalibrator
from ltt_sklearn.risks import Precision
from tests.validity.laws import reported_laws
from tests.validity.simulation import quietly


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


def main(runs=50):
    print("| Scores | partial_fit, after five looks | One fit |\n|---|---|---|")
    for name in "uniform", "Beta(.5, .5)", "2% positives":
        stepwise, at_once = power_in_batches(reported_laws()[name], runs)
        print(f"| {name} | {stepwise:.2f} | {at_once:.2f} |")
