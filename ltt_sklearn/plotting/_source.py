"""What the displays read from a fitted estimator. No other file of this package reads one."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from ltt_sklearn._calibration._calibrator import LTTCalibrator
from ltt_sklearn._certification._certify import parameter_columns
from ltt_sklearn._certification._objective import make_objective
from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._utils._typing import Array
from ltt_sklearn.model_selection._held_out import constraints_of, unwrap
from ltt_sklearn.selection._reader import read
from ltt_sklearn.selection._selector import IICOSSelector


@dataclass(frozen=True, eq=False)
class Evidence:
    """One constraint on the tested rows: its metric, the rows that count and its test at each λ."""

    constraint: Constraint
    estimate: Array
    count: Array
    p_value: Array


@dataclass(frozen=True, eq=False)
class Tested:
    """The λ that an estimator tested, and the outcome. Each array has one value for each λ."""

    parameters: dict[str, Array]
    evidence: list[Evidence]
    certified: Array
    best_index: int | None
    closest_index: int  # The chosen λ or, with none, the one with the smallest p-value.
    objective: Array  # As people state it: a cost is positive.
    objective_name: str
    delta: float
    grid_is_observed: bool


def read_tested(estimator: Any) -> Tested:
    """Read a fitted calibrator, or a fitted selector that certifies."""
    fitted, _ = unwrap(estimator)
    check_is_fitted(fitted)
    if fitted.delta is None:
        raise ValueError(
            "This selector has delta=None, so it tested no settings. Draw it with StreamDisplay."
        )
    results = fitted.results_
    best = _find_setting(results, fitted.best_lambda_)
    objective, objective_name = _objective(fitted)
    return Tested(
        parameters=parameter_columns(results),
        evidence=[
            Evidence(c, *(results[f"{c.name}_{key}"] for key in ("estimate", "count", "p_value")))
            for c in constraints_of(fitted)
        ],
        certified=results["certified"],
        best_index=best,
        closest_index=int(results["p_value"].argmin()) if best is None else best,
        objective=objective,
        objective_name=objective_name,
        delta=getattr(fitted, "_delta", fitted.delta),
        grid_is_observed=getattr(fitted, "_grid_origin", None) == "observed",
    )


def _find_setting(results: dict[str, Array], setting: dict[str, Any] | None) -> int | None:
    """Return the row of ``results_`` that holds a certified λ."""
    if setting is None:
        return None
    rows = np.flatnonzero(results["certified"])
    for name, column in parameter_columns(results).items():
        if column.dtype.kind == "O":
            rows = rows[[repr(value) == repr(setting[name]) for value in column[rows]]]
        else:
            rows = rows[column[rows] == setting[name]]
    return int(rows[0])


def _objective(fitted: Any) -> tuple[Array, str]:
    values = fitted.results_["objective"]
    values = np.where(np.isfinite(values), values, np.nan)
    if not isinstance(fitted, LTTCalibrator):
        return -values, "forecast stopping time"
    objective = make_objective(fitted.objective_, fitted._kind, fitted._task)
    return -values if objective.is_cost else values, objective.name


def run_stream(estimator: Any, X: Any, y: Any, params: dict[str, Any]) -> dict[str, Any]:
    """Run one fresh stream over the rows, and return the arguments of ``StreamDisplay``."""
    selector, X = unwrap(estimator, X)
    if not isinstance(selector, IICOSSelector):
        raise TypeError("StreamDisplay needs an IICOSSelector. For this, use RiskCurveDisplay.")
    check_is_fitted(selector)
    rows = read(selector._reader, X, params).arrivals
    selected = selector.start_stream()._advance(rows)
    # The state changes only at a selection, so feeding those alone retraces it.
    stream, estimates = selector.start_stream(), []
    for row in np.flatnonzero(selected):
        stream._advance(rows[row : row + 1])
        estimates.append((stream.estimated_risk, stream.estimated_similarity))
    risk, similarity = np.reshape(estimates, (-1, 2)).T
    return {
        "selected": selected,
        "constraint": constraints_of(selector)[0],
        "estimated_risk": risk,
        "estimated_similarity": similarity,
        "max_similarity": selector.max_similarity_,
        "n_select": selector._n_select,
        "report": None if y is None else selector.evaluate(X, y, selected, **params),
    }
