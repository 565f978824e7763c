"""What the displays read from a fitted estimator. No other file here reads its results."""

import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np

from ltt_sklearn._calibrator._base import result_of
from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._engine._result import Part, Result, Table, parameter_columns
from ltt_sklearn._utils import Array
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


def read_results(estimator: Any, group: Any = None) -> GridResults:
    """Read a fitted estimator. ``group`` picks one of its separately calibrated segments."""
    fitted, _ = unwrap(estimator, is_fitted=True)
    result = result_of(fitted)
    parts = _parts_to_draw(result, group)
    tables, closest = zip(*(_rows_to_draw(part, result.guarantee) for part in parts), strict=True)
    starts = np.cumsum([0, *(len(table["certified"]) for table in tables)]).tolist()
    shared = [name for name in tables[0] if all(name in table for table in tables)]
    joined = {name: np.concatenate([table[name] for table in tables]) for name in shared}
    owners = [(k, constraint) for k, part in enumerate(parts) for constraint in part.promised()]
    chosen = [None if parts[k].chosen is None else starts[k] + closest[k] for k, _ in owners]

    def by_constraint(column: str, fill: float) -> Array:
        found = np.full((len(owners), starts[-1]), fill)
        for row, (k, constraint) in zip(found, owners, strict=True):
            row[starts[k] : starts[k + 1]] = tables[k].get(f"{constraint.name}_{column}", fill)
        return found

    method = fitted.certificate_.method
    objective = joined["objective"] * (-1 if method["objective_is_cost"] else 1)
    return GridResults(
        parameters=parameter_columns(joined),
        constraints=[constraint for _, constraint in owners],
        estimates=by_constraint("estimate", np.nan),
        counts=by_constraint("count", 0),
        p_values=by_constraint("p_value", np.nan),
        bounds=by_constraint("bound", np.nan),
        certified=joined["certified"],
        best_index=chosen[0] if len(parts) == 1 else None,
        chosen=chosen if len(parts) > 1 else None,
        closest_index=closest[0],
        objective=np.where(np.isfinite(objective), objective, np.nan),
        objective_name=method["objective"],
        objective_is_bound="objective_is_bound" in method,
        delta=fitted.certificate_.delta,
        grid_is_observed=method["grid"] == "observed",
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


def _parts_to_draw(result: Result, group: Any) -> list[Part]:
    """Return the part with the chosen λ, or else the latest: for ``group``, or for each segment."""
    if not result.parts:
        raise ValueError(
            "This selector has delta=None, so it tested no settings. Draw it with StreamDisplay."
        )
    if group is not None and not result.is_separate:
        raise ValueError("group needs PerGroup(..., separate=True). Leave it None.")
    parts = {part.segment: part for part in result.latest} | result.chosen
    if not parts:
        raise ValueError("No segment reached min_size, so there is nothing to draw.")
    if group is not None and group not in parts:
        raise ValueError(f"group must be one that was tested, {list(parts)[:20]}; got {group!r}.")
    drawn = list(parts.values()) if group is None else [parts[group]]
    return drawn if len(drawn) <= MAX_SEGMENTS else sorted(drawn, key=_strength)[:N_WEAKEST]


def _strength(part: Part) -> tuple[bool, float]:
    p_values = np.nan_to_num(part.table["p_value"])
    return (False, -p_values.min()) if part.chosen is None else (True, -p_values[part.chosen])


def _rows_to_draw(part: Part, guarantee: str) -> tuple[Table, int]:
    """Return a part's table, and its chosen row or else the one with the smallest p-value."""
    table = dict(part.table)
    kept = np.ones(len(table["certified"]), bool)
    if guarantee == "in expectation":  # The grid ends in the safest λ, which may be infinite.
        ((name, values),) = parameter_columns(table).items()
        values = table[f"param_{name}"] = values.astype(np.float64)
        if part.chosen is None or np.isfinite(values[part.chosen]):
            kept = np.isfinite(values)
    table = {name: column[kept] for name, column in table.items()}
    row = table["p_value"].argmin() if part.chosen is None else kept[: part.chosen].sum()
    return table, int(row)
