"""The base of all p-values, what they are computed from, and the built-in ones."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
from scipy.optimize import brentq
from scipy.special import log_ndtr, rel_entr
from scipy.stats import binom
from sklearn.base import BaseEstimator

from ltt_sklearn._core._constraint import Constraint
from ltt_sklearn._core._losses import Losses
from ltt_sklearn._core._units import UnitLosses
from ltt_sklearn._saving import Saved
from ltt_sklearn._utils import Array, Setting
from ltt_sklearn._utils._random import Seed
from ltt_sklearn._utils._validation import (
    PluginTags,
    check_plugin,
    check_size,
    declared,
    is_built_in,
)

MAX_CELLS = 10**11  # Rows times settings, for work done λ by λ.


class LossSummary:
    """One risk's losses at every λ, over the rows that count there.

    The estimators build these. A bounded loss is rescaled to [0, 1], and so is its α. The losses
    are always independent: with groups or weights, a "row" here is one group or weighted row, whose
    loss has a mean of at most α exactly when the risk meets its target.

    See Also
    --------
    PValue : Receives one in ``compute``.

    Examples
    --------
    >>> import numpy as np
    >>> from ltt_sklearn.p_values import PValue
    >>> class Markov(PValue):
    ...     def compute(self, summary, alpha, delta):
    ...         return (1 - alpha) / (1 - summary.mean)
    """

    def __init__(self, losses: Losses, seed: Seed | None = None) -> None:
        self._losses = losses
        self._seed = seed or Seed()

    @property
    def count(self) -> Array:
        """The number of rows that count, of shape (n_settings,)."""
        return self._losses.count

    @cached_property
    def total(self) -> Array:
        """The sum of their losses, of shape (n_settings,)."""
        return self._losses.total()

    @property
    def mean(self) -> Array:
        """Their mean loss, of shape (n_settings,); 0 where no row counts."""
        return self.total / np.maximum(self.count, 1)

    @property
    def estimate(self) -> Array:
        """The estimate of the risk, by its groups and weights; NaN where no row counts."""
        return self._losses.mean()

    @property
    def largest(self) -> float:
        """The maximum of a bounded loss: 1, or less where errors weigh less."""
        return self._losses.largest

    @property
    def mass(self) -> Array:
        """The weight of the rows that count, in units of the maximum weight of one error."""
        return self._losses.mass

    def each(self, wanted: Array | None = None) -> Iterator[tuple[int, Array]]:
        """Yield each λ's index in the grid, with the losses of the rows that count there.

        This is quicker than :meth:`losses`, but neither the λ nor the rows are in a random order.

        Parameters
        ----------
        wanted : ndarray of bool of shape (n_settings,), default=None
            The λ to yield. None means all.
        """
        self._check_size(int(self.count.max()))
        return self._losses.each(None if wanted is None else np.flatnonzero(wanted))

    def _check_size(self, n_rows: int) -> None:
        fix = "This p-value reads every row at every λ: use a coarser grid."
        check_size(n_rows * len(self.count), MAX_CELLS, "rows times grid points", fix)

    @cached_property
    def variance(self) -> Array:
        """The sample variance of their losses, of shape (n_settings,); 0 with fewer than two."""
        squares = self._losses.total(power=2)
        spread = squares - self.total * self.mean
        is_rounding = spread <= 8 * np.finfo(float).eps * self.count * squares
        return np.where(is_rounding | (self.count < 2), 0, spread / np.maximum(self.count - 1, 1))

    @cached_property
    def _order(self) -> Array:
        n_rows = len(self._losses.column(0)[0])
        self._check_size(n_rows)
        return self._seed.stream("row order").permutation(n_rows)

    def per_row(self, at: int | Setting) -> tuple[Array, Array]:
        """Return every row's loss at one λ, in the order given, and whether the row counts.

        Parameters
        ----------
        at : int or dict
            The index of λ in the grid or, under a rule that declares its cuts, any λ.

        Returns
        -------
        losses, counted : ndarray of shape (n_rows,)
            The loss is 0 where the row does not count.
        """
        return self._losses.at(at) if isinstance(at, dict) else self._losses.column(at)

    def losses(self, index: int) -> Array:
        """Return the losses of the rows that count at one λ, in a seeded random order.

        Parameters
        ----------
        index : int
            The index of λ in the grid.

        Returns
        -------
        losses : ndarray of shape (count[index],)
            Shuffled, so that rows sorted by label do no harm.
        """
        values, counted = self._losses.column(index)
        order = self._order if counted.all() else self._order.compress(counted.take(self._order))
        return values.take(order).astype(np.float64, copy=False)


@dataclass(frozen=True)
class PValueTags(PluginTags):
    """What a p-value declares, from its ``__ltt_tags__`` method.

    A subclass that overrides ``compute`` loses these, and ``fit`` spot-checks yours.

    Parameters
    ----------
    on_counts : bool, default=False
        Whether it reads the count and the total alone, grows with the total, and is never below
        the binomial tail on 0/1 losses. ``UniformBand`` needs that.
    log_compute : callable, default=None
        Gives the logarithm of ``compute``, so that p-values that underflow can still be ordered.
    monotone : bool, default=False
        Whether it never falls when a row's loss grows, which ``on_counts`` implies. A monotone risk
        then needs no rows set aside for its grid.

    See Also
    --------
    PValue : The base class that returns these.

    Examples
    --------
    >>> import numpy as np
    >>> from ltt_sklearn.p_values import PValue, PValueTags
    >>> class Hoeffding(PValue):
    ...     def compute(self, summary, alpha, delta):
    ...         return np.exp(-2 * summary.count * np.maximum(alpha - summary.mean, 0) ** 2)
    ...     def __ltt_tags__(self):
    ...         return PValueTags(on_counts=True)
    """

    on_counts: bool = False
    log_compute: Callable[[LossSummary, float, float], Array] | None = None
    monotone: bool = False

    _claims_are_about = ("compute",)

    def _without_claims(self) -> "PValueTags":
        return PValueTags()


class PValue(Saved, BaseEstimator, ABC):
    """Base class of p-values for the null hypothesis "the mean loss exceeds α".

    A subclass writes ``compute``. Where no row counts, its result is replaced by 1.

    Attributes
    ----------
    requires_binary : bool, default=False
        Whether it supports only losses that are 0 or 1 by definition.
    requires_bounds : bool, default=True
        Whether it supports only bounded losses.
    asymptotic : bool, default=False
        Whether it is valid only as the number of rows grows. The summary then says so.

    See Also
    --------
    PValueTags : What a p-value may declare.
    LossSummary : What it is computed from.

    Examples
    --------
    >>> import numpy as np
    >>> from ltt_sklearn.p_values import PValue
    >>> class Hoeffding(PValue):
    ...     def compute(self, summary, alpha, delta):
    ...         gap = np.maximum(alpha - summary.mean, 0)
    ...         return np.exp(-2 * summary.count * gap**2)
    """

    requires_binary = False
    requires_bounds = True
    asymptotic = False

    @abstractmethod
    def compute(self, summary: LossSummary, alpha: float, delta: float) -> Array:
        """Return a p-value for each λ.

        Parameters
        ----------
        summary : LossSummary
            The losses.
        alpha : float
            The target, on the same scale as the losses.
        delta : float
            The error level. A p-value may tune itself to it, but must be valid at every level.

        Returns
        -------
        p_values : ndarray of shape (n_settings,)
            Values above 1 are read as 1.
        """

    def __ltt_tags__(self) -> PValueTags:
        """Declare the p-value's properties; by default, nothing."""
        return PValueTags()


