"""What the displays read from a fitted estimator. No other file of this package reads one."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from ltt_sklearn._certification._certify import find_certified, parameter_columns
from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._utils._typing import Array
from ltt_sklearn.model_selection._unwrap import unwrap


@dataclass(frozen=True, eq=False)
class ConstraintResults:
    """One constraint on the tested rows: its metric, the rows that count and its test at each λ."""

    constraint: Constraint
    estimate: Array
    count: Array
    p_value: Array


@dataclass(frozen=True, eq=False)
class GridResults:
    """The λ that an estimator tested, and the outcome. Each array has one value for each λ."""

    parameters: dict[str, Array]
    evidence: list[ConstraintResults]
    certified: Array
    best_index: int | None
    closest_index: int  # The chosen λ or, with none, the one with the smallest p-value.
    objective: Array  # As people state it: a cost is positive.
    objective_name: str
    delta: float
    grid_is_observed: bool


def read_tested(estimator: Any) -> GridResults:
    """Read a fitted calibrator, or a fitted selector that certifies."""
    fitted, _ = unwrap(estimator)
    check_is_fitted(fitted)
    certificate, results = fitted.certificate_, fitted.results_
    if not results:
        raise ValueError(
            "This selector has delta=None, so it tested no settings. Draw it with StreamDisplay."
        )
    best, method = find_certified(results, fitted.best_lambda_), certificate.method
    objective = np.where(np.isfinite(results["objective"]), results["objective"], np.nan)
    return GridResults(
        parameters=parameter_columns(results),
        evidence=[
            ConstraintResults(
                c, *(results[f"{c.name}_{key}"] for key in ("estimate", "count", "p_value"))
            )
            for c in fitted.constraints_
        ],
        certified=results["certified"],
        best_index=best,
        closest_index=int(results["p_value"].argmin()) if best is None else best,
        objective=-objective if method["objective_is_cost"] else objective,
        objective_name=method["objective"],
        delta=certificate.delta,
        grid_is_observed=method["grid"] == "observed",
    )
