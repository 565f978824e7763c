"""The betting p-value."""

import numpy as np

from ltt_sklearn._utils._typing import Array
from ltt_sklearn.p_values._base import LossSummary, PValue, PValueTags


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


def _peak_log_wealth(losses: Array, alpha: float, delta: float) -> float:
    if not len(losses):
        return 0.0
    steps = np.arange(2.0, len(losses) + 2)
    means = (0.5 + np.cumsum(losses)) / steps
    variances = (0.25 + np.cumsum((losses - means) ** 2)) / steps
    past_variances = np.concatenate([[0.25], variances[:-1]])
    bets = np.minimum(1, np.sqrt(2 * np.log(1 / delta) / len(losses) / past_variances))
    return max(np.cumsum(np.log1p(bets * (alpha - losses))).max(), 0.0)
