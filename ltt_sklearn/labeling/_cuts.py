"""Testing fixed cuts from the strictest on, and finding the labels that they need next."""

from typing import NamedTuple

import numpy as np

from ltt_sklearn._utils._saving import Saved
from ltt_sklearn._utils._typing import Array
from ltt_sklearn.labeling._boundary import Boundary
from ltt_sklearn.labeling._pilot import UNKNOWN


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


class CutSequence(Saved):
    """A fixed sequence of sequential tests, which all read the test rows in one order.

    Parameters
    ----------
    thresholds : ndarray
        The cuts, in falling order.
    rows : ndarray
        The positions of the test rows, in a random order drawn after the cuts were fixed.
    scores : ndarray
        Their scores.
    alpha, delta : float
        The highest error rate allowed, and the highest chance of a false certificate.
    horizon : int
        The most rows that one cut reads.
    finite : bool
        Whether the claim is about the test rows themselves, or about their distribution.
    """

    def __init__(
        self,
        thresholds: Array,
        rows: Array,
        scores: Array,
        *,
        alpha: float,
        delta: float,
        horizon: int,
        finite: bool,
    ) -> None:
        self.thresholds, self.rows, self.scores = thresholds, rows, scores
        self.alpha, self.delta, self.horizon, self.finite = alpha, delta, horizon, finite
        self.n_selected = len(rows) - np.searchsorted(np.sort(scores), thresholds)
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
            passed, n_selected = index < self.n_passed, int(self.n_selected[index])
            cuts.append(Cut(threshold, passed, n_selected, n_read, n_errors, p_value))
        return cuts

    def _test(self, index: int) -> tuple[Array, Boundary]:
        """Return the rows that a cut reads, in order, and its boundary."""
        n_selected = int(self.n_selected[index])
        horizon = min(self.horizon, n_selected)
        if index not in self.read:
            # Twice the expected length nearly always holds enough rows, and saves a full pass.
            likely_end = 2 * horizon * len(self.rows) // max(n_selected, 1)
            for end in (likely_end, len(self.rows)):
                places = np.flatnonzero(self.scores[:end] >= self.thresholds[index])
                if len(places) >= horizon:
                    break
            self.read[index] = self.rows[places[:horizon]]
        population = n_selected if self.finite else None
        return self.read[index], Boundary(self.alpha, self.delta, horizon, population)
