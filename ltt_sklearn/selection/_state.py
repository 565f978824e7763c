"""The plain data of the II-COS rule: its settings, its memory and its view of the rows."""

from dataclasses import dataclass
from typing import Any, TypedDict

import numpy as np

from ltt_sklearn._utils import Array
from ltt_sklearn.selection._kernels import Kernel

TIE = 1e-12  # A running mean that equals its bound must pass, however its sum was rounded.


class _Options(TypedDict, total=False):
    aggregate: str  # "max" bounds the similarity of every pair, in place of the mean.
    max_cost: float  # Bound on each row's expected cost.
    max_excess: float  # Feedback: a limit on the excess of false picks replaces the running mean.


class Rule(_Options):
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
    cost: float  # The paper's V. With feedback, a known label replaces the row's expected cost.
    weight: float  # The sum of 1 - L over the selections.
    pair_similarity: float  # TS; with aggregate="max", the largest similarity.
    pair_weight: float  # NS; with aggregate="max", 1 once there is a pair.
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
        """Return rows by a slice or by positions; ``take`` is several times faster than [ ]."""
        features = (
            self.features[index] if isinstance(index, slice) else self.features.take(index, 0)
        )
        return Arrivals(self.lfdr[index], self.cost[index], features)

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


def bounds_every_pair(rule: Rule) -> bool:
    """Tell whether K bounds the largest similarity, and not the mean."""
    return rule.get("aggregate") == "max"


def excess_of(rule: Rule, tally: Tally) -> float:
    """Return the total cost of the selections, less what the level allows for that many."""
    return tally["cost"] - rule["level"] * len(tally["indices"])