def checked_p_values(test: PValue, summary: LossSummary, alpha: float, delta: float) -> Array:
    """Return the test's p-values, at most 1, and 1 where no row counts."""
    with np.errstate(divide="ignore", invalid="ignore"):  # Where no row counts.
        p_values = np.asarray(test.compute(summary, alpha, delta), dtype=np.float64)
    if p_values.shape != summary.count.shape or not (p_values >= 0)[summary.count > 0].all():
        raise ValueError(
            f"{test!r} must return {len(summary.count)} p-values, none negative or NaN."
        )
    p_values = np.where(summary.count > 0, np.minimum(p_values, 1), 1.0)
    if not is_built_in(test) and declared(test).on_counts:
        exact = binom.cdf(np.floor(summary.total), summary.count, alpha)
        if (p_values < exact * (1 - 1e-9)).any():
            raise ValueError(
                f"{test!r} declares on_counts=True, but falls below the binomial tail. Correct or "
                "remove the declaration in __ltt_tags__: a wrong one would void the guarantee."
            )
    return p_values


def log_p_values(test: PValue, summary: LossSummary, alpha: float, delta: float) -> Array:
    """Return log p-values, for ordering."""
    if (log_compute := declared(test).log_compute) is not None:
        return log_compute(summary, alpha, delta)
    with np.errstate(divide="ignore"):
        return np.log(checked_p_values(test, summary, alpha, delta))


