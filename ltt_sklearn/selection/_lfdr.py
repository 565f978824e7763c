"""Estimates of the local false discovery rate: the chance of missing the target, given a score."""

from abc import ABC, abstractmethod

import numpy as np
from scipy.special import expit, logit
from sklearn.base import BaseEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from ltt_sklearn._saving import Saved
from ltt_sklearn._utils import Array
from ltt_sklearn._utils._validation import check_number, check_size

MAX_BINS = 10**7
_BINS_PER_BANDWIDTH = 32
_KERNEL_REACH = 9  # In bandwidths.
_TABLE_REACH = 4
_MAX_LOG_ODDS = float(logit(1 - 1e-6))


class LocalFDR(Saved, BaseEstimator, ABC):
    """Base class of local FDR estimates. A subclass writes ``tabulate``.

    Attributes
    ----------
    monotone : bool, default=False
        Whether it needs a score that rises towards the target. For a two-sided interval it then
        gets the prediction's depth inside the interval, and not the prediction itself.

    See Also
    --------
    KernelLFDR : The default estimate.
    LogisticLFDR : A logistic curve, with no floor.

    Examples
    --------
    >>> import numpy as np
    >>> from ltt_sklearn.selection import LocalFDR
    >>> class TrustTheModel(LocalFDR):
    ...     def tabulate(self, scores, is_target):
    ...         return np.array([0.0, 1.0]), np.array([1.0, 0.0])
    """

    monotone = False

    @abstractmethod
    def tabulate(self, scores: Array, is_target: Array) -> tuple[Array, Array]:
        """Estimate the local FDR, as a table that is read by linear interpolation.

        Parameters
        ----------
        scores : ndarray of shape (n_rows,)
            The score of each calibration row.
        is_target : ndarray of bool of shape (n_rows,)
            Whether its label is in the target.

        Returns
        -------
        knots : ndarray of shape (n_knots,)
            Scores, in rising order. Past either end the estimate is constant.
        lfdr : ndarray of shape (n_knots,)
            The estimate at each, in [0, 1].
        """

    def _fit_table(
        self, scores: Array, is_target: Array, ends: tuple[float, float] | None
    ) -> tuple[Array, Array]:
        """Return the table that a selector reads. ``ends`` is None for a class target."""
        knots, lfdr = (np.array(part, dtype=float) for part in self.tabulate(scores, is_target))
        is_table = knots.ndim == 1 and knots.size and knots.shape == lfdr.shape
        if not (is_table and (np.diff(knots) >= 0).all() and ((lfdr >= 0) & (lfdr <= 1)).all()):
            raise ValueError(f"{self!r} must return rising knots, and a value in [0, 1] for each.")
        return knots, lfdr


def interval_margin(predictions: Array, ends: tuple[float, float]) -> Array:
    """Return each prediction's distance from an interval's nearer end; it is negative outside."""
    return np.minimum(predictions - ends[0], ends[1] - predictions)


def _in_unit_range(scores: Array) -> bool:
    return bool(scores.min() >= -0.001 and scores.max() <= 1.001)  # Rounding passes 0 and 1.


def _base_rate(scores: Array, is_target: Array) -> tuple[Array, Array]:
    return scores[:1], np.array([np.mean(~is_target)])


