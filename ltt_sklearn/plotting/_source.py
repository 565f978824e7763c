"""What the displays read from a fitted estimator. No other file of this package reads one."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from ltt_sklearn._certification._certificate._data import Certificate
from ltt_sklearn._certification._certify import find_certified, parameter_columns
from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._utils import Array, Setting
from ltt_sklearn.model_selection._folds import unwrap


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
    delta: float | None
    grid_is_observed: bool


def read_tested(estimator: Any, group: Any = None) -> list[GridResults]:
    """Read a fitted estimator that certifies: its one grid, or one for each separate group."""
    fitted, _ = unwrap(estimator)
    check_is_fitted(fitted)
    results, constraints, chosen = fitted.results_, fitted.constraints_, fitted.best_lambda_
    if not results:
        raise ValueError(
            "This selector has delta=None, so it tested no settings. Draw it with StreamDisplay."
        )
    if "group" not in results:
        if group is not None:
            raise ValueError("group needs PerGroup(..., separate=True). Leave it None.")
        return [_read_grid(fitted.certificate_, results, constraints, chosen)]

    rows: dict[Any, list[int]] = {}
    for row, label in enumerate(results["group"].tolist()):
        rows.setdefault(label, []).append(row)
    if not rows:
        raise ValueError("No group reached min_size, so there is nothing to draw.")
    if group is not None and group not in rows:
        raise ValueError(f"group must be one that was tested, {list(rows)[:20]}; got {group!r}.")
    n_risks = len(fitted.risks_)
    return [
        _read_grid(
            fitted.certificate_,
            _take(results, np.array(own)),
            constraints[k * n_risks : (k + 1) * n_risks],
            (chosen or {}).get(label),
        )
        for k, (label, own) in enumerate(rows.items())
        if group is None or label == group
    ]


def _read_grid(
    certificate: Certificate,
    results: dict[str, Array],
    constraints: list[Constraint],
    chosen: Setting | None,
) -> GridResults:
    best, method = find_certified(results, chosen), certificate.method
    if "look" in results:  # Of partial_fit: the one that certified the choice, or the latest.
        results = _take(results, results["look"] == results["look"][best or 0])
    if certificate.delta is None:  # Its grid ends in the rule's safest λ, which may be infinite.
        (values,) = parameter_columns(results).values()
        is_finite = np.isfinite(values)
        results = _take(results, is_finite) if best is None or is_finite[best] else results
    best = find_certified(results, chosen)
    objective = np.where(np.isfinite(results["objective"]), results["objective"], np.nan)
    return GridResults(
        parameters=parameter_columns(results),
        evidence=[
            ConstraintResults(
                c, *(results[f"{c.name}_{key}"] for key in ("estimate", "count", "p_value"))
            )
            for c in constraints
        ],
        certified=results["certified"],
        best_index=best,
        closest_index=int(results["p_value"].argmin()) if best is None else best,
        objective=-objective if method["objective_is_cost"] else objective,
        objective_name=method["objective"],
        delta=certificate.delta,
        grid_is_observed=method["grid"] == "observed",
    )


def _take(results: dict[str, Array], rows: Array) -> dict[str, Array]:
    return {name: column[rows] for name, column in results.items()}


def join_groups(groups: list[GridResults]) -> tuple[GridResults, list[int | None]]:
    """Put separate groups in one table, with NaN at each other's λ; also give each claim's λ."""
    starts = np.cumsum([0, *(len(each.certified) for each in groups)])
    evidence, chosen = [], []
    for group, start, stop in zip(groups, starts, starts[1:], strict=False):
        pad = partial(np.pad, pad_width=(start, starts[-1] - stop))
        for each in group.evidence:
            estimate, p_value = (
                pad(a, constant_values=np.nan) for a in (each.estimate, each.p_value)
            )
            evidence.append(ConstraintResults(each.constraint, estimate, pad(each.count), p_value))
            chosen.append(None if group.best_index is None else int(start) + group.best_index)
    joined = replace(
        groups[0],
        parameters={
            name: np.concatenate([each.parameters[name] for each in groups])
            for name in groups[0].parameters
        },
        evidence=evidence,
        certified=np.concatenate([each.certified for each in groups]),
        best_index=None,
        objective=np.concatenate([each.objective for each in groups]),
    )
    return joined, chosen
