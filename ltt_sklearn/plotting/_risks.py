"""Which risks and groups a display shows."""

import numbers

import numpy as np

from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._utils import Array
from ltt_sklearn.plotting._source import GridResults

_MOST_GROUPS, _N_WEAKEST = 20, 5


def by_risk(constraints: list[Constraint], risk: int | str | None = None) -> list[list[int]]:
    """Return the positions of each risk's constraints: all, or one risk's or group's."""
    found: dict[int, list[int]] = {}
    for k, each in enumerate(constraints):
        if isinstance(risk, numbers.Integral):
            is_wanted = each.risk_index == risk
        else:
            is_wanted = risk in (None, each.name, each.name.partition("[")[0])
        if is_wanted:
            found.setdefault(each.risk_index, []).append(k)
    if not found:
        raise ValueError(
            f"risk must be None, a position from 0 to {constraints[-1].risk_index}, or one of the "
            f"names {[c.name for c in constraints[:20]]}; got {risk!r}."
        )
    return list(found.values())


def groups_to_name(constraints: list[Constraint], weakness: Array) -> list[int]:
    """Return the constraints that get a curve: all of a risk's groups or, of many, the weakest."""
    named = []
    for rows in by_risk(constraints):
        if len(rows) > _MOST_GROUPS:
            rows = [rows[k] for k in np.argsort(-weakness[rows], kind="stable")[:_N_WEAKEST]]
        named += rows
    return named


def groups_to_draw(groups: list[GridResults]) -> list[GridResults]:
    """Return all the separate groups or, of many, those with the largest p-values."""
    if len(groups) <= _MOST_GROUPS:
        return groups

    def weakness(group: GridResults) -> tuple[bool, float]:
        p_values = [each.p_value[group.closest_index] for each in group.evidence]
        return group.best_index is None, max(np.nan_to_num(p_values))

    return sorted(groups, key=weakness, reverse=True)[:_N_WEAKEST]
