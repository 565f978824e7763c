"""What a fitted calibrator or selector does on rows that it has not seen."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

from ltt_sklearn._calibration._calibrator import LTTCalibrator
from ltt_sklearn._calibration._plan import in_groups, state_constraints
from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._model._labels import as_target
from ltt_sklearn._utils._typing import Array
from ltt_sklearn.risks import RiskFunction
from ltt_sklearn.selection import SelectionReport
from ltt_sklearn.selection._costs import as_constraint
from ltt_sklearn.selection._selector import IICOSSelector


class Losses(NamedTuple):
    """One constraint, and the losses of the rows that count, on the p-values' scale."""

    constraint: Constraint
    values: Array

    @property
    def estimate(self) -> float:
        """The metric as the user named it; NaN if no row counts."""
        return float(self.constraint._to_metric(self.values.mean())) if len(self.values) else np.nan


def unwrap(estimator: Any, X: Any = None) -> tuple[Any, Any]:
    """Return the calibrator or selector inside searches and Pipelines, and X as it arrives."""
    inner = estimator
    while not isinstance(inner, (LTTCalibrator, IICOSSelector)):
        if isinstance(inner, Pipeline):
            X = X if X is None or len(inner) == 1 else inner[:-1].transform(X)
            inner = inner[-1]
        elif isinstance(inner, BaseEstimator) and hasattr(inner, "calibrator"):
            inner = getattr(inner, "best_estimator_", inner.calibrator)
        elif isinstance(inner, BaseEstimator) and hasattr(inner, "refit"):
            inner = getattr(inner, "best_estimator_", inner.estimator)
        else:
            raise TypeError(
                "estimator must be an LTTCalibrator or an IICOSSelector, or a search or Pipeline "
                f"that ends in one; got {type(inner).__name__}."
            )
    return inner, X


def constraints_of(fitted: Any) -> list[Constraint]:
    """Return what a fitted calibrator or selector holds to."""
    if isinstance(fitted, LTTCalibrator):
        return fitted.constraints_
    return [as_constraint(fitted.risk_)]


def calibrator_losses(
    calibrator: LTTCalibrator, risks: list[RiskFunction], X: Any, y: Any, params: dict[str, Any]
) -> list[Losses]:
    """Return the losses at the chosen λ, for each risk and each group among these rows."""
    needs = tuple(name for risk in risks for name in risk._needs())
    outcome, target = calibrator._outcome(X, y, needs, params), as_target(y)
    found = []
    for risk, overall in zip(
        risks, state_constraints(risks, calibrator.rule_, outcome.kind), strict=True
    ):
        values, counted = risk._unit_losses(overall, outcome)
        counted = np.ones(len(values), bool) if counted is None else counted
        groups = risk._groups(calibrator._task, target, outcome.data)
        for code, constraint in enumerate(in_groups(overall, groups)):
            rows = counted if groups is None else counted & (groups[0] == code)
            found.append(Losses(constraint, values[rows].astype(np.float64)))
    return found


def selector_losses(selector: IICOSSelector, report: SelectionReport) -> Losses:
    """Return the cost of each selection of a stream."""
    constraint = constraints_of(selector)[0]
    totals = (report.realized_cost * report.n_selected)[report.selected]
    values = constraint._to_unit(np.diff(totals, prepend=0))
    if constraint.bounded:  # Differences of running means carry rounding.
        values = values.round() if constraint.binary else values.clip(0, 1)
    return Losses(constraint, values)


def stream_metrics(report: SelectionReport) -> dict[str, float]:
    """Return the figures at the end of a stream; NaN where one is undefined."""
    return {
        "false_selection_proportion": float(report.false_selection_proportion[-1]),
        "cost": float(report.realized_cost[-1]),
        "similarity": float(report.similarity[-1]),
        "stopping_time": float(report.stopping_time or np.nan),
        "n_selected": float(report.n_selected[-1]),
    }
