"""Per-row losses over a grid of λ, and the sweep that sums them at every λ at once.

A cut is the value of a parameter at which a row's decision changes.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ltt_sklearn._core._grid import Grid
from ltt_sklearn._utils import Array, Setting
from ltt_sklearn._utils._parallel import slices

_BLOCK = 2**17  # Cuts sorted at a time, so that the copy stays small.
_CACHED = 2**15  # Values worked on at a time, so that temporary arrays stay in the cache.
_N_KEYS = 2**16  # The size of the lookup table in `edges_reached`.
# The keys in the order of their values: the bits of a negative number count away from 0.
_RISING_KEYS = np.r_[_N_KEYS - 1 : _N_KEYS // 2 - 1 : -1, : _N_KEYS // 2]
_MAX_CELLS = 2**22  # The largest table that `StagedLosses` accumulates.


class Losses(ABC):
    """Per-row losses over a grid. A row that does not count has loss 0."""

    @property
    @abstractmethod
    def count(self) -> Array:
        """The number of rows that count, at each λ."""

    @abstractmethod
    def total(self, power: int = 1) -> Array:
        """Return the sum of the losses, or of their squares, at each λ."""

    @abstractmethod
    def column(self, index: int) -> tuple[Array, Array]:
        """Return each row's loss at one λ of the grid, and whether the row counts."""

    @abstractmethod
    def take(self, rows: Array) -> "Losses":
        """Select rows by index."""

    def at(self, setting: Setting) -> tuple[Array, Array]:
        """Return each row's loss at a λ off the grid, and whether the row counts."""
        raise NotImplementedError(f"{type(self).__name__} has losses only on the grid.")

    @property
    def largest(self) -> float:
        """The maximum of one loss, if the losses are bounded."""
        return 1.0

    @property
    def mass(self) -> Array:
        """The weight that counts at each λ, in units of the maximum weight of one unit's errors."""
        return self.count

    @property
    def most_rows(self) -> Array:
        """The most rows that count in one unit, at each λ."""
        return np.ones_like(self.count)

    def steps(self, wanted: Array) -> Iterator[tuple[int, Array | slice, Array, Array]]:
        """Go through some grid indices in any order, starting from no loss and no row that counts.

        Yield each λ's index, some rows, and the changes in their loss and in whether they count.
        A slice stands for all the rows, and comes with their new values instead of changes.
        """
        for index in wanted.tolist():
            yield index, slice(None), *self.column(index)

    def each(self, wanted: Array | None = None) -> Iterator[tuple[int, Array]]:
        """Yield each wanted grid index with the losses that count there, in any order."""
        return self._each(np.arange(self.n_settings) if wanted is None else wanted)

    def _each(self, wanted: Array) -> Iterator[tuple[int, Array]]:
        for index in wanted.tolist():
            values, counted = self.column(index)
            yield index, values[counted].astype(np.float64, copy=False)

    @property
    def n_settings(self) -> int:
        """The size of the grid."""
        return len(self.count)

    def mean(self) -> Array:
        """Return the mean loss at each λ; NaN where no row counts."""
        return np.where(self.count > 0, self.total() / np.maximum(self.count, 1), np.nan)


@dataclass(frozen=True, eq=False)
class TableLosses(Losses):
    """An (n, N) table of losses, with a mask of the entries that count."""

    values: Array
    counted: Array

    @cached_property
    def count(self) -> Array:
        return np.count_nonzero(self.counted, axis=0)

    def total(self, power: int = 1) -> Array:
        return (self.values**power).sum(axis=0, where=self.counted, dtype=np.float64)

    def column(self, index: int) -> tuple[Array, Array]:
        return np.where(self.counted[:, index], self.values[:, index], 0), self.counted[:, index]

    def take(self, rows: Array) -> "TableLosses":
        return TableLosses(self.values[rows], self.counted[rows])


