"""The pilot: a few labels that decide which cuts are tested.

It is given the planning rows alone. Its choices change the power of the search, but cannot make
a certificate false.
"""

import math
from dataclasses import dataclass

import numpy as np

from ltt_sklearn._utils._saving import Saved
from ltt_sklearn._utils._typing import Array

UNKNOWN = -1  # A row's entry in `errors` until it is labelled. After that it is 0 or 1.
FIRST_RANK = 10
N_STEPS = 6
CUT_RATIO = 1.02
_MARGIN = 1e-5  # Well above the relative noise of float32.


@dataclass(frozen=True)
class Tuning(Saved):
    """The constants that benchmarks/labeling_tuning.py compares.

    Attributes
    ----------
    planning_share : float
        The share of the pool that plans, when the scope is "future".
    step_size : float
        A step of the pilot labels this many rows, times the square root of the budget.
    deeper_below : float
        The pilot goes deeper where the error rate is under this multiple of alpha.
    start, start_power : float
        The first cut's rank is the pilot's, times ``start * (shortest / horizon) ** start_power``,
        where `shortest` is the fewest labels that can pass and `horizon` is the budget left. An
        earlier start is less likely to fail, and takes more labels to reach the same cut.
    first_size : float
        With the scope "future", the first cut is expected to select at least this many times
        `shortest` test rows.
    """

    planning_share: float = 0.2
    step_size: float = 1 / 3
    deeper_below: float = 2.0
    start: float = 2 / 3
    start_power: float = 0.2
    first_size: float = 1.4


class Pilot(Saved):
    """A bisection of the log rank, towards the rank where errors become common.

    Parameters
    ----------
    rows : ndarray
        The positions of the planning rows, with ties to be broken in this order.
    scores : ndarray
        Their scores.
    step_size : int
        The number of rows that each step labels. With 0, there are no steps.
    error_rate : float
        A step goes deeper if its rows' error rate is under this.
    """

    def __init__(self, rows: Array, scores: Array, step_size: int, error_rate: float) -> None:
        self.rows, self.unsorted = rows, scores
        n_rows = int(np.count_nonzero(scores > -np.inf))
        self.scores = np.sort(scores)[::-1][:n_rows]
        self.step_size, self.error_rate = step_size, error_rate
        self.steps_left = N_STEPS if step_size and n_rows > FIRST_RANK else 0
        self.low = float(min(FIRST_RANK, n_rows))
        self.high = float(n_rows) if self.steps_left else self.low
        self.window = self.rows[:0]

    @property
    def rank(self) -> float:
        """The middle of the ranks that are left, on a log scale."""
        return math.sqrt(self.low * self.high)

    def advance(self, errors: Array) -> Array:
        """Take every step whose labels are in, and return the rows that the next one lacks."""
        while self.steps_left:
            if not len(self.window):
                self.window = self._nearest(errors)
            unknown = self.window[errors[self.window] == UNKNOWN]
            if len(unknown):
                return unknown
            if errors[self.window].mean() < self.error_rate:
                self.low = self.rank
            else:
                self.high = self.rank
            self.steps_left -= 1
            self.window = self.rows[:0]
        return self.rows[:0]

    def before_bad_ties(self, rank: float, errors: Array) -> float:
        """Move a rank to just before its ties, if they are most of its cut and are often errors."""
        if not len(self.scores):
            return rank
        score = self.scores[min(math.ceil(rank), len(self.scores)) - 1]
        n_above, tied = np.count_nonzero(self.scores > score), self.rows[self.unsorted == score]
        known = errors[tied][errors[tied] != UNKNOWN]
        is_bad = 0 < n_above < len(tied) and len(known) > 1 and known.mean() >= self.error_rate
        return n_above / CUT_RATIO if is_bad else rank

    def cuts(self, first_rank: float) -> Array:
        """Return cuts just under the scores at geometric ranks, from `first_rank` to the last row.

        A model's last digits can differ from batch to batch, and must not flip a block of ties.
        """
        n_rows = len(self.scores)
        if not n_rows:
            return self.scores
        powers = np.arange(math.ceil(math.log(n_rows, CUT_RATIO)))
        ranks = np.ceil(CUT_RATIO**powers).astype(np.intp)
        ranks = np.append(ranks[(ranks >= first_rank) & (ranks < n_rows)], n_rows)
        cuts = np.unique(self.scores[ranks - 1])[::-1]
        finite, rising = np.isfinite(cuts), self.scores[::-1]
        below = rising.searchsorted(cuts[finite]) - 1
        room = np.where(below < 0, 1.0, cuts[finite] / 2 - rising[below] / 2)
        cuts[finite] -= np.minimum(room, _MARGIN * (np.abs(cuts[finite]) + np.minimum(room, 1)))
        return cuts

    def _nearest(self, errors: Array) -> Array:
        """Return the rows nearest to the rank, out to the step's last unlabelled one."""
        centre, reach = round(self.rank) - 1, N_STEPS * self.step_size
        near = np.arange(max(centre - reach, 0), min(centre + reach + 1, len(self.scores)))
        rows = self._at_ranks(near[np.argsort(np.abs(near - centre), kind="stable")])
        n_unknown = np.cumsum(errors[rows] == UNKNOWN)
        return rows[: np.searchsorted(n_unknown, self.step_size) + 1]

    def _at_ranks(self, ranks: Array) -> Array:
        """Return the rows at some neighbouring ranks. Ranking every row would cost ten sorts."""
        highest, lowest = self.scores[ranks.min()], self.scores[ranks.max()]
        is_above = self.unsorted > highest
        block = np.flatnonzero((self.unsorted >= lowest) & ~is_above)
        block = block[np.argsort(-self.unsorted[block], kind="stable")]
        return self.rows[block[ranks - np.count_nonzero(is_above)]]