class KernelLFDR(LocalFDR):
    """The paper's estimate: a ratio of two Gaussian kernel densities with one bandwidth.

    That ratio is the kernel-weighted share of calibration rows outside the target. More than
    four bandwidths from any calibration score, where it rests on nothing, it is interpolated
    across gaps and held constant past the ends.

    Probabilities pile up near 0 and 1, where one bandwidth would blur them. So with no stated
    ``bandwidth``, a class target and scores in [0, 1], the selector smooths the log-odds of the
    scores, clipped to [1e-6, 1 - 1e-6]. It then fits a weighted line around each score in place
    of the weighted share, which the many middling rows would pull up at the highest scores.

    A few lucky rows can make any smooth estimate too low. So with no stated ``bandwidth``, the
    selector also floors it at each score by the least (false + 1) / (rows + 1) among the
    calibration rows that pass that threshold or a looser one. For an ``Interval``, thresholds
    are on the prediction's depth inside it.

    ``tabulate`` itself gives the paper's estimate on the scores as given.

    Parameters
    ----------
    bandwidth : float, default=None
        In the units of the score. None is ``0.9 * sd * n ** -0.2``. The interquartile range is
        not used, because it collapses when most scores are tied, as a forest's are.

    See Also
    --------
    LogisticLFDR : A logistic curve, with no floor.
    ltt_sklearn.IICOSSelector : Takes it as ``lfdr``.

    Examples
    --------
    >>> import numpy as np
    >>> from ltt_sklearn.selection import KernelLFDR
    >>> scores, is_target = np.array([0.1, 0.2, 0.8, 0.9]), np.array([False, False, True, True])
    >>> np.interp([0.1, 0.5, 0.9], *KernelLFDR(0.1).tabulate(scores, is_target)).round(2)
    array([1. , 0.5, 0. ])
    """

    def __init__(self, bandwidth: float | None = None) -> None:
        self.bandwidth = bandwidth

    def tabulate(self, scores: Array, is_target: Array) -> tuple[Array, Array]:
        """Estimate the local FDR; see :meth:`LocalFDR.tabulate`."""
        bandwidth = None if self.bandwidth is None else check_number(self.bandwidth, "bandwidth", 0)
        if np.ptp(scores) == 0:
            return _base_rate(scores, is_target)
        return _kernel_table(scores, is_target, bandwidth, with_slope=False)

    def _fit_table(
        self, scores: Array, is_target: Array, ends: tuple[float, float] | None
    ) -> tuple[Array, Array]:
        if self.bandwidth is not None or type(self).tabulate is not KernelLFDR.tabulate:
            return super()._fit_table(scores, is_target, ends)
        if ends is None and _in_unit_range(scores):
            table = self._tabulate_probabilities(scores, is_target)
        else:
            table = self.tabulate(scores, is_target)
        return _apply_floor(table, scores, is_target, None if self.monotone else ends)

    def _tabulate_probabilities(self, scores: Array, is_target: Array) -> tuple[Array, Array]:
        """Tabulate scores that are a class's probabilities; the knots are probabilities too."""
        log_odds = logit(scores.clip(0, 1)).clip(-_MAX_LOG_ODDS, _MAX_LOG_ODDS)
        if np.ptp(log_odds) == 0:
            return self.tabulate(scores, is_target)
        knots, lfdr = _kernel_table(log_odds, is_target, None, with_slope=True)
        # The table ends at the extreme scores: no line is followed past them, and 0 and 1 are
        # read as at calibration.
        kept = np.unique(knots.clip(log_odds.min(), log_odds.max()))
        return expit(kept), np.interp(kept, knots, lfdr)


def _apply_floor(
    table: tuple[Array, Array], scores: Array, is_target: Array, ends: tuple[float, float] | None
) -> tuple[Array, Array]:
    """Raise a table to the least (false + 1) / (rows + 1) over the cuts at or below each score.

    Given the ``ends`` of an interval, the scores are predictions, and cuts are on their depth.
    """

    def rising(values: Array) -> Array:
        return values if ends is None else interval_margin(values, ends)

    cuts, place = np.unique(rising(scores), return_inverse=True)
    n_rows = np.bincount(place)[::-1].cumsum()[::-1]
    n_false = np.bincount(place, ~is_target)[::-1].cumsum()[::-1]
    floor = np.minimum.accumulate((n_false + 1) / (n_rows + 1))
    # A score becomes a knot only where the floor both steps and binds, to keep the table small.
    steps = (np.diff(floor, prepend=2) < 0) | (np.diff(floor, append=-1) < 0)
    binds = floor[place] > np.interp(scores, *table)
    knots = np.union1d(table[0], scores[steps[place] & binds])
    return knots, np.maximum(np.interp(knots, *table), np.interp(rising(knots), cuts, floor))