@dataclass(frozen=True, eq=False)
class GroupLosses(Losses):
    """The losses of the rows in one segment."""

    losses: Losses
    members: Array  # Their sorted indices among all rows.

    @cached_property
    def _members(self) -> Losses:
        return self.losses.take(self.members)

    @property
    def count(self) -> Array:
        return self._members.count

    def total(self, power: int = 1) -> Array:
        return self._members.total(power)

    def column(self, index: int) -> tuple[Array, Array]:
        return self._members.column(index)

    def at(self, setting: Setting) -> tuple[Array, Array]:
        return self._members.at(setting)

    def take(self, rows: Array) -> Losses:
        found = rows.take(np.searchsorted(rows, self.members), mode="clip") if len(rows) else -1
        return self.losses.take(self.members[found == self.members])

    def _each(self, wanted: Array) -> Iterator[tuple[int, Array]]:
        return self._members.each(wanted)


class CutCounter:
    """Counts or sums the cuts that are at least each point, and caches the sorting."""

    def __init__(self, cuts: Array, points: Array) -> None:
        self._cuts = cuts.reshape(-1)
        self._edges, self._position = np.unique(points, return_inverse=True)
        self._counts: dict[bytes, Array] = {}

    def use_sorted(self, ordered: Array) -> None:
        """Skip a sort, given the same cuts in ascending order."""
        self._all = len(ordered) - np.searchsorted(ordered, self._edges)

    def count(self, chosen: Array) -> Array:
        """Count the chosen cuts, by sorting them or the others, whichever are fewer."""
        chosen = chosen.reshape(-1)
        if not (n_chosen := np.count_nonzero(chosen)):
            return np.zeros(len(self._position), np.intp)
        if n_chosen == len(chosen):
            return self._all[self._position]
        if 2 * n_chosen > len(chosen):
            return (self._all - self._count(~chosen))[self._position]
        return self._count(chosen)[self._position]

    def sum(self, weights: Array, less: Array | None = None) -> tuple[Array, float]:
        """Sum the cuts' weights, or their changes from ``less``. Also return their total size."""
        per_bin, magnitude = np.zeros(len(self._edges) + 1), 0.0
        weights = weights.reshape(-1)
        less = np.broadcast_to(0.0, weights.shape) if less is None else less.reshape(-1)
        for block in slices(len(self._cuts), max(_CACHED, 4 * len(per_bin))):
            values = weights[block] - less[block]
            per_bin += np.bincount(self._bins[block], values, len(per_bin))
            magnitude += np.abs(values, out=values).sum()
        return np.cumsum(per_bin[::-1])[::-1][1:][self._position], magnitude

    @cached_property
    def _all(self) -> Array:
        return count_at_least(self._cuts, self._edges)

    @cached_property
    def _bins(self) -> Array:
        return edges_reached(self._edges, self._cuts)

    def _count(self, chosen: Array) -> Array:
        if (key := np.packbits(chosen).tobytes()) not in self._counts:
            self._counts[key] = count_at_least(self._cuts, self._edges, chosen)
        return self._counts[key]


@dataclass(frozen=True, eq=False)
class Flips:
    """Where rows move on to their next state as one parameter changes.

    ``cuts`` has shape (n_steps, n_rows). A row has taken a step when ``sign * λ <= cut``.
    """

    parameter: str
    cuts: Array
    sign: int = 1
    _counters: dict[Grid, CutCounter] = field(default_factory=dict, init=False)

    def points(self, grid: Grid) -> Array:
        """Return the smallest cut that has been taken, at each λ."""
        return lowest_finite(self.sign * grid.values[self.parameter].astype(np.float64))

    def taken(self, setting: Setting) -> Array:
        """Mark the steps that have been taken at one λ."""
        return self.cuts >= lowest_finite(self.sign * setting[self.parameter])

    def counter(self, grid: Grid) -> CutCounter:
        """Return the counter of the steps taken at each λ, which all losses share."""
        if grid not in self._counters:
            self._counters[grid] = CutCounter(self.cuts, self.points(grid))
        return self._counters[grid]

    def take(self, rows: Array) -> "Flips":
        """Select rows by index."""
        part = Flips(self.parameter, self.cuts.take(rows, axis=1), self.sign)
        for grid, counter in self._counters.items():
            if "_bins" in vars(counter):  # Finding them again would take longer.
                bins = counter._bins.reshape(self.cuts.shape).take(rows, axis=1)
                part.counter(grid)._bins = bins.ravel()
        return part


