"""Data and a plain transcription of the rule, for the selection tests."""

from pathlib import Path

import numpy as np

from ltt_sklearn.selection import LocalFDR


def reference(name):
    return np.genfromtxt(Path(__file__).parents[1] / "data" / name, delimiter=",", names=True)


def blobs(n_rows, seed=0, gap=1.6):
    rng = np.random.default_rng(seed)
    y = (rng.random(n_rows) < 0.4).astype(int)
    return rng.normal(size=(n_rows, 3)) + gap * y[:, None], y


def standardized(X, like):
    return (X - like.mean(axis=0)) / like.std(axis=0)


def gaussian(a, b):
    return np.exp(-np.sum((a - b) ** 2))


def by_the_paper(lfdr, features, alpha, bound=None, cost=None, n_select=None, cap=1, g=gaussian):
    """Return "selected" or the reason against, for each row read, from inequalities 2.3 and 2.4."""
    cost = lfdr if cost is None else cost
    chosen, reasons, total, weight = [], [], 0, 0
    for t in range(len(lfdr)):
        if len(chosen) == n_select:
            break
        if lfdr[t] > cap:
            reasons.append("max_lfdr")
            continue
        if sum(cost[i] for i in [*chosen, t]) / (len(chosen) + 1) > alpha:
            reasons.append("risk")
            continue
        if bound is not None:
            pairs = [((1 - lfdr[i]) * (1 - lfdr[t]), g(features[i], features[t])) for i in chosen]
            sums = total + sum(w * value for w, value in pairs), weight + sum(w for w, _ in pairs)
            if sums[1] and sums[0] / sums[1] > bound:
                reasons.append("similarity")
                continue
            total, weight = sums
        chosen.append(t)
        reasons.append("selected")
    return np.array(reasons + ["unread"] * (len(lfdr) - len(reasons)))


class FirstColumn:
    """A model whose score is the first column."""

    def predict_proba(self, X):
        return np.asarray(X)[:, 0]


class TrustTheModel(LocalFDR):
    def tabulate(self, scores, is_target):
        return [0, 1], [1, 0]


def draw(n_rows, seed=0, chance=lambda score: score):
    """Return a score and two features, and labels that follow the score."""
    rng = np.random.default_rng(seed)
    X = np.column_stack([rng.beta(0.3, 0.3, n_rows), rng.normal(size=(n_rows, 2))])
    return X, (rng.random(n_rows) < chance(X[:, 0])).astype(int)
