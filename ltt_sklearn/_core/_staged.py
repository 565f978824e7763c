"""The losses of rows that stop at the first of several models that is sure enough."""

import math
from dataclasses import dataclass

import numpy as np

from ltt_sklearn._core._losses import SweptLosses
from ltt_sklearn._core._tally import edges_reached
from ltt_sklearn._utils._typing import Array, Setting

_MOST_CELLS = 2**22


@dataclass(frozen=True, eq=False)
class StagedLosses(SweptLosses):
    """A row's state is the position of the first flip that it takes, or the last if it takes none.

    Each flip has one cut a row.
    """

    def at(self, setting: Setting) -> tuple[Array, Array]:
        values, counted = self.values[-1], self.counted[-1]
        for k, flip in reversed(list(enumerate(self.flips))):
            stops = flip.taken(setting)[0]
            values = np.where(stops, self.values[k], values)
            counted = np.where(stops, self.counted[k], counted)
        return values, counted

    def take(self, rows: Array) -> "StagedLosses":
        part = super().take(rows)
        return StagedLosses(part.grid, part.flips, part.values, part.counted)

    def _sweep(self, states: Array) -> Array:
        """Count the rows in a table with an axis for each parameter, and accumulate it."""
        shape, of_rows, of_grid = [], [], []
        for flip in self.flips:
            edges, position = np.unique(flip.points(self.grid), return_inverse=True)
            shape.append(len(edges) + 1)
            of_rows.append(edges_reached(edges, flip.cuts[0]))  # It stops at that many.
            of_grid.append(position)
        if math.prod(shape) > _MOST_CELLS:  # A list of settings that share few values.
            states_only = StagedLosses(self.grid, self.flips, states, self.counted)
            return np.array([states_only.at(setting)[0].sum() for setting in self.grid])
        cells, sums = np.ravel_multi_index(of_rows, shape), np.zeros(len(self.grid))
        for stage, state in enumerate(states):
            table = np.bincount(cells, state, math.prod(shape)).reshape(shape)
            table = table.sum(axis=tuple(range(stage + 1, len(shape))))
            at = of_grid[: stage + 1]
            for axis in range(stage):  # The rows that every earlier stage passes on,
                table = table.cumsum(axis)
            if stage < len(shape):  # and that stop here.
                table, at = table[..., ::-1].cumsum(-1)[..., ::-1], [*at[:-1], at[-1] + 1]
            sums += table[tuple(at)]
        return sums.astype(np.int64) if states.dtype == bool else sums
