"""The sweep over rows that are lists, in time and memory that follow the number of items.

The grid's thresholds are numbered from the highest, starting at 1. An item's level is the first
threshold that keeps it. A row has one state for its empty set, and one for each level that it has.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ltt_sklearn._core._losses import Losses, apply_steps, edges_reached
from ltt_sklearn._core._outcome import DecisionVariesError, Outcome, Rows
from ltt_sklearn._inputs._lists import Lists, as_lists
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._containers import take_rows


def _count_items(scores: Lists, truth: Lists, points: Array) -> tuple[Array, Array, Array, Array]:
    """Return each combination of row, level and label that occurs, in order, and its count.

    ``points`` are the sorted thresholds. Each row also has level 0, with a count of 0.
    """
    bits = (2 * len(points) + 3).bit_length()
    n_keys = len(scores) << bits
    firsts: Any = np.arange(0, n_keys, 1 << bits, dtype=np.int32 if n_keys < 2**31 else np.int64)
    keys: Any = np.repeat(firsts + 2 * (len(points) + 1), scores.lengths)
    reached = edges_reached(points, scores.values)
    keys -= reached
    keys -= reached
    keys += truth.values
    if scores.counts is not None or n_keys < scores.size:
        table = np.bincount(keys, scores.counts, n_keys).astype(np.int64)
        table[firsts] = 1
        keys = np.flatnonzero(table)
        counts = table[keys]
    else:
        keys, counts = np.unique(np.append(firsts, keys), return_counts=True)
    levels = (keys & ((1 << bits) - 1)) >> 1
    counts[levels == 0] = 0
    return keys >> bits, levels, (keys & 1).astype(bool), counts


def merge_items(scores: Any, truth: Any, points: Array) -> tuple[Any, Any]:
    """Merge the items of a row that have one label, and that no threshold of a grid tells apart."""
    scores, truth = as_lists(scores, "The scores"), as_lists(truth, "y")
    lowest = np.concatenate([[np.inf], points[::-1], [-np.inf]])  # The least score of each level.
    parts = []
    for block in scores.blocks():
        found = _count_items(scores[block], truth[block], points)
        rows, levels, labels, counts = (each[found[1] > 0] for each in found)
        shapes = np.bincount(rows, minlength=block.stop - block.start)[:, None]
        counts = counts.astype(np.uint32)
        parts.append([Lists(each, shapes, counts=counts) for each in (lowest[levels], labels)])
    merged_scores, merged_truth = (np.concatenate(each) for each in zip(*parts, strict=True))
    return merged_scores, merged_truth


class ListStates(Outcome):
    """All the states of some lists, each as a row of its own. They tell counts, and not items."""

    def __init__(self, rows: Rows, scores: Lists, points: Array) -> None:
        owners, levels, labels, counts = _count_items(scores, rows.truth, points)
        size, hits = counts.cumsum(), (counts * labels).cumsum()
        starts = np.flatnonzero(levels == 0)
        n_true = np.diff(hits[starts], append=hits[-1])
        is_last = np.append(levels[1:] != levels[:-1], True) | (levels == 0)
        states = np.flatnonzero(is_last & (levels <= len(points)))
        self.owners = owners.take(states).astype(np.intp)
        self.levels = levels.take(states).astype(np.min_scalar_type(len(points)))
        self.kind = "set"
        self._rows = rows
        vars(self).update(
            size=size.take(states) - size[starts].take(self.owners),
            hits=hits.take(states) - hits[starts].take(self.owners),
            n_true=n_true.take(self.owners),
            answered=np.ones(len(states), bool),
        )

    def __len__(self) -> int:
        return len(self.owners)

    @cached_property
    def data(self) -> dict[str, Any]:  # type: ignore[override]
        """The metadata of each state's row."""
        return take_rows(self._rows.data, self.owners)

    @property
    def _truth(self) -> Array:
        raise DecisionVariesError

    def _decide(self) -> Any:
        raise DecisionVariesError

    def losses(self, values: Array, counted: Array, grid_levels: Array) -> "ListLosses":
        """Return the losses, given each state's. A state that changes nothing is left out."""
        is_new = self.levels == 0
        is_new[1:] |= (values[1:] != values[:-1]) | (counted[1:] != counted[:-1])
        kept = np.flatnonzero(is_new)
        levels = self.levels.take(kept)
        shapes = np.diff(np.flatnonzero(levels == 0), append=len(kept))[:, None]
        return ListLosses(grid_levels, Lists(levels, shapes), values.take(kept), counted.take(kept))