def _kernel_table(
    scores: Array, is_target: Array, bandwidth: float | None, with_slope: bool
) -> tuple[Array, Array]:
    """Tabulate the kernel-weighted share outside the target, or a line fitted around each knot."""
    low = scores.min()
    span = np.ptp(scores)
    unit = (scores - low) / span
    width = 0.9 * unit.std(ddof=1) * len(unit) ** -0.2 if bandwidth is None else bandwidth / span
    step = width / _BINS_PER_BANDWIDTH
    reach = _KERNEL_REACH * _BINS_PER_BANDWIDTH
    n_bins = int(1 / step) + 2
    check_size(n_bins, MAX_BINS, "bins for KernelLFDR", "Use a larger bandwidth.")
    share, left = np.modf(unit / step)
    bins = left.astype(np.intp)
    distance = np.arange(-reach, reach + 1) / _BINS_PER_BANDWIDTH

    def moment(rows: Array | slice, power: int) -> Array:
        counts = np.bincount(bins[rows], 1 - share[rows], n_bins)
        counts += np.bincount(bins[rows] + 1, share[rows], n_bins)
        return np.convolve(counts, np.exp(-0.5 * distance**2) * distance**power)

    outside = moment(~is_target, 0)
    total = outside + moment(is_target, 0)
    near = np.flatnonzero(total >= np.exp(-0.5 * _TABLE_REACH**2))
    weight = total[near]
    lfdr = outside[near] / weight
    if with_slope:
        centre, square = (moment(slice(None), power)[near] / weight for power in (1, 2))
        covariance = moment(~is_target, 1)[near] / weight - centre * lfdr
        # A ridge penalty worth one row flattens the line where rows are few or tied.
        slope = covariance / (square - centre**2 + 1 / weight)
        lfdr = (lfdr - slope * centre).clip(0, 1)
    return low + span * step * (near - reach), lfdr


class LogisticLFDR(LocalFDR):
    """A logistic curve in the score, which is steadier than a kernel on a few hundred rows.

    Scores in [0, 1] enter as they are or as log-odds, whichever fits better. The asymptotic
    control then also assumes that the true local FDR has this form. It has no floor, so
    with few wanted rows it picks more than the default, and can exceed alpha.

    See Also
    --------
    KernelLFDR : The default, which assumes no shape.
    ltt_sklearn.IICOSSelector : Takes it as ``lfdr``.

    Examples
    --------
    >>> import numpy as np
    >>> from ltt_sklearn.selection import LogisticLFDR
    >>> rng = np.random.default_rng(0)
    >>> scores = rng.random(5000)
    >>> table = LogisticLFDR().tabulate(scores, rng.random(5000) < scores)
    >>> np.interp([0.1, 0.5, 0.9], *table).round(1)
    array([0.9, 0.5, 0.1])
    """

    monotone = True

    def tabulate(self, scores: Array, is_target: Array) -> tuple[Array, Array]:
        """Estimate the local FDR; see :meth:`LocalFDR.tabulate`."""
        if np.ptp(scores) == 0 or is_target.all() or not is_target.any():
            return _base_rate(scores, is_target)
        loss, knots, lfdr = _logistic_curve(scores, is_target)
        log_odds = logit(scores.clip(1e-9, 1 - 1e-9))
        if _in_unit_range(scores) and np.ptp(log_odds) > 0:
            other_loss, other_knots, other_lfdr = _logistic_curve(log_odds, is_target)
            if other_loss < loss:
                return expit(other_knots), other_lfdr
        return knots, lfdr


def _logistic_curve(values: Array, is_target: Array) -> tuple[float, Array, Array]:
    """Return the log loss of a logistic fit, and its table over the range of ``values``."""
    # A light penalty keeps the curve finite when the score separates the classes. Stretching the
    # scores lightens the default one, whose parameter has no one name across scikit-learn versions.
    centre = values.mean()
    scale = values.std() / 10
    column = ((values - centre) / scale)[:, None]
    model = LogisticRegression(tol=1e-8, max_iter=1000).fit(column, is_target)
    even = np.linspace(column.min(), column.max(), 1024)
    knots = np.union1d(even, np.quantile(column, np.linspace(0, 1, 1024)))
    loss = log_loss(is_target, model.predict_proba(column))
    return loss, centre + scale * knots, model.predict_proba(knots[:, None])[:, 0]
