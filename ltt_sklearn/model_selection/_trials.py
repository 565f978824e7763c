"""Running ``GridSearchCV`` over a calibrator's settings, and ranking what it finds."""

import copy
import warnings
from typing import Any

import numpy as np
from scipy.stats import rankdata
from sklearn.base import BaseEstimator, clone
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV, ParameterGrid

from ltt_sklearn._calibrator import LTTCalibrator
from ltt_sklearn._typing import Array
from ltt_sklearn.model_selection._folds import Table, quiet


def configured(calibrator: LTTCalibrator, settings: dict[str, Any]) -> LTTCalibrator:
    """Return an unfitted copy with these settings; a prefit model among them keeps its fit."""
    shared = {"estimator"} if calibrator._is_prefit else set()
    copies = {k: v if k in shared else clone(v, safe=False) for k, v in settings.items()}
    return clone(calibrator).set_params(**copies)


class Trial(BaseEstimator):
    """What ``GridSearchCV`` fits: its X is row numbers, so that all metadata follows the folds."""

    def __init__(
        self, calibrator: LTTCalibrator, table: Table, scorer: Any, yardstick: Any
    ) -> None:
        self.calibrator = calibrator
        self.table = table
        self.scorer = scorer
        self.yardstick = yardstick

    def __sklearn_clone__(self) -> "Trial":
        return copy.copy(self)

    def set_params(self, **settings: Any) -> "Trial":
        self.calibrator = configured(self.calibrator, settings).set_params(on_failure="warn")
        return self

    def fit(self, rows: Array) -> "Trial":
        part = self.table.take(rows)
        with quiet():
            self.calibrator.fit(part.X, part.y, **part.fit_params(self.calibrator))
        return self


def _measure(trial: Trial, rows: Array) -> dict[str, float]:
    fitted, part = trial.calibrator, trial.table.take(rows)
    if trial.scorer is None:
        if trial.yardstick is not None:
            fitted.objective_ = trial.yardstick
        score = fitted.score(part.X, part.y, **part.score_params(fitted._needs()))
    elif fitted.certified_:
        with quiet():
            needs = getattr(trial.scorer, "_needs", ())
            score = trial.scorer(fitted, part.X, part.y, **part.score_params(needs))
    else:
        score = -np.inf  # The fallback may score well, and must never beat a certificate.
    smallest = fitted.results_["p_value"].min()
    return {"score": score, "certified": float(fitted.certified_), "p_value": smallest}


def run_trials(
    trial: Trial, grid: ParameterGrid, folds: list[tuple[Array, Array]], **options: Any
) -> dict[str, Any]:
    """Return ``cv_results_``; ``options`` go to ``GridSearchCV``."""
    blocks = [dict(block) for block in grid.param_grid]
    for block in blocks:
        if trial.calibrator._is_prefit and "estimator" in block:  # The search clones each value.
            block["estimator"] = [
                FrozenEstimator(each) if hasattr(each, "get_params") else each
                for each in block["estimator"]
            ]
    search = GridSearchCV(trial, blocks, scoring=_measure, refit=False, cv=folds, **options)
    with quiet(), np.errstate(invalid="ignore"):
        # Here -inf is a result, "nothing certified", and _rank knows what to do with it.
        warnings.filterwarnings("ignore", "One or more of the test scores are non-finite")
        results = search.fit(np.arange(trial.table.y.shape[0])).cv_results_
    results["params"] = list(grid)
    results["rank_test_score"] = _rank(results, len(folds))
    del results["rank_test_certified"], results["rank_test_p_value"]
    return results


def _rank(results: dict[str, Any], n_folds: int) -> Array:
    """Rank by the mean score, which one fold without a certificate can make -inf.

    Ties go to the share of folds certified, then to the finite scores and, if no fold certified,
    to the smaller p-value. A candidate whose fit failed comes last.
    """
    scores = np.array([results[f"split{fold}_test_score"] for fold in range(n_folds)])
    certified, is_finite = results["mean_test_certified"], np.isfinite(scores)
    keys = np.column_stack(
        [
            ~np.isnan(results["mean_test_score"]),
            results["mean_test_score"],
            certified,
            np.where(is_finite, scores, 0).sum(axis=0) / np.maximum(is_finite.sum(axis=0), 1),
            np.where(certified > 0, 0, -results["mean_test_p_value"]),
        ]
    )
    order = np.unique(np.nan_to_num(-keys, nan=np.inf), axis=0, return_inverse=True)[1]
    return rankdata(order.ravel(), method="min").astype(np.int32)
