"""The default selector on published model outputs, whose probabilities pile up at 0 and 1.

The folder must hold NAME_test_set_pyx.npy and NAME_test_set_original_labels.npy for imdb, cifar10
and mnist (from github.com/cleanlab/label-errors; labels by the authors of each data set).
"""

import numpy as np

from ltt_sklearn import IICOSSelector
from ltt_sklearn.risks import FalseDiscoveryRate
from ltt_sklearn.selection import KernelLFDR, LogisticLFDR

ALPHA = 0.05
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


def main(scores, runs=None):
    print("| Scores | Labels | Local FDR | Empty | Share of achievable picks | False share |")
    print("|---|---|---|---|---|---|")
    folder = scores
    for name in TARGETS:
        draws = runs or (200 if name == "imdb" else 100)
        scores = np.load(folder / f"{name}_test_set_pyx.npy")[:, TARGETS[name]]
        wanted = np.load(folder / f"{name}_test_set_original_labels.npy") == TARGETS[name]
        for n_labels in (300, 1000, 5000):
            for label, estimate in ESTIMATES.items():
                count, false, share = run(scores, wanted, n_labels, estimate, ALPHA, draws)
                print(
                    f"| {name} | {n_labels:,} | {label} | {np.mean(count == 0):.1%} "
                    f"| {share.mean():.2f} "
                    f"| {false.mean():.4f} ± {false.std() / len(false) ** 0.5:.4f} |",
                    flush=True,
                )
