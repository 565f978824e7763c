"""Rows that are lists of any length, or masks of any shape, held end to end with no padding."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from ltt_sklearn._saving import PlainState
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._containers import (
    LISTS_NEED,
    UnequalRowsError,
    as_array,
    column_names,
    from_tensor,
    unmask,
)
from ltt_sklearn._utils._validation import to_float64

_BLOCK = 2**17  # Items worked on at a time, so that temporary arrays stay small.


@dataclass(frozen=True, eq=False)
class Lists(PlainState, NDArrayOperatorsMixin, saved_as="lists"):
    """A multilabel matrix whose rows have their own lengths.

    It has the part of an array's interface that multilabel code uses: elementwise operators,
    selecting rows, ``sum`` and ``np.concatenate``.
    """

    values: Array  # All the items, row after row.
    shapes: Array  # Of each row, in shape (n_rows, n_dimensions).
    is_array: bool = False  # Whether the rows came as one array, and should be given back so.
    counts: Array | None = None  # How many equal items each value stands for; None means 1.

    ndim = 2

    @cached_property
    def offsets(self) -> Array:
        """Where each row starts in ``values``, and where the last one ends."""
        return np.append(0, self.shapes.prod(axis=1).cumsum())

    @property
    def lengths(self) -> Array:
        """The number of values in each row."""
        return np.diff(self.offsets)

    @property
    def shape(self) -> tuple[int, int]:
        """The shape that the rows would have if they were padded."""
        return len(self), int(self.lengths.max(initial=0))

    @property
    def size(self) -> int:
        """The number of values in all rows."""
        return len(self.values)

    def __len__(self) -> int:
        return len(self.shapes)

    def __getitem__(self, rows: Any) -> "Lists":
        items: Array | slice
        if isinstance(rows, slice) and rows.step in (None, 1):
            start, stop, _ = rows.indices(len(self))
            items = slice(self.offsets[start], self.offsets[stop])
        else:
            lengths = self.lengths[rows]
            items = np.repeat(self.offsets[1:][rows] - lengths.cumsum(), lengths)
            items += np.arange(len(items))
        counts = None if self.counts is None else self.counts[items]
        return Lists(self.values[items], self.shapes[rows], self.is_array, counts)

    def __array__(self, *args: Any, **kwargs: Any) -> Array:
        raise UnequalRowsError(f"Rows that are lists or masks cannot be used here. {LISTS_NEED}")

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method != "__call__" or kwargs:
            return NotImplemented
        arguments = (each.values if isinstance(each, Lists) else each for each in inputs)
        return replace(self, values=ufunc(*arguments))

    def __array_function__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return _concatenate(*args) if func is np.concatenate else NotImplemented

    def astype(self, dtype: Any) -> "Lists":
        """Convert the values."""
        return replace(self, values=self.values.astype(dtype, copy=False))

    def ravel(self) -> Array:
        """Return all the values."""
        return self.values

    def sum(self, axis: int) -> Array:
        """Count the true items of each row (axis 1), or at each position (axis 0)."""
        totals = np.zeros(self.shape[1 - axis], np.int64)
        for rows in self.blocks():
            block = self[rows]
            if axis == 1:
                items = block.values if block.counts is None else block.values * block.counts
                totals[rows] = block.reduce(np.add, items, np.int64)
            else:
                found = np.bincount(block.positions().compress(block.values))
                totals[: len(found)] += found
        return totals

    def reduce(self, ufunc: np.ufunc, items: Array, dtype: Any) -> Array:
        """Reduce an array that is laid out like ``values`` to one number a row; 0 if empty."""
        totals, is_filled = np.zeros(len(self), dtype), self.lengths > 0
        totals[is_filled] = ufunc.reduceat(items, self.offsets[:-1][is_filled], dtype=dtype)
        return totals

    def positions(self) -> Array:
        """Return each item's position in its row."""
        return np.arange(self.size) - np.repeat(self.offsets[:-1], self.lengths)

    def blocks(self) -> Iterator[slice]:
        """Cut the rows into stretches with a moderate number of items."""
        starts = np.flatnonzero(np.diff(self.offsets[:-1] // _BLOCK, prepend=-1)).tolist()
        return map(slice, starts, [*starts[1:], len(self)])

    def row_of(self, item: Any) -> Any:
        """Return the row that holds an index into ``values``."""
        return np.searchsorted(self.offsets, item, "right") - 1


def _concatenate(parts: Sequence[Lists]) -> Lists:
    n_dimensions = max(part.shapes.shape[1] for part in parts)
    shapes = np.concatenate([_with_dimensions(part.shapes, n_dimensions) for part in parts])
    is_array = all(part.is_array for part in parts) and bool((shapes == shapes[:1]).all())
    counts = [part.counts for part in parts if part.counts is not None]
    values = np.concatenate([part.values for part in parts])
    return Lists(values, shapes, is_array, np.concatenate(counts) if counts else None)


def _with_dimensions(shapes: Array, n_dimensions: int) -> Array:
    return np.pad(shapes, [(0, 0), (n_dimensions - shapes.shape[1], 0)], constant_values=1)


def as_lists(data: Any, name: str) -> Lists:
    """Read a list or an array for each row, from any container. One array is not copied."""
    if isinstance(data, Lists):
        return data
    if len(names := column_names(data)) == 1:
        data = data[names[0]]
    if not isinstance(data, (list, tuple)):
        data = as_array(data) if len(names) > 1 else np.asarray(unmask(from_tensor(data)))
        if not data.ndim:
            raise TypeError(f"{name} must hold a list or an array for each row, got {data}.")
        if data.ndim > 1:
            return Lists(data.reshape(-1), np.tile(data.shape[1:], (len(data), 1)), is_array=True)
    rows = list(data)
    if set(map(type, rows)) != {np.ndarray} or object in map(attrgetter("dtype"), rows[:100]):
        rows = [as_array(row) for row in rows]
    dimensions = list(map(attrgetter("ndim"), rows))
    if 0 in dimensions:
        row = dimensions.index(0)
        raise ValueError(
            f"{name} must hold a list or an array for each row, and row {row} is {data[row]}. "
            "Give a row with no items an empty list."
        )
    n_dimensions = max(dimensions, default=1)
    if n_dimensions == 1:
        shapes = np.fromiter(map(len, rows), np.int64, len(rows))[:, None]
    else:
        shapes = np.array([(1,) * (n_dimensions - row.ndim) + row.shape for row in rows])
        rows = [row.ravel() for row in rows]
    filled = list(itertools.compress(rows, shapes.min(axis=1).tolist()))  # [] has a float dtype.
    return Lists(np.concatenate(filled or [np.zeros(0)]), shapes)


def score_lists(data: Any, name: str = "The scores") -> Lists:
    """Read each row's scores as float64. An item that was never proposed has the score -inf."""
    lists = _as_numbers(as_lists(data, name), name).astype(np.float64)
    if not lists.values.max(initial=0) < np.inf:
        row = lists.row_of(np.argmin(lists.values < np.inf))
        raise ValueError(
            f"{name} are NaN or infinite (inf) in row {row} of a batch of {len(lists)}. Give each "
            "item a finite score, or -inf if it must never be kept."
        )
    return lists


def label_lists(data: Any, name: str = "y") -> Lists:
    """Read whether each item of each row is true."""
    lists = _as_numbers(as_lists(data, name), name)
    labels = lists.astype(bool)
    if labels.values is not lists.values and (is_bad := labels.values != lists.values).any():
        item = is_bad.argmax()
        raise ValueError(
            f"{name} must mark each item of a list or mask with 0 or 1, and row "
            f"{lists.row_of(item)} has {lists.values[item]}."
        )
    return labels


def _as_numbers(lists: Lists, name: str) -> Lists:
    values = lists.values
    if values.dtype.kind in "biuf":
        return lists
    if values.dtype.kind != "O":
        raise ValueError(f"{name} must hold numbers, got values such as {values[0]!r}.")
    return replace(lists, values=to_float64(values, f"{name} must hold numbers"))


def check_same_shapes(outputs: Any, truth: Any, positions: Array | None = None) -> None:
    """Refuse lists whose scores and labels differ in length; ``positions`` number the rows."""
    n_dimensions = max(outputs.shapes.shape[1], truth.shapes.shape[1])
    ours, theirs = (_with_dimensions(each.shapes, n_dimensions) for each in (outputs, truth))
    differs = (ours != theirs).any(axis=1) & (outputs.lengths + truth.lengths > 0)
    if differs.any():
        row = differs.argmax()
        sizes = [" x ".join(map(str, each.shapes[row])) for each in (outputs, truth)]
        raise ValueError(
            f"In row {row if positions is None else positions[row]}, there are {sizes[0]} scores "
            f"and {sizes[1]} labels. Give each item one score and one label; a true item that "
            "was never proposed has the score -inf."
        )


def for_user(values: Any) -> Any:
    """Return lists as one array for each row, or as one array if they came so."""
    if not isinstance(values, Lists):
        return values
    items = values.values.copy()
    if values.is_array:
        return items.reshape(len(values), *values.shapes[0])
    bounds = values.offsets.tolist()
    rows = zip(bounds, bounds[1:], values.shapes.tolist(), strict=False)
    return [items[start:stop].reshape(shape) for start, stop, shape in rows]


def as_table(values: Any) -> Array:
    """Return three numbers for each list, to hash or to order the rows by; an array as it is."""
    if not isinstance(values, Lists):
        return values
    table = np.empty((len(values), 3))
    for rows in values.blocks():
        block = values[rows]
        items = block.values.astype(np.float64).clip(-1e30, 1e30).astype(np.float32)
        mixed = np.where(block.values > -np.inf, items, 0) * np.sqrt(block.positions() + 2)
        mixed *= 1 if block.counts is None else block.counts
        table[rows, 0] = block.reduce(np.maximum, items, np.float64)
        table[rows, 1] = block.reduce(np.add, mixed, np.float64)
    table[:, 2] = values.lengths
    return table


def ranks_in_rows(scores: Any) -> Any:
    """Return each item's rank in its row, from 1. Ties go by position, and -inf has rank inf."""
    if not isinstance(scores, Lists):
        ranks = np.empty(scores.shape)
        order = np.argsort(-scores, axis=1, kind="stable")
        np.put_along_axis(ranks, order, np.arange(1.0, scores.shape[1] + 1), axis=1)
        return np.where(scores > -np.inf, ranks, np.inf)
    ranks, lengths = np.empty(scores.size), scores.lengths
    order = np.argsort(lengths)
    for rows in np.split(order, np.flatnonzero(np.diff(lengths[order])) + 1):
        items = scores.offsets[rows, None] + np.arange(lengths[rows[0]])
        ranks[items] = ranks_in_rows(scores.values[items])
    return replace(scores, values=ranks)
