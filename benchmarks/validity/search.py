"""False certificates of GridSearchCV and of LTTCalibratorCV, on the same problem.

The search is over 21 ways to flag rows, for a precision of 0.8 at delta = 0.1. Twenty flag a fifth
of the rows with a true precision of 0.795. One flags a tenth with a true precision of 0.95.
"""

import warnings

import numpy as np
from sklearn.model_selection import GridSearchCV

from ltt_sklearn import LTTCalibrator
from ltt_sklearn.exceptions import NotCertifiedWarning
from ltt_sklearn.model_selection import LTTCalibratorCV
from ltt_sklearn.risks import Precision
from ltt_sklearn.rules import FunctionRule

N_BAD, BASE_RATE, GOOD_PRECISION = 20, 0.795, 0.95


def flag(scores, column):
    return scores[:, column] > 0


def draw(n_rows, rng):
    """Return a 0/1 column for each way to flag, the good one last, and the labels."""
    y = rng.random(n_rows) < BASE_RATE
    chance = 0.1 * np.where(y, GOOD_PRECISION / BASE_RATE, (1 - GOOD_PRECISION) / (1 - BASE_RATE))
    bad = rng.random((n_rows, N_BAD)) < 0.2
    return np.column_stack([bad, rng.random(n_rows) < chance]).astype(float), y.astype(int)


def simulate(n_runs, n_rows=2000, n_folds=5):
    """Return, for each search, the shares of runs with a false and with a true certificate."""
    calibrator = LTTCalibrator("precomputed", Precision(0.8), rule=FunctionRule(flag))
    grid = {"lambda_grid": [[column] for column in range(N_BAD + 1)]}
    searches = {
        "GridSearchCV": GridSearchCV(calibrator, grid, cv=n_folds),
        "LTTCalibratorCV": LTTCalibratorCV(calibrator, grid, cv=n_folds),
    }
    chosen = {name: [] for name in searches}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", NotCertifiedWarning)
        for seed in range(n_runs):
            X, y = draw(n_rows, np.random.default_rng(seed))
            for name, search in searches.items():
                chosen[name].append(search.fit(X, y).best_estimator_.best_lambda_)
    return {
        name: (
            np.mean([each is not None and each["column"] < N_BAD for each in settings]),
            np.mean([each is not None and each["column"] == N_BAD for each in settings]),
        )
        for name, settings in chosen.items()
    }


def main(runs=150):
    print("| Search | False certificates | True certificates |\n|---|---|---|")
    for name, shares in simulate(runs).items():
        cells = [f"{p:.3f} ± {np.sqrt(p * (1 - p) / runs):.3f}" for p in shares]
        print(f"| `{name}` | {' | '.join(cells)} |")
