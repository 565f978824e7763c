"""Probes: independent draws of the cost of one selection, taken at a random place in a stream."""

from dataclasses import dataclass

import numpy as np

from ltt_sklearn._utils import Array
from ltt_sklearn.procedures import Problem
from ltt_sklearn.selection._certified._streams import Streams

GAVE_UP, OUT_OF_ROWS = -1, -2
_MOST_DEALT = 200_000  # Rows in one round, over all streams.
_FIRST_WAVE = 0.8  # The share of the probes that finish before the others start.


def run_probes(
    streams: Streams, places: Array, n_labelled: int, wait: float, patience: int
) -> Array:
    """Return the labelled row that each probe selects, or ``GAVE_UP`` or ``OUT_OF_ROWS``.

    A probe at place k runs a fresh stream to k - 1 selections on unlabeled rows (on labelled
    ones when those are spent), and then to the k-th on labelled rows. The labelled rows come
    first in ``streams.rows``. No row is read twice, and no probe reads more than ``patience``
    rows. ``wait``, the forecast of the rows for a selection, only sets the pace.
    """
    labelled, unlabeled = np.split(np.arange(len(streams.rows)), [n_labelled])
    left, is_early = (
        np.full(len(places), patience),
        np.arange(len(places)) < _FIRST_WAVE * len(places),
    )
    # In one wave, a slight lack of rows would leave every probe half done.
    for goals in (places * is_early, places * ~is_early):
        unlabeled = _deal(streams, goals - 1, unlabeled, left, wait)
        labelled = _deal(streams, goals - 1, labelled, left, wait)
        labelled = _deal(streams, goals * (streams.count == goals - 1), labelled, left, wait)
    picks = streams.chosen[np.arange(len(places)), places - 1]
    return np.where(streams.count == places, picks, np.where(left > 0, OUT_OF_ROWS, GAVE_UP))


def _deal(streams: Streams, goals: Array, queue: Array, left: Array, wait: float) -> Array:
    """Run the streams to their goals, while the rows in ``queue`` last; return those unread.

    In a round, each stream gets a few rows and reads them up to its first selection. The rest
    have decided nothing, and go back to the head of the queue. ``left`` counts down the rows that
    each stream may still read.
    """
    n_streams = np.count_nonzero(streams.count < goals)
    while len(active := np.flatnonzero((streams.count < goals) & (left > 0))[: len(queue)]):
        wanted = wait * max(1, n_streams / (8 * len(active)))  # The last streams are slow ones.
        size = max(int(min(wanted, min(len(queue), _MOST_DEALT) / len(active))), 1)
        dealt = queue[: size * len(active)].reshape(-1, size)
        n_read = streams.select_one(active, dealt, np.minimum(left[active], size))
        left[active] -= n_read
        unread, queue = dealt[np.arange(size) >= n_read[:, None]], queue[n_read.sum() :]
        queue[: len(unread)] = unread
    return queue


@dataclass(frozen=True, eq=False)
class PlannedProblem(Problem):
    """A problem whose "safest first" order was forecast from rows that are not tested."""

    _sequence: tuple[int, ...] = ()

    def safest_first(self) -> Array:
        return np.array(self._sequence, dtype=np.intp)


@dataclass(frozen=True, eq=False)
class ProbeProblem(PlannedProblem):
    """A problem whose rows are probes."""

    def split(self, train_size: float) -> tuple[Problem, Problem]:
        """Refuse: the two sides would not be independent."""
        raise ValueError(
            "With a Similarity, IICOSSelector cannot use a procedure that splits the rows, such "
            "as SplitFixedSequence or ParetoTesting, because probes at different settings share "
            "rows. Leave procedure=None, which learns an order on untested rows, or use Holm()."
        )
