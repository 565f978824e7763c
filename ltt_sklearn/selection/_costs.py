"""The individual constraint: a risk object read as the costs G0 and G1."""

from typing import Any

import numpy as np

from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._core._outcome import Decision, Outcome, Rows
from ltt_sklearn._inputs._task import classification_task
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._validation import declared, is_built_in
from ltt_sklearn.risks import PerGroup, RiskFunction
from ltt_sklearn.risks._constraints import as_risks, state_risk

_IN_OR_OUT = classification_task(np.array([False, True]), "precomputed")


def check_risk(setting: Any) -> RiskFunction:
    """Return the one risk, if it is a mean over the selected rows of a cost fixed by each row."""
    risk, *others = as_risks(setting)
    if (weight := declared(risk).weight) is not None:
        raise ValueError(
            f"IICOSSelector counts each selection once, so it cannot honour weight={weight!r}. "
            "Drop it, bound a cost for each row with SelectionCost, or certify the weighted rate "
            "with LTTCalibrator."
        )
    shape = declared(risk).label
    is_cost = shape is not None and (shape.part, shape.structure) == ("selected", "nested")
    if others or not is_cost or isinstance(risk, PerGroup):
        raise ValueError(
            f"IICOSSelector bounds one mean cost of the rows that it selects, and {setting!r} is "
            "not that. Use FalseDiscoveryRate(alpha), Precision(at_least) or SelectionCost(alpha, "
            "false_cost=..., true_cost=...)."
        )
    return risk


def counts_false_picks(risk: RiskFunction) -> bool:
    """Tell whether the risk declares a cost of 1 outside the target, and of 0 inside it."""
    shape = declared(risk).label
    sides = shape and (shape.errors_in, shape.correct_in)
    return sides == ("negative", "positive") and risk.binary and tuple(risk.bounds) == (0, 1)


def as_constraint(risk: RiskFunction) -> Constraint:
    """State the risk for a selection that grows with ``max_lfdr``."""
    return state_risk(risk, "label", {"selected": {"max_lfdr": 1}})


def selection_costs(risk: RiskFunction, data: dict[str, Any], n_rows: int) -> tuple[Array, Array]:
    """Return G0 and G1: each row's loss if selected, when outside the target and when inside."""
    everything = Decision("label", np.ones(n_rows, np.int8))
    low, high = risk.bounds
    costs = []
    for truth in (np.zeros(n_rows, np.int8), everything.values):
        outcome = Rows(_IN_OR_OUT, truth, truth, data).outcome(everything)
        cost = np.asarray(risk.loss(outcome), dtype=np.float64)
        if not is_built_in(risk):
            _check_nested(risk, outcome, Rows(_IN_OR_OUT, truth, truth, data), cost)
            _check_sides(risk, "positive" if truth.any() else "negative", cost)
        if n_bad := np.count_nonzero((cost < low) | (cost > high)):
            raise ValueError(
                f"The costs of {risk!r} are outside their bounds [{low:g}, {high:g}] in {n_bad} "
                "rows. Costs are never clipped: give a max_loss that holds for every possible "
                "row, or cap them yourself."
            )
        costs.append(cost)
    return costs[0], costs[1]


def _check_nested(risk: RiskFunction, selected: Outcome, rows: Rows, cost: Array) -> None:
    """Refuse a user's risk that does not count the selected rows, and those alone."""
    passed_over = rows.outcome(Decision("label", np.zeros(len(rows), np.int8)))
    counts_all, counts_none = risk.where(selected), risk.where(passed_over)
    if (
        cost.shape != (len(rows),)
        or counts_none is None
        or np.any(counts_none)
        or not np.all(counts_all)
    ):
        raise ValueError(
            f"{risk!r} is declared 'nested' in the selected rows, but does not give one cost for "
            "each selected row and for no other. Correct its loss, its where or its __ltt_tags__."
        )


def _check_sides(risk: RiskFunction, side: str, cost: Array) -> None:
    """Refuse a user's risk whose costs on one side of the target belie its declaration."""
    shape, (low, high) = declared(risk).kinds["label"], risk.bounds
    for stated, occurs in [(shape.errors_in, cost > low), (shape.correct_in, cost < high)]:
        if stated not in (None, side) and occurs.any():
            raise ValueError(
                f"{risk!r} declares errors_in={shape.errors_in!r} and correct_in="
                f"{shape.correct_in!r}, which its loss on {side} rows contradicts. Correct or "
                "remove the declaration in __ltt_tags__."
            )
