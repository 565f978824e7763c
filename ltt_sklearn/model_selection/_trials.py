"""Running ``GridSearchCV`` over a calibrator's settings, and ranking what it finds."""

import copy
import warnings
from typing import Any

import numpy as np
from scipy.stats import rankdata
from sklearn.base import BaseEstimator, clone
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV, ParameterGrid

from ltt_sklearn._calibration._calibrator import LTTCalibrator
from ltt_sklearn._model._wrapper import is_prefit, requested
from ltt_sklearn._utils._declarations import declared
from ltt_sklearn._utils._typing import Array
from ltt_sklearn.model_selection._folds import Table, quiet
from ltt_sklearn.model_selection._scorers import Scorer
from ltt_sklearn.rules import DecisionRule


def _fitted_models(calibrator: LTTCalibrator) -> set[str]:
    """Return the settings whose values are models that are already fitted."""
    models = {"rule__spread", "rule__uncertainty"}
    if isinstance(calibrator.rule, DecisionRule):
        models |= {f"rule__{name}" for name in declared(calibrator.rule).models}
    return models | {"estimator"} if is_prefit(calibrator.cv) else models


def configured(calibrator: LTTCalibrator, settings: dict[str, Any]) -> LTTCalibrator:
    """Return an unfitted copy with these settings; a prefit model among them keeps its fit."""
    shared = _fitted_models(calibrator)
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


def _score(trial: Trial, rows: Array) -> float:
    fitted, part = trial.calibrator, trial.table.take(rows)
    if trial.scorer is None:
        if trial.yardstick is not None:
            fitted.objective_ = trial.yardstick
        return fitted.score(part.X, part.y, **part.score_params(requested(fitted, "score")))
    if not fitted.certified_:
        return -np.inf  # The fallback may score well, and must never beat a certificate.
    with quiet():
        needs = trial.scorer._needs if isinstance(trial.scorer, Scorer) else ()
        return trial.scorer(fitted, part.X, part.y, **part.score_params(needs))


def _certified(trial: Trial, rows: Array) -> float:
    return float(trial.calibrator.certified_)


def _p_value(trial: Trial, rows: Array) -> float:
    return np.fmin.reduce(trial.calibrator.results_["p_value"], initial=1.0)  # delta=None has NaN.


def run_trials(
    trial: Trial, grid: ParameterGrid, folds: list[tuple[Array, Array]], **options: Any
) -> dict[str, Any]:
    """Return ``cv_results_``; ``options`` go to ``GridSearchCV``."""
    blocks = [dict(block) for block in grid.param_grid]
    for block in blocks:
        for name in _fitted_models(trial.calibrator) & set(block):  # The search clones each value.
            block[name] = [
                FrozenEstimator(each) if hasattr(each, "get_params") else each
                for each in block[name]
            ]
    scoring = {"score": _score, "certified": _certified, "p_value": _p_value}
    search = GridSearchCV(trial, blocks, scoring=scoring, refit=False, cv=folds, **options)
    with quiet(), np.errstate(invalid="ignore"):
        # Here -inf is a result, "nothing certified", and _rank knows what to do with it.
        warnings.filterwarnings("ignore", "One or more of the test scores are non-finite")
        results = search.fit(np.arange(len(trial.table))).cv_results_
    if np.isnan(results["mean_test_score"]).all():
        raise ValueError(
            "No candidate has a score on every fold, so there is no winner. Pass "
            "error_score='raise' to see the first error; the warnings show them too."
        )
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
