"""Default settings on published model outputs, each file standing for the whole population.

The folder must hold coco-tresnetxl.npz (from github.com/aangelopoulos/ltt; labels by the COCO
project) and cifar10_test_set_pyx.npy with cifar10_test_set_original_labels.npy (from
github.com/cleanlab/label-errors; labels by the authors of CIFAR-10).
"""

import numpy as np

from ltt_sklearn import LTTCalibrator
from ltt_sklearn.risks import Accuracy, FalseDiscoveryRate


def coco(folder):
    file = np.load(folder / "coco-tresnetxl.npz")
    scores, y = file["sgmd"], file["labels"].astype(bool)
    # Each entry's effect on the population's sums, from the highest score in its row down.
    order = np.argsort(-scores, axis=1)
    cuts = np.take_along_axis(scores, order, axis=1).astype(float).ravel()
    hits = np.take_along_axis(y, order, axis=1).cumsum(axis=1)
    false_share, found = 1 - hits / np.arange(1, 81), hits / y.sum(axis=1, keepdims=True)
    steps = [np.diff(each, prepend=0).ravel() / len(y) for each in (false_share, found)]
    fdr, recall = (above(cuts, step) for step in steps)
    return scores, y, lambda thresholds: fdr(thresholds) > 0.1, recall


def cifar10(folder):
    scores = np.load(folder / "cifar10_test_set_pyx.npy")
    y = np.load(folder / "cifar10_test_set_original_labels.npy")
    answered = above(scores.max(axis=1), np.full(len(y), 1 / len(y)))
    wrong = above(scores.max(axis=1), (scores.argmax(axis=1) != y) / len(y))
    return scores, y, lambda thresholds: wrong(thresholds) > 0.02 * answered(thresholds), answered


def above(cuts, weights):
    """Return the function that sums the weights of the cuts at or above each threshold."""
    order = np.argsort(cuts)
    ordered, sums = cuts[order].astype(float), np.append(np.cumsum(weights[order][::-1])[::-1], 0)
    return lambda thresholds: sums[np.searchsorted(ordered, thresholds)]


def run(population, risk, n_rows, draws):
    scores, y, is_null, usefulness = population
    useful, false = np.zeros((2, draws))
    for draw in range(draws):
        rows = np.random.default_rng(draw).integers(len(y), size=n_rows)
        fitted = LTTCalibrator("precomputed", risk).fit(scores[rows], y[rows])
        if fitted.certified_:
            useful[draw] = usefulness(fitted.best_lambda_["threshold"])
            false[draw] = is_null([each["threshold"] for each in fitted.certified_lambdas_]).any()
    return f"{n_rows:,} | {useful.mean():.3f} | {false.mean():.3f}"


def main(scores, runs=1000):
    print("| Job | Rows | True usefulness | False certificates |\n|---|---|---|---|")
    for name, load, risk, n_rows in [
        ("COCO, FDR at most 0.1: recall", coco, FalseDiscoveryRate(0.1), 500),
        ("CIFAR-10, accuracy at least 0.98: share answered", cifar10, Accuracy(0.98), 2000),
    ]:
        print(f"| {name} | {run(load(scores), risk, n_rows, runs)} |", flush=True)