def check_p_value(test: Any, constraint: Constraint) -> PValue:
    """Check that ``test`` is a p-value that supports the constraint's loss, and return it."""
    check_plugin(test, "p_value", PValue)
    if test.requires_binary and constraint.by_unit:
        raise ValueError(
            f"{test!r} counts independent rows of equal weight, so it cannot test "
            f"{constraint.source}. Leave p_value=None."
        )
    if test.requires_binary and not constraint.binary:
        raise ValueError(
            f"{test!r} needs a loss that is 0 or 1 by definition, and that of {constraint.source} "
            "is not. Leave p_value=None, or declare binary=True if it is."
        )
    if test.requires_bounds and not constraint.bounded:
        raise ValueError(
            f"A finite-sample guarantee with {test!r} needs a bounded loss, and that of "
            f"{constraint.source} has no bound. Give it max_loss or finite bounds, chosen without "
            "looking at these rows, or pass p_value=CentralLimit() for an asymptotic guarantee."
        )
    return test


class Binomial(PValue):
    """The exact binomial test, for losses that are 0 or 1 by definition.

    The p-value is P(Bin(n, α) <= errors). It is valid in finite samples, and the default for
    such losses.

    See Also
    --------
    BestBet : The default for losses between 0 and 1.

    Examples
    --------
    >>> from ltt_sklearn import LTTCalibrator
    >>> from ltt_sklearn.p_values import Binomial
    >>> from ltt_sklearn.risks import Recall
    >>> flagger = LTTCalibrator("precomputed", Recall(0.9), p_value=Binomial())
    >>> (claim,) = flagger.fit([0.1, 0.8] * 50, [0, 1] * 50).certificate_.claims
    >>> round(claim.p_value, 4), round(0.9**50, 4)  # No miss among 50 positive rows.
    (0.0052, 0.0052)
    """

    requires_binary = True

    def compute(self, summary: LossSummary, alpha: float, delta: float) -> Array:
        """Return a p-value for each λ; see :meth:`PValue.compute`."""
        return binom.cdf(_rounded_total(summary), summary.count, alpha)

    def __ltt_tags__(self) -> PValueTags:
        return PValueTags(on_counts=True, log_compute=self._log)

    def _log(self, summary: LossSummary, alpha: float, delta: float) -> Array:
        return _log_binomial_cdf(_rounded_total(summary), summary.count, alpha)