@dataclass(frozen=True, eq=False)
class ListLosses(Losses):
    """The losses of rows that each pass through their own number of states."""

    grid_levels: Array  # The level of each λ.
    levels: Lists  # From which each state of each row holds. A row's first is 0.
    values: Array  # Laid out like the levels' values, as is `counted`.
    counted: Array

    @classmethod
    def join(cls, parts: Sequence["ListLosses"]) -> "ListLosses":
        """Return the losses of the rows of all the parts."""
        fields = ([part.levels, part.values, part.counted] for part in parts)
        joined: list[Any] = [np.concatenate(each) for each in zip(*fields, strict=True)]
        return cls(parts[0].grid_levels, *joined)

    @cached_property
    def count(self) -> Array:
        return self._sweep(self.counted).astype(np.int64)

    @cached_property
    def _total(self) -> Array:
        return self._sweep(self.values)

    @property
    def n_settings(self) -> int:
        return len(self.grid_levels)

    def total(self, power: int = 1) -> Array:
        if power == 1 or self.values.dtype == bool:
            return self._total
        return self._sweep(self.values, power)

    def column(self, index: int) -> tuple[Array, Array]:
        n_reached = (self.levels <= self.grid_levels[index]).sum(axis=1)
        states = self.levels.offsets[:-1] + n_reached - 1
        return self.values[states], self.counted[states]

    def take(self, rows: Array) -> "ListLosses":
        values, counted = (
            replace(self.levels, values=each)[rows].values for each in (self.values, self.counted)
        )
        return ListLosses(self.grid_levels, self.levels[rows], values, counted)

    def steps(self, wanted: Array) -> Iterator[tuple[int, Array | slice, Array, Array]]:
        order = wanted[np.argsort(self.grid_levels[wanted])].tolist()
        if order:
            yield order[0], slice(None), *self.column(order[0])
        levels = self.levels.values
        # Each row's next state. One level at a time, the rows that have it move on.
        following = self.levels.offsets[:-1] + 1
        waiting_for = levels.take(following, mode="clip")
        level = 0
        for index in order:
            moved = [np.zeros((2, 0), np.intp)]
            while level < self.grid_levels[index]:
                level += 1
                rows = np.flatnonzero(waiting_for == level)
                states = following[rows]
                moved.append(np.array([rows, states]))
                following[rows] = states + 1
                waiting_for[rows] = levels.take(states + 1, mode="clip")
            if index != order[0]:
                rows, states = np.hstack(moved)
                values, counted = (
                    np.subtract(each[states], each[states - 1], dtype=np.float64)
                    for each in (self.values, self.counted)
                )
                yield index, rows, values, counted

    def _each(self, wanted: Array) -> Iterator[tuple[int, Array]]:
        return apply_steps(self.steps(wanted), len(self.levels), self.values)

    def _sweep(self, states: Array, power: int = 1) -> Array:
        """Sum over rows at each λ: the first state, plus the change at each level reached."""
        sums, magnitude = np.zeros(self.grid_levels.max() + 1), 0.0
        offsets = self.levels.offsets
        for rows in self.levels.blocks():
            block = slice(offsets[rows.start], offsets[rows.stop])
            values = states[block].astype(np.float64, copy=False) ** power
            changes = np.diff(values, prepend=0)
            firsts = offsets[rows] - block.start
            changes[firsts] = values[firsts]
            sums += np.bincount(self.levels.values[block], changes, len(sums))
            magnitude += np.abs(changes, out=changes).sum()
        sums = sums.cumsum()
        # Changes that cancel leave rounding error where the sum is really 0.
        sums[np.abs(sums) < 16 * np.finfo(float).eps * magnitude] = 0
        return sums[self.grid_levels]
