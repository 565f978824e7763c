"""Evidence by unit: the losses of weighted or grouped rows, as one independent loss a unit.

At each λ a unit has an error mass N and a counted mass D, the sums over its rows. The risk is
E N / E D. The unit's loss, α + (N - αD) / D_max, lies in [0, 1], and its mean is at most α exactly
when the risk is.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ltt_sklearn._core._losses import Losses, add_at
from ltt_sklearn._inputs._labels import unique_codes
from ltt_sklearn._utils import Array


class RowWeights(NamedTuple):
    """What each row weighs as an error and as a correct row, and bounds known in advance."""

    error: Any  # An array with one weight a row, or one number for all.
    correct: Any
    most_error: float
    most_counted: float

    def take(self, rows: Array | slice) -> "RowWeights":
        """Select rows by position."""
        error = self.error[rows] if np.ndim(self.error) else self.error
        if self.correct is self.error:
            return self._replace(error=error, correct=error)
        return self._replace(
            error=error, correct=self.correct[rows] if np.ndim(self.correct) else self.correct
        )

    def masses(self, losses: Array, counted: Array) -> tuple[Array, Array]:
        """Return the error mass and the counted mass of these rows, or the changes in them."""
        errors = np.multiply(self.error, losses, dtype=np.float64)
        if self.correct is self.error:
            return errors, self.error * counted
        return errors, errors + self.correct * np.subtract(counted, losses, dtype=np.float64)


@dataclass(frozen=True, eq=False)
class UnitLosses(Losses):
    """One loss for each unit. ``take`` selects units, and ``mean`` is the ratio of the masses."""

    rows: Losses
    weights: RowWeights
    alpha: float
    ids: Array  # Of these units in the whole sample, rising.
    codes: Array | None = None  # Each row's position in `ids`; None if each row is a unit.
    cap: int = 1  # A unit with more counted rows is scaled down to this many.
    is_bounded: bool = True

    @property
    def largest(self) -> float:
        return self.alpha + (1 - self.alpha) * self.weights.most_error / self.weights.most_counted

    @property
    def count(self) -> Array:
        return self._sums[2].round().astype(np.int64)

    @property
    def n_settings(self) -> int:
        return self.rows.n_settings

    @property
    def mass(self) -> Array:
        return self._sums[1] / (self.cap * self.weights.most_error)

    @property
    def most_rows(self) -> Array:
        return self._sums[3].round().astype(np.int64)

    def mean(self) -> Array:
        errors, counted = self._sums[:2]
        is_known = (self.count > 0) & (counted > 1e-12 * counted.max(initial=0))
        ratio = errors / np.where(is_known, counted, np.nan)
        return np.where(np.abs(ratio) < 1e-12, 0, ratio)  # Rounding, in sums that cancel.

    def total(self, power: int = 1) -> Array:
        if power == 1:
            errors, counted, count = self._sums[:3]
            return self._loss(errors, counted) + self.alpha * (count - 1)
        squares = {index: losses @ losses for index, losses in self.each()}
        return np.array([squares[index] for index in range(len(squares))])

    def column(self, index: int) -> tuple[Array, Array]:
        losses, counted = self.rows.column(index)
        sums = [*self.weights.masses(losses, counted), counted]
        if self.codes is not None:
            sums = [np.bincount(self.codes, each, len(self.ids)) for each in sums]
        losses = self._loss(sums[0], sums[1], self._scale(sums[2]))
        return np.where(sums[2] > 0, losses.clip(*self._range), 0), sums[2] > 0

    def _each(self, wanted: Array) -> Iterator[tuple[int, Array]]:
        for index, (errors, counted, n_rows) in self._walk(wanted):
            losses = self._loss(errors, counted, self._scale(n_rows))
            yield index, losses.compress(n_rows > 0).clip(*self._range)

    def take(self, rows: Array) -> "UnitLosses":
        is_kept = np.isin(self.ids, rows, kind="table")
        members = np.flatnonzero(is_kept if self.codes is None else is_kept[self.codes])
        return self.of_rows(members)

    def of_rows(self, members: Array) -> "UnitLosses":
        """Return the evidence from some of the rows alone."""
        kept, codes = members, None
        if self.codes is not None:
            kept, codes = unique_codes(self.codes[members])
        rows, weights = self.rows.take(members), self.weights.take(members)
        return replace(self, rows=rows, weights=weights, ids=self.ids[kept], codes=codes)

    @property
    def _range(self) -> tuple[float, float]:
        """The range of a unit's loss, which rounding in the sums must not leave."""
        return (0, self.largest) if self.is_bounded else (-np.inf, np.inf)

    def _scale(self, n_rows: Array) -> Any:
        return 1.0 if self.codes is None else self.cap / np.maximum(n_rows, self.cap)

    def _loss(self, errors: Array, counted: Array, scale: Any = 1.0) -> Array:
        excess = errors - self.alpha * counted
        excess *= scale / (self.cap * self.weights.most_counted)
        return np.add(excess, self.alpha, out=excess)

    def _changes(self, wanted: Array) -> Iterator[tuple[int, Array | slice, tuple[Array, ...]]]:
        for index, rows, losses, counted in self.rows.steps(wanted):
            yield index, rows, (*self.weights.take(rows).masses(losses, counted), counted)

    def _walk(self, wanted: Array) -> Iterator[tuple[int, Array]]:
        """Yield each unit's error mass, counted mass and counted rows, in one reused array."""
        sums = np.zeros((3, len(self.ids)))
        for index, rows, changes in self._changes(wanted):
            units = rows if self.codes is None else self.codes[rows]
            if isinstance(rows, slice):
                sums[:] = 0
            for total, change in zip(sums, changes, strict=True):
                add_at(total, units, change)
            yield index, sums

    @cached_property
    def _sums(self) -> Array:
        """At each λ: the two masses, the units that count, and the most rows that count in one."""
        found, running, every = {}, np.zeros(3), np.arange(self.n_settings)
        if self.codes is None:  # Nothing is scaled, so the changes add up.
            for index, rows, changes in self._changes(every):
                added = np.array([change.sum() for change in changes])
                running = added if isinstance(rows, slice) else running + added
                found[index] = (*running, 1)
        else:
            for index, sums in self._walk(every):
                masses = sums[:2] @ self._scale(sums[2])
                found[index] = (*masses, np.count_nonzero(sums[2]), sums[2].max(initial=0))
        return np.array([found[index] for index in range(len(found))]).T
