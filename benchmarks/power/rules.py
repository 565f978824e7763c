"""The cost that a cascade saves, and the widths of intervals."""

from functools import partial

import numpy as np
from sklearn.datasets import make_classification
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier

from ltt_sklearn import LTTCalibrator
from ltt_sklearn.procedures import Holm
from ltt_sklearn.risks import Accuracy, Coverage
from ltt_sklearn.rules import Cascade, PredictionInterval, QuantileInterval


def cost(runs=100):
    """Calibration rows are drawn from a pool, so the pool's figures are the true ones."""
    X, y = make_classification(
        70_000, n_informative=10, n_classes=3, class_sep=1.5, flip_y=0.01, random_state=0
    )
    models = [
        LogisticRegression(),
        HistGradientBoostingClassifier(max_iter=20, max_depth=4, random_state=0),
        MLPClassifier(max_iter=40, random_state=0),
    ]
    scores = np.stack([m.fit(X[:20_000], y[:20_000]).predict_proba(X[20_000:]) for m in models], 1)
    y = y[20_000:]
    print("Accuracy of each model:", (scores.argmax(axis=2) == y[:, None]).mean(axis=0).round(3))
    print("| Models | Target | Rows | Procedure | Certified | Missed | Saved | Best possible |")
    print("|---|---|---|---|---|---|---|---|")
    for used, costs in [([0, 2], [1, 20]), ([0, 1, 2], [1, 4, 20])]:
        pool, rule = scores[:, used], Cascade(costs=costs)

        top, is_right = pool.max(axis=2), pool.argmax(axis=2) == y[:, None]

        def truth(thresholds, top=top, is_right=is_right, costs=costs):
            stage = (top >= [*thresholds, 0]).argmax(axis=1)
            saved = 1 - np.cumsum(costs)[stage].mean() / costs[-1]
            return is_right[np.arange(len(y)), stage].mean(), saved

        axis = np.linspace(0.33, 1, 1000 if len(used) == 2 else 60)
        cells = np.reshape(np.meshgrid(*[axis] * (len(used) - 1)), (len(used) - 1, -1)).T
        front = np.array([truth(cell) for cell in cells])
        for target in (0.9, 0.95):
            best = front[front[:, 0] >= target, 1].max()
            for n_rows, procedure in [(1000, None), (1000, Holm()), (5000, None), (5000, Holm())]:
                found = []
                for run in range(runs):
                    rows = np.random.default_rng(run).integers(len(y), size=n_rows)
                    router = LTTCalibrator(
                        "precomputed", Accuracy(target), rule=rule, procedure=procedure
                    ).fit(pool[rows], y[rows])
                    accuracy, saved = truth(router.certificate_.setting.values())
                    found.append([router.certified_, accuracy < target, saved])
                certified, missed, saved = np.mean(found, axis=0)
                print(
                    f"| {len(used)} | {target} | {n_rows:,} | {'Holm' if procedure else 'Default'} "
                    f"| {certified:.2f} | {missed:.2f} | {saved:.0%} | {best:.0%} |",
                    flush=True,
                )


def width(runs=100):
    print("| Noise | Rule | Coverage | Mean width |\n|---|---|---|---|")
    noises = {
        "Normal, growing 30-fold": lambda X, rng: (
            (0.1 + 2.9 * X[:, 0] ** 2) * rng.normal(size=len(X))
        ),
        "Skewed, growing 30-fold": lambda X, rng: (
            (0.1 + 2.9 * X[:, 0] ** 2) * rng.exponential(size=len(X))
        ),
        "Normal, constant": lambda X, rng: rng.normal(size=len(X)),
    }
    for name, noise in noises.items():
        rng = np.random.default_rng(0)
        X = rng.random((55_000, 5))
        y = 3 * np.sin(6 * X[:, 1]) + noise(X, rng)
        (X, X_pool), (y, y_pool) = np.split(X, [5000]), np.split(y, [5000])
        boosted = partial(HistGradientBoostingRegressor, max_depth=3, random_state=0)
        mean = boosted().fit(X, y)
        spread = boosted().fit(X, np.abs(y - mean.predict(X)))
        low, high = (boosted(loss="quantile", quantile=q).fit(X, y) for q in (0.05, 0.95))
        for title, rule, models in [
            ("`PredictionInterval()`", PredictionInterval(), [mean]),
            ("`PredictionInterval(spread)`", PredictionInterval(), [mean, spread]),
            ("`QuantileInterval()`", QuantileInterval(), [low, high]),
        ]:
            pool, found = np.column_stack([m.predict(X_pool) for m in models]), []
            for run in range(runs):
                rows = np.random.default_rng(run).integers(len(pool), size=2000)
                ranges = LTTCalibrator("precomputed", Coverage(0.9), rule=rule)
                below, above = ranges.fit(pool[rows], y_pool[rows]).predict_interval(pool).T
                found.append(
                    [np.mean((below <= y_pool) & (y_pool <= above)), np.mean(above - below)]
                )
            print("| {} | {} | {:.3f} | {:.2f} |".format(name, title, *np.mean(found, axis=0)))
