"""The search for the loosest threshold that a budget of labels can certify.

Two rules keep its certificates true. The cuts, and the number of rows that each may read, are
fixed before the order of the test rows is drawn. With the scope "future", they are also fixed
without any look at the test rows: neither their labels, nor their scores, nor how many of them
a cut selects.

The pilot, a few labels that decide which cuts are tested, is given the planning rows alone. Its
choices change the power of the search, but cannot make a certificate false.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ltt_sklearn._core._boundary import Boundary, fewest_rows
from ltt_sklearn._saving import PlainState
from ltt_sklearn._utils import Array

SCOPES = ("future", "pool")
UNKNOWN = -1  # A row's entry in `errors` until it is labelled. After that it is 0 or 1.
_MARGIN = 1e-5  # Well above the relative noise of float32.

# The constants below change the power of the search, and never its guarantee.
FIRST_RANK = 10  # The smallest selection that is considered.
N_STEPS = 6  # The pilot's bisection steps.
CUT_RATIO = 1.02  # Each cut selects this many times as many rows as the one before.
# With the scope "future", this share of the pool plans the cuts. It is lost for testing.
PLANNING_SHARE = 0.2
# A step of the pilot labels this many rows, times the square root of the budget, so that the
# pilot takes a smaller share of a larger budget.
STEP_SIZE = 1 / 3
# The pilot goes deeper where the error rate is under this multiple of alpha. The rows at a cut
# may be worse than alpha, because the rows above them are better.
DEEPER_BELOW = 2.0
# The first cut's rank is the pilot's, times START * (shortest / horizon) ** START_POWER, where
# `shortest` is the fewest labels that can pass and `horizon` is the budget left. An earlier start
# is less likely to fail, and takes more labels to reach the same cut.
START = 2 / 3
START_POWER = 0.2
# With the scope "future", the first cut is expected to select at least this many times `shortest`
# test rows. A cut with fewer than `shortest` cannot pass, and would end the search.
FIRST_SIZE = 1.4

# Where the first cut falls in a large block of ties, as with ratings, the search starts above it
# if the pilot saw DOUBTFUL times alpha of errors there, and ROOM times the lowest rank lies above.
DOUBTFUL = 0.5
ROOM = 2


class Cut(NamedTuple):
    """What is known about selecting the rows whose score is at least `threshold`.

    Attributes
    ----------
    threshold : float
        The lowest score selected.
    passed : bool
        Whether the cut is certified.
    n_selected : int
        The number of test rows that it selects.
    n_read : int
        The number of rows up to the one where the cut passed, or else the labels that it has.
    n_errors : int
        The errors among them, where a row without a label counts as one. Reading stops when the
        result looks good, so their share tends to understate the cut's error rate.
    p_value : float
        A p-value for "the cut misses the target": at most delta if it passed, and 1 otherwise.
    """

    threshold: float
    passed: bool
    n_selected: int
    n_read: int
    n_errors: int
    p_value: float


class ThresholdSearch(PlainState, saved_as="search"):
    """Choose rows to label, and certify thresholds whose error rate is at most alpha.

    A threshold selects the rows whose score is at least that high. With probability at least
    ``1 - delta``, every threshold that ever passes meets the target, however the labels are
    batched and whenever the work stops. The object may be pickled between any two calls.

    Parameters
    ----------
    scores : array-like of shape (n_rows,)
        Higher scores are selected first. A row with ``-inf`` is never selected or asked for.
    alpha : float
        Maximum error rate among the selected rows.
    delta : float
        Maximum probability of a false certificate.
    budget : int
        Maximum number of labels to ask for.
    scope : {"future", "pool"}
        Whether the claim is about the distribution that the rows were drawn from independently,
        or about the rows themselves.
    rng : numpy.random.Generator
        The source of the split and of the order of the test rows. The search keeps a seed drawn
        from it, and does not use it again.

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
    ) -> None:
        self.scores = np.array(scores, dtype=float)
        _check_search_budget(self.scores, alpha, delta, budget, scope)
        self.alpha = float(alpha)
        self.delta = float(delta)
        self.budget = int(budget)
        self.scope = scope
        self.errors = np.full(len(self.scores), UNKNOWN, dtype=np.int8)
        self.n_labels = 0
        self.pending = np.empty(0, dtype=np.intp)
        self.finished = False

        # The shuffle splits the rows, and breaks the pilot's ties whatever the pool's order.
        planning = self._test_rows = rng.permutation(len(self.scores))
        if scope == "future":
            n_planning = math.ceil(PLANNING_SHARE * len(planning))
            planning, self._test_rows = planning[:n_planning], planning[n_planning:]
        self._order_seed = rng.integers(2**63, size=4)
        # The pilot takes at most a quarter of what the budget has beyond the shortest test.
        spare = max(self.budget - fewest_rows(alpha, delta), 0)
        step_size = min(round(STEP_SIZE * math.sqrt(budget)), spare // (4 * N_STEPS))
        error_rate = min(DEEPER_BELOW * alpha, (1 + alpha) / 2)
        pilot = Pilot(planning, self.scores[planning], step_size, error_rate)
        self._stage: Pilot | CutSequence = pilot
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
        """Return the indices of up to `n_rows` rows to label, or none once finished.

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
        self.n_labels += len(self.pending) - len(remaining)
        self.pending = remaining
        self._advance()

    def _advance(self) -> None:
        if isinstance(self._stage, Pilot):
            if len(self._stage.advance(self.errors)):
                return
            self._stage = self._fix_cuts(self._stage)
        can_pass = self._stage.advance(self.errors)
        self.finished = not can_pass or self.n_labels == self.budget

    def _fix_cuts(self, pilot: "Pilot") -> "CutSequence":
        """Fix the cuts and the horizon from the pilot, and only then order the test rows."""
        horizon = self.budget - self.n_labels
        shortest = fewest_rows(self.alpha, self.delta)
        share = START * (shortest / horizon) ** START_POWER
        first_rank = min(share, 1) * pilot.rank
        lowest_rank: float = FIRST_RANK
        if self.scope == "future":
            # A cut with few test rows cannot pass. Their number is estimated, never counted.
            per_rank = (1 - PLANNING_SHARE) / PLANNING_SHARE
            lowest_rank = FIRST_SIZE * shortest / per_rank
        first_rank = max(first_rank, lowest_rank)
        first_rank = pilot.before_bad_ties(first_rank, self.errors, ROOM * lowest_rank, self.alpha)
        thresholds = pilot.cuts(first_rank)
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


class Pilot(PlainState, saved_as="pilot"):
    """A bisection of the log rank, towards the rank where errors become common.

    Parameters
    ----------
    rows : ndarray
        The indices of the planning rows, with ties to be broken in this order.
    scores : ndarray
        Their scores.
    step_size : int
        The number of rows that each step labels. With 0, there are no steps.
    error_rate : float
        A step goes deeper if its rows' error rate is under this.
    """

    def __init__(self, rows: Array, scores: Array, step_size: int, error_rate: float) -> None:
        self.rows = rows
        self.unsorted = scores
        n_rows = int(np.count_nonzero(scores > -np.inf))
        self.scores = np.sort(scores)[::-1][:n_rows]
        self.step_size = step_size
        self.error_rate = error_rate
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

    def before_bad_ties(self, rank: float, errors: Array, enough: float, alpha: float) -> float:
        """Move a rank to just before its ties, if they are most of its cut and are often errors.

        With ``enough`` rows above them, a stricter start costs little, and fewer errors suffice.
        """
        if not len(self.scores):
            return rank
        score = self.scores[min(math.ceil(rank), len(self.scores)) - 1]
        n_above = np.count_nonzero(self.scores > score)
        tied = self.rows[self.unsorted == score]
        known = errors[tied][errors[tied] != UNKNOWN]
        limit = DOUBTFUL * alpha if n_above >= enough else self.error_rate
        is_bad = 0 < n_above < len(tied) and len(known) > 1 and known.mean() >= limit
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
        finite = np.isfinite(cuts)
        ascending = self.scores[::-1]
        below = ascending.searchsorted(cuts[finite]) - 1
        half_gap = np.where(below < 0, 1.0, cuts[finite] / 2 - ascending[below] / 2)
        cuts[finite] -= np.minimum(
            half_gap, _MARGIN * (np.abs(cuts[finite]) + np.minimum(half_gap, 1))
        )
        return cuts

    def _nearest(self, errors: Array) -> Array:
        """Return the rows nearest to the rank, out to the step's last unlabelled one."""
        centre = round(self.rank) - 1
        radius = N_STEPS * self.step_size
        near = np.arange(max(centre - radius, 0), min(centre + radius + 1, len(self.scores)))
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


@dataclass(eq=False)
class CutSequence(PlainState, saved_as="cut_sequence"):
    """A fixed sequence of sequential tests, which all read the test rows in one order.

    Parameters
    ----------
    thresholds : ndarray
        The cuts, in descending order.
    rows : ndarray
        The indices of the test rows, in a random order drawn after the cuts were fixed.
    scores : ndarray
        Their scores.
    alpha, delta : float
        Maximum error rate, and maximum probability of a false certificate.
    horizon : int
        Maximum number of rows that one cut reads.
    finite : bool
        Whether the claim is about the test rows themselves, or about their distribution.
    """

    thresholds: Array
    rows: Array
    scores: Array
    alpha: float
    delta: float
    horizon: int
    finite: bool

    def __post_init__(self) -> None:
        self.n_selected = len(self.rows) - np.searchsorted(np.sort(self.scores), self.thresholds)
        self.n_passed = 0
        self.read: dict[int, Array] = {}  # The rows of each cut that has been looked at.

    def advance(self, errors: Array) -> bool:
        """Pass every cut that the labels allow, and return whether another could still pass."""
        while self.n_passed < len(self.thresholds):
            rows, boundary = self._test(self.n_passed)
            known = errors[rows]
            if boundary.crossing(known != 0) is None:
                return boundary.crossing(known == 1) is not None
            self.n_passed += 1
        return False

    def wanted(self, errors: Array, n_rows: int) -> Array:
        """Return up to `n_rows` unlabelled rows that the next cuts are likely to read.

        Each unlabelled row is guessed to be alpha / 2 of an error. The guess only picks rows.
        """
        wanted: dict[int, None] = {}
        for index in range(self.n_passed, len(self.thresholds)):
            rows, boundary = self._test(index)
            known = errors[rows]
            unknown = known == UNKNOWN
            likely = boundary.crossing(np.where(unknown, self.alpha / 2, known))
            if likely is not None:
                unknown[likely.n_rows :] = False
            elif boundary.crossing(known == 1) is None:
                break  # This cut cannot pass, so no later one is reached.
            wanted.update(dict.fromkeys(rows[unknown][:n_rows].tolist()))
            if len(wanted) >= n_rows:
                break
        return np.array(list(wanted)[:n_rows], dtype=np.intp)

    def results(self, errors: Array) -> list[Cut]:
        """Return every cut. Those after the first that has not passed have read nothing."""
        cuts = []
        for index, threshold in enumerate(self.thresholds.tolist()):
            n_read, n_errors, p_value = 0, 0, 1.0
            if index <= self.n_passed:
                rows, boundary = self._test(index)
                known = errors[rows]
                if crossing := boundary.crossing(known != 0):
                    n_read, p_value = crossing
                    n_errors = int(np.count_nonzero(known[:n_read]))
                else:
                    n_read, n_errors = int(np.sum(known != UNKNOWN)), int(np.sum(known == 1))
            n_selected = int(self.n_selected[index])
            cuts.append(
                Cut(threshold, index < self.n_passed, n_selected, n_read, n_errors, p_value)
            )
        return cuts

    def _test(self, index: int) -> tuple[Array, Boundary]:
        """Return the rows that a cut reads, in order, and its boundary."""
        n_selected = int(self.n_selected[index])
        horizon = min(self.horizon, n_selected)
        if index not in self.read:
            # Twice the expected length nearly always holds enough rows, and saves a full pass.
            likely_end = 2 * horizon * len(self.rows) // max(n_selected, 1)
            for end in (likely_end, len(self.rows)):
                indices = np.flatnonzero(self.scores[:end] >= self.thresholds[index])
                if len(indices) >= horizon:
                    break
            self.read[index] = self.rows[indices[:horizon]]
        population = n_selected if self.finite else None
        return self.read[index], Boundary(self.alpha, self.delta, horizon, population)


def prefers_random_rows(n_rows: int, budget: int, scope: str) -> bool:
    """Return whether a uniform sample of the pool is likely to certify more than the search.

    With the scope "future" the search cannot test its planning rows, which costs more than
    choosing gains once the budget covers over half of the pool. The answer depends on sizes
    alone, so either method keeps its guarantee.
    """
    return scope == "future" and 2 * budget > n_rows


def check_budget(budget: int, needed: int, delta: float) -> None:
    """Refuse a budget below the fewest labels that can certify."""
    if budget < needed:
        raise ValueError(
            f"budget={budget} is too small to certify the target at delta={delta:g}, even if no "
            f"label shows an error. Raise it to at least {needed}, or choose a looser target."
        )


def _check_search_budget(
    scores: Array, alpha: float, delta: float, budget: int, scope: str
) -> None:
    needed = fewest_rows(alpha, delta)
    if scope == "pool" and budget < needed:
        # Such a budget has no pilot, so the first cut is known. A small cut needs fewer labels.
        top = np.sort(scores[scores > -np.inf])[-FIRST_RANK:]
        if len(top):
            needed = fewest_rows(alpha, delta, int(np.count_nonzero(scores >= top[0])))
    check_budget(budget, needed, delta)
