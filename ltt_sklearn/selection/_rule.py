"""The II-COS decision rule, for one stream."""

import math

import numpy as np

from ltt_sklearn.selection._pairs import EveryPair, MeanOfPairs, Pairs
from ltt_sklearn.selection._state import TIE, Arrivals, Rule, Tally, bounds_every_pair

_FIRST_BLOCK, _LARGEST_BLOCK = 256, 8192
_FEEDBACK_CAP = 3  # With feedback, no pick has a local FDR above this many times α.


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
        self.max_cost, self.max_excess = rule.get("max_cost", math.inf), rule.get("max_excess")
        self.quota = math.inf if n_select is None else n_select
        self.count, self.cost = len(tally["indices"]), tally["cost"]
        self.chosen: list[int] = []
        self.n_read = self.n_under_cap = self.n_similar = 0
        kernel, bound = rule["kernel"], rule["max_similarity"]
        self.pairs: Pairs | None = None
        if kernel is not None and bound is not None:
            kind = EveryPair if bounds_every_pair(rule) else MeanOfPairs
            self.pairs = kind(kernel, bound, tally)

    def allowance(self) -> float:
        """Return the largest expected cost that the next selection may have."""
        if self.max_excess is not None:
            excess = max(self.cost - self.level * self.count, 0)
            return min(self.max_lfdr, _FEEDBACK_CAP * self.level) * (1 - excess / self.max_excess)
        bound = self.level * (self.count + 1)
        return min(max(self.level, bound + TIE * abs(bound) - self.cost), self.max_cost)

    def read(self, block: Arrivals) -> None:
        """Decide one block.

        Each decision depends on the last, so the cost check is one comparison of Python floats
        a row. The kernel, which is nearly all of the work, is evaluated for many rows at once.
        """
        positions = np.flatnonzero(block.lfdr <= self.max_lfdr)
        rows = block if len(positions) == len(block) else block[positions]
        pairs, allowance = self.pairs, self.allowance()
        n_read, n_under_cap = len(block), len(rows)
        if pairs is not None:
            pairs.open(rows)
        for i, cost in enumerate(rows.cost.data):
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
