"""Checks on users' rules and risks, for the faults under which no test is right."""

import numpy as np

from ltt_sklearn._calibration._measure import Quantity
from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._core._grid import Grid
from ltt_sklearn._core._losses import Losses, SweptLosses
from ltt_sklearn._core._outcome import Rows
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._validation import is_built_in
from ltt_sklearn.risks import RiskStructure
from ltt_sklearn.rules._base import BoundRule

_N_SETTINGS, _MOST_ROWS = 9, 5000


def spot_check(
    rule: BoundRule,
    rows: Rows,
    grid: Grid,
    quantity: Quantity,
    losses: Losses,
    constraint: Constraint,
    shape: RiskStructure,
) -> None:
    """Compute some losses again, one λ and a part of the rows at a time, and compare.

    The rows with the lowest outputs, and the others, are each unlike the whole, so a rule or loss
    that looks across rows gives itself away on them.
    """
    order = np.argsort(rows.outputs.reshape(len(rows), -1)[:, 0])
    indices = np.array([len(grid) // 2])
    if constraint.structure or shape.errors_in or (rule.tags.cuts and not is_built_in(rule.rule)):
        indices = np.unique(np.linspace(0, len(grid) - 1, _N_SETTINGS).round().astype(int))
    settings, among_all = [grid[j] for j in indices], [losses.column(j) for j in indices]
    if (
        isinstance(losses, SweptLosses)
        and rule.tags.kind != "interval"
        and not is_built_in(rule.rule)
    ):
        cut = rule.cuts(rows.outputs, rows.truth)[order[0]].max()  # A tie shows a wrong sign.
        settings.append(dict.fromkeys(grid.values, cut))
        among_all.append(losses.at(settings[-1]))
    for half in np.array_split(order, min(len(order), 2)):
        some = half[:: len(half) // _MOST_ROWS + 1]
        part, found = rows.take(some), []
        for setting, expected in zip(settings, among_all, strict=True):
            outcome = part.outcome(rule.decide(part.outputs, setting))
            found.append(alone := quantity.evaluate(outcome))
            pairs = zip(alone, expected, strict=True)
            if not all(np.allclose(a, b[some], 1e-6, 1e-9, equal_nan=True) for a, b in pairs):
                raise ValueError(
                    "A row's decision or loss changed with the other rows, is random, or does not "
                    "follow the rule's declared cuts. It must depend on that row alone. Fix any "
                    "quantile, rank or scale in advance, and pass any noise as a column; for a "
                    "ratio such as precision, mark the rows that count with `where`."
                )
        values, counted = (
            np.array(each, dtype=np.float64) for each in zip(*found[: len(indices)], strict=True)
        )
        _check_structure(constraint, grid.take(indices), values, counted)
        _check_classes(constraint, shape, part, values, counted)


def _check_structure(constraint: Constraint, grid: Grid, values: Array, counted: Array) -> None:
    """Refuse a declared structure that does not hold between two settings, one the safer."""
    if constraint.structure not in ("monotone", "nested"):
        return
    safety = np.array([sign * grid.values[name] for name, sign in constraint.safer.items()]).T
    for safe, loose in np.argwhere((safety[:, None] >= safety).all(axis=2)):
        counts, counts_loosely = counted[safe] > 0, counted[loose] > 0
        if constraint.structure == "monotone":
            holds = (counts == counts_loosely) & (values[safe] <= values[loose] + 1e-9)
        else:
            holds = ~counts | (counts_loosely & np.isclose(values[safe], values[loose]))
        if not holds.all():
            raise ValueError(
                f"{constraint.source} is declared {constraint.structure!r}, but is not between "
                f"{grid[safe]} and {grid[loose]}. Correct or remove the declaration in "
                "__ltt_tags__: a wrong one would void the guarantee."
            )


def _check_classes(
    constraint: Constraint, shape: RiskStructure, rows: Rows, values: Array, counted: Array
) -> None:
    for side, marked in [(shape.errors_in, values > 0), (shape.correct_in, counted > values)]:
        if side and (marked & ((rows.truth == rows.task.positive) != (side == "positive"))).any():
            raise ValueError(
                f"{constraint.source} declares errors_in={shape.errors_in!r} and correct_in="
                f"{shape.correct_in!r}, but counts rows of another class so. Correct or remove "
                "the declaration in __ltt_tags__: a wrong one would void the guarantee."
            )
