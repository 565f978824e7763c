"""Power under a precision target, beside MAPIE, on the same calibration rows.

Power is the true recall at the chosen threshold over the best recall that meets the target, and
0 when nothing is certified.
"""

import itertools

import numpy as np
from mapie.risk_control import BinaryClassificationController, FWERFixedSequenceTesting

from ltt_sklearn import LTTCalibrator
from ltt_sklearn.risks import Precision
from tests.validity.laws import reported_laws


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


def mapie_split(scores, y, target):
    """Learn the order on 30% of the rows, with a tenth of MAPIE's steps to save time."""
    controller = BinaryClassificationController(
        two_columns, "precision", target, fwer_method="split_fixed_sequence"
    )
    cut, steps = round(0.3 * len(y)), np.logspace(-25, 0, 100)
    controller.learn_fixed_sequence_order(scores[:cut], y[:cut], steps, binary=True)
    return controller.calibrate(scores[cut:], y[cut:]).best_predict_param


METHODS = {
    "ltt_sklearn": ours,
    "MAPIE default": mapie(),
    "MAPIE Bonferroni": mapie(fwer_method="bonferroni"),
    "MAPIE 1 start": mapie(fwer_method="fixed_sequence"),
    "MAPIE 10 starts": mapie(fwer_method=FWERFixedSequenceTesting(n_starts=10)),
    "MAPIE split": mapie_split,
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


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def with_best(power):
    """Append the power of MAPIE's best option, chosen with hindsight in each cell."""
    return np.append(power, power[1:].max())


def main(runs=100):
    header, sizes = ["Law", "Target", "n", *METHODS, "MAPIE's best"], (200, 1000, 5000)
    row(*header)
    row(*["---"] * len(header))
    laws = reported_laws()
    cells, powers, falses = list(itertools.product(laws, (0.8, 0.9), sizes)), [], []
    for name, target, n_rows in cells:
        power, false = cell(laws[name], target, n_rows, runs)
        powers.append(with_best(power))
        falses.append(false)
        row(name, target, n_rows, *(f"{value:.3f}" for value in powers[-1]))
    for k, n_rows in enumerate(sizes):
        print(f"Mean at n = {n_rows}:", np.mean(powers[k :: len(sizes)], axis=0).round(3))
    print("Mean:", np.mean(powers, axis=0).round(3))
    print("Most false choices in any cell:", np.max(falses, axis=0))
    for (name, target, n_rows), power in zip(cells, powers, strict=True):
        if power[-1] > power[0]:
            winner = list(METHODS)[power.argmax()]
            print(f"{winner} wins on {name}, {target}, n = {n_rows}: by {power[-1] - power[0]:.3f}")
