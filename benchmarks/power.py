"""Power under a precision target, beside MAPIE, on the same calibration rows.

Power is the true recall at the chosen threshold over the best recall that meets the target, and
0 when nothing is certified.
"""

import argparse
import itertools
import warnings

import numpy as np
from laws import reported_laws
from mapie.risk_control import BinaryClassificationController, FWERFixedSequenceTesting

from ltt_sklearn import LTTCalibrator
from ltt_sklearn.risks import Precision


def two_columns(scores):
    return np.column_stack([1 - scores, scores])


def ours(scores, y, target):
    setting = LTTCalibrator("precomputed", Precision(target)).fit(scores, y).best_lambda_
    return setting and setting["threshold"]


def mapie(**options):
    def choose(scores, y, target):
        controller = BinaryClassificationController(two_columns, "precision", target, **options)
        return controller.calibrate(scores, y).best_predict_param

    return choose


METHODS = {
    "ltt_sklearn": ours,
    "MAPIE default": mapie(),
    "MAPIE Bonferroni": mapie(fwer_method="bonferroni"),
    "MAPIE 10 starts": mapie(fwer_method=FWERFixedSequenceTesting(n_starts=10)),
}


def cell(law, target, n_rows, runs):
    """Return each method's power, and its share of false certificates."""
    rng, best = np.random.default_rng([n_rows, round(100 * target)]), law.best_recall(target)
    power, false = np.zeros((2, runs, len(METHODS)))
    for run in range(runs):
        scores, y = law.draw(n_rows, rng)
        for k, method in enumerate(METHODS.values()):
            if (threshold := method(scores, y, target)) is not None:
                power[run, k] = law.recall(threshold) / best
                false[run, k] = law.precision(threshold) < target
    return power.mean(axis=0), false.mean(axis=0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    runs = parser.parse_args().runs
    warnings.simplefilter("ignore")  # Both libraries warn whenever nothing is certified.
    print(f"| Law | Target | n | {' | '.join(METHODS)} |\n" + "|---" * 7 + "|")
    table, sizes = [], (200, 1000, 5000)
    for (name, law), target, n_rows in itertools.product(
        reported_laws().items(), (0.8, 0.9), sizes
    ):
        table.append(cell(law, target, n_rows, runs))
        values = " | ".join(f"{value:.2f}" for value in table[-1][0])
        print(f"| {name} | {target} | {n_rows} | {values} |", flush=True)
    power, false = np.transpose(table, (1, 0, 2))
    for k, n_rows in enumerate(sizes):
        print(f"Mean at n = {n_rows}:", power[k :: len(sizes)].mean(axis=0).round(3))
    print("Mean:", power.mean(axis=0).round(3))
    print(f"Least lead over MAPIE's default in any cell: {(power[:, 0] - power[:, 1]).min():.3f}")
    print("Most false choices in any cell:", false.max(axis=0))
