"""The interactive constraint in a running stream: on the mean of the pairs, or on every pair."""

import math
from abc import ABC, abstractmethod

import numpy as np

from ltt_sklearn._utils import Array
from ltt_sklearn.selection._kernels import Kernel, gram, rough_rbf
from ltt_sklearn.selection._state import TIE, Arrivals, Tally

# A similarity from the look-ahead may be too high by this share, and by this much in underflow.
_LOOK_AHEAD_ERROR, _UNDERFLOW = 2e-5, 1e-30
_LOOK_AHEAD, _RBF_LOOK_AHEAD = 64, 256  # In rows.
_MOST_MISSES = 8  # Failures that the look-ahead let through, before it is made again.


class Pairs(ABC):
    """The selections so far, and whether another row may join them.

    A row's *pull* is what its similarities to the selections come to. Lower bounds on it, the
    *floors*, are computed ahead for the next rows within the cost allowance, and serve only to
    turn down clear failures. Any other row is decided from its own one-row pull, so batching
    changes no bit of the state.
    """

    def __init__(self, kernel: Kernel, bound: float, tally: Tally) -> None:
        self.kernel, self.bound, self.is_rbf = kernel, bound, kernel["metric"] == "rbf"
        self.similarity, self.pair_weight = tally["pair_similarity"], tally["pair_weight"]
        self.features, self.weights = tally["features"], tally["weights"]
        self.count, self.weight = len(self.weights), tally["weight"]

    @abstractmethod
    def _pull(self, values: Array) -> Array:
        """Return each row's pull, from its similarity to each selection."""

    @abstractmethod
    def _fails(self, weight: float, pull: float) -> bool:
        """Tell whether a row would break the bound; it then would at any higher pull."""

    @abstractmethod
    def _record(self, weight: float, pull: float) -> None:
        """Add a row's pairs to the totals."""

    def open(self, rows: Arrivals) -> None:
        """Start on a block."""
        self.rows, self.row_weights = rows, (1 - rows.lfdr).data
        self.floors = np.full(len(rows), -math.inf)
        self.floor_at = self.floors.data  # It gives Python floats, which are quicker.
        self.ahead, self.last_ahead, self.n_misses = np.zeros(0, np.intp), -1, 0

    def admit(self, i: int, allowance: float) -> bool:
        """Add row ``i`` of the block to the selections if the constraint allows it."""
        if i > self.last_ahead and self.count:
            self._look_ahead(i, allowance)
        weight = self.row_weights[i]
        if self._fails(weight, self.floor_at[i]):
            return False
        row = self.rows.features[i : i + 1]
        if self.count:
            pull = self._pull(gram(self.kernel, row, self.features[: self.count])).item()
            if self._fails(weight, pull):
                self.n_misses += 1
                if self.n_misses == _MOST_MISSES:
                    self.last_ahead = i
                return False
            self._record(weight, pull)
        self._append(row, weight)
        return True

    def commit(self, tally: Tally) -> None:
        """Write the outcome into the tally."""
        tally["pair_similarity"], tally["pair_weight"] = self.similarity, self.pair_weight
        tally["weight"] = self.weight
        tally["features"] = self.features[: self.count].copy()
        tally["weights"] = self.weights[: self.count].copy()

    def _look_ahead(self, i: int, allowance: float) -> None:
        self.floors[self.ahead] = -math.inf
        size = _RBF_LOOK_AHEAD if self.is_rbf else _LOOK_AHEAD
        rows = i + np.flatnonzero(self.rows.cost[i:] <= allowance)[:size]
        self.ahead, self.last_ahead, self.n_misses = rows, rows.item(-1), 0
        if len(rows) > 1:
            features, held = self.rows.features[rows], self.features[: self.count]
            if self.is_rbf:
                values = rough_rbf(self.kernel["params"]["gamma"], features, held)
            else:
                values = gram(self.kernel, features, held)
            # An overflow leaves a floor of NaN, which turns no row down. On AVX-512, OpenBLAS also
            # flags some float32 products of finite numbers as invalid, though they are right.
            with np.errstate(invalid="ignore"):
                self.floors[rows] = _lowered(self._pull(values).astype(np.float64))

    def _append(self, row: Array, weight: float) -> None:
        if self.count == len(self.weights):  # Always so at first: the tally's arrays stay intact.
            spare = max(self.count, _LOOK_AHEAD)
            held = self.features.reshape(self.count, row.shape[1])
            self.features = np.concatenate([held, np.empty((spare, row.shape[1]))])
            self.weights = np.concatenate([self.weights, np.empty(spare)])
        self.features[self.count], self.weights[self.count] = row, weight
        self.count += 1
        self.weight += weight


class MeanOfPairs(Pairs):
    """The paper's constraint, TS <= K * NS. A pull is a sum, weighted by 1 - L."""

    def __init__(self, kernel: Kernel, bound: float, tally: Tally) -> None:
        super().__init__(kernel, bound + TIE * abs(bound), tally)

    def _pull(self, values: Array) -> Array:
        return values @ self.weights[: self.count].astype(values.dtype, copy=False)

    def _fails(self, weight: float, pull: float) -> bool:
        room = self.bound * (self.pair_weight + weight * self.weight)
        return self.similarity + weight * pull > room

    def _record(self, weight: float, pull: float) -> None:
        self.similarity += weight * pull
        self.pair_weight += weight * self.weight

    def _append(self, row: Array, weight: float) -> None:
        super()._append(row, weight)
        if not self.is_rbf and len(self.ahead) > 1:  # A negative similarity lowers the floors.
            values = gram(self.kernel, row, self.rows.features[self.ahead])[0]
            self.floors[self.ahead] += _lowered(weight * values)


class EveryPair(Pairs):
    """No two selections are more alike than K. A pull is a maximum."""

    def _pull(self, values: Array) -> Array:
        return values.max(axis=1)

    def _fails(self, weight: float, pull: float) -> bool:
        return pull > self.bound

    def _record(self, weight: float, pull: float) -> None:
        self.similarity = max(self.similarity, pull) if self.pair_weight else pull
        self.pair_weight = 1.0


def _lowered(values: Array) -> Array:
    return values - _LOOK_AHEAD_ERROR * np.abs(values) - _UNDERFLOW
