"""Compare shapes of UniformBand's boundary, and a mix with fixed sequences, on the tuning laws."""

import argparse
import itertools

import numpy as np
from laws import tuning_laws
from scipy.stats import binom

from ltt_sklearn.procedures import FixedSequence, _band

DELTA = 0.1
FIXED_GRID = np.linspace(0.99, 0, 100)


def evidence(scores, y, thresholds, alpha):
    """Return the correct rows and the p-value at each threshold."""
    correct, errors = (
        np.sum(y == label) - np.searchsorted(np.sort(scores[y == label]), thresholds)
        for label in (1, 0)
    )
    return correct, binom.cdf(errors, correct + errors, alpha)


def certified_thresholds(scores, y, alpha, sequence_share):
    thresholds = np.unique(scores[y == 1])
    correct, p = evidence(scores, y, thresholds, alpha)
    levels = _band.band_levels(correct, y.sum(), len(y), alpha, DELTA * (1 - sequence_share))
    found = thresholds[p <= levels]
    if sequence_share:
        p = evidence(scores, y, FIXED_GRID, alpha)[1]
        passed = FixedSequence(starts=[4, 14, 29]).reject(p, DELTA * sequence_share)
        found = np.append(found, FIXED_GRID[passed])
    return found


def power(shape, sequence_share, n_rows, runs):
    _band.shape = shape
    _band.exact_scale.cache_clear()
    ratios = []
    for law, target in itertools.product(tuning_laws().values(), (0.75, 0.85, 0.95)):
        best, rng = law.best_recall(target), np.random.default_rng(n_rows)
        for _ in range(runs if best else 0):
            found = certified_thresholds(*law.draw(n_rows, rng), 1 - target, sequence_share)
            ratios.append(law.recall(found).max(initial=0) / best)
    return np.mean(ratios)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    runs, sizes, chosen = parser.parse_args().runs, (150, 700, 3000), _band.shape
    candidates = {
        "Constant level": (lambda correct, peak: np.ones(len(correct)), 0),
        "Rising as √correct": (lambda correct, peak: np.sqrt(correct / 3000), 0),
        "Falling as 1 / √correct": (lambda correct, peak: 1 / np.sqrt(correct), 0),
        "Rising to a peak, then falling (the default)": (chosen, 0),
        "The default, with δ/4 for three fixed-sequence starts": (chosen, 0.25),
        "The default, with δ/2 for them": (chosen, 0.5),
    }
    print(f"| Boundary | {' | '.join(f'n = {n}' for n in sizes)} | Mean |\n" + "|---" * 5 + "|")
    for name, candidate in candidates.items():
        row = [power(*candidate, n_rows, runs) for n_rows in sizes]
        print(f"| {name} | {' | '.join(f'{v:.3f}' for v in [*row, np.mean(row)])} |", flush=True)
