"""The default selector with few wanted calibration rows, with and without its floor."""

from functools import partial

import numpy as np
from scipy.special import expit, logit

from ltt_sklearn import IICOSSelector
from ltt_sklearn.risks import FalseDiscoveryRate
from ltt_sklearn.selection import KernelLFDR, LocalFDR

ALPHA, N_STREAM = 0.05, 3000


class NoFloor(LocalFDR):
    """The default estimate on probabilities, before it is floored."""

    def tabulate(self, scores, is_target):
        return KernelLFDR()._tabulate_probabilities(scores, is_target)


def two_normals(rng, n_rows, share, gap, mislabelled=0.0):
    """Return the exact probabilities of two unit normals, and labels; some wanted ones are lost."""
    wanted = rng.random(n_rows) < share
    scores = expit(gap * rng.normal(gap * wanted) - gap**2 / 2 + logit(share))
    return scores, wanted & (rng.random(n_rows) >= mislabelled)


def imdb(folder):
    scores = np.load(folder / "imdb_test_set_pyx.npy")[:, 1]
    wanted = np.load(folder / "imdb_test_set_original_labels.npy") == 1

    def draw(rng, n_rows):
        rows = rng.choice(len(scores), n_rows, replace=False)
        return scores[rows], wanted[rows]

    return draw


def measure(draw, n_labels, lfdr, n_draws):
    """Return the means of the false share and of the true picks, and their standard errors."""
    results = []
    for seed in range(n_draws):
        scores, wanted = draw(np.random.default_rng(seed), n_labels + N_STREAM)
        selector = IICOSSelector("precomputed", FalseDiscoveryRate(ALPHA), lfdr=lfdr)
        selector.fit(scores[:n_labels], wanted[:n_labels])
        picks = wanted[n_labels:][selector.select(scores[n_labels:])]
        results.append((np.sum(~picks) / max(len(picks), 1), picks.sum()))
    return np.mean(results, axis=0), np.std(results, axis=0) / n_draws**0.5


def main(scores=None, runs=500):
    tenth = partial(two_normals, share=0.1, gap=3.5)
    problems = [
        ("2% wanted, α nearly out of reach", partial(two_normals, share=0.02, gap=2.5), 1000),
        ("10% wanted, a fifth of them labelled unwanted", partial(tenth, mislabelled=0.2), 300),
        ("10% wanted", tenth, 300),
        ("10% wanted", tenth, 2000),
    ]
    if scores:
        problems.append(("IMDB", imdb(scores), 300))
    print("| Problem | Labels | False share | True picks | No floor: false share | True picks |")
    print("|---|---|---|---|---|---|")
    is_valid = True
    for name, draw, n_labels in problems:
        cells = [name, f"{n_labels:,}"]
        for lfdr in (None, NoFloor()):
            (false, picks), errors = measure(draw, n_labels, lfdr, runs)
            cells += [f"{false:.3f} ± {errors[0]:.3f}", f"{picks:.0f} ± {errors[1]:.0f}"]
            if lfdr is None:
                is_valid &= false <= ALPHA + 3 * errors[0]
        print(f"| {' | '.join(cells)} |", flush=True)
    return bool(is_valid)