@dataclass(frozen=True, eq=False)
class SweptLosses(Losses):
    """Losses of rows that pass through a few states, summed over the grid in one sweep.

    ``values`` and ``counted`` have shape (n_states, n_rows). A row's state at a λ is the number
    of steps that it has taken, over all ``flips``; the rule ensures it takes them in order.
    """

    grid: Grid
    flips: tuple[Flips, ...]
    values: Array
    counted: Array

    @cached_property
    def count(self) -> Array:
        return self._sweep(self.counted)

    @cached_property
    def _total(self) -> Array:
        return self._sweep(self.values).astype(np.float64)

    def total(self, power: int = 1) -> Array:
        if power == 1 or self.values.dtype == bool:
            return self._total
        return self._sweep(self.values**power)

    def column(self, index: int) -> tuple[Array, Array]:
        return self.at(self.grid[index])

    def at(self, setting: Setting) -> tuple[Array, Array]:
        taken = [flip.taken(setting) for flip in self.flips]
        if len(self.values) == 2:
            step = taken[0][0]
            return _where_taken(step, self.values), _where_taken(step, self.counted)
        state = sum(steps.sum(axis=0) for steps in taken)
        rows = np.arange(self.values.shape[1])
        return self.values[state, rows], self.counted[state, rows]

    @property
    def n_settings(self) -> int:
        return len(self.grid)

    def steps(self, wanted: Array) -> Iterator[tuple[int, Array | slice, Array, Array]]:
        if len(self.flips) > 1 or not len(wanted):
            yield from super().steps(wanted)
            return
        cuts = self.flips[0].cuts
        points = self.flips[0].points(self.grid)
        order = wanted[np.argsort(-points[wanted])]
        points = points[order]
        # Each step on the way that changes something, sorted by the first λ that has taken it.
        matters = (self.values[1:] != self.values[:-1]) | (self.counted[1:] != self.counted[:-1])
        taken = np.flatnonzero(matters & (cuts < points[0]) & (cuts >= points[-1]))
        first = len(points) - edges_reached(points[::-1], cuts.take(taken))
        taken = taken[np.argsort(first, kind="stable")]
        ends = np.bincount(first, minlength=len(order)).cumsum().tolist()
        losses = np.subtract(self.values[1:].take(taken), self.values.take(taken), dtype=float)
        counted = np.subtract(self.counted[1:].take(taken), self.counted.take(taken), dtype=float)
        rows = taken % cuts.shape[1]
        yield int(order[0]), slice(None), *self.column(order[0])
        for index, start, end in zip(order[1:].tolist(), ends, ends[1:], strict=False):
            yield index, rows[start:end], losses[start:end], counted[start:end]

    def _each(self, wanted: Array) -> Iterator[tuple[int, Array]]:
        return apply_steps(self.steps(wanted), self.values.shape[1], self.values)

    def take(self, rows: Array) -> "SweptLosses":
        flips = tuple(flip.take(rows) for flip in self.flips)
        values, counted = self.values.take(rows, axis=1), self.counted.take(rows, axis=1)
        return type(self)(self.grid, flips, values, counted)

    def _sweep(self, states: Array) -> Array:
        """Sum over rows at each λ: the first state, plus the change at each step taken."""
        is_mask = states.dtype == bool
        start = np.count_nonzero(states[0]) if is_mask else states[0].sum()
        sums = np.full(len(self.grid), start)
        magnitude = abs(start)
        first = 0
        for flip in self.flips:
            counter = flip.counter(self.grid)
            last = first + len(flip.cuts)
            before, after = states[first:last], states[first + 1 : last + 1]
            first = last
            if is_mask:
                sums += counter.count(after > before) - counter.count(after < before)
            else:
                changes, size = counter.sum(after, less=before)
                sums += changes
                magnitude += size
        if not is_mask:  # Changes that cancel leave rounding error where the sum is really 0.
            sums[np.abs(sums) < 16 * np.finfo(float).eps * magnitude] = 0
        return sums


