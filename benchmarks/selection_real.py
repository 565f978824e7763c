"""The default selector on published model outputs, whose probabilities pile up at 0 and 1.

python benchmarks/selection_real.py --scores FOLDER

The folder must hold NAME_test_set_pyx.npy and NAME_test_set_original_labels.npy for imdb, cifar10
and mnist (from github.com/cleanlab/label-errors; labels by the authors of each data set).
"""

import argparse
import warnings
from pathlib import Path

import numpy as np

from ltt_sklearn import IICOSSelector
from ltt_sklearn.exceptions import SelectionStallWarning
from ltt_sklearn.risks import FalseDiscoveryRate
from ltt_sklearn.selection import KernelLFDR, LogisticLFDR

TARGETS = {"imdb": 1, "cifar10": 3, "mnist": 8}  # Positive reviews, cats and eights.
ESTIMATES = {
    "Default": lambda scores: None,
    "Kernel on probabilities": lambda scores: KernelLFDR(0.9 * scores.std() * len(scores) ** -0.2),
    "LogisticLFDR": lambda scores: LogisticLFDR(),
}


def achievable(scores, wanted, alpha):
    """Return the most rows that a threshold can pick within alpha, knowing the labels."""
    order = np.argsort(-scores)
    counts = np.arange(1, len(scores) + 1)
    is_cut = np.append(np.diff(scores[order]) < 0, True)
    return counts[is_cut & (np.cumsum(~wanted[order]) <= alpha * counts)].max(initial=1)


def run(scores, wanted, n_labels, estimate, alpha, draws):
    """Return each draw's number of picks, false share, and picks over the achievable picks."""
    results = []
    for draw in range(draws):
        own, new = np.split(np.random.default_rng(draw).permutation(len(scores)), [n_labels])
        selector = IICOSSelector(
            "precomputed", FalseDiscoveryRate(alpha), lfdr=estimate(scores[own])
        )
        picks = wanted[new][selector.fit(scores[own], wanted[own]).select(scores[new])]
        most = achievable(scores[new], wanted[new], alpha)
        results.append((len(picks), np.sum(~picks) / max(len(picks), 1), len(picks) / most))
    return np.array(results).T


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scores", type=Path, required=True, help="the folder of scores")
    parser.add_argument("--data", nargs="+", choices=list(TARGETS), default=list(TARGETS))
    parser.add_argument("--alpha", type=float, default=0.05)
    parser.add_argument("--draws", type=int, default=200)
    options = parser.parse_args()
    warnings.simplefilter("ignore", SelectionStallWarning)
    print("| Scores | Labels | Local FDR | Empty | Share of achievable picks | False share |")
    print("|---|---|---|---|---|---|")
    for name in options.data:
        scores = np.load(options.scores / f"{name}_test_set_pyx.npy")[:, TARGETS[name]]
        wanted = np.load(options.scores / f"{name}_test_set_original_labels.npy") == TARGETS[name]
        for n_labels in (300, 1000, 5000):
            for label, estimate in ESTIMATES.items():
                count, false, share = run(
                    scores, wanted, n_labels, estimate, options.alpha, options.draws
                )
                print(
                    f"| {name} | {n_labels:,} | {label} | {np.mean(count == 0):.1%} "
                    f"| {share.mean():.2f} "
                    f"| {false.mean():.4f} ± {false.std() / len(false) ** 0.5:.4f} |",
                    flush=True,
                )
