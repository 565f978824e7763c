"""From outputs to losses over the grid: one sweep, or λ by λ for what cannot be swept."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ltt_sklearn._calibration._sample import PendingRows
from ltt_sklearn._core._grid import Grid
from ltt_sklearn._core._losses import Flips, Losses, ProportionalLosses, SweptLosses
from ltt_sklearn._core._outcome import KINDS, Outcome, Rows
from ltt_sklearn._utils._parallel import BATCH_CELLS, Workers
from ltt_sklearn._utils._typing import Array, Setting
from ltt_sklearn._utils._validation import check_size
from ltt_sklearn.p_values._base import MAX_CELLS
from ltt_sklearn.risks._base import Measure
from ltt_sklearn.rules import DecisionRule


class Quantity(NamedTuple):
    """A per-row value to average at each λ, and the ``part`` of the outcome that it reads.

    The part is as in a risk's profile, or "size"; None marks a user's code, which may read any.
    """

    measure: Measure
    part: str | None
    reads_X: bool = False  # Through a user's function, which may look across rows.

    def evaluate(self, outcome: Outcome) -> tuple[Array, Array]:
        """Return each row's value, 0 where the row does not count, and the rows that count."""
        values, counted = self.measure(outcome)
        values = values if values.dtype == bool else values.astype(np.float64, copy=False)
        if counted is None or counted.all():
            return values, np.ones(len(values), bool)
        return (values & counted if values.dtype == bool else np.where(counted, values, 0)), counted


def measure(
    rule: DecisionRule,
    kind: str,
    rows: Rows | PendingRows,
    grid: Grid,
    quantities: Sequence[Quantity],
    workers: Workers,
) -> list[Losses]:
    """Return the values of each quantity over the grid."""
    found: list[Losses | None] = [None] * len(quantities)
    if rule._design is not None:
        found = _sweep_in_batches(rule, rows, grid, quantities, workers)
    left = [each for each, losses in zip(quantities, found, strict=True) if losses is None]
    if not left:
        return [losses for losses in found if losses is not None]
    fix = "This rule or loss is evaluated λ by λ: use a coarser grid, or fewer rows."
    check_size(len(rows) * len(grid), MAX_CELLS, "rows times grid points", fix)
    sheet = _Sheet(rule, kind, rows.load(), grid, left, workers)
    opaque = [OpaqueLosses(sheet, k) for k in range(len(left))]
    for quantity, each in zip(left, opaque, strict=True):
        _check_row_by_row(rule, sheet.rows, grid, quantity, each)
    return [opaque.pop(0) if losses is None else losses for losses in found]


