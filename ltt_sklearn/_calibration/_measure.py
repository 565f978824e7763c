"""From outputs to losses over the grid: one sweep, or λ by λ for what cannot be swept."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ltt_sklearn._calibration._sweeps import DecisionVariesError, Sweep, sweeps
from ltt_sklearn._core._grid import Grid
from ltt_sklearn._core._losses import Flips, Losses, SweptLosses
from ltt_sklearn._core._outcome import KINDS, Outcome, Rows
from ltt_sklearn._utils import Array, Setting
from ltt_sklearn._utils._parallel import Workers
from ltt_sklearn._utils._validation import check_size
from ltt_sklearn.p_values._base import MAX_CELLS
from ltt_sklearn.risks._base import Measure
from ltt_sklearn.rules._base import BoundRule


class Quantity(NamedTuple):
    """A per-row value to average at each λ: a risk's loss, an objective or a note."""

    measure: Measure
    is_size: bool = False  # The size of each set or interval, which has a quicker way.

    def evaluate(self, outcome: Outcome) -> tuple[Array, Array]:
        """Return each row's value, 0 where the row does not count, and the rows that count."""
        values, counted = self.measure(outcome)
        values = values if values.dtype == bool else values.astype(np.float64, copy=False)
        if counted is None or counted.all():
            return values, np.ones(len(values), bool)
        return (values & counted if values.dtype == bool else np.where(counted, values, 0)), counted


def measure(
    rule: BoundRule, kind: str, rows: Rows, grid: Grid, quantities: list[Quantity], workers: Workers
) -> list[Losses]:
    """Return the values of each quantity over the grid."""
    found: dict[int, Losses] = {}
    for sweep in sweeps(rule, rows, grid) if rule.tags.cuts else ():
        found |= _swept(sweep, grid, {k: q for k, q in enumerate(quantities) if k not in found})
        if len(found) == len(quantities):
            break
    if left := [k for k in range(len(quantities)) if k not in found]:
        fix = "This rule or loss is evaluated λ by λ: use a coarser grid, or fewer rows."
        check_size(len(rows) * len(grid), MAX_CELLS, "rows times grid points", fix)
        sheet = _Sheet(rule, kind, rows, grid, [quantities[k] for k in left], workers)
        found |= {k: OpaqueLosses(sheet, place) for place, k in enumerate(left)}
    return [found[k] for k in range(len(quantities))]


def _swept(sweep: Sweep, grid: Grid, quantities: dict[int, Quantity]) -> dict[int, Losses]:
    """Return the losses of those quantities that the sweep's states settle."""
    found = {k: sweep.sizes for k, each in quantities.items() if each.is_size and sweep.sizes}
    states = _in_states(sweep.states, {k: q for k, q in quantities.items() if k not in found})
    for k in list(states):
        values, counted = (np.array(each) for each in zip(*states.pop(k), strict=True))
        found[k] = sweep.form(grid, sweep.flips, values, counted)
    return found


def _in_states(
    outcomes: Iterable[Outcome], quantities: dict[int, Quantity]
) -> dict[int, list[tuple[Array, Array]]]:
    """Evaluate each quantity in each state, and leave out those that a state does not settle."""
    states: dict[int, list[tuple[Array, Array]]] = {k: [] for k in quantities}
    for outcome in outcomes:
        for k in list(states):
            try:
                states[k].append(quantities[k].evaluate(outcome))
            except DecisionVariesError:
                del states[k]
    return states


def join_batches(parts: Sequence[SweptLosses]) -> SweptLosses:
    """Return the losses of the rows of several batches."""
    flips = tuple(
        Flips(flip.parameter, np.hstack([part.flips[k].cuts for part in parts]), flip.sign)
        for k, flip in enumerate(parts[0].flips)
    )
    values, counted = np.hstack([p.values for p in parts]), np.hstack([p.counted for p in parts])
    return SweptLosses(parts[0].grid, flips, values, counted)


def outcome_at(rule: BoundRule, kind: str, rows: Rows, setting: Setting) -> Outcome:
    """Apply the rule at one λ."""
    decision = rule.decide(rows.outputs, setting)
    if decision.kind != kind:
        raise ValueError(
            f"The rule returned {KINDS[decision.kind]} at {setting}, but {KINDS[kind]} before."
        )
    return rows.outcome(decision)


def _sums(
    rule: BoundRule, kind: str, rows: Rows, grid: Grid, quantities: Sequence[Quantity]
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

    rule: BoundRule
    kind: str
    rows: Rows
    grid: Grid
    quantities: Sequence[Quantity]
    workers: Workers
    _last_part: list[tuple[Array, "_Sheet"]] = field(default_factory=list)

    @cached_property
    def sums(self) -> Array:
        chunks = self.workers.chunks(len(self.grid))
        grids = (self.grid.take(np.arange(chunk.start, chunk.stop)) for chunk in chunks)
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

    @property
    def n_settings(self) -> int:
        return len(self.sheet.grid)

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