class HoeffdingBentkus(PValue):
    """The Hoeffding-Bentkus p-value, valid in finite samples for any bounded loss.

    It is min(exp(-n KL(min(mean, α), α)), e P(Bin(n, α) <= ceil(n mean))), from Proposition 1 of
    Learn then Test. It reads sums alone, so it is fast, but gains nothing from a small variance.

    See Also
    --------
    BestBet : Slower, and usually stronger.
    Binomial : Exact for losses that are 0 or 1.

    References
    ----------
    Angelopoulos, Bates, Candès, Jordan and Lei, *Learn then Test*, arXiv:2110.01052.

    Examples
    --------
    >>> import numpy as np
    >>> from ltt_sklearn import LTTCalibrator
    >>> from ltt_sklearn.p_values import HoeffdingBentkus
    >>> from ltt_sklearn.risks import MeanAbsoluteError
    >>> rng = np.random.default_rng(0)
    >>> predictions = rng.normal(size=2000)
    >>> spread = rng.random(2000)
    >>> y = predictions + spread * rng.normal(size=2000)
    >>> risk = MeanAbsoluteError(0.3, max_loss=2)
    >>> gate = LTTCalibrator("precomputed", risk, p_value=HoeffdingBentkus())
    >>> gate = gate.fit(np.column_stack([predictions, spread]), y)
    >>> gate.certified_, gate.certificate_.guarantee
    (True, 'finite-sample')
    """

    def compute(self, summary: LossSummary, alpha: float, delta: float) -> Array:
        """Return a p-value for each λ; see :meth:`PValue.compute`."""
        bentkus = np.e * binom.cdf(_rounded_total(summary), summary.count, alpha)
        return np.minimum(np.exp(self._log_hoeffding(summary, alpha)), bentkus)

    def __ltt_tags__(self) -> PValueTags:
        return PValueTags(on_counts=True, log_compute=self._log)

    def _log(self, summary: LossSummary, alpha: float, delta: float) -> Array:
        bentkus = 1 + _log_binomial_cdf(_rounded_total(summary), summary.count, alpha)
        return np.minimum(self._log_hoeffding(summary, alpha), bentkus)

    @staticmethod
    def _log_hoeffding(summary: LossSummary, alpha: float) -> Array:
        mean = np.clip(summary.mean, 0, alpha)
        return -summary.count * (rel_entr(mean, alpha) + rel_entr(1 - mean, 1 - alpha))


class CentralLimit(PValue):
    """The normal approximation Φ(√n (mean - α) / sd). It is **asymptotic**, and never a default.

    It is the only built-in p-value for unbounded losses. With few rows, a small α or a skewed
    loss it can certify falsely far more often than δ. Where the losses do not vary, it is 1.

    See Also
    --------
    BestBet : Valid in finite samples, if the loss has a bound.

    References
    ----------
    Angelopoulos, Bates, Candès, Jordan and Lei, *Learn then Test*, arXiv:2110.01052.

    Examples
    --------
    >>> import numpy as np
    >>> from ltt_sklearn import LTTCalibrator
    >>> from ltt_sklearn.p_values import CentralLimit
    >>> from ltt_sklearn.risks import MeanAbsoluteError
    >>> rng = np.random.default_rng(0)
    >>> predictions = rng.normal(size=2000)
    >>> spread = rng.random(2000)
    >>> y = predictions + spread * rng.normal(size=2000)
    >>> risk = MeanAbsoluteError(0.3)
    >>> gate = LTTCalibrator("precomputed", risk, p_value=CentralLimit())
    >>> gate = gate.fit(np.column_stack([predictions, spread]), y)
    >>> gate.certified_, gate.certificate_.guarantee
    (True, 'asymptotic')
    """

    requires_bounds = False
    asymptotic = True

    def compute(self, summary: LossSummary, alpha: float, delta: float) -> Array:
        """Return a p-value for each λ; see :meth:`PValue.compute`."""
        return np.exp(self._log(summary, alpha, delta))

    def __ltt_tags__(self) -> PValueTags:
        return PValueTags(log_compute=self._log)

    def _log(self, summary: LossSummary, alpha: float, delta: float) -> Array:
        varies = summary.variance > 0
        precision = summary.count / np.where(varies, summary.variance, 1)
        return np.where(varies, log_ndtr((summary.mean - alpha) * np.sqrt(precision)), 0.0)


def _rounded_total(summary: LossSummary) -> Array:
    """Round the total up to an integer, ignoring the floating-point error of the sum."""
    slack = np.finfo(float).eps * summary.count * np.maximum(summary.total, 1)
    return np.maximum(np.ceil(summary.total - np.minimum(slack, 1e-4)), 0)