def _sweep_in_batches(
    rule: DecisionRule,
    rows: Rows | PendingRows,
    grid: Grid,
    quantities: Sequence[Quantity],
    workers: Workers,
) -> list[Losses | None]:
    """Sweep the rows, reducing multilabel outputs batch by batch to each row's few states."""
    batches = [slice(None)]
    if rows.task.kind == "multilabel":
        batches = workers.batches(len(rows), max(BATCH_CELLS // len(rows.task.classes), 1))
    parts = [rows] if len(batches) == 1 else (rows.take(batch) for batch in batches)
    arguments = ((rule, part, grid, quantities) for part in parts)
    swept = workers.map(_sweep, arguments, len(batches), "sweeping rows")
    return swept[0] if len(swept) == 1 else [_join(each) for each in zip(*swept, strict=True)]


def _sweep(
    rule: DecisionRule, part: Rows | PendingRows, grid: Grid, quantities: Sequence[Quantity]
) -> list[Losses | None]:
    rows = part.load()
    sweep = rule._sweep(rows, grid)
    states: dict[int, list[tuple[Array, Array]]] = {
        k: []
        for k, each in enumerate(quantities)
        if sweep.unit_size is None or each.part == "included"
    }
    for outcome in sweep.states:
        for k, evaluated in states.items():
            evaluated.append(quantities[k].evaluate(outcome))
    found: list[Losses | None] = []
    for k, quantity in enumerate(quantities):
        if k in states:
            values, counted = (np.array(each) for each in zip(*states.pop(k), strict=True))
            found.append(losses := SweptLosses(grid, sweep.flips, values, counted))
            if quantity.part is None or quantity.reads_X:
                _check_row_by_row(rule, rows, grid, quantity, losses)
        elif quantity.part == "size" and sweep.unit_size is not None:
            found.append(ProportionalLosses(sweep.unit_size, grid.values[sweep.flips[0].parameter]))
        else:
            found.append(None)
    return found


def _check_row_by_row(
    rule: DecisionRule, rows: Rows, grid: Grid, quantity: Quantity, losses: Losses
) -> None:
    """Refuse a rule or loss that looks across rows, for which no test is right.

    The rows with the lowest outputs, and the others, are each unlike the whole, so they show it.
    """
    order, index = np.argsort(rows.outputs.reshape(len(rows), -1)[:, 0]), len(grid) // 2
    among_all = losses.column(index)
    for some in np.array_split(order, min(len(order), 2)):
        part = rows.take(some)
        alone = quantity.evaluate(
            part.outcome(rule._decision(part.task, part.outputs, grid[index]))
        )
        if not all(
            np.allclose(expected, found[some], rtol=1e-6, atol=1e-9, equal_nan=True)
            for expected, found in zip(alone, among_all, strict=True)
        ):
            raise ValueError(
                "A row's decision or loss changed with the other rows, or is random. It must "
                "depend on that row alone. Fix any quantile, rank or scale in advance, and pass "
                "any noise as a column; for a ratio such as precision, mark the rows that count "
                "with `where`."
            )


def _join(parts: Sequence[SweptLosses]) -> SweptLosses:
    flips = tuple(
        Flips(name, np.hstack([part.flips[k].cuts for part in parts]), sign)
        for k, (name, _, sign) in enumerate(parts[0].flips)
    )
    values, counted = np.hstack([p.values for p in parts]), np.hstack([p.counted for p in parts])
    return SweptLosses(parts[0].grid, flips, values, counted)


def outcome_at(rule: DecisionRule, kind: str, rows: Rows, setting: Setting) -> Outcome:
    """Apply the rule at one λ."""
    decision = rule._decision(rows.task, rows.outputs, setting)
    if decision.kind != kind:
        raise ValueError(
            f"The rule returned {KINDS[decision.kind]} at {setting}, but {KINDS[kind]} before."
        )
    return rows.outcome(decision)


def _sums(
    rule: DecisionRule, kind: str, rows: Rows, grid: Grid, quantities: Sequence[Quantity]
) -> Array:
    """Return the count, sum and sum of squares, in shape (n_settings, n_quantities, 3)."""
    sums = np.zeros((len(grid), len(quantities), 3))
    for index in range(len(grid) if len(rows) else 0):
        outcome = outcome_at(rule, kind, rows, grid[index])
        for k, quantity in enumerate(quantities):
            values, counted = quantity.evaluate(outcome)
            sums[index, k] = np.count_nonzero(counted), values.sum(), (values * values).sum()
    return sums


@dataclass(frozen=True, eq=False)
class _Sheet:
    """The quantities that are evaluated λ by λ, sharing each call of the rule."""

    rule: DecisionRule
    kind: str
    rows: Rows
    grid: Grid
    quantities: Sequence[Quantity]
    workers: Workers
    _last_part: list[tuple[Array, "_Sheet"]] = field(default_factory=list)

    @cached_property
    def sums(self) -> Array:
        chunks = self.workers.chunks(len(self.grid))
        grids = (self.grid._keep(np.arange(chunk.start, chunk.stop)) for chunk in chunks)
        arguments = ((self.rule, self.kind, self.rows, grid, self.quantities) for grid in grids)
        title = f"evaluating {len(self.grid):,} settings"
        return np.concatenate(self.workers.map(_sums, arguments, len(chunks), title))

    def take(self, rows: Array) -> "_Sheet":
        if not self._last_part or self._last_part[0][0] is not rows:
            part = self.rows.take(rows)
            sheet = _Sheet(self.rule, self.kind, part, self.grid, self.quantities, self.workers)
            self._last_part[:] = [(rows, sheet)]
        return self._last_part[0][1]


@dataclass(frozen=True, eq=False)
class OpaqueLosses(Losses):
    """Losses that are computed λ by λ, keeping only their sums."""

    sheet: _Sheet
    index: int

    @cached_property
    def count(self) -> Array:
        return self.sheet.sums[:, self.index, 0].astype(np.int64)

    def total(self, power: int = 1) -> Array:
        return self.sheet.sums[:, self.index, power]

    def column(self, index: int) -> tuple[Array, Array]:
        sheet = self.sheet
        if not len(sheet.rows):
            return np.zeros(0), np.zeros(0, bool)
        outcome = outcome_at(sheet.rule, sheet.kind, sheet.rows, sheet.grid[index])
        return sheet.quantities[self.index].evaluate(outcome)

    def take(self, rows: Array) -> "OpaqueLosses":
        return OpaqueLosses(self.sheet.take(rows), self.index)
