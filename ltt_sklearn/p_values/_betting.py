"""P-values from betting against the null hypothesis."""

from dataclasses import replace
from functools import cache

import numpy as np
from scipy.optimize import brentq

from ltt_sklearn._core._units import UnitLosses
from ltt_sklearn._utils import Array
from ltt_sklearn.p_values._base import LossSummary, PValue, PValueTags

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