def _log_binomial_cdf(errors: Array, count: Array, alpha: float) -> Array:
    """Return the log of P(Bin(count, alpha) <= errors), also where that underflows."""
    tail = binom.cdf(errors, count, alpha)
    tiny = tail < 1e-280
    logs = np.log(np.where(tiny, 1, tail))
    # That far out, the terms below the last one fall off faster than a geometric series.
    k = errors[tiny].astype(np.float64)
    n = count[tiny]
    term, series = np.ones((2, len(k)))
    while (term > 1e-16).any():
        term *= np.maximum(k, 0) * (1 - alpha) / ((n - k + 1) * alpha)
        series += term
        k -= 1
    logs[tiny] = binom.logpmf(errors[tiny], n, alpha) + np.log(series)
    return logs


_TOLERANCE = 1e-10  # The gain in log wealth at which the search for the best stake stops.
_MAX_ITER = 60
_BOUND_TOLERANCE = 1e-8


class Betting(PValue):
    """The betting p-value of Waudby-Smith and Ramdas, valid in finite samples for bounded losses.

    A gambler goes through the shuffled rows and bets that each loss is below α, staking more the
    smaller the variance so far. The p-value is 1 over the greatest wealth reached. It takes
    time proportional to rows times grid points.

    See Also
    --------
    BestBet : The default for fractional losses, which needs no shuffle.
    HoeffdingBentkus : Faster, and usually weaker.
    Binomial : Exact for losses that are 0 or 1.

    References
    ----------
    Waudby-Smith and Ramdas, *Estimating means of bounded random variables by betting*, Journal of
    the Royal Statistical Society B, 2024.

    Examples
    --------
    >>> import numpy as np
    >>> from ltt_sklearn import LTTCalibrator
    >>> from ltt_sklearn.p_values import Betting
    >>> from ltt_sklearn.risks import MeanAbsoluteError
    >>> rng = np.random.default_rng(0)
    >>> predictions = rng.normal(size=2000)
    >>> spread = rng.random(2000)
    >>> y = predictions + spread * rng.normal(size=2000)
    >>> risk = MeanAbsoluteError(0.3, max_loss=2)
    >>> gate = LTTCalibrator("precomputed", risk, p_value=Betting())
    >>> gate = gate.fit(np.column_stack([predictions, spread]), y)
    >>> gate.certified_, gate.certificate_.guarantee
    (True, 'finite-sample')
    """

    def compute(self, summary: LossSummary, alpha: float, delta: float) -> Array:
        """Return a p-value for each λ; see :meth:`PValue.compute`."""
        return np.exp(self._log(summary, alpha, delta))

    def __ltt_tags__(self) -> PValueTags:
        return PValueTags(log_compute=self._log)

    def _log(self, summary: LossSummary, alpha: float, delta: float) -> Array:
        settings = range(len(summary.count))
        return -np.array([_peak_log_wealth(summary.losses(j), alpha, delta) for j in settings])


class BestBet(PValue):
    """The p-value of the best bet in hindsight, valid in finite samples for bounded losses.

    Each independent loss gives the payoff z = (α - loss) / (largest - α), which is at least -1. The
    p-value is 1 over the greatest product of 1 + νz, for any one stake ν in [0, 1]. It gains from a
    small variance, ignores the order of the rows and needs no δ. It is the default for fractional
    losses, and with groups or weights. It takes time in proportion to rows times grid points.

    See Also
    --------
    Betting : Bets row by row, and so needs a shuffle.
    Binomial : The exact test for 0/1 losses.

    References
    ----------
    Ming, Ramdas, Shen, Wang and Waudby-Smith, *Combining e-values using demi-supermartingales*,
    arXiv:2603.10329.

    Examples
    --------
    >>> import numpy as np
    >>> from ltt_sklearn import learn_then_test
    >>> from ltt_sklearn.p_values import BestBet
    >>> losses = np.random.default_rng(0).uniform(0, [0.16, 0.24], (500, 2))
    >>> learn_then_test(losses, alpha=0.1, p_value=BestBet()).certified
    array([ True, False])
    """

    def compute(self, summary: LossSummary, alpha: float, delta: float) -> Array:
        """Return a p-value for each λ; see :meth:`PValue.compute`."""
        return np.exp(self._log(summary, alpha, delta))

    def __ltt_tags__(self) -> PValueTags:
        return PValueTags(log_compute=self._log, monotone=True)

    def _log(self, summary: LossSummary, alpha: float, delta: float) -> Array:
        logs = np.zeros(len(summary.count))
        stake = 0.5  # Each search starts from the previous result.
        for index, losses in summary.each(summary.mean < alpha):  # Elsewhere no bet gains.
            wealth, stake = _best_log_wealth((alpha - losses) / (summary.largest - alpha), stake)
            logs[index] = -wealth
        return logs


