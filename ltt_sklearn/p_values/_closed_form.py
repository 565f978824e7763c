"""P-values from a formula in the mean loss: binomial, Hoeffding-Bentkus and normal."""

import numpy as np
from scipy.special import log_ndtr, rel_entr
from scipy.stats import binom

from ltt_sklearn._utils import Array
from ltt_sklearn.p_values._base import LossSummary, PValue, PValueTags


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
