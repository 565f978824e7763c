"""Probes: independent draws of the cost of one selection, taken at a random place in a stream."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ltt_sklearn._utils._typing import Array
from ltt_sklearn.p_values import LossSummary
from ltt_sklearn.procedures import Problem
from ltt_sklearn.selection._rule import Arrivals, Rule, Tally, advance, new_tally


class _Supply:
    """Rows that are handed out once each."""

    def __init__(self, rows: Arrivals) -> None:
        self.rows, self.n_used = rows, 0

    def feed(self, rule: Rule, tally: Tally, count: int, patience: int) -> bool:
        """Run a stream until it holds ``count`` selections, if the rows and its patience last."""
        n_seen = tally["n_seen"]
        advance(rule, tally, self.rows[self.n_used : self.n_used + patience - n_seen], count)
        self.n_used += tally["n_seen"] - n_seen
        return len(tally["indices"]) == count


def run_probes(
    rule: Rule, places: Array, labelled: Arrivals, unlabeled: Arrivals, patience: float
) -> Array:
    """Return the labelled row that each probe selects; -1 where it does not finish.

    A probe at place k runs a fresh stream to k - 1 selections on unlabeled rows (on labelled
    ones when those are spent), and then to the k-th on labelled rows. No row is used twice, and
    no probe reads more than ``patience`` rows.
    """
    tested, spare = _Supply(labelled), _Supply(unlabeled)
    limit = math.ceil(min(patience, len(labelled) + len(unlabeled)))
    picks = np.full(len(places), -1)
    for probe, k in enumerate(places.tolist()):
        tally = new_tally()
        is_ready = spare.feed(rule, tally, k - 1, limit) or tested.feed(rule, tally, k - 1, limit)
        if is_ready and tested.feed(rule, tally, k, limit):
            picks[probe] = tested.n_used - 1
    return picks


@dataclass(frozen=True, eq=False)
class PlannedProblem(Problem):
    """A problem whose "safest first" order was forecast from rows that are not tested."""

    _sequence: tuple[int, ...] = ()

    def safest_first(self) -> Array:
        return np.array(self._sequence, dtype=np.intp)


class _InOrder(LossSummary):
    @cached_property
    def _order(self) -> Array:
        return np.arange(len(self._losses.column(0)[0]))


@dataclass(frozen=True, eq=False)
class ProbeProblem(PlannedProblem):
    """A problem whose rows are probes."""

    @cached_property
    def summaries(self) -> list[LossSummary]:
        """Keep the probes in order: whether one runs out of rows depends on those before it."""
        return [_InOrder(losses) for losses in self._losses]

    def split(self, train_size: float) -> tuple[Problem, Problem]:
        """Refuse: the two sides would not be independent."""
        raise ValueError(
            "With a Similarity, IICOSSelector cannot use a procedure that splits the rows, such "
            "as SplitFixedSequence or ParetoTesting, because probes at different settings share "
            "rows. Leave procedure=None, which learns an order on untested rows, or use Holm()."
        )