@dataclass(frozen=True, eq=False)
class StagedLosses(SweptLosses):
    """A row's state is the index of the first flip that it takes, or the last if it takes none.

    Each flip has one cut a row.
    """

    def at(self, setting: Setting) -> tuple[Array, Array]:
        values, counted = self.values[-1], self.counted[-1]
        for k, flip in reversed(list(enumerate(self.flips))):
            stops = flip.taken(setting)[0]
            values = np.where(stops, self.values[k], values)
            counted = np.where(stops, self.counted[k], counted)
        return values, counted

    def _sweep(self, states: Array) -> Array:
        """Count the rows in a table with an axis for each parameter, and accumulate it."""
        shape, row_indices, grid_indices = [], [], []
        for flip in self.flips:
            edges, position = np.unique(flip.points(self.grid), return_inverse=True)
            shape.append(len(edges) + 1)
            row_indices.append(edges_reached(edges, flip.cuts[0]))
            grid_indices.append(position)
        if math.prod(shape) > _MAX_CELLS:  # A list of settings that share few values.
            states_only = StagedLosses(self.grid, self.flips, states, self.counted)
            return np.array([states_only.at(setting)[0].sum() for setting in self.grid])
        cells = np.ravel_multi_index(row_indices, shape)
        sums = np.zeros(len(self.grid))
        for stage, state in enumerate(states):
            table = np.bincount(cells, state, math.prod(shape)).reshape(shape)
            table = table.sum(axis=tuple(range(stage + 1, len(shape))))
            at = grid_indices[: stage + 1]
            for axis in range(stage):  # The rows that every earlier stage passes on,
                table = table.cumsum(axis)
            if stage < len(shape):  # and that stop here.
                table = table[..., ::-1].cumsum(-1)[..., ::-1]
                at[-1] = at[-1] + 1
            sums += table[tuple(at)]
        return sums.astype(np.int64) if states.dtype == bool else sums


@dataclass(frozen=True, eq=False)
class Widths(Losses):
    """The widths of intervals, ``base + slope * point`` and at least 0, for an objective."""

    base: Array
    slope: Array
    points: Array

    @property
    def count(self) -> Array:
        return np.full(len(self.points), len(self.base))

    def total(self, power: int = 1) -> Array:
        with np.errstate(divide="ignore", invalid="ignore"):
            opens = np.nan_to_num(self.base / self.slope, nan=-np.inf)  # Negated, for the sums.
            counter = CutCounter(opens, -self.points)
            base, slope = (counter.sum(each)[0] for each in (self.base, self.slope))
            return base + np.where(slope > 0, slope * self.points, 0)

    def column(self, index: int) -> tuple[Array, Array]:
        return (self.base + self.slope * self.points[index]).clip(0), np.ones(len(self.base), bool)

    def take(self, rows: Array) -> "Widths":
        return Widths(self.base[rows], self.slope[rows], self.points)


@dataclass(frozen=True, eq=False)
class SetSizes(Losses):
    """The number of each row's scores that are at least each point, for an objective."""

    scores: Array
    points: Array

    @property
    def count(self) -> Array:
        return np.full(len(self.points), len(self.scores))

    def total(self, power: int = 1) -> Array:
        return count_at_least(self.scores, self.points)

    def column(self, index: int) -> tuple[Array, Array]:
        return (self.scores >= self.points[index]).sum(axis=1), np.ones(len(self.scores), bool)

    def take(self, rows: Array) -> "SetSizes":
        return SetSizes(self.scores[rows], self.points)


