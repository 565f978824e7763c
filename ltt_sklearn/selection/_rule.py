"""The II-COS decision rule: the one implementation behind streams, replays and probes."""

import math
from dataclasses import dataclass
from typing import Any, TypedDict

import numpy as np

from ltt_sklearn._utils._typing import Array
from ltt_sklearn.selection._kernels import Kernel, gram

# A running mean that equals its bound must pass, however its sum was rounded.
_TIE = 1e-12
# A rough similarity from the look-ahead may be off by this share, and by this much in underflow.
_LOOK_AHEAD_ERROR, _UNDERFLOW = 2e-5, 1e-30
_LOOK_AHEAD = 64
_FIRST_BLOCK, _LARGEST_BLOCK = 256, 8192


class Rule(TypedDict):
    """The settings of the rule, as plain data."""

    level: float  # Bound on the running mean of the expected cost; infinite turns it off.
    max_lfdr: float
    max_similarity: float | None
    kernel: Kernel | None


class Tally(TypedDict):
    """All that the rule remembers, as plain data. Only the two counters see unselected rows."""

    n_seen: int
    n_rejected: dict[str, int]
    indices: list[int]
    cost: float  # The paper's V.
    weight: float  # The sum of 1 - L over the selections.
    pair_similarity: float  # TS.
    pair_weight: float  # NS.
    features: Array  # Of each selection; kept only under a similarity constraint.
    weights: Array


@dataclass(frozen=True)
class Arrivals:
    """Rows as the rule sees them. Labels are no part of it."""

    lfdr: Array
    cost: Array  # Expected: L * G0 + (1 - L) * G1.
    features: Array  # With no columns where there is no similarity constraint.

    @classmethod
    def build(
        cls, lfdr: Array, false_cost: Any, true_cost: Any, features: Array | None
    ) -> "Arrivals":
        """Combine local FDRs with the costs G0 and G1."""
        cost = lfdr * false_cost + (1 - lfdr) * true_cost
        return cls(lfdr, cost, np.empty((len(lfdr), 0)) if features is None else features)

    def __len__(self) -> int:
        return len(self.lfdr)

    def __getitem__(self, index: slice | Array) -> "Arrivals":
        return Arrivals(self.lfdr[index], self.cost[index], self.features[index])

    def __add__(self, other: "Arrivals") -> "Arrivals":
        return Arrivals(
            np.concatenate([self.lfdr, other.lfdr]),
            np.concatenate([self.cost, other.cost]),
            np.concatenate([self.features, other.features]),
        )


def new_tally() -> Tally:
    """Return the state of a stream that has seen nothing."""
    return Tally(
        n_seen=0,
        n_rejected={"max_lfdr": 0, "risk": 0, "similarity": 0},
        indices=[],
        cost=0.0,
        weight=0.0,
        pair_similarity=0.0,
        pair_weight=0.0,
        features=np.empty((0, 0)),
        weights=np.empty(0),
    )


def advance(rule: Rule, tally: Tally, rows: Arrivals, n_select: int | None) -> list[int]:
    """Decide rows in order until the stream holds ``n_select``; return the positions chosen.

    The tally changes only once every decision is made, so an error leaves it as it was.
    Rows after the last selection wanted are not read.
    """
    run = _Run(rule, tally, n_select)
    size = _FIRST_BLOCK
    while run.n_read < len(rows) and run.count < run.quota:
        run.read(rows[run.n_read : run.n_read + size])
        size = min(2 * size, _LARGEST_BLOCK)
    run.commit(tally)
    return run.chosen