def best_bet_bounds(summary: LossSummary, level: float) -> Array:
    """Return the smallest α at which BestBet passes, at each λ. A unit's loss is linear in α."""
    losses = summary._losses
    bounds, wanted = np.ones(losses.n_settings), np.flatnonzero(losses.count)
    at_zero = at_one = losses
    if isinstance(losses, UnitLosses):
        at_zero, at_one = replace(losses, alpha=0.0), replace(losses, alpha=1.0)
    for (index, low), (_, high) in zip(at_zero.each(wanted), at_one.each(wanted), strict=True):
        bounds[index] = _best_bet_bound(low / at_zero.largest, (1 - high) / at_zero.largest, level)
    return bounds


def _best_bet_bound(errors: Array, correct: Array, level: float) -> float:
    """Solve for the α at which the best bet on payoffs of α / (1 - α) × correct - errors passes."""
    needed, mass = np.sqrt(-np.log(level)), errors.sum() + correct.sum()
    low = errors.sum() / max(mass, _BOUND_TOLERANCE)

    @cache
    def excess(alpha: float) -> float:  # The square root makes it nearly linear.
        payoffs = alpha / (1 - alpha) * correct - errors
        stake = np.clip(payoffs.sum() / max(payoffs @ payoffs, _TOLERANCE), 0, 0.5)
        return np.sqrt(_best_log_wealth(payoffs, stake)[0]) - needed

    # A little more than the normal approximation, so that the first step usually brackets it.
    spread = np.linalg.norm(low * correct - (1 - low) * errors)
    step = 1.5 * needed * (spread + 1) / max(mass, 1)
    while excess(high := min(low + step, 1 - _BOUND_TOLERANCE)) < 0:
        if high == 1 - _BOUND_TOLERANCE:
            return 1.0
        low, step = high, 2 * step
    return min(brentq(excess, low, high, xtol=_BOUND_TOLERANCE) + 2 * _BOUND_TOLERANCE, 1.0)


def _best_log_wealth(payoffs: Array, stake: float) -> tuple[float, float]:
    """Return the log wealth of the best bet, and its stake, searching from the one given."""
    if payoffs.sum() <= 0:
        return 0.0, stake
    stake = _best_stake(payoffs, stake)
    return max(np.log1p(stake * payoffs).sum(), 0.0), stake


def _peak_log_wealth(losses: Array, alpha: float, delta: float) -> float:
    if not len(losses):
        return 0.0
    steps = np.arange(2.0, len(losses) + 2)
    means = (0.5 + np.cumsum(losses)) / steps
    variances = (0.25 + np.cumsum((losses - means) ** 2)) / steps
    past_variances = np.concatenate([[0.25], variances[:-1]])
    bets = np.minimum(1, np.sqrt(2 * np.log(1 / delta) / len(losses) / past_variances))
    return max(np.cumsum(np.log1p(bets * (alpha - losses))).max(), 0.0)


def _best_stake(payoffs: Array, stake: float) -> float:
    """Maximise the concave log wealth by Newton's steps inside a bracket. Any stake is valid."""
    low, high = 0.0, 1 - 1e-12  # Short of 1, where a payoff of -1 would give log(0).
    for _ in range(_MAX_ITER):
        ratios = payoffs / (1 + stake * payoffs)
        slope = float(ratios.sum())
        low, high = (stake, high) if slope > 0 else (low, stake)
        step = slope / float(ratios @ ratios)
        if min(step * slope, (high - low) * abs(slope)) < _TOLERANCE:
            break
        if low < stake + step < high:
            stake += step
        else:  # Newton overshoots when the best stake is near 1, so close in on that end quickly.
            stake = high - (high - low) / 16 if slope > 0 else (low + high) / 2
    return stake
