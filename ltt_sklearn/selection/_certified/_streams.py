"""The II-COS rule for many fresh streams at once. The tests hold it to ``advance``."""

import math

import numpy as np

from ltt_sklearn._utils import Array
from ltt_sklearn.selection._kernels import gram
from ltt_sklearn.selection._state import TIE, Arrivals, Rule, bounds_every_pair

_CELLS_IN_A_CALL = 4000  # This much arithmetic takes about as long as one more call of a kernel.


class Streams:
    """Streams under a similarity, advanced together. Rows go by their positions in ``rows``."""

    def __init__(self, rule: Rule, rows: Arrivals, n_streams: int, n_select: int) -> None:
        kernel, bound = rule["kernel"], rule["max_similarity"]
        if kernel is None or bound is None or "max_excess" in rule:
            raise NotImplementedError("Only rules with a similarity and no feedback are probed.")
        self.rule, self.rows, self.kernel, self.is_max = rule, rows, kernel, bounds_every_pair(rule)
        self.bound = bound if self.is_max else bound + TIE * abs(bound)
        self.count = np.zeros(n_streams, np.intp)
        self.chosen = np.zeros((n_streams, n_select), np.intp)
        self.weights = np.zeros((n_streams, n_select))
        self.cost, self.weight, self.similarity, self.pair_weight = np.zeros((4, n_streams))

    def select_one(self, active: Array, dealt: Array, limit: Array) -> Array:
        """Let each active stream read its row of ``dealt``; return how many entries it read.

        It stops at its first selection, or at its ``limit``. ``active`` is in rising order.
        """
        level = self.rule["level"]
        total = level * (self.count[active] + 1)
        allowance = np.maximum(level, total + TIE * np.abs(total) - self.cost[active])
        allowance = allowance.clip(max=self.rule.get("max_cost", math.inf))
        hand, place = np.nonzero(
            (self.rows.lfdr[dealt] <= self.rule["max_lfdr"])
            & (self.rows.cost[dealt] <= allowance[:, None])
            & (np.arange(dealt.shape[1]) < limit[:, None])
        )
        stream, row = active[hand], dealt[hand, place]
        weight, pulls = 1 - self.rows.lfdr[row], self._pulls(stream, row)
        similarity = self.similarity[stream] + weight * pulls
        pair_weight = self.pair_weight[stream] + weight * self.weight[stream]
        if self.is_max:
            passed = np.flatnonzero((pulls <= self.bound) | (self.count[stream] == 0))
        else:
            passed = np.flatnonzero(similarity <= self.bound * pair_weight)
        first = passed[np.diff(hand[passed], prepend=-1) > 0]
        stream, row, weight = stream[first], row[first], weight[first]
        self.chosen[stream, self.count[stream]] = row
        self.weights[stream, self.count[stream]] = weight
        self.similarity[stream], self.pair_weight[stream] = similarity[first], pair_weight[first]
        self.cost[stream] += self.rows.cost[row]
        self.weight[stream] += weight
        self.count[stream] += 1
        n_read = limit.copy()
        n_read[hand[first]] = place[first] + 1
        return n_read

    def _pulls(self, stream: Array, row: Array) -> Array:
        """Return each row's weighted similarity to its stream's selections, or the largest."""
        features, pulls = self.rows.features, np.zeros(len(row))
        streams, starts, sizes = np.unique(stream, return_index=True, return_counts=True)
        depth = self.count[streams].max(initial=0)
        is_small = len(row) * depth * features.shape[1] <= _CELLS_IN_A_CALL * len(streams)
        # The bound on every pair has no slack for rounding, so it takes a live stream's arithmetic.
        if self.kernel["metric"] == "rbf" and is_small and not self.is_max:
            chosen, squares = self.chosen[streams, :depth], np.zeros((len(row), depth))
            for column in features.T:
                gaps = np.repeat(column[chosen], sizes, axis=0)
                gaps -= column[row, None]
                squares += np.square(gaps, out=gaps)
            squares *= -self.kernel["params"]["gamma"]
            return np.einsum("ij,ij->i", np.exp(squares, out=squares), self.weights[stream, :depth])
        for each, start, end in zip(streams, starts, starts + sizes, strict=True):
            if count := self.count[each]:
                held = features.take(self.chosen[each, :count], axis=0)
                values = gram(self.kernel, features.take(row[start:end], axis=0), held)
                weights = self.weights[each, :count]
                pulls[start:end] = values.max(axis=1) if self.is_max else values @ weights
        return pulls
