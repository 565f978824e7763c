"""What the displays read from a fitted estimator."""

import numbers
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from ltt_sklearn._calibrator import LTTCalibrator
from ltt_sklearn._constraint import Constraint
from ltt_sklearn._objective import make_objective
from ltt_sklearn._typing import Array
from ltt_sklearn.model_selection._held_out import unwrap


def tested_estimator(estimator: Any) -> Any:
    """Return the fitted calibrator, or the fitted selector that certifies."""
    fitted, _ = unwrap(estimator)
    check_is_fitted(fitted)
    if fitted.delta is None:
        raise ValueError("This selector tested no settings. Give it a delta, or use StreamDisplay.")
    return fitted


def of_one_risk(constraints: list[Constraint], risk: int | str) -> list[Constraint]:
    """Return the constraints of one risk, by its position or name; or one group's, by name."""
    if isinstance(risk, numbers.Integral):
        chosen = [c for c in constraints if c.risk_index == risk]
    else:
        chosen = [c for c in constraints if risk in (c.name, c.name.partition("[")[0])]
    if not chosen:
        raise ValueError(
            f"risk must be a position from 0 to {constraints[-1].risk_index}, or one of the names "
            f"{[c.name for c in constraints[:20]]}; got {risk!r}."
        )
    return chosen


def objective_of(fitted: Any) -> tuple[Array, str]:
    """Return the objective at each λ as people state it, a cost being positive, and its name."""
    values = np.where(
        np.isfinite(fitted.results_["objective"]), fitted.results_["objective"], np.nan
    )
    if not isinstance(fitted, LTTCalibrator):
        return -values, "forecast stopping time"
    objective = make_objective(fitted.objective_, fitted._kind, fitted._task)
    return -values if objective.is_cost else values, objective.name
