"""The search for the loosest threshold that a budget of labels can certify.

Two rules keep its certificates true. The cuts, and the number of rows that each may read, are
fixed before the order of the test rows is drawn. With the scope "future", they are also fixed
without any look at the test rows: neither their labels, nor their scores, nor how many of them
a cut selects.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from ltt_sklearn._utils._saving import Saved
from ltt_sklearn._utils._typing import Array
from ltt_sklearn.labeling._boundary import smallest_budget
from ltt_sklearn.labeling._cuts import Cut, CutSequence
from ltt_sklearn.labeling._pilot import FIRST_RANK, N_STEPS, UNKNOWN, Pilot, Tuning

SCOPES = ("future", "pool")


class ThresholdSearch(Saved):
    """Choose rows to label, and certify thresholds whose error rate is at most alpha.

    A threshold selects the rows whose score is at least that high. With probability at least
    ``1 - delta``, every threshold that ever passes meets the target, however the labels are
    batched and whenever the work stops. The object may be pickled between any two calls.

    Parameters
    ----------
    scores : array-like of shape (n_rows,)
        Higher scores are selected first. A row with ``-inf`` is never selected or asked for.
    alpha : float
        The highest share of errors allowed among the selected rows.
    delta : float
        The highest chance of a false certificate.
    budget : int
        The most labels to ask for.
    scope : {"future", "pool"}
        Whether the claim is about the distribution that the rows were drawn from independently,
        or about the rows themselves.
    rng : numpy.random.Generator
        The source of the split and of the order of the test rows. The search keeps a seed drawn
        from it, and does not use it again.
    tuning : Tuning, optional
        Constants that change the power only.

    Attributes
    ----------
    errors : ndarray of shape (n_rows,)
        1 for an error, 0 for a correct row and -1 for a row without a label.
    n_labels : int
        The number of labels received.
    pending : ndarray
        The rows that were asked for and have no label yet.
    finished : bool
        Whether the budget is spent, or no further cut can pass.
    """

    def __init__(
        self,
        scores: ArrayLike,
        *,
        alpha: float,
        delta: float,
        budget: int,
        scope: str,
        rng: np.random.Generator,
        tuning: Tuning | None = None,
    ) -> None:
        self.scores = np.array(scores, dtype=float)
        _check_budget(self.scores, alpha, delta, budget, scope)
        self.alpha, self.delta, self.budget = float(alpha), float(delta), int(budget)
        self.scope, self.tuning = scope, tuning or Tuning()
        self.errors = np.full(len(self.scores), UNKNOWN, dtype=np.int8)
        self.n_labels = 0
        self.pending = np.empty(0, dtype=np.intp)
        self.finished = False

        # The shuffle splits the rows, and breaks the pilot's ties whatever the pool's order.
        planning = self._test_rows = rng.permutation(len(self.scores))
        if scope == "future":
            n_planning = math.ceil(self.tuning.planning_share * len(planning))
            planning, self._test_rows = planning[:n_planning], planning[n_planning:]
        self._order_seed = rng.integers(2**63, size=4)
        # The pilot takes at most a quarter of what the budget has beyond the shortest test.
        spare = max(self.budget - smallest_budget(alpha, delta), 0)
        step_size = min(round(self.tuning.step_size * math.sqrt(budget)), spare // (4 * N_STEPS))
        error_rate = min(self.tuning.deeper_below * alpha, (1 + alpha) / 2)
        self._stage: Pilot | CutSequence = Pilot(
            planning, self.scores[planning], step_size, error_rate
        )
        self._advance()

    @property
    def threshold(self) -> float | None:
        """The loosest cut that has passed so far, or None."""
        if isinstance(self._stage, Pilot) or not self._stage.n_passed:
            return None
        return float(self._stage.thresholds[self._stage.n_passed - 1])

    @property
    def n_test_rows(self) -> int:
        """The number of rows that the cuts are tested on."""
        return len(self._test_rows)

    def cuts(self) -> list[Cut]:
        """Return the cuts from the strictest on. There are none until the pilot has ended."""
        return [] if isinstance(self._stage, Pilot) else self._stage.results(self.errors)

    def ask(self, n_rows: int) -> Array:
        """Return the positions of up to `n_rows` rows to label, or none once finished.

        Rows that were asked for and have no label yet come first. During the pilot, an answer
        holds the rows of one step at most, because the next step depends on their labels.
        """
        if self.finished:
            return np.empty(0, dtype=np.intp)
        n_rows = min(n_rows, self.budget - self.n_labels)
        if len(self.pending) < n_rows:
            if isinstance(self._stage, Pilot):
                wanted = self._stage.advance(self.errors)
            else:
                wanted = self._stage.wanted(self.errors, n_rows)
            rows = dict.fromkeys(self.pending.tolist() + wanted.tolist())
            self.pending = np.array(list(rows)[:n_rows], dtype=np.intp)
        return self.pending[:n_rows].copy()

    def tell(self, rows: Array, is_error: Array) -> None:
        """Record, for any of the pending `rows`, whether each is an error or was skipped."""
        self.errors[rows] = is_error
        remaining = self.pending[self.errors[self.pending] == UNKNOWN]
        self.pending, self.n_labels = remaining, self.n_labels + len(self.pending) - len(remaining)
        self._advance()

    def _advance(self) -> None:
        if isinstance(self._stage, Pilot):
            if len(self._stage.advance(self.errors)):
                return
            self._stage = self._fix_cuts(self._stage)
        can_pass = self._stage.advance(self.errors)
        self.finished = not can_pass or self.n_labels == self.budget

    def _fix_cuts(self, pilot: Pilot) -> CutSequence:
        """Fix the cuts and the horizon from the pilot, and only then order the test rows."""
        horizon = self.budget - self.n_labels
        shortest = smallest_budget(self.alpha, self.delta)
        share = self.tuning.start * (shortest / horizon) ** self.tuning.start_power
        first_rank = min(share, 1) * pilot.rank
        if self.scope == "future":
            # A cut with few test rows cannot pass. Their number is estimated, never counted.
            per_rank = (1 - self.tuning.planning_share) / self.tuning.planning_share
            first_rank = max(first_rank, self.tuning.first_size * shortest / per_rank)
        else:
            first_rank = max(first_rank, FIRST_RANK)
        thresholds = pilot.cuts(pilot.before_bad_ties(first_rank, self.errors))
        rows = np.random.default_rng(self._order_seed).permutation(self._test_rows)
        return CutSequence(
            thresholds,
            rows,
            self.scores[rows],
            alpha=self.alpha,
            delta=self.delta,
            horizon=horizon,
            finite=self.scope == "pool",
        )


def prefers_random_rows(n_rows: int, budget: int, scope: str) -> bool:
    """Return whether a uniform sample of the pool is likely to certify more than the search.

    With the scope "future" the search cannot test its planning rows, which costs more than
    choosing gains once the budget covers over half of the pool. The answer depends on sizes
    alone, so either method keeps its guarantee.
    """
    return scope == "future" and 2 * budget > n_rows


def _check_budget(scores: Array, alpha: float, delta: float, budget: int, scope: str) -> None:
    needed = smallest_budget(alpha, delta)
    if scope == "pool" and budget < needed:
        # Such a budget has no pilot, so the first cut is known. A small cut needs fewer labels.
        top = np.sort(scores[scores > -np.inf])[-FIRST_RANK:]
        if len(top):
            needed = smallest_budget(alpha, delta, int(np.count_nonzero(scores >= top[0])))
    check_budget(budget, needed, delta)


def check_budget(budget: int, needed: int, delta: float) -> None:
    """Refuse a budget below the fewest labels that can certify."""
    if budget < needed:
        raise ValueError(
            f"budget={budget} is too small to certify the target at delta={delta:g}, even if no "
            f"label shows an error. Raise it to at least {needed}, or choose a looser target."
        )
