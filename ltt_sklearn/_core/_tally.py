"""Counts and sums over the cuts that reach each point of a grid."""

from functools import cached_property

import numpy as np

from ltt_sklearn._utils._typing import Array

_BLOCK = 2**17  # Cuts sorted at a time, so that the copy stays small.
_N_KEYS = 2**16


class Tally:
    """Adds up the cuts that are at least each point. Losses on the same cuts share its work."""

    def __init__(self, cuts: Array, points: Array) -> None:
        self._cuts = cuts.reshape(-1)
        self._edges, self._position = np.unique(points, return_inverse=True)
        self._counts: dict[bytes, Array] = {}

    def use_sorted(self, ordered: Array) -> None:
        """Save a sort, given the same cuts in rising order."""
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

    def sum(self, weights: Array) -> Array:
        """Sum the cuts' weights."""
        per_bin = np.bincount(self._bins, weights.reshape(-1), len(self._edges) + 1)
        return np.cumsum(per_bin[::-1])[::-1][1:][self._position]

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
    """Return how many of the rising edges each cut is at least, in the smallest dtype.

    A table settles the cuts whose leading bits no edge has. Only the others need a search.
    """
    dtype = np.min_scalar_type(len(edges))
    if len(cuts) < _N_KEYS // 8:  # Too few to repay the table.
        return np.searchsorted(edges, cuts, "right").astype(dtype)
    n_edges, keys = np.bincount(_leading_bits(edges), minlength=_N_KEYS), _leading_bits(cuts)
    reached, unsure = n_edges.cumsum().astype(dtype)[keys], np.flatnonzero((n_edges > 0)[keys])
    reached[unsure] = np.searchsorted(edges, cuts[unsure], "right")
    return reached


def _leading_bits(values: Array) -> Array:
    """Return keys below ``_N_KEYS`` that never fall as the values rise."""
    with np.errstate(over="ignore", under="ignore"):
        short = values.astype(np.float32)
    short += 0  # Makes -0 the same as 0.
    keys = short.view(np.int32) >> 16
    keys ^= (keys >> 15) & 0x7FFF  # The bits of a negative number count away from 0.
    return np.add(keys, _N_KEYS // 2, dtype=np.intp)
