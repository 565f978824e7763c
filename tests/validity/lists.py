"""Least favourable problems on lists, whose true risks are known in closed form."""

import numpy as np

from ltt_sklearn import LTTCalibrator
from ltt_sklearn.risks import HitRate, NoFalseItems, PerGroup
from ltt_sklearn.rules import LabelSet, TopK

TARGET = 0.8
WAYS = ("fit", "groups", "segments", "partial_fit", "best")


def _claims(rng, n_rows):
    """All the false claims of an answer share one uniform score."""
    labels = [np.arange(size) % 2 == 1 for size in rng.integers(1, 6, n_rows)]
    return [np.where(t, 0.9, u) for t, u in zip(labels, rng.random(n_rows), strict=True)], labels


def _passages(rng, n_rows):
    """The one true item has a uniform score, and is never proposed in a tenth of the rows."""
    best = np.where(rng.random(n_rows) < 0.1, -np.inf, rng.random(n_rows))
    labels = [np.arange(size) == 0 for size in rng.integers(1, 6, n_rows)]
    return [np.where(t, u, 0.5) for t, u in zip(labels, best, strict=True)], labels


def _ranked(rng, n_rows):
    """The true item's rank is uniform up to 101, so that k=80 just misses the target."""
    labels = [np.arange(rank + 1) == rank for rank in rng.integers(101, size=n_rows)]
    return [np.zeros(len(each)) for each in labels], labels


# The rows, the risk, the rule, and the true metric at a setting.
PROBLEMS = {
    "NoFalseItems": (_claims, NoFalseItems, LabelSet, lambda threshold: np.clip(threshold, 0, 1)),
    "HitRate": (_passages, HitRate, LabelSet, lambda threshold: 0.9 * np.clip(1 - threshold, 0, 1)),
    "TopK": (_ranked, HitRate, TopK, lambda k: min(k / 101, 1)),
}


def list_is_false(rng, problem, way, n_rows=150):
    """Tell whether one fit certifies a setting that misses its target."""
    draw, risk, rule, metric = PROBLEMS[problem]
    X, y = draw(rng, n_rows)
    risk, params = risk("best" if way == "best" else TARGET), {}
    if way == "groups":  # Copies add no evidence.
        X, y, params = X * 3, y * 3, {"groups": np.tile(np.arange(n_rows), 3)}
    if way == "segments":
        risk = PerGroup(risk, "topic", separate=True)
        params = {"topic": np.arange(n_rows) % 2}
    fitted = LTTCalibrator("precomputed", risk, rule=rule(), random_state=int(rng.integers(2**31)))
    if way == "partial_fit":
        for start in range(0, n_rows, 50):
            fitted.partial_fit(X[start : start + 50], y[start : start + 50])
    else:
        fitted.fit(X, y, **params)
    results, name = fitted.results_, fitted.constraints_[0].name
    (values,) = (column for key, column in results.items() if key.startswith("param_"))
    passed = results[f"{name}_estimate"] >= TARGET if way == "no test" else results["certified"]
    promised = results[f"{name}_bound"][passed] if way == "best" else TARGET
    return bool((np.array([metric(value) for value in values[passed]]) < promised).any())