@dataclass(frozen=True, eq=False)
class CountedLosses(Losses):
    """Counts and sums with no rows behind them, for evaluating a p-value on hypothetical data."""

    counts: Array
    totals: Array

    @property
    def count(self) -> Array:
        return self.counts

    def total(self, power: int = 1) -> Array:
        return self.totals  # Squares add up to the same if the losses are 0 or 1.

    def column(self, index: int) -> tuple[Array, Array]:
        raise NotImplementedError("Counts hold no rows.")

    def take(self, rows: Array) -> Losses:
        raise NotImplementedError("Counts hold no rows.")


def count_at_least(scores: Array, points: Array, chosen: Array | None = None) -> Array:
    """Count the scores, or the chosen ones of a 1-D array, that are at least each point."""
    counts = np.zeros(len(points), np.intp)
    n_rows = max(_BLOCK, 16 * len(points)) // scores[:1].size + 1 if scores.size else 1
    for start in range(0, len(scores), n_rows):
        rows = slice(start, start + n_rows)
        block = scores[rows].flatten() if chosen is None else scores[rows].compress(chosen[rows])
        block.sort()
        counts += len(block) - block.searchsorted(points)
    return counts


def edges_reached(edges: Array, cuts: Array) -> Array:
    """Return how many of the sorted edges each cut is at least, in the smallest dtype.

    A lookup table handles the cuts whose leading bits no edge has. Only the others need a search.
    """
    dtype = np.min_scalar_type(len(edges))
    if len(cuts) < _N_KEYS // 8:  # Too few for the table to save time.
        return np.searchsorted(edges, cuts, "right").astype(dtype)
    n_edges = np.bincount(_leading_bits(edges), minlength=_N_KEYS)
    table = np.empty(_N_KEYS, dtype)
    table[_RISING_KEYS] = n_edges.take(_RISING_KEYS).cumsum()
    reached, has_edge = np.empty(len(cuts), dtype), n_edges > 0
    for block in slices(len(cuts), _CACHED):
        keys = _leading_bits(cuts[block])
        found = table.take(keys, out=reached[block], mode="clip")
        unsure = np.flatnonzero(has_edge.take(keys))
        found[unsure] = np.searchsorted(edges, cuts[block].take(unsure), "right")
    return reached


def add_at(totals: Array, rows: Array | slice, changes: Array) -> None:
    """Apply one of ``Losses.steps`` in place. A row may occur several times."""
    if isinstance(rows, slice):
        totals[rows] = changes
    else:
        np.add.at(totals, rows, changes.astype(np.float64, copy=False))


def lowest_finite(threshold: Any) -> Any:
    """Raise a threshold of -inf just enough that a score of -inf stays below it."""
    return np.maximum(threshold, np.finfo(np.float64).min, dtype=np.float64)


def _leading_bits(values: Array) -> Array:
    """Return the first 16 bits of each value as a float32."""
    with np.errstate(over="ignore", under="ignore"):
        short = np.add(values, 0, dtype=np.float32)  # Makes -0 the same as 0.
    return np.right_shift(short.view(np.uint32), 16, dtype=np.intp)


def _where_taken(step: Array, states: Array) -> Array:
    if states.dtype == bool:  # Several times faster than np.where on an irregular mask.
        return (step & states[1]) | (~step & states[0])
    return np.where(step, states[1], states[0])


def apply_steps(
    steps: Iterator[tuple[int, Array | slice, Array, Array]], n_rows: int, all_values: Array
) -> Iterator[tuple[int, Array]]:
    """Yield the counted rows' losses at each λ, kept within the range of ``all_values``."""
    values, counted = np.zeros((2, n_rows))
    low, high = float(all_values.min(initial=0)), float(all_values.max(initial=0))
    for index, rows, loss_changes, count_changes in steps:
        add_at(values, rows, loss_changes)
        add_at(counted, rows, count_changes)
        yield index, values.compress(counted > 0).clip(low, high)
