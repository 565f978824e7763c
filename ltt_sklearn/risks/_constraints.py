"""From a user's risks to constraints, and to checked losses."""

import re
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._core._outcome import KINDS, Outcome
from ltt_sklearn._inputs._outputs import Task
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._validation import check_number, check_plugin, declared, is_built_in
from ltt_sklearn.risks._base import FunctionRisk, Measure, RiskFunction, check_1d, is_best, needs_of
from ltt_sklearn.risks._groups import PerGroup, grouping_of

Growth = dict[str, dict[str, int]]  # As in RuleTags.


def as_risks(risk: Any) -> list[RiskFunction]:
    """Return the ``risk`` setting as a checked list."""
    risks = list(risk) if isinstance(risk, (list, tuple)) else [risk]
    if not risks:
        raise ValueError("risk is an empty list; pass at least one RiskFunction.")
    hint = (
        "A risk is the mean of a bounded per-row loss: use a built-in one, such as "
        "Precision(0.9), or wrap your loss with make_risk(loss, alpha)."
    )
    return [check_plugin(each, "risk", RiskFunction, hint) for each in risks]


def ungrouped(risk: RiskFunction) -> RiskFunction:
    """Return the risk inside a ``PerGroup``, or else the risk itself."""
    return risk._inner if isinstance(risk, PerGroup) else risk


def column_prefixes(risks: list[RiskFunction]) -> list[str]:
    """Return each risk's name in ``results_``; a repeated name gets a number."""
    names, seen = [], Counter[str]()
    for risk in risks:
        name = _name(risk)
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name}_{seen[name]}")
    return names


def _name(risk: RiskFunction) -> str:
    words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", type(ungrouped(risk)).__name__)
    return declared(risk).name or words.lower().strip("_")


def state_risk(
    risk: RiskFunction,
    kind: str,
    growth: Growth,
    needs_target: bool = True,
    task: Task | None = None,
) -> Constraint:
    """State a risk for a rule that returns ``kind``, and whose parts grow as given."""
    tags, name, source = declared(risk), _name(risk), type(ungrouped(risk)).__name__
    shape = tags.kinds[kind]
    if np.shape(risk.bounds) != (2,) or not risk.bounds[0] < risk.bounds[1]:
        raise ValueError(f"bounds must be (low, high) with low < high, got {risk.bounds!r}.")
    bounds = float(risk.bounds[0]), float(risk.bounds[1])
    safer = {each: sign * shape.safer for each, sign in growth.get(shape.part, {}).items()}
    safer = safer if shape.safer else {}
    has_structure = len(safer) == 1 or (bool(safer) and shape.structure != "nested")
    has_one_label = task is not None and task.kind != "multilabel"
    is_fractional = shape.fractional and not (shape.fractional == "multilabel" and has_one_label)
    metric = tags.metric or name.replace("_", " ")
    if tags.weight is not None:
        worth = tags.weight if isinstance(tags.weight, str) else "weight"
        metric += f" by {worth} (each row's capped at {tags.max_weight})"
    elif tags.max_weight is not None:
        raise ValueError(f"{source} has max_weight but no weight. Name it, as in weight='amount'.")
    alpha = 0.0
    if needs_target and is_best(risk.alpha):
        alpha = np.nan
    elif needs_target:
        alpha = check_number(risk.alpha, f"alpha of {source}", *bounds)
    return Constraint(
        name=name,
        alpha=alpha,
        bounds=bounds,
        binary=bool(risk.binary) and not is_fractional,
        structure=shape.structure if has_structure else None,
        safer=safer,
        metric=metric,
        noun=shape.noun,
        higher_is_better=tags.higher_is_better,
        source=source,
        is_open=bool(np.isnan(alpha)),
    )


def state_risks(
    risks: list[RiskFunction], kind: str, growth: Growth, rule_name: str, task: Task | None = None
) -> list[Constraint]:
    """Return one constraint for each risk, before any groups, each under its own name."""
    constraints = []
    for index, (risk, name) in enumerate(zip(risks, column_prefixes(risks), strict=True)):
        source, kinds = f"{type(ungrouped(risk)).__name__} under {rule_name}", declared(risk).kinds
        if kind not in kinds:
            served = " or ".join(KINDS[each] for each in kinds)
            raise ValueError(f"{source} is undefined: the risk needs {served}, not {KINDS[kind]}.")
        place: dict[str, Any] = {"risk_index": index, "grouping": grouping_of(risk, risks, kind)}
        constraints.append(
            replace(state_risk(risk, kind, growth, task=task), name=name, source=source, **place)
        )
    return constraints


def checked_losses(
    risk: RiskFunction, constraint: Constraint, outcome: Outcome
) -> tuple[Array, Array | None]:
    """Return the losses, as booleans if binary and in [0, 1] if bounded, and the rows counted."""
    counted = risk.where(outcome)
    if counted is not None:
        counted = check_1d(risk, counted, len(outcome), "where")
        if counted.dtype != bool and not np.isin(counted, (0, 1)).all():
            raise ValueError(f"where of {risk!r} must return a boolean mask.")
        counted = counted.astype(bool, copy=False)
    loss = check_1d(risk, risk.loss(outcome), len(outcome), "loss")
    if loss.dtype == bool and constraint.bounds == (0, 1):
        return loss, counted
    loss = loss.astype(np.float64, copy=False)
    low, high = constraint.bounds
    if (low, high) == (0, 1) and not constraint.binary and 0 <= loss.min() <= loss.max() <= 1:
        return loss, counted
    if constraint.binary:
        valid, allowed = (loss == low) | (loss == high), f"{low:g} or {high:g} (binary=True)"
    else:
        valid = (low <= loss) & (loss <= high) & np.isfinite(loss)
        allowed = f"finite and within its bounds [{low:g}, {high:g}]"
    if counted is not None:
        valid |= ~counted
    if not valid.all():
        raise ValueError(
            f"The loss of {risk!r} must be {allowed}, but is not in {np.sum(~valid)} rows, "
            f"such as {loss[~valid][0]:g}. Losses are never clipped: give bounds that hold "
            "for every possible row, not just these, or cap the loss yourself."
        )
    return (loss == high if constraint.binary else constraint.to_unit(loss)), counted


def notes_of(risks: list[RiskFunction], kind: str) -> dict[str, Measure]:
    """Return the sentences that the risks add to a summary, each with the measure that fills it."""
    return dict(tags.notes[kind] for tags in map(declared, risks) if kind in tags.notes)


def runs_user_code(risk: RiskFunction) -> bool:
    """Tell whether a user wrote the loss, or a function that it calls."""
    inner = ungrouped(risk)
    return not is_built_in(inner) or isinstance(inner, FunctionRisk) or "X" in needs_of(inner)


def is_about_agreement(risk: object) -> bool:
    """Tell whether a risk compares with the last model, which must then run on every row."""
    shape = declared(risk).label if isinstance(risk, RiskFunction) else None
    return shape is not None and shape.part == "kept"
