"""What the displays read from a fitted estimator. No other file here reads its results."""

import numbers
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils.validation import check_is_fitted

from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._engine._result import find_certified, parameter_columns
from ltt_sklearn._utils import Array, Setting
from ltt_sklearn.model_selection._folds import unwrap

# With more than MAX_SEGMENTS segments, only the N_WEAKEST get a curve.
MAX_SEGMENTS = 20
N_WEAKEST = 5


@dataclass(frozen=True, eq=False)
class GridResults:
    """The λ that an estimator tested, and the outcome. The last axis of each array is the λ.

    Segments that were calibrated separately are concatenated. Each has an estimate of NaN at the
    others' λ, and its own choice in ``chosen``; ``best_index`` is then None.
    """

    parameters: dict[str, Array]
    constraints: list[Constraint]
    estimates: Array  # This and the next three have shape (n_constraints, n_settings).
    counts: Array
    p_values: Array
    bounds: Array  # Those that are promised; NaN for a fixed target.
    certified: Array
    best_index: int | None
    chosen: list[int | None] | None  # For each constraint.
    closest_index: int  # The chosen λ or, with none, the one with the smallest p-value.
    objective: Array  # A cost is positive.
    objective_name: str
    objective_is_bound: bool
    delta: float | None
    grid_is_observed: bool


class _Segment(NamedTuple):
    """The rows of ``results_`` to draw for one separate segment, or for the whole estimator."""

    constraints: list[Constraint]
    rows: Array
    closest_row: int
    is_certified: bool


def read_results(estimator: Any, group: Any = None) -> GridResults:
    """Read a fitted estimator. ``group`` picks one of its separately calibrated segments."""
    fitted, _ = unwrap(estimator)
    check_is_fitted(fitted)
    results = fitted.results_
    certificate = fitted.certificate_
    if not results:
        raise ValueError(
            "This selector has delta=None, so it tested no settings. Draw it with StreamDisplay."
        )
    if certificate.groups:
        segments = _read_separate_segments(fitted, group)
    elif group is None:
        rows = np.arange(len(results["certified"]))
        segments = [_read_segment(fitted, fitted.constraints_, rows, fitted.best_lambda_)]
    else:
        raise ValueError("group needs PerGroup(..., separate=True). Leave it None.")

    rows = np.concatenate([segment.rows for segment in segments])
    owners = [segment for segment in segments for _ in segment.constraints]
    constraints = [each for segment in segments for each in segment.constraints]
    is_own = np.array([np.isin(rows, owner.rows) for owner in owners])
    closest = [int(np.argmax(rows == owner.closest_row)) for owner in owners]
    chosen = [k if owner.is_certified else None for k, owner in zip(closest, owners, strict=True)]

    def table(column: str, fill: float) -> Array:
        absent = np.full(len(results["certified"]), fill)
        found = [results.get(f"{c.name}_{column}", absent)[rows] for c in constraints]
        return np.where(is_own, found, fill)

    sign = -1 if certificate.method["objective_is_cost"] else 1
    objective = sign * results["objective"][rows]
    return GridResults(
        parameters={name: column[rows] for name, column in parameter_columns(results).items()},
        constraints=constraints,
        estimates=table("estimate", np.nan),
        counts=table("count", 0),
        p_values=table("p_value", np.nan),
        bounds=table("bound", np.nan),
        certified=results["certified"][rows],
        best_index=chosen[0] if len(segments) == 1 else None,
        chosen=chosen if len(segments) > 1 else None,
        closest_index=closest[0],
        objective=np.where(np.isfinite(objective), objective, np.nan),
        objective_name=certificate.method["objective"],
        objective_is_bound="objective_is_bound" in certificate.method,
        delta=certificate.delta,
        grid_is_observed=certificate.method["grid"] == "observed",
    )


def indices_by_risk(
    constraints: list[Constraint], risk: int | str | None = None
) -> list[list[int]]:
    """Return the indices of each risk's constraints. ``risk`` picks one risk or one segment."""
    found: dict[int, list[int]] = {}
    for k, each in enumerate(constraints):
        is_index = isinstance(risk, numbers.Integral) and risk == each.risk_index
        if is_index or risk in (None, each.name, each.name.partition("[")[0]):
            found.setdefault(each.risk_index, []).append(k)
    if not found:
        raise ValueError(
            f"risk must be None, an index from 0 to {constraints[-1].risk_index}, or one of the "
            f"names {[c.name for c in constraints[:20]]}; got {risk!r}."
        )
    return list(found.values())


def _read_separate_segments(fitted: Any, group: Any) -> list[_Segment]:
    """Return the segment named ``group``, or else all of them or, of many, the weakest."""
    rows: dict[Any, list[int]] = {}
    for row, label in enumerate(fitted.results_["group"].tolist()):
        rows.setdefault(label, []).append(row)
    if not rows:
        raise ValueError("No segment reached min_size, so there is nothing to draw.")
    if group is not None and group not in rows:
        raise ValueError(f"group must be one that was tested, {list(rows)[:20]}; got {group!r}.")
    n_risks = len(fitted.risks_)
    settings = fitted.best_lambda_ or {}
    segments = []
    for k, (label, own) in enumerate(rows.items()):
        if group is None or label == group:
            constraints = fitted.constraints_[k * n_risks : (k + 1) * n_risks]
            segments.append(_read_segment(fitted, constraints, np.array(own), settings.get(label)))
    if len(segments) <= MAX_SEGMENTS:
        return segments
    p_values = np.nan_to_num(fitted.results_["p_value"])
    segments.sort(key=lambda segment: (segment.is_certified, -p_values[segment.closest_row]))
    return segments[:N_WEAKEST]


def _read_segment(
    fitted: Any, constraints: list[Constraint], rows: Array, setting: Setting | None
) -> _Segment:
    """Find the chosen ``setting`` among these rows of the results, and drop those not drawn."""
    results = fitted.results_
    index = find_certified({name: column[rows] for name, column in results.items()}, setting)
    row = rows[index or 0]
    if "n_looks" in fitted.certificate_.method:
        # Keep the look that certified the choice, or else the latest, which comes first.
        rows = rows[results["look"][rows] == results["look"][row]]
    if fitted.certificate_.guarantee == "in expectation":
        # The grid ends in the rule's safest λ, which may be infinite.
        (values,) = parameter_columns(results).values()
        if index is None or np.isfinite(values[row]):
            rows = rows[np.isfinite(values[rows])]
    if index is None:
        row = rows[results["p_value"][rows].argmin()]
    return _Segment(constraints, rows, row, is_certified=index is not None)
