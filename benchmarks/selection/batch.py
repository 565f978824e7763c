"""Selection from a whole batch, and streams that learn from labels."""

import numpy as np

from ltt_sklearn import IICOSSelector
from ltt_sklearn.selection import ConformalSelector, LocalFDR

ALPHA, N_SELECT, MAX_EXCESS, N_STREAM = 0.1, 300, 10, 5000
# The true chance that a row is false, given the chance that the selector believes.
TRUTHS = {
    "The local FDR is right": lambda lfdr: lfdr,
    "The truth is twice as bad": lambda lfdr: np.minimum(2 * lfdr, 1),
    "The model is useless": lambda lfdr: np.full(len(lfdr), 0.5),
}


class TrustTheModel(LocalFDR):
    def tabulate(self, scores, is_target):
        return [0, 1], [1, 0]


def mean_and_error(values):
    return f"{np.mean(values):.3f} ± {np.std(values) / len(values) ** 0.5:.3f}"


def bh(runs=1000):
    """Every wanted row outscores all others, which takes the rate closest to α."""
    rng = np.random.default_rng(0)

    def sample(n_rows, tied):
        y = rng.random(n_rows) < 0.3
        return 50 * y + (rng.integers(50, size=n_rows) if tied else 50 * rng.random(n_rows)), y

    for n_labels, tied in [(50, False), (50, True), (2000, False), (2000, True)]:
        shares = []
        for _ in range(runs):
            selector = ConformalSelector("precomputed", "bh", alpha=ALPHA)
            scores, y = sample(1000, tied)
            selected = selector.fit(*sample(n_labels, tied)).select(scores)
            shares.append(np.sum(selected & ~y) / max(selected.sum(), 1))
        print(f"| {n_labels:,} | {'Tied' if tied else 'Untied'} | {mean_and_error(shares)} |")


def run_with_labels(selector, scores, y):
    """Give each pick's label before the next row; return the picks."""
    stream = selector.start_stream(max_excess=MAX_EXCESS)
    for t in np.flatnonzero(scores >= 1 - 3 * ALPHA):  # The others can never be picked.
        if stream.update(scores[t])[0]:
            stream.observe(stream.n_seen - 1, y[t])
            yield t
        if stream.done or (stream.estimated_risk - ALPHA) * stream.n_selected > MAX_EXCESS:
            return


def feedback(runs=100):
    """The believed local FDR is uniform on [0, 1]."""
    selector = IICOSSelector("precomputed", lfdr=TrustTheModel(), n_select=N_SELECT)
    selector.fit([0.0, 1.0], [0, 1])
    for name, truth in TRUTHS.items():
        rng, without, shares, counts = np.random.default_rng(0), [], [], []
        for _ in range(runs):
            lfdr = rng.random(N_STREAM)
            y = rng.random(N_STREAM) >= truth(lfdr)
            without.append(np.mean(~y[selector.select(1 - lfdr)]))
            false = ~y[list(run_with_labels(selector, 1 - lfdr, y))]
            assert false.sum() <= ALPHA * len(false) + MAX_EXCESS + 1
            shares.append(false.mean())
            counts.append(len(false))
        print(
            f"| {name} | {mean_and_error(without)} | {mean_and_error(shares)} "
            f"| {np.mean(counts):.0f} | {np.mean(np.equal(counts, N_SELECT)):.0%} |",
            flush=True,
        )
