"""Recall at a certified precision of 90%, against the labels spent, for chosen and random rows.

The rows are simulated, and about 9% are positive. It needs the plot extra, and writes its figure to
the current directory.
"""

import warnings

import matplotlib.pyplot as plt
import numpy as np
from scipy.special import expit

from ltt_sklearn import LTTCalibrator
from ltt_sklearn.exceptions import NotCertifiedWarning
from ltt_sklearn.labeling import ActiveCalibrator
from ltt_sklearn.risks import Precision

BUDGETS, N_POOLS = (50, 100, 200, 400, 800, 1600), 12
rng = np.random.default_rng(0)
warnings.simplefilter("ignore", NotCertifiedWarning)  # Such a run flags nothing: its recall is 0.


def draw(n_rows):
    scores = expit(4 * rng.normal(size=n_rows) - 6)
    return scores, (rng.random(n_rows) < scores).astype(int)


def chosen_rows(scores, y, budget):
    seed = rng.integers(2**31)
    active = ActiveCalibrator("precomputed", Precision(0.9), budget=budget, random_state=seed)
    active.fit(scores, lambda rows: y[rows])
    return active, active.n_labels_


def random_rows(scores, y, budget):
    return LTTCalibrator("precomputed", Precision(0.9), random_state=0).fit(
        scores[:budget], y[:budget]
    ), budget


pools, (new_scores, new_y) = [draw(20_000) for _ in range(N_POOLS)], draw(100_000)
_, ax = plt.subplots(layout="constrained")
for name, method in [("Chosen rows", chosen_rows), ("Random rows", random_rows)]:
    means = []
    for budget in BUDGETS:
        runs = [method(*pool, budget) for pool in pools]
        results = [(spent, fitted.select(new_scores[new_y == 1]).mean()) for fitted, spent in runs]
        means.append(np.mean(results, axis=0))
        print(f"{name}: {means[-1][0]:.0f} labels, recall {means[-1][1]:.2f}")
    ax.plot(*np.transpose(means), marker="o", label=name)

hits = new_y[np.argsort(-new_scores)].cumsum()
best = hits[hits >= 0.9 * np.arange(1, len(hits) + 1)].max() / hits[-1]
ax.axhline(best, color="grey", linestyle="--", label="The most at 90% precision")
ax.set(xscale="log", xlabel="Labels spent", ylabel=f"Recall on new rows, mean of {N_POOLS} pools")
ax.set_xticks(BUDGETS, map(str, BUDGETS))
ax.minorticks_off()
ax.set_title("Recall at a certified precision of 90%")
ax.legend()
ax.figure.savefig("plot_label_budget.png", dpi=100)