class _Run:
    """The work on one batch, apart from the tally until ``commit``."""

    def __init__(self, rule: Rule, tally: Tally, n_select: int | None) -> None:
        self.level, self.max_lfdr = rule["level"], rule["max_lfdr"]
        self.quota = math.inf if n_select is None else n_select
        self.count, self.cost = len(tally["indices"]), tally["cost"]
        self.chosen: list[int] = []
        self.n_read = self.n_under_cap = self.n_similar = 0
        kernel, bound = rule["kernel"], rule["max_similarity"]
        self.pairs = None if kernel is None or bound is None else _Pairs(kernel, bound, tally)

    def allowance(self) -> float:
        """Return the largest expected cost that keeps the running mean within the level."""
        bound = self.level * (self.count + 1)
        return max(self.level, bound + _TIE * abs(bound) - self.cost)

    def read(self, block: Arrivals) -> None:
        """Decide one block.

        Each decision depends on the last, so the cost check is one comparison of Python floats
        a row. The kernel, which is nearly all of the work, is evaluated for many rows at once.
        """
        positions = np.flatnonzero(block.lfdr <= self.max_lfdr)
        rows, pairs, allowance = block[positions], self.pairs, self.allowance()
        n_read, n_under_cap = len(block), len(rows)
        if pairs is not None:
            pairs.open(rows)
        for i, cost in enumerate(rows.cost.tolist()):
            if cost > allowance:
                continue
            if pairs is not None and not pairs.admit(i, allowance):
                self.n_similar += 1
                continue
            self.chosen.append(self.n_read + positions.item(i))
            self.count += 1
            self.cost += cost
            allowance = self.allowance()
            if self.count == self.quota:
                n_read, n_under_cap = positions.item(i) + 1, i + 1
                break
        self.n_read += n_read
        self.n_under_cap += n_under_cap

    def commit(self, tally: Tally) -> None:
        """Write the outcome into the tally."""
        tally["indices"].extend([tally["n_seen"] + position for position in self.chosen])
        tally["n_seen"] += self.n_read
        tally["cost"] = self.cost
        rejected = tally["n_rejected"]
        rejected["max_lfdr"] += self.n_read - self.n_under_cap
        rejected["risk"] += self.n_under_cap - self.n_similar - len(self.chosen)
        rejected["similarity"] += self.n_similar
        if self.pairs is not None and self.chosen:
            self.pairs.commit(tally)


class _Pairs:
    """The interactive constraint, TS <= K * NS.

    A row's *pull* is its weighted similarity to the selections so far. Pulls are computed ahead
    for the next rows within the cost allowance, and serve only to turn down clear failures.
    Any other row is decided from its own one-row pull, so batching changes no bit of the state.
    """

    def __init__(self, kernel: Kernel, bound: float, tally: Tally) -> None:
        self.kernel, self.bound = kernel, bound + _TIE * abs(bound)
        self.similarity, self.pair_weight = tally["pair_similarity"], tally["pair_weight"]
        self.features, self.weights = tally["features"], tally["weights"]
        self.count, self.weight = len(self.weights), tally["weight"]

    def open(self, rows: Arrivals) -> None:
        """Start on a block."""
        self.rows, self.row_weights = rows, (1 - rows.lfdr).tolist()
        self.slots: dict[int, int] = {}  # From a row of the block to its place in `pulls`.
        self.last_ahead = -1

    def admit(self, i: int, allowance: float) -> bool:
        """Add row ``i`` of the block to the selections if the constraint allows it."""
        if i > self.last_ahead and self.count:
            self._look_ahead(i, allowance)
        weight = self.row_weights[i]
        pair_weight = self.pair_weight + weight * self.weight
        room = self.bound * pair_weight
        if (slot := self.slots.get(i)) is not None:
            added = weight * self.pulls.item(slot)
            if self.similarity + added - _LOOK_AHEAD_ERROR * abs(added) - _UNDERFLOW > room:
                return False
        row = self.rows.features[i : i + 1]
        similarity = self.similarity + (weight * self._pull(row).item() if self.count else 0.0)
        if similarity > room:
            return False
        self.similarity, self.pair_weight = similarity, pair_weight
        self._append(row, weight)
        if i < self.last_ahead:
            self.pulls += weight * gram(self.kernel, row, self.ahead)[0]
        return True

    def commit(self, tally: Tally) -> None:
        """Write the outcome into the tally."""
        tally["pair_similarity"], tally["pair_weight"] = self.similarity, self.pair_weight
        tally["weight"] = self.weight
        tally["features"] = self.features[: self.count].copy()
        tally["weights"] = self.weights[: self.count].copy()

    def _pull(self, features: Array, rough: bool = False) -> Array:
        values = gram(self.kernel, features, self.features[: self.count], rough)
        return values @ self.weights[: self.count]

    def _look_ahead(self, i: int, allowance: float) -> None:
        rows = i + np.flatnonzero(self.rows.cost[i:] <= allowance)[:_LOOK_AHEAD]
        if len(rows) > 1:
            self.ahead, self.last_ahead = self.rows.features[rows], rows.item(-1)
            self.pulls = self._pull(self.ahead, rough=True)
            self.slots = {row: slot for slot, row in enumerate(rows.tolist())}

    def _append(self, row: Array, weight: float) -> None:
        if self.count == len(self.weights):  # Always so at first: the tally's arrays stay intact.
            spare = max(self.count, _LOOK_AHEAD)
            held = self.features.reshape(self.count, row.shape[1])
            self.features = np.concatenate([held, np.empty((spare, row.shape[1]))])
            self.weights = np.concatenate([self.weights, np.empty(spare)])
        self.features[self.count], self.weights[self.count] = row, weight
        self.count += 1
        self.weight += weight
